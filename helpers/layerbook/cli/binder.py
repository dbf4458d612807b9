"""Limits the number of kernels to fit Binder's 2 GB. postBuild configures this kernel manager."""

import asyncio
import json
import os
from importlib.util import find_spec
from pathlib import Path, PurePath
from typing import Any

from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager

from layerbook.workspace.sync import STOPPED_KERNELS_VARIABLE

# Each kernel of torch's CUDA build has more private memory. docs/sharing.md has the measurements.
MAX_KERNELS_CPU_BUILD, MAX_KERNELS_CUDA_BUILD = 4, 2


def get_max_kernels() -> int:
    """Return how many kernels fit into 2 GB with the installed torch, without importing it."""
    spec = find_spec("torch")
    is_cuda = spec and spec.origin and (Path(spec.origin).parent / "lib/libtorch_cuda.so").exists()
    return MAX_KERNELS_CUDA_BUILD if is_cuda else MAX_KERNELS_CPU_BUILD


def count_kernel_slots(notebook: str) -> int:
    """Return how many kernels `notebook` counts as. Lesson 17 needs about twice the memory."""
    return 2 if "17_gpt" in notebook else 1


class MemoryLimitedKernelManager(AsyncMappingKernelManager):
    """Evicts the least recently used kernel at the limit. `layerbook.setup` reports this."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_kernels = get_max_kernels()
        self._notebook_names: dict[str, str] = {}  # by kernel id
        self._start_lock = asyncio.Lock()  # a reloaded page starts all its kernels concurrently
        self._iopub_streams: dict[str, Any] = {}
        self._last_executing_id = ""

    def start_watching_activity(self, kernel_id: str) -> None:
        def on_message(frames: list[bytes]) -> None:
            if frames[0].endswith(b"execute_input"):  # the message's topic
                self._last_executing_id = kernel_id

        super().start_watching_activity(kernel_id)
        self._iopub_streams[kernel_id] = self.get_kernel(kernel_id).connect_iopub()
        self._iopub_streams[kernel_id].on_recv(on_message)

    def stop_watching_activity(self, kernel_id: str) -> None:
        super().stop_watching_activity(kernel_id)
        if stream := self._iopub_streams.pop(kernel_id, None):
            stream.close()

    def _get_eviction_key(self, kernel_id: str) -> tuple[bool, bool, Any]:
        """Sort the kernel that last ran code after idle ones, whose start counts as activity."""
        kernel: Any = self.get_kernel(kernel_id)  # the server adds both attributes
        has_run_last = kernel_id == self._last_executing_id
        return kernel.execution_state == "busy", has_run_last, kernel.last_activity

    def _count_used_slots(self) -> int:
        names = (self._notebook_names.get(kernel_id, "?") for kernel_id in self.list_kernel_ids())
        return sum(map(count_kernel_slots, names))

    async def start_kernel(self, *, kernel_id: str | None = None, **kwargs: Any) -> str:  # type: ignore[override]
        async with self._start_lock:
            environment = dict(kwargs.pop("env", os.environ))
            name, evicted = PurePath(environment.get("JPY_SESSION_NAME", "?")).name, []
            max_slots = self.max_kernels - count_kernel_slots(name)
            while kernel_id not in self.list_kernel_ids() and self._count_used_slots() > max_slots:
                oldest_id = min(self.list_kernel_ids(), key=self._get_eviction_key)
                evicted.append(self._notebook_names.pop(oldest_id, "?"))
                await self.shutdown_kernel(oldest_id, now=True)
            if evicted:
                environment[STOPPED_KERNELS_VARIABLE] = json.dumps(evicted)
            kernel_id = await super().start_kernel(kernel_id=kernel_id, env=environment, **kwargs)
            self._notebook_names[kernel_id] = name
            return kernel_id

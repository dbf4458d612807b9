"""Measures the time and memory that a thread uses, by sampling it from another thread."""

import dis
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

import psutil

SAMPLE_INTERVAL_SECONDS = 0.1
# Functions that wait for the user: `input` in a kernel, pdb, and JupyterLab's debugger.
_INTERACTIVE_FUNCTIONS = frozenset(
    {"Kernel._input_request", "Pdb.interaction", "PyDB.do_wait_suspend"}
)
# One-time initialization, which takes many seconds on a cold disk: `import`, and CUDA startup.
_INITIALIZATION_FUNCTIONS = frozenset({"_find_and_load", "_lazy_init"})
_INITIALIZATION_WEIGHT = 0.1
_MIN_WALL_WEIGHT = 0.1  # bounds the wall time of a loop that sleeps on several lines


def _is_calling(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("CALL")


def _get_resident_bytes() -> int:
    try:
        return int(psutil.Process().memory_info().rss)
    except (psutil.Error, OSError):  # a sandbox may hide /proc, and the timeout must still work
        return 0


def _get_queued_seconds(native_thread_id: int) -> float:
    """Return how long the thread has waited for a CPU. Only Linux reports it; elsewhere 0."""
    try:
        statistics = Path(f"/proc/self/task/{native_thread_id}/schedstat").read_bytes()
        return int(statistics.split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


class UsageMeter:
    """Accumulates CPU time, plus the wall time for which the thread is blocked in one call.

    Time in which other processes hold the CPU, or the machine is suspended, barely counts.
    """

    def __init__(self) -> None:
        """Start measuring the calling thread."""
        self._native_thread_id = threading.get_native_id()
        self._queued_time = _get_queued_seconds(self._native_thread_id)
        self.seconds = 0.0
        self.allocated_bytes = 0
        self._wall_time, self._cpu_time = time.monotonic(), time.process_time()
        self._position: tuple[object, int] | None = None
        self._resident_bytes: int | None = None

    def add_sample(self, stack: Sequence[FrameType]) -> None:
        """Add the usage since the previous sample. `stack` is innermost first; empty adds none."""
        wall_time, cpu_time = time.monotonic(), time.process_time()
        wall_seconds, cpu_seconds = wall_time - self._wall_time, cpu_time - self._cpu_time
        self._wall_time, self._cpu_time = wall_time, cpu_time
        queued_time = _get_queued_seconds(self._native_thread_id)
        queued_seconds, self._queued_time = queued_time - self._queued_time, queued_time
        resident_bytes = _get_resident_bytes()
        growth_bytes = resident_bytes - (self._resident_bytes or resident_bytes)
        self._resident_bytes = resident_bytes
        function_names = {frame.f_code.co_qualname for frame in stack}
        if not stack or function_names & _INTERACTIVE_FUNCTIONS:
            return

        position = stack[0].f_code, stack[0].f_lasti
        is_blocked = position == self._position and _is_calling(stack[0])
        self._position = position
        clamped_seconds = min(wall_seconds - queued_seconds, 2 * SAMPLE_INTERVAL_SECONDS)
        seconds = max(
            min(cpu_seconds, wall_seconds),  # `process_time` sums over torch's threads
            clamped_seconds * (1 if is_blocked else _MIN_WALL_WEIGHT),
        )
        if function_names & _INITIALIZATION_FUNCTIONS:
            self.seconds += seconds * _INITIALIZATION_WEIGHT
        else:
            self.seconds += seconds
            self.allocated_bytes += growth_bytes

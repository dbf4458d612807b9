"""Finds the accelerators that tensors use, and redirects code that names a device to the CPU."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from layerbook.model_analysis.tensor_tree import map_container

CPU = torch.device("cpu")


def get_accelerator_devices(tensors: Iterable[Tensor]) -> set[torch.device]:
    """Return the devices of `tensors` and the default device, except the CPU and meta devices."""
    devices = {torch.get_default_device(), *(tensor.device for tensor in tensors)}
    return {device for device in devices if device.type not in ("cpu", "meta")}


class CpuRedirectMode(TorchFunctionMode):
    """Redirects `.to(device)`, `.cuda()` and `device=` to the CPU, and copies GPU tensors there."""

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}  # the original keeps its id unique

    def _move_to_cpu(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return CPU
        if not isinstance(value, Tensor):
            return map_container(value, self._move_to_cpu)
        if value.device == CPU:
            return value
        if id(value) not in self._copies:
            copy = value.detach().to(CPU).requires_grad_(value.requires_grad)
            self._copies[id(value)] = value, copy
        return self._copies[id(value)][1]

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = self._move_to_cpu(tuple(args)), self._move_to_cpu(kwargs or {})
        if kwargs.get("device") is not None:
            kwargs["device"] = CPU
        match getattr(func, "__name__", ""), args:
            case "cuda", (tensor, *_):
                return tensor
            case "to", (tensor, str() | int(), *rest):
                args = (tensor, CPU, *rest)
            case "type", (tensor, type() as cls) if hasattr(cls, "dtype"):  # as `cuda.FloatTensor`
                args = (tensor, cls.dtype)
        return func(*args, **kwargs)

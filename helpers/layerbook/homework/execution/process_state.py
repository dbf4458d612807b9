"""Detects whether a job changed its process, so that a worker that cannot fork can be reused."""

import operator
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import psutil
import torch

# Their registries of global hooks are changed in place.
_HOOK_MODULES = ("torch.nn.modules.module", "torch.optim.optimizer")
# The packages on which a verdict depends.
_PACKAGES = frozenset({"torch", "numpy", "layerbook", *sys.stdlib_module_names})
_MISSING = object()


def _read_settings() -> list[object]:
    hook_counts = [
        len(value)
        for name in _HOOK_MODULES
        for attribute, value in vars(sys.modules[name]).items()
        if attribute.startswith("_global_") and isinstance(value, dict)
    ]
    return [
        hook_counts,
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_anomaly_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.mkldnn.enabled,
        torch._C._len_torch_function_stack(),
        torch._C._len_torch_dispatch_stack(),
        dict(vars(torch._tensor_str.PRINT_OPTS)),
        np.geterr(),
        np.get_printoptions(),
        sys.getrecursionlimit(),
        sys.gettrace(),
        sys.getprofile(),
        list(sys.meta_path),
        threading.active_count(),
        psutil.Process().children(),
        dict(os.environ),
    ]


def _list_namespaces() -> Iterator[Mapping[str, Any]]:
    classes = set()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _PACKAGES and isinstance(module, ModuleType):
            yield vars(module)
            classes |= {x for x in vars(module).values() if issubclass(type(x), type)}
    yield from map(vars, classes)


def _find_changes(namespace: Mapping[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """Return the saved value of each attribute that was added, replaced or deleted."""
    if len(namespace) == len(saved) and all(map(operator.is_, namespace.values(), saved.values())):
        return {}
    return {
        name: saved.get(name, _MISSING)
        for name in namespace.keys() | saved.keys()
        if namespace.get(name, _MISSING) is not saved.get(name, _MISSING)
    }


class ProcessState:
    """A snapshot of global settings, and of the attributes of modules and classes."""

    def __init__(self) -> None:
        self._take_snapshot()

    def _take_snapshot(self) -> None:
        self._settings = _read_settings()
        self._module_names = set(sys.modules)
        self._namespaces = [(namespace, dict(namespace)) for namespace in _list_namespaces()]

    def has_changed(self, source: str) -> bool:
        """Return whether running `source` may have changed the process for later jobs.

        Libraries import modules and fill caches by themselves. So a change counts only if
        `source` names what changed, or if it replaced a public function or class.
        """
        words = set(re.findall(r"\w+", source))
        new_modules = sys.modules.keys() - self._module_names
        changes = [x for pair in self._namespaces for x in _find_changes(*pair).items()]
        if (
            _read_settings() != self._settings
            or any(words.issuperset(name.split(".")) for name in new_modules)
            or any(name in words or (callable(x) and name[0] != "_") for name, x in changes)
        ):
            return True
        if new_modules or changes:
            self._take_snapshot()
        return False

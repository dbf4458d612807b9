"""Runs a model repeatedly from the same state, without side effects on the model.

`copy.deepcopy` fails on many real models, and closures in a copy would still refer to the original
layers. Instead, each module keeps its identity and gets a temporary copy of its `__dict__`. The
original dict and its tensors are never modified.
"""

import copy
import io
import random
import warnings
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from layerbook.model_analysis.devices import CPU, CpuRedirectMode, get_accelerator_devices
from layerbook.model_analysis.random_state import save_random_state
from layerbook.model_analysis.snapshot import Snapshot
from layerbook.model_analysis.tensor_tree import map_container, walk_autograd_graph

_SCALAR_TYPES = {bool, int, float, str, type(None)}
_SHALLOW_COPY_TYPES = (set, np.ndarray, deque, SimpleNamespace)
_CONTAINER_TYPES = {dict, OrderedDict, set, list}


def list_model_tensors(*models: nn.Module) -> list[Tensor]:
    """Return the parameters and buffers of `models`."""
    return [tensor for model in models for tensor in (*model.parameters(), *model.buffers())]


def _is_plain_object(value: Any) -> bool:
    """Return whether `value` is an instance of a simple user class, such as a key-value cache."""
    cls = type(value)
    special_names = ("__del__", "__slots__", "__dataclass_fields__")
    is_special = any(vars(base).get(name) for base in cls.__mro__ for name in special_names)
    is_plain = cls.__new__ is object.__new__ and cls.__eq__ is object.__eq__
    return is_plain and not is_special and hasattr(value, "__dict__")


def _copy_with_containers(value: Any) -> Any:
    """Copy `value` and its container attributes, but not their items, which may be a data set."""
    result = object.__new__(type(value))
    for name, item in vars(value).items():
        vars(result)[name] = copy.copy(item) if type(item) in _CONTAINER_TYPES else item
    return result


class Sandbox:
    def __init__(self, *models: nn.Module, on_cpu: bool = False) -> None:
        self._models, self._on_cpu = models, on_cpu
        self._parameter_ids = {id(weight) for model in models for weight in model.parameters()}
        self._originals: dict[nn.Module, tuple[type, dict[str, Any]]] = {}
        self._trainable_copies: dict[int, Tensor] = {}
        # The module and attribute name that hold each module and trainable tensor, by id.
        self.owners: dict[int, tuple[nn.Module, str]] = {}
        self.non_leaf_ids: set[int] = set()  # trainable tensors that an optimizer would reject

    @property
    def modules(self) -> list[nn.Module]:
        """All reachable modules, including those that are not registered as submodules."""
        return list(self._originals)

    def redirect_devices(self) -> AbstractContextManager[Any]:
        """Return the context manager that must enclose each call of the model."""
        return CpuRedirectMode() if self._on_cpu else nullcontext()

    def reset(self, seed: int) -> None:
        """Seed all generators with `seed`, and copy the state anew, except trainable tensors."""
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        copies: dict[int, Any] = {}

        def get_copy(value: Any, owner: tuple[nn.Module, str]) -> Any:
            if type(value) in _SCALAR_TYPES:
                return value
            if type(value) in _CONTAINER_TYPES and not value:  # mostly a module's empty hook dicts
                return type(value)()
            if id(value) not in copies:
                copies[id(value)] = value  # terminates reference cycles
                copies[id(value)] = create_copy(value, owner)
            return copies[id(value)]

        def create_copy(value: Any, owner: tuple[nn.Module, str]) -> Any:
            if isinstance(value, nn.Module):
                _cls, original = self._originals.setdefault(value, (type(value), vars(value)))
                self.owners[id(value)] = owner
                state = {name: get_copy(item, (value, name)) for name, item in original.items()}
                if self._on_cpu and isinstance(value, nn.DataParallel):
                    state["device_ids"] = []  # as on a machine with no GPU
                object.__setattr__(value, "__dict__", state)
                return value
            if isinstance(value, Tensor):
                return self._copy_tensor(value, owner)
            if isinstance(value, _SHALLOW_COPY_TYPES):
                return copy.copy(value)
            if isinstance(value, RemovableHandle) and (hooks := value.hooks_dict_ref()):
                handle = copy.copy(value)  # a lazy layer removes its own hook when it first runs
                handle.hooks_dict_ref = weakref.ref(get_copy(hooks, owner))
                handle.extra_dict_ref = ()
                return handle
            if isinstance(value, torch.Generator):
                return torch.Generator(CPU if self._on_cpu else value.device).manual_seed(seed)
            if isinstance(value, np.random.Generator):
                return np.random.default_rng(seed)
            if isinstance(value, np.random.RandomState | random.Random):
                return type(value)(seed)
            if _is_plain_object(value):
                return _copy_with_containers(value)
            return map_container(value, lambda item: get_copy(item, owner))

        for model in self._models:
            get_copy(model, (model, ""))

    def _copy_tensor(self, tensor: Tensor, owner: tuple[nn.Module, str]) -> Tensor:
        if id(tensor) in self._trainable_copies:
            return self._trainable_copies[id(tensor)]
        device = CPU if self._on_cpu else tensor.device
        if nn.parameter.is_lazy(tensor):
            lazy_class: Any = type(tensor)
            return lazy_class(tensor.requires_grad, device, tensor.dtype)
        result = tensor.detach().to(device, copy=True)
        if isinstance(tensor, nn.Parameter):
            result = nn.Parameter(result, tensor.requires_grad)
            vars(result).update(vars(tensor))
        elif tensor.requires_grad and not self._depends_on_parameters(tensor):
            result.requires_grad_()
            if not tensor.is_leaf:
                self.non_leaf_ids.add(id(result))
        else:
            return result
        self._trainable_copies[id(tensor)], self.owners[id(result)] = result, owner
        return result

    def _depends_on_parameters(self, tensor: Tensor) -> bool:
        """True for a hidden state from the last call, and False for `nn.Parameter(w) * 0.01`."""
        leaves = (getattr(node, "variable", None) for node in walk_autograd_graph(tensor))
        return any(id(leaf) in self._parameter_ids for leaf in leaves)

    def restore(self) -> None:
        """Restore the original `__dict__` and class of every module."""
        for module, (cls, original) in self._originals.items():
            object.__setattr__(module, "__dict__", original)
            object.__setattr__(module, "__class__", cls)  # a lazy layer changes its class


@contextmanager
def isolate_models(
    *models: nn.Module,
    inputs: Iterable[Tensor] = (),
    arguments: Iterable[Any] = (),
    on_cpu: bool = False,
    quiet: bool = True,
) -> Iterator[Sandbox]:
    """Yield a `Sandbox` for `models`, and restore their state and the random state on exit.

    With `on_cpu`, the copies and new tensors are on the CPU, whatever the device of `models`.
    `quiet` discards stdout, as a `print` in `forward` would appear once for each run. `arguments`
    are the objects passed to the runs, such as a cache or a loss function, and are also restored.
    The tensors in `inputs` are not: the caller must pass copies of them to the runs.
    """
    sandbox, tensors = Sandbox(*models, on_cpu=on_cpu), [*list_model_tensors(*models), *inputs]
    modules = [module for model in models for module in model.modules()]
    snapshot = Snapshot(*models, inputs=arguments, excluded=[*modules, *tensors])
    restore_random_state = save_random_state(get_accelerator_devices(tensors))

    def restore() -> None:
        sandbox.restore()
        snapshot.restore()
        restore_random_state()

    try:
        with (
            CPU if on_cpu else nullcontext(),
            torch.inference_mode(False),
            torch.enable_grad(),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()) if quiet else nullcontext(),
        ):
            yield sandbox
    finally:
        try:
            restore()
        except KeyboardInterrupt:
            restore()
            raise

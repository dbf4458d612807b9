"""Records the mutable state that objects can reach, so that changes to it can be undone.

State is restored in place, so every other reference to it stays valid.
"""

import logging
import math
import operator
import random
import re
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import lru_cache, partial
from itertools import chain
from types import CellType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerbook.user_code import is_library_module, walk_code

_MISSING: Any = object()
_MUTABLE_CONTAINER_TYPES = (OrderedDict, dict, list, set, deque, bytearray)
CONTAINER_TYPES = (*_MUTABLE_CONTAINER_TYPES, tuple, frozenset)
# The attributes in which built-in wrappers hold other objects.
WRAPPER_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    defaultdict: ("default_factory",),
}
_SCALAR_TYPES = {types.NoneType, bool, int, float, complex, str, bytes}
_IMMUTABLE_TYPES = (
    *(*_SCALAR_TYPES, types.EllipsisType, range, slice, Enum, re.Pattern, types.CodeType),
    *(types.GetSetDescriptorType, MemberDescriptorType, np.generic, np.dtype, np.ufunc),
    *(torch.dtype, torch.device, torch.layout, torch.Size),
)
_INTEGER_DTYPES = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by item size


@lru_cache(maxsize=256)
def _is_immutable(cls: type) -> bool:
    return issubclass(cls, _IMMUTABLE_TYPES)


def _list_items(base: Any, container: Any) -> list[Any]:
    """Use the methods of the built-in `base`, since a subclass's could have side effects."""
    if issubclass(base, dict):
        return list(chain.from_iterable(base.items(container)))
    return list(base.__iter__(container))


def _restore_container(base: Any, container: Any, items: list[Any]) -> None:
    current_items = _list_items(base, container)
    if len(current_items) == len(items) and all(map(operator.is_, current_items, items)):
        return
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)


def _restore_names(namespace: dict[str, Any], values: dict[str, Any]) -> None:
    for name, value in values.items():
        if value is _MISSING:
            namespace.pop(name, None)
        else:
            namespace[name] = value


def _restore_attributes(owner: Any, values: dict[str, Any]) -> None:
    for name in vars(owner).keys() - values.keys():
        delattr(owner, name)
    for name, value in values.items():
        if vars(owner).get(name, _MISSING) is not value:
            setattr(owner, name, value)


def _get_slot(descriptor: Any, owner: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):  # an unset slot, or an empty closure cell
        return _MISSING


def _restore_slot(descriptor: Any, owner: Any, value: Any) -> None:
    if _get_slot(descriptor, owner) is value:
        return
    if value is _MISSING:
        descriptor.__delete__(owner)
    else:
        descriptor.__set__(owner, value)


def _get_layout(tensor: Tensor) -> tuple[Any, ...]:
    offset = tensor.storage_offset()
    return tensor.untyped_storage(), offset, tensor.dtype, tensor.shape, tensor.stride()


def _restore_layout(tensor: Tensor, layout: tuple[Any, ...], alias: Tensor) -> None:
    if _get_layout(tensor) != layout:
        tensor.data = alias


def _restore_leaf(tensor: Tensor, grad: Tensor | None, requires_grad: bool) -> None:
    if not tensor.is_leaf:
        if tensor._base is not None:  # torch cannot detach a view in place
            return
        tensor.detach_()
    if tensor.grad is not grad:
        tensor.grad = grad
    if tensor.requires_grad != requires_grad:
        tensor.requires_grad_(requires_grad)


def _view_elements(tensor: Tensor) -> Tensor:
    """Return a view without expanded axes, on which `torch.equal` is exact for NaN and -0.0."""
    view = tensor.data
    if 0 in view.stride():
        view = view[tuple(slice(None if stride else 1) for stride in view.stride())]
    is_float = view.is_floating_point() and not view.is_neg()
    return view.view(_INTEGER_DTYPES[view.itemsize]) if is_float else view


def _restore_elements(view: Tensor, saved: Tensor) -> None:
    if not torch.equal(view.cpu(), saved):
        with torch.inference_mode():  # `view` may be an inference tensor
            view.copy_(saved)


class Snapshot:
    """The state that `roots` and `inputs` reach through names, closures, attributes and items.

    The traversal is breadth-first, so the limits omit the most distant objects. `is_complete` is
    False if a limit or an unsupported value caused an omission. Instances of library classes are
    recorded only within `inputs`: elsewhere they may own threads or files. Objects in `excluded`
    are never written to, but the attributes of the `nn.Module`s among them are followed.
    """

    max_item_count: float = 1_000_000
    max_object_count = math.inf
    max_byte_count = 200_000_000

    def __init__(
        self, *roots: Any, inputs: Iterable[Any] = (), excluded: Iterable[Any] = ()
    ) -> None:
        self.is_complete = True
        self._restorers: list[Callable[[], Any]] = []
        self._excluded_ids = set(map(id, excluded))
        self._layouts: set[tuple[Any, ...]] = set()
        self._item_count = self._byte_count = 0
        visited: dict[int, Any] = {}
        pending = deque([*((x, True) for x in inputs), *((x, False) for x in roots)])
        while pending and len(visited) < self.max_object_count:
            value, is_input = pending.popleft()
            cls: Any = type(value)
            if id(value) in visited or _is_immutable(cls):
                continue
            visited[id(value)] = value  # the reference keeps its id unique
            is_input &= not callable(value)
            try:
                children = self._record(value, is_input)
                pending += ((x, is_input) for x in children if type(x) not in _SCALAR_TYPES)
            except Exception:
                self.is_complete = False
                # Any other class may override attribute access, as a proxy does.
                if cls.__module__ == "builtins" or cls in (Tensor, nn.Parameter, np.ndarray):
                    logging.getLogger(__name__).exception("Cannot record a %s", cls.__name__)
        self.is_complete &= not pending

    def restore(self) -> None:
        """Undo the changes to the recorded state."""
        for restorer in self._restorers:
            restorer()

    def _add_restorer(self, restorer: Callable[..., Any], *arguments: Any) -> None:
        self._restorers.append(partial(restorer, *arguments))

    def _is_user_code(self, module_name: str | None) -> bool:
        return not is_library_module(module_name)

    def _can_inspect(self, module_name: str | None) -> bool:
        """Return whether to record the instances and closures that `module_name` defines."""
        return self._is_user_code(module_name)

    def _record(self, value: Any, is_input: bool) -> Iterable[Any]:
        """Record the state of `value` itself, and return the objects that it refers to."""
        cls = type(value)  # `isinstance` would read a proxy's `__class__`
        if id(value) in self._excluded_ids:
            if issubclass(cls, nn.Module):  # most of its attributes are empty hook tables
                tables = (dict, OrderedDict, set)
                return cls, *(x for x in vars(value).values() if type(x) not in tables or x)
        elif cls in CONTAINER_TYPES and cls is not OrderedDict:  # these have no attributes
            return self._record_container(cls, value)
        elif issubclass(cls, ModuleType):
            return self._record_module(value)
        elif issubclass(cls, type):
            return *self._record_namespace(value, value.__module__), *value.__bases__
        elif cls is FunctionType:
            return self._record_function(value)
        elif cls is CellType:
            return [self._record_slot(vars(CellType)["cell_contents"], value)]
        elif issubclass(cls, torch.Generator):
            self._add_restorer(value.set_state, value.get_state())
        elif issubclass(cls, np.random.RandomState):
            self._add_restorer(value.set_state, value.get_state(legacy=False))
        elif issubclass(cls, np.random.Generator):
            return [value.bit_generator]
        elif issubclass(cls, np.random.BitGenerator):
            self._add_restorer(setattr, value, "state", value.state)
        elif issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
            self._add_restorer(value.setstate, value.getstate())
        else:
            return self._record_instance(value, is_input)
        return ()

    def _record_module(self, module: ModuleType) -> Iterable[Any]:
        return ()  # `_record_globals` records only the attributes that a function names

    def _record_namespace(self, owner: type | ModuleType, module_name: str) -> list[Any]:
        if not self._is_user_code(module_name):
            return []
        self._add_restorer(_restore_attributes, owner, values := dict(vars(owner)))
        return [
            value
            for name, value in values.items()
            if not name.startswith(("__", "_abc_")) or type(value) is FunctionType
        ]

    def _record_names(self, namespace: dict[str, Any], names: Iterable[str]) -> list[Any]:
        values = {name: namespace.get(name, _MISSING) for name in names}
        self._add_restorer(_restore_names, namespace, values)
        return list(values.values())

    def _record_globals(self, function: FunctionType) -> Iterator[Any]:
        names = {name for code in walk_code(function.__code__) for name in code.co_names}
        for value in self._record_names(function.__globals__, names):
            yield value
            if type(value) is ModuleType and self._is_user_code(value.__name__):
                yield from self._record_names(vars(value), names)

    def _record_function(self, function: FunctionType) -> Iterator[Any]:
        module_name = function.__globals__.get("__name__")
        yield getattr(function, "__wrapped__", None)
        if self._can_inspect(module_name):
            yield from function.__closure__ or ()
        if self._is_user_code(module_name):
            yield from self._record_globals(function)
            yield from (function.__defaults__, function.__kwdefaults__, vars(function))

    def _record_slot(self, descriptor: Any, owner: Any) -> Any:
        value = _get_slot(descriptor, owner)
        self._add_restorer(_restore_slot, descriptor, owner, value)
        return value

    def _record_instance(self, value: Any, is_input: bool) -> Iterator[Any]:
        cls = type(value)
        if issubclass(cls, Tensor):
            yield from self._record_tensor(value)
        elif issubclass(cls, np.ndarray):
            self._record_array(value)
        for base in cls.__mro__:
            yield from [getattr(value, name) for name in WRAPPER_ATTRIBUTES.get(base, ())]
        if issubclass(cls, CONTAINER_TYPES):
            base = next(x for x in CONTAINER_TYPES if issubclass(cls, x))
            yield from self._record_container(base, value)
        if (
            self._can_inspect(cls.__module__)
            or issubclass(cls, nn.Module | SimpleNamespace)
            or (is_input and cls.__module__.partition(".")[0] not in sys.stdlib_module_names)
        ):
            yield from (cls, vars(value) if cls.__dictoffset__ else None)
            for base in cls.__mro__:
                if "__slots__" in vars(base):
                    slots = [x for x in vars(base).values() if type(x) is MemberDescriptorType]
                    yield from (self._record_slot(slot, value) for slot in slots)

    def _record_container(self, base: type, container: Any) -> list[Any]:
        if self._item_count + len(container) > self.max_item_count:
            self.is_complete = False
            return []
        self._item_count += len(container)
        items = _list_items(base, container)
        if base in _MUTABLE_CONTAINER_TYPES:
            self._add_restorer(_restore_container, base, container, items)
        return items

    def _reserve_bytes(self, byte_count: int) -> bool:
        is_within_limit = self._byte_count + byte_count <= self.max_byte_count
        self._byte_count += byte_count * is_within_limit
        self.is_complete &= is_within_limit
        return is_within_limit

    def _record_array(self, array: np.ndarray) -> None:
        is_file = isinstance(array, np.memmap)
        self.is_complete &= not array.dtype.hasobject and not (is_file and array.flags.writeable)
        if array.flags.writeable and not is_file and self._reserve_bytes(array.nbytes):
            # The view keeps its shape and flags if those of `array` are changed.
            self._add_restorer(np.copyto, array.view(), array.copy())

    def _record_tensor(self, tensor: Tensor) -> Iterable[Any]:
        if nn.parameter.is_lazy(tensor) or (
            tensor.layout != torch.strided
            or any([tensor.is_meta, tensor.is_nested, tensor.is_quantized])
        ):
            self.is_complete = False
            return ()
        layout, view = _get_layout(tensor), _view_elements(tensor)
        self._add_restorer(_restore_layout, tensor, layout, tensor.data)
        if layout not in self._layouts and self._reserve_bytes(view.nbytes):
            self._layouts.add(layout)  # aliases, as in a `state_dict`, share one copy
            self._add_restorer(_restore_elements, view, view.to("cpu", copy=True))
        if not tensor.is_leaf:  # its graph can be rewritten, and reaches unrecorded leaves
            self.is_complete = False
            return ()
        self._add_restorer(_restore_leaf, tensor, tensor.grad, tensor.requires_grad)
        return tensor.grad, tensor._backward_hooks

"""Traverses nested tuples, lists, dicts and dataclasses of tensors, and autograd graphs."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

_SEQUENCE_TYPES, _MAPPING_TYPES = (list, tuple), (dict, UserDict)


def _is_dataclass_instance(value: Any) -> bool:
    return hasattr(type(value), "__dataclass_fields__")


def iter_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in `value`, in depth-first order."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, _SEQUENCE_TYPES):
        for item in value:
            yield from iter_tensors(item)
    elif isinstance(value, _MAPPING_TYPES):
        yield from iter_tensors(list(value.values()))
    elif _is_dataclass_instance(value):
        yield from iter_tensors([getattr(value, f.name, None) for f in dataclasses.fields(value)])


def map_container(value: Any, function: Callable[[Any], Any]) -> Any:
    """Return a copy of the container `value` with `function` applied to each item, or `value`."""
    if isinstance(value, _MAPPING_TYPES):
        result = value.copy()
        for key, item in value.items():
            result[key] = function(item)
        return result
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(function, value))
    if type(value) in (list, tuple):
        return type(value)(map(function, value))
    if _is_dataclass_instance(value):
        result = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(result, field.name, function(getattr(value, field.name, None)))
        return result
    return value


def map_leaves(value: Any, leaf_type: type, function: Callable[[Any], Any]) -> Any:
    """Return a copy of `value` with `function` applied to each nested `leaf_type` instance."""
    if isinstance(value, leaf_type):
        return function(value)
    return map_container(value, lambda item: map_leaves(item, leaf_type, function))


def walk_autograd_graph(tensor: Tensor) -> Iterator[Any]:
    """Yield each node of the autograd graph of `tensor` once, in breadth-first order."""
    nodes, visited = [tensor.grad_fn], set()
    for node in nodes:
        if node and node not in visited:
            visited.add(node)
            yield node
            nodes += [input_node for input_node, _index in node.next_functions]

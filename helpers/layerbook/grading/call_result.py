"""Calls a function on copies of its arguments, and copies, compares and converts values."""

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Answer = Callable[..., Any]


@dataclass(frozen=True)
class CallResult:
    result: Any = None
    error: BaseException | None = None
    modified_index: int | None = None  # the index of the first argument that the call modified
    modified_value: Any = None  # that argument after the call


def _get_module_state(module: nn.Module) -> dict[str, Any]:
    attributes = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    return attributes | module._parameters | module._buffers | module._modules


def is_same_value(before: Any, after: Any) -> bool:
    """Return whether `before` and `after` have equal contents and dtypes. NaN equals NaN."""
    if isinstance(before, Tensor | np.ndarray):
        if not isinstance(after, Tensor | np.ndarray) or before.dtype != after.dtype:
            return False
        left, right = convert_to_array(before), convert_to_array(after)
        return left is not None and right is not None and np.array_equal(left, right, True)
    if type(before) is not type(after):
        return False
    if isinstance(before, nn.Module):
        return is_same_value(_get_module_state(before), _get_module_state(after))
    if isinstance(before, dict):
        same_keys = before.keys() == after.keys()
        return same_keys and all(is_same_value(before[key], after[key]) for key in before)
    if isinstance(before, list | tuple):
        return len(before) == len(after) and all(map(is_same_value, before, after))
    return callable(before) or bool(before == after)


def call_on_copies(function: Answer, arguments: Sequence[Any], seed: int = 0) -> CallResult:
    """Seed torch with `seed`, call `function` on deep copies of `arguments`, and record the result.

    Use it inside `use_torch_defaults`, which restores the notebook's random state.
    """
    copies = copy.deepcopy(arguments)
    torch.default_generator.manual_seed(seed)
    try:
        with torch.enable_grad():
            result = function(*copies)
    except (Exception, SystemExit) as error:
        return CallResult(error=error)
    for index, (before, after) in enumerate(zip(arguments, copies, strict=True)):
        if not is_same_value(before, after):
            return CallResult(result, modified_index=index, modified_value=after)
    return CallResult(result)


def find_modified_part(before: Any, after: Any, name: str = "") -> tuple[str, Any]:
    """Return the innermost part of `before` that differs in `after`, with its attribute name."""
    if type(before) is type(after):
        if isinstance(before, nn.Module):
            old_state, new_state = _get_module_state(before), _get_module_state(after)
            for key in old_state | new_state:
                if not is_same_value(old_state.get(key), new_state.get(key)):
                    return find_modified_part(old_state.get(key), new_state.get(key), key)
        elif isinstance(before, list | tuple) and len(before) == len(after):
            for old, new in zip(before, after, strict=True):
                is_compound = isinstance(old, list | tuple | Tensor | nn.Module)
                if is_compound and not is_same_value(old, new):
                    return find_modified_part(old, new, name)
    return name, before


def _copy_array(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def copy_value(value: Any, copy_leaf: Callable[[Any], Any] = _copy_array) -> Any:
    """Return a copy of the nested containers in `value`, applying `copy_leaf` to their items."""
    cls = type(value)
    if cls in (list, tuple, set):
        return cls([copy_value(item, copy_leaf) for item in value])
    if cls is torch.Size:
        return value
    if cls is deque:
        return deque([copy_value(item, copy_leaf) for item in value], value.maxlen)
    if cls in (dict, defaultdict, OrderedDict, Counter):
        duplicate: dict[Any, Any]
        duplicate = defaultdict(copy_leaf(value.default_factory)) if cls is defaultdict else cls()
        for key, item in value.items():
            duplicate[copy_value(key, copy_leaf)] = copy_value(item, copy_leaf)
        return duplicate
    return copy_leaf(value)


def _convert_tensors(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().cpu().double().numpy()
    return [_convert_tensors(item) for item in value] if isinstance(value, list | tuple) else value


def convert_to_array(value: Any) -> np.ndarray | None:
    """Return `value` as one float64 array, or None if it is ragged or not numeric."""
    try:
        array = np.array(_convert_tensors(value))
    except (ValueError, TypeError, RuntimeError):
        return None
    return array.astype(float) if array.dtype.kind in "biuf" else None


def is_float_tensor(value: Any) -> bool:
    """Return whether `value` is a tensor with a floating-point dtype."""
    return isinstance(value, Tensor) and value.is_floating_point()


def is_array(value: Any) -> bool:
    """Return whether `value` is a tensor or a NumPy array."""
    return isinstance(value, Tensor | np.ndarray)

"""Limits on what a mutated function may call, and on how large its values may grow."""

import builtins
import math
from typing import Any

import numpy as np
from torch import Tensor

MAX_ELEMENT_COUNT = 50_000  # per value
_ALLOWED_LIBRARIES = {"torch", "numpy", "math", "builtins", "itertools", "functools", "operator"}
_ALLOWED_LIBRARIES |= {"copy", "collections", "bisect", "heapq", "statistics"}
# Functions with these prefixes have external side effects, or may not terminate.
_FORBIDDEN_PREFIXES = (
    *("open", "exec", "eval", "compile", "input", "exit", "quit", "breakpoint", "help"),
    *("getattr", "setattr", "delattr", "globals", "locals", "vars", "__", "bytes", "bytearray"),
    *("save", "load", "dump", "tofile", "memmap", "from_file", "set_", "seterr", "use_"),
    *("register_", "manual_seed", "seed", "factorial", "cycle", "product", "permutations"),
)
# Functions with these prefixes allocate as many elements as their arguments specify.
_ALLOCATOR_PREFIXES = (
    *("zeros", "ones", "empty", "full", "eye", "identity", "rand", "normal", "new_", "linspace"),
    *("range", "arange", "repeat", "tile", "expand", "broadcast_to", "one_hot", "bincount", "pad"),
)


class EvaluationAborted(BaseException):
    """The run exceeded a limit or used unsupported syntax, so its result is unknown."""


def is_allowed_library(function: Any) -> bool:
    """Return whether `function` belongs to one of `_ALLOWED_LIBRARIES`."""
    owner = getattr(function, "__self__", function)
    module = getattr(function, "__module__", None) or type(owner).__module__
    return module.partition(".")[0].lstrip("_") in _ALLOWED_LIBRARIES


def check_callable(function: Any) -> None:
    """Raise `EvaluationAborted` if a mutated function must not call `function`."""
    name, module_name = getattr(function, "__name__", ""), getattr(function, "__module__", "")
    is_infinite = module_name == "itertools" and name in ("count", "repeat")
    is_forbidden = name.startswith(_FORBIDDEN_PREFIXES) and name != "load_state_dict"  # no file I/O
    if is_infinite or is_forbidden or not is_allowed_library(function):
        raise EvaluationAborted


def estimate_size(value: Any) -> int:
    """Return the approximate element count of `value`. An int of 64 bits exceeds the limit."""
    if isinstance(value, Tensor):
        return value.numel()
    if isinstance(value, np.ndarray):
        return value.size
    if isinstance(value, list | tuple) and value:
        return len(value) * max(estimate_size(value[0]), estimate_size(value[-1]), 1)
    if isinstance(value, int):
        return 1 if value.bit_length() < 64 else MAX_ELEMENT_COUNT + 1
    return len(value) if isinstance(value, str | range | dict | set) else 1


def _estimate_allocation(argument: Any) -> float:
    """Return the element count that an allocator could create from `argument`."""
    if isinstance(argument, list | tuple):
        return math.prod(map(_estimate_allocation, argument))
    if isinstance(argument, Tensor | np.ndarray):  # one_hot, bincount and repeat read sizes from it
        size = estimate_size(argument)
        holds_sizes = size == 1 or (size and "int" in str(argument.dtype))
        return max(size, float(max(argument.max(), -argument.min())) if holds_sizes else 1)
    return max(abs(float(argument)), 1) if isinstance(argument, int | float | np.number) else 1


def check_call(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> None:
    """Raise `EvaluationAborted` if `function(*arguments, **keywords)` could be too large."""
    name = getattr(function, "__name__", "")
    if name == "pow" and len(arguments) == 2:
        check_power(*arguments)
    allocates = name.startswith(_ALLOCATOR_PREFIXES) and not name.endswith(("_like", "_sequence"))
    if allocates or (isinstance(function, type) and name != "Size" and name not in vars(builtins)):
        sizes = [getattr(function, "__self__", None), *arguments, *keywords.values()]
        if name.endswith("full"):  # the fill value is not a size
            sizes = [value for value in sizes if isinstance(value, list | tuple)]
        exponent = 2 if name in ("eye", "identity") else 1
        if _estimate_allocation(sizes) ** exponent > MAX_ELEMENT_COUNT:
            raise EvaluationAborted
    elif len(arguments) == 2:
        check_operands(*arguments)


def check_operands(left: Any, right: Any) -> None:
    """Raise `EvaluationAborted` if broadcasting `left` with `right` could be too large."""
    if estimate_size(left) * estimate_size(right) > 100 * MAX_ELEMENT_COUNT:
        raise EvaluationAborted


def check_power(base: Any, exponent: Any) -> None:
    """Raise `EvaluationAborted` if `base ** exponent` could be a very large int."""
    if isinstance(base, int) and isinstance(exponent, int) and exponent > 64:
        raise EvaluationAborted


def check_product(left: Any, right: Any) -> None:
    """Raise `EvaluationAborted` if `left * right` repeats a sequence beyond the size limit."""
    for items, count in ((left, right), (right, left)):
        is_sequence = isinstance(items, list | tuple | str)
        if is_sequence and estimate_size(items) * _estimate_allocation(count) > MAX_ELEMENT_COUNT:
            raise EvaluationAborted

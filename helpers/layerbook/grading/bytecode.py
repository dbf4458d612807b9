"""Inspects a function's bytecode, whose opcodes differ between Python releases.

An answer that was created by `exec` has no source, so these checks cannot use the syntax tree.
"""

import dis
import inspect
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any


def iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code` and of the code objects nested in it."""
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from iter_instructions(instruction.argval)


def list_instructions(function: Any) -> list[dis.Instruction]:
    """Return the instructions of `function` and its nested functions; none for other callables."""
    return list(iter_instructions(function.__code__)) if inspect.isfunction(function) else []


def has_constant(instruction: dis.Instruction) -> bool:
    """Return whether `instruction.argval` is a constant that it loads or returns."""
    return "CONST" in instruction.opname or instruction.opname == "LOAD_SMALL_INT"


def is_stub(function: Any) -> bool:
    """Return whether the body of `function` is only `pass`, `...`, `return ...` or a docstring."""
    return inspect.isfunction(function) and all(
        instruction.opname in ("RESUME", "NOP", "RETURN_VALUE")
        or (has_constant(instruction) and instruction.argval in (None, ...))
        for instruction in dis.get_instructions(function)
    )


def has_ellipsis(function: Any) -> bool:
    """Return whether `...` is among the constants of `function`."""
    return any(constant is ... for constant in _list_constants(function))


def returns_variable(function: Any) -> bool:
    """Return whether a `return` in `function` returns a variable or an attribute."""
    instructions = list(dis.get_instructions(function)) if inspect.isfunction(function) else []
    return any(
        instruction.opname == "RETURN_VALUE"
        and "LOAD" in previous.opname  # also STORE_FAST_LOAD_FAST
        and not has_constant(previous)
        for previous, instruction in pairwise(instructions)
    )


def _flatten_constant(value: Any) -> list[Any]:
    if isinstance(value, slice):  # a constant from Python 3.14 on
        return [value.start, value.stop, value.step]
    if isinstance(value, tuple):
        return [leaf for item in value for leaf in _flatten_constant(item)]
    return [value]


def _list_constants(function: Any) -> list[Any]:
    instructions = filter(has_constant, list_instructions(function))
    return _flatten_constant(tuple(instruction.argval for instruction in instructions))


def find_numeric_literals(function: Any) -> list[int | float]:
    """Return the distinct int and float constants of `function`, in order of appearance."""
    return list(dict.fromkeys(x for x in _list_constants(function) if type(x) in (int, float)))


def find_size_literals(function: Any) -> set[int]:
    """Return the ints that end a slice, or are the first argument of `eye`, `arange` or `zeros`.

    A slice that ends at 2 is left out, since it usually selects a pair.
    """
    instructions, stops, sizes = list_instructions(function), [], []
    for index, instruction in enumerate(instructions):
        if has_constant(instruction):
            value = instruction.argval
            items = value if isinstance(value, tuple) else [value]
            stops += [x.stop for x in items if isinstance(x, slice) and x.step is None]
        elif instruction.opname == "BINARY_SLICE" or (
            instruction.opname == "BUILD_SLICE" and instruction.arg == 2  # 3 has a step
        ):
            stops += [x.argval for x in instructions[index - 1 : index] if has_constant(x)]
        elif instruction.opcode in dis.hasname and instruction.argval in ("eye", "arange", "zeros"):
            operand = next(x for x in instructions[index + 1 :] if x.opname != "PUSH_NULL")
            sizes += [operand.argval] if has_constant(operand) else []
    sizes += [stop for stop in stops if stop != 2]
    return {size for size in sizes if type(size) is int}

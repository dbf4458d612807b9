"""Isolates a notebook's function from later changes to the notebook's variables."""

import copy
from types import FunctionType
from typing import Any

from layerbook.user_code import walk_code


def freeze_globals(function: Any) -> Any:
    """Return a copy of `function` in which it and the functions it calls keep their globals."""
    if not isinstance(function, FunctionType):
        return function
    notebook_globals = function.__globals__
    frozen_globals: dict[str, Any] = {}

    def freeze(value: Any) -> Any:
        if isinstance(value, dict | list | set):
            return copy.copy(value)
        if not isinstance(value, FunctionType) or value.__globals__ is not notebook_globals:
            return value
        for name in [name for code in walk_code(value.__code__) for name in code.co_names]:
            if name in notebook_globals and name not in frozen_globals:
                frozen_globals[name] = None  # first, since a function may call itself
                frozen_globals[name] = freeze(notebook_globals[name])
        clone = FunctionType(
            value.__code__, frozen_globals, None, value.__defaults__, value.__closure__
        )
        clone.__kwdefaults__ = value.__kwdefaults__
        return clone

    return freeze(function)

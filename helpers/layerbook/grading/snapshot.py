"""Records the state that an answer can reach, and detects side effects that cannot be undone."""

import builtins
import math
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from layerbook.grading.bytecode import has_constant, iter_instructions
from layerbook.grading.code_origin import is_computational_module, is_user_module
from layerbook.model_analysis import snapshot

_RECORDED_TYPES = (*snapshot.CONTAINER_TYPES, *snapshot.WRAPPER_ATTRIBUTES, Tensor, np.ndarray)
_IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class written in Python has
# These access files, or variables whose names do not appear in the code.
_UNTRACKED_BUILTINS = frozenset({"open", "input", "breakpoint", "exec", "eval", "globals"})
_UNTRACKED_ATTRIBUTE = re.compile("save|tofile|dump|memmap|__globals__")


@lru_cache(maxsize=256)
def _inspect_code(code: CodeType) -> tuple[set[str], set[str], list[Any]]:
    """Return the global names that `code` uses, the modules that it imports, and its numbers."""
    instructions = list(iter_instructions(code))
    return (
        {x.argval for x in instructions if "GLOBAL" in x.opname or x.opname == "LOAD_NAME"},
        {x.argval for x in instructions if x.opname == "IMPORT_NAME"},
        [x.argval for x in instructions if has_constant(x) and type(x.argval) in (int, float)],
    )


def _is_opaque(cls: type) -> bool:
    """Return whether `cls` derives from a type written in C whose state is not recorded."""
    native_bases = {base for base in cls.__mro__ if base.__flags__ & _IMMUTABLE_TYPE_FLAG}
    return not issubclass(cls, _RECORDED_TYPES) and not native_bases <= {object, SimpleNamespace}


class Snapshot(snapshot.Snapshot):
    """Also records whole user modules, and instances from computational libraries.

    `is_complete` is False if any reachable state cannot be restored, as with a file, an iterator
    or a plotting library. The remaining state is still recorded.
    """

    max_item_count, max_object_count, max_byte_count = math.inf, 200_000, 256 << 20
    has_user_code = False
    max_magnitude = 0.0  # of the finite numbers in the recorded literals and variables

    def _is_user_code(self, module_name: str | None) -> bool:
        is_user_code = is_user_module(module_name)
        self.has_user_code |= is_user_code
        self.is_complete &= is_user_code or is_computational_module(module_name)
        return is_user_code

    def _can_inspect(self, module_name: str | None) -> bool:
        return self._is_user_code(module_name) or is_computational_module(module_name)

    def _record(self, value: Any, is_input: bool) -> Iterator[Any]:
        for child in super()._record(value, is_input):
            if type(child) in (int, float) and self.max_magnitude < abs(child) < math.inf:
                self.max_magnitude = abs(child)
            yield child

    def _record_module(self, module: ModuleType) -> Iterable[Any]:
        return self._record_namespace(module, module.__name__)

    def _record_globals(self, function: FunctionType) -> Iterator[Any]:
        global_names, module_names, numbers = _inspect_code(function.__code__)
        builtin_names = global_names - function.__globals__.keys()
        self.is_complete &= not builtin_names & _UNTRACKED_BUILTINS
        self.is_complete &= not any(map(_UNTRACKED_ATTRIBUTE.match, function.__code__.co_names))
        yield from self._record_names(function.__globals__, global_names)
        yield from numbers
        yield from (vars(builtins).get(name) for name in builtin_names)
        yield from (sys.modules.get(name) for name in module_names)

    def _record_instance(self, value: Any, is_input: bool) -> Iterator[Any]:
        if not _is_opaque(type(value)):
            yield from super()._record_instance(value, is_input)
        elif self._can_inspect(type(value).__module__):
            # NumPy's dispatchers, for example, have no state, unlike `functools.cache`.
            self.is_complete &= callable(value) and not hasattr(value, "cache_info")
            yield getattr(value, "__wrapped__", None)

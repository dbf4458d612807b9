"""Classifies a module as user code, a computational library, or another library."""

import sys

from layerbook.user_code import is_library_module

# Calls into these change only their arguments, or state that `use_torch_defaults` restores.
_COMPUTATIONAL_PACKAGES = frozenset(
    {"torch", "numpy", "scipy", "einops", "builtins", "math", "cmath", "statistics", "random"}
    | {"itertools", "functools", "operator", "copy", "collections", "heapq", "bisect", "string"}
    | {"re", "time", "typing", "types", "abc", "enum", "dataclasses", "contextlib", "warnings"}
    | {"numbers", "fractions", "decimal", "reprlib", "annotationlib", "thread"}
)


def is_computational_module(module_name: str | None) -> bool:
    """Return whether calls into `module_name` have only side effects that can be undone."""
    module_name = module_name or ""
    package_name = module_name.partition(".")[0].lstrip("_")
    return package_name in _COMPUTATIONAL_PACKAGES or module_name.startswith("layerbook.labs")


def is_user_module(module_name: str | None) -> bool:
    """Return whether `module_name` is the notebook, or a file outside the installed libraries."""
    if module_name not in sys.modules and is_computational_module(module_name):
        return False
    return not is_library_module(module_name)

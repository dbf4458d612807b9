"""Distinguishes the user's modules from libraries, and traverses compiled code."""

import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import PurePath
from types import CodeType

_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages())


@cache
def _is_library_path(file_name: str) -> bool:
    path = PurePath(file_name)
    return (
        path.suffix in (".so", ".pyd")
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))
    )


def is_library_module(module_name: str | None) -> bool:
    """Return False for a notebook, for code from `exec`, and for a file that is not installed."""
    if not module_name or module_name == "__main__":
        return False
    package_name = module_name.partition(".")[0]
    if package_name in ("layerbook", "torch"):
        return True
    file_name = getattr(sys.modules.get(module_name), "__file__", None)
    return _is_library_path(file_name) if file_name else package_name in sys.stdlib_module_names


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, then its nested code objects in depth-first order."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)

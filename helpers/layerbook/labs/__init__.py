"""One subpackage per lesson. `labs.NAME` exports its explorers and is imported lazily."""

from importlib import import_module
from typing import Any

from layerbook import course

__all__ = [lesson.lab for lesson in course.LESSONS]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

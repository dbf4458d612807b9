"""Helpers for the layerbook lessons: explorers, exercises, questions, cost tables, diagnostics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerbook import data, labs, teacher
    from layerbook.dashboard import progress, review
    from layerbook.diagnostics import diagnose
    from layerbook.diagnostics.training import watch
    from layerbook.interactive.loss_curve import LossCurve
    from layerbook.interactive.notebook_setup import setup
    from layerbook.registry import exercise, question
    from layerbook.views.cost_table import cost

__all__ = [
    "LossCurve",
    "cost",
    "data",
    "diagnose",
    "exercise",
    "labs",
    "progress",
    "question",
    "review",
    "setup",
    "teacher",
    "watch",
]

# Imported lazily, so that the `layerbook` command starts without importing torch.
_MODULE_BY_NAME = {
    "LossCurve": "interactive.loss_curve",
    "cost": "views.cost_table",
    "diagnose": "diagnostics",
    "exercise": "registry",
    "progress": "dashboard",
    "question": "registry",
    "review": "dashboard",
    "setup": "interactive.notebook_setup",
    "watch": "diagnostics.training",
}


def __getattr__(name: str) -> Any:
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"layerbook.{_MODULE_BY_NAME[name]}"), name)
    if name in __all__:
        return import_module(f"layerbook.{name}")
    raise AttributeError(f"module 'layerbook' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

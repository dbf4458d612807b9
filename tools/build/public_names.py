"""Lists the public API in tests/public_names.txt. The build adds lines and never removes one."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import layerbook
from layerbook import course

NAMES_FILE = Path(__file__).parents[2] / "tests" / "public_names.txt"


def _format_signature(name: str, function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}"


def _iter_signatures(module: ModuleType) -> Iterator[str]:
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from _iter_signatures(value)
        else:
            yield _format_signature(f"{module.__name__}.{name}", value)


def list_public_names() -> list[str]:
    """Return a line for each current lesson, public callable, exercise and question."""
    from layerbook.registry import QUESTIONS, TASKS

    return [
        *(f"lesson {lesson.name}" for lesson in course.LESSONS),
        *_iter_signatures(layerbook),
        *(f"exercise {_format_signature(name, task.solution)}" for name, task in TASKS.items()),
        *(f"question {name}" for name in QUESTIONS),
    ]


def render_pages() -> dict[Path, str]:
    """Return {path: text} for the names file, with new public names appended."""
    recorded = NAMES_FILE.read_text(encoding="utf-8").splitlines()
    names = dict.fromkeys([*recorded, *list_public_names()])
    return {NAMES_FILE: "".join(f"{name}\n" for name in names)}

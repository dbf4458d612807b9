"""Teacher-defined exercises and questions, in `teacher_items.py` next to the notebooks.

Each text is a string, or `{"en": ..., "zh": ...}` for two languages.
"""

from collections.abc import Callable, Sequence
from typing import Any

from layerbook.teacher import builders, loader
from layerbook.teacher.builders import Text

__all__ = ["add_exercise", "add_question"]


def add_exercise(
    solution: Callable[..., Any],
    *,
    inputs: Sequence[Any],
    hints: Sequence[Text] = (),
    mistakes: Sequence[tuple[Callable[..., Any], Text]] = (),
) -> None:
    """Register the function `solution` as an exercise that has the function's name.

    An answer must match `solution` on all `inputs`, each a tuple of arguments. `hints` are shown
    in order. Each of `mistakes` pairs a wrong function with the advice for answers that match it.
    """
    name = getattr(solution, "__name__", type(solution).__name__)
    loader.register_item(name, lambda: builders.build_task(solution, inputs, hints, mistakes))


def add_question(
    name: str, prompt: Text, *, choices: Sequence[tuple[Text, Text]], right: str = ""
) -> None:
    """Register a multiple-choice question called `name`, with the text `prompt`.

    Each of `choices` pairs an option's text with the reply that is shown when it is selected.
    `right` is the letter of the correct option, such as "B".
    """
    loader.register_item(str(name), lambda: builders.build_question(name, prompt, choices, right))

"""Validates the arguments of `add_exercise` and `add_question`, and builds the items."""

import copy
import inspect
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np
import torch

from layerbook.grading.call_result import call_on_copies
from layerbook.grading.task import Case, Mistake, Task
from layerbook.i18n import LANGUAGES, Message, _
from layerbook.interactive.question import Option, Question

type Text = str | dict[str, str]
_NO_HINTS_TEXT = Message(
    "This exercise has no hints. Check an attempt, and the verdict will advise you."
)


class InvalidItemError(Exception):
    """A teacher's item is invalid. The message states what to change."""


def _parse_text(value: Any) -> Message:
    translations = value if isinstance(value, dict) else {"en": value}
    is_text = all(isinstance(text, str | int | float) for text in translations.values())
    if not translations or not is_text or not set(translations) <= {"en", "zh"}:
        message = _("A text must be a string or a dict like `{example}`, not `{value}`.")
        example = '{"en": "...", "zh": "..."}'
        raise InvalidItemError(message.format(example=example, value=repr(value)[:80]))
    english, chinese = str(translations.get("en", "")), str(translations.get("zh", ""))
    return Message.from_translations(english or chinese, chinese)


def _validate_pairs(pairs: Any, example: str) -> Sequence[Any]:
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise InvalidItemError(_("Expected a list of pairs: `{example}`.", example=example))
    return pairs


def build_question(name: Any, prompt: Any, choices: Any, right: Any) -> Question:
    """Return the question for `add_question`'s arguments, or raise `InvalidItemError`."""
    if not str(name).isidentifier():
        raise InvalidItemError(_("`name` must be an identifier, such as `my_question`."))
    pairs = _validate_pairs(choices, 'choices=[("choice", "reply"), ...]')
    if not 2 <= len(pairs) <= len(ascii_uppercase):
        raise InvalidItemError(_("`choices` must have from 2 to 26 entries."))
    letters, correct_letter = list(ascii_uppercase[: len(pairs)]), str(right).strip().upper()
    if correct_letter not in letters:
        message = _('`right` must be the letter of the correct choice, from "A" to "{last}".')
        raise InvalidItemError(message.format(last=letters[-1]))
    options = (
        Option(_strip_backticks(_parse_text(text)), _parse_text(reply), letter == correct_letter)
        for letter, (text, reply) in zip(letters, pairs, strict=True)
    )
    return Question(_parse_text(prompt), *options)


def _strip_backticks(text: Message) -> Message:
    # An option is a button label, which cannot render Markdown code.
    return Message.from_translations(*(text[language].replace("`", "") for language in LANGUAGES))


def build_task(solution: Any, inputs: Any, hints: Any, mistakes: Any) -> Task:
    """Return the task for `add_exercise`'s arguments, or raise `InvalidItemError`."""
    if not inspect.isfunction(solution) or not solution.__name__.isidentifier():
        raise InvalidItemError(_("`solution` must be a function defined with `def`."))
    cases = _parse_inputs(inputs, list(inspect.signature(solution).parameters))
    results = [_run_solution(solution, case, number) for number, case in enumerate(cases, 1)]
    # A tuple of scalars, such as a shape, counts as one result.
    has_multiple_results = isinstance(results[0], tuple) and not all(map(np.isscalar, results[0]))
    hints = hints if isinstance(hints, list | tuple) else [hints]
    pairs = _validate_pairs(mistakes, 'mistakes=[(lambda x: ..., "advice"), ...]')
    result_count = len(results[0]) if has_multiple_results else 0
    task = Task(
        solution,
        solution,
        lambda: cases,
        [_parse_text(hint) for hint in hints] or [_NO_HINTS_TEXT],
        [Mistake(_parse_text(text)["en"], answer, _parse_text(text)) for answer, text in pairs],
        result_names=tuple(f"result{index + 1}" for index in range(result_count)),
        exact=all(map(_is_integer, results)),
    )
    for number, (case, result) in enumerate(zip(cases, results, strict=True), 1):
        if task.convert_to_arrays(result) is None:
            message = _("On input {number}, `solution` returns no number, tensor or tensor tuple.")
            raise InvalidItemError(message.format(number=number))
        reseeded_call = call_on_copies(solution, case, seed=1)
        if not task.compare_results(call_on_copies(solution, case), reseeded_call):
            raise InvalidItemError(_("`solution` uses random numbers. Pass them in `inputs`."))
    for number, mistake in enumerate(task.mistakes, 1):
        _validate_mistake(task, mistake, number)
    return task


def _parse_inputs(inputs: Any, parameter_names: list[str]) -> list[Case]:
    example = f"inputs=[({', '.join(parameter_names)}), ...]"
    if not isinstance(inputs, list | tuple) or not inputs:
        message = _("`inputs` must be a non-empty list: `{example}`.", example=example)
        raise InvalidItemError(message)
    cases = []
    for number, case in enumerate(inputs, 1):
        if len(parameter_names) == 1 and not (isinstance(case, tuple) and len(case) == 1):
            case = (case,)
        if not isinstance(case, list | tuple) or len(case) != len(parameter_names):
            message = _("Input {number} needs a value for each argument: `{example}`.")
            raise InvalidItemError(message.format(number=number, example=example))
        cases.append(tuple(x.detach() if torch.is_tensor(x) and x.grad_fn else x for x in case))
    return copy.deepcopy(cases)


def _run_solution(solution: Any, case: Case, case_number: int) -> Any:
    call = call_on_copies(solution, case)
    if call.error:
        message = _("`solution` raises an exception on input {number}.", number=case_number)
        raise InvalidItemError(message) from call.error
    if call.modified_index is not None:
        raise InvalidItemError(_("`solution` must not modify its arguments."))
    return call.result


def _is_integer(result: Any) -> bool:
    """Return whether `result` holds only integers, which are compared without tolerance."""
    if isinstance(result, list | tuple):
        return all(map(_is_integer, result))
    return isinstance(result, int) or "int" in str(getattr(result, "dtype", ""))


def _validate_mistake(task: Task, mistake: Mistake, number: int) -> None:
    call_pairs = [
        (call_on_copies(mistake.answer, case), call_on_copies(task.solution, case))
        for case in task.cases()
    ]
    if all(task.compare_results(*pair) for pair in call_pairs):
        message = _("Mistake {number} matches `solution` on every input. Add one where it differs.")
        raise InvalidItemError(message.format(number=number))
    if all(isinstance(call.error, NameError | TypeError) for call, _expected in call_pairs):
        message = _("Mistake {number} cannot be run.", number=number)
        raise InvalidItemError(message) from call_pairs[0][0].error

from importlib import import_module
from itertools import combinations

import numpy as np
import pytest
import torch

import layerbook
from layerbook import course
from layerbook.grading.mistakes import TITLES
from layerbook.i18n import Message, set_language
from layerbook.registry import QUESTIONS, TASKS
from tests.learner import simulate_kernel_restart
from tests.markup_parsing import get_text

EXERCISE_MODULES = {
    x.name: import_module(f"layerbook.labs.{x.lab}.exercises") for x in course.LESSONS
}
EXERCISES = [
    (x, task.solution.__name__) for x, module in EXERCISE_MODULES.items() for task in module.TASKS
]
MISTAKES = [(x, name, n) for x, name in EXERCISES for n in range(len(TASKS[name].mistakes))]
parametrize_exercises = pytest.mark.parametrize("lesson, name", EXERCISES)


@parametrize_exercises
def test_displayed_solution_passes(lesson, name):
    namespace = {"torch": torch}
    exec(str(layerbook.exercise(name).solution()), namespace)
    assert layerbook.exercise(name).check(namespace[name]).status == "right"


@parametrize_exercises
@pytest.mark.parametrize("convert", [np.asarray, lambda t: t.tolist()])
def test_correct_answer_passes_as_array_or_accepted_list(lesson, name, convert):
    task = TASKS[name]

    def convert_solution(*arguments):
        result = task.solution(*arguments)
        parts = [
            convert(torch.as_tensor(part)) for part in (result if task.result_names else [result])
        ]
        return parts if task.result_names else parts[0]

    is_rejected = task.rejects_lists and convert is not np.asarray
    verdict = layerbook.exercise(name).check(convert_solution)
    assert (verdict.status, verdict.mistake) == (
        ("wrong", "return") if is_rejected else ("right", "")
    )


@parametrize_exercises
def test_numeric_arguments_vary_and_differ_from_each_other(lesson, name):
    argument_values = zip(*TASKS[name].cases(), strict=True)
    numeric_arguments = [
        values for values in argument_values if all(type(x) in (int, float) for x in values)
    ]
    assert all(len(set(values)) > 1 for values in numeric_arguments)
    assert all(first != second for first, second in combinations(numeric_arguments, 2))


@parametrize_exercises
def test_exercise_has_at_least_two_hints_and_mistakes(lesson, name, language):
    task, exercise = TASKS[name], layerbook.exercise(name)
    assert len({mistake.advice for mistake in task.mistakes}) >= 2
    assert len({str(exercise.hint()) for _hint in task.hints}) == len(task.hints) >= 2


@pytest.mark.parametrize("lesson, name, index", MISTAKES)
def test_known_mistake_is_identified(lesson, name, index, language):
    mistake = TASKS[name].mistakes[index]
    verdict = layerbook.exercise(name).check(mistake.answer)
    assert verdict.status == "wrong"
    assert str(mistake.advice) in str(verdict)
    assert verdict.mistake == mistake.key and mistake.key in TITLES
    assert "✗" in get_text(verdict._repr_html_())


@pytest.mark.parametrize(
    "lesson, name", [(x, n) for x, module in EXERCISE_MODULES.items() for n in module.QUESTIONS]
)
def test_question_has_one_correct_option_and_distinct_replies(lesson, name, language):
    simulate_kernel_restart()  # otherwise the widget shows a choice from an earlier test
    question = layerbook.question(name)
    assert sum(option.right for option in question.options) == 1
    *_heading, reply = (children := question.create_widget().children)
    assert reply.value == ""
    replies = set()
    for button, option in zip(children[2:-1], question.options, strict=True):
        button.click()
        assert ("✓" in reply.value) == option.right
        replies.add(reply.value)
    assert len(replies) == len(question.options) >= 3


def test_names_are_unique_and_avoid_reserved_prefix():
    names = [name for _lesson, name in EXERCISES]
    names += [name for module in EXERCISE_MODULES.values() for name in module.QUESTIONS]
    assert len(set(names)) == len(names)
    assert [name for name in names if name.startswith("my_") or not name.isidentifier()] == []


def test_unknown_name_gets_suggestion():
    with pytest.raises(ValueError, match="linear_forward") as exception_info:
        layerbook.exercise("linear_froward")
    assert "row_totals" not in str(exception_info.value)


def test_option_texts_are_unique_and_have_no_backticks():
    set_language("zh")
    texts = [option.text for question in QUESTIONS.values() for option in question.options]
    assert [text for text in texts if isinstance(text, Message) and texts.count(text) > 1] == []
    assert [text for text in texts if "`" in f"{text!r} {text}"] == []

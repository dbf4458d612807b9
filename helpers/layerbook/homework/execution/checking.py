"""Runs a job's steps as a notebook would, and checks its answer. Only a worker imports this."""

import ast
import inspect
import marshal
import textwrap
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from layerbook import registry
from layerbook.grading import grader
from layerbook.grading import task as task_module
from layerbook.grading.grader import grade_answer
from layerbook.grading.mutation.source import find_source
from layerbook.grading.task import Task
from layerbook.grading.verdict import Verdict
from layerbook.homework.execution.job import CHECK_STARTED_FILE, Job, Reply
from layerbook.homework.execution.notebook_runtime import InputRequested, emulate_notebook
from layerbook.i18n import get_language, set_language
from layerbook.views.markup import truncate

_MAX_SOURCE_LENGTH = 5000  # characters of an answer
_ORIGINAL_ATTRIBUTES = [
    (x, dict(vars(x))) for x in (grader, task_module, Task, np, torch, torch.nn.functional)
]
_STATUS_ORDER = ("untried", "wrong", "right")


def _format_error(error: BaseException) -> str:
    return truncate(f"{type(error).__name__}: {error}", 200)


def _run_steps(job: Job, namespace: dict[str, Any]) -> dict[int, BaseException]:
    """Run the steps and return their errors. Retry a NameError, which a later step may fix."""
    steps = [marshal.loads(step) for step in job.steps]
    failed: dict[int, BaseException] = {}
    pending = list(range(len(steps)))
    while pending:
        for index in pending:
            stopped_cells = (steps[x].co_filename for x in failed if job.stops_cell_at_error)
            if steps[index].co_filename in stopped_cells:
                continue
            try:
                exec(steps[index], namespace)
                failed.pop(index, None)
            except BaseException as error:
                failed[index] = error
        retry = [index for index in pending if isinstance(failed.get(index), NameError)]
        pending = retry if retry != pending else []
    return failed


def undo_patches() -> None:
    """Restore the grader, NumPy and torch attributes that a student's code has replaced."""
    for owner, original in _ORIGINAL_ATTRIBUTES:
        current = vars(owner)
        for name, value in original.items():
            if current.get(name) is not value:
                setattr(owner, name, value)


def _dump_function(function: ast.AST) -> str:
    """Serialize `function` without its name, annotations or docstring."""
    assert isinstance(function, ast.FunctionDef | ast.Lambda)
    if isinstance(function, ast.Lambda):
        body: list[ast.stmt] = [ast.Return(function.body)]
    else:
        body = function.body[ast.get_docstring(function) is not None :]
    return repr([[argument.arg for argument in function.args.args], list(map(ast.dump, body))])


def _extract_answer_source(task: Task, answer: Any) -> tuple[str, bool]:
    """Return the source of `answer`, and whether it equals the solution of `task`."""
    if not (source := find_source(inspect.unwrap(answer))):
        return "", False
    lines = source.lines[source.tree.lineno - 1 : source.tree.end_lineno]
    code = truncate(textwrap.dedent("".join(lines)).rstrip(), _MAX_SOURCE_LENGTH)
    return code, _dump_function(source.tree) == _dump_function(ast.parse(task.source).body[0])


class _Checker:
    """Checks answers to the job's exercise, and collects a reply for each."""

    def __init__(self, task: Task, job: Job, timeout_seconds: float) -> None:
        self._task, self._job, self._timeout_seconds = task, job, timeout_seconds
        self.replies: list[Reply] = []
        self.failure: Exception | None = None  # stored, since the student's code may catch it

    def check_answer(self, answer: Any) -> Verdict:
        """Grade `answer`, record a reply, and return the verdict."""
        undo_patches()
        set_language(self._job.language)
        try:
            verdict = grade_answer(self._task, answer, timeout_seconds=self._timeout_seconds)
            html = verdict._repr_html_()
            code, is_solution = _extract_answer_source(self._task, answer)
        except Exception as error:  # the grader has already caught the answer's own exceptions
            self.failure = None if isinstance(error, MemoryError) else error
            raise
        reply = Reply(verdict.status, verdict.error, verdict.mistake, html, code, is_solution)
        self.replies.append(reply)
        return verdict

    def get_exercise(self, name: str) -> "_Exercise":
        """Replace `layerbook.exercise(name)` in the student's statements."""
        if name == self._job.exercise and self._job.answer is None:
            return _Exercise(self.check_answer)
        return _Exercise(
            partial(grade_answer, registry.get_task(name), timeout_seconds=self._timeout_seconds)
        )


class _Exercise:
    """An exercise that keeps no record."""

    def __init__(self, check_answer: Any) -> None:
        self.check = lambda answer: check_answer(answer)
        self.hint = self.solution = lambda: None


def _check_job(checker: _Checker, job: Job, namespace: dict[str, Any], directory: Path) -> Reply:
    with patch.object(registry, "exercise", checker.get_exercise):
        errors = _run_steps(job, namespace)
    failed = [(index, _format_error(error)) for index, error in errors.items()]
    (directory / CHECK_STARTED_FILE).touch()
    try:
        if job.answer is not None:
            checker.check_answer(eval(marshal.loads(job.answer), namespace))
    except InputRequested:
        return Reply("input")
    except BaseException as error:
        return Reply("error", _format_error(error), failed_steps=failed)
    if not checker.replies:
        return Reply("error", failed[-1][1] if failed else "", failed_steps=failed)
    reply = max(reversed(checker.replies), key=lambda reply: _STATUS_ORDER.index(reply.status))
    if reply.status == "wrong" and any(isinstance(x, InputRequested) for x in errors.values()):
        return Reply("input")
    return replace(reply, failed_steps=failed)


def run_job(task: Task, job: Job, scratch_directory: Path, timeout_seconds: float) -> Reply:
    """Run `job` in `scratch_directory`, and return the reply for its answer to `task`."""
    language = get_language()
    try:
        with emulate_notebook(job, scratch_directory) as namespace:
            checker = _Checker(task, job, timeout_seconds)
            reply = _check_job(checker, job, namespace, scratch_directory)
        if checker.failure:
            raise checker.failure
        return reply
    finally:
        set_language(language)

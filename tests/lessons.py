"""Runs each lesson once for all tests, and lazily: only up to the cell that a test needs."""

import os
from dataclasses import replace
from functools import cache

import pytest
import torch

from layerbook.i18n import set_language
from layerbook.interactive.explorer import Explorer
from tests.weights import require_weights
from tools.build import weights
from tools.build.lesson_runner import LessonRun
from tools.build.sources import SOURCES, build_edition

LESSONS = {source.stem: source for source in SOURCES}


@cache
def get_code_cells(lesson, language="en"):
    return [
        c.source for c in build_edition(LESSONS[lesson], language).cells if c.cell_type == "code"
    ]


def find_code_cell(lesson, text):
    (cell,) = [source for source in get_code_cells(lesson) if text in source]
    return cell


def get_reseeded_cells(lesson, seed):
    return [c.replace("manual_seed(0)", f"manual_seed({seed})") for c in get_code_cells(lesson)]


def is_training_cell(cell):
    return "LossCurve(" in cell


def list_runnable_lessons():
    """Return all lessons except those whose weights are unavailable."""
    return [lesson for lesson, source in LESSONS.items() if not weights.is_unavailable_for(source)]


def _execute_cell(run, cell):
    if weights.is_loaded_by(cell):
        require_weights()
    if is_training_cell(cell) and os.environ.get("LAYERBOOK_QUICK"):
        pytest.skip("LAYERBOOK_QUICK skips training")
    run.execute_cell(cell)


def run_code(cells):
    """Execute `cells` in a new, uncached LessonRun."""
    run = LessonRun()
    for cell in cells:
        _execute_cell(run, cell)
    return run


class _ResumableRun:
    def __init__(self, lesson):
        self.run, self.pending_cells = LessonRun(), list(get_code_cells(lesson))
        self.random_state = torch.get_rng_state()

    def run_until(self, is_done):
        set_language("en")
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.random_state)
            while self.pending_cells and not is_done(self.run):
                _execute_cell(self.run, self.pending_cells[0])
                del self.pending_cells[0]
                self.random_state = torch.get_rng_state()
        return self.run


_get_resumable_run = cache(_ResumableRun)


def run_lesson(lesson, language="en"):
    """Return the cached run of `lesson`. For Chinese, only the explorers are recreated."""
    run = _get_resumable_run(lesson).run_until(lambda _run: False)
    set_language(language)
    if language == "en":
        return run
    pairs = zip(run.displayed_values, run.calls, strict=True)
    return replace(
        run,
        displayed_values=[eval(c, run.names) if isinstance(x, Explorer) else x for x, c in pairs],
    )


def get_lesson_variable(lesson, name):
    """Return the global variable `name` of `lesson`."""
    return _get_resumable_run(lesson).run_until(lambda run: name in run.names).names[name]


def get_lesson_explorer(lesson, name):
    """Return the first explorer of `lesson` that the function `name` creates."""

    def find_explorers(run):
        return [
            x
            for x, call in zip(run.displayed_values, run.calls, strict=True)
            if f".{name}(" in call
        ]

    return find_explorers(_get_resumable_run(lesson).run_until(find_explorers))[0]

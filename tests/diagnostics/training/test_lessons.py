"""Watches each training run of the lessons, from the optimizer's creation to the cell's end."""

import re
import sys
from contextlib import ExitStack

import pytest
import torch
from torch import nn

import layerbook
from tests.diagnostics.case import get_codes
from tests.lessons import get_code_cells
from tools.build.lesson_runner import LessonRun

pytestmark = pytest.mark.slow

# In order: the code of a finding or of an unchecked entry, or a step count. None is a run
# that the lesson presents as correct.
EXPECTED_RESULTS = {
    "02_classifier": [None, None],
    "03_features": [None] * 4,
    "05_initialisation": [
        "vanishing-depth",
        None,
        None,
        "constant-initialisation",
        "zero-initialisation",
        None,
    ],
    "06_embedding": [None],
    "09_gates": ["loss-plateau", "loss-plateau", None, None],
    "11_lengths": ["padded-step-read", None],
    "12_clinic": ["batch-first"],
    "13_capstone": [None, 25, None, None],  # the second is too short for a finding
}
PADDED_LESSONS = {"11_lengths", "13_capstone"}


def find_model(parameters, frame):
    """Return the module on the stack with exactly `parameters`, or a list of their layers."""
    expected, layers = set(parameters), []
    while frame:
        for value in frame.f_locals.values():
            if (
                isinstance(value, nn.Module)
                and (actual := set(value.parameters()))
                and actual <= expected
            ):
                if actual == expected:
                    return value
                layers.append(value)
        frame = frame.f_back
    return nn.ModuleList(dict.fromkeys(layers))


def watch_lesson_runs(lesson, monkeypatch):
    reports, watch_stack, original_init = [], ExitStack(), torch.optim.Optimizer.__init__

    def init_and_watch(optimizer, *arguments):
        original_init(optimizer, *arguments)
        if sys._getframe(2).f_code.co_filename == "<lesson>":
            watch_stack.close()
            model = find_model(optimizer.param_groups[0]["params"], sys._getframe(2))
            reports.append(
                watch_stack.enter_context(
                    layerbook.watch(model, 0 if lesson in PADDED_LESSONS else None)
                )
            )

    monkeypatch.setattr(torch.optim.Optimizer, "__init__", init_and_watch)
    run, cells = LessonRun(), get_code_cells(lesson)
    last_index = max(n for n, cell in enumerate(cells) if "LossCurve(" in cell)
    for cell in cells[: last_index + 1]:
        if not re.match(r"labs\.|layerbook\.(question|exercise)", cell):
            with watch_stack:
                run.execute_cell(cell)
    return reports


@pytest.mark.parametrize("lesson", EXPECTED_RESULTS)
def test_only_intentionally_faulty_lesson_runs_have_findings(lesson, monkeypatch):
    for report, expected in zip(
        watch_lesson_runs(lesson, monkeypatch), EXPECTED_RESULTS[lesson], strict=True
    ):
        assert report._timeline.step_count and "internal-error" not in get_codes(report.unchecked)
        if expected is None:
            assert report.findings == []
        else:
            codes = get_codes([*report.findings, *report.unchecked])
            assert expected in (*codes, report._timeline.step_count), report

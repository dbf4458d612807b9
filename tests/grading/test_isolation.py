"""Grading neither depends on the notebook's global state nor changes it."""

import random
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from layerbook.grading.grader import grade_answer
from layerbook.grading.mutation.interpreter import Interpreter
from layerbook.grading.mutation.limits import EvaluationAborted
from layerbook.grading.mutation.source import find_source
from layerbook.registry import TASKS

TOTALS_TASK = replace(TASKS["row_totals"], mistakes=())


@contextmanager
def use_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def use_default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


def get_torch_settings():
    x = torch.ones(1, 1)
    return (x @ x).dtype, x.device, x.is_inference(), torch.is_grad_enabled()


@pytest.mark.parametrize(
    "use_setting",
    [
        lambda: use_default_dtype(torch.float64),
        lambda: use_default_device("meta"),
        lambda: torch.device("meta"),
        lambda: torch.autocast("cpu"),
        torch.inference_mode,
        torch.no_grad,
    ],
    ids=["float64", "default device", "device block", "autocast", "inference", "no_grad"],
)
def test_verdict_is_independent_of_torch_settings(use_setting):
    def render_wrong_verdict():
        return grade_answer(
            TASKS["linear_forward"], lambda task, w, b: task @ w.T * b
        )._repr_html_()

    expected_html = render_wrong_verdict()
    with use_setting():
        before = get_torch_settings()
        assert [
            name
            for name, task in TASKS.items()
            if grade_answer(task, task.solution).status != "right"
        ] == []
        assert render_wrong_verdict() == expected_html
        assert get_torch_settings() == before


def test_stub_does_not_generate_cases():
    def stub_answer(marks):
        """To do."""
        return ...

    assert grade_answer(replace(TOTALS_TASK, cases=pytest.fail), stub_answer).status == "untried"


def test_search_prints_nothing_and_preserves_variables_and_random_state(capsys):
    calls, scale = [], torch.ones(1)

    def compute_random(marks):
        print("once for each case")
        calls.append(1)
        scale.mul_(1)
        return marks.sum(0) * scale + 0 * (random.random() + np.random.rand() + torch.rand(1))

    def compute_deterministic(marks):
        print("once for each case")
        calls.append(1)
        scale.mul_(1)
        return marks.sum(0) * scale

    def get_random_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = get_random_states()
    assert grade_answer(TOTALS_TASK, compute_deterministic).mistake == "axis"
    assert len(calls) == capsys.readouterr().out.count("once") == len(TOTALS_TASK.cases())
    assert grade_answer(TOTALS_TASK, compute_random).status == "wrong"
    assert scale == 1 and get_random_states() == before


def loop_forever(n):
    while n:
        pass


def grow_list_forever(n):
    items = [n]
    while True:
        items += items


@pytest.mark.parametrize(
    "function",
    [
        loop_forever,
        grow_list_forever,
        lambda n: n**n**n,
        lambda n: [0] * n**8,
        lambda n: sum(range(n**12)),
        lambda n: torch.zeros(n**4, n**4),
        lambda n: torch.eye(n**4),
        lambda n: np.ones(n**4)[:, None] * np.ones(n**4),
        lambda n: torch.nn.Linear(n**4, n**4),
        lambda n: open("never written", "w"),  # noqa: SIM115
        lambda n: torch.set_default_dtype(torch.float64),
    ],
)
def test_interpreter_aborts_unbounded_or_forbidden_code(function):
    interpreter = Interpreter(find_source(function))
    tracemalloc.start()
    call, _history = interpreter.trace([10])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(call.error, EvaluationAborted) and peak_bytes < 20_000_000


def test_interpreter_matches_python_on_every_solution():
    for name, task in TASKS.items():
        case = task.cases()[0]
        call, _history = Interpreter(find_source(task.solution)).trace(case)
        assert task.compare_results(call, replace(call, result=task.solution(*case), error=None)), (
            name
        )


def test_answer_with_unsupported_syntax_still_gets_advice():
    def answer(marks):
        class Table:
            totals = marks.sum(1)

        return -Table.totals

    assert grade_answer(TOTALS_TASK, answer).mistake == "sign"

"""The verdicts on stubs, correct answers and wrong answers, through the public `check`."""

import sys

import numpy as np
import pytest
import torch

import layerbook
from layerbook.registry import TASKS
from tests.markup_parsing import parse_tags

check = layerbook.exercise("linear_forward").check


def stub_with_pass(x, weight, bias):
    pass


def stub_with_docstring(x, weight, bias):
    """To do."""


def raise_not_implemented(x, weight, bias):
    raise NotImplementedError


def compute_without_return(x, weight, bias):
    x @ weight.T + bias  # noqa: B018


def modify_x_in_place(x, weight, bias):
    result = x @ weight.T + bias
    x.zero_()
    return result


def compute_with_layer(x, weight, bias):
    layer = torch.nn.Linear(*weight.shape[::-1])
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer(x)


def raise_markup_error(x, weight, bias):
    raise ValueError("<script>" + "x" * 100_000)


@pytest.mark.parametrize(
    "stub",
    [stub_with_pass, stub_with_docstring, raise_not_implemented, lambda x, w, b: ..., None, ...],
)
def test_stub_is_untried(stub):
    assert check(stub).status == "untried"


@pytest.mark.parametrize(
    "answer",
    [
        compute_with_layer,
        torch.nn.functional.linear,
        lambda x, w, b: [[sum(row * unit) + c for unit, c in zip(w, b, strict=True)] for row in x],
        lambda x, w, b: np.einsum("ni,oi->no", x.numpy(), w.numpy()) + b.numpy(),
        lambda x, w, b: x.dot(w.T) + b,
    ],
)
def test_any_correct_implementation_passes_and_preserves_random_state(answer):
    before = torch.get_rng_state()
    assert check(answer).status == "right"
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "answer, key, fragments",
    [
        (compute_without_return, "return", ["`None`", "`return`"]),
        (modify_x_in_place, "changed-input", ["`x`"]),
        (lambda x, w, b: (x @ w.T + b)[None], "keepdim", ["[None]`"]),
        (lambda x, w, b: (x @ w.T + b) * torch.nan, "extra-step", ["`torch.nan`"]),
        (lambda x, w, b: (x @ w.T + b) * 1.01, "extra-step", ["`* 1.01`"]),
        (lambda x, w, b: (x @ w.T + b).round(), "extra-step", ["`round`"]),
        (lambda x, w, b: torch.zeros(2000, 2000), "shape", ["(2000, 2000)", "(2, 4)"]),
        (lambda x, w, b: torch.zeros(0, 4), "size-written-in", ["(0, 4)", "(2, 4)"]),
        (lambda x, w, b: "y", "return", ["`str`"]),
        (lambda x, w, b: [[1], [1, 2]], "unused-argument", ["[1, 2]"]),
        (lambda x, w, b: (row for row in x), "return", ["`generator`"]),
        (lambda x, w, b: torch.zeros(2, 4, device="meta"), "size-written-in", ["`Tensor`"]),
        (lambda x, w, b: 1 / 0, "unused-argument", ["ZeroDivisionError"]),
        (lambda x, w, b: sys.exit(), "unused-argument", ["SystemExit"]),
        (lambda x, w, b: x @ wieght, "unknown-name", ["`wieght`"]),  # noqa: F821
        (lambda x, w, b: x @ ... + b, "error", ["`...`"]),
        (lambda x, w, b: (x @ w.T + b) * 1.001, "extra-step", ["`* 1.001`"]),
        (lambda x, w, b: x.max(dim=1), "return", ["`amax`", "`argmax`"]),
        (lambda x, w, b: x - x.max(dim=1), "return", ["`amax`", "`argmax`"]),
        (lambda x, w, b: torch.nn.ReLU(x) @ w.T, "torch-call", ["`torch.relu(x)`"]),
        (lambda x, w, b: torch.nn.Linear(*w.T.shape), "return", []),
        (lambda x, w, b: x.double() @ w.T, "dtype", ["`.float()`"]),
        (lambda x, w, b: x + torch.ones(11), "size-written-in", ["(2, 3)", "(11,)"]),
        (lambda x, w, b: torch.sqrt(len(x)), "torch-call", ["`n ** 0.5`"]),
        (lambda x, w: x, "signature", ["`(x, weight, bias)`"]),
        (torch.zeros(2, 4), "signature", ["`check`", "`Tensor`"]),
        (raise_markup_error, "unused-argument", ["ValueError: <script>"]),
    ],
)
def test_wrong_answer_gets_advice(answer, key, fragments):
    verdict = check(answer)
    assert (verdict.status, verdict.mistake) == ("wrong", key)
    # The verdict quotes a lambda's source line, which also holds the fragments, so exclude it.
    text = "\n".join(line for line in str(verdict).splitlines() if "lambda x" not in line)
    assert [x for x in fragments if x not in text] == []
    assert "Traceback" not in str(verdict) and len(str(verdict)) < 5000
    assert "script" not in {tag for tag, _attributes in parse_tags(verdict._repr_html_())}


def test_verdict_includes_input_actual_and_expected_values():
    verdict = layerbook.exercise("row_totals").check(lambda marks: marks.sum(1) + 1000)
    (argument,), (actual, expected) = verdict.inputs, verdict.results
    assert argument.name == "marks"
    assert (
        expected.value.tolist() == argument.value.sum(1).tolist() == (actual.value - 1000).tolist()
    )
    assert all(x.format_text() in str(verdict) for x in (argument, actual, expected))


def test_missing_second_result_is_reported():
    verdict = layerbook.exercise("linear_recover").check(lambda layer, n: torch.zeros(2, 3))
    assert "`return weight, bias`" in str(verdict)


def test_swapped_results_and_float_ids_are_reported():
    recover, pad = TASKS["linear_recover"].solution, TASKS["pad_batch"].solution
    swapped = layerbook.exercise("linear_recover").check(lambda f, n: recover(f, n)[::-1])
    assert swapped.mistake == "return" and "`weight, bias`" in swapped.message
    assert ".long()" in str(layerbook.exercise("pad_batch").check(lambda s, p: pad(s, p).float()))


def test_keyboard_interrupt_propagates():
    def raise_interrupt(x, weight, bias):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(raise_interrupt)

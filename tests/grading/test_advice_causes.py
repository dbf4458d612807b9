"""Advice names the cause where a symptom, or a similar listed mistake, would mislead."""

import pytest
import torch

from layerbook.grading.grader import grade_answer
from layerbook.grading.verdict import Verdict
from layerbook.registry import TASKS
from tests.grading.test_notebook_state import IMPORTS, run_cell
from tests.grading.test_uncertain_advice import grade_wrong_body

LAYER_NORM_TEMPLATE = """m = x.mean(-1, keepdim=True)
v = ((x - m) ** 2).mean(-1, keepdim=True)
return (x - m) / {} * weight + bias"""
PAD_BATCH_TEMPLATE = """{setup}
def answer(sentences, pad_id{parameter}):
    {statement}
    n = max(map(len, sentences))
    for s in sentences:
        out.append(s + [pad_id] * (n - len(s)))
    return {result}
"""


def grade_wrong_cell(name: str, source: str) -> Verdict:
    verdict = grade_answer(TASKS[name], run_cell(IMPORTS + source)["answer"])
    assert verdict.status == "wrong"
    return verdict


def build_pad_cell(
    setup: str = "out = []", parameter: str = "", statement: str = "pass", result: str = "out"
) -> str:
    return PAD_BATCH_TEMPLATE.format(
        setup=setup, parameter=parameter, statement=statement, result=result
    )


@pytest.mark.parametrize("literal", [1e-5, 1e-6, 1e-12])
def test_literal_in_place_of_eps_is_named(literal, language):
    verdict = grade_wrong_body(
        "layer_norm", LAYER_NORM_TEMPLATE.format(f"torch.sqrt(v + {literal})")
    )
    assert verdict.mistake == "size-written-in"
    assert "`eps`" in verdict.message and str(literal) in verdict.message


def test_ignored_eps_and_misplaced_eps_get_different_advice():
    misplaced = grade_wrong_body("layer_norm", LAYER_NORM_TEMPLATE.format("(v.sqrt() + eps)"))
    ignored = grade_wrong_body(
        "layer_norm", "return nn.functional.layer_norm(x, weight.shape, weight, bias)"
    )
    assert misplaced.mistake == ignored.mistake == "layer-norm-eps"
    assert misplaced.message not in ignored.message


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"result": "torch.tensor(out)"},
        {"result": "list(out)"},
        {"result": "torch.tensor(out)", "setup": "out = [[1], [1, 2]]"},
        {"statement": "next(counter)", "setup": "out = []; counter = (n for n in range(99))"},
    ],
)
def test_notebook_list_that_grows_across_calls_is_named(options, language):
    verdict = grade_wrong_cell("pad_batch", build_pad_cell(**options))
    assert verdict.mistake == "notebook-variable" and "`out`" in verdict.message


def test_mutable_default_is_named():
    verdict = grade_wrong_cell("pad_batch", build_pad_cell(setup="", parameter=", out=[]"))
    assert verdict.mistake == "assignment" and "`out`" in verdict.message


def test_global_total_is_named():
    source = """total = 0
def answer(widths):
    global total
    for a, b in zip(widths, widths[1:]):
        total += (a + 1) * b
    return total
"""
    verdict = grade_wrong_cell("count_parameters", source)
    assert verdict.mistake == "notebook-variable" and "`total`" in verdict.message


def test_list_that_each_call_clears_is_not_reported():
    source = build_pad_cell(statement="out.clear()", result="torch.tensor(out).T")
    assert grade_wrong_cell("pad_batch", source).mistake != "notebook-variable"


def test_search_for_retained_state_has_no_side_effects():
    task = TASKS["pad_batch"]
    namespace = run_cell(build_pad_cell())
    grade_answer(task, namespace["answer"])
    assert namespace["out"] == [row for x in task.cases() for row in task.oracle(*x).tolist()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_inverted_mask_gets_conversion_advice_only_if_numeric(dtype, language):
    body = f"o = torch.ones(time, time, dtype={dtype})\nreturn o.tril() * o.triu(-back)"
    verdict = grade_wrong_body("window_mask", body)
    assert verdict.mistake == "mask-meaning"
    assert ("`.bool()`" in verdict.message) == (dtype != torch.bool)


@pytest.mark.parametrize(
    "source, function_name",
    [
        ("def answer(marks): return answer(marks)", "answer"),
        ("def add(x): return add(x) + 1\ndef answer(marks): return add(marks)", "add"),
    ],
)
def test_infinite_recursion_names_the_function(source, function_name, language):
    verdict = grade_wrong_cell("row_totals", source)
    assert f"`{function_name}`" in verdict.message and "RecursionError" in verdict.error


def test_listed_count_mistake_reports_the_difference(language):
    count = "2*vocab*width + context*width + blocks*(12*width*width + 13*width) + 2*width"
    assert "`vocab * width`" in grade_wrong_body("gpt_parameters", f"return {count}").message
    count = "vocab*width + context*width + blocks*(12*width*width + 9*width) + 2*width"
    assert "`4 * width * blocks`" in grade_wrong_body("gpt_parameters", f"return {count}").message

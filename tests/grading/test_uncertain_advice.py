"""Advice reports only verified causes, and code that does not affect the result is ignored."""

import textwrap

import pytest

from layerbook.grading.grader import grade_answer
from layerbook.registry import TASKS
from tests.grading.test_notebook_state import IMPORTS, run_cell

SETUP_CELL = f"""{IMPORTS}
import copy, logging, math
log, shapes, call_count, DEBUG = [], defaultdict(list), 0, False
totals, example, SCALE = torch.zeros(3), torch.ones(2, 3), torch.ones(1)
GATES, logger = {{"forget": 1}}, logging.getLogger("notebook")
"""


def grade_wrong_body(name, body, decorator=""):
    task = TASKS[name]
    header = f"{decorator}\ndef answer({', '.join(task.parameter_names)}):"
    namespace = run_cell(f"{SETUP_CELL}{header}\n{textwrap.indent(body, '  ')}\n")
    verdict = grade_answer(task, namespace["answer"])
    assert verdict.status == "wrong"
    return verdict


HARMLESS_LINES = [
    "log.append({0}.shape)",
    "shapes['x'].append({0}.shape)",
    "global call_count; call_count += 1",
    "totals.add_(1)",
    "logger.debug('%s', {0})",
    "if DEBUG: print({0}[:5], example)",
    "_sizes = {{'rows': len({0}), **GATES}}",
    "assert {0}.ndim in {{1, 2, 3}}",
    "_sizes = {{n: n for n in {{size for size in {0}.shape}}}}",
    "match {0}.shape:\n  case [_rows, *_rest] if _rows > 99: raise ValueError\n  case _: pass",
    "try: len(1)\nexcept TypeError as _error: pass\nfinally: pass",
    "with torch.no_grad() as _context: _copy = {0} * SCALE; del _copy",
    "def _note(*values, **options): return f'{{len(values)}}'\n_note(1, **GATES)",
]
WRONG_ANSWERS = [
    ("linear_forward", "return x @ weight.T"),
    ("linear_forward", "return (x @ weight.T + bias).T"),
    ("centre_rows", "return marks - marks.sum(1, keepdim=True) / 4"),
    ("class_recall", "return confusion.diagonal / confusion.sum(1)"),
    ("row_totals", "return marks[:, 0].sin().exp().cos()"),
]


@pytest.mark.parametrize("line", HARMLESS_LINES)
def test_harmless_line_does_not_change_the_advice(line):
    for name, body in WRONG_ANSWERS:
        expected = grade_wrong_body(name, body)
        actual = grade_wrong_body(name, f"{line.format(TASKS[name].parameter_names[0])}\n{body}")
        assert (actual.mistake, actual.message) == (expected.mistake, expected.message)


@pytest.mark.parametrize(
    "body, line",
    [
        ("parts = {'sum': marks.sum(1)}\nreturn -parts['sum']", "return -parts['sum']"),
        ("parts = {f'p{n}': -marks for n in {1}}\nreturn parts['p1'].sum(1)", "parts = "),
        ("match marks.shape:\n  case (_, n): return marks.sum(1) / n", "case (_, n)"),
        ("match {'a': 2}:\n  case {'a': int(n) | n}: return marks.sum(1) * n", "case {"),
        ("options = {'dim': 1}\nreturn -marks.sum(**options)", "return -"),
        ("try:\n  return -marks.sum(1)\nexcept IndexError:\n  return marks.sum(1)", "return -"),
    ],
)
def test_fault_inside_other_syntax_is_located(body, line):
    assert grade_wrong_body("row_totals", body).error.startswith(line)


def test_decorated_answer_is_searched():
    verdict = grade_wrong_body("row_totals", "return -marks.sum(1)", decorator="@torch.no_grad()")
    assert verdict.error == "return -marks.sum(1)"


def test_verdict_names_code_that_cannot_be_traced(language):
    verdict = grade_wrong_body("row_totals", "class Table: pass\nreturn -marks.sum(1)")
    assert verdict.mistake == "sign" and "`class Table:`" in verdict.message


@pytest.mark.parametrize(
    "name, body, mistake",
    [
        ("linear_forward", "return x @ weight.T * SCALE", "no-bias"),
        ("linear_forward", "x.sum()\nreturn x @ weight.T", "no-bias"),
        ("linear_forward", "y = x @ weight.T\ny + bias\nreturn y", "assignment"),
        ("linear_forward", "return example @ weight.T + bias", "notebook-variable"),
        ("row_totals", "n = marks.shape[1] / 4\nreturn marks[:, n]", "dtype"),
        ("row_totals", "n = marks.shape[1] / 4\nreturn marks[..., n]", "dtype"),
        ("row_totals", "raise ValueError(f'NoneType {len(marks)}')", "error"),
        (
            "embedding_gradient",
            "g = torch.full((num_embeddings, dy.shape[1]), 0)\n"
            "for index, row in zip(ids, dy): g[index] = g[index] + row\nreturn g",
            "dtype",
        ),
        ("repair_loop", "return nn.MSELoss(*batches[0])", "torch-call"),
        (
            "mean_cross_entropy",
            "for n in range(2):\n  if n < 1: continue\n  return (scores.sum() + labels[0]).sin()",
            "missing-step",
        ),
    ],
)
def test_root_cause_is_recorded_as_the_mistake(name, body, mistake):
    assert grade_wrong_body(name, body).mistake == mistake


@pytest.mark.parametrize(
    "body, has_placeholder",
    [
        ("return marks[:, marks.shape[1] / 4]", False),
        ("return marks[..., None, 0.5]", False),
        ("return marks[..., 'a']", False),
        ("return torch.einsum('ijk->i', marks[...])", False),
        ("return torch.einsum('i.->i', marks)", False),
        ("return marks + ...", True),
        ("return marks.sum(...) + torch.zeros(...)", True),
        ("n = ...\nreturn n.sum()", True),
        ("return torch.cat([marks, ...])", True),
        ("return torch.tensor(...)", True),
    ],
)
def test_ellipsis_is_reported_only_as_a_placeholder(body, has_placeholder):
    assert ("`...`" in grade_wrong_body("row_totals", body).message) == has_placeholder


ATTENTION_COUNTS = [
    "(width + 1) * 3 * width + (width + 1) * width",
    "4 * width * width + 4 * width",
    "3 * width * width + 3 * width + width * width + width",
    "4 * (width**2 + width)",
]
GPT_COUNT = (
    "attention = {}\nmlp = {}\n"
    "return (vocab + context) * width + blocks * (attention + mlp + 4 * width) + 2 * width"
)


@pytest.mark.parametrize("attention", ATTENTION_COUNTS)
@pytest.mark.parametrize(
    "mlp",
    ["2 * (width * 4 * width + 4 * width)", "2 * (4 * width * width + width)", "8 * width**2"],
)
def test_correct_term_of_a_count_is_not_reported(attention, mlp):
    verdict = grade_wrong_body("gpt_parameters", GPT_COUNT.format(attention, mlp))
    assert verdict.error in ("", f"mlp = {mlp}")


def test_advice_on_missing_biases_mentions_linear_layers():
    body = GPT_COUNT.format("4 * width**2 + 3 * width", "8 * width**2 + 4 * width")
    assert "Linear" in grade_wrong_body("gpt_parameters", body).message


def test_wrong_term_of_a_count_is_still_located():
    mlp = "(width + 1) * 4 * width + (4 * width + 1) * vocab"
    verdict = grade_wrong_body("gpt_parameters", GPT_COUNT.format(ATTENTION_COUNTS[1], mlp))
    assert verdict.error == f"mlp = {mlp}"


@pytest.mark.parametrize("duplicate", ["copy.copy(start)", "start", "nn.Sequential(start)[0]"])
def test_shared_weights_get_deepcopy_advice(duplicate, language):
    body = textwrap.dedent(TASKS["repair_loop"].source.partition("\n")[2])
    verdict = grade_wrong_body("repair_loop", body.replace("deepcopy(start)", duplicate))
    assert verdict.mistake == "changed-input" and "`copy.deepcopy`" in verdict.message


def test_modified_tensor_in_a_list_gets_clone_advice():
    body = textwrap.dedent(TASKS["repair_loop"].source.partition("\n")[2])
    verdict = grade_wrong_body(
        "repair_loop", body.replace("targets[:, None]", "targets.unsqueeze_(1)")
    )
    assert verdict.mistake == "changed-input" and "`.clone()`" in verdict.message


def test_rest_is_correct_remark_requires_an_accepted_dtype():
    body = "d = torch.arange(time)[:, None] - torch.arange(time)\nreturn ((d < 0) | (d > {})){}"
    correct_dtype = grade_wrong_body("window_mask", body.format("back * 2", "")).message
    wrong_dtype = grade_wrong_body("window_mask", body.format("back * 2", ".float()")).message
    assert correct_dtype.startswith(wrong_dtype) and correct_dtype != wrong_dtype


def test_stateful_answer_is_not_reported_as_random():
    body = "log.append(1)\nreturn nn.functional.relu(marks).sum(1) * len(log)"
    assert grade_wrong_body("row_totals", body).mistake != "random"
    assert grade_wrong_body("row_totals", "return marks.sum(1) + torch.rand(1)").mistake == "random"

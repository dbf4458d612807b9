"""After grading, the notebook's objects show the effects of exactly one call per test case."""

import copy
import pickle
import sys
from dataclasses import replace

import pytest
import torch
from IPython.core.compilerop import CachingCompiler

from layerbook.grading.grader import grade_answer
from layerbook.grading.snapshot import Snapshot
from layerbook.registry import TASKS

IMPORTS = """
import functools, itertools, random, types
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
import numpy as np, torch
from torch import nn
"""
LAYER_SETUP = "torch.manual_seed(0); layer = nn.Linear(2, 2); "
# The cell before the answer, a statement in the answer, and an expression that reads the state.
SIDE_EFFECTS = [
    ("log = []", "log.append(1)", "log"),
    ("log = []", "log.append(len(log))", "log"),
    ("log = defaultdict(list)", "log['x'].append(len(log['x']))", "dict(log)"),
    ("log = Counter()", "log[len(log)] += 1", "dict(log)"),
    ("log = OrderedDict()", "log[len(log)] = 1", "list(log)"),
    ("log = deque(maxlen=99)", "log.append(len(log))", "list(log)"),
    ("log = set()", "log.add(len(log))", "sorted(log)"),
    ("log = bytearray()", "log.append(len(log) % 9)", "log"),
    ("log = namedtuple('Log', 'rows')([])", "rows = log.rows; rows.append(1)", "log.rows"),
    ("log = types.SimpleNamespace(n=0)", "log.n = n = log.n + 1", "log.n"),
    ("count = 0", "global count; count += 1", "count"),
    ("total = torch.zeros(2)", "step = total.add_(1)", "total"),
    ("total = torch.zeros(1); wide = total.expand(3)", "wide[0].add_(1)", "total"),
    ("total = np.zeros(2)", "view = total[:1]; view += 1", "total"),
    ("rows = [{'a': [torch.ones(1)]}]", "x = rows[0]['a'][0]; x *= 2", "rows"),
    (LAYER_SETUP + "held = [layer]", "w = held[0].weight.data; w /= 2", "layer.weight"),
    (LAYER_SETUP + "held = {0: layer}", "w = held[0].bias.data; w -= 1", "layer.bias"),
    (LAYER_SETUP + "held = layer.state_dict()", "w = held['bias']; w /= 3", "layer.bias"),
    (LAYER_SETUP, "layer(torch.ones(2)).sum().backward()", "layer.weight.grad"),
    (
        LAYER_SETUP + "optimiser = torch.optim.Adam(layer.parameters())",
        "optimiser.zero_grad(); layer(torch.ones(2)).sum().backward(); optimiser.step()",
        "layer.weight, layer.bias.grad, list(optimiser.state.values())",
    ),
    ("norm = nn.BatchNorm1d(2)", "y = norm(torch.eye(2))", "dict(norm.state_dict())"),
    (
        LAYER_SETUP + "log = []; layer.register_forward_hook(lambda *a: log.append(1))",
        "y = layer(torch.ones(2))",
        "log",
    ),
    (
        "class Probe(nn.Module):\n def forward(self): log.append(1)\n"
        "log = []; layers = nn.ModuleList([Probe()])",
        "y = layers[0]()",
        "log",
    ),
    ("class Log:\n n = 0", "Log.n = n = Log.n + 1", "Log.n"),
    ("class Log:\n __slots__ = ['n']\nlog = Log(); log.n = 0", "log.n += 1", "log.n"),
    (
        "class Log(list):\n def note(self): self.append(1)\nlog = Log()",
        "n = log.note()",
        "list(log)",
    ),
    ("def note(log=[]):\n log.append(1)", "note()", "note.__defaults__"),
    ("def note():\n note.n += 1\nnote.n = 0", "note()", "note.n"),
    (
        "def make():\n n = 0\n def note():\n  nonlocal n\n  n += 1\n return note\nnote = make()",
        "note()",
        "note.__closure__[0].cell_contents",
    ),
    ("log = []; note = log.append", "note(1)", "log"),
    ("log = []; note = functools.partial(list.append, log)", "note(1)", "log"),
    ("log = []\n@torch.no_grad()\ndef note(): log.append(1)", "note()", "log"),
    (
        "rng = torch.Generator().manual_seed(1)",
        "r = torch.rand(1, generator=rng)",
        "rng.get_state()",
    ),
    ("rng = np.random.default_rng(1)", "r = rng.random()", "rng.bit_generator.state"),
    ("rng = np.random.RandomState(1)", "r = rng.rand()", "rng.get_state()"),
    ("rng = random.Random(1)", "r = rng.random()", "rng.getstate()"),
    ("import notes; notes.log = []", "n = notes.log.append(1)", "notes.log"),
    ("import notes; notes.log = []", "from notes import log; log.append(1)", "notes.log"),
]
# No snapshot can undo these, so the search for advice does not call the answer.
IRREVERSIBLE_EFFECTS = [
    ("counter = itertools.count()", "n = next(counter)", "next(counter)"),
    ("counter = (n for n in range(9999))", "n = next(counter)", "next(counter)"),
    ("@functools.cache\ndef note(n): pass", "note(object())", "note.cache_info().currsize"),
    ("import io; log = io.StringIO()", "log.write('x')", "log.getvalue()"),
    ("count = 0", "globals()['count'] += 1", "count"),
    (
        "import pathlib; pathlib.Path('log').write_text('')",
        "with open('log', 'a') as file: file.write('x')",
        "pathlib.Path('log').read_text()",
    ),
]
# Together these cover the mutation search, shuffled cases, perturbed inputs and reseeding.
WRONG_ANSWERS = [
    ("linear_predict", "return (x @ weight.T).argmax(1)"),
    ("linear_forward", "return (x @ weight.T).sin().exp() + 0 * bias + 0 * torch.rand(1)"),
    ("repair_series", "return head(gru(x.flatten(1))[0])"),
]
OTHER_ANSWERS = [
    ("row_totals", "return marks.sum(1)"),  # is also called on scaled inputs
    ("row_totals", "return marks.sum(7)"),  # is also called on NumPy arrays
]


@pytest.fixture(autouse=True)
def _add_user_module(tmp_path, monkeypatch):
    (tmp_path / "notes.py").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("notes", None)


def run_cell(source):
    namespace = {"__name__": "__main__"}
    exec(compile(source, CachingCompiler().cache(source), "exec"), namespace)
    return namespace


def serialize(value):
    if isinstance(value, list | tuple):
        return [serialize(item) for item in value]
    if isinstance(value, dict):
        return serialize(list(value.items()))
    return value.tolist() if hasattr(value, "tolist") else pickle.dumps(value)


def assert_no_extra_side_effects(name, body, setup, statement, state_expression):
    task = TASKS[name]
    source = (
        f"{IMPORTS}{setup}\ndef answer({', '.join(task.parameter_names)}):\n {statement}\n {body}\n"
    )
    namespace = run_cell(source)
    for case in task.cases():
        try:
            namespace["answer"](*copy.deepcopy(case))
        except (RuntimeError, IndexError):
            continue
    expected = serialize(eval(state_expression, namespace))

    namespace = run_cell(source)
    verdict = grade_answer(task, namespace["answer"])
    assert serialize(eval(state_expression, namespace)) == expected
    return verdict


@pytest.mark.parametrize("side_effect", SIDE_EFFECTS, ids=lambda effect: effect[1])
def test_extra_calls_leave_no_side_effect(side_effect):
    for name, body in WRONG_ANSWERS + OTHER_ANSWERS:
        assert_no_extra_side_effects(name, body, *side_effect)


@pytest.mark.parametrize("side_effect", IRREVERSIBLE_EFFECTS, ids=lambda effect: effect[1])
def test_advice_makes_no_call_that_it_cannot_undo(side_effect):
    for name, body in WRONG_ANSWERS:
        assert assert_no_extra_side_effects(name, body, *side_effect).status == "wrong"


def test_irreversible_answer_gets_scaled_inputs_only_if_it_has_a_large_constant():
    assert_no_extra_side_effects(*OTHER_ANSWERS[0], *IRREVERSIBLE_EFFECTS[0])
    namespace = run_cell(
        f"{IMPORTS}counter, LOW = itertools.count(), -1e7\n"
        "def answer(ids, weight, pad_id):\n next(counter)\n"
        " return weight[ids].masked_fill((ids == pad_id)[..., None], LOW).amax(1)\n"
    )
    assert grade_answer(TASKS["masked_max"], namespace["answer"]).mistake == "large-numbers"


def test_advice_makes_no_call_if_the_tensors_are_too_large_to_record(monkeypatch):
    monkeypatch.setattr(Snapshot, "max_byte_count", 4)
    assert_no_extra_side_effects(
        *WRONG_ANSWERS[0], "total = torch.zeros(2)", "total.add_(1)", "total"
    )


def test_callable_object_keeps_its_state():
    class Answer(torch.nn.Module):
        call_count = 0

        def forward(self, x, weight, bias):
            self.call_count += 1
            return (x @ weight.T).argmax(1)

    answer, task = Answer(), TASKS["linear_predict"]
    assert grade_answer(task, answer).mistake == "no-bias"
    assert answer.call_count == len(task.cases())


def test_result_in_a_reused_buffer_is_read_before_the_buffer_is_restored():
    buffers = {}

    def answer(marks):
        return buffers.setdefault(len(marks), torch.zeros(len(marks))).copy_(marks.sum(1))

    assert grade_answer(replace(TASKS["row_totals"], mistakes=()), answer).status == "right"

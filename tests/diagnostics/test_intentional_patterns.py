"""Tests patterns that one batch cannot classify as either intentional or faulty."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import layerbook
from layerbook.diagnostics import diagnose_batch
from layerbook.diagnostics.batch import Batch
from tests.diagnostics import sized_models, tutorial_models
from tests.diagnostics.case import get_codes
from tests.diagnostics.real_code_cases import make_mlp
from tests.diagnostics.small_cases import Net


@pytest.mark.parametrize("name", tutorial_models.INTENTIONAL_PATTERNS)
def test_intentional_pattern_has_a_report_entry(name):
    model, inputs, options = tutorial_models.CASES.correct_models[name].build()
    report = layerbook.diagnose(model, *inputs, **options)
    code, fragments = tutorial_models.INTENTIONAL_PATTERNS[name]
    (entry,) = [x for x in (*report.checked, *report.unchecked) if x.code == code]
    assert all(fragment in entry for fragment in fragments)


@pytest.mark.parametrize("name", sized_models.MODELS)
def test_equal_axis_sizes_cause_no_false_positive(name):
    for batch_size, step_count in [(3, 5), (4, 4), (2, 4), (1, 3), (8, 8)]:
        torch.manual_seed(batch_size)
        model, inputs, *options = sized_models.MODELS[name](batch_size, step_count)
        report = layerbook.diagnose(model, *inputs, **dict(*options))
        assert report.findings == [], (batch_size, step_count, report)
        assert "internal-error" not in get_codes(report.unchecked), (batch_size, step_count, report)


def run_cell_loop(net, x):
    h = torch.zeros(x.size(1), 3)
    for step in x:
        h = net.cell(step, h)
    return h


TIME_MAJOR_MODELS = {
    "mean": lambda: Net(lambda net, x: net.fc(x).mean(0), fc=nn.Linear(3, 2)),
    "embedding": lambda: Net(
        lambda net, x: net.emb(x[..., 0].abs().long()).sum(0), emb=nn.Embedding(9, 2)
    ),
    "lstm": lambda: nn.LSTM(3, 5),
    "last step": lambda: Net(lambda net, x: net.gru(x)[0][-1], gru=nn.GRU(3, 5)),
    "cell loop": lambda: Net(run_cell_loop, cell=nn.GRUCell(3, 3)),
    "transformer": lambda: nn.TransformerEncoderLayer(3, 1, 8),
}


@pytest.mark.parametrize("name", TIME_MAJOR_MODELS)
def test_ambiguous_time_major_batch_suggests_batch_dim(name):
    torch.manual_seed(0)
    model, x = TIME_MAJOR_MODELS[name](), 2 * torch.randn(9, 4, 3)
    (finding,) = layerbook.diagnose(model, x).findings
    assert finding.code == "time-major-model" and finding._may_be_intentional
    assert "`batch_dim=1`" in finding._fix
    assert layerbook.diagnose(model, x, batch_dim=1).findings == []
    (finding,) = layerbook.diagnose(model, x, batch_dim=0).findings
    assert "batch_dim" not in str(finding)


def test_fault_in_time_major_model_names_axis_1():
    model = Net(lambda net, x: net.gru(x)[0].softmax(1).sum(0), gru=nn.GRU(3, 5))
    options = {"loss_fn": F.cross_entropy, "target": torch.arange(4)}
    (finding,) = layerbook.diagnose(model, torch.randn(9, 4, 3), **options).findings
    assert finding.code == "softmax-over-batch" and "dim=1" in finding._cause


def run_body_under_no_grad(net, x):
    with torch.no_grad():
        x = net.body(x).relu()
    return net.head(x)


AMBIGUOUS_MODELS = {
    "time-major": lambda: nn.Sequential(nn.Unflatten(1, (3, 1)), nn.GRU(1, 2)),
    "one sequence": lambda: nn.GRU(3, 2),
    "batch statistics": lambda: Net(lambda net, x: net.fc(x - x.mean(0)), fc=nn.Linear(3, 2)),
    "no_grad": lambda: Net(run_body_under_no_grad, body=nn.Linear(3, 3), head=nn.Linear(3, 2)),
    "noise": lambda: Net(lambda net, x: x + torch.randn_like(x)),
    "Monte Carlo dropout": lambda: Net(lambda net, x: F.dropout(x, training=True)),
    "projection": lambda: make_mlp(3, 9, 9).append(nn.Linear(9, 2)),
    "shared layer": lambda: nn.Sequential(*[nn.Linear(3, 3), nn.Tanh()] * 2),
    "disabled branch": lambda: Net(
        lambda net, x: net.b(x) if net.on else net.a(x),
        a=make_mlp(3, 9, 2),
        b=make_mlp(3, 9, 2),
        on=False,
    ),
    "plain tensor": lambda: Net(
        lambda net, x: net.fc(x) * net.scale,
        fc=nn.Linear(3, 2),
        scale=torch.ones(2, requires_grad=True),
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS_MODELS)
def test_diagnose_batch_moves_possibly_intentional_finding_to_unchecked(name):
    torch.manual_seed(0)
    model, x = AMBIGUOUS_MODELS[name](), torch.randn(5, 3)
    (finding,) = layerbook.diagnose(model, x).findings
    assert finding._may_be_intentional
    report = diagnose_batch(model, Batch((x,), {}, None, 0, None), None)
    assert report.findings == [] and report.unchecked[0].code == finding.code


def test_diagnose_batch_keeps_certain_findings_and_omits_excluded_checks():
    model = Net(lambda net, x: net.a(x), a=nn.Linear(3, 2), b=nn.Linear(3, 2))
    batch = Batch((torch.randn(5, 3),), {}, None, 0, None)
    assert [finding.layer for finding in diagnose_batch(model, batch, None).findings] == ["b"]
    assert diagnose_batch(model, batch, None, excluded_checks=["gradients"]).findings == []

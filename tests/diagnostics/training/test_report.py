"""The text, HTML and loss chart of the `watch` report."""

import io
import re
import sys
from urllib.parse import unquote

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import layerbook
from layerbook import i18n
from layerbook.i18n import set_language
from tests.diagnostics.case import get_codes
from tests.diagnostics.training import varied_runs
from tests.diagnostics.training.runs import (
    apply_update,
    compute_mse,
    fit,
    iter_batches,
    make_adam,
    make_blobs,
    make_mlp,
    make_sgd,
)

FAULTY_RUNS = varied_runs.RUNS.faults


def extract_chart_svg(report):
    return unquote("".join(re.findall(r'data:image/svg\+xml,([^"]+)', report._repr_html_())))


def test_finding_has_step_line_fix_and_lesson():
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)
    optimizer, total = make_adam(model), 0
    with layerbook.watch(model) as report:
        for xb, yb in iter_batches(x, y):
            loss = F.cross_entropy(model(xb), yb)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss
            line_number = sys._getframe().f_lineno - 1
    (finding,) = report.findings
    assert (finding.code, finding._step) == ("training-graphs-retained", 2)
    assert finding._lesson == "08_rnn.ipynb" and finding._cause and finding._fix
    assert re.search(rf"\b{line_number} · .*\b2\n    total \+= loss\n.*\b8\b", str(finding))
    assert all(x in str(finding) for x in (finding._cause, finding._fix, finding._lesson))
    assert report._timeline.finding_steps == [2] and "<svg" in extract_chart_svg(report)
    assert "✗ " + i18n._("step {n}", n=2) in report._repr_html_()


def test_timeline_has_each_loss_of_two_consecutive_loops():
    (x, y, _, _), model, losses = make_blobs(), make_mlp(8, 16, 3), []
    with layerbook.watch(model) as report:
        for xb, yb in iter_batches(x, y):
            apply_update(make_sgd(model), loss := F.cross_entropy(model(xb), yb))
            losses.append(loss.item())
        for xb, yb in iter_batches(x, y, 2):
            apply_update(make_sgd(model), loss := F.cross_entropy(model(xb), yb))
            losses.append(loss.item())
    assert report._timeline.training == (list(range(1, 25)), pytest.approx(losses))
    assert all(f"{loss:.3g}" in str(report) for loss in (losses[0], sum(losses[-3:]) / 3))


def test_unobserved_parts_are_listed_as_unchecked():
    (x, _, _, _), layers = make_blobs(48), nn.ModuleList([nn.Linear(8, 8)])
    with layerbook.watch(layers) as uncalled_report:
        fit(layers[0], make_sgd(layers), [(x, x)] * 3, compute_mse)
    with layerbook.watch(layers[0]) as custom_loss_report:
        fit(layers[0], make_sgd(layers), [(x, x)] * 3, compute_mse)
    with layerbook.watch(layers) as idle_report:
        assert idle_report._timeline.step_count is None and "`with`" in str(idle_report)
    assert get_codes(uncalled_report.unchecked) == ["no-model-call"]
    assert get_codes(custom_loss_report.unchecked) == ["no-loss", "no-evaluation"]
    assert all(entry in str(custom_loss_report) for entry in custom_loss_report.unchecked)
    assert idle_report._timeline.step_count == 0 and "✓" not in idle_report._repr_html_()


@pytest.mark.parametrize("name", ["body_unfrozen_later", "root_inside_the_model", "step_missing"])
def test_chinese_report_has_no_english_sentence(name):
    set_language("zh")
    report = FAULTY_RUNS[name].watch(False)
    prose_text = re.sub(r"(?m)^    .*|`.*?`", "", str(report))
    assert len(report.findings) == 1 and re.search("[\u4e00-\u9fff]", report.findings[0]._cause)
    assert not re.search("[a-z]+ [a-z]+", prose_text)


def test_checkpoint_keys_are_escaped_in_html():
    model = nn.Linear(2, 2)
    with layerbook.watch(model) as report:
        model.load_state_dict({"<img src=x>": None}, strict=False)
    assert "<img src=x>" in str(report) and "<img src=x>" not in report._repr_html_()


@pytest.mark.parametrize(
    "losses", [[0, 0], [1, 1e30, torch.inf], [-5, -9], [torch.nan], [3e-9] * 2]
)
def test_chart_renders_constant_negative_and_non_finite_losses(losses):
    model = nn.Linear(1, 1)
    with layerbook.watch(model) as report:
        for loss in losses:
            (0 * model(torch.ones(1)).sum() + loss).backward()
    assert not re.search(r"\b(nan|inf)\b", extract_chart_svg(report))
    assert ("<svg" in extract_chart_svg(report)) == (losses[0] == losses[0])


def test_chinese_report_prints_on_an_ascii_console(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", console)
    set_language("zh")
    (x, y, _, _), model = make_blobs(48), make_mlp(8, 3)
    with layerbook.watch(model):
        fit(model, make_sgd(model), [(x, y)] * 7)
    console.seek(0)
    assert "? 7 ?" in console.read()

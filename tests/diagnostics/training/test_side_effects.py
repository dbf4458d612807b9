"""`watch` does not change the run, and removes its patches however the run ends."""

import copy
import gc
import random
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.optim import optimizer

import layerbook
from layerbook.diagnostics.training.recording.call_site import CallSite
from layerbook.diagnostics.training.recording.metrics import TensorReader
from layerbook.diagnostics.training.recording.torch_patches import LOSS_KERNELS
from tests.diagnostics.case import get_codes
from tests.diagnostics.training import varied_runs
from tests.diagnostics.training.runs import (
    Net,
    apply_update,
    evaluate,
    fit,
    iter_batches,
    make_adam,
    make_blobs,
    make_mlp,
    make_sgd,
    make_texts,
    serialize,
    with_dropout,
)


def build_stochastic_classifier():
    def forward(self, x):
        return self.net(x + 0.01 * (random.random() + np.random.rand()))

    x, y, x_test, y_test = make_blobs(96)
    layers = make_mlp(8, 16, 3, make_hidden_layers=lambda n: [nn.BatchNorm1d(n), *with_dropout(n)])
    model = Net(forward, net=layers)

    def train():
        fit(model, make_adam(model), iter_batches(x, y, 3))
        return evaluate(model, x_test, y_test)

    return model, train


def build_eval_mode_encoder():
    """In eval mode the encoder uses its fast path, whose outputs differ at padded positions."""

    def forward(self, ids):
        with torch.no_grad():
            states = self.body.eval()(self.table(ids), src_key_padding_mask=ids == 0)
        return self.out(states.mean(1))

    body = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    (x, y), model = (
        make_texts(64),
        Net(forward, table=nn.Embedding(21, 8), body=body, out=nn.Linear(8, 2)),
    )
    return model, lambda: fit(model, make_adam(model), iter_batches(x, y))


def train_and_capture_state(factory, is_watched):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    model, train = factory()
    if is_watched:
        with layerbook.watch(model):
            result = train()
    else:
        result = train()
    gradients = [None if w.grad is None else w.grad.tolist() for w in model.parameters()]
    state = [x.tolist() for x in model.state_dict().values()]
    random_values = torch.rand(1).item(), random.random(), np.random.rand()
    return result, state, gradients, [module.training for module in model.modules()], random_values


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "factory",
    [
        build_stochastic_classifier,
        build_eval_mode_encoder,
        # The rules run the model of this one again.
        lambda: varied_runs.RUNS.faults["low_learning_rate_with_custom_loss"].factory(False),
    ],
)
def test_watch_does_not_change_results_or_random_state(factory):
    assert train_and_capture_state(factory, True) == train_and_capture_state(factory, False)


def capture_hook_state(model):
    return (
        [getattr(kernel.owner, kernel.name) for kernel in LOSS_KERNELS],
        (torch.autograd.backward, torch.amp.GradScaler.scale),
        [dict(vars(cls)) for cls in (nn.Module, type(model))],
        [
            {name: len(x) if isinstance(x, dict) else None for name, x in vars(module).items()}
            for module in model.modules()
        ],
        len(optimizer._global_optimizer_post_hooks),
        len(nn.modules.module._global_forward_pre_hooks),
        torch._C._len_torch_function_stack(),
    )


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("phase", ["forward", "loss", "backward"])
@pytest.mark.parametrize("step", [1, 6])
def test_error_propagates_with_report_filled_and_hooks_removed(error, phase, step, capsys):
    def raise_if_due(current_phase):
        if (current_phase, n) == (phase, step):
            raise error

    (x, y, _, _), n = make_blobs(48), 0
    model = Net(lambda self, x: raise_if_due("forward") or self.net(x), net=make_mlp(8, 3))
    optimizer, before = make_sgd(model), capture_hook_state(model)
    with pytest.raises(error), layerbook.watch(model) as report:
        for n in range(1, 10):  # noqa: B007
            loss = F.cross_entropy(model(x), y)
            raise_if_due("loss")
            loss.register_hook(lambda _gradient: raise_if_due("backward"))
            loss.backward()  # with no zero_grad
            optimizer.step()
    assert capture_hook_state(model) == before
    assert ("zero-grad-missing" in get_codes(report.findings)) == (step > 1)
    assert report._timeline.is_interrupted == (error is KeyboardInterrupt)
    assert report._timeline.step_count == step - 1 and str(report) in capsys.readouterr().out


def test_unexplained_error_is_not_reported_as_healthy():
    model, train = build_stochastic_classifier()
    with pytest.raises(KeyError), layerbook.watch(model) as report:
        train()
        raise KeyError("loss")
    assert report.findings == []
    assert "✓" not in str(report) and "KeyError" in str(report)
    assert "unknown-error" in get_codes(report.unchecked)


def test_model_saved_or_copied_in_the_block_has_no_hooks_and_is_not_watched():
    (x, y, _, _), model = make_blobs(48), make_mlp(8, 16, 3, make_hidden_layers=with_dropout)
    before = capture_hook_state(model)
    with layerbook.watch(model) as report:
        loss = F.cross_entropy(model(x), y)
        copies = [copy.deepcopy(model), torch.load(serialize(model), weights_only=False)]
        initial_state = copy.deepcopy(model.state_dict())
        apply_update(make_sgd(model), loss)
        fit(model, make_sgd(model), [(x, y)] * 3)
        with torch.no_grad():
            [item(x) for item in copies]  # in training mode
    assert report.findings == []
    for item in copies:
        assert capture_hook_state(item)[3:] == before[3:]
        torch.testing.assert_close(item.state_dict(), initial_state)


def test_report_does_not_reference_the_model_or_its_batches():
    (x, y, _, _), model = make_blobs(48), make_mlp(8, 3)
    with layerbook.watch(model) as report:
        fit(model, make_sgd(model), [(x, y)] * 3)
    references = [weakref.ref(item) for item in (model, model[0].weight, x)]
    del model, x
    gc.collect()
    assert [item() for item in references] == [None] * 3 and report._timeline.step_count == 3


def test_blocks_nest_and_ignore_other_threads():
    (x, y, _, _), model, other = make_blobs(48), make_mlp(8, 16, 3), make_mlp(8, 16, 3)
    before = capture_hook_state(model)
    with layerbook.watch(model) as outer:
        fit(model, make_sgd(model), [(x, y)] * 2)
        with layerbook.watch(model) as inner:
            fit(model, make_sgd(model), [(x, y)] * 3)
        thread = threading.Thread(target=fit, args=(other, make_sgd(other), [(x, y)] * 4))
        thread.start(), thread.join()
    assert (outer._timeline.step_count, inner._timeline.step_count) == (5, 3)
    assert outer.findings == inner.findings == []
    assert capture_hook_state(model) == before


def test_internal_error_does_not_change_the_run(monkeypatch, capsys, logged_errors):
    monkeypatch.setattr(CallSite, "record_outputs", lambda *_arguments: 1 / 0)
    assert train_and_capture_state(build_stochastic_classifier, True) == train_and_capture_state(
        build_stochastic_classifier, False
    )
    output = capsys.readouterr().out
    assert "✓" not in output and "ZeroDivisionError" in output
    assert logged_errors() == [ZeroDivisionError]


@pytest.mark.slow
def test_memory_does_not_grow_with_step_count():
    x, y, model = torch.randn(4, 2), torch.randn(4, 1), nn.Linear(2, 1)

    def measure_memory_after(steps):
        for _ in range(steps // 10):
            fit(model, torch.optim.SGD(model.parameters(), 0.01), [(x, y)] * 10, F.mse_loss)
            evaluate(model, x, y, F.mse_loss)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with layerbook.watch(model):
        tracemalloc.start()
        try:
            initial_bytes, final_bytes = measure_memory_after(400), measure_memory_after(1600)
        finally:
            tracemalloc.stop()
    assert final_bytes - initial_bytes < 30 * 1600  # less than one float in a list for each step


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("step_outside_the_batch_loop", "zero_grad_just_before_step", "body_unfrozen_later"),
        *("custom_cross_entropy_that_saturates", "distance_of_a_sample_to_itself"),
        *("one_missing_feature", "few_positives", "training_past_best_epoch", "raw_test_features"),
    ],
)
def test_deferred_tensor_reads_give_the_same_report(name, monkeypatch):
    run = varied_runs.RUNS.faults[name]
    expected = str(run.watch(False))
    monkeypatch.setattr(TensorReader, "can_read_now", lambda _self, _tensor: False)
    assert str(run.watch(False)) == expected


@pytest.mark.parametrize(
    ("arguments", "error", "pattern"),
    [
        ((nn.Linear,), TypeError, "nn.Module.*Linear"),
        ((torch.ones(2),), TypeError, "nn.Module.*Tensor"),
        ((nn.Linear(2, 2), "<pad>"), TypeError, "pad_id.*'<pad>'"),
        ((nn.Linear(30_000, 30_000, device="meta"),), ValueError, "500,000,000"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, error, pattern):
    with pytest.raises(error, match=pattern):
        layerbook.watch(*arguments)

"""Shared code of the sample runs. A run's factory returns a model and its training function.

The factory of a faulty run takes `is_fixed`, and returns the corrected program if that is True.
"""

import io
import re
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

import layerbook
from tests.diagnostics.case import get_codes


def get_run_name(factory):
    return factory.__name__.removeprefix("build_")


@dataclass
class Run:
    factory: object
    code: str | None = None
    patterns: tuple = ()  # regular expressions for code fragments, names and numbers in the message
    steps: list | None = None  # the permitted values of the finding's step
    pad_id: int | None = None

    def build(self, *is_fixed, seed=0):
        torch.manual_seed(seed)
        return self.factory(*is_fixed)

    def watch(self, *is_fixed, seed=0):
        model, train = self.build(*is_fixed, seed=seed)
        allowed_errors = suppress(Exception if is_fixed == (False,) else ())
        watcher = layerbook.watch(model, self.pad_id)
        with redirect_stdout(io.StringIO()), allowed_errors, watcher as report:
            train()
        assert "internal-error" not in get_codes(report.unchecked), report
        return report

    def assert_is_reported(self, report):
        """`patterns` must match the finding's own text, not a path, source line or torch error."""
        assert get_codes(report.findings) == [self.code], report
        (finding,) = report.findings
        text = " ".join([finding._title, finding._observation, finding._cause, finding._fix])
        unmatched = [pattern for pattern in self.patterns if not re.search(pattern, text, re.I)]
        assert unmatched == [], finding
        assert self.steps is None or finding._step in self.steps


class Runs:
    def __init__(self):
        self.faults, self.healthy_runs = {}, {}

    def register_faulty(self, code, *patterns, steps=None, pad_id=None):
        return lambda factory: self.faults.update(
            {get_run_name(factory): Run(factory, code, patterns, steps, pad_id)}
        )

    def register_healthy(self, factory):
        self.healthy_runs[get_run_name(factory)] = Run(factory)


def make_blobs(n=384, features=8, classes=3, noise_std=1.0):
    """Return standardized clusters as x, y, x_test, y_test. A third of `n` is held out."""
    centers, y = torch.randn(classes, features) * 1.5, torch.randint(classes, (n,))
    x = centers[y] + noise_std * torch.randn(n, features)
    x, split_index = (x - x.mean(0)) / x.std(0), n * 2 // 3
    return x[:split_index], y[:split_index], x[split_index:], y[split_index:]


def make_images(n=192):
    """Return one-channel 6 × 6 images in [0, 1], whose brightness depends on the class."""
    y, split_index = torch.randint(3, (n,)), n * 2 // 3
    x = 0.25 * y.view(-1, 1, 1, 1) + 0.5 * torch.rand(n, 1, 6, 6)
    return x[:split_index], y[:split_index], x[split_index:], y[split_index:]


def make_linear_data(n=256, features=4):
    """Return inputs and a noisy linear target of shape (n, 1), with variance near 1."""
    x, w = torch.randn(n, features), torch.randn(features, 1)
    return x, x @ (w / w.norm()) + 0.05 * torch.randn(n, 1)


def make_token_walks(n, steps=7, vocabulary=12):
    """Return `n` sequences in which each token is the previous one plus 1 or 2."""
    increments = torch.randint(1, 3, (n, steps))
    return (torch.randint(vocabulary, (n, 1)) + increments.cumsum(1)) % vocabulary


def make_texts(n=128, steps=6):
    """Return ids from 1 to 20, padded with 0, and labels. Class 0 mostly uses ids 1 to 10."""
    y = torch.randint(2, (n,))
    word_class = torch.where(torch.rand(n, steps) < 0.95, y[:, None], 1 - y[:, None])
    x = torch.randint(1, 11, (n, steps)) + 10 * word_class
    return x.masked_fill(torch.arange(steps) >= torch.randint(3, steps + 1, (n, 1)), 0), y


def make_waves(n=16, steps=7):
    return torch.sin(torch.rand(n, 1, 1) * 6 + 0.5 * torch.arange(float(steps)).view(1, -1, 1))


def make_mlp(*sizes, make_hidden_layers=lambda _width: [nn.ReLU()]):
    layers = [nn.Linear(*sizes[:2])]
    for in_features, out_features in zip(sizes[1:], sizes[2:], strict=False):
        layers += [*make_hidden_layers(in_features), nn.Linear(in_features, out_features)]
    return nn.Sequential(*layers)


def with_dropout(_width):
    return [nn.ReLU(), nn.Dropout(0.3)]


def with_norm(width):
    return [nn.BatchNorm1d(width), nn.ReLU()]


def make_cnn(norm=False):
    norm_layer = nn.BatchNorm2d(6) if norm else nn.Identity()
    return nn.Sequential(nn.Conv2d(1, 6, 3), norm_layer, nn.ReLU(), nn.Flatten(), nn.Linear(96, 3))


class Net(nn.Module):
    """A module whose `forward` is `forward_fn(self, ...)`, with `attributes` as submodules."""

    def __init__(self, forward_fn, **attributes):
        super().__init__()
        self.forward_fn = forward_fn
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *inputs, **keywords):
        return self.forward_fn(self, *inputs, **keywords)


def iter_batches(x, y, epochs=1, size=32):
    for _ in range(epochs):
        for indices in torch.randperm(len(x)).split(size):
            yield x[indices], y[indices]


def make_adam(model, lr=0.01):
    return torch.optim.Adam(model.parameters(), lr)


def make_sgd(model, lr=0.1, **options):
    return torch.optim.SGD(model.parameters(), lr, **options)


def apply_update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def fit(model, optimizer, data, loss_fn=F.cross_entropy):
    for x, y in data:
        apply_update(optimizer, loss_fn(model(x), y))


def update_manually(model, lr, clear=True):
    for weight in model.parameters():
        weight.data -= lr * weight.grad.data
        if clear:
            weight.grad.data.zero_()


def compute_mse(output, target):
    return ((output - target) ** 2).mean()


def compute_next_token_loss(scores, target):
    return F.cross_entropy(scores.flatten(0, 1), target.flatten())


@torch.no_grad()
def evaluate(model, x, y, loss_fn=F.cross_entropy):
    model.eval()
    loss = loss_fn(model(x), y).item()
    model.train()
    return loss


def compute_accuracy(output, y):
    return (output.argmax(1) == y).float().mean()


def serialize(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return file

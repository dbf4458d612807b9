"""Measures the CPU time and memory overhead of `watch`: python -m tools.benchmarks.watch"""

import gc
import io
import statistics
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

import layerbook
from tools.benchmarks.doctor import Classifier

type Training = tuple[nn.Module, Callable[[], Any]]
ROUND_COUNT = 5
MAX_GROWTH_KIB = 100  # curves grow to 400 points and are then halved


def _make_training(model: nn.Module, x: Tensor, y: Tensor, step_count: int) -> Training:
    def train() -> None:
        optimizer, loss_fn = torch.optim.Adam(model.parameters(), 0.003), nn.CrossEntropyLoss()
        for _step in range(step_count):
            indices = torch.randint(len(x), (32,))
            optimizer.zero_grad()
            loss_fn(model(x[indices]), y[indices]).backward()
            optimizer.step()

    return model, train


def _make_mlp_training(step_count: int) -> Training:
    model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)), torch.randn(512, 8)
    return _make_training(model, x, x[:, :3].argmax(1), step_count)


def _make_lstm_training(step_count: int) -> Training:
    ids = torch.randint(1, 2000, (512, 20))
    return _make_training(Classifier(64), ids, ids[:, -1] % 5, step_count)


def _measure_seconds(make_training: Callable[[], Training], is_watched: bool) -> float:
    torch.manual_seed(0)
    model, train = make_training()
    start = time.process_time()
    with (
        redirect_stdout(io.StringIO()),
        suppress(RuntimeError, ValueError),  # some faulty runs raise these
        layerbook.watch(model) if is_watched else nullcontext(),
    ):
        train()
    return time.process_time() - start


def _measure_overhead(make_training: Callable[[], Training]) -> tuple[float, float]:
    """Return the CPU seconds of `make_training` without `watch`, and the ratio with `watch`."""
    measure = partial(_measure_seconds, make_training)
    pairs = [(measure(False), measure(True)) for _round in range(ROUND_COUNT)]
    bare = statistics.median(bare for bare, _watched in pairs)
    return bare, statistics.median(watched / bare for bare, watched in pairs)


def _measure_kib(step_count: int) -> float:
    """Return the KiB of Python objects, such as tensors, held after `step_count` watched steps."""
    model, train = _make_mlp_training(step_count)
    tracemalloc.start()
    with redirect_stdout(io.StringIO()), layerbook.watch(model):
        train()
        gc.collect()
        held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held_bytes / 1024


def main() -> int:
    """Print the overheads, and return 1 if one exceeds its target."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    _measure_seconds(partial(_make_mlp_training, 5), True)  # warm-up, which includes the imports
    runs = import_module("tests.diagnostics.training.reported_runs").RUNS.faults.values()
    reported = [_measure_overhead(partial(run.build, False)) for run in runs]
    bare, ratio = map(statistics.median, zip(*reported, strict=True))
    rows = [
        ("Tiny MLP, 3,000 steps", *_measure_overhead(partial(_make_mlp_training, 3000)), 1.25),
        ("LSTM of 64 units, 400 steps", *_measure_overhead(partial(_make_lstm_training, 400)), 1.1),
        (f"Median of the {len(reported)} reported runs", bare, ratio, 1.5),
    ]
    print("| Run | Bare, s | Watched, times as long | Target |\n|---|--:|--:|--:|")
    for name, bare, ratio, target in rows:
        print(f"| {name} | {bare:.2f} | {ratio:.2f} | {target:.2f} |")
    short, long = _measure_kib(800), _measure_kib(12_800)
    print(f"\nMemory held: {short:.0f} KiB after 800 steps, and {long:.0f} KiB after 12,800.")
    return any(ratio > target for *_, ratio, target in rows) or long - short > MAX_GROWTH_KIB


if __name__ == "__main__":
    sys.exit(main())

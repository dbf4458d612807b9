"""Compares the run time of `diagnose` with torchtest2, and with one forward and backward pass.

pip install torchtest2==0.1.0; python -m tools.benchmarks.doctor
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

import layerbook

ROUND_COUNT = 9


class Classifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(2000, width, padding_idx=0)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.head = nn.Linear(width, 5)

    def forward(self, ids: Tensor) -> Tensor:
        output, _state = self.lstm(self.embedding(ids))
        return self.head(output[torch.arange(len(ids)), (ids != 0).sum(1) - 1])


def _measure_medians(*jobs: Callable[[], Any]) -> list[float]:
    """Return the median milliseconds of each of `jobs`, over ROUND_COUNT interleaved rounds."""
    times: list[list[float]] = [[] for _job in jobs]
    for _round in range(ROUND_COUNT):
        for job, job_times in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            job_times.append(1000 * (time.perf_counter() - start))
    return [statistics.median(job_times) for job_times in times]


def _run_forward_backward(model: nn.Module, ids: Tensor) -> None:
    model.zero_grad()
    model(ids).sum().backward()


def main() -> int:
    """Print the timings, and return 1 if `diagnose` is slower than torchtest2."""
    try:
        torchtest = import_module("torchtest2")
    except ImportError:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    timings = []
    for case in import_module("tests.diagnostics.reported_cases").CASES.faults.values():
        model, inputs, options = case.build(False)
        diagnose = partial(layerbook.diagnose, model, *inputs, **options)
        timings.append(_measure_medians(diagnose, partial(torchtest.check_model, model, inputs)))
    diagnose_ms, torchtest_ms = map(statistics.median, zip(*timings, strict=True))
    summary = f"diagnose {diagnose_ms:.1f} ms, torchtest2 {torchtest_ms:.1f} ms"
    print(f"Median of {len(timings)} cases: {summary}\n")
    print("| Parameters | Batch | One pass, ms | diagnose, ms | Passes |\n|--:|--:|--:|--:|--:|")
    for width, batch_size in [(64, 16), (64, 160), (380, 16), (380, 160)]:
        model, ids = Classifier(width), torch.randint(1, 2000, (batch_size, 30))
        ids[torch.arange(30) >= torch.randint(5, 31, (batch_size, 1))] = 0
        diagnose = partial(layerbook.diagnose, model, ids, pad_id=0)
        pass_ms, total_ms = _measure_medians(partial(_run_forward_backward, model, ids), diagnose)
        parameter_count = sum(weight.numel() for weight in model.parameters())
        columns = f"{pass_ms:.1f} | {total_ms:.1f} | {total_ms / pass_ms:.1f}"
        print(f"| {parameter_count:,} | {batch_size} | {columns} |")
    return diagnose_ms > torchtest_ms


if __name__ == "__main__":
    sys.exit(main())

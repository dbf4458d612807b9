"""Compares each lesson's Run All on one core with a kernel that only imports. Linux only.

python -m tools.benchmarks.lessons [--rounds N] [01 06 ...]
"""

import argparse
import os
import statistics
import sys
import time

from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_notebook

from tools.build import weights
from tools.build.sources import build_edition, select_sources

MAX_RATIO, MAX_RATIO_WITH_TRAINING = 3, 8
# Relative to the baseline, whose memory use depends on the build of torch.
MAX_EXTRA_MIB, MAX_EXTRA_MIB_WITH_WEIGHTS = 300, 600
_BASELINE = "import torch, matplotlib.pyplot, ipywidgets"
_PRINT_PEAK_KIB = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def measure_run(cells: list[NotebookNode]) -> tuple[float, float]:
    """Run `cells` in a new kernel. Return the seconds, including startup, and the peak MiB."""
    notebook = new_notebook(cells=[*cells, new_code_cell(_PRINT_PEAK_KIB)])
    times = [time.perf_counter()]
    NotebookClient(
        notebook, timeout=300, on_cell_executed=lambda **_cell: times.append(time.perf_counter())
    ).execute()
    return times[-1] - times[0], int(notebook.cells[-1].outputs[0].text) / 1024


def main(prefixes: list[str], round_count: int) -> int:
    """Measure the lessons matching `prefixes` `round_count` times. Return 1 if over a limit."""
    if sys.platform != "linux":
        sys.exit(__doc__)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the kernels inherit it
    print("| Lesson | Seconds | Baseline | Times | Limit | Peak MiB | Above the baseline |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    exceeds_limit = False
    for source in select_sources(prefixes):
        cells = build_edition(source, "zh").cells  # the edition that also loads the catalogue
        imports = [new_code_cell(_BASELINE)]
        rounds = [(measure_run(imports), measure_run(cells)) for _round in range(round_count)]
        baseline_runs, lesson_runs = zip(*rounds, strict=True)
        baseline = statistics.median(seconds for seconds, _mib in baseline_runs)
        seconds = statistics.median(seconds for seconds, _mib in lesson_runs)
        peak_mib = max(mib for _seconds, mib in lesson_runs)
        extra_mib = peak_mib - min(mib for _seconds, mib in baseline_runs)
        has_training = any("LossCurve" in cell.source for cell in cells)
        has_weights = any(weights.is_loaded_by(cell.source) for cell in cells)
        max_ratio = MAX_RATIO_WITH_TRAINING if has_training or has_weights else MAX_RATIO
        max_extra_mib = MAX_EXTRA_MIB_WITH_WEIGHTS if has_weights else MAX_EXTRA_MIB
        exceeds_limit |= seconds > max_ratio * baseline or extra_mib >= max_extra_mib
        columns = f"{seconds:.1f} | {baseline:.1f} | {seconds / baseline:.1f} | {max_ratio}"
        print(f"| {source.stem} | {columns} | {peak_mib:.0f} | {extra_mib:.0f} |", flush=True)
    return exceeds_limit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("lessons", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    sys.exit(main(options.lessons, options.rounds))

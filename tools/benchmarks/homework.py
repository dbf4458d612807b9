"""Compares `layerbook mark` on 60 and 600 submissions with running each in a separate kernel.

python -m tools.benchmarks.homework [STUDENTS [NOTEBOOKS_TO_RUN]]
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tools.benchmarks import synthetic_submissions as synthetic
from tools.benchmarks.synthetic_submissions import ANSWERS, Submission

JOB_COUNT = 2  # parallel processes, for both methods
MIN_SPEEDUP, MIN_SPEEDUP_WITHOUT_FORK, MAX_SCALING = 8, 4, 10
# Runs the command as on Windows and macOS.
_WITHOUT_FORK = """
import sys
from layerbook.cli.commands import main
from layerbook.homework.execution import runner
runner.FORKS = False
sys.exit(main(sys.argv[1:]))
"""


def _run_notebook(submission: Submission) -> None:
    notebook = nbformat.reads(submission.notebook.decode(), as_version=4)
    with tempfile.TemporaryDirectory() as temporary_directory:
        resources = {"metadata": {"path": temporary_directory}}
        NotebookClient(notebook, timeout=30, allow_errors=True, resources=resources).execute()


def measure_baseline(submissions: list[Submission]) -> float:
    """Return the seconds needed to execute each of `submissions` in a separate kernel."""
    with ProcessPoolExecutor(JOB_COUNT) as pool:
        list(pool.map(abs, range(JOB_COUNT)))  # start the workers before the timer
        start = time.perf_counter()
        list(pool.map(_run_notebook, submissions))
        return time.perf_counter() - start


def measure_grading(submissions: list[Submission], *, forks: bool = True) -> float:
    """Return the seconds that `layerbook mark` takes on `submissions`, and check the grades."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "class.zip").write_bytes(synthetic.make_canvas_download(submissions))
        entry_point = ["-m", "layerbook"] if forks else ["-c", _WITHOUT_FORK]
        command = [sys.executable, *entry_point, "mark", "class.zip", "--out", "out"]
        command += ["--exercises", ",".join(ANSWERS), "--jobs", str(JOB_COUNT)]
        start = time.perf_counter()
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        with Path(scratch, "out", "marks.csv").open(encoding="utf-8-sig", newline="") as file:
            actual = {row["id"]: {x: int(row[x]) for x in ANSWERS} for row in csv.DictReader(file)}
    assert actual == {submission.id: submission.expected_scores for submission in submissions}
    return seconds


def main(student_count: int = 60, sample_count: int = 30) -> int:
    """Print times for `student_count` students; the baseline runs `sample_count` of them."""
    os.environ["OMP_NUM_THREADS"] = "1"  # the same setting as the command's workers
    submissions = [synthetic.make_submission(index) for index in range(10 * student_count)]
    sample_count = min(sample_count, student_count)
    baseline = measure_baseline(submissions[:sample_count]) * student_count / sample_count
    small, large = measure_grading(submissions[:student_count]), measure_grading(submissions)
    no_fork = measure_grading(submissions[:student_count], forks=False)
    print("| Submissions | Method | Seconds | |\n|--:|---|--:|---|")
    for count, method, seconds, comparison in [
        (student_count, "Run each notebook", baseline, f"scaled from {sample_count}"),
        (student_count, "`layerbook mark`", small, f"{baseline / small:.1f} times as fast"),
        (len(submissions), "`layerbook mark`", large, f"{large / small:.1f} times as long"),
        (student_count, "Without fork", no_fork, f"{baseline / no_fork:.1f} times as fast"),
    ]:
        print(f"| {count} | {method} | {seconds:.1f} | {comparison} |")
    is_slow = baseline / small < MIN_SPEEDUP or baseline / no_fork < MIN_SPEEDUP_WITHOUT_FORK
    return is_slow or large / small > MAX_SCALING


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

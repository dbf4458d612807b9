"""Measures the CPU time of one check, over every solution and seeded mutations of it.

python -m tools.benchmarks.checks
"""

import ast
import random
import statistics
import time
import warnings
from collections import defaultdict
from typing import Any

import torch
from IPython.core.compilerop import CachingCompiler

from layerbook.grading.grader import grade_answer
from layerbook.grading.task import Task
from layerbook.registry import TASKS

MUTATIONS_PER_EXERCISE = 5


def mutate_solution(task: Task, generator: random.Random) -> str:
    """Return the solution of `task` with one operator, integer or argument replaced at random."""
    tree = ast.parse(task.source)
    nodes = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.BinOp)
        or (isinstance(node, ast.Constant) and type(node.value) is int)
        or (isinstance(node, ast.Name) and node.id in task.parameter_names)
    ]
    match node := generator.choice(nodes):
        case ast.BinOp():
            node.op = generator.choice([ast.Add(), ast.Sub(), ast.Mult(), ast.Div()])
        case ast.Constant(int(value)):
            node.value = value + generator.choice([-1, 1])
        case ast.Name():
            node.id = generator.choice(task.parameter_names)
    return ast.unparse(tree) + "\n"


def measure_check(task: Task, source: str) -> tuple[str, float]:
    """Grade `source` as an answer to `task`. Return the verdict's status and the CPU seconds."""
    namespace: dict[str, Any] = {"__name__": "__main__", "torch": torch}
    exec(compile(source, CachingCompiler().cache(source), "exec"), namespace)
    start_seconds = time.process_time()
    status = grade_answer(task, namespace[task.solution.__name__]).status
    return status, time.process_time() - start_seconds


def main() -> None:
    """Print the distribution of CPU times for each verdict status."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    seconds_by_status = defaultdict(list)
    for name, task in TASKS.items():
        measure_check(task, task.source)  # warm-up, which includes the imports
        generator = random.Random(name)
        mutations = {mutate_solution(task, generator) for _index in range(MUTATIONS_PER_EXERCISE)}
        for source in sorted({task.source, *mutations}):
            status, seconds = measure_check(task, source)
            seconds_by_status[status].append(seconds)
    for status, times in sorted(seconds_by_status.items()):
        print(
            f"{status}: {len(times)} answers, median {statistics.median(times):.3f} s, "
            f"95th percentile {statistics.quantiles(times, n=20)[-1]:.3f} s, "
            f"longest {max(times):.3f} s"
        )


if __name__ == "__main__":
    main()

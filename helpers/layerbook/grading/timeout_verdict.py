"""Builds the verdict for an answer that exceeded its time or memory limit."""

import ast
import traceback
from typing import Any

from layerbook.grading.call_result import Answer
from layerbook.grading.mutation.source import find_source
from layerbook.grading.verdict import LabeledValue, Verdict
from layerbook.grading.watchdog import MEMORY_LIMIT_BYTES
from layerbook.i18n import _


def _find_running_while_loop(answer: Answer, timeout: BaseException) -> str:
    """Return the header of the only `while` loop of `answer` that was running, or ""."""
    if not (source := find_source(answer)):
        return ""
    line_numbers = [
        line_number
        for frame, line_number in traceback.walk_tb(timeout.__traceback__)
        if frame.f_code is source.function.__code__
    ]
    loops = [
        node
        for node in ast.walk(source.tree)
        if isinstance(node, ast.While)
        and any(number in range(node.lineno, (node.end_lineno or 0) + 1) for number in line_numbers)
    ]
    return source.get_line(loops[0]) if len(loops) == 1 else ""


def describe_timeout(
    answer: Answer,
    timeout: BaseException,
    arguments: dict[str, Any],
    timeout_seconds: float,
    is_out_of_memory: bool,
) -> Verdict:
    """Return the verdict for `answer`, which raised `timeout` in its call with `arguments`."""
    if is_out_of_memory:
        message = _(
            "Your function was stopped after it had taken more than {gigabytes} GB of memory. "
            "Look for a loop that never ends and keeps adding to a list or a tensor.",
            gigabytes=MEMORY_LIMIT_BYTES >> 30,
        )
    else:
        message = _(
            "Your function was stopped because it did not finish within {seconds} seconds. "
            "Look for a loop whose condition never becomes false.",
            seconds=f"{timeout_seconds:g}",
        )
    inputs = [LabeledValue(name, value) for name, value in arguments.items()]
    line = _find_running_while_loop(answer, timeout)
    return Verdict("wrong", message, line, inputs, mistake="timeout")

"""Finds a variable that carries values from one call of an answer into the next."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from layerbook.grading.advice.name_analysis import find_external_inputs
from layerbook.grading.call_result import Answer, call_on_copies, copy_value, is_same_value
from layerbook.grading.context import GradingContext
from layerbook.grading.mistakes import Advice
from layerbook.i18n import Message

_CONTAINER_TYPES = (list, dict, set)
_STATE_TYPES = (*_CONTAINER_TYPES, Tensor, np.ndarray, int, float)


def _get_defaults(function: Answer) -> dict[str, Any]:
    if not inspect.isfunction(function):
        return {}
    parameters = inspect.signature(function).parameters.values()
    return {x.name: x.default for x in parameters if x.default is not x.empty}


def _get_state(function: Answer) -> dict[str, Any]:
    """Return the variables that `function` computes with and that persist between calls."""
    variables = find_external_inputs(function) | _get_defaults(function)
    return {name: value for name, value in variables.items() if isinstance(value, _STATE_TYPES)}


def _is_right_when_empty(context: GradingContext, value: Any) -> bool:
    if not isinstance(value, _CONTAINER_TYPES):
        return False
    index = context.failed_index
    value.clear()  # `rerun` restores it
    actual = context.rerun(context.inputs[index])
    return context.task.compare_results(actual, context.expected[index])


def _find_retained_variable(context: GradingContext) -> str:
    """Return a variable that a call changes, if the result depends on the earlier calls."""
    if not (state := _get_state(context.answer)):
        return ""
    if not context.can_rerun:
        result = context.actual[0].result
        is_shared = isinstance(result, list) and all(x.result is result for x in context.actual)
        return next((name for name, value in state.items() if is_shared and value is result), "")
    previous_state = copy_value(state)
    try:
        repeated = call_on_copies(context.invoker.call, context.inputs[0])
        repeated = replace(repeated, result=copy_value(repeated.result))
        changed_names = [
            name
            for name, value in _get_state(context.answer).items()
            if name in previous_state and not is_same_value(previous_state[name], value)
        ]
    finally:
        context.invoker.snapshot.restore()
    for name in changed_names:
        if _is_right_when_empty(context, state[name]):
            return name
    # If several variables changed, it is unknown which one affects the result.
    if len(changed_names) != 1:
        return ""
    first = context.actual[0]
    is_close = context.task.compare_results(first, repeated)
    is_repeatable = is_close or is_same_value(first.result, repeated.result)
    return "" if is_repeatable else changed_names[0]


def describe_retained_state(context: GradingContext) -> Advice | None:
    """Return advice if the answer in `context` keeps values in a global or a default argument."""
    if not (name := _find_retained_variable(context)):
        return None
    if name in _get_defaults(context.answer):
        message = Message(
            "The default value of `{name}` is made only once, so it keeps the values from earlier "
            "calls. Create `{name}` inside your function."
        )
        return Advice("assignment", message.bind(name=name))
    message = Message(
        "`{name}` is a variable of the notebook, so it keeps the values from earlier calls. "
        "Create it inside your function."
    )
    return Advice("notebook-variable", message.bind(name=name))

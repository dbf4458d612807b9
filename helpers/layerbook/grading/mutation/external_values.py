"""Copies the notebook's values, so that a mutated function cannot modify the originals."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerbook.grading.call_result import copy_value
from layerbook.grading.code_origin import is_computational_module, is_user_module
from layerbook.grading.mutation import limits
from layerbook.grading.mutation.limits import EvaluationAborted
from layerbook.grading.snapshot import Snapshot

_IMMUTABLE_TYPES = (
    *(int, float, str, bytes, type(None), type(...), range, slice, frozenset, ModuleType),
    *(torch.dtype, torch.device, np.generic, np.dtype),
)


def _discard_output(*_arguments: Any, **_keywords: Any) -> None:
    pass


class ExternalValues:
    def __init__(
        self, interpret: Callable[[FunctionType], Any], charge_steps: Callable[[Any], Any]
    ) -> None:
        """`interpret` wraps a learner's function. `charge_steps` is called on each copied value."""
        self._interpret, self._charge_steps = interpret, charge_steps
        # By the id of the original: the original, its copy, and the copy's initial state.
        self._layer_copies: dict[int, tuple[nn.Module, nn.Module, Snapshot]] = {}

    def reset_layers(self) -> None:
        """Restore the copied layers after a run, which is faster than copying them again."""
        for _original, _copy, snapshot in self._layer_copies.values():
            snapshot.restore()

    def copy_argument(self, value: Any) -> Any:
        """Return a copy of the test case argument `value`."""
        return copy_value(value, self._copy_argument_leaf)

    def copy_variable(self, value: Any) -> Any:
        """Return a copy of `value`. Raise `EvaluationAborted` if that cannot be done safely."""
        if limits.estimate_size(value) > limits.MAX_ELEMENT_COUNT:
            raise EvaluationAborted
        return copy_value(value, self._copy_variable_leaf)

    def _copy_layer(self, layer: nn.Module) -> nn.Module:
        if id(layer) not in self._layer_copies:
            if sum(weight.numel() for weight in layer.parameters()) > limits.MAX_ELEMENT_COUNT:
                raise EvaluationAborted
            try:
                duplicate = copy.deepcopy(layer)
            except Exception as error:
                raise EvaluationAborted from error
            snapshot = Snapshot(duplicate)
            if snapshot.has_user_code:  # a hook or a `forward`, which would run uninterpreted
                raise EvaluationAborted
            self._layer_copies[id(layer)] = layer, duplicate, snapshot
        return self._layer_copies[id(layer)][1]

    def _copy_argument_leaf(self, value: Any) -> Any:
        return self._copy_layer(value) if isinstance(value, nn.Module) else copy_value(value)

    def _copy_variable_leaf(self, value: Any) -> Any:
        self._charge_steps(value)
        if isinstance(value, _IMMUTABLE_TYPES):
            return value
        if isinstance(value, Tensor | np.ndarray) and str(value.dtype) != "object":
            return copy_value(value)
        if isinstance(value, nn.Module):
            return self._copy_layer(value)
        if type(value) is SimpleNamespace:
            return SimpleNamespace(**self.copy_variable(vars(value)))
        if type(value) is partial:
            function, args, keywords = self.copy_variable((value.func, value.args, value.keywords))
            return partial(function, *args, **keywords)
        if value is print:
            return _discard_output
        if inspect.isfunction(value) and not limits.is_allowed_library(value):
            module_name = value.__globals__.get("__name__")
            if is_user_module(module_name) or is_computational_module(module_name):
                return self._interpret(value)
        if not callable(value) or not limits.is_allowed_library(value):
            raise EvaluationAborted
        if not isinstance(getattr(value, "__self__", None), ModuleType | type | None):
            raise EvaluationAborted  # such as `log = lines.append`
        if not inspect.isroutine(value) and not isinstance(value, type | np.ufunc):
            raise EvaluationAborted  # a callable object, which may hold the notebook's values
        if getattr(value, "__closure__", None) and Snapshot(value).has_user_code:
            raise EvaluationAborted
        limits.check_callable(value)
        return value

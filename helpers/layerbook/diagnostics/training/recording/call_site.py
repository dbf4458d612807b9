"""One line that calls the model in one mode: its input statistics and its live autograd graphs."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from layerbook.diagnostics.operation_graph import SourceLine
from layerbook.diagnostics.training.recording.loss_statistics import LossStats
from layerbook.diagnostics.training.recording.metrics import RunningStats, Sampler, TensorReader
from layerbook.model_analysis.tensor_tree import iter_tensors

_MAX_CHECKSUM_COUNT, _MIN_SAMPLED_ROW_COUNT, _MAX_LIVE_STEP_COUNT = 40, 32, 100


class CallMode(NamedTuple):
    has_grad: bool
    is_training: bool
    has_training_layer: bool  # whether a dropout or BatchNorm layer is in training mode


@dataclass(eq=False, slots=True, weakref_slot=True)
class _GraphMarker:
    """Only the autograd graph of one call refers to it, so both are freed at the same time."""

    step: int


class CallSite:
    def __init__(self, line: SourceLine, mode: CallMode, step: int, x: Tensor | None) -> None:
        self.line, self.mode = line, mode
        self.first_step = self.last_step = step  # the number of steps completed before the call
        self.call_count, self.step_count = 0, 1  # `step_count` counts distinct steps with a call
        self.is_trained = False  # whether a backward pass has reached one of its outputs
        self.loss_stats: LossStats | None = None
        self.input_shape = () if x is None else tuple(x.shape)
        self.input_has_grad = x is not None and x.requires_grad
        self.input_stats = RunningStats()
        self.is_grid = self.is_sliding_window = False  # the order of the first input's rows
        self.checksums: list[tuple[int, str]] = []  # the step and checksum of the first inputs
        self.max_live_calls = self.max_live_steps = 0  # with graphs in memory at the same time
        self._markers, self._sampled_row_count = WeakSet[_GraphMarker](), 0
        self._sampler = Sampler(1 if mode.has_grad else 4)
        self._hooks = WeakKeyDictionary[_GraphMarker, list[RemovableHandle]]()
        self._last_counted_step = step

    def record_call(self, reader: TensorReader, step: int, arguments: Any) -> None:
        """Count a call at `step`, and sample the first tensor of `arguments` through `reader`."""
        self.call_count += 1
        self.step_count += step != self.last_step
        self.last_step = step
        needs_rows = 0 < self._sampled_row_count < _MIN_SAMPLED_ROW_COUNT
        is_sampled = self._sampler.should_sample() or needs_rows
        needs_checksum = self.call_count <= _MAX_CHECKSUM_COUNT and self.mode.has_training_layer
        if not (is_sampled or needs_checksum) or (x := get_first_input(arguments)) is None:
            return
        if is_sampled and x.is_floating_point():
            self._sampled_row_count += len(x)
            self.input_stats.update(reader, x)
            if self.call_count == 1 and len(x) > 2 and step:
                self._detect_row_order(reader, x.detach().float())
        if needs_checksum:
            checksum = (x.detach() + 1.0).sum()
            reader.read(lambda value: self.checksums.append((step, f"{value:.6g}")), checksum)

    def _detect_row_order(self, reader: TensorReader, x: Tensor) -> None:
        """Detect whether the rows of `x` are evenly spaced points, or windows of one series."""
        if len(x) > 8 and x[0].numel() <= 3:
            is_even = (x.diff(2, 0).abs() <= 1e-5 * x.abs().max()).reshape(len(x) - 2, -1).all(1)
            reader.read(partial(setattr, self, "is_grid"), is_even.float().mean() > 0.7)
        if x.ndim > 1 and x.shape[1] > 1:
            is_shifted = (x[1:3, :-1] == x[:2, 1:]).all()
            reader.read(partial(setattr, self, "is_sliding_window"), is_shifted)

    def record_outputs(self, step: int, outputs: list[Tensor]) -> None:
        """Track the lifetime of the graph of `outputs`, which the model returned at `step`."""
        if not outputs:  # a result without tensors, such as a `Distribution`, cannot be hooked
            self.is_trained = True
        marker, hooks = _GraphMarker(step), []
        for x in outputs:
            # An in-place write to a view replaces the view's node, so use the node of its base.
            if node := (x if x._base is None else x._base).grad_fn:
                node.metadata[id(self)] = marker  # type: ignore[index]
                if not self.is_trained:
                    hooks.append(node.register_prehook(self._on_gradient))
        if hooks:
            self._hooks[marker] = hooks
        self._markers.add(marker)
        if (live_count := len(self._markers)) > self.max_live_calls:
            self.max_live_calls = live_count
            if step != self._last_counted_step and self.max_live_steps < _MAX_LIVE_STEP_COUNT:
                self._last_counted_step = step
                self.max_live_steps = len({live.step for live in self._markers})

    def _on_gradient(self, _gradients: Any) -> None:
        self.is_trained = True

    def remove_hooks(self) -> None:
        """Remove this site's hooks from the graphs that are still in memory."""
        for hooks in list(self._hooks.values()):
            for hook in hooks:
                hook.remove()


def get_first_input(arguments: Any) -> Tensor | None:
    """Return the first tensor in `arguments` if it is dense, real, non-empty and not a scalar."""
    x = next(iter_tensors(arguments), None)
    if x is None or x.layout is not torch.strided or x.is_nested or x.is_complex():
        return None
    return x if x.ndim and x.numel() else None

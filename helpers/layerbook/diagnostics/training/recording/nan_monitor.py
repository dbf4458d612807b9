"""Records the possible causes of a NaN loss before each backward pass frees the graph."""

import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from layerbook.diagnostics.batch import Batch
from layerbook.diagnostics.operation_graph import SourceLine
from layerbook.diagnostics.training.recording import unstable_operations
from layerbook.diagnostics.training.recording.call_site import get_first_input
from layerbook.diagnostics.training.recording.metrics import TensorReader
from layerbook.diagnostics.training.recording.step_replay import copy_to_cpu
from layerbook.diagnostics.training.recording.training_record import TrainingRecord
from layerbook.diagnostics.training.recording.unstable_operations import Measurement, NanEvent


class NanMonitor:
    def __init__(self, run: TrainingRecord, reader: TensorReader) -> None:
        self._run, self._reader = run, reader
        # The last model call of this step: its line, inputs, keywords and outputs.
        self.call: tuple[SourceLine, tuple[Any, ...], dict[str, Any], list[Tensor]] | None = None
        self.target: tuple[SourceLine, Tensor] | None = None
        self._has_unstable_ops = False

    def clear(self) -> None:
        """Release the tensors of the current step."""
        self.call = self.target = None

    def _measure_data(self) -> Iterator[Measurement]:
        """The margin of the input or the target is 0.5 minus its count of non-finite values."""
        if self.call and (x := get_first_input(self.call[1:3])) is not None:
            yield "input", self.call[0], 0.5 - (~x.isfinite()).sum()
        if self.target:
            yield "target", self.target[0], 0.5 - (~self.target[1].isfinite()).sum()

    def inspect_graph(self, root: Tensor, loss: float | None, step: int, is_sampled: bool) -> None:
        """Record the first `NanEvent` of `step` in the graph of `root`, whose value is `loss`.

        `loss` is None if reading it would synchronize a GPU. After a graph without unstable
        operations, a finite loss is inspected only if `is_sampled`.
        """
        run, may_be_nan = self._run, loss is None or not math.isfinite(loss)
        if not (may_be_nan or is_sampled or self._has_unstable_ops):
            return
        if may_be_nan and loss is not None and self.call:
            _line, inputs, keywords, outputs = self.call
            run.nan_batch = Batch(inputs, keywords, None, 0, run.pad_id).map_tensors(copy_to_cpu)
            run.was_output_finite = all(x.isfinite().all() for x in outputs)
        op_lines = run.tape.unstable_op_lines if run.tape else {}
        measurements = list(unstable_operations.measure_margins(root, op_lines, may_be_nan))
        self._has_unstable_ops = bool(measurements)
        if may_be_nan:
            measurements[:0] = self._measure_data()
        sources = [(kind, line) for kind, line, _margin in measurements]

        def record_event(*margins: float) -> None:
            pairs = zip(sources, margins, strict=True)
            events = [NanEvent(kind, step, line, x) for (kind, line), x in pairs if x <= 0]
            if run.nan_step is None:
                run.nan_events = run.nan_events[-16:] + events[:1]

        if measurements:
            self._reader.read(record_event, *[margin for _kind, _line, margin in measurements])

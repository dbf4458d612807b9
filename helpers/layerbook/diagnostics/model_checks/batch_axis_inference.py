"""Infers the batch axis from the data when `batch_dim` is not given."""

from collections.abc import Iterator

import torch
from torch import Tensor

from layerbook.diagnostics.batch import Batch, is_int_sequence
from layerbook.diagnostics.model_runner import ModelRunner
from layerbook.diagnostics.operation_graph import ATTENTION, CELLS, EMBEDDING_LOOKUPS, RECURRENT
from layerbook.model_analysis.tensor_tree import iter_tensors


def could_be_time_major(runner: ModelRunner) -> bool:
    """Return whether `batch_dim` was omitted and `runner.batch` could be time-major."""
    batch, trace = runner.batch, runner.trace
    if batch.is_dim_given or batch.dim or not batch.size:
        return False
    if batch.find_axis(batch.tensors[0]) is None:
        return False
    if batch.tensors[0].ndim == 3:
        return True
    sequence_ops = RECURRENT | CELLS | ATTENTION | EMBEDDING_LOOKUPS
    min_iterations = batch.size if batch.size > 1 else 2
    return any(
        op.name in sequence_ops or trace.count_executions(op) >= min_iterations for op in trace.ops
    )


def infer_axis(batch: Batch) -> int | None:
    """Return the batch axis of `batch`, 0 or 1, or None unless the heuristics agree on one."""
    heuristics = _infer_from_shapes, _infer_from_padding, _infer_from_shifted_target
    axes = {axis for heuristic in heuristics for axis in heuristic(batch)}
    return axes.pop() if len(axes) == 1 else None


def _infer_from_shapes(batch: Batch) -> Iterator[int]:
    """Yield the axis whose size recurs in the labels, lengths, states or other inputs."""
    first, *others = batch.tensors
    rows, columns = first.shape[:2]
    lists = filter(is_int_sequence, (*batch.inputs, *batch.keywords.values()))
    shapes = [x.shape for x in (*others, *iter_tensors(batch.target))] + [(len(x),) for x in lists]
    for shape in shapes:
        sizes = tuple(shape[:2])
        if rows == columns or not sizes or sizes in [(rows, columns), (rows, rows)]:
            continue
        if sizes[0] == rows or (len(shape) == 3 and sizes[1] == rows):
            yield 0
        elif columns in sizes:
            yield 1


def is_right_padded(is_pad: Tensor) -> bool:
    """Return whether the True entries in each row of `is_pad` form a suffix."""
    return bool((is_pad[:, 1:] >= is_pad[:, :-1]).all())


def _infer_from_padding(batch: Batch) -> Iterator[int]:
    ids = batch.tensors[0]
    if ids.ndim != 2 or ids.is_floating_point() or min(ids.shape) < 2:
        return
    for pad in (0, 1) if batch.pad_id is None else (batch.pad_id,):
        for axis, rows in enumerate([ids.eq(pad), ids.T.eq(pad)]):
            is_column_padded = is_right_padded(rows.T) or is_right_padded(rows.T.flip(1))
            if rows[:, -2].any() and is_right_padded(rows) and not is_column_padded:
                yield axis


def _infer_from_shifted_target(batch: Batch) -> Iterator[int]:
    """Yield the batch axis if the target is the input shifted by one step along the other axis."""
    first, target = batch.tensors[0], batch.target
    if isinstance(target, Tensor) and target.numel() == first.numel() > 8:
        shifted = target.reshape(first.shape).to(first.dtype)
        transposed_pair = first.transpose(0, 1), shifted.transpose(0, 1)
        for axis, (a, b) in enumerate([transposed_pair, (first, shifted)]):
            if len(a) > 1 and torch.equal(a[1:], b[:-1]):
                yield axis

"""Compares a classification loss with that of a uniform prediction."""

import math

import torch.nn.functional as F

from layerbook.diagnostics.operation_graph import CLASS_LOSSES
from layerbook.diagnostics.tracer import Trace


def measure_cross_entropy(trace: Trace) -> tuple[float, float] | None:
    """Return the mean cross-entropy in `trace`, and the sum over labels of its gain on uniform."""
    op = next((op for op in trace.live_ops if op.name in CLASS_LOSSES and op.inputs[1:]), None)
    if trace.error or not op or op.inputs[1].tensor.is_floating_point():
        return None
    scores, labels = op.inputs[0].data, op.inputs[1].data
    if scores.ndim < 2:
        return None
    ignore_index, uniform_loss = op.get_argument(4, "ignore_index", -100), math.log(scores.shape[1])
    losses = F.cross_entropy(scores, labels, reduction="none", ignore_index=ignore_index)
    losses, labels = losses[labels != ignore_index], labels[labels != ignore_index]
    gain = sum(uniform_loss - losses[labels == label].mean() for label in labels.unique())
    return losses.mean().item(), float(gain)

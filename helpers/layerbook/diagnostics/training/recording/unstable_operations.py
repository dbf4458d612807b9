"""Measures operations that can produce NaN, in the autograd graph before `backward()` frees it.

`sqrt(0)` makes only the gradient non-finite, so the loss is NaN one step later, without that graph.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from torch import Tensor

from layerbook.diagnostics.operation_graph import SourceLine
from layerbook.model_analysis.tensor_tree import walk_autograd_graph

type Measurement = tuple[str, SourceLine | None, Tensor]  # kind, line and margin


class UnstableOp(NamedTuple):
    kind: str
    saved_name: str  # of the tensor that its autograd node saves for the backward pass
    compute_margin: Callable[[Tensor], Tensor]  # zero or less if that tensor is out of range
    can_be_silent: bool = True  # whether it can make the gradient of a finite loss non-finite


class NanEvent(NamedTuple):
    """An operation, input or target whose `margin` was zero or less at `step`."""

    kind: str
    step: int
    line: SourceLine | None
    margin: float


_LOG = UnstableOp("log", "self", Tensor.min)
_ARC = UnstableOp("arc", "self", lambda x: 1 - x.abs().max())
_OVERFLOW = UnstableOp("division", "result", lambda x: -x.isinf().sum() + 0.5)
_MASK = UnstableOp("mask", "result", lambda x: 0.5 - x.isnan().sum(), False)
UNSTABLE_OPS = {  # by autograd node name
    "SqrtBackward0": UnstableOp("root", "result", lambda x: x.min().nan_to_num(-1)),
    "PowBackward0": UnstableOp("root", "self", Tensor.min),
    **dict.fromkeys(["LogBackward0", "Log2Backward0", "Log10Backward0"], _LOG),
    "Log1PBackward0": _LOG._replace(compute_margin=lambda x: x.min() + 1),
    "DivBackward0": UnstableOp("division", "other", lambda x: x.abs().min()),
    **dict.fromkeys(["RsqrtBackward0", "ReciprocalBackward0"], _OVERFLOW),
    "ExpBackward0": _OVERFLOW._replace(kind="exp"),
    **dict.fromkeys(["AcosBackward0", "AsinBackward0"], _ARC),
    **dict.fromkeys(["SoftmaxBackward0", "LogSoftmaxBackward0"], _MASK),
    "NllLossBackward0": UnstableOp("empty", "total_weight", Tensor.min, False),
}
_MASKING_PREFIXES = ("MaskedFill", "Where", "AddBack", "Baddbmm", "CopySlices", "IndexPut")
_PASS_THROUGH_PREFIXES = ("Div", "Mul", "View", "Squeeze", "Unsqueeze", "Transpose", "ToCopy")


def _is_input_masked(node: Any) -> bool:
    while (node := node.next_functions[0][0]) and node.name().startswith(_PASS_THROUGH_PREFIXES):
        pass
    return bool(node) and node.name().startswith(_MASKING_PREFIXES)


def _compute_margin(node: Any, op: UnstableOp, may_be_nan: bool) -> Tensor | None:
    if getattr(getattr(node, f"_raw_saved_{op.saved_name}"), "unpack_hook", None):
        return None  # with activation checkpointing, reading the tensor would run the layer again
    if op.kind == "mask" and not _is_input_masked(node):
        return None
    exponent = getattr(node, "_saved_exponent", 0.5)
    if exponent >= 0 and exponent % 1 == 0:
        return None
    operand = getattr(node, f"_saved_{op.saved_name}").detach()
    if op.saved_name == "other" and not (may_be_nan or operand.ndim or node.next_functions[1][0]):
        return None  # a constant divisor
    if not operand.numel() or operand.is_complex() or operand.is_sparse:
        return None
    if exponent % 1 == 0:
        return operand.abs().min()
    margin = op.compute_margin(operand)
    return margin + (margin == 0) if exponent > 1 else margin


def measure_margins(
    loss: Tensor, op_lines: dict[str, list[SourceLine]], may_be_nan: bool
) -> Iterator[Measurement]:
    """Yield the margins of the unstable operations in the graph of `loss`, in forward order.

    `op_lines` maps a node name to the line of each of its occurrences. Unless `may_be_nan`, only
    operations with `can_be_silent` are measured.
    """
    nodes = list(walk_autograd_graph(loss))
    unstable_nodes = [node for node in nodes if node.name() in UNSTABLE_OPS]
    occurrence_counts = Counter[str]()
    for node in sorted(unstable_nodes, key=lambda node: node._sequence_nr()):
        name = node.name()
        op, lines = UNSTABLE_OPS[name], op_lines.get(name, [])
        line = lines[occurrence_counts[name] % len(lines)] if lines else None
        occurrence_counts[name] += 1
        if may_be_nan or op.can_be_silent:
            with suppress(RuntimeError):  # a freed or overwritten tensor; `backward()` reports it
                if (margin := _compute_margin(node, op, may_be_nan)) is not None:
                    yield op.kind, line, margin
    mean_nodes = (node for node in nodes if node.name() == "MeanBackward0")
    if may_be_nan and any(0 in node._saved_self_sym_sizes for node in mean_nodes):
        yield "empty", None, loss.new_zeros(())

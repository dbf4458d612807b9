"""Identifies the padded inputs, their token masks and the inputs that are aligned with them."""

from torch import Tensor

from layerbook.diagnostics import operation_graph as graph
from layerbook.diagnostics.batch import Batch
from layerbook.diagnostics.model_checks.perturbation import is_operand_of
from layerbook.diagnostics.model_runner import ModelRunner
from layerbook.diagnostics.operation_graph import CONCATS, EMBEDDING_LOOKUPS, LAYERS, Value


def _to_batch_first(batch: Batch, tensor: Tensor) -> Tensor:
    return tensor.movedim(batch.find_axis(tensor) or 0, 0)


def _compute_token_mask(batch: Batch, tensor: Tensor) -> Tensor:
    token_mask = _to_batch_first(batch, tensor).ne(batch.pad_id or 0)
    token_mask = token_mask.reshape(*token_mask.shape[:2], -1).any(2)
    if token_mask.shape[1] > 1 and not token_mask[:, 0].any() and token_mask[:, 1].all():
        token_mask[:, 0] = True  # the start token equals `pad_id`
    return token_mask


def find_padded_inputs(runner: ModelRunner) -> list[tuple[Value, Tensor, Tensor]]:
    """Return (value, tensor, token mask) for each padded input of `runner.batch`.

    The mask has shape (batch, time) and is False at padding.
    """
    batch, inputs = runner.batch, list[tuple[Value, Tensor, Tensor]]()
    pairs = zip(runner.eval_trace.inputs, batch.tensors, strict=True)
    candidates = [(v, x) for v, x in pairs if x.ndim > 1 and x.numel()]
    candidates = [(v, x) for v, x in candidates if batch.find_axis(x) in (0, 1)]
    id_ops = EMBEDDING_LOOKUPS | {"one_hot"}
    id_inputs = [(v, x) for v, x in candidates if x.ndim == 2 and is_operand_of(runner, v, id_ops)]
    for value, tensor in id_inputs or candidates[:1]:
        if not any(is_token_aligned(runner, tensor, ids, mask) for _value, ids, mask in inputs):
            inputs.append((value, tensor, _compute_token_mask(batch, tensor)))
    return inputs


def is_token_aligned(runner: ModelRunner, tensor: Tensor, ids: Tensor, token_mask: Tensor) -> bool:
    """Return whether `tensor` annotates the tokens of `ids`, like a mask or segment ids."""
    if tensor.ndim < 2 or runner.batch.find_axis(tensor) is None:
        return False
    rows = _to_batch_first(runner.batch, tensor)
    if rows.shape[:2] != token_mask.shape:
        return False
    is_constant_at_pads = rows.ndim == 2 and len(rows[~token_mask].unique()) <= 1
    return rows.ndim > 2 or is_constant_at_pads or _is_combined_per_token(runner, tensor, ids)


def _is_combined_per_token(runner: ModelRunner, *tensors: Tensor) -> bool:
    """Return whether the embeddings of `tensors` are added or concatenated before any layer."""
    pairs = zip(runner.eval_trace.inputs, runner.batch.tensors, strict=True)
    values = [value for value, x in pairs if any(x is tensor for tensor in tensors)]
    return len(values) > 1 and any(
        result.ndim == 3
        and not result.find_upstream_op(LAYERS - EMBEDDING_LOOKUPS)
        and all(graph.depends_on(result, value) for value in values)
        for op in runner.eval_trace.live_ops
        if op.name in CONCATS | {"add", "iadd"}
        for result in op.outputs
    )

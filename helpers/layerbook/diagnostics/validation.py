"""Validates the arguments of `diagnose` and `watch`."""

from typing import Any, Literal

from torch import nn

from layerbook.diagnostics.batch import Batch
from layerbook.i18n import Message, _
from layerbook.model_analysis.torchscript import is_torchscript

MAX_PARAMETER_COUNT, MAX_INPUT_ELEMENT_COUNT = 500_000_000, 100_000_000
_TORCHSCRIPT = Message("{caller} cannot trace TorchScript. Pass the original nn.Module as model.")
_MODEL_TOO_LARGE = Message("model must have at most {limit:,} parameters.")


class UnsupportedModelError(ValueError):
    """The arguments are valid, but this model or batch cannot be analyzed."""


def count_parameters(model: nn.Module) -> int:
    """Return the number of parameter elements in `model`, excluding lazy parameters."""
    return sum(x.numel() for x in model.parameters() if not nn.parameter.is_lazy(x))


def validate_arguments(
    caller: Literal["diagnose", "watch"], model: Any, pad_id: Any
) -> tuple[nn.Module, int | None]:
    """Return `model` without its `torch.compile` wrapper, and `pad_id` as an `int` or None."""
    if not isinstance(model, nn.Module):
        name = model.__name__ if isinstance(model, type) else type(model).__name__
        raise TypeError(_("model must be an nn.Module instance, not {name}.", name=name))
    if pad_id is not None and not hasattr(pad_id, "__index__"):
        raise TypeError(_("pad_id must be an integer, not {value!r}.", value=pad_id))
    model = getattr(model, "_orig_mod", model)
    if caller == "watch" and is_torchscript(model):
        raise ValueError(str(_TORCHSCRIPT.bind(caller=caller)))
    if caller == "watch" and count_parameters(model) > MAX_PARAMETER_COUNT:
        raise ValueError(str(_MODEL_TOO_LARGE.bind(limit=MAX_PARAMETER_COUNT)))
    return model, None if pad_id is None else int(pad_id)


def validate_options(batch_dim: Any, loss_fn: Any, target: Any) -> None:
    """Raise `ValueError` or `TypeError` if `batch_dim`, `loss_fn` or `target` is invalid."""
    if not isinstance(batch_dim, int) or batch_dim < 0:
        raise ValueError(_("batch_dim must be an integer >= 0, not {value!r}.", value=batch_dim))
    if (loss_fn is None) != (target is None):
        raise ValueError(_("loss_fn and target must be passed together."))
    if isinstance(loss_fn, type) or not (loss_fn is None or callable(loss_fn)):
        raise TypeError(
            _("loss_fn must be a function or an instance, such as nn.CrossEntropyLoss().")
        )


def validate_traceable(model: nn.Module, batch: Batch) -> None:
    """Raise `UnsupportedModelError` unless a call of `model` on `batch` can be traced."""
    if any(map(is_torchscript, model.modules())):
        reason = str(_TORCHSCRIPT.bind(caller="diagnose"))
    elif any(tensor.is_meta for tensor in (*model.parameters(), *batch.tensors)):
        reason = _("model or inputs has a meta tensor, which holds no data. Use the CPU or a GPU.")
    elif count_parameters(model) > MAX_PARAMETER_COUNT:
        reason = str(_MODEL_TOO_LARGE.bind(limit=MAX_PARAMETER_COUNT))
    elif sum(tensor.numel() for tensor in batch.tensors) > MAX_INPUT_ELEMENT_COUNT:
        reason = _("inputs must have at most {limit:,} elements.", limit=MAX_INPUT_ELEMENT_COUNT)
    elif batch.dim and batch.tensors and len(shape := tuple(batch.tensors[0].shape)) <= batch.dim:
        reason = _("batch_dim={n} is out of range for shape {shape}.", shape=shape, n=batch.dim)
    else:
        return
    raise UnsupportedModelError(reason)

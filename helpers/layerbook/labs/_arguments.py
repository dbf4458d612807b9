"""Validates and copies the tensors and layers that a lesson passes to an explorer."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from layerbook.i18n import _
from layerbook.views.matrix import to_numpy


def _require_finite(name: str, tensor: torch.Tensor) -> None:
    if not tensor.isfinite().all():
        raise ValueError(_("{name} contains NaN or infinity, which cannot be drawn.", name=name))


def validate_tensor(name: str, values: Any, *sizes: int | range) -> torch.Tensor:
    """Return a float64 copy of the argument `name`. Each axis must match its entry in `sizes`."""
    tensor = torch.tensor(to_numpy(values), dtype=torch.float64)
    allowed = [size if isinstance(size, range) else range(size, size + 1) for size in sizes]
    if tensor.ndim != len(sizes) or any(
        size not in span for size, span in zip(tensor.shape, allowed, strict=True)
    ):
        expected = ", ".join(f"{s[0]}…{s[-1]}" if len(s) > 1 else str(s[0]) for s in allowed)
        raise ValueError(
            _(
                "This explorer draws {name} of shape ({expected}), but it was given {actual}.",
                name=name,
                expected=expected,
                actual=tuple(tensor.shape),
            )
        )
    _require_finite(name, tensor)
    return tensor


@contextmanager
def use_fixed_seed(seed: int = 0) -> Iterator[None]:
    """Seed torch with `seed` inside the `with` block, and restore the random state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def copy_frozen[ModuleT: nn.Module](module: ModuleT) -> ModuleT:
    """Return a frozen float64 copy of `module`, so that later cells cannot change an explorer."""
    for name, parameter in module.named_parameters():
        _require_finite(name, parameter)
    return copy.deepcopy(module).double().requires_grad_(False).eval()


def make_linear_layer(weight: Any, bias: Any) -> nn.Linear:
    """Return a float64 layer with `weight` and `bias`, without using the random generator."""
    layer = nn.Linear(1, 1, device="meta")
    layer.weight, layer.bias = (
        nn.Parameter(torch.tensor(to_numpy(values), dtype=torch.float64))
        for values in (weight, bias)
    )
    layer.out_features, layer.in_features = layer.weight.shape
    return layer

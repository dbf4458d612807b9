"""Builds torch layers from a handout's numbers, so that torch computes the answer key."""

from typing import Any

import torch
from torch import Tensor, nn


def to_tensor(values: Any) -> Tensor:
    """Return `values` as a float64 tensor."""
    return torch.tensor(values, dtype=torch.float64)


def load_weights[LayerT: nn.Module](layer: LayerT, *values: Tensor) -> LayerT:
    """Return `layer` in float64, with its parameters set to `values` in `state_dict` order."""
    layer.double().load_state_dict(dict(zip(layer.state_dict(), values, strict=True)))
    return layer


def count_parameters(*layers: nn.Module) -> int:
    """Return the total number of parameters in `layers`."""
    return sum(parameter.numel() for layer in layers for parameter in layer.parameters())


def _set_gate_logits[LayerT: nn.Module](layer: LayerT, *logits: Tensor) -> LayerT:
    """Return the one-unit cell `layer`, with its pre-activations fixed at `logits`."""
    values = [torch.zeros_like(parameter) for parameter in layer.parameters()]
    values[2] = torch.stack(logits).clamp(-50, 50)  # bias_ih; logit(0) and logit(1) are infinite
    return load_weights(layer, *values)


def compute_lstm_cell_state(c: float, f: float, i: float, g: float) -> Tensor:
    """Return the LSTM cell state that follows `c`, for gates `f` and `i` and candidate `g`."""
    logits = to_tensor(i).logit(), to_tensor(f).logit(), to_tensor(g).atanh(), to_tensor(0)
    cell = _set_gate_logits(nn.LSTMCell(1, 1), *logits)
    return cell(to_tensor([0]), (to_tensor([0]), to_tensor([c])))[1][0]


def compute_gru_state(h: float, z: float, n: float) -> Tensor:
    """Return the GRU state that follows `h`, for update gate `z` and candidate `n`."""
    logits = to_tensor(0), to_tensor(z).logit(), to_tensor(n).atanh()
    cell = _set_gate_logits(nn.GRUCell(1, 1), *logits)
    return cell(to_tensor([0]), to_tensor([h]))[0]

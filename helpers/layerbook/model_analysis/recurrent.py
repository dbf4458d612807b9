"""Computes the gate values and per-layer outputs that torch's recurrent layers do not expose."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from layerbook.model_analysis.random_state import preserve_random_state

_GATE_ORDER = {nn.LSTMCell: "ifgo", nn.GRUCell: "rzn"}


def convert_to_cell(layer: nn.RNN | nn.GRU) -> nn.RNNCellBase:
    """Return a float64 cell with the first-layer weights of `layer`. Missing biases are 0."""
    sizes = layer.input_size, layer.hidden_size
    with preserve_random_state():
        cell = (
            nn.RNNCell(*sizes, nonlinearity=layer.nonlinearity)
            if isinstance(layer, nn.RNN)
            else nn.GRUCell(*sizes)
        )
    for name, parameter in cell.double().requires_grad_(False).named_parameters():
        parameter.copy_(getattr(layer, f"{name}_l0", torch.zeros(())).detach())
    return cell


def set_constant_gates(cell: nn.RNNCellBase, gate_values: Mapping[str, float]) -> None:
    """Make each gate of `cell` that `gate_values` names constant, at its value from 0 to 1."""
    order = next(order for cls, order in _GATE_ORDER.items() if isinstance(cell, cls))
    with torch.no_grad():
        for gate, value in gate_values.items():
            for parameter in cell.parameters():
                parameter.chunk(len(order))[order.index(gate)].zero_()
            logit = torch.tensor(value, dtype=torch.float64).logit().clamp(-40, 40)
            cell.bias_ih.chunk(len(order))[order.index(gate)].fill_(logit)


def trace_cell(
    cell: nn.RNNCellBase, xs: Tensor, h: Tensor, c: Tensor | None = None
) -> list[dict[str, Tensor]]:
    """Run `cell` on `xs` from the state `h` and `c`, and return each step's gates and states."""
    steps = []
    for x in xs:
        ih = F.linear(x, cell.weight_ih, cell.bias_ih)
        hh = F.linear(h, cell.weight_hh, cell.bias_hh)
        values = {"x": x, "h": h, "ih": ih, "hh": hh, **dict(cell.named_parameters())}
        if c is not None:
            i, f, g, o = (ih + hh).chunk(4)
            values |= {"c": c, "i": i.sigmoid(), "f": f.sigmoid(), "g": g.tanh(), "o": o.sigmoid()}
            h, values["new_c"] = cell(x, (h, c))
            c = values["new_c"]
        else:
            if isinstance(cell, nn.GRUCell):
                r, z, _n = (ih + hh).sigmoid().chunk(3)
                values |= {"r": r, "z": z, "in": ih.chunk(3)[2], "hn": hh.chunk(3)[2]}
                values["n"] = (values["in"] + r * values["hn"]).tanh()
            h = cell(x, h)
        steps.append(values | {"new_h": h})
    return steps


def compute_layer_outputs(rnn: nn.RNNBase, x: Tensor) -> list[Tensor]:
    """Return the output of each layer of the stacked `rnn` for the unbatched sequence `x`."""
    options: dict[str, Any] = {"bias": rnn.bias, "bidirectional": rnn.bidirectional}
    if isinstance(rnn, nn.RNN):
        options["nonlinearity"] = rnn.nonlinearity
    if rnn.proj_size:
        options["proj_size"] = rnn.proj_size
    cls, outputs = getattr(nn, rnn.mode.split("_")[0]), []
    for depth in range(1, rnn.num_layers + 1):
        with preserve_random_state():
            truncated = cls(rnn.input_size, rnn.hidden_size, depth, **options)
        truncated.to(x.dtype).load_state_dict(rnn.state_dict(), strict=False)
        outputs.append(truncated(x)[0].detach())
    return outputs

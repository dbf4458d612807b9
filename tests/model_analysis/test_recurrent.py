import pytest
import torch
from torch import nn
from torch.testing import assert_close

from layerbook.model_analysis.recurrent import (
    compute_layer_outputs,
    convert_to_cell,
    set_constant_gates,
    trace_cell,
)


def test_traced_gates_reproduce_the_new_state():
    torch.manual_seed(0)
    xs, h, c = torch.randn(5, 3), torch.randn(4), torch.randn(4)
    for values in trace_cell(nn.LSTMCell(3, 4), xs, h, c):
        assert_close(values["f"] * values["c"] + values["i"] * values["g"], values["new_c"])
        assert_close(values["o"] * values["new_c"].tanh(), values["new_h"])
    for values in trace_cell(nn.GRUCell(3, 4), xs, h):
        assert_close(values["z"] * values["h"] + (1 - values["z"]) * values["n"], values["new_h"])
    for values in trace_cell(nn.RNNCell(3, 4), xs, h):
        assert_close((values["ih"] + values["hh"]).tanh(), values["new_h"])


@pytest.mark.parametrize("gate_value", [0, 0.3, 1])
def test_constant_gate_has_the_given_value(gate_value):
    cell = nn.LSTMCell(3, 4)
    set_constant_gates(cell, {"f": gate_value, "i": 0})
    assert_close(cell(torch.ones(3), (torch.ones(4), torch.ones(4)))[1], torch.ones(4) * gate_value)


def test_final_state_of_each_layer_equals_h_n():
    rnn, x = nn.GRU(3, 2, 3, bidirectional=True), torch.linspace(-1, 1, 12).view(4, 3)
    final_states = [
        state
        for output in compute_layer_outputs(rnn, x)
        for state in (output[-1, :2], output[0, 2:])
    ]
    assert_close(torch.stack(final_states), rnn(x)[1])


@pytest.mark.parametrize(
    "layer_class, options",
    [(nn.RNN, {"nonlinearity": "relu"}), (nn.GRU, {"bias": False}), (nn.LSTM, {"proj_size": 2})],
)
def test_last_layer_output_equals_rnn_output_for_any_options(layer_class, options):
    rnn, x = layer_class(3, 5, 2, **options).double(), torch.linspace(-1, 1, 12).view(4, 3).double()
    random_state = torch.get_rng_state()
    assert_close(compute_layer_outputs(rnn, x)[-1], rnn(x)[0])
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("layer_class, options", [(nn.RNN, {"nonlinearity": "relu"}), (nn.GRU, {})])
def test_converted_cell_matches_one_step_of_the_layer(layer_class, options, bias):
    layer = layer_class(3, 5, bias=bias, **options).double()
    x, h = torch.randn(3, dtype=torch.float64), torch.randn(5, dtype=torch.float64)
    assert_close(convert_to_cell(layer)(x, h), layer(x[None], h[None])[0][0])

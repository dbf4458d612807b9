"""Code that raises each torch error in docs/errors.md, with sizes that the page does not use."""

import numpy as np
import pytest
import torch
from torch import nn, ones, tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_padded_sequence


def pack_ones(lengths, **options):
    return pack_padded_sequence(ones(7, 2, 13), lengths, **options)


def unpack_gru_as_lstm():
    _output, (_h, _c) = nn.GRU(13, 17)(ones(7, 2, 13))


def unpack_lstm_into_three():
    _output, _h, _c = nn.LSTM(13, 17)(ones(7, 2, 13))


def overwrite_saved_tensor():
    x = ones(7, requires_grad=True).sigmoid()
    x += 1
    x.sum().backward()


def call_backward_twice():
    loss = ones(7, requires_grad=True).exp().sum()
    loss.backward()
    loss.backward()


def assign_to_leaf_weight():
    nn.Linear(13, 17).weight[0] = 1


MISTAKES = {
    "broadcast": lambda: ones(7, 13) + ones(7),
    "axis": lambda: ones(7, 13).sum(dim=2),
    "stack": lambda: torch.stack([ones(7), ones(13)]),
    "ragged": lambda: tensor([[1, 2, 3], [4]]),
    "product": lambda: nn.Linear(13, 17)(ones(7, 19)),
    "view after a transpose": lambda: ones(7, 13).T.view(-1),
    "view": lambda: ones(7, 13).view(-1, 17),
    "channels": lambda: nn.Conv2d(1, 13, 3)(ones(7, 19, 19)),
    "float64": lambda: nn.Linear(13, 17)(ones(7, 13).double()),
    "recurrent dtype": lambda: nn.LSTM(13, 17)(ones(7, 2, 13).long()),
    "array": lambda: nn.Linear(13, 17)(np.ones((7, 13))),
    "float ids": lambda: nn.Embedding(13, 17)(ones(7)),
    "large id": lambda: nn.Embedding(13, 17)(tensor([13])),
    "input_size": lambda: nn.GRU(13, 17)(ones(7, 2, 19)),
    "GRU state": lambda: nn.GRU(13, 17)(ones(7, 2, 13), ones(1, 7, 17)),
    "LSTM state": lambda: nn.LSTM(13, 17)(ones(7, 2, 13), (ones(1, 7, 17),) * 2),
    "one state": lambda: nn.LSTM(13, 17, 2)(ones(7, 2, 13), ones(2, 2, 17)),
    "two states": lambda: nn.GRU(13, 17)(ones(7, 2, 13), (ones(1, 2, 17),) * 2),
    "GRU as LSTM": unpack_gru_as_lstm,
    "LSTM as three": unpack_lstm_into_three,
    "whole result": lambda: nn.Sequential(nn.GRU(13, 17), nn.Linear(17, 2))(ones(7, 2, 13)),
    "unsorted": lambda: pack_ones([3, 7]),
    "empty row": lambda: pack_ones([7, 0]),
    "still packed": lambda: nn.Linear(13, 17)(pack_ones([7, 3])),
    "indexed tuple": lambda: pack_ones([7, 3])[:, -1],
    "too long": lambda: nn.GRU(13, 17)(pack_ones([9, 3])),
    "label": lambda: cross_entropy(ones(1, 13), tensor([13])),
    "class axis": lambda: cross_entropy(ones(2, 7, 13), ones(2, 7).long()),
    "label count": lambda: cross_entropy(ones(7, 13), ones(19).long()),
    "float labels": lambda: cross_entropy(ones(7, 13), ones(7)),
    "one sample": lambda: nn.BatchNorm1d(13)(ones(1, 13)),
    "in place": overwrite_saved_tensor,
    "twice backward": call_backward_twice,
    "no scalar": lambda: ones(7, requires_grad=True).exp().backward(),
    "no gradient": lambda: ones(7).sum().backward(),
    "set a weight": assign_to_leaf_weight,
    "to NumPy": lambda: ones(7, requires_grad=True).numpy(),
}


def get_error_message(mistake):
    """Return the exception type and message that `MISTAKES[mistake]` raises."""
    with pytest.raises((RuntimeError, ValueError, TypeError, IndexError, AttributeError)) as raised:
        MISTAKES[mistake]()
    return f"{raised.typename}: {raised.value}"

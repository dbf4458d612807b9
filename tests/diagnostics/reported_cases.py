"""28 faults modeled on public bug reports, with their fixes. The benchmark also uses them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.diagnostics.case import CaseRegistry

CASES = CaseRegistry()
add_faulty = CASES.add_faulty


# Shared parts


class MLP(nn.Module):
    def __init__(self, n_in, n_hidden, n_out, n_hidden_in=None):
        super().__init__()
        self.fc1 = nn.Linear(n_in, n_hidden)
        self.act = nn.ReLU()
        self.fc2 = nn.Linear(n_hidden_in or n_hidden, n_out)

    def forward(self, x):
        return self.fc2(self.act(self.fc1(x)))


class SumBag(nn.Module):
    """Adds up token vectors, so it ignores padding exactly when the pad row is zero."""

    def __init__(self, emb):
        super().__init__()
        self.emb = emb
        self.head = nn.Linear(emb.embedding_dim, 3)

    def forward(self, ids):
        return self.head(self.emb(ids).sum(dim=1))


class PackedGRU(nn.Module):
    def __init__(self, enforce_sorted=False):
        super().__init__()
        self.enforce_sorted = enforce_sorted
        self.emb = nn.Embedding(30, 8, padding_idx=0)
        self.rnn = nn.GRU(8, 14, batch_first=True)
        self.head = nn.Linear(14, 3)

    def encode(self, ids, lengths):
        return self.rnn(
            pack_padded_sequence(
                self.emb(ids), lengths, batch_first=True, enforce_sorted=self.enforce_sorted
            )
        )

    def forward(self, ids, lengths):
        _, h_n = self.encode(ids, lengths)
        return self.head(h_n[-1])


class LastStep(nn.Module):
    """For unpadded (batch, time, features) input; make_state(batch) gives the first state."""

    def __init__(self, rnn, make_state=None):
        super().__init__()
        self.rnn = rnn
        self.head = nn.Linear(rnn.hidden_size, 3)
        self.make_state = make_state

    def forward(self, x):
        state = self.make_state(len(x)) if self.make_state else None
        out, _ = self.rnn(x, state)
        return self.head(out[:, -1])


class BiSummary(nn.Module):
    def __init__(self, head_in=36):
        super().__init__()
        self.rnn = nn.LSTM(6, 18, batch_first=True, bidirectional=True)
        self.head = nn.Linear(head_in, 3)

    def forward(self, x):
        _, (h_n, _) = self.rnn(x)
        return self.head(torch.cat([h_n[-2], h_n[-1]], dim=1))


class Stack(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.hidden = hidden
        self.head = nn.Linear(10, 3)

    def forward(self, x):
        for layer in self.hidden:
            x = torch.tanh(layer(x))
        return self.head(x)


SENTENCES = [[7, 12, 5], [9, 4, 21, 16, 8, 25], [18, 3], [11, 27, 6, 14]]


def make_padded_ids(pad=0, rows=SENTENCES, left=False):
    width = max(map(len, rows))
    fill = [[pad] * (width - len(r)) for r in rows]
    return torch.tensor([f + r if left else r + f for r, f in zip(rows, fill, strict=True)])


def get_lengths(rows=SENTENCES):
    return torch.tensor([len(r) for r in rows])


def make_token_tagger(rows):
    return nn.Sequential(nn.Embedding(rows, 8), nn.Linear(8, 3))


# Linear shapes


@add_faulty("fc1", "not-flattened", ["144", "12", "flatten"])
def make_image_not_flattened(fixed):
    """Images reach a Linear sized for all their pixels while still two-dimensional."""

    class Flattening(MLP):
        def forward(self, x):
            return super().forward(x.flatten(1))

    return (Flattening if fixed else MLP)(144, 20, 4), (torch.randn(5, 1, 12, 12),)


def make_small_cnn(n_flat):
    return nn.Sequential(
        nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(n_flat, 4)
    )


@add_faulty("4", "convolution-output-size", ["294", "384"])
def make_conv_output_size(fixed):
    """in_features was worked out for 18x18 pictures, but these are 16x16."""
    return make_small_cnn(6 * 7 * 7 if fixed else 6 * 8 * 8), (torch.randn(5, 1, 16, 16),)


@add_faulty("0", "sizes-swapped", ["13", "40"])
def make_in_out_swapped(fixed):
    """Sizes read from a weight's shape are (out, in), so the new Linear is back to front."""
    n_out, n_in = nn.Linear(13, 40).weight.shape
    first = nn.Linear(n_in, n_out) if fixed else nn.Linear(n_out, n_in)
    return nn.Sequential(first, nn.ReLU(), nn.Linear(40, 3)), (torch.randn(5, 13),)


@add_faulty("head", "bidirectional-width", ["36", "18", "bidirectional"])
def make_bidirectional_doubles_width(fixed):
    """Two directions give twice hidden_size features; the head expects one direction."""
    return BiSummary(36 if fixed else 18), (torch.randn(4, 7, 6),)


@add_faulty(None, "reshape-across-batch", ["20"])
def make_view_minus_one_grows_batch(fixed):
    """view(-1, 54) hides a wrong feature count by turning 5 samples into 20 rows."""

    class Right(nn.Module):
        def __init__(self, n_flat=216):
            super().__init__()
            self.conv = nn.Conv2d(1, 6, 3)
            self.head = nn.Linear(n_flat, 4)

        def forward(self, x):
            return self.head(F.relu(self.conv(x)).flatten(1))

    class Wrong(Right):
        def forward(self, x):
            return self.head(F.relu(self.conv(x)).view(-1, 54))

    return Right() if fixed else Wrong(54), (torch.randn(5, 1, 8, 8),)


# Dtypes


@add_faulty("fc1", "dtype-mismatch", ["float64", "float32"])
def make_numpy_double_into_linear(fixed):
    """NumPy makes float64 arrays and the layer's weights are float32."""
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(5, 9)))
    return MLP(9, 20, 2), (x.float() if fixed else x,)


@add_faulty("0", "id-dtype", ["float", "long"])
def make_float_ids_into_embedding(fixed):
    """Token ids are stored as floats, but a table lookup needs integers."""
    ids = torch.tensor([[3.0, 17.0, 8.0], [22.0, 5.0, 11.0]])
    return make_token_tagger(30), (ids.long() if fixed else ids,)


# Embedding indices


@add_faulty("0", "id-out-of-range", ["26", "27"])
def make_table_sized_by_max_id(fixed):
    """The table has max(id) rows, one too few because rows count from zero."""
    ids = torch.tensor([[4, 26, 9], [13, 1, 20]])
    return make_token_tagger(27 if fixed else 26), (ids,)


@add_faulty("emb", "negative-id", ["-1"], pad_id=29)
def make_padded_with_minus_one(fixed):
    """padding_idx=-1 reserves row 29; it does not make -1 a legal id in the data."""
    return SumBag(nn.Embedding(30, 8, padding_idx=-1)), (make_padded_ids(29 if fixed else -1),)


# Padding


@add_faulty("emb", "padding-idx-missing", ["padding_idx"], pad_id=0)
def make_no_padding_idx(fixed):
    """The pad token owns an ordinary random vector that gets pooled with the words."""
    return SumBag(nn.Embedding(30, 8, padding_idx=0 if fixed else None)), (make_padded_ids(),)


@add_faulty("emb", "nonzero-padding-row", pad_id=0)
def make_pad_row_reinitialised(fixed):
    """A custom init refills the whole table, including the pad row that was zero."""
    emb = nn.Embedding(30, 8, padding_idx=0)
    nn.init.uniform_(emb.weight, -0.5, 0.5)
    if fixed:
        with torch.no_grad():
            emb.weight[0].zero_()
    return SumBag(emb), (make_padded_ids(),)


@add_faulty("rnn", "padded-step-read", pad_id=0)
def make_last_step_is_padding(fixed):
    """out[:, -1] is the state after the GRU has also read each short row's padding."""

    class Wrong(PackedGRU):
        def forward(self, ids):
            out, _ = self.rnn(self.emb(ids))
            return self.head(out[:, -1])

    return (
        (PackedGRU(), (make_padded_ids(), get_lengths()))
        if fixed
        else (Wrong(), (make_padded_ids(),))
    )


@add_faulty(None, "mean-reads-padding", pad_id=0)
def make_mean_counts_padding(fixed):
    """Pad vectors are zero, yet mean() still divides by the padded length."""

    class Wrong(SumBag):
        def forward(self, ids):
            return self.head(self.emb(ids).mean(dim=1))

    class Right(SumBag):
        def forward(self, ids):
            real = (ids != 0).unsqueeze(-1)
            return self.head((self.emb(ids) * real).sum(dim=1) / real.sum(dim=1).clamp(min=1))

    return (Right if fixed else Wrong)(nn.Embedding(30, 8, padding_idx=0)), (make_padded_ids(),)


# Packing


@add_faulty(None, "unsorted-lengths", ["enforce_sorted"], pad_id=0)
def make_pack_lengths_unsorted(fixed):
    """By default packing wants the longest row first, and this batch is shuffled."""
    return PackedGRU(enforce_sorted=not fixed), (make_padded_ids(), get_lengths())


@add_faulty("head", "packed-instead-of-tensor", ["PackedSequence"], pad_id=0)
def make_packed_output_into_linear(fixed):
    """A packed input gives a packed output, which a Linear cannot take."""

    class Wrong(PackedGRU):
        def forward(self, ids, lengths):
            return self.head(self.encode(ids, lengths)[0])

    class Right(PackedGRU):
        def forward(self, ids, lengths):
            out, _ = pad_packed_sequence(
                self.encode(ids, lengths)[0], batch_first=True, total_length=ids.shape[1]
            )
            return self.head(out).masked_fill((ids == 0).unsqueeze(-1), 0.0)

    return (Right if fixed else Wrong)(), (make_padded_ids(), get_lengths())


# Recurrent layers


@add_faulty("rnn", "batch-first", ["batch_first"])
def make_batch_first_forgotten(fixed):
    """Batch-major data in a time-major GRU: the recurrence runs across samples."""
    return LastStep(nn.GRU(6, 14, batch_first=fixed)), (torch.randn(4, 9, 6),)


@add_faulty("rnn", "state-batch-first", ["(2, 5, 14)", "(5, 2, 14)"])
def make_h0_batch_first(fixed):
    """batch_first does not apply to the hidden state, whose batch axis stays second."""
    right, wrong = (lambda b: torch.zeros(2, b, 14)), (lambda b: torch.zeros(b, 2, 14))
    rnn = nn.GRU(6, 14, num_layers=2, batch_first=True)
    return LastStep(rnn, right if fixed else wrong), (torch.randn(5, 9, 6),)


@add_faulty("rnn", "lstm-state-not-pair", ["tuple"])
def make_lstm_state_not_a_pair(fixed):
    """An LSTM gets a GRU-style single tensor where it needs the pair (h0, c0)."""

    def make_single_state(batch):
        return torch.zeros(2, batch, 14)

    def make_state_pair(batch):
        return make_single_state(batch), make_single_state(batch)

    rnn = nn.LSTM(6, 14, num_layers=2, batch_first=True)
    return LastStep(rnn, make_state_pair if fixed else make_single_state), (torch.randn(5, 9, 6),)


@add_faulty("1", "tuple-instead-of-tensor", ["tuple"])
def make_lstm_in_sequential(fixed):
    """Sequential forwards the LSTM's whole (output, state) result to the Linear."""
    rnn = nn.LSTM(6, 14, batch_first=True)
    return LastStep(rnn) if fixed else nn.Sequential(rnn, nn.Linear(14, 3)), (torch.randn(5, 9, 6),)


@add_faulty("rnn", "bidirectional-last-step")
def make_bidirectional_last_step(fixed):
    """At the last position the reverse direction has read just one step."""

    class Wrong(BiSummary):
        def forward(self, x):
            out, _ = self.rnn(x)
            return self.head(out[:, -1])

    return (BiSummary if fixed else Wrong)(), (torch.randn(4, 7, 6),)


@add_faulty("rnn", "random-initial-state")
def make_random_initial_state(fixed):
    """A fresh random h0 on every call makes predictions wander even in eval mode."""
    state = None if fixed else (lambda b: torch.randn(1, b, 14))
    return LastStep(nn.GRU(6, 14, batch_first=True), state).eval(), (torch.randn(5, 4, 6),)


# Registration


@add_faulty(None, "unregistered-layer", ["ModuleList"])
def make_layers_in_plain_list(fixed):
    """Layers held in a Python list run but are never trained, saved or moved."""
    layers = [nn.Linear(10, 10) for _ in range(3)]
    return Stack(nn.ModuleList(layers) if fixed else layers), (torch.randn(5, 10),)


@add_faulty(None, "layer-created-in-forward", ["forward", "__init__"])
def make_linear_made_in_forward(fixed):
    """The output layer is created, with new random weights, on every call."""

    class Wrong(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc1 = nn.Linear(9, 20)

        def forward(self, x):
            return nn.Linear(20, 3)(F.relu(self.fc1(x)))

    return MLP(9, 20, 3) if fixed else Wrong(), (torch.randn(5, 9),)


# Activations


@add_faulty("softmax", "probabilities-as-logits", ["softmax", "CrossEntropy"])
def make_softmax_before_cross_entropy(fixed):
    """Probabilities go into a loss that applies its own softmax; here forward returns the loss."""

    class Right(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = MLP(9, 20, 5)
            self.loss = nn.CrossEntropyLoss()

        def forward(self, x, y):
            return self.loss(self.body(x), y)

    class Wrong(Right):
        def __init__(self):
            super().__init__()
            self.softmax = nn.Softmax(dim=1)

        def forward(self, x, y):
            return self.loss(self.softmax(self.body(x)), y)

    return (Right if fixed else Wrong)(), (torch.randn(10, 9), torch.arange(10) % 5)


@add_faulty("fc2", "activation-missing", ["fc1", "fc2"])
def make_no_activation_between_linears(fixed):
    """With nothing between fc1 and fc2 the pair is one Linear in disguise."""

    class Wrong(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc1 = nn.Linear(9, 20)
            self.fc2 = nn.Linear(20, 3)

        def forward(self, x):
            return self.fc2(self.fc1(x))

    return MLP(9, 20, 3) if fixed else Wrong(), (torch.randn(6, 9),)


# Initialisation


@add_faulty("fc1", "zero-initialisation")
def make_zero_init_mlp(fixed):
    """With both layers zeroed, only the output bias ever receives a gradient."""
    model = MLP(9, 20, 3)
    if not fixed:
        for p in model.parameters():
            nn.init.zeros_(p)
    return model, (torch.randn(12, 9),)


@add_faulty("fc1", "constant-initialisation")
def make_constant_init_mlp(fixed):
    """Hidden units that start equal get equal gradients and stay copies of one another."""
    model = MLP(9, 20, 3)
    if not fixed:
        for p in model.parameters():
            nn.init.constant_(p, 0.1)
    return model, (torch.randn(12, 9),)


# Inference time


@add_faulty(None, "dropout-in-eval", ["eval"])
def make_functional_dropout_in_eval(fixed):
    """F.dropout does not know about model.eval() unless told."""

    class Wrong(MLP):
        def forward(self, x):
            return self.fc2(F.dropout(self.act(self.fc1(x)), 0.3))

    class Right(MLP):
        def forward(self, x):
            return self.fc2(F.dropout(self.act(self.fc1(x)), 0.3, training=self.training))

    return (Right if fixed else Wrong)(9, 20, 3).eval(), (torch.randn(5, 9),)

"""One small case for each cause that the other sets leave out."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.diagnostics.case import CaseRegistry

CASES = CaseRegistry()
add_faulty, add_correct = CASES.add_faulty, CASES.add_correct
IDS = torch.tensor([[3, 4, 5, 6, 7], [8, 9, 0, 0, 0], [2, 3, 4, 0, 0]])
LENGTHS = torch.tensor([5, 2, 3])
CROSS_ENTROPY = nn.CrossEntropyLoss()


class Net(nn.Module):
    """`forward(self, ...)` over the layers given by name."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.run = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, *inputs, **keywords):
        return self.run(self, *inputs, **keywords)


def make_text_net(forward, **rnn):
    gru = nn.GRU(4, 6, **{"batch_first": True} | rnn)
    return Net(forward, emb=nn.Embedding(10, 4, padding_idx=0), gru=gru)


def run_packed_gru(net, ids, lengths, batch_first=True):
    return net.gru(pack_padded_sequence(net.emb(ids), lengths, batch_first, False))


@add_faulty("gru", "batch-first", ["batch_first"], pad_id=0)
def make_batch_first_where_the_first_row_ends_in_pads(fixed):
    def forward(net, ids):
        output = net.gru(net.emb(ids))[0]
        return output[torch.arange(3), (ids != 0).sum(1) - 1] if fixed else output[:, -1]

    return make_text_net(forward, batch_first=fixed), (IDS.flip(0),)


@add_faulty("gru", "unpacked-step-read", ["h_n"], pad_id=0)
def make_last_step_after_unpacking(fixed):
    def forward(net, ids, lengths):
        output, h_n = run_packed_gru(net, ids, lengths)
        return h_n[-1] if fixed else pad_packed_sequence(output, True)[0][:, -1]

    return make_text_net(forward), (IDS, LENGTHS.tolist())


@add_faulty(None, "batch-first", ["batch_first=True"])
def make_packing_without_batch_first(fixed):
    return make_text_net(lambda net, ids: run_packed_gru(net, ids, LENGTHS, fixed)[1][-1]), (IDS,)


@add_faulty("gru", "lengths-include-padding", ["[5, 5, 5]", "[5, 3, 2]"], pad_id=0)
def make_lengths_counted_after_padding(fixed):
    return make_text_net(lambda net, ids, n: run_packed_gru(net, ids, n)[1][-1]), (
        IDS,
        LENGTHS if fixed else torch.full((3,), 5),
    )


@add_faulty(None, "packed-instead-of-tensor", ["PackedSequence", "pad_packed_sequence"])
def make_packed_output_indexed(fixed):
    def forward(net, ids):
        output, h_n = run_packed_gru(net, ids, LENGTHS)
        return h_n[-1] if fixed else output[:, -1]

    return make_text_net(forward), (IDS,)


@add_faulty(None, "samples-reordered")
def make_sorted_and_never_unsorted(fixed):
    def forward(net, ids, lengths):
        lengths, order = lengths.sort(descending=True)
        state = run_packed_gru(net, ids[order], lengths)[1][-1]
        return state[order.argsort()] if fixed else state

    return make_text_net(forward), (IDS.flip(0), LENGTHS.flip(0))


@add_faulty("gru", "bottom-layer-state", ["h_n[0]", "h_n[-1]"])
def make_bottom_layer_state_read(fixed):
    return make_text_net(
        lambda net, ids: net.gru(net.emb(ids))[1][-1 if fixed else 0], num_layers=2
    ), (IDS,)


@add_faulty("gru", "one-direction-read")
def make_one_direction_state_read(fixed):
    def forward(net, ids):
        h_n = net.gru(net.emb(ids))[1]
        return h_n.sum(0) if fixed else h_n[-1]

    return make_text_net(forward, bidirectional=True), (IDS,)


@add_faulty("gru", "state-unpacked-as-pair", ["tuple", "output, h_n"])
def make_gru_unpacked_as_an_lstm(fixed):
    def forward(net, ids):
        if fixed:
            return net.gru(net.emb(ids))[1][0]
        _output, (h_n, _c_n) = net.gru(net.emb(ids))
        return h_n

    return make_text_net(forward), (IDS,)


@add_faulty("gru", "state-layer-count", ["(1, 3, 6)", "(2, 3, 6)", "num_layers=2"])
def make_state_for_one_layer(fixed):
    h0 = torch.zeros(1 + fixed, 3, 6)
    return make_text_net(lambda net, ids: net.gru(net.emb(ids), h0)[0], num_layers=2), (IDS,)


@add_faulty("gru", "state-width", ["(1, 3, 4)", "hidden_size=6"])
def make_state_as_wide_as_the_input(fixed):
    h0 = torch.zeros(1, 3, 6 if fixed else 4)
    return make_text_net(lambda net, ids: net.gru(net.emb(ids), h0)[0]), (IDS,)


@add_faulty("gru", "batch-first", ["batch_first=True"])
def make_batch_first_revealed_by_the_state(fixed):
    h0 = torch.zeros(1, 3, 6)
    return make_text_net(lambda net, ids: net.gru(net.emb(ids), h0)[0], batch_first=fixed), (IDS,)


@add_faulty(None, "mask-pad-id", ["0", "9"], pad_id=9)
def make_mask_of_the_wrong_id(fixed):
    def forward(net, ids):
        return (net.emb(ids) * (ids != (9 if fixed else 0))[..., None]).sum(1)

    return Net(forward, emb=nn.Embedding(10, 4)), (torch.tensor([[1, 2, 3], [4, 9, 9]]),)


@add_faulty(None, "max-reads-padding", pad_id=0)
def make_maximum_over_pads(fixed):
    def forward(net, ids):
        return net.emb(ids).masked_fill((ids == 0)[..., None] & fixed, -torch.inf).amax(1)

    return Net(forward, emb=nn.Embedding(10, 16, padding_idx=0)), (IDS,)


def make_encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)


@add_faulty("encoder", "attention-reads-padding", ["src_key_padding_mask"], pad_id=0)
def make_encoder_without_a_mask(fixed):
    def forward(net, ids):
        return net.encoder(net.emb(ids), src_key_padding_mask=ids == 0 if fixed else None)[:, 0]

    return Net(forward, emb=nn.Embedding(10, 4, padding_idx=0), encoder=make_encoder()), (IDS,)


@add_faulty(None, "inverted-mask", pad_id=0)
def make_inverted_attention_mask(fixed):
    def forward(net, ids):
        x = net.emb(ids)
        scores = x.sum(2).masked_fill((ids == 0) == fixed, -torch.inf)
        return (scores.softmax(1)[..., None] * x).sum(1)

    return Net(forward, emb=nn.Embedding(10, 4)), (IDS,)


@add_faulty(None, "squeeze-batch-axis", ["squeeze"])
def make_squeeze_on_a_batch_of_one(fixed):
    def forward(net, x):
        return net.fc(x).squeeze(1) if fixed else net.fc(x).squeeze()

    return Net(forward, fc=nn.Linear(3, 2)), (torch.randn(1, 1, 3),)


@add_faulty(None, "batch-broadcast", ["(4, 1)", "(4,)"])
def make_column_plus_row_in_forward(fixed):
    def forward(net, x):
        return net.fc(x) + x.sum(1, keepdim=fixed)

    return Net(forward, fc=nn.Linear(3, 1)), (torch.randn(4, 3),)


@add_faulty(None, "unregistered-weight", ["self.scale", "nn.Parameter"])
def make_parameter_times_a_number(fixed):
    scale = nn.Parameter(torch.ones(3) / 2) if fixed else nn.Parameter(torch.ones(3)) / 2
    return Net(lambda net, x: x * net.scale, scale=scale), (torch.randn(4, 3),)


@add_faulty("b", "unused-layer", ["b.weight", "`a`"])
def make_one_layer_called_for_another(fixed):
    def forward(net, x):
        return (net.b if fixed else net.a)(net.a(x).relu())

    return Net(forward, a=nn.Linear(3, 3), b=nn.Linear(3, 3)), (torch.randn(4, 3),)


@add_faulty("a", "graph-cut", ["a.weight"])
def make_graph_cut_by_numpy(fixed):
    def forward(net, x):
        hidden = net.a(x)
        return net.b(hidden.tanh() if fixed else torch.tensor(np.tanh(hidden.detach().numpy())))

    return Net(forward, a=nn.Linear(3, 5), b=nn.Linear(5, 2)), (torch.randn(4, 3),)


@add_faulty("1", "singleton-softmax")
def make_softmax_of_one_score(fixed):
    return nn.Sequential(nn.Linear(3, 1), nn.Sigmoid() if fixed else nn.Softmax(1)), (
        torch.randn(4, 3),
    )


@add_faulty(None, "in-place-overwrite", ["x = x + y"])
def make_overwritten_result(fixed):
    def forward(net, x):
        hidden = net.fc(x).sigmoid()
        return hidden + x if fixed else hidden.add_(x)

    return Net(forward, fc=nn.Linear(3, 3)), (torch.randn(4, 3),)


@add_faulty(None, "feature-axis-missing", ["unsqueeze(1)", "(6, 1)"])
def make_one_feature_with_no_axis(fixed):
    return nn.Linear(1, 1), (torch.randn(6, 1) if fixed else torch.randn(6),)


@add_faulty(None, "input-not-tensor", ["ndarray"])
def make_array_for_a_tensor(fixed):
    return nn.Linear(3, 1), (torch.ones(2, 3) if fixed else np.ones((2, 3)),)


@add_faulty(None, "channel-axis-missing", ["unsqueeze(1)"])
def make_grayscale_images_without_channel_axis(fixed):
    return nn.Conv2d(1, 2, 3), (torch.randn(4, 1, 5, 5) if fixed else torch.randn(4, 5, 5),)


@add_faulty(None, "view-size", ["18", "flatten(1)"])
def make_view_to_a_planned_size(fixed):
    def forward(net, x):
        return net.conv(x).view(-1, 18 if fixed else 50)

    return Net(forward, conv=nn.Conv2d(1, 2, 3)), (torch.randn(4, 1, 5, 5),)


@add_faulty(None, "class-axis-last", ["transpose(1, 2)"], loss_fn=CROSS_ENTROPY, target=IDS % 5)
def make_as_many_classes_as_steps(fixed):
    def forward(net, ids):
        scores = net.fc(net.emb(ids))
        return scores.transpose(1, 2) if fixed else scores

    return Net(forward, emb=nn.Embedding(10, 4), fc=nn.Linear(4, 5)), (IDS,)


@add_faulty(None, "label-dtype", ["int64", "float32", ".long()"])
def make_float_labels(fixed):
    target = torch.tensor([0, 1]) if fixed else torch.tensor([0.0, 1.0])
    return nn.Linear(3, 4), (torch.randn(2, 3),), {"loss_fn": CROSS_ENTROPY, "target": target}


@add_faulty(
    None,
    "nll-without-log-softmax",
    ["log_softmax"],
    loss_fn=F.nll_loss,
    target=torch.tensor([0, 1]),
)
def make_raw_scores_into_nll(fixed):
    return nn.Sequential(nn.Linear(3, 4), *[nn.LogSoftmax(1)] * fixed), (torch.randn(2, 3),)


@add_faulty(
    "1",
    "probabilities-as-logits",
    ["sigmoid"],
    loss_fn=nn.BCEWithLogitsLoss(),
    target=torch.ones(2, 1),
)
def make_sigmoid_twice(fixed):
    return nn.Sequential(nn.Linear(3, 1), *[nn.Sigmoid()] * (not fixed)), (torch.randn(2, 3),)


@add_correct
def make_zeroed_last_layer_on_a_batch_of_zeros():
    model = nn.Sequential(
        nn.Linear(3, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 2)
    )
    nn.init.zeros_(model[-1].weight)
    return model, (torch.zeros(4, 3),)


@add_correct
def make_int32_ids_and_keyword_inputs():
    def forward(net, *, ids, mask):
        return {"sum": (net.emb(input=ids) * mask[..., None]).sum(1)}

    options = {"ids": IDS.int(), "mask": IDS != 0, "pad_id": 0}
    return Net(forward, emb=nn.Embedding(10, 4)), (), options


@add_correct
def make_time_major_lstm_with_a_state_as_deep_as_the_batch():
    state = torch.randn(3, 3, 5), torch.randn(3, 3, 5)
    return nn.LSTM(2, 5, 3), (torch.randn(7, 3, 2), state), {"batch_dim": 1}


@add_correct
def make_lazy_layers():
    return nn.Sequential(nn.LazyLinear(5), nn.Tanh(), nn.LazyLinear(2)), (torch.randn(4, 3),)


@add_correct
def make_tokens_flattened_for_the_loss():
    net = make_text_net(lambda net, ids: net.gru(net.emb(ids))[0].reshape(-1, 6))
    target = IDS.remainder(6).masked_fill(IDS == 0, -100).flatten()
    return net, (IDS,), {"pad_id": 0, "loss_fn": CROSS_ENTROPY, "target": target}


@add_correct
def make_packed_input():
    return nn.GRU(2, 3), (pack_padded_sequence(torch.randn(5, 3, 2), [5, 3, 2]),)


@add_correct
def make_sparse_embedding():
    return nn.Embedding(10, 4, sparse=True, max_norm=1), (IDS,)

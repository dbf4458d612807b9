"""Faults found in public teaching code, each in several variants. Model-written with `diagnose`."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from tests.diagnostics.case import CaseRegistry
from tests.diagnostics.small_cases import CROSS_ENTROPY, IDS, LENGTHS, Net

CASES = CaseRegistry()
LABELS = torch.tensor([0, 1, 1])


def add_variants(*names, code, layer=None, fragments=(), **options):
    """Register `make(fixed, variant)` per name. A dict maps each name to an extra text fragment."""

    variants = names[0] if isinstance(names[0], dict) else dict.fromkeys(names)

    def register(make):
        for name, extra_fragment in variants.items():

            def make_variant(fixed, variant=name):
                return make(fixed, variant)

            make_variant.__name__ = f"{make.__name__}[{name}]"
            expected = [*fragments, *filter(None, [extra_fragment])]
            CASES.add_faulty(layer, code, expected, **options)(make_variant)
        return make

    return register


def make_mlp(*sizes):
    return nn.Sequential(nn.Linear(sizes[0], sizes[1]), nn.ReLU(), nn.Linear(*sizes[1:]))


@CASES.add_faulty("2", "transposed-weight", ["(in, out)"])
def make_square_weight_loaded_as_in_by_out(fixed):
    model = nn.Sequential(nn.Linear(5, 24), nn.ReLU(), *make_mlp(24, 24, 12))
    x, labels = torch.randn(12, 5), torch.arange(12)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(60):
        optimiser.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimiser.step()
    if not fixed:
        model[2].load_state_dict({"weight": model[2].weight.T.clone(), "bias": model[2].bias})
    return model, (x,), {"loss_fn": F.cross_entropy, "target": labels}


@add_variants("sqrt", "pow", code="nan-root")
@add_variants("where", code="nan-root-masked")
@add_variants("acos", code="nan-arc")
@add_variants("log", code="nan-log")
def make_gradients_that_are_nan(fixed, variant):
    def loss(output, y):
        tiny = 1e-4 * fixed
        return {
            "sqrt": lambda: (output * y.relu()).square().add(tiny).sqrt(),
            "pow": lambda: ((output - output.detach()).square() + tiny) ** 0.5,
            "where": lambda: torch.where(output > 0, (output.abs() if fixed else output).sqrt(), 0),
            "acos": lambda: (output / output.detach()).mul(1 - tiny).acos(),
            "log": lambda: -(output * y.relu()).square().add(tiny).log(),
        }[variant]().mean()

    return make_mlp(3, 9, 4), (torch.randn(6, 3),), {"loss_fn": loss, "target": torch.randn(6, 4)}


@add_variants("input", "by hand", "inside", code="loss-ignores-output")
@add_variants("itself", code="loss-compares-itself")
def make_loss_that_ignores_the_output(fixed, variant):
    x, y = torch.randn(5, 3), torch.randn(5, 3)
    if variant == "inside":

        def forward(net, x, y):
            output = net.body(x)
            return F.mse_loss(output if fixed else x, y), output

        return Net(forward, body=make_mlp(3, 9, 3)), (x, y)
    wrong = {
        "input": lambda output, y: F.mse_loss(x, y),
        "by hand": lambda output, y: (x - y).abs().mean(),
        "itself": lambda output, y: F.mse_loss(output, output.detach()),
    }
    return (
        make_mlp(3, 9, 3),
        (x,),
        {"loss_fn": F.mse_loss if fixed else wrong[variant], "target": y},
    )


@add_variants({"threshold": "gt", "argmax": "argmax", "item": "item"}, code="graph-cut")
def make_loss_detached_from_output(fixed, variant):
    def loss(output, y):
        if variant == "item" and not fixed:
            return torch.tensor(F.mse_loss(output, y).item(), requires_grad=True)
        hard = output > 0 if variant == "threshold" else F.one_hot(output.argmax(1), 3)
        return F.mse_loss(output if fixed else hard.float(), y).requires_grad_()

    return make_mlp(3, 9, 3), (torch.randn(5, 3),), {"loss_fn": loss, "target": torch.rand(5, 3)}


def make_masked_text_model(fixed, variant):
    def forward(net, ids):
        x, is_pad = net.emb(ids), (ids == 0) == fixed
        if variant == "layer":
            return (x + net.attention(x, x, x, key_padding_mask=is_pad)[0])[:, 0]
        if variant == "fused":
            return (x + F.scaled_dot_product_attention(x, x, x, ~is_pad[:, None]))[:, 0]
        if variant == "filled":
            return (x + (x @ x.mT).masked_fill(is_pad[:, None], -1e9).softmax(-1) @ x)[:, 0]
        if variant == "added":
            return (x + (x @ x.mT - 1e4 * is_pad[:, None]).softmax(-1) @ x)[:, 0]
        if variant == "chosen":
            return torch.where(~is_pad[..., None], x, 0).sum(1)
        if variant == "maximum":
            return x.masked_fill(is_pad[..., None], -1e9).amax(1)
        return (x * ~is_pad[..., None]).sum(1) / (~is_pad).sum(1, keepdim=True)

    layers = (
        {"attention": nn.MultiheadAttention(4, 2, batch_first=True)} if variant == "layer" else {}
    )
    return Net(forward, emb=nn.Embedding(10, 4, padding_idx=0), **layers), (IDS,)


MASKS = ["layer", "fused", "filled", "added", "chosen", "maximum", "mean"]


@add_variants(*MASKS, code="inverted-mask", pad_id=0, fragments=["~mask"])
def make_inverted_padding_mask(fixed, variant):
    return make_masked_text_model(fixed, variant)


@add_variants(*MASKS, code="inverted-mask", fragments=["~mask"])
def make_inverted_mask_with_no_pad_id(fixed, variant):
    return make_masked_text_model(fixed, variant)


@add_variants("readings", code="inverted-mask", layer="attention")
def make_inverted_mask_over_inputs(fixed, variant):
    def forward(net, x, is_pad):
        return net.attention(x, x, x, key_padding_mask=is_pad)[0][:, 0]

    x = torch.randn(3, 5, 4) * (IDS != 0)[..., None]
    net = Net(forward, attention=nn.MultiheadAttention(4, 2, batch_first=True))
    return net, (x, (IDS == 0) == fixed)


@add_variants(
    "sliced",
    "padded",
    "rolled",
    "copied",
    "tags",
    code="padding-in-loss",
    pad_id=0,
    fragments=["ignore_index"],
)
def make_pads_among_the_labels_keyword(fixed, variant):
    def forward(net, input_ids, labels):
        scores = net.out(net.gru(net.emb(input_ids))[0])
        if variant == "padded":
            kept, labels = scores, F.pad(labels, (0, 1), value=-100)[..., 1:].contiguous()
        elif variant == "rolled":
            kept, labels = scores, labels.roll(-1, 1)
        else:
            kept, labels = (
                (scores, labels) if variant == "tags" else (scores[:, :-1], labels[:, 1:])
            )
        loss = F.cross_entropy(kept.reshape(-1, 10), labels.reshape(-1))
        return {"loss": loss, "logits": scores}

    ids = torch.tensor([[3, 4, 5, 6, 7], [8, 9, 1, 2, 0], [2, 3, 4, 5, 0]])
    labels = {"copied": ids.clone(), "tags": ids % 3}.get(variant, ids)
    layers = {"emb": nn.Embedding(10, 4), "gru": nn.GRU(4, 6, batch_first=True)}
    labels = labels.masked_fill(ids == 0, -100) if fixed else labels
    return Net(forward, **layers, out=nn.Linear(6, 10)), (), {"input_ids": ids, "labels": labels}


@add_variants(
    "viewed",
    "unswapped",
    "folded",
    "fused",
    "square",
    code="heads-split-by-reshape",
    fragments=["transpose(1, 2)"],
)
@add_variants(
    "merged", "fused, merged", code="heads-merged-by-reshape", fragments=["transpose(1, 2)"]
)
def make_heads_with_no_transpose(fixed, variant):
    batch, steps, heads = 3, 2 if variant == "square" else 5, 2

    def split(x):
        if fixed or "merged" in variant:
            return x.view(batch, steps, heads, 4).transpose(1, 2)
        if variant == "folded":
            return x.reshape(batch * heads, steps, 4)
        return x.contiguous().view(
            batch, *((steps, heads) if variant == "unswapped" else (heads, steps)), 4
        )

    def forward(net, x):
        q, k, v = map(split, net.qkv(x).chunk(3, -1))
        if "fused" in variant:
            mixed = F.scaled_dot_product_attention(q, k, v)
        else:
            mixed = (q @ k.transpose(-2, -1) / math.sqrt(4)).softmax(-1) @ v
        if fixed or variant in ("viewed", "fused", "square"):
            mixed = mixed.transpose(1, 2)
        return mixed.contiguous().view(batch, steps, 8)

    return Net(forward, qkv=nn.Linear(8, 24)), (torch.randn(batch, steps, 8),)


@add_variants(
    "trained", "frozen", "with positions", code="zero-embedding", layer="emb", fragments=["10"]
)
def make_whole_table_zeroed(fixed, variant):
    def forward(net, ids):
        x = net.emb(ids) + (net.place(torch.arange(5)) if variant == "with positions" else 0)
        return net.out(x.sum(1))

    emb = nn.Embedding(10, 4).requires_grad_(variant != "frozen")
    emb.weight.data[0 if fixed else None] = 0
    layers = {"place": nn.Embedding(5, 4)} if variant == "with positions" else {}
    return Net(forward, emb=emb, out=nn.Linear(4, 2), **layers), (IDS,)


@add_variants(
    "plain",
    "two layers",
    "packed",
    "into a loss",
    "cell",
    code="cell-state-read",
    layer="lstm",
    fragments=["c_n"],
)
def make_cell_state_used_as_hidden_state(fixed, variant):
    def run_cell_loop(net, x):
        h = None
        for step in x.unbind(1):
            h = net.lstm(step, h)
        return net.out(h[0] if fixed else h[-1])

    def forward(net, x):
        if variant == "cell":
            return run_cell_loop(net, x)
        if variant == "packed":
            x = pack_padded_sequence(x, LENGTHS, True, False)
        _output, h = net.lstm(x)
        return net.out(h[0][-1] if fixed else h[-1])

    lstm = nn.LSTM(4, 6, 1 + (variant == "two layers"), batch_first=True)
    net = Net(forward, lstm=nn.LSTMCell(4, 6) if variant == "cell" else lstm, out=nn.Linear(6, 2))
    options = {"loss_fn": CROSS_ENTROPY, "target": LABELS} if variant == "into a loss" else {}
    return net, (torch.randn(3, 5, 4),), options


@add_variants(
    "features",
    "pooled picture",
    code="batch-norm-single-sample",
    layer="1",
    fragments=["drop_last", "eval()"],
)
def make_batch_norm_on_one_sample(fixed, variant):
    if variant == "features":
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), (torch.randn(1 + fixed, 3),)
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4))
    return model.train(not fixed), (torch.randn(1, 1, 3, 3),)


@add_variants(
    "softmax", "join", "loss", "target", code="squeeze-batch-axis", fragments=["squeeze()"]
)
def make_bare_squeeze_that_raises(fixed, variant):
    def apply_squeeze(x):
        return x.squeeze(1) if fixed else x.squeeze()

    def forward(net, x):
        h = net.fc(x)
        return {
            "softmax": lambda: apply_squeeze(h).log_softmax(1),
            "join": lambda: torch.cat([apply_squeeze(h), x[:, 0]], 1),
            "loss": lambda: apply_squeeze(h[:, :, 0]).sigmoid(),
            "target": lambda: h[:, 0],
        }[variant]()

    options = {
        "loss": {"loss_fn": nn.BCELoss(), "target": torch.ones(1)},
        "target": {
            "loss_fn": lambda output, y: F.cross_entropy(output, apply_squeeze(y)),
            "target": torch.tensor([[1]]),
        },
    }
    return Net(forward, fc=nn.Linear(3, 2)), (torch.randn(1, 1, 3),), options.get(variant, {})


@add_variants(
    {
        "dropout": "inplace=True",
        "dropout layer": "inplace=True",
        "times": "x = x * y",
        "assigned": "clone()",
        "method": "x.clamp(...)",
        "input of a layer": "x = x + y",
    },
    code="in-place-overwrite",
)
def make_overwritten_in_place(fixed, variant):
    def forward(net, x):
        first = net.a(x)
        h = first.relu().clone() if fixed else first.relu()
        if variant == "dropout":
            F.dropout(h, 0.5, net.training, inplace=True)
        elif variant == "dropout layer":
            net.drop(h)
        elif variant == "times":
            h *= 2
        elif variant == "assigned":
            h[:, 0] = 0
        elif variant == "method":
            h.clamp_(max=1)
        else:
            first += net.b(first.clone() if fixed else first)
            return first
        return net.b(h)

    layers = {"a": nn.Linear(3, 9), "b": nn.Linear(9, 9), "drop": nn.Dropout(inplace=True)}
    return Net(forward, **layers), (torch.randn(4, 3),)


@add_variants({"tuple": "output[0]", "dict": "output['scores']"}, code="multiple-outputs-in-loss")
def make_several_outputs_into_a_plain_loss(fixed, variant):
    def forward(net, x):
        state = net.gru(x)[1]
        scores = net.out(state[-1])
        return (scores, state) if variant == "tuple" else {"scores": scores, "state": state}

    def loss(output, y):
        return F.cross_entropy(
            output[0 if variant == "tuple" else "scores"] if fixed else output, y
        )

    net = Net(forward, gru=nn.GRU(3, 8, batch_first=True), out=nn.Linear(8, 5))
    return net, (torch.randn(3, 6, 3),), {"loss_fn": loss, "target": LABELS}


@add_variants(
    "embedding", "linear", "own code", code="loader-batch-as-input", fragments=["x, y = batch"]
)
def make_batch_as_a_loader_yields_it(fixed, variant):
    x = IDS if variant == "embedding" else torch.randn(3, 4)
    model = {
        "embedding": nn.Sequential(nn.Embedding(100, 8)),
        "linear": nn.Linear(4, 2),
        "own code": Net(lambda net, x: net.fc(x.view(3, -1)), fc=nn.Linear(4, 2)),
    }[variant]
    return model, (x if fixed else (tuple if variant == "embedding" else list)([x, LABELS]),)


@add_variants({"transpose": "`reshape`"}, code="non-contiguous-view")
def make_non_contiguous_view(fixed, variant):
    def forward(net, x):
        return x.mT.reshape(3, -1) if fixed else x.mT.view(3, -1)

    return Net(forward), (torch.randn(3, 4, 5),)


@add_variants("large", code="nan-root", fragments=["sqrt"])
def make_nan_gradient_by_weight_type(fixed, variant):
    def forward(net, x):
        return (net.fc(x) * (x > 0) + 100 * fixed).abs().sqrt()

    return Net(forward, fc=nn.Linear(400, 400)), (torch.randn(3, 400),)


@add_variants("loop", code="unused-layer", layer="layers.2")
def make_unused_last_layer(fixed, variant):
    def forward(net, x):
        for layer in net.layers[: 2 + fixed]:
            x = layer(x).tanh()
        return x

    layers = nn.ModuleList(nn.Linear(3, 3) for _each in range(3))
    return Net(forward, layers=layers), (torch.randn(4, 3),)


@add_variants({"last layer": "detach"}, code="graph-cut", layer="encode")
def make_detach_before_output(fixed, variant):
    def forward(net, x):
        code = net.encode(x).relu()
        return F.mse_loss(net.decode(code if fixed else code.detach()), x)

    return Net(forward, encode=nn.Linear(3, 9), decode=nn.Linear(9, 3)), (torch.randn(4, 3),)


@add_variants({"state": "squeeze(0)"}, code="squeeze-batch-axis")
def make_bare_squeeze_by_operand(fixed, variant):
    def forward(net, x):
        state = net.gru(x)[1]
        return net.out(state.squeeze(0) if fixed else state.squeeze())

    net = Net(forward, gru=nn.GRU(3, 4, batch_first=True), out=nn.Linear(4, 3))
    return net, (torch.randn(1, 5, 3),), {"loss_fn": CROSS_ENTROPY, "target": LABELS[:1]}


@add_variants({"ragged": "pad_sequence"}, code="unstacked-samples")
def make_samples_in_a_list(fixed, variant):
    return nn.Embedding(10, 4), (IDS if fixed else [IDS[0], IDS[1, :2]],)


@add_variants("pyramid", code="length-dependent-loop", layer="conv")
def make_convolution_reused_in_loop(fixed, variant):
    def forward(net, ids):
        h = net.emb(ids).mT
        while h.size(2) > 1:
            h = net.pool(net.conv(h).relu())
        return h[:, :, 0]

    layers = {"conv": nn.Conv1d(6, 6, 3, padding=1), "pool": nn.MaxPool1d(2, ceil_mode=True)}
    net = Net(forward, emb=nn.Embedding(10, 6, padding_idx=0), **layers)
    return net, (IDS,), {} if fixed else {"pad_id": 0}


@add_variants(
    "tagger", "last step", code="batch-first", layer="gru", fragments=["batch_first=True"]
)
def make_batch_first_forgotten_beside_labels(fixed, variant):
    def forward(net, ids):
        scores = net.out(net.gru(net.emb(ids))[0])
        return scores.mT if variant == "tagger" else scores[:, -1]

    layers = {"emb": nn.Embedding(10, 4), "gru": nn.GRU(4, 6, batch_first=fixed)}
    options = {"loss_fn": CROSS_ENTROPY, "target": IDS % 2 if variant == "tagger" else LABELS}
    return Net(forward, **layers, out=nn.Linear(6, 2)), (IDS,), options

"""Correct models for any batch size and sequence length, to test axes of equal size.

Model-written with `diagnose`. Each `make(b, t)` takes the batch size and the step count, and
returns (model, inputs) or (model, inputs, options).
"""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.diagnostics.real_code_cases import make_mlp
from tests.diagnostics.small_cases import Net
from tests.diagnostics.tutorial_models import compute_next_token_loss, make_class_targets

MODELS = {}
WORDS, WIDTH, HEADS = 20, 8, 2
PADDED = {"pad_id": 0}


def register_model(make):
    MODELS[make.__name__] = make
    return make


def make_token_ids(b, t):
    lengths = torch.randint(2, t + 1, (b, 1))
    lengths[-1], lengths[0] = 2, t
    return torch.randint(1, WORDS, (b, t)).masked_fill(torch.arange(t) >= lengths, 0)


def make_next_token_batch(b, t):
    ids = make_token_ids(b, t + 1)
    return (ids[:, :-1],), {"loss_fn": compute_next_token_loss, "target": ids[:, 1:], **PADDED}


def make_embedding_net(forward, **layers):
    return Net(forward, emb=nn.Embedding(WORDS, WIDTH), **layers)


def add_tied_head(net):
    net.out = nn.Linear(WIDTH, WORDS, bias=False)
    net.out.weight = net.emb.weight
    return net


def split_heads(x):
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


def merge_heads(x):
    return x.transpose(1, 2).flatten(2)


def make_causal_mask(t):
    return torch.ones(t, t, dtype=torch.bool).triu(1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = map(split_heads, self.qkv(x).chunk(3, -1))
        return self.mix(merge_heads(F.scaled_dot_product_attention(q, k, v, is_causal=True)))


# Language models


@register_model
def make_tied_characters(b, t):
    gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
    return add_tied_head(
        make_embedding_net(lambda net, x: net.out(net.gru(net.emb(x))[0]), gru=gru)
    ), *make_next_token_batch(b, t)


@register_model
def make_characters_in_one_column_with_their_state(b, t):
    def forward(net, ids, state):
        output, state = net.lstm(net.emb(ids), state)
        return net.out(output.reshape(-1, WIDTH)), state

    net = add_tied_head(
        make_embedding_net(forward, lstm=nn.LSTM(WIDTH, WIDTH, 2, batch_first=True))
    )
    return net, (make_token_ids(b, t), (torch.zeros(2, b, WIDTH), torch.zeros(2, b, WIDTH))), PADDED


@register_model
def make_attention_straight_into_the_head(b, t):
    layers = {"before": nn.Linear(WIDTH, WIDTH), "out": nn.Linear(WIDTH, WORDS)}
    net = make_embedding_net(
        lambda n, x: n.out(n.look(n.before(n.emb(x)))), look=Attention(), **layers
    )
    return net, *make_next_token_batch(b, t)


@register_model
def make_gpt_that_returns_its_cache_and_weights(b, t):
    def forward(net, ids, labels=None):
        x = net.emb(ids) + net.place.weight[: ids.size(1)]
        q, k, v = map(split_heads, net.qkv(net.norm(x)).chunk(3, -1))
        weights = (q @ k.mT).masked_fill(make_causal_mask(ids.size(1)), -math.inf).softmax(-1)
        scores = net.out(x + net.mix(merge_heads(weights @ v)))
        loss = F.cross_entropy(scores[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return {"loss": loss, "scores": scores, "cache": (k, v), "weights": weights}

    layers = {"qkv": nn.Linear(WIDTH, 3 * WIDTH), "mix": nn.Linear(WIDTH, WIDTH)}
    net = add_tied_head(
        make_embedding_net(
            forward, place=nn.Embedding(16, WIDTH), norm=nn.LayerNorm(WIDTH), **layers
        )
    )
    ids = make_token_ids(b, t)
    return net, (ids, ids.masked_fill(ids == 0, -100)), PADDED


@register_model
def make_folded_heads_that_return_their_weights(b, t):
    def forward(net, x):
        q, k, v = (split_heads(y).flatten(0, 1) for y in net.qkv(x).chunk(3, -1))
        weights = (q @ k.mT).softmax(-1)
        return merge_heads((weights @ v).unflatten(0, (-1, HEADS))), weights

    return Net(forward, qkv=nn.Linear(WIDTH, 3 * WIDTH)), (torch.randn(b, t, WIDTH),)


@register_model
def make_queries_that_share_one_key(b, t):
    def forward(net, x):
        q, k = net.q(x).view(len(x), -1, 4), net.k(x)
        return ((q @ k.mT).softmax(-1) @ k).view(x.shape)

    return Net(forward, q=nn.Linear(WIDTH, WIDTH), k=nn.Linear(WIDTH, 4)), (
        torch.randn(b, t, WIDTH),
    )


@register_model
def make_attention_along_the_rows_of_a_grid(b, t):
    def forward(net, x):
        return ((net.q(x) @ x.mT).softmax(-1) @ net.v(x)).flatten(2)

    return Net(forward, q=nn.Linear(3, 3), v=nn.Linear(3, 3)), (torch.randn(b, t, t, 3),)


@register_model
def make_encoder_and_decoder(b, t):
    def forward(net, source, target):
        masks = {"src_key_padding_mask": source == 0, "memory_key_padding_mask": source == 0}
        hidden = make_causal_mask(target.size(1))
        return net.out(net.both(net.emb(source), net.emb(target), tgt_mask=hidden, **masks))

    net = add_tied_head(
        make_embedding_net(forward, both=nn.Transformer(WIDTH, HEADS, 1, 1, 16, batch_first=True))
    )
    (target,), options = make_next_token_batch(b, t)
    return net, (make_token_ids(b, t), target), options


@register_model
def make_additive_mask_built_in_two_steps(b, t):
    def forward(net, ids):
        x, real = net.emb(ids), ids != 0
        added = real.float().masked_fill(~real, -1e9).masked_fill(real, 0.0)
        return ((x @ x.mT + added[:, None]).softmax(-1) @ x)[:, 0]

    return make_embedding_net(forward), (make_token_ids(b, t),), PADDED


@register_model
def make_pads_replaced_by_a_learned_vector(b, t):
    def forward(net, ids):
        real = (ids != 0).float().unsqueeze(-1)
        return net.emb(ids) * real + net.blank(torch.zeros_like(ids)) * (1 - real)

    return (
        make_embedding_net(forward, blank=nn.Embedding(1, WIDTH)),
        (make_token_ids(b, t),),
        PADDED,
    )


# Classifiers and taggers


@register_model
def make_pooled_by_attention_after_packing(b, t):
    def forward(net, ids, lengths):
        packed = pack_padded_sequence(net.emb(ids), lengths, True, False)
        h = pad_packed_sequence(net.lstm(packed)[0], True, total_length=ids.size(1))[0]
        weights = net.score(h).squeeze(-1).masked_fill(ids == 0, -math.inf).softmax(1)
        return net.out(torch.bmm(weights[:, None], h).squeeze(1))

    lstm, ids = nn.LSTM(WIDTH, 2, 2, batch_first=True, bidirectional=True), make_token_ids(b, t)
    net = make_embedding_net(forward, lstm=lstm, score=nn.Linear(4, 1), out=nn.Linear(4, 2))
    return net, (ids, (ids != 0).sum(1)), make_class_targets(b) | PADDED


@register_model
def make_encoder_that_is_time_major_inside(b, t):
    def forward(net, ids):
        return net.out(net.block(net.emb(ids.T), src_key_padding_mask=ids == 0)[0])

    block = nn.TransformerEncoderLayer(WIDTH, HEADS, 16)
    return (
        make_embedding_net(forward, block=block, out=nn.Linear(WIDTH, 2)),
        (make_token_ids(b, t),),
        make_class_targets(b) | PADDED,
    )


@register_model
def make_frames_through_a_convolution_then_a_gru(b, t):
    def forward(net, clips):
        each = net.conv(clips.flatten(0, 1)).relu().view(*clips.shape[:2], -1)
        return net.gru(each)[1][-1]

    layers = {"conv": nn.Conv2d(1, 2, 3), "gru": nn.GRU(8, 4, batch_first=True)}
    return Net(forward, **layers), (torch.randn(b, t, 1, 4, 4),)


@register_model
def make_scores_for_every_frame(b, t):
    def forward(net, clips):
        return net.out(net.conv(clips.flatten(0, 1)).relu().flatten(1))

    return Net(forward, conv=nn.Conv2d(1, 2, 3), out=nn.Linear(8, 2)), (torch.randn(b, t, 1, 4, 4),)


@register_model
def make_scores_for_every_pixel(b, t):
    net = Net(
        lambda net, x: net.conv(x).permute(0, 2, 3, 1).reshape(-1, 3), conv=nn.Conv2d(2, 3, 1)
    )
    return net, (torch.randn(b, 2, t, t),), make_class_targets(b * t * t)


@register_model
def make_two_views_through_one_encoder(b, t):
    net = Net(lambda net, x, y: net.body(torch.cat([x, y])), body=make_mlp(t, 9, 3))
    return net, (torch.randn(b, t), torch.randn(b, t))


@register_model
def make_ensemble_that_stacks_its_members(b, t):
    members = nn.ModuleList(make_mlp(t, 9, 3) for _each in range(4))
    net = Net(lambda net, x: torch.stack([m(x) for m in net.members]), members=members)
    return net, (torch.randn(b, t),)


@register_model
def make_cell_state_under_any_name(b, t):
    def forward(net, x):
        _, (_, memory) = net.lstm(x)
        return memory[-1]

    return Net(forward, lstm=nn.LSTM(3, 4, batch_first=True)), (torch.randn(b, t, 3),)


@register_model
def make_new_head_on_a_whole_network(b, t):
    return (
        nn.Sequential(make_mlp(t, 9, 12), nn.Linear(12, 2)),
        (torch.randn(b, t),),
        make_class_targets(b),
    )


@register_model
def make_condition_that_starts_from_zero(b, t):
    label = nn.Embedding.from_pretrained(torch.zeros(3, t), freeze=False)
    net = Net(lambda net, x, y: net.body(x + net.label(y)), body=make_mlp(t, 9, t), label=label)
    return net, (torch.randn(b, t), torch.randint(3, (b,)))


# Other batch layouts


@register_model
def make_unbatched_image(b, t):
    return nn.Conv2d(b, 3, 1), (torch.randn(b, t, t),)


@register_model
def make_few_shot_examples_with_queries(b, t):
    def forward(net, examples, queries):
        return -torch.cdist(net.body(queries), net.body(examples).view(3, 3, -1).mean(1))

    return Net(forward, body=make_mlp(t, 9, 4)), (torch.randn(9, t), torch.randn(b, t))


@register_model
def make_pairs_stacked_on_the_first_axis(b, t):
    return make_embedding_net(lambda net, x: (net.emb(x[0]) * net.emb(x[1])).sum(1)), (
        make_token_ids(2, t),
    )


@register_model
def make_list_with_a_result_for_each_sample(b, t):
    def forward(net, x):
        return [{"best": row.max(), "scores": row} for row in net.body(x)]

    return Net(forward, body=make_mlp(t, 9, 3)), (torch.randn(b, t),)


# Models with data-dependent control flow


@register_model
def make_bare_predictions_in_eval_mode(b, t):
    def forward(net, x):
        return net.body(x) if net.training else net.body(x).argmax(1)

    return Net(forward, body=make_mlp(t, 9, 3)).eval(), (torch.randn(b, t),)


@register_model
def make_mixture_with_unused_experts(b, t):
    def forward(net, x):
        rows = x.flatten(0, 1)
        share, chosen = net.gate(rows).softmax(-1).topk(1)
        result = torch.zeros_like(rows)
        for n, expert in enumerate(net.experts):
            if (mine := chosen[:, 0] == n).any():
                result[mine] += share[mine] * expert(rows[mine])
        return result.view(x.shape)

    experts = nn.ModuleList(nn.Linear(3, 3) for _each in range(12))
    return Net(forward, gate=nn.Linear(3, 12), experts=experts), (torch.randn(b, t, 3),)


@register_model
def make_one_head_for_each_task(b, t):
    heads = nn.ModuleDict({"mood": nn.Linear(t, 2), "topic": nn.Linear(t, 5)})
    return Net(lambda net, x, task: net.heads[task](x), heads=heads), (torch.randn(b, t), "mood")


@register_model
def make_layer_for_an_optional_input(b, t):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.side = nn.Linear(t, 2), nn.Linear(3, 2)

        def forward(self, x, extra=None):
            return self.main(x) if extra is None else self.main(x) + self.side(extra)

    return Model(), (torch.randn(b, t),)


# Custom losses and gradients


@register_model
def make_ranking_loss_on_every_pair(b, t):
    def loss(scores, y):
        return F.softplus((scores[:, None] - scores) * (y - y[:, None]).sign()).mean()

    net = Net(lambda net, x: net.body(x)[:, 0], body=make_mlp(t, 9, 1))
    return net, (torch.randn(b, t),), {"loss_fn": loss, "target": torch.randn(b)}


@register_model
def make_student_with_teacher(b, t):
    def forward(net, x):
        with torch.no_grad():
            expected = net.teacher(x)
        return F.mse_loss(net.pupil(x), expected)

    return Net(forward, pupil=make_mlp(t, 9, 3), teacher=make_mlp(t, 9, 3)), (torch.randn(b, t),)


@register_model
def make_distance_from_a_detached_target(b, t):
    layers = {"guess": make_mlp(t, 9, 3), "fixed": make_mlp(t, 9, 3)}
    net = Net(lambda net, x: (net.guess(x) - net.fixed(x).detach()).square(), **layers)
    return net, (torch.randn(b, t),)


@register_model
def make_gradient_taken_inside_forward(b, t):
    def forward(net, x):
        height = net.body(x).tanh()
        return height, torch.autograd.grad(height.sum(), x, create_graph=True)[0]

    return Net(forward, body=nn.Linear(t, 1)), (torch.randn(b, t, requires_grad=True),)


@register_model
def make_straight_through_quantizer(b, t):
    def forward(net, x):
        z = net.encode(x)
        code = net.book(torch.cdist(z, net.book.weight).argmin(1))
        return net.decode(z + (code - z).detach()), F.mse_loss(code, z.detach())

    layers = {"encode": make_mlp(t, 9, 3), "book": nn.Embedding(4, 3), "decode": make_mlp(3, 9, t)}
    return Net(forward, **layers), (torch.randn(b, t),)


@register_model
def make_speech_for_a_ctc_loss(b, t):
    def loss(scores, labels):
        return F.ctc_loss(scores, labels, [t] * b, [1] * b)

    net = Net(
        lambda net, x: net.out(net.gru(x)[0]).log_softmax(-1).transpose(0, 1),
        gru=nn.GRU(3, 4, batch_first=True),
        out=nn.Linear(4, 5),
    )
    return net, (torch.randn(b, t, 3),), {"loss_fn": loss, "target": torch.randint(1, 5, (b, 1))}

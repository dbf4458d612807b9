"""Correct models of the kinds that public tutorials teach. Model-written with `diagnose`.

None passes `batch_dim`, since a learner would not.
"""

import math
import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from tests.diagnostics.case import CaseRegistry
from tests.diagnostics.real_code_cases import make_mlp
from tests.diagnostics.small_cases import CROSS_ENTROPY, Net

CASES = CaseRegistry()
add_correct = CASES.add_correct
INTENTIONAL_PATTERNS = {}  # case name: (code of the expected report entry, fragments of its text)


def add_intentional(code, *fragments):
    def register(make):
        INTENTIONAL_PATTERNS[make.__name__] = code, fragments
        add_correct(make)

    return register


def make_padded_ids(lengths=(7, 12, 5, 9), pad=0):
    ids = torch.randint(2, 20, (len(lengths), max(lengths)))
    return ids.masked_fill(torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None], pad)


def make_class_targets(n, count=2):
    return {"loss_fn": CROSS_ENTROPY, "target": torch.randint(count, (n,))}


def compute_next_token_loss(scores, target):
    return F.cross_entropy(scores.flatten(0, -2), target.flatten(), ignore_index=0)


def make_ring_adjacency(n=6):
    eye = torch.eye(n)
    return (eye + eye.roll(1, 0) + eye.roll(-1, 0)) / 3


# Transformers


def make_small_gpt(steps, heads, width, fused=False):
    def forward(net, ids, targets):
        b, t = ids.shape
        x = net.token(ids) + net.place(torch.arange(t))
        q, k, v = (y.view(b, t, heads, -1).transpose(1, 2) for y in net.qkv(x).split(width, 2))
        if fused:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            scores = (q @ k.mT) * (1 / math.sqrt(k.size(-1)))
            scores = scores.masked_fill(torch.ones(t, t).tril() == 0, -math.inf)
            mixed = net.drop(scores.softmax(-1)) @ v
        x = x + net.mix(mixed.transpose(1, 2).contiguous().view(b, t, width))
        logits = net.head(net.norm(x + net.mlp(x))).view(b * t, -1)
        return logits, F.cross_entropy(logits, targets.view(-1))

    net = Net(
        forward,
        **{"token": nn.Embedding(20, width), "place": nn.Embedding(steps, width)},
        **{"qkv": nn.Linear(width, 3 * width), "mix": nn.Linear(width, width)},
        **{"mlp": make_mlp(width, 32, width), "norm": nn.LayerNorm(width), "drop": nn.Dropout(0.1)},
        head=nn.Linear(width, 20, bias=False),
    )
    net.head.weight = net.token.weight
    nn.init.zeros_(net.place.weight)
    text = torch.randint(20, (4, steps + 1))
    return net, (text[:, :-1].contiguous(), text[:, 1:].contiguous())


@add_correct
def make_gpt():
    return make_small_gpt(7, 2, 12)


@add_correct
def make_gpt_where_every_size_is_four():
    return make_small_gpt(4, 4, 16)


@add_correct
def make_gpt_with_fused_attention():
    return make_small_gpt(6, 3, 18, fused=True)


@add_correct
def make_vision_transformer():
    def forward(net, pictures):
        x = net.patches(pictures).flatten(2).transpose(1, 2)
        x = torch.cat([net.first.expand(len(x), -1, -1), x], 1)
        q, k, v = net.qkv(x).reshape(len(x), 5, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = ((q * 0.5) @ k.mT).softmax(-1) @ v
        return net.head((x + mixed.transpose(1, 2).reshape(x.shape))[:, 0])

    layers = {"patches": nn.Conv2d(3, 8, 4, 4), "qkv": nn.Linear(8, 24), "head": nn.Linear(8, 2)}
    first = nn.Parameter(torch.zeros(1, 1, 8))
    return Net(forward, **layers, first=first), (torch.randn(5, 3, 8, 8),), make_class_targets(5)


@add_correct
def make_heads_folded_into_the_batch():
    def forward(net, x):
        b, t, _width = x.shape
        q, k, v = (
            y.reshape(b, t, 2, -1).permute(0, 2, 1, 3).reshape(b * 2, t, -1)
            for y in net.qkv(x).chunk(3, -1)
        )
        mixed = torch.bmm(torch.bmm(q, k.mT).softmax(-1), v)
        return mixed.reshape(b, 2, t, -1).permute(0, 2, 1, 3).reshape(b, t, -1)

    return Net(forward, qkv=nn.Linear(8, 24)), (torch.randn(3, 4, 8),)


@add_correct
def make_heads_by_einsum():
    def forward(net, x):
        q, k, v = (y.reshape(3, 5, 2, 4) for y in net.qkv(x).chunk(3, -1))
        weights = torch.einsum("nqhd,nkhd->nhqk", q, k).softmax(3)
        return torch.einsum("nhql,nlhd->nqhd", weights, v).reshape(3, 5, 8)

    return Net(forward, qkv=nn.Linear(8, 24)), (torch.randn(3, 5, 8),)


@add_correct
def make_attention_over_features():
    def forward(net, x):
        q, k, v = net.qkv(x).reshape(3, 5, 3, 2, 4).permute(2, 0, 3, 4, 1)
        return ((q @ k.mT).softmax(-1) @ v).permute(0, 3, 1, 2).reshape(3, 5, 8)

    return Net(forward, qkv=nn.Linear(8, 24)), (torch.randn(3, 5, 8),)


@add_correct
def make_mask_made_with_vmap():
    def forward(net, x):
        at = torch.arange(x.size(1))
        mask = torch.vmap(lambda i: torch.vmap(lambda j: j <= i)(at))(at)
        return F.scaled_dot_product_attention(net.fc(x), x, x, attn_mask=mask)

    return Net(forward, fc=nn.Linear(4, 4)), (torch.randn(3, 5, 4),)


@add_correct
def make_bert_with_segments_and_masked_words():
    def forward(net, ids, segments, labels):
        x = net.token(ids) + net.segment(segments)
        scores = net.out(net.block(x, src_key_padding_mask=ids == 0))
        return F.cross_entropy(scores.view(-1, 20), labels.view(-1)), scores

    ids = make_padded_ids()
    segments = ((torch.arange(12) >= 3) & (ids != 0)).long()
    labels = ids.masked_fill((torch.rand(4, 12) > 0.3) | (ids == 0), -100)
    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    layers = {"token": nn.Embedding(20, 8), "segment": nn.Embedding(2, 8), "out": nn.Linear(8, 20)}
    nn.init.zeros_(layers["segment"].weight)
    return Net(forward, **layers, block=block), (ids, segments, labels), {"pad_id": 0}


@add_correct
def make_pooling_at_the_masked_words():
    def forward(net, ids):
        return net.out((net.gru(net.emb(ids))[0] * (ids == 1)[..., None]).sum(1))

    ids = make_padded_ids([6] * 4).scatter(1, torch.tensor([[1], [5], [2], [0]]), 1)
    layers = {"emb": nn.Embedding(20, 4), "gru": nn.GRU(4, 6, batch_first=True)}
    return Net(forward, **layers, out=nn.Linear(6, 2)), (ids,)


@add_correct
def make_start_token_is_the_pad_id():
    def forward(net, ids):
        return net.out(torch.tanh(net.token(ids) + net.place(torch.arange(ids.size(1)))))

    layers = {"token": nn.Embedding(20, 8), "place": nn.Embedding(13, 8), "out": nn.Linear(8, 20)}
    return Net(forward, **layers), (F.pad(make_padded_ids(), (1, 0)),), {"pad_id": 0}


@add_correct
def make_positions_beside_the_ids():
    def forward(net, ids, positions):
        real = (ids != 0).unsqueeze(2)
        return net.out(((net.token(ids) + net.place(positions)) * real).sum(1) / real.sum(1))

    layers = {"token": nn.Embedding(20, 8), "place": nn.Embedding(12, 8), "out": nn.Linear(8, 2)}
    return (
        Net(forward, **layers),
        (make_padded_ids((7, 12, 1, 9)), torch.arange(12).repeat(4, 1)),
        {"pad_id": 0},
    )


@add_correct
def make_first_pad_is_the_end_token():
    def forward(net, ids, labels):
        scores = net.out(net.gru(net.emb(ids))[0])
        return F.cross_entropy(scores[:, :-1].flatten(0, 1), labels[:, 1:].flatten()), scores

    ids = make_padded_ids()
    labels = ids.masked_fill((ids == 0) & (ids.roll(1, 1) == 0), -100)
    layers = {"emb": nn.Embedding(20, 4), "gru": nn.GRU(4, 6, batch_first=True)}
    return Net(forward, **layers, out=nn.Linear(6, 20)), (ids, labels), {"pad_id": 0}


@add_correct
def make_bigram_table_from_zero():
    model = nn.Embedding.from_pretrained(torch.zeros(20, 20), freeze=False)
    return (
        model,
        (make_padded_ids(),),
        {"loss_fn": compute_next_token_loss, "target": make_padded_ids()},
    )


@add_intentional("pairwise-comparison")
def make_self_attention_on_one_sentence():
    def forward(net, x):
        return (net.q(x) @ net.k(x).T).softmax(-1) @ x

    return Net(forward, q=nn.Linear(3, 2), k=nn.Linear(3, 2)), (torch.randn(6, 3),)


# Time-major models whose batch axis can be inferred from the data


def make_time_major_net(forward, **layers):
    return Net(forward, emb=nn.Embedding(20, 6), out=nn.Linear(6, 2), **layers)


@add_intentional("forward-time-major")
def make_averaged_words_with_labels():
    net = make_time_major_net(lambda net, ids: net.out(net.emb(ids).mean(0)))
    return net, (torch.randint(20, (9, 4)),), make_class_targets(4)


@add_intentional("forward-time-major")
def make_sentiment_lstm_with_lengths():
    def forward(net, ids, lengths):
        packed = pack_padded_sequence(net.emb(ids), lengths, enforce_sorted=False)
        return net.out(net.lstm(packed)[1][0][-1])

    return (
        make_time_major_net(forward, lstm=nn.LSTM(6, 6)),
        (make_padded_ids().T, [7, 12, 5, 9]),
        {"pad_id": 0},
    )


@add_intentional("forward-time-major")
def make_tagger_whose_columns_are_padded():
    net = make_time_major_net(lambda net, ids: net.out(net.gru(net.emb(ids))[0]), gru=nn.GRU(6, 6))
    return net, (make_padded_ids(pad=1).T,)


@add_intentional("forward-time-major")
def make_word_model_with_its_state():
    def forward(net, ids, state):
        output, state = net.gru(net.emb(ids), state)
        return net.out(output).view(-1, 2), state

    return make_time_major_net(forward, gru=nn.GRU(6, 6, 2)), (
        make_padded_ids([5] * 7),
        torch.zeros(2, 5, 6),
    )


@add_intentional("forward-time-major")
def make_transformer_with_a_shifted_target():
    def forward(net, ids):
        mask = nn.Transformer.generate_square_subsequent_mask(len(ids))
        return net.out(net.block(net.emb(ids), mask))

    block, text = nn.TransformerEncoderLayer(6, 2, 8), make_padded_ids([4] * 8)
    net = Net(forward, emb=nn.Embedding(20, 6), block=block, out=nn.Linear(6, 20))
    return net, (text[:-1],), {"loss_fn": compute_next_token_loss, "target": text[1:].flatten()}


@add_intentional("forward-time-major")
def make_one_name_letter_by_letter():
    def forward(net, letters):
        return net.out(net.rnn(letters)[1][0])

    net = Net(forward, rnn=nn.RNN(9, 6), out=nn.Linear(6, 2))
    return net, (torch.eye(9)[[3, 1, 4, 1, 5], None],), make_class_targets(1)


@add_intentional("random-control-flow")
def make_translator_with_random_teacher_forcing():
    def forward(net, source, target):
        states, h = net.encoder(net.emb(source))
        word, scores = target[0], []
        for t in range(1, len(target)):
            weights = net.energy(torch.tanh(states + h)).softmax(0)
            seen = torch.cat([net.emb(word), (weights * states).sum(0)], 1)
            output, h = net.decoder(seen[None], h)
            scores.append(net.out(output[0]))
            word = target[t] if random.random() < 0.5 else scores[-1].argmax(1)
        return torch.stack(scores)

    layers = {"encoder": nn.GRU(6, 6), "decoder": nn.GRU(12, 6), "energy": nn.Linear(6, 1)}
    net = Net(forward, **layers, emb=nn.Embedding(20, 6), out=nn.Linear(6, 20))
    return net, (make_padded_ids([3] * 7), make_padded_ids([3] * 9))


@add_intentional("single-sample-target")
def make_unbatched_time_series():
    net = Net(lambda net, x: net.out(net.lstm(x)[0][-1]), lstm=nn.LSTM(3, 6), out=nn.Linear(6, 1))
    return net, (torch.randn(12, 3),), {"loss_fn": F.mse_loss, "target": torch.ones(1)}


# Recurrent layers and time series


@add_correct
def make_forecaster_with_a_state_made_in_forward():
    def forward(net, x):
        state = [torch.zeros(2, len(x), 6).requires_grad_().detach() for _each in "hc"]
        return net.out(net.lstm(x, state)[0][:, -1])

    net = Net(forward, lstm=nn.LSTM(1, 6, 2, batch_first=True), out=nn.Linear(6, 1))
    return net, (torch.randn(5, 8, 1),), {"loss_fn": F.mse_loss, "target": torch.randn(5, 1)}


@add_correct
def make_cell_state_read_on_purpose():
    def forward(net, x):
        _, (_, cell) = net.lstm(x)
        return cell[-1]

    return Net(forward, lstm=nn.LSTM(3, 6, batch_first=True)), (torch.randn(4, 5, 3),)


@add_correct
def make_temporal_convolution_with_weight_norm():
    old = nn.utils.weight_norm(nn.Conv1d(2, 6, 3))
    new = parametrizations.weight_norm(nn.Conv1d(6, 6, 3, dilation=2))
    model = nn.Sequential(old, nn.ReLU(), new, nn.ReLU(), nn.Flatten(), nn.Linear(24, 2))
    return model, (torch.randn(4, 2, 10),), make_class_targets(4)


# Models that sample


def make_autoencoder(draw):
    def forward(net, x):
        centre, log_var = net.encode(x).chunk(2, dim=1)
        return net.decode(draw(centre, (log_var / 2).exp())), centre, log_var

    return Net(forward, encode=make_mlp(8, 10, 4), decode=make_mlp(2, 10, 8)), (torch.rand(4, 8),)


@add_intentional("sampling")
def make_variational_autoencoder():
    return make_autoencoder(lambda centre, spread: centre + spread * torch.randn_like(centre))


@add_intentional("sampling")
def make_variational_autoencoder_with_a_distribution():
    return make_autoencoder(
        lambda centre, spread: torch.distributions.Normal(centre, spread).rsample()
    )


@add_intentional("sampling")
def make_gumbel_autoencoder():
    return make_autoencoder(lambda centre, spread: F.gumbel_softmax(centre * spread))


@add_intentional("sampling")
def make_diffusion_that_draws_its_own_noise():
    def forward(net, x):
        noise = torch.randn_like(x)
        return F.mse_loss(net.body(x + 0.3 * noise), noise)

    return Net(forward, body=make_mlp(3, 9, 3)), (torch.randn(4, 3),)


@add_intentional("sampling")
def make_conditional_generator():
    def forward(net, labels):
        return net.body(torch.cat([net.emb(labels), torch.randn(len(labels), 4)], 1)).tanh()

    return Net(forward, emb=nn.Embedding(3, 2), body=make_mlp(6, 9, 5)), (torch.tensor([0, 2, 1]),)


@add_intentional("sampling")
def make_policy_that_picks_its_action():
    def forward(net, state):
        choices = torch.distributions.Categorical(logits=net.actor(state))
        action = choices.sample()
        return action, choices.log_prob(action), net.critic(state)

    return Net(forward, actor=make_mlp(4, 9, 6), critic=make_mlp(4, 9, 1)), (torch.randn(7, 4),)


@add_intentional("sampling")
def make_noisy_weights():
    def forward(net, x):
        return x @ (net.mean + net.spread * torch.randn(3, 2))

    weights = {name: nn.Parameter(torch.rand(3, 2)) for name in ("mean", "spread")}
    return Net(forward, **weights), (torch.randn(4, 3),)


# Images and reinforcement learning


@add_correct
def make_generator_with_batch_norm():
    layers = (
        nn.ConvTranspose2d(5, 8, 4),
        nn.BatchNorm2d(8),
        nn.ReLU(True),
        nn.ConvTranspose2d(8, 1, 4),
    )
    return nn.Sequential(*layers, nn.Tanh()), (torch.randn(4, 5, 1, 1),)


@add_correct
def make_discriminator():
    layers = nn.Conv2d(1, 4, 3), nn.LeakyReLU(0.2, True), nn.Conv2d(4, 1, 4), nn.Sigmoid()
    net = Net(lambda net, x: net.body(x).view(-1), body=nn.Sequential(*layers))
    return net, (torch.randn(4, 1, 6, 6),), {"loss_fn": nn.BCELoss(), "target": torch.ones(4)}


@add_correct
def make_residual_block_that_works_in_place():
    def forward(net, x):
        h = net.norm(net.conv(x))
        h += x
        return net.out(F.relu(h, inplace=True).mean((2, 3)))

    layers = {"conv": nn.Conv2d(3, 3, 3, padding=1), "norm": nn.BatchNorm2d(3)}
    return (
        Net(forward, **layers, out=nn.Linear(3, 2)),
        (torch.randn(4, 3, 6, 6),),
        make_class_targets(4),
    )


@add_correct
def make_lazy_batch_norm():
    layers = nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.ReLU(), nn.Flatten(), nn.LazyLinear(2)
    return nn.Sequential(*layers), (torch.randn(4, 1, 6, 6),), make_class_targets(4)


@add_correct
def make_duelling_heads():
    def forward(net, state):
        advantage = net.advantage(state)
        return net.value(state) + advantage - advantage.mean(1, keepdim=True)

    return Net(forward, advantage=make_mlp(4, 9, 3), value=make_mlp(4, 9, 1)), (torch.randn(6, 4),)


@add_intentional("unused-in-this-run", "`value`")
def make_critic_in_separate_method():
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.actor, self.critic = make_mlp(4, 9, 2), make_mlp(4, 9, 1)

        def forward(self, state):
            return self.actor(state)

        def value(self, state):
            return self.critic(state)

    return Agent(), (torch.randn(6, 4),)


@add_correct
def make_gradient_reversal_and_a_checkpoint():
    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.view_as(x))
        backward = staticmethod(lambda context, gradient: -gradient)

    def forward(net, x):
        h = checkpoint(net.body, x, use_reentrant=False).relu()
        return net.label(h), net.domain(Reverse.apply(h))

    layers = {"body": make_mlp(3, 9, 9), "label": nn.Linear(9, 2), "domain": nn.Linear(9, 2)}
    return Net(forward, **layers), (torch.randn(4, 3),)


@add_intentional("pairwise-comparison")
def make_two_towers_that_score_every_pair():
    def forward(net, a, b):
        return net.left(a) @ net.right(b).T

    options = {"loss_fn": CROSS_ENTROPY, "target": torch.arange(4)}
    net = Net(forward, left=make_mlp(3, 9, 5), right=make_mlp(2, 9, 5))
    return net, (torch.randn(4, 3), torch.randn(4, 2)), options


# Graphs, embeddings and manually created weights


def make_graph_net(adjacency):
    net = Net(lambda net, nodes, adjacency: torch.mm(adjacency, net.fc(nodes)), fc=nn.Linear(5, 3))
    return net, (torch.randn(6, 5), adjacency)


@add_intentional("graph-nodes")
def make_graph_convolution():
    return make_graph_net(make_ring_adjacency())


@add_intentional("graph-nodes")
def make_sparse_adjacency():
    return make_graph_net(make_ring_adjacency().to_sparse())


@add_intentional("graph-nodes")
def make_csr_adjacency():
    return make_graph_net(make_ring_adjacency().to_sparse_csr())


@add_intentional("graph-nodes")
def make_adjacency_stored_in_model():
    net = Net(lambda net, x: net.links @ net.fc(x), fc=nn.Linear(5, 3), links=make_ring_adjacency())
    return net, (torch.randn(6, 5),), make_class_targets(6)


@add_intentional("graph-nodes")
def make_graph_attention():
    def forward(net, nodes, links):
        scores = torch.tanh(net.receiver(nodes) + net.sender(nodes).T)
        return scores.masked_fill(links == 0, -1e9).softmax(1) @ net.fc(nodes)

    layers = {"fc": nn.Linear(5, 3), "sender": nn.Linear(5, 1), "receiver": nn.Linear(5, 1)}
    return Net(forward, **layers), (torch.randn(6, 5), make_ring_adjacency())


@add_intentional("graph-nodes")
def make_edge_list_message_passing():
    def forward(net, nodes, edges):
        h = net.fc(nodes)
        return torch.zeros_like(h).index_add(0, edges[1], h[edges[0]])

    return Net(forward, fc=nn.Linear(5, 3)), (torch.randn(6, 5), make_ring_adjacency().nonzero().T)


@add_correct
def make_sparse_factors_with_biases_from_zero():
    def forward(net, users, items):
        return (net.user(users) * net.item(items)).sum(1) + net.bias(users).squeeze(1)

    tables = {name: nn.Embedding(9, 4, sparse=True) for name in ("user", "item")}
    bias = nn.Embedding.from_pretrained(torch.zeros(9, 1), freeze=False)
    options = {"loss_fn": F.mse_loss, "target": torch.rand(5)}
    return Net(forward, **tables, bias=bias), (torch.arange(5), torch.arange(5) + 2), options


@add_correct
def make_bag_of_words_with_offsets():
    layers = {"bag": nn.EmbeddingBag(20, 4, sparse=True), "out": nn.Linear(4, 2)}
    net = Net(lambda net, ids, offsets: net.out(net.bag(ids, offsets)), **layers)
    return net, (torch.randint(20, (11,)), torch.tensor([0, 4, 6])), make_class_targets(3)


@add_intentional("weights-passed-by-name")
def make_weights_passed_directly_to_optimizer():
    weights = {"slope": torch.randn(3, 1), "offset": torch.zeros(1)}
    weights = {name: weight.requires_grad_() for name, weight in weights.items()}
    net = Net(lambda net, x: x @ net.slope + net.offset, **weights)
    return net, (torch.randn(4, 3),), {"loss_fn": F.mse_loss, "target": torch.randn(4, 1)}

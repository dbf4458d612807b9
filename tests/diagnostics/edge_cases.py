"""40 edge-case faults and 35 correct models, model-written without access to `diagnose`'s code."""

import copy
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from tests.diagnostics.case import CaseRegistry

CASES = CaseRegistry()
add_faulty, add_correct = CASES.add_faulty, CASES.add_correct


def make_token_ids(lengths, vocab, pad=0, width=None, left=False, time_major=False):
    """Random words (ids 4 to vocab - 2), padded to width or to the longest row."""
    width, rows = width or max(lengths), []
    for n in lengths:
        words, fill = torch.randint(4, vocab - 1, (n,)).tolist(), [pad] * (width - n)
        rows.append(fill + words if left else words + fill)
    ids = torch.tensor(rows)
    return ids.t().contiguous() if time_major else ids


def compute_masked_mean(h, token_mask, dim=1):
    weight = token_mask.unsqueeze(-1).to(h.dtype)
    return (h * weight).sum(dim) / weight.sum(dim).clamp(min=1)


def make_causal_mask(n):
    return torch.ones(n, n, dtype=torch.bool).triu(1)


@add_faulty("top.mlp.hidden", "singleton-axes", ["(2, 18, 1, 1)", "flatten"])
def make_global_pool_leaves_two_unit_axes(fixed):
    """Global pooling gives (2, 18, 1, 1), which is not flattened before the Linear."""

    class Top(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = nn.AdaptiveAvgPool2d(1)
            self.mlp = nn.Sequential(
                OrderedDict(hidden=nn.Linear(18, 18), act=nn.ReLU(), out=nn.Linear(18, 2))
            )

        def forward(self, maps):
            pooled = self.pool(maps)
            if fixed:
                pooled = pooled.flatten(1)
            return self.mlp(pooled)

    class LeafNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 18, 3), nn.BatchNorm2d(18), nn.ReLU())
            self.top = Top()

        def forward(self, img):
            return {"logits": self.top(self.stem(img))}

    return LeafNet(), (torch.randn(2, 3, 10, 10),), {}


@add_faulty("rhythm", "convolution-output-size", ["184", "200"])
def make_convolutions_assumed_to_keep_length(fixed):
    """Unpadded convolutions shorten the signal, so 184 features arrive where 200 were planned."""

    class ECGNet(nn.Module):
        def __init__(self, n_samples):
            super().__init__()
            self.c1, self.c2 = nn.Conv1d(1, 4, 5), nn.Conv1d(4, 8, 3)
            self.rhythm = nn.Linear(184 if fixed else 8 * (n_samples // 4), 5)

        def forward(self, beat):
            beat = F.max_pool1d(F.relu(self.c1(beat)), 2)
            beat = F.max_pool1d(F.relu(self.c2(beat)), 2)
            return self.rhythm(beat.view(beat.size(0), -1))

    return ECGNet(100).eval(), (torch.zeros(1, 1, 100),), {}


@add_faulty("hidden", "batch-axis-missing", ["unsqueeze"])
def make_one_context_window_without_batch_axis(fixed):
    """One window of five ids has no batch axis, so its words are taken for five samples."""

    class NGram(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(27, 12)
            self.flat = nn.Flatten()
            self.hidden = nn.Linear(5 * 12, 33)
            self.next_letter = nn.Linear(33, 27)

        def forward(self, window):
            return self.next_letter(self.hidden(self.flat(self.table(window))).tanh())

    window = torch.tensor([5, 13, 13, 1, 20])
    return NGram().eval(), (window[None] if fixed else window,), {}


@add_faulty("0", "transposed-input", ["11", "30", "transpose("])
def make_examples_stored_in_columns(fixed):
    """The table has one column for each of 30 examples, and a Linear wants one row for each."""
    model = nn.Sequential(nn.Linear(11, 11), nn.Tanh(), nn.Linear(11, 1))
    table = torch.randn(11, 30)
    return model, (table.t() if fixed else table,), {}


class Block(nn.Module):
    """A pre-norm Transformer block around the given feed-forward part."""

    def __init__(self, width, ff):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.MultiheadAttention(width, 2, batch_first=True)
        self.ff = ff

    def forward(self, x):
        h = self.norm1(x)
        x = x + self.attn(h, h, h, need_weights=False)[0]
        return x + self.ff(self.norm2(x))


@add_faulty("body.0.ff.2", "sizes-swapped", ["16", "44", "Linear(44, 16)"])
def make_second_feed_forward_layer_sizes_swapped(fixed):
    """The layer that should narrow 44 to 16 has its two sizes the other way round."""

    class Net(nn.Module):
        def __init__(self, d_model=16, d_ff=44):
            super().__init__()
            narrow = nn.Linear(d_ff, d_model) if fixed else nn.Linear(d_model, d_ff)
            ff = nn.Sequential(nn.Linear(d_model, d_ff), nn.GELU(), narrow)
            self.body = nn.Sequential(Block(d_model, ff), nn.LayerNorm(d_model))
            self.out = nn.Linear(d_model, 3)

        def forward(self, x):
            return self.out(self.body(x).mean(1))

    return Net(), (torch.randn(3, 3, 16),), {}


@add_faulty("speaker.to_word", "layer-size-mismatch", ["26", "13"])
def make_output_layer_sized_by_embedding(fixed):
    """The cell gives 26 features and the output layer takes 13; nothing here is bidirectional."""

    class Speaker(nn.Module):
        def __init__(self, vocab, emb, hid):
            super().__init__()
            self.emb = nn.Embedding(vocab, emb)
            self.cell = nn.GRUCell(emb, hid)
            self.to_word = nn.Linear(hid if fixed else emb, vocab)

        def forward(self, words, h):
            scores = []
            for word in words:
                h = self.cell(self.emb(word), h)
                scores.append(self.to_word(h))
            return torch.stack(scores)

    class Translator(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(40, 13)
            self.listener = nn.GRU(13, 26)
            self.speaker = Speaker(37, 13, 26)

        def forward(self, src, trg):
            return self.speaker(trg, self.listener(self.emb(src))[1][0])

    args = torch.randint(0, 40, (7, 2)), torch.randint(0, 37, (5, 2))
    return Translator(), args, {"batch_dim": 1}


@add_faulty("tags", "bidirectional-width", ["28", "14"])
def make_tagger_made_bidirectional(fixed):
    """bidirectional=True gives 28 features at each step, and the tag layer still takes 14."""

    class Tagger(nn.Module):
        def __init__(self, size=14):
            super().__init__()
            self.emb = nn.Embedding(50, size, padding_idx=1)
            self.rnn = nn.GRU(size, size, num_layers=2, bidirectional=True)
            self.drop = nn.Dropout(0.3)
            self.tags = nn.Linear(2 * size if fixed else size, 9)

        def forward(self, words, lengths):
            packed = pack_padded_sequence(self.emb(words), lengths)
            states, _ = pad_packed_sequence(self.rnn(packed)[0], total_length=len(words))
            return self.tags(self.drop(states))

    lengths = [6, 5, 3]
    words = make_token_ids(lengths, 50, pad=1, time_major=True)
    return Tagger(), (words, lengths), {"pad_id": 1, "batch_dim": 1}


@add_faulty("reader", "dtype-mismatch", ["int64", "float", "spelling"])
def make_one_hot_layer_gives_integers(fixed):
    """The submodule spelling returns F.one_hot's int64, and the LSTM's weights are float32."""

    class OneHot(nn.Module):
        def forward(self, letters):
            hot = F.one_hot(letters, 26)
            return hot.float() if fixed else hot

    class Surnames(nn.Module):
        def __init__(self):
            super().__init__()
            self.spelling = OneHot()
            self.reader = nn.LSTM(26, 26)
            self.country = nn.Linear(26, 7)

        def forward(self, letters):
            steps = self.spelling(letters).transpose(0, 1)
            return self.country(self.reader(steps)[0][-1])

    return Surnames(), (torch.randint(0, 26, (1, 8)),), {}


@add_faulty("decoder.words", "id-out-of-range", ["46", "47"])
def make_target_table_sized_by_source_vocabulary(fixed):
    """The decoder's table has the source's 35 rows, and target id 46 needs 47."""

    class Side(nn.Module):
        def __init__(self, vocab):
            super().__init__()
            self.words = nn.Embedding(vocab, 10)
            self.rnn = nn.GRU(10, 15, batch_first=True)

        def forward(self, ids, h=None):
            return self.rnn(self.words(ids), h)

    class Seq2Seq(nn.Module):
        def __init__(self, n_src, n_trg):
            super().__init__()
            self.encoder, self.decoder = Side(n_src), Side(n_trg if fixed else n_src)
            self.generator = nn.Linear(15, n_trg)

        def forward(self, src, trg):
            return self.generator(self.decoder(trg, self.encoder(src)[1])[0])

    src = torch.tensor([[4, 34, 9, 17], [21, 6, 30, 12]])
    trg = torch.tensor([[2, 19, 8, 25], [2, 31, 46, 5]])
    return Seq2Seq(35, 47), (src, trg), {}


@add_faulty("decoder", "state-layer-count", ["(3, 2, 12)", "num_layers"])
def make_two_layer_state_into_three_layer_decoder(fixed):
    """The encoder's state has two layers and the decoder has three; the batch is also two."""

    class Forecaster(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.LSTM(5, 12, num_layers=2, batch_first=True)
            self.decoder = nn.LSTM(4, 12, num_layers=2 if fixed else 3, batch_first=True)
            self.load = nn.Linear(12, 1)

        def forward(self, past, calendar):
            _, state = self.encoder(past)
            return self.load(self.decoder(calendar, state)[0])

    return Forecaster(), (torch.randn(2, 9, 5), torch.randn(2, 6, 4)), {}


@add_faulty("rnn", "state-batch-size", ["17"])
def make_batch_size_read_from_time_axis(fixed):
    """The data is time-major, so size(0) is the 17 steps and not the batch of one."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.RNN(8, 8)
            self.fc = nn.Linear(8, 3)

        def forward(self, x):
            h0 = torch.zeros(1, x.size(1 if fixed else 0), 8)
            return self.fc(self.rnn(x, h0)[1][0])

    return Net(), (torch.ones(17, 1, 8),), {"batch_dim": 1}


@add_faulty("writer", "state-width", ["24", "19", "hidden_size"])
def make_image_code_wider_than_cell_state(fixed):
    """A picture code of width 24 is the first state of a cell whose hidden_size is 19."""

    class Captioner(nn.Module):
        def __init__(self):
            super().__init__()
            self.see = nn.Sequential(nn.Linear(40, 19 if fixed else 24), nn.Tanh())
            self.emb = nn.Embedding(33, 24)
            self.writer = nn.GRUCell(24, 19)
            self.word = nn.Linear(19, 33)

        def forward(self, picture, caption):
            h, out = self.see(picture), []
            for t in range(caption.size(1)):
                h = self.writer(self.emb(caption[:, t]), h)
                out.append(self.word(h))
            return torch.stack(out, 1)

    return Captioner(), (torch.randn(4, 40), torch.randint(0, 33, (4, 4))), {}


@add_faulty("cells.1", "rnn-input-size", ["input_size", "21", "6"])
def make_upper_cell_has_the_lower_cells_input_size(fixed):
    """Both stacked cells have input_size 6, but the upper one reads the lower one's 21."""

    class Stacked(nn.Module):
        def __init__(self, n_in=6, hid=21):
            super().__init__()
            self.cells = nn.ModuleList(
                nn.LSTMCell(hid if fixed and i else n_in, hid) for i in range(2)
            )
            self.out = nn.Linear(hid, 2)

        def forward(self, series):
            states = [None, None]
            for x in series.unbind(1):
                for i, cell in enumerate(self.cells):
                    states[i] = cell(x, states[i])
                    x = states[i][0]
            return self.out(x)

    return Stacked(), (torch.zeros(6, 6, 6),), {}


@add_faulty("step", "lstm-state-not-pair", ["tuple"])
def make_lstm_cell_given_only_h(fixed):
    """The LSTMCell gets h alone; with a batch of two, that tensor even unpacks like a pair."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.GRU(3, 14)
            self.step = nn.LSTMCell(3, 14)
            self.emit = nn.Linear(14, 3)

        def forward(self, track):
            h = self.encoder(track)[1][0]
            state = (h, torch.zeros_like(h)) if fixed else h
            point, path = track[-1], []
            for _ in range(4):
                state = self.step(point, state)
                point = self.emit(state[0])
                path.append(point)
            return torch.stack(path)

    return Net(), (torch.randn(7, 2, 3),), {"batch_dim": 1}


class Sentence(nn.Module):
    def __init__(self, pad=0, batch_first=True, enforce_sorted=False):
        super().__init__()
        self.batch_first, self.enforce_sorted = batch_first, enforce_sorted
        self.emb = nn.Embedding(60, 10, padding_idx=pad)
        self.gru = nn.GRU(10, 10, batch_first=batch_first)

    def forward(self, ids, lengths):
        packed = pack_padded_sequence(self.emb(ids), lengths, self.batch_first, self.enforce_sorted)
        return self.gru(packed)[1][-1]


class SentencePair(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.sentence = Sentence(**settings)
        self.verdict = nn.Linear(30, 3)

    def forward(self, a, a_lengths, b, b_lengths):
        u, v = self.sentence(a, a_lengths), self.sentence(b, b_lengths)
        return self.verdict(torch.cat([u, v, u * v], 1))


@add_faulty("sentence", "unsorted-lengths", ["enforce_sorted"])
def make_pairs_sorted_by_first_text_only(fixed):
    """The batch is sorted by the premises' lengths, which leaves the hypotheses out of order."""
    a, b = [8, 6, 3], [4, 7, 5]
    return (
        SentencePair(enforce_sorted=not fixed),
        (make_token_ids(a, 60), a, make_token_ids(b, 60), b),
        {"pad_id": 0},
    )


@add_faulty("sentence", "empty-sequence")
def make_batch_with_empty_sequence(fixed):
    """One row of the second text has no words, and a length of 0 cannot be packed."""
    a, b = [3, 4, 2, 4], [4, 2, 1 if fixed else 0, 3]
    args = (
        make_token_ids(a, 60, pad=1, time_major=True),
        torch.tensor(a),
        make_token_ids(b, 60, pad=1, time_major=True),
        torch.tensor(b),
    )
    return SentencePair(pad=1, batch_first=False), args, {"pad_id": 1, "batch_dim": 1}


@add_faulty("between", "packed-instead-of-tensor", ["PackedSequence"])
def make_dropout_between_two_packed_layers(fixed):
    """The lower LSTM's packed output goes straight into a Dropout."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(45, 9, padding_idx=0)
            self.lower = nn.LSTM(9, 9, batch_first=True)
            self.between = nn.Dropout(0.2)
            self.upper = nn.LSTM(9, 9, batch_first=True)
            self.out = nn.Linear(9, 2)

        def forward(self, ids, mask):
            n = mask.sum(1).tolist()
            h, _ = self.lower(pack_padded_sequence(self.emb(ids), n, True, False))
            if fixed:
                h = self.between(pad_packed_sequence(h, True)[0])
                h = pack_padded_sequence(h, n, True, False)
            else:
                h = self.between(h)
            return self.out(self.upper(h)[1][0][-1])

    ids = make_token_ids([3, 7], 45)
    return Net(), (ids, ids != 0), {"pad_id": 0}


@add_faulty("words.vectors", "nonzero-padding-row")
def make_pretrained_table_overwrites_pad_row(fixed):
    """Copying pretrained vectors in fills the pad row, which the sum relies on being zero."""

    class Words(nn.Module):
        def __init__(self, pretrained):
            super().__init__()
            self.vectors = nn.Embedding(*pretrained.shape, padding_idx=1)
            self.vectors.weight.data.copy_(pretrained)
            if fixed:
                self.vectors.weight.data[1] = 0

        def forward(self, ids, lengths):
            return self.vectors(ids).sum(1) / torch.tensor(lengths)[:, None]

    class Mood(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = Words(torch.randn(70, 12))
            self.out = nn.Linear(12, 2)

        def forward(self, ids, lengths):
            return self.out(self.words(ids, lengths))

    return Mood().eval(), (make_token_ids([4], 70, pad=1, width=12), [4]), {"pad_id": 1}


@add_faulty("body_words", "padding-idx-mismatch", ["padding_idx", "53"])
def make_second_table_keeps_padding_idx_zero(fixed):
    """Both texts are padded with id 53, and the second table still has padding_idx=0."""

    class Tickets(nn.Module):
        def __init__(self):
            super().__init__()
            self.title_words = nn.Embedding(54, 8, padding_idx=53)
            self.body_words = nn.Embedding(54, 8, padding_idx=53 if fixed else 0)
            self.team = nn.Linear(16, 4)

        def forward(self, title, body):
            both = [self.title_words(title).sum(0), self.body_words(body).sum(0)]
            return self.team(torch.cat(both, -1).tanh())

    args = (
        make_token_ids([2, 4, 3, 1], 54, pad=53, time_major=True),
        make_token_ids([9, 5, 7, 8], 54, pad=53, time_major=True),
    )
    return Tickets(), args, {"pad_id": 53, "batch_dim": 1}


@add_faulty(None, "mean-reads-padding")
def make_masked_encoder_then_plain_mean(fixed):
    """Attention is masked, but the mean after it still takes in the padded positions."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tok, self.pos = nn.Embedding(64, 12, padding_idx=0), nn.Embedding(20, 12)
            layer = nn.TransformerEncoderLayer(12, 2, 20, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
            self.out = nn.Linear(12, 5)

        def forward(self, input_ids, attention_mask):
            x = self.tok(input_ids) + self.pos(torch.arange(input_ids.size(1)))
            h = self.encoder(x, src_key_padding_mask=attention_mask == 0)
            pooled = compute_masked_mean(h, attention_mask) if fixed else h.mean(1)
            return {"logits": self.out(pooled)}

    ids = make_token_ids([5, 2, 4, 3, 5], 64)
    return Net(), (ids, (ids != 0).long()), {"pad_id": 0}


@add_faulty("look", "attention-reads-padding")
def make_cross_attention_reads_padded_passage(fixed):
    """The question attends to the passage with no key_padding_mask; only the passage is padded."""

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(80, 12, padding_idx=0)
            self.look = nn.MultiheadAttention(12, 3, batch_first=True)
            self.norm = nn.LayerNorm(12)
            self.yes_no = nn.Linear(12, 2)

        def forward(self, question, passage):
            q, p = self.emb(question), self.emb(passage)
            if fixed:
                found, _ = self.look(q, p, p, key_padding_mask=passage == 0)
            else:
                found, _ = self.look(q, p, p)
            return self.yes_no(compute_masked_mean(self.norm(q + found), question != 0))

    return Reader().eval(), (make_token_ids([4, 4], 80), make_token_ids([11, 5], 80)), {"pad_id": 0}


@add_faulty("cell", "loop-reads-padding")
def make_time_loop_over_padding(fixed):
    """The loop keeps updating the state on padded steps, and the final state is classified."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(42, 11, padding_idx=0)
            self.cell = nn.LSTMCell(11, 11)
            self.out = nn.Linear(11, 3)

        def forward(self, words):
            h = c = torch.zeros(words.size(1), 11)
            for word in words:
                new_h, new_c = self.cell(self.emb(word), (h, c))
                if fixed:
                    real = (word != 0).unsqueeze(1)
                    new_h, new_c = torch.where(real, new_h, h), torch.where(real, new_c, c)
                h, c = new_h, new_c
            return self.out(h)

    return (
        Net(),
        (make_token_ids([6, 2, 4, 5, 3, 6], 42, time_major=True),),
        {"pad_id": 0, "batch_dim": 1},
    )


@add_faulty(None, "left-padding-packed")
def make_time_major_left_padding_with_listed_lengths(fixed):
    """Padding comes first in each column, so packing keeps it and cuts off the real words."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(48, 9, padding_idx=3)
            self.rnn = nn.LSTM(9, 13, bidirectional=True)
            self.out = nn.Linear(26, 2)

        def forward(self, words, lengths):
            _, (h, _) = self.rnn(pack_padded_sequence(self.emb(words), lengths))
            return self.out(torch.cat([h[0], h[1]], 1))

    words = make_token_ids([8, 5], 48, pad=3, left=not fixed, time_major=True)
    return Net(), (words, [8, 5]), {"pad_id": 3, "batch_dim": 1}


@add_faulty("encoder", "batch-first", ["batch_first"])
def make_transformer_encoder_left_time_major(fixed):
    """Batch-major data meets the default batch_first=False, so samples attend to each other."""

    class Activity(nn.Module):
        def __init__(self):
            super().__init__()
            self.lift = nn.Linear(3, 16)
            self.pos = nn.Parameter(torch.randn(1, 8, 16) * 0.1)
            layer = nn.TransformerEncoderLayer(16, 4, 24, batch_first=fixed)
            self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
            self.out = nn.Linear(16, 8)

        def forward(self, x):
            return self.out(self.encoder(self.lift(x) + self.pos).mean(1))

    return Activity(), (torch.randn(8, 8, 3),), {}


@add_faulty(None, "reshape-as-transpose", ["reshape"])
def make_reshape_in_place_of_transpose(fixed):
    """reshape(time, batch, -1) deals steps out across samples; an input of ones hides it."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 10)
            self.out = nn.Linear(10, 2)

        def forward(self, x):
            batch, steps, _ = x.shape
            x = x.transpose(0, 1) if fixed else x.reshape(steps, batch, -1)
            return self.out(self.lstm(x)[0][-1])

    return Net(), (torch.ones(2, 6, 4),), {}


@add_faulty(None, "softmax-over-batch", ["softmax"])
def make_time_major_attention_softmax_on_axis_one(fixed):
    """With time-major states, softmax(dim=1) shares the weight among samples, not steps."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(7, 12)
            self.energy = nn.Linear(12, 1, bias=False)
            self.out = nn.Linear(12, 5)

        def forward(self, x):
            states, _ = self.gru(x)
            weights = F.softmax(self.energy(states), dim=0 if fixed else 1)
            return self.out((weights * states).sum(0))

    return Net().eval(), (torch.randn(5, 5, 7),), {"batch_dim": 1}


@add_faulty(None, "squeeze-batch-axis", ["squeeze"])
def make_bare_squeeze_on_a_batch_of_one(fixed):
    """squeeze() is meant for the layer axis and removes the batch of one as well."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(36, 10)
            self.gru = nn.GRU(10, 15, batch_first=True)
            self.intent = nn.Linear(15, 6)

        def forward(self, ids):
            _, h = self.gru(self.emb(ids))
            return self.intent(h.squeeze(0) if fixed else h.squeeze())

    return Net().eval(), (torch.randint(0, 36, (1, 9)),), {}


@add_faulty(None, "unregistered-layer", ["ModuleList"])
def make_cells_in_a_plain_list_two_levels_down(fixed):
    """A nested module keeps its cells in a Python list, so they are never trained."""

    class Cells(nn.Module):
        def __init__(self, size, depth):
            super().__init__()
            cells = [nn.GRUCell(size, size) for _ in range(depth)]
            self.cells = nn.ModuleList(cells) if fixed else cells

        def forward(self, steps):
            states = [None] * len(self.cells)
            for x in steps:
                for i, cell in enumerate(self.cells):
                    x = states[i] = cell(x, states[i])
            return x

    encoder = nn.Sequential(OrderedDict(emb=nn.Embedding(31, 9), core=Cells(9, 2)))
    model = nn.Sequential(OrderedDict(encoder=encoder, out=nn.Linear(9, 4)))
    return model, (torch.randint(0, 31, (4, 4)),), {"batch_dim": 1}


@add_faulty(None, "layer-created-in-forward", ["forward", "__init__"])
def make_layer_assigned_to_self_on_every_call(fixed):
    """To avoid working out its size, self.fc is made anew in forward on every call."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(1, 4, 3, stride=2)
            if fixed:
                self.fc = nn.Linear(64, 10)

        def forward(self, x):
            x = F.relu(self.conv(x)).flatten(1)
            if not fixed:
                self.fc = nn.Linear(x.size(1), 10)
            return self.fc(x)

    return Net(), (torch.zeros(1, 1, 9, 9),), {}


@add_faulty("stack.layers.0", "repeated-layer", ["3"])
def make_encoder_layer_cloned_without_copying(fixed):
    """The helper that should clone a layer three times lists the one layer three times."""

    class Stack(nn.Module):
        def __init__(self, layer, n):
            super().__init__()
            self.layers = nn.ModuleList(copy.deepcopy(layer) if fixed else layer for _ in range(n))

        def forward(self, x, padding):
            for layer in self.layers:
                x = layer(x, src_key_padding_mask=padding)
            return x

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tok, self.pos = nn.Embedding(52, 8), nn.Embedding(16, 8)
            self.stack = Stack(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 3)
            self.out = nn.Linear(8, 2)

        def forward(self, ids):
            x = self.tok(ids) + self.pos.weight[: ids.size(1)]
            return self.out(self.stack(x, ids == 0)[:, 0])

    return Net(), (make_token_ids([7, 4], 52),), {"pad_id": 0}


@add_faulty("context_rnn", "result-discarded", ["context_rnn"])
def make_recurrent_output_discarded(fixed):
    """forward goes on with x where it means out; the widths match, so the GRU is left out."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(39, 16)
            self.context_rnn = nn.GRU(16, 16, batch_first=True)
            self.drop = nn.Dropout(0.1)
            self.slots = nn.Linear(16, 7)

        def forward(self, ids):
            x = self.emb(ids)
            out, _ = self.context_rnn(x)
            out = self.drop(out if fixed else x)
            return {"slots": self.slots(out)}

    return Net(), (torch.randint(0, 39, (3, 7)),), {}


@add_faulty("encoder.front.jitter", "noise-in-eval", ["eval"])
def make_noise_layer_ignores_the_mode(fixed):
    """A hand-written noise layer never looks at self.training; the Dropout beside it is fine."""

    class Jitter(nn.Module):
        def forward(self, x):
            if fixed and not self.training:
                return x
            return x + 0.1 * torch.randn_like(x)

    front = nn.Sequential(OrderedDict(drop=nn.Dropout(0.2), jitter=Jitter()))
    encoder = nn.Sequential(OrderedDict(front=front, fc=nn.Linear(20, 20), act=nn.ReLU()))
    model = nn.Sequential(OrderedDict(encoder=encoder, decoder=nn.Linear(20, 20)))
    return model.train(), (torch.zeros(2, 20),), {}


@add_faulty("tower.0.ff.narrow", "activation-missing", ["widen", "narrow"])
def make_feed_forward_part_without_activation(fixed):
    """Inside a Transformer block, nothing non-linear stands between widen and narrow."""

    class FeedForward(nn.Module):
        def __init__(self):
            super().__init__()
            self.widen, self.narrow = nn.Linear(12, 48), nn.Linear(48, 12)

        def forward(self, x):
            h = self.widen(x)
            return self.narrow(F.gelu(h) if fixed else h)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tower = nn.Sequential(Block(12, FeedForward()), nn.LayerNorm(12))
            self.out = nn.Linear(12, 4)

        def forward(self, x):
            return self.out(self.tower(x).mean(1))

    return Net(), (torch.zeros(2, 5, 12),), {}


@add_faulty("head.1", "probabilities-as-logits", ["softmax", "CrossEntropy"])
def make_probabilities_in_a_dict_into_cross_entropy(fixed):
    """The head ends in Softmax, and that entry of the dict goes into cross-entropy."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(5, 14, batch_first=True)
            self.head = nn.Sequential(nn.Linear(14, 4), *([] if fixed else [nn.Softmax(dim=-1)]))

        def forward(self, x):
            summary = self.rnn(x)[1][-1]
            return {"features": summary, "scores": self.head(summary)}

    def loss(out, y):
        return F.cross_entropy(out["scores"], y)

    return Net(), (torch.randn(4, 4, 5),), {"loss_fn": loss, "target": torch.tensor([2, 0, 3, 1])}


@add_faulty("lstm", "zero-initialisation")
def make_every_parameter_of_an_lstm_model_zeroed(fixed):
    """A loop meant for the biases zeroes the weights too, so only the last bias can learn."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(9, 9, batch_first=True)
            self.out = nn.Linear(9, 2)
            for name, p in self.named_parameters():
                if "bias" in name or not fixed:
                    nn.init.zeros_(p)

        def forward(self, x):
            return self.out(self.lstm(x)[0][:, -1])

    return Net(), (torch.ones(2, 5, 9),), {}


@add_faulty("encoder.rnn", "bidirectional-last-step")
def make_last_step_of_a_deep_time_major_bilstm(fixed):
    """At out[-1] the top layer's reverse direction has read only one step."""

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(10, 10, num_layers=2, bidirectional=True, dropout=0.1)

        def forward(self, x):
            out, (h, _) = self.rnn(x)
            return torch.cat([h[-2], h[-1]], 1) if fixed else out[-1]

    model = nn.Sequential(
        OrderedDict(emb=nn.Embedding(43, 10), encoder=Encoder(), out=nn.Linear(20, 2))
    )
    return model, (torch.randint(0, 43, (9, 2)),), {"batch_dim": 1}


@add_faulty(None, "loss-broadcast", ["(2, 1)", "(2,)"])
def make_flat_predictions_against_a_column(fixed):
    """Predictions of shape (2,) against targets of shape (2, 1) broadcast to (2, 2)."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(1, 12)
            self.tomorrow = nn.Linear(12, 1)

        def forward(self, x):
            return self.tomorrow(self.gru(x)[0][-1]).squeeze(-1)

    y = torch.tensor([[0.8], [-1.3]])
    options = {"batch_dim": 1, "loss_fn": nn.L1Loss(), "target": y[:, 0] if fixed else y}
    return Net(), (torch.randn(10, 2, 1),), options


@add_faulty(None, "label-out-of-range", ["-1"])
def make_sentiment_labelled_minus_one_to_one(fixed):
    """Three classes are labelled -1, 0 and 1, while the loss accepts 0 to 2 (this one raises)."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.bag = nn.EmbeddingBag(57, 10, padding_idx=0)
            self.out = nn.Linear(10, 3)

        def forward(self, ids):
            vector = self.bag(ids)
            return F.log_softmax(self.out(vector), 1), vector

    def loss(out, y):
        return F.nll_loss(out[0], y)

    y = torch.tensor([1, -1, 0])
    options = {"pad_id": 0, "loss_fn": loss, "target": y + 1 if fixed else y}
    return Net(), (make_token_ids([3, 6, 4], 57),), options


@add_faulty(None, "class-axis-last", ["transpose("])
def make_tagger_with_equal_step_and_tag_counts(fixed):
    """With 7 steps and 7 tags, cross-entropy takes time for the class axis without complaint."""

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(49, 10)
            self.lstm = nn.LSTM(10, 13, batch_first=True)
            self.tags = nn.Linear(13, 7)

        def forward(self, ids):
            scores = self.tags(self.lstm(self.emb(ids))[0])
            return scores.permute(0, 2, 1) if fixed else scores

    options = {"loss_fn": nn.CrossEntropyLoss(), "target": torch.randint(0, 7, (3, 7))}
    return Tagger(), (torch.randint(0, 49, (3, 7)),), options


@add_faulty(None, "padding-in-loss", ["ignore_index"])
def make_ignore_index_names_the_wrong_id(fixed):
    """The target text is padded with 1 and the loss ignores 0, so padding is trained on."""

    class Seq2Seq(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = Sentence(pad=1, batch_first=False)
            self.emb = nn.Embedding(34, 10, padding_idx=1)
            self.decoder = nn.GRU(10, 10)
            self.out = nn.Linear(10, 34)

        def forward(self, src, src_lengths, trg):
            h = self.encoder(src, src_lengths).unsqueeze(0)
            return self.out(self.decoder(self.emb(trg), h)[0])

    criterion = nn.CrossEntropyLoss(ignore_index=1 if fixed else 0)

    def loss(scores, y):
        return criterion(scores.flatten(0, 1), y.flatten())

    lengths = [5, 8, 3]
    src, trg = (
        make_token_ids(lengths, 60, pad=1, time_major=True),
        make_token_ids([7, 3, 5], 34, 1, time_major=True),
    )
    options = {"pad_id": 1, "batch_dim": 1, "loss_fn": loss, "target": trg[1:]}
    return Seq2Seq(), (src, lengths, trg[:-1]), options


@add_correct
def make_time_major_lstm_where_every_size_is_six():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(6, 6)
            self.out = nn.Linear(6, 6)
            nn.init.zeros_(self.lstm.bias_ih_l0)
            nn.init.zeros_(self.lstm.bias_hh_l0)
            nn.init.ones_(self.lstm.bias_hh_l0[6:12])

        def forward(self, x):
            return self.out(self.lstm(x)[0][-1])

    options = {"batch_dim": 1, "loss_fn": nn.CrossEntropyLoss(), "target": torch.randperm(6)}
    return Net(), (torch.randn(6, 6, 6),), options


@add_correct
def make_batch_of_one_squeezed_with_dim():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(1, 8, batch_first=True)
            self.out = nn.Linear(8, 1)

        def forward(self, x):
            return self.out(self.gru(x.unsqueeze(-1))[1].squeeze(0)).squeeze(-1)

    return Net().eval(), (torch.randn(1, 12),), {"loss_fn": nn.MSELoss(), "target": torch.ones(1)}


@add_correct
def make_zeros_through_a_network_with_zero_biases():
    model = nn.Sequential(
        nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 4)
    )
    for layer in model[::2]:
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
    options = {"loss_fn": nn.CrossEntropyLoss(), "target": torch.zeros(4, dtype=torch.long)}
    return model, (torch.zeros(4, 10),), options


@add_correct
def make_two_rows_of_ones_through_batch_norm():
    model = nn.Sequential(
        nn.Linear(7, 14, bias=False),
        nn.BatchNorm1d(14),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(14, 14),
        nn.BatchNorm1d(14),
        nn.ReLU(),
        nn.Linear(14, 2),
    )
    return model.train(), (torch.ones(2, 7),), {}


@add_correct
def make_dummy_ids_that_all_hit_the_pad_row():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(30, 8, padding_idx=0)
            self.mlp = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2))

        def forward(self, ids):
            return self.mlp(compute_masked_mean(self.emb(ids), ids != 0))

    return Net(), (torch.zeros(2, 5, dtype=torch.long),), {"pad_id": 0}


@add_correct
def make_full_transformer_with_every_mask():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.src, self.trg = nn.Embedding(40, 8), nn.Embedding(33, 8)
            self.pos = nn.Parameter(torch.randn(12, 1, 8) * 0.1)
            encoder = nn.TransformerEncoder(
                nn.TransformerEncoderLayer(8, 2, 16), 1, nn.LayerNorm(8), enable_nested_tensor=False
            )
            self.core = nn.Transformer(8, 2, 1, 1, 16, custom_encoder=encoder)
            self.out = nn.Linear(8, 33)

        def forward(self, src, trg):
            src_pad, trg_pad = src.t() == 1, trg.t() == 1
            h = self.core(
                self.src(src) + self.pos[: len(src)],
                self.trg(trg) + self.pos[: len(trg)],
                tgt_mask=make_causal_mask(len(trg)),
                src_key_padding_mask=src_pad,
                tgt_key_padding_mask=trg_pad,
                memory_key_padding_mask=src_pad,
            )
            return self.out(h)

    def loss(scores, y):
        return F.cross_entropy(scores.flatten(0, 1), y.flatten(), ignore_index=1)

    src = make_token_ids([4, 2, 3, 4], 40, pad=1, time_major=True)
    trg = make_token_ids([3, 5, 4, 2], 33, pad=1, time_major=True)
    return Net(), (src, trg[:-1]), {"pad_id": 1, "batch_dim": 1, "loss_fn": loss, "target": trg[1:]}


@add_correct
def make_additive_attention_decoder_with_scheduled_sampling():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.src, self.trg = nn.Embedding(36, 8), nn.Embedding(29, 8)
            self.encoder = nn.GRU(8, 8, batch_first=True)
            self.key, self.query = nn.Linear(8, 8), nn.Linear(8, 8, bias=False)
            self.energy = nn.Linear(8, 1)
            self.cell = nn.GRUCell(16, 8)
            self.out = nn.Linear(8, 29)

        def forward(self, src, lengths, trg):
            states, h = self.encoder(pack_padded_sequence(self.src(src), lengths, True, False))
            states, _ = pad_packed_sequence(states, True, total_length=src.size(1))
            h, keys, scores = h[0], self.key(states), []
            for t in range(trg.size(1)):
                word = trg[:, t]
                if self.training and t and torch.rand(()) < 0.25:
                    word = scores[-1].argmax(1)
                e = self.energy(torch.tanh(keys + self.query(h)[:, None])).squeeze(2)
                a = e.masked_fill(src == 0, float("-inf")).softmax(1)
                h = self.cell(torch.cat([self.trg(word), (a[..., None] * states).sum(1)], 1), h)
                scores.append(self.out(h))
            return torch.stack(scores, 1)

    lengths = [3, 6, 5]
    return (
        Net(),
        (make_token_ids(lengths, 36), lengths, make_token_ids([5, 2, 4], 29)),
        {"pad_id": 0},
    )


@add_correct
def make_two_texts_of_equal_width_with_their_own_lengths():
    a, b = [5, 2, 4], [2, 5, 3]
    options = {"pad_id": 0, "loss_fn": nn.CrossEntropyLoss(), "target": torch.tensor([0, 2, 0])}
    return SentencePair(), (make_token_ids(a, 60), a, make_token_ids(b, 60), b), options


@add_correct
def make_transformer_encoder_on_its_fast_path():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tok, self.pos = nn.Embedding(50, 16), nn.Embedding(10, 16)
            layer = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2)
            self.out = nn.Linear(16, 2)

        def forward(self, ids, is_padding):
            x = self.tok(ids) + self.pos(torch.arange(ids.size(1)))
            h = self.encoder(x, src_key_padding_mask=is_padding)
            return self.out(compute_masked_mean(h, ~is_padding))

    ids = make_token_ids([6, 3], 50, width=8)
    return Net().eval(), (ids, ids == 0), {"pad_id": 0}


@add_correct
def make_tagger_where_batch_time_and_tags_are_all_five():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(41, 9)
            self.rnn = nn.GRU(9, 9, batch_first=True, bidirectional=True)
            self.tags = nn.Linear(18, 5)

        def forward(self, ids):
            return self.tags(self.rnn(self.emb(ids))[0]).transpose(1, 2)

    options = {"loss_fn": nn.CrossEntropyLoss(), "target": torch.randint(0, 5, (5, 5))}
    return Net(), (torch.randint(0, 41, (5, 5)),), options


@add_correct
def make_language_model_with_state_argument():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(35, 12)
            self.lstm = nn.LSTM(12, 12, num_layers=2, batch_first=True, dropout=0.2)
            self.decode = nn.Linear(12, 35)
            self.decode.weight = self.emb.weight

        def forward(self, ids, state):
            out, state = self.lstm(self.emb(ids), tuple(s.detach() for s in state))
            return self.decode(out), state

    state = torch.randn(2, 2, 12), torch.randn(2, 2, 12)
    return Net(), (torch.randint(0, 35, (2, 7)), state), {}


@add_correct
def make_left_padded_prompts_read_at_the_last_position():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tok, self.pos = nn.Embedding(46, 12), nn.Embedding(12, 12)
            self.attn = nn.MultiheadAttention(12, 2, batch_first=True)
            self.norm = nn.LayerNorm(12)
            self.next_word = nn.Linear(12, 46)

        def forward(self, ids, mask):
            x = self.tok(ids) + self.pos((mask.cumsum(1) - 1).clamp(min=0))
            last = x[:, -1:]
            seen, _ = self.attn(last, x, x, key_padding_mask=mask == 0)
            return self.next_word(self.norm(last + seen)[:, -1])

    ids = make_token_ids([3, 7, 5], 46, pad=2, left=True)
    return Net().eval(), (ids, (ids != 2).long()), {"pad_id": 2}


@add_correct
def make_unidirectional_on_bidirectional_layer():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.both_ways = nn.LSTM(5, 8, batch_first=True, bidirectional=True)
            self.onward = nn.LSTM(16, 16, batch_first=True)
            self.out = nn.Linear(16, 2)

        def forward(self, x):
            return self.out(self.onward(self.both_ways(x)[0])[0][:, -1])

    return Net(), (torch.randn(2, 8, 5),), {}


@add_correct
def make_softmax_gate_mixing_logits():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.trunk = nn.Sequential(nn.Linear(9, 12), nn.ReLU())
            self.experts = nn.Linear(12, 4 * 4)
            self.gate = nn.Sequential(nn.Linear(12, 4), nn.Softmax(dim=1))

        def forward(self, x):
            h = self.trunk(x)
            logits = self.experts(h).view(-1, 4, 4)
            return torch.bmm(self.gate(h).unsqueeze(1), logits).squeeze(1)

    options = {"loss_fn": nn.CrossEntropyLoss(), "target": torch.tensor([3, 1, 0, 2])}
    return Net(), (torch.randn(4, 9),), options


@add_correct
def make_ensemble_averages_probabilities_over_axis_zero():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.members = nn.ModuleList(
                nn.Sequential(nn.Linear(8, 10), nn.Tanh(), nn.Linear(10, 3), nn.Softmax(-1))
                for _ in range(3)
            )
            self.trust = nn.Parameter(torch.zeros(3, 1, 1))

        def forward(self, x):
            votes = torch.stack([member(x) for member in self.members])
            return (self.trust.softmax(0) * votes).sum(0).log()

    options = {"loss_fn": nn.NLLLoss(), "target": torch.tensor([2, 0, 1])}
    return Net(), (torch.randn(3, 8),), options


@add_correct
def make_low_rank_adapter_that_starts_at_zero():
    class Adapted(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.base = nn.Linear(size, size).requires_grad_(False)
            self.a, self.b = nn.Linear(size, 2, bias=False), nn.Linear(2, size, bias=False)
            nn.init.zeros_(self.b.weight)

        def forward(self, x):
            return self.base(x) + 4 * self.b(self.a(x))

    return nn.Sequential(Adapted(14), nn.GELU(), nn.Linear(14, 3)), (torch.randn(2, 14),), {}


@add_correct
def make_elman_loop_written_with_linears():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.i2h, self.h2h = nn.Linear(7, 7), nn.Linear(7, 7, bias=False)
            self.h2o = nn.Linear(7, 3)
            nn.init.eye_(self.h2h.weight)

        def forward(self, x):
            h = x.new_zeros(x.size(1), 7)
            for t in range(len(x)):
                h = torch.relu(self.i2h(x[t]) + self.h2h(h))
            return F.log_softmax(self.h2o(h), dim=1)

    options = {"batch_dim": 1, "loss_fn": nn.NLLLoss(), "target": torch.tensor([2])}
    return Net(), (torch.randn(7, 1, 7),), options


@add_correct
def make_auxiliary_head_unused_in_eval_mode():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.early = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU())
            self.late = nn.Sequential(nn.Conv2d(6, 8, 3), nn.ReLU())
            self.aux, self.main = nn.Linear(6, 4), nn.Linear(8, 4)

        def forward(self, x):
            h = self.early(x)
            out = {"out": self.main(self.late(h).mean((2, 3)))}
            if self.training:
                out["aux"] = self.aux(h.mean((2, 3)))
            return out

    return Net().eval(), (torch.randn(3, 3, 8, 8),), {}


@add_correct
def make_softmax_regression_started_from_zero():
    model = nn.Sequential(nn.Flatten(), nn.Linear(25, 5))
    for p in model.parameters():
        nn.init.zeros_(p)
    options = {"loss_fn": nn.CrossEntropyLoss(), "target": torch.tensor([4, 0, 2, 2, 1])}
    return model, (torch.rand(5, 5, 5),), options


@add_correct
def make_padded_audio_frames_with_a_list_of_lengths():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(6, 14, batch_first=True, proj_size=6)
            self.out = nn.Linear(6, 3)

        def forward(self, frames, lengths):
            n = len(frames)
            h, _ = self.lstm(frames, (frames.new_zeros(1, n, 6), frames.new_zeros(1, n, 14)))
            return self.out(torch.stack([h[i, k - 1] for i, k in enumerate(lengths)]).tanh())

    lengths = [4, 9, 6]
    frames = nn.utils.rnn.pad_sequence([torch.randn(n, 6) for n in lengths], batch_first=True)
    return Net(), (frames, lengths), {}


@add_correct
def make_tag_zero_is_real_and_padding_is_minus_one():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(44, 8)
            self.rnn = nn.GRU(8, 10, batch_first=True)
            self.tags = nn.Linear(10, 4)

        def forward(self, ids):
            return self.tags(self.rnn(self.emb(ids))[0])

    def loss(scores, tags):
        real = tags >= 0
        return F.cross_entropy(scores[real], tags[real])

    tags = torch.tensor([[0, 1, 2, 0, 0, 0], [3, 0, 0, -1, -1, -1], [0, 0, 1, 0, -1, -1]])
    return Net(), (make_token_ids([6, 3, 4], 44),), {"pad_id": 0, "loss_fn": loss, "target": tags}


@add_correct
def make_dna_where_id_zero_is_a_base():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.base = nn.Embedding(4, 8)
            self.motifs = nn.Conv1d(8, 8, 3, padding=1)
            self.binds = nn.Linear(8, 1)

        def forward(self, dna):
            return self.binds(self.motifs(self.base(dna).transpose(1, 2)).relu().mean(2))

    dna = torch.tensor(
        [[2, 1, 3, 1, 2, 0, 0, 0], [1, 3, 2, 2, 1, 3, 1, 2], [3, 3, 1, 2, 2, 1, 0, 0]],
        dtype=torch.int32,
    )
    options = {"loss_fn": nn.BCEWithLogitsLoss(), "target": torch.tensor([[1.0], [0.0], [1.0]])}
    return Net(), (dna,), options


@add_correct
def make_multiple_choice_folded_into_the_batch():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(55, 10)
            self.score = nn.Sequential(nn.Linear(10, 10), nn.Tanh(), nn.Linear(10, 1))

        def forward(self, choices):
            flat = choices.reshape(-1, choices.size(-1))
            return self.score(compute_masked_mean(self.emb(flat), flat != 0)).view(
                -1, choices.size(1)
            )

    choices = make_token_ids([5, 2, 4, 3, 5, 1, 4, 4, 2], 55).view(3, 3, 5)
    options = {"pad_id": 0, "loss_fn": nn.CrossEntropyLoss(), "target": torch.tensor([0, 2, 1])}
    return Net(), (choices,), options


@add_correct
def make_ctc_model_with_time_major_output():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(5, 9, bidirectional=True)
            self.letters = nn.Linear(18, 7)

        def forward(self, frames):
            return self.letters(self.rnn(frames.transpose(0, 1))[0]).log_softmax(2)

    def loss(log_probs, y):
        steps = torch.full((len(y),), len(log_probs))
        return F.ctc_loss(log_probs, y, steps, (y != 0).sum(1))

    target = torch.tensor([[3, 1, 6, 2], [5, 4, 0, 0]])
    return Net(), (torch.randn(2, 11, 5),), {"loss_fn": loss, "target": target}


@add_correct
def make_word_model_that_flattens_steps_for_its_loss():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(32, 10)
            self.rnn = nn.GRU(10, 10)
            self.decode = nn.Linear(10, 32)

        def forward(self, words):
            return self.decode(self.rnn(self.emb(words))[0]).view(-1, 32)

    words = torch.randint(0, 32, (7, 3))
    options = {"batch_dim": 1, "loss_fn": nn.CrossEntropyLoss(), "target": words[1:].flatten()}
    return Net(), (words[:-1],), options


@add_correct
def make_model_that_returns_its_own_loss_in_a_dict():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(47, 10)
            self.pooler = nn.Sequential(nn.Linear(10, 10), nn.Tanh())
            self.classifier = nn.Linear(10, 2)

        def forward(self, input_ids, attention_mask=None, inputs_embeds=None, labels=None):
            x = self.emb(input_ids) if inputs_embeds is None else inputs_embeds
            logits = self.classifier(self.pooler(compute_masked_mean(x, attention_mask)))
            loss = None if labels is None else nn.CrossEntropyLoss()(logits, labels)
            return {
                "logits": logits,
                "probabilities": logits.softmax(-1),
                "loss": loss,
                "prediction": logits.argmax(-1),
                "attentions": None,
            }

    ids = make_token_ids([2, 6], 47)
    return Net(), (ids, (ids != 0).float(), None, torch.tensor([1, 0])), {"pad_id": 0}


@add_correct
def make_square_causal_mask_as_an_input_when_batch_equals_time():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tok, self.pos = nn.Embedding(38, 8), nn.Embedding(10, 8)
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
            self.norm = nn.LayerNorm(8)
            self.out = nn.Linear(8, 38)

        def forward(self, ids, causal):
            x = self.tok(ids) + self.pos(torch.arange(ids.size(1)))
            return self.out(self.norm(self.layer(x, src_mask=causal)))

    return Net(), (make_token_ids([5, 3, 4, 2, 5], 38), make_causal_mask(5)), {"pad_id": 0}


@add_correct
def make_codebook_with_a_straight_through_gradient():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.encode = nn.Sequential(nn.Linear(12, 12), nn.ReLU(), nn.Linear(12, 4))
            self.codes = nn.Embedding(9, 4)
            self.decode = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 12))

        def forward(self, x):
            z = self.encode(x)
            q = self.codes(torch.cdist(z, self.codes.weight).argmin(1))
            pull = (q - z.detach()).square().mean(1) + 0.25 * (z - q.detach()).square().mean(1)
            return self.decode(z + (q - z).detach()), pull

    def loss(out, x):
        return F.mse_loss(out[0], x) + out[1].mean()

    x = torch.randn(4, 12)
    return Net(), (x,), {"loss_fn": loss, "target": x.clone()}


@add_correct
def make_lazy_layer_and_weightless_layers_made_in_forward():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(1, 4, 3)
            self.fc = nn.LazyLinear(3)

        def forward(self, x):
            return self.fc(nn.Flatten()(nn.MaxPool2d(2)(nn.ReLU()(self.conv(x)))))

    return Net(), (torch.ones(1, 1, 8, 8),), {}


@add_correct
def make_layers_used_only_through_their_weights():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.outer, self.inner = nn.Linear(15, 9), nn.Linear(9, 4)
            self.back = nn.ParameterList([torch.zeros(9), torch.zeros(15)])

        def forward(self, x):
            for layer in (self.outer, self.inner):
                x = F.linear(x, layer.weight, layer.bias).tanh()
            x = F.linear(x, self.inner.weight.t(), self.back[0]).tanh()
            return F.linear(x, self.outer.weight.t(), self.back[1])

    return Net(), (torch.randn(15, 15),), {}


@add_correct
def make_layers_applied_to_the_data_of_a_packed_sequence():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(43, 8)
            self.rnn = nn.LSTM(8, 8, bidirectional=True)
            self.tags = nn.Sequential(nn.Dropout(0.2), nn.Linear(16, 5))

        def forward(self, words, lengths):
            p = pack_padded_sequence(words, lengths, enforce_sorted=False)
            p, _ = self.rnn(PackedSequence(self.emb(p.data), *p[1:]))
            p = PackedSequence(self.tags(p.data), *p[1:])
            return pad_packed_sequence(p, total_length=len(words))[0]

    lengths = [2, 4, 3, 4]
    args = make_token_ids(lengths, 43, time_major=True), torch.tensor(lengths)
    return Net(), args, {"pad_id": 0, "batch_dim": 1}


@add_correct
def make_pointer_whose_classes_are_positions():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(62, 10)
            self.rnn = nn.GRU(10, 10, batch_first=True)
            self.ask = nn.Linear(10, 10)

        def forward(self, passage, question):
            states, _ = self.rnn(self.emb(passage))
            query = self.ask(compute_masked_mean(self.emb(question), question != 0))
            return torch.einsum("btd,bd->bt", states, query).masked_fill(passage == 0, -1e4)

    options = {"pad_id": 0, "loss_fn": nn.CrossEntropyLoss(), "target": torch.tensor([7, 0, 3])}
    return Net(), (make_token_ids([9, 4, 6], 62), make_token_ids([2, 4, 3], 62)), options


@add_correct
def make_quantile_loss_that_broadcasts_on_purpose():
    def compute_pinball_loss(predicted, y):
        levels, miss = torch.tensor([0.1, 0.5, 0.9]), y[:, None] - predicted
        return torch.maximum(levels * miss, (levels - 1) * miss).mean()

    model = nn.Sequential(nn.Linear(3, 16), nn.Softplus(), nn.Linear(16, 3))
    return model, (torch.randn(3, 3),), {"loss_fn": compute_pinball_loss, "target": torch.randn(3)}


@add_correct
def make_one_block_applied_for_several_rounds():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.message = nn.Sequential(nn.Linear(6, 6), nn.RReLU())
            self.update = nn.GRUCell(6, 6)
            self.out = nn.Linear(6, 2)

        def forward(self, nodes, edges, rounds):
            for _ in range(rounds):
                heard = edges @ self.message(nodes)
                nodes = self.update(heard.flatten(0, 1), nodes.flatten(0, 1)).view_as(nodes)
            return self.out(nodes.amax(1))

    return Net(), (torch.randn(6, 6, 6), (torch.rand(6, 6, 6) > 0.5).float(), 3), {}


@add_correct
def make_dummy_ones_for_both_ids_and_mask():
    class Pool(nn.Module):
        def __init__(self):
            super().__init__()
            self.query = nn.Parameter(torch.zeros(8))

        def forward(self, h, mask):
            weight = (h @ self.query + (1.0 - mask) * -1e9).softmax(-1)
            return (weight.unsqueeze(-1) * h).sum(1)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(30, 8, padding_idx=0)
            self.parts = nn.ModuleDict({"rnn": nn.GRU(8, 8, batch_first=True), "pool": Pool()})
            self.out = nn.Linear(8, 4)

        def forward(self, ids, mask):
            x = self.emb(ids)
            if self.training:  # one dropout mask for all the steps of a sample
                x = x * x.new_empty(len(x), 1, 8).bernoulli_(0.8) / 0.8
            return {"head": {"logits": self.out(self.parts.pool(self.parts.rnn(x)[0], mask))}}

    return Net(), (torch.ones(4, 4, dtype=torch.long), torch.ones(4, 4)), {"pad_id": 0}

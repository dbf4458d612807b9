"""25 faults and 25 correct models, model-written without access to `diagnose`'s code."""

import math
from collections import OrderedDict, namedtuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tests.diagnostics.case import CaseRegistry

CASES = CaseRegistry()
add_faulty, add_correct = CASES.add_faulty, CASES.add_correct


def make_token_ids(lengths, vocab, pad=0, left=False):
    """Random words (ids 4 to vocab - 2), padded to the longest row."""
    width = max(lengths)
    ids = torch.full((len(lengths), width), pad)
    for row, n in zip(ids, lengths, strict=True):
        start = width - n if left else 0
        row[start : start + n] = torch.randint(4, vocab - 1, (n,))
    return ids


@add_faulty("classifier.0", "batch-axis-missing", ["400"])
def make_image_without_batch_axis(fixed):
    """A single image has no batch axis, so flatten(x, 1) keeps the channels as rows."""

    class PetNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(
                nn.Conv2d(3, 7, 5),
                nn.ReLU(inplace=True),
                nn.MaxPool2d(2),
                nn.Conv2d(7, 16, 5),
                nn.ReLU(inplace=True),
                nn.MaxPool2d(2),
            )
            self.classifier = nn.Sequential(nn.Linear(400, 48), nn.ReLU(), nn.Linear(48, 2))

        def forward(self, img):
            img = self.features(img)
            img = torch.flatten(img, 1)
            return self.classifier(img)

    photo = torch.rand(3, 32, 32)
    return PetNet().eval(), (photo.unsqueeze(0) if fixed else photo,), {}


@add_faulty("frame_out", "transposed-input", ["24", "37", "transpose("])
def make_conv1d_channels_not_moved_back(fixed):
    """The Conv1d output is (batch, channels, time) and is not transposed back for the Linear."""

    class PhonemeTagger(nn.Module):
        def __init__(self, n_mfcc=13, n_phones=9):
            super().__init__()
            self.tdnn = nn.Conv1d(n_mfcc, 24, kernel_size=5, padding=2)
            self.frame_out = nn.Linear(24, n_phones)

        def forward(self, mfcc):
            h = F.gelu(self.tdnn(mfcc.permute(0, 2, 1)))
            if fixed:
                h = h.permute(0, 2, 1)
            return self.frame_out(h)

    return PhonemeTagger(), (torch.randn(6, 37, 13),), {}


@add_faulty("decoder.net.expand", "layer-size-mismatch", ["12", "20"])
def make_decoder_keeps_default_latent_size(fixed):
    """The encoder was given a code size of 12 while the decoder kept its default of 20."""

    class Encoder(nn.Module):
        def __init__(self, latent=20):
            super().__init__()
            self.shrink = nn.Linear(58, 33)
            self.to_code = nn.Linear(33, latent)

        def forward(self, x):
            return self.to_code(self.shrink(x).relu()).tanh()

    class Decoder(nn.Module):
        def __init__(self, latent=20):
            super().__init__()
            self.net = nn.Sequential(
                OrderedDict(
                    expand=nn.Linear(latent, 33), act=nn.LeakyReLU(0.2), rebuild=nn.Linear(33, 58)
                )
            )

        def forward(self, z):
            return self.net(z)

    class AutoEncoder(nn.Module):
        def __init__(self, latent):
            super().__init__()
            self.encoder = Encoder(latent)
            self.decoder = Decoder(latent) if fixed else Decoder()

        def forward(self, x):
            return self.decoder(self.encoder(x))

    return AutoEncoder(12), (torch.randn(7, 58),), {}


@add_faulty("mix", "dtype-mismatch", ["float64", "float32", "timing"])
def make_numpy_table_promotes_to_double(fixed):
    """The submodule timing adds a NumPy float64 table, which turns its output into float64."""

    class Sinusoid(nn.Module):
        def __init__(self, dim, max_len=50):
            super().__init__()
            angle = np.arange(max_len)[:, None] / 100 ** (np.arange(dim // 2) / dim)
            table = torch.tensor(np.concatenate([np.sin(angle), np.cos(angle)], axis=1))
            self.register_buffer("table", table.float() if fixed else table)

        def forward(self, x):
            return x + self.table[: x.size(1)]

    class MelodyNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.notes = nn.Embedding(88, 18)
            self.timing = Sinusoid(18)
            self.mix = nn.Linear(18, 26)
            self.genre = nn.Linear(26, 4)

        def forward(self, melody):
            h = self.timing(self.notes(melody))
            return self.genre(torch.relu(self.mix(h)).mean(1))

    return MelodyNet(), (torch.randint(0, 88, (5, 11)),), {}


@add_faulty("embeds.2", "id-out-of-range", ["12", "13"])
def make_months_counted_from_one(fixed):
    """Months run from 1 to 12 but their table has 12 rows, so id 12 needs a table of 13."""

    class SalesModel(nn.Module):
        def __init__(self, emb_szs, n_cont):
            super().__init__()
            self.embeds = nn.ModuleList([nn.Embedding(n, d) for n, d in emb_szs])
            width = sum(d for _, d in emb_szs) + n_cont
            self.layers = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1))

        def forward(self, x_cat, x_cont):
            parts = [e(x_cat[:, i]) for i, e in enumerate(self.embeds)]
            return self.layers(torch.cat(parts + [x_cont], 1))

    cats = torch.tensor([[41, 0, 3], [7, 6, 12], [29, 2, 1], [55, 4, 8], [3, 5, 11], [18, 1, 6]])
    model = SalesModel([(60, 9), (7, 4), (13 if fixed else 12, 5)], 2)
    return model, (cats, torch.randn(6, 2)), {}


@add_faulty("lstm", "state-batch-size", ["32", "11"])
def make_state_sized_for_full_batch(fixed):
    """The first state is built for the configured batch of 32, and the last batch has 11 rows."""

    class StockLSTM(nn.Module):
        def __init__(self, batch_size, hidden_dim=25, n_layers=2):
            super().__init__()
            self.batch_size, self.hidden_dim, self.n_layers = batch_size, hidden_dim, n_layers
            self.lstm = nn.LSTM(5, hidden_dim, n_layers)
            self.regressor = nn.Linear(hidden_dim, 1)

        def init_hidden(self, n):
            return (
                torch.zeros(self.n_layers, n, self.hidden_dim),
                torch.zeros(self.n_layers, n, self.hidden_dim),
            )

        def forward(self, prices):
            hidden = self.init_hidden(prices.size(1) if fixed else self.batch_size)
            lstm_out, hidden = self.lstm(prices, hidden)
            return self.regressor(lstm_out[-1])

    return StockLSTM(32), (torch.randn(15, 11, 5),), {"batch_dim": 1}


@add_faulty("core.gru", "rnn-input-size", ["input_size", "23", "17"])
def make_extra_features_not_in_input_size(fixed):
    """Six extra features are joined to the 17-wide embedding, but input_size is still 17."""

    class Core(nn.Module):
        def __init__(self, n_in):
            super().__init__()
            self.gru = nn.GRU(input_size=n_in, hidden_size=30, batch_first=True)

        def forward(self, steps):
            return self.gru(steps)[1].squeeze(0)

    class NextPurchase(nn.Module):
        def __init__(self):
            super().__init__()
            self.item_emb = nn.Embedding(70, 17)
            self.core = Core(17 + 6 if fixed else 17)
            self.scores = nn.Linear(30, 70)

        def forward(self, items, context):
            return self.scores(self.core(torch.cat((self.item_emb(items), context), dim=2)))

    return NextPurchase(), (torch.randint(0, 70, (4, 9)), torch.randn(4, 9, 6)), {}


@add_faulty("cell", "state-is-pair", ["tuple"])
def make_gru_cell_given_lstm_state(fixed):
    """After a switch from LSTMCell, the GRUCell is still given the pair (h, c)."""

    class Walker(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(3, 21)
            self.readout = nn.Linear(21, 2)

        def forward(self, track):
            h = track.new_zeros(track.shape[0], 21)
            state = h if fixed else (h, torch.zeros_like(h))
            for point in track.unbind(1):
                state = self.cell(point, state)
            return self.readout(state)

    return Walker(), (torch.randn(5, 8, 3),), {}


class ReviewLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.word_embeddings = nn.Embedding(90, 15, padding_idx=0)
        self.encoder = nn.LSTM(15, 22, batch_first=True)
        self.hidden2label = nn.Linear(22, 5)

    def forward(self, text):
        n_words = text.ne(0).sum(1)
        packed = pack_padded_sequence(
            self.word_embeddings(text), n_words.cpu(), batch_first=True, enforce_sorted=False
        )
        _, (ht, _) = self.encoder(packed)
        return self.hidden2label(ht[-1])


@add_faulty(None, "empty-sequence")
def make_review_emptied_by_cleaning(fixed):
    """Cleaning removed every word of one review, and a row of length 0 cannot be packed."""
    text = make_token_ids([7, 4, 0, 9, 3, 6], 90)
    return ReviewLSTM(), (text[text.ne(0).any(1)] if fixed else text,), {"pad_id": 0}


@add_faulty(None, "label-out-of-range", ["7"])
def make_labels_counted_from_one(fixed):
    """Seven classes are labelled 1 to 7, while the loss accepts 0 to 6."""
    model = nn.Sequential(nn.Linear(54, 28), nn.SiLU(), nn.Linear(28, 7))
    cover_type = torch.tensor([2, 5, 1, 7, 3, 2, 6, 4, 1, 5])
    options = {"loss_fn": nn.CrossEntropyLoss(), "target": cover_type - 1 if fixed else cover_type}
    return model, (torch.randn(10, 54),), options


@add_faulty(None, "class-axis-last", ["(3, 14, 41)", "transpose("])
def make_vocabulary_axis_last_in_loss(fixed):
    """Scores of shape (batch, time, vocabulary) go into a loss that wants classes on axis 1."""

    class CharRNN(nn.Module):
        def __init__(self, n_chars):
            super().__init__()
            self.embed = nn.Embedding(n_chars, 10)
            self.rnn = nn.RNN(10, 27, batch_first=True)
            self.decode = nn.Linear(27, n_chars)

        def forward(self, chars):
            logits = self.decode(self.rnn(self.embed(chars))[0])
            return logits.transpose(1, 2) if fixed else logits

    text = torch.randint(0, 41, (3, 15))
    return CharRNN(41), (text[:, :-1],), {"loss_fn": F.cross_entropy, "target": text[:, 1:]}


@add_faulty("lookup", "padding-idx-mismatch", ["padding_idx", "1"])
def make_padding_idx_names_the_unknown_token(fixed):
    """The vocabulary has <unk> at 0 and <pad> at 1, but the table was given padding_idx=0."""

    class SpamFilter(nn.Module):
        def __init__(self):
            super().__init__()
            self.lookup = nn.Embedding(120, 19, padding_idx=1 if fixed else 0)
            self.mlp = nn.Sequential(nn.Tanh(), nn.Linear(19, 2))

        def forward(self, message, n_words):
            return self.mlp(self.lookup(message).sum(1) / n_words.unsqueeze(1))

    lengths = [5, 10, 3, 8, 6]
    return SpamFilter(), (make_token_ids(lengths, 120, pad=1), torch.tensor(lengths)), {"pad_id": 1}


@add_faulty(None, "softmax-reads-padding")
def make_attention_pooling_without_mask(fixed):
    """The attention softmax has no mask, so padded steps take a share of the weight."""

    class AttnClassifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(75, 12, padding_idx=0)
            self.bigru = nn.GRU(12, 10, bidirectional=True, batch_first=True)
            self.context = nn.Parameter(torch.randn(20) * 0.3)
            self.label = nn.Linear(20, 4)

        def forward(self, words, lens):
            packed = pack_padded_sequence(
                self.embedding(words), lens, batch_first=True, enforce_sorted=False
            )
            states, _ = pad_packed_sequence(
                self.bigru(packed)[0], batch_first=True, total_length=words.size(1)
            )
            energy = torch.tanh(states) @ self.context
            if fixed:
                energy = energy.masked_fill(words == 0, float("-inf"))
            alpha = F.softmax(energy, dim=1)
            return self.label(torch.bmm(alpha.unsqueeze(1), states).squeeze(1))

    lengths = [4, 11, 7, 2, 9]
    return AttnClassifier(), (make_token_ids(lengths, 75), torch.tensor(lengths)), {"pad_id": 0}


@add_faulty(None, "left-padding-packed")
def make_keras_style_padding_then_packed(fixed):
    """Rows are padded on the left, so packing keeps the padding and drops the last words."""
    return ReviewLSTM(), (make_token_ids([6, 12, 4, 9], 90, left=not fixed),), {"pad_id": 0}


@add_faulty(None, "state-reshaped")
def make_final_states_joined_by_view(fixed):
    """view() on the (directions, batch, hidden) state puts different samples in one row."""

    class GestureNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.bilstm = nn.LSTM(9, 16, batch_first=True, bidirectional=True)
            self.drop = nn.Dropout(0.25)
            self.fc = nn.Linear(2 * 16, 5)

        def forward(self, imu):
            _, (hn, cn) = self.bilstm(imu)
            if fixed:
                hn = hn.permute(1, 0, 2).contiguous()
            return self.fc(self.drop(hn.view(imu.size(0), -1)))

    return GestureNet(), (torch.randn(6, 13, 9),), {}


@add_faulty("router.1", "softmax-over-batch", ["softmax"])
def make_expert_gate_normalised_over_batch(fixed):
    """The gate's Softmax has dim=0, so it normalises over samples rather than experts."""

    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.router = nn.Sequential(nn.Linear(14, 3), nn.Softmax(dim=1 if fixed else 0))
            self.experts = nn.ModuleList(
                nn.Sequential(nn.Linear(14, 18), nn.ELU(), nn.Linear(18, 2)) for _ in range(3)
            )

        def forward(self, x):
            opinions = torch.stack([expert(x) for expert in self.experts], dim=1)
            return (self.router(x)[..., None] * opinions).sum(1)

    return Mixture(), (torch.randn(8, 14),), {}


@add_faulty(None, "time-major-model", ["7"])
def make_frames_averaged_over_wrong_axis(fixed):
    """mean(0), left from time-major code, averages the clips rather than their frames."""

    class ClipClassifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.per_frame = nn.Sequential(nn.Linear(26, 34), nn.ReLU())
            self.action = nn.Linear(34, 4)

        def forward(self, frames):
            feats = self.per_frame(frames)
            return self.action(feats.mean(1 if fixed else 0))

    return ClipClassifier(), (torch.randn(7, 12, 26),), {}


@add_faulty(None, "unregistered-layer", ["ModuleDict"])
def make_task_heads_in_plain_dict(fixed):
    """The task heads sit in a Python dict, so they are missing from parameters()."""

    class FaceAttributes(nn.Module):
        def __init__(self, tasks):
            super().__init__()
            self.trunk = nn.Sequential(
                nn.Conv2d(3, 10, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
            )
            self.heads = nn.ModuleDict() if fixed else {}
            for task, n in tasks.items():
                self.heads[task] = nn.Linear(40, n)

        def forward(self, faces):
            shared = self.trunk(faces)
            return {task: head(shared) for task, head in self.heads.items()}

    return FaceAttributes({"age": 6, "mood": 3}), (torch.randn(4, 3, 15, 15),), {}


@add_faulty("blocks.0", "repeated-layer", ["4"])
def make_block_list_multiplied(fixed):
    """[block] * 4 holds one block four times, so all four depths share their weights."""

    class ResBlock(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.norm = nn.LayerNorm(width)
            self.up = nn.Linear(width, 2 * width)
            self.down = nn.Linear(2 * width, width)

        def forward(self, x):
            return x + self.down(F.gelu(self.up(self.norm(x))))

    class DeepNet(nn.Module):
        def __init__(self, depth):
            super().__init__()
            self.stem = nn.Linear(11, 15)
            if fixed:
                self.blocks = nn.ModuleList([ResBlock(15) for _ in range(depth)])
            else:
                self.blocks = nn.ModuleList([ResBlock(15)] * depth)
            self.final_norm = nn.LayerNorm(15)
            self.out = nn.Linear(15, 3)

        def forward(self, x):
            x = torch.tanh(self.stem(x))
            for block in self.blocks:
                x = block(x)
            return self.out(self.final_norm(x))

    return DeepNet(4), (torch.randn(6, 11),), {}


@add_faulty("image_branch", "graph-cut", ["image_branch"])
def make_branch_detached_by_data(fixed):
    """The image features are joined through .data, so the image branch gets no gradient."""

    class HousePrice(nn.Module):
        def __init__(self):
            super().__init__()
            self.image_branch = nn.Conv2d(3, 9, 3)
            self.facts_branch = nn.Linear(5, 12)
            self.price = nn.Linear(21, 1)

        def forward(self, photo, fragments):
            a = F.relu(self.image_branch(photo)).mean((2, 3))
            b = F.relu(self.facts_branch(fragments))
            return self.price(torch.cat([a if fixed else a.data, b], dim=1))

    return HousePrice(), (torch.randn(6, 3, 10, 10), torch.randn(6, 5)), {}


@add_faulty("attn", "dropout-in-eval", ["eval"])
def make_attention_dropout_always_on(fixed):
    """scaled_dot_product_attention applies dropout_p whatever the mode, so eval is random."""

    class SelfAttention(nn.Module):
        def __init__(self, dim, heads, p):
            super().__init__()
            self.heads, self.p = heads, p
            self.qkv = nn.Linear(dim, 3 * dim, bias=False)

        def forward(self, x):
            B, T, C = x.shape
            q, k, v = (
                t.view(B, T, self.heads, -1).transpose(1, 2) for t in self.qkv(x).chunk(3, dim=-1)
            )
            p = 0.0 if fixed and not self.training else self.p
            y = F.scaled_dot_product_attention(q, k, v, dropout_p=p)
            return y.transpose(1, 2).reshape(B, T, C)

    class SleepStager(nn.Module):
        def __init__(self):
            super().__init__()
            self.attn = SelfAttention(24, 3, 0.2)
            self.ln = nn.LayerNorm(24)
            self.stage = nn.Linear(24, 5)

        def forward(self, x):
            return self.stage(self.ln(x + self.attn(x)).mean(dim=1))

    return SleepStager().eval(), (torch.randn(4, 10, 24),), {}


@add_faulty("output_layer", "activation-missing", ["hidden_layer", "output_layer"])
def make_relu_result_discarded(fixed):
    """The ReLU is called but its result is not kept, so only Dropout parts the two Linears."""

    class ChurnNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden_layer = nn.Linear(17, 44)
            self.relu = nn.ReLU()
            self.dropout = nn.Dropout(0.1)
            self.output_layer = nn.Linear(44, 2)

        def forward(self, x):
            x = self.hidden_layer(x)
            if fixed:
                x = self.relu(x)
            else:
                self.relu(x)
            x = self.dropout(x)
            return self.output_layer(x)

    return ChurnNet(), (torch.randn(9, 17),), {}


@add_faulty(None, "probabilities-as-logits", ["softmax", "CrossEntropy"])
def make_functional_softmax_then_criterion(fixed):
    """forward ends in F.softmax, and the cross-entropy criterion applies softmax again."""

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1 = nn.Conv2d(1, 5, 3)
            self.dense = nn.Linear(5 * 4 * 4, 10)

        def forward(self, x):
            x = F.max_pool2d(F.leaky_relu(self.conv1(x)), 2)
            x = self.dense(x.view(x.size(0), -1))
            return x if fixed else F.softmax(x, dim=-1)

    options = {"loss_fn": nn.CrossEntropyLoss(), "target": torch.tensor([3, 0, 9, 4, 1, 7, 4, 8])}
    return Net(), (torch.randn(8, 1, 10, 10),), options


@add_faulty(None, "loss-broadcast", ["(13, 1)", "(13,)"])
def make_column_of_ratings_against_flat_target(fixed):
    """Predictions of shape (13, 1) against ratings of shape (13,) broadcast to (13, 13)."""

    class Recommender(nn.Module):
        def __init__(self):
            super().__init__()
            self.users = nn.Embedding(40, 8)
            self.movies = nn.Embedding(65, 8)
            self.tower = nn.Sequential(nn.Linear(16, 22), nn.ReLU(), nn.Linear(22, 1))

        def forward(self, user, movie):
            rating = self.tower(torch.cat([self.users(user), self.movies(movie)], -1))
            return rating.squeeze(-1) if fixed else rating

    def squared_error(prediction, truth):
        return torch.mean((prediction - truth) ** 2)

    args = torch.randint(0, 40, (13,)), torch.randint(0, 65, (13,))
    return Recommender(), args, {"loss_fn": squared_error, "target": 1 + 4 * torch.rand(13)}


@add_faulty(None, "padding-in-loss", ["ignore_index"])
def make_pad_tags_counted_in_loss(fixed):
    """Tags are padded with 0 and the loss has no ignore_index, so padding is trained on."""

    class POSTagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(85, 14, padding_idx=0)
            self.lstm = nn.LSTM(14, 20, batch_first=True)
            self.hidden2tag = nn.Linear(20, 8)

        def forward(self, sentence):
            out, _ = self.lstm(self.embedding(sentence))
            return self.hidden2tag(out)

    criterion = nn.CrossEntropyLoss(ignore_index=0) if fixed else nn.CrossEntropyLoss()

    def tag_loss(scores, tags):
        return criterion(scores.reshape(-1, scores.shape[-1]), tags.reshape(-1))

    words = make_token_ids([11, 3, 6, 4, 7], 85)
    tags = torch.randint(1, 8, words.shape).masked_fill(words == 0, 0)
    return POSTagger(), (words,), {"pad_id": 0, "loss_fn": tag_loss, "target": tags}


@add_correct
def make_resnet_with_zeroed_residual_scale():
    class Block(nn.Module):
        def __init__(self, c):
            super().__init__()
            self.conv1, self.bn1 = nn.Conv2d(c, c, 3, padding=1, bias=False), nn.BatchNorm2d(c)
            self.conv2, self.bn2 = nn.Conv2d(c, c, 3, padding=1, bias=False), nn.BatchNorm2d(c)
            self.relu = nn.ReLU(inplace=True)
            nn.init.zeros_(self.bn2.weight)

        def forward(self, x):
            out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            out += x
            return self.relu(out)

    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        Block(8),
        Block(8),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
    )
    options = {
        "loss_fn": nn.CrossEntropyLoss(label_smoothing=0.1),
        "target": torch.tensor([0, 4, 2, 1]),
    }
    return model, (torch.randn(4, 3, 12, 12),), options


@add_correct
def make_masked_transformer_with_cls_token():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tok, self.pos = nn.Embedding(60, 16), nn.Embedding(32, 16)
            self.cls = nn.Parameter(torch.zeros(1, 1, 16))
            layer = nn.TransformerEncoderLayer(16, 4, 28, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
            self.out = nn.Linear(16, 3)

        def forward(self, ids):
            x = self.tok(ids) + self.pos(torch.arange(ids.size(1)))
            x = torch.cat([self.cls.expand(len(ids), -1, -1), x], 1)
            mask = F.pad(ids == 0, (1, 0), value=False)
            return self.out(self.encoder(x, src_key_padding_mask=mask)[:, 0])

    return Net(), (make_token_ids([9, 3, 6, 5], 60),), {"pad_id": 0}


@add_correct
def make_causal_language_model_with_tied_weights():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.wte, self.wpe = nn.Embedding(47, 20), nn.Embedding(16, 20)
            self.ln1, self.ln2, self.ln_f = (nn.LayerNorm(20) for _ in range(3))
            self.q, self.k, self.v, self.proj = (nn.Linear(20, 20) for _ in range(4))
            self.mlp = nn.Sequential(nn.Linear(20, 40), nn.GELU(), nn.Linear(40, 20))
            self.lm_head = nn.Linear(20, 47, bias=False)
            self.wte.weight = self.lm_head.weight
            self.register_buffer("tril", torch.ones(16, 16).tril())

        def forward(self, idx):
            T = idx.size(1)
            x = self.wte(idx) + self.wpe(torch.arange(T))
            h = self.ln1(x)
            att = self.q(h) @ self.k(h).transpose(-2, -1) / math.sqrt(20)
            att = att.masked_fill(self.tril[:T, :T] == 0, float("-inf")).softmax(-1)
            x = x + self.proj(att @ self.v(h))
            return self.lm_head(self.ln_f(x + self.mlp(self.ln2(x))))

    def loss(logits, y):
        return F.cross_entropy(logits.flatten(0, 1), y.flatten(), ignore_index=0)

    text = make_token_ids([10, 5, 8], 47)
    ids = text[:, :-1].masked_fill(text[:, 1:] == 0, 0)
    return Net(), (ids,), {"pad_id": 0, "loss_fn": loss, "target": text[:, 1:].clone()}


@add_correct
def make_last_real_step_gathered():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(50, 11)
            self.lstm = nn.LSTM(11, 17, 2, batch_first=True, dropout=0.2)
            self.fc = nn.Linear(17, 1)

        def forward(self, ids, lengths):
            out, _ = self.lstm(self.emb(ids))
            return self.fc(out[torch.arange(len(ids)), lengths - 1]).squeeze(1)

    lengths = [3, 8, 5, 1, 6]
    options = {
        "pad_id": 0,
        "loss_fn": nn.BCEWithLogitsLoss(),
        "target": torch.tensor([1.0, 0, 0, 1, 1]),
    }
    return Net(), (make_token_ids(lengths, 50), torch.tensor(lengths)), options


@add_correct
def make_time_major_attention_softmax_on_axis_zero():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(44, 9, padding_idx=1)
            self.gru = nn.GRU(9, 13)
            self.score = nn.Linear(13, 1)
            self.fc = nn.Linear(13, 3)

        def forward(self, text):
            h, _ = self.gru(self.emb(text))
            energy = self.score(h).masked_fill((text == 1).unsqueeze(2), -1e9)
            return self.fc((torch.softmax(energy, dim=0) * h).sum(0))

    return (
        Net(),
        (make_token_ids([7, 2, 5, 4], 44, pad=1).t().contiguous(),),
        {"pad_id": 1, "batch_dim": 1},
    )


@add_correct
def make_sorted_packed_and_unsorted_by_hand():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(55, 10, padding_idx=0)
            self.rnn = nn.LSTM(10, 12, num_layers=2, bidirectional=True)
            self.fc = nn.Linear(24, 4)

        def forward(self, ids):
            lengths, order = (ids != 0).sum(1).sort(descending=True)
            x = self.emb(ids[order]).transpose(0, 1)
            _, (h, _) = self.rnn(pack_padded_sequence(x, lengths))
            h = h.view(2, 2, len(ids), 12)[-1].transpose(0, 1).reshape(len(ids), -1)
            return self.fc(h[order.argsort()])

    return Net(), (make_token_ids([4, 9, 2, 7, 5], 55),), {"pad_id": 0}


@add_correct
def make_left_padded_cell_that_skips_padding():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(38, 7)
            self.cell = nn.GRUCell(7, 15)
            self.h0 = nn.Parameter(torch.zeros(15))
            self.fc = nn.Linear(15, 6)

        def forward(self, ids):
            h = self.h0.expand(len(ids), -1)
            for column in ids.t():
                h = torch.where((column != 0)[:, None], self.cell(self.emb(column), h), h)
            return self.fc(h)

    return Net(), (make_token_ids([3, 8, 5, 6], 38, left=True),), {"pad_id": 0}


@add_correct
def make_text_cnn_with_masked_max():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(66, 12, padding_idx=65)
            self.convs = nn.ModuleList(nn.Conv1d(12, 7, k, padding=k // 2) for k in (1, 3, 5))
            self.drop = nn.Dropout(0.5)
            self.fc = nn.Linear(21, 2)

        def forward(self, ids):
            x, pad = self.emb(ids).transpose(1, 2), (ids == 65).unsqueeze(1)
            pooled = [F.relu(c(x)).masked_fill(pad, -1e4).max(2).values for c in self.convs]
            return self.fc(self.drop(torch.cat(pooled, 1)))

    return Net(), (make_token_ids([10, 4, 7, 2], 66, pad=65).int(),), {"pad_id": 65}


@add_correct
def make_pretrained_vectors_with_explicit_mask():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.glove = nn.Embedding.from_pretrained(torch.randn(80, 25), freeze=True)
            self.mlp = nn.Sequential(nn.Linear(25, 14), nn.ReLU(), nn.Linear(14, 3))

        def forward(self, input_ids, attention_mask):
            m = attention_mask.unsqueeze(-1).float()
            pooled = (self.glove(input_ids) * m).sum(1) / m.sum(1).clamp(min=1e-9)
            return {"logits": self.mlp(pooled), "pooled": pooled}

    ids = make_token_ids([6, 2, 9, 4], 80)
    return Net(), (ids, (ids != 0).long()), {"pad_id": 0}


@add_correct
def make_embedding_bag_with_nll_loss():
    model = nn.Sequential(
        nn.EmbeddingBag(72, 18, mode="mean", padding_idx=0), nn.Linear(18, 4), nn.LogSoftmax(dim=1)
    )
    options = {"pad_id": 0, "loss_fn": nn.NLLLoss(), "target": torch.tensor([0, 3, 0, 2, 1])}
    return model, (make_token_ids([5, 8, 2, 7, 3], 72),), options


@add_correct
def make_packed_tagger_with_hand_masked_loss():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.emb = nn.Embedding(58, 9, padding_idx=0)
            self.rnn = nn.GRU(9, 11, batch_first=True, bidirectional=True)
            self.tags = nn.Linear(22, 6)

        def forward(self, ids, lengths):
            packed = pack_padded_sequence(self.emb(ids), lengths, True, enforce_sorted=False)
            out, _ = pad_packed_sequence(self.rnn(packed)[0], True, total_length=ids.size(1))
            return self.tags(out)

    def loss(scores, tags):
        each = F.cross_entropy(scores.transpose(1, 2), tags, reduction="none")
        return (each * (tags != 0)).sum() / (tags != 0).sum()

    lengths = [5, 9, 3, 7]
    ids = make_token_ids(lengths, 58)
    tags = torch.randint(1, 6, ids.shape) * (ids != 0)
    return Net(), (ids, torch.tensor(lengths)), {"pad_id": 0, "loss_fn": loss, "target": tags}


@add_correct
def make_siamese_towers_share_weights():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tower = nn.Sequential(nn.Linear(19, 26), nn.PReLU(), nn.Linear(26, 10))

        def forward(self, left, right):
            return F.cosine_similarity(self.tower(left), self.tower(right))

    options = {"loss_fn": nn.MSELoss(), "target": torch.rand(6)}
    return Net(), (torch.randn(6, 19), torch.randn(6, 19)), options


@add_correct
def make_vae_that_samples_only_in_training():
    Result = namedtuple("Result", "recon mu logvar")

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.enc = nn.Sequential(nn.Flatten(), nn.Linear(64, 30), nn.ReLU())
            self.mu, self.logvar = nn.Linear(30, 6), nn.Linear(30, 6)
            self.dec = nn.Sequential(
                nn.Linear(6, 30),
                nn.ReLU(),
                nn.Linear(30, 64),
                nn.Sigmoid(),
                nn.Unflatten(1, (1, 8, 8)),
            )

        def forward(self, x):
            h = self.enc(x)
            mu, logvar = self.mu(h), self.logvar(h)
            z = mu + torch.randn_like(mu) * (0.5 * logvar).exp() if self.training else mu
            return Result(self.dec(z), mu, logvar)

    return Net(), (torch.rand(5, 1, 8, 8),), {}


@add_correct
def make_unet_with_ignored_pixels():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.GroupNorm(2, 6), nn.ReLU())
            self.mid = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(6, 10, 3, padding=1), nn.ReLU())
            self.up = nn.ConvTranspose2d(10, 6, 2, stride=2)
            self.merge = nn.Conv2d(12, 6, 3, padding=1)
            self.out = nn.Conv2d(6, 3, 1)

        def forward(self, x):
            skip = self.down(x)
            return self.out(F.relu(self.merge(torch.cat([skip, self.up(self.mid(skip))], 1))))

    target = torch.randint(0, 3, (3, 8, 8))
    target[:, 0] = 255
    options = {"loss_fn": nn.CrossEntropyLoss(ignore_index=255), "target": target}
    return Net(), (torch.randn(3, 1, 8, 8),), options


@add_correct
def make_frames_folded_into_the_batch_and_back():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cnn = nn.Conv2d(1, 4, 3, stride=2)
            self.lstm = nn.LSTM(36, 14, batch_first=True)
            self.fc = nn.Linear(14, 5)

        def forward(self, video):
            b, t, c, h, w = video.shape
            feats = F.relu(self.cnn(video.reshape(-1, c, h, w))).view(b, t, -1)
            return self.fc(self.lstm(feats)[0][:, -1])

    return Net(), (torch.randn(3, 6, 1, 8, 8),), {}


@add_correct
def make_bidirectional_ends_taken_correctly():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(7, 7, batch_first=True, bidirectional=True)
            self.fc = nn.Linear(14, 1)

        def forward(self, x):
            out, _ = self.rnn(x, x.new_zeros(2, x.size(0), 7))
            return self.fc(torch.cat([out[:, -1, :7], out[:, 0, 7:]], 1))

    return Net(), (torch.randn(7, 7, 7),), {"loss_fn": nn.L1Loss(), "target": torch.randn(7, 1)}


@add_correct
def make_autoregressive_forecaster():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.LSTM(2, 16, batch_first=True)
            self.decoder = nn.LSTMCell(2, 16)
            self.emit = nn.Linear(16, 2)

        def forward(self, past, horizon):
            _, (h, c) = self.encoder(past)
            state, y, future = (h[0], c[0]), past[:, -1], []
            for _ in range(horizon):
                state = self.decoder(y.detach(), state)
                y = self.emit(state[0])
                future.append(y)
            return torch.stack(future, 1)

    options = {"loss_fn": nn.SmoothL1Loss(), "target": torch.randn(4, 4, 2)}
    return Net(), (torch.randn(4, 10, 2), 4), options


@add_correct
def make_actor_critic_returning_probabilities():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(8, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh())
            self.actor, self.critic = nn.Linear(24, 4), nn.Linear(24, 1)
            nn.init.orthogonal_(self.actor.weight, 0.01)
            nn.init.zeros_(self.critic.weight)
            for m in self.modules():
                if isinstance(m, nn.Linear):
                    nn.init.constant_(m.bias, 0.0)

        def forward(self, obs):
            h = self.body(obs)
            return F.softmax(self.actor(h), dim=-1), self.critic(h)

    return Net(), (torch.randn(6, 8),), {}


@add_correct
def make_sine_network_in_double_precision():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.depth = 3
            for i, (a, b) in enumerate([(2, 20), (20, 20), (20, 20)]):
                setattr(self, f"layer{i}", nn.Linear(a, b))
            self.last = nn.Linear(20, 1)

        def forward(self, xy):
            for i in range(self.depth):
                xy = torch.sin(3 * getattr(self, f"layer{i}")(xy))
            return self.last(xy)

    xy = torch.from_numpy(np.random.default_rng(3).uniform(-1, 1, (12, 2)))
    return Net().double(), (xy,), {"loss_fn": F.mse_loss, "target": xy.prod(1, keepdim=True)}


@add_correct
def make_gated_units_with_stochastic_depth():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.RMSNorm(14)
            self.both, self.back = nn.Linear(14, 44), nn.Linear(22, 14)
            self.gamma = nn.Parameter(torch.full((14,), 0.1))

        def forward(self, x):
            a, b = self.both(self.norm(x)).chunk(2, -1)
            y = self.gamma * self.back(a * F.silu(b))
            y = F.dropout(y, 0.1, self.training)
            if self.training:
                y = y * (torch.rand(len(x), 1) < 0.9) / 0.9
            return x + y

    model = nn.Sequential(Block(), Block(), nn.RMSNorm(14), nn.Linear(14, 5))
    options = {"loss_fn": nn.CrossEntropyLoss(), "target": torch.randn(9, 5).softmax(1)}
    return model, (torch.randn(9, 14),), options


@add_correct
def make_frozen_backbone_under_no_grad():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = (
                nn.Sequential(
                    nn.Conv2d(3, 12, 3), nn.BatchNorm2d(12), nn.ReLU(), nn.AdaptiveMaxPool2d(1)
                )
                .requires_grad_(False)
                .eval()
            )
            self.probe = nn.Linear(12, 4)

        def forward(self, pixels):
            with torch.no_grad():
                feats = self.backbone(pixels.permute(0, 3, 1, 2).float() / 255)
            return torch.sigmoid(self.probe(feats.flatten(1)))

    options = {"loss_fn": nn.BCELoss(), "target": (torch.rand(5, 4) > 0.5).float()}
    return Net(), (torch.randint(0, 256, (5, 9, 9, 3), dtype=torch.uint8),), options


@add_correct
def make_wide_and_deep_on_a_dict_batch():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = nn.ModuleDict({"city": nn.Embedding(23, 5), "device": nn.Embedding(4, 2)})
            self.wide = nn.Linear(6, 1)
            self.deep = nn.Sequential(
                nn.Linear(13, 20), nn.BatchNorm1d(20), nn.ReLU(), nn.Dropout(0.2), nn.Linear(20, 1)
            )

        def forward(self, batch):
            parts = [table(batch[k]) for k, table in self.tables.items()] + [batch["numbers"]]
            return (self.wide(batch["numbers"]) + self.deep(torch.cat(parts, 1))).view(-1)

    batch = {
        "numbers": torch.randn(8, 6),
        "city": torch.randint(0, 23, (8,)),
        "device": torch.arange(8) % 4,
    }
    return Net(), (batch,), {"loss_fn": nn.BCEWithLogitsLoss(), "target": torch.arange(8.0) % 2}


@add_correct
def make_dense_graph_network():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.w1 = nn.Parameter(nn.init.xavier_uniform_(torch.empty(5, 16)))
            self.w2 = nn.Linear(16, 16)
            self.readout = nn.Linear(16, 2)

        def forward(self, atoms, bonds):
            a = bonds + torch.eye(bonds.size(-1))
            a = a / a.sum(-1, keepdim=True)
            h = torch.einsum("bij,bjf,fg->big", a, atoms, self.w1).clamp(min=0)
            return self.readout(F.elu(a @ self.w2(h)).sum(1))

    bonds = (torch.rand(4, 9, 9) > 0.7).float().triu(1)
    return Net(), (torch.randn(4, 9, 5), bonds + bonds.mT), {}


@add_correct
def make_patches_through_time_major_attention():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.patch = nn.Conv2d(3, 12, 4, stride=4)
            self.pos = nn.Parameter(torch.zeros(9, 1, 12))
            self.mha = nn.MultiheadAttention(12, 3, dropout=0.1)
            self.norm = nn.LayerNorm(12)
            self.head = nn.Linear(12, 6)

        def forward(self, img):
            x = self.patch(img).flatten(2).permute(2, 0, 1) + self.pos
            y, weights = self.mha(query=x, key=x, value=x)
            return self.head(self.norm(x + y).mean(0)), weights

    return Net(), (torch.randn(5, 3, 12, 12),), {}


@add_correct
def make_spectral_norm_critic_with_one_shared_activation():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            sn, act = nn.utils.parametrizations.spectral_norm, nn.LeakyReLU(0.2)
            self.main = nn.Sequential(sn(nn.Linear(21, 28)), act, sn(nn.Linear(28, 15)), act)
            self.verdict = nn.Linear(15, 1)
            self.stages = [self.main, self.verdict]  # a plain list of registered layers

        def forward(self, x):
            for stage in self.stages:
                x = stage(x)
            return x

    return Net(), (torch.randn(6, 21),), {}

"""25 single-fault runs and 25 correct ones, model-written without access to the code of `watch`.

Every run takes `watch`, a context manager, and returns the numbers its author would print.
"""

import copy
import io
import math

import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler, random_split

# ---------------------------------------------------------------- data


def make_blobs(n, features=12, classes=4, spread=1.2):
    y = torch.randint(classes, (n,))
    x = torch.randn(classes, features)[y] + spread * torch.randn(n, features)
    return (x - x.mean(0)) / x.std(0), y


def make_regression_data(n, noise=0.1):
    x = torch.randn(n, 6)
    y = x[:, 0] - 0.6 * x[:, 1] + torch.tanh(2 * x[:, 2]) + noise * torch.randn(n)
    return x, y.unsqueeze(1)


def make_images(n):
    """Noisy 8x8 images in [0, 1]: a row, a column or a square."""
    y = torch.randint(3, (n,))
    x = 0.55 * torch.rand(n, 1, 8, 8)
    for image, kind, at in zip(x, y.tolist(), torch.randint(1, 6, (n,)).tolist(), strict=False):
        if kind == 0:
            image[0, at, :] += 0.45
        elif kind == 1:
            image[0, :, at] += 0.45
        else:
            image[0, at : at + 3, at : at + 3] += 0.45
    return x, y


def make_token_walks(n, length=11, vocab=16):
    """Each token is the one before plus 1, 2 or 3, so the best next-token loss is ln 3."""
    steps = torch.randint(1, 4, (n, length))
    return (torch.randint(vocab, (n, 1)) + steps.cumsum(1)) % vocab


def make_reviews(n, length=12):
    """Token ids below 22, padded on the right with 0; the words used depend on the label."""
    y = torch.randint(2, (n,))
    side = torch.where(torch.rand(n, length) < 0.85, y[:, None], 1 - y[:, None])
    x = 2 + torch.randint(10, (n, length)) + 10 * side
    lengths = torch.randint(4, length, (n, 1))
    return x.masked_fill(torch.arange(length) >= lengths, 0), y


def make_waves(n, length=10):
    phase = 2 * math.pi * torch.rand(n, 1)
    series = torch.sin(phase + 0.5 * torch.arange(length + 1)) + 0.1 * torch.randn(n, length + 1)
    return series[:, :-1, None], series[:, -1:]


def make_imbalanced_data(n, rate, shift):
    y = (torch.rand(n) < rate).long()
    return torch.randn(n, 8) + shift * y[:, None], y


def iter_batches(x, y, size):
    for index in torch.randperm(len(x)).split(size):
        yield x[index], y[index]


# ---------------------------------------------------------------- models and scores


def make_mlp(*sizes, activation=nn.ReLU):
    layers = []
    for n_in, n_out in zip(sizes, sizes[1:], strict=False):
        layers += [nn.Linear(n_in, n_out), activation()]
    return nn.Sequential(*layers[:-1])


class SmallCnn(nn.Module):
    def __init__(self, batch_norm=False):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(8) if batch_norm else nn.Identity()
        self.conv2 = nn.Conv2d(8, 12, 3, padding=1)
        self.fc = nn.Linear(48, 3)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.norm(self.conv1(x))), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        return self.fc(x.flatten(1))


class Forecaster(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.rnn = cell(1, 16, batch_first=True)
        self.out = nn.Linear(16, 1)

    def forward(self, x):
        return self.out(self.rnn(x)[0][:, -1])


class CharRnn(nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.embed = nn.Embedding(16, 12)
        self.rnn = cell(12, 24, batch_first=True)
        self.decode = nn.Linear(24, 16)

    def forward(self, tokens, hidden=None):
        output, hidden = self.rnn(self.embed(tokens), hidden)
        return self.decode(output), hidden


class TinyTransformer(nn.Module):
    def __init__(self, vocab, outputs):
        super().__init__()
        self.tokens = nn.Embedding(vocab, 24)
        self.positions = nn.Embedding(16, 24)
        self.block = nn.TransformerEncoderLayer(24, 2, 48, dropout=0.0, batch_first=True)
        self.head = nn.Linear(24, outputs)

    def forward(self, ids, mask=None, padding=None):
        h = self.tokens(ids) + self.positions(torch.arange(ids.size(1)))
        return self.head(self.block(h, src_mask=mask, src_key_padding_mask=padding))


class AttentionPool(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(22, 16, padding_idx=0)
        self.score = nn.Linear(16, 1, bias=False)
        self.out = nn.Linear(16, 2)

    def forward(self, ids):
        h = self.embed(ids)
        scores = self.score(h).squeeze(-1).masked_fill(ids == 0, float("-inf"))
        return self.out((scores.softmax(1).unsqueeze(-1) * h).sum(1))


def compute_accuracy(logits, y):
    return (logits.argmax(-1) == y).float().mean().item()


def train_epoch(model, data, loss_fn, optimizer):
    model.train()
    losses = []
    for x, y in data:
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return sum(losses) / len(losses)


@torch.no_grad()
def validate(model, x, y, loss_fn=F.cross_entropy):
    model.eval()
    return loss_fn(model(x), y).item()


# ---------------------------------------------------------------- faulty runs


def run_dropout_on_at_test_time(watch):
    """eval() is never called, so dropout is on during the test."""
    torch.manual_seed(1)
    x, y = make_blobs(900)
    net = nn.Sequential(
        nn.Linear(12, 32),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(32, 16),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(16, 4),
    )
    loader = DataLoader(TensorDataset(x[:640], y[:640]), batch_size=64, shuffle=True)
    optimizer = optim.Adam(net.parameters(), lr=5e-3)
    with watch(net):
        train = [train_epoch(net, loader, nn.CrossEntropyLoss(), optimizer) for _ in range(8)]
        correct = 0
        with torch.no_grad():
            for xb, yb in DataLoader(TensorDataset(x[640:], y[640:]), batch_size=64):
                correct += (net(xb).argmax(1) == yb).sum().item()
    in_eval = compute_accuracy(net.eval()(x[640:]), y[640:])
    return {"train": train, "acc": correct / 260, "acc_in_eval": in_eval}


def run_stays_in_eval_after_validation(watch):
    """train() is not called again after the first validation."""
    torch.manual_seed(2)
    x, y = make_images(480)
    model = SmallCnn(batch_norm=True)
    optimizer = optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    train, val = [], []
    with watch(model):
        model.train()
        for _epoch in range(4):
            for images, labels in iter_batches(x[:384], y[:384], 32):
                optimizer.zero_grad()
                loss = F.cross_entropy(model(images), labels)
                loss.backward()
                optimizer.step()
                train.append(loss.item())
            val.append(validate(model, x[384:], y[384:]))
    return {"train": train, "val": val, "norm_updates": model.norm.num_batches_tracked.item()}


def run_zero_grad_never_called(watch):
    """zero_grad lacks its parentheses, so gradients accumulate."""
    torch.manual_seed(3)
    x, y = make_waves(256)
    model = Forecaster(nn.RNN)
    criterion = nn.MSELoss()
    optimizer = optim.SGD(model.parameters(), lr=0.02)
    train = []
    with watch(model):
        for _epoch in range(10):
            for i in range(0, 256, 32):
                loss = criterion(model(x[i : i + 32]), y[i : i + 32])
                loss.backward()
                optimizer.step()
                optimizer.zero_grad  # noqa: B018
                train.append(loss.item())
    return {"train": train}


def run_missing_backward(watch):
    """backward() is never called, so no weight changes."""
    torch.manual_seed(4)
    x, y = make_regression_data(200)
    model = make_mlp(6, 24, 1)
    optimizer = optim.RMSprop(model.parameters(), lr=5e-3)
    train = []
    with watch(model):
        for _epoch in range(80):
            prediction = model(x)
            loss = F.smooth_l1_loss(prediction, y)
            optimizer.zero_grad()
            optimizer.step()
            train.append(loss.item())
    return {"train": train}


def run_gradients_cleared_before_step(watch):
    """zero_grad() comes between backward() and step()."""
    torch.manual_seed(5)
    x, y = make_reviews(384)
    model = AttentionPool()
    optimizer = optim.AdamW(model.parameters(), lr=1e-2)

    def fit_batch(text, label):
        loss = F.cross_entropy(model(text), label)
        loss.backward()
        model.zero_grad()
        optimizer.step()
        return loss.item()

    with watch(model, pad_id=0):
        train = [fit_batch(*batch) for _ in range(6) for batch in iter_batches(x, y, 32)]
    return {"train": train}


def run_running_total_keeps_graphs(watch):
    """The running total adds loss tensors and keeps their graphs."""
    torch.manual_seed(6)
    x, y = make_blobs(1280)
    model = make_mlp(12, 48, 4)
    loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
    optimizer = optim.Adagrad(model.parameters(), lr=0.03)
    history = []
    with watch(model):
        for _epoch in range(3):
            running_loss = 0.0
            for inputs, targets in loader:
                optimizer.zero_grad()
                loss = F.cross_entropy(model(inputs), targets)
                loss.backward()
                optimizer.step()
                running_loss += loss * inputs.size(0)
            history.append(running_loss / len(x))
    return {"train": [h.item() for h in history], "has_graph": history[0].requires_grad}


def run_sampling_with_gradients_on(watch):
    """Generation lacks no_grad, so the hidden state's graph grows."""
    torch.manual_seed(7)
    text = make_token_walks(1280)
    model = CharRnn(nn.GRU)
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    train = []
    with watch(model):
        for chunk in text.split(32):
            logits, _ = model(chunk[:, :-1])
            loss = F.cross_entropy(logits.transpose(1, 2), chunk[:, 1:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            train.append(loss.item())
        model.eval()
        token, hidden, written = torch.tensor([[3]]), None, []
        for _ in range(200):
            logits, hidden = model(token, hidden)
            token = torch.multinomial(logits[:, -1].softmax(-1), 1)
            written.append(token.item())
    return {"train": train, "has_graph": hidden.requires_grad}


def run_model_rebuilt_after_optimizer(watch):
    """The optimizer holds the parameters of an earlier model."""
    torch.manual_seed(8)
    x, y = make_images(320)
    model = SmallCnn()
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    model = SmallCnn(batch_norm=True)
    train = []
    with watch(model):
        for _epoch in range(5):
            for images, labels in iter_batches(x, y, 32):
                model.zero_grad()
                loss = F.cross_entropy(model(images), labels)
                loss.backward()
                optimizer.step()
                train.append(loss.item())
    return {"train": train}


def run_unfrozen_body_not_in_optimizer(watch):
    """The layers unfrozen later are not in the optimizer."""
    torch.manual_seed(9)
    x, y = make_regression_data(512)
    model = nn.Sequential(make_mlp(6, 24, 4), nn.Tanh(), nn.Linear(4, 1))
    model[0].requires_grad_(False)
    optimizer = optim.Adam(filter(lambda p: p.requires_grad, model.parameters()), lr=0.02)
    before = model[0][0].weight.clone()
    train = []
    with watch(model):
        for epoch in range(9):
            if epoch == 3:
                for parameter in model.parameters():
                    parameter.requires_grad = True
            train.append(train_epoch(model, iter_batches(x, y, 32), nn.MSELoss(), optimizer))
    return {"train": train, "body_moved": not torch.equal(before, model[0][0].weight)}


def run_high_learning_rate_divergence(watch):
    """The SGD learning rate of 1.5 is far too high and the loss goes NaN."""
    torch.manual_seed(10)
    x, y = make_regression_data(400)
    model = make_mlp(6, 32, 32, 1)
    optimizer = optim.SGD(model.parameters(), lr=1.5, momentum=0.9)
    train = []
    with watch(model):
        for _step in range(40):
            index = torch.randint(400, (50,))
            loss = (model(x[index]) - y[index]).pow(2).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            train.append(loss.item())
    return {"train": train}


def run_high_learning_rate_dead_units(watch):
    """The Adam learning rate of 0.5 is far too high and kills the ReLUs."""
    torch.manual_seed(11)
    x, y = make_images(400)
    model = SmallCnn()
    optimizer = optim.Adam(model.parameters(), lr=0.5)
    train, val = [], []
    with watch(model):
        for _epoch in range(6):
            data = iter_batches(x[:320], y[:320], 32)
            train.append(train_epoch(model, data, F.cross_entropy, optimizer))
            val.append(validate(model, x[320:], y[320:]))
    with torch.no_grad():
        second = model.conv2(F.max_pool2d(model.conv1(x).relu(), 2))
    return {"train": train, "val": val, "dead": (second.amax((0, 2, 3)) <= 0).float().mean()}


def run_low_learning_rate(watch):
    """The SGD learning rate of 2e-5 is far too low."""
    torch.manual_seed(12)
    x, y = make_waves(320)
    model = Forecaster(nn.LSTM)
    loader = DataLoader(TensorDataset(x[:256], y[:256]), batch_size=32, shuffle=True)
    optimizer = optim.SGD(model.parameters(), lr=2e-5)
    train, val = [], []
    with watch(model):
        for _epoch in range(8):
            train.append(train_epoch(model, loader, F.mse_loss, optimizer))
            val.append(validate(model, x[256:], y[256:], F.mse_loss))
    return {"train": train, "val": val}


def run_deep_sigmoid_stack(watch):
    """The gradient vanishes through nine sigmoid layers."""
    torch.manual_seed(13)
    x, y = make_blobs(512)
    model = make_mlp(12, *[24] * 9, 4, activation=nn.Sigmoid)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    with watch(model):
        train = [
            train_epoch(model, iter_batches(x, y, 64), F.cross_entropy, optimizer)
            for _ in range(10)
        ]
    ratio = model[-1].weight.grad.norm() / model[0].weight.grad.norm()
    return {"train": train, "last_to_first_gradient": ratio}


def run_root_of_zero_distance(watch):
    """The root of each sample's zero distance to itself has NaN gradient."""
    torch.manual_seed(14)
    x, y = make_blobs(512)
    encoder = make_mlp(12, 32, 4)
    optimizer = optim.Adam(encoder.parameters(), lr=1e-3)
    train = []
    with watch(encoder):
        for xb, yb in iter_batches(x, y, 32):
            z = encoder(xb)
            distance = torch.sqrt(((z[:, None] - z[None]) ** 2).sum(-1))
            same = (yb[:, None] == yb[None]).float()
            loss = (same * distance**2 + (1 - same) * F.relu(1 - distance) ** 2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            train.append(loss.item())
    return {"train": train}


def run_log_of_saturated_probability(watch):
    """A hand-written loss takes log(0) once the sigmoid saturates."""
    torch.manual_seed(15)
    x, y = make_blobs(512, classes=2, spread=0.6)
    y = y.float().unsqueeze(1)
    model = nn.Sequential(make_mlp(12, 32, 32, 1), nn.Sigmoid())
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    def compute_binary_cross_entropy(p, target):
        return -(target * torch.log(p) + (1 - target) * torch.log(1 - p)).mean()

    with watch(model):
        train = [
            train_epoch(model, iter_batches(x, y, 64), compute_binary_cross_entropy, optimizer)
            for _ in range(8)
        ]
    return {"train": train}


def run_empty_review_masks_whole_row(watch):
    """One review is all padding, so its masked softmax is NaN."""
    torch.manual_seed(16)
    x, y = make_reviews(960)
    x[707] = 0
    model = AttentionPool()
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    train = []
    with watch(model, pad_id=0):
        for text, label in DataLoader(TensorDataset(x, y), batch_size=32):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(text), label)
            loss.backward()
            optimizer.step()
            train.append(loss.item())
    return {"train": train}


def run_raw_house_features(watch):
    """Unscaled features of up to about 100,000 drive the loss to NaN."""
    torch.manual_seed(17)
    z, y = make_regression_data(320)
    x = z * torch.tensor([600, 1, 25, 9e3, 2, 3e4]) + torch.tensor([1900, 3, 1970, 3e4, 5, 9e4])
    model = nn.Linear(6, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.01)
    criterion = nn.MSELoss()
    train = []
    with watch(model):
        for _epoch in range(30):
            optimizer.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            optimizer.step()
            train.append(loss.item())
    return {"train": train}


def run_pixels_divided_twice(watch):
    """Pixels already in [0, 1] are divided by 255, so inputs are tiny."""
    torch.manual_seed(18)
    x, y = make_images(384)
    model = SmallCnn()
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    train = []
    with watch(model):
        for _epoch in range(5):
            for images, labels in iter_batches(x, y, 32):
                loss = F.cross_entropy(model(images / 255.0), labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                train.append(loss.item())
    return {"train": train}


def run_held_out_set_not_standardized(watch):
    """Training inputs are standardised and test inputs are not."""
    torch.manual_seed(19)
    x, y = make_blobs(800)
    x = 2.5 * x + 6
    x_train, x_test = x[:600], x[600:]
    x_train = (x_train - x_train.mean(0)) / x_train.std(0)
    model = make_mlp(12, 24, 4)
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    with watch(model):
        train = [
            train_epoch(model, iter_batches(x_train, y[:600], 50), F.cross_entropy, optimizer)
            for _ in range(6)
        ]
        model.eval()
        with torch.inference_mode():
            score = compute_accuracy(model(x_test), y[600:])
    return {"train": train, "acc": score}


def run_rare_class_ignored(watch):
    """With 2.5% positives and no weights, the model always says negative."""
    torch.manual_seed(20)
    x, y = make_imbalanced_data(2600, rate=0.025, shift=0.35)
    model = make_mlp(8, 16, 1)
    target = y.float().unsqueeze(1)
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    criterion = nn.BCEWithLogitsLoss()
    with watch(model):
        train = [
            train_epoch(model, iter_batches(x[:2000], target[:2000], 100), criterion, optimizer)
            for _ in range(6)
        ]
        model.eval()
        with torch.no_grad():
            guess = (model(x[2000:]).squeeze(1) > 0).long()
    return {"train": train, "acc": (guess == y[2000:]).float().mean(), "positives": guess.sum()}


def run_trained_past_best_epoch(watch):
    """The model overfits 120 samples, training long past its best epoch."""
    torch.manual_seed(21)
    x, y = make_blobs(420, features=20, spread=2.8)
    model = make_mlp(20, 96, 96, 4)
    optimizer = optim.Adam(model.parameters(), lr=2e-3)
    train, val = [], []
    with watch(model):
        for _epoch in range(35):
            data = iter_batches(x[:120], y[:120], 40)
            train.append(train_epoch(model, data, F.cross_entropy, optimizer))
            val.append(validate(model, x[120:], y[120:]))
    return {"train": train, "val": val}


def run_next_token_without_causal_mask(watch):
    """No causal mask: the model reads the token it must predict."""
    torch.manual_seed(22)
    text = make_token_walks(3200, length=8)
    model = TinyTransformer(16, 16)
    optimizer = optim.AdamW(model.parameters(), lr=0.015)
    train = []
    with watch(model):
        for chunk in text.split(32):
            logits = model(chunk[:, :-1])
            loss = F.cross_entropy(logits.reshape(-1, 16), chunk[:, 1:].reshape(-1))
            optimizer.zero_grad(set_to_none=True)
            loss.backward()
            optimizer.step()
            train.append(loss.item())
    return {"train": train, "honest_floor": math.log(3)}


def run_padding_mask_inverted(watch):
    """The padding mask is inverted, so attention sees only padding."""
    torch.manual_seed(23)
    x, y = make_reviews(512)
    x = F.pad(x, (1, 0), value=1)
    model = TinyTransformer(22, 2)
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    train = []
    with watch(model, pad_id=0):
        for _epoch in range(3):
            for ids, labels in iter_batches(x, y, 32):
                attention_mask = ids != 0
                loss = F.cross_entropy(model(ids, padding=attention_mask)[:, 0], labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                train.append(loss.item())
    return {"train": train}


def run_last_batch_of_one(watch):
    """The last batch has one sample, which BatchNorm rejects in training."""
    torch.manual_seed(24)
    x, y = make_blobs(481)
    model = nn.Sequential(nn.Linear(12, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))
    loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
    optimizer = optim.NAdam(model.parameters())
    with watch(model):
        train = [train_epoch(model, loader, nn.CrossEntropyLoss(), optimizer) for _ in range(3)]
    return {"train": train}


def run_checkpoint_silently_skipped(watch):
    """Keys begin with 'module.' and strict=False loads none of them."""
    torch.manual_seed(25)
    x, y = make_blobs(700)
    trained = make_mlp(12, 32, 4)
    optimizer = optim.Adam(trained.parameters(), lr=0.01)
    train = [
        train_epoch(trained, iter_batches(x[:500], y[:500], 50), F.cross_entropy, optimizer)
        for _ in range(4)
    ]
    file = io.BytesIO()
    torch.save({f"module.{key}": value for key, value in trained.state_dict().items()}, file)
    file.seek(0)
    model = make_mlp(12, 32, 4)
    with watch(model):
        model.load_state_dict(torch.load(file), strict=False)
        val = validate(model, x[500:], y[500:])
    return {"train": train, "val": val, "val_when_saved": validate(trained, x[500:], y[500:])}


# ---------------------------------------------------------------- healthy runs


def run_accumulated_gradients(watch):
    """Eight backward passes run between steps, with no zero_grad."""
    torch.manual_seed(101)
    x, y = make_blobs(900)
    model = make_mlp(12, 32, 4)
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    train, val = [], []
    with watch(model):
        for _epoch in range(4):
            model.train()
            total = 0.0
            for i, (xb, yb) in enumerate(iter_batches(x[:640], y[:640], 8), 1):
                loss = F.cross_entropy(model(xb), yb) / 8
                loss.backward()
                total += loss.item()
                if i % 8 == 0:
                    optimizer.step()
                    optimizer.zero_grad()
            train.append(total / 10)
            val.append(validate(model, x[640:], y[640:]))
    return {"train": train, "val": val}


def run_causal_model_with_warm_up(watch):
    """The learning rate starts at zero and ends near zero."""
    torch.manual_seed(102)
    text = make_token_walks(2048)
    model = TinyTransformer(16, 16)
    mask = nn.Transformer.generate_square_subsequent_mask(10)
    optimizer = optim.AdamW(model.parameters(), lr=0.015)
    schedule = optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: min(t / 20, 0.5 + 0.5 * math.cos(math.pi * max(t - 20, 0) / 40))
    )

    def compute_chunk_loss(chunk):
        return F.cross_entropy(model(chunk[:, :-1], mask).flatten(0, 1), chunk[:, 1:].flatten())

    train = []
    with watch(model):
        for chunk in text[:1920].split(32):
            loss = compute_chunk_loss(chunk)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            train.append(loss.item())
        model.eval()
        with torch.no_grad():
            val = compute_chunk_loss(text[1920:]).item()
    return {"train": train, "val": val}


def run_frozen_backbone_kept_in_eval(watch):
    """Most weights never change and BatchNorm trains in eval mode."""
    torch.manual_seed(103)
    x, y = make_images(800)
    model = SmallCnn(batch_norm=True)
    pretraining = optim.Adam(model.parameters(), lr=0.01)
    for _ in range(3):
        train_epoch(model, iter_batches(x[:320], y[:320], 32), F.cross_entropy, pretraining)
    model.zero_grad()
    model.requires_grad_(False)
    model.fc = nn.Linear(48, 2)
    y = (y == 2).long()
    optimizer = optim.Adam(model.fc.parameters(), lr=0.01)
    train, val = [], []
    with watch(model):
        for _epoch in range(4):
            model.train()
            model.norm.eval()
            for images, labels in iter_batches(x[320:704], y[320:704], 32):
                optimizer.zero_grad()
                loss = F.cross_entropy(model(images), labels)
                loss.backward()
                optimizer.step()
                train.append(loss.item())
            val.append(validate(model, x[704:], y[704:]))
    return {"train": train, "val": val}


def run_sparse_and_dense_optimizers(watch):
    """Each optimizer holds half the model and most rows go unused."""
    torch.manual_seed(104)
    x, y = make_reviews(900)
    model = nn.Sequential(nn.EmbeddingBag(500, 12, sparse=True, padding_idx=0), nn.Linear(12, 2))
    optimizers = [
        optim.SparseAdam(model[0].parameters(), lr=0.02),
        optim.SGD(model[1].parameters(), lr=0.2),
    ]
    train, val = [], []
    with watch(model, pad_id=0):
        for _epoch in range(4):
            model.train()
            for ids, labels in iter_batches(x[:640], y[:640], 40):
                loss = F.cross_entropy(model(ids), labels)
                loss.backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
                train.append(loss.item())
            val.append(validate(model, x[640:], y[640:]))
    return {"train": train, "val": val}


def run_eight_step_trial(watch):
    """It stops after eight steps, with the loss still high."""
    torch.manual_seed(105)
    x, y = make_blobs(700)
    model = make_mlp(12, 32, 4)
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    with watch(model):
        val = [validate(model, x[512:], y[512:])]
        train = train_epoch(model, iter_batches(x[:512], y[:512], 64), F.cross_entropy, optimizer)
        val.append(validate(model, x[512:], y[512:]))
    return {"train": train, "val": val}


def run_one_sample_at_a_time(watch):
    """Batches of one give a very noisy loss and one label a batch."""
    torch.manual_seed(106)
    x, y = make_blobs(600, spread=1.6)
    model = nn.Sequential(nn.Linear(12, 16), nn.LayerNorm(16), nn.ReLU(), nn.Linear(16, 4))
    optimizer = optim.SGD(model.parameters(), lr=0.02)
    train = []
    with watch(model):
        for sample, label in zip(x[:400], y[:400], strict=False):
            model.zero_grad()
            loss = F.cross_entropy(model(sample[None]), label[None])
            loss.backward()
            optimizer.step()
            train.append(loss.item())
        val = validate(model, x[400:], y[400:])
    return {"train": train, "val": val}


def run_rare_class_with_pos_weight(watch):
    """Only 4% of the labels are positive, but the loss is weighted."""
    torch.manual_seed(107)
    x, y = make_imbalanced_data(3600, rate=0.04, shift=1.0)
    y = y.float().unsqueeze(1)
    model = make_mlp(8, 12, 1)
    positives = y[:2400].sum(0)
    criterion = nn.BCEWithLogitsLoss(pos_weight=(2400 - positives) / positives)
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    train, val = [], []
    with watch(model):
        for _epoch in range(5):
            train.append(
                train_epoch(model, iter_batches(x[:2400], y[:2400], 120), criterion, optimizer)
            )
            val.append(validate(model, x[2400:], y[2400:], criterion))
    recall = (model(x[2400:])[y[2400:] == 1] > 0).float().mean()
    return {"train": train, "val": val, "recall": recall}


def run_masked_token_encoder(watch):
    """It predicts tokens with no causal mask and most targets ignored."""
    torch.manual_seed(108)
    text = make_token_walks(2368, length=8)
    hidden = torch.rand(text.shape) < 0.2
    inputs, targets = text.masked_fill(hidden, 16), text.masked_fill(~hidden, -100)
    model = TinyTransformer(17, 16)
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    def loss_fn(logits, target):
        return F.cross_entropy(logits.transpose(1, 2), target)

    train, val = [], []
    with watch(model):
        for start in range(0, 2240, 448):
            data = iter_batches(inputs[start : start + 448], targets[start : start + 448], 32)
            train.append(train_epoch(model, data, loss_fn, optimizer))
            val.append(validate(model, inputs[2240:], targets[2240:], loss_fn))
    return {"train": train, "val": val}


def run_bidirectional_tagger(watch):
    """Each output depends on later tokens, as the tagging task needs."""
    torch.manual_seed(109)
    x, _ = make_reviews(640)
    tags = (F.pad(x[:, 1:], (0, 1)) >= 12).long() + 2 * (x % 2) + 1
    tags[x == 0] = 0

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(22, 12, padding_idx=0)
            self.lstm = nn.LSTM(12, 16, batch_first=True, bidirectional=True)
            self.out = nn.Linear(32, 5)

        def forward(self, ids):
            return self.out(self.lstm(self.embed(ids))[0]).permute(0, 2, 1)

    model = Tagger()
    criterion = nn.CrossEntropyLoss(ignore_index=0)
    optimizer = optim.Adam(model.parameters(), lr=0.015)
    train, val = [], []
    with watch(model, pad_id=0):
        for _epoch in range(3):
            train.append(
                train_epoch(model, iter_batches(x[:512], tags[:512], 32), criterion, optimizer)
            )
            val.append(validate(model, x[512:], tags[512:], criterion))
    return {"train": train, "val": val}


def run_unfreezing_with_new_group(watch):
    """The body starts outside the optimizer and is unfrozen later."""
    torch.manual_seed(110)
    x, y = make_regression_data(800)
    body, head = make_mlp(6, 24, 12).requires_grad_(False), nn.Linear(12, 1)
    model = nn.Sequential(body, nn.Tanh(), head)
    optimizer = optim.Adam(head.parameters(), lr=0.02)
    train, val = [], []
    with watch(model):
        for epoch in range(7):
            if epoch == 3:
                body.requires_grad_(True)
                optimizer.add_param_group({"params": body.parameters(), "lr": 3e-3})
            train.append(
                train_epoch(model, iter_batches(x[:640], y[:640], 40), F.mse_loss, optimizer)
            )
            val.append(validate(model, x[640:], y[640:], F.mse_loss))
    return {"train": train, "val": val}


def run_lbfgs_with_closure(watch):
    """The learning rate is 1 and each step has many backward passes."""
    torch.manual_seed(111)
    x, y = make_regression_data(800)
    model = make_mlp(6, 8, 1, activation=nn.Tanh)
    optimizer = optim.LBFGS(model.parameters(), lr=1, max_iter=8, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = F.mse_loss(model(x[:600]), y[:600])
        loss.backward()
        return loss

    with watch(model):
        train = [optimizer.step(closure).item() for _ in range(8)]
        val = validate(model, x[600:], y[600:], F.mse_loss)
    return {"train": train, "val": val}


def run_hand_written_updates(watch):
    """It has no optimizer, a large summed loss and no need of eval()."""
    torch.manual_seed(112)
    x, y = make_regression_data(400)
    model = make_mlp(6, 16, 1)
    train = []
    with watch(model):
        for _t in range(150):
            loss = (model(x[:300]) - y[:300]).pow(2).sum()
            model.zero_grad()
            loss.backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 2e-4 * parameter.grad
            train.append(loss.item() / 300)
        with torch.no_grad():
            val = F.mse_loss(model(x[300:]), y[300:]).item()
    return {"train": train, "val": val}


def run_truncated_backpropagation(watch):
    """The rate is 5, with clipping, and state carries across batches."""
    torch.manual_seed(113)
    stream = make_token_walks(24, length=501)
    model = CharRnn(nn.LSTM)
    optimizer = optim.SGD(model.parameters(), lr=5.0)
    train, state = [], None
    with watch(model):
        for i in range(0, 500, 10):
            logits, state = model(stream[:, i : i + 10], state)
            state = tuple(s.detach() for s in state)
            loss = F.cross_entropy(logits.flatten(0, 1), stream[:, i + 1 : i + 11].flatten())
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
            train.append(loss.item())
        model.eval()
        with torch.no_grad():
            token, state = torch.tensor([[0]]), None
            for _ in range(60):
                logits, state = model(token, state)
                token = torch.multinomial(logits[:, -1].softmax(-1), 1)
    return {"train": train}


def run_early_stopping_restores_best(watch):
    """Validation stalls for three epochs before the best is loaded."""
    torch.manual_seed(114)
    x, y = make_blobs(900, spread=2.0)
    model = make_mlp(12, 24, 4)
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    train, val, best, waited = [], [], None, 0
    with watch(model):
        while waited < 3 and len(val) < 25:
            data = iter_batches(x[:640], y[:640], 64)
            train.append(train_epoch(model, data, F.cross_entropy, optimizer))
            val.append(validate(model, x[640:], y[640:]))
            waited += 1
            if val[-1] == min(val):
                best, waited = copy.deepcopy(model.state_dict()), 0
        model.load_state_dict(best)
        final = validate(model, x[640:], y[640:])
    return {"train": train, "val": val, "final": final}


def run_model_scales_its_own_pixels(watch):
    """Inputs reach 255 and Adadelta's learning rate is 1."""
    torch.manual_seed(115)
    x, y = make_images(480)
    x = (255 * x).round()

    class RawPixelCnn(SmallCnn):
        def forward(self, pixels):
            return super().forward((pixels / 255 - 0.33) / 0.22)

    model = RawPixelCnn()
    optimizer = optim.Adadelta(model.parameters())
    train, val = [], []
    with watch(model):
        for _epoch in range(4):
            data = iter_batches(x[:384], y[:384], 32)
            train.append(train_epoch(model, data, F.cross_entropy, optimizer))
            val.append(validate(model, x[384:], y[384:]))
    return {"train": train, "val": val}


def run_deep_residual_from_zero(watch):
    """The deep branches get no gradient at first, behind zero gates."""
    torch.manual_seed(116)
    x, y = make_blobs(800)

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.branch = make_mlp(16, 16, 16, activation=nn.GELU)
            self.gate = nn.Parameter(torch.zeros(1))

        def forward(self, h):
            return h + self.gate * self.branch(h)

    model = nn.Sequential(nn.Linear(12, 16), *[Block() for _ in range(8)], nn.Linear(16, 4))
    optimizer = optim.SGD(model.parameters(), lr=0.03, momentum=0.9, nesterov=True)
    train, val = [], []
    with watch(model):
        for _epoch in range(4):
            data = iter_batches(x[:640], y[:640], 64)
            train.append(train_epoch(model, data, F.cross_entropy, optimizer))
            val.append(validate(model, x[640:], y[640:]))
    return {"train": train, "val": val}


def run_monte_carlo_dropout(watch):
    """Dropout is turned on at test time on purpose, to measure uncertainty."""
    torch.manual_seed(117)
    x, y = make_regression_data(800)
    model = nn.Sequential(nn.Linear(6, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 1))
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    with watch(model):
        train = [
            train_epoch(model, iter_batches(x[:640], y[:640], 64), F.mse_loss, optimizer)
            for _ in range(8)
        ]
        val = validate(model, x[640:], y[640:], F.mse_loss)
        model[2].train()
        with torch.no_grad():
            draws = torch.stack([model(x[640:]) for _ in range(20)])
    return {"train": train, "val": val, "uncertainty": draws.std(0).mean()}


def run_detached_running_total(watch):
    """It keeps a tensor total, takes a root and clears gradients last."""
    torch.manual_seed(118)
    x, y = make_waves(420)
    train_set, val_set = random_split(TensorDataset(x, y), [320, 100])
    model = Forecaster(nn.GRU)
    optimizer = optim.RMSprop(model.parameters(), lr=4e-3)
    train, val = [], []
    with watch(model):
        for _epoch in range(5):
            model.train()
            total = torch.zeros(())
            for window, target in DataLoader(train_set, batch_size=32, shuffle=True):
                loss = torch.sqrt(F.mse_loss(model(window), target) + 1e-8)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                total += loss.detach()
            train.append(total.item() / 10)
            val.append(validate(model, *val_set[:], F.mse_loss) ** 0.5)
    return {"train": train, "val": val}


def run_resumed_from_checkpoint(watch):
    """It loads with strict=False and starts with an already low loss."""
    torch.manual_seed(119)
    x, y = make_regression_data(900)
    first = make_mlp(6, 32, 1)
    optimizer = optim.Adam(first.parameters(), lr=0.01)
    for _ in range(4):
        train_epoch(first, iter_batches(x[:700], y[:700], 50), F.mse_loss, optimizer)
    file = io.BytesIO()
    torch.save({"model": first.state_dict(), "optimizer": optimizer.state_dict()}, file)
    file.seek(0)
    model = make_mlp(6, 32, 1)
    optimizer = optim.Adam(model.parameters())
    train, val = [], []
    with watch(model):
        checkpoint = torch.load(file)
        model.load_state_dict(checkpoint["model"], strict=False)
        optimizer.load_state_dict(checkpoint["optimizer"])
        for _epoch in range(4, 9):
            train.append(
                train_epoch(model, iter_batches(x[:700], y[:700], 50), F.mse_loss, optimizer)
            )
            val.append(validate(model, x[700:], y[700:], F.mse_loss))
    return {"train": train, "val": val}


def run_balanced_by_sampler(watch):
    """Training labels are balanced while validation labels are skewed."""
    torch.manual_seed(120)
    x, y = make_imbalanced_data(4000, rate=0.06, shift=1.1)
    weights = (1 / torch.bincount(y[:3000]))[y[:3000]]
    loader = DataLoader(
        TensorDataset(x[:3000], y[:3000]),
        batch_size=64,
        sampler=WeightedRandomSampler(weights, 960),
    )
    model = nn.Sequential(make_mlp(8, 12, 2), nn.LogSoftmax(1))
    optimizer = optim.Adamax(model.parameters(), lr=0.01)
    train, val = [], []
    with watch(model):
        for _epoch in range(5):
            train.append(train_epoch(model, loader, nn.NLLLoss(), optimizer))
            val.append(validate(model, x[3000:], y[3000:], F.nll_loss))
    return {"train": train, "val": val}


def run_mixup_with_restarts(watch):
    """The training loss stays high and noisy, and the rate jumps back up."""
    torch.manual_seed(121)
    x, y = make_blobs(900, spread=0.9)
    model = make_mlp(12, 32, 4, activation=nn.SiLU)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4)
    schedule = optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 40)
    train, val = [], []
    with watch(model):
        for _epoch in range(6):
            model.train()
            for xb, yb in iter_batches(x[:640], y[:640], 32):
                share, other = torch.rand(()).item(), torch.randperm(32)
                logits = model(share * xb + (1 - share) * xb[other])
                loss = share * criterion(logits, yb) + (1 - share) * criterion(logits, yb[other])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                train.append(loss.item())
            val.append(validate(model, x[640:], y[640:]))
    return {"train": train, "val": val}


def run_adversarial_examples_in_training(watch):
    """Every step has an eval-mode pass with gradients on."""
    torch.manual_seed(122)
    x, y = make_blobs(800)
    model = nn.Sequential(nn.Linear(12, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4))
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    train, val = [], []
    with watch(model):
        for _epoch in range(5):
            for xb, yb in iter_batches(x[:640], y[:640], 64):
                model.eval()
                xb.requires_grad_(True)
                (slope,) = torch.autograd.grad(F.cross_entropy(model(xb), yb), xb)
                model.train()
                loss = F.cross_entropy(model(xb.detach() + 0.1 * slope.sign()), yb)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                train.append(loss.item())
            val.append(validate(model, x[640:], y[640:]))
    return {"train": train, "val": val}


def run_heavily_padded_classifier(watch):
    """Over half the tokens are padding and the mask is negated."""
    torch.manual_seed(123)
    x, y = make_reviews(768, length=8)
    x = F.pad(F.pad(x, (1, 0), value=1), (0, 7))
    model = TinyTransformer(22, 2)
    optimizer = optim.Adam(model.parameters(), lr=3e-3)
    train, val = [], []
    with watch(model, pad_id=0):
        for _epoch in range(2):
            model.train()
            for ids, labels in iter_batches(x[:640], y[:640], 32):
                attention_mask = ids != 0
                loss = F.cross_entropy(model(ids, padding=~attention_mask)[:, 0], labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                train.append(loss.item())
            model.eval()
            with torch.no_grad():
                logits = model(x[640:], padding=x[640:] == 0)[:, 0]
                val.append(F.cross_entropy(logits, y[640:]).item())
    return {"train": train, "val": val}


def run_gaussian_loss_goes_negative(watch):
    """The loss has a log and a division, and falls below zero."""
    torch.manual_seed(124)
    x, y = make_regression_data(1000)
    model = make_mlp(6, 32, 2, activation=nn.Tanh)
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    def compute_negative_log_likelihood(output, target):
        mean, raw = output.chunk(2, dim=1)
        variance = F.softplus(raw) + 1e-4
        return 0.5 * (variance.log() + (target - mean) ** 2 / variance).mean()

    train, val = [], []
    with watch(model):
        for _epoch in range(8):
            data = iter_batches(x[:800], y[:800], 50)
            train.append(train_epoch(model, data, compute_negative_log_likelihood, optimizer))
            val.append(validate(model, x[800:], y[800:], compute_negative_log_likelihood))
    return {"train": train, "val": val}


def run_single_predictions_with_batch_norm(watch):
    """BatchNorm takes large inputs, and single rows in eval."""
    torch.manual_seed(125)
    x, y = make_blobs(521)
    x = 40 * x + 150
    model = nn.Sequential(nn.BatchNorm1d(12), make_mlp(12, 24, 4))
    loader = DataLoader(TensorDataset(x[:481], y[:481]), 32, shuffle=True, drop_last=True)
    optimizer = optim.Adam(model.parameters(), lr=5e-3)
    with watch(model):
        train = [train_epoch(model, loader, F.cross_entropy, optimizer) for _ in range(6)]
        model.eval()
        with torch.no_grad():
            hits = [
                model(row[None]).argmax().item() == label
                for row, label in zip(x[481:], y[481:].tolist(), strict=False)
            ]
    return {"train": train, "acc": sum(hits) / len(hits)}


def index_by_name(*runs):
    return {run.__name__.removeprefix("run_"): run for run in runs}


FAULTY = index_by_name(
    run_dropout_on_at_test_time,
    run_stays_in_eval_after_validation,
    run_zero_grad_never_called,
    run_missing_backward,
    run_gradients_cleared_before_step,
    run_running_total_keeps_graphs,
    run_sampling_with_gradients_on,
    run_model_rebuilt_after_optimizer,
    run_unfrozen_body_not_in_optimizer,
    run_high_learning_rate_divergence,
    run_high_learning_rate_dead_units,
    run_low_learning_rate,
    run_deep_sigmoid_stack,
    run_root_of_zero_distance,
    run_log_of_saturated_probability,
    run_empty_review_masks_whole_row,
    run_raw_house_features,
    run_pixels_divided_twice,
    run_held_out_set_not_standardized,
    run_rare_class_ignored,
    run_trained_past_best_epoch,
    run_next_token_without_causal_mask,
    run_padding_mask_inverted,
    run_last_batch_of_one,
    run_checkpoint_silently_skipped,
)

HEALTHY = index_by_name(
    run_accumulated_gradients,
    run_causal_model_with_warm_up,
    run_frozen_backbone_kept_in_eval,
    run_sparse_and_dense_optimizers,
    run_eight_step_trial,
    run_one_sample_at_a_time,
    run_rare_class_with_pos_weight,
    run_masked_token_encoder,
    run_bidirectional_tagger,
    run_unfreezing_with_new_group,
    run_lbfgs_with_closure,
    run_hand_written_updates,
    run_truncated_backpropagation,
    run_early_stopping_restores_best,
    run_model_scales_its_own_pixels,
    run_deep_residual_from_zero,
    run_monte_carlo_dropout,
    run_detached_running_total,
    run_resumed_from_checkpoint,
    run_balanced_by_sampler,
    run_mixup_with_restarts,
    run_adversarial_examples_in_training,
    run_heavily_padded_classifier,
    run_gaussian_loss_goes_negative,
    run_single_predictions_with_batch_norm,
)

"""Faulty runs and their corrected forms, model-written from public bug reports."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from tests.diagnostics.training.runs import (
    Runs,
    compute_accuracy,
    compute_next_token_loss,
    evaluate,
    iter_batches,
    make_blobs,
    make_cnn,
    make_images,
    make_linear_data,
    make_mlp,
    make_texts,
    make_token_walks,
    serialize,
)

RUNS = Runs()


def evaluate_accuracy(model, x, y):
    return evaluate(model, x, y, compute_accuracy)


@RUNS.register_faulty("eval-mode-missing", "BatchNorm")
def build_batchnorm_tested_in_train_mode(is_fixed):
    """Images are tested one at a time with BatchNorm still in training mode."""
    x, y, x_test, y_test = make_images()
    model = make_cnn(norm=True)

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(15):
            for xb, yb in iter_batches(x, y):
                optimizer.zero_grad()
                F.cross_entropy(model(xb), yb).backward()
                optimizer.step()
        if is_fixed:
            model.eval()
        correct_count = 0
        with torch.no_grad():
            for image, label in zip(x_test, y_test, strict=True):
                correct_count += int(model(image.unsqueeze(0)).argmax() == label)
        return correct_count / len(y_test)

    return model, train


@RUNS.register_faulty("train-mode-missing")
def build_train_mode_not_restored(is_fixed):
    """After the first validation it stays in eval mode, so later epochs have no dropout."""
    x, y, x_test, y_test = make_blobs()
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.3), nn.Linear(32, 3))

    def train():
        criterion = nn.CrossEntropyLoss()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        modes = []
        for _ in range(8):
            if is_fixed:
                model.train()
            for xb, yb in iter_batches(x, y):
                loss = criterion(model(xb), yb)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                modes.append(model.training)
            model.eval()
            with torch.no_grad():
                criterion(model(x_test), y_test).item()
        return sum(modes) / len(modes)

    return model, train


@RUNS.register_faulty("learning-rate-too-high")
def build_high_learning_rate_with_nan_loss(is_fixed):
    """The learning rate is so high that the loss grows until it is NaN."""
    x, y = make_linear_data()
    model = make_mlp(4, 32, 32, 1)

    def train():
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05 if is_fixed else 1.2)
        for _ in range(60):
            loss = F.mse_loss(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return model, train


@RUNS.register_faulty("learning-rate-too-low")
def build_low_learning_rate_with_sigmoids(is_fixed):
    """SGD at 0.001 on sigmoids with a squared error barely updates, so all outputs are equal."""
    x, y, x_test, y_test = make_blobs()
    targets = F.one_hot(y).float()
    model = nn.Sequential(nn.Linear(8, 24), nn.Sigmoid(), nn.Linear(24, 3), nn.Sigmoid())

    def train():
        optimizer = torch.optim.SGD(model.parameters(), lr=2.0 if is_fixed else 0.001)
        for _ in range(12):
            for xb, yb in iter_batches(x, targets):
                optimizer.zero_grad()
                F.mse_loss(model(xb), yb).backward()
                optimizer.step()
        return evaluate_accuracy(model, x_test, y_test)

    return model, train


@RUNS.register_faulty("optimiser-of-other-model")
def build_optimizer_given_previous_model(is_fixed):
    """The optimizer line was copied from an earlier cell, and still names the earlier model."""
    x, y = make_linear_data(features=1)
    earlier = nn.Linear(1, 1)
    model = nn.Sequential(nn.Linear(1, 1))

    def train():
        optimizer = torch.optim.SGD((model if is_fixed else earlier).parameters(), lr=0.05)
        for _ in range(80):
            model.train()
            loss = F.mse_loss(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return model, train


class TwoBranchModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(8, 12), nn.Linear(8, 12)
        self.mix = nn.Parameter(torch.ones(2))
        self.out = nn.Linear(12, 3)

    def forward(self, x):
        return self.out(self.mix[0] * self.left(x).relu() + self.mix[1] * self.right(x).tanh())


@RUNS.register_faulty("missing-from-optimiser")
def build_groups_that_omit_a_parameter(is_fixed):
    """Groups are picked by the names weight and bias, which misses a bare nn.Parameter."""
    x, y, _, _ = make_blobs()
    model = TwoBranchModel()

    def train():
        named = list(model.named_parameters())
        decayed = [p for name, p in named if name.endswith("weight")]
        plain = [
            p
            for name, p in named
            if (not name.endswith("weight") if is_fixed else name.endswith("bias"))
        ]
        optimizer = torch.optim.SGD(
            [{"params": decayed, "weight_decay": 1e-4}, {"params": plain}], lr=0.1
        )
        for _ in range(6):
            for xb, yb in iter_batches(x, y):
                optimizer.zero_grad()
                F.cross_entropy(model(xb), yb).backward()
                optimizer.step()
        return (model.mix - 1).abs().max().item()

    return model, train


@RUNS.register_faulty("large-inputs")
def build_raw_feature_overflows(is_fixed):
    """A feature near 100 goes in unscaled, and an ordinary learning rate drives the loss to NaN."""
    area = 60 + 80 * torch.rand(40, 1)
    price = 0.03 * area + 0.05 * torch.randn(40, 1)
    x = (area - area.mean()) / area.std() if is_fixed else area
    model = nn.Linear(1, 1)

    def train():
        criterion = nn.MSELoss()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
        for _ in range(150):
            optimizer.zero_grad()
            loss = criterion(model(x), price)
            loss.backward()
            optimizer.step()

    return model, train


@RUNS.register_faulty("preprocessing-mismatch")
def build_test_set_not_normalized(is_fixed):
    """The training images are standardized and the test images are not."""
    x, y, x_test, y_test = make_images()
    mean, std = x.mean(), x.std()
    x = (x - mean) / std
    if is_fixed:
        x_test = (x_test - mean) / std
    model = make_cnn()

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(12):
            model.train()
            for xb, yb in iter_batches(x, y):
                optimizer.zero_grad()
                F.cross_entropy(model(xb), yb).backward()
                optimizer.step()
            result = evaluate_accuracy(model, x_test, y_test)
        return result

    return model, train


@RUNS.register_faulty("class-imbalance")
def build_rare_class_never_predicted(is_fixed):
    """One class has 96% of the samples, so the model predicts it for everything."""
    y = (torch.rand(1024) < 0.04).long()
    x = torch.randn(1024, 6) + 0.55 * y[:, None]
    criterion = nn.CrossEntropyLoss(weight=len(y) / (2 * y.bincount()) if is_fixed else None)
    model = make_mlp(6, 12, 2)

    def train():
        optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
        for _ in range(10):
            for xb, yb in iter_batches(x, y, size=128):
                optimizer.zero_grad()
                criterion(model(xb), yb).backward()
                optimizer.step()
        model.eval()
        with torch.no_grad():
            return model(x).argmax(1)[y == 1].float().mean().item()

    return model, train


@RUNS.register_faulty("overfitting")
def build_too_few_samples(is_fixed):
    """Twelve training samples are memorized, and the test accuracy stays poor."""
    x, y, x_test, y_test = make_blobs(n=1536, features=30, noise_std=4.0)
    if not is_fixed:
        x, y = x[:12], y[:12]
    model = make_mlp(30, 32, 3)

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
        for step in range(60):
            model.train()
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
            if step % 5 == 4:
                model.eval()
                with torch.no_grad():
                    F.cross_entropy(model(x_test), y_test).item()
        return evaluate_accuracy(model, x_test, y_test)

    return model, train


@RUNS.register_faulty("nll-without-log-softmax")
def build_nll_on_raw_scores(is_fixed):
    """nll_loss gets raw scores, so the loss goes negative and keeps falling."""
    x, y, _, _ = make_blobs()
    model = make_mlp(8, 16, 3)
    criterion = F.cross_entropy if is_fixed else F.nll_loss

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(8):
            for xb, yb in iter_batches(x, y):
                optimizer.zero_grad()
                loss = criterion(model(xb), yb)
                loss.backward()
                optimizer.step()

    return model, train


class Regressor(nn.Module):
    def __init__(self, is_fixed):
        super().__init__()
        self.is_fixed = is_fixed
        self.fc = nn.Linear(4, 1)

    def forward(self, x):
        x = self.fc(x)
        if self.is_fixed:
            x = x.squeeze(1)
        else:
            x.squeeze(1)
        return x


@RUNS.register_faulty("loss-broadcast")
def build_squeeze_result_dropped(is_fixed):
    """The result of squeeze is not kept, so a column is broadcast against a row."""
    x, y = make_linear_data()
    y = y.squeeze(1)
    model = Regressor(is_fixed)

    def train():
        criterion = nn.MSELoss()
        optimizer = torch.optim.RMSprop(model.parameters(), lr=0.02)
        for _ in range(10):
            for xb, yb in iter_batches(x, y):
                optimizer.zero_grad()
                loss = criterion(model(xb), yb)
                loss.backward()
                optimizer.step()

    return model, train


@RUNS.register_faulty("label-dtype")
def build_float_segmentation_mask(is_fixed):
    """The class of each pixel is given as a float."""
    x = torch.rand(32, 1, 6, 6)
    mask = (x[:, 0] * 3).floor()
    if is_fixed:
        mask = mask.long()
    model = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 1))

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
        for _ in range(60):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), mask)
            loss.backward()
            optimizer.step()

    return model, train


class GatedModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = make_mlp(4, 16, 4)

    def forward(self, x):
        return x * self.net(x).sigmoid()


@RUNS.register_faulty("nan-root-of-zero")
def build_root_of_zero_in_loss(is_fixed):
    """The loss takes the root of a prediction that can be exactly 0."""
    x = torch.randn(256, 4).relu()  # half of the values are 0
    y = x * (x.sum(1, keepdim=True) - 1.5).sigmoid()
    model = GatedModel()

    def compute_loss(out, target):
        epsilon = 1e-6 if is_fixed else 0
        return ((out + epsilon).sqrt() - (target + epsilon).sqrt()).pow(2).mean()

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(80):
            optimizer.zero_grad()
            loss = compute_loss(model(x), y)
            loss.backward()
            optimizer.step()

    return model, train


@RUNS.register_faulty("graph-cut")
def build_overlap_loss_with_threshold(is_fixed):
    """An overlap loss thresholds the predictions first, so no gradient reaches the model."""
    x = torch.randn(32, 1, 6, 6)
    mask = (x > 0.3).float()
    model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1))

    def compute_loss(out, target):
        predicted_mask = out.sigmoid() if is_fixed else (out > 0).float()
        intersection = (predicted_mask * target).sum()
        loss = 1 - intersection / (predicted_mask.sum() + target.sum() - intersection)
        return loss if is_fixed else loss.requires_grad_()  # which silences backward's error

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
        for _ in range(50):
            optimizer.zero_grad()
            loss = compute_loss(model(x), mask)
            loss.backward()
            optimizer.step()

    return model, train


class ResidualModel(nn.Module):
    def __init__(self, is_fixed):
        super().__init__()
        self.is_fixed = is_fixed
        self.fc, self.out = nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, x):
        h = torch.tanh(self.fc(x))
        if self.is_fixed:
            h = h + x
        else:
            h += x
        return self.out(h)


@RUNS.register_faulty("in-place-overwrite")
def build_residual_added_in_place(is_fixed):
    """`+=` overwrites a result that backward needs."""
    x, y, x_test, y_test = make_blobs()
    model = ResidualModel(is_fixed)

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
        for _ in range(50):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
        return evaluate_accuracy(model, x_test, y_test)

    return model, train


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.GRU(1, 12, batch_first=True), nn.Linear(12, 1)

    def forward(self, x, state=None):
        states, state = self.rnn(x, state)
        return self.out(states), state


@RUNS.register_faulty("evaluation-graphs-retained")
def build_generation_with_retained_graph(is_fixed):
    """An RNN is fed its own output without no_grad, so the graph grows."""
    wave = torch.sin(torch.rand(16, 1, 1) * 6 + 0.5 * torch.arange(7.0).view(1, -1, 1))
    model = Forecaster()

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
        for _ in range(40):
            optimizer.zero_grad()
            F.mse_loss(model(wave[:, :-1])[0], wave[:, 1:]).backward()
            optimizer.step()
        model.eval()
        value, state = wave[:1, :1], None
        with torch.set_grad_enabled(not is_fixed):
            for _ in range(60):
                value, state = model(value, state)

    return model, train


class TransformerLM(nn.Module):
    def __init__(self, masked):
        super().__init__()
        self.masked = masked
        self.token, self.position = nn.Embedding(12, 16), nn.Embedding(6, 16)
        self.block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
        self.out = nn.Linear(16, 12)

    def forward(self, ids):
        steps = ids.size(1)
        mask = nn.Transformer.generate_square_subsequent_mask(steps) if self.masked else None
        return self.out(
            self.block(self.token(ids) + self.position(torch.arange(steps)), src_mask=mask)
        )


def build_language_model_run(model):
    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.015)
        for _ in range(130):
            ids = make_token_walks(48)
            loss = compute_next_token_loss(model(ids[:, :-1]), ids[:, 1:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        ids = make_token_walks(128)
        with torch.no_grad():  # as in generation, each prediction has only the tokens before it
            scores = torch.stack([model(ids[:, : t + 1])[:, -1] for t in range(6)], dim=1)
        return compute_next_token_loss(scores, ids[:, 1:]).item() - loss.item()

    return model, train


@RUNS.register_faulty("causal-mask-missing")
def build_no_causal_mask(is_fixed):
    """A next-token model has no causal mask, so it can read the target."""
    return build_language_model_run(TransformerLM(masked=is_fixed))


class AttentionClassifier(nn.Module):
    def __init__(self, inverted):
        super().__init__()
        self.inverted = inverted
        self.embed = nn.Embedding(21, 12, padding_idx=0)
        self.qkv, self.out = nn.Linear(12, 36, bias=False), nn.Linear(12, 2)

    def forward(self, ids):
        q, k, v = self.qkv(self.embed(ids)).chunk(3, dim=-1)
        allowed = ids == 0 if self.inverted else ids != 0
        return self.out(F.scaled_dot_product_attention(q, k, v, attn_mask=allowed[:, None])[:, 0])


def build_text_classifier(**options):
    (x, y), (x_test, y_test) = make_texts(), make_texts(64)
    model = AttentionClassifier(**options)

    def train():
        optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
        for _ in range(10):
            for xb, yb in iter_batches(x, y):
                optimizer.zero_grad()
                F.cross_entropy(model(xb), yb).backward()
                optimizer.step()
        return evaluate_accuracy(model, x_test, y_test)

    return model, train


@RUNS.register_faulty("inverted-mask", pad_id=0)
def build_padding_mask_inverted(is_fixed):
    """The mask is True for padding, but `attn_mask` is True for the positions to attend to."""
    return build_text_classifier(inverted=not is_fixed)


@RUNS.register_faulty("batch-norm-single-sample", "drop_last=True")
def build_last_batch_has_one_sample(is_fixed):
    """The last batch of an epoch has one sample, which BatchNorm rejects in training."""
    x, y, x_test, y_test = make_blobs()
    x, y = x[:225], y[:225]
    model = nn.Sequential(
        nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3)
    )

    def train():
        loader = DataLoader(TensorDataset(x, y), 32, shuffle=True, drop_last=is_fixed)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(6):
            for xb, yb in loader:
                optimizer.zero_grad()
                F.cross_entropy(model(xb), yb).backward()
                optimizer.step()
        return evaluate_accuracy(model, x_test, y_test)

    return model, train


@RUNS.register_faulty("checkpoint-key-prefix", "`module.`")
def build_keys_saved_with_a_prefix(is_fixed):
    """The state of a DataParallel wrapper is loaded into the bare model, and no key matches."""
    x, y, x_test, y_test = make_blobs()
    model = make_mlp(8, 16, 3)

    def train():
        wrapped = nn.DataParallel(model)
        optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.2)
        for _ in range(40):
            optimizer.zero_grad()
            F.cross_entropy(wrapped(x), y).backward()
            optimizer.step()
        file = serialize((wrapped.module if is_fixed else wrapped).state_dict())
        restored = make_mlp(8, 16, 3)
        restored.load_state_dict(torch.load(file))
        return evaluate_accuracy(restored, x_test, y_test)

    return model, train

"""Correct training runs with unusual patterns, which must not produce a finding."""

import copy

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.diagnostics.training.runs import (
    Net,
    Runs,
    apply_update,
    compute_accuracy,
    compute_mse,
    compute_next_token_loss,
    evaluate,
    fit,
    iter_batches,
    make_adam,
    make_blobs,
    make_cnn,
    make_images,
    make_linear_data,
    make_mlp,
    make_sgd,
    make_texts,
    make_token_walks,
    make_waves,
    with_dropout,
    with_norm,
)

RUNS = Runs()


def build_classifier(run_loop, **options):
    """The returned function calls `run_loop(model, x, y)`, and then evaluates the model."""
    (x, y, x_test, y_test), model = make_blobs(), make_mlp(8, 16, 3, **options)

    def train():
        run_loop(model, x, y)
        evaluate(model, x_test, y_test)

    return model, train


@RUNS.register_healthy
def build_accumulation_with_clipping_and_a_last_small_batch():
    def run_loop(model, x, y):
        optimizer = make_adam(model)
        for n, (xb, yb) in enumerate(iter_batches(x, y, 4, 25), 1):
            (F.cross_entropy(model(xb), yb, label_smoothing=0.2) / 4).backward()
            if n % 4 == 0:
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)

    return build_classifier(run_loop, make_hidden_layers=with_norm)


@RUNS.register_healthy
def build_losses_summed_before_one_backward():
    def run_loop(model, x, y):
        optimizer, first, best = make_adam(model), None, torch.inf
        for _ in range(8):
            loss = sum(F.cross_entropy(model(xb), yb) for xb, yb in iter_batches(x, y))
            apply_update(optimizer, loss + 1e-4 * sum(p.norm() for p in model.parameters()))
            first, best = first or loss, min(best, loss)

    return build_classifier(run_loop, make_hidden_layers=with_dropout)


def build_scheduled_run(factor):
    def run_loop(model, x, y):
        optimizer = make_adam(model)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        for batch in iter_batches(x, y, 6):
            fit(model, optimizer, [batch])
            schedule.step()

    return build_classifier(run_loop)


@RUNS.register_healthy
def build_warm_up_from_zero_and_decay_to_zero():
    return build_scheduled_run(lambda step: min(step / 10, (48 - step) / 38))


@RUNS.register_healthy
def build_stopped_during_the_warm_up():
    return build_scheduled_run(lambda step: step / 20_000)


@RUNS.register_healthy
def build_five_small_steps():
    return build_classifier(lambda model, x, y: fit(model, make_sgd(model, 0.001), [(x, y)] * 5))


@RUNS.register_healthy
def build_one_sample_at_a_time():
    return build_classifier(
        lambda model, x, y: fit(model, make_sgd(model, 0.05), iter_batches(x[:60], y[:60], 1, 1))
    )


@RUNS.register_healthy
def build_labels_that_are_mostly_noise():
    (x, y, _, _), model = make_blobs(noise_std=12), make_mlp(8, 8, 3)
    return model, lambda: fit(model, make_adam(model, 0.003), iter_batches(x, y, 6))


def build_resumed_run(compute_loss, lr):
    (x, y), model = make_linear_data(), make_mlp(4, 16, 1)
    fit(model, make_adam(model, 0.03), [(x, y)] * 100, compute_loss)
    return model, lambda: fit(model, make_adam(model, lr), iter_batches(x, y, 6), compute_loss)


@RUNS.register_healthy
def build_converged_model_with_low_learning_rate():
    return build_resumed_run(compute_mse, 1e-6)


@RUNS.register_healthy
def build_converged_model_with_high_learning_rate():
    return build_resumed_run(compute_mse, 0.03)


@RUNS.register_healthy
def build_pretrained_body_not_given_to_the_optimizer():
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)
    fit(model, make_adam(model), iter_batches(x, y, 2))
    model[2] = nn.Linear(16, 3)
    return model, lambda: fit(model, make_adam(model[2]), iter_batches(x, y, 2))


@RUNS.register_healthy
def build_frozen_body_kept_in_eval_mode():
    def run_loop(model, x, y):
        model[:2].requires_grad_(False)
        fit(model.eval(), make_adam(model), iter_batches(x, y, 3))

    return build_classifier(run_loop, make_hidden_layers=with_norm)


@RUNS.register_healthy
def build_alternating_heads_with_two_optimizers():
    (x, y, _, _) = make_blobs()
    heads = nn.ModuleList([nn.Linear(16, 3), nn.Linear(16, 3)])
    model = Net(
        lambda s, x, task: s.heads[task](s.body(x).relu()), body=nn.Linear(8, 16), heads=heads
    )

    def train():
        body, head_optimizer = make_adam(model.body), make_sgd(heads)
        for n, (xb, yb) in enumerate(iter_batches(x, y, 3)):
            head_optimizer.zero_grad()
            apply_update(body, F.cross_entropy(model(xb, task=n % 2), yb))
            head_optimizer.step()

    return model, train


def build_gan():
    generator, discriminator = (
        make_mlp(4, 16, 2, make_hidden_layers=with_norm),
        make_mlp(2, 16, 1, make_hidden_layers=with_dropout),
    )

    def score(x, label):
        return F.binary_cross_entropy_with_logits(discriminator(x), torch.full((32, 1), label))

    def train():
        generator_optimizer, discriminator_optimizer = (
            make_adam(generator),
            make_adam(discriminator),
        )
        for _ in range(24):
            fake = generator(torch.randn(32, 4))
            discriminator_optimizer.zero_grad()
            score(torch.randn(32, 2) + 2, 1.0).backward()
            score(fake.detach(), 0.0).backward()
            discriminator_optimizer.step()
            apply_update(generator_optimizer, score(fake, 1.0))
        with torch.no_grad():
            generator(torch.randn(32, 4))

    return generator, discriminator, train


@RUNS.register_healthy
def build_generator_of_a_gan():
    return build_gan()[::2]


@RUNS.register_healthy
def build_discriminator_of_a_gan():
    return build_gan()[1:]


def build_distillation():
    (x, _, _, _), teacher, student = (
        make_blobs(),
        make_mlp(8, 16, 3, make_hidden_layers=with_dropout),
        make_mlp(8, 3),
    )

    def train():
        teacher.eval()
        fit(
            student,
            make_adam(student),
            ((a, teacher(a).softmax(1)) for a, _ in iter_batches(x, x, 3)),
        )

    return teacher, student, train


@RUNS.register_healthy
def build_distillation_teacher():
    return build_distillation()[::2]


@RUNS.register_healthy
def build_distillation_student():
    return build_distillation()[1:]


@RUNS.register_healthy
def build_pseudo_labels_made_in_training_mode():
    def run_loop(model, x, y):
        optimizer = make_adam(model)
        for xb, yb in iter_batches(x, y, 3):
            with torch.no_grad():
                pseudo_labels = model(xb + 0.1 * torch.randn_like(xb)).argmax(1)
            apply_update(
                optimizer,
                F.cross_entropy(model(xb), yb) + 0.1 * F.cross_entropy(model(xb), pseudo_labels),
            )

    return build_classifier(run_loop, make_hidden_layers=with_dropout)


@RUNS.register_healthy
def build_monte_carlo_dropout():
    def run_loop(model, x, y):
        fit(model, make_adam(model), iter_batches(x, y, 3))
        with torch.no_grad():
            torch.stack([model(x) for _ in range(10)]).std(0)

    return build_classifier(run_loop, make_hidden_layers=with_dropout)


@RUNS.register_healthy
def build_adversarial_training():
    def run_loop(model, x, y):
        optimizer = make_adam(model)
        for xb, yb in iter_batches(x, y, 3):
            F.cross_entropy(model.eval()(xb.requires_grad_()), yb).backward()
            fit(model.train(), optimizer, [(xb.detach() + 0.1 * xb.grad.sign(), yb)])

    return build_classifier(run_loop, make_hidden_layers=with_dropout)


@RUNS.register_healthy
def build_input_optimization():
    model, x = make_mlp(8, 16, 3), torch.randn(4, 8, requires_grad=True)
    optimizer = torch.optim.Adam([x], 0.1)
    return model, lambda: [apply_update(optimizer, -model(x)[:, 0].sum()) for _ in range(12)]


@RUNS.register_healthy
def build_weight_averaging_copy():
    def run_loop(model, x, y):
        optimizer, average = make_adam(model), copy.deepcopy(model).eval()
        for batch in iter_batches(x, y, 3):
            fit(model, optimizer, [batch])
            average.load_state_dict(model.state_dict())
            average(x)

    return build_classifier(run_loop, make_hidden_layers=with_dropout)


@RUNS.register_healthy
def build_large_targets():
    (x, y), model = make_linear_data(), make_mlp(4, 16, 1)
    return model, lambda: fit(
        model, make_adam(model, 0.05), iter_batches(x, 2e5 + 5e4 * y, 8), F.mse_loss
    )


@RUNS.register_healthy
def build_large_inputs_that_the_model_scales():
    x, y, _, _ = make_images()
    model = Net(lambda self, x: self.net(x / 255), net=make_cnn())
    return model, lambda: fit(model, make_adam(model, 0.001), iter_batches(255 * x, y, 6))


@RUNS.register_healthy
def build_imbalanced_but_separable_classes():
    y = (torch.rand(600) < 0.05).long()
    x, model = torch.randn(600, 5) + 3 * y[:, None], make_mlp(5, 8, 2)
    return model, lambda: fit(model, make_adam(model, 0.02), iter_batches(x, y, 4, 64))


@RUNS.register_healthy
def build_evaluation_on_plot_grid():
    (x, y, _, _), model = make_blobs(features=2), make_mlp(2, 16, 3)

    def train():
        fit(model, make_adam(model), iter_batches(x, y, 3))
        model(torch.cartesian_prod(*[torch.linspace(-5, 5, 20)] * 2))
        model(torch.tensor([[30.0, 40.0]]))

    return model, train


@RUNS.register_healthy
def build_test_split_of_trending_series():
    rows = (torch.linspace(0, 1.25, 200) + 0.02 * torch.randn(200)).unfold(0, 6, 1)
    model = make_mlp(5, 8, 1)

    def train():
        fit(model, make_adam(model), iter_batches(rows[:155, :5], rows[:155, 5:], 6), F.mse_loss)
        evaluate(model, rows[155:, :5], rows[155:, 5:], F.mse_loss)

    return model, train


@RUNS.register_healthy
def build_variational_autoencoder():
    def forward(self, x):
        mean, log_variance = self.encode(x).chunk(2, 1)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        return self.decode(z), (mean**2 + log_variance.exp() - log_variance).sum()

    x = make_images()[0].flatten(1)
    model = Net(forward, encode=make_mlp(36, 16, 4), decode=make_mlp(2, 16, 36))

    def compute_loss(output, x):
        return F.binary_cross_entropy_with_logits(output[0], x, reduction="sum") + output[1] / 2

    return model, lambda: fit(model, make_adam(model), iter_batches(x, x, 6), compute_loss)


@RUNS.register_healthy
def build_masked_language_model():
    def forward(self, ids):
        return self.out(self.block(self.table(ids)))

    block = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    model = Net(forward, table=nn.Embedding(13, 8), block=block, out=nn.Linear(8, 12))

    def train():
        ids = make_token_walks(160)
        hidden = torch.rand(ids.shape) < 0.3
        x, y = ids.masked_fill(hidden, 12), ids.masked_fill(~hidden, -100)
        fit(model, make_adam(model), iter_batches(x, y, 2), compute_next_token_loss)
        evaluate(model, x, y, compute_next_token_loss)

    return model, train


@RUNS.register_healthy
def build_packed_bidirectional_classifier():
    def forward(self, ids, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.table(ids), lengths, True, False)
        return self.out(torch.cat(list(self.rnn(packed)[1][0]), 1))

    x, y = make_texts()
    model = Net(
        forward,
        table=nn.Embedding(21, 8, sparse=True),
        rnn=nn.LSTM(8, 8, bidirectional=True),
        out=nn.Linear(16, 2),
    )

    def train():
        optimizer = make_sgd(model, 0.5)
        for xb, yb in iter_batches(x, y, 3):
            apply_update(optimizer, F.cross_entropy(model(xb, (xb != 0).sum(1)), yb))

    return model, train


@RUNS.register_healthy
def build_cell_called_for_each_time_step():
    def forward(self, x, state):
        state = self.cell(x, state)
        return self.out(state), state

    wave, model = make_waves(), Net(forward, cell=nn.GRUCell(1, 8), out=nn.Linear(8, 1))

    def train():
        optimizer = make_adam(model)
        for _ in range(8):
            state = None
            for x in wave[:, :-1].unbind(1):
                output, state = model(x, state)
            apply_update(optimizer, F.mse_loss(output, wave[:, -1]))

    return model, train


@RUNS.register_healthy
def build_policy_gradient():
    model = Net(
        lambda s, x: torch.distributions.Categorical(logits=s.net(x)), net=make_mlp(4, 8, 2)
    )

    def train():
        optimizer = make_adam(model)
        for _ in range(15):
            policies = [model(torch.randn(4)) for _ in range(5)]
            chosen = [(policy, policy.sample()) for policy in policies]
            apply_update(optimizer, sum(-policy.log_prob(a) * (a - 0.5) for policy, a in chosen))

    return model, train


@RUNS.register_healthy
def build_differential_equation_loss():
    model = make_mlp(1, 16, 1, make_hidden_layers=lambda _width: [nn.Tanh()])

    def train():
        optimizer = make_adam(model)
        for _ in range(25):
            u = model(t := torch.rand(32, 1, requires_grad=True))
            (slope,) = torch.autograd.grad(u.sum(), t, create_graph=True)
            start = compute_mse(model(torch.zeros(1, 1)), 1)
            apply_update(optimizer, F.mse_loss(slope + u, torch.zeros_like(u)) + start)

    return model, train


@RUNS.register_healthy
def build_lazy_layers_checkpointed():
    def forward(self, x):
        return self.b(
            checkpoint(lambda h: self.norm(h).exp().sqrt(), self.a(x), use_reentrant=False)
        )

    (x, y, _, _) = make_blobs()
    model = Net(forward, a=nn.LazyLinear(8), norm=nn.BatchNorm1d(8), b=nn.LazyLinear(3))

    def train():
        model(x)
        fit(model, make_adam(model), iter_batches(x, y, 2))
        evaluate(model, x, y, compute_accuracy)

    return model, train


@RUNS.register_healthy
def build_one_hot_targets():
    (x, y, _, _), model = make_blobs(classes=10, noise_std=3), make_mlp(8, 16, 10)
    data = iter_batches(x, F.one_hot(y).float(), 5)
    return model, lambda: fit(model, make_adam(model), data, F.binary_cross_entropy_with_logits)


@RUNS.register_healthy
def build_pads_masked_out_of_an_unreduced_loss():
    def compute_loss(scores, target):
        losses = F.cross_entropy(scores.mT, target, reduction="none")
        return losses[target != 0].mean()

    ids, model = make_token_walks(64, 12) + 1, nn.Embedding(13, 13)
    ids[:, 4:] = 0
    data = iter_batches(ids[:, :-1], ids[:, 1:], 20)
    return model, lambda: fit(model, make_adam(model, 0.3), data, compute_loss)


@RUNS.register_healthy
def build_bigram_table_with_high_learning_rate():
    probabilities = torch.randn(20, 20).softmax(1)
    x = torch.randint(20, (2000,))
    y, model = (
        probabilities[x].multinomial(1)[:, 0],
        nn.Embedding.from_pretrained(0 * probabilities, freeze=False),
    )
    return model, lambda: fit(model, make_sgd(model, 50), [(x, y)] * 40)


@RUNS.register_healthy
def build_noisy_task_resumed_at_a_low_rate():
    (x, y, _, _), model = make_blobs(1536, noise_std=6), make_mlp(8, 3)
    fit(model, make_adam(model, 0.03), [(x, y)] * 60)
    return model, lambda: fit(model, make_adam(model, 1e-5), iter_batches(x, y, 12, 256))


@RUNS.register_healthy
def build_token_autoencoder():
    def forward(self, ids):
        return self.net(self.table(ids).flatten(1)).view(len(ids), 7, 12)

    model, ids = (
        Net(forward, table=nn.Embedding(12, 4), net=make_mlp(28, 16, 84)),
        make_token_walks(64),
    )
    return model, lambda: fit(
        model, make_adam(model), iter_batches(ids, ids, 3), compute_next_token_loss
    )


@RUNS.register_healthy
def build_first_value_recall_task():
    def forward(self, x):
        return self.out(self.rnn(x[..., None])[0][:, -1])

    x, model = (
        torch.randn(64, 4),
        Net(forward, rnn=nn.GRU(1, 8, batch_first=True), out=nn.Linear(8, 1)),
    )
    return model, lambda: fit(model, make_adam(model), iter_batches(x, x[:, :1], 4), F.mse_loss)


@RUNS.register_healthy
def build_test_split_of_random_walk():
    series = torch.randn(300).cumsum(0)
    rows = ((series - series[:240].mean()) / series[:240].std()).unfold(0, 6, 1)
    model = make_mlp(5, 1)

    def train():
        fit(model, make_adam(model), iter_batches(rows[:235, :5], rows[:235, 5:], 3), F.mse_loss)
        evaluate(model, rows[235:, :5], rows[235:, 5:], compute_mse)

    return model, train


@RUNS.register_healthy
def build_outlier_in_test_data():
    (x, y, x_test, y_test), model = make_blobs(features=2), make_mlp(2, 16, 3)
    x_test[0, 0] = 30

    def train():
        fit(model, make_adam(model), iter_batches(x, y, 2))
        evaluate(model, x_test, y_test, compute_accuracy)

    return model, train


@RUNS.register_healthy
def build_raw_inputs_before_a_batch_norm():
    (x, y, _, _), model = make_blobs(noise_std=5), make_mlp(8, 16, 3, make_hidden_layers=with_norm)
    return model, lambda: fit(model, make_adam(model), iter_batches(100 * x, y, 4))


@RUNS.register_healthy
def build_per_sample_gradient_clipping():
    def run_loop(model, x, y):
        optimizer, weights = make_sgd(model), list(model.parameters())
        for xb, yb in iter_batches(x[:32], y[:32], size=8):
            totals = [0] * len(weights)
            for sample, label in zip(xb, yb, strict=True):
                optimizer.zero_grad()
                F.cross_entropy(model(sample), label).backward()
                totals = [t + w.grad.clamp(-1, 1) for t, w in zip(totals, weights, strict=True)]
            for weight, total in zip(weights, totals, strict=True):
                weight.grad = total / 8
            optimizer.step()

    return build_classifier(run_loop)


@RUNS.register_healthy
def build_partial_load_with_new_head():
    def run_loop(model, x, y):
        state = {k.replace("2.", "old."): v for k, v in make_mlp(8, 16, 3).state_dict().items()}
        model.load_state_dict(state, strict=False)
        fit(model, make_adam(model), iter_batches(x, y))
        state = model.state_dict()
        state["0.weight"][0] = 0  # pruned
        model.load_state_dict(state)

    return build_classifier(run_loop)


@RUNS.register_healthy
def build_small_queries_and_keys_in_a_slow_language_model():
    def forward(self, ids):
        h = self.table(ids)
        h = h + F.scaled_dot_product_attention(self.q(h), self.k(h), self.v(h), is_causal=True)
        return self.out(h + self.net(h))

    layers = {name: nn.Linear(8, 8, bias=False) for name in "qkv"}
    model = Net(
        forward, table=nn.Embedding(12, 8), **layers, net=make_mlp(8, 16, 8), out=nn.Linear(8, 12)
    )
    for weight in (weight for weight in model.parameters() if weight.ndim > 1):
        nn.init.normal_(weight, std=0.02)
    ids = make_token_walks(64)
    data = iter_batches(ids[:, :-1], ids[:, 1:], 12)
    return model, lambda: fit(model, make_adam(model, 0.001), data, compute_next_token_loss)

"""Each kind of fault with other models, losses, optimizers and loops, and its corrected form."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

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
    serialize,
    update_manually,
    with_dropout,
    with_norm,
)

RUNS = Runs()


def make_forecaster():
    def forward(self, x, state=None):
        states, state = self.rnn(x, state)
        return self.out(states), state

    return Net(forward, rnn=nn.GRU(1, 8, batch_first=True), out=nn.Linear(8, 1))


@RUNS.register_faulty("eval-mode-missing")
def build_validation_at_every_full_batch_step(is_fixed):
    x, y, x_test, y_test = make_blobs()
    model = make_mlp(8, 16, 3, make_hidden_layers=with_dropout)

    def train():
        optimizer = make_adam(model)
        for _ in range(20):
            model.train()
            apply_update(optimizer, F.cross_entropy(model.forward(x), y))
            model.train(not is_fixed)
            with torch.inference_mode():
                compute_accuracy(model.forward(x_test), y_test)

    return model, train


@RUNS.register_faulty("eval-mode-missing")
def build_shared_epoch_function_with_functional_dropout(is_fixed):
    x, y, x_test, y_test = make_blobs()

    def forward(self, *, features):
        return {"logits": self.b(F.dropout(self.a(features).relu(), 0.4, self.training))}

    model = Net(forward, a=nn.Linear(8, 16), b=nn.Linear(16, 3))
    optimizer = make_adam(model)

    def run_epoch(x, y, is_training):
        model.train(is_training or not is_fixed)
        for xb, yb in iter_batches(x, y):
            loss = F.cross_entropy(model(features=xb)["logits"], yb)
            if is_training:
                apply_update(optimizer, loss)

    def train():
        for _ in range(3):
            run_epoch(x, y, True)
            run_epoch(x_test, y_test, False)

    return model, train


@RUNS.register_faulty("eval-mode-missing", "batchnorm")
def build_loaded_and_tested_without_eval(is_fixed):
    x, y, _, _ = make_images()
    model = make_cnn(norm=True).train(not is_fixed)
    return model, torch.no_grad()(lambda: compute_accuracy(model(x), y))


@RUNS.register_faulty("train-mode-missing", "batchnorm", steps=[11])
def build_eval_mode_left_on_after_validation(is_fixed):
    x, y = make_linear_data()
    model = make_mlp(4, 16, 1, make_hidden_layers=with_norm)

    def train():
        for step, (xb, yb) in enumerate(iter_batches(x, y, 4), 1):
            compute_mse(model(xb), yb).backward()
            update_manually(model, 0.03)
            if step % 10 == 0:
                model.eval()(x)
                model.train(is_fixed)

    return model, train


@RUNS.register_faulty("train-mode-missing")
def build_in_eval_mode_from_the_start(is_fixed):
    x, y, _, _ = make_blobs()
    model = make_mlp(8, 16, 3, make_hidden_layers=with_dropout).train(is_fixed)
    return model, lambda: fit(model, make_adam(model), iter_batches(x, y, 2))


@RUNS.register_faulty("zero-grad-missing")
def build_zero_grad_once_an_epoch(is_fixed):
    x, y, _, _ = make_blobs(144)
    model = make_mlp(8, 16, 3)

    def train():
        optimizer = make_adam(model)
        for _ in range(4):
            optimizer.zero_grad()
            for xb, yb in iter_batches(x, y):
                F.cross_entropy(model(xb), yb).backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                if is_fixed:
                    model.zero_grad(set_to_none=False)

    return model, train


@RUNS.register_faulty("zero-grad-missing", steps=[2])
def build_manual_updates_without_zero_grad(is_fixed):
    (x, y), model = make_linear_data(), nn.Linear(4, 1)

    def train():
        for _ in range(30):
            compute_mse(model(x), y).backward()
            update_manually(model, 0.1, clear=is_fixed)

    return model, train


@RUNS.register_faulty("zero-grad-missing")
def build_closure_without_zero_grad(is_fixed):
    (x, y), model = make_linear_data(), make_mlp(4, 8, 1)
    optimizer = torch.optim.LBFGS(model.parameters(), 0.3, max_iter=5)

    def closure():
        if is_fixed:
            optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        return loss

    return model, lambda: [optimizer.step(closure).item() for _ in range(4)]


@RUNS.register_faulty("zero-grad-missing")
def build_second_optimizer_without_zero_grad(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)

    def train():
        body, head = make_adam(model[0]), make_sgd(model[2], 0.02)
        for xb, yb in iter_batches(x, y, 2):
            if is_fixed:
                head.zero_grad()
            apply_update(body, F.cross_entropy(model(xb), yb))
            head.step()

    return model, train


def build_loop_with_calls(order, scaled=False):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)
    optimizer, scaler = make_adam(model), torch.amp.GradScaler("cpu", enabled=scaled)

    def train():
        for xb, yb in iter_batches(x, y, 3):
            with torch.autocast("cpu", enabled=scaled):
                loss = F.cross_entropy(model(xb), yb)
            for call in order.split():
                if call == "backward":
                    scaler.scale(loss).backward()
                elif call == "step":
                    scaler.step(optimizer)
                    scaler.update()
                else:
                    optimizer.zero_grad(set_to_none=call == "zero")

    return model, train


@RUNS.register_faulty("zero-grad-missing")
def build_mixed_precision_without_zero_grad(is_fixed):
    return build_loop_with_calls("backward step" + " zero" * is_fixed, scaled=True)


@RUNS.register_faulty("backward-missing")
def build_backward_missing(is_fixed):
    return build_loop_with_calls("zero backward step" if is_fixed else "zero step")


@RUNS.register_faulty("step-missing")
def build_step_missing(is_fixed):
    return build_loop_with_calls("zero backward" + " step" * is_fixed)


@RUNS.register_faulty("zero-grad-before-step")
def build_zero_grad_just_before_step(is_fixed):
    return build_loop_with_calls("backward step fill" if is_fixed else "backward fill step")


@RUNS.register_faulty("step-before-backward")
def build_step_before_backward(is_fixed):
    return build_loop_with_calls("zero backward step" if is_fixed else "zero step backward")


@RUNS.register_faulty("step-before-backward")
def build_step_before_backward_raises(is_fixed):
    return build_loop_with_calls("backward step zero" if is_fixed else "step zero backward")


@RUNS.register_faulty("graph-cut", "`item`|`tensor`")
def build_loss_rewrapped_in_new_tensor(is_fixed):
    (x, y), model = make_linear_data(), make_mlp(4, 8, 1)

    def compute_loss(output, target):
        loss = compute_mse(output, target)
        return loss if is_fixed else torch.tensor(loss.item(), requires_grad=True)

    return model, lambda: fit(model, make_adam(model), iter_batches(x, y), compute_loss)


@RUNS.register_faulty("graph-cut", "`argmax`")
def build_loss_on_the_predicted_class(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)
    compute_loss = (
        F.cross_entropy if is_fixed else lambda out, y: compute_mse(out.argmax(1).float(), y)
    )
    return model, lambda: fit(model, make_adam(model), iter_batches(x, y), compute_loss)


@RUNS.register_faulty("training-graphs-retained", r"\.item\(\)", r"\b8\b")
def build_running_total_of_tensors(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)

    def train():
        optimizer = make_adam(model)
        for _ in range(2):
            total = 0
            for xb, yb in iter_batches(x, y):
                loss = F.cross_entropy(model(xb), yb)
                apply_update(optimizer, loss)
                total += loss.detach() if is_fixed else loss

    return model, train


@RUNS.register_faulty("training-graphs-retained", "detach")
def build_outputs_appended_for_a_metric(is_fixed):
    (x, y), model = make_linear_data(), make_mlp(4, 8, 1)

    def train():
        optimizer, outputs = make_sgd(model, 0.05), []
        for xb, yb in iter_batches(x, y, 2):
            output = model(xb).view(-1)
            apply_update(optimizer, compute_mse(output, yb.view(-1)))
            outputs.append(output.tolist() if is_fixed else output)

    return model, train


@RUNS.register_faulty("evaluation-graphs-retained", "no_grad")
def build_validation_total_with_gradients_on(is_fixed):
    (x, y, x_test, y_test), model = make_blobs(), make_mlp(8, 16, 3)

    def train():
        for _ in range(2):
            fit(model.train(), make_adam(model), iter_batches(x, y))
            model.eval()
            losses = (
                F.cross_entropy(model(a), b) for a, b in iter_batches(x_test, y_test, size=16)
            )
            sum(loss.item() if is_fixed else loss for loss in losses)

    return model, train


def build_truncated_bptt(should_detach, retain_graph):
    wave, model = make_waves(8, 41), make_forecaster()

    def train():
        optimizer, state = make_adam(model), None
        for n in range(0, 40, 4):
            output, state = model(wave[:, n : n + 4], state)
            optimizer.zero_grad()
            F.mse_loss(output, wave[:, n + 1 : n + 5]).backward(retain_graph=retain_graph)
            optimizer.step()
            state = state.detach() if should_detach else state

    return model, train


@RUNS.register_faulty("state-not-detached", "detach")
def build_state_not_detached(is_fixed):
    return build_truncated_bptt(is_fixed, retain_graph=False)


@RUNS.register_faulty("state-not-detached", "detach")
def build_state_not_detached_and_graph_retained(is_fixed):
    return build_truncated_bptt(is_fixed, retain_graph=True)


@RUNS.register_faulty("optimiser-of-other-model")
def build_optimizer_of_previously_trained_model(is_fixed):
    (x, y, _, _), old, model = make_blobs(), make_mlp(8, 16, 3), make_mlp(8, 16, 3)
    optimizer = make_adam(model if is_fixed else old)
    fit(old, optimizer, iter_batches(x, y))

    def train():
        for xb, yb in iter_batches(x, y, 2):
            model.zero_grad()
            F.cross_entropy(model(xb), yb).backward()
            optimizer.step()

    return model, train


@RUNS.register_faulty("missing-from-optimiser", "2.weight")
def build_head_replaced_after_the_optimizer(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 10)
    old_optimizer, model[2] = make_adam(model), nn.Linear(16, 3)
    return model, lambda: fit(
        model, make_adam(model) if is_fixed else old_optimizer, iter_batches(x, y, 2)
    )


@RUNS.register_faulty("missing-from-optimiser", "table.weight")
def build_embedding_omitted_from_optimizer(is_fixed):
    x, y = make_texts()
    model = Net(
        lambda s, ids: s.out(s.table(ids[:, :3]).mean(1)),
        table=nn.Embedding(21, 8),
        out=nn.Linear(8, 2),
    )
    return model, lambda: fit(
        model, make_adam(model if is_fixed else model.out), iter_batches(x, y, 3)
    )


@RUNS.register_faulty("added-after-optimiser", "0.weight", steps=[17])
def build_body_unfrozen_later(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)
    model[0].requires_grad_(False)

    def train():
        optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01)
        fit(model, optimizer, iter_batches(x, y, 2))
        model.requires_grad_()
        if is_fixed:
            optimizer.add_param_group({"params": model[0].parameters()})
        fit(model, optimizer, iter_batches(x, y, 2))

    return model, train


@RUNS.register_faulty("dead-units")
def build_adam_with_learning_rate_one(is_fixed):
    (x, y, _, _), model = make_blobs(noise_std=2), make_mlp(8, 32, 32, 32, 3)
    return model, lambda: fit(
        model, make_adam(model, 0.01 if is_fixed else 1), iter_batches(x, y, 6)
    )


@RUNS.register_faulty("dead-units")
def build_dead_units_in_a_convolution(is_fixed):
    (x, y, _, _), model = make_images(), make_cnn()
    return model, lambda: fit(
        model, make_sgd(model, 0.05 if is_fixed else 5), iter_batches(x, y, 10)
    )


@RUNS.register_faulty("learning-rate-too-high")
def build_finite_divergence_with_manual_updates(is_fixed):
    (x, y), model = make_linear_data(), nn.Linear(4, 1)

    def train():
        for _ in range(20):
            compute_mse(model(x), y).backward()
            update_manually(model, 0.1 if is_fixed else 1.2)

    return model, train


@RUNS.register_faulty("learning-rate-too-high", "clip")
def build_recurrent_rate_too_high(is_fixed):
    wave, model = make_waves(), make_forecaster()
    data = [(wave[:, :-1], wave[:, 1:])] * 30
    return model, lambda: fit(
        model, make_sgd(model, 0.1 if is_fixed else 5), data, lambda out, y: compute_mse(out[0], y)
    )


@RUNS.register_faulty("learning-rate-too-low", "1e-06")
def build_adam_with_tiny_learning_rate(is_fixed):
    (x, y, _, _), model = make_images(), make_cnn()
    return model, lambda: fit(
        model, make_adam(model, 1e-3 if is_fixed else 1e-6), iter_batches(x, y, 6)
    )


@RUNS.register_faulty("learning-rate-too-low")
def build_low_learning_rate_with_custom_loss(is_fixed):
    (x, y), model = make_linear_data(), make_mlp(4, 16, 1)
    return model, lambda: fit(
        model, make_sgd(model, 0.03 if is_fixed else 1e-5), iter_batches(x, y, 6), compute_mse
    )


@RUNS.register_faulty("schedule-too-fast")
def build_schedule_stepped_at_every_batch(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)

    def train():
        optimizer = make_sgd(model, 0.02)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.1)
        for n, batch in enumerate(iter_batches(x, y, 6), 1):
            fit(model, optimizer, [batch])
            if not is_fixed or n % 8 == 0:
                schedule.step()

    return model, train


@RUNS.register_faulty("vanishing-depth")
def build_eight_sigmoids(is_fixed):
    (x, y, _, _) = make_blobs()
    model = make_mlp(
        8, *[16] * (1 if is_fixed else 8), 3, make_hidden_layers=lambda _width: [nn.Sigmoid()]
    )
    return model, lambda: fit(model, make_sgd(model, 0.3), iter_batches(x, y, 4))


@RUNS.register_faulty("vanishing-depth")
def build_small_initial_weights(is_fixed):
    (x, y), model = (
        make_linear_data(),
        make_mlp(4, *[16] * 5, 1, make_hidden_layers=lambda _width: [nn.Tanh()]),
    )
    for layer in model[::2]:
        nn.init.normal_(layer.weight, std=0.25 if is_fixed else 0.01)
        nn.init.zeros_(layer.bias)
    return model, lambda: fit(model, make_sgd(model, 0.05), iter_batches(x, y, 4), F.mse_loss)


def build_regression(compute_loss, forward=None, corrupt_data=None):
    (x, y), net = make_linear_data(), make_mlp(4, 8, 1)
    model = Net(forward, net=net) if forward else net
    if corrupt_data:
        corrupt_data(x, y)
    return model, lambda: fit(model, make_adam(model), iter_batches(x, y, 3), compute_loss)


@RUNS.register_faulty("nan-log", r" -\d")
def build_log_of_a_negative_prediction(is_fixed):
    positive = F.softplus if is_fixed else lambda out: out - 0.2
    return build_regression(lambda out, y: compute_mse(positive(out).log(), y))


@RUNS.register_faulty("nan-log", r" 0\.? ")
def build_custom_cross_entropy_that_saturates(is_fixed):
    (x, y, _, _), model = make_blobs(classes=2, noise_std=0.3), make_mlp(8, 16, 1)

    def compute_loss(out, y):
        p = out.sigmoid().squeeze(1).clamp(1e-6 * is_fixed, 1 - 1e-6 * is_fixed)
        return -(y * p.log() + (1 - y) * (1 - p).log()).mean()

    return model, lambda: fit(model, make_adam(model, 0.05), iter_batches(x, y, 5), compute_loss)


@RUNS.register_faulty("nan-division")
def build_relative_error_with_zero_target(is_fixed):
    return build_regression(
        lambda out, y: ((out - y).abs() / (y.abs() + is_fixed)).mean(),
        corrupt_data=lambda x, y: y[7].zero_(),
    )


@RUNS.register_faulty("nan-root-of-zero")
def build_distance_of_a_sample_to_itself(is_fixed):
    def compute_loss(out, y):
        distances = ((out - out.T) ** 2 + 1e-8 * is_fixed) ** 0.5
        return compute_mse(distances, (y - y.T).abs())

    return build_regression(compute_loss)


@RUNS.register_faulty("nan-root")
def build_root_inside_the_model(is_fixed):
    return build_regression(
        F.mse_loss,
        lambda self, x: ((self.net(x) - 0.3).abs() if is_fixed else self.net(x) - 0.3).sqrt(),
    )


@RUNS.register_faulty("nan-in-input")
def build_one_missing_feature(is_fixed):
    return build_regression(
        compute_mse, corrupt_data=lambda x, y: x[9, 2].fill_(0 if is_fixed else torch.nan)
    )


@RUNS.register_faulty("nan-in-target")
def build_one_missing_target(is_fixed):
    return build_regression(
        nn.L1Loss(), corrupt_data=lambda x, y: y[9].fill_(0 if is_fixed else torch.nan)
    )


@RUNS.register_faulty("nan-mask", pad_id=0)
def build_one_empty_text(is_fixed):
    x, y = make_texts()
    x[70] *= is_fixed

    def forward(self, ids):
        h = self.table(ids)
        return self.out(self.attend(h, h, h, key_padding_mask=ids == 0)[0][:, 0])

    model = Net(
        forward,
        table=nn.Embedding(21, 8),
        attend=nn.MultiheadAttention(8, 2, batch_first=True),
        out=nn.Linear(8, 2),
    )
    return model, lambda: fit(model, make_adam(model), iter_batches(x, y, 2, 16))


@RUNS.register_faulty("large-inputs", r"25\d")
def build_pixels_to_255(is_fixed):
    (x, y, _, _), model = make_images(), make_cnn()
    return model, lambda: fit(
        model, make_adam(model), iter_batches(x if is_fixed else x * 255, y, 6)
    )


@RUNS.register_faulty("large-inputs")
def build_one_feature_in_thousands(is_fixed):
    (x, y), model = make_linear_data(), make_mlp(4, 16, 1)
    x[:, 0] = x[:, 0] if is_fixed else 50_000 + 9000 * x[:, 0]
    return model, lambda: fit(model, make_adam(model, 0.003), iter_batches(x, y, 5), F.mse_loss)


@RUNS.register_faulty("small-inputs")
def build_pixels_divided_twice(is_fixed):
    (x, y, _, _), model = make_images(), make_cnn()
    return model, lambda: fit(
        model, make_sgd(model), iter_batches(x if is_fixed else x / 255, y, 8)
    )


@RUNS.register_faulty("preprocessing-mismatch")
def build_raw_test_features(is_fixed):
    (x, y, x_test, y_test), model = make_blobs(features=2), make_mlp(2, 16, 3)

    def train():
        fit(model, make_adam(model), iter_batches(x, y, 4))
        evaluate(model, x_test if is_fixed else 3 * x_test + 5, y_test, compute_accuracy)

    return model, train


@RUNS.register_faulty("preprocessing-mismatch")
def build_validation_pixels_not_centred(is_fixed):
    (x, y, x_test, y_test), model = make_images(), make_cnn()

    def train():
        optimizer = make_adam(model)
        for _ in range(8):
            fit(model, optimizer, iter_batches(2 * x - 1, y))
            evaluate(model, 2 * x_test - 1 if is_fixed else x_test, y_test)

    return model, train


@RUNS.register_faulty("constant-labels", r"\b0\b")
def build_labels_truncated_by_a_cast(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)
    return model, lambda: fit(
        model, make_adam(model), iter_batches(x, y if is_fixed else (y / 3).long(), 2)
    )


@RUNS.register_faulty("sorted-labels")
def build_unshuffled_labels(is_fixed):
    (x, y, _, _), model = make_blobs(768), make_mlp(8, 16, 3)
    order = torch.arange(len(y)) if is_fixed else y.argsort()
    return model, lambda: fit(model, make_adam(model), [(x[n], y[n]) for n in order.split(16)])


@RUNS.register_faulty("class-imbalance", r"9\d%")
def build_few_positives(is_fixed):
    y = (torch.rand(800, 1) < 0.05).float()
    x, model = torch.randn(800, 5) + 0.5 * y, make_mlp(5, 8, 1)
    compute_loss = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(19.0) if is_fixed else None)
    return model, lambda: fit(model, make_adam(model), iter_batches(x, y, 4, 64), compute_loss)


def build_overfitting_loop(copy_state=None):
    (x, y, x_test, y_test), model = make_blobs(480, 20, noise_std=4), make_mlp(20, 64, 3)

    def train():
        optimizer, best_loss = make_adam(model), torch.inf
        for _ in range(25):
            fit(model, optimizer, iter_batches(x[:64], y[:64]))
            if (loss := evaluate(model, x_test, y_test)) < best_loss and copy_state:
                best_loss, best = loss, copy_state(model.state_dict())
        if copy_state:
            model.load_state_dict(best)

    return model, train


@RUNS.register_faulty("overfitting-after-best")
def build_training_past_best_epoch(is_fixed):
    return build_overfitting_loop(copy.deepcopy if is_fixed else None)


@RUNS.register_faulty("checkpoint-aliased")
def build_best_weights_kept_without_a_copy(is_fixed):
    return build_overfitting_loop(copy.deepcopy if is_fixed else dict)


@RUNS.register_faulty("overfitting")
def build_memorized_label_noise(is_fixed):
    (x, y), model = make_linear_data(600, 12), make_mlp(12, 64, 1)
    y, n = y + torch.randn_like(y), 400 if is_fixed else 12

    def train():
        fit(model, make_adam(model), [(x[:n], y[:n])] * 40, F.mse_loss)
        evaluate(model, x[400:], y[400:], F.mse_loss)

    return model, train


def build_language_model_run(layer, width, shifted=True):
    def forward(self, ids):
        return self.out(self.layer(self.table(ids))[0])

    model = Net(forward, table=nn.Embedding(12, 8), layer=layer, out=nn.Linear(width, 12))
    ids = make_token_walks(96) if layer.batch_first else make_token_walks(96).T
    x, y = (ids.narrow(int(layer.batch_first), n, 6) for n in (0, int(shifted)))
    return model, lambda: fit(model, make_adam(model), [(x, y)] * 10, compute_next_token_loss)


@RUNS.register_faulty("bidirectional-leak", "bidirectional")
def build_bidirectional_time_major_lstm(is_fixed):
    return build_language_model_run(
        nn.LSTM(8, 8, bidirectional=not is_fixed), 8 if is_fixed else 16
    )


@RUNS.register_faulty("unshifted-targets")
def build_targets_not_shifted(is_fixed):
    return build_language_model_run(nn.GRU(8, 8, batch_first=True), 8, shifted=is_fixed)


@RUNS.register_faulty("causal-mask-missing")
def build_causal_mask_transposed_and_the_loss_inside(is_fixed):
    def forward(self, ids, targets):
        h, is_visible = self.table(ids), torch.ones(6, 6).tril().bool()
        scores = self.out(
            F.scaled_dot_product_attention(h, h, h, is_visible if is_fixed else is_visible.T) + h
        )
        return scores, compute_next_token_loss(scores, targets)

    model = Net(forward, table=nn.Embedding(12, 8), out=nn.Linear(8, 12))

    def train():
        optimizer = make_adam(model)
        for ids in make_token_walks(160).split(16):
            apply_update(optimizer, model(ids[:, :-1], targets=ids[:, 1:])[1])

    return model, train


@RUNS.register_faulty("causal-convolution-missing")
def build_convolution_padded_on_both_sides(is_fixed):
    wave = make_waves(16, 12).mT
    model = Net(
        lambda self, x: self.conv(F.pad(x, (2, 0) if is_fixed else (1, 1))), conv=nn.Conv1d(1, 1, 3)
    )
    return model, lambda: fit(
        model, make_adam(model), [(wave[..., :-1], wave[..., 1:])] * 10, compute_mse
    )


@RUNS.register_faulty("target-in-input")
def build_window_that_includes_its_target(is_fixed):
    wave, model = make_waves(64).squeeze(2), make_mlp(6, 8, 1)
    x = wave[:, :-1] if is_fixed else wave[:, 1:]
    return model, lambda: fit(model, make_adam(model), iter_batches(x, wave[:, -1:], 5), F.mse_loss)


@RUNS.register_faulty("inverted-mask")
def build_key_padding_mask_inverted(is_fixed):
    def forward(self, ids):
        return self.out(
            self.block(self.table(ids), src_key_padding_mask=(ids == 0) == is_fixed)[:, 0]
        )

    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    (x, y), model = (
        make_texts(),
        Net(forward, table=nn.Embedding(21, 8), block=block, out=nn.Linear(8, 2)),
    )
    return model, lambda: fit(model, make_adam(model), iter_batches(x, y, 2))


@RUNS.register_faulty("batch-norm-single-sample", r"model\.eval")
def build_one_prediction_in_training_mode(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3, make_hidden_layers=with_norm)

    def train():
        fit(model, make_adam(model), iter_batches(x, y))
        model.train(not is_fixed)(x[:1])

    return model, train


@RUNS.register_faulty("batch-norm-batch-size-one")
def build_batch_norm_with_batch_size_one(is_fixed):
    (x, y, x_test, y_test), model = make_images(48), make_cnn(norm=True)

    def train():
        fit(model, make_adam(model), iter_batches(x, y, 1, 1 + 7 * is_fixed))
        evaluate(model, x_test, y_test, compute_accuracy)

    return model, train


@RUNS.register_faulty("label-out-of-range", r"\b3\b", steps=[4])
def build_label_out_of_range_in_later_batch(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)
    y[100] = 2 if is_fixed else 3
    return model, lambda: fit(model, make_adam(model), zip(x.split(32), y.split(32), strict=True))


@RUNS.register_faulty("id-out-of-range", "50", steps=[3])
def build_id_out_of_range_in_later_batch(is_fixed):
    x, y = make_texts()
    x[70, 0] = 5 if is_fixed else 50
    model = nn.Sequential(nn.EmbeddingBag(21, 8, padding_idx=0), nn.Linear(8, 2))
    return model, lambda: fit(model, make_adam(model), zip(x.split(32), y.split(32), strict=True))


def build_checkpoint_load(save, load=lambda model, state: model.load_state_dict(state)):
    model = make_mlp(8, 16, 3)
    return model, lambda: load(model, torch.load(serialize(save(model))))


@RUNS.register_faulty("checkpoint-key-prefix", "strict=False", "`_orig_mod.`")
def build_prefix_hidden_by_strict_false(is_fixed):
    return build_checkpoint_load(
        lambda model: model.state_dict(prefix="" if is_fixed else "_orig_mod."),
        lambda model, state: model.load_state_dict(state, strict=False),
    )


@RUNS.register_faulty("nested-checkpoint", 'checkpoint\\["model"\\]')
def build_whole_checkpoint_loaded(is_fixed):
    return build_checkpoint_load(
        lambda model: {"epoch": 3, "model": model.state_dict()},
        lambda model, state: model.load_state_dict(state["model"] if is_fixed else state),
    )


@RUNS.register_faulty("checkpoint-shape", r"\(32, 8\)")
def build_checkpoint_with_other_width(is_fixed):
    return build_checkpoint_load(lambda _model: make_mlp(8, 16 if is_fixed else 32, 3).state_dict())


@RUNS.register_faulty("checkpoint-key-names", "2.weight.*3.weight")
def build_checkpoint_with_extra_dropout_layer(is_fixed):
    return build_checkpoint_load(
        lambda model: (
            model if is_fixed else make_mlp(8, 16, 3, make_hidden_layers=with_dropout)
        ).state_dict()
    )


@RUNS.register_faulty("state-dict-as-model")
def build_weights_used_as_a_model(is_fixed):
    return build_checkpoint_load(
        nn.Module.state_dict, lambda model, state: (model if is_fixed else state).eval()
    )


@RUNS.register_faulty("checkpoint-key-names", "strict=False", "head.weight")
def build_renamed_layer_hidden_by_strict_false(is_fixed):
    def make_model(name):
        return nn.ModuleDict({"body": nn.Linear(8, 16), name: nn.Linear(16, 3)})

    model, state = make_model("head"), make_model("head" if is_fixed else "fc").state_dict()
    return model, lambda: model.load_state_dict(state, strict=False)


@RUNS.register_faulty("checkpoint-key-prefix", "`module.`")
def build_suppressed_load_error(is_fixed):
    def load(model, state):
        try:
            model.load_state_dict(state)
        except RuntimeError:
            if is_fixed:
                model.load_state_dict({k.removeprefix("module."): v for k, v in state.items()})

    return build_checkpoint_load(lambda model: model.state_dict(prefix="module."), load)


@RUNS.register_faulty("pickled-model")
def build_whole_model_saved(is_fixed):
    return build_checkpoint_load(lambda model: model.state_dict() if is_fixed else model)


@RUNS.register_faulty("gradients-discarded")
def build_step_outside_the_batch_loop(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)

    def train():
        optimizer = make_adam(model)
        for _ in range(3):
            for n, (xb, yb) in enumerate(iter_batches(x, y)):
                if not (is_fixed and n):
                    optimizer.zero_grad()
                F.cross_entropy(model(xb), yb).backward()
            optimizer.step()

    return model, train


@RUNS.register_faulty("missing-from-optimiser", "2.weight")
def build_second_optimizer_never_steps(is_fixed):
    (x, y, _, _), model = make_blobs(), make_mlp(8, 16, 3)

    def train():
        body, head = make_adam(model[0]), make_sgd(model[2])
        for xb, yb in iter_batches(x, y):
            head.zero_grad()
            apply_update(body, F.cross_entropy(model(xb), yb))
            if is_fixed:
                head.step()

    return model, train


@RUNS.register_faulty("nan-log", r" 0\.? ", steps=range(2, 9))
def build_log_of_an_input_in_a_later_batch(is_fixed):
    (x, y), net = make_linear_data(), make_mlp(4, 8, 1)
    x, model = x.exp(), Net(lambda self, x: self.net(x.log()), net=net)
    x[100, 0] = 1 if is_fixed else 0
    data = zip(x.split(32), y.split(32), strict=True)
    return model, lambda: fit(model, make_adam(model), data, F.mse_loss)


@RUNS.register_faulty("nan-from-target")
def build_missing_target_in_custom_loss(is_fixed):
    return build_regression(
        compute_mse, corrupt_data=lambda x, y: y[9].fill_(0 if is_fixed else torch.nan)
    )


@RUNS.register_faulty("nan-in-evaluation")
def build_missing_value_in_the_test_data(is_fixed):
    (x, y, x_test, y_test), model = make_blobs(), make_mlp(8, 16, 3)
    x_test[3, 1] = 0 if is_fixed else torch.nan

    def train():
        fit(model, make_adam(model), iter_batches(x, y))
        evaluate(model, x_test, y_test)

    return model, train


@RUNS.register_faulty("large-inputs")
def build_rnn_saturated_by_raw_inputs(is_fixed):
    wave, model = make_waves(), make_forecaster()
    data = [(wave[:, :-1] * (1 if is_fixed else 300), wave[:, 1:])] * 12
    return model, lambda: fit(model, make_adam(model), data, lambda out, y: F.mse_loss(out[0], y))


@RUNS.register_faulty("bidirectional-leak", "bidirectional")
def build_bidirectional_rnn_on_one_hot_tokens(is_fixed):
    rnn = nn.GRU(12, 8, batch_first=True, bidirectional=not is_fixed)
    model = Net(lambda s, x: s.out(s.rnn(x)[0]), rnn=rnn, out=nn.Linear(8 if is_fixed else 16, 12))
    ids = make_token_walks(32)
    data = [(F.one_hot(ids[:, :-1], 12).float(), ids[:, 1:])] * 5
    return model, lambda: fit(model, make_adam(model), data, compute_next_token_loss)


@RUNS.register_faulty("causal-mask-missing")
def build_decoder_without_its_mask(is_fixed):
    def forward(self, source, target):
        mask = nn.Transformer.generate_square_subsequent_mask(6) if is_fixed else None
        return self.out(self.block(self.table(target), self.table(source), tgt_mask=mask))

    block = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True)
    model = Net(forward, table=nn.Embedding(12, 8), block=block, out=nn.Linear(8, 12))

    def train():
        optimizer = make_adam(model)
        for ids in make_token_walks(80).split(
            16
        ):  # a copying task, so the source legitimately contains the target
            apply_update(optimizer, compute_next_token_loss(model(ids, ids[:, :-1]), ids[:, 1:]))

    return model, train


@RUNS.register_faulty("nan-mask")
def build_inverted_causal_mask(is_fixed):
    def forward(self, ids):
        h, is_visible = self.table(ids), torch.ones(6, 6).tril().bool()
        weights = (
            (h @ h.mT).masked_fill(~is_visible if is_fixed else is_visible, -torch.inf) / 3
        ).softmax(-1)
        return self.out(weights @ h)

    model, ids = Net(forward, table=nn.Embedding(12, 8), out=nn.Linear(8, 12)), make_token_walks(32)
    return model, lambda: fit(
        model, make_adam(model), [(ids[:, :-1], ids[:, 1:])] * 5, compute_next_token_loss
    )


@RUNS.register_faulty("vanishing-time")
def build_rnn_with_long_range_dependency(is_fixed):
    x = torch.randn(512, 40, 1)
    y, rnn = (x[:, -is_fixed, 0] > 0).long(), nn.RNN(1, 8, batch_first=True)
    model = Net(lambda s, x: s.out(s.rnn(x)[0][:, -1]), rnn=rnn, out=nn.Linear(8, 2))
    return model, lambda: fit(model, make_sgd(model), iter_batches(x, y, 7))


@RUNS.register_faulty("overfitting-after-best")
def build_best_weights_saved_and_never_loaded(is_fixed):
    (x, y, x_test, y_test), model = make_blobs(480, 20, noise_std=4), make_mlp(20, 64, 3)

    def train():
        optimizer, best_loss = make_adam(model), torch.inf
        for _ in range(25):
            fit(model, optimizer, iter_batches(x[:64], y[:64]))
            if (loss := evaluate(model, x_test, y_test)) < best_loss:
                best_loss, best = loss, [w.clone() for w in model.state_dict().values()]
        for weight, value in zip(model.parameters(), best if is_fixed else (), strict=False):
            weight.data.copy_(value)
        evaluate(model, x[64:], y[64:])

    return model, train

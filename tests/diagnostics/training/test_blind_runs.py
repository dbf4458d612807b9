"""`watch` on the runs of the blind evaluation, whose logic is as their author wrote it."""

from contextlib import contextmanager, suppress

import pytest

import layerbook
from tests.diagnostics.case import get_codes
from tests.diagnostics.training.blind_runs import FAULTY, HEALTHY

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

EXPECTED_CODES = {
    "dropout_on_at_test_time": "eval-mode-missing",
    "stays_in_eval_after_validation": "train-mode-missing",
    "zero_grad_never_called": "zero-grad-missing",
    "missing_backward": "backward-missing",
    "gradients_cleared_before_step": "zero-grad-before-step",
    "running_total_keeps_graphs": "training-graphs-retained",
    "sampling_with_gradients_on": "evaluation-graphs-retained",
    "model_rebuilt_after_optimizer": "optimiser-of-other-model",
    "unfrozen_body_not_in_optimizer": "added-after-optimiser",
    "high_learning_rate_divergence": "learning-rate-too-high",
    "high_learning_rate_dead_units": "dead-units",
    "low_learning_rate": "learning-rate-too-low",
    "deep_sigmoid_stack": "vanishing-depth",
    "root_of_zero_distance": "nan-root-of-zero",
    "log_of_saturated_probability": "nan-log",
    "empty_review_masks_whole_row": "nan-mask",
    "raw_house_features": "large-inputs",
    "pixels_divided_twice": "small-inputs",
    "held_out_set_not_standardized": "preprocessing-mismatch",
    "rare_class_ignored": "class-imbalance",
    "trained_past_best_epoch": "overfitting-after-best",
    "next_token_without_causal_mask": "causal-mask-missing",
    "padding_mask_inverted": "inverted-mask",
    "last_batch_of_one": "batch-norm-single-sample",
    "checkpoint_silently_skipped": "checkpoint-key-prefix",
}
EXPECTED_FRAGMENTS = {
    "running_total_keeps_graphs": "running_loss += loss",
    "last_batch_of_one": "drop_last=True",
    "checkpoint_silently_skipped": "`module.`",
}


def watch_run(run):
    reports = []

    @contextmanager
    def watch(*arguments, **options):
        with layerbook.watch(*arguments, **options) as report:
            reports.append(report)
            yield

    with suppress(ValueError if run is FAULTY["last_batch_of_one"] else ()):
        run(watch)
    (report,) = reports
    assert "internal-error" not in get_codes(report.unchecked) and "`loss_fn`" not in str(report)
    return report


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_run_has_the_expected_finding(name):
    (finding,) = watch_run(FAULTY[name]).findings
    assert finding.code == EXPECTED_CODES[name] and EXPECTED_FRAGMENTS.get(name, "") in str(finding)


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_run_has_no_finding(name):
    report = watch_run(HEALTHY[name])
    codes = get_codes(report.unchecked)
    assert report.findings == [] and "loss-plateau" not in codes
    assert ("reverse-reads-padding" in codes) == (name == "bidirectional_tagger")

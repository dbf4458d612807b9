"""Explains an exception that a model raised. Each explainer recognizes one group of causes."""

from contextlib import suppress

from layerbook.diagnostics.exception_explainers import (
    containers,
    convolution,
    devices,
    dtypes,
    embedding,
    linear,
    loss,
    packing,
    recurrent,
    single_sample_batch,
)
from layerbook.diagnostics.exception_explainers.failure_context import FailureContext
from layerbook.diagnostics.finding import Finding
from layerbook.diagnostics.model_checks.batch_independence import check_batch_independence
from layerbook.diagnostics.model_checks.rnn_outputs import check_cell_state_use
from layerbook.diagnostics.model_runner import ModelRunner
from layerbook.diagnostics.operation_graph import LOSSES
from layerbook.diagnostics.rule_runner import CheckSkipped, RuleResult, run_rules
from layerbook.diagnostics.validation import UnsupportedModelError
from layerbook.i18n import _


def _explain_upstream_fault(failure: FailureContext) -> Finding | None:
    """If the loss raised, look for an earlier fault in the model that caused it."""
    if failure.trace.in_loss or (failure.op and failure.op.name in LOSSES):
        with suppress(CheckSkipped):
            return check_cell_state_use(failure.trace) or check_batch_independence(failure.runner)
    return None


_EXPLAINERS = (
    devices.explain_device_mismatch,
    packing.explain_packed_argument,
    recurrent.explain_tuple_result,
    containers.explain_container_argument,
    single_sample_batch.explain_batch_norm,
    single_sample_batch.explain_squeeze,
    _explain_upstream_fault,
    embedding.explain_invalid_ids,
    recurrent.explain_rnn_arguments,
    packing.explain_invalid_lengths,
    loss.explain_loss_arguments,
    dtypes.explain_dtype_mismatch,
    linear.explain_linear_input,
    linear.explain_view_size,
    linear.explain_non_contiguous_view,
    convolution.explain_channel_mismatch,
)


def explain_exception(runner: ModelRunner) -> RuleResult:
    """Return one finding for the exception in `runner.trace`, and any explainer errors."""
    failure = FailureContext(runner)
    result = run_rules(_EXPLAINERS, failure)
    if result.findings:
        return result
    if runner.can_run_untraced():
        message = _(
            "model raises an exception only while it is traced, so diagnose cannot check it."
        )
        raise UnsupportedModelError(message) from failure.error
    shapes = ", ".join(str(value.shape) for value in failure.values[:6])
    observation = _("It was given {shapes}.", shapes=shapes) + " " if shapes else ""
    observation += _("The cause of this error is not recognised.")
    finding = failure.create_finding(observation, "", "", "unknown-error", "clinic")
    return result._replace(findings=[finding])

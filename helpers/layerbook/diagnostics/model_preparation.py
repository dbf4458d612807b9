"""Prepares a model for tracing: initializes lazy layers and copies GPU tensors to the CPU.

On a GPU, an out-of-range id or label triggers a device-side assert that requires a kernel restart,
and cuDNN has no backward pass in eval mode. The checks therefore run on the CPU.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from layerbook.diagnostics.batch import Batch
from layerbook.diagnostics.exception_explainers import devices
from layerbook.diagnostics.exception_explainers.failure_context import FailureContext
from layerbook.diagnostics.finding import Finding
from layerbook.diagnostics.model_runner import ModelRunner
from layerbook.diagnostics.validation import UnsupportedModelError
from layerbook.i18n import _
from layerbook.model_analysis.devices import get_accelerator_devices
from layerbook.model_analysis.model_isolation import Sandbox, isolate_models, list_model_tensors
from layerbook.model_analysis.tensor_tree import iter_tensors

_GPU_REQUIRED_PATTERN = re.compile(r"(?i)\b(cuda|mps|gpu|(on|for) (the )?cpu|cpu' backend)\b")

type LossFunction = Callable[..., Any] | None


def _collect_modules_and_tensors(
    model: nn.Module, batch: Batch, loss: LossFunction
) -> tuple[list[nn.Module], list[Tensor]]:
    modules = [model, *([loss] if isinstance(loss, nn.Module) else [])]
    return modules, [*list_model_tensors(*modules), *batch.tensors, *iter_tensors(batch.target)]


@contextmanager
def open_runner(model: nn.Module, batch: Batch, loss_fn: LossFunction) -> Iterator[ModelRunner]:
    """Yield a `ModelRunner` for `model`, `batch` and `loss_fn`, isolated and on the CPU."""
    modules, tensors = _collect_modules_and_tensors(model, batch, loss_fn)
    arguments = [*batch.arguments, loss_fn]
    if is_copied := bool(get_accelerator_devices(tensors)):
        batch = batch.map_tensors(lambda tensor: tensor.detach().cpu())
    isolation = isolate_models(*modules, inputs=tensors, arguments=arguments, on_cpu=is_copied)
    with ExitStack() as stack:
        sandbox = stack.enter_context(isolation)
        if any(map(nn.parameter.is_lazy, tensors)):
            _initialize_lazy_layers(model, batch, sandbox)
            sandbox = stack.enter_context(isolate_models(*modules, on_cpu=is_copied))
        runner = ModelRunner(model, batch, loss_fn, sandbox)
        if is_copied and (error := runner.trace.error) and _GPU_REQUIRED_PATTERN.search(str(error)):
            message = _("model requires a GPU, but diagnose runs a copy of it on the CPU.")
            raise UnsupportedModelError(message) from error
        yield runner


def _initialize_lazy_layers(model: nn.Module, batch: Batch, sandbox: Sandbox) -> None:
    sandbox.reset(0)
    batch_copy = batch.map_tensors(lambda tensor: tensor.detach().clone())
    with sandbox.redirect_devices(), suppress(Exception):  # the traced run raises it again
        model(*batch_copy.inputs, **batch_copy.keywords)
    for module in model.modules():
        for name, tensor in [*module.named_parameters("", False), *module.named_buffers("", False)]:
            if nn.parameter.is_lazy(tensor):
                setattr(module, name, None)  # the forward pass did not call this layer


def check_device_placement(model: nn.Module, batch: Batch, loss_fn: LossFunction) -> Finding | None:
    """Run `model` on `batch` with each tensor on its original device; return any device finding.

    Call this only after the CPU copy has run, which rules out device-side asserts.
    """
    modules, tensors = _collect_modules_and_tensors(model, batch, loss_fn)
    is_data_parallel = any(isinstance(module, nn.DataParallel) for module in model.modules())
    if is_data_parallel or not get_accelerator_devices(tensors):
        return None
    arguments = [*batch.arguments, loss_fn]
    with isolate_models(*modules, inputs=tensors, arguments=arguments) as sandbox, torch.no_grad():
        try:
            runner = ModelRunner(model, batch, loss_fn, sandbox)
        except RuntimeError as error:  # MPS reports out of memory as a plain RuntimeError
            if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):
                return None  # the device cannot hold a second copy of the weights
            raise
        if not runner.trace.error or _has_unregistered_parameter(failure := FailureContext(runner)):
            return None
        return devices.explain_device_mismatch(failure)


def _has_unregistered_parameter(failure: FailureContext) -> bool:
    """Return whether the failed call uses an unregistered weight, which has its own finding."""
    operands = [value.tensor for value in failure.values]
    operands += failure.module.parameters() if failure.in_builtin_layer else []
    weights = (x for x in operands if isinstance(x, nn.Parameter) and x.requires_grad)
    return any(id(weight) not in failure.runner.parameter_ids for weight in weights)

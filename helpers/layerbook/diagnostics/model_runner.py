"""`ModelRunner`: runs a model in isolation and caches the traces that the checks share."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from layerbook.diagnostics.batch import Batch
from layerbook.diagnostics.operation_graph import LOSSES, RECURRENT, Value
from layerbook.diagnostics.tracer import Trace
from layerbook.model_analysis.model_isolation import Sandbox
from layerbook.model_analysis.tensor_tree import iter_tensors

_MAX_FULL_GRADIENT_SIZE = 100_000


def _reduce_to_max_abs(gradient: Tensor) -> Tensor:
    """Return max(abs(`gradient`)) as an expanded scalar, enough to test for zero and non-finite."""
    if gradient.is_sparse:
        return gradient
    return torch.maximum(gradient.amax(), -gradient.amin()).expand_as(gradient)


def _clone_input(tensor: Tensor) -> Tensor:
    """Clone `tensor` and keep `requires_grad`, since `forward` may differentiate its input."""
    return tensor.detach().requires_grad_(tensor.requires_grad).clone()


class ModelRunner:
    def __init__(
        self, model: nn.Module, batch: Batch, loss_fn: Callable[..., Any] | None, sandbox: Sandbox
    ) -> None:
        self.model, self.batch, self.loss_fn, self.sandbox = model, batch, loss_fn, sandbox
        self.module_names = {module: name or None for name, module in model.named_modules()}
        self._is_training = any(module.training for module in self.module_names)
        sandbox.reset(0)
        self.parameters = dict(model.named_parameters())
        self.parameter_ids = set(map(id, self.parameters.values()))
        self.trace = self.run(batch, training=None, with_loss=True)

    def run(
        self, batch: Batch, *, training: bool | None = False, with_loss: bool = False, seed: int = 0
    ) -> Trace:
        """Return the trace of one forward pass on `batch`, after seeding the RNGs with `seed`.

        `training=None` keeps each module's original mode. `with_loss` also traces `loss_fn`.
        """
        self.sandbox.reset(seed)
        if training is not None:
            self.model.train(training)
        trace, batch = Trace(), batch.map_tensors(_clone_input)
        for module in self.sandbox.modules:
            trace.wrap_forward(module, self.module_names.get(module))
        names = batch.get_tensor_names(self.model)
        trace.inputs = list(map(trace.register_input, batch.tensors, names))
        with self.sandbox.redirect_devices():
            trace.outputs = trace.record(lambda: self.model(*batch.inputs, **batch.keywords))
            if with_loss and (loss_fn := self.loss_fn) and not trace.error:
                output, trace.in_loss = trace.result, True
                for tensor in iter_tensors(batch.target):
                    trace.register_input(tensor, trace.get_value(tensor).name or "target")
                trace.loss = next(iter(trace.record(lambda: loss_fn(output, batch.target))), None)
        return trace

    def can_run_untraced(self) -> bool:
        """Return whether the model and the loss run without an exception when not traced."""
        self.sandbox.reset(0)
        batch = self.batch.map_tensors(_clone_input)
        try:
            with self.sandbox.redirect_devices():
                output = self.model(*batch.inputs, **batch.keywords)
                if self.loss_fn:
                    self.loss_fn(output, batch.target)
        except Exception:
            return False
        return True

    def to_time_major(self) -> "ModelRunner":
        """Return a runner that shares these traces and treats axis 1 as the batch axis."""
        runner = copy.copy(self)
        runner.batch = replace(self.batch, dim=1, is_dim_given=True)
        return runner

    @cached_property
    def eval_trace(self) -> Trace:
        """The trace in eval mode, where dropout is off and BatchNorm does not mix samples."""
        return self.run(self.batch) if self._is_training else self.trace

    def compute_gradients(self, trace: Trace, tensors: Sequence[Tensor]) -> list[Tensor | None]:
        """Return the gradients of `tensors` for `trace`'s loss, or else a random sum of outputs."""
        results = [trace.loss] if trace.loss else trace.outputs
        roots = [value.tensor for value in results if value.tensor.requires_grad]
        if not roots or not tensors:
            return [None] * len(tensors)
        generator = torch.Generator().manual_seed(0)
        scales = [torch.rand(x.shape, generator=generator, dtype=x.dtype) + 0.5 for x in roots]
        return [*torch.autograd.grad(roots, tensors, scales, retain_graph=True, allow_unused=True)]

    @cached_property
    def _gradients(self) -> dict[int, Tensor | None]:
        activations = [op.outputs[0] for op in self.trace.live_ops if op.name in RECURRENT]
        activations += [op.inputs[0] for op in self.trace.live_ops if op.name in LOSSES]
        tensors = [*self.parameters.values(), *(value.tensor for value in activations)]
        tensors = [tensor for tensor in tensors if tensor.requires_grad]
        with ExitStack() as stack:
            for weight in self.parameters.values():
                is_large = weight.numel() > _MAX_FULL_GRADIENT_SIZE
                if is_large and weight.requires_grad and weight.is_floating_point():
                    stack.enter_context(weight.register_hook(_reduce_to_max_abs))
            gradients = self.compute_gradients(self.trace, tensors)
            return dict(zip(map(id, tensors), gradients, strict=True))

    @cached_property
    def backward_error(self) -> Exception | None:
        try:
            self._gradients  # noqa: B018
        except Exception as error:
            self._gradients = {}
            return error
        return None

    def get_gradient(self, source: Tensor | Value) -> Tensor | None:
        """Return the gradient of `source`, which is an RNN output, a loss input or a parameter.

        The gradient of a large parameter is reduced by `_reduce_to_max_abs`.
        """
        tensor = source.tensor if isinstance(source, Value) else source
        return None if self.backward_error else self._gradients.get(id(tensor))

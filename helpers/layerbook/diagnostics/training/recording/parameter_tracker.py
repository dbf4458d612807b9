"""Tracks the model's parameters and their gradients, and the optimizers that call `step()`."""

from collections.abc import Iterable
from functools import partial

from torch import Tensor, nn
from torch.optim import Optimizer

from layerbook.diagnostics.training.recording.call_interceptor import find_user_line
from layerbook.diagnostics.training.recording.metrics import Sampler, TensorReader
from layerbook.diagnostics.training.recording.step_replay import copy_to_cpu

# A probe is deactivated after this many samples with an update, or without one.
_MAX_UPDATED_SAMPLES, _MAX_UNCHANGED_SAMPLES = 5, 70


def _get_stored_values(gradient: Tensor) -> Tensor:
    return (gradient.coalesce().values() if gradient.is_sparse else gradient).detach()


def _filter_initialized[T: Tensor](named_tensors: Iterable[tuple[str, T]]) -> dict[str, T]:
    return {name: tensor for name, tensor in named_tensors if not nn.parameter.is_lazy(tensor)}


class GradientProbe:
    """Samples one small parameter, to detect gradients that are applied twice or discarded."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.stale_update_count = self.first_stale_step = 0  # updates that reused a gradient
        self.sample_count = self.discarded_count = 0
        self.is_grad_replaced = False  # by user code, between `backward()` and `step()`
        self.activate()

    def activate(self) -> None:
        """Restore the sampling budget, and record the current value and gradient."""
        self.budget, self._previous_value = 1.0, self.parameter.detach().clone()
        self._stale_since: int | None = None
        self.last_gradient = self.parameter.grad

    def on_backward_start(self, reader: TensorReader, step: int) -> None:
        """Sample, through `reader`, the parameter's change and remaining gradient at `step`."""
        value, grad = self.parameter.detach(), self.parameter.grad
        has_gradient = value.new_zeros(()) if grad is None else _get_stored_values(grad).any()
        has_changed = (value != self._previous_value.to(value)).any()
        reader.read(partial(self._record_sample, step), has_changed, has_gradient)
        self._previous_value = value.clone()

    def _record_sample(self, step: int, has_changed: bool, has_gradient: bool) -> None:
        self.sample_count += 1
        self.budget -= 1 / (_MAX_UPDATED_SAMPLES if has_changed else _MAX_UNCHANGED_SAMPLES)
        self.discarded_count += not (has_changed or has_gradient)
        # A stale gradient is harmless if it is cleared before the next update, as in a GAN.
        if has_changed and self._stale_since:
            self.stale_update_count += 1
            self.first_stale_step = self.first_stale_step or self._stale_since
        self._stale_since = (step if has_changed else self._stale_since) if has_gradient else None


class ParameterTracker:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.parameters: dict[str, nn.Parameter] = {}  # all dicts are keyed by parameter name
        self.initial_values: dict[str, Tensor] = {}  # of buffers and trainable parameters
        self.frozen: list[Tensor] = []
        self.first_trainable_steps: dict[str, int] = {}
        self.first_gradient_steps: dict[str, int] = {}  # the first sampled non-zero gradient
        self.first_gradient_sizes: dict[str, float] = {}  # that gradient's mean absolute value
        self.probes: list[GradientProbe] = []
        self.active_probes: list[GradientProbe] = []
        self._last_evaluation: tuple[int, Tensor, Tensor] | None = None  # step, parameter, value

    def refresh(self, step: int) -> None:
        """Record the parameters that are new, replaced or unfrozen at `step`."""
        if not self.parameters:
            buffers = _filter_initialized(self._model.named_buffers())
            self.initial_values = {name: copy_to_cpu(x) for name, x in buffers.items()}
        parameters = _filter_initialized(self._model.named_parameters())
        for name, parameter in parameters.items():
            is_new = name not in self.initial_values or parameter is not self.parameters.get(name)
            if parameter.requires_grad and is_new:
                self.initial_values[name] = copy_to_cpu(parameter)
                self.first_trainable_steps[name] = step
        self.parameters = parameters
        self.frozen = [x for x in parameters.values() if not x.requires_grad]

    def get_gradient_versions(self) -> list[tuple[int, int]]:
        """Return each gradient's id and version, which change when `backward()` reaches it."""
        gradients = (parameter.grad for parameter in self.parameters.values())
        return [(id(gradient), gradient._version) for gradient in gradients if gradient is not None]

    def update_probes(self) -> None:
        """After a backward pass, create the probes if needed, and deactivate exhausted ones."""
        if not self.probes:
            # One near each end of the model: an encoder and a decoder may have separate optimizers.
            trained = [x for x in self.parameters.values() if x.grad is not None]
            ends = filter(None, [trained[:2], trained[2:][-2:]])
            self.probes += [GradientProbe(min(end, key=Tensor.numel)) for end in ends]
            self.activate_probes()
        self.active_probes = [probe for probe in self.active_probes if probe.budget > 0]
        for probe in self.active_probes:
            probe.last_gradient = probe.parameter.grad

    def activate_probes(self) -> None:
        """Activate all probes. The recorder does so for each new line that calls `backward()`."""
        for probe in self.probes:
            if probe.budget <= 0:
                probe.activate()
        self.active_probes = self.probes

    def record_first_gradients(self, reader: TensorReader, step: int) -> None:
        """Record, through `reader`, each gradient that is first non-zero at `step`."""
        for name, x in self.parameters.items():
            if name not in self.first_gradient_steps and x.grad is not None:
                size = _get_stored_values(x.grad).abs().float().sum() / max(x.numel(), 1)
                reader.read(partial(self._record_gradient_size, name, step), size)

    def _record_gradient_size(self, name: str, step: int, size: float) -> None:
        if size != 0 and name not in self.first_gradient_steps:
            self.first_gradient_steps[name], self.first_gradient_sizes[name] = step, size

    def record_evaluation(self, step: int) -> None:
        """Copy one parameter at the first evaluation call of `step`."""
        if self.probes and not (self._last_evaluation and self._last_evaluation[0] == step):
            parameter = self.probes[-1].parameter
            self._last_evaluation = step, parameter, parameter.detach().clone()

    def has_changed_since_evaluation(self, step: int) -> bool:
        """Return whether weights changed after an evaluation at `step`, as in a manual restore."""
        if not self._last_evaluation or self._last_evaluation[0] != step:
            return False
        _step, parameter, saved_value = self._last_evaluation
        return not parameter.detach().to(saved_value).equal(saved_value)


class OptimizerRecord:
    def __init__(self, optimizer: Optimizer) -> None:
        self.class_name, self.line = type(optimizer).__name__, find_user_line()
        self.parameters: dict[int, Tensor] = {}  # by id
        self.step_count = 0
        self.has_used_gradient = False  # whether any step had a new, non-zero gradient
        self.initial_lr = self.max_lr = self.last_lr = _get_learning_rate(optimizer)
        self.decayed_step: int | None = None  # since which `last_lr` is below `max_lr / 1000`
        self._last_gradient: tuple[Tensor, int] | None = None  # with its version
        self._groups, self._sampler = optimizer.param_groups, Sampler(3)

    def collect_parameters(self) -> None:
        """Add the contents of the optimizer's parameter groups to `parameters`."""
        self.parameters |= {id(x): x for group in self._groups for x in group["params"]}

    def record_step(self, optimizer: Optimizer, reader: TensorReader, step: int) -> None:
        """Count an update by `optimizer` at `step`, and sample its gradients through `reader`."""
        self.step_count += 1
        is_sampled = self._sampler.should_sample() or optimizer.param_groups is not self._groups
        if self.has_used_gradient and not is_sampled:
            return
        self._groups = optimizer.param_groups
        self.collect_parameters()
        self.last_lr = lr = _get_learning_rate(optimizer)
        self.max_lr = max(self.max_lr, lr)
        self.decayed_step = (self.decayed_step or step) if lr < self.max_lr / 1000 else None
        if not self.has_used_gradient:
            self._sample_gradients(reader)

    def _sample_gradients(self, reader: TensorReader) -> None:
        gradients = [x.grad for x in self.parameters.values() if x.grad is not None]
        current = (gradients[0], gradients[0]._version) if gradients else None
        previous, self._last_gradient = self._last_gradient, current
        # A gradient that remains from earlier training has the same id and version at every step.
        if previous and current and (previous[0] is not current[0] or previous[1] != current[1]):
            reader.read(self._record_gradients, *[_get_stored_values(x).any() for x in gradients])

    def _record_gradients(self, *are_nonzero: bool) -> None:
        if any(are_nonzero):
            self.has_used_gradient, self._last_gradient = True, None


def _get_learning_rate(optimizer: Optimizer) -> float:
    return max(float(group.get("lr") or 0) for group in optimizer.param_groups)

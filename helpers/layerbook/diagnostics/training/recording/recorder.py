"""Fills a `TrainingRecord` from model calls, loss calls, backward passes and optimizer steps."""

from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from layerbook.diagnostics.batch import Batch
from layerbook.diagnostics.operation_graph import SourceLine
from layerbook.diagnostics.training.recording import checkpoints, torch_patches
from layerbook.diagnostics.training.recording.call_interceptor import Interceptor, find_user_frame
from layerbook.diagnostics.training.recording.call_site import CallMode, CallSite, get_first_input
from layerbook.diagnostics.training.recording.loss_statistics import LossStats
from layerbook.diagnostics.training.recording.metrics import Sampler, TensorReader
from layerbook.diagnostics.training.recording.nan_monitor import NanMonitor
from layerbook.diagnostics.training.recording.parameter_tracker import OptimizerRecord
from layerbook.diagnostics.training.recording.step_replay import StepTape
from layerbook.diagnostics.training.recording.torch_patches import LossKernel, ResultListener
from layerbook.diagnostics.training.recording.training_record import BackwardSite, TrainingRecord
from layerbook.model_analysis.tensor_tree import iter_tensors

type Args = tuple[Any, ...]
type Keywords = dict[str, Any]
# If this many first backward passes of a line reach the model, its later ones are assumed to.
_VERIFIED_BACKWARD_COUNT = 4
_MAX_TAPED_STEP_COUNT = 3  # taping ends earlier if a tape has a loss


def _is_mode_dependent(module: nn.Module) -> bool:
    """Return whether `module.eval()` changes the output of `module`."""
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return module.p > 0
    if isinstance(module, nn.RNNBase):
        return module.dropout > 0 and module.num_layers > 1
    if isinstance(module, nn.MultiheadAttention):
        return module.dropout > 0
    return isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats


def _get_line_numbers(frame: FrameType | None, depth: int) -> tuple[int, ...]:
    """Return the line numbers of `frame` and its callers, for at most `depth` frames."""
    return (frame.f_lineno, *_get_line_numbers(frame.f_back, depth - 1)) if frame and depth else ()


class Recorder:
    def __init__(self, model: nn.Module, pad_id: int | None) -> None:
        self.run = TrainingRecord(model, pad_id)
        self.run.mode_dependent_layers = list(filter(_is_mode_dependent, model.modules()))
        self.interceptor, self._reader, self._sampler = Interceptor(), TensorReader(), Sampler()
        self._model_dict = vars(model)  # `diagnose` and `cost` replace it while they call the model
        self._is_in_pass = False  # in the model's forward pass, or in a backward pass
        self._is_backward_pending = self._has_stepped_early = False
        self._site_cache: dict[Any, CallSite] = {}  # by `f_lasti`, which is faster than `f_lineno`
        self._nan_monitor = NanMonitor(self.run, self._reader)
        self._sites_awaiting_loss: dict[bool, CallSite] = {}  # the last one for each `has_grad`
        self._unscaled_loss: Tensor | None = None  # the argument of `GradScaler.scale`
        self._failed_call: tuple[BaseException, Batch] | None = None

    def start(self) -> None:
        """Install the patches and the optimizer hook."""
        listeners = checkpoints.create_listeners(self.run)
        listeners |= {x.name: partial(self._on_loss, x) for x in torch_patches.LOSS_KERNELS}
        listeners.update(forward=self._on_forward, scale=self._on_scale, backward=self._on_backward)
        torch_patches.install_patches(self.interceptor, self.run.model, listeners)
        on_step = partial(self.interceptor.run_listener, self._on_optimizer_step)
        self.interceptor.callback(register_optimizer_step_post_hook(on_step).remove)

    def stop(self, error: BaseException | None) -> None:
        """Remove all patches and hooks, and record the `error` that ended the run, if any."""
        run = self.run
        try:
            self.interceptor.run_listener(self._reader.flush)
            if run.tape and run.tape.is_recording:
                self.interceptor.run_listener(run.tape.finish, None)
        finally:
            self.interceptor.close()
            if run.tape:
                run.tape.stop()
            for site in run.sites.values():
                site.remove_hooks()
        self._nan_monitor.clear()
        for optimizer in run.optimizers.values():
            optimizer.collect_parameters()
        run.error = error
        if self._failed_call and self._failed_call[0] is error:
            run.failed_batch = self._failed_call[1]

    def _on_forward(self, args: Args, kwargs: Keywords) -> ResultListener | None:
        run, has_grad, tape = self.run, torch.is_grad_enabled(), None
        if self._is_in_pass or args[0] is not run.model or vars(args[0]) is not self._model_dict:
            return None
        arguments = args[1:], kwargs
        site = self._get_call_site(find_user_frame(), has_grad, arguments)
        run.last_site = self._sites_awaiting_loss[has_grad] = site
        site.record_call(self._reader, run.step_count, arguments)
        if has_grad:
            if run.step_count < _MAX_TAPED_STEP_COUNT or not run.tape or run.tape.is_on_mode_stack:
                tape = self._restart_tape(Batch(*arguments, None, 0, run.pad_id))
            self._is_backward_pending, self._has_stepped_early = True, False
            self._nan_monitor.clear()
        if not (has_grad and site.mode.is_training):
            run.tracker.record_evaluation(run.step_count)
        self._is_in_pass = True

        def on_result(result: Any, error: BaseException | None) -> None:
            self._is_in_pass = False
            if error:
                self._failed_call = error, Batch(*arguments, None, 0, run.pad_id)
            elif has_grad:
                outputs = [result] if isinstance(result, Tensor) else list(iter_tensors(result))
                site.record_outputs(run.step_count, outputs)
                self._nan_monitor.call = site.line, *arguments, outputs
                if tape:
                    tape.record_outputs(outputs)
                    run.mode_dependent_layers += [run.model] * tape.has_dropout

        return on_result

    def _get_call_site(self, frame: FrameType, has_grad: bool, arguments: Any) -> CallSite:
        """The key includes callers' lines, as one function may serve training and evaluation."""
        run, caller, layers = self.run, frame.f_back or frame, self.run.mode_dependent_layers
        mode = has_grad, run.model.training, bool(layers) and any(x.training for x in layers)
        is_training_call = has_grad and run.model.training
        cache_key = id(frame.f_code), frame.f_lasti, caller.f_lasti, mode
        if is_training_call and (site := self._site_cache.get(cache_key)):
            return site
        key = id(frame.f_code), _get_line_numbers(frame, 2 if is_training_call else 5), mode
        if key not in run.sites:
            line, first_input = SourceLine(frame.f_code, frame.f_lineno), get_first_input(arguments)
            run.sites[key] = CallSite(line, CallMode(*mode), run.step_count, first_input)
        self._site_cache[cache_key] = run.sites[key]
        return run.sites[key]

    def _restart_tape(self, batch: Batch) -> StepTape | None:
        """Stop the current tape, and start one on `batch` unless the current one is final."""
        run = self.run
        if run.tape:
            run.tape.stop()
            is_past_limit = run.step_count >= _MAX_TAPED_STEP_COUNT
            if self._is_backward_pending or run.tape.has_loss or is_past_limit:
                return None
        run.tape = StepTape(self.interceptor, run.model, batch)
        run.tape.start()
        return run.tape

    def _on_loss(self, kernel: LossKernel, args: Args, _kwargs: Keywords) -> ResultListener | None:
        """The first loss after a model call is attributed to that call."""
        if len(args) <= kernel.reduction_index or (self._is_in_pass and kernel.kind != "classes"):
            return None
        if not (site := self._sites_awaiting_loss.pop(args[0].requires_grad, None)):
            return None
        stats = site.loss_stats = site.loss_stats or LossStats(kernel, args)
        if site.mode.has_grad:
            self._nan_monitor.target = stats.line, args[1]

        def on_result(loss: Any, error: BaseException | None) -> None:
            if not error and stats.kernel is kernel:
                stats.add(self._reader, self.run.step_count + 1, args, loss)

        return on_result

    def _on_scale(self, args: Args, _kwargs: Keywords) -> None:
        self._unscaled_loss = args[1].detach() if args[1:] and isinstance(args[1], Tensor) else None

    def _on_backward(self, args: Args, kwargs: Keywords) -> ResultListener | None:
        is_single_tensor = args and isinstance(args[0], Tensor)
        root = args[0] if is_single_tensor else next(iter_tensors((args, kwargs)), None)
        if root is None or self._is_in_pass:
            return None
        run, tracker, reader, frame = self.run, self.run.tracker, self._reader, find_user_frame()
        step, key = run.step_count + 1, (id(frame.f_code), frame.f_lasti)
        if not (site := run.backward_sites.get(key)):
            line = SourceLine(frame.f_code, frame.f_lineno)
            site = run.backward_sites[key] = BackwardSite(line, step)
            tracker.activate_probes()
        is_sampled = self._sampler.should_sample() or not site.call_count
        if is_sampled or (tracker.frozen and any(x.requires_grad for x in tracker.frozen)):
            is_sampled = True
            tracker.refresh(step)
        if run.tape and run.tape.is_recording:
            run.tape.finish(root)
        for probe in tracker.active_probes:
            probe.on_backward_start(reader, step)
        follows_forward = self._is_backward_pending
        self._is_backward_pending, self._is_in_pass = False, True
        site.early_step_count += follows_forward and self._has_stepped_early
        loss = root if self._unscaled_loss is None else self._unscaled_loss
        is_scalar = loss.numel() == 1
        loss_value = loss.item() if is_scalar and reader.can_read_now(loss) else None
        if is_scalar and run.nan_step is None:
            self._nan_monitor.inspect_graph(root, loss_value, step, is_sampled)
        self._nan_monitor.clear()
        is_verified = site.reached_count == site.call_count >= _VERIFIED_BACKWARD_COUNT
        versions = None if is_verified else tracker.get_gradient_versions()

        def on_result(_result: Any, error: BaseException | None) -> None:
            self._is_in_pass, self._unscaled_loss = False, None
            self._sites_awaiting_loss.clear()
            if error:
                return
            has_new_gradients = is_verified or versions != tracker.get_gradient_versions()
            reaches_model = has_new_gradients or self._has_input_gradient()
            site.call_count, site.last_step = site.call_count + 1, step
            site.reached_count += reaches_model
            if not (reaches_model or follows_forward):
                return
            run.step_count = step
            if loss_value is not None:
                self._add_loss(site, step, loss_value)
            elif is_scalar:
                reader.read(partial(self._add_loss, site, step), loss.detach().sum())
            if is_sampled or site.reached_count == 1:
                tracker.record_first_gradients(reader, step)
            if reaches_model and (tracker.active_probes or not tracker.probes):
                tracker.update_probes()

        return on_result

    def _has_input_gradient(self) -> bool:
        """A backward pass goes through a frozen model if the model's input requires a gradient."""
        site = self.run.last_site
        return bool(site and site.is_trained and site.input_has_grad)

    def _add_loss(self, site: BackwardSite, step: int, loss: float) -> None:
        site.history.add(step, loss)
        self.run.nan_step = self.run.nan_step or site.history.nan_step

    def _on_optimizer_step(self, optimizer: torch.optim.Optimizer, *_arguments: Any) -> None:
        run, parameters = self.run, optimizer.param_groups[0]["params"]
        # Keyed by its first parameter, an optimizer that is recreated each epoch has one record.
        key = id(parameters[0] if parameters else optimizer)
        if not (record := run.optimizers.get(key)):
            record = run.optimizers[key] = OptimizerRecord(optimizer)
        record.record_step(optimizer, self._reader, run.step_count)
        for probe in run.tracker.active_probes:
            probe.is_grad_replaced |= probe.parameter.grad is not probe.last_gradient
        if self._is_backward_pending:
            model_ids = map(id, run.model.parameters())
            self._has_stepped_early |= not record.parameters.keys().isdisjoint(model_ids)
        if run.tape and run.tape.is_on_mode_stack and not run.tape.is_recording:
            run.tape.stop()

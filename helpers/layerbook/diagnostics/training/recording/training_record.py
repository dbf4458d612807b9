"""The data that is recorded about a training run. A step is one backward pass."""

from dataclasses import dataclass, field
from typing import Any

from torch import nn

from layerbook.diagnostics.batch import Batch
from layerbook.diagnostics.operation_graph import SourceLine
from layerbook.diagnostics.training.recording import parameter_tracker
from layerbook.diagnostics.training.recording.call_site import CallSite
from layerbook.diagnostics.training.recording.metrics import LossHistory
from layerbook.diagnostics.training.recording.step_replay import StepTape
from layerbook.diagnostics.training.recording.unstable_operations import NanEvent

type Shapes = dict[str, tuple[int, ...] | None]  # by state dict key; None for a non-tensor value


@dataclass
class BackwardSite:
    """One line that calls `backward()`."""

    line: SourceLine
    first_step: int
    last_step: int = 0
    call_count: int = 0
    reached_count: int = 0  # calls whose gradients reached the model
    early_step_count: int = 0  # calls with an optimizer step between the forward pass and them
    history: LossHistory = field(default_factory=LossHistory)


@dataclass
class LoadCall:
    """One call of `load_state_dict`."""

    line: SourceLine
    step: int
    update_count: int  # `TrainingRecord.update_count` at the time of the call
    expected: Shapes
    actual: Shapes | str  # the type name of the checkpoint, if it is not a mapping
    is_alias: bool = False  # whether the checkpoint is an earlier `state_dict()`, never copied
    error: BaseException | None = None


class TrainingRecord:
    def __init__(self, model: nn.Module, pad_id: int | None) -> None:
        self.model, self.pad_id, self.step_count = model, pad_id, 0
        self.tracker = parameter_tracker.ParameterTracker(model)
        self.sites: dict[Any, CallSite] = {}
        self.last_site: CallSite | None = None
        self.backward_sites: dict[Any, BackwardSite] = {}
        self.optimizers: dict[int, parameter_tracker.OptimizerRecord] = {}
        self.mode_dependent_layers: list[nn.Module] = []  # with dropout or BatchNorm
        self.tape: StepTape | None = None
        self.nan_events: list[NanEvent] = []  # the most recent ones, up to `nan_step`
        self.nan_step: int | None = None  # the first step whose loss was NaN or infinite
        self.nan_batch: Batch | None = None  # the batch of `nan_step`
        self.was_output_finite = False  # for `nan_batch`
        self.suspect_loads: dict[int, LoadCall] = {}  # failed, partial or aliased; by module id
        self.save_step: int | None = None  # of the model's last `state_dict()`, copy or pickle
        self.restore_step: int | None = None  # of the model's last `load_state_dict`
        self.error: BaseException | None = None
        self.failed_batch: Batch | None = None  # the batch on which the model raised `error`

    @property
    def update_count(self) -> int:
        """A counter that increases while this model or any other is trained."""
        return self.step_count + sum(x.step_count for x in self.optimizers.values())

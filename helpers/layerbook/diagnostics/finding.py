"""`Finding`: the location, observation, cause and fix of one fault."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from torch import nn

from layerbook import course
from layerbook.diagnostics.operation_graph import Call, Op, SourceLine, Value
from layerbook.i18n import _
from layerbook.views.markup import truncate
from layerbook.views.shape_trace import TraceStep

_NOTEBOOK_CELL_PATTERN = re.compile(r"^<|ipykernel_\d+|ipython-input")


type Explanation = tuple[str, str, str]  # the cause, the fix and the finding code
type LessonExplanation = tuple[str, str, str, str]  # with the lab name of the lesson last


def trim_spaces(text: str) -> str:
    """Return `text` without the spaces that follow a full-width full stop or colon."""
    return re.sub("(?<=[。：]) ", "", text)  # full-width punctuation includes its own space


@dataclass(frozen=True, repr=False)
class Finding:
    code: str  # identifies the cause, independently of wording and language
    layer: str | None
    _title: str
    _location: tuple[str, str, int] | None  # file name, function name and line number
    _source_line: str
    _observation: str
    _cause: str
    _fix: str
    _error: str
    _lesson: str
    _shape_trace: tuple[TraceStep, ...]
    _may_be_intentional: bool
    _step: int = 0  # the training step, in a finding of `watch`

    def with_step(self, step: int) -> "Finding":
        """Return a copy that is attributed to training step `step` (at least 1)."""
        return replace(self, _step=max(step, 1))

    @property
    def _heading(self) -> str:
        location = ""
        if self._location:
            file, function, number = self._location
            location = _("{function}, line {number}", function=function, number=number)
            if self._step and function == "<module>":
                location = _("line {number}", number=number)
            location = f"{file}, {location}" if file else location
        step = _("step {n}", n=self._step) if self._step else ""
        return " · ".join(filter(None, [self._title, location, step]))

    @property
    def _sections(self) -> list[tuple[str, str]]:
        headings = _("Cause:"), _("Fix:"), _("Error:"), _("Lesson:")
        texts = self._cause, self._fix, self._error, self._lesson
        return [part for part in zip(headings, texts, strict=True) if part[1]]

    def __repr__(self) -> str:
        parts = [f"{heading} {text}" for heading, text in self._sections]
        code = self._source_line and f"    {self._source_line}"
        lines = [f"✗ {self._heading}", code, self._observation, *parts]
        return trim_spaces("\n".join(filter(None, lines)))


def build_shape_trace(value: Value | None) -> list[TraceStep]:
    """Return the layers and shape changes on the main path from an input to `value`."""
    steps: list[TraceStep] = []
    previous_layer = None
    while value and (op := value.op):
        layer = op.call.layer if op.call and op.call.layer.is_builtin else None
        is_reshaped = op.source and op.source.shape != value.shape
        if (layer is not previous_layer) if layer else is_reshaped:
            steps.append(TraceStep(op.label, value.shape))
        value, previous_layer = op.source, layer
    if value:
        steps.append(TraceStep(value.name, value.shape))
    return steps[::-1]


def _build_fault_trace(origin: Op | Call | None, input_value: Value | None) -> list[TraceStep]:
    if isinstance(origin, Op) and origin.outputs:
        steps = build_shape_trace(origin.outputs[0])
        if steps and steps[-1].name == origin.label:
            return [*steps[:-1], steps[-1]._replace(is_faulty=True)]
        return [*steps, TraceStep(origin.label, origin.outputs[0].shape, True)]
    steps = build_shape_trace(input_value or (origin.source if isinstance(origin, Op) else None))
    label = (origin.label if origin else None) or "?"
    if steps[1:] and steps[-1].name == label:
        steps.pop()
    return [*steps, TraceStep(label, None, True)] if steps else []


def _get_location(line: SourceLine) -> tuple[str, str, int]:
    path = line.code.co_filename
    function = re.sub(r"(\.<locals>\.<\w+>)+$", "", line.code.co_qualname)  # strip <genexpr>
    function = function.rpartition("<locals>.")[2]
    file = "" if _NOTEBOOK_CELL_PATTERN.search(path) else os.path.basename(path)
    return file, function, line.number


def create_finding(
    origin: Op | Call | None,
    observation: str,
    cause: str,
    fix: str,
    code: str,
    lab: str,
    *,
    layer: Op | Call | None = None,
    input_value: Value | None = None,
    line: SourceLine | None = None,
    error: BaseException | None = None,
    caveat: str = "",
) -> Finding:
    """Return a `Finding` with the texts `observation`, `cause` and `fix`, identified by `code`.

    `origin` supplies the layer, the source line and the shape trace; `layer` and `line` override
    the first two. `input_value` ends the trace if `origin` has no output. `lab` names the related
    lesson, such as "gates" for 09_gates. `error` is the exception being explained. `caveat` states
    when the code is correct as written, and marks the finding as possibly intentional.
    """
    if caveat:
        fix = f"{caveat} {_('Otherwise: {fix}', fix=fix)}"
    owner = layer or origin
    call = owner.call if isinstance(owner, Op) else owner
    call = call.layer if call else None
    line = line or (origin.line if origin else None)
    if call and (call.name or call.is_builtin):
        type_name = type(call.module).__name__
        title = f"`{call.name}` ({type_name})" if call.name else type_name
    else:
        is_loss = isinstance(origin, Op) and origin.in_loss
        title = "" if line else _("The loss") if is_loss else _("The model")
    return Finding(
        code,
        call.name if call else None,
        title,
        _get_location(line) if line else None,
        line.text if line else "",
        observation,
        cause,
        fix,
        f"{type(error).__name__}: {str(error)[:1000]}" if error else "",
        f"{course.get_lesson(lab).name}.ipynb",
        tuple(_build_fault_trace(origin, input_value)),
        bool(caveat),
    )


def create_training_finding(
    step: int,
    line: SourceLine | None,
    *texts: *tuple[str, str, str, str, str],
    layer: tuple[str, nn.Module] | None = None,
    error: BaseException | None = None,
) -> Finding:
    """Return a finding for training `step`; `texts` are (observation, cause, fix, code, lab)."""
    call = Call(layer[1], layer[0] or None) if layer else None
    finding = create_finding(None, *map(trim_spaces, texts), layer=call, line=line, error=error)
    return finding.with_step(step)


def format_names(names: Iterable[str]) -> str:
    """Return `names` separated by commas and truncated to 200 characters."""
    return truncate(", ".join(names), 200)


def format_dtype(dtype: object) -> str:
    """Return the display name of `dtype`, such as "int64 (long)"."""
    name = str(dtype).removeprefix("torch.")
    return {"int64": "int64 (long)", "float64": "float64 (double)"}.get(name, name)

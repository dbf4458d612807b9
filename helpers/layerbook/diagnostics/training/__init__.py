"""`layerbook.watch`: records the user's training loop, and reports the faults in it."""

from torch import nn

from layerbook.diagnostics.training import rules
from layerbook.diagnostics.training.recording.recorder import Recorder
from layerbook.diagnostics.training.report import RunReport
from layerbook.diagnostics.validation import validate_arguments
from layerbook.i18n import _


class Watch:
    def __init__(self, model: nn.Module, pad_id: int | None) -> None:
        self._model, self._pad_id = model, pad_id
        self._open_blocks: list[tuple[Recorder, RunReport]] = []

    def __repr__(self) -> str:
        return _("Nothing is watched yet. Put the loop under `with layerbook.watch(model):`.")

    def __enter__(self) -> RunReport:
        recorder, report = Recorder(self._model, self._pad_id), RunReport([], [], [], [])
        self._open_blocks.append((recorder, report))
        recorder.interceptor.run_listener(recorder.start)
        return report

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        recorder, report = self._open_blocks.pop()
        recorder.stop(error)
        rules.fill_report(report, recorder.run, recorder.interceptor.internal_error)
        report._show()


def watch(model: nn.Module, pad_id: int | None = None) -> Watch:
    """Return a context manager that diagnoses a training loop: `with watch(model) as report:`.

    `model` is the module that the loop calls. `pad_id` is the token id that pads its batches, if
    any. The run is not changed. When the block exits, even with an exception, `report` is filled
    and displayed.
    """
    return Watch(*validate_arguments("watch", model, pad_id))

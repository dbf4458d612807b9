"""Progress and a loss curve for a training loop that stays in the notebook."""

import math
import time
from itertools import cycle
from typing import Any

import torch
from IPython import get_ipython
from IPython.display import display

from layerbook.i18n import _
from layerbook.views.chart import Chart, render_legend_entry
from layerbook.views.colors import OUTPUT, SERIES
from layerbook.views.markup import format_number, render_column, render_row
from layerbook.views.matrix import render_bar
from layerbook.views.notebook_output import DisplayOutput

_REDRAW_INTERVAL_SECONDS = 0.2
_MAX_POINT_COUNT = 500


class LossCurve:
    """A live plot. Create it before a loop of `steps` steps, and call `add(loss)` at each step."""

    def __init__(self, steps: int) -> None:
        if steps < 1:
            raise ValueError(_("steps must be at least 1, not {steps}.", steps=steps))
        self._steps = steps
        self._runs: dict[str, list[float]] = {}
        self._last_draw_time = time.monotonic()
        self._handle: Any = display(self._render([]), display_id=True) if get_ipython() else None

    def add(self, loss: torch.Tensor | float, name: str = "") -> None:
        """Record the `loss` of one step. Each `name` has its own line."""
        losses = self._runs.setdefault(name, [])
        losses.append(float(loss.detach() if isinstance(loss, torch.Tensor) else loss))
        is_due = time.monotonic() - self._last_draw_time > _REDRAW_INTERVAL_SECONDS
        if self._handle and (is_due or len(losses) % self._steps == 0):
            self._handle.update(self._render(losses))
            self._last_draw_time = time.monotonic()

    def _render(self, current_losses: list[float]) -> DisplayOutput:
        finite_losses = [
            0,
            *(loss for run in self._runs.values() for loss in run if math.isfinite(loss)),
        ]
        chart = Chart(
            (_("step"), (0, max([self._steps, *map(len, self._runs.values())]))),
            (_("training loss"), (min(finite_losses), 1.05 * max(finite_losses) or 1)),
            (460, 170),
        )
        legend = []
        for (name, losses), (color, dashes) in zip(self._runs.items(), cycle(SERIES)):
            indices = range(0, len(losses), len(losses) // _MAX_POINT_COUNT + 1)
            chart.add_line(indices, [losses[step] for step in indices], color, dashes=dashes)
            legend += [render_legend_entry(name, color, dashes)] if name else []
        status = _(
            "step {done} of {steps}, loss {loss}",
            done=len(current_losses),
            steps=self._steps,
            loss=format_number(current_losses[-1], 3) if current_losses else "…",
        )
        progress = render_bar(len(current_losses) / self._steps, OUTPUT, status)
        html = render_column(progress, render_row(chart.draw(status), render_column(*legend)))
        return DisplayOutput(html, _("training loss"), trained=True)

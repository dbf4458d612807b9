"""Enumerates the states of an explorer in the web edition, and renders a frame for each."""

import base64
import copy
import gzip
import json
import math
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from markupsafe import Markup

from layerbook.i18n import _
from layerbook.interactive.controls import Choice, Control, Grid, Slider, Steps, Switch, TextBox
from layerbook.interactive.explorer import Explorer
from layerbook.views import viewport
from layerbook.views.markup import format_number
from layerbook.views.notebook_output import render_frame
from tools.build.sources import SourceError

MAX_STATES = 4000  # the browser holds all of an explorer's frames in memory
_DRAWING_WIDTH = re.compile(r'viewBox="0 0 (\d+)')


@dataclass(frozen=True)
class ControlOptions:
    """The selectable values of one control, and their labels."""

    values: list[Any]
    labels: list[str]


def _generate_grid_edits(grid: Grid) -> dict[str, list[list[float]]]:
    edits = {_("unchanged"): grid.start, **grid.examples}
    for i, j in product(range(len(grid.start)), range(len(grid.start[0]))):
        edited = copy.deepcopy(grid.start)
        edited[i][j] += 1
        index = f"{i}, {j}" if len(edited) > 1 else j
        edits[f"{grid.label}[{index}] = {format_number(edited[i][j])}"] = edited
    return edits


def get_options(control: Control) -> ControlOptions:
    """Return the values of `control` that the web edition can select."""
    values: list[Any]
    match control:
        case Grid():
            edits = _generate_grid_edits(control)
            return ControlOptions(list(edits.values()), list(edits))
        case Slider() | Steps():
            values = list(control.values)
        case TextBox():
            values = list(dict.fromkeys([control.start, *control.examples]))
        case Choice() | Switch():
            values = control.get_boundary_values()
    return ControlOptions(values, [control.describe(value) for value in values])


def render_state(explorer: Explorer, state: dict[str, Any]) -> Markup:
    """Return the HTML of `explorer` in `state`."""
    return render_frame(explorer.render_grids(state) + explorer.view(**state))


@dataclass(frozen=True)
class Frames:
    """One frame per state, in row-major order of the controls' values."""

    wide: list[Markup]
    narrow: list[Markup]  # for phones; empty if equal to `wide`
    initial_index: int


def _has_wide_drawing(html: str) -> bool:
    widths = map(int, _DRAWING_WIDTH.findall(html))
    return max(widths, default=0) > viewport.MAX_NARROW_DRAWING_WIDTH


def render_frames(explorer: Explorer) -> Frames:
    """Render every state of `explorer`. Raise SourceError if there are more than MAX_STATES."""
    values = [get_options(control).values for control in explorer.controls.values()]
    if (count := math.prod(map(len, values))) > MAX_STATES:
        raise SourceError(
            f"{explorer.title!r} has {count} states, but the web edition's limit is {MAX_STATES}. "
            "Give a slider fewer values."
        )
    states = [dict(zip(explorer.controls, state, strict=True)) for state in product(*values)]
    wide = [render_state(explorer, state) for state in states]
    with viewport.use_narrow_viewport():
        narrow = [
            render_state(explorer, state) if _has_wide_drawing(html) else html
            for state, html in zip(states, wide, strict=True)
        ]
    initial_index = states.index(explorer.get_initial_state())
    return Frames(wide, [] if narrow == wide else narrow, initial_index)


def write_frames(frames: Frames, name: str, directory: Path) -> None:
    """Write `frames` to `directory`/`name`.js, and any narrow ones to `name`-narrow.js.

    Under file://, a page cannot fetch data files and no server compresses them, so these are
    scripts that hold gzip data.
    """
    for key, pictures in ((name, frames.wide), (f"{name}-narrow", frames.narrow)):
        if pictures:
            data = gzip.compress(json.dumps(pictures, ensure_ascii=False).encode(), 6, mtime=0)
            script = f'layerbookFiles["{key}"] = "{base64.b64encode(data).decode()}";\n'
            (directory / f"{key}.js").write_text(script, encoding="utf-8")

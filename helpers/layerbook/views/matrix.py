"""Tables: a matrix with named axes, and a plain table of text."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from markupsafe import Markup

from layerbook.views.colors import NEUTRAL, to_rgba
from layerbook.views.hover_highlight import ACTIVE_CELL_STYLE, Highlight
from layerbook.views.markup import MONOSPACE, escape, format_number, format_shape

_TABLE = (
    '<table style="border-collapse:separate;border-spacing:{gap}px;margin:0;color:inherit;'
    'table-layout:auto;font-size:{size}px;line-height:1.3"{extra}>{rows}</table>'
)
_ALIGNMENTS = {"l": "left", "r": "right"}
_ROW = '<tr style="background:none">{}</tr>'
_LABEL = (
    '<th style="font-weight:normal;font-size:13px;padding:0 3px;white-space:nowrap;'
    'text-align:{}">{}</th>'
)


def to_numpy(values: Any) -> np.ndarray:
    """Return `values` as a NumPy array, detached and on the CPU."""
    if torch.is_tensor(values) and values.dtype == torch.bfloat16:  # NumPy has no such type
        values = values.float()
    return values.detach().cpu().numpy() if torch.is_tensor(values) else np.asarray(values)


def render_matrix(
    values: Any,
    name: str,
    color: str | Callable[[int, int], str],
    *,
    axes: str = "",
    rows: Sequence[object] = (),
    columns: Sequence[object] = (),
    digits: int | None = None,
    highlight: Callable[[int, int], Highlight | bool] = lambda i, j: False,
    text: Callable[[int, int], str] | None = None,
    compact: bool = False,
) -> Markup:
    """Return a table of `values`, which has up to two axes, below `name` and its shape.

    `axes` is a subtitle, and `rows` and `columns` are labels. `highlight` and `text` take a row and
    a column index, as `color` may. `text` replaces the formatting with `digits` decimals.
    """
    array = to_numpy(values)
    grid = np.atleast_2d(array)
    cell_style = (
        f"padding:{'0 4px' if compact else '3px 6px'};min-width:20px;text-align:right;{MONOSPACE}"
    )

    def render_cell(i: int, j: int) -> str:
        state = highlight(i, j)
        state = state if isinstance(state, Highlight) else Highlight(is_active=bool(state))
        fill = to_rgba(color if isinstance(color, str) else color(i, j), 0.28)
        style = f"{cell_style};white-space:nowrap;background-color:{fill};"
        style += ACTIVE_CELL_STYLE if state.is_active else ""
        content = text(i, j) if text else format_number(float(grid[i, j]), digits)
        return f'<td{state.format_attributes()} style="{style}">{escape(content)}</td>'

    lines = []
    if columns:
        corner = '<td style="padding:0"></td>' if rows else ""
        lines.append(corner + "".join(_LABEL.format("center", escape(c)) for c in columns))
    for i in range(len(grid)):
        label = _LABEL.format("right", escape(rows[i])) if rows else ""
        lines.append(label + "".join(render_cell(i, j) for j in range(grid.shape[1])))
    table_rows = "".join(map(_ROW.format, lines))
    body = _TABLE.format(gap=2, size=14 if compact else 16, rows=table_rows, extra="")
    title = f"<b>{escape(name)}</b> {format_shape(array.shape)}" if name else ""
    subtitle = f'<div style="font-size:13px">{escape(axes)}</div>' if axes else ""
    return Markup(f'<div style="white-space:nowrap">{title}</div>{subtitle}{body}')


def render_table(header: Sequence[str], lines: Sequence[Sequence[str]], *, align: str) -> Markup:
    """Return a table of `header` and `lines`. `align` has an "l" or an "r" for each column."""

    def render_table_row(cells: Sequence[str], tag: str, opacity: float) -> str:
        style = f"padding:2px 8px;border-bottom:1px solid {to_rgba(NEUTRAL, opacity)};text-align:"
        return _ROW.format(
            "".join(
                f'<{tag} style="{style}{_ALIGNMENTS[alignment]}">{escape(cell)}</{tag}>'
                for cell, alignment in zip(cells, align, strict=True)
            )
        )

    rows = render_table_row(header, "th", 1) + "".join(
        render_table_row(c, "td", 0.3) for c in lines
    )
    return Markup(_TABLE.format(gap=0, size=15, rows=rows, extra=' class="lb-table"'))


def render_bar(fraction: float, color: str, label: str, width: int = 140) -> Markup:
    """Return a bar filled to `fraction` of `width` pixels, followed by `label`."""
    length = round(width * min(max(fraction, 0), 1))
    return Markup(
        '<div style="display:flex;align-items:center;gap:6px;white-space:nowrap" class="lb-bar">'
        f'<div style="width:{width}px;background-color:{to_rgba(NEUTRAL, 0.15)}">'
        f'<div style="width:{length}px;height:13px;background-color:{color}"></div></div>'
        f"{escape(label)}</div>"
    )

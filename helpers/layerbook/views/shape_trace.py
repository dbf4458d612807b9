"""Displays the shapes that flow through a model's layers, up to the faulty layer."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from layerbook.views.colors import GRADIENT, INPUT, WEIGHT, to_rgba
from layerbook.views.markup import (
    format_html,
    format_shape,
    render_chip,
    render_operator,
    render_row,
)

_MAX_STEP_COUNT = 10


class TraceStep(NamedTuple):
    name: str
    shape: tuple[int, ...] | None  # of its output
    is_faulty: bool = False


def _truncate_steps(steps: Sequence[TraceStep]) -> Sequence[TraceStep]:
    if len(steps) <= _MAX_STEP_COUNT:
        return steps
    return [
        *steps[:3],
        TraceStep("…", steps[-_MAX_STEP_COUNT + 3].shape),
        *steps[-_MAX_STEP_COUNT + 4 :],
    ]


def format_shape_trace(steps: Sequence[TraceStep]) -> str:
    """Return `steps` as one line of text."""
    return " → ".join(
        "✗ " * step.is_faulty
        + step.name
        + ("" if step.shape is None else f" {format_shape(step.shape)}")
        for step in _truncate_steps(steps)
    )


def render_shape_trace(steps: Sequence[TraceStep]) -> Markup:
    """Return `steps` as a row of boxes."""

    def render_step(index: int, step: TraceStep) -> str:
        color = GRADIENT if step.is_faulty else WEIGHT if index else INPUT
        style = (
            f"border:{2 if step.is_faulty else 1}px solid {color};border-radius:5px;"
            f"background-color:{to_rgba(color, 0.15)};padding:2px 7px;text-align:center"
        )
        sizes = (
            Markup("&nbsp;") if step.shape is None else render_chip(format_shape(step.shape), INPUT)
        )
        box = format_html(
            '<div style="{}">{}<br>{}</div>', style, "✗ " * step.is_faulty + step.name, sizes
        )
        return render_row(render_operator("→"), box, gap=5) if index else box

    boxes = [render_step(*numbered) for numbered in enumerate(_truncate_steps(steps))]
    return (
        format_html('<div class="lb-route">{}</div>', render_row(*boxes, gap=5))
        if boxes
        else Markup()
    )

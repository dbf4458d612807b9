"""The result of grading an answer, and its text and HTML representations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from markupsafe import Markup

from layerbook.grading.call_result import is_array
from layerbook.i18n import _
from layerbook.views.colors import GRADIENT, INPUT, NEUTRAL, OUTPUT
from layerbook.views.markup import (
    render_card,
    render_column,
    render_labeled,
    render_preformatted,
    render_row,
    render_titled,
    truncate,
)
from layerbook.views.matrix import render_matrix, to_numpy
from layerbook.views.notebook_output import render_static


@dataclass(frozen=True)
class LabeledValue:
    """An argument or a result that a verdict displays."""

    name: str
    value: Any
    color: str = INPUT
    mismatch_mask: np.ndarray | None = None  # True where an element differs from the expected one

    def _format_value(self) -> str:
        if not is_array(self.value):
            return truncate(repr(self.value), 400)
        formatter: Any = {"float_kind": lambda value: f"{value:.5g}"}
        return np.array2string(to_numpy(self.value), formatter=formatter, threshold=200)

    def format_text(self) -> str:
        """Return the name and the value as plain text."""
        return f"{self.name}:\n{self._format_value()}"

    def render_html(self) -> Markup:
        """Return the value as a matrix if it is a small array, and otherwise as text."""
        if not (
            is_array(self.value) and self.value.ndim <= 2 and 0 < to_numpy(self.value).size <= 60
        ):
            return render_titled(self.name, render_preformatted(self._format_value()))
        mask = None if self.mismatch_mask is None else np.atleast_2d(self.mismatch_mask)
        return render_matrix(
            self.value,
            self.name,
            self.color,
            highlight=lambda i, j: mask is not None and mask[i, j],
            compact=True,
        )


@dataclass(frozen=True, repr=False)
class Verdict:
    status: Literal["untried", "wrong", "right"]
    message: str
    error: str = ""  # the faulty source line, and the exception if there was one
    inputs: Sequence[LabeledValue] = ()
    results: Sequence[LabeledValue] = ()  # the actual and the expected result for `inputs`
    mistake: str = ""  # for a wrong answer: a key in mistakes.toml, or a teacher's own key

    def _get_heading(self) -> tuple[str, str]:
        return {
            "untried": (_("○ Not tried yet."), NEUTRAL),
            "wrong": (_("✗ Not yet."), GRADIENT),
            "right": (_("✓ Right."), OUTPUT),
        }[self.status]

    def __repr__(self) -> str:
        values = [value.format_text() for value in (*self.inputs, *self.results)]
        lines = [f"{self._get_heading()[0]} {self.message}", self.error, *values]
        return "\n".join(line for line in lines if line)

    def _repr_html_(self) -> Markup:
        heading, color = self._get_heading()
        rows = [
            render_row(*(value.render_html() for value in values), align="flex-start", gap=18)
            for values in (self.inputs, self.results)
            if values
        ]
        error = self.error and render_preformatted(self.error)
        body = render_column(render_labeled(heading, self.message), error, *rows)
        return render_static(render_card(body, color))

"""A chart drawn as SVG: fast enough to follow a slider, and readable in both themes."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from layerbook.views import svg, viewport
from layerbook.views.colors import CLASSES, NEUTRAL, to_rgba
from layerbook.views.markup import concatenate, format_html, format_number
from layerbook.views.matrix import to_numpy

Range = tuple[float, float]
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 16, 10, 40
_AXIS_TITLE_WIDTH = 20  # pixels, part of `_LEFT`


@lru_cache(256)
def _compute_ticks(limits: Range) -> dict[float, str]:
    values = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*limits)
    return {v: format_number(v) for v in values if limits[0] - 1e-9 <= v <= limits[1] + 1e-9}


def make_log_ticks(exponents: Sequence[int]) -> dict[float, str]:
    """Return tick labels for an axis whose values are the base-10 `exponents`."""
    return {e: f"1e{e}" if e else "1" for e in exponents}


class Chart:
    def __init__(
        self,
        x: tuple[str, Range],
        y: tuple[str, Range],
        size: tuple[int, int] = (360, 260),
        x_ticks: Mapping[float, str] | None = None,
        y_ticks: Mapping[float, str] | None = None,
    ) -> None:
        """`x` and `y` are each an axis title and its limits. Marks are clipped to the limits."""
        (self._x_name, self._x_limits), (self._y_name, self._y_limits) = x, y
        self._x_ticks = _compute_ticks(self._x_limits) if x_ticks is None else x_ticks
        self._y_ticks = _compute_ticks(self._y_limits) if y_ticks is None else y_ticks
        if viewport.is_narrow():
            size = min(size[0], viewport.MAX_NARROW_DRAWING_WIDTH), size[1]
        widest_tick = max(map(svg.estimate_text_width, self._y_ticks.values()), default=0)
        self._size, self._left = size, max(_LEFT, _AXIS_TITLE_WIDTH + math.ceil(widest_tick))
        self._width, self._height = size[0] - self._left - _RIGHT, size[1] - _TOP - _BOTTOM
        self._marks: list[str] = []

    def _to_pixels(self, x: float, y: float) -> tuple[float, float]:
        (left, right), (bottom, top) = self._x_limits, self._y_limits
        pixel_x = (float(x) - left) / (right - left) * self._width
        pixel_y = (top - float(y)) / (top - bottom) * self._height
        # Rounded early, so that a tie does not flip with the last bit of a sum.
        return round(min(max(pixel_x, -1e5), 1e5), 4), round(min(max(pixel_y, -1e5), 1e5), 4)

    def _format_points(self, xs: Any, ys: Any) -> str:
        pairs = zip(to_numpy(xs).tolist(), to_numpy(ys).tolist(), strict=True)
        positions = (self._to_pixels(x, y) for x, y in pairs)
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in positions if not math.isnan(x + y))

    def add_line(self, xs: Any, ys: Any, color: str, width: float = 2.5, dashes: str = "") -> None:
        """Add a line through the points (`xs`, `ys`). `dashes` is an SVG dash array."""
        self._marks.append(
            Markup(
                f'<polyline points="{self._format_points(xs, ys)}" fill="none" stroke="{color}"'
                f' stroke-width="{width}" stroke-linejoin="round"'
                f' stroke-dasharray="{dashes or 0}"/>'
            )
        )

    def add_path(self, points: Any, color: str, width: float) -> None:
        """Add a line through the rows of `points`."""
        xs, ys = to_numpy(points).T
        self.add_line(xs, ys, color, width)

    def add_area(self, xs: Any, ys: Any, fill: str) -> None:
        """Add the polygon with the vertices (`xs`, `ys`) and the color `fill`."""
        self._marks.append(
            Markup(f'<polygon points="{self._format_points(xs, ys)}" fill="{fill}"/>')
        )

    def add_histogram(self, edges: Any, heights: Any, color: str) -> None:
        """Add bars of the given `heights` between the bin `edges`."""
        tops = np.concatenate([[0], np.repeat(to_numpy(heights), 2), [0]])
        self.add_area(np.repeat(to_numpy(edges), 2), tops, to_rgba(color, 0.65))

    def add_point(self, x: float, y: float, color: str, radius: float = 5) -> None:
        """Add a filled circle at (`x`, `y`). `radius` is in pixels."""
        self._marks.append(svg.render_circle(*self._to_pixels(x, y), radius, color))

    def add_ring(self, x: float, y: float) -> None:
        """Add an unfilled circle around (`x`, `y`)."""
        outline = 'stroke="currentColor" stroke-width="2"'
        self._marks.append(svg.render_circle(*self._to_pixels(x, y), 13, "none", outline))

    def add_sample(self, x: float, y: float, label: int) -> None:
        """Add a circle at (`x`, `y`) if `label` is 0, and otherwise a triangle."""
        if label == 0:
            self.add_point(x, y, CLASSES[0], 7)
            return
        pixel_x, pixel_y = self._to_pixels(x, y)
        self._marks.append(
            svg.render_path(f"M{pixel_x:.1f} {pixel_y - 9:.1f}l8.5 15h-17z", f'fill="{CLASSES[1]}"')
        )

    def add_label(
        self, x: float, y: float, text: str, shift: Range = (0, 0), anchor: str = "middle"
    ) -> None:
        """Add `text` at (`x`, `y`), moved by `shift` pixels."""
        pixel_x, pixel_y = self._to_pixels(x, y)
        self._marks.append(svg.render_text(pixel_x + shift[0], pixel_y + shift[1], text, anchor))

    def add_labels(self, points: Sequence[Sequence[float]], names: Sequence[str]) -> None:
        """Label `points` with `names`, moving a label down if it would overlap another."""
        occupied: list[tuple[float, float]] = []
        positions = [self._to_pixels(*point) for point in points]
        for (x, y), name in sorted(zip(positions, names, strict=True), key=lambda pair: pair[0][1]):
            while any(abs(x - a) < 50 and abs(y - b) < 14 for a, b in occupied):
                y += 2
            occupied.append((x, y))
            self._marks.append(svg.render_text(x + 15, y - 8, name, "start"))

    def add_regions(self, xs: Any, ys: Any, margin: Any) -> None:
        """Shade class 1 where `margin[y, x]` is positive and class 0 elsewhere."""
        from contourpy import contour_generator

        contours = contour_generator(to_numpy(xs), to_numpy(ys), to_numpy(margin))
        for color, (low, high) in zip(CLASSES, [(-np.inf, 0), (0, np.inf)], strict=True):
            polygons: Any = contours.filled(low, high)[0]
            for polygon in polygons:
                self.add_area(polygon[:, 0], polygon[:, 1], to_rgba(color, 0.16))
        for border in contours.lines(0):
            self.add_path(border, "currentColor", 2)

    def draw(self, description: str) -> Markup:
        """Return the SVG, with `description` as its alternative text."""
        grid_color, parts = to_rgba(NEUTRAL, 0.22), []
        for value, text in self._x_ticks.items():
            x = self._left + self._to_pixels(value, 0)[0]
            parts += [
                svg.render_line(x, _TOP, x, _TOP + self._height, grid_color),
                svg.render_text(x, _TOP + self._height + 11, text),
            ]
        for value, text in self._y_ticks.items():
            y = _TOP + self._to_pixels(0, value)[1]
            parts += [
                svg.render_line(self._left, y, self._left + self._width, y, grid_color),
                svg.render_text(self._left - 5, y, text, "end"),
            ]
        rotation = f'transform="translate(9 {_TOP + self._height // 2}) rotate(-90)"'
        plot_area = f'x="{self._left}" y="{_TOP}" width="{self._width}" height="{self._height}"'
        return svg.render_svg(
            *self._size,
            description,
            *parts,
            Markup(f'<rect {plot_area} fill="none" stroke="{NEUTRAL}"/>'),
            svg.render_text(self._left + self._width / 2, self._size[1] - 10, self._x_name),
            svg.render_text(0, 0, self._y_name, extra=rotation),
            Markup(f"<svg {plot_area}>{concatenate(*self._marks)}</svg>"),
        )


def render_legend_entry(label: str, color: str, dashes: str = "") -> Markup:
    """Return a sample line with `color` and `dashes`, followed by `label`."""
    stroke = svg.render_line(
        0, 10, 30, 10, color, f'stroke-width="3" stroke-dasharray="{dashes or 0}"'
    )
    return concatenate(svg.render_svg(30, 20, label, stroke), " ", label)


def render_class_legend(first: str, second: str) -> Markup:
    """Return the markers of classes 0 and 1, with the names `first` and `second`."""
    template = '<span style="color:{}">●</span> {} &nbsp; <span style="color:{}">▲</span> {}'
    return format_html(template, CLASSES[0], first, CLASSES[1], second)

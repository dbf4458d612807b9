"""Parses the SVG charts and diagrams of the recurrent lessons, and runs their exercise cells."""

import re
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np

from layerbook.registry import TASKS
from tests.lessons import get_code_cells, get_lesson_variable


def parse_numbers(text):
    return [float(n.replace("−", "-")) for n in re.findall(r"[−-]?\d+\.?\d*(?:e[-+]\d+)?", text)]


def _parse_svgs(html):
    sources = re.findall(r'<svg role="img".*?</g></svg>', html, re.S)
    return [ElementTree.fromstring(source)[0] for source in sources]


def parse_boxes(html):
    """Return the numbers in each labeled box of the first diagram. A "?" yields no number."""
    values_by_name = {}
    for text in _parse_svgs(html)[0].iter("text"):
        if text.get("font-weight") == "bold":
            name = text.text + "'" * (text.text in values_by_name)
            values_by_name[name] = []
        elif text.get("font-family") == "monospace":
            values_by_name[name] += parse_numbers(text.text)
    return values_by_name


class ParsedChart:
    """A chart whose pixel coordinates are mapped to axis units by its labeled grid lines."""

    def __init__(self, svg, transform_y):
        self.plot_area = svg.find("svg")
        grid = [(a, b.text) for a, b in pairwise(svg) if a.tag == "line"]
        vertical_lines = [
            (float(a.get("x1")), text) for a, text in grid if a.get("x1") == a.get("x2")
        ]
        horizontal_lines = [
            (float(a.get("y1")), text) for a, text in grid if a.get("y1") == a.get("y2")
        ]
        self.x_labels = [text for _, text in vertical_lines]
        self.y_name = svg.findall("text")[-1].text
        xs = [(parse_numbers(text) or [n])[0] for n, text in enumerate(self.x_labels)]
        ys = [transform_y(parse_numbers(text)[0]) for _, text in horizontal_lines]
        self._x = np.polyfit([p - float(self.plot_area.get("x")) for p, _ in vertical_lines], xs, 1)
        self._y = np.polyfit(
            [p - float(self.plot_area.get("y")) for p, _ in horizontal_lines], ys, 1
        )

    def get_pixel_points(self, tag="polyline", **attributes):
        elements = [m for m in self.plot_area.iter(tag) if attributes.items() <= m.attrib.items()]
        points = [m.get("points") or f"{m.get('cx')},{m.get('cy')}" for m in elements]
        return [np.reshape(parse_numbers(text), (-1, 2)) for text in points]

    def get_data_points(self, tag="polyline", **attributes):
        size = [float(self.plot_area.get(side)) for side in ("width", "height")]
        pixel_points = self.get_pixel_points(tag, **attributes)
        assert all(((p >= -0.1) & (p <= np.add(size, 0.1))).all() for p in pixel_points), (
            "points lie outside the plot area"
        )
        return [
            np.stack([np.polyval(self._x, p[:, 0]), np.polyval(self._y, p[:, 1])], 1)
            for p in pixel_points
        ]

    def get_bar_tops(self):
        """Return the center x and the height of each bar."""
        return np.array([corners[1:3].mean(0) for corners in self.get_data_points("polygon")])


def parse_charts(html, transform_y=float):
    return [
        ParsedChart(svg, transform_y) for svg in _parse_svgs(html) if svg.find("svg") is not None
    ]


def stack_with_steps(values, first_step=0):
    return np.stack([np.arange(len(values)) + first_step, np.asarray(values)], 1)


def assert_near(actual, expected, tolerance=0.0051):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), atol=tolerance, rtol=0)


def run_exercise(lesson, name, test_function_name, old="", new=""):
    """Run the cell of exercise `name` with its solution, replacing `old` by `new` in the call."""
    stub = next(cell for cell in get_code_cells(lesson) if cell.startswith(f"def {name}("))
    call = f"return solution({', '.join(TASKS[name].parameter_names)})".replace(old, new)
    namespace = get_lesson_variable(lesson, test_function_name).__globals__ | {
        "solution": TASKS[name].solution
    }
    exec(stub.replace("return ...", call), namespace)

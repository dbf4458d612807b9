"""Parses rendered HTML and SVG into values that tests can compare."""

import base64
import io
import re
from html.parser import HTMLParser
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from layerbook.views.chart import Chart


class _HtmlParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self._in_style = [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._in_style = tag == "style"

    def handle_data(self, data):
        if not self._in_style:
            self.texts.append(data)


def parse_tags(html):
    return _HtmlParser(html).tags


def get_text(html):
    return " ".join(" ".join(_HtmlParser(html).texts).split())


def render_explorer(explorer, **changes):
    return get_text(explorer.view(**explorer.get_initial_state() | changes))


def parse_numbers(text):
    return [float(n) for n in re.findall(r"-?\d+(?:\.\d+)?", text.replace("−", "-"))]


def parse_chart_marks(html, index, xs, ys):
    """What a chart with these limits draws, as (kind, points in the data's own units)."""
    window = re.findall(r"<svg x=.*?</svg>", html)[index]
    (_svg, size), *matches = parse_tags(window)
    scale = torch.tensor(
        [(xs[1] - xs[0]) / int(size["width"]), (ys[0] - ys[1]) / int(size["height"])]
    )
    result = []
    for tag, a in matches:
        if tag == "circle":
            kind, coordinates = "ring" if a["fill"] == "none" else "dot", f"{a['cx']} {a['cy']}"
        elif tag == "path":
            tip_x, tip = parse_numbers(a["d"])[:2]
            kind, coordinates = "triangle", f"{tip_x} {tip + 9}"
        elif tag == "text":
            kind, coordinates = "text", f"{a['x']} {float(a['y']) - 4.5}"
        else:
            kind, coordinates = a.get("stroke") or a["fill"], a["points"]
        points = torch.tensor(parse_numbers(coordinates)).view(-1, 2)
        result.append((kind, (points * scale + torch.tensor([xs[0], ys[1]])).double()))
    return result


def filter_marks(matches, kind):
    return torch.cat([torch.empty(0, 2), *(points for name, points in matches if name == kind)])


def parse_images(html):
    """Each 8×8 image as 64 values from −1 to 1. Violet is negative."""
    for source in re.findall(r"base64,([^\"]+)", html):
        image = np.array(Image.open(io.BytesIO(base64.b64decode(source))).convert("RGBA"))
        red, _green, blue, alpha = image[:: len(image) // 8, 1 :: len(image) // 8].reshape(64, 4).T
        yield torch.tensor(np.where((red > 100) & (blue > 200), -1, 1) * (alpha / 255))


def is_close(actual, expected, tolerance):
    actual, expected = (
        torch.as_tensor(x, dtype=torch.float64).detach() for x in (actual, expected)
    )
    return actual.shape == expected.shape and torch.allclose(
        actual, expected, rtol=0, atol=tolerance
    )


def parse_table_cells(html):
    """The numbers in each table of a picture, row by row."""
    return [
        [float(text.replace("−", "-")) for text in re.findall(r"<td[^>]*>([−\d.]+)</td>", table)]
        for table in html.split("<table")[1:]
    ]


def find_highlighted_cells(html):
    """For each table, the places of its outlined cells."""
    tables = [re.findall(r"<td([^>]*)>[−\d.]+</td>", table) for table in html.split("<table")[1:]]
    return [[n for n, cell in enumerate(table) if "outline" in cell] for table in tables]


def parse_table_headings(html):
    """For each table, the names of its columns, and then of its rows."""
    return [re.findall(r"<th[^>]*>([^<]*)</th>", table) for table in html.split("<table")[1:]]


def get_visible_caption(html):
    """The one caption in view, of those that pointing chooses between."""
    (matches,) = re.findall(r'lb-caption[^>]*display:block">(.*?)</div>', html)
    return matches


def parse_bar_lengths(html):
    """Each bar's share of its track."""
    pairs = re.findall(r'width:(\d+)px[^>]*><div style="width:(\d+)px;height:13px', html)
    return [int(length) / int(track) for track, length in pairs]


def record_chart_marks(explorer, kind, /, **changes):
    """The arguments of each mark of this kind on the charts, in the units of their axes."""
    name = "add_point" if kind == "dot" else f"add_{kind}"
    with patch.object(Chart, name, autospec=True, side_effect=getattr(Chart, name)) as spy:
        explorer.view(**explorer.get_initial_state() | changes)
    return [call.args[1:] for call in spy.call_args_list]

"""Static output in a saved notebook, with its styles and without them, as on GitHub."""

import re
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
import torch
from bs4 import BeautifulSoup
from matplotlib.colors import to_rgb

from layerbook.views import hover_highlight
from layerbook.views.chart import Chart, render_legend_entry
from layerbook.views.colors import INPUT
from layerbook.views.markup import (
    render_column,
    render_operator,
    render_preformatted,
    render_row,
    render_titled,
)
from layerbook.views.matrix import render_bar, render_matrix
from layerbook.views.notebook_output import render_static
from tests.markup_parsing import get_text


def strip_styles(html):
    """Remove styles from `html`, but keep the text of <style>, as some sanitizers do."""
    stripped = re.sub(r' (style|class)="[^"]*"|</?style>', "", render_static(html))
    return BeautifulSoup(stripped, "html.parser")


def test_rows_stay_horizontal_without_styles():
    x, w = (render_matrix(torch.ones(2, 2), name, INPUT) for name in "xw")
    page = strip_styles(render_row(x, render_operator("@"), w, render_bar(0.5, INPUT, "half")))
    first, second, third = page.tr.find_all("td", recursive=False)
    assert first.b.text == "x" and second.b.text == "w" and second.text.startswith("@")
    assert third.text == "half"
    assert {child.name for line in page("tr") for child in line.children} == {"td"}


def test_only_the_chosen_caption_is_saved_and_its_cell_is_bold():
    def highlight(i, j):
        return hover_highlight.Highlight(j == 1, [f"s{j}"], f"s{j}")

    captions = {f"s{n}": render_column(f"caption {n}", render_row("of", "three")) for n in range(3)}
    drawn = render_matrix(torch.tensor([7, 8, 9]), "", INPUT, highlight=highlight)
    html = hover_highlight.render_rules(captions) + render_column(
        drawn, hover_highlight.render_captions(captions, "s1")
    )
    page = strip_styles(html)
    assert page.get_text(" ").split() == ["7", "8", "9", "caption", "1", "of", "three"]
    assert [bold.text for bold in page("b")] == ["8"]
    assert "lb-pick" not in render_static(html), "a live picture's rules would hide the one caption"


def test_code_keeps_its_lines_and_typed_markup_stays_text():
    code = 'def f():\n    return "</div><div style="display:none">"'
    page = strip_styles(render_titled("<td>", render_preformatted(code)))
    assert page.pre.text == code and page.b.text == "<td>"
    assert get_text(render_static(render_preformatted(code))) == get_text(render_preformatted(code))


def compute_contrast(*colors):
    def compute_luminance(color):
        linear = [((part + 0.055) / 1.055) ** 2.4 for part in to_rgb(color)]
        return 0.05 + sum(a * b for a, b in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    darker, lighter = sorted(map(compute_luminance, colors))
    return lighter / darker


@pytest.mark.parametrize(
    "drawn", [Chart(("x", (0, 1)), ("y", (0, 1))).draw("a"), render_legend_entry("b", INPUT)]
)
def test_svg_is_transparent_and_has_contrast_in_both_themes(drawn):
    image = BeautifulSoup(render_static(drawn), "html.parser").img
    svg = ElementTree.fromstring(unquote(image["src"].partition(",")[2]))
    assert "background" not in image["style"] + svg.get("style")
    for_light, for_dark = re.findall(r"color:(#\w+)", svg.find("{*}style").text)
    light, dark = "#ffffff", "#111111"  # the backgrounds of JupyterLab's themes
    assert min(compute_contrast(for_light, light), compute_contrast(for_dark, dark)) >= 4.5
    assert min(compute_contrast(for_light, dark), compute_contrast(for_dark, light)) >= 3

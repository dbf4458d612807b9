"""View functions escape their text arguments exactly once."""

import html

import pytest

from layerbook.views import markup, svg
from layerbook.views.blocks import render_shape_block
from layerbook.views.colors import INPUT
from layerbook.views.matrix import render_matrix, render_table
from layerbook.views.pixels import render_image
from layerbook.views.shape_trace import TraceStep, render_shape_trace

RENDERERS = {
    "prose": markup.render_prose,
    "sign": markup.render_operator,
    "reading": markup.render_caption,
    "small": markup.render_small,
    "verbatim": markup.render_preformatted,
    "chip": lambda text: markup.render_chip(text, INPUT),
    "factor": lambda text: markup.render_factor(text, INPUT),
    "titled": lambda text: markup.render_titled(text, ""),
    "card": markup.render_card,
    "row": markup.render_row,
    "column": markup.render_column,
    "titled body": lambda text: markup.render_titled("", text),
    "format_html": lambda text: markup.format_html('<a title="{}">', text),
    "join_html": lambda text: markup.join_html(text, ["", ""]),
    "nested": lambda text: markup.render_card(
        markup.render_row(markup.render_column(markup.render_bold(text)))
    ),
    "table": lambda text: render_table([""], [[text]], align="l"),
    "svg part": lambda text: svg.render_svg(1, 1, "", text),
    "svg.text": lambda text: svg.render_text(0, 0, text),
    "svg.drawing": lambda text: svg.render_svg(1, 1, text),
    "block": lambda text: render_shape_block((1, 1), text, INPUT),
    "matrix": lambda text: render_matrix([[1.0]], text, INPUT),
    "pixels": lambda text: render_image([[1.0]], INPUT, text, 8),
    "route_html": lambda text: render_shape_trace([TraceStep(text, (1,))]),
}
each_renderer = pytest.mark.parametrize("render", RENDERERS.values(), ids=RENDERERS)


@each_renderer
def test_html_in_text_is_escaped_once(render):
    text = '"><script>&'
    output = render(text)
    assert "<script" not in output
    assert text in html.unescape(output)
    assert html.unescape(output).count("&lt;") == 0


@each_renderer
def test_control_characters_and_lone_surrogates_are_replaced(render):
    assert "a\ufffd\ufffdb" in render("a\x00\ud83db")

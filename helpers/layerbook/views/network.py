"""A Linear layer as nodes and edges."""

from collections.abc import Callable, Sequence

from markupsafe import Markup

from layerbook.views import svg
from layerbook.views.colors import INPUT, OUTPUT, WEIGHT, to_rgba
from layerbook.views.hover_highlight import ACTIVE_EDGE_STYLE, INACTIVE_EDGE_STYLE, Highlight

_WIDTH, _STEP, _RADIUS, _MARGIN = 220, 43, 18, 22
_LABEL_BACKGROUND = "#fae6b8"  # opaque, to hide the edge behind a label


def render_network(
    inputs: Sequence[str],
    outputs: Sequence[str],
    get_edge: Callable[[int, int], tuple[str, Highlight]],
    description: str,
) -> Markup:
    """Return the graph of `inputs` and `outputs`. `get_edge(i, j)` is a label and a highlight."""
    height = _STEP * (len(inputs) + len(outputs) - 1)
    left, right = _MARGIN, _WIDTH - _MARGIN
    span = right - left - 2 * _RADIUS

    def get_node_y(index: int, count: int) -> float:
        return _MARGIN + (height - 2 * _MARGIN) * index / (count - 1) if count > 1 else height / 2

    parts, labels = [], []
    for i in range(len(inputs)):
        for j in range(len(outputs)):
            label, highlight = get_edge(i, j)
            start, end = get_node_y(i, len(inputs)), get_node_y(j, len(outputs))
            css = ACTIVE_EDGE_STYLE if highlight.is_active else INACTIVE_EDGE_STYLE
            style = f'style="{css}"{highlight.format_attributes()}'
            parts.append(
                svg.render_line(left + _RADIUS, start, right - _RADIUS, end, WEIGHT, style)
            )
            # The edges cross in the middle and converge at the outputs, so labels go left.
            x, y = left + _RADIUS + 0.18 * span, start + 0.18 * (end - start)
            labels.append(svg.render_rectangle(x - 16, y - 8, 32, 16, _LABEL_BACKGROUND, 'rx="8"'))
            labels.append(svg.render_text(x, y, label, extra='fill="#212121"'))
    for x, names, color in ((left, inputs, INPUT), (right, outputs, OUTPUT)):
        for index, name in enumerate(names):
            y = get_node_y(index, len(names))
            parts.append(svg.render_circle(x, y, _RADIUS, to_rgba(color, 0.3), f'stroke="{color}"'))
            parts.append(svg.render_text(x, y, name))
    return svg.render_svg(_WIDTH, height, description, *parts, *labels)

"""Drawings of attention weights, for one query and for a whole head."""

from collections.abc import Sequence

from markupsafe import Markup
from torch import Tensor

from layerbook.views import svg
from layerbook.views.colors import INPUT, NEUTRAL, OUTPUT, STATE, to_rgba
from layerbook.views.markup import format_number

_STEP, _TOP, _BOTTOM = 68, 13, 112
_MAP_SIZE, _MARGIN, _MAX_CELL_SIZE = 168, 22, 24


def _render_token(x: float, y: float, word: str, color: str) -> Markup:
    outline = f'rx="4" stroke="{color}"'
    return svg.render_rectangle(
        x - 30, y - 11, 60, 22, to_rgba(color, 0.3), outline
    ) + svg.render_text(x, y, word)


def render_token_attention(
    words: Sequence[str], query_index: int, weights: Sequence[float], description: str
) -> Markup:
    """Return a line from each of `words` to `query_index`, with a width given by `weights`."""
    xs = [_STEP * (n + 0.5) for n in range(len(words))]
    parts = []
    for x, word, weight in zip(xs, words, weights, strict=True):
        thickness = f'stroke-width="{0.5 + 12 * weight:.1f}" opacity="0.7"'
        parts += [
            _render_token(x, _TOP, word, INPUT),
            svg.render_text(x, _TOP + 21, format_number(weight, 3)),
            svg.render_line(x, _TOP + 32, xs[query_index], _BOTTOM - 14, STATE, thickness),
        ]
    parts.append(_render_token(xs[query_index], _BOTTOM, words[query_index], OUTPUT))
    return svg.render_svg(_STEP * len(words), _BOTTOM + _TOP, description, *parts)


def render_attention_map(weights: Tensor, tokens: Sequence[str], description: str) -> Markup:
    """Return a heat map of `weights`, with `tokens` as its queries (rows) and keys (columns)."""
    cell_size = min(_MAP_SIZE // len(tokens), _MAX_CELL_SIZE)
    parts = []
    for i, (token, row_weights) in enumerate(zip(tokens, weights.tolist(), strict=True)):
        start = _MARGIN + i * cell_size
        parts += [
            svg.render_text(_MARGIN - 4, start + cell_size / 2, token, "end"),
            svg.render_text(start + cell_size / 2, _MARGIN / 2, token),
        ]
        for j, weight in enumerate(row_weights):
            fill, grid = to_rgba(STATE, round(weight, 2)), f'stroke="{to_rgba(NEUTRAL, 0.25)}"'
            parts.append(
                svg.render_rectangle(
                    _MARGIN + j * cell_size, start, cell_size, cell_size, fill, grid
                )
            )
    size = _MARGIN + cell_size * len(tokens) + 1
    diagonal = svg.render_line(
        _MARGIN, _MARGIN, size - 1, size - 1, NEUTRAL, 'stroke-dasharray="2 3"'
    )
    return svg.render_svg(size, size, description, *parts, diagonal)

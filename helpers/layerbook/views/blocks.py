"""A tensor's shape drawn to scale, one square for each number."""

from markupsafe import Markup

from layerbook.views import svg
from layerbook.views.colors import to_rgba
from layerbook.views.markup import format_html, format_shape

_CELL_SIZE, _DEPTH_STEP = 15, 5


def render_shape_block(sizes: tuple[int, ...], name: str, color: str) -> Markup:
    """Return `name` and a drawing of the shape `sizes`. The first of three axes is the depth."""
    depth_count, rows, columns = (1, 1, *sizes)[-3:]
    width, height, depth = columns * _CELL_SIZE, rows * _CELL_SIZE, (depth_count - 1) * _DEPTH_STEP
    outline = f'stroke="{color}"'
    parts = [
        svg.render_path(
            f"M{1 + offset} {1 + depth - offset + _DEPTH_STEP}v-{_DEPTH_STEP}"
            f"h{width}v{height}h-{_DEPTH_STEP}",
            f'fill="none" {outline}',
        )
        for offset in range(_DEPTH_STEP, depth + 1, _DEPTH_STEP)
    ]
    parts += [
        svg.render_rectangle(
            1 + j * _CELL_SIZE,
            1 + depth + i * _CELL_SIZE,
            _CELL_SIZE,
            _CELL_SIZE,
            to_rgba(color, 0.3),
            outline,
        )
        for i in range(rows)
        for j in range(columns)
    ]
    title = f"{name} {format_shape(sizes)}"
    drawing = svg.render_svg(width + depth + 2, height + depth + 2, title, *parts)
    return format_html('<div style="font-size:13px">{}</div>{}', title, drawing)

"""A small image, such as a digit or one row of weights folded back into a square."""

import base64
import io
from functools import cache
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.colors import to_rgb
from PIL import Image

from layerbook.i18n import _
from layerbook.views.colors import NEGATIVE, NEUTRAL
from layerbook.views.markup import escape, format_number
from layerbook.views.matrix import to_numpy

_LEVEL_COUNT = 32  # for each sign. A palette image encodes several times faster than RGBA.


@cache
def _build_palette(color: str) -> bytes:
    opacities = np.linspace(0, 1, _LEVEL_COUNT)
    shades = [(*to_rgb(hue), alpha) for hue in (color, NEGATIVE) for alpha in opacities]
    return (np.array(shades) * 255).astype(np.uint8).tobytes()


def render_image(values: Any, color: str, name: str, size: int, peak: float = 0) -> Markup:
    """Return the 2-D `values` as an image `size` pixels wide, named `name` in its alt text.

    Positive values have `color`, and negative ones violet stripes. The magnitude `peak` is opaque.
    """
    grid = to_numpy(values)
    zoom = size // len(grid)
    levels = np.rint(
        (np.abs(grid) / (peak or np.abs(grid).max() or 1)).clip(0, 1) * (_LEVEL_COUNT - 1)
    )
    levels, negative = (
        a.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1) for a in (levels, grid < 0)
    )
    for offset in range(4):
        stripe = np.s_[offset::4, -offset % 4 :: 4]
        levels[stripe] >>= 2 * negative[stripe]
    image, file = Image.fromarray(levels + _LEVEL_COUNT * negative), io.BytesIO()
    image.putpalette(_build_palette(color), "RGBA")
    image.save(file, "png")
    description = _(
        "{name}, drawn as {rows}×{columns} pixels with values from {low} to {high}.",
        name=name,
        rows=grid.shape[0],
        columns=grid.shape[1],
        low=format_number(float(grid.min()), 2),
        high=format_number(float(grid.max()), 2),
    )
    return Markup(
        f'<img alt="{escape(description)}" style="border:1px solid {NEUTRAL};margin:0;'
        f'display:block" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
    )

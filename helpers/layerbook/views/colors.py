"""One color for each role, the same in every lesson.

The hues follow Okabe and Ito's palette for color blindness, and color is never the only cue. Fills
are translucent and text keeps the page's color, so one output works in the light and dark themes.
"""

from functools import lru_cache

from matplotlib.colors import to_rgb

INPUT = "#3d9bd9"
WEIGHT = "#e69f00"
BIAS = "#cc79a7"
OUTPUT = "#009e73"
GRADIENT = "#e5423a"
STATE = "#8a6fe8"
PADDING = "#8c8c8c"
NEUTRAL = PADDING

# Class 0 is always drawn as a circle, and class 1 as a triangle.
CLASSES = ("#8a6fe8", "#c2831c")
NEGATIVE = CLASSES[0]

# Each entry of `SERIES` is the color and the dash array of one line in a chart.
DASHED, DOTTED = "7 4", "2 3"
SERIES = ((GRADIENT, ""), (INPUT, DASHED), (OUTPUT, DOTTED), (CLASSES[0], "10 3 2 3"))


@lru_cache(1024)
def to_rgba(color: str, opacity: float = 0.2) -> str:
    """Return the CSS `rgba()` value for `color` with `opacity`."""
    red, green, blue = (round(255 * channel) for channel in to_rgb(color))
    return f"rgba({red},{green},{blue},{opacity:.2g})"

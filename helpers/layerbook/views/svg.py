"""SVG elements in the page's text color. `extra` is a literal string of further attributes."""

from unicodedata import east_asian_width

from markupsafe import Markup

from layerbook.views.markup import concatenate, escape


def render_svg(width: int, height: int, description: str, *parts: str) -> Markup:
    """Return an <svg> element that contains `parts`, with the alternative text `description`."""
    # `notebook_output.render_static` matches this opening tag and this closing sequence.
    return Markup(
        f'<svg role="img" aria-label="{escape(description)}" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13"'
        f' fill="currentColor" style="max-width:100%;min-width:{width * 0.55:.0f}px;height:auto;'
        'vertical-align:top">'
        f"<g>{concatenate(*parts)}</g></svg>"
    )


def render_text(
    x: float, y: float, text: object, anchor: str = "middle", extra: str = ""
) -> Markup:
    """Return a <text> element, anchored at `x` and vertically centered at `y`."""
    return Markup(
        f'<text x="{x:.0f}" y="{y + 4.5:.0f}" text-anchor="{anchor}" {extra}>{escape(text)}</text>'
    )


def estimate_text_width(text: str) -> float:
    """Return the approximate width of `text` in pixels. Only the browser knows the font."""
    return sum(13 if east_asian_width(character) in "WF" else 7.5 for character in text)


def render_line(x1: float, y1: float, x2: float, y2: float, color: str, extra: str = "") -> Markup:
    """Return a <line> element from (`x1`, `y1`) to (`x2`, `y2`)."""
    coordinates = f'x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"'
    return Markup(f'<line {coordinates} stroke="{color}" {extra}/>')


def render_circle(x: float, y: float, radius: float, fill: str, extra: str = "") -> Markup:
    """Return a <circle> element with its center at (`x`, `y`)."""
    return Markup(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="{fill}" {extra}/>')


def render_rectangle(
    x: float, y: float, width: float, height: float, fill: str, extra: str = ""
) -> Markup:
    """Return a <rect> element with its top left corner at (`x`, `y`)."""
    box = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return Markup(f'<rect {box} fill="{fill}" {extra}/>')


def render_path(commands: str, extra: str = "") -> Markup:
    """Return a <path> element with the path data `commands`."""
    return Markup(f'<path d="{escape(commands)}"{extra and " "}{extra}/>')

"""Prepares markup for a notebook output that still displays when it is saved and untrusted."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from markupsafe import Markup

from layerbook.views import hover_highlight
from layerbook.views.markup import format_html
from layerbook.views.style_fallback import convert_styles_to_elements

# The classes keep MathJax away from a typed $x$.
_FRAME = (
    '<div class="lb-picture tex2jax_ignore mathjax_ignore" '
    'style="font-size:15px;line-height:1.4;max-width:900px;overflow-x:auto;padding:2px">{}</div>'
)
_SVG = re.compile(r'<svg role="img" aria-label="([^"]*)"(.*?</g>)</svg>', re.DOTALL)
# An <img> cannot inherit the page's text color, and some browsers report the wrong theme to it.
# Each gray is therefore chosen for one theme, and is still readable in the other.
_SVG_TEXT_STYLE = (
    "<style>svg{color:#696969}@media(prefers-color-scheme:dark){svg{color:#939393}}</style>"
)


def render_frame(html: str) -> Markup:
    """Return `html` in the container that every output has."""
    return format_html(_FRAME, html)


def _convert_to_image(match: re.Match[str]) -> str:
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"{match[2]}{_SVG_TEXT_STYLE}</svg>'
    source = "data:image/svg+xml," + quote(svg.replace('"', "'"), safe=" '=/:;,()")
    return f'<img alt="{match[1]}" style="max-width:100%" src="{source}">'


def render_static(html: str, *, trained: bool = False) -> Markup:
    """Return `html` for a saved notebook, where JupyterLab strips inline SVG and GitHub styles.

    `trained` marks the output of a trained model, which nbval does not compare.
    """
    result = render_frame(
        Markup(
            convert_styles_to_elements(
                _SVG.sub(_convert_to_image, hover_highlight.remove_hover_rules(html))
            )
        )
    )
    return format_html("<!--trained-->{}<!--/trained-->", result) if trained else result


@dataclass(frozen=True, repr=False)
class DisplayOutput:
    """Displays as `html` in a notebook and as `text` in a terminal."""

    html: Markup
    text: str
    trained: bool = False

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> Markup:
        return render_static(self.html, trained=self.trained)

"""The layout of a self-contained HTML page, and its tables."""

from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from layerbook.i18n import get_language
from layerbook.views.markup import concatenate, format_html

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent), autoescape=True, keep_trailing_newline=True
)


def render_page(title: str, *parts: str) -> bytes:
    """Return the encoded page with `title` and the body `parts`."""
    language = "zh-CN" if get_language() == "zh" else "en"
    template = _TEMPLATES.get_template("page.html")
    html = template.render(language=language, title=concatenate(title), parts=parts)
    return html.encode(errors="replace")


def render_tag(name: str, *content: object) -> Markup:
    """Return the element `name` around `content`."""
    return format_html("<{0}>{1}</{0}>\n", name, concatenate(*content))


def render_table(
    headings: Iterable[str], rows: Iterable[Iterable[object]], css_class: str = ""
) -> Markup:
    """Return a scrollable table of `headings` and `rows`."""
    return format_html(
        '<div class="scrolls {}" tabindex="0"><table>'
        "<thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>\n",
        css_class,
        concatenate(*(format_html('<th scope="col">{}</th>', x) for x in headings)),
        concatenate(
            *(render_tag("tr", *(format_html("<td>{}</td>", x) for x in row)) for row in rows)
        ),
    )


def render_bar(count: int, maximum: int, color: str) -> Markup:
    """Return `count` beside a bar whose full length is `maximum`."""
    style = f"width:{7 * count / max(maximum, 1):.2f}rem;background:{color}"
    return format_html(
        '<span class="count"><span class="bar" style="{}"></span>{}</span>', style, count
    )

"""HTML fragments. `Markup` is the type of all markup, and any other value is escaped.

An f-string or `str.join` over `Markup` gives a plain `str`, so use `format_html` and `join_html`.
Styles are inline, because an untrusted notebook drops <style>.
"""

import html
import math
import re
from collections.abc import Hashable, Iterable
from functools import lru_cache

from markupsafe import Markup

from layerbook.views.colors import NEUTRAL, to_rgba

MONOSPACE = "font-family:monospace"
LINE_BREAK = Markup("<br>")
# Control characters and lone surrogates are legal in a text box, but not in XML or UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


class _Operator(Markup):
    """An operator symbol, which `render_row` keeps on one line with the item after it."""


def escape(value: object) -> str:
    """Return `value` as HTML source, for an f-string inside `Markup(...)`. `Markup` is kept."""
    if isinstance(value, Markup):
        return str.__str__(value)
    return html.escape(_UNPRINTABLE.sub("\ufffd", str(value)))


def format_html(template: str, /, *values: object) -> Markup:
    """Return the HTML literal `template`, with its `{}` fields filled by the escaped `values`."""
    return Markup(template.format(*map(escape, values)))


def join_html(separator: str, parts: Iterable[object]) -> Markup:
    """Return the escaped `parts`, joined by the escaped `separator`."""
    return Markup(escape(separator).join(map(escape, parts)))


def concatenate(*parts: object) -> Markup:
    """Return the escaped `parts` with nothing between them."""
    return join_html("", parts)


def render_bold(content: object) -> Markup:
    """Return `content` in a <b> element."""
    return format_html("<b>{}</b>", content)


def truncate(text: str, limit: int) -> str:
    """Return `text`, cut to `limit` characters with an ellipsis if it is longer."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def render_prose(text: object) -> Markup:
    """Return the message `text` as HTML, with `backticks` formatted as code."""
    if isinstance(text, Markup):
        return text
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


def render_labeled(label: str, text: object) -> Markup:
    """Return the message `text` after a bold `label`."""
    return format_html("<b>{}</b> {}", label, render_prose(text))


def format_number(value: float, digits: int | None = None) -> str:
    """Return `value` with `digits` decimals, or by default with as few as needed, up to three."""
    if not math.isfinite(value):
        return str(value)
    # Rounding twice keeps a tie such as 0.125 from flipping with the last bit of a sum.
    decimal_count = 3 if digits is None else digits
    text = f"{round(round(value, 9), decimal_count) + 0.0:.{decimal_count}f}"
    return (text.rstrip("0").rstrip(".") if digits is None else text).replace("-", "−")


def format_shape(sizes: Iterable[int]) -> str:
    """Return `sizes` formatted as a tuple."""
    return str(tuple(sizes))


def _render_divs(items: Iterable[str], attributes: str = "") -> str:
    return "".join(f"<div{attributes}>{escape(item)}</div>" for item in items if item)


def render_row(*items: str, align: str = "center", gap: int = 10) -> Markup:
    """Return `items` in a wrapping row. An operator wraps together with the item after it."""

    def render_line(parts: Iterable[str], wrap: str) -> Markup:
        style = f"display:flex;flex-wrap:{wrap};align-items:{align};gap:{gap}px"
        return Markup(f'<div style="{style}">{_render_divs(parts)}</div>')

    groups: list[list[str]] = []
    for item in filter(None, items):
        if groups and isinstance(groups[-1][-1], _Operator):
            groups[-1].append(item)
        else:
            groups.append([item])
    return render_line(
        (render_line(group, "nowrap") if group[1:] else group[0] for group in groups), "wrap"
    )


def render_column(*items: str) -> Markup:
    """Return the non-empty `items`, one below the other."""
    return Markup(_render_divs(items, ' style="margin:5px 0"'))


def render_operator(symbol: str) -> Markup:
    """Return `symbol` in a large font."""
    return _Operator(f'<span style="font-size:20px">{escape(symbol)}</span>')


@lru_cache(1024, typed=True)
def render_chip(text: Hashable, color: str) -> Markup:
    """Return `text` on an inline background of `color`."""
    style = f"background-color:{to_rgba(color, 0.3)};padding:1px 4px;border-radius:3px;{MONOSPACE}"
    return Markup(f'<span style="{style};white-space:nowrap">{escape(text)}</span>')


def render_factor(text: str, color: str) -> Markup:
    """Return a chip for the formatted number `text`, in parentheses if it is negative."""
    return render_chip(f"({text})" if text.startswith("−") else text, color)


def render_products(pairs: Iterable[tuple[str, str]], colors: tuple[str, str]) -> Markup:
    """Return "a×b + c×d + ..." for `pairs` of formatted numbers, as chips in the two `colors`."""
    return Markup(" + ".join("×".join(map(render_factor, pair, colors)) for pair in pairs))


def render_titled(title: str, body: str) -> Markup:
    """Return `body` below a bold `title`."""
    return format_html(
        '<div style="font-weight:bold;margin-bottom:2px">{}</div>{}', render_prose(title), body
    )


def render_card(body: str, color: str = NEUTRAL) -> Markup:
    """Return `body` in a box with a left border of `color`."""
    style = (
        f"border-left:4px solid {color};background-color:{to_rgba(color, 0.09)};padding:5px 10px"
    )
    return Markup(f'<div style="{style}">{escape(body)}</div>')


def render_caption(text: object) -> Markup:
    """Return the message `text` as the caption below a figure."""
    return render_card(render_prose(text))


def render_small(text: str) -> Markup:
    """Return the message `text` in a small font."""
    return format_html('<span style="font-size:13px">{}</span>', render_prose(text))


def render_preformatted(text: str) -> Markup:
    """Return `text` in a monospace font, with its whitespace preserved."""
    style = f"{MONOSPACE};white-space:pre-wrap;overflow-wrap:break-word;font-size:13px"
    return Markup(f'<div style="{style}">{escape(text)}</div>')

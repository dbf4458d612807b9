"""Highlighting on hover or keyboard focus, implemented in CSS alone.

An element belongs to any number of named groups, and may be the trigger of one. Hovering over a
trigger highlights its group. Otherwise inline styles highlight the group that the controls select.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import product

from markupsafe import Markup

from layerbook.views.markup import escape, render_column

ACTIVE_CELL_STYLE = "outline:2px solid;outline-offset:-2px;font-weight:bold"
ACTIVE_EDGE_STYLE = "stroke-width:4;opacity:1"
INACTIVE_EDGE_STYLE = "stroke-width:1.5;opacity:0.4"
_HOVER_MARKUP = re.compile(
    r'<style>\.lb-pick\{.*?</style>| class="lb-(?:in-|pick)[^"]*"(?: tabindex="0")?'
)


@dataclass(frozen=True)
class Highlight:
    """An element's state without hover, its groups, and the group that it triggers."""

    is_active: bool = False
    groups: Collection[str] = ()
    trigger: str | None = None

    def format_attributes(self) -> str:
        """Return the element's `class` and `tabindex` attributes."""
        classes = [f"lb-in-{group}" for group in self.groups]
        if classes:
            classes.append("lb-part")
        if self.trigger is not None:
            classes += ["lb-pick", f"lb-pick-{self.trigger}"]
        focus = "" if self.trigger is None else ' tabindex="0"'
        return f' class="{" ".join(classes)}"{focus}' if classes else ""


def render_captions(captions: Mapping[str, str], current: str) -> Markup:
    """Return the caption of each group in `captions`. Only that of `current` is visible."""
    return Markup(
        "".join(
            f'<div class="lb-caption lb-for-{group}"'
            f' style="display:{"block" if group == current else "none"}">{escape(html)}</div>'
            for group, html in captions.items()
        )
    )


def render_with_captions(captions: Mapping[str, str], current: str, *figures: str) -> Markup:
    """Return `figures` above the caption of the hovered group, by default that of `current`."""
    return render_rules(captions) + render_column(*figures, render_captions(captions, current))


def highlight_cells(
    shape: tuple[int, int],
    selected: tuple[int, int],
    row: int | None = None,
    column: int | None = None,
) -> Highlight:
    """Return the highlight of an input to the cells in `row` and `column` of a result of `shape`.

    None matches any index. The group of a cell is "row-column", and `selected` is the default.
    """
    cells = [
        (i, j) for i, j in product(*map(range, shape)) if row in (i, None) and column in (j, None)
    ]
    trigger = None if row is None or column is None else f"{row}-{column}"
    return Highlight(selected in cells, [f"{i}-{j}" for i, j in cells], trigger)


def remove_hover_rules(html: str) -> Markup:
    """Return `html` without its hover rules and classes, so that its highlight is fixed."""
    return Markup(_HOVER_MARKUP.sub("", escape(html)))


def _format_important(declarations: str) -> str:
    return "{" + declarations.replace(";", "!important;") + "!important}"


def render_rules(groups: Iterable[str]) -> Markup:
    """Return the <style> element that highlights each of `groups` on hover or focus."""
    any_trigger = ".lb-picture:has(.lb-pick:is(:hover,:focus))"
    css = [
        ".lb-pick{cursor:pointer}",
        f"{any_trigger} td.lb-part{_format_important('outline:none;font-weight:normal')}",
        f"{any_trigger} line.lb-part{_format_important(INACTIVE_EDGE_STYLE)}",
        f"{any_trigger} .lb-caption{_format_important('display:none')}",
    ]
    for group in groups:
        # Hover takes precedence over focus, so that only one group is highlighted.
        group_trigger = (
            f".lb-picture:is(:has(.lb-pick-{group}:hover),"
            f":has(.lb-pick-{group}:focus):not(:has(.lb-pick:hover)))"
        )
        css += [
            f"{group_trigger} td.lb-in-{group}{_format_important(ACTIVE_CELL_STYLE)}",
            f"{group_trigger} line.lb-in-{group}{_format_important(ACTIVE_EDGE_STYLE)}",
            f"{group_trigger} .lb-for-{group}{_format_important('display:block')}",
        ]
    return Markup(f"<style>{''.join(css)}</style>")

"""Splits an executed lesson into slides by estimated height. Browser tests check the estimates."""

import base64
import math
import re
import unicodedata

from nbformat import NotebookNode

from tools.build import colab

# Heights in pixels, for the font sizes in layerbook.css.
_SLIDE_HEIGHT, _PROSE_LINE_HEIGHT, _CODE_LINE_HEIGHT, _GAP = 660, 34, 22, 24
_PROSE_COLUMNS, _CODE_COLUMNS = 84, 100


def _count_lines(text: str, columns: int) -> int:
    widths = (
        sum(1.9 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)
        for line in text.splitlines()
    )
    return sum(math.ceil(width / columns) or 1 for width in widths)


def _estimate_height(cell: NotebookNode) -> int:
    if cell.cell_type == "markdown":
        blocks = re.sub(r"\]\([^)]*\)", "", cell.source).split("\n\n")
        padding = sum(x.startswith(("#", "$$")) * 30 + x.count("\n|") * 14 for x in blocks)
        line_count = sum(_count_lines(block, _PROSE_COLUMNS) for block in blocks)
        return padding + line_count * _PROSE_LINE_HEIGHT + len(blocks) * _GAP
    height = _count_lines(cell.source, _CODE_COLUMNS) * _CODE_LINE_HEIGHT + _GAP
    for output in cell.outputs:
        data = output.get("data", {})
        text = output.get("text") or data.get("text/plain", "")
        if "<!--trained-->" in data.get("text/html", ""):
            height += 270 + 40 * text.count("\n")  # a loss chart, plus a watch report's text
        elif "image/png" in data:  # bytes 20 to 24 of a PNG are its height
            height += int.from_bytes(base64.b64decode(data["image/png"])[20:24]) + _GAP
        else:
            line_height = 40 if "text/html" in data else _CODE_LINE_HEIGHT
            height += _count_lines(text, _CODE_COLUMNS) * line_height + _GAP
    return height


def _has_widget(cell: NotebookNode) -> bool:
    bundles = (output.get("data", {}) for output in cell.get("outputs", []))
    return any("lb-still" in bundle.get("text/html", "") for bundle in bundles)


def mark_slides(cells: list[NotebookNode]) -> None:
    """Set the slide type of `cells`. Each question or explorer gets a separate slide."""
    for cell in filter(colab.is_install_cell, cells):
        cell.metadata["slideshow"] = {"slide_type": "skip"}
    cells = [cell for cell in cells if not colab.is_install_cell(cell)]
    used_height = 0
    for previous, cell, following in zip([None, *cells], cells, [*cells[1:], None], strict=False):
        height = _estimate_height(cell)
        is_prose = cell.cell_type == "markdown"
        next_code_height = 0
        if is_prose and following and following.cell_type == "code" and not _has_widget(following):
            next_code_height = _estimate_height(following)
        if (
            previous is None
            or _has_widget(previous)
            or _has_widget(cell)
            or (is_prose and cell.source.startswith(("#", "**")))
            # Prose stays on the current slide only if the code after it also fits.
            or used_height + height + next_code_height > _SLIDE_HEIGHT
        ):
            slide_type, used_height = "slide", 0
        else:
            slide_type = "fragment"  # in jupyterlab-slideshow, a cell of any type needs a key press
        cell.metadata["slideshow"] = {"slide_type": slide_type}
        used_height += height

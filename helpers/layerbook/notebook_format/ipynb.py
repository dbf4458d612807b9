"""Parses the JSON of a notebook file, as saved by any editor.

nbformat would reject a whole file for an error in a field that the caller never reads. Here the
caller's `parse_cell` selects the fields, and only an error in those rejects the file.
"""

import json
import re
from collections.abc import Callable
from typing import Any

type JsonObject = dict[str, Any]

RIGHT_MARK = "✓"  # the first character of a right verdict in a saved output


def parse_cells[CellT](cells: Any, parse_cell: Callable[[JsonObject], CellT]) -> list[CellT]:
    """Apply `parse_cell` to each of `cells`. Raise ValueError for a missing or mistyped field."""
    try:
        return [parse_cell(cell) for cell in cells]
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"invalid notebook cell: {error!r}") from error


def parse_notebook[CellT](
    content: bytes, parse_cell: Callable[[JsonObject], CellT]
) -> tuple[JsonObject, list[CellT]]:
    """Return the top-level object of `content`, and the result of `parse_cell` for each cell.

    Raise ValueError if it is not a notebook, and its subclass UnicodeError if it is not Unicode.
    """
    try:
        notebook = json.loads(content)  # detects UTF-16 and byte-order marks
        cells = notebook["cells"]
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"invalid notebook: {error!r}") from error
    return notebook, parse_cells(cells, parse_cell)


def join_lines(value: Any) -> Any:
    """Return a list of lines as one string, and any other `value` unchanged."""
    is_lines = isinstance(value, list) and all(isinstance(line, str) for line in value)
    return "".join(value) if is_lines else value


def normalize_source(source: str | list[str]) -> str:
    """Return `source` as one string with LF line endings."""
    return re.sub(r"\r\n?", "\n", "".join(source))


def shows_right_verdict(cell: JsonObject) -> bool:
    """Return whether a saved output of `cell` starts with `RIGHT_MARK`."""
    for output in cell.get("outputs") or ():
        match output:
            case {"data": {"text/plain": text}} | {"text": text}:
                if str(join_lines(text)).startswith(RIGHT_MARK):
                    return True
    return False

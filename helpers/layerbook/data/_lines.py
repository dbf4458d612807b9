"""The representation common to all formats: numbered rows of text cells."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from layerbook.data._errors import DataError
from layerbook.i18n import _

MAX_BYTES, MAX_ROW_COUNT = 50_000_000, 500_000
HEADER_SEARCH_LINES = 30


class Line(NamedTuple):
    number: int  # as an editor or a spreadsheet shows it
    cells: list[str]

    def get_cell(self, index: int) -> str:
        """Return the cell at `index`, or "" if the line is shorter."""
        return self.cells[index] if index < len(self.cells) else ""


def validate_row_count(row_count: int) -> None:
    """Raise DataError if `row_count` exceeds `MAX_ROW_COUNT`."""
    if row_count > MAX_ROW_COUNT:
        message = _(
            "The file has more than {limit:,} rows. Use a subset of them.", limit=MAX_ROW_COUNT
        )
        raise DataError("too-many-rows", message)


def normalize_lines(numbered: Iterable[tuple[int, Iterable[str]]]) -> list[Line]:
    """Return the non-empty rows of `numbered`, with their cells normalized and stripped."""
    lines: list[Line] = []
    for number, raw in numbered:
        cells = [unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip() for cell in raw]
        if any(cells):
            lines.append(Line(number, cells))
        validate_row_count(len(lines) - HEADER_SEARCH_LINES)  # a title and a header do not count
    return lines

"""The code cells of a notebook file, whichever program saved it."""

import re
from dataclasses import dataclass
from typing import Any

from layerbook.homework.note import UnusableFileError
from layerbook.i18n import Message
from layerbook.notebook_format import ipynb

MAX_CODE_LENGTH = 500_000  # characters, where the longest lesson has about a fiftieth of this
_SETUP = re.compile(r"""^[\w.]*setup\(\s*(?:language\s*=\s*)?["'](en|zh)["']""", re.MULTILINE)


@dataclass(frozen=True)
class Cell:
    source: str
    execution_count: int | None = None
    shows_right: bool = False  # from the saved output, which is never trusted as a verdict


@dataclass(frozen=True)
class Notebook:
    cells: tuple[Cell, ...]
    language: str | None


def _parse_code_cell(cell: ipynb.JsonObject) -> Cell | None:
    if cell["cell_type"] != "code":
        return None
    source, count = ipynb.normalize_source(cell.get("source") or ""), cell.get("execution_count")
    return Cell(source, count if type(count) is int else None, ipynb.shows_right_verdict(cell))


def _detect_language(code: str, document: Any) -> str | None:
    if languages := _SETUP.findall(code):
        return languages[-1]
    match document:
        case {"metadata": {"layerbook": {"language": "en" | "zh" as language}}}:
            return language
    return None


def read_notebook(content: bytes) -> Notebook:
    """Raise Unusable if `content` is not a notebook, or its code exceeds `MOST_CODE`."""
    try:
        document, parsed_cells = ipynb.parse_notebook(content, _parse_code_cell)
    except UnicodeError:
        raise UnusableFileError("encoding", Message("it is not saved as UTF-8")) from None
    except ValueError:
        raise UnusableFileError(
            "damaged-notebook", Message("it is damaged, or is not a notebook")
        ) from None
    cells = tuple(filter(None, parsed_cells))
    code = "\n".join(cell.source for cell in cells)
    if len(code) > MAX_CODE_LENGTH:
        raise UnusableFileError(
            "too-much-code",
            Message("it has over {limit:,} characters of code", limit=MAX_CODE_LENGTH),
        )
    return Notebook(cells, _detect_language(code, document))

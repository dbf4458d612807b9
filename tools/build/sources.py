"""Reads a lesson's bilingual source, and splits it into the English and Chinese editions."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jupytext
import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from layerbook import course
from tools.build import colab, tables
from tools.build.predictions import tag_answers

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
SOURCES = [NOTEBOOKS / "source" / f"{lesson.name}.md" for lesson in course.LESSONS]
ENGLISH_SETUP = 'layerbook.setup(language="en")'

# Separates a Markdown cell's English from its Chinese, and holds a digest of the translated text.
_DIVIDER = re.compile(r"^<!-- zh ?(\w*) -->$", re.MULTILINE)
# A heading, an exercise or a "Try:" starts a new cell, so that it can start a slide.
_SECTION_START = re.compile(r"\n\n(?=#+ |\*\*(?:Try:|试一试|[2-9]\. ))")
_TEXT_VARIANTS = re.compile(r"<!-- notebook -->(.*?)<!-- web -->(.*?)<!-- end -->", re.DOTALL)
_CHINESE = re.compile("[\u4e00-\u9fff]")
_METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


class SourceError(ValueError):
    """A lesson's source is invalid, or cannot be built."""


def select_sources(prefixes: Sequence[str]) -> list[Path]:
    """Return the sources whose names start with one of `prefixes`, or all if it is empty."""
    return [source for source in SOURCES if source.name.startswith(tuple(prefixes) or "")]


def _compute_digest(text: str) -> str:
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:8]


def _read_cells(source: Path) -> list[NotebookNode]:
    return jupytext.reads(source.read_text(encoding="utf-8"), fmt="md").cells


def add_digests(source: Path) -> None:
    """Add the digest of the English text to each `<!-- zh -->` in `source` that has none."""
    prose_cells = (cell for cell in _read_cells(source) if cell.cell_type == "markdown")
    split_cells = [_DIVIDER.split(cell.source) for cell in prose_cells]
    digests = (parts[1] or _compute_digest(parts[0]) for parts in split_cells if len(parts) > 1)
    text = source.read_text(encoding="utf-8")
    updated = _DIVIDER.sub(lambda _match: f"<!-- zh {next(digests)} -->", text)
    source.write_text(updated, encoding="utf-8", newline="\n")


def _extract_prose(text: str, language: str, source: Path) -> str:
    location = f"{source.name}, the cell that starts {text[:50]!r}"
    parts = _DIVIDER.split(text)
    if len(parts) > 3:
        raise SourceError(f"{location}: two dividers. Leave two blank lines between prose cells.")
    if len(parts) < 3 or not _CHINESE.search(parts[2]):
        raise SourceError(f"{location}: no Chinese. Add it below a line `<!-- zh -->`.")
    english, digest, chinese = parts
    if digest != _compute_digest(english):
        raise SourceError(
            f"{location}: the Chinese is older than the English. Update the Chinese, "
            "remove the digest from its `<!-- zh -->` line, and build again."
        )
    prose = (english if language == "en" else chinese).strip()
    return prose.replace(tables.START_MARKER, tables.render_course_table(language))


def build_edition(source: Path, language: str, *, web: bool = False) -> NotebookNode:
    """Return the unexecuted `language` notebook of `source`. `web` selects the web text."""
    setup = ENGLISH_SETUP.replace('"en"', f'"{language}"')
    cells, occurrences = [], Counter[str]()
    for cell in _read_cells(source):
        if cell.cell_type == "code":
            new_cells = [new_code_cell(cell.source.replace(ENGLISH_SETUP, setup))]
        else:
            prose = _extract_prose(cell.source, language, source)
            sections = _SECTION_START.split(_TEXT_VARIANTS.sub(r"\2" if web else r"\1", prose))
            new_cells = [new_markdown_cell(text.strip()) for text in sections if text.strip()]
        # Ids are content digests, so that inserting a cell does not change other ids.
        for part in new_cells:
            occurrences[cell.source] += 1
            part.id = _compute_digest(f"{occurrences[cell.source]} {cell.source}")
        cells += new_cells
    tag_answers(cells)
    colab.insert_install_cell(cells, course.REPOSITORY, course.BRANCH)
    metadata = _METADATA | {"layerbook": {"language": language}}
    return new_notebook(cells=cells, metadata=nbformat.from_dict(metadata))


def get_notebook_path(source: Path, language: str) -> Path:
    """Return the path of the generated `language` notebook of `source`."""
    return NOTEBOOKS / language / f"{source.stem}.ipynb"

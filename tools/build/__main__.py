"""Generates the notebooks and all derived files: python -m tools.build [01 06 ...]"""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from layerbook import course
from layerbook.i18n import LANGUAGES, PACKAGE_DIRECTORY
from tools.build import handouts, messages, public_names, sources, tables
from tools.build.slides import mark_slides
from tools.build.sources import NOTEBOOKS, SOURCES, SourceError, get_notebook_path

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


def build_notebook(source: Path, language: str) -> Path:
    """Execute the `language` edition of `source`, write the notebook, and return its path."""
    notebook = sources.build_edition(source, language)
    metadata = dict(notebook.metadata)
    NotebookClient(
        notebook, timeout=180, record_timing=False, store_widget_state=False, coalesce_streams=True
    ).execute()
    # Remove run-specific metadata and random ids, so that a rebuild gives the same file.
    notebook.metadata = nbformat.from_dict(metadata)
    for cell in notebook.cells:
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            if WIDGET_MIME_TYPE in data:
                data[WIDGET_MIME_TYPE]["model_id"] = cell.id
            if "text/html" in data:
                html = data["text/html"]
                data["text/html"] = re.sub(r"lb-still-\w+", f"lb-still-{cell.id}", html)
    mark_slides(notebook.cells)
    path = get_notebook_path(source, language)
    path.parent.mkdir(exist_ok=True)
    path.write_text(nbformat.writes(notebook) + "\n", encoding="utf-8", newline="\n")
    return path


def main(prefixes: list[str]) -> int:
    """Build the lessons whose names start with `prefixes` (or all). Return the exit status."""
    if not (selected := sources.select_sources(prefixes)):
        sys.exit(f"No lesson in course.toml starts with {prefixes}.")
    labs = [str(PACKAGE_DIRECTORY / "labs" / path.stem.partition("_")[2]) for path in selected]
    translation_status = messages.main(labs if prefixes else [])
    pages = tables.render_pages() | handouts.render_pages() | public_names.render_pages()
    for path, text in pages.items():
        if text != path.read_text(encoding="utf-8"):
            path.write_text(text, encoding="utf-8", newline="\n")
            print(f"wrote {path.relative_to(NOTEBOOKS.parent)}")
    first_lesson = get_notebook_path(SOURCES[0], "en").read_text(encoding="utf-8")
    if any(f"{lesson.name}.ipynb" not in first_lesson for lesson in course.LESSONS[1:]):
        selected = sorted({SOURCES[0], *selected})  # its table of lessons lacks a lesson
    for source in selected:
        sources.add_digests(source)
    try:
        with ThreadPoolExecutor(len(LANGUAGES)) as pool:  # each edition has its own kernel
            for source in selected:
                for path in pool.map(build_notebook, [source] * len(LANGUAGES), LANGUAGES):
                    print(f"built {path.parent.name}/{path.name}")
    except (SourceError, CellExecutionError) as error:
        sys.exit(str(error))
    return translation_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

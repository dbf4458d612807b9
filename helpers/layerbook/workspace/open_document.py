"""Merges an open tab's unsaved edits into a lesson that an update or a restore has rewritten."""

from dataclasses import replace
from pathlib import Path

from layerbook.i18n import _
from layerbook.workspace import filesystem, sync
from layerbook.workspace.lesson_copy import LessonCopy
from layerbook.workspace.merging.notebook import CODE, Cell, parse_lesson, serialize_lesson
from layerbook.workspace.merging.notices import extract_notices
from layerbook.workspace.merging.update_merge import is_edited, merge_lesson
from layerbook.workspace.update_report import MergedLesson, UpdateReport


def _copy_outputs(cells: list[Cell], tab_cells: list[Cell]) -> list[Cell]:
    """Return `cells`, with the outputs of the `tab_cells` that have the same id and code."""
    extras = {(cell.id, cell.lines): cell.extras for cell in tab_cells if cell.kind == CODE}
    return [
        replace(c, extras=extras.get((c.id, c.lines), c.extras)) if c.kind == CODE else c
        for c in cells
    ]


def _has_lost_lines(directory: Path, name: str, tab_content: bytes, merged: list[Cell]) -> bool:
    """Return whether `tab_content` has a line that the learner wrote and `merged` lacks."""
    lesson = LessonCopy(directory, name, sync.get_shipped_directory() / name)
    if (edited := lesson.find_edits(tab_content)) is None:
        return False
    known_lines = {line for cell in edited.base.cells + merged for line in cell.lines}
    tab_cells = extract_notices(edited.notebook.cells)[0]
    return any(line not in known_lines for cell in tab_cells for line in cell.lines)


def merge_into_file(directory: Path, name: str, loaded_text: str, tab_text: str) -> UpdateReport:
    """Merge `tab_text` into the lesson `name`. The tab last loaded or saved `loaded_text`.

    Raise ValueError, with nothing changed, if one of the three versions cannot be parsed.
    """
    path, report = directory / name, UpdateReport(directory)
    loaded_content = loaded_text.encode(errors="backslashreplace")
    tab_content = tab_text.encode(errors="backslashreplace")
    with filesystem.acquire_lock(directory, "lessons"):
        contents = loaded_content, tab_content, path.read_bytes()
        try:
            loaded, tab, saved = (parse_lesson(content, path.suffix) for content in contents)
        except ValueError as error:
            message = _("{name} is damaged or empty, so this tab was not reloaded.", name=name)
            raise ValueError(message) from error
        cells = saved.cells
        if has_edits := is_edited(loaded.cells, tab.cells):
            # Only the notices of `saved` are kept.
            base, local = extract_notices(loaded.cells)[0], extract_notices(tab.cells)[0]
            cells, count = merge_lesson(base, local, cells, path.parent.name, is_shipped=False)
            report.merged.append(MergedLesson(path, notice_count=count))
        cells = _copy_outputs(cells, tab.cells)
        # Another program may have replaced the file without a backup, as `git checkout` does.
        if _has_lost_lines(directory, name, tab_content, cells):
            report.write_backup(path, tab_content)
        if has_edits or [c.extras for c in cells] != [c.extras for c in saved.cells]:
            content = serialize_lesson(replace(saved, cells=cells), path.suffix)
            filesystem.write_atomically(path, content)
        report.write_log()
    return report

"""Updates one lesson or page in a workspace to the shipped version."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from layerbook.i18n import _
from layerbook.workspace import filesystem, version_history
from layerbook.workspace.merging.copy_merge import merge_copies
from layerbook.workspace.merging.notebook import Notebook, parse_lesson, serialize_lesson
from layerbook.workspace.merging.update_merge import is_edited, merge_lesson
from layerbook.workspace.update_report import MergedLesson, UpdateReport
from layerbook.workspace.version_history import MergeBase, VersionHistory, compute_fingerprint


class EditedCopy(NamedTuple):
    base: MergeBase
    notebook: Notebook
    # The exercises whose answers here supersede the workspace's. None means all, as in NAME.new.
    newer_answers: frozenset[str] | None = None


class InvalidOriginalError(ValueError):
    """A shipped file cannot be parsed, such as an empty Untitled.ipynb in a teacher's fork."""


def _read_content(path: Path) -> bytes | None:
    """Return None if `path` does not exist, and b"" if it is a directory or a broken symlink."""
    return path.read_bytes() if path.is_file() else b"" if os.path.lexists(path) else None


class LessonCopy:
    """The copy of the shipped file `original` at `name`, such as en/01_linear.ipynb."""

    def __init__(
        self, directory: Path, name: str, original: Path, delivered: list[str] | None = None
    ) -> None:
        self.path, self._language = directory / name, name.partition("/")[0]
        self._original = original.read_bytes()
        self.version = compute_fingerprint(self._original)
        if delivered is None and (directory / version_history.VERSIONS_FILE_NAME).exists():
            delivered = version_history.read_delivered(directory).get(name, [])
        elif delivered is None:  # a git clone, as on Binder, has received the installed version
            delivered = [self.version]
        self._history = VersionHistory(directory, name, delivered)
        try:
            self._upstream = self._parse(self._original)
        except ValueError as error:
            message = _("The shipped file {name} is damaged or empty, and was skipped.", name=name)
            raise InvalidOriginalError(message) from error

    def _parse(self, content: bytes) -> Notebook:
        return parse_lesson(content, self.path.suffix)

    def _is_delivered(self, content: bytes) -> bool:
        """Return whether `content` is a delivered version, including its outputs."""
        return self._history.has_version(compute_fingerprint(content))

    def find_edits(self, content: bytes) -> EditedCopy | None:
        """Return `content` with its base, or None if unedited. Raise ValueError if damaged."""
        if content == self._original or self._is_delivered(content):
            return None
        copy, upstream = self._parse(content), self._upstream.cells
        base = self._history.find_base(copy, self.version, upstream)
        has_edits = is_edited(upstream, copy.cells) and is_edited(base.cells, copy.cells)
        return EditedCopy(base, copy) if has_edits else None

    def _is_up_to_date(self, content: bytes, edited: EditedCopy | None) -> bool:
        if edited:
            return not is_edited(edited.base.cells, self._upstream.cells)
        if content == self._original or compute_fingerprint(content) == self.version:
            return True
        if self._is_delivered(content):
            return False
        return not is_edited(self._upstream.cells, self._parse(content).cells)

    def _merge_upstream(self, edited: EditedCopy, summary: MergedLesson) -> Notebook:
        base, cells, upstream = edited.base, edited.notebook.cells, self._upstream
        if is_edited(base.cells, upstream.cells):
            cells, notice_count = merge_lesson(
                base.cells, cells, upstream.cells, self._language, is_base_certain=base.is_certain
            )
            summary.notice_count += notice_count
            if base.cells:
                summary.record_differences(base.cells, upstream.cells)
        reserved = {key: value for key, value in upstream.metadata.items() if key == "layerbook"}
        metadata = upstream.metadata | edited.notebook.metadata | reserved
        return Notebook(cells, metadata, self.version)

    def _merge_all(self, copies: list[EditedCopy], summary: MergedLesson) -> bytes:
        result = self._merge_upstream(copies[0], summary)
        for copy in copies[1:]:
            other = self._merge_upstream(copy, summary)
            cells, notice_count = merge_copies(
                self._upstream.cells, result.cells, other.cells, self._language, copy.newer_answers
            )
            result = replace(result, cells=cells)
            summary.notice_count += notice_count
        return serialize_lesson(result, self.path.suffix)

    def _read_siblings(self) -> dict[Path, tuple[bytes, EditedCopy | None]]:
        """Return the content and edits of each readable file NAME.new, NAME.new2 and so on."""
        pattern = re.escape(self.path.stem) + r"\.new\d*" + re.escape(self.path.suffix)
        siblings = {}
        for path in sorted(self.path.parent.glob("*.new*")):
            if re.fullmatch(pattern, path.name):
                with suppress(ValueError):
                    content = _read_content(path) or b""
                    siblings[path] = content, self.find_edits(content)
        return siblings

    def update_file(self, report: UpdateReport, restored: EditedCopy | None = None) -> None:
        """Merge the shipped version, the NAME.new files and `restored`, and add to `report`."""
        path, content, siblings = self.path, _read_content(self.path), self._read_siblings()
        try:
            edited = None if content is None else self.find_edits(content)
        except ValueError:  # leave the damaged file, and update NAME.new instead
            free_path = filesystem.find_free_path(path, ".new", first_infix=".new")
            path = report.damaged_lessons[self.path] = next(iter(siblings), free_path)
            content, edited = siblings.pop(path, (None, None))
        others = list(filter(None, [*(copy for _content, copy in siblings.values()), restored]))
        copies = [edited, *others] if edited else others

        # Store the version first, so that a killed process cannot leave a file of an unknown
        # version. If a base is unknown, store it afterwards, or it would be mistaken for that base.
        if all(copy.base.cells for copy in copies):
            self._history.store_version(self.version, self._upstream.cells, report)
        if content is None or others or not self._is_up_to_date(content, edited):
            summary = MergedLesson(path)
            result = self._merge_all(copies, summary) if copies else self._original
            if _read_content(path) != content:  # an open tab saved during the merge
                return self.update_file(report, restored)
            if not (content and copies and self._is_equivalent(content, result)):
                self._write_backup(path, content, report)
                filesystem.write_atomically(path, result)
                if copies:
                    report.merged.append(summary)
                elif path == self.path:
                    (report.copied if content is None else report.refreshed).append(path)
        self._history.store_version(self.version, self._upstream.cells, report)
        for sibling_path, (sibling_content, _edited) in siblings.items():
            self._write_backup(sibling_path, sibling_content, report)
            sibling_path.unlink()
            report.removed_copies.append(sibling_path)

    def _is_equivalent(self, content: bytes, result: bytes) -> bool:
        before, after = self._parse(content), self._parse(result)
        return before.version == after.version and not is_edited(before.cells, after.cells)

    def _write_backup(self, path: Path, content: bytes | None, report: UpdateReport) -> None:
        if content is not None and not self._is_delivered(content):
            report.write_backup(path, content)

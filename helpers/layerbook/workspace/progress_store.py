"""Reads and writes a workspace's progress record. An I/O error never interrupts a lesson."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from os.path import isfile
from pathlib import Path

from layerbook.i18n import LANGUAGES, get_language
from layerbook.workspace import discovery, filesystem, progress_record
from layerbook.workspace.progress_record import Entry, Key, NewerFormatError, Record, Transform
from layerbook.workspace.update_report import BACKUP_DIRECTORY, UpdateReport

_LOCK_TIMEOUT_SECONDS = 2  # a write holds the lock for about 10 ms


def _read_record_file(directory: Path) -> tuple[Record, bool]:
    """Return the record in `directory`, and whether its file is damaged."""
    try:
        with (directory / progress_record.FILE_NAME).open("rb") as file:
            return progress_record.parse_or_recover(file.read(progress_record.MAX_BYTES + 1))
    except FileNotFoundError:
        return Record(), False


def load_record(directory: Path) -> Record:
    """Return the readable entries of the record in the workspace `directory`."""
    try:
        return _read_record_file(directory)[0]
    except (OSError, NewerFormatError):
        return Record()


def _update_record_file(directory: Path, transform: Transform[Record]) -> Path | None:
    """Apply `transform` under the lock. If the file was damaged, return the path of its copy."""
    with filesystem.acquire_lock(directory, "record", _LOCK_TIMEOUT_SECONDS):
        path = directory / progress_record.FILE_NAME
        before, is_damaged = _read_record_file(directory)
        copy_path = filesystem.copy_damaged_file(path) if is_damaged else None
        if (after := transform(before)) != before or is_damaged:
            filesystem.write_atomically(path, after.to_bytes())
        return copy_path


def merge_saved_record(directory: Path, content: bytes) -> Path | None:
    """Merge the record `content` into that of `directory`. Return the copy of a damaged file.

    Raise DamagedRecordError, NewerFormatError or OSError.
    """
    saved = progress_record.parse_record(content)
    return _update_record_file(
        directory, lambda old: replace(saved.merge(old), notebook=saved.notebook or old.notebook)
    )


def update_stored_entry(
    directory: Path, key: Key, transform: Transform[Entry], notebook: str
) -> UpdateReport:
    """Apply `transform` to the entry `key`, and store `notebook` as the last used notebook.

    Return a report that lists the record if it was damaged. Raise NewerFormatError or OSError.
    """
    copy = _update_record_file(directory, lambda old: old.with_update(key, transform, notebook))
    damaged_records = {directory / progress_record.FILE_NAME: copy} if copy else {}
    return UpdateReport(directory, damaged_records=damaged_records)


def find_last_notebook(directory: Path, language: str | None = None) -> str | None:
    """Return the last used notebook in `directory`, or its translation into `language`."""
    notebook = load_record(directory).notebook  # untrusted, since a record can be restored
    first, *rest = parts = notebook.split("/")
    is_safe = all(part[:1] not in ("", ".") and not {"\\", ":"} & set(part) for part in parts)
    if not is_safe or not notebook.endswith(".ipynb"):
        return None
    translation = "/".join([language, *rest]) if language and first in LANGUAGES else notebook
    return next((name for name in (translation, notebook) if isfile(directory / name)), None)


class ProgressStore:
    """One process's access to the record. A failed write is retried with the next update."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self.listeners: list[Callable[[], None]] = []
        self.write_error: OSError | NewerFormatError | None = None  # of the last write
        self.damaged_copy_path: Path | None = None
        self._pending = Record()

    def read_record(self) -> Record:
        """Return the stored record, merged with the updates that could not be written."""
        return (load_record(self.directory) if self.directory else Record()).merge(self._pending)

    def update_entry(self, key: Key, transform: Transform[Entry], lesson: str = "") -> None:
        """Apply `transform` to the entry `key`. `lesson` is used if the notebook is unknown."""
        notebook = self._get_notebook_name(lesson)
        self._update_record(lambda old: old.with_update(key, transform, notebook or old.notebook))

    def record_current_notebook(self) -> None:
        """Store this kernel's notebook as the last used notebook."""
        if notebook := self._get_notebook_name():
            self._update_record(lambda record: replace(record, notebook=notebook))

    def _get_notebook_name(self, lesson: str = "") -> str:
        if not (notebook_path := discovery.get_notebook_path()):
            return lesson and f"{get_language()}/{lesson}.ipynb"
        path = discovery.get_working_directory() / notebook_path.name
        if not (self.directory and path.is_relative_to(self.directory) and isfile(path)):
            return ""
        relative_path = path.relative_to(self.directory)
        return "" if relative_path.parts[0] == BACKUP_DIRECTORY else relative_path.as_posix()

    def _update_record(self, transform: Transform[Record]) -> None:
        if not (self.directory and self._try_write(self.directory, transform)):
            self._pending = transform(self.read_record())
        for listener in self.listeners:
            listener()

    def _try_write(self, directory: Path, transform: Transform[Record]) -> bool:
        try:
            copy = _update_record_file(directory, lambda old: transform(old.merge(self._pending)))
        except (OSError, NewerFormatError) as error:
            self.write_error = error
            return False
        self.write_error, self._pending = None, Record()
        self.damaged_copy_path = copy or self.damaged_copy_path
        return True


_get_cached_store = cache(ProgressStore)


def get_progress_store() -> ProgressStore:
    """Return this process's store for the current workspace."""
    return _get_cached_store(discovery.find_current_workspace())

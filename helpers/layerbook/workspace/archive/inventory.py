"""Lists the files of a workspace, with a reason for each one that cannot be archived."""

import os
import re
from enum import StrEnum
from pathlib import Path

from layerbook import course
from layerbook.workspace.archive import zip_format
from layerbook.workspace.filesystem import INTERNAL_DIRECTORY
from layerbook.workspace.update_report import BACKUP_DIRECTORY
from layerbook.workspace.version_history import VERSIONS_FILE_NAME

_GENERATED_NAMES = {
    *(INTERNAL_DIRECTORY, VERSIONS_FILE_NAME),
    *(".ipynb_checkpoints", ".virtual_documents", ".DS_Store", "__pycache__", "__MACOSX"),
}
_LESSON_SOURCES = {f"source/{lesson.name}.md" for lesson in course.LESSONS}
# Matches the directories that `UpdateReport.write_backup` creates.
_AUTOMATIC_BACKUP = re.compile(rf"{BACKUP_DIRECTORY}/\d{{4}}-\d\d-\d\d_\d{{6}}(_\d+)?(/|$)")


class Exclusion(StrEnum):
    """Why a file or a whole directory is not in an archive."""

    OVER_LIMIT = "over-limit"
    UNREADABLE = "unreadable"
    INVALID_NAME = "invalid-name"
    LINK = "link"
    HIDDEN = "hidden"
    ENVIRONMENT = "environment"
    EARLIER_COPY = "earlier-copy"
    NOT_FOR_GRADING = "not-for-marking"
    COURSE_FILE = "course-file"
    GENERATED = "generated"


def _find_reason(entry: os.DirEntry[str], name: str, is_clone: bool) -> Exclusion | None:
    """Return why `entry` is excluded, or None if it is a file to read or a directory to scan."""
    if entry.name in _GENERATED_NAMES or name == f"{BACKUP_DIRECTORY}/.gitignore":
        return Exclusion.GENERATED
    if entry.name.startswith("."):
        return Exclusion.HIDDEN
    if entry.is_symlink() or entry.is_junction():  # its target may be outside the workspace
        return Exclusion.LINK
    if name == zip_format.MANIFEST_NAME or zip_format.is_unsafe_path(name):
        return Exclusion.INVALID_NAME
    if entry.is_dir():
        if any(os.path.exists(Path(entry, marker)) for marker in ("pyvenv.cfg", "conda-meta")):
            return Exclusion.ENVIRONMENT
        return Exclusion.EARLIER_COPY if _AUTOMATIC_BACKUP.match(name) else None
    if not entry.is_file():
        return Exclusion.UNREADABLE
    if is_clone and name in _LESSON_SOURCES:
        return Exclusion.COURSE_FILE
    with open(entry, "rb") as file:
        return Exclusion.EARLIER_COPY if zip_format.is_archive(file.read(100)) else None


def scan_directory(directory: Path) -> tuple[dict[str, int], dict[str, Exclusion]]:
    """Return the size of each archivable file in `directory`, and a reason for each other entry.

    The keys are relative paths, and a directory's path ends in a slash. Links are not followed.
    """
    sizes, excluded, prefixes = {}, {}, [""]
    is_clone = not (directory / VERSIONS_FILE_NAME).exists()
    while prefixes:
        prefix = prefixes.pop()
        try:
            entries = list(os.scandir(directory / prefix))
        except OSError:
            if not prefix:
                raise
            excluded[prefix] = Exclusion.UNREADABLE
            continue
        for entry in entries:
            # Invalid UTF-8 is escaped for printing, and `is_unsafe_path` rejects the backslash.
            name = (prefix + entry.name).encode(errors="backslashreplace").decode()
            label = name + "/" * os.path.isdir(entry)
            try:
                if reason := _find_reason(entry, name, is_clone):
                    excluded[label] = reason
                elif entry.is_dir():
                    prefixes.append(label)
                else:
                    sizes[name] = entry.stat().st_size
            except OSError:
                excluded[label] = Exclusion.UNREADABLE
    return sizes, excluded

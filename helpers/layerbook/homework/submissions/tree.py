"""Directories and zips, nested in any way, as one tree in memory."""

import io
import os
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from layerbook.homework.note import Note, UnusableFileError
from layerbook.homework.submissions import names, notebook
from layerbook.homework.submissions.archive_names import decode_member_names, decode_names
from layerbook.i18n import Message
from layerbook.workspace import progress_record
from layerbook.workspace.update_report import BACKUP_DIRECTORY

MB = 1_000_000
MAX_FILE_COUNT = 50_000  # in a student's zip
MAX_ZIP_DEPTH, MAX_DIRECTORY_DEPTH = 5, 30
MAX_BYTES = {
    "notebook": 50 * MB,
    "zip": 500 * MB,
    "module": MB,
    "record": progress_record.MAX_BYTES,
}
# Bytes that members of a zip unpack to, beyond MAX_COMPRESSION_RATIO times their compressed size.
MAX_EXCESS_BYTES, MAX_COMPRESSION_RATIO = 500 * MB, 30

_KINDS = {
    "record": rf".*{re.escape(Path(progress_record.FILE_NAME).stem)}[^.]*\.json",
    "notebook": r".*\.ipynb(\.json|\.txt)?",  # browsers add these
    "zip": r".*\.zip",
    "module": r".*\.py",
}
_IGNORED_NAMES = {
    "__MACOSX",
    "__pycache__",
    "site-packages",
    "Thumbs.db",
    "desktop.ini",
    BACKUP_DIRECTORY,
}


@dataclass
class Entry:
    name: str
    entries: "list[Entry] | None" = None  # of a folder or a zip
    kind: str = ""  # a key of _KINDS, if it was read
    content: notebook.Notebook | bytes | None = None
    error: Note | None = None

    @property
    def stem(self) -> str:
        is_directory = self.entries is not None and not self.kind
        return self.name if is_directory else names.remove_extension(self.name)

    @property
    def has_notebooks(self) -> bool:
        return self.kind in ("notebook", "zip") or any(x.has_notebooks for x in self.entries or ())

    def find_exercises(self, exercises: Collection[str]) -> frozenset[str]:
        """Return those of `exercises` whose names occur in the notebooks of this entry."""
        contents = (file.content for _path, file in self.iter_files())
        notebooks = (content for content in contents if isinstance(content, notebook.Notebook))
        code = "\n".join(cell.source for each in notebooks for cell in each.cells)
        return frozenset(name for name in exercises if name in code)

    def iter_files(self, path: tuple[str, ...] = ()) -> "Iterator[tuple[tuple[str, ...], Entry]]":
        """Yield (path, entry) for each file in this entry, whose parent is at `path`."""
        if self.entries is None:
            yield (*path, self.name), self
        for entry in self.entries or ():
            yield from entry.iter_files((*path, self.name))


@dataclass
class _Budget:
    """What is left for a zip and the zips inside it."""

    excess_bytes: int
    file_count: int


type _Member = tuple[list[str], zipfile.ZipInfo]  # the parts of its path, and its header


def _get_kind(name: str) -> str:
    return next((kind for kind, form in _KINDS.items() if re.fullmatch(form, name.lower())), "")


def _is_ignored(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _IGNORED_NAMES


def _read_file(
    name: str, size: int, load: Callable[[], bytes], depth: int, budget: _Budget | None
) -> Entry:
    if not (kind := _get_kind(name)):
        return Entry(name)
    try:
        if size > MAX_BYTES[kind]:
            raise UnusableFileError(
                "too-large", Message("it is over {limit} MB", limit=MAX_BYTES[kind] // MB)
            )
        if kind == "zip":
            return Entry(name, _read_zip(io.BytesIO(load()), depth + 1, budget), kind)
        return Entry(
            name, None, kind, notebook.read_notebook(load()) if kind == "notebook" else load()
        )
    except UnusableFileError as error:
        return Entry(name, kind=kind, error=error.note)
    except OSError as error:
        return Entry(name, error=_describe_os_error(error))


def _describe_os_error(error: OSError) -> Note:
    return Note("unreadable", Message("it cannot be read ({error})", error=error.strerror))


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, is_refused: bool) -> bytes:
    if is_refused:
        message = Message("with the other files, it unpacks to over {limit} MB")
        raise UnusableFileError("unpacked-too-large", message.bind(limit=MAX_EXCESS_BYTES // MB))
    # Only these two methods stop at the size that a member declares.
    if member.flag_bits & 1 or member.compress_type not in (0, zipfile.ZIP_DEFLATED):
        raise UnusableFileError(
            "encrypted", Message("it has a password, or an unusual kind of compression")
        )
    try:
        with archive.open(member) as file:
            return file.read(member.file_size + 1)
    except Exception:  # zipfile raises many exception types for a damaged archive
        raise UnusableFileError("damaged-zip", Message("the zip is damaged")) from None


def _list_members(archive: zipfile.ZipFile) -> list[_Member]:
    members = []
    for name, member in zip(decode_member_names(archive.filelist), archive.filelist, strict=True):
        *directories, last = re.split(r"[/\\]", name)  # `last` is empty for a directory
        parts = [*(part for part in directories if part not in ("", ".", "..")), last]
        if not any(map(_is_ignored, parts)):
            members.append((parts, member))
    return members


def _allocate_budget(members: Sequence[_Member], budget: _Budget) -> set[zipfile.ZipInfo]:
    """Charge `members` to `budget`, and return those that exceed it.

    The student who has asked for least is served first, so one student's files displace nobody's.
    """
    totals: Counter[tuple[str, ...]] = Counter()
    requests = []
    for parts, member in sorted(members, key=lambda pair: pair[1].file_size):
        excess = member.file_size - MAX_COMPRESSION_RATIO * member.compress_size
        if excess > 0 and member.file_size <= MAX_BYTES.get(_get_kind(parts[-1]), 0):
            student = (*parts[:-1], *parts[-1].split("_")[:-1][:1])  # its directory and name prefix
            totals[student] += excess
            requests.append((totals[student], excess, member))
    refused = set()
    for _total, excess, member in sorted(requests, key=lambda request: request[0]):
        if excess > budget.excess_bytes:
            refused.add(member)
        else:
            budget.excess_bytes -= excess
    return refused


def _read_zip(file: IO[bytes], depth: int, budget: _Budget | None) -> list[Entry]:
    """Read a zip inside `depth` - 1 others. Without a `budget`, it may be the whole class's."""
    if depth > MAX_ZIP_DEPTH:
        raise UnusableFileError(
            "too-deep", Message("zips are nested more than {limit} deep", limit=MAX_ZIP_DEPTH)
        )
    try:
        archive = zipfile.ZipFile(file)
    except Exception:
        raise UnusableFileError("damaged-zip", Message("the zip is damaged")) from None
    members = _list_members(archive)
    if budget:
        if len(members) > budget.file_count:
            raise UnusableFileError(
                "too-many-files",
                Message("it holds more than {limit:,} files", limit=MAX_FILE_COUNT),
            )
        budget.file_count -= len(members)
    refused = _allocate_budget(members, budget or _Budget(MAX_EXCESS_BYTES, MAX_FILE_COUNT))
    is_wrapper = sum(bool(_get_kind(parts[-1])) for parts, _member in members) == 1

    directories: dict[tuple[str, ...], list[Entry]] = {(): []}
    for (*parents, name), member in members:
        path: tuple[str, ...] = ()
        for part in parents[:MAX_DIRECTORY_DEPTH]:
            if (*path, part) not in directories:
                directories[path].append(Entry(part, directories.setdefault((*path, part), [])))
            path = (*path, part)
        if name:
            # Each zip in the class's zip has its own budget.
            inner = budget or (None if is_wrapper else _Budget(MAX_EXCESS_BYTES, MAX_FILE_COUNT))
            load = partial(_read_member, archive, member, member in refused)
            directories[path].append(_read_file(name, member.file_size, load, depth, inner))
    return directories[()]


def _decode_path_names(paths: Sequence[Path]) -> list[str]:
    """Linux's unzip writes a Windows zip's names to disk undecoded."""
    if any(re.search("[\udc80-\udcff]", path.name) for path in paths):
        return decode_names([os.fsencode(path.name) for path in paths])
    return [unicodedata.normalize("NFC", path.name) for path in paths]


def _read_path(
    path: Path, name: str, is_excluded: Callable[[Path], bool], ancestors: Collection[Path]
) -> Entry:
    try:
        if not path.is_dir():
            size = path.stat().st_size
            return (
                _read_file(name, size, path.read_bytes, 0, None) if path.is_file() else Entry(name)
            )
        real_path = path.resolve()
        if real_path in ancestors or len(ancestors) > MAX_DIRECTORY_DEPTH:  # a symlink cycle
            return Entry(name, [])
        paths = [
            x for x in sorted(path.iterdir()) if not _is_ignored(x.name) and not is_excluded(x)
        ]
        children = zip(paths, _decode_path_names(paths), strict=True)
        return Entry(name, [_read_path(*x, is_excluded, [*ancestors, real_path]) for x in children])
    except OSError as error:
        return Entry(name, error=_describe_os_error(error))


def read_tree(path: Path, is_excluded: Callable[[Path], bool] = lambda _path: False) -> Entry:
    """Return the tree at `path`. Raise UnusableFileError if it cannot be opened at all."""
    (name,) = _decode_path_names([path])
    if path.is_file() and _get_kind(name) == "zip":
        with path.open("rb") as file:
            return Entry(name, _read_zip(file, 1, None), "zip")
    top = _read_path(path, name, is_excluded, [])
    if top.error and not top.kind:
        raise UnusableFileError(top.error.code, top.error)
    if top.entries is None and top.kind != "notebook":
        raise UnusableFileError(
            "unsupported", Message("it is not a directory, a zip or a notebook, so unpack it first")
        )
    return top

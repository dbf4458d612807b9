"""Atomic writes and locks for a workspace, whose writers may be killed or run concurrently."""

import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

from filelock import FileLock

INTERNAL_DIRECTORY = ".layerbook"  # holds the locks and the version histories
UPLOAD_DIRECTORY = "uploads"  # beside a notebook; the upload button saves into it
TEMPORARY_PREFIX = ".copying-"


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`. An interruption leaves the previous file intact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=TEMPORARY_PREFIX) as directory:
        temporary_path = Path(directory) / "draft"
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)


def find_free_path(
    path: Path,
    infix: str,
    *,
    first_infix: str = "",
    is_reusable: Callable[[Path], bool] = lambda _path: False,
) -> Path:
    """Return the first candidate that does not exist, or for which `is_reusable` is true.

    The candidates are `path`, and then `path` with `first_infix`, `infix` + "2", `infix` + "3" and
    so on before its suffix.
    """
    infixes = chain(["", first_infix], (f"{infix}{number}" for number in count(2)))
    candidates = (path.with_name(path.stem + text + path.suffix) for text in infixes)
    return next(p for p in candidates if not os.path.lexists(p) or is_reusable(p))


def copy_damaged_file(path: Path) -> Path:
    """Copy the file at `path` to a name that contains its checksum, and return the copy's path."""
    content = path.read_bytes()
    copy_path = path.with_suffix(f".damaged-{zlib.crc32(content):08x}{path.suffix}")
    write_atomically(copy_path, content)
    return copy_path


def add_gitignore(directory: Path) -> None:
    """Make git ignore `directory`. On Binder and JupyterHub, the workspace is in a git clone."""
    if not (directory / ".gitignore").exists():
        write_atomically(directory / ".gitignore", b"*\n")


@contextmanager
def acquire_lock(directory: Path, name: str, timeout_seconds: float = 60) -> Iterator[None]:
    """Hold the interprocess lock `name` of `directory`. Raise OSError after `timeout_seconds`."""
    (directory / INTERNAL_DIRECTORY).mkdir(parents=True, exist_ok=True)
    with FileLock(directory / INTERNAL_DIRECTORY / f"{name}.lock", timeout=timeout_seconds):
        add_gitignore(directory / INTERNAL_DIRECTORY)
        yield

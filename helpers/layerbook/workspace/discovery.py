"""Finds the workspace, which contains en/ and zh/, from a kernel's or script's directory."""

import builtins
import os
from functools import cache
from os.path import isfile
from pathlib import Path

from layerbook import course
from layerbook.i18n import LANGUAGES
from layerbook.workspace.version_history import VERSIONS_FILE_NAME

_TEACHER_FILE_NAME = "teacher_items.py"


def is_kernel() -> bool:
    """Return whether this process runs IPython."""
    return hasattr(builtins, "__IPYTHON__")


def get_notebook_path() -> Path | None:
    """Return the notebook that a Jupyter server started this kernel for, or None, as in nbval."""
    if not (name := os.environ.get("JPY_SESSION_NAME")) or not is_kernel():
        return None
    return Path(name) if os.path.isabs(name) else Path.cwd() / Path(name).name


def get_working_directory() -> Path:
    """Return the notebook's directory, even after `os.chdir`, or else the current directory."""
    notebook = get_notebook_path()
    return (notebook.parent if notebook else Path.cwd()).resolve()


def _has_lessons(directory: Path) -> bool:
    names = (f"{code}/{lesson.name}.ipynb" for code in LANGUAGES for lesson in course.LESSONS)
    return any(isfile(directory / name) for name in names)


def _find_cli_workspace(path: Path) -> Path | None:
    """Return the directory at or above `path` that the `layerbook` command created, if any."""
    return next((p for p in (path, *path.parents) if isfile(p / VERSIONS_FILE_NAME)), None)


def find_workspace(path: Path) -> Path | None:
    """Return the workspace of `path`, which may be a clone's notebooks/ or a homework directory."""
    candidates = (p for parent in (path, *path.parents) for p in (parent, parent / "notebooks"))
    return (
        _find_cli_workspace(path)
        or next(filter(_has_lessons, candidates), None)
        or (path if isfile(path / _TEACHER_FILE_NAME) else None)
    )


@cache
def _find_workspace_cached(directory: Path, is_in_jupyter: bool) -> Path | None:
    return find_workspace(directory) if is_in_jupyter else _find_cli_workspace(directory)


def find_current_workspace() -> Path | None:
    """Return this process's workspace. A clone counts only in Jupyter, since tests run in one."""
    try:
        return _find_workspace_cached(get_working_directory(), get_notebook_path() is not None)
    except OSError:  # the working directory was deleted
        return None

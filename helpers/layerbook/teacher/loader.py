"""Finds and executes a teacher's items file. Its errors are stored as messages, not raised."""

import linecache
import os
import random
import re
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path

import numpy as np
import torch

from layerbook.grading.isolation import suppress_output, use_torch_defaults
from layerbook.grading.task import Task
from layerbook.i18n import LANGUAGES, _
from layerbook.interactive.question import Question
from layerbook.teacher.builders import InvalidItemError

FILE_NAME = "teacher_items.py"
FILE_ERROR_KEY = ""


@dataclass
class TeacherItems:
    path: Path | None = None
    reserved_names: Collection[str] = ()  # the names of built-in items
    tasks: dict[str, Task] = field(default_factory=dict)
    questions: dict[str, Question] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # by item name, or FILE_ERROR_KEY


_loading_items: ContextVar[TeacherItems | None] = ContextVar("loading", default=None)


def find_items_file(directory: Path) -> Path | None:
    """Return the items file in `directory`, or in its parent if it is en/ or zh/, or None."""
    directories = [directory, directory.parent] if directory.name in LANGUAGES else [directory]
    return next(filter(os.path.isfile, (parent / FILE_NAME for parent in directories)), None)


def contains_registration(path: Path, name: str) -> bool:
    """Return whether the source at `path` appears to register `name`, without executing it."""
    with suppress(OSError):
        pattern = rf"add_(exercise|question)\(\s*(\w+\s*=\s*)?['\"]?{name}\b"
        return bool(re.search(pattern.encode(), path.read_bytes()))
    return False


def load_items(path: Path, reserved_names: frozenset[str]) -> TeacherItems:
    """Return the items at `path`, rejecting `reserved_names`. The file reruns only if changed."""
    if partial_items := _loading_items.get():  # the file looks up one of its own items
        return partial_items
    try:
        return _execute_file(path, path.read_bytes(), reserved_names)
    except OSError as error:
        message = _("{path} cannot be read: {error}", path=path, error=error.strerror)
        return TeacherItems(path, errors={FILE_ERROR_KEY: message})


@lru_cache(maxsize=1)
def _execute_file(path: Path, content: bytes, reserved_names: frozenset[str]) -> TeacherItems:
    try:
        source = decode_source(content)
    except (SyntaxError, UnicodeError):
        return TeacherItems(path, errors={FILE_ERROR_KEY: _("Save {path} as UTF-8.", path=path)})
    # Cache the executed source, which solutions and advice read even if the file changes later.
    linecache.cache[str(path)] = (0, None, re.findall(".*\n", source + "\n"), str(path))
    items = TeacherItems(path, reserved_names)
    token = _loading_items.set(items)
    try:
        with use_torch_defaults(), suppress_output():
            # Fixed seeds give the student and the grader the same random inputs.
            random.seed(0)
            np.random.seed(0)
            torch.default_generator.manual_seed(0)
            exec(compile(source, path, "exec"), {"__name__": path.stem, "__file__": str(path)})
    except (Exception, SystemExit) as error:
        message = f"{_format_location(path, error)} {_format_error(error)}"
        return TeacherItems(path, errors={FILE_ERROR_KEY: message})
    finally:
        _loading_items.reset(token)
    return items


def register_item(name: str, build_item: Callable[[], Task | Question]) -> None:
    """Add `build_item()` as `name` to the file being loaded. An error affects only this item."""
    if not (items := _loading_items.get()):
        message = _(
            "This call belongs in {file}, next to the notebook. Do not run or import that file: "
            "`layerbook.exercise` and `layerbook.question` read it."
        )
        raise RuntimeError(message.format(file=FILE_NAME))
    try:
        if name in items.reserved_names:
            message = _(
                "A built-in item has this name and takes precedence. Rename yours. "
                "Built-in names never begin with `my_`."
            )
            raise InvalidItemError(message)
        if items.tasks.pop(name, None) or items.questions.pop(name, None) or name in items.errors:
            raise InvalidItemError(_("Two items have this name. Rename one."))
        with use_torch_defaults():
            item = build_item()
    except Exception as error:
        heading = _("`{name}` cannot be used.", name=name)
        location = _format_location(items.path, error)
        items.errors[name] = f"{location} {heading} {_format_error(error)}"
        return
    if isinstance(item, Task):
        items.tasks[name] = item
    else:
        item.name, items.questions[name] = name, item


def _format_location(path: Path | None, error: BaseException) -> str:
    """Return `path` and the number of its innermost line in the traceback of `error`."""
    frames = traceback.extract_stack()
    frames += traceback.extract_tb((error.__cause__ or error).__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines.append(error.lineno)
    return _("{path}, line {line}:", path=path, line=lines[-1]) if lines else f"{path}:"


def _format_error(error: BaseException) -> str:
    if isinstance(error, InvalidItemError):
        return f"{error} {_format_error(error.__cause__)}" if error.__cause__ else str(error)
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"

"""Gives a job what a notebook's kernel has: `__main__`, `display`, magics and nearby modules."""

import argparse
import builtins
import importlib
import linecache
import os
import random
import re
import runpy
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn
from unittest.mock import patch

import IPython.core.display_functions
import IPython.display
import numpy as np
import torch

from layerbook.homework.execution.environment import create_scratch_directories
from layerbook.homework.execution.job import Job

_WRITEFILE_PARSER = argparse.ArgumentParser(exit_on_error=False)
_WRITEFILE_PARSER.add_argument("-a", "--append", action="store_true")
_WRITEFILE_PARSER.add_argument("path")


class InputRequested(BaseException):
    """Not an Exception, which the checker would report as the answer's mistake."""


def _request_input(*_prompt: object) -> NoReturn:
    raise InputRequested


def _display(*_objects: object, display_id: Any = None, **_options: object) -> Any:
    return IPython.display.DisplayHandle() if display_id else None


def _write_file(path: Path, content: bytes, scratch_directory: Path, mode: str = "wb") -> None:
    if not path.resolve().is_relative_to(scratch_directory.resolve()):
        raise PermissionError(f"{path} is outside the scratch directory")
    path.parent.mkdir(parents=True, exist_ok=True)  # a `!mkdir` line does not run
    with path.open(mode) as file:
        file.write(content)


class _Shell:
    """What `get_ipython()` returns. Only `%run`, `%env` and `%%writefile` have an effect."""

    def __init__(self, namespace: dict[str, Any], scratch_directory: Path) -> None:
        self._namespace, self._scratch_directory = namespace, scratch_directory

    def run_line_magic(self, magic: str, line: str) -> None:
        """Run `%magic line`."""
        if magic == "run":
            script = next(word for word in shlex.split(line) if not word.startswith("-"))
            path = str(Path(script).with_suffix(".py"))
            self._namespace.update(runpy.run_path(path, self._namespace, "__main__"))
        elif magic in ("env", "set_env") and (match := re.fullmatch(r"(\w+)[= ] *(.*)", line)):
            os.environ[match[1]] = match[2]

    def run_cell_magic(self, magic: str, line: str, body: str) -> None:
        """Run `%%magic line` on `body`."""
        if magic in ("writefile", "file"):
            options = _WRITEFILE_PARSER.parse_args(shlex.split(line.replace("\\", "/")))
            path, mode = Path(options.path).expanduser(), "ab" if options.append else "wb"
            _write_file(path, body.encode(), self._scratch_directory, mode)
            importlib.invalidate_caches()

    def __getattr__(self, _name: str) -> Callable[..., None]:
        return lambda *_arguments, **_keywords: None


def _unload_modules(scratch_directory: Path, earlier_names: set[str]) -> None:
    for name in sys.modules.keys() - earlier_names:
        attributes = getattr(sys.modules[name], "__dict__", {})
        paths = [attributes.get("__file__"), *getattr(attributes.get("__path__"), "_path", ())]
        if any(Path(path).resolve().is_relative_to(scratch_directory) for path in paths if path):
            del sys.modules[name]


@contextmanager
def emulate_notebook(job: Job, scratch_directory: Path) -> Iterator[dict[str, Any]]:
    """Yield a notebook namespace for `job` in `scratch_directory`, and undo the setup on exit."""
    scratch_directory = scratch_directory.resolve()
    main = ModuleType("__main__")  # pickle and dataclasses look a class up in its module
    namespace = vars(main)
    namespace["get_ipython"] = lambda: _Shell(namespace, scratch_directory)
    # Modules may lie up to two directories above the notebook.
    working_directory = scratch_directory / "files" / "lessons" / "notebook"
    working_directory.mkdir(parents=True)
    for relative_path, content in job.modules.items():
        # A kernel imports the standard library's module, not a file of the same name.
        if Path(relative_path).parts[0].removesuffix(".py") not in sys.stdlib_module_names:
            with suppress(OSError, ValueError):
                _write_file(working_directory / relative_path, content, scratch_directory)
    for name, source in job.sources.items():  # advice quotes and edits the student's own lines
        linecache.cache[name] = (0, None, re.findall(".*\n", source + "\n"), name)
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    variables = create_scratch_directories(scratch_directory)
    replacements = (
        (builtins, {"input": _request_input, "breakpoint": _request_input, "display": _display}),
        (IPython.display, {"display": _display}),
        (IPython.core.display_functions, {"display": _display}),
        (sys, {"path": [str(working_directory), *sys.path]}),
        (tempfile, {"tempdir": variables["TMPDIR"]}),
    )
    with ExitStack() as stack:
        stack.callback(_unload_modules, scratch_directory, set(sys.modules))
        stack.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        sys.modules["__main__"] = main
        stack.enter_context(patch.dict(os.environ, variables))
        stack.enter_context(chdir(working_directory))
        for module, attributes in replacements:
            stack.enter_context(patch.multiple(module, create=True, **attributes))
        yield namespace

"""Finds Python interpreters that layerbook supports. Python 3.6 must be able to run this module."""

import glob
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

Version = Tuple[int, ...]

_PROBE_TIMEOUT_SECONDS = 20
_PROBE = "import json, sys; print(json.dumps([sys.version_info[:2], sys._base_executable]))"
_EXECUTABLE_NAME = re.compile(r"python(3(\.\d+)?)?(\.exe)?")


class Interpreter(NamedTuple):
    version: Version
    path: str  # outside any virtual environment


def parse_version(text: str) -> Version:
    """Return the leading numbers of `text`: (2, 16, 0) for "2.16.0+cpu"."""
    match = re.match(r"\d+(\.\d+)*", text)
    return tuple(map(int, match.group().split("."))) if match else ()


def format_version(version: Version) -> str:
    """Return `version` with dots between its numbers."""
    return ".".join(map(str, version))


def read_minimum_version(root: Path) -> Version:
    """Return the lower bound of `requires-python` in the pyproject.toml of `root`."""
    pyproject = (root / "pyproject.toml").read_text(encoding="utf-8")
    return parse_version(pyproject.partition('requires-python = ">=')[2])


def read_tested_version(root: Path) -> Version:
    """Return the version in the .python-version of `root`."""
    return parse_version((root / ".python-version").read_text(encoding="utf-8"))


def get_venv_python(venv_directory: Path) -> Path:
    """Return the path of the interpreter in `venv_directory`."""
    return venv_directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def probe_interpreter(command: Sequence[str]) -> Optional[Interpreter]:
    """Return the interpreter that `command` starts, or None if it does not start one."""
    try:
        output = subprocess.check_output(
            [*command, "-I", "-c", _PROBE],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
        version, path = json.loads(output)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return Interpreter(tuple(version), path)


def find_interpreters(root: Path) -> List[Interpreter]:
    """Return one interpreter from PATH for each Python version that the project in `root` accepts.

    The tested version comes first, and the others follow from newest to oldest.
    """
    minimum, tested = read_minimum_version(root), read_tested_version(root)
    commands = [["py", "-3"]] if os.name == "nt" else []
    for directory in filter(None, os.get_exec_path()):
        for path in sorted(map(Path, glob.glob(os.path.join(glob.escape(directory), "python*")))):
            is_too_old = (3, 0) <= parse_version(path.name[len("python") :]) < minimum
            if _EXECUTABLE_NAME.fullmatch(path.name) and not is_too_old:
                commands.append([str(path)])
    by_version: Dict[Version, Interpreter] = {}
    for interpreter in map(probe_interpreter, commands):
        if interpreter and interpreter.version >= minimum:
            by_version.setdefault(interpreter.version, interpreter)
    return sorted(by_version.values(), key=lambda x: (x.version == tested, x.version), reverse=True)

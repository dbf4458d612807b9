"""Decides whether .venv is current, and updates or rebuilds it without losing one that works."""

import errno
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tools.install import interpreters
from tools.install.interpreters import Interpreter, format_version
from tools.install.messages import InstallError, print_message
from tools.install.packages import install_packages
from tools.install.pip_client import Pip
from tools.install.platform_checks import check_platform

_STATE_FILE = "layerbook-install.json"
_INCOMPLETE_MARKER = "layerbook-unfinished"
# The second marks a .venv of an earlier release, whose jupyterlab-deck clashes with its fork.
_REBUILD_MARKERS = (_INCOMPLETE_MARKER, "layerbook-installed")
_IMPORT_CHECK = "import torch, jupyterlab, layerbook"
# After these errors, another version of Python may succeed.
_INTERPRETER_ERRORS = (
    "venv_failed",
    "package_unavailable",
    "package_conflict",
    "package_build_failed",
)
_MIN_FREE_BYTES = 50 * 10**6  # an empty virtual environment needs less


@contextmanager
def lock_install(root: Path) -> Iterator[None]:
    """Exclude other installs in `root`. The lock ends with the process, however that ends."""
    with (root / ".venv.lock").open("w") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InstallError("locked") from None
        except OSError:
            pass  # some network file systems have no locks
        yield


class Environment:
    """The virtual environment of the clone at `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.directory = (root / ".venv").resolve()  # it may be a link to another disk
        self.python = interpreters.get_venv_python(self.directory)

    def ensure_installed(self, extras: list[str]) -> None:
        """Install the project with `extras`, unless that is done. Raise InstallError on failure."""
        if not self._is_current(extras):
            try:
                if errors := list(check_platform(self.root)):
                    for error in errors[:-1]:
                        print(error, file=sys.stderr)
                    raise errors[-1]
                with lock_install(self.root):
                    install = self._update if self._can_update() else self._rebuild
                    install(extras)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise InstallError("disk_full", directory=self.directory.parent) from error
                raise InstallError("file_error", detail=error) from error
        if not self.read_state()["is_pinned"]:
            print_message("unpinned")

    def can_start(self) -> bool:
        """Return whether the installed packages can run the course, even if they are outdated."""
        return self._has_supported_python() and self._run_python("-c", _IMPORT_CHECK, quiet=True)

    def read_state(self) -> dict[str, Any]:
        """Return what the last successful install recorded, or {} if there is no record."""
        try:
            return json.loads((self.directory / _STATE_FILE).read_bytes())
        except (OSError, ValueError):
            return {}

    def _run_python(self, *arguments: str, quiet: bool = False) -> bool:
        command: list[str | Path] = [self.python, "-I", *arguments]
        return subprocess.run(command, capture_output=quiet).returncode == 0

    def _get_python_version(self) -> interpreters.Version:
        interpreter = interpreters.probe_interpreter([str(self.python)])
        return interpreter.version if interpreter else ()

    def _has_supported_python(self) -> bool:
        return self._get_python_version() >= interpreters.read_minimum_version(self.root)

    def _compute_digest(self) -> str:
        """Hash what an install depends on: its Python, and its input files with their paths."""
        # A system upgrade can change the version of Python that .venv links to.
        digest = hashlib.sha256(format_version(self._get_python_version()).encode())
        frontend = (self.root / "helpers/layerbook/frontend").rglob("*")  # copied even if editable
        project_files = [self.root / "pyproject.toml", self.root / "constraints.txt"]
        for path in [*project_files, *sorted(frontend)]:
            if path.is_file():
                digest.update(os.fsencode(path) + path.read_bytes())
        return digest.hexdigest()

    def _needs_rebuild(self) -> bool:
        return any((self.directory / name).exists() for name in _REBUILD_MARKERS)

    def _is_current(self, extras: list[str]) -> bool:
        state = self.read_state()
        return (
            set(extras) <= set(state.get("extras", ()))
            and state.get("digest") == self._compute_digest()
            and not self._needs_rebuild()
        )

    def _can_update(self) -> bool:
        return (
            not self._needs_rebuild()
            and self._has_supported_python()
            and self._run_python("-m", "pip", "--version", quiet=True)
        )

    def _update(self, extras: list[str]) -> None:
        """Install into the existing environment. Mark it for a rebuild if pip stops half way."""
        pip = Pip(self.directory, self.root)
        marker = self.directory / _INCOMPLETE_MARKER
        marker.touch()
        try:
            is_pinned = install_packages(pip, extras)
        except BaseException:
            if not pip.has_partial_install:
                marker.unlink()
            raise
        if not self._run_python("-c", _IMPORT_CHECK):
            is_windows = platform.system() == "Windows"
            raise InstallError("import_failed_on_windows" if is_windows else "import_failed")
        state = {"digest": self._compute_digest(), "extras": extras, "is_pinned": is_pinned}
        (self.directory / _STATE_FILE).write_text(json.dumps(state), encoding="utf-8")
        marker.unlink()

    def _create(self, interpreter: Interpreter, extras: list[str]) -> None:
        print_message("step_venv", version=format_version(interpreter.version))
        self._delete()
        self.directory.mkdir()
        (self.directory / _INCOMPLETE_MARKER).touch()
        if subprocess.run([interpreter.path, "-I", "-m", "venv", self.directory]).returncode:
            if shutil.disk_usage(self.directory).free < _MIN_FREE_BYTES:
                raise InstallError("disk_full", directory=self.directory.parent)
            raise InstallError("venv_failed", version=format_version(interpreter.version))
        self._update(extras)

    def _create_with_any_python(self, extras: list[str]) -> None:
        """Try the running Python, and then each other version on PATH, while that can help."""
        interpreter = Interpreter(sys.version_info[:2], vars(sys)["_base_executable"])
        tried_versions = set()
        while True:
            try:
                return self._create(interpreter, extras)
            except InstallError as error:
                tried_versions.add(interpreter.version)
                if error.code not in _INTERPRETER_ERRORS:
                    raise
                candidates = interpreters.find_interpreters(self.root)
                if not (untried := [x for x in candidates if x.version not in tried_versions]):
                    raise
                print(error, file=sys.stderr)
                interpreter = untried[0]

    def _delete(self) -> None:
        if self.directory.exists():
            shutil.rmtree(self.directory)

    def _rebuild(self, extras: list[str]) -> None:
        """Create a new environment. Keep the previous one until then, and restore it on failure."""
        backup = self.directory.with_name(f"{self.directory.name}.previous")
        if self.directory.exists():
            names = {path.name for path in self.directory.iterdir()}
            if names and not names & {"pyvenv.cfg", _INCOMPLETE_MARKER}:
                raise InstallError("not_a_venv", directory=self.directory)
            print_message("rebuilding")
            # A killed rebuild leaves both a backup and an incomplete environment.
            if not (backup.exists() and (self.directory / _INCOMPLETE_MARKER).exists()):
                shutil.rmtree(backup, ignore_errors=True)
                self.directory.rename(backup)
        try:
            self._create_with_any_python(extras)
        except BaseException:
            self._delete()
            if backup.exists():
                backup.rename(self.directory)
            raise
        shutil.rmtree(backup, ignore_errors=True)

"""Runs pip in a virtual environment, and turns a failure into an error that names its cause."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.install.interpreters import get_venv_python
from tools.install.messages import InstallError

_DISK_FULL = re.compile(r"\[Errno (28|122)\]|\[WinError 112\]")  # 122 is an exceeded quota
_NO_DISTRIBUTION = re.compile(r"No matching distribution found for (([\w.-]+)\S*)")
_WRONG_PYTHON = re.compile(r"Package '([\w.-]+)' requires a different Python")
_CONFLICT = re.compile(r"Cannot install (.+) because these package versions have conflicting")
_FILE_GONE = re.compile(r"HTTP error (?:403|404|410) while getting \S*/([^/\s#]+)")
_BUILD_FAILED = re.compile(
    r"(?:Failed building wheel for|Failed to build|generating package metadata\.)"
    r"\W++(?!file:)([\w.-]+)"  # the project itself has a file: URL
)
_DOWNLOAD_FAILED = re.compile(
    r"^.*(HTTP error \d+|Max retries exceeded|ReadTimeoutError|ProtocolError|SSLError"
    r"|incomplete-download|connection-\w+|Connection\w*Error).*$",
    re.MULTILINE,
)
# An index answers 404 for a package that it does not have, which is no network failure.
_INDEX_UNREACHABLE = re.compile(r"Could not fetch URL (\S+): (?!404 )(.*) - skipping")


class Pip:
    """The pip of `venv_directory`, run in the project's `root`."""

    def __init__(self, venv_directory: Path, root: Path) -> None:
        self.venv_directory, self.root = venv_directory, root
        python = get_venv_python(venv_directory)
        self._command: list[str | Path] = [python, "-I", "-X", "utf8", "-m", "pip"]
        self.has_partial_install = False  # whether a failed or interrupted install changed files

    def _query_index(
        self, package: str, *options: str, timeout_seconds: float | None = None
    ) -> str:
        command = [*self._command, "index", "versions", "--no-input"]
        try:
            return subprocess.run(
                [*command, "--retries=1", *options, package],
                cwd=self.root,
                env=os.environ | {"PIP_QUIET": "0"},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout_seconds,
            ).stdout
        except subprocess.TimeoutExpired:
            return ""

    def list_versions(
        self, package: str, *options: str, timeout_seconds: float | None = None
    ) -> list[str]:
        """Return the versions of `package` for this Python, newest first; none after a timeout."""
        output = self._query_index(package, *options, timeout_seconds=timeout_seconds)
        listing = output.partition("Available versions: ")[2].partition("\n")[0]
        return listing.replace(",", " ").split()

    def install(self, *arguments: str) -> None:
        """Run `pip install` with `arguments`, and raise InstallError if it fails."""
        times_before = self._get_modification_times()
        try:
            self._run_install(*arguments)
        except BaseException:
            self.has_partial_install |= self._get_modification_times() != times_before
            raise

    def _get_modification_times(self) -> list[int]:
        pattern = "Lib/site-packages" if os.name == "nt" else "lib/python*/site-packages"
        return [path.stat().st_mtime_ns for path in sorted(self.venv_directory.glob(pattern))]

    def _run_install(self, *arguments: str) -> None:
        command = [*self._command, "install", "--no-user"]
        error_lines = []
        # Many systems keep /tmp in memory, where the downloads do not fit.
        with (
            tempfile.TemporaryDirectory(dir=self.venv_directory) as download_directory,
            subprocess.Popen(
                [*command, *arguments],
                cwd=self.root,
                env={"TMPDIR": download_directory} | os.environ,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
            ) as process,
        ):
            for line in process.stderr or ():
                print(line, end="", file=sys.stderr, flush=True)
                error_lines.append(line)
        if process.returncode:
            raise self._classify_failure("".join(error_lines), process.returncode)

    def _classify_failure(self, output: str, exit_status: int) -> InstallError:
        if _DISK_FULL.search(output):
            return InstallError("disk_full", directory=self.venv_directory.parent)
        if missing := _NO_DISTRIBUTION.search(output):
            # pip reports an unreachable index as a missing package, except in its verbose output.
            if failure := _INDEX_UNREACHABLE.search(self._query_index(missing[2], "-vv")):
                return InstallError("network", detail=f"{failure[1]}: {failure[2]}")
            return InstallError("package_unavailable", package=missing[1])
        for code, pattern in [
            ("package_conflict", _CONFLICT),
            ("package_unavailable", _WRONG_PYTHON),
            ("package_unavailable", _FILE_GONE),
            ("package_build_failed", _BUILD_FAILED),
        ]:
            if match := pattern.search(output):
                return InstallError(code, package=match[1])
        without_retries = re.sub(r".*WARNING.*", "", output)
        if failure := _DOWNLOAD_FAILED.search(without_retries):
            return InstallError("network", detail=failure[0].strip())
        return InstallError("pip_failed", exit_status=exit_status)

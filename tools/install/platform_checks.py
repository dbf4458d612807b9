"""Checks what torch's wheels require of the system, before anything is downloaded."""

import ctypes
import importlib
import platform
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from tools.install.interpreters import format_version, parse_version
from tools.install.messages import InstallError

MINIMUM_MACOS, MINIMUM_GLIBC = 14, (2, 28)
MAX_WINDOWS_ROOT_LENGTH = 97  # 260 characters, less the longest path of a file in .venv
_VISUAL_CPP_LIBRARIES = ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll")


def _has_long_paths() -> bool:
    winreg = importlib.import_module("winreg")
    try:
        with winreg.OpenKey(
            winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\FileSystem"
        ) as key:
            return winreg.QueryValueEx(key, "LongPathsEnabled")[0] == 1
    except OSError:
        return False


def _find_missing_library() -> str | None:
    for name in _VISUAL_CPP_LIBRARIES:
        try:
            ctypes.CDLL(name)
        except OSError:
            return name
    return None


def _check_windows(root: Path) -> Iterator[InstallError]:
    build = sysconfig.get_platform()  # platform.machine() returns ARM64 under an x64 Python too
    if build in ("win-arm64", "win32"):
        yield InstallError("windows_arm" if build == "win-arm64" else "windows_32_bit")
    elif library := _find_missing_library():
        yield InstallError("runtime_missing", library=library)
    if len(str(root)) > MAX_WINDOWS_ROOT_LENGTH and not _has_long_paths():
        yield InstallError("path_too_long", length=len(str(root)), limit=MAX_WINDOWS_ROOT_LENGTH)


def check_platform(root: Path) -> Iterator[InstallError]:
    """Yield an error for each requirement that this system or the clone at `root` does not meet."""
    if platform.system() == "Windows":
        yield from _check_windows(root)
    elif platform.system() == "Darwin":
        release = platform.mac_ver()[0]
        if platform.machine() == "x86_64":
            yield InstallError("intel_mac")
        elif (11,) <= parse_version(release) < (MINIMUM_MACOS,):  # "10.16" can mean any later one
            yield InstallError("macos_too_old", minimum=MINIMUM_MACOS, actual=release)
    else:
        library, release = platform.libc_ver()
        if library == "glibc" and parse_version(release) < MINIMUM_GLIBC:
            minimum = format_version(MINIMUM_GLIBC)
            yield InstallError("glibc_too_old", minimum=minimum, actual=release)

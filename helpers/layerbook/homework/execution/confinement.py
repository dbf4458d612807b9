"""Confines a forked job on Linux: its files with Landlock, and its network with seccomp."""

import errno
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from layerbook.i18n import PACKAGE_DIRECTORY

_SYSTEM_PATHS = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib"),
    *("/usr/share", "/nix/store", "/etc/ld.so.cache", "/etc/localtime", "/etc/fonts"),
    *("/dev/urandom", "/dev/zero", "/sys/devices/system/cpu"),
    *("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat"),
)
# io_uring can open a socket too. Landlock restricts truncate only from Linux 6.2.
_DENIED_SYSCALLS = ("socket", "io_uring_setup", "truncate")
# Landlock does not restrict changes to a file's metadata. These succeed without effect, because
# shutil.copy makes such calls in the scratch directory.
_IGNORED_SYSCALLS = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "fchownat", "lchown"),
    *("utime", "utimes", "utimensat", "futimesat"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)


@dataclass(frozen=True)
class Protection:
    confines_files: bool = False
    blocks_network: bool = False


def find_readable_paths(private_paths: Sequence[Path]) -> list[Path]:
    """Return the paths of the system and of Python, except parents of `private_paths`."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    python_paths = [x / name for x in prefixes for name in ("bin", "lib", "share", "pyvenv.cfg")]
    # PYTHONPATH may name the teacher's home, or the directory of the submissions.
    private = [path.resolve() for path in private_paths]
    import_paths = [Path(entry).resolve() for entry in sys.path]
    public = [path for path in import_paths if not any(x.is_relative_to(path) for x in private)]
    paths = (*map(Path, _SYSTEM_PATHS), *python_paths, *public, PACKAGE_DIRECTORY)
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def confine_files(readable_paths: Sequence[Path], scratch_directory: Path) -> None:
    """Allow only `readable_paths` and `scratch_directory`."""
    # On recent kernels, the ruleset also denies TCP, and signals to other processes.
    from py_landlock import AccessFs, Landlock

    ruleset = Landlock(strict=False)
    for path in readable_paths:
        access = AccessFs.READ_FILE | AccessFs.EXECUTE
        ruleset.add_path_rule(path, access=access | AccessFs.READ_DIR if path.is_dir() else access)
    device_access = AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
    ruleset.add_path_rule(os.devnull, access=device_access)
    ruleset.add_path_rule(scratch_directory, access=~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK))
    ruleset.apply()


def block_network() -> None:
    """Deny this process every kind of socket, and changes to files' metadata."""
    import pyseccomp

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for error_number, syscalls in ((errno.EACCES, _DENIED_SYSCALLS), (0, _IGNORED_SYSCALLS)):
        for syscall in syscalls:
            # An older libseccomp does not know the newest system calls.
            if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, syscall) != -1:
                rules.add_rule(pyseccomp.ERRNO(error_number), syscall)
    rules.load()


def limit_file_size(max_bytes: int) -> None:
    """Limit each file that this process writes to `max_bytes`."""
    assert sys.platform != "win32"
    import resource

    with suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def preload_libraries() -> None:
    """Load the libraries before the first fork, since each runs ldconfig to find its C library."""
    with suppress(Exception):  # the worker's probe then reports the mechanism as unavailable
        import_module("py_landlock").get_abi_version()
    with suppress(Exception):
        import_module("pyseccomp")

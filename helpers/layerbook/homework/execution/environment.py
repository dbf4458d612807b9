"""The environment variables that students' code gets, on every system."""

import os
import site
from pathlib import Path

# What Python and torch need in order to start.
_ALLOWED_VARIABLES = (
    *("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ"),
    *("PYTHONHOME", "PYTHONNOUSERSITE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
)
_FIXED_VARIABLES = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    **dict.fromkeys(("USER", "USERNAME", "LOGNAME"), "student"),
    "CUDA_VISIBLE_DEVICES": "",  # with a GPU, autograd starts threads that a fork would lack
    "HF_HUB_OFFLINE": "1",  # or each answer that uses lesson 17's weights would download them
    "MPLBACKEND": "agg",
    "PYTHONUTF8": "1",  # or a student's print("✓") could raise on Windows
}


def create_scratch_directories(scratch_directory: Path) -> dict[str, str]:
    """Create a home and a temporary directory in `scratch_directory`. Return their variables."""
    home, temporary = scratch_directory / "home", scratch_directory / "tmp"
    home.mkdir()
    temporary.mkdir()
    return {
        **dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(home)),
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary)),
    }


def build_worker_environment(scratch_directory: Path) -> dict[str, str]:
    """Return the environment of a worker whose home is in `scratch_directory`."""
    variables = {name: os.environ[name] for name in _ALLOWED_VARIABLES if name in os.environ}
    # A job has another home and working directory, but must find the same packages.
    variables["PYTHONUSERBASE"] = site.getuserbase()
    if python_path := os.environ.get("PYTHONPATH"):
        absolute_paths = map(os.path.abspath, python_path.split(os.pathsep))
        variables["PYTHONPATH"] = os.pathsep.join(absolute_paths)
    return variables | _FIXED_VARIABLES | create_scratch_directories(scratch_directory)

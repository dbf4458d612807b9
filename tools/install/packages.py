"""Chooses what pip installs: the pinned versions or the allowed ones, and the build of torch."""

import platform
import re
import shutil
from collections.abc import Callable
from functools import cache

from tools.install.interpreters import parse_version
from tools.install.messages import InstallError, print_message
from tools.install.pip_client import Pip

PYTORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
CPU_INDEX_TIMEOUT_SECONDS = 12
# An install of the CUDA build holds its downloads and the installed files at the same time.
CUDA_DOWNLOAD_GB, CUDA_INSTALLED_GB = 3, 7

type VersionFilter = Callable[[str], bool]


@cache
def _list_torch_versions(pip: Pip, index_url: str | None) -> list[str]:
    if index_url is None:
        return pip.list_versions("torch")
    options = [f"--index-url={index_url}", "--timeout=4"]
    return pip.list_versions("torch", *options, timeout_seconds=CPU_INDEX_TIMEOUT_SECONDS)


def _make_torch_filter(pip: Pip, is_pinned: bool) -> VersionFilter:
    text = (pip.root / ("constraints.txt" if is_pinned else "pyproject.toml")).read_text("utf-8")
    bound = parse_version(re.split(r"\btorch[=>]=", text)[1])
    if is_pinned:
        return lambda version: parse_version(version) == bound
    return lambda version: parse_version(version) >= bound


def _install_cpu_torch(pip: Pip, is_acceptable: VersionFilter) -> bool:
    """Install a CPU build from pip's sources or else PyTorch's index. Return whether it worked."""
    for index_url in (None, PYTORCH_CPU_INDEX):
        versions = filter(is_acceptable, _list_torch_versions(pip, index_url))
        if version := next((x for x in versions if x.endswith("+cpu")), None):
            print_message("torch_from_pytorch" if index_url else "torch_cpu", version=version)
            options = [f"--index-url={index_url}"] if index_url else []
            try:
                pip.install("--no-deps", *options, f"torch=={version}")
                return True
            except InstallError as error:
                if error.code == "disk_full" or pip.has_partial_install:
                    raise
    return False


def prepare_torch(pip: Pip, is_pinned: bool) -> list[str]:
    """On Linux, install torch's CPU build, or check the disk space for the CUDA build.

    Return additional options for the `pip install` that follows.
    """
    is_acceptable = _make_torch_filter(pip, is_pinned)
    installed = pip.venv_directory.glob("lib/python*/site-packages/torch-*.dist-info")
    if any(is_acceptable(path.name.removeprefix("torch-")) for path in installed):
        return []
    print_message("step_torch")
    if _install_cpu_torch(pip, is_acceptable):
        return []
    if not any(map(is_acceptable, _list_torch_versions(pip, None))):
        return []  # pip will fail, and its error gives the cause
    free_gb = shutil.disk_usage(pip.venv_directory).free / 10**9
    required_gb = CUDA_DOWNLOAD_GB + CUDA_INSTALLED_GB
    print_message("torch_cuda", download_gb=CUDA_DOWNLOAD_GB, installed_gb=CUDA_INSTALLED_GB)
    if free_gb < required_gb:
        directory = pip.venv_directory.parent
        raise InstallError("disk_low", directory=directory, required=required_gb, free=free_gb)
    # pip's cache would hold a second copy of the downloads.
    return ["--no-cache-dir"] if free_gb < required_gb + CUDA_DOWNLOAD_GB else []


def _install_project(pip: Pip, extras: list[str], is_pinned: bool) -> None:
    options = prepare_torch(pip, is_pinned) if platform.system() == "Linux" else []
    if is_pinned:  # a pin that has no wheel fails at once, and is not compiled
        options += ["--constraint=constraints.txt", "--only-binary=:all:"]
    print_message("step_packages")
    # With torch named, pip notices that it is missing before it compiles any other package.
    pip.install(*options, "--prefer-binary", "torch", "--editable", f".[{','.join(extras)}]")


def install_packages(pip: Pip, extras: list[str]) -> bool:
    """Install the project with `extras`, and return whether it got the pinned versions."""
    try:
        _install_project(pip, extras, is_pinned=True)
        return True
    except InstallError as error:
        if error.code == "disk_full" or pip.has_partial_install:
            raise
    print_message("trying_unpinned")
    _install_project(pip, extras, is_pinned=False)
    return False

import os
import shutil
import venv
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.install.fake_project import Clone, Index
from tools.install import interpreters, packages


@pytest.fixture
def index(monkeypatch):
    """pip's only configured source. Like PyPI, it has no CPU build of torch."""
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    with closing(Index()) as server:
        for version in ("2.16.0", "2.17.0"):
            server.add("torch", version)
        for version in ("4.7", "4.8"):
            server.add("jupyterlab", version)
        server.add("pytest", "9")
        settings = {"CONFIG_FILE": os.devnull, "INDEX_URL": server.url, "RETRIES": "0"}
        settings |= {"DISABLE_PIP_VERSION_CHECK": "1", "NO_CACHE_DIR": "1"}
        for name, value in settings.items():
            monkeypatch.setenv(f"PIP_{name}", value)
        yield server


@pytest.fixture
def pytorch_index(monkeypatch):
    """A mock of PyTorch's package index, initially empty."""
    with closing(Index()) as server:
        monkeypatch.setattr(packages, "PYTORCH_CPU_INDEX", server.url)
        yield server


@pytest.fixture
def disk(monkeypatch):
    usage = SimpleNamespace(free=100 * 10**9)
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: usage)
    return usage


@pytest.fixture
def other_interpreters(monkeypatch):
    """The list that `find_interpreters` returns in this process."""
    mock_interpreters = []
    monkeypatch.setattr(interpreters, "find_interpreters", lambda _root: mock_interpreters)
    return mock_interpreters


@pytest.fixture(scope="session")
def empty_venv(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    venv.create(directory, with_pip=True, symlinks=True)
    return directory


@pytest.fixture
def clone(tmp_path, empty_venv, index, pytorch_index, disk, other_interpreters):
    """A project whose .venv holds only pip. The .venv is copied, since creating one is slow."""
    project = Clone(tmp_path / "a clone 课程")
    shutil.copytree(empty_venv, project.directory, symlinks=True)
    return project

"""Fast tests of the Binder setup. tools/deployment_tests/binder.py has the end-to-end test."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime

import pytest
import torch
from traitlets.config import Config
from traitlets.utils.importstring import import_item

from layerbook.cli.binder import MemoryLimitedKernelManager, get_max_kernels
from tools.build.sources import NOTEBOOKS

ROOT = NOTEBOOKS.parent
TIMEOUT_SECONDS = 120
MAX_KERNELS = 4
pytestmark = pytest.mark.slow


class BinderSession:
    """Opens lessons as JupyterLab's sessions do, with a real kernel for each."""

    def __init__(self, directory):
        # Over TCP, another test may take a port between its choice and the kernel's start.
        config = Config(KernelManager={"transport": "tcp" if os.name == "nt" else "ipc"})
        self.manager = MemoryLimitedKernelManager(
            root_dir=directory, connection_dir=directory, config=config
        )
        self.manager.max_kernels = MAX_KERNELS
        self.kernel_ids, self.clients = {}, {}

    async def open_notebook(self, name):
        environment = os.environ | {"JPY_SESSION_NAME": f"/home/jovyan/notebooks/{name}.ipynb"}
        self.kernel_ids[name] = await self.manager.start_kernel(env=environment)

    def list_running(self):
        return {name for name, kernel_id in self.kernel_ids.items() if kernel_id in self.manager}

    def get_kernel(self, name):
        return self.manager.get_kernel(self.kernel_ids[name])

    async def get_client(self, name):
        if name not in self.clients:
            self.clients[name] = self.get_kernel(name).client()
            self.clients[name].start_channels()
            await self.clients[name].wait_for_ready(TIMEOUT_SECONDS)
        return self.clients[name]

    async def run_code(self, name, code):
        """Run `code` in the kernel `name`, and return its printed output."""
        messages, client = [], await self.get_client(name)
        start = datetime.now(UTC)
        reply = await client.execute_interactive(
            code, output_hook=messages.append, timeout=TIMEOUT_SECONDS
        )
        assert reply["content"]["status"] == "ok", reply
        await self.wait_for_state(name, "idle", since=start)
        return "".join(m["content"]["text"] for m in messages if m["msg_type"] == "stream")

    async def wait_for_state(self, name, state, since):
        """Wait until the manager, which lags behind the client, sees `state` after `since`."""
        kernel = self.get_kernel(name)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while kernel.execution_state != state or kernel.last_activity < since:
                await asyncio.sleep(0.02)


@pytest.fixture
def run_scenario():
    async def run_with_session(scenario):
        session = BinderSession(directory)
        try:
            await scenario(session)
        finally:
            for client in session.clients.values():
                client.stop_channels()
            await session.manager.shutdown_all(now=True)

    with tempfile.TemporaryDirectory() as directory:  # tmp_path is too long for a socket's name
        yield lambda scenario: asyncio.run(run_with_session(scenario))


async def start_max_kernels(session):
    """Start `MAX_KERNELS` kernels, and run code in them in the order 0, 1, 2..."""
    for name in range(MAX_KERNELS):
        await session.open_notebook(name)
    for name in range(MAX_KERNELS):
        await session.run_code(name, "pass")


def test_least_recently_used_kernel_is_evicted_and_reported_once(run_scenario):
    async def scenario(session):
        await start_max_kernels(session)
        await session.run_code(0, "value = 42")
        process = session.get_kernel(1).provisioner.process
        await session.open_notebook("en")
        assert session.list_running() == {*range(MAX_KERNELS), "en"} - {1}
        assert process.poll() is not None
        assert await session.run_code(0, "print(value)") == "42\n"

        await session.open_notebook("zh")
        for language, stopped in [("en", 1), ("zh", 2)]:
            setup = f"import layerbook; layerbook.setup({language!r})"
            notice = await session.run_code(language, setup)
            assert f"{stopped}.ipynb" in notice
            assert bool(re.search("[\u4e00-\u9fff]", notice)) == (language == "zh")
            assert notice.count(".ipynb") == 1 and "jovyan" not in notice
            assert await session.run_code(language, setup) == ""

    run_scenario(scenario)


def test_lesson_17_counts_as_two_kernels(run_scenario):
    async def scenario(session):
        for name in ("14", "15", "16"):
            await session.open_notebook(name)
        await session.open_notebook("17_gpt")
        assert len(session.list_running()) == 3 and "17_gpt" in session.list_running()
        await session.run_code("17_gpt", "pass")
        await session.open_notebook("17_gpt-Copy1")
        assert session.list_running() == {"17_gpt", "17_gpt-Copy1"}

    run_scenario(scenario)


def test_busy_kernel_is_not_evicted(run_scenario):
    async def scenario(session):
        await start_max_kernels(session)
        start = datetime.now(UTC)
        (await session.get_client(0)).execute("import time; time.sleep(600)")
        await session.wait_for_state(0, "busy", since=start)
        for name in range(1, MAX_KERNELS):
            await session.run_code(name, "pass")
        assert session.get_kernel(0).last_activity < session.get_kernel(1).last_activity
        await session.open_notebook("new")
        assert session.list_running() == {*range(MAX_KERNELS), "new"} - {1}

    run_scenario(scenario)


def test_concurrent_starts_respect_the_limit_and_keep_the_current_kernel(run_scenario):
    async def scenario(session):
        await session.open_notebook("current")
        await session.run_code("current", "value = 42")
        await asyncio.gather(*map(session.open_notebook, range(MAX_KERNELS + 2)))
        running = session.list_running()
        assert len(running) == len(session.manager) == MAX_KERNELS
        assert await session.run_code("current", "print(value)") == "42\n"
        await session.manager.start_kernel(
            kernel_id=session.kernel_ids["current"]
        )  # already running
        assert session.list_running() == running

    run_scenario(scenario)


def test_cuda_build_has_a_lower_kernel_limit(tmp_path, monkeypatch):
    assert get_max_kernels() == (2 if torch.version.cuda and sys.platform == "linux" else 4)
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch")
    assert MemoryLimitedKernelManager().max_kernels == 4
    (tmp_path / "torch/lib/libtorch_cuda.so").touch()
    assert MemoryLimitedKernelManager().max_kernels == 2


@pytest.mark.parametrize("on_binder", [True, False])
def test_post_build_limits_the_kernels_on_binder_only(tmp_path, on_binder):
    fake_python = tmp_path / "python"  # so that nothing is installed
    fake_python.write_text("#!/bin/sh\n")
    fake_python.chmod(0o755)
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    environment |= {"REPO_DIR": str(tmp_path)} if on_binder else {}
    subprocess.run(["bash", "postBuild"], cwd=ROOT, env=environment, check=True)
    file = tmp_path / ".jupyter/jupyter_server_config.json"
    assert file.exists() == on_binder
    if on_binder:
        name = json.loads(file.read_text())["ServerApp"]["kernel_manager_class"]
        assert import_item(name) is MemoryLimitedKernelManager


def test_repo2docker_uses_the_python_version_environment_and_post_build(tmp_path):
    # A copy, since repo2docker refuses the links in .venv.
    shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".venv*", "build"))
    command = [sys.executable, "-m", "repo2docker", "--no-build"]
    command += ["--user-id", "1000", "--user-name", "jovyan", tmp_path / "clone"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    dockerfile = result.stdout
    assert "environment-2epy-2d3-2e14-" in dockerfile  # environment.py-3.14-, escaped
    steps = ["ENV REPO_DIR=", '--file "environment.yml"', "RUN ./postBuild"]
    indices = [dockerfile.index(step) for step in steps]
    assert indices == sorted(indices)
    assert dockerfile[: indices[-1]].rpartition("\nUSER ")[2].startswith("${NB_USER}")

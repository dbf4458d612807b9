"""Tests the setup in teaching/en/class-server.md, with a real JupyterHub on 127.0.0.1.

python -m tools.deployment_tests.hub SCRATCH

Needs Linux, npm, Chromium, the network and 10 GB of disk. It tests the last commit. SCRATCH keeps
the environment for the next run, the hub's log and the students' directories. Students are hub
accounts with a random password, and their servers all run as the current user.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import nbformat
import psutil
from playwright.sync_api import Browser, expect

from tools.browser import jupyterlab
from tools.browser.jupyterlab import TIMEOUT_MS, Notebook, find_free_port, run_server
from tools.deployment_tests import harness
from tools.deployment_tests.harness import get_cells, monitor_memory, open_tab
from tools.install.packages import prepare_torch
from tools.install.pip_client import Pip

STUDENTS = {"student1": "en", "student2": "en", "student3": "zh", "student4": "zh"}
LESSON, HEAVY_LESSON = "01_linear.ipynb", "13_capstone.ipynb"
STUB, PLACEHOLDER, ANSWER = "def linear_forward(", "return ...", "return x @ weight.T + bias"
NEW_PROSE, NEW_CODE, NEW_CELL = "Read this by Monday.", "# a new comment", "print(6 * 7)"
CONFLICTING_COMMENT = "# the teacher's hint"
_CHECK_MARK = "✓"


@dataclass
class Hub:
    address: str
    password: str
    pid: int
    scratch: Path

    @property
    def repository(self) -> str:
        """The simulated public URL, which each student's git redirects to the teacher's clone."""
        return f"{self.address}/teacher/layerbook"

    def get_pull_link(self, language: str) -> str:
        """Return the nbgitpuller link to the lessons in `language`."""
        command = [f"{self.scratch}/env/bin/layerbook", "links", self.repository]
        output = subprocess.check_output([*command, "--hub", self.address], text=True)
        return re.findall(rf"nbgitpuller: (\S+%2F{language}%2F\S+)", output)[0]

    def get_server_pid(self, student: str) -> int:
        """Return the process id of the single-user server of `student`."""
        children = psutil.Process(self.pid).children()
        return next(c.pid for c in children if c.environ().get("JUPYTERHUB_USER") == student)


def install_hub(scratch: Path) -> None:
    """Clone the last commit into `scratch`, and install it with JupyterHub and its proxy."""
    shutil.rmtree(scratch / "class", ignore_errors=True)
    teacher = scratch / "class/teacher"
    harness.clone_repository(teacher)
    subprocess.run([sys.executable, "-m", "venv", scratch / "env"], check=True)
    pip = [f"{scratch}/env/bin/pip", "install", "-q", "-c", "constraints.txt"]
    prepare_torch(Pip(scratch / "env", teacher), is_pinned=True)
    subprocess.run([*pip, ".[slides,gpt]", "jupyterhub", "nbgitpuller"], cwd=teacher, check=True)
    npm = ["npm", "install", "--no-audit", "--no-fund", "--prefix", str(scratch / "proxy")]
    subprocess.run([*npm, "configurable-http-proxy"], check=True)


@contextmanager
def run_hub(scratch: Path) -> Iterator[Hub]:
    """Run the JupyterHub that is installed in `scratch`, and yield it when it is ready."""
    directory, port, password = scratch / "class", find_free_port(), secrets.token_hex(16)
    address = f"http://127.0.0.1:{port}"
    for student in STUDENTS:
        jupyterlab.disable_update_checks(directory / student / ".jupyter")
        redirect = f'[url "{(directory / "teacher").as_uri()}"]\n'
        redirect += f"insteadOf = {address}/teacher/layerbook\n"
        (directory / student / ".gitconfig").write_text(redirect, encoding="utf-8")
    configuration = {
        "JupyterHub": {
            "bind_url": address,
            "hub_bind_url": f"http://127.0.0.1:{find_free_port()}",
            "authenticator_class": "shared-password",
            "spawner_class": "simple",
        },
        "ConfigurableHTTPProxy": {"api_url": f"http://127.0.0.1:{find_free_port()}"},
        "Authenticator": {"allowed_users": list(STUDENTS)},
        "SharedPasswordAuthenticator": {"user_password": password},
        "SimpleLocalProcessSpawner": {"home_dir_template": f"{directory}/{{username}}"},
        "Spawner": {
            "ip": "127.0.0.1",
            "http_timeout": TIMEOUT_MS // 1000,
            "args": ["--allow-root", "--LabApp.expose_app_in_browser=True"],
        },
    }
    (directory / "hub.json").touch(mode=0o600)
    (directory / "hub.json").write_text(json.dumps(configuration), encoding="utf-8")
    path = f"{scratch}/env/bin:{scratch}/proxy/node_modules/.bin:{os.environ['PATH']}"
    command, log = [f"{scratch}/env/bin/jupyterhub", "-f", "hub.json"], directory / "hub.log"
    # The proxy listens on `port` before the hub is ready. The hub stops it and the user servers.
    with run_server(command, port, log, cwd=directory, env=os.environ | {"PATH": path}) as pid:
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while b"JupyterHub is now running" not in log.read_bytes():
            if time.monotonic() > deadline:
                raise TimeoutError(f"JupyterHub was not ready after {TIMEOUT_MS} ms. See {log}.")
            time.sleep(0.2)
        yield Hub(address, password, pid, scratch)


def _get_lesson_path(student: str, lesson: str) -> str:
    return f"layerbook/notebooks/{STUDENTS[student]}/{lesson}"


def _wait_for_lab(notebook: Notebook) -> None:
    notebook.page.wait_for_url("**/lab/**")
    notebook.wait_until_ready()


def log_in(browser: Browser, hub: Hub, student: str) -> Notebook:
    """Log `student` in to `hub` in a new page of `browser`, and return the opened notebook."""
    page = jupyterlab.create_page(browser)
    page.goto(hub.get_pull_link(STUDENTS[student]))
    page.fill("[name=username]", student)
    page.fill("[name=password]", hub.password)
    page.click("[type=submit]")
    _wait_for_lab(notebook := Notebook(page))
    return notebook


def _close_tabs(notebook: Notebook) -> None:
    """Save `notebook` and close all tabs. The kernels keep running."""
    notebook.run_command("docmanager:save")
    notebook.run_command("application:close-all")
    expect(notebook.page.locator(".jp-Launcher")).to_be_visible(timeout=TIMEOUT_MS)


def _stop_kernels(notebooks: dict[str, Notebook]) -> None:
    for notebook in notebooks.values():
        _close_tabs(notebook)
        notebook.page.evaluate("() => window.jupyterapp.serviceManager.sessions.shutdownAll()")


def run_concurrently(hub: Hub, notebooks: dict[str, Notebook], lesson: str) -> None:
    """Run `lesson` in all `notebooks` concurrently, and print the time and the memory of `hub`."""
    for student, notebook in notebooks.items():
        open_tab(notebook, _get_lesson_path(student, lesson))
        notebook.wait_until_ready()
    with ExitStack() as stack:
        total = stack.enter_context(monitor_memory(hub.pid))
        peaks = {x: stack.enter_context(monitor_memory(hub.get_server_pid(x))) for x in notebooks}
        start = time.monotonic()
        for notebook in notebooks.values():
            harness.start_run_all(notebook)
        for notebook in notebooks.values():
            harness.wait_for_run_all(notebook)
        print(f"{lesson}, all at once: {time.monotonic() - start:.0f} s")
    for name, memory in (peaks | {"all, with the hub and its proxy": total}).items():
        print(f"  {name}: {memory}", flush=True)


def _find_stub(notebook: Notebook) -> tuple[int, dict]:
    (match,) = [(i, cell) for i, cell in enumerate(get_cells(notebook)) if STUB in cell["source"]]
    return match


def submit_answer(notebook: Notebook, student: str) -> None:
    """Type the answer of `student` into the first exercise of `notebook`, and run the cell."""
    page, (index, cell) = notebook.page, _find_stub(notebook)
    page.evaluate(
        """async ([index, start, length]) => {
             const lesson = window.jupyterapp.shell.currentWidget.content
             lesson.activeCellIndex = index
             await lesson.scrollToItem(index, 'center')
             await lesson.activeCell.ready
             const editor = lesson.activeCell.editor
             editor.focus()
             editor.setSelection({start: editor.getPositionAt(start),
                                  end: editor.getPositionAt(start + length)})
           }""",
        [index, cell["source"].index(PLACEHOLDER), len(PLACEHOLDER)],
    )
    page.keyboard.type(f"{ANSWER}  # {student}")
    page.keyboard.press("Control+Enter")
    output = page.locator(".jp-mod-active .jp-OutputArea")
    expect(output).to_contain_text(_CHECK_MARK, timeout=TIMEOUT_MS)


def publish_update(teacher: Path) -> None:
    """Commit changes to prose, code, the cell list and the answer line in the clone `teacher`."""
    for language in set(STUDENTS.values()):
        lesson_path = teacher / "notebooks" / language / LESSON
        lesson = nbformat.read(lesson_path, as_version=4)
        lesson.cells[0].source += f"\n\n{NEW_PROSE}"
        code = next(cell for cell in lesson.cells if cell.get("outputs"))
        code.source = f"{NEW_CODE}\n{code.source}"
        (stub,) = [cell for cell in lesson.cells if STUB in cell.source]
        stub.source = stub.source.replace(PLACEHOLDER, f"{PLACEHOLDER}  {CONFLICTING_COMMENT}")
        lesson.cells.insert(3, nbformat.v4.new_code_cell(NEW_CELL))
        code_cells = (cell for cell in lesson.cells if cell.cell_type == "code")
        for count, cell in enumerate(code_cells, start=1):  # as running the lesson again would
            for part in (cell, *cell.outputs):
                if "execution_count" in part:
                    part.execution_count = count
        nbformat.write(lesson, lesson_path)
    harness.run_git(teacher, "commit", "-qam", "Update a lesson")


def check_pulled_lesson(hub: Hub, student: str, notebook: Notebook) -> list[str]:
    """Pull the update from `hub` into the `notebook` of `student`. Return the merge failures."""
    notebook.page.goto(hub.get_pull_link(STUDENTS[student]))
    _wait_for_lab(notebook)
    file = hub.scratch / "class" / student / _get_lesson_path(student, LESSON)
    nbformat.validate(json.loads(file.read_bytes()))
    open_tab(notebook, _get_lesson_path(student, LESSON))
    notebook.wait_until_ready()
    text = "\n".join(cell["source"] for cell in get_cells(notebook))
    required = [f"{ANSWER}  # {student}", STUB, NEW_PROSE, NEW_CODE, NEW_CELL]
    expected_counts = dict.fromkeys(required, 1) | {CONFLICTING_COMMENT: 0}
    failures = [
        f"{student} has {snippet!r} {text.count(snippet)} times, not {count}"
        for snippet, count in expected_counts.items()
        if text.count(snippet) != count
    ]
    harness.run_all_cells(notebook)
    if _CHECK_MARK not in json.dumps(_find_stub(notebook)[1]["outputs"], ensure_ascii=False):
        failures.append(f"{student}'s answer is no longer graded as correct")
    return failures


def simulate_class(browser: Browser, hub: Hub) -> list[str]:
    """Simulate a class on `hub` in `browser`, including a lesson update. Return the failures."""
    (idle := harness.MemoryPeaks()).sample(hub.pid)
    print(f"The hub and its proxy: {idle}", flush=True)
    notebooks = {student: log_in(browser, hub, student) for student in STUDENTS}
    _stop_kernels(notebooks)
    run_concurrently(hub, notebooks, HEAVY_LESSON)
    _stop_kernels(notebooks)
    run_concurrently(hub, notebooks, LESSON)
    failures = [x for notebook in notebooks.values() for x in harness.check_presentation(notebook)]
    for student, notebook in notebooks.items():
        submit_answer(notebook, student)
        _close_tabs(notebook)
    run_concurrently(hub, notebooks, HEAVY_LESSON)
    _stop_kernels(notebooks)
    publish_update(hub.scratch / "class/teacher")
    return failures + [x for item in notebooks.items() for x in check_pulled_lesson(hub, *item)]


def main() -> int:
    """Run the deployment test, and return the exit status."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scratch", type=Path)
    options = harness.parse_options(parser, "npm")
    harness.require_browser()
    scratch = harness.prepare_scratch(options.scratch)
    install_hub(scratch)
    with run_hub(scratch) as hub, jupyterlab.launch_browser() as browser:
        failures = simulate_class(browser, hub)
    return harness.report_failures(failures, "Passed. All answers were kept and updates merged.")


if __name__ == "__main__":
    sys.exit(main())

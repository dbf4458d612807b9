"""Simulates Binder without Docker: builds the conda environment, then runs every lesson.

python -m tools.deployment_tests.binder SCRATCH [--lang zh]

Needs Linux, micromamba, Chromium, the network and 4 GB of disk. It tests the last commit.
SCRATCH keeps the environment for the next run, the logs and the screenshots. Under root,
subprocesses run as the user `nobody`, which must have access to SCRATCH.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import expect

from layerbook.cli.binder import MAX_KERNELS_CPU_BUILD, count_kernel_slots
from layerbook.i18n import LANGUAGES
from tools.browser import jupyterlab
from tools.browser.jupyterlab import TIMEOUT_MS, Lab, Notebook
from tools.build.sources import NOTEBOOKS
from tools.deployment_tests import harness
from tools.deployment_tests.harness import BINDER_MEMORY_BYTES, CURRENT_WIDGET, get_cells, open_tab

_SETUP_CALL, _WIDGET_MIME_TYPE = "layerbook.setup(", "application/vnd.jupyter.widget-view+json"


def _get_user_options(scratch: Path) -> dict[str, Any]:
    """Return subprocess options for the Binder user, whose home directory is the repository."""
    home = scratch / "home"
    excluded = ("JUPYTER", "XDG_", "CONDA_", "MAMBA_", "PYTHONPATH")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(excluded)}
    overrides = dict(HOME=str(home), REPO_DIR=str(home), PATH=f"{scratch}/env/bin:{os.defpath}")
    options: dict[str, Any] = {"cwd": home, "env": inherited | overrides}
    if os.geteuid() == 0:
        import pwd  # not at module level, so that Windows reaches the usage message

        nobody = pwd.getpwnam("nobody")
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    return options


def build_environment(scratch: Path) -> None:
    """Extract the last commit into `scratch`, create its conda environment and run postBuild."""
    user_options, home = _get_user_options(scratch), scratch / "home"
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    jupyterlab.disable_update_checks(home / ".jupyter")
    if "user" in user_options:
        for path in (scratch, home, *home.rglob("*")):
            os.chown(path, user_options["user"], user_options["group"])
    commit = subprocess.check_output(["git", "archive", "HEAD"], cwd=NOTEBOOKS.parent)
    subprocess.run(["tar", "-x"], input=commit, check=True, **user_options)
    micromamba = str(shutil.which("micromamba"))  # it is not on the Binder user's PATH
    action = "install" if (scratch / "env/bin/python").exists() else "create"
    conda = [micromamba, action, "-qy", "-r", f"{scratch}/mamba", "-p", f"{scratch}/env"]
    conda += ["-f", "environment.yml", "--override-channels", "-c", "conda-forge"]
    subprocess.run(conda, check=True, **user_options)
    subprocess.run(["./postBuild"], check=True, **user_options)


@contextmanager
def run_binder_server(scratch: Path) -> Iterator[Lab]:
    """Run JupyterLab from `scratch` with only postBuild's kernel settings, and a browser."""
    command, home = [f"{scratch}/env/bin/jupyter-lab"], scratch / "home"
    server = jupyterlab.run_jupyter(command, home / "server.log", **_get_user_options(scratch))
    with server as (address, token, pid), jupyterlab.launch_browser() as browser:
        yield Lab(browser, address, token, home, home / ".jupyter", pid)


def _find_cell(notebook: Notebook, text: str) -> int:
    return next(index for index, cell in enumerate(get_cells(notebook)) if text in str(cell))


def _run_and_read_notice(notebook: Notebook) -> str:
    harness.run_all_cells(notebook)
    setup = get_cells(notebook)[_find_cell(notebook, _SETUP_CALL)]
    return "".join(output["text"] for output in setup["outputs"] if output.get("name") == "stderr")


def _scroll_to_cell(notebook: Notebook, text: str) -> None:
    index = _find_cell(notebook, text)
    notebook.page.evaluate(f"() => {CURRENT_WIDGET}.content.scrollToItem({index}, 'center')")
    notebook.page.wait_for_timeout(1000)


def simulate_visit(lab: Lab, language: str) -> list[str]:
    """Run all `language` lessons in tabs, reopen the first and reload. Return the failures."""
    directory, failures = f"notebooks/{language}", []
    lessons = sorted(path.name for path in (lab.root_directory / directory).glob("*.ipynb"))
    notebook, edit = lab.open(f"{directory}/{lessons[0]}"), "\n\nA visitor's note."
    page, output_directory = notebook.page, lab.root_directory.parent
    first_cell = f"{CURRENT_WIDGET}.model.cells.get(0).sharedModel"
    page.evaluate(f"edit => {{ {first_cell}.source += edit }}", edit)
    running: list[str] = []
    for index, lesson in enumerate(lessons):
        running, evicted = [*running, lesson], []
        while sum(map(count_kernel_slots, running)) > MAX_KERNELS_CPU_BUILD:
            evicted.append(running.pop(0))
        open_tab(notebook, f"{directory}/{lesson}")
        notice = _run_and_read_notice(notebook)
        print(f"{lesson}: {notice.strip() or 'no notice'}", flush=True)
        if [name for name in lessons if name in notice] != evicted:
            failures.append(f"{lesson} has the wrong notice")
        if index == 1:
            failures += harness.check_presentation(notebook)
        if index == MAX_KERNELS_CPU_BUILD:
            _scroll_to_cell(notebook, _SETUP_CALL)
            expect(page.get_by_text(notice.strip())).to_be_in_viewport()
            page.screenshot(path=output_directory / f"notice-{language}.png")

    open_tab(notebook, f"{directory}/{lessons[0]}")
    _scroll_to_cell(notebook, _WIDGET_MIME_TYPE)
    page.screenshot(path=output_directory / f"stopped-{language}.png")
    notebook.run_command("docmanager:save")  # as the notice advises
    notebook.run_command("application:close")
    expect(page.get_by_role("tab", name=lessons[0])).to_have_count(0, timeout=TIMEOUT_MS)
    page.wait_for_timeout(1000)  # if reopened immediately, it can have no kernel
    open_tab(notebook, f"{directory}/{lessons[0]}")
    print(f"{lessons[0]}, again: {_run_and_read_notice(notebook).strip()}")
    _scroll_to_cell(notebook, _WIDGET_MIME_TYPE)
    expect(page.locator(".lb-live:visible").first).to_be_visible()
    page.screenshot(path=output_directory / f"reopened-{language}.png")
    if not get_cells(notebook)[0]["source"].endswith(edit):
        failures.append("the visitor's edit was lost")

    kernel_id = page.evaluate(f"() => {CURRENT_WIDGET}.sessionContext.session.kernel.id")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()  # starts a kernel for every tab whose kernel was stopped
    log, stopped_count = lab.root_directory / "server.log", len(lessons) - len(running)
    for _second in range(TIMEOUT_MS // 1000):
        if log.read_bytes().count(b"Kernel started") >= len(lessons) + 1 + stopped_count:
            break
        page.wait_for_timeout(1000)
    else:
        failures.append("reloading the page did not restart the stopped kernels")
    headers = {"Authorization": f"token {lab.token}"}
    response = page.request.get(f"{lab.address}/api/kernels", headers=headers)
    if kernel_id not in [kernel["id"] for kernel in response.json()]:
        failures.append("reloading the page stopped the active lesson's kernel")
    return failures


def main() -> int:
    """Run the deployment test, and return the exit status."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--lang", choices=LANGUAGES, default="en")
    options = harness.parse_options(parser, "micromamba")
    harness.require_browser()
    scratch = harness.prepare_scratch(options.scratch)
    build_environment(scratch)
    with run_binder_server(scratch) as lab, harness.monitor_memory(lab.server_pid) as memory:
        print(f"The server runs as {psutil.Process(lab.server_pid).username()}.", flush=True)
        failures = simulate_visit(lab, options.lang)
    limit_mib = BINDER_MEMORY_BYTES / harness.MIB
    print(f"Peak of the server and kernels: {memory}. PSS limit: {limit_mib:.0f}.")
    if memory.pss > BINDER_MEMORY_BYTES:  # a container counts a shared library once
        failures.append("the peak PSS exceeded 2 GB")
    return harness.report_failures(failures, f"Passed. Screenshots: {scratch}")


if __name__ == "__main__":
    sys.exit(main())

"""Shared code of the deployment tests: setup, memory monitoring and notebook actions."""

import argparse
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import psutil

from tools.browser.jupyterlab import MISSING_BROWSER_MESSAGE, TIMEOUT_MS, Notebook, find_browser
from tools.build.sources import NOTEBOOKS

MIB = 2**20
BINDER_MEMORY_BYTES = 2 * 10**9  # the stricter reading of Binder's "2 GB"
_MARKER_FILE = ".rehearsal"
CURRENT_WIDGET = "window.jupyterapp.shell.currentWidget"


@dataclass
class MemoryPeaks:
    """The peak memory in bytes, and peak kernel count, of a process and its descendants."""

    rss: int = 0  # counts a shared library once per process
    pss: int = 0  # divides a shared library among its processes
    uss: int = 0  # excludes shared libraries
    kernel_count: int = 0

    def sample(self, pid: int) -> None:
        """Update the peaks with the current usage of process `pid` and its descendants."""
        parent, sizes, kernel_count = psutil.Process(pid), [], 0
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                sizes.append(process.memory_full_info())
                kernel_count += "ipykernel_launcher" in process.cmdline()
        self.rss = max(self.rss, sum(size.rss for size in sizes))
        self.pss = max(self.pss, sum(size.pss for size in sizes))
        self.uss = max(self.uss, sum(size.uss for size in sizes))
        self.kernel_count = max(self.kernel_count, kernel_count)

    def __str__(self) -> str:
        sizes = {"RSS": self.rss, "PSS": self.pss, "USS": self.uss}
        text = ", ".join(f"{name} {size / MIB:.0f}" for name, size in sizes.items())
        return f"{text} MiB; kernels: {self.kernel_count}"


@contextmanager
def monitor_memory(pid: int) -> Iterator[MemoryPeaks]:
    """Yield the peak memory of process `pid`, which a thread samples until the block ends."""
    memory, stop_event = MemoryPeaks(), threading.Event()

    def poll_memory() -> None:
        while not stop_event.wait(0.25):
            memory.sample(pid)

    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield memory
    finally:
        stop_event.set()
        thread.join()
    memory.sample(pid)  # raises here any error that ended the thread


def prepare_scratch(scratch: Path) -> Path:
    """Create and return the directory `scratch`. Exit if it holds files of another program.

    The deployment tests delete files in it.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    if any(scratch.iterdir()) and not (scratch / _MARKER_FILE).exists():
        sys.exit(f"{scratch} is not empty. Choose a new directory.")
    (scratch / _MARKER_FILE).touch()
    return scratch.resolve()


def parse_options(parser: argparse.ArgumentParser, program: str) -> argparse.Namespace:
    """Parse the command line with `parser`. Exit unless this is Linux and `program` is on PATH."""
    options = parser.parse_intermixed_args()
    if sys.platform != "linux" or not shutil.which(program):
        sys.exit(parser.usage)
    return options


def require_browser() -> None:
    """Exit with instructions if Chromium is not installed."""
    if not find_browser():
        sys.exit(MISSING_BROWSER_MESSAGE)


def report_failures(failures: list[str], success_message: str) -> int:
    """Print `failures`, or `success_message` if there are none. Return the exit status."""
    print("\n".join(f"Failure: {failure}" for failure in failures) or success_message)
    return bool(failures)


def run_git(directory: Path, *arguments: str) -> None:
    """Run git with `arguments` in `directory`, as the user "teacher"."""
    identity = ["-c", "user.name=teacher", "-c", "user.email=teacher@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=directory, check=True)


def clone_repository(directory: Path) -> None:
    """Replace `directory` with a clone of the last commit, on the branch main."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    run_git(directory, "clone", "-q", str(NOTEBOOKS.parent), ".")
    run_git(directory, "checkout", "-qB", "main")


def get_cells(notebook: Notebook) -> list[dict[str, Any]]:
    """Return the JSON of the cells of `notebook`."""
    return notebook.page.evaluate(f"() => {CURRENT_WIDGET}.model.toJSON().cells")


def open_tab(notebook: Notebook, path: str) -> None:
    """Open `path` in a tab of the page of `notebook`, and activate that tab."""
    notebook.page.wait_for_function(  # retried, because a new launcher can take the focus
        f"""path => {{ window.jupyterapp.commands.execute('docmanager:open', {{path}})
                      return {CURRENT_WIDGET}?.context?.path === path }}""",
        arg=path,
        polling=1000,
    )


def start_run_all(notebook: Notebook) -> None:
    """Clear the outputs of `notebook` and start Run All, without waiting for it."""
    notebook.wait_until_ready()
    notebook.run_command("notebook:clear-all-cell-outputs")
    notebook.page.evaluate(
        """() => { window.finished = false
                   window.jupyterapp.commands.execute('notebook:run-all-cells')
                     .finally(() => { window.finished = true }) }"""
    )


def wait_for_run_all(notebook: Notebook) -> None:
    """Wait for Run All in `notebook`. Raise RuntimeError if a cell failed or did not run."""
    notebook.page.wait_for_function("() => window.finished", polling=250, timeout=5 * TIMEOUT_MS)
    for cell in get_cells(notebook):
        if cell["cell_type"] == "code" and cell["source"]:
            errors = [output for output in cell["outputs"] if output["output_type"] == "error"]
            if errors or not cell["execution_count"]:
                raise RuntimeError(f"This cell did not run:\n{cell['source']}\n{errors}")


def run_all_cells(notebook: Notebook) -> None:
    """Run all cells of `notebook`. Raise RuntimeError if a cell fails or does not run."""
    start_run_all(notebook)
    wait_for_run_all(notebook)


def check_presentation(notebook: Notebook) -> list[str]:
    """Check answer hiding and slide keys in the executed `notebook`. Return the failures."""
    page, active_index = notebook.page, f"{CURRENT_WIDGET}.content.activeCellIndex"
    failures = [] if page.locator(".lb-unfold:visible").count() else ["no answer is hidden"]
    page.evaluate(f"{active_index} = 0")
    notebook.run_command("deck:start")
    page.locator(".jp-deck-mod-onscreen h1").wait_for()
    slide_types = [cell["metadata"]["slideshow"]["slide_type"] for cell in get_cells(notebook)]
    visible_indices = [index for index, kind in enumerate(slide_types) if kind != "skip"]
    for index, key in zip(visible_indices[1:], cycle(["Space", "ArrowRight", "PageDown"])):
        for answer_button in page.locator(".jp-deck-mod-onscreen .lb-answer").all()[:1]:
            answer_button.click(position={"x": 10, "y": 10})
        page.keyboard.press(key)
        if page.evaluate(active_index) != index:
            failures.append(f"{key} did not advance to cell {index}")
            break
    page.keyboard.press("Escape")
    page.locator(".jp-Deck").wait_for(state="detached")
    return failures

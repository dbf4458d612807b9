"""Measures the time from `python3 run.py` to lesson 0's first output, with and without the install.

python -m tools.benchmarks.startup SCRATCH

It installs a clone of the last commit in SCRATCH. If SCRATCH already has one, it updates that
clone and measures only later starts.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from playwright.sync_api import Browser

from tools.browser import jupyterlab
from tools.deployment_tests.harness import CURRENT_WIDGET, prepare_scratch, start_run_all
from tools.install.interpreters import get_venv_python

ROUND_COUNT, MAX_RATIO = 5, 1.25
_ROOT = Path(__file__).parents[2]
_EXTENSIONS = [
    "layerbook",
    "jupyterlab-slideshow",
    "@deathbeds/jupyterlab-fonts",
    "@jupyter-widgets/jupyterlab-manager",
    "jupyterlab_pygments",
]
_HAS_FIRST_OUTPUT = f"""() => [...{CURRENT_WIDGET}.node.querySelectorAll('.jp-OutputArea-output')]
    .some(output => output.textContent.includes('torch.Size'))"""


def measure_first_output(browser: Browser, command: list[str], *, is_bare: bool = False) -> float:
    """Return the seconds from starting the server `command` to the first output of Run All."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        scratch = Path(temporary_directory)
        environment, log = jupyterlab.create_jupyter_environment(scratch), scratch / "server.log"
        if is_bare:
            jupyterlab.disable_extensions(scratch / "config", _EXTENSIONS)
        page, start = browser.new_page(), time.perf_counter()
        server = jupyterlab.run_jupyter([*command, "--allow-root"], log, environment)
        with server as (address, token, _pid), page:
            page.goto(f"{address}/?token={token}")
            start_run_all(jupyterlab.Notebook(page))  # clears the saved outputs first
            page.wait_for_function(_HAS_FIRST_OUTPUT, polling=50, timeout=120_000)
            return time.perf_counter() - start


def create_bare_command(scratch: Path) -> list[str]:
    """Write a notebook that only imports torch in `scratch`. Return a command that opens it."""
    (scratch / "bare").mkdir(exist_ok=True)
    cell = nbformat.v4.new_code_cell("import torch\ntorch.ones(1).shape")
    kernelspec = {"name": "python3", "display_name": "Python 3"}
    notebook = nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernelspec})
    nbformat.write(notebook, scratch / "bare/bare.ipynb")
    return [
        *(str(get_venv_python(scratch / "clone/.venv")), "-m", "jupyterlab"),
        f"--ServerApp.root_dir={scratch / 'bare'}",
        "--LabApp.default_url=/lab/tree/bare.ipynb",
    ]


def main(scratch: Path) -> int:
    """Install a clone in `scratch` and print the start times. Return 1 if MAX_RATIO is exceeded."""
    clone = scratch / "clone"
    is_first_run = not clone.exists()
    git = ["clone", "-q", str(_ROOT), str(clone)] if is_first_run else ["-C", str(clone), "pull"]
    subprocess.run(["git", *git], check=True)
    command = [sys.executable, str(clone / "run.py"), f"--dir={scratch / 'lessons'}"]
    start = time.perf_counter()
    subprocess.run([*command, "--no-launch"], check=True)
    install_seconds = time.perf_counter() - start

    bare_command, later_times, bare_times = create_bare_command(scratch), [], []
    with jupyterlab.launch_browser() as browser:
        first_seconds = install_seconds + measure_first_output(browser, command)
        for _round in range(ROUND_COUNT):
            bare_times.append(measure_first_output(browser, bare_command, is_bare=True))
            later_times.append(measure_first_output(browser, command))
    print("| Start | Seconds | Range |\n|---|--:|--:|")
    if is_first_run:
        print(f"| The first, with the install | {first_seconds:.0f} | |")
    for name, times in [("A later one", later_times), ("Bare JupyterLab", bare_times)]:
        print(f"| {name} | {statistics.median(times):.1f} | {min(times):.1f} to {max(times):.1f} |")
    ratio = statistics.median(later_times) / statistics.median(bare_times)
    print(f"A later start takes {ratio:.2f} times as long as the bare one. Limit: {MAX_RATIO}.")
    return ratio > MAX_RATIO


if __name__ == "__main__":
    sys.exit(main(prepare_scratch(Path(sys.argv[1]))) if len(sys.argv) == 2 else __doc__)

"""Runs each lesson in a simulated Colab: with its package versions, and without layerbook.

python -m tools.deployment_tests.colab SCRATCH [--lang zh] [01 06 ...]

Needs Linux, micromamba, the network and 3 GB of disk. A clone of the last commit serves as the
public repository. SCRATCH keeps the environment for the next run. Colab's frontend is not
simulated, so this tests that the cells run, but not how they are rendered.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from layerbook.i18n import LANGUAGES
from tools.deployment_tests import harness

# From pip-freeze.txt in github.com/googlecolab/backend-info.
COLAB_PYTHON = "3.13"
COLAB_VERSIONS = {
    "babel": "2.19.0",
    "chardet": "5.2.0",
    "contourpy": "1.4.0",
    "filelock": "4.6.1",
    "huggingface_hub": "1.33.0",
    "ipykernel": "6.17.1",
    "ipython": "7.34.0",
    "ipywidgets": "7.7.1",
    "jupyter_client": "7.4.9",
    "matplotlib": "3.10.0",
    "numpy": "2.4.6",
    "openpyxl": "3.1.5",
    "pillow": "13.0.0",
    "psutil": "5.9.5",
    "safetensors": "0.8.0",
    "scikit-learn": "1.6.1",
    "tokenizers": "0.23.3",
    "torch": "2.14.1",
    "traitlets": "5.7.1",
    "widgetsnbextension": "3.6.10",
}
REPOSITORY_URL = "https://git.example.invalid/teacher/layerbook"  # git redirects it to the clone
# An extra cell that tests the upgraded chardet, which no lesson's cells use.
_READ_UTF16_FILE = """
with open("own.csv", "w", encoding="utf-16") as file:
    file.write("text,label\\n" + "".join(f"a short review {n},{'ab'[n % 2]}\\n" for n in range(20)))
assert len(layerbook.data.read_labelled_text("own.csv")) == 20
"""


def _run_pip(scratch: Path, *arguments: str) -> str:
    return subprocess.check_output([scratch / "env/bin/python", "-m", "pip", *arguments], text=True)


def _list_packages(scratch: Path) -> set[str]:
    return set(_run_pip(scratch, "freeze").splitlines())


def build_runtime(scratch: Path) -> None:
    """Create Colab's environment and kernel in `scratch`, with conda-forge's small CPU torch."""
    if not (scratch / "env/bin/python").exists():
        conda = ["micromamba", "create", "-qy", "-p", f"{scratch}/env"]
        conda += ["--override-channels", "-c", "conda-forge", f"python={COLAB_PYTHON}", "pip"]
        subprocess.run([*conda, f"pytorch-cpu={COLAB_VERSIONS['torch']}"], check=True)
    if "layerbook" in _run_pip(scratch, "freeze"):
        _run_pip(scratch, "uninstall", "-y", "layerbook")
    pins = (f"{name}=={version}" for name, version in COLAB_VERSIONS.items() if name != "torch")
    _run_pip(scratch, "install", *pins)

    (scratch / "stubs/google").mkdir(parents=True, exist_ok=True)
    (scratch / "stubs/google/colab.py").write_text(
        "import chardet  # requests imports it in Colab\n"
    )
    command = [f"{scratch}/env/bin/python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel = {
        "argv": [*command, "--IPKernelApp.exec_lines=import google.colab"],
        "display_name": "Colab",
        "language": "python",
        "env": {
            "PYTHONPATH": str(scratch / "stubs"),
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"url.{(scratch / 'public').as_uri()}.insteadOf",
            "GIT_CONFIG_VALUE_0": REPOSITORY_URL,
        },
    }
    (scratch / "kernels/colab").mkdir(parents=True, exist_ok=True)
    (scratch / "kernels/colab/kernel.json").write_text(json.dumps(kernel), encoding="utf-8")
    os.environ["JUPYTER_PATH"] = str(scratch)


def publish_clone(clone: Path) -> None:
    """Clone the last commit into `clone`, and commit REPOSITORY_URL as its public URL."""
    harness.clone_repository(clone)
    command = [sys.executable, "-m", "tools.publish", REPOSITORY_URL]
    environment = os.environ | {"PYTHONPATH": str(clone / "helpers")}
    subprocess.run(command, cwd=clone, env=environment, check=True)
    harness.run_git(clone, "commit", "-qam", "Publish")


def run_lesson(lesson: Path, directory: Path) -> list[str]:
    """Execute the notebook `lesson` in `directory` on the Colab kernel. Return the failures."""
    notebook = nbformat.read(lesson, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(_READ_UTF16_FILE))
    resources = {"metadata": {"path": directory}}
    try:
        NotebookClient(notebook, kernel_name="colab", timeout=600, resources=resources).execute()
    except CellExecutionError as error:
        return [str(error)]
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    failures = [output.text for output in outputs if output.get("name") == "stderr"]
    if "could not be drawn" in nbformat.writes(notebook):
        failures.append("an explorer could not be drawn")
    return failures


def main() -> int:
    """Run the deployment test, and return the exit status."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("lessons", nargs="*")
    parser.add_argument("--lang", choices=LANGUAGES, default="en")
    options = harness.parse_options(parser, "micromamba")
    scratch = harness.prepare_scratch(options.scratch)
    build_runtime(scratch)
    publish_clone(scratch / "public")
    all_lessons = sorted((scratch / "public/notebooks" / options.lang).glob("*.ipynb"))
    lessons = [path for path in all_lessons if path.name.startswith(tuple(options.lessons) or "")]
    if not lessons:
        sys.exit(f"No lesson starts with {options.lessons}.")
    (scratch / "content").mkdir(exist_ok=True)
    initial_packages, failures = _list_packages(scratch), []
    for lesson in lessons:
        lesson_failures = run_lesson(lesson, scratch / "content")
        print(f"{lesson.name}: {'failed' if lesson_failures else 'ran'}", flush=True)
        failures += [f"{lesson.name}: {failure}" for failure in lesson_failures]
    changed = {line.split()[0].split("=")[0] for line in initial_packages ^ _list_packages(scratch)}
    if changed != {"chardet", "layerbook"}:
        failures.append(f"only chardet and layerbook should have changed, not {sorted(changed)}")
    return harness.report_failures(failures, "Passed.")


if __name__ == "__main__":
    sys.exit(main())

"""The package, installed by pip outside the checkout, runs lesson 1."""

import shutil
import site
import subprocess
import sys
import venv

import pytest

import run
from tools.install.interpreters import get_venv_python

pytestmark = pytest.mark.slow
RUN_LESSON = """
import sys, nbclient, nbformat
from layerbook.cli import commands

assert commands.main(["--dir", "lessons", "--no-launch"]) == 0 and "torch" not in sys.modules
notebook = nbformat.read(sys.argv[1], as_version=4)
notebook.cells.append(nbformat.v4.new_code_cell("print(layerbook.__file__)"))
nbclient.NotebookClient(notebook, timeout=300).execute()
assert "could not be drawn" not in nbformat.writes(notebook)
print(notebook.cells[-1].outputs[0].text, end="")
"""


def build_wheel(directory):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(command, cwd=run.ROOT, check=True)
    return next(directory.glob("*.whl"))


def create_git_url(directory):
    for name in ("helpers", "notebooks"):
        shutil.copytree(run.ROOT / name, directory / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(run.ROOT / name, directory)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in ("init -q", "add .", "commit -q --no-gpg-sign -m test"):
        subprocess.run([*git, *arguments.split()], cwd=directory, check=True)
    return f"git+{directory.as_uri()}"


def list_package_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(directory) for path in files}


@pytest.mark.parametrize("create_source, language", [(build_wheel, "en"), (create_git_url, "zh")])
def test_lesson_1_runs_from_an_installed_package(tmp_path, create_source, language):
    prefix = tmp_path / "venv"
    venv.create(prefix, symlinks=True)
    (site_packages,) = prefix.glob("lib/*/site-packages")
    # This gives it the dependencies, but not the editable install, which is itself a .pth file.
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python = get_venv_python(prefix)
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    source = create_source(tmp_path / "source")
    subprocess.run([python, "-m", "pip", "install", *options, source], cwd=tmp_path, check=True)

    installed = list_package_files(site_packages / "layerbook")
    assert list_package_files(run.ROOT / "helpers/layerbook") <= installed
    assert (prefix / "share/jupyter/labextensions/layerbook/package.json").exists()
    command = [python, "-c", RUN_LESSON, f"lessons/{language}/01_linear.ipynb"]
    output = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")
    assert output.splitlines()[-1] == str(site_packages / "layerbook/__init__.py")
    copied = {x.relative_to(tmp_path / "lessons") for x in tmp_path.glob("lessons/??/*.ipynb")}
    notebooks = run.ROOT / "notebooks"
    assert copied == {x.relative_to(notebooks) for x in notebooks.glob("??/*.ipynb")}

"""Simulates a learner with a workspace directory, in the test process."""

import builtins
import os

import pytest

import layerbook
from layerbook import course
from layerbook.i18n import LANGUAGES
from layerbook.interactive import progress_text
from layerbook.registry import QUESTIONS, TASKS
from layerbook.workspace import discovery, progress_record, progress_store
from layerbook.workspace.version_history import VERSIONS_FILE_NAME
from tests.markup_parsing import get_text


def simulate_kernel_restart():
    progress_store._get_cached_store.cache_clear()
    discovery._find_workspace_cached.cache_clear()
    progress_text._printed_warnings.clear()


def create_lesson_stubs(directory):
    """Create an empty notebook file for each lesson and language in `directory`."""
    for language in LANGUAGES:
        (directory / language).mkdir(parents=True)
        for lesson in course.LESSONS:
            (directory / language / f"{lesson.name}.ipynb").touch()
    return directory


@pytest.fixture
def home(tmp_path, monkeypatch):
    directory = create_lesson_stubs(tmp_path.resolve() / "我的 lessons")
    (directory / VERSIONS_FILE_NAME).write_text('{"format": 1, "delivered": {}}')
    monkeypatch.chdir(directory / "en")
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    monkeypatch.delattr(builtins, "__IPYTHON__", raising=False)
    simulate_kernel_restart()
    yield directory
    simulate_kernel_restart()


def simulate_jupyter_kernel(monkeypatch, notebook):
    """Set the environment as a Jupyter server and IPython do for a new kernel of `notebook`."""
    notebook.parent.mkdir(parents=True, exist_ok=True)
    notebook.touch()
    monkeypatch.setenv("JPY_SESSION_NAME", str(notebook))
    monkeypatch.setattr(builtins, "__IPYTHON__", True, raising=False)
    os.chdir(notebook.parent)
    simulate_kernel_restart()


def submit_solution(name):
    return layerbook.exercise(name).check(TASKS[name].solution)


def submit_wrong_answer(name):
    return layerbook.exercise(name).check(lambda *arguments: "nonsense")


def get_correct_index(name):
    return [option.right for option in QUESTIONS[name].options].index(True)


def get_wrong_index(name):
    return [option.right for option in QUESTIONS[name].options].index(False)


def click_choices(question, *indices):
    """Click the options of `question` at `indices`, and return the displayed reply."""
    panel = question.create_widget()
    for index in indices:
        panel.children[2 + index].click()
    return get_text(panel.children[-1].value)


def read_progress_file(directory):
    return progress_record.parse_record((directory / progress_record.FILE_NAME).read_bytes())

"""Looks up exercises and questions by name, among built-in and teacher-defined items."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import EllipsisType

from layerbook import course
from layerbook.grading import mistakes
from layerbook.grading.task import Task
from layerbook.i18n import _
from layerbook.interactive.exercise import Exercise
from layerbook.interactive.question import Question
from layerbook.teacher import loader
from layerbook.workspace import discovery

EXERCISE_MODULES = {
    lesson.lab: import_module(f"layerbook.labs.{lesson.lab}.exercises") for lesson in course.LESSONS
}
TASKS: dict[str, Task] = {}
QUESTIONS: dict[str, Question] = {}
LESSON_BY_EXERCISE: dict[str, str] = {}
for _lesson in course.LESSONS:
    for _task in EXERCISE_MODULES[_lesson.lab].TASKS:
        _name = _task.solution.__name__
        TASKS[_name], LESSON_BY_EXERCISE[_name] = _task, _lesson.name
    for _name, _question in EXERCISE_MODULES[_lesson.lab].QUESTIONS.items():
        QUESTIONS[_name], _question.name, _question.lesson = _question, _name, _lesson.name

_BUILTIN_NAMES = frozenset([*TASKS, *QUESTIONS])
_exercise_cache: dict[str, tuple[Task, Exercise]] = {}  # an Exercise stores its hint index
_teacher_items_path: Path | None | EllipsisType = ...  # `...` means: search the working directory


def set_teacher_items_path(path: Path | None) -> None:
    """Load teacher items only from `path`, or none if None, so a submission cannot add its own."""
    global _teacher_items_path
    _teacher_items_path = path and path.absolute()


def _find_items_path() -> Path | None:
    if _teacher_items_path is not ...:
        return _teacher_items_path
    with suppress(OSError):  # the working directory has been deleted
        return loader.find_items_file(discovery.get_working_directory())
    return None


def load_teacher_items() -> loader.TeacherItems:
    """Return the items in the current content of the teacher's file, which may be absent."""
    path = _find_items_path()
    return loader.load_items(path, _BUILTIN_NAMES) if path else loader.TeacherItems()


def _describe_unknown_name(name: str, known_names: Iterable[str]) -> str:
    names = ", ".join(get_close_matches(str(name), known_names) or known_names)
    return _("Nothing is called {name!r}. Try: {names}", name=name, names=names)


def get_by_name[ItemT](name: str, items: Mapping[str, ItemT]) -> ItemT:
    """Return `items[name]`, or raise a `ValueError` that suggests similar names."""
    if name not in items:
        raise ValueError(_describe_unknown_name(name, items))
    return items[name]


def _describe_name_conflict(name: str) -> str:
    """Return the error for a teacher's item that has the built-in `name`, or "".

    A later release may add a built-in item with a name that a teacher already uses.
    """
    path = _find_items_path()
    # Checking the source first avoids executing the teacher's file for every built-in item.
    is_registered = path and loader.contains_registration(path, name)
    return load_teacher_items().errors.get(name, "") if is_registered else ""


def _get_item[ItemT](
    name: str,
    builtin_items: Mapping[str, ItemT],
    get_teacher_items: Callable[[loader.TeacherItems], Mapping[str, ItemT]],
    set_names: Iterable[str] = (),
) -> ItemT:
    if name in builtin_items:
        if conflict := _describe_name_conflict(name):
            print(conflict, file=sys.stderr)
        return builtin_items[name]
    items = load_teacher_items()
    if name in get_teacher_items(items):
        return get_teacher_items(items)[name]
    if error := items.errors.get(name) or items.errors.get(loader.FILE_ERROR_KEY):
        raise ValueError(error)
    if name in TASKS or name in items.tasks:
        raise ValueError(_("{name!r} is an exercise, not a question.", name=name))
    if name in QUESTIONS or name in items.questions:
        raise ValueError(_("{name!r} is a question, not an exercise.", name=name))
    lines = [_describe_unknown_name(name, [*set_names, *get_teacher_items(items), *builtin_items])]
    if items.path:
        lines.append(_("Teacher-defined items were searched for in {path}.", path=items.path))
    else:
        template = _("A teacher-defined item requires the file {file}, which was not found.")
        lines.append(template.format(file=loader.FILE_NAME))
    raise ValueError("\n".join([*lines, *items.errors.values()]))


def get_task(name: str) -> Task:
    """Return the built-in or teacher-defined task called `name`, or raise `ValueError`."""
    return _get_item(name, TASKS, lambda items: items.tasks)


def exercise(name: str) -> Exercise:
    """Return the exercise called `name`, with `.check(answer)`, `.hint()` and `.solution()`.

    `name` is that of a lesson's exercise or of one in `teacher_items.py`. Any other name raises
    `ValueError`.
    """
    task = get_task(name)
    if name not in _exercise_cache or _exercise_cache[name][0] is not task:
        _exercise_cache[name] = task, Exercise(name, task, LESSON_BY_EXERCISE.get(name, ""))
    return _exercise_cache[name][1]


def question(name: str) -> Question:
    """Return the multiple-choice question called `name`. End a cell with it to display it.

    `name` is that of a lesson's question or of one in `teacher_items.py`. Any other name raises
    `ValueError`.
    """
    return _get_item(name, QUESTIONS, lambda items: items.questions)


def select_tasks(selectors: Iterable[str]) -> dict[str, Task]:
    """Return the tasks for `selectors`, each the name of an exercise or of a homework set."""
    sets = course.HOMEWORK_SETS
    names = [name for selector in selectors for name in sets.get(selector, [selector])]
    for name in names:
        if name in TASKS and (conflict := _describe_name_conflict(name)):
            raise ValueError(conflict)  # the name is ambiguous
    return {name: _get_item(name, TASKS, lambda items: items.tasks, sets) for name in names}


def get_mistake_title(key: str) -> str:
    """Return the title of the mistake `key`. A teacher-defined mistake's title is its advice."""
    if key not in mistakes.TITLES:
        for mistake in (x for task in load_teacher_items().tasks.values() for x in task.mistakes):
            if mistake.key == key:
                return str(mistake.advice)
    return mistakes.get_title(key)

"""Groups exercises and questions by lesson, and links to the learner's copy of a lesson."""

import os
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from layerbook import course, registry
from layerbook.course import Lesson
from layerbook.i18n import _, get_language
from layerbook.views.markup import concatenate, format_html
from layerbook.workspace import discovery
from layerbook.workspace.progress_record import EXERCISE, QUESTION, Key

Group = Lesson | None  # None is the group of a teacher's own items


def group_items_by_lesson() -> dict[Group, list[Key]]:
    """Return the keys of all questions and exercises, by lesson."""
    items: dict[Group, list[Key]] = {}
    for lesson in course.LESSONS:
        lab = registry.EXERCISE_MODULES[lesson.lab]
        items[lesson] = [(QUESTION, name) for name in lab.QUESTIONS]
        items[lesson] += [(EXERCISE, task.solution.__name__) for task in lab.TASKS]
    teacher_items = registry.load_teacher_items()
    teacher_keys = [(QUESTION, name) for name in teacher_items.questions] + [
        (EXERCISE, name) for name in teacher_items.tasks
    ]
    return items | ({None: teacher_keys} if teacher_keys else {})


def format_title(lesson: Group) -> str:
    """Return the number and title of `lesson` in the current language."""
    if lesson is None:
        return _("From your teacher")
    return f"{lesson.number}. {lesson.title[get_language()]}"


def render_link(lesson: Group, heading: str = "") -> Markup:
    """Return the title of `lesson`, linked to `heading` in the learner's copy if that exists."""
    title, workspace = format_title(lesson), discovery.find_current_workspace()
    path = workspace / get_language() / f"{lesson.name}.ipynb" if workspace and lesson else None
    if path is None or not os.path.isfile(path):
        return concatenate(title)
    url = quote(Path(os.path.relpath(path, discovery.get_working_directory())).as_posix())
    return format_html('<a href="{}{}">{}</a>', url, heading and "#" + heading, title)

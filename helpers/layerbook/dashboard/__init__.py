"""`layerbook.progress` and `layerbook.review`."""

from layerbook.dashboard import course_progress
from layerbook.dashboard.review_queue import Review
from layerbook.interactive.checklist import Checklist
from layerbook.interactive.notebook_setup import use_notebook_language
from layerbook.registry import EXERCISE_MODULES, get_by_name
from layerbook.views.notebook_output import DisplayOutput
from layerbook.workspace.progress_store import get_progress_store


def progress(lesson: str | None = None) -> Checklist | DisplayOutput:
    """Return the progress in `lesson`, such as "01_linear", or by default in the whole course."""
    if lesson is None:
        use_notebook_language()
        return course_progress.render_course_progress(get_progress_store().read_record())
    module = get_by_name(str(lesson).lstrip("0123456789_"), EXERCISE_MODULES)
    names = [task.solution.__name__ for task in module.TASKS]
    return Checklist(names, list(module.QUESTIONS.values()))


def review() -> Review:
    """Return a few questions and exercises to try again. End a cell with it to display them."""
    use_notebook_language()
    return Review(get_progress_store().read_record())

"""One student's feedback page, which uses only that student's results."""

import re
from collections.abc import Iterable

from markupsafe import Markup

from layerbook.homework.class_grading import StudentResult
from layerbook.homework.outcome import UNMARKED, UNTRIED, Outcome
from layerbook.homework.reports.page import render_page, render_tag
from layerbook.i18n import _, get_language, set_language
from layerbook.views.colors import WEIGHT
from layerbook.views.markup import (
    LINE_BREAK,
    join_html,
    render_bold,
    render_card,
    render_labeled,
    render_small,
)

DIRECTORY_NAME = "feedback"
_WINDOWS_DEVICE = re.compile(r"(?i)con|prn|aux|nul|(com|lpt)\d")


def assign_file_names(results: Iterable[StudentResult]) -> dict[str, str]:
    """Return a unique path for each student of `results`, valid on every file system."""
    paths: dict[str, str] = {}
    used_names = set()
    for result in results:
        owner = result.student.owner
        student_id = result.student.roster_id or owner.id
        stem = re.sub(r"[^\w-]+", "_", f"{owner.name[:50]} {student_id[:30]}").strip("_-")
        name, copy_number = stem, 1
        while not name or name.casefold() in used_names or _WINDOWS_DEVICE.fullmatch(name):
            name = f"{stem}_{(copy_number := copy_number + 1)}"
        used_names.add(name.casefold())
        paths[result.student.name] = f"{DIRECTORY_NAME}/{name}.html"
    return paths


def _render_exercise(exercise: str, outcome: Outcome) -> Markup:
    notes = [str(note) for note in outcome.notes]
    if outcome.status == UNMARKED:
        verdict = render_card(render_labeled(_("Not marked:"), notes.pop(0)), WEIGHT)
    elif outcome.status == UNTRIED:
        verdict, notes = render_card(render_bold(_("○ Not tried yet."))), []
    else:
        verdict = Markup(outcome.reply.html)
    notes += [_("From {file}", file=outcome.work.name)] if outcome.work else []
    code = outcome.reply.code and render_tag("pre", outcome.reply.code)
    footnote = render_tag("p", join_html(LINE_BREAK, map(render_small, notes))) if notes else ""
    return render_tag("h2", render_tag("code", exercise)) + code + verdict + footnote


def _render_student_page(result: StudentResult) -> bytes:
    summary = _("Right: {right} of {all}.", right=result.total or 0, all=len(result.outcomes))
    if unmarked := sum(outcome.points is None for outcome in result.outcomes.values()):
        summary += " " + _("Not marked: {count}. Ask your teacher about those.", count=unmarked)
    return render_page(
        _("Feedback for {name}", name=result.student.owner.name or result.student.name),
        render_tag("p", summary),
        *(render_tag("p", render_small(str(remark))) for remark in result.list_submission_notes()),
        *(_render_exercise(exercise, outcome) for exercise, outcome in result.outcomes.items()),
    )


def render_feedback(result: StudentResult) -> bytes:
    """Return the page for `result`, in the student's language."""
    teacher_language = get_language()
    set_language(result.language or teacher_language)
    try:
        return _render_student_page(result)
    finally:
        set_language(teacher_language)

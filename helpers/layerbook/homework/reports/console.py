"""The messages that `layerbook mark` prints in the terminal."""

from collections.abc import Iterator, Sequence

from layerbook.homework.class_grading import StudentResult
from layerbook.homework.execution.confinement import Protection
from layerbook.homework.reports.moodle import Worksheet
from layerbook.homework.submissions.platforms import CANVAS, CANVAS_ANONYMOUS, MOODLE
from layerbook.homework.submissions.students import Student
from layerbook.i18n import _
from layerbook.views.markup import truncate


def format_names(names: Sequence[str]) -> str:
    """Join `names`, with each terminal control character replaced by "?"."""
    return truncate("".join(x if x.isprintable() else "?" for x in ", ".join(names)), 300)


def describe_protection(protection: Protection) -> list[str]:
    """Return one line for each mechanism of `protection`."""
    return [
        _("Students' code gets a scratch home and none of your private environment variables."),
        _("Files: confined by Landlock. The code cannot read or change yours.")
        if protection.confines_files
        else _("Files: NOT confined on this system. The code can read and change yours."),
        _("Network: blocked by seccomp.")
        if protection.blocks_network
        else _("Network: NOT blocked on this system."),
    ]


def _describe_identity_problems(students: Sequence[Student]) -> Iterator[str]:
    if uncertain := [student.name for student in students if student.identity_notes]:
        yield _(
            "Check whose these rows are; their notes say why: {names}\n"
            "To settle it, name each file after its student, or give a class list with --roster.",
            names=format_names(uncertain),
        )
    if absent := [student.name for student in students if student.is_absent]:
        yield _("No hand-in was found for: {names}", names=format_names(absent))
    if with_errors := [student.name for student in students if student.file_errors]:
        yield _("A file was left out for: {names}", names=format_names(with_errors))


def describe_next_steps(results: list[StudentResult], worksheet: Worksheet | None) -> Iterator[str]:
    """Yield what the teacher must check or do, given `results` and Moodle's `worksheet`."""
    students = [result.student for result in results]
    platforms = {student.owner.platform for student in students}
    yield from _describe_identity_problems(students)
    if incomplete := [result.student.name for result in results if not result.is_complete]:
        yield _(
            "These students have an answer that could not be marked. The note says why: {names}",
            names=format_names(incomplete),
        )
        if worksheet or CANVAS in platforms:
            yield _("The file to import has no grade for them, so enter their marks yourself.")
    if CANVAS in platforms and (
        unknown := [x.name for x in students if x.owner.platform != CANVAS and not x.is_absent]
    ):
        yield _("canvas.csv has no row for: {names}", names=format_names(unknown))
    if CANVAS_ANONYMOUS in platforms:
        yield _(
            "Canvas imports no grades while an assignment is anonymous. Enter them in SpeedGrader, "
            "whose address has each anonymous id. marks.csv has the same ids."
        )
    if worksheet:
        matched = worksheet.match_rows(students)
        if unknown := [x.name for x in students if x.name not in matched and not x.is_absent]:
            yield _("The worksheet has no row for: {names}", names=format_names(unknown))
        if zeros := [x.student.name for x in results if x.score == 0 and x.student.name in matched]:
            yield _(
                "Moodle 5.3.0 to 5.3.2 skip an imported 0. After the import, check: {names}",
                names=format_names(zeros),
            )
    elif MOODLE in platforms:
        yield _("For a file that Moodle imports, give its grading worksheet with --worksheet.")

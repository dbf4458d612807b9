"""marks.csv for a spreadsheet, and the table that Canvas imports."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from layerbook.homework.class_grading import StudentResult
from layerbook.homework.submissions.platforms import CANVAS, MOODLE
from layerbook.homework.submissions.students import Student

COLUMNS = ("student", "total", "note", "id")
# Where the list separator is a semicolon, Excel starts a cell after one.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@－＝＋＠].)")
# Excel drops a leading 0, shows 12 digits as 2E+11, and takes 1-2 for a date and 1E5 for a number.
_CONVERTED_BY_EXCEL = re.compile(r"0\d+|\d{12,}|\d+[-/.:Ee][-/.:\d]+")


def _escape_formula(cell: object) -> str:
    text = "" if cell is None else re.sub(r"[\x00-\x1f\x7f]", " ", str(cell))
    return _FORMULA.sub(r"\1'", text)


def _protect_from_conversion(cell: str) -> str:
    return f"{cell}\t" if _CONVERTED_BY_EXCEL.fullmatch(cell) else cell


def encode_csv(rows: Iterable[Iterable[str]]) -> bytes:
    """Return `rows` as a CSV file in UTF-8."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode("utf-8-sig", "replace")  # Excel needs the BOM to detect UTF-8


def format_notes(result: StudentResult) -> str:
    """Return all notes of `result` as one cell."""
    exercises = defaultdict(list)
    for name, outcome in result.outcomes.items():
        for item in outcome.notes:
            exercises[str(item)].append(name)
    notes = [f"{', '.join(names)}: {text}" for text, names in exercises.items()]
    return " | ".join(
        [*map(str, [*result.student.identity_notes, *result.list_submission_notes()]), *notes]
    )


def get_identifier(student: Student) -> str:
    """Return the id of `student` for the column "id"."""
    owner = student.owner
    if student.roster_id or owner.platform != MOODLE or not owner.id:
        return student.roster_id or owner.id
    return f"Group {owner.id}" if student.is_team else f"Participant {owner.id}"


def build_marks_table(results: Sequence[StudentResult], exercises: Sequence[str]) -> bytes:
    """Return marks.csv, with one row for each of `results` and a column for each of `exercises`."""
    rows = [[COLUMNS[0], *exercises, *COLUMNS[1:]]]
    for item in results:
        points = [outcome.points for outcome in item.outcomes.values()]
        row = [
            item.student.name,
            *points,
            item.total,
            format_notes(item),
            get_identifier(item.student),
        ]
        rows.append([_protect_from_conversion(_escape_formula(cell)) for cell in row])
    return encode_csv(rows)


def build_canvas_table(results: Sequence[StudentResult], assignment: str, points: int) -> bytes:
    """Return canvas.csv. Grades are percentages, since `assignment` may have other `points`."""
    rows: list[list[object]] = [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", assignment],
        ["Points Possible", "", "", "", "", points],
    ]
    for item in results:
        if item.student.owner.platform == CANVAS and item.score is not None:
            percentage = f"{100 * item.score:.8g}%"
            rows.append([item.student.name, item.student.owner.id, "", "", "", percentage])
    return encode_csv(map(_escape_formula, row) for row in rows)

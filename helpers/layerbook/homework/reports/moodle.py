"""Fills in the grades of Moodle's grading worksheet, and changes no other cell."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from layerbook.data._encoding import decode
from layerbook.homework.class_grading import StudentResult
from layerbook.homework.reports.tables import encode_csv
from layerbook.homework.submissions.names import split_words
from layerbook.homework.submissions.platforms import MOODLE, Owner
from layerbook.homework.submissions.students import Student
from layerbook.i18n import _

MAX_BYTES = 20_000_000
_IDENTIFIER = re.compile(r"(?P<prefix>\D+)(?P<id>\d+)\s*")  # such as "Participant 51"
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_NAME_COLUMN = 1  # under anonymous grading, the status is here instead


def _normalize_team_name(name: str) -> str:
    """Moodle's download removes punctuation from a name, and replaces "_" with a space."""
    return " ".join(re.sub(r"[&<>\"`|':\\/]", "", name.replace("_", " ")).split())


@dataclass(frozen=True)
class Worksheet:
    """Its headers are in the teacher's language, so columns are found by their contents."""

    rows: list[list[str]]  # including the header
    participants: dict[str, int]  # the row index of each participant's id
    grade_column: int  # the next column has the maximum grade

    def _find_participant_row(self, owner: Owner) -> int | None:
        """Return the row with the id of `owner`, if its name agrees.

        A group's id, or an id from another assignment, can equal a different student's.
        """
        if (index := self.participants.get(owner.id)) is None:
            return None
        row, words = self.rows[index], split_words(owner.name)
        is_anonymous = "".join(words) in ("".join(split_words(row[0])[:-1]), "participant")
        name_words = split_words(row[_NAME_COLUMN])
        # The two files may order a name's parts differently, and a download may add a username.
        has_same_letters = sorted("".join(name_words)) == sorted("".join(words))
        has_name = name_words and (has_same_letters or set(name_words) <= set(words))
        return index if is_anonymous or has_name else None

    def _index_teams(self, owners: Sequence[Owner]) -> dict[str, list[int]]:
        """Return the rows of each group by its name, or {} if `owners` are individuals."""
        names = {_normalize_team_name(owner.name) for owner in owners}
        individual_count = sum(self._find_participant_row(owner) is not None for owner in owners)
        best_count = max(individual_count - 1, 0)
        teams: dict[str, list[int]] = {}
        for column in reversed(range(_NAME_COLUMN + 1, self.grade_column)):
            rows_by_name = defaultdict(list)
            for index in self.participants.values():
                rows_by_name[_normalize_team_name(self.rows[index][column])].append(index)
            if (count := len(names & rows_by_name.keys())) > best_count:
                best_count = count
                teams = {
                    name: indices
                    for name, indices in rows_by_name.items()
                    if len({self.rows[index][column] for index in indices}) == 1
                }
        return teams

    def match_rows(self, students: Sequence[Student]) -> dict[str, list[int]]:
        """Return the row indices of each student or group that the worksheet has, by name."""
        owners = {x.name: x.owner for x in students if x.owner.platform == MOODLE}
        teams = self._index_teams(list(owners.values()))
        rows = {}
        for name, owner in owners.items():
            if teams:
                rows[name] = teams.get(_normalize_team_name(owner.name), [])
            elif (index := self._find_participant_row(owner)) is not None:
                rows[name] = [index]
        counts = Counter(index for indices in rows.values() for index in indices)
        return {name: x for name, x in rows.items() if x and counts[x[0]] == 1}

    def identify_teams(self, students: Sequence[Student]) -> None:
        """Set `is_team` on Moodle's `students`, according to whether their names are groups."""
        moodle_students = [student for student in students if student.owner.platform == MOODLE]
        has_teams = bool(self._index_teams([student.owner for student in moodle_students]))
        for student in moodle_students:
            student.is_team = has_teams

    def fill_grades(self, results: Sequence[StudentResult]) -> bytes:
        """Return the worksheet as CSV, with the grade of each complete one of `results`."""
        rows = [list(row) for row in self.rows]
        matches = self.match_rows([result.student for result in results])
        for result in results:
            for index in matches.get(result.student.name, ()):
                maximum = rows[index][self.grade_column + 1]
                if result.score is not None:
                    grade = f"{float(maximum.replace(',', '.')) * result.score:.2f}"
                    rows[index][self.grade_column] = (
                        grade.replace(".", ",") if "," in maximum else grade
                    )
        return encode_csv(rows)


def _read_rows(content: bytes) -> list[list[str]]:
    """Return the cells exactly as they are, with their spaces and line ends."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:  # a spreadsheet has saved it again
        text = decode(content, None)
    text = re.sub(r'\A\s*("?sep=."?\s+)?', "", text)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    limit = csv.field_size_limit(MAX_BYTES)
    try:
        return [
            row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if row
        ]
    finally:
        csv.field_size_limit(limit)


def _find_grade_column(rows: Sequence[Sequence[str]]) -> int | None:
    """Find the grade by its neighbours: a constant maximum, and then a column of words."""
    columns = [set(column) for column in zip(*rows, strict=False)]
    for index in reversed(range(_NAME_COLUMN + 1, len(columns) - 2)):
        grades, maxima, following = columns[index : index + 3]
        is_maximum = len(maxima) == 1 and _NUMBER.fullmatch(min(maxima))
        # A date or a dash stands before each column of online text or feedback.
        if is_maximum and not any(re.search(r"\d:\d|^-$", cell) for cell in grades):
            return index if all(following) else None
    return None


def read_worksheet(path: Path) -> Worksheet:
    """Raise ValueError if `path` is not the worksheet of an assignment graded in points."""
    message = _(
        "{path} is not Moodle's grading worksheet for an assignment that is graded in points.",
        path=path,
    )
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(message)
    try:
        rows = _read_rows(path.read_bytes())
    except UnicodeError as error:
        raise ValueError(f"{path}: {error}") from None
    except (csv.Error, ValueError) as error:
        raise ValueError(message) from error
    matches = ((_IDENTIFIER.fullmatch(row[0]), index) for index, row in enumerate(rows) if index)
    participants = {match["id"]: index for match, index in matches if match}
    grade_column = _find_grade_column([rows[index] for index in participants.values()])
    if grade_column is None:
        raise ValueError(message)
    return Worksheet(rows, participants, grade_column)

"""Reads the student's id from the names that Canvas, Moodle and 学习通 give to submissions."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from layerbook.homework.submissions import names
from layerbook.homework.submissions.tree import Entry

CANVAS, CANVAS_ANONYMOUS, MOODLE, CHAOXING = "canvas", "canvas-anonymous", "moodle", "学习通"

# Moodle's id is a participant's or a group's. Its default group has none.
_MOODLE = re.compile(r"(?P<name>.*?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+_?(?P<original>.*)")
_CANVAS_FILE = (
    rf"(?!{names.COURSE_FILE_NAME.pattern})"  # the "10" of a lesson's name is not a file id
    r"(?:(?P<file_id>[1-9]\d*)_(?P<original>.+)|(?:text|link)\.html)"
)
_CANVAS_ANONYMOUS = re.compile(rf"(?P<late>LATE_)?anon_(?P<id>[A-Za-z0-9]+)_{_CANVAS_FILE}")
# The name of a group may end in a number, as "team_2" does.
_CANVAS = re.compile(
    r"(?P<name>.*?(?:_\d\d?(?=_\d{3}))?)(?P<late>(?:^|_)(?:LATE|late))?"
    rf"_(?P<id>[1-9]\d*)_{_CANVAS_FILE}"
)
_CHAOXING = re.compile(
    r"(?P<id>[A-Za-z]{0,3}\d{5,}[Xx]?)-(?P<name>[\u3400-\u9fff·]{2,})(?: ?\(\d+\))?\.zip"
)
_CHINESE_CLASS_NAME = re.compile("[班级组交课业次验系院]")  # as in 一班, 补交 and 作业
_PERSON_NAME = re.compile(r"(\w*\d{5}\w* )?[\u3400-\u9fff]{2,3}")  # after `normalize_name`
_YEAR = re.compile(r"20\d\d")
_STUDENT_NUMBER = re.compile(r"20[23]\d{4,}")
_MIN_CANVAS_FILE_ID, _MIN_NUMBERED_USER_COUNT = 1000, 5


@dataclass(frozen=True)
class Owner:
    name: str
    id: str = ""
    platform: str = ""
    is_late: bool = False
    file_id: int = 0  # Canvas assigns these in the order of upload
    original: str = ""  # the file name that the student chose

    @property
    def has_student_number(self) -> bool:
        """Whether `id` is the school's number for the student, not the platform's own."""
        return self.platform == CHAOXING


def _parse_name(entry: Entry) -> Owner | None:
    if match := _MOODLE.fullmatch(entry.name):
        return Owner(match["name"], match["id"] or "", MOODLE, original=match["original"])
    for pattern, platform in ((_CANVAS_ANONYMOUS, CANVAS_ANONYMOUS), (_CANVAS, CANVAS)):
        if match := pattern.fullmatch(entry.name):
            name = match["name"] if platform == CANVAS else f"anon_{match['id']}"
            file_id, original = int(match["file_id"] or 0), match["original"] or ""
            return Owner(name, match["id"], platform, bool(match["late"]), file_id, original)
    match = _CHAOXING.fullmatch(entry.name)
    if match and not _CHINESE_CLASS_NAME.search(match["name"]):
        stems = (names.remove_lesson_name(x.stem) for x in entry.entries or () if x.has_notebooks)
        if len(set(filter(_PERSON_NAME.fullmatch, map(names.normalize_name, stems)))) < 2:
            return Owner(match["name"], match["id"], CHAOXING)
    return None


def _count_original_names(owners: Sequence[Owner]) -> int:
    """Count the original file names that could each be a different student's name."""
    stems = (names.remove_extension(x.original) for x in owners if not x.original.endswith(".py"))
    originals = (names.split_copy_number(names.remove_lesson_name(stem))[0] for stem in stems)
    return len(set(map(names.normalize_name, originals)) - {""})


def _find_canvas_ids(uploads: Sequence[tuple[Owner, frozenset[str]]], *, is_root: bool) -> set[str]:
    """Return the ids that are Canvas's own. "cs_101_2023001_ann" has the form of its file names.

    Each of `uploads` is a file's parsed name, and the exercises in that file.
    """
    by_id: dict[str, list[Owner]] = defaultdict(list)
    exercises_by_id: dict[str, list[str]] = defaultdict(list)
    for owner, exercises in uploads:
        by_id[owner.id].append(owner)
        exercises_by_id[owner.id] += exercises
    id_counts = Counter(files[0].name for files in by_id.values())
    accepted_ids: set[str] = set()
    doubtful_ids: set[str] = set()
    # If Canvas's file ids happen to look like student numbers, they do so for many users.
    numbered_ids = {x.id for x, _exercises in uploads if _STUDENT_NUMBER.fullmatch(str(x.file_id))}
    for user_id, files in by_id.items():
        # Canvas gives a user one name, and each of their files its own id and its own name.
        unique_count = min(len({x.file_id for x in files}), len({x.original for x in files}))
        if len({x.name for x in files}) > 1 or unique_count < len(files):
            continue
        has_real_file_ids = not any(0 < x.file_id < _MIN_CANVAS_FILE_ID for x in files)
        if files[1:] and user_id in numbered_ids and len(numbered_ids) < _MIN_NUMBERED_USER_COUNT:
            continue
        if _count_original_names(files) < 2:
            if has_real_file_ids or id_counts[files[0].name] == 1:
                accepted_ids.add(user_id)
        elif has_real_file_ids and len(id_counts) > 1 and not _YEAR.fullmatch(user_id):
            names_in_files = exercises_by_id[user_id]
            has_repeated_exercise = len(set(names_in_files)) < len(names_in_files)
            (doubtful_ids if has_repeated_exercise else accepted_ids).add(user_id)
    if len(id_counts) < 2 and not is_root:
        return set()
    # In a real download, few students hand in the same exercise under two names.
    return accepted_ids | doubtful_ids if len(accepted_ids) > len(doubtful_ids) else accepted_ids


def find_owners(
    entries: Sequence[Entry], exercises: Collection[str] = (), *, is_root: bool
) -> list[Owner | None]:
    """Return the platform's owner of each entry of one directory, or None if it has none."""
    owners = [_parse_name(entry) for entry in entries]
    uploads = [
        (owner, entry.find_exercises(exercises))
        for entry, owner in zip(entries, owners, strict=True)
        if owner and owner.platform == CANVAS
    ]
    canvas_ids = _find_canvas_ids(uploads, is_root=is_root)
    return [None if x and x.platform == CANVAS and x.id not in canvas_ids else x for x in owners]

"""Separates the part of a file name that may identify a student from the part that cannot."""

import re
import unicodedata

from layerbook import course

_COURSE_NAMES = [lesson.name for lesson in course.LESSONS]
# The lookbehind keeps the student number in "202301_linear" whole.
COURSE_FILE_NAME = re.compile(
    rf"(?<!\d)(?:{'|'.join(_COURSE_NAMES)})(?:-Copy\d+)?|layerbook-(?:work|hand-in|progress|lessons)"
)
_GENERIC_WORDS = (
    *(lesson.lab for lesson in course.LESSONS),
    *("hw", "homework", "assignment", "exercises?", "lessons?", "lab", "week", "part", "work"),
    *("solutions?", "answers?", "notebooks?", "submissions?", "report", "untitled", "code"),
    *("my(?=[-_ ])", "final", "draft", "copy", "of", "version", r"v(?=\d)", "layerbook", "pytorch"),
)
_GENERIC_CHINESE = "作业|练习|答案|实验|报告|附件|副本|代码|未命名|我的|的|第.{1,2}?[课次周章]"
_GENERIC_WORD = re.compile(
    rf"(?i)(?:(?<![a-z])(?:{'|'.join(_GENERIC_WORDS)})(?![a-z])|{_GENERIC_CHINESE})"
    r"(?:[-_ ]?\d{1,2}(?!\d))?"
)
_DOWNLOAD_SUFFIX = re.compile(r" ?[(（](\d{1,2})[)）]$")
_COPY_SUFFIX = re.compile(rf"-(\d{{1,2}})$|{_DOWNLOAD_SUFFIX.pattern}")
_EXTENSION = re.compile(r"(\.ipynb|\.tar)?\.[A-Za-z7][A-Za-z0-9]{0,4}$")
_STUDENT_NUMBER = r"(?P<number>[A-Za-z]{0,3}\d{5,}[Xx]?)"
_NUMBERED_NAMES = (
    re.compile(rf"{_STUDENT_NUMBER}(?:[-_+ ]+|(?=[^\x00-\x7f]))(?P<name>.+)"),
    re.compile(rf"(?P<name>\D+?)(?:[-_+ ]+|(?<=[^\x00-\x7f])){_STUDENT_NUMBER}"),
)


def remove_extension(file_name: str) -> str:
    """Return `file_name` without its extension, including a double one such as ".tar.gz"."""
    return _EXTENSION.sub("", file_name) or file_name


def remove_lesson_name(name: str) -> str:
    """Return "ann" for "ann_01_linear", and "" for "01_linear"."""
    pieces = (piece.strip(" _-.") for piece in COURSE_FILE_NAME.split(name))
    return "_".join(filter(None, pieces)) if COURSE_FILE_NAME.search(name) else name


def split_words(name: str) -> list[str]:
    """Return the words and numbers of `name`, in lower case and without accents."""
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    text = "".join(character for character in decomposed if not unicodedata.combining(character))
    return re.findall(r"\d+|[a-z]+|[^\W\d_a-z]+", text)


def remove_generic_words(name: str) -> str:
    """Remove words such as "homework" and a browser's "(1)", which identify no student."""
    return _GENERIC_WORD.sub(" ", _DOWNLOAD_SUFFIX.sub("", name))


def normalize_name(name: str) -> str:
    """Return a key that is equal for spellings that may be one student's, or "" if generic."""
    return " ".join(split_words(remove_generic_words(name)))


def split_student_number(name: str) -> tuple[str, str]:
    """Return ("张三", "2023001") for "2023001-张三", and (name, "") if there is no number."""
    match = next(filter(None, (pattern.fullmatch(name) for pattern in _NUMBERED_NAMES)), None)
    if not match:
        return name, ""
    return match["name"] if normalize_name(match["name"]) else name, match["number"]


def split_copy_number(name: str) -> tuple[str, int]:
    """Return ("hw", 1) for "hw-1" or "hw (1)", as a second upload of "hw" is renamed."""
    match = _COPY_SUFFIX.search(name)
    return (name[: match.start()], int(match[1] or match[2])) if match else (name, 0)

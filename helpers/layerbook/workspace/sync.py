"""Creates a workspace, and updates its lessons to the shipped versions without losing edits."""

import shutil
from pathlib import Path

from layerbook.i18n import LANGUAGES, _
from layerbook.workspace import filesystem, version_history
from layerbook.workspace.lesson_copy import InvalidOriginalError, LessonCopy
from layerbook.workspace.update_report import UpdateReport

DEFAULT_DIRECTORY = Path("~/layerbook-lessons")
FIRST_LESSON = "00_start.ipynb"
STOPPED_KERNELS_VARIABLE = "LAYERBOOK_STOPPED"  # the notebooks whose kernels a new kernel evicted


def get_shipped_directory() -> Path:
    """Return the directory of the original lessons, in a wheel or in a source checkout."""
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "lessons"
    return in_wheel if in_wheel.is_dir() else package.parent.parent / "notebooks"


def list_originals(shipped: Path) -> dict[str, Path]:
    """Return the path of each lesson and page in `shipped`, by its name in a workspace."""
    paths = sorted(path for language in LANGUAGES for path in (shipped / language).glob("*"))
    return {p.relative_to(shipped).as_posix(): p for p in paths if p.suffix in (".ipynb", ".md")}


def validate_workspace(directory: Path, shipped: Path) -> None:
    """Raise ValueError if `directory` is `shipped`, or if a newer release has written to it."""
    if directory.resolve() == shipped.resolve():
        raise ValueError(_("{path} holds the originals. Choose another directory.", path=directory))
    version_history.read_delivered(directory)


def update_workspace(directory: Path, shipped: Path) -> UpdateReport:
    """Copy missing lessons from `shipped` to `directory`, merge the others, and return a report."""
    validate_workspace(directory, shipped)
    report = UpdateReport(directory)
    with filesystem.acquire_lock(directory, "lessons"):
        for language in LANGUAGES:  # remove the temporary files of a killed process
            for path in (directory / language).glob(f"{filesystem.TEMPORARY_PREFIX}*"):
                shutil.rmtree(path, ignore_errors=True)
        delivered = version_history.read_delivered(directory, report)
        known_paths = {directory / name for name, versions in delivered.items() if versions}
        for name, original in list_originals(shipped).items():
            versions = delivered.setdefault(name, [])
            try:
                lesson = LessonCopy(directory, name, original, versions)
                lesson.update_file(report)
            except InvalidOriginalError as error:
                report.messages.append(str(error))
            except OSError as error:  # on Windows, another program may have locked the file
                message = _("Could not update {name}: {error}", name=name, error=error)
                report.messages.append(message)
                report.has_failures = True
            else:
                if versions[-1:] != [lesson.version]:
                    versions[:] = [*(v for v in versions if v != lesson.version), lesson.version]
                    version_history.write_delivered(directory, delivered)
        report.new_lessons = [p for p in report.copied if known_paths and p not in known_paths]
        report.write_log()
    return report

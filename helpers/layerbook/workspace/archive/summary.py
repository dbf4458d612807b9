"""The result of packing, and the report of the files that the archive includes and excludes."""

from dataclasses import dataclass

from layerbook.i18n import Message, _
from layerbook.workspace.archive import zip_format
from layerbook.workspace.archive.inventory import Exclusion
from layerbook.workspace.file_names import format_names

_MESSAGES = {
    Exclusion.OVER_LIMIT: Message(
        "Left out, over the limit of {files:,} files and {size} MB: {names}"
    ),
    Exclusion.UNREADABLE: Message("Left out, unreadable or damaged: {names}"),
    Exclusion.INVALID_NAME: Message(
        "Left out, because the name cannot be used in the zip: {names}"
    ),
    Exclusion.LINK: Message("Left out, because links are not followed: {names}"),
    Exclusion.HIDDEN: Message("Left out, because hidden files may hold passwords: {names}"),
    Exclusion.ENVIRONMENT: Message("Left out, as Python environments: {names}"),
    Exclusion.EARLIER_COPY: Message("Left out, as earlier copies of your work: {names}"),
    Exclusion.NOT_FOR_GRADING: Message("Left out, because marking does not need them: {names}"),
    Exclusion.COURSE_FILE: Message(
        "Left out, as the course's own files, with no work of yours: {count}."
    ),
    Exclusion.GENERATED: Message("Left out, as caches of Jupyter, Python and layerbook: {names}"),
}


@dataclass(frozen=True)
class PackResult:
    content: bytes  # the zip file
    names: list[str]  # the included files
    excluded: dict[str, Exclusion]
    without_outputs: list[str]  # notebooks whose outputs were removed

    def format_report(self) -> list[str]:
        """Return plain lines in the current language, which cover every file of the workspace."""
        if names := format_names(self.names):
            lines = [_("Files saved ({count}): {names}", count=len(self.names), names=names)]
        else:
            lines = [_("There is no work here yet: no lesson has been edited and saved.")]
        if names := format_names(self.without_outputs):
            lines.append(_("Saved without outputs, to fit the size limit: {names}", names=names))
        limits = {"files": zip_format.MAX_FILE_COUNT, "size": zip_format.MAX_BYTES // zip_format.MB}
        for reason, message in _MESSAGES.items():
            if paths := [path for path, actual in self.excluded.items() if actual is reason]:
                bound = message.bind(names=format_names(paths), count=len(paths), **limits)
                lines.append(str(bound))
        return lines

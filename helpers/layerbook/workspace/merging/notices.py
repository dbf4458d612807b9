"""Notices: Markdown cells that a merge inserts directly above the cell that they describe."""

import re
from collections.abc import Iterable

from layerbook.i18n import Message
from layerbook.workspace.merging.notebook import MARKDOWN, Cell, compute_digest

# These are rendered in the lesson's language, not in the current one.
_HEADING = Message("**Update:** ")
COMBINED = Message("Both you and the update changed the cell below. It has both changes.")
ANSWER_KEPT = Message(
    "Both you and the update changed the exercise below. Your answer is kept, and is the one "
    "that runs. The lesson's own cell now reads:"
)
BOTH_KEPT = Message(
    "Both you and the update changed the cell above. That is the new version, and yours is below."
)
MAY_BE_OLD = Message(
    "The cell above is the new version. Your copy had the one below, which may just be older. "
    "Delete it if nothing in it is yours."
)
REMOVED = Message(
    "The lesson no longer has the cell below. You had changed it, so your part is kept."
)
NOT_RUN = Message("It is kept as text, and does not run. To run it, select it and press Y.")
NAMES_REMOVED = Message(
    "Your code below uses {names}, which the lesson no longer defines above it. "
    "If it fails, Run All goes on."
)
NAMES_REDEFINED = Message(
    "Your code below uses {names}, which the update defines differently. "
    "Its result may change. If it fails, Run All goes on."
)
ATTACHMENTS_KEPT = Message(
    "The cell that held the images below was changed or removed, so they are kept here."
)
TWO_ANSWERS = Message(
    "Two copies of this lesson had different answers here. Both are below, and the second counts. "
    "Delete the one that you do not want."
)
TWO_VERSIONS = Message(
    "Two copies of this lesson had different changes to the cell above. The other one is below."
)
NAMES_CONFLICT = Message(
    "The cell below is from another copy of this lesson, and would redefine {names}, "
    "which your work here defines and uses."
)
# The digest is in the text since some editors drop metadata. Editing the notice invalidates it.
_TEXT_WITH_DIGEST = re.compile(r"(.*)\n<!-- layerbook notice (\w+) -->\s*", re.DOTALL)


def get_label(language: str) -> str:
    """Return a notice's heading in `language` as plain text, for the learner to search for."""
    return _HEADING[language].split("**")[1]


def build_notice(
    sentences: list[Message], language: str, subject: Cell, quoted: Cell | None = None
) -> Cell:
    """Return a notice about `subject`: `sentences` in `language`, then the code of `quoted`."""
    separator = {"en": " ", "zh": ""}[language]
    text = "> " + _HEADING[language] + separator.join(sentence[language] for sentence in sentences)
    if quoted:
        fence = max(re.findall("`+", quoted.text) + ["``"], key=len) + "`"
        text += f"\n\n{fence}python\n{quoted.text}\n{fence}"
    text += f"\n<!-- layerbook notice {compute_digest(text)} -->"
    # With the tags of `subject`, the frontend hides the notice whenever it hides `subject`.
    metadata = {"slideshow": {"slide_type": "skip"}, "tags": subject.tags}
    return Cell(MARKDOWN, text, metadata=metadata)


def bind_names(message: Message, names: Iterable[str]) -> Message:
    """Return `message` with its `{names}` placeholder bound to the sorted `names`."""
    return message.bind(names=", ".join(f"`{name}`" for name in sorted(names)))


def has_quotation(notice: Cell | None) -> bool:
    """Return whether `notice` contains a code block."""
    return notice is not None and "```" in notice.text


def extract_notices(cells: list[Cell]) -> tuple[list[Cell], dict[Cell, Cell]]:
    """Return the `cells` that are neither blank nor notices, and the notice above each, if any."""
    others, notices, pending_notice = [], {}, None
    for cell in cells:
        match = _TEXT_WITH_DIGEST.fullmatch(cell.text)
        if match and compute_digest(match[1]) == match[2]:
            pending_notice = cell
        elif cell.lines:
            others.append(cell)
            if pending_notice:
                notices[cell], pending_notice = pending_notice, None
    return others, notices

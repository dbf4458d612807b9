"""Three-way merge of a text, line by line.

Unlike in git, changes to adjacent lines do not conflict: an answer is always adjacent to its `def`.
"""

from difflib import SequenceMatcher
from typing import NamedTuple


class _Hunk(NamedTuple):
    """A replacement of the base's lines `start:end` with `lines`."""

    start: int
    end: int
    lines: list[str]

    def conflicts_with(self, other: "_Hunk") -> bool:
        """Return whether this hunk's range equals or overlaps the range of `other`."""
        return self[:2] == other[:2] or (self.start < other.end and other.start < self.end)


def _split_lines(text: str) -> list[str]:
    return text.strip("\n").split("\n") if text.strip() else []


def _diff_lines(before: list[str], after: list[str]) -> list[_Hunk]:
    old, new = ([line.rstrip() for line in lines] for lines in (before, after))
    opcodes = SequenceMatcher(lambda line: not line, old, new, autojunk=False).get_opcodes()
    return [_Hunk(i1, i2, after[j1:j2]) for tag, i1, i2, j1, j2 in opcodes if tag != "equal"]


def merge_lines(base: str, local: str, upstream: str, *, is_prose: bool) -> tuple[str, bool]:
    """Apply the non-conflicting changes from `base` to `upstream` to `local`.

    Return the text, and whether all applied. If `is_prose`, local insertions never conflict.
    """
    lines = _split_lines(base)
    local_hunks = _diff_lines(lines, _split_lines(local))
    upstream_hunks = [h for h in _diff_lines(lines, _split_lines(upstream)) if h not in local_hunks]
    blocking = [hunk for hunk in local_hunks if not (is_prose and hunk.start == hunk.end)]
    applicable = [hunk for hunk in upstream_hunks if not any(map(hunk.conflicts_with, blocking))]
    merged, index = [], 0
    for hunk in sorted([*applicable, *local_hunks], key=lambda hunk: hunk[:2]):
        merged += lines[index : hunk.start] + hunk.lines
        index = max(index, hunk.end)
    return "\n".join(merged + lines[index:]).strip("\n"), len(applicable) == len(upstream_hunks)

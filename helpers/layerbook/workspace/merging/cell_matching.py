"""Matches the cells of two versions of a lesson one to one."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from difflib import SequenceMatcher
from itertools import pairwise

from layerbook.workspace.merging.notebook import Cell

type Matches = dict[Cell, Cell]  # from the old cell to the new cell
type CellLists = tuple[list[Cell], list[Cell]]  # old cells and new cells

_MIN_SIMILARITY = 0.5  # Dice coefficient of the words of two cells at any positions
_MIN_SIMILARITY_IN_GAP = 0.15  # the same, for two cells between the same two matches
_SAME_EXERCISE_SCORE = 2  # exceeds any word similarity
_WORD = re.compile(r"(?=([\u4e00-\u9fff]{2}))|([^\W\u4e00-\u9fff]+)")  # bigrams for Chinese


def _can_match(old: Cell, new: Cell) -> bool:
    """Reject cells of different exercises, whose stubs have a high word similarity."""
    is_other_exercise = old.exercises and new.exercises and not old.exercises & new.exercises
    return old.kind == new.kind and not is_other_exercise


def _find_unmatched(old: list[Cell], new: list[Cell], matches: Matches) -> CellLists:
    matched = set(matches.values())
    return [c for c in old if c not in matches], [c for c in new if c not in matched]


def _match_by_key(old: list[Cell], new: list[Cell], key: Callable[[Cell], Hashable]) -> Matches:
    queues: dict[Hashable, list[Cell]] = {}
    for cell in new:
        queues.setdefault(key(cell), []).append(cell)
    return {cell: queues[key(cell)].pop(0) for cell in old if key(cell) and queues.get(key(cell))}


def _match_by_similarity(old: list[Cell], new: list[Cell], min_score: float) -> Matches:
    """Match greedily, in descending order of score."""
    words = {cell: Counter(_WORD.findall(cell.text.lower())) for cell in [*old, *new]}

    def compute_score(a: Cell, b: Cell) -> float:
        dice = 2 * (words[a] & words[b]).total() / (words[a].total() + words[b].total() or 1)
        is_extended = len(a.text) > 20 and set(a.lines) <= set(b.lines)
        similarity = max(dice, _MIN_SIMILARITY * is_extended)
        return similarity + _SAME_EXERCISE_SCORE * bool(a.exercises & b.exercises)

    scores = {(a, b): compute_score(a, b) for a in old for b in new if _can_match(a, b)}
    matches: Matches = {}
    for a, b in sorted(scores, key=lambda pair: -scores[pair]):
        if scores[a, b] >= min_score and a not in matches and b not in matches.values():
            matches[a] = b
    return matches


def find_unmoved(old: list[Cell], new: list[Cell], matches: Matches) -> Matches:
    """Return the `matches` that have the same relative order in `old` and `new`."""
    sources, targets = [cell for cell in old if cell in matches], set(matches.values())
    before, after = [matches[cell] for cell in sources], [cell for cell in new if cell in targets]
    blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    return {c: matches[c] for start, _start, size in blocks for c in sources[start : start + size]}


def find_gaps(old: list[Cell], new: list[Cell], matches: Matches) -> list[CellLists]:
    """Return the unmatched cells of `old` and `new` between each two unmoved `matches`."""
    anchors = [(old.index(a), new.index(b)) for a, b in find_unmoved(old, new, matches).items()]
    return [
        _find_unmatched(old[i1 + 1 : i2], new[j1 + 1 : j2], matches)
        for (i1, j1), (i2, j2) in pairwise([(-1, -1), *anchors, (len(old), len(new))])
    ]


def match_exactly(old: list[Cell], new: list[Cell]) -> Matches:
    """Return the matches of `old` and `new` by equal text, equal id or equal exercise."""
    matches = _match_by_key(old, new, lambda cell: cell.id and (cell.id, cell.lines))
    for key in (lambda cell: cell.lines and (cell.kind, cell.lines), lambda cell: cell.id):
        matches |= _match_by_key(*_find_unmatched(old, new, matches), key)
    return matches | _match_by_similarity(*_find_unmatched(old, new, matches), _SAME_EXERCISE_SCORE)


def match_cells(old: list[Cell], new: list[Cell], *, has_stable_ids: bool) -> Matches:
    """Match `old` and `new` exactly, by similarity and, unless `has_stable_ids`, by position."""
    matches = match_exactly(old, new)
    # This matches cells that differ only in their type.
    matches |= _match_by_key(*_find_unmatched(old, new, matches), lambda cell: cell.lines)
    matches |= _match_by_similarity(*_find_unmatched(old, new, matches), _MIN_SIMILARITY)
    if has_stable_ids:
        return matches
    for gap in find_gaps(old, new, matches):
        matches |= _match_by_similarity(*gap, _MIN_SIMILARITY_IN_GAP)
    for removed, added in find_gaps(old, new, matches):
        if len(removed) == len(added) and all(map(_can_match, removed, added)):
            matches |= zip(removed, added, strict=True)
    return matches


def match_with_copy(shipped: list[Cell], copy: list[Cell]) -> Matches:
    """Match `shipped` with a learner's `copy`, whose editor may have dropped or changed ids."""
    ids = {cell.id for cell in shipped if cell.id}
    return match_cells(shipped, copy, has_stable_ids=any(cell.id in ids for cell in copy))

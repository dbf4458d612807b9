"""Reverts a learner's splitting and joining of cells, so that an upstream change can be applied."""

from dataclasses import replace
from itertools import pairwise

from layerbook.workspace.merging.cell_matching import match_with_copy
from layerbook.workspace.merging.notebook import Cell

_MAX_FRAGMENT_DISTANCE = 3  # in cells; learners often insert notes between two fragments
_MIN_DISTINCTIVE_LENGTH = 8  # in characters; a shorter line could be in any cell


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())


def _find_start_lines(cell: Cell, candidates: list[Cell]) -> dict[Cell, int]:
    """Map each of the `candidates` that `cell` contains to its first line's index, ascending."""
    lines, starts, offset = [line.rstrip() for line in cell.text.split("\n")], {}, 0
    candidates = [shipped for shipped in candidates if shipped.lines and shipped.lines[0] in lines]
    for shipped in sorted(candidates, key=lambda candidate: lines.index(candidate.lines[0])):
        is_present = [line in lines[offset:] for line in shipped.lines]
        if is_present[0] and 2 * sum(is_present) > len(is_present):
            starts[shipped] = lines.index(shipped.lines[0], offset)
            offset = starts[shipped] + 1
    return starts


def _split_joined_cells(base: list[Cell], local: list[Cell], changed: set[Cell]) -> list[Cell]:
    matches, cells = match_with_copy(base, local), []
    for cell in local:
        starts = _find_start_lines(cell, [c for c in base if matches.get(c, cell) is cell])
        if len(starts) < 2 or changed.isdisjoint(starts) or any(map(cell.has_same_source, base)):
            cells.append(cell)
            continue
        lines = cell.text.split("\n")
        ranges = pairwise([0, *list(starts.values())[1:], len(lines)])
        for shipped, (start, end) in zip(starts, ranges, strict=True):
            text = "\n".join(lines[start:end]).strip("\n")
            cells.append(replace(shipped, text=text, extras=cell.extras | {"outputs": []}))
    return cells


def _find_fragments(shipped: Cell, local: list[Cell], candidates: set[Cell]) -> list[Cell]:
    """Return nearby `candidates`, each with a part of `shipped` that the earlier ones lack."""
    fragments: list[Cell] = []
    shipped_text, seen_text, last_index = _remove_whitespace(shipped.text), "", 0
    for index, cell in enumerate(local):
        is_seen = [
            line in seen_text
            for line in map(_remove_whitespace, cell.lines)
            if len(line) >= _MIN_DISTINCTIVE_LENGTH and line in shipped_text
        ]
        if cell in candidates and cell.kind == shipped.kind and not all(is_seen):
            if fragments and index - last_index > _MAX_FRAGMENT_DISTANCE:
                break
            if not any(is_seen):  # otherwise `cell` is a duplicate and not a fragment
                fragments.append(cell)
                seen_text, last_index = seen_text + _remove_whitespace(cell.text), index
    return fragments


def _join_split_cells(base: list[Cell], local: list[Cell], changed: set[Cell]) -> list[Cell]:
    matches = match_with_copy(base, local)
    for shipped in base:
        match = matches.get(shipped)
        if shipped not in changed or (match and match.has_same_source(shipped)):
            continue
        other_matches = {cell for other, cell in matches.items() if other is not shipped}
        fragments = _find_fragments(shipped, local, set(local) - other_matches)
        if len(fragments) < 2 or (match and match not in fragments):
            continue
        text = "\n\n".join(fragment.text.strip("\n") for fragment in fragments)
        if _remove_whitespace(text) == _remove_whitespace(shipped.text):
            text = shipped.text
        elif shipped.is_exercise:
            continue  # its check may depend on the cells between the fragments
        attachments = dict(item for fragment in fragments for item in fragment.attachments.items())
        joined = replace(shipped, text=text, extras={"attachments": attachments})
        if not all(map(joined.has_attachments_of, fragments)):
            continue  # two fragments have different attachments with the same name
        matches[shipped] = joined
        local = [joined if c is fragments[0] else c for c in local if c not in fragments[1:]]
    return local


def restore_boundaries(base: list[Cell], local: list[Cell], changed: set[Cell]) -> list[Cell]:
    """Return `local` with exactly one cell for each of the `changed` cells of `base`."""
    return _join_split_cells(base, _split_joined_cells(base, local, changed), changed)

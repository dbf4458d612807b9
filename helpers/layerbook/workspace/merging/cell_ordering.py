"""Determines the positions of a learner's cells in the upstream lesson."""

from layerbook.workspace.merging.dependencies import find_unresolved
from layerbook.workspace.merging.notebook import Cell


def insert_cells(upstream: list[Cell], local: list[Cell], anchors: dict[Cell, Cell]) -> list[Cell]:
    """Return `upstream` with the `local` cells that `anchors` does not map to an upstream cell.

    Such a cell follows its preceding anchor. If it is directly above an exercise, it stays there.
    """
    above: dict[Cell, list[Cell]] = {}
    below: dict[Cell | None, list[Cell]] = {None: []}
    anchor = None
    for cell in local:
        if cell not in anchors:
            below[anchor].append(cell)
            continue
        if cell.is_exercise and not (anchor and anchor.is_exercise):
            above[anchors[cell]] = below.pop(anchor)
        anchor = anchors[cell]
        below[anchor] = []
    groups = ([*above.get(cell, ()), cell, *below.get(cell, ())] for cell in upstream)
    return below.get(None, []) + [cell for group in groups for cell in group]


def move_definitions_up(cells: list[Cell], added: list[Cell], names: set[str]) -> list[Cell]:
    """Return `cells`, with each `added` cell that defines one of `names` above its first use."""
    cells = list(cells)
    for cell in reversed(added):
        if defined := names & cell.symbols.defined:
            index = cells.index(cell)
            if dependents := find_unresolved(cells[:index], defined):
                cells.insert(cells.index(next(iter(dependents))), cells.pop(index))
    return cells

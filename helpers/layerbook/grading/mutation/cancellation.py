"""Rejects a mutation of a count that only cancels an error in another term of the sum.

A count is a polynomial in its arguments, so changing a correct term can also correct the total.
"""

import ast
from collections.abc import Hashable, Sequence

from layerbook.grading.mutation.base import FunctionTrace, Mutation, Replacements
from layerbook.grading.mutation.interpreter import Interpreter
from layerbook.grading.mutation.source import parse_number
from layerbook.grading.task import Case


def is_sum(trace: FunctionTrace) -> bool:
    """Return whether the function in `trace` calls `sum`, or adds or subtracts two non-literals."""
    return any(getattr(call.func, "id", "") == "sum" for call in trace.find_nodes(ast.Call)) or any(
        isinstance(node.op, ast.Add | ast.Sub)
        and all(parse_number(child) is None for child in ast.iter_child_nodes(node))
        for node in trace.find_nodes(ast.BinOp, ast.AugAssign)
    )


def can_cancel(mutation: Mutation, trace: FunctionTrace) -> bool:
    """Return whether `mutation` changes arithmetic in `trace`, unless it uses an unused name."""
    unused_names = set(trace.parameter_names) - {node.id for node in trace.name_loads}
    if unused_names & {mutation.values.get("name"), mutation.values.get("other")}:
        return False
    return not mutation.is_specific and any(
        isinstance(old, ast.expr | ast.AugAssign) or isinstance(new, ast.Pass)
        for old, new in mutation.replacements.items()
    )


def record_scalars(
    interpreter: Interpreter, cases: Sequence[Case], replacements: Replacements
) -> dict[ast.AST, Hashable]:
    """Return the values in all `cases`, under `replacements`, of each scalar expression."""
    histories = [interpreter.trace(case, replacements)[1] for case in cases]
    scalars: dict[ast.AST, Hashable] = {}
    for node in histories[0]:
        try:
            scalars[node] = tuple(tuple(map(float, history[node])) for history in histories)
        except (KeyError, TypeError, ValueError, RuntimeError):
            continue
    return scalars


def find_terms(
    interpreter: Interpreter, trace: FunctionTrace, cases: Sequence[Case]
) -> set[Hashable]:
    """Return the values in `cases` of the operations in `trace` that use no assigned variable."""
    assigned_names = {
        target.id
        for statement in trace.find_nodes(ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }
    results = [statement.value for statement in trace.find_nodes(ast.Return)]
    return {
        values
        for node, values in record_scalars(interpreter, cases, {}).items()
        if isinstance(node, ast.BinOp)
        and node not in results
        and not any(getattr(child, "id", None) in assigned_names for child in ast.walk(node))
    }


def is_term_corrected(
    before: dict[ast.AST, Hashable], after: dict[ast.AST, Hashable], terms: set[Hashable]
) -> bool:
    """Return whether `after` has one more of `terms` than `before`, and changes none of them."""
    changes_term = any(x in terms and after.get(node) != x for node, x in before.items())
    return not changes_term and bool(terms & (set(after.values()) - set(before.values())))

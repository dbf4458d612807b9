"""Decides whether checking an answer is a new attempt, or a rerun of unchanged code."""

import ast
import inspect
import re
import textwrap
import tokenize
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from layerbook.user_code import walk_code
from layerbook.workspace.merging.notebook import compute_digest
from layerbook.workspace.progress_record import Entry

# A cell that the learner inserts has neither kind of id.
_SHIPPED_ID = re.compile(r"[0-9a-f]{8}")  # changes when an update corrects the cell
_MERGE_ID = re.compile(r"(copy|own)-[0-9a-f]{8}(-\d+)?")  # assigned by a restore or an update
_POSITIONAL_ID = "vscode-notebook-cell:"  # changes when the notebook is reopened


def _describe_code(code: CodeType) -> tuple[object, ...]:
    return code.co_code, code.co_names, [c for c in code.co_consts if type(c) is not CodeType]


def _describe_function(function: FunctionType) -> str:
    """Return the normalized source of `function` or, if it has no source, its bytecode."""
    if function.__name__ != "<lambda>":  # whose source would be its whole line
        try:
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function.__code__))))
        except (OSError, SyntaxError, ValueError, TypeError, tokenize.TokenError):
            pass
    return repr([_describe_code(code) for code in walk_code(function.__code__)])


def _list_functions(value: Any) -> list[FunctionType]:
    """Return `value` if it is a function, and otherwise its methods and wrapped function."""
    if isinstance(value, FunctionType):
        return [value]
    owner = value if isinstance(value, type) else type(value)
    wrapped = [inspect.getattr_static(value, "__wrapped__", None)]
    return [f for f in [*wrapped, *vars(owner).values()] if isinstance(f, FunctionType)]


def describe_answer(answer: Any) -> str:
    """Return a text that changes with the code of `answer`, or of a helper that it calls."""
    pending, descriptions = _list_functions(answer), dict[FunctionType, str]()
    while pending:
        if (function := pending.pop()) in descriptions:
            continue
        descriptions[function] = _describe_function(function)
        names = [name for code in walk_code(function.__code__) for name in code.co_names]
        for value in [*map(function.__globals__.get, names), vars(function).get("__wrapped__")]:
            pending += [f for f in _list_functions(value) if f.__module__ == function.__module__]
    return "\n".join(descriptions.values()) or str(getattr(answer, "__name__", type(answer)))


class _Digests(NamedTuple):
    """The colon-separated parts of an element of `Entry.checks`."""

    cell: str  # the notebook's name and the cell's id
    answer: str
    cell_id_digest: str  # the id alone, which is equal in every copy of the notebook


class AnswerCheck:
    """One check of `answer`, from the cell `cell_id`: "NOTEBOOK#ID", or "" if it is unknown."""

    def __init__(self, cell_id: str, answer: Any, is_right: bool, mistake: str) -> None:
        self._bare_id = cell_id.rpartition("#")[2]
        self._is_positional = _POSITIONAL_ID in cell_id
        self._digests = _Digests(
            cell_id and compute_digest(cell_id),
            # Includes the verdict, so that a change in data that the code reads is detected.
            compute_digest(f"{is_right}\n{describe_answer(answer)}"),
            cell_id and compute_digest(self._bare_id),
        )
        self._is_right, self._mistake = is_right, mistake

    def _is_rerun(self, entry: Entry, earlier: list[_Digests]) -> bool:
        cell, answer, cell_id_digest = self._digests
        latest_answers = {check.cell: check.answer for check in earlier}
        if cell and cell in latest_answers:
            return latest_answers[cell] == answer
        if not earlier:  # release 77426e4 stored no checks, only the mistakes
            return entry.status == "right" and self._mistake in entry.mistakes
        same_answer = [check for check in earlier if check.answer == answer]
        if not cell:  # retyping a correct answer, as in a review, has to count as an attempt
            return bool(same_answer) and (not self._is_right or entry.status == "right")
        if self._is_positional:
            return not self._is_right and answer in latest_answers.values()
        if _MERGE_ID.fullmatch(self._bare_id):
            return bool(same_answer)
        if _SHIPPED_ID.fullmatch(self._bare_id):  # a corrected or translated cell
            return answer in latest_answers.values()
        return any(check.cell_id_digest == cell_id_digest for check in same_answer)

    def apply(self, entry: Entry) -> Entry:
        """Return `entry` after this check. A rerun changes neither its status nor its times."""
        earlier = [_Digests(*f"{check}::".split(":")[:3]) for check in entry.checks]
        if not self._is_rerun(entry, earlier):
            entry = entry.with_attempt(self._is_right, mistake=self._mistake)
            is_first_check = all(check.cell != self._digests.cell for check in earlier)
            if is_first_check and _MERGE_ID.fullmatch(self._bare_id):
                # This is the first of two merged answers. The second counts, so its next check
                # has to be an attempt even if its code is unchanged.
                entry = replace(entry, checks=())
        return entry.merge(replace(entry, checks=(":".join(self._digests),)))

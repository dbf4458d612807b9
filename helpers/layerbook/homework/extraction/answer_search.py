"""Finds the answers to an exercise in a notebook, and builds programs that reproduce them."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from layerbook.homework.extraction.slicing import Timeline
from layerbook.homework.extraction.statements import Statement, parse_statements
from layerbook.homework.submissions import notebook
from layerbook.homework.submissions.notebook import Cell
from layerbook.workspace import sync

# A check inside these nodes refers to a local name, which is undefined outside.
_COMPREHENSIONS = ast.ListComp | ast.DictComp | ast.SetComp | ast.GeneratorExp
_SCOPES = ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.For | _COMPREHENSIONS
_IMPORT = re.compile(r"^(?:from [\w.]+ )?import [\w., ]+$", re.MULTILINE)


@dataclass(frozen=True)
class Program:
    steps: tuple[Statement, ...]
    answer: Statement | None  # an expression for the function; None if the last step checks it
    stops_cell_at_error: bool = False  # as a kernel does


def _parse_cell(cell: Cell) -> tuple[Statement, ...]:
    """Return the statements of `cell`, or only its imports if it has a syntax error."""
    if isinstance(parsed := parse_statements(cell.source), SyntaxError):
        parsed = parse_statements("\n".join(_IMPORT.findall(cell.source)))
    return () if isinstance(parsed, SyntaxError) else parsed


@cache
def _load_lesson_statements() -> frozenset[str]:
    files = (sync.get_shipped_directory() / "en").glob("*.ipynb")
    cells = (cell for file in files for cell in notebook.read_notebook(file.read_bytes()).cells)
    return frozenset(statement.text for cell in cells for statement in _parse_cell(cell))


def is_student_statement(statement: Statement) -> bool:
    """Return whether `statement` occurs in none of the shipped lessons."""
    return statement.text not in _load_lesson_statements()


@dataclass(frozen=True)
class Answer:
    cells: Sequence[Cell]
    cell_index: int  # the cell that checks the answer
    statement_count: int  # the number of that cell's statements before the check
    expression: Statement
    showed_right: bool = False
    is_checked: bool = True
    is_indirect: bool = False  # `expression` is a whole statement that may call `check`

    def supersedes(self, earlier: "Answer") -> bool:
        """Return whether this is a later attempt with the same expression as `earlier`."""
        count, earlier_count = (
            self.cells[self.cell_index].execution_count,
            earlier.cells[earlier.cell_index].execution_count,
        )
        is_later = not (earlier.is_checked and count and earlier_count and earlier_count > count)
        return is_later and ast.dump(self.expression.node) == ast.dump(earlier.expression.node)

    def find_syntax_error(self, name: str) -> SyntaxError | None:
        """Return the syntax error of a cell that would define `name`, if there is one."""
        definition = re.compile(rf"^(?:(?:def|class)\s+{name}\b|{name}\s*=)", re.MULTILINE)
        parsed = (
            parse_statements(cell.source) for cell in self.cells if definition.search(cell.source)
        )
        return next((x for x in parsed if isinstance(x, SyntaxError)), None)

    def _build_program(
        self, order: Sequence[int], *, include_student_code: bool = False
    ) -> Program:
        position = order.index(self.cell_index)
        parsed = [_parse_cell(self.cells[index]) for index in order]
        timeline = Timeline([statement for cell in parsed for statement in cell])
        end = sum(map(len, parsed[:position])) + self.statement_count
        before = enumerate(timeline.statements[:end] if include_student_code else ())
        extra_times = [
            time for time, x in before if is_student_statement(x) and ".check(" not in x.text
        ]
        dependencies = timeline.find_dependencies(self.expression, end, extra_times)
        # A module is imported in its final version, as with %autoreload or after a restart.
        steps = tuple(sorted(dependencies, key=lambda step: not step.writes_file))
        if self.is_indirect:
            return Program((*(x for x in steps if x is not self.expression), self.expression), None)
        return Program(steps, self.expression)

    def _sort_by_execution_count(self) -> list[int]:
        """Return the cell indices. A cell without a count follows the cell above it, if it can."""
        own_count, times = self.cells[self.cell_index].execution_count or math.inf, [0.0]
        for index, cell in enumerate(self.cells):
            estimated_count = min(times[-1], own_count) if index < self.cell_index else math.inf
            times.append(
                own_count if index == self.cell_index else cell.execution_count or estimated_count
            )
        return sorted(range(len(self.cells)), key=lambda index: times[index + 1])

    def _list_cell_orders(self) -> list[Sequence[int]]:
        page_order = range(len(self.cells))
        check_last = [
            *page_order[: self.cell_index],
            *page_order[self.cell_index + 1 :],
            self.cell_index,
        ]
        counts = [cell.execution_count for cell in self.cells if cell.execution_count]
        # A duplicate count is from an earlier kernel, so the counts do not give the order.
        if self.cells[self.cell_index].execution_count and len(set(counts)) == len(counts):
            return [self._sort_by_execution_count(), page_order, check_last]
        return [page_order, self._sort_by_execution_count(), check_last]

    def build_program(self) -> Program:
        """Return the answer's dependencies in the most likely order, which usually suffices."""
        return self._build_program(self._list_cell_orders()[0])

    def iter_fallback_programs(self) -> Iterator[Program]:
        """Yield programs with other cell orders, or with all of the student's own statements."""
        first, *others = self._list_cell_orders()
        if self.showed_right:
            yield from map(self._build_program, others)
        yield (program := self._build_program(first, include_student_code=True))
        if self.showed_right:
            yield replace(program, stops_cell_at_error=True)


def _resolve_exercise_name(node: ast.AST, exercise_variables: dict[str, str]) -> str:
    match node:
        case ast.Name(variable):
            return exercise_variables.get(variable, "")
        case ast.Call(ast.Name("exercise") | ast.Attribute(attr="exercise"), arguments, keywords):
            for argument in (*arguments, *(keyword.value for keyword in keywords)):
                if isinstance(argument, ast.Constant):
                    return str(argument.value)
    return ""


def _iter_check_calls(
    statement: Statement, exercise_variables: dict[str, str]
) -> Iterator[tuple[str, ast.expr]]:
    """Yield (exercise name, argument) for each `check`. Record variables that hold an exercise."""
    pending: list[ast.AST] = [statement.node]
    while pending:
        match node := pending.pop():
            case ast.Assign([ast.Name(variable)], value) if name := _resolve_exercise_name(
                value, exercise_variables
            ):
                exercise_variables[variable] = name
            case ast.Call(ast.Attribute(receiver, "check"), arguments, keywords):
                for argument in (*arguments, *(keyword.value for keyword in keywords)):
                    if not isinstance(argument, ast.Starred):
                        yield _resolve_exercise_name(receiver, exercise_variables), argument
        if not isinstance(node, _SCOPES):
            pending += reversed(list(ast.iter_child_nodes(node)))


def _find_indirect_checks(cells: Sequence[Cell], name: str) -> Iterator[Answer]:
    """Yield the statements that may check `name` in a loop, in a function or through a variable."""
    exercise_variables: dict[str, str] = {}
    checking_names: set[str] = set()  # functions and variables that refer to `check`
    for cell_index, cell in enumerate(cells):
        if not any(word in cell.source for word in ("check", *checking_names)):
            continue
        for index, statement in enumerate(_parse_cell(cell)):
            direct_count = sum(
                bool(exercise)
                for exercise, _answer in _iter_check_calls(statement, exercise_variables)
            )
            receivers = [
                _resolve_exercise_name(node.value, exercise_variables)
                for node in ast.walk(statement.node)
                if isinstance(node, ast.Attribute) and node.attr == "check"
            ]
            has_indirect_check = len(receivers) > direct_count and {"", name} & set(receivers)
            if has_indirect_check or checking_names & (statement.reads | statement.deferred_reads):
                checking_names |= statement.binds if statement.is_rebinding else set()
                if not isinstance(statement.node, ast.FunctionDef | ast.ClassDef):
                    yield Answer(cells, cell_index, index, statement, is_indirect=True)


def find_answers(cells: Sequence[Cell], name: str) -> list[Answer | SyntaxError]:
    """Return each possible answer to the exercise `name` in `cells`, from the last to the first."""
    answers: list[Answer | SyntaxError] = []
    if not any(name in cell.source for cell in cells):
        return answers
    exercise_variables: dict[str, str] = {}
    unchecked_definition = None
    mention = re.compile(rf"""^[^#\n]*(def\s+{name}\b|["']{name}["']\s*\)\s*\.check)""", re.M)
    for index, cell in enumerate(cells):
        if isinstance(parsed := parse_statements(cell.source), SyntaxError):
            answers += [parsed] if mention.search(cell.source) else []
            continue
        candidates = enumerate(
            parsed if "check" in cell.source or "exercise" in cell.source else ()
        )
        check_calls = [
            (statement_index, x, *check)
            for statement_index, x in candidates
            for check in _iter_check_calls(x, exercise_variables)
        ]
        if any(name in statement.binds for statement in parsed):
            unchecked_definition = index, len(parsed)
        for statement_index, statement, exercise_name, argument in check_calls:
            if exercise_name == name:
                # An `if` or a `try` around the check may define the function too.
                statement_count = statement_index + hasattr(statement.node, "body")
                showed_right = cell.shows_right and len(check_calls) == 1
                answers.append(
                    Answer(
                        cells,
                        index,
                        statement_count,
                        statement.compile_expression(argument),
                        showed_right,
                    )
                )
                if (index, statement_index + 1) == unchecked_definition and ast.unparse(
                    argument
                ) == name:
                    unchecked_definition = None
    # The function of that name counts too, if it was never checked.
    if unchecked_definition and isinstance(name_statements := parse_statements(name), tuple):
        by_name = name_statements[0].compile_expression(
            ast.fix_missing_locations(ast.Name(name, ast.Load()))
        )
        answers.insert(0, Answer(cells, *unchecked_definition, by_name, is_checked=False))
    return [*list(_find_indirect_checks(cells, name))[::-1], *answers[::-1]]

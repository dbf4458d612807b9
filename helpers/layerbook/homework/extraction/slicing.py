"""Program slicing: selects the statements of a notebook that one expression depends on."""

import ast
import builtins
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from layerbook.homework.extraction.statements import STAR, Statement


class Timeline:
    """Statements in the order in which they ran. A time is an index into them."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.statements = statements
        data = {
            name for statement in statements if statement.creates_data for name in statement.binds
        }
        effects: dict[str, set[str]] = defaultdict(set)  # of calling a function, or using a class
        self._writers: dict[str, list[int]] = defaultdict(list)
        changes = [
            statement.assigned_names | (statement.possibly_mutated_names & data)
            for statement in statements
        ]
        for statement, changed in zip(statements, changes, strict=True):
            if isinstance(statement.node, ast.FunctionDef | ast.ClassDef):
                effects[statement.node.name] |= changed
        for time, (statement, changed) in enumerate(zip(statements, changes, strict=True)):
            own_changes = () if isinstance(statement.node, ast.FunctionDef) else changed
            called = (effects[name] for name in statement.reads if name in effects)
            for name in statement.binds.union(own_changes, *called):
                self._writers[name].append(time)

    def _is_replaced(self, name: str, time: int) -> bool:
        return self.statements[time].is_rebinding and name in self.statements[time].binds

    def _find_writers(self, name: str, time: int) -> Iterator[int]:
        """Yield the times of the statements that determine the value of `name` at `time`."""
        writers = self._writers[name]
        split = bisect_left(writers, time)
        for index in reversed(range(split)):
            yield writers[index]
            if self._is_replaced(name, writers[index]):
                return
        if split or hasattr(builtins, name) or any(star < time for star in self._writers[STAR]):
            return
        # No earlier statement binds `name`, so the student must have run a later cell first.
        yield from writers[:1] or self._writers[STAR]
        for later in writers[1:]:
            if self._is_replaced(name, later):
                return
            yield later

    def find_dependencies(
        self, answer: Statement, end: int, extra_times: Iterable[int] = ()
    ) -> list[Statement]:
        """Return the statements that `answer` needs at time `end`, with those at `extra_times`."""
        selected: set[int] = set()
        visited: set[tuple[str, int]] = set()
        pending = [(name, end) for name in answer.reads]

        def select(time: int, used_at: int) -> None:
            statement = self.statements[time]
            pending.extend((name, used_at) for name in statement.deferred_reads)
            if time not in selected:
                selected.add(time)
                pending.extend((name, time) for name in statement.reads)
                pending.extend((name, end) for name in statement.deferred_reads)

        import_effects = (time for time in range(end) if self.statements[time].affects_imports)
        for time in (*extra_times, *import_effects, *(x for x in self._writers[STAR] if x < end)):
            select(time, end)
        while pending:
            if (query := pending.pop()) not in visited:
                visited.add(query)
                for time in self._find_writers(*query):
                    select(time, query[1])
        return [self.statements[time] for time in sorted(selected)]

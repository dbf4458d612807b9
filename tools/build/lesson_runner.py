"""Executes a lesson's cells in this process, to give access to its variables and explorers."""

import ast
import warnings
from dataclasses import dataclass, field
from typing import Any

import matplotlib.pyplot as plt

from layerbook.interactive.explorer import Explorer


@dataclass
class LessonRun:
    """The global namespace (`names`), displayed values and figures of the executed cells."""

    names: dict[str, Any] = field(default_factory=dict)
    displayed_values: list[Any] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)  # the source of each displayed value
    figures: list[Any] = field(default_factory=list)

    @property
    def explorers(self) -> list[Explorer]:
        return [value for value in self.displayed_values if isinstance(value, Explorer)]

    def execute_cell(self, cell: str) -> Any:
        """Execute the source `cell`, and return the value of its final expression, if any."""
        plt.switch_backend("agg")  # as in a notebook, a figure opens no window
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
            value = self._execute(cell)
        self.figures += map(plt.figure, plt.get_fignums())
        plt.close("all")
        return value

    def _execute(self, cell: str) -> Any:
        tree = ast.parse(cell)
        final_expression = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "<lesson>", "exec"), self.names)
        if final_expression is None:
            return None
        self.calls.append(ast.unparse(final_expression))
        self.displayed_values.append(eval(self.calls[-1], self.names))
        return self.displayed_values[-1]

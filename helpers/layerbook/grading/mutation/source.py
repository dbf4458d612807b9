"""Finds the source and syntax tree of a function, and reads names and numbers from its nodes."""

import ast
import builtins
import inspect
import linecache
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType
from typing import Any

from layerbook.views.markup import truncate


@dataclass(frozen=True)
class FunctionSource:
    function: FunctionType
    tree: ast.FunctionDef | ast.Lambda
    lines: list[str]

    def get_line(self, node: Any) -> str:
        """Return the stripped source line on which `node` starts."""
        return truncate(self.lines[node.lineno - 1].strip(), 200)


def resolve_name(function: FunctionType, name: str) -> Any:
    """Return the value of the closure variable, global or builtin `name`, as `function` sees it."""
    code = function.__code__
    if name in code.co_freevars and function.__closure__:
        return function.__closure__[code.co_freevars.index(name)].cell_contents
    for namespace in (function.__globals__, vars(builtins)):
        if name in namespace:
            return namespace[name]
    raise NameError(name)


def format_code(node: ast.AST) -> str:
    """Return the first line of the code for `node`, shortened to 70 characters."""
    text = ast.unparse(node).partition("\n")[0]
    return text if len(text) <= 70 else f"{text[:28]} … {text[-38:]}"


@lru_cache(maxsize=8)
def _parse_functions(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def find_source(function: Any) -> FunctionSource | None:
    """Return the source of `function`, or None if it is unavailable, as after `exec`."""
    if not inspect.isfunction(function):
        return None
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    spans = [
        ((start_line, start_column), (end_line, end_column))
        for start_line, end_line, start_column, end_column in code.co_positions()
        if start_line and end_line and start_column is not None and end_column
    ]

    def is_definition(node: ast.FunctionDef | ast.Lambda) -> bool:
        if isinstance(node, ast.FunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            return (node.name, first_line) == (code.co_name, code.co_firstlineno)
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        contains_code = all(start <= span[0] and span[1] <= end for span in spans)
        return contains_code and (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)

    # Several lambdas may share a line, so take the innermost one that contains all instructions.
    definitions = list(filter(is_definition, _parse_functions("".join(lines))))
    return FunctionSource(function, definitions[-1], lines) if definitions else None


def parse_number(node: Any) -> int | float | None:
    """Return the value of `node` if it is a numeric literal, with or without a minus sign."""
    match node:
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(ast.USub(), operand) if (positive := parse_number(operand)) is not None:
            return -positive
    return None


def get_call_name(call: ast.Call) -> str:
    """Return the unqualified name of the function in `call`, or ""."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def split_index(node: ast.Subscript) -> list[ast.expr]:
    """Return the comma-separated items in the brackets of `node`."""
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]

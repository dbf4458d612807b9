"""Finds the statements of an answer that only print, log or count, which the search ignores."""

import ast
import inspect
from types import ModuleType

from layerbook.grading.code_origin import is_computational_module, is_user_module
from layerbook.grading.mutation.source import FunctionSource, resolve_name

_OUTPUT_FUNCTIONS = ("print", "display")


def _find_root(node: ast.AST) -> ast.Name | None:
    """Return the name at the root of `node`, such as `log` in `log["x"].append(1)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node if isinstance(node, ast.Name) else None


def _find_receiver(statement: ast.AST) -> ast.Name | None:
    match statement:
        case ast.Expr(ast.Call() as target) | ast.Assign([target]) | ast.AugAssign(target):
            return _find_root(target)
    return None


def _is_sink(source: FunctionSource, name: str, statement: ast.stmt) -> bool:
    """Return whether `name` is an external object to which `statement` passes values."""
    code = source.function.__code__
    if name in (*code.co_varnames, *code.co_cellvars):
        return False
    if name in _OUTPUT_FUNCTIONS:
        return True
    try:
        value = resolve_name(source.function, name)
    except (NameError, ValueError):
        return False
    if isinstance(value, ModuleType):
        return not is_computational_module(value.__name__) and not is_user_module(value.__name__)
    match statement:  # a function may work in place on its arguments
        case ast.Expr(ast.Call(ast.Name())):
            return False
    return not inspect.isclass(value) or is_user_module(value.__module__)


def find_logging_statements(source: FunctionSource) -> set[ast.AST]:
    """Return the statements in `source` that write to an otherwise unused external object."""
    receivers = {
        node: receiver.id
        for node in ast.walk(source.tree)
        if isinstance(node, ast.stmt)
        and (receiver := _find_receiver(node))
        and _is_sink(source, receiver.id, node)
    }
    while True:
        nested_nodes = {node for statement in receivers for node in ast.walk(statement)}
        other_names = {
            node.id
            for node in ast.walk(source.tree)
            if isinstance(node, ast.Name) and node not in nested_nodes
        }
        if not other_names & set(receivers.values()):
            return set(receivers)
        receivers = {node: name for node, name in receivers.items() if name not in other_names}


def list_computing_nodes(source: FunctionSource) -> list[ast.AST]:
    """Return the nodes of `source` that are outside all logging statements."""
    statements = find_logging_statements(source)
    nested_nodes = {node for statement in statements for node in ast.walk(statement)}
    return [node for node in ast.walk(source.tree) if node not in nested_nodes]

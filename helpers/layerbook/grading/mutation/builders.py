"""Builds the syntax tree nodes that mutations insert."""

import ast
from collections.abc import Callable
from typing import Any


def copy_node[NodeT](node: NodeT, **fields: Any) -> NodeT:
    """Return a shallow copy of `node` with `fields`. Replacements still apply to its children."""
    duplicate = type(node).__new__(type(node))
    vars(duplicate).update(vars(node) | fields)
    return duplicate


def make_constant(value: Any) -> ast.Constant:
    """Return a node that evaluates to `value`, which may be any object."""
    return ast.Constant(value)


def make_call(function: Callable[..., Any], *nodes: Any) -> ast.Call:
    """Return a node that calls `function` on the values of `nodes`."""
    return ast.Call(make_constant(function), list(nodes), [])


def make_transpose(node: ast.expr) -> ast.Call:
    """Return a node that swaps the first two axes of the value of `node`, and can replace it."""
    return make_call(lambda x: x.swapaxes(0, 1), copy_node(node))

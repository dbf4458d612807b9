"""Finds the global names that code binds and reads, from its bytecode."""

import ast
import dis
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

from layerbook.notebook_format.syntax import PARSE_ERRORS, ignore_warnings, parse_source
from layerbook.user_code import walk_code

# The compiler and the translation of magics add these.
_IMPLICIT_NAMES = {
    *("__name__", "__doc__", "__annotate__", "__annotations__", "__conditional_annotations__"),
    "get_ipython",
}


@lru_cache(maxsize=4096)  # disassembly takes most of the time of an analysis
def _list_name_operations(code: CodeType) -> list[tuple[str, str]]:
    instructions = dis.get_instructions(code)
    return [(op.opname, op.argval) for op in instructions if op.opcode in dis.hasname]


def _find_operands(codes: Iterable[CodeType], *opnames: str) -> frozenset[str]:
    operations = (operation for code in codes for operation in _list_name_operations(code))
    return frozenset(name for opname, name in operations if opname in opnames)


def find_bound_names(code: CodeType) -> frozenset[str]:
    """Return the names that the top level of `code` assigns, imports or deletes."""
    return _find_operands([code], "STORE_NAME", "STORE_GLOBAL", "DELETE_NAME")


def find_immediate_reads(code: CodeType) -> frozenset[str]:
    """Return the global names that the top level and the class bodies of `code` read."""
    reads = set(_find_operands([code], "LOAD_NAME"))
    for nested in list(walk_code(code))[1:]:
        attributes = set()  # a class body finds these in its own namespace
        for opname, name in _list_name_operations(nested):
            if opname == "STORE_NAME":
                attributes.add(name)
            elif opname == "LOAD_NAME" and name not in attributes:
                reads.add(name)
    return frozenset(reads)


def find_deferred_reads(code: CodeType) -> frozenset[str]:
    """Return the global names that the functions in `code` read when they are called."""
    return _find_operands(walk_code(code), "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")


def find_deferred_writes(code: CodeType) -> frozenset[str]:
    """Return the names that the functions in `code` assign after a `global` statement."""
    return _find_operands(list(walk_code(code))[1:], "STORE_GLOBAL")


def _find_reads_and_targets(node: ast.AST) -> tuple[frozenset[str], frozenset[str]]:
    code = compile(ast.unparse(node), "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, optimize=0)
    reads = find_immediate_reads(code) | find_deferred_reads(code)
    return reads - _IMPLICIT_NAMES, find_bound_names(code) - _IMPLICIT_NAMES


class _EarlyReadFinder:
    """Finds the names that may be read before their assignment, as `x` is in `x = x.T`."""

    def __init__(self) -> None:
        self.early_reads = set[str]()
        self._function_reads = dict[str, frozenset[str]]()

    def scan(self, nodes: Iterable[ast.AST], unassigned: frozenset[str]) -> frozenset[str]:
        """Scan `nodes` in execution order. Return the names that may still be `unassigned`."""
        for node in nodes:
            unassigned = self._scan_node(node, unassigned)
        return unassigned

    def _scan_node(self, node: ast.AST, unassigned: frozenset[str]) -> frozenset[str]:
        match node:
            case ast.If():
                unassigned = self.scan([node.test], unassigned)
                return self.scan(node.body, unassigned) | self.scan(node.orelse, unassigned)
            case ast.For() | ast.AsyncFor():
                target = ast.Assign([node.target], node.iter, lineno=0)
                return self.scan([target, *node.body, *node.orelse], unassigned)
            case ast.withitem(optional_vars=ast.expr() as variables):
                return self.scan([ast.Assign([variables], node.context_expr, lineno=0)], unassigned)
            case ast.ExceptHandler():
                self.scan(node.body, unassigned - {node.name})
                return unassigned
            case ast.Match():
                unassigned = self.scan([node.subject], unassigned)
                return frozenset[str]().union(*(self.scan([c], unassigned) for c in node.cases))
            case ast.pattern():
                return unassigned - {getattr(part, "name", None) for part in ast.walk(node)}
            case (
                ast.While() | ast.With() | ast.AsyncWith() | ast.withitem() | ast.match_case()
            ) | (ast.Try() | ast.TryStar()):
                return self.scan(ast.iter_child_nodes(node), unassigned)
            case ast.Break() | ast.Continue():  # neither compiles outside its loop
                return unassigned
        reads, targets = _find_reads_and_targets(node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            self._function_reads[node.name] = reads  # read only once it is called
        else:
            reads = reads.union(*(self._function_reads.get(name, ()) for name in reads))
            reads |= targets if isinstance(node, ast.Delete) else set()
            self.early_reads |= reads & unassigned
        return unassigned - targets


@dataclass(frozen=True)
class Symbols:
    """The global names of a cell. All fields are empty if it does not compile."""

    defined: frozenset[str] = frozenset()
    needed: frozenset[str] = frozenset()  # read, and not defined in the cell
    statements: tuple[str, ...] = ()  # normalized source, without imports
    is_python: bool = False
    inputs: frozenset[str] = frozenset()  # `needed`, and names that are read and then reassigned


@lru_cache(maxsize=4096)
def analyze_source(source: str) -> Symbols:
    """Return the symbols of a code cell's `source`, which may use IPython's syntax."""
    finder = _EarlyReadFinder()
    try:
        with ignore_warnings():
            tree = parse_source(source, inline_reads=True)[1]
            reads, defined = _find_reads_and_targets(tree)
            finder.scan(tree.body, defined)
        statements = tuple(
            ast.unparse(node)
            for node in tree.body
            if not isinstance(node, ast.Import | ast.ImportFrom)
        )
    except PARSE_ERRORS:
        return Symbols()
    needed = reads - defined
    return Symbols(defined, needed, statements, True, needed | finder.early_reads)

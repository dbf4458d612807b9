"""A cell as its top-level statements, each with the names that it reads and writes."""

import __future__

import ast
import hashlib
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CodeType

from layerbook.notebook_format import symbols
from layerbook.notebook_format.syntax import PARSE_ERRORS, ignore_warnings, parse_source

STAR = "*"  # what `from module import *` binds
# Annotations are never evaluated, as from Python 3.14, whichever Python the student had.
_FLAGS = __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_DISPLAY_NAMES = {"print", "display", "plt", "labs", "layerbook"}
_IN_PLACE = re.compile(r".*[^_]_|append|extend|insert|pop\w*|add|update|setdefault")
_SETTING = re.compile(r"set_\w+|\w*seed|filterwarnings|simplefilter")
_WRITEFILE = re.compile(r"get_ipython\(\)\.run_cell_magic\('(write)?file'")
_REBINDING_NODES = ast.Assign | ast.AnnAssign | ast.FunctionDef | ast.ClassDef


def _get_root_name(node: ast.AST) -> str:
    """Return "a" for the node `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def get_cell_file_name(source: str) -> str:
    """Return the file name under which the cell `source` is compiled."""
    return f"<cell {hashlib.sha256(source.encode(errors='replace')).hexdigest()[:12]}>"


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    code: CodeType
    source: str  # of its whole cell

    @cached_property
    def text(self) -> str:
        return "\n".join(self.source.split("\n")[self.node.lineno - 1 : self.node.end_lineno])

    @property
    def is_rebinding(self) -> bool:
        """Whether the names that it binds keep nothing of their earlier values."""
        return isinstance(self.node, _REBINDING_NODES)

    @property
    def creates_data(self) -> bool:
        return not isinstance(self.node, ast.FunctionDef | ast.Import | ast.ImportFrom)

    @property
    def writes_file(self) -> bool:
        return bool(_WRITEFILE.match(self.text))

    @cached_property
    def affects_imports(self) -> bool:
        """Whether it writes a module or extends `sys.path`, which binds no name."""
        return self.writes_file or (not self.is_rebinding and "sys.path" in self.text)

    @cached_property
    def binds(self) -> frozenset[str]:
        if isinstance(self.node, ast.ImportFrom) and self.node.names[0].name == STAR:
            return frozenset([STAR])
        return symbols.find_bound_names(self.code)

    @cached_property
    def reads(self) -> frozenset[str]:
        immediate = symbols.find_immediate_reads(self.code)
        return (
            immediate if isinstance(self.node, ast.FunctionDef) else immediate | self.deferred_reads
        )

    @cached_property
    def deferred_reads(self) -> frozenset[str]:
        """What the functions in it look up when they are called."""
        return symbols.find_deferred_reads(self.code)

    @cached_property
    def assigned_names(self) -> frozenset[str]:
        """The names that it, or a function in it, assigns into: `a[0] = 1`, or `global a`."""
        names = set()
        for node in ast.walk(self.node):
            if isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is not ast.Load:
                names.add(_get_root_name(node))
        match self.node:
            case ast.Expr(ast.Call(ast.Attribute(attr=method))) if _SETTING.fullmatch(method):
                names.add(_get_root_name(self.node.value))
        return symbols.find_deferred_writes(self.code) | (
            names & (self.reads | self.deferred_reads)
        )

    @cached_property
    def possibly_mutated_names(self) -> frozenset[str]:
        """The names that it passes to a call which is made for its side effects."""
        names = set()
        for node in ast.walk(self.node):
            match node:
                case ast.Expr(ast.Call(ast.Attribute(attr="check"))):
                    pass
                case ast.Expr(ast.Call() as call) if _get_root_name(call) not in _DISPLAY_NAMES:
                    operands = [
                        call.func,
                        *call.args,
                        *(keyword.value for keyword in call.keywords),
                    ]
                    names |= {_get_root_name(x) for x in operands if not isinstance(x, ast.Call)}
                case ast.Call(ast.Attribute(value, method)) if _IN_PLACE.fullmatch(method):
                    names.add(_get_root_name(value))
        return frozenset(names & (self.reads | self.deferred_reads))

    def compile_expression(self, expression: ast.expr) -> "Statement":
        """Return `expression`, a node of this statement, compiled for `eval`."""
        code = compile(ast.Expression(expression), self.code.co_filename, "eval", _FLAGS)
        return Statement(ast.copy_location(ast.Expr(expression), expression), code, self.source)


@lru_cache(maxsize=2048)  # a class has most of its cells in common
def parse_statements(source: str) -> tuple[Statement, ...] | SyntaxError:
    """Return the compiled top-level statements of the cell `source`, or its syntax error."""
    try:
        source, tree = parse_source(source)
        name = get_cell_file_name(source)
        with ignore_warnings():
            return tuple(
                Statement(node, compile(ast.Module([node], []), name, "exec", _FLAGS), source)
                for node in tree.body
            )
    except SyntaxError as error:
        return error
    except PARSE_ERRORS as error:  # a surrogate, or nesting too deep for the parser
        return SyntaxError(f"{type(error).__name__}: {error}")

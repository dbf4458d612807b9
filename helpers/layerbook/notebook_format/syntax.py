"""Parses the source of a code cell, which may use IPython's magics and shell escapes."""

import ast
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
# These magics run their argument or their cell once, in the notebook's namespace.
_WRAPPER_MAGIC = re.compile(r"\A\s*%%(?:time|capture|prun)\b.*|^([ \t]*)%time[ \t]+", re.MULTILINE)
_PROFILING_MAGIC = re.compile(
    r"^(?P<prefix>[ \t]*(?:\w[\w, ]*=[ \t]*)?)%+(?:time|timeit|prun)\b"
    r"(?:[ \t]+(?:-[nrplsvDT][ \t]*\w\S*|--?[a-z][\w-]*)(?=\s|$))*[ \t]*(?P<statement>.*)$",
    re.MULTILINE,
)
_HELP_REQUEST = re.compile(r"^(?:\?+([\w.]+)|([\w.]+)\?+)[ \t]*$", re.MULTILINE)
_AUTOMAGIC = re.compile(r"^(?=(?:pip|conda) install )", re.MULTILINE)
_WARNINGS_LOCK = threading.RLock()  # catch_warnings is not thread-safe


@contextmanager
def ignore_warnings() -> Iterator[None]:
    """Suppress the compiler's warnings about a learner's code, such as an invalid escape."""
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        yield


def _inline_statement(magic: re.Match[str]) -> str:
    with suppress(*PARSE_ERRORS):
        if ast.parse(magic["prefix"].lstrip() + magic["statement"]).body:
            return magic["prefix"] + magic["statement"]
    return magic["prefix"] + ("None" if "=" in magic["prefix"] else "pass")


def parse_source(source: str, *, inline_reads: bool = False) -> tuple[str, ast.Module]:
    """Return `source` as Python, with `get_ipython()` calls for its magics, and its syntax tree.

    With `inline_reads`, the arguments of `%timeit` and `name?` become statements too, so the result
    reads the cell's names but must not be run. Raise one of `PARSE_ERRORS` for invalid `source`.
    """
    with ignore_warnings():
        with suppress(SyntaxError):
            return source, ast.parse(source)
        from IPython.core.inputtransformer2 import TransformerManager  # slow to import

        if inline_reads:
            source = _HELP_REQUEST.sub(r"\1\2", _PROFILING_MAGIC.sub(_inline_statement, source))
        source = _AUTOMAGIC.sub("%", _WRAPPER_MAGIC.sub(r"\1", source))
        try:
            source = TransformerManager().transform_cell(source)
        except SyntaxError:
            raise
        except Exception as error:  # IPython raises several types for invalid input
            raise SyntaxError(f"{type(error).__name__}: {error}") from error
        return source, ast.parse(source)

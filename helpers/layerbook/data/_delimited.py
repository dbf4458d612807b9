"""Reads a CSV or TSV file as lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from layerbook.data._errors import DataError, log_warning
from layerbook.data._lines import MAX_BYTES, Line, normalize_lines
from layerbook.i18n import _

_SAMPLE_SIZE = 300
_WITH_AND_WITHOUT_QUOTES = (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)
_LONG_SEPARATOR = re.compile(r"[_!|#$+*^~@:=%&]{2,}")  # such as _!_ or |||


def create_one_column_error() -> DataError:
    """Return the error for a file without a delimiter."""
    message = _(
        "Only one column was found. Each row needs a text and a label, separated by a "
        "comma, a semicolon or a tab, not by a space. For another delimiter, give "
        "delimiter=."
    )
    return DataError("one-column", message)


def is_one_column(lines: Sequence[Line]) -> bool:
    """Return whether so many `lines` lack a delimiter that it must be part of the texts."""
    return 4 * sum(len(line.cells) == 1 for line in lines) > len(lines)


def _iter_records(text: str, delimiter: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    if len(delimiter) > 1:  # csv takes only one character, and a long separator needs no quotes
        yield from enumerate((line.split(delimiter) for line in io.StringIO(text)), 1)
        return
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, **dialect)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise csv.Error(number) from None


def _guess_delimiter(text: str) -> str:
    """Return the delimiter that splits the most lines of `text` into the same number of cells."""
    scores = {}
    runs = _LONG_SEPARATOR.findall(text[:2000].lstrip().partition("\n")[0])
    for delimiter in dict.fromkeys([*"\t;,|", *runs[:5]]):
        sample = normalize_lines(islice(_iter_records(text[:2_000_000], delimiter), _SAMPLE_SIZE))
        widths = Counter(len(line.cells) for line in sample if sum(map(bool, line.cells)) > 1)
        scores[delimiter] = max(widths.values(), default=0) / max(len(sample), 1)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if not scores[best[0]]:
        raise create_one_column_error()
    if len(best) > 1 and best[0] != "\t":  # texts hold commas, but hardly ever tabs
        choices = ", ".join(f"delimiter={delimiter!r}" for delimiter in best)
        message = _("The delimiter is ambiguous. Give one of: {choices}", choices=choices)
        raise DataError("ambiguous-delimiter", message)
    return best[0]


def _unquote_title(first_line: re.Match[str]) -> str:
    """Remove a pair of quotes from a title. A single quote may open a multi-line cell."""
    closed = first_line[0].count('"') == 2
    return first_line[0].replace('"', "") if closed and '""' not in first_line[0] else first_line[0]


def read_delimited(text: str, delimiter: str | None) -> list[Line]:
    """Return the lines of `text`. If `delimiter` is None, it is detected."""
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's own note of the separator
        delimiter, text = delimiter or hint[1], text[hint.end() - 1 :]
    text = re.sub(r'" +$', '"', text, flags=re.MULTILINE)  # strict csv refuses these spaces
    text = re.sub(r'\A\s*"[^\n,;|\t]*(?=\n)', _unquote_title, text)
    limit = csv.field_size_limit(MAX_BYTES)
    try:
        delimiter = delimiter or _guess_delimiter(text)
        lines = normalize_lines(_iter_records(text, delimiter, strict=True))
    except csv.Error as error:
        if delimiter == "\t":  # many programs write TSV with no quoting at all
            return normalize_lines(_iter_records(text, delimiter, quoting=csv.QUOTE_NONE))
        lenient = (
            _iter_records(text, delimiter or ",", quoting=q) for q in _WITH_AND_WITHOUT_QUOTES
        )
        if all(is_one_column(normalize_lines(records)) for records in lenient):
            raise create_one_column_error() from None
        message = _(
            "The row on line {line} opens a quotation mark and does not close it at the end "
            'of its cell. Put the whole cell in quotes, and double any " inside it.',
            line=error.args[0],
        )
        raise DataError("unclosed-quote", message) from None
    finally:
        csv.field_size_limit(limit)
    joined = (x for x in lines if any("\t" in cell and "\n" in cell for cell in x.cells))
    if delimiter == "\t" and (line := next(joined, None)):
        message = _(
            "The quotation mark on line {line} joins several rows into one.", line=line.number
        )
        log_warning("joined-rows", message)
    return lines

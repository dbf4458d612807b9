"""Reads JSON Lines, or a JSON array of records, as lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from layerbook.data._errors import DataError
from layerbook.data._lines import Line, normalize_lines, validate_row_count
from layerbook.i18n import _

_MAX_KEY_COUNT = 200
_NOT_SPACE = re.compile(r"\S")
_NUL_OR_SURROGATE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Records:
    lines: list[Line]  # numbered by record, from 1
    has_header: bool  # whether the first line holds the keys
    list_columns: set[int]  # the columns in which some record has several values


def is_json(text: str, suffix: str) -> bool:
    """Return whether `text` begins like JSON records, or `suffix` is a JSON suffix."""
    begins = re.match(r"""\s*(\{\s*["'}]|\[\s*[\[\]{"])""", text)
    return bool(begins) or suffix.lower() in (".json", ".jsonl", ".ndjson")


def _iter_values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(parse_constant=lambda _nan: None, strict=False)
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            message = _("Not valid JSON at line {line}, character {column}: {cause}")
            message = message.format(line=error.lineno, column=error.colno, cause=error.msg)
            raise DataError("invalid-json", message) from None
        yield value


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict | list) for item in value)


def _create_structure_error() -> DataError:
    message = _(
        "This JSON is not a list of records, such as {example}. From pandas, save it with "
        "orient='records'.",
        example='[{"text": "…", "label": "…"}, …]',
    )
    return DataError("not-records", message)


def _extract_records(text: str, key: str | None) -> list[Any]:
    values = list(_iter_values(text))
    if len(values) > 1:
        return values
    document = values[0]
    if not isinstance(document, dict):
        return document if isinstance(document, list) else values
    tables = [name for name, value in document.items() if _is_table(value)]
    if key in tables or (len(tables) == 1 and key is None):
        return list(document[key or tables[0]])
    if tables:
        message = _("The lists of records are {names}. Choose one with sheet=.", names=tables)
        raise DataError("ambiguous-sheet", message)
    if sum(not isinstance(value, dict | list) for value in document.values()) < 2:
        raise _create_structure_error()
    return values


def _flatten_record(
    record: dict[str, Any] | list[Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for key, value in record.items() if isinstance(record, dict) else enumerate(record):
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _format_value(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        return _format_value(value[0]) if value else ""
    if isinstance(value, float) and value.is_integer():  # pandas writes 1.0 beside a missing label
        return str(int(value))
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    return _NUL_OR_SURROGATE.sub("", re.sub(r"\r\n?", "\n", text))


def read_records(text: str, key: str | None) -> Records:
    """Return the records of `text`. `key` selects one of several lists in an object."""
    try:
        records = _extract_records(text, key)
        validate_row_count(len(records))
        kinds = {type(record) for record in records if record is not None}
        if kinds not in ({dict}, {list}):
            raise _create_structure_error()
        rows = [dict(_flatten_record(record or {})) for record in records]
    except RecursionError:
        raise _create_structure_error() from None
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    if not 0 < len(keys) <= _MAX_KEY_COUNT:
        raise _create_structure_error()
    list_keys = {k for row in rows for k, x in row.items() if isinstance(x, list) and len(x) > 1}
    header = [Line(0, keys)] if kinds == {dict} else []
    lines = normalize_lines(
        enumerate(([_format_value(row.get(k)) for k in keys] for row in rows), 1)
    )
    return Records(header + lines, bool(header), {keys.index(k) for k in list_keys})

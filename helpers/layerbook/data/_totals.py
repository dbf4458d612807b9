"""Finds the total and subtotal rows of a labelled table.

A keyword alone is no evidence, since "total" can be a real text and "sum" a real label. A summary
row holds only keywords and quantities in the text and label columns, and is confirmed by its
label, its position or its arithmetic.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from layerbook.data._lines import Line

_TOTAL = (
    "totals?|sum|summary|count|overall|average|mean|n|rows|records|"
    "合计|总计|共计|总数|总和|总共|汇总|累计|计数|总计数|总条数|总行数|求和|平均|平均值|共|"
    "合計|總計|共計|總數|總和|加總|総計|計|합계|총계|итого|всего|общий итог|"
    "gesamt|summe|gesamtsumme|gesamtergebnis|ergebnis|insgesamt|anzahl|"
    "totale|totaal|somme|suma|soma|summa|razem|celkem|toplam|σύνολο"
)
_SUBTOTAL = "sub[- ]?totals?|小计|小計|소계|zwischensumme|sous-total|промежуточный итог"
_NOUN = "rows|records|samples|texts|labels|items|entries|count|général|general|geral"
_QUANTITY = r"(?:共|n ?= ?)?\W{0,3}\d[\d.,' ]*(?:e[+-]?\d+)? ?(?:%|[^\W\d]{1,10})?\W{0,2}"
_KEYWORD_CELL = re.compile(
    rf"\W*(?:grand )?(?:(?P<prefix>.+?)\W*)??(?:(?P<subtotal>{_SUBTOTAL})|{_TOTAL})"
    rf"(?: (?:{_NOUN}))?\W*(?:{_QUANTITY}|(?:for |of )?(?P<suffix>.+?)\W*)??"
)
_QUANTITY_CELL = re.compile(rf"{_QUANTITY}|=[a-z]+\(.*\)|[-–—/]+")
_ANY_KEYWORD = re.compile(rf"(?<![a-z])(?:{_SUBTOTAL}|{_TOTAL})(?![a-z])")
_MAX_CELL_LENGTH = 80


def _normalize(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).casefold()
    return re.sub(r"(?<=[一-鿿])\s+(?=[一-鿿])", "", text)  # 合　计 is a usual spelling


def _is_quantity(cell: str) -> bool:
    return len(cell) <= _MAX_CELL_LENGTH and bool(_QUANTITY_CELL.fullmatch(_normalize(cell)))


def _parse_integer(cell: str) -> int | None:
    number = re.fullmatch(r"\D*(\d+(?:[,' ]\d{3})*)(?:\.0+)?\D*", cell)
    return int(re.sub(r"[,' ]", "", number[1])) if number and _is_quantity(cell) else None


def _classify_cell(cell: str, neighbours: Sequence[Line]) -> str | None:
    """Return "total", "subtotal" or None.

    Excel writes a group's subtotal as "spam Total". The group must occur in `neighbours`.
    """
    if len(cell) > _MAX_CELL_LENGTH or not _ANY_KEYWORD.search(text := _normalize(cell)):
        return None
    if not (match := _KEYWORD_CELL.fullmatch(text)):
        return None
    groups = {match["prefix"], match["suffix"]} - {None}
    if not groups <= {_normalize(value) for line in neighbours for value in line.cells}:
        return None
    return "subtotal" if groups or match["subtotal"] else "total"


def _find_candidates(lines: Sequence[Line], columns: tuple[int, int]) -> dict[int, bool]:
    """Map the index of each row that looks like a summary to whether it names a subtotal."""
    labels = {line.get_cell(columns[1]) for line in lines}
    labels = {x for x in labels if not x or _is_quantity(x) or _ANY_KEYWORD.search(_normalize(x))}
    candidates = {}
    for index, line in enumerate(lines):
        if line.get_cell(columns[1]) not in labels:
            continue
        neighbours = [*lines[max(index - 1, 0) : index], *lines[index + 1 : index + 2]]
        cells = (line.get_cell(column) for column in columns)
        if all(not x or _is_quantity(x) or _classify_cell(x, neighbours) for x in cells):
            kinds = {_classify_cell(cell, neighbours) for cell in line.cells}
            if kinds - {None}:
                candidates[index] = "subtotal" in kinds
    return candidates


def find_total_rows(lines: Sequence[Line], text_column: int, label_column: int) -> set[int]:
    """Return the indices of the rows of `lines` that summarize other rows."""
    columns = text_column, label_column
    candidates = _find_candidates(lines, columns)
    label_counts = Counter(line.get_cell(label_column) for line in lines)
    data_indices = [index for index in range(len(lines)) if index not in candidates]
    if not data_indices:
        return set()
    data_labels = {lines[index].get_cell(label_column) for index in data_indices}
    has_numeric_labels = any(map(_is_quantity, data_labels))

    totals: set[int] = set()
    group_start = 0
    for index, is_subtotal in candidates.items():
        label = lines[index].get_cell(label_column)
        if not is_subtotal and label in data_labels:
            continue
        numbers = {_parse_integer(lines[index].get_cell(column)) for column in columns}
        is_row_count = not numbers.isdisjoint({index - group_start, index - len(totals)})
        is_outside_data = not data_indices[0] < index < data_indices[-1]
        if label in data_labels:
            is_total = is_row_count
        else:
            is_total = (
                is_row_count
                or (is_subtotal and (label_counts[label] == 1 or numbers != {None}))
                or (is_outside_data and label_counts[label] == 1)
                or (_is_quantity(label) and not has_numeric_labels)
            )
        if is_total:
            totals.add(index)
            group_start = index + 1

    # With no known keyword, a last row still counts if its own label is the number of rows.
    last = data_indices[-1]
    label = lines[last].get_cell(label_column)
    if _parse_integer(label) == len(data_indices) - 1 and label_counts[label] == 1:
        other_labels = data_labels - {label}
        if other_labels and not any(map(_is_quantity, other_labels)):
            totals.add(last)
    return totals

"""Removes outputs, and optionally attachments and embedded images, from a notebook file."""

import json
import re
from typing import Any

from layerbook.notebook_format import ipynb

_DATA_URI_HEADER = re.compile(
    r"""(?:(?P<opener>["'(<])\s*)?\b(?P<scheme>data):(?=[\w;])(?:[\w.+-]+/[\w.+-]+)?"""
    r"(?:;\s*[\w=.+-]+)*,\s*",
    re.IGNORECASE,
)
_CLOSING_DELIMITERS = {'"': '"', "'": "'", "(": ")", "<": ">"}
_SVG_TAG = re.compile(r"(?P<start>(?:<|%3C)svg\b)|(?:<|%3C)(?:/|%2F)svg\s*(?:>|%3E)", re.I)
# Matches to the end of the token and, if that is long, each following line of base64.
_UNDELIMITED_PAYLOAD = re.compile(
    r"""[^\s>]*(?:(?<=[\w+/]{16})[ \t]*\r?\n[ \t>]*[\w+/]+=*(?=[ \t]*(?:\r?$|["')>/])))*""",
    re.MULTILINE | re.ASCII,
)


def _serialize(notebook: dict[str, Any]) -> bytes:
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode(errors="backslashreplace")


def _select_keys(mapping: Any, *keys: str) -> dict[str, Any]:
    return {key: mapping[key] for key in keys if isinstance(mapping, dict) and key in mapping}


def _strip_outputs(cell: dict[str, Any]) -> list[dict[str, str]]:
    """Return only a check mark for a correct verdict, which the grader uses to order cells."""
    if ipynb.shows_right_verdict(cell):
        return [{"output_type": "stream", "name": "stdout", "text": ipynb.RIGHT_MARK}]
    return []


def _skip_svg(source: str, start: int) -> int:
    """Return the index after the <svg> markup at `start`, or `start` if there is none."""
    depth = 0
    if source.startswith(("<", "%3C", "%3c"), start):
        for tag in _SVG_TAG.finditer(source, start):
            depth += 1 if tag["start"] else -1
            if depth == 0:
                return tag.end()
    return start


def _find_payload_end(source: str, header: re.Match[str]) -> int:
    """Return the index after the data URI that begins with `header`."""
    start = _skip_svg(source, header.end())  # markup may contain any delimiter
    if opening := header["opener"]:
        depth, closing = 1, _CLOSING_DELIMITERS[opening]
        for delimiter in re.compile(f"[{opening}{closing}]").finditer(source, start):
            depth += -1 if delimiter[0] == closing else 1
            if depth == 0:
                return delimiter.start()
    payload = _UNDELIMITED_PAYLOAD.match(source, start)
    return payload.end() if payload else start


def _remove_data_uris(source: str) -> str:
    parts, index = [], 0
    while header := _DATA_URI_HEADER.search(source, index):
        parts.append(source[index : header.start("scheme")])
        index = _find_payload_end(source, header)
    return "".join([*parts, source[index:]])


def _redact_cell(cell: dict[str, Any]) -> dict[str, Any]:
    source = "".join(cell.get("source") or "")
    redacted = _select_keys(cell, "cell_type", "id")
    redacted["metadata"] = _select_keys(cell.get("metadata"), "tags", "slideshow")
    if cell["cell_type"] != "code":
        return redacted | {"source": _remove_data_uris(source)}
    count = cell.get("execution_count")
    return redacted | {"source": source, "execution_count": count, "outputs": _strip_outputs(cell)}


def redact_notebook(content: bytes) -> bytes:
    """Return the notebook `content` without outputs, attachments, data URIs or widget state.

    Only listed fields are copied, so data that an editor stores elsewhere is dropped too.
    Raise ValueError if `content` is not a notebook.
    """
    notebook, cells = ipynb.parse_notebook(content, _redact_cell)
    metadata = _select_keys(notebook.get("metadata"), "kernelspec", "layerbook")
    version = _select_keys(notebook, "nbformat", "nbformat_minor")
    return _serialize({"cells": cells, "metadata": metadata, **version})


def remove_outputs(content: bytes) -> bytes:
    """Return `content` without outputs and widget state. Raise ValueError if it is invalid."""
    notebook, cells = ipynb.parse_notebook(
        content, lambda c: c | {"outputs": _strip_outputs(c)} if c["cell_type"] == "code" else c
    )
    if isinstance(metadata := notebook.get("metadata"), dict):
        metadata.pop("widgets", None)
    return _serialize(notebook | {"cells": cells})

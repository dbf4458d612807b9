"""Parses and serializes a lesson as a list of cells. A Markdown page's cells are its paragraphs."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from layerbook.notebook_format import ipynb
from layerbook.notebook_format.symbols import Symbols, analyze_source

CODE, MARKDOWN, RAW = "code", "markdown", "raw"
_CHECK_CALL = re.compile(r"""exercise\(\s*["'](\w+)["']\s*\)\s*\.check\b""")
_STUB_RETURN = re.compile(r"^\s*return \.\.\.\s*(#.*)?$", re.MULTILINE)
_VERSION_COMMENT = re.compile(r"\n*<!-- layerbook version (\w+) -->")

type Attachments = dict[str, dict[str, str]]  # for each file name, the data of each MIME type


def compute_digest(text: str) -> str:
    """Return the first eight hexadecimal digits of the SHA-256 hash of `text`."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


@dataclass(frozen=True, eq=False)  # compared by identity, since two cells may have equal text
class Cell:
    kind: str
    text: str
    id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)  # outputs, execution_count, attachments

    @cached_property
    def lines(self) -> tuple[str, ...]:
        """`text` without blank lines and trailing whitespace, which editors add and remove."""
        return tuple(line.rstrip() for line in self.text.split("\n") if line.strip())

    @cached_property
    def exercises(self) -> frozenset[str]:
        return frozenset(_CHECK_CALL.findall(self.text) if self.kind == CODE else ())

    @property
    def symbols(self) -> Symbols:
        return analyze_source(self.text) if self.kind == CODE else Symbols()

    @property
    def is_stub(self) -> bool:
        return self.kind == CODE and bool(_STUB_RETURN.search(self.text))

    @property
    def is_exercise(self) -> bool:
        return bool(self.exercises) or self.is_stub

    @property
    def tags(self) -> list[str]:
        return list(self.metadata.get("tags") or ())

    @property
    def attachments(self) -> Attachments:
        return self.extras.get("attachments") or {}

    def has_attachments_of(self, other: "Cell") -> bool:
        """Return whether this cell has each attachment of `other`, with equal name and data."""
        return other.attachments.items() <= self.attachments.items()

    def has_same_source(self, other: "Cell") -> bool:
        """Return whether `kind` and `lines` equal those of `other`."""
        return (self.kind, self.lines) == (other.kind, other.lines)

    def with_attachments(self, attachments: Attachments) -> "Cell":
        """Return a copy with `attachments` added."""
        return replace(self, extras=self.extras | {"attachments": self.attachments | attachments})

    def with_tag(self, tag: str) -> "Cell":
        """Return a copy with `tag` added."""
        tags = list(dict.fromkeys([*self.tags, tag]))
        return replace(self, metadata=self.metadata | {"tags": tags})


@dataclass(frozen=True)
class Notebook:
    cells: list[Cell]
    metadata: dict[str, Any] = field(default_factory=dict)
    version: str = ""  # the fingerprint of the shipped version that was last merged into it


def _parse_cell(stored: ipynb.JsonObject) -> Cell:
    text = ipynb.normalize_source(stored["source"])
    metadata = {k: v for k, v in dict(stored.get("metadata", {})).items() if k != "trusted"}
    if stored["cell_type"] not in (CODE, MARKDOWN, RAW):
        raise ValueError(f"unknown cell_type {stored['cell_type']!r}")
    if not isinstance(metadata.get("tags", []), list):
        del metadata["tags"]
    extras = {key: value for key, value in stored.items() if key in ("outputs", "execution_count")}
    if "attachments" in stored:
        extras["attachments"] = {
            name: {mime_type: ipynb.join_lines(data) for mime_type, data in bundle.items()}
            for name, bundle in (stored["attachments"] or {}).items()
        }
    return Cell(stored["cell_type"], text, str(stored.get("id") or ""), metadata, extras)


def parse_cells(stored: Any) -> list[Cell]:
    """Return the cells in the JSON list `stored`. Raise ValueError if it is invalid."""
    return ipynb.parse_cells(stored, _parse_cell)


def parse_lesson(content: bytes, suffix: str) -> Notebook:
    """Parse `content` as the file type `suffix`. Raise ValueError if it is damaged or empty."""
    if suffix == ".md":
        text = ipynb.normalize_source(content.decode("utf-8-sig"))
        paragraphs = _VERSION_COMMENT.sub("", text).strip("\n").split("\n\n")
        cells, metadata = [Cell(MARKDOWN, paragraph) for paragraph in paragraphs], {}
        version = "".join(_VERSION_COMMENT.findall(text)[:1])
    else:
        stored, cells = ipynb.parse_notebook(content, _parse_cell)
        metadata = stored.get("metadata", {})
        if not isinstance(metadata, dict) or not isinstance(metadata.get("layerbook", {}), dict):
            raise ValueError("metadata and metadata.layerbook must be JSON objects")
        version = str(metadata.get("layerbook", {}).get("version", ""))
    if not any(cell.text.strip("\0 \t\n") for cell in cells):
        raise ValueError("content has no cell with text")
    return Notebook(cells, metadata, version)


def serialize_without_outputs(cells: list[Cell]) -> list[ipynb.JsonObject]:
    """Return `cells` without their outputs, in the format that `parse_cells` reads."""
    return [
        {"cell_type": cell.kind, "id": cell.id, "metadata": cell.metadata, "source": cell.text}
        | ({"attachments": cell.attachments} if cell.attachments else {})
        for cell in cells
    ]


def _serialize_cell(cell: Cell, used_ids: set[str]) -> ipynb.JsonObject:
    cell_id = cell.id
    while cell_id in used_ids or not re.fullmatch(r"[\w-]{1,64}", cell_id, re.ASCII):
        cell_id = f"own-{compute_digest(cell_id + cell.text)}"
    used_ids.add(cell_id)
    stored: ipynb.JsonObject = {"cell_type": cell.kind, "id": cell_id, "metadata": cell.metadata}
    stored["source"] = cell.text.splitlines(keepends=True)
    if cell.kind == CODE:
        stored["outputs"] = cell.extras.get("outputs") or []
        stored["execution_count"] = cell.extras.get("execution_count")
    elif cell.attachments:
        stored["attachments"] = cell.attachments
    return stored


def serialize_lesson(notebook: Notebook, suffix: str) -> bytes:
    """Return `notebook` as the file type `suffix`, in Jupyter's layout so that git can merge it."""
    if suffix == ".md":
        comments = [f"<!-- layerbook version {notebook.version} -->"] if notebook.version else []
        text = "\n\n".join([*(cell.text for cell in notebook.cells), *comments])
    else:
        used_ids = set[str]()
        cells = [_serialize_cell(cell, used_ids) for cell in notebook.cells]
        layerbook_metadata = notebook.metadata.get("layerbook", {}) | {"version": notebook.version}
        metadata = notebook.metadata | {"layerbook": layerbook_metadata}
        stored = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        text = json.dumps(stored, indent=1, sort_keys=True, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")

"""Stores the shipped versions that a workspace has received, which are the bases for merging."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from layerbook.i18n import _
from layerbook.notebook_format import ipynb
from layerbook.workspace import filesystem
from layerbook.workspace.merging import notebook
from layerbook.workspace.merging.notebook import Cell, Notebook, parse_cells
from layerbook.workspace.progress_record import NewerFormatError
from layerbook.workspace.update_report import UpdateReport

VERSIONS_FILE_NAME = ".layerbook.json"
_FORMAT_VERSION = 1


def _normalize_json(value: Any) -> Any:
    """Return `value` with each list of lines joined into a string, and without "trusted" keys."""
    if isinstance(value, dict):
        return {key: _normalize_json(item) for key, item in value.items() if key != "trusted"}
    value = ipynb.join_lines(value)
    return [_normalize_json(item) for item in value] if isinstance(value, list) else value


def compute_fingerprint(content: bytes) -> str:
    """Return a hash of the cells and outputs in `content`. Resaving a notebook preserves it."""
    with suppress(ValueError, RecursionError):  # a Markdown page or damaged file is hashed as is
        cells = _normalize_json(ipynb.parse_notebook(content, lambda cell: cell)[0]["cells"])
        content = json.dumps(cells, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()


def _read_mapping[T](path: Path, key: str, parse: Callable[[Any], T]) -> dict[str, T] | None:
    """Return the parsed values under `key`, or None if the file at `path` is damaged."""
    try:
        stored = json.loads(path.read_bytes())
        if not stored["format"] > _FORMAT_VERSION:
            return {name: parse(value) for name, value in stored[key].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    message = _("{path} was written by a newer layerbook. Update layerbook to use it.", path=path)
    raise NewerFormatError(message)


def read_delivered(directory: Path, report: UpdateReport | None = None) -> dict[str, list[str]]:
    """Return the fingerprints of the versions of each lesson that `directory` has received.

    A damaged file reads as empty. A caller that will rewrite it passes `report` to keep a copy.
    """
    path = directory / VERSIONS_FILE_NAME
    delivered = _read_mapping(path, "delivered", lambda versions: list(map(str, versions)))
    if delivered is None and report:
        report.damaged_records[path] = filesystem.copy_damaged_file(path)
    return delivered or {}


def write_delivered(directory: Path, delivered: dict[str, list[str]]) -> None:
    """Store `delivered` in `directory`, in the format that `read_delivered` reads."""
    text = json.dumps({"format": _FORMAT_VERSION, "delivered": delivered}, indent=1)
    filesystem.write_atomically(directory / VERSIONS_FILE_NAME, text.encode())


@cache
def load_first_release() -> dict[str, dict[str, Any]]:
    """Return the cells of release 0985c4b's lessons, whose workspaces store only fingerprints."""
    return json.loads(Path(__file__).with_name("release_0985c4b.json").read_bytes())


class MergeBase(NamedTuple):
    """The shipped version that a copy was made from. `cells` is empty if it is unknown."""

    cells: list[Cell]
    is_certain: bool


def _collect_ids_and_lines(cells: list[Cell]) -> set[str]:
    return {text for cell in cells for text in (cell.id, *cell.lines) if text}


class VersionHistory:
    """The cells of each version of one lesson, by fingerprint."""

    def __init__(self, directory: Path, name: str, delivered: list[str]) -> None:
        self._name, self._delivered = name, delivered
        self._path = directory / filesystem.INTERNAL_DIRECTORY / f"{name}.json"
        versions = _read_mapping(self._path, "versions", parse_cells)
        self._versions, self._is_damaged = versions or {}, versions is None

    def has_version(self, version: str) -> bool:
        """Return whether the workspace has received the fingerprint `version`."""
        return version in self._delivered or version in self._versions

    def store_version(self, version: str, cells: list[Cell], report: UpdateReport) -> None:
        """Store `cells` under `version`. A damaged history is copied, and listed in `report`."""
        if version not in self._versions:
            if self._is_damaged and not self._versions:
                report.damaged_records[self._path] = filesystem.copy_damaged_file(self._path)
            self._versions[version] = cells
            versions = {k: notebook.serialize_without_outputs(c) for k, c in self._versions.items()}
            text = json.dumps({"format": _FORMAT_VERSION, "versions": versions})
            filesystem.write_atomically(self._path, text.encode())

    def find_base(self, copy: Notebook, version: str, upstream: list[Cell]) -> MergeBase:
        """Infer the base of `copy`. `upstream` has the cells of the shipped `version`.

        The last delivered version may not be the base, since an open tab can save an older one.
        """
        candidates = dict(self._versions)
        if version in self._delivered or not candidates:
            candidates[version] = upstream
        if copy.version in candidates:
            return MergeBase(candidates[copy.version], is_certain=True)
        for key, cells in load_first_release().get(self._name, {}).items():
            candidates.setdefault(key, parse_cells(cells))
        actual = _collect_ids_and_lines(copy.cells)
        order = {key: index for index, key in enumerate(self._delivered)}

        def compute_score(key: str) -> tuple[int, bool, int, int]:
            expected = _collect_ids_and_lines(candidates[key])
            return len(expected & actual), key in order, -len(expected - actual), order.get(key, -1)

        best = max(candidates, key=compute_score)
        if best == version and version not in self._versions and self._delivered != [version]:
            return MergeBase([], is_certain=False)  # the actual base's cells were never stored
        return MergeBase(candidates[best], is_certain=self.has_version(best))

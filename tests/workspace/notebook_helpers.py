"""Helpers that create small lessons, and edit and read them as a learner's editor would."""

import hashlib
import json
import uuid

import nbformat

NAME = "en/01.ipynb"
STUB = 'def double(x):\n    return ...\n\n\nlayerbook.exercise("double").check(double)'
ANSWERED = STUB.replace("...", "x + x")


def make_cell(text, kind=None, **fields):
    """Return Markdown if `text` starts with a capital or #. The id is a hash, as in the build."""
    kind = kind or ("markdown" if text[:1].isupper() or text.startswith("#") else "code")
    cell_id = hashlib.sha256(" ".join(["1", *text.split()]).encode()).hexdigest()[:8]
    cell = {"cell_type": kind, "id": cell_id, "metadata": {}, "source": text}
    return cell | ({"outputs": [], "execution_count": None} if kind == "code" else {}) | fields


def make_local_cell(text, kind=None, **fields):
    """Return a cell with a UUID, like one that a learner inserts in JupyterLab."""
    return make_cell(text, kind, id=str(uuid.uuid5(uuid.NAMESPACE_OID, text)), **fields)


def write_notebook(path, cells, **metadata):
    cells = [make_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    path.parent.mkdir(parents=True, exist_ok=True)
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    path.write_text(json.dumps(notebook), encoding="utf-8")


def ship_lessons(root, cells, names=(NAME,)):
    for name in names:
        write_notebook(root / "shipped" / name, cells)
    return root / "shipped"


def read_cells(path):
    cells = json.loads(path.read_bytes())["cells"]
    return [cell | {"source": "".join(cell["source"])} for cell in cells]


def edit_cells(path, mutate):
    """Rewrite the notebook at `path` after `mutate` has changed its list of cells in place."""
    cells = read_cells(path)
    mutate(cells)
    write_notebook(path, cells, **json.loads(path.read_bytes())["metadata"])


def replace_text(path, old, new):
    def mutate(cells):
        target = next(cell for cell in cells if old in cell["source"])
        target["source"] = target["source"].replace(old, new, 1)

    edit_cells(path, mutate)


def is_notice(cell):
    return "<!-- layerbook notice" in cell["source"]


def read_sources(path):
    """Validate the notebook at `path`, and return each cell's source, with "!" for a notice."""
    notebook = json.loads(path.read_bytes())
    assert len({cell["id"] for cell in notebook["cells"]}) == len(notebook["cells"])
    nbformat.validate(notebook)
    return ["!" if is_notice(cell) else cell["source"] for cell in read_cells(path)]


def read_code_sources(path):
    return [cell["source"] for cell in read_cells(path) if cell["cell_type"] == "code"]


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}

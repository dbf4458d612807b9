"""Builds small notebooks, and directories of them."""

import json

from tools.benchmarks.synthetic_submissions import make_code_cell

EXERCISE = "linear_forward"
CHECK = f'layerbook.exercise("{EXERCISE}").check({EXERCISE})'
RIGHT, WRONG = "return x @ weight.T + bias", "return x @ weight.T"


def make_answer(body, name=EXERCISE):
    check = f'layerbook.exercise("{name}").check({name})'
    return f"def {name}(x, weight, bias):\n    {body}\n\n\n{check}"


def make_notebook(*cells, language="en"):
    """A cell is its source, or a tuple of that, its execution count and its output."""
    first = f'import torch\nimport layerbook\nlayerbook.setup(language="{language}")'
    made = [
        make_code_cell(*x) if isinstance(x, tuple) else make_code_cell(x) for x in (first, *cells)
    ]
    saved = {"cells": made, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(saved, ensure_ascii=False).encode()


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory

"""Loads the committed lesson notebooks."""

import nbformat

from tests.lessons import LESSONS
from tools.build.sources import get_notebook_path


def load_notebook(lesson, language):
    return nbformat.read(get_notebook_path(LESSONS[lesson], language), as_version=4)


def load_cells(lesson, language, cell_type):
    return [cell for cell in load_notebook(lesson, language).cells if cell.cell_type == cell_type]

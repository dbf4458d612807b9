"""Generates the cell that installs the package in Colab, which opens only the notebook file."""

from urllib.parse import quote

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

TAG = "colab"  # also the cell's id. The JupyterLab extension and the web edition read the tag.

# Both editions have the same code, so the cell's text is bilingual. It uses --no-deps, because
# upgrading ipywidgets breaks Colab's widgets. Only Colab's chardet is too old for the lessons, and
# it is already imported, so the cell removes it from sys.modules.
_CELL_TEMPLATE = """\
# Only for Colab, to install the course. 仅用于在 Colab 中安装课程。
import sys
from importlib.util import find_spec

if "google.colab" in sys.modules and not find_spec("layerbook"):
    url = {url}
    for name in [name for name in sys.modules if name.startswith("chardet")]:
        del sys.modules[name]
    get_ipython().run_line_magic("pip", f"install -q --no-deps 'chardet>=7' git+{{url}}")"""
_URL_PLACEHOLDER = '''""
    assert url, "Put your repository's URL in the quotes above. 请在上面的引号里填入仓库地址。"'''


def render_cell_source(repository: str, branch: str) -> str:
    """Return the source of the cell that installs `branch` of `repository`."""
    # Python and then a shell parse the URL, so special characters are percent-encoded.
    url = f"{quote(repository, safe=':/')}@{quote(branch)}"
    return _CELL_TEMPLATE.format(url=f'"{url}"' if repository else _URL_PLACEHOLDER)


def is_install_cell(cell: NotebookNode) -> bool:
    """Return whether `cell` is the Colab install cell."""
    return TAG in cell.metadata.get("tags", ())


def insert_install_cell(cells: list[NotebookNode], repository: str, branch: str) -> None:
    """Insert the install cell before the first code cell, if `cells` import layerbook."""
    code_cells = [cell for cell in cells if cell.cell_type == "code"]
    if any("import layerbook" in cell.source for cell in code_cells):
        cell = new_code_cell(
            render_cell_source(repository, branch), id=TAG, metadata={"tags": [TAG]}
        )
        cells.insert(cells.index(code_cells[0]), cell)

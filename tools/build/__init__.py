"""Generates the notebooks, catalogues, handouts and tables of lessons."""

from pathlib import Path

from layerbook.i18n import add_catalogue_root

TOOLS_DIRECTORY = Path(__file__).parents[1]
add_catalogue_root(
    TOOLS_DIRECTORY
)  # not in tools/__init__.py: tools.install runs without layerbook

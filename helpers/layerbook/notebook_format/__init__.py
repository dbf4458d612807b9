"""Parses .ipynb files and analyzes the names in their cells, without running them."""

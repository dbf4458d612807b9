"""Checks whether the pretrained weights for lesson 17 can be downloaded."""

from functools import cache
from pathlib import Path

from layerbook.data._distilgpt2 import fetch


def is_loaded_by(code: str) -> bool:
    """Return whether the source `code` loads the weights."""
    return "layerbook.data.distilgpt2(" in code


@cache
def get_download_error() -> str:
    """Download the weights, so that no lesson shows a progress bar. Return the error, or ""."""
    try:
        fetch()
    except (OSError, ImportError) as error:
        return " ".join(["Lesson 17 lacks its weights.", *str(error).splitlines()[:2]])
    return ""


def is_unavailable_for(source: Path) -> bool:
    """Return whether the lesson `source` needs the weights and their download fails."""
    return is_loaded_by(source.read_text(encoding="utf-8")) and bool(get_download_error())

"""Skips tests that need lesson 17's weights if the download fails.

This is a plugin, because the hooks of conftest.py do not apply to the notebooks that nbval runs.
"""

import os

import pytest


def require_weights():
    from tools.build import weights  # deferred, because it imports torch

    if os.environ.get("LAYERBOOK_QUICK"):
        pytest.skip("LAYERBOOK_QUICK skips downloads")
    if error := weights.get_download_error():
        (pytest.fail if os.environ.get("LAYERBOOK_NO_SKIPS") else pytest.skip)(error)


def pytest_runtest_setup(item):
    """Check tests that use a kernel. tests/lessons.py checks in-process runs."""
    uses_kernel = item.path.suffix == ".ipynb" or item.path.parent.name == "browser"
    if uses_kernel and "17_gpt" in item.nodeid:
        require_weights()

"""Released lessons must run on the current package. Each subdirectory is one release."""

import json
from pathlib import Path

import pytest

from tests.lessons import run_code

RELEASED = [
    pytest.param(lesson, cells, id=f"{path.parent.name}-{lesson}")
    for path in sorted(Path(__file__).parent.glob("*/code.json"))
    for lesson, cells in json.loads(path.read_bytes()).items()
]


@pytest.mark.parametrize("lesson, cells", RELEASED)
def test_released_code_runs_and_every_widget_renders(lesson, cells):
    run = run_code(cells)
    assert len(run.explorers) >= 2
    assert all(
        value.render_static() for value in run.displayed_values if hasattr(value, "render_static")
    )

"""Measures latency from key press to paint. docs/speed.md has the method and the results.

python -m tools.benchmarks.explorers [--steps] [01 06 ...]

Build the web edition first, or pass --steps, which skips the web, delay and drag measurements.
"""

import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, fields
from itertools import chain, islice
from pathlib import Path
from statistics import median

import nbformat
from playwright.sync_api import Locator, expect

from tools.browser import latency
from tools.browser.jupyterlab import TIMEOUT_MS, Lab, Notebook, run_jupyterlab
from tools.build.sources import select_sources
from tools.site.__main__ import SITE_DIRECTORY

PRESS_COUNT, DELAY_MS = 3, 100
BASELINE = """
import matplotlib.pyplot as plt
from ipywidgets import interact

@interact(fan_in=(10, 100))
def histogram(fan_in):
    plt.figure(figsize=(6.4, 4.8))  # matplotlib's default, which layerbook.setup changes
    plt.hist(torch.empty(100_000).uniform_(-fan_in**-0.5, fan_in**-0.5).numpy(), bins=50)
    plt.show()
"""


@dataclass
class Timing:
    """Median latencies in milliseconds. `first` covers each control's first key press only."""

    step: float
    first: float
    baseline: float
    delayed: float | None = None
    delayed_first: float | None = None
    delayed_baseline: float | None = None
    web: float | None = None
    drag: float | None = None


def _measure_controls(explorer: Locator) -> Iterator[list[float]]:
    """Yield the latencies of PRESS_COUNT key presses for each control of `explorer`."""
    for control in latency.find_controls(explorer):
        keys = islice(latency.generate_key_presses(control), PRESS_COUNT)
        if times := [ms for key in keys if (ms := latency.measure_key_press(explorer, key))]:
            yield times


def _measure_with_baseline(explorer: Locator, baseline: Locator) -> tuple[float, float, float]:
    """Return the median latency of all presses, of first presses, and of the `baseline` widget."""
    keys = latency.generate_key_presses(baseline.locator(".noUi-handle"))
    all_times, first_times, baseline_times = [], [], []
    for times in _measure_controls(explorer):
        all_times += times
        first_times.append(times[0])
        for key in islice(keys, PRESS_COUNT // 3):
            baseline_times.append(latency.measure_key_press(baseline, key, "img"))
            Notebook(baseline.page).wait_until_ready()
    return median(all_times), median(first_times), median(filter(None, baseline_times))


def measure_lesson(lab: Lab, lesson: str, only_steps: bool) -> Iterator[tuple[str, Timing]]:
    """Yield the name and timing of each explorer in `lesson`. `only_steps` is --steps."""
    path = lab.root_directory / "en" / f"{lesson}.ipynb"
    content = nbformat.read(path, 4)
    content.cells.append(nbformat.v4.new_code_cell(BASELINE))
    nbformat.write(content, path)
    notebook = lab.open(f"en/{path.name}")
    notebook.run_all()
    notebook.reveal_answers()
    page, baseline = notebook.page, notebook.page.locator(".widget-interact")
    expect(baseline.locator("img")).to_have_count(1, timeout=TIMEOUT_MS)
    latency.install(page)
    widgets = notebook.find_explorers()
    names = [f"{lesson[:2]} {x.locator('.lb-heading').text_content()}" for x in widgets]
    if only_steps:
        for name, widget in zip(names, widgets, strict=True):
            yield name, Timing(*_measure_with_baseline(widget, baseline))
        notebook.close()
        return
    web_page = lab.browser.new_page(viewport=page.viewport_size)  # a tab would hide `page`
    web_page.goto((SITE_DIRECTORY / "en" / f"{lesson}.html").as_uri())
    web_page.locator("details").evaluate_all("all => all.forEach(fold => { fold.open = true })")
    latency.install(web_page)
    web_explorers = web_page.locator(".lb-explorer").all()
    for name, widget, web_explorer in zip(names, widgets, web_explorers, strict=True):
        undelayed = _measure_with_baseline(widget, baseline)
        has_slider = widget.locator(".noUi-handle").count()
        drag_ms = latency.measure_drag(widget)["lag"] if has_slider else None
        page.evaluate("ms => { latencyProbe.delayMs = ms }", DELAY_MS)
        delayed = _measure_with_baseline(widget, baseline)
        page.evaluate("() => { latencyProbe.delayMs = 0 }")
        web_explorer.hover()
        web_page.wait_for_timeout(600)  # wait for its frames to load
        web_ms = median(chain(*_measure_controls(web_explorer)))
        yield name, Timing(*undelayed, *delayed, web_ms, drag_ms)
    web_page.close()
    notebook.close()


def _format_row(name: str, latencies: Iterable[float | None]) -> str:
    return " | ".join([name, *("" if ms is None else f"{ms:.0f}" for ms in latencies)])


def main(arguments: list[str]) -> None:
    """Print the latencies of each explorer in the lessons that `arguments` select."""
    prefixes = [argument for argument in arguments if argument != "--steps"]
    only_steps = prefixes != arguments
    if not only_steps and not SITE_DIRECTORY.exists():
        sys.exit("Build the web edition first: python -m tools.site")
    rows = []
    print("explorer", *(field.name for field in fields(Timing)), sep=" | ")
    with tempfile.TemporaryDirectory() as scratch, run_jupyterlab(Path(scratch)) as lab:
        for source in select_sources(prefixes):
            for name, timing in measure_lesson(lab, source.stem, only_steps):
                rows.append(astuple(timing))
                print(_format_row(name, rows[-1]), flush=True)
    columns = [[ms for ms in column if ms is not None] for column in zip(*rows, strict=True)]
    print(_format_row("median", [median(column) if column else None for column in columns]))
    print(_format_row("slowest", [max(column, default=None) for column in columns]))


if __name__ == "__main__":
    main(sys.argv[1:])

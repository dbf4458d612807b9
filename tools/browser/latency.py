"""Operates an explorer's controls by keyboard and mouse, and measures latency with latency.js."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from playwright.sync_api import Locator, Page

_SLIDERS = ".noUi-handle, [type=range]"
_CONTROLS = (
    f"{_SLIDERS}, .widget-toggle-buttons, [role=radiogroup], select, [type=checkbox], [type=text],"
    " .lb-grid > :first-child input"
)
_GET_VALUE_AND_MAXIMUM = """e => ['valuenow', 'valuemax'].map(
  (name, n) => Number(e.getAttribute('aria-' + name) ?? [e.value, e.max][n]))"""


def install(page: Page) -> None:
    """Load latency.js into `page`."""
    page.add_script_tag(path=Path(__file__).with_suffix(".js"))


def find_controls(explorer: Locator) -> list[Locator]:
    """Return a locator for each input control of `explorer`."""
    return explorer.locator(_CONTROLS).all()


def generate_key_presses(control: Locator) -> Iterator[str]:
    """Focus `control` and yield a key that changes it, forever. A slider reverses at its ends."""

    def matches(selector: str) -> bool:
        return bool(control.evaluate("(e, s) => e.matches(s)", selector))

    key, count = "ArrowRight", 0
    while True:
        target, count = control, count + 1
        if matches(_SLIDERS):
            value, maximum = control.evaluate(_GET_VALUE_AND_MAXIMUM)
            key = "ArrowLeft" if value == maximum else "ArrowRight" if value == 0 else key
        elif matches(".widget-toggle-buttons"):
            buttons = control.locator("button")
            target, key = buttons.nth(count % buttons.count()), "Space"
        elif matches("[role=radiogroup]"):
            target = control.locator(":checked")
        elif matches("[type=checkbox]"):
            key = "Space"
        elif matches("[type=text]"):
            key = "a" if count % 2 else "Backspace"
        else:
            key = "ArrowDown" if count % 2 else "ArrowUp"
        target.focus()
        yield key


def measure_key_press(container: Locator, key: str, selector: str = ".lb-picture") -> float | None:
    """Return the milliseconds from `key` to a new `selector` match in `container`, or None."""
    container.evaluate("e => e.scrollIntoView({block: 'center', behavior: 'instant'})")
    container.page.wait_for_timeout(200)  # about four key presses per second
    container.evaluate("(e, picture) => latencyProbe.observeKeyPress(e, picture)", selector)
    container.page.keyboard.press(key)
    return container.page.evaluate("() => latencyProbe.result")


def measure_drag(explorer: Locator) -> dict[str, Any]:
    """Drag the first slider of `explorer` back and forth for 1 s. Return latency.js's counts."""
    page = explorer.page
    explorer.evaluate("e => e.scrollIntoView({block: 'center', behavior: 'instant'})")
    page.wait_for_timeout(120)
    explorer.locator(".noUi-handle").first.hover()
    track = explorer.locator(".noUi-base").first.bounding_box()
    assert track
    explorer.evaluate("e => latencyProbe.observeDrag(e)")
    page.mouse.down()
    start, fraction = time.monotonic(), 0.0
    while fraction < 1:
        fraction = min(1, time.monotonic() - start)
        page.mouse.move(track["x"] + track["width"] * abs(1 - 2 * fraction), track["y"] + 2)
    page.mouse.up()
    page.wait_for_timeout(600)
    return page.evaluate("() => latencyProbe.stop()")

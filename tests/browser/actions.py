"""Notebook actions with real keyboard and mouse events."""

import shutil

from playwright.sync_api import expect

CONTROL_SELECTOR = ":is(button, input, .noUi-handle)"
WAIT_TWO_FRAMES = (
    "async () => { for (let n = 0; n < 2; n++) await new Promise(requestAnimationFrame) }"
)


def copy_lesson(lab, lesson, name):
    shutil.copy(lab.root_directory / lesson, lab.root_directory / name)
    return name


def click_at_position(page, element):
    """Click at the coordinates of `element`, so that anything that covers it gets the click."""
    box = element.bounding_box()
    page.mouse.click(box["x"] + min(box["width"] / 2, 12), box["y"] + box["height"] / 2)


def get_active_index(page):
    return page.evaluate("() => jupyterapp.shell.currentWidget.content.activeCellIndex")


def start_slides(page):
    """Start the slideshow from the title cell with the toolbar button."""
    page.locator(".jp-Notebook h1").click(position={"x": 20, "y": 10})
    page.locator(".jp-NotebookPanel-toolbar [data-command='deck:toggle']").click()
    expect(page.locator(".jp-Deck .jp-deck-mod-onscreen h1")).to_be_visible()
    page.evaluate(WAIT_TWO_FRAMES)

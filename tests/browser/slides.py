"""Navigates through a lesson's slides, and measures the layout of each."""

import os
from itertools import cycle

from playwright.sync_api import expect

from tests.browser.actions import (
    CONTROL_SELECTOR,
    WAIT_TWO_FRAMES,
    click_at_position,
    get_active_index,
    start_slides,
)

MEASURE_SLIDE_SCRIPT = """async (controls) => {
  await (SETTLE)();
  const cells = [...document.querySelectorAll('.jp-deck-mod-onscreen')];
  const findVisible = selector => cells.flatMap(cell => [...cell.querySelectorAll(selector)])
    .filter(e => e.checkVisibility({visibilityProperty: true}));
  const boxes = cells.map(cell => cell.getBoundingClientRect());
  const getFontSize = e => parseFloat(getComputedStyle(e).fontSize) * e.currentCSSZoom;
  const isCovered = e => {
    const {x, y, width, height} = e.getBoundingClientRect();
    return [4, width / 2, width - 4].some(
      offset => !e.contains(document.elementFromPoint(x + offset, y + height / 2)));
  };
  return {
    text: cells.map(cell => cell.innerText).join(' ').slice(0, 70),
    top: Math.min(...boxes.map(box => box.top)),
    bottom: Math.max(...boxes.map(box => box.bottom)),
    min_font_size: Math.min(
      ...findVisible('.jp-RenderedMarkdown p, .cm-line, .jp-RenderedText pre, .lb-picture')
        .map(getFontSize)),
    clipped: cells[0].closest('.jp-WindowedPanel-outer').scrollTop > 0
      || findVisible('.cm-scroller, .lb-picture').some(e => e.scrollWidth > e.clientWidth + 1),
    covered: findVisible('.lb-live ' + controls).filter(isCovered).length,
    has_oversized_code: findVisible('.lb-live code')
      .some(e => getFontSize(e) > getFontSize(e.parentElement)),
    controls: findVisible(`.lb-live ${controls}:not(.lb-upload, :disabled)`).length,
    cells: cells.length,
    questions: findVisible('.lb-live:has(.lb-answer)').length,
    replies: findVisible('.lb-answer ~ .lb-view').filter(e => e.innerText).length,
  };
}""".replace("SETTLE", WAIT_TWO_FRAMES)
FIRST_CONTROL_SCRIPT = """controls => document.querySelector(
  `.jp-deck-mod-onscreen .lb-live ${controls}:enabled, .jp-deck-mod-onscreen .noUi-handle`)"""
FORWARD_KEYS = ["Space", "ArrowRight", "PageDown", "ArrowDown"]
BACK_KEYS = ["ArrowLeft", "PageUp", "Shift+Space", "ArrowUp"]
SLIDE_TYPES_SCRIPT = """() => jupyterapp.shell.currentWidget.content.widgets
           .map(cell => cell.model.getMetadata('slideshow').slide_type)"""
SELECT_CELL_SCRIPT = "index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }"
NO_TRANSITIONS_CSS = (
    ".jp-Deck .jp-Cell, .jp-Deck-Remote, .jp-Deck-Remote * { transition: none !important }"
)


def _list_steps(page):
    """Map the index of each displayed cell to whether it is the last cell of its slide."""
    slide_types = page.evaluate(SLIDE_TYPES_SCRIPT)
    visible = [index for index, slide_type in enumerate(slide_types) if slide_type != "skip"]
    next_types = [*(slide_types[index] for index in visible[1:]), "slide"]
    return {
        index: slide_type == "slide" for index, slide_type in zip(visible, next_types, strict=True)
    }


def _measure_slide(page, name, index):
    metrics = page.evaluate(MEASURE_SLIDE_SCRIPT, CONTROL_SELECTOR)
    if directory := os.environ.get("LAYERBOOK_SLIDES"):
        page.wait_for_timeout(150)
        page.screenshot(path=f"{directory}/{name}-{index:02}.png")
    return metrics


def _assert_exit_shows_active_cell(page):
    expect(page.locator(".jp-Deck")).to_have_count(0)
    expect(page.locator(".jp-mod-commandMode .jp-Cell.jp-mod-active")).to_be_in_viewport()


def step_through_slides(page, name):
    """Navigate by keyboard, clicking a control on each slide. Return each slide's metrics."""
    steps, slides = _list_steps(page), []
    start_slides(page)
    for (index, is_complete), key in zip(steps.items(), cycle(FORWARD_KEYS)):
        assert get_active_index(page) == index
        if is_complete:
            slides.append(_measure_slide(page, name, index))
        if is_complete and slides[-1]["controls"]:
            control = page.evaluate_handle(FIRST_CONTROL_SCRIPT, CONTROL_SELECTOR)
            click_at_position(page, control)
            assert control.evaluate("e => e === document.activeElement"), slides[-1]
            if control.evaluate("e => e.matches('[type=text], [type=number]')"):
                key = "PageDown"  # a text input consumes the other keys
        page.keyboard.press(key)
    assert sum(slide["cells"] for slide in slides) == len(steps)
    for key, index in zip(BACK_KEYS, reversed([*steps][:-1]), strict=False):
        page.keyboard.press(key)
        assert get_active_index(page) == index
    page.keyboard.press("Escape")
    _assert_exit_shows_active_cell(page)
    return slides


def jump_through_slides(page, name):
    """Return each slide's metrics, selecting its last cell directly."""
    steps, slides = _list_steps(page), []
    start_slides(page)
    for index in filter(steps.get, steps):
        page.evaluate(SELECT_CELL_SCRIPT, index)
        slides.append(_measure_slide(page, name, index))
    assert sum(slide["cells"] for slide in slides) == len(steps)
    page.locator(".jp-Deck-Remote .jp-deck-mod-stop").click()
    _assert_exit_shows_active_cell(page)
    return slides

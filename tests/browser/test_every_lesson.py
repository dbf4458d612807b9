"""Opens and runs each lesson in each language, and checks its answers, explorers and slides."""

from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from layerbook.i18n import LANGUAGES, _, set_language
from tests.browser.axe import find_serious_violations
from tests.browser.slides import NO_TRANSITIONS_CSS, jump_through_slides, step_through_slides
from tests.lessons import LESSONS
from tools.browser import latency
from tools.build.predictions import ANSWER_TAG

# The height in pixels of a 720-pixel window without JupyterLab's menus and status bar.
VISIBLE_HEIGHT = 580
CONTENT_SELECTOR = (
    ".lb-live, .jp-RenderedHTML > .lb-picture, .jp-RenderedMarkdown, .jp-RenderedImage"
)
CELL_VISIBILITY_SCRIPT = """() => jupyterapp.shell.currentWidget.content.widgets.map(
  cell => cell.inputArea.node.checkVisibility({visibilityProperty: true}))"""
IS_RENDERED_SCRIPT = """() => jupyterapp.shell.currentWidget.content.widgets.at(-1)?.node
  .querySelector('.jp-RenderedMarkdown')?.textContent.includes('torch')"""


@pytest.fixture(scope="module")
def lab(lab):
    """Disable the cell toolbar, which slides hide but JupyterLab rebuilds at each navigation."""
    lab.disable_extension("@jupyterlab/cell-toolbar-extension")
    return lab


@pytest.fixture(scope="module")
def shared_notebook(shared_notebook):
    latency.install(shared_notebook.page)
    shared_notebook.page.add_script_tag(path=Path(__file__).with_name("speed_up_editors.js"))
    shared_notebook.page.add_style_tag(content=NO_TRANSITIONS_CSS)
    return shared_notebook


@pytest.fixture(scope="module", params=LANGUAGES)
def lesson_language(request, shared_notebook):
    """Use the dark theme for Chinese, so that both themes are tested."""
    shared_notebook.use_dark_theme(request.param == "zh")
    return request.param


def assert_answer_visibility(page, cells, expected):
    answers = [ANSWER_TAG in cell.metadata.get("tags", []) for cell in cells]
    page.wait_for_function("jupyterapp.shell.currentWidget.content.widgets.every(c => c.inputArea)")
    visibility = zip(page.evaluate(CELL_VISIBILITY_SCRIPT), answers, strict=True)
    assert {actual for actual, is_answer in visibility if is_answer} == {expected}


def assert_explorer_fits_and_responds(explorer):
    page, picture = explorer.page, explorer.locator(".lb-view .lb-picture")
    assert explorer.bounding_box()["height"] <= VISIBLE_HEIGHT, explorer.inner_text()
    assert picture.evaluate("e => e.scrollWidth <= e.clientWidth"), explorer.inner_text()
    before = picture.element_handle()
    page.keyboard.press(next(latency.generate_key_presses(latency.find_controls(explorer)[0])))
    page.wait_for_function("old => !old.isConnected", arg=before, timeout=30_000)
    expect(picture).not_to_contain_text(_("This picture could not be drawn:"))
    if explorer.locator(".noUi-handle").count():
        actual = latency.measure_drag(explorer)
        assert actual["pictures"] and actual["focused"] and actual["blank"] == actual["shift"] == 0


def has_layout_error(slide):
    is_obscured = slide["clipped"] or slide["covered"] or slide["has_oversized_code"]
    return is_obscured or slide["top"] < 0 or slide["bottom"] > 720 or slide["min_font_size"] < 18


@pytest.mark.parametrize("lesson", LESSONS)
def test_lesson_hides_answers_runs_responds_and_fits_on_slides(
    lab, load_notebook, lesson_language, lesson
):
    set_language(lesson_language)
    path = f"{lesson_language}/{lesson}.ipynb"
    cells, notebook = nbformat.read(lab.root_directory / path, 4).cells, load_notebook(path)
    page = notebook.page
    page.wait_for_function(IS_RENDERED_SCRIPT, polling=200)
    assert_answer_visibility(page, cells, False)
    notebook.run_all()
    assert_answer_visibility(page, cells, False)
    notebook.reveal_answers()
    assert_answer_visibility(page, cells, True)

    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    expect(page.locator(".jp-RenderedMarkdown", has_text="**")).to_have_count(0)
    expect(page.locator(".jp-RenderedMarkdown", has_text="$")).to_have_count(0)
    expect(page.locator("mjx-merror")).to_have_count(0)
    assert len(explorers := notebook.find_explorers()) >= 2
    for explorer in explorers:
        assert_explorer_fits_and_responds(explorer)
    assert find_serious_violations(page, CONTENT_SELECTOR) == []

    # Both languages have the same cells and controls, so keyboard navigation is tested in one.
    slides = (step_through_slides if lesson_language == "en" else jump_through_slides)(
        page, f"{lesson_language}-{lesson}"
    )
    invalid_slides = [slide for slide in slides if has_layout_error(slide)]
    assert not invalid_slides, "\n".join(map(str, invalid_slides))
    questions = [slide for slide in slides if slide["questions"]]
    assert len(questions) >= 2 and {(s["cells"], s["replies"]) for s in questions} == {(1, 0)}

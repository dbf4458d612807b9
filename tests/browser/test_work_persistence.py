"""Submissions, choices before any cell has run, reruns, and updates while a tab is open."""

import shutil
import zipfile

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from layerbook.workspace import archive, progress_record, progress_store, sync
from layerbook.workspace.archive import zip_format
from tests.browser.conftest import KERNEL_METADATA
from tests.browser.test_save_and_restore import append_to_cell, click_file_menu, close_dialog
from tests.workspace.notebook_helpers import edit_cells, make_local_cell, read_cells, replace_text

LESSON = "en/00_start.ipynb"
SECRET = "patient4711"


def get_entry(lab, kind, name):
    return progress_store.load_record(lab.root_directory).get_entry((kind, name))


def download_members(page, menu_entry, directory):
    with page.expect_download() as download:
        click_file_menu(page, menu_entry)
    download.value.save_as(path := directory / download.value.suggested_filename)
    close_dialog(page, path.name)
    with zipfile.ZipFile(path) as zipped:
        return path.name, {name: zipped.read(name) for name in zipped.namelist()}


def test_rerun_is_not_an_attempt_and_uploads_are_only_in_the_backup(lab, open_notebook, tmp_path):
    answer = (
        "def row_totals(m):\n    return m.sum(dim={})\nexercise('row_totals').check(row_totals)"
    )
    sources = [
        "from layerbook import exercise, labs\nlabs.capstone.upload()",
        answer.format(0),
        "import glob\nprint([open(path).read() for path in glob.glob('uploads/*')])",
        answer.format(1),
    ]
    cells = list(map(new_code_cell, sources))
    nbformat.write(
        new_notebook(cells=cells, metadata=KERNEL_METADATA), lab.root_directory / "en/own.ipynb"
    )
    notebook = open_notebook("en/own.ipynb")
    page = notebook.page
    notebook.run_command("notebook:run-all-cells")
    expect(page.get_by_text("✓ Right.")).to_be_visible()
    solved = get_entry(lab, progress_record.EXERCISE, "row_totals")

    with page.expect_file_chooser() as chooser:
        page.locator(".lb-upload").click()
    chooser.value.set_files({"name": "a.csv", "mimeType": "text/csv", "buffer": SECRET.encode()})
    expect(page.get_by_text("uploads/a.csv")).to_be_visible()
    page.locator(".cm-content", has_text="dim=0").click()
    page.keyboard.press("Shift+Enter")
    page.keyboard.press("Shift+Enter")
    expect(page.get_by_text(SECRET)).to_be_visible()
    rerun = get_entry(lab, progress_record.EXERCISE, "row_totals")
    assert (rerun.status, rerun.last_tried) == ("right", solved.last_tried)

    name, members = download_members(page, "Hand In My Work", tmp_path)
    assert name == zip_format.SUBMISSION_NAME and b"dim=1" in members["en/own.ipynb"]
    assert SECRET not in str(members)
    name, members = download_members(page, "Save All My Work", tmp_path)
    assert name == zip_format.BACKUP_NAME and members["en/uploads/a.csv"] == SECRET.encode()
    assert SECRET.encode() in members["en/own.ipynb"]


def test_choice_before_the_cell_has_run_is_recorded(lab, open_notebook):
    page = open_notebook("zh/00_start.ipynb").page
    preview = page.locator(".lb-still:has(details)").first
    for choice in (0, 1):  # wrong, and then right
        with page.expect_response(lambda r: r.request.method == "POST" and "progress" in r.url):
            preview.locator("summary").nth(choice).click()
        expect(preview.locator(".lb-choice-note")).to_be_visible()
    entry = get_entry(lab, progress_record.QUESTION, "start_sum_shape")
    assert (entry.status, entry.first_choice) == ("wrong", 0)
    page.locator(".lb-count").scroll_into_view_if_needed()
    expect(page.locator(".lb-question-start_sum_shape")).to_contain_text("✗")


def test_reload_from_disk_works_for_a_notebook_that_is_not_a_lesson(lab, open_notebook):
    path = lab.root_directory / "changed.ipynb"
    nbformat.write(new_notebook(cells=[new_code_cell("'first'")], metadata=KERNEL_METADATA), path)
    page = open_notebook(path.name).page
    replace_text(path, "first", "second")
    append_to_cell(page, "'first'", " # discarded")
    page.keyboard.press("Control+s")
    page.get_by_role("button", name="Reload from Disk").click()
    append_to_cell(page, "'second'", " # saved")
    with page.expect_response(lambda r: r.request.method == "PUT" and path.name in r.url):
        page.keyboard.press("Control+s")
    assert read_cells(path)[0]["source"] == "'second' # saved"


@pytest.mark.parametrize("trigger", ["save", "poll"])
def test_open_tab_keeps_its_edits_through_an_update_and_a_restore(
    lab, open_notebook, tmp_path, trigger
):
    lesson, installed = lab.root_directory / LESSON, sync.get_shipped_directory()
    older = tmp_path / "older"
    (older / "en").mkdir(parents=True)
    replace_text(shutil.copy(installed / LESSON, older / LESSON), "Three students", "Tree students")
    lesson.unlink()
    sync.update_workspace(lab.root_directory, older)
    sync.update_workspace(other := tmp_path / "other", older)
    edit_cells(other / LESSON, lambda cells: cells.insert(1, make_local_cell("Written elsewhere")))
    backup = archive.pack_backup(other, older).content

    page = open_notebook(LESSON).page
    expect(page.get_by_text("Tree students").last).to_be_attached()
    append_to_cell(page, "marks.shape", " # unsaved")
    if trigger == "save":  # a hidden tab does not poll
        page.evaluate("() => { Object.defineProperty(document, 'hidden', {value: true}) }")
    sync.update_workspace(lab.root_directory, installed)
    archive.restore_archive(backup, lab.root_directory)
    if trigger == "save":
        page.keyboard.press("Control+s")
    expect(page.locator(".lb-dialog")).to_contain_text(LESSON)
    page.keyboard.type(" dd\n")  # keys typed while the dialog is open must not delete a cell
    page.locator(".lb-dialog button").click()
    expect(page.locator(".jp-Cell.jp-mod-active")).to_contain_text("# unsaved")
    expect(page.get_by_text("Written elsewhere").last).to_be_attached()

    append_to_cell(page, "marks.shape", " # later")
    with page.expect_response(lambda r: r.request.method == "PUT" and LESSON in r.url):
        page.keyboard.press("Control+s")
    text = "\n".join(cell["source"] for cell in read_cells(lesson))
    assert "marks.shape # unsaved # later" in text and "Written elsewhere" in text
    assert "Three students" in text and "Tree students" not in text

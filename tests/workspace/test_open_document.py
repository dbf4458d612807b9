"""A lesson whose file is rewritten while a tab has it open."""

import shutil

import pytest

from layerbook.workspace import archive, sync
from layerbook.workspace.open_document import merge_into_file
from layerbook.workspace.update_report import UpdateReport
from tests.workspace.notebook_helpers import (
    ANSWERED,
    NAME,
    STUB,
    edit_cells,
    make_local_cell,
    read_cells,
    read_sources,
    replace_text,
    ship_lessons,
)

V1, V2 = (["# Title", f"This is the text of version {number}.", STUB] for number in (1, 2))


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(sync, "get_shipped_directory", lambda: tmp_path / "shipped")
    sync.update_workspace(tmp_path / "workspace", ship_lessons(tmp_path, V1))
    return tmp_path / "workspace"


def test_unsaved_edits_and_outputs_merge_with_an_update_and_a_restore(directory, tmp_path):
    loaded = (directory / NAME).read_text()
    tab = shutil.copy(directory / NAME, tmp_path / "tab.ipynb")
    replace_text(tab, "...", "x + x")
    edit_cells(tab, lambda cells: cells[2].update(execution_count=7))
    other = shutil.copytree(directory, tmp_path / "other")
    edit_cells(other / NAME, lambda cells: cells.insert(1, make_local_cell("Restored")))
    saved = archive.pack_backup(other).content
    sync.update_workspace(directory, ship_lessons(tmp_path, V2))
    archive.restore_archive(saved, directory)

    merge_into_file(directory, NAME, loaded, tab.read_text())
    assert read_sources(directory / NAME) == [V2[0], "Restored", V2[1], ANSWERED]
    assert read_cells(directory / NAME)[-1]["execution_count"] == 7
    assert sync.update_workspace(directory, tmp_path / "shipped") == UpdateReport()


def test_restored_second_answer_survives_an_unsaved_edit_of_the_first(directory, tmp_path):
    replace_text(directory / NAME, "...", "x")
    saved = archive.pack_backup(directory).content
    replace_text(directory / NAME, "return x", "return x + x")
    loaded, tab = (directory / NAME).read_text(), shutil.copy(directory / NAME, tmp_path / "tab")
    replace_text(tab, "x + x", "2 * x")
    archive.restore_archive(saved, directory)
    merge_into_file(directory, NAME, loaded, tab.read_text())
    assert read_sources(directory / NAME)[2:] == [
        "!",
        *(STUB.replace("...", x) for x in ("x", "2 * x")),
    ]


def test_unedited_tab_does_not_change_the_file(directory, tmp_path):
    loaded = (directory / NAME).read_text()
    sync.update_workspace(directory, ship_lessons(tmp_path, V2))
    updated = (directory / NAME).read_bytes()
    assert merge_into_file(directory, NAME, loaded, loaded) == UpdateReport()
    assert (directory / NAME).read_bytes() == updated


def test_edits_that_another_program_overwrote_are_backed_up(directory, tmp_path):
    replace_text(directory / NAME, "...", "x + x")
    loaded = (directory / NAME).read_text()
    shutil.copy(tmp_path / "shipped" / NAME, directory / NAME)
    assert ANSWERED in read_sources(
        merge_into_file(directory, NAME, loaded, loaded).backup_directory / NAME
    )


def test_damaged_file_raises_and_is_not_changed(directory):
    loaded = (directory / NAME).read_text()
    (directory / NAME).write_text("{")
    with pytest.raises(ValueError, match=NAME):
        merge_into_file(directory, NAME, loaded, loaded)
    assert (directory / NAME).read_text() == "{"

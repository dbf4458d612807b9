import json

import pytest

from layerbook.workspace import filesystem
from layerbook.workspace.merging import notices
from layerbook.workspace.progress_record import NewerFormatError
from layerbook.workspace.sync import update_workspace
from layerbook.workspace.update_report import MergedLesson, UpdateReport
from layerbook.workspace.version_history import VERSIONS_FILE_NAME, compute_fingerprint
from tests.workspace.notebook_helpers import (
    ANSWERED,
    NAME,
    STUB,
    make_cell,
    make_local_cell,
    read_code_sources,
    read_files,
    read_sources,
    replace_text,
    ship_lessons,
    write_notebook,
)

NAMES = [NAME, "en/02.ipynb", "zh/01.ipynb"]


def make_version(number, answer=STUB):
    return ["# Title", f"This is the text of version {number}.", answer]


@pytest.fixture
def ship_version(tmp_path):
    return lambda number: ship_lessons(tmp_path, make_version(number), NAMES)


@pytest.fixture
def directory(tmp_path, ship_version):
    update_workspace(tmp_path / "我的 lessons", ship_version(1))
    replace_text(tmp_path / "我的 lessons" / NAME, "...", "x + x")
    return tmp_path / "我的 lessons"


def downgrade_to_first_release(directory, delivered):
    """Delete the histories, since the first release stored only the fingerprints `delivered`."""
    for path in (directory / filesystem.INTERNAL_DIRECTORY).rglob("*.json"):
        path.unlink()
    (directory / VERSIONS_FILE_NAME).write_text(json.dumps({"format": 1, "delivered": delivered}))


def test_update_without_changes_writes_nothing(directory, ship_version, monkeypatch):
    monkeypatch.delattr(filesystem, "write_atomically")
    assert update_workspace(directory, ship_version(1)) == UpdateReport()


def test_update_backs_up_edited_lessons_and_reports_the_changes(directory, tmp_path):
    before = (directory / NAME).read_bytes()
    new = [*make_version(2), STUB.replace("double", "halve")]
    report = update_workspace(directory, ship_lessons(tmp_path, new, NAMES))
    assert [read_sources(directory / name) for name in NAMES] == [
        [*make_version(2, ANSWERED), new[-1]],
        new,
        new,
    ]
    assert report.refreshed == [directory / name for name in NAMES[1:]]
    cell_counts = {"changed": 1, "added": 1, "removed": 0}
    assert report.merged == [MergedLesson(directory / NAME, 0, cell_counts, ("halve",))]
    lines = report.format_lines()[:3]
    assert "2" in lines[0] and NAME in lines[1] and "halve" in lines[1]
    assert f"backups/{report.backup_directory.name}" in lines[2]
    backups = read_files(report.backup_directory)
    assert backups.pop("what-changed.txt").decode().splitlines()[:3] == lines
    assert backups == {NAME: before}


def test_backups_are_never_overwritten(directory, ship_version):
    for number in (2, 3, 4):
        update_workspace(directory, ship_version(number))
    backups = sorted(read_sources(path) for path in directory.glob(f"backups/*/{NAME}"))
    assert backups == [make_version(number, ANSWERED) for number in (1, 2, 3)]


@pytest.mark.parametrize("was_edited", [True, False])
def test_older_version_saved_by_an_open_tab_is_merged(directory, ship_version, was_edited):
    lesson = directory / NAMES[not was_edited]
    tab_content = lesson.read_bytes()
    update_workspace(directory, ship_version(2))
    lesson.write_bytes(tab_content)
    replace_text(lesson, "# Title", "# My title")
    update_workspace(directory, ship_version(2))
    assert read_sources(lesson) == [
        "# My title",
        *make_version(2, ANSWERED if was_edited else STUB)[1:],
    ]


def test_save_during_an_update_is_not_lost(directory, ship_version, monkeypatch):
    write_file = filesystem.write_atomically

    def write_after_concurrent_save(path, content):
        if path.name == "01.ipynb.json" and path.parent.name == "en":
            replace_text(directory / NAME, "x + x", "2 * x")
        write_file(path, content)

    monkeypatch.setattr(filesystem, "write_atomically", write_after_concurrent_save)
    update_workspace(directory, ship_version(2))
    assert read_sources(directory / NAME) == make_version(2, STUB.replace("...", "2 * x"))


def test_new_files_from_the_first_release_are_merged_into_their_lesson(directory, ship_version):
    update_workspace(directory, ship_version(2))
    write_notebook(directory / NAME, make_version(1, ANSWERED))
    write_notebook(directory / "en/01.new.ipynb", [*make_version(2), make_local_cell("My note")])
    write_notebook(directory / "en/01.new2.ipynb", make_version(2))
    write_notebook(directory / "en/01.newer.ipynb", ["Not ours"])
    report = update_workspace(directory, ship_version(3))
    assert read_sources(directory / NAME) == [*make_version(3, ANSWERED), "My note"]
    assert sorted(read_files(directory / "en")) == ["01.ipynb", "01.newer.ipynb", "02.ipynb"]
    assert "My note" in read_sources(report.backup_directory / "en/01.new.ipynb")


def test_upstream_change_is_applied_when_the_base_is_unknown(directory, ship_version):
    digests = [compute_fingerprint((ship_version(number) / NAME).read_bytes()) for number in (1, 2)]
    downgrade_to_first_release(directory, {NAME: digests})
    update_workspace(directory, ship_version(2))
    assert read_sources(directory / NAME) == [
        *make_version(2)[:2],
        "!",
        make_version(1)[1],
        ANSWERED,
    ]
    assert notices.MAY_BE_OLD["en"] in (directory / NAME).read_text()


def test_format_1_versions_file_is_read(tmp_path, ship_version):
    directory = tmp_path / "stored"
    write_notebook(directory / NAME, [make_cell("v1", id="a")])
    digest = "aa55e685137286f228d7c94a4800653b77df657ce2bd15071a66d1b340eda5d9"
    downgrade_to_first_release(directory, {NAME: [digest]})
    assert update_workspace(directory, ship_version(2)).refreshed == [directory / NAME]
    record = json.loads((directory / VERSIONS_FILE_NAME).read_bytes())
    assert record["format"] == 1 and record["delivered"][NAME][0] == digest


@pytest.mark.parametrize(
    "damaged_content", ["", "[]", '{"format": 1}', '{"format": 1, "delivered": 3}']
)
@pytest.mark.parametrize("pattern", [VERSIONS_FILE_NAME, ".layerbook/*/*.json", "**/*.json"])
def test_damaged_version_files_lose_no_answer_or_upstream_change(
    directory, ship_version, damaged_content, pattern
):
    paths = set(directory.glob(pattern))
    for path in paths:
        path.write_text(damaged_content)
    report = update_workspace(directory, ship_version(2))
    assert set(report.damaged_records) == paths
    for copy in report.damaged_records.values():
        assert copy.read_text() == damaged_content and report.format_path(copy) in "".join(
            report.format_lines()
        )
    assert update_workspace(directory, ship_version(2)) == UpdateReport()
    assert set(make_version(2, ANSWERED)) <= set(read_sources(directory / NAME))
    assert read_code_sources(directory / NAME) == [ANSWERED]


@pytest.mark.parametrize("name", [VERSIONS_FILE_NAME, f".layerbook/{NAME}.json"])
def test_version_file_with_a_newer_format_raises_and_is_unchanged(directory, ship_version, name):
    (directory / name).write_text('{"format": 2}')
    before = read_files(directory)
    with pytest.raises(NewerFormatError):
        update_workspace(directory, ship_version(2))
    assert read_files(directory) == before


def test_write_failure_is_reported_and_other_files_are_updated(
    directory, ship_version, monkeypatch
):
    write_file = filesystem.write_atomically

    def write_unless_locked(path, content):
        if path == directory / NAME:
            raise PermissionError("in use")
        write_file(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(filesystem, "write_atomically", write_unless_locked)
        report = update_workspace(directory, ship_version(2))
    assert report.has_failures and any(
        NAME in line and "in use" in line for line in report.format_lines()
    )
    assert [read_sources(directory / name) for name in NAMES] == [
        make_version(1, ANSWERED),
        *[make_version(2)] * 2,
    ]
    update_workspace(directory, ship_version(2))
    assert read_sources(directory / NAME) == make_version(2, ANSWERED)


def test_new_lessons_are_reported_except_in_a_new_workspace(directory, tmp_path):
    (directory / NAMES[1]).unlink()
    shipped = ship_lessons(tmp_path, make_version(1), ["en/14.ipynb", "zh/14.ipynb"])
    report, first = (
        update_workspace(directory, shipped),
        update_workspace(tmp_path / "fresh", shipped),
    )
    assert (
        report.new_lessons == [directory / "en/14.ipynb", directory / "zh/14.ipynb"]
        and not first.new_lessons
    )
    assert [len(report.copied), len(first.copied), len(first.format_lines())] == [3, 5, 1]
    assert report.format_lines()[1].count("14.ipynb") == 1


def test_deleted_lesson_is_copied_again(directory, ship_version):
    (directory / NAME).unlink()
    assert update_workspace(directory, ship_version(1)).copied == [directory / NAME]
    assert read_sources(directory / NAME) == make_version(1)


def test_empty_shipped_notebook_is_reported_and_skipped(directory, ship_version):
    write_notebook(ship_version(2) / "en/0 Untitled.ipynb", [])
    assert "Untitled" in update_workspace(directory, ship_version(2)).messages[0]
    assert read_sources(directory / NAME) == make_version(2, ANSWERED)


DAMAGED_CONTENTS = [b"", b"\0" * 9, b'{"cells": [{"cell_ty', b"\xff half", b"[]", b'{"cells": []}']


@pytest.mark.parametrize(
    "damaged_content", [*DAMAGED_CONTENTS, b'{"cells": [3]}', pytest.param(b"[" * 9999, id="deep")]
)
def test_damaged_lesson_is_kept_and_a_new_file_is_created(directory, ship_version, damaged_content):
    lesson, new_path = directory / NAME, directory / "en/01.new.ipynb"
    lesson.write_bytes(damaged_content)
    assert all(
        name in update_workspace(directory, ship_version(1)).format_lines()[0]
        for name in (NAME, new_path.name)
    )
    assert read_sources(new_path) == make_version(1)
    replace_text(new_path, "...", "x + x")
    assert (
        update_workspace(directory, ship_version(2)).damaged_lessons == {lesson: new_path}
        and lesson.read_bytes() == damaged_content
    )
    lesson.unlink()
    update_workspace(directory, ship_version(2))
    assert read_sources(lesson) == make_version(2, ANSWERED) and not new_path.exists()

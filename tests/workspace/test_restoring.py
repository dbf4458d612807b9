import io
import shutil
import subprocess
import zipfile

import pytest

from layerbook.workspace import progress_record, progress_store
from layerbook.workspace.archive import MANIFEST_NAME, pack_backup, restore_archive, zip_format
from layerbook.workspace.sync import update_workspace
from layerbook.workspace.update_report import UpdateReport
from layerbook.workspace.version_history import VERSIONS_FILE_NAME
from tests.workspace.notebook_helpers import (
    ANSWERED,
    NAME,
    STUB,
    edit_cells,
    make_cell,
    make_local_cell,
    read_cells,
    read_code_sources,
    read_files,
    read_sources,
    replace_text,
    ship_lessons,
    write_notebook,
)

NAMES = [NAME, "en/02.ipynb"]
V1, V2 = (["# Title", f"This is the text of version {number}.", STUB] for number in (1, 2))


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in ({MANIFEST_NAME: '{"format": 1, "bases": {}}'} | members).items():
            file.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def shipped(tmp_path):
    return ship_lessons(tmp_path, V1, NAMES)


@pytest.fixture
def workspace(tmp_path, shipped):
    update_workspace(tmp_path / "first", shipped)
    replace_text(tmp_path / "first" / NAME, "...", "x + x")
    return tmp_path / "first"


@pytest.fixture
def other_workspace(tmp_path, shipped):
    update_workspace(tmp_path / "other", shipped)
    return tmp_path / "other"


def test_restore_into_a_newer_clone_adds_no_untracked_internal_files(tmp_path, shipped):
    first = shutil.copytree(shipped, tmp_path / "monday")
    replace_text(first / NAME, "...", "x + x")
    write_notebook(first / "en/mine.ipynb", ["My own"])
    saved = pack_backup(first, shipped).content
    clone = shutil.copytree(ship_lessons(tmp_path, V2, NAMES), tmp_path / "friday")
    edit_cells(clone / NAME, lambda cells: cells[2].update(execution_count=1))
    subprocess.run(["git", "init", "-q"], cwd=clone, check=True)
    assert restore_archive(saved, clone, shipped).backup_directory
    assert (
        read_sources(clone / NAME) == [*V2[:2], ANSWERED]
        and not (clone / VERSIONS_FILE_NAME).exists()
    )
    untracked = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=clone)
    assert untracked.decode().split() == [*NAMES, "en/mine.ipynb"]


def record_attempt(directory, day):
    time = f"2026-03-{day:02}T00:00:00.000+00:00"
    entry = progress_record.Entry("right", first_tried=time, last_tried=time)
    saved = progress_record.Record({(progress_record.EXERCISE, "double"): entry})
    (directory / progress_record.FILE_NAME).write_bytes(saved.to_bytes())


@pytest.mark.parametrize("saved_day, present_day", [(2, 1), (1, 2), (1, 1)])
def test_both_answers_are_kept_and_the_later_attempt_goes_last(
    workspace, other_workspace, shipped, saved_day, present_day
):
    edit_cells(workspace / NAME, lambda cells: cells.insert(1, make_local_cell("From Binder")))
    edit_cells(other_workspace / NAME, lambda cells: cells.insert(2, make_local_cell("From home")))
    replace_text(other_workspace / NAME, "...", "2 * x")
    for directory, day in [(workspace, saved_day), (other_workspace, present_day)]:
        (directory / "notes.txt").write_text(directory.name)
        record_attempt(directory, day)
    saved = pack_backup(workspace, shipped).content
    assert (
        other_workspace / "notes.restored.txt"
        in restore_archive(saved, other_workspace, shipped).restored
    )
    answers = [ANSWERED, STUB.replace("...", "2 * x")][:: -1 if saved_day > present_day else 1]
    assert read_sources(other_workspace / NAME) == [
        V1[0],
        "From Binder",
        V1[1],
        "From home",
        "!",
        *answers,
    ]
    first_result = read_files(other_workspace)
    assert (first_result["notes.txt"], first_result["notes.restored.txt"]) == (b"other", b"first")
    repeated = restore_archive(saved, other_workspace, shipped)
    assert len(repeated.messages) == 1 and repeated == UpdateReport(messages=repeated.messages)
    assert read_files(other_workspace) == first_result


def test_each_newer_backup_supersedes_the_previous_answer(workspace, other_workspace, shipped):
    replace_text(other_workspace / NAME, "...", "0")
    for day, (old, new) in enumerate([("x + x", "1"), ("return 1", "return 2")], 1):
        replace_text(workspace / NAME, old, new)
        record_attempt(workspace, day)
        restore_archive(pack_backup(workspace, shipped).content, other_workspace, shipped)
    assert read_code_sources(other_workspace / NAME) == [
        STUB.replace("...", value) for value in "012"
    ]


def test_old_second_answer_is_restored_above_the_newer_answer(workspace, shipped):
    second_answer = STUB.replace("...", "x")
    edit_cells(workspace / NAME, lambda cells: cells.append(make_local_cell(second_answer)))
    saved = pack_backup(workspace, shipped).content
    write_notebook(
        workspace / NAME, [*V1[:2], make_cell(STUB, source=STUB.replace("...", "2 * x"))]
    )
    restore_archive(saved, workspace, shipped)
    assert read_code_sources(workspace / NAME) == [
        ANSWERED,
        second_answer,
        STUB.replace("...", "2 * x"),
    ]


@pytest.mark.parametrize("newer", ["a = 1", "a = 1\nb = 2\nc = 3", "b = 2\na = 1", "z = 0"])
def test_newer_cell_stays_active_and_the_restored_version_is_inactive(workspace, shipped, newer):
    older = "a = 1\nb = 2"
    edit_cells(workspace / NAME, lambda cells: cells.append(make_local_cell(older)))
    saved = pack_backup(workspace, shipped).content
    replace_text(workspace / NAME, older, newer)
    assert restore_archive(saved, workspace, shipped).merged[0].notice_count == 1
    assert read_sources(workspace / NAME)[3:] == [newer, "!", older]
    assert read_code_sources(workspace / NAME) == [ANSWERED, newer]


OLD_HELPER, NEW_HELPER = (f"def helper(x):\n    return {value}" for value in ("x", "2 * x"))
USES_HELPER = STUB.replace("...", "helper(x)")


@pytest.mark.parametrize(
    "saved_cells",
    [
        [make_local_cell(OLD_HELPER), make_cell(STUB, source=USES_HELPER)],
        [make_cell(STUB, source=f"{OLD_HELPER}\n{USES_HELPER}")],
        [make_cell(STUB, source=USES_HELPER), make_local_cell("def double(x):\n    return x")],
        [make_cell(STUB, source=USES_HELPER), make_local_cell(STUB.replace("...", "x"))],
    ],
)
def test_restored_cell_that_redefines_a_used_name_is_inactive(workspace, shipped, saved_cells):
    write_notebook(workspace / NAME, [*V1[:2], *saved_cells])
    saved = pack_backup(workspace, shipped).content
    write_notebook(
        workspace / NAME,
        [V1[0], make_local_cell(NEW_HELPER), V1[1], make_cell(STUB, source=USES_HELPER)],
    )
    for _repeat in range(2):
        restore_archive(saved, workspace, shipped)
        assert read_code_sources(workspace / NAME) == [NEW_HELPER, USES_HELPER]
        result = read_sources(workspace / NAME)
        assert len(result) == 6 and result[result.index("!") + 1] in [
            cell["source"] for cell in saved_cells
        ]


def test_restored_code_that_redefines_no_used_name_stays_active(
    workspace, other_workspace, shipped
):
    saved_code = ["import math\nrate = 1", "for i in range(3): print(i)"]
    present_code = ["rate = 1\nimport math", "for i in range(2): print(i, rate, math.pi)"]
    for directory, code in [(workspace, saved_code), (other_workspace, present_code)]:
        edit_cells(
            directory / NAME, lambda cells, code=code: cells.extend(map(make_local_cell, code))
        )
    restore_archive(pack_backup(workspace, shipped).content, other_workspace, shipped)
    assert sorted(read_code_sources(other_workspace / NAME)) == sorted(
        [ANSWERED, *saved_code, *present_code]
    )


def test_dependent_of_a_deactivated_cell_is_tagged(workspace, other_workspace, shipped):
    for directory, code in [
        (workspace, ["a = b = 1", "b + 1"]),
        (other_workspace, ["a = 2", "a + 1"]),
    ]:
        edit_cells(
            directory / NAME, lambda cells, code=code: cells.extend(map(make_local_cell, code))
        )
    restore_archive(pack_backup(workspace, shipped).content, other_workspace, shipped)
    tagged = [
        cell["source"]
        for cell in read_cells(other_workspace / NAME)
        if cell["metadata"].get("tags")
    ]
    assert tagged == ["b + 1"]


@pytest.mark.parametrize("obstacle, line_count", [("", 1), ("files", 2), ("directory", 1)])
def test_many_files_in_one_directory_are_reported_as_a_count(
    other_workspace, shipped, obstacle, line_count
):
    members = {f"images/{number}.png": "saved" for number in range(57)}
    if obstacle == "files":
        restore_archive(make_zip(dict.fromkeys(members, "present")), other_workspace, shipped)
    elif obstacle == "directory":
        (other_workspace / "images").write_text("a file")
    lines = restore_archive(make_zip(members), other_workspace, shipped).format_lines()
    assert len(lines) == line_count
    assert all("images/" in line and "57" in line and ".png" not in line for line in lines)


@pytest.mark.parametrize("present_id", ["saved", "another"])
def test_two_attachments_with_the_same_name_are_both_kept(
    workspace, other_workspace, shipped, present_id
):
    text = "![image.png](attachment:image.png)"
    for directory, cell_id in [(workspace, "saved"), (other_workspace, present_id)]:
        images = {"image.png": {"image/png": directory.name}}
        pasted = make_cell(text, "markdown", id=cell_id, attachments=images)
        edit_cells(directory / NAME, lambda cells, pasted=pasted: cells.append(pasted))
    for _repeat in range(2):
        restore_archive(pack_backup(workspace, shipped).content, other_workspace, shipped)
        cells = [cell for cell in read_cells(other_workspace / NAME) if cell["source"] == text]
        images = [cell["attachments"]["image.png"]["image/png"] for cell in cells]
        assert sorted(images) == ["first", "other"]


def test_learner_notebook_that_differs_only_in_an_attachment_is_restored(
    workspace, other_workspace, shipped
):
    for directory in (workspace, other_workspace):
        images = {"a.png": {"image/png": directory.name}}
        write_notebook(
            directory / "own.ipynb", [make_cell("See ![](attachment:a.png)", attachments=images)]
        )
    restored = restore_archive(
        pack_backup(workspace, shipped).content, other_workspace, shipped
    ).restored
    assert restored == [other_workspace / "own.restored.ipynb"]


def test_equal_cells_at_different_positions_are_all_kept(workspace, other_workspace, shipped):
    edit_cells(workspace / NAME, lambda cells: cells.insert(1, make_cell("x.shape", id="a")))
    edit_cells(workspace / NAME, lambda cells: cells.insert(1, make_cell("x.shape", id="b")))
    edit_cells(other_workspace / NAME, lambda cells: cells.append(make_cell("x.shape", id="c")))
    for _repeat in range(2):
        restore_archive(pack_backup(workspace, shipped).content, other_workspace, shipped)
        assert read_sources(other_workspace / NAME) == [
            V1[0],
            "x.shape",
            "x.shape",
            V1[1],
            ANSWERED,
            "x.shape",
        ]


def test_progress_records_are_merged(workspace, other_workspace, shipped):
    for directory in (workspace, other_workspace):
        record = progress_record.Record(
            {(progress_record.EXERCISE, directory.name): progress_record.Entry().with_attempt(True)}
        )
        (directory / progress_record.FILE_NAME).write_bytes(record.to_bytes())
    restore_archive(pack_backup(workspace, shipped).content, other_workspace, shipped)
    assert {name for _kind, name in progress_store.load_record(other_workspace).items} == {
        "first",
        "other",
    }


def test_damaged_progress_record_is_copied_and_reported(other_workspace, shipped):
    (other_workspace / progress_record.FILE_NAME).write_bytes(b"{")
    report = restore_archive(
        make_zip({progress_record.FILE_NAME: progress_record.Record().to_bytes()}),
        other_workspace,
        shipped,
    )
    assert report.damaged_records[other_workspace / progress_record.FILE_NAME].read_bytes() == b"{"


def test_newer_history_format_is_reported_and_the_lesson_restored_unmerged(
    workspace, other_workspace, shipped
):
    (history := other_workspace / f".layerbook/{NAME}.json").write_text('{"format": 2}')
    report = restore_archive(pack_backup(workspace, shipped).content, other_workspace, shipped)
    assert str(history) in report.messages[0]
    assert read_code_sources(other_workspace / "en/01.restored.ipynb") == [ANSWERED]


def test_stub_answer_never_supersedes_a_complete_answer(workspace, other_workspace, shipped):
    replace_text(other_workspace / NAME, "...", "...  # later")
    restore_archive(pack_backup(other_workspace, shipped).content, workspace, shipped)
    assert read_code_sources(workspace / NAME) == [STUB.replace("...", "...  # later"), ANSWERED]


def test_extracted_and_recompressed_archive_is_restored(
    workspace, other_workspace, shipped, tmp_path
):
    zipfile.ZipFile(io.BytesIO(pack_backup(workspace, shipped).content)).extractall(
        tmp_path / "work"
    )
    rezipped_path = shutil.make_archive(tmp_path / "again", "zip", tmp_path, "work")
    with open(rezipped_path, "rb") as file:
        restore_archive(file.read(), other_workspace, shipped)
    assert read_code_sources(other_workspace / NAME) == [ANSWERED]


def test_invalid_member_does_not_affect_other_members(other_workspace, shipped):
    (other_workspace / "file").write_text("not a directory")
    members = {
        NAME: "{",
        progress_record.FILE_NAME: "{",
        "file/a": "",
        "good.txt": "kept",
        VERSIONS_FILE_NAME: "x",
    }
    before = read_files(other_workspace)
    report = restore_archive(make_zip(members), other_workspace, shipped)
    assert read_files(other_workspace) == before | {
        "good.txt": b"kept",
        "en/01.restored.ipynb": b"{",
    }
    assert report.has_failures and len(report.messages) == 4


@pytest.mark.parametrize(
    "content, error_code",
    [
        (b"", "invalid"),
        (b'{"cells": []}', "invalid"),
        (make_zip({"a": "x" * 99})[:-30], "invalid"),
        (make_zip({MANIFEST_NAME: "[]"}), "invalid"),
        (make_zip({MANIFEST_NAME: '{"format": 2}'}), "newer"),
        (make_zip({"zeros": bytes(100_001)}), "too-large"),
        (make_zip({str(number): "" for number in range(zip_format.MAX_FILE_COUNT)}), "too-large"),
        *((make_zip({"a": "", name: ""}), "outside") for name in ["../a", "en/../../a", "C:a"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_archive_raises_and_changes_nothing(
    other_workspace, shipped, monkeypatch, content, error_code
):
    monkeypatch.setattr(zip_format, "MAX_BYTES", max(100_000, len(content)))
    before = read_files(other_workspace.parent)
    with pytest.raises(zip_format.ArchiveError) as raised:
        restore_archive(content, other_workspace, shipped)
    assert raised.value.code == error_code
    assert read_files(other_workspace.parent) == before


def test_symlinks_are_not_followed_by_save_or_restore(other_workspace, shipped, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/private").write_text("x")
    (other_workspace / "link").symlink_to(tmp_path / "elsewhere")
    (other_workspace / "private").symlink_to(tmp_path / "elsewhere/private")
    assert pack_backup(other_workspace, shipped).names == []
    assert restore_archive(
        make_zip({"link/a": "y", "private": "y"}), other_workspace, shipped
    ).has_failures
    assert read_files(tmp_path / "elsewhere") == {"private": b"x"}

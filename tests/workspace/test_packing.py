"""The contents of a backup and a submission, and the reason for each excluded file."""

import base64
import io
import json
import os
import sys
import zipfile

import nbformat
import pytest

from layerbook.interactive import upload
from layerbook.workspace import progress_record
from layerbook.workspace.archive import (
    MANIFEST_NAME,
    pack_backup,
    pack_submission,
    restore_archive,
    zip_format,
)
from layerbook.workspace.archive.inventory import Exclusion
from layerbook.workspace.archive.stripping import redact_notebook
from layerbook.workspace.archive.zip_format import parse_archive
from layerbook.workspace.sync import update_workspace
from tests.workspace.notebook_helpers import (
    ANSWERED,
    NAME,
    STUB,
    edit_cells,
    make_cell,
    read_cells,
    read_code_sources,
    read_files,
    replace_text,
    ship_lessons,
    write_notebook,
)

SECRET = "patient4711"
UNEDITED = "en/02.ipynb"


@pytest.fixture
def shipped(tmp_path):
    return ship_lessons(tmp_path, ["# Title", STUB], [NAME, UNEDITED])


@pytest.fixture
def directory(tmp_path, shipped):
    update_workspace(tmp_path / "workspace", shipped)
    replace_text(tmp_path / "workspace" / NAME, "...", "x + x")
    return tmp_path / "workspace"


def create_files(directory, names, content=b"x"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def make_stream(text):
    return {"output_type": "stream", "name": "stdout", "text": text}


@pytest.mark.parametrize("pack", [pack_backup, pack_submission])
def test_every_file_is_included_or_has_an_exclusion_reason(directory, shipped, tmp_path, pack):
    code = ["teacher_items.py", "en/utils/layers.py", "backups/old.py"]
    data = ["en/uploads/数据.csv", "layerbook-workshop.md", "en/backups/a", "source/01_linear.md"]
    create_files(directory, [*code, *data, ".env", "env/pyvenv.cfg", "a:b", MANIFEST_NAME])
    create_files(directory, ["backups/2026-03-02_190411/a.py", "en/.ipynb_checkpoints/a"])
    create_files(tmp_path, ["elsewhere/private.py"])
    (directory / "linked").symlink_to(tmp_path / "elsewhere")
    (directory / "earlier.zip").write_bytes(pack_backup(directory, shipped).content)
    os.mkfifo(directory / "pipe")
    before, result = read_files(directory), pack(directory, shipped)

    saved, skipped = ([*code, *data], []) if pack is pack_backup else (code, data)
    assert (
        sorted(parse_archive(result.content).files)
        == sorted(result.names)
        == sorted([NAME, *saved])
    )
    assert result.excluded == dict.fromkeys(skipped, Exclusion.NOT_FOR_GRADING) | {
        ".env": Exclusion.HIDDEN,
        ".layerbook.json": Exclusion.GENERATED,
        ".layerbook/": Exclusion.GENERATED,
        "en/.ipynb_checkpoints/": Exclusion.GENERATED,
        "a:b": Exclusion.INVALID_NAME,
        MANIFEST_NAME: Exclusion.INVALID_NAME,
        "backups/2026-03-02_190411/": Exclusion.EARLIER_COPY,
        "earlier.zip": Exclusion.EARLIER_COPY,
        "env/": Exclusion.ENVIRONMENT,
        "linked/": Exclusion.LINK,
        "pipe": Exclusion.UNREADABLE,
        UNEDITED: Exclusion.COURSE_FILE,
    }
    report = "\n".join(result.format_report())
    assert all(name in report for name in {*result.names, *result.excluded} - {UNEDITED})
    assert read_files(directory) == before


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems reject invalid UTF-8")
def test_name_with_invalid_utf8_is_excluded_and_escaped(directory, shipped):
    create_files(directory, [os.fsdecode(b"\xff.txt")])
    assert pack_backup(directory, shipped).excluded["\\udcff.txt"] is Exclusion.INVALID_NAME


def test_backup_restores_the_largest_upload_and_manual_backups(directory, shipped, tmp_path):
    create_files(
        directory, ["en/uploads/a.csv", "backups/mine.txt"], bytes(upload.MAX_UPLOAD_BYTES)
    )
    restore_archive(pack_backup(directory, shipped).content, tmp_path / "new", shipped)
    for name in ("en/uploads/a.csv", "backups/mine.txt"):
        assert (tmp_path / "new" / name).stat().st_size == upload.MAX_UPLOAD_BYTES


def test_code_and_uploads_have_priority_over_data_files(directory, shipped, monkeypatch):
    monkeypatch.setattr(zip_format, "MAX_FILE_COUNT", 50)
    images = [f"en/data/{number}.png" for number in range(90)]
    prioritized = ["en/model.py", "zz/notes.md", "en/uploads/a.csv"]
    create_files(directory, images)
    create_files(directory, prioritized, b"larger than an image")
    result = pack_backup(directory, shipped)
    assert {NAME, *prioritized} <= set(parse_archive(result.content).files)
    over_limit = [
        name for name, reason in result.excluded.items() if reason is Exclusion.OVER_LIMIT
    ]
    assert len(over_limit) == 45 and set(images) <= {*over_limit, *result.names}
    lines = [line for line in result.format_report() if "en/data/" in line]
    assert len(lines) == 2 and all("45" in line and ".png" not in line for line in lines)


def test_large_outputs_are_removed_before_any_file_is_excluded(directory, shipped, monkeypatch):
    monkeypatch.setattr(zip_format, "MAX_BYTES", 2_000_000)
    for name in ("a.ipynb", "b.ipynb"):
        write_notebook(
            directory / name, [make_cell("plot()", outputs=[make_stream("x" * 900_000)])]
        )
    create_files(directory, ["data.bin"], bytes(900_000))
    create_files(directory, ["huge.bin"], bytes(2_000_001))
    result = pack_backup(directory, shipped)
    saved = parse_archive(result.content).files
    assert set(saved) == {NAME, "a.ipynb", "b.ipynb", "data.bin"}
    assert saved["a.ipynb"] == (directory / "a.ipynb").read_bytes()
    assert result.without_outputs == ["b.ipynb"] and b"plot()" in saved["b.ipynb"]
    assert result.excluded["huge.bin"] is Exclusion.OVER_LIMIT


def test_submission_contains_no_uploaded_data(directory, shipped):
    encoded = base64.b64encode(SECRET.encode()).decode()
    display_output = {"output_type": "display_data", "metadata": {}, "data": {"text/html": SECRET}}
    error = {"output_type": "error", "ename": "E", "evalue": SECRET, "traceback": [SECRET]}
    cells = [
        make_cell(
            "rows[:5]", outputs=[display_output, error, make_stream(SECRET)], execution_count=3
        ),
        make_cell("check()", outputs=[make_stream([f"✓ {SECRET}"])], metadata={"colab": SECRET}),
        make_cell("See ![](attachment:a.png)", attachments={"a.png": {"image/png": encoded}}),
        make_cell(f"Or ![](data:image/png;base64,{encoded})"),
    ]
    write_notebook(directory / "own.ipynb", cells, widgets={"state": SECRET})
    edit_cells(directory / NAME, lambda lesson_cells: lesson_cells.extend(cells))
    private = [f"en/uploads/{SECRET}.csv", "en/uploads/a.py", "en/dragged.csv", "cut.ipynb"]
    create_files(directory, private, f'{{"cells": [{{"outputs": "{SECRET}'.encode())
    item = {"kind": "exercise", "name": "double", "status": "right", "note": SECRET}
    (directory / progress_record.FILE_NAME).write_text(
        json.dumps({"format": 1, "notebook": "", "items": [item]})
    )

    result = pack_submission(directory, shipped)
    with zipfile.ZipFile(io.BytesIO(result.content)) as zip_file:
        members = {name: zip_file.read(name).decode() for name in zip_file.namelist()}
    assert set(members) == {MANIFEST_NAME, progress_record.FILE_NAME, NAME, "own.ipynb"}
    assert SECRET not in str(members) and encoded not in str(members)
    assert result.excluded["cut.ipynb"] is Exclusion.UNREADABLE
    assert (
        progress_record.parse_record(members[progress_record.FILE_NAME].encode())
        .get_entry(("exercise", "double"))
        .status
        == "right"
    )
    nbformat.validate(notebook := json.loads(members["own.ipynb"]))
    assert [(c["source"], c["execution_count"], c["outputs"]) for c in notebook["cells"][:2]] == [
        ("rows[:5]", 3, []),
        ("check()", None, [make_stream("✓")]),
    ]


WRAPPED = "\n".join(["QUJD" * 19, "REVG" * 19, "R0g="])
SVG = "<svg xmlns=\"a b\"><svg></svg>\n<text x='1'>private (1) :)</text></svg>"


@pytest.mark.parametrize(
    "uri",
    [
        f"data:image/png;base64,{WRAPPED}",
        f"DATA:image/png;charset=utf-8;BASE64,\n{WRAPPED}".replace("\n", "\r\n  "),
        f"data:image/svg+xml;utf8,{SVG}",
        "data:image/svg+xml,%3Csvg%3Eprivate%3C/svg%3E",
        "data:;base64,QUJD%2B%3D",
    ],
)
@pytest.mark.parametrize(
    "template", ['<img src="{}">', "<img src='{}'>", "![]({})", "![](<{}>)", "[1]: {}"]
)
def test_submission_removes_data_uris_and_keeps_surrounding_text(template, uri):
    text = f"My data: a, b\n{template}\n\nBetween (1)\n{template}\nThe end"
    content = json.dumps({"cells": [make_cell(text.format(uri, uri))]}).encode()
    assert json.loads(redact_notebook(content))["cells"][0]["source"] == text.format("", "")


def test_restoring_a_submission_adds_answers_and_removes_no_attachment(
    directory, shipped, tmp_path
):
    images = {"a.png": {"image/png": "AAAA"}}
    pasted = make_cell("See ![](attachment:a.png)", attachments=images)
    edit_cells(directory / NAME, lambda cells: cells.append(pasted))
    submission = pack_submission(directory, shipped).content
    for target in (directory, tmp_path / "new"):
        restore_archive(submission, target, shipped)
        assert (
            read_code_sources(target / NAME) == [ANSWERED] and len(read_cells(target / NAME)) == 3
        )
    assert read_cells(directory / NAME)[-1]["attachments"] == images

"""The zip in 77426e4/ was written by that release's `layerbook save`."""

import csv
import shutil
from pathlib import Path

from layerbook.cli.commands import main
from layerbook.workspace import progress_store
from tests.workspace.notebook_helpers import read_cells, read_code_sources

ARCHIVE = Path(__file__).parent / "77426e4/layerbook-work.zip"


def test_restore_recovers_code_files_and_progress(tmp_path):
    assert main(["restore", str(ARCHIVE), "--dir", str(tmp_path)]) == 0
    lesson = tmp_path / "en/00_start.ipynb"
    code = "\n".join(read_code_sources(lesson))
    assert "return marks.sum(dim=1)" in code and "return marks - marks.mean(dim=0)" in code
    assert ".hint()" not in code  # the lesson was also updated
    assert [list(c["attachments"]) for c in read_cells(lesson) if "attachments" in c] == [
        ["image.png"]
    ]
    assert (tmp_path / "en/model.py").read_text() == "WIDTH = 8\n"
    assert (tmp_path / "en/uploads/messages.csv").read_text() == "text,label\nhello,greeting\n"
    statuses = {
        name: e.status for (_kind, name), e in progress_store.load_record(tmp_path).items.items()
    }
    assert statuses == {"row_totals": "right", "centre_rows": "wrong", "start_sum_shape": "right"}


def test_mark_grades_the_correct_and_the_incorrect_answer(tmp_path):
    (tmp_path / "class").mkdir()
    shutil.copy(ARCHIVE, tmp_path / "class/ann.zip")
    exercises, output_directory = ["row_totals", "centre_rows"], tmp_path / "marks"
    options = ["--exercises", ",".join(exercises), "--out", str(output_directory)]
    assert main(["mark", str(tmp_path / "class"), *options]) == 0
    with (output_directory / "marks.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert [row[name] for name in exercises] == ["1", "0"]

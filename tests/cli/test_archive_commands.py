import re
import shutil

import pytest

from layerbook.cli.commands import main
from layerbook.workspace import sync
from layerbook.workspace.archive import zip_format
from layerbook.workspace.version_history import VERSIONS_FILE_NAME
from tests.workspace.notebook_helpers import (
    ANSWERED,
    STUB,
    read_code_sources,
    replace_text,
    ship_lessons,
)

LESSON = "en/01_linear.ipynb"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Create the default workspace with one answer, and change to another directory."""
    shipped = ship_lessons(tmp_path, ["# Title", STUB], [LESSON])
    monkeypatch.setattr(sync, "get_shipped_directory", lambda: shipped)
    monkeypatch.setattr(sync, "DEFAULT_DIRECTORY", tmp_path / "default")
    monkeypatch.delenv("JUPYTER_SERVER_ROOT", raising=False)
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    main(["--no-launch"])
    replace_text(tmp_path / "default" / LESSON, "...", "x + x")
    return tmp_path


def test_save_from_the_default_workspace_and_restore_into_a_new_one(root, capsys):
    assert main(["save"]) == 0 and LESSON in capsys.readouterr().out
    assert main(["--dir", "new", "restore", "layerbook-work.zip", "--lang", "zh"]) == 0
    assert read_code_sources(root / "cwd/new" / LESSON) == [ANSWERED]
    assert re.search("[\u4e00-\u9fff]", capsys.readouterr().out)


def test_restore_in_a_jupyter_terminal_finds_the_clone_and_adds_no_versions_file(root, monkeypatch):
    main(["save", "work.zip"])
    clone = shutil.copytree(root / "shipped", root / "cwd/notebooks")
    assert main(["restore", "work.zip"]) == 0 and read_code_sources(clone / LESSON) == [STUB]
    monkeypatch.setenv("JUPYTER_SERVER_ROOT", str(root / "cwd"))
    assert main(["restore", "work.zip"]) == 0 and read_code_sources(clone / LESSON) == [ANSWERED]
    assert not (clone / VERSIONS_FILE_NAME).exists()


def test_save_overwrites_only_an_explicitly_named_archive(root, capsys):
    (root / "cwd/thesis.zip").write_text("years")
    assert [main(["save", *name]) for name in ([], [], ["a.zip"], ["a.zip"])] == [0] * 4
    assert main(["save", "thesis.zip"]) == 1 and "thesis.zip" in capsys.readouterr().err
    names = {path.name for path in (root / "cwd").iterdir()}
    assert names == {"layerbook-work.zip", "layerbook-work-2.zip", "a.zip", "thesis.zip"}
    assert (root / "cwd/thesis.zip").read_text() == "years"


def test_submission_has_its_own_name_and_never_overwrites_a_backup(root):
    (root / "default/en/uploads").mkdir()
    (root / "default/en/uploads/private.csv").write_text("private")
    assert [main(["save", *options]) for options in ([], ["--hand-in"])] == [0, 0]
    backup = (root / "cwd/layerbook-work.zip").read_bytes()
    assert main(["save", "--hand-in", "layerbook-work.zip"]) == 1
    assert main(["save", "--hand-in", "layerbook-hand-in.zip"]) == 0
    assert (root / "cwd/layerbook-work.zip").read_bytes() == backup
    submission = zip_format.parse_archive((root / "cwd/layerbook-hand-in.zip").read_bytes())
    assert set(submission.files) == {LESSON}
    assert set(zip_format.parse_archive(backup).files) == {LESSON, "en/uploads/private.csv"}


@pytest.mark.parametrize(
    "arguments, expected_text",
    [
        ("save --dir new", "--dir"),
        ("restore missing.zip --dir new", "missing.zip"),
        (f"restore ../default/{LESSON} --dir new", zip_format.BACKUP_NAME),
    ],
)
def test_failure_reports_its_cause_and_creates_no_file(root, capsys, arguments, expected_text):
    assert main(arguments.split()) == 1 and expected_text in capsys.readouterr().err
    assert not list((root / "cwd").iterdir())

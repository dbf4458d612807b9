import re

import pytest

from layerbook.cli import commands
from layerbook.workspace import filesystem, progress_record, sync
from tests.lessons import LESSONS


def list_notebooks(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*.ipynb")}


ALL_NOTEBOOKS = {f"{language}/{name}.ipynb" for language in ("en", "zh") for name in LESSONS}


@pytest.fixture
def launched_commands(monkeypatch):
    executed = []
    monkeypatch.setattr(commands, "_exec_command", executed.append)
    return executed


def test_no_launch_only_copies(tmp_path, launched_commands, capsys):
    assert commands.main(["--dir", str(tmp_path), "--lang", "zh", "--no-launch"]) == 0
    assert list_notebooks(tmp_path) == ALL_NOTEBOOKS and not launched_commands
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert str(tmp_path) in last_line and re.search("[\u4e00-\u9fff]", last_line)


def test_jupyter_gets_the_first_lesson_and_the_extra_options(tmp_path, launched_commands):
    commands.main(["--no-browser", "--port", "8899", "--dir", str(tmp_path), "--lang=zh"])
    assert launched_commands[0][1:] == [
        *("-m", "jupyterlab", "--LabApp.default_url=/lab/tree/zh/00_start.ipynb"),
        *(f"--ServerApp.root_dir={tmp_path}", "--no-browser", "--port", "8899"),
    ]


@pytest.mark.parametrize(
    "last_notebook, arguments, expected",
    [
        ("zh/03_features.ipynb", [], "zh/03_features.ipynb"),
        ("zh/03_features.ipynb", ["--lang", "en"], "en/03_features.ipynb"),
        ("en/gone.ipynb", [], "en/00_start.ipynb"),
        ("my #1.ipynb", [], "my%20%231.ipynb"),
    ],
)
def test_last_used_notebook_is_opened(
    tmp_path, launched_commands, last_notebook, arguments, expected
):
    (tmp_path / "my #1.ipynb").touch()
    (tmp_path / progress_record.FILE_NAME).write_bytes(
        progress_record.Record(notebook=last_notebook).to_bytes()
    )
    commands.main(["--dir", str(tmp_path), *arguments])
    assert f"--LabApp.default_url=/lab/tree/{expected}" in launched_commands[0]


def test_read_only_workspace_is_still_opened(tmp_path, launched_commands, monkeypatch, capsys):
    def raise_permission_error(*_arguments):
        raise PermissionError("read-only")

    commands.main(["--dir", str(tmp_path), "--no-launch"])
    monkeypatch.setattr(filesystem, "acquire_lock", raise_permission_error)
    commands.main(["--dir", str(tmp_path)])
    assert launched_commands and "read-only" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["links", "mark", "restore", "save"])
def test_each_subcommand_has_translated_help(capsys, command):
    with pytest.raises(SystemExit):
        commands.main(["--lang", "zh", command, "--help"])
    assert re.search(f"(?s)layerbook {command} .*[\u4e00-\u9fff]{{4}}", capsys.readouterr().out)


@pytest.mark.parametrize(
    "arguments",
    [
        "typo",
        "typo --no-launch",
        "--no-launch --typo",
        "--no-browser typo",
        "--port=1 typo",
        "--port 1 typo",
    ],
)
def test_unknown_argument_is_reported_and_nothing_is_copied(
    tmp_path, launched_commands, capsys, arguments
):
    with pytest.raises(SystemExit) as raised:
        commands.main(["--dir", str(tmp_path), *arguments.split()])
    assert raised.value.code == 2 and not list_notebooks(tmp_path) and not launched_commands
    assert re.search(r"error: .*\btypo\b", capsys.readouterr().err)


def test_file_argument_is_passed_to_jupyter(tmp_path, launched_commands):
    (tmp_path / "notes.md").touch()
    commands.main(["--dir", str(tmp_path), str(tmp_path / "notes.md")])
    assert launched_commands[0][-1] == str(tmp_path / "notes.md")


def test_invalid_directory_is_reported(tmp_path, capsys):
    (tmp_path / "file").write_text("")
    for directory in (tmp_path / "file", sync.get_shipped_directory()):
        assert commands.main(["--dir", str(directory), "--no-launch"]) == 1
        assert str(directory) in capsys.readouterr().err

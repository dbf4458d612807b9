import subprocess
import sys
import time

import pytest

from layerbook.workspace import progress_record, progress_store
from layerbook.workspace.progress_record import Entry, Record
from tests import learner
from tests.learner import read_progress_file

home = learner.home
WRITER_SCRIPT = """
import sys
from layerbook.workspace import progress_store
progress_store._LOCK_TIMEOUT_SECONDS = 60
store = progress_store.get_progress_store()
for n in range(int(sys.argv[2])):
    store.update_entry(("exercise", f"{sys.argv[1]}{n}"), lambda e: e.with_attempt(True))
    print(n, flush=True)
assert "torch" not in sys.modules
"""


def start_writer(name, count):
    command = [sys.executable, "-c", WRITER_SCRIPT, name, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


@pytest.mark.slow
def test_concurrent_and_killed_writers_lose_no_completed_update(home):
    writers, expected_names = [start_writer(name, 30) for name in "ab"], set()
    for index, name in enumerate("xyz"):
        with start_writer(name, 10**6) as killed_writer:
            killed_writer.stdout.readline()
            time.sleep(0.013 * index)
            killed_writer.kill()
            expected_names |= {f"{name}{int(n)}" for n in [0, *killed_writer.stdout.read().split()]}
    for process in writers:
        process.communicate()
        assert process.returncode == 0
    expected_names |= {f"{name}{n}" for name in "ab" for n in range(30)}
    assert expected_names <= {name for _kind, name in read_progress_file(home).items}
    assert not list(home.glob("*damaged*"))


@pytest.mark.parametrize(
    "notebook, language, expected",
    [
        ("zh/03_features.ipynb", None, "zh/03_features.ipynb"),
        ("zh/03_features.ipynb", "en", "en/03_features.ipynb"),
        ("en/作业 1.ipynb", "zh", "en/作业 1.ipynb"),
        ("en/deleted.ipynb", None, None),
        ("../outside.ipynb", None, None),
        (".layerbook.json", None, None),
        ("", None, None),
    ],
)
def test_last_notebook_is_an_existing_notebook_inside_the_workspace(
    home, notebook, language, expected
):
    (home / "en/作业 1.ipynb").touch()
    (home.parent / "outside.ipynb").touch()
    (home / progress_record.FILE_NAME).write_bytes(Record({}, notebook).to_bytes())
    assert progress_store.find_last_notebook(home, language) == expected


def test_saved_record_is_merged_and_an_invalid_one_changes_nothing(home):
    first, second = ("question", "first"), ("exercise", "second")
    saved = Record({first: Entry().with_attempt(False, choice=1)}, "zh/08_rnn.ipynb")
    time.sleep(0.02)
    progress_store.get_progress_store().update_entry(
        first, lambda entry: entry.with_attempt(True, choice=0), "00_start"
    )
    progress_store.get_progress_store().update_entry(second, lambda entry: entry.with_attempt(True))
    for _repeat in range(2):
        progress_store.merge_saved_record(home, saved.to_bytes())
    merged = read_progress_file(home)
    assert (merged.get_entry(first).first_choice, merged.get_entry(first).status) == (1, "right")
    assert (merged.get_entry(second).status, merged.notebook) == ("right", "zh/08_rnn.ipynb")
    for content, error in [
        (b"{", progress_record.DamagedRecordError),
        (b'{"format": 2}', progress_record.NewerFormatError),
    ]:
        with pytest.raises(error):
            progress_store.merge_saved_record(home, content)
    assert read_progress_file(home) == merged


def test_update_without_a_kernel_reports_the_copy_of_a_damaged_record(home):
    def record_choice():
        return progress_store.update_stored_entry(
            home, ("question", "first"), lambda entry: entry.with_attempt(True), ""
        )

    (home / progress_record.FILE_NAME).write_bytes(b"{")
    (line,) = record_choice().format_lines()
    (copy_path,) = home.glob("*damaged*")
    assert copy_path.read_bytes() == b"{" and copy_path.name in line
    assert record_choice().format_lines() == []

"""Updating workspaces that release 0985c4b created to the current lessons."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

from layerbook.workspace import version_history
from layerbook.workspace.sync import get_shipped_directory, update_workspace
from layerbook.workspace.update_report import UpdateReport
from layerbook.workspace.version_history import VERSIONS_FILE_NAME, compute_fingerprint
from tests.lessons import run_code
from tests.workspace.notebook_helpers import (
    edit_cells,
    make_cell,
    make_local_cell,
    read_cells,
    read_code_sources,
    read_sources,
    replace_text,
    write_notebook,
)

RELEASED = {
    name: next(iter(versions.items()))
    for name, versions in version_history.load_first_release().items()
}
NOTEBOOKS = [name for name in RELEASED if name.endswith(".ipynb")]
CODE = json.loads((Path(__file__).parents[1] / "released/0985c4b/code.json").read_bytes())


def create_old_workspace(directory, names):
    """Write the lessons `names` of the first release to `directory`, without outputs."""
    for name in names:
        write_notebook(
            directory / name,
            [make_cell(c["source"], c["cell_type"]) | c for c in RELEASED[name][1]],
        )
    delivered = {name: [digest] for name, (digest, _cells) in RELEASED.items()}
    (directory / VERSIONS_FILE_NAME).write_text(json.dumps({"format": 1, "delivered": delivered}))
    return directory


def fill_answer(text):
    name = re.search(r'exercise\("(\w+)"\)\.check', text)
    return text.replace("return ...", f"return my_{name[1]}()") if name else text


def test_stored_cells_match_the_released_lessons(tmp_path):
    assert len(NOTEBOOKS) == 28
    create_old_workspace(tmp_path, NOTEBOOKS[:14])
    assert {lesson: read_code_sources(tmp_path / f"en/{lesson}.ipynb") for lesson in CODE} == CODE
    for name in RELEASED.keys() - set(NOTEBOOKS):
        digest, cells = RELEASED[name]
        assert (
            compute_fingerprint(("\n\n".join(cell["source"] for cell in cells) + "\n").encode())
            == digest
        )


def test_update_keeps_each_answer_and_replaces_all_other_cells(tmp_path):
    def add_answers_and_note(cells, keeps_ids):
        for index, cell in enumerate(cells):
            cell["source"] = fill_answer(cell["source"])
            cell["id"] = cell["id"] if keeps_ids else str(index)
        cells.insert(1, make_local_cell("My note"))

    for name in NOTEBOOKS:  # one language of each lesson gets new cell ids, as from another editor
        keeps_ids = int(name[3:5]) % 2 == name.startswith("en")
        edit_cells(
            create_old_workspace(tmp_path, [name]) / name,
            partial(add_answers_and_note, keeps_ids=keeps_ids),
        )
    assert len(update_workspace(tmp_path, get_shipped_directory()).merged) == 28
    for name in NOTEBOOKS:
        old_sources = str([cell["source"] for cell in RELEASED[name][1]])
        expected = [
            fill_answer(text)
            if re.search(r"def (\w+)", text) and _find_exercise_calls(text) in old_sources
            else text
            for text in read_sources(get_shipped_directory() / name)
        ]
        expected.insert(1, "My note")
        assert [text for text in read_sources(tmp_path / name) if text != "!"] == expected
    assert update_workspace(tmp_path, get_shipped_directory()) == UpdateReport()


def _find_exercise_calls(text):
    return "".join(re.findall(r'exercise\("\w+"\)', text))


def test_unedited_lesson_is_replaced_byte_for_byte(tmp_path):
    assert (
        len(
            update_workspace(
                create_old_workspace(tmp_path, NOTEBOOKS), get_shipped_directory()
            ).refreshed
        )
        == 28
    )
    for name in NOTEBOOKS:
        assert (tmp_path / name).read_bytes() == (get_shipped_directory() / name).read_bytes()


def test_edited_or_deleted_new_file_results_in_one_lesson(tmp_path):
    names = ["en/01_linear.ipynb", "zh/01_linear.ipynb"]
    record = json.loads((create_old_workspace(tmp_path, names) / VERSIONS_FILE_NAME).read_bytes())
    for name in names:
        replace_text(tmp_path / name, "return ...", "return first")
        record["delivered"][name].append(
            compute_fingerprint((get_shipped_directory() / name).read_bytes())
        )
    (tmp_path / VERSIONS_FILE_NAME).write_text(json.dumps(record))
    sibling = shutil.copy(get_shipped_directory() / names[0], tmp_path / "en/01_linear.new.ipynb")
    replace_text(sibling, "in_features):\n    return ...", "in_features):\n    return third")
    update_workspace(tmp_path, get_shipped_directory())
    for name, answers in zip(
        names, [["first", "...", "third"], ["first", "...", "..."]], strict=True
    ):
        remaining = iter(answers)
        expected = [
            text.replace("...", next(remaining)) if "return ..." in text else text
            for text in read_sources(get_shipped_directory() / name)
        ]
        assert read_sources(tmp_path / name) == expected
    assert not sibling.exists()


@pytest.mark.slow
def test_answer_passes_in_a_lesson_whose_check_has_changed(tmp_path):
    lesson = create_old_workspace(tmp_path, ["en/08_rnn.ipynb"]) / "en/08_rnn.ipynb"
    answer = "return torch.tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)"
    replace_text(lesson, "bias_hh):\n    return ...", f"bias_hh):\n    {answer}")
    update_workspace(tmp_path, get_shipped_directory())
    assert "assert_same_as_torch" not in str(read_cells(lesson))
    run_code([*read_code_sources(lesson), 'assert verdict.status == "right"'])

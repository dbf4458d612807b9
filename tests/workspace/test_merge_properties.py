"""Randomized tests: no edit is lost while a learner and the authors both change a lesson."""

import itertools
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from layerbook.workspace import archive, open_document, sync
from layerbook.workspace.sync import update_workspace
from layerbook.workspace.update_report import UpdateReport
from tests.workspace.notebook_helpers import (
    NAME,
    STUB,
    edit_cells,
    is_notice,
    make_cell,
    make_local_cell,
    read_cells,
    read_files,
    read_sources,
    ship_lessons,
)

IMAGE = "![image.png](attachment:image.png)"
EDIT_OPERATIONS = ["add", "append"] * 2 + ["insert", "delete", "move", "split", "merge", "copy"]


class EditSimulator:
    """Makes random edits with unique words: `upstream7x` by an author, `local7x` by a learner."""

    def __init__(self, seed, root):
        self.random, self.root, self.numbers = random.Random(seed), root, itertools.count()
        self.cells = [self.generate_cell() for _ in range(8)]
        self.new_words = set()

    def generate_word(self, owner):
        return f"{owner}{next(self.numbers)}x"

    def generate_cell(self):
        words = [self.generate_word("upstream") for _ in range(3)]
        prose = "About {} here.\n\nAnd then {}.\nSo {}.".format(*words)
        code = "{} = 1\nprint('{}')\n{} = 2".format(*words)
        return make_cell(self.random.choice([prose, code, STUB.replace("double", words[0])]))

    def apply_random_edit(self, cells, owner):
        """Apply one random JupyterLab edit by `owner` to `cells`."""
        index, word = self.random.randrange(len(cells)), self.generate_word(owner)
        cell, lines = cells[index], cells[index]["source"].split("\n")
        line = self.random.randrange(len(lines))
        match self.random.choice(EDIT_OPERATIONS):
            case "add":
                cells.insert(
                    index,
                    self.generate_cell() if owner == "upstream" else make_local_cell(f"{word} = 0"),
                )
            case "append" if "return ..." in cell["source"] and owner == "local":
                cell["source"] = cell["source"].replace("...", repr(word))
            case "append":
                lines[line] += f"  # {word}"
                cell["source"] = "\n".join(lines)
            case "insert":
                cell["source"] = "\n".join([*lines[:line], f"# {word}", *lines[line:]])
            case "delete" if len(cells) > 3:
                del cells[index]
            case "move":
                cells.insert(self.random.randrange(len(cells)), cells.pop(index))
            case "split" if line:
                halves = [lines[:line], lines[line:]]
                cells[index : index + 1] = [
                    cell | {"source": "\n".join(half), "id": f"{word}{n}"}
                    for n, half in enumerate(halves)
                ]
            case "merge" if index:
                cells[index - 1]["source"] += "\n\n" + cells.pop(index)["source"]
            case "copy" if owner == "local":
                cells.insert(index, cell | {"id": word})

    def edit_lesson(self, lesson):
        def apply_edits(cells):
            for _ in range(self.random.randrange(7)):
                self.apply_random_edit(cells, "local")
            if self.random.random() < 0.2:  # an editor that assigns its own ids
                for cell in cells:
                    cell["id"] = self.generate_word("id")

        edit_cells(lesson, apply_edits)
        return find_words(lesson, "local")

    def publish_release(self):
        before = set(re.findall(r"upstream\d+x", str([cell["source"] for cell in self.cells])))
        for _ in range(self.random.randrange(1, 5)):
            self.apply_random_edit(self.cells, "upstream")
        if self.random.random() < 0.5:  # the build derives new ids, unlike an edit in a fork
            rebuilt = [make_cell(cell["source"], cell["cell_type"]) for cell in self.cells]
            self.cells = list({cell["id"]: cell for cell in rebuilt}.values())
        shipped = ship_lessons(self.root, self.cells)
        self.new_words = find_words(shipped / NAME, "upstream") - before
        return shipped


def find_words(lesson, owner):
    return {w for cell in read_cells(lesson) for w in re.findall(rf"{owner}\d+x", cell["source"])}


# In the last four, an exercise is merged into another cell, after a move, a split or a deletion.
@pytest.mark.parametrize("seeds", [range(20), range(20, 40), [90, 173, 833, 957]])
def test_four_updates_keep_all_local_words_and_deliver_all_upstream_words(tmp_path, seeds):
    for seed in seeds:
        simulator, directory = (
            EditSimulator(seed, tmp_path / str(seed)),
            tmp_path / str(seed) / "local",
        )
        update_workspace(directory, simulator.publish_release())
        for _ in range(4):
            expected_words = simulator.edit_lesson(directory / NAME)
            shipped = simulator.publish_release()
            update_workspace(directory, shipped)
            assert find_words(directory / NAME, "local") == expected_words, seed
            assert find_words(directory / NAME, "upstream") >= simulator.new_words, seed
            assert (
                read_sources(directory / NAME)
                and update_workspace(directory, shipped) == UpdateReport()
            ), seed


def test_restore_keeps_both_sides_and_is_idempotent(tmp_path):
    for seed in range(40):
        simulator = EditSimulator(seed, tmp_path / str(seed))
        target_directory, source_directory = simulator.root / "here", simulator.root / "there"
        shipped = simulator.publish_release()
        update_workspace(source_directory, shipped)
        expected_words = simulator.edit_lesson(source_directory / NAME)
        saved = archive.pack_backup(source_directory, shipped).content
        update_workspace(target_directory, simulator.publish_release() if seed % 2 else shipped)
        expected_words |= simulator.edit_lesson(target_directory / NAME)
        archive.restore_archive(saved, target_directory, shipped)
        first_result = read_sources(target_directory / NAME)
        archive.restore_archive(saved, target_directory, shipped)
        assert (
            find_words(target_directory / NAME, "local") == expected_words
            and read_sources(target_directory / NAME) == first_result
        ), seed


def edit_with_images(simulator, lesson):
    """Call `edit_lesson`, and also delete a line, paste an image or repeat a cell."""
    simulator.edit_lesson(lesson)

    def apply_edits(cells):
        for _ in range(simulator.random.randrange(4)):
            index, word = simulator.random.randrange(len(cells)), simulator.generate_word("image")
            target, lines = cells[index], cells[index]["source"].split("\n")
            pasted = {"attachments": {"image.png": {"image/png": word}}}
            match simulator.random.choice(["delete line", "paste", "paste inside", "repeat"]):
                case "delete line" if len(lines) > 1:
                    del lines[simulator.random.randrange(len(lines))]
                    target["source"] = "\n".join(lines)
                case "paste":
                    cells.insert(index, make_cell(IMAGE, "markdown", id=word, **pasted))
                case "paste inside" if target["cell_type"] == "markdown":
                    target |= pasted | {"source": f"{target['source']}\n{IMAGE}"}
                case "repeat":
                    cells.insert(index, make_cell("x.shape", id=word))

    edit_cells(lesson, apply_edits)


def count_local_cells(lesson, shipped, *, with_type):
    """Count the cells that differ from `shipped`, by text, images and, if `with_type`, type."""

    def get_lines(cell):
        return tuple(line.rstrip() for line in cell["source"].split("\n") if line.strip())

    shipped_texts = {(), *map(get_lines, read_cells(shipped / NAME))}
    return Counter(
        (get_lines(cell), str(cell.get("attachments") or ""), with_type and cell["cell_type"])
        for cell in read_cells(lesson)
        if get_lines(cell) not in shipped_texts and not is_notice(cell)
    )


def find_images(lesson):
    return set(re.findall(r"image\d+x", str([c.get("attachments") for c in read_cells(lesson)])))


@pytest.mark.parametrize("seeds", [range(30), range(30, 60)])
def test_restore_over_newer_work_drops_and_reverts_no_cell(tmp_path, seeds):
    for seed in seeds:
        simulator, directory = (
            EditSimulator(seed, tmp_path / str(seed)),
            tmp_path / str(seed) / "local",
        )
        shipped, lesson = simulator.publish_release(), directory / NAME
        update_workspace(directory, shipped)
        edit_with_images(simulator, lesson)
        saved = archive.pack_backup(directory, shipped).content
        older = count_local_cells(lesson, shipped, with_type=False)
        edit_with_images(simulator, lesson)
        newer = count_local_cells(lesson, shipped, with_type=True)
        archive.restore_archive(saved, directory, shipped)
        assert count_local_cells(lesson, shipped, with_type=True) >= newer, seed
        assert count_local_cells(lesson, shipped, with_type=False) >= older, seed
        first_result = read_sources(lesson)
        archive.restore_archive(saved, directory, shipped)
        assert read_sources(lesson) == first_result, seed


def test_update_then_restore_of_older_work_loses_no_word_or_image(tmp_path):
    for seed in range(30):
        simulator, directory = (
            EditSimulator(seed, tmp_path / str(seed)),
            tmp_path / str(seed) / "local",
        )
        shipped, lesson = simulator.publish_release(), directory / NAME
        update_workspace(directory, shipped)
        edit_with_images(simulator, lesson)
        saved = archive.pack_backup(directory, shipped).content
        older = find_words(lesson, "local") | find_images(lesson)
        edit_with_images(simulator, lesson)
        newer = find_words(lesson, "local") | find_images(lesson)
        shipped = simulator.publish_release()
        update_workspace(directory, shipped)
        assert find_words(lesson, "local") | find_images(lesson) == newer, seed
        archive.restore_archive(saved, directory, shipped)
        assert find_words(lesson, "local") | find_images(lesson) == older | newer, seed


def test_open_tab_keeps_its_edits_through_an_update_and_a_restore(tmp_path, monkeypatch):
    for seed in range(30):
        simulator, directory = (
            EditSimulator(seed, tmp_path / str(seed)),
            tmp_path / str(seed) / "local",
        )
        monkeypatch.setattr(sync, "get_shipped_directory", lambda c=simulator: c.root / "shipped")
        lesson = directory / NAME
        update_workspace(directory, simulator.publish_release())
        other = shutil.copytree(directory, simulator.root / "other")
        edit_with_images(simulator, other / NAME)
        saved = archive.pack_backup(other).content
        edit_with_images(simulator, lesson)
        loaded, tab = lesson.read_text(), shutil.copy(lesson, simulator.root / "tab.ipynb")
        edit_with_images(simulator, tab)
        update_workspace(directory, simulator.publish_release())
        archive.restore_archive(saved, directory)
        open_document.merge_into_file(directory, NAME, loaded, tab.read_text())
        for source in (tab, other / NAME):
            assert find_words(lesson, "local") >= find_words(source, "local"), seed
            assert find_images(lesson) >= find_images(source), seed
        assert find_words(lesson, "upstream") >= simulator.new_words and read_sources(lesson), seed


class SimulatedKill(BaseException):
    pass


@pytest.mark.parametrize("seed", range(6))
def test_update_killed_at_any_write_gives_the_same_result_on_retry(tmp_path, monkeypatch, seed):
    simulator, initial = EditSimulator(seed, tmp_path), tmp_path / "start"
    names = [NAME, "en/untouched.ipynb"]
    update_workspace(initial, ship_lessons(tmp_path, simulator.cells, names))
    shutil.copy(initial / NAME, initial / "en/01.new.ipynb")
    expected_words = simulator.edit_lesson(initial / NAME) | simulator.edit_lesson(
        initial / "en/01.new.ipynb"
    )
    second_release, third_release = tmp_path / "second", tmp_path / "third"
    for shipped_copy in (second_release, third_release):
        simulator.publish_release()
        shutil.copytree(ship_lessons(tmp_path, simulator.cells, names), shipped_copy)
    uninterrupted = shutil.copytree(initial, tmp_path / "whole")
    update_workspace(uninterrupted, second_release)
    replace = Path.replace

    for kill_step in itertools.count():
        steps = itertools.count()

        def replace_or_kill(source, target, steps=steps, kill_step=kill_step):
            if next(steps) == kill_step or (replace(source, target) and next(steps) == kill_step):
                raise SimulatedKill

        directory = shutil.copytree(initial, tmp_path / f"killed{kill_step}")
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_or_kill)
            try:
                update_workspace(directory, second_release)
                break
            except SimulatedKill:
                (directory / "en/.copying-left").mkdir()
        skipped_release = shutil.copytree(directory, tmp_path / f"later{kill_step}")
        update_workspace(directory, second_release)
        assert read_sources(directory / NAME) == read_sources(uninterrupted / NAME)
        assert not list(directory.glob("en/.copying-*"))
        update_workspace(skipped_release, third_release)  # the retry gets a later release
        assert find_words(skipped_release / NAME, "local") == expected_words
        assert read_sources(skipped_release / names[1]) == read_sources(third_release / names[1])
    assert kill_step >= 12


@pytest.mark.slow
def test_three_concurrent_updates_equal_one_update(tmp_path):
    simulator, directory = EditSimulator(1, tmp_path), tmp_path / "local"
    names = [f"en/{number:02}.ipynb" for number in range(20)]
    update_workspace(directory, ship_lessons(tmp_path, simulator.cells, names))
    for name in names[::2]:
        simulator.edit_lesson(directory / name)
    shipped = ship_lessons(tmp_path, [*simulator.cells, simulator.generate_cell()], names)
    sequential = shutil.copytree(directory, tmp_path / "alone")
    update_workspace(sequential, shipped)
    script = (
        "import sys; from pathlib import Path; from layerbook.workspace import sync;"
        "print(flush=True); input(); sync.update_workspace(*map(Path, sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, directory, shipped]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert [process.communicate() and process.returncode for process in processes] == [0, 0, 0]
    assert read_files(directory / "en") == read_files(sequential / "en")
    assert len(list(directory.glob("backups/*/en"))) == 1

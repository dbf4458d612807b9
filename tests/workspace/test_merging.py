"""Three-way merge: each kind of local edit to a cell, against each kind of upstream change."""

import hashlib
import json

import pytest

from layerbook.workspace.merging import notices
from layerbook.workspace.merging.notebook import Cell
from layerbook.workspace.sync import update_workspace
from layerbook.workspace.update_report import UpdateReport
from tests.workspace.notebook_helpers import (
    ANSWERED,
    NAME,
    STUB,
    edit_cells,
    is_notice,
    make_cell,
    make_local_cell,
    read_cells,
    read_code_sources,
    read_sources,
    replace_text,
    ship_lessons,
    write_notebook,
)

TITLE, SETUP, TASK, END = "# Doubling", "rate = 1\nsteps = 10", "Now write it.", "That is all."
PROSE = "A weight is one nubmer.\n\nA bias is added afterwards."
CORRECTED = PROSE.replace("nubmer", "number")
V1 = [TITLE, PROSE, SETUP, TASK, STUB, END]
V2 = [TITLE, CORRECTED, SETUP, TASK, STUB, END]


def replace_cell(cells, old, *new):
    index = cells.index(old)
    return [*cells[:index], *new, *cells[index + 1 :]]


@pytest.fixture
def lesson(tmp_path):
    update_workspace(tmp_path / "workspace", ship_lessons(tmp_path, V1))
    return tmp_path / "workspace" / NAME


@pytest.fixture
def update_to(tmp_path, lesson):
    def update_lesson(cells):
        update_workspace(tmp_path / "workspace", ship_lessons(tmp_path, cells))
        assert update_workspace(tmp_path / "workspace", tmp_path / "shipped") == UpdateReport()
        assert [path.name for path in lesson.parent.iterdir()] == [lesson.name]
        return read_sources(lesson)

    return update_lesson


def serialize_as_vs_code(saved):
    return json.dumps(saved, indent=2).replace("\\n", "\\r\\n").replace("\n", "\r\n").encode()


def serialize_as_nbformat_4_4(saved):
    cells = [{key: cell[key] for key in cell if key != "id"} for cell in saved["cells"]]
    return json.dumps(saved | {"cells": cells, "nbformat_minor": 4}).encode("utf-8-sig")


def serialize_as_colab(saved):
    cells = [c | {"id": f"x{n}", "metadata": {"id": f"x{n}"}} for n, c in enumerate(saved["cells"])]
    return json.dumps(saved | {"cells": cells, "metadata": {"colab": {}}}).encode()


@pytest.fixture(params=[None, serialize_as_vs_code, serialize_as_nbformat_4_4, serialize_as_colab])
def resave(request, lesson):
    serialize = request.param
    return lambda: serialize and lesson.write_bytes(serialize(json.loads(lesson.read_bytes())))


def test_answers_edits_and_inserted_cells_survive_an_update(lesson, update_to, resave):
    replace_text(lesson, "...", "x + x")
    replace_text(lesson, "rate = 1", "rate = 2")
    edit_cells(lesson, lambda cells: cells.insert(2, make_local_cell("My note 笔记")))
    edit_cells(lesson, lambda cells: cells.insert(0, make_local_cell("first = 0")))
    resave()
    assert update_to(replace_cell(V2, TASK, "A new paragraph about other things.", TASK)) == [
        *("first = 0", TITLE, CORRECTED, "My note 笔记", "rate = 2\nsteps = 10"),
        *("A new paragraph about other things.", TASK, ANSWERED, END),
    ]


def test_outputs_and_view_metadata_do_not_count_as_edits(tmp_path, lesson, resave):
    def add_outputs(cells):
        output = {"output_type": "stream", "name": "stdout", "text": "my result"}
        cells[2] |= {"outputs": [output], "execution_count": 7}
        cells[2]["metadata"] = {"trusted": True, "collapsed": True, "tags": [], "editable": True}
        cells[1]["metadata"] = {
            "slideshow": {"slide_type": ""},
            "jp-MarkdownHeadingCollapsed": True,
        }
        cells.append(make_local_cell("", "code"))

    edit_cells(lesson, add_outputs)
    resave()
    content_after_run = lesson.read_bytes()
    assert (
        update_workspace(tmp_path / "workspace", ship_lessons(tmp_path, V1)) == UpdateReport()
        and lesson.read_bytes() == content_after_run
    )
    report = update_workspace(tmp_path / "workspace", ship_lessons(tmp_path, V2))
    assert report.refreshed == [lesson] and read_sources(lesson) == V2
    assert (report.backup_directory / NAME).read_bytes() == content_after_run


def test_upstream_changes_around_an_answer_are_merged(lesson, update_to, resave):
    replace_text(lesson, "...", "x + x")
    resave()
    new = STUB.replace("layerbook.", "verdict = layerbook.").replace("(x):", "(x):  # (n,)")
    assert update_to(replace_cell(V1, STUB, new)) == replace_cell(
        V1, STUB, "!", new.replace("...", "x + x")
    )


@pytest.mark.parametrize("old, new", [("return ...", "return ...  # one line"), ("(x)", "(y)")])
def test_conflicting_answer_is_kept_and_upstream_is_quoted(lesson, update_to, old, new):
    replace_text(lesson, "...", "x + x")
    for version in range(3):  # notices must not accumulate
        stub = STUB.replace(old, new) + "\n" * bool(version) + "#" * version
        result = update_to(replace_cell(V1, STUB, stub))
        assert result.count("!") == 1 and len(result) == len(V1) + 1
        assert stub in read_cells(lesson)[4]["source"]
        assert read_code_sources(lesson)[-1].startswith(ANSWERED)


def test_notice_uses_the_lesson_language_and_is_kept_once_edited(tmp_path):
    lesson, label = tmp_path / "workspace/zh/01.ipynb", notices.get_label("zh")
    assert label != notices.get_label("en")
    update_workspace(tmp_path / "workspace", ship_lessons(tmp_path, V1, ["zh/01.ipynb"]))
    replace_text(lesson, "...", "x + x")
    for number in "12":
        new = replace_cell(V1, STUB, STUB.replace("...", f"...  # {number}"))
        update_workspace(tmp_path / "workspace", ship_lessons(tmp_path, new, ["zh/01.ipynb"]))
        replace_text(lesson, f"{label}**", f"{label} mine{number}**")
    assert [f"mine{n}" in c["source"] for n, c in enumerate(read_cells(lesson)[4:6], 1)] == [
        True
    ] * 2


def test_notice_is_recognized_by_its_digest_and_not_its_wording():
    text = "> **Earlier heading:** A sentence that no release uses now."
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    stored = Cell("markdown", f"{text}\n<!-- layerbook notice {digest} -->")
    below = Cell("code", "x = 1")
    assert notices.extract_notices([stored, below]) == ([below], {below: stored})


def test_inserted_line_merges_with_changed_prose(lesson, update_to, resave):
    replace_text(lesson, "nubmer.", "nubmer.\nAsk about this!")
    resave()
    assert update_to(V2) == replace_cell(
        V1, PROSE, "!", CORRECTED.replace("r.", "r.\nAsk about this!", 1)
    )


def test_conflict_keeps_both_cells_and_deactivates_the_local_code(lesson, update_to):
    replace_text(lesson, "one nubmer", "a single nubmer")
    replace_text(lesson, "steps = 10", "steps = 99")
    new = replace_cell(V2, SETUP, "rate = 1\nsteps = 20")
    expected = [TITLE, CORRECTED, "!", PROSE.replace("one", "a single")]
    expected += ["rate = 1\nsteps = 20", "!", "rate = 1\nsteps = 99", TASK, STUB, END]
    assert update_to(new) == expected and read_code_sources(lesson) == [
        "rate = 1\nsteps = 20",
        STUB,
    ]
    assert update_to([*new, "More."]) == [*expected, "More."]


def test_merge_that_leaves_an_undefined_name_is_a_conflict(lesson, update_to):
    replace_text(lesson, "...", "x + x")
    update_to([*V1, "print(steps)"])
    replace_text(lesson, "print(steps)", "print(rate)\nprint(steps)")
    update_to([TITLE, "lr = 1\nsteps = 10", TASK, STUB, "print(steps, lr)"])
    assert read_code_sources(lesson) == ["lr = 1\nsteps = 10", ANSWERED, "print(steps, lr)"]
    assert read_sources(lesson)[-1] == "print(rate)\nprint(steps)"


def test_local_code_that_uses_a_removed_name_is_tagged_raises_exception(lesson, update_to):
    edit_cells(
        lesson,
        lambda cells: cells.extend(
            [
                make_local_cell("twice = 2 * rate"),
                make_local_cell("twice"),
                make_local_cell("1 + 1"),
            ]
        ),
    )
    assert update_to(replace_cell(V1, SETUP, "lr = 1\nsteps = 10"))[-4:-2] == [
        "!",
        "twice = 2 * rate",
    ]
    notice, *cells = read_cells(lesson)[-4:]
    assert "`rate`" in notice["source"]
    assert [c["metadata"].get("tags") for c in cells] == [*[["raises-exception"]] * 2, None]


@pytest.mark.parametrize(
    "new_cells",
    [
        ["rate = 2\nsteps = 10", "wide = [rate]"],  # transitively, through `rate`
        [SETUP, "wide = [rate, rate]"],
        [SETUP, "wide = [rate]", "wide = 0"],
    ],
)
@pytest.mark.parametrize(
    "code",
    [
        "print(wide[0])",
        "wide = wide[0]",
        "wide += [1]",
        "%time wide[0]",
        "for i in range(2): wide = wide * 2",
    ],
)
def test_local_code_that_uses_a_redefined_name_gets_a_notice(lesson, update_to, new_cells, code):
    update_to([TITLE, SETUP, "wide = [rate]", END])
    local_sources = [code, "steps + 1", "wide = 5", "wide * 2"]
    edit_cells(lesson, lambda cells: cells.extend(map(make_local_cell, local_sources)))
    assert update_to([TITLE, *new_cells, END]) == [TITLE, *new_cells, END, "!", *local_sources]
    notice, dependent = read_cells(lesson)[-5:-3]
    assert "`wide`" in notice["source"] and dependent["metadata"]["tags"] == ["raises-exception"]


def test_one_line_cell_equal_to_a_changed_cell_is_not_rewritten(lesson, update_to):
    update_to([*V1, "x.shape", "More."])
    edit_cells(lesson, lambda cells: cells.insert(1, make_local_cell("x.shape")))
    result = update_to([*V1, "x.shape[0]", "More."])
    assert result == [TITLE, "x.shape", *V1[1:], "x.shape[0]", "More."]


def test_split_fragments_keep_different_attachments_with_the_same_name(lesson, update_to):
    fragments = [
        make_local_cell(
            f"{text}\n![](attachment:a.png)", attachments={"a.png": {"image/png": data}}
        )
        for text, data in zip(PROSE.split("\n\n"), ["AAAA", "BBBB"], strict=True)
    ]
    write_notebook(lesson, replace_cell(V1, PROSE, *fragments))
    update_to(V2)
    images = [
        c["attachments"]["a.png"]["image/png"] for c in read_cells(lesson) if "attachments" in c
    ]
    assert images == ["AAAA", "BBBB"]


def test_removed_cell_keeps_only_its_local_edits(lesson, update_to):
    replace_text(lesson, "afterwards.", "afterwards.\n\nWhy?")
    replace_text(lesson, "...", "x + x")
    other = STUB.replace("double", "halve")
    assert update_to([TITLE, SETUP, TASK, other]) == [
        *(TITLE, "!", "Why?", SETUP, TASK, "!", ANSWERED, other)
    ]


def test_deleted_cell_returns_only_if_changed_upstream_or_needed(lesson, update_to):
    write_notebook(lesson, [TITLE, STUB, END])
    assert update_to(V2) == [TITLE, CORRECTED, STUB, END]
    assert update_to([*V2, "print(rate)"]) == [TITLE, CORRECTED, SETUP, STUB, END, "print(rate)"]


def test_local_move_is_kept_unless_it_leaves_a_name_undefined(lesson, update_to):
    write_notebook(lesson, [TITLE, TASK, STUB, END, SETUP, PROSE])
    assert update_to(V2) == [TITLE, TASK, STUB, END, SETUP, CORRECTED]
    result = update_to(replace_cell(V2, TASK, "print(rate)", TASK))
    assert result.index(SETUP) < result.index("print(rate)")


def test_answer_and_its_helper_follow_a_moved_exercise(lesson, update_to):
    replace_text(lesson, "...", "add(x, x)")
    edit_cells(lesson, lambda cells: cells.insert(3, make_local_cell("from operator import add")))
    assert update_to([TITLE, TASK, STUB, PROSE, SETUP, END]) == [
        *(TITLE, TASK, "from operator import add", STUB.replace("...", "add(x, x)")),
        *(PROSE, SETUP, END),
    ]


@pytest.mark.parametrize("index", [PROSE.index("\n"), PROSE.index("one nubmer")])
def test_split_cell_is_rejoined_and_updated(lesson, update_to, index):
    write_notebook(
        lesson,
        replace_cell(
            V1,
            PROSE,
            make_local_cell(PROSE[:index]),
            make_local_cell("My note"),
            make_local_cell(PROSE[index:], "markdown"),
        ),
    )
    assert update_to(V2) == replace_cell(V1, PROSE, CORRECTED, "My note")


def test_split_exercise_keeps_its_answer_and_gets_the_new_check(lesson, update_to):
    answer, check = ANSWERED.split("\n\n\n")
    write_notebook(
        lesson,
        replace_cell(
            V1, STUB, make_local_cell(answer), make_local_cell("double(2)"), make_local_cell(check)
        ),
    )
    update_to(replace_cell(V1, STUB, STUB + ".status"))
    assert read_code_sources(lesson) == [SETUP, answer, "double(2)", check + ".status"]


def test_joined_cells_stay_joined_until_one_changes_upstream(lesson, update_to):
    joined = [TITLE, PROSE, TASK, make_local_cell(f"{SETUP}\n\n{ANSWERED}"), END]
    write_notebook(lesson, joined)
    assert update_to(V2) == [TITLE, CORRECTED, TASK, f"{SETUP}\n\n{ANSWERED}", END]
    update_to(replace_cell(V2, SETUP, "rate = 1\nsteps = 20"))
    assert read_code_sources(lesson) == ["rate = 1\nsteps = 20", ANSWERED]


def test_duplicated_cell_gets_the_upstream_change(lesson, update_to):
    second = STUB.replace("...", "2 * x")
    replace_text(lesson, "...", "x + x")
    edit_cells(
        lesson, lambda cells: cells.extend([make_local_cell(second), make_local_cell(PROSE)])
    )
    assert update_to(replace_cell(V2, STUB, STUB + ".status"))[-5:] == [
        *("!", ANSWERED + ".status", END, second + ".status", CORRECTED)
    ]


def test_cell_with_a_new_id_or_type_is_still_matched(lesson, update_to):
    write_notebook(
        lesson, [TITLE, PROSE, make_cell(SETUP, "raw"), TASK, make_local_cell(ANSWERED), END]
    )
    assert update_to(V2) == replace_cell(V2, STUB, ANSWERED) and read_code_sources(lesson) == [
        ANSWERED
    ]


def test_local_edit_survives_an_upstream_split(lesson, update_to):
    replace_text(lesson, "rate = 1", "rate = 1  # try 2")
    result = update_to(replace_cell(V1, SETUP, "rate = 1", "Then:", "steps = 10"))
    assert any("# try 2" in text for text in result) and "steps = 10" in read_code_sources(lesson)


def test_attachments_slide_types_and_tags_are_kept(lesson, update_to):
    attachments = {"a.png": {"image/png": "AAAA"}}
    slides = {"slideshow": {"slide_type": "skip"}, "tags": ["week-2"]}
    pasted = {"source": PROSE + "\n\n![a](attachment:a.png)", "attachments": attachments}
    edit_cells(lesson, lambda cells: (cells[1].update(pasted), cells[2].update(metadata=slides)))
    update_to(
        replace_cell(V2, SETUP, make_cell("rate = 1\nsteps = 20", metadata={"tags": ["answer"]}))
    )
    _title, prose, setup, *_others = (cell for cell in read_cells(lesson) if not is_notice(cell))
    assert prose["attachments"] == attachments and prose["source"].startswith(CORRECTED)
    assert setup["metadata"] == slides | {"tags": ["answer", "week-2"]}


def test_upstream_changes_with_unchanged_ids_are_applied(lesson, update_to):
    replace_text(lesson, "...", "x + x")
    for text in ("Due on Monday.", "Due on Friday."):
        fork = replace_cell(V1, TASK, make_cell(TASK, source=text))
        assert update_to(fork) == [TITLE, PROSE, SETUP, text, ANSWERED, END]


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_markdown_page_is_merged_by_paragraphs(tmp_path, encoding, newline):
    shipped, page = tmp_path / "shipped/en/sheet.md", tmp_path / "workspace/en/sheet.md"
    shipped.parent.mkdir(parents=True)
    rows = "| a | 1 |\n| b | 2 |"
    shipped.write_text(f"# Sheet\n\n{PROSE}\n\n{rows}\n")
    update_workspace(tmp_path / "workspace", tmp_path / "shipped")
    page.write_text(f"# Sheet\n\n我的\n\n{PROSE}\n\n{rows}\n| c | 3 |\n", encoding, newline=newline)
    for prose in (CORRECTED, CORRECTED + " Always."):
        shipped.write_text(f"# Sheet\n\n{prose}\n\n{rows}\n")
        update_workspace(tmp_path / "workspace", tmp_path / "shipped")
        text = page.read_text(encoding="utf-8")
        assert text.split("\n\n<!--")[:-1] == [f"# Sheet\n\n我的\n\n{prose}\n\n{rows}\n| c | 3 |"]

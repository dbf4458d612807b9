"""Tests of teacher-defined exercises and questions, including the homework page's example."""

import re

import pytest
import torch

import layerbook
from layerbook import course, registry
from layerbook.grading.grader import grade_answer
from layerbook.i18n import set_language
from layerbook.teacher import add_question
from layerbook.teacher.loader import FILE_NAME
from layerbook.workspace.progress_record import EXERCISE, QUESTION
from tests.learner import click_choices, home, read_progress_file, submit_solution  # noqa: F401
from tests.markup_parsing import get_text, parse_tags
from tests.teaching.pages import extract_code_blocks, read_page

pytestmark = pytest.mark.usefixtures("home")
EXAMPLE = extract_code_blocks(read_page("homework", "en"), "python")[0]
IMPORTS = "import torch\nfrom layerbook.teacher import add_exercise, add_question\n"
SOLUTION_SOURCE = "def my_item(x):\n    return 2 * x\n"
ADD_EXERCISE = "add_exercise(my_item, inputs=[torch.tensor([1.0, 2.0]), torch.randn(3)]{})\n"
ADD_QUESTION = 'add_question("my_item", "Which?", choices=[("1", "No."), ("2", "Yes.")]{})\n'


@pytest.fixture
def write_items(home):  # noqa: F811
    def write_items(text, encoding="utf-8"):
        (home / FILE_NAME).write_bytes(text.encode(encoding))
        return home / FILE_NAME

    return write_items


@pytest.fixture(autouse=True)
def _reset_items_path(monkeypatch):
    monkeypatch.setattr(registry, "_teacher_items_path", ...)


def compute_row_dots(a, b):
    return torch.einsum("ij,ij->i", a, b)


def test_documented_example_is_graded_and_recorded(write_items, language):
    text, _setup, stub, question_source = extract_code_blocks(
        read_page("homework", language), "python"
    )
    directory, namespace = write_items(text).parent, {"layerbook": layerbook}
    exec(stub, namespace)
    exercise = layerbook.exercise("my_row_dots")
    assert exercise.check(namespace["my_row_dots"]).status == "untried"

    generic_verdict = exercise.check(lambda a, b: (a * b).sum(dim=0))
    assert generic_verdict.mistake == "axis" and "(a * b).sum(dim=0)" in generic_verdict.message
    known_verdict = exercise.check(lambda a, b: torch.inner(a, b))
    assert (
        known_verdict.message == registry.get_mistake_title(known_verdict.mistake)
        and known_verdict.message in text
    )
    assert [str(exercise.hint())[-5:] in text for _hint in range(2)] == [True, True]
    assert str(exercise.solution()) == "def my_row_dots(a, b):\n    return (a * b).sum(dim=1)"
    assert exercise.check(compute_row_dots).status == "right"
    question = eval(question_source, namespace)
    assert "✗" in click_choices(question, 0) and "✓" in click_choices(question, 1)

    progress = read_progress_file(directory)
    entry = progress.get_entry((EXERCISE, "my_row_dots"))
    assert (entry.status, entry.mistakes) == ("right", ("axis", known_verdict.mistake))
    assert progress.get_entry((QUESTION, "my_bias_count")).first_choice == 0
    assert str(question.prompt) in str(layerbook.review())
    assert " | 1 / 1 | 0 / 1 | " in str(layerbook.progress())


def test_translations_share_one_key_and_plain_text_is_not_translated(write_items):
    advice = '{"en": "Doubled twice.", "zh": "乘了两次。"}'
    write_items(
        IMPORTS
        + SOLUTION_SOURCE
        + ADD_EXERCISE.format(f', hints="yours", mistakes=[(lambda x: 4 * x, {advice})]')
    )
    for language, expected_advice in (("en", "Doubled twice."), ("zh", "乘了两次。")):
        set_language(language)
        verdict = layerbook.exercise("my_item").check(lambda x: x * 4)
        assert (verdict.message, verdict.mistake) == (expected_advice, "Doubled twice.")
        assert registry.get_mistake_title(verdict.mistake) == expected_advice
        assert str(layerbook.exercise("my_item").hint()).endswith("yours")


def test_braces_and_html_are_escaped(write_items, language):
    text = "{0} {x} {} } <img src=x onerror=alert(1)> &amp; 100%s"
    write_items(
        IMPORTS
        + SOLUTION_SOURCE
        + ADD_EXERCISE.format(f", hints=[{text!r}], mistakes=[(lambda x: x, {text!r})]")
        + f'add_question("my_q", {text!r}, choices=[({text!r}, {text!r})] * 2, right="a")'
    )
    exercise, question = layerbook.exercise("my_item"), layerbook.question("my_q")
    renderings = [exercise.hint()._repr_html_(), exercise.check(lambda x: x)._repr_html_()]
    for html in [*renderings, question.render_static()]:
        assert text in get_text(html)
        assert not [attributes for _tag, attributes in parse_tags(html) if "onerror" in attributes]


def test_edit_reloads_file_and_lookup_preserves_hint_index(write_items):
    write_items(IMPORTS + SOLUTION_SOURCE + ADD_EXERCISE.format(', hints=["one", "two"]'))
    assert [str(layerbook.exercise("my_item").hint())[-3:] for _n in range(2)] == ["one", "two"]
    write_items(
        IMPORTS
        + SOLUTION_SOURCE.replace("2 *", "3 *")
        + ADD_EXERCISE.format(', hints=["one", "two"]')
    )
    assert layerbook.exercise("my_item").check(lambda x: 3 * x).status == "right"
    assert "3 * x" in str(layerbook.exercise("my_item").solution())


def test_random_inputs_are_seeded_and_global_rng_is_preserved(write_items):
    inputs = []
    for seed in (1, 2):
        write_items(EXAMPLE + "\n" * seed)
        state = torch.manual_seed(seed).get_state()
        inputs.append(registry.get_task("my_row_dots").cases()[1][0])
        assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(*inputs)


@pytest.mark.parametrize(
    "solution, inputs, wrong_answer",
    [
        ("def my_item(n): return n * 100_000", "[3, 4]", lambda n: n * 100_000 + 1),
        ("def my_item(x): return x.T.shape", "[torch.ones(2, 3)]", lambda x: x.shape),
        ("def my_item(x): return x.sum(), x * 2", "[(torch.ones(2),)]", lambda x: (x * 2, x.sum())),
        ("def my_item(s): return len(s.split())", "['a b', '一 二 三']", lambda s: len(s)),
        ("def my_item(x, k=2): return x * k", "[[torch.ones(2), 3]]", lambda x, k: x * 2),
        (
            "def my_item(layer, x): return layer(x).relu()",
            "[(torch.nn.Linear(2, 9), torch.nn.Linear(1, 2)(torch.ones(1)))]",
            lambda layer, x: layer(x),
        ),
    ],
)
def test_other_input_and_result_types_are_supported(write_items, solution, inputs, wrong_answer):
    write_items(f"{IMPORTS}{solution}\nadd_exercise(my_item, inputs={inputs})")
    exercise, namespace = layerbook.exercise("my_item"), {}
    exec(str(exercise.solution()), namespace)
    assert exercise.check(namespace["my_item"]).status == "right"
    verdict = exercise.check(wrong_answer)
    assert verdict.status == "wrong"
    assert "no hints" in str(exercise.hint())


@pytest.mark.parametrize("encoding, newline", [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_bom_and_cr_line_endings_are_supported(write_items, encoding, newline):
    write_items(
        extract_code_blocks(read_page("homework", "zh"), "python")[0]
        .strip()
        .replace("\n", newline),
        encoding,
    )
    assert layerbook.exercise("my_row_dots").check(compute_row_dots).status == "right"
    assert str(layerbook.exercise("my_row_dots").solution()).endswith("(a * b).sum(dim=1)")


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_non_utf8_encoding_is_reported(write_items, encoding):
    write_items(extract_code_blocks(read_page("homework", "zh"), "python")[0], encoding)
    with pytest.raises(ValueError, match=f"{FILE_NAME} as UTF-8"):
        layerbook.exercise("my_row_dots")


FILE_ERRORS = [
    ("x = (1，2)", "line 3: SyntaxError: invalid character '，'"),
    ("import no_such_module", "line 3: ModuleNotFoundError"),
    ("raise SystemExit(3)", "line 3: SystemExit"),
    (SOLUTION_SOURCE + "add_exercise(my_item, input=[1])", "line 5: TypeError: .*'input'"),
]
ITEM_ERRORS = [
    (
        SOLUTION_SOURCE.replace("2 * x", "x @ torch.ones(2)") + ADD_EXERCISE.format(""),
        "line 4: .*input 2. Runtime",
    ),
    (
        SOLUTION_SOURCE.replace("return ", "") + ADD_EXERCISE.format(""),
        "line 5: .*returns no number",
    ),
    (
        SOLUTION_SOURCE.replace("2 * x", "x.mul_(2)") + ADD_EXERCISE.format(""),
        "must not modify its arguments",
    ),
    (
        SOLUTION_SOURCE.replace("2 * x", "torch.rand_like(x)") + ADD_EXERCISE.format(""),
        "random numbers",
    ),
    (
        SOLUTION_SOURCE.replace("(x)", "(x, y)") + ADD_EXERCISE.format(""),
        r"Input 1 needs .*\(x, y\)",
    ),
    (
        SOLUTION_SOURCE + "add_exercise(my_item, inputs=torch.ones(2))",
        "`inputs` must be a non-empty list",
    ),
    (
        SOLUTION_SOURCE + ADD_EXERCISE.format(', mistakes=[(lambda x: x + x, "No.")]'),
        "Mistake 1 matches `solution` on every",
    ),
    (
        SOLUTION_SOURCE + ADD_EXERCISE.format(', mistakes=[(lambda x: y, "No.")]'),
        "Mistake 1 cannot .*NameError",
    ),
    (SOLUTION_SOURCE + ADD_EXERCISE.format(', mistakes=[lambda x: x, "No."]'), "a list of pairs"),
    (SOLUTION_SOURCE + ADD_EXERCISE.format(', hints=[{"cn": "加"}]'), "A text must be .*'cn'"),
    (SOLUTION_SOURCE + ADD_EXERCISE.format("") * 2, "line 6: .*Two items have this name"),
    (ADD_QUESTION.format(""), "line 3: .*letter of the correct choice, from .A. to .B."),
    (ADD_QUESTION.format(', right="C"'), "letter of the correct choice"),
    (ADD_QUESTION.format(", right=1"), "letter of the correct choice"),
    ('add_question("my_item", "Which?", choices=[("1", "Yes.")], right="A")', "from 2 to 26"),
]


@pytest.mark.parametrize("text, message_pattern", FILE_ERRORS + ITEM_ERRORS)
def test_error_names_file_and_does_not_affect_lessons(write_items, capsys, text, message_pattern):
    path = write_items(f"{IMPORTS}{text}\n{EXAMPLE}")
    for get_item in (layerbook.exercise, layerbook.question):
        with pytest.raises(ValueError, match=f"^{re.escape(str(path))}.*{message_pattern}"):
            get_item("my_item")
    assert submit_solution("row_totals").status == "right" and not capsys.readouterr().err
    assert FILE_NAME in str(layerbook.progress())
    assert ("my_row_dots" in registry.load_teacher_items().tasks) == (
        (text, message_pattern) in ITEM_ERRORS
    )


def test_builtin_items_do_not_execute_file(write_items):
    path = write_items("open('ran', 'w').close()  # goes with row_totals")
    (
        submit_solution("row_totals"),
        layerbook.question("linear_scores"),
        str(layerbook.progress("01_linear")),
    )
    assert not (path.parent / "en/ran").exists()


def test_name_conflict_keeps_builtin_and_blocks_grading(write_items, capsys):
    write_items(EXAMPLE.replace("my_row_dots", "row_totals"))
    assert layerbook.exercise("row_totals").check(lambda marks: marks.sum(1)).status == "right"
    assert re.search(f"{FILE_NAME}, line 9: `row_totals`.*Rename yours", capsys.readouterr().err)
    assert layerbook.question("my_bias_count").name == "my_bias_count"
    with pytest.raises(ValueError, match="Rename yours"):
        registry.select_tasks(["row_totals"])


def test_lookup_and_import_errors_are_explained(write_items):
    with pytest.raises(ValueError, match=f"{FILE_NAME}, which was not found"):
        layerbook.exercise("my_row_dots")
    write_items(EXAMPLE)
    with pytest.raises(ValueError, match="Try: my_row_dots"):
        layerbook.exercise("my_row_dot")
    with pytest.raises(ValueError, match="is a question"):
        layerbook.exercise("my_bias_count")
    with pytest.raises(RuntimeError, match=f"This call belongs in {FILE_NAME}"):
        add_question("my_item", "Which?", choices=[])


def test_file_can_check_its_own_exercise(write_items):
    check = 'assert layerbook.exercise("my_row_dots").check(my_row_dots).status == "right"'
    write_items(f"{EXAMPLE}import layerbook\n{check}")
    assert registry.load_teacher_items().errors == {}


def test_explicit_path_overrides_discovered_file(write_items, tmp_path):
    write_items(EXAMPLE.replace("(a * b).sum(dim=1)", "a.sum(dim=1)"))
    (items_path := tmp_path / "week 1.py").write_text(EXAMPLE, encoding="utf-8")
    registry.set_teacher_items_path(items_path)
    tasks = registry.select_tasks(["my_row_dots", "class-1", "linear_forward"])
    assert list(tasks) == ["my_row_dots", *course.HOMEWORK_SETS["class-1"]]
    assert grade_answer(tasks["my_row_dots"], compute_row_dots).status == "right"
    for path, message_pattern in (
        (None, "not found"),
        (tmp_path / "gone.py", "gone.py cannot be read"),
    ):
        registry.set_teacher_items_path(path)
        with pytest.raises(ValueError, match=message_pattern):
            registry.select_tasks(["my_row_dots"])


@pytest.mark.parametrize("set_name", ["class-9", "class1", "Class-1"])
def test_misspelled_homework_set_gets_suggestion(set_name):
    with pytest.raises(ValueError, match="Try: .*class-"):
        registry.select_tasks([set_name])

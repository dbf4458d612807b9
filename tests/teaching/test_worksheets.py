import re

import pytest
import torch

from layerbook.handouts.page import format_value
from layerbook.labs.gates import worksheet as gates
from tests.teaching.pages import parse_tables, read_page, split_sections
from tools.build.handouts import list_sheets, render_pages


@pytest.mark.parametrize("seed", range(3))
def test_generated_pages_are_current_for_any_seed(seed):
    for path, text in render_pages(seed).items():
        assert path.read_text(encoding="utf-8") == text, "stale: run python -m tools.build"


def parse_integers(table):
    return [[int(cell.replace("−", "-")) for cell in row[1:]] for row in table[1:]]


def test_linear_key_matches_plain_arithmetic(language):
    x, (*w, b) = map(
        parse_integers, parse_tables(split_sections(read_page("worksheets", language))[0][1])[:2]
    )
    key = parse_integers(parse_tables(split_sections(read_page("keys", language))[0][1])[0])
    y = [[sum(row[i] * w[i][j] for i in range(3)) + b[j] for j in range(2)] for row in x]
    assert len(x) == 5 and all(first != second for first, second in y)
    assert key == [[*row, row.index(max(row))] for row in y]


def test_gates_key_matches_printed_formulas():
    states, gru, _counts = gates.sheet().items
    c, expected_states = 4, []
    for f, i, g in gates.sheet().preamble[1].cells:
        expected_states.append(c := f * c + i * g)
    assert states.answer == format_value(expected_states) and gru.answer == format_value(
        0.75 * 0.8 + 0.25 * -0.4
    )


def test_every_question_has_blank_and_key_entry(language):
    student_copies = split_sections(read_page("worksheets", language)) + split_sections(
        read_page("quizzes", language)
    )
    keys = split_sections(read_page("keys", language))
    for (title, student_copy), (key_title, key) in zip(student_copies, keys, strict=True):
        key_marker = {"en": "Key to ", "zh": " 参考答案"}[language]
        assert (
            key_marker in key_title and key_title.replace(key_marker, "").lower() == title.lower()
        )
        assert {"en": "count from 0", "zh": "从 0 数起"}[language] in student_copy
        questions, answers = (re.split(r"\*\*\d\.\*\*", text)[1:] for text in (student_copy, key))
        assert len(questions) == len(answers) >= 3
        assert all("____" in question for question in questions) and "____" not in key


def test_notes_have_no_numbers_and_translations_have_equal_numbers():
    def find_numbers(text):
        return set(re.findall(r"\d+(?:\.\d+)?", text))

    for sheet in list_sheets("worksheet") + list_sheets("quiz"):
        for item in sheet.items:
            assert not find_numbers(item.note["en"] + item.note["zh"]), item.note
            assert find_numbers(item.prompt["en"]) == find_numbers(item.prompt["zh"]), item.prompt


def test_format_value_omits_trailing_zeros_and_negative_zero():
    assert format_value(torch.tensor([[-0.0, 2.0], [-1.25, 0.1]])) == "[[0, 2], [−1.25, 0.1]]"
    assert [format_value(torch.zeros(4).shape), format_value(1_234_567)] == ["(4,)", "1234567"]

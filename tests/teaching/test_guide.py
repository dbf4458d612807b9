"""Checks that the headings, controls and homework named in the teacher's guide exist."""

import re
from functools import cache
from itertools import pairwise

import pytest

from layerbook import course
from layerbook.interactive.controls import Slider, Steps, Switch, TextBox
from layerbook.registry import QUESTIONS
from tests.lessons import LESSONS, run_lesson
from tests.markup_parsing import render_explorer
from tests.teaching.pages import extract_code_spans, parse_tables, read_page, split_sections
from tools.build.sources import build_edition

VERBS = {"展示": "Show", "投票": "Vote", "演示": "Move", "提问": "Ask", "笔算": "Pencil"}
HEADING_PATTERNS = {"en": r"\*([^*]+)\*", "zh": "【(.+?)】"}
TITLE_PATTERNS = {"en": "“(.+?)”", "zh": "《(.+?)》"}
SETTING_PATTERN = r"`([^`]+)` → (?:`([^`]+)`|([☑☐]))"
MINUTES_BY_CLASS = {1: 90, 2: 90, 3: 90, 4: 45, 5: 90}
parametrize_classes = pytest.mark.parametrize("class_number", MINUTES_BY_CLASS)


def get_class_plan(class_number, language):
    guide = split_sections(read_page("guide", language))
    return next(
        s for s in guide if re.match(rf"Class {class_number}:|第 {class_number} 次课", s[0])
    )


def parse_steps(class_number, language, verb_filter=None):
    """Return (current lesson, verb, remaining text) for each step of the class's plan."""
    steps, lesson = [], None
    for verb, text in re.findall(
        r"^- \*\*(\w+)\*\*(.*)", get_class_plan(class_number, language)[1], re.M
    ):
        if link := re.search(r"\[\D*(\d+)\D*\]\([^)]*/(\w+)\.ipynb\)", text):
            lesson = link[2]
            assert int(lesson[:2]) == int(link[1])
        steps.append((lesson, VERBS.get(verb, verb), text))
    assert steps and {verb for _, verb, _ in steps} <= set(VERBS.values())
    return [step for step in steps if verb_filter in (None, step[1])]


@cache
def read_lesson_source(lesson, language):
    return "\n".join(cell.source for cell in build_edition(LESSONS[lesson], language).cells)


def find_explorer(lesson, language, text):
    run, title = run_lesson(lesson, language), re.search(TITLE_PATTERNS[language], text)[1]
    return {explorer.title: explorer for explorer in run.explorers}[title]


def get_control_options(control):
    if isinstance(control, Slider):
        return {f"{value:g}": value for value in control.values}
    if isinstance(control, Steps):
        return {str(value): value for value in range(control.last + 1)}
    if isinstance(control, Switch):
        return {"☑": True, "☐": False}
    return {name: value for value, name in control.options.items()}


def simulate_control_changes(explorer, text):
    """Return the initial control state, and the state after each change described in `text`."""
    names = {control.label: name for name, control in explorer.controls.items()}
    states = [explorer.get_initial_state()]
    for label, value_text, checkbox in re.findall(SETTING_PATTERN, text):
        control = explorer.controls[names[label]]
        value = (
            value_text
            if isinstance(control, TextBox)
            else get_control_options(control)[value_text or checkbox]
        )
        assert states[-1][names[label]] != value, f"{label} already has this value"
        states.append(states[-1] | {names[label]: value})
    return states


@pytest.mark.parametrize("class_number, duration", MINUTES_BY_CLASS.items())
def test_time_slots_are_contiguous_and_sum_to_duration(class_number, duration, language):
    title, body = get_class_plan(class_number, language)
    *parts, _homework = split_sections(body, "###")
    spans = [tuple(map(int, re.search(r"(\d+)–(\d+)", heading).groups())) for heading, _ in parts]
    assert spans[0][0] == 0 and all(a[1] == b[0] for a, b in pairwise(spans))
    assert all(start < end for start, end in spans) and spans[-1][1] == duration
    overview = parse_tables(read_page("guide", language))[0]
    assert f"{duration} " in title and overview[class_number][1].startswith(f"{duration} ")


@parametrize_classes
def test_plan_items_occur_in_lesson_order(class_number, language):
    offsets = {}
    for lesson, verb, text in parse_steps(class_number, language):
        if verb == "Show":
            snippets = [
                f"## {heading}\n" for heading in re.findall(HEADING_PATTERNS[language], text)
            ]
        elif verb == "Vote":
            snippets = [f'question("{extract_code_spans(text)[0]}")']
        elif verb == "Move":
            run, explorer = run_lesson(lesson, language), find_explorer(lesson, language, text)
            snippets = [
                c for c, x in zip(run.calls, run.displayed_values, strict=True) if x is explorer
            ]
            snippets = [call.partition("(")[0] + "(" for call in snippets]
        else:
            continue
        for snippet in snippets:
            offsets[lesson] = read_lesson_source(lesson, language).find(
                snippet, offsets.get(lesson, 0)
            )
            assert offsets[lesson] > 0, (lesson, snippet)


@parametrize_classes
def test_vote_names_correct_and_incorrect_options(class_number, language):
    for _, _, text in parse_steps(class_number, language, "Vote"):
        is_right = dict(
            zip(
                "ABCD",
                (o.right for o in QUESTIONS[extract_code_spans(text)[0]].options),
                strict=False,
            )
        )
        (answer,) = re.findall(r"(?:Answer:|答案是) ([A-Z])", text)
        expected = re.findall(r"(?:Expect|误选) ([A-Z])\b", text)
        assert is_right[answer] and expected and not any(is_right[x] for x in expected), text


@parametrize_classes
def test_control_changes_are_valid_and_display_quoted_numbers(class_number, language):
    for lesson, _, text in parse_steps(class_number, language, "Move"):
        explorer = find_explorer(lesson, language, text)
        states = simulate_control_changes(explorer, text)
        assert len(states) - 1 == text.count("→") > 0
        # Each number in the text describes the state after the preceding change.
        for state, snippet in zip(
            states, re.sub(SETTING_PATTERN, "\n", text).split("\n"), strict=True
        ):
            displayed_numbers = re.findall(r"\d+\.\d+", render_explorer(explorer, **state))
            assert set(re.findall(r"\d+\.\d+", snippet)) <= set(displayed_numbers), text


@parametrize_classes
def test_homework_exercises_belong_to_listed_lesson(class_number, language):
    homework = split_sections(get_class_plan(class_number, language)[1], "###")[-1][1]
    ((_head, *rows),) = parse_tables(homework)
    for lesson, *cells in rows:
        names, text = (
            extract_code_spans(" ".join(cells)),
            read_lesson_source(list(LESSONS)[int(lesson)], language),
        )
        assert names and all(f'exercise("{name}")' in text for name in names)
    advised_names = re.findall(r"In `(\w+)`|`(\w+)` 容易", homework)
    assert advised_names and {en or zh for en, zh in advised_names} <= set(
        extract_code_spans(str(rows))
    )


def test_homework_sets_match_guide_tables(language):
    in_guide = {}
    for class_number in MINUTES_BY_CLASS:
        (table,) = parse_tables(get_class_plan(class_number, language)[1])
        for header, *cells in list(zip(*table, strict=True))[1:]:
            (name,) = extract_code_spans(header)
            assert name.startswith(f"class-{class_number}")
            in_guide[name] = extract_code_spans(" ".join(cells))
    assert in_guide == course.HOMEWORK_SETS


@parametrize_classes
def test_worksheet_references_exist_and_quiz_is_last_step(class_number, language):
    sheets = split_sections(read_page("worksheets", language))
    *worksheet_steps, (_, _, quiz) = parse_steps(class_number, language, "Pencil")
    for _, _, text in worksheet_steps:
        sheet, *questions = map(int, re.findall(r"\d+", re.split(r"[。.]", text)[0]))
        assert all(f"**{n}.**" in sheets[sheet - 1][1] for n in [1, *questions])
    assert quiz == parse_steps(class_number, language)[-1][2] and re.search(
        rf"(quiz|小测) {class_number}", quiz
    )
    title = split_sections(read_page("quizzes", language))[class_number - 1][0]
    assert re.split(": |：", title)[1] in get_class_plan(class_number, language)[0]


@parametrize_classes
def test_both_languages_have_identical_plans(class_number):
    def summarize_plan(language):
        body = get_class_plan(class_number, language)[1]
        return (
            re.findall(r"^### \D*(\d+–\d+)", body, re.M),
            [
                (lesson, verb, text.count("→"))
                for lesson, verb, text in parse_steps(class_number, language)
            ],
            [
                (extract_code_spans(t)[0], re.findall(r" ([A-D])[.:。：]", t))
                for *_, t in parse_steps(class_number, language, "Vote")
            ],
            [extract_code_spans(" ".join(row)) for row in parse_tables(body)[0]],
        )

    assert summarize_plan("en") == summarize_plan("zh")

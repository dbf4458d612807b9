import re
from itertools import product
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
import torch
from markupsafe import Markup

from layerbook import labs
from layerbook.interactive.controls import TextBox
from tests.lessons import LESSONS, get_code_cells, run_lesson
from tests.markup_parsing import get_text, parse_tags

parametrize_lessons = pytest.mark.parametrize("lesson", LESSONS)
ESCAPED_MARKUP = re.compile(r"&lt;(/\w+&gt;|br&gt;|\w+ \w+=&quot;)|&amp;(\w+|#\w+);")
EDGE_CASE_TEXTS = [
    "<b>",
    "<img src=x onerror=alert(1)>",
    "$x$",
    "👩‍👩‍👧",
    "",
    " ",
    "\ud83d",
    "{0}`a`",
]


def iter_extreme_states(explorer):
    for values in product(
        *(control.get_boundary_values() for control in explorer.controls.values())
    ):
        yield dict(zip(explorer.controls, values, strict=True))


@parametrize_lessons
def test_extreme_states_render_and_every_control_changes_output(lesson, language):
    for explorer in run_lesson(lesson, language).explorers:
        random_state = torch.get_rng_state()
        renderings = [(state, explorer.view(**state)) for state in iter_extreme_states(explorer)]
        assert torch.equal(torch.get_rng_state(), random_state)
        for state, html in renderings:
            assert not re.search(r"\b(nan|inf)\b|\{\w+\}", get_text(html)), (explorer, state)
            assert len(html) < 400_000
            assert isinstance(html, Markup), (explorer, state)
            assert not ESCAPED_MARKUP.search(html), (explorer, state)
        for name in explorer.controls:
            html_by_other_controls = {}
            for state, html in renderings:
                html_by_other_controls.setdefault(str(state | {name: None}), set()).add(html)
            assert max(map(len, html_by_other_controls.values())) > 1, (explorer, name)
        assert explorer.view(**renderings[0][0]) == renderings[0][1], "view must be stateless"


@parametrize_lessons
def test_static_view_has_valid_images_with_alt_text_and_no_inline_svg(lesson, language):
    for explorer in run_lesson(lesson, language).explorers:
        for tag, attributes in parse_tags(explorer.render_static()):
            assert tag != "svg"
            if tag == "img":
                assert attributes["alt"]
                media_type, _, content = attributes["src"].partition(",")
                assert (
                    "svg" not in media_type or ElementTree.fromstring(unquote(content)) is not None
                )


def list_text_boxes(explorer):
    return [name for name, c in explorer.controls.items() if isinstance(c, TextBox)]


def has_text_box(lesson):
    directory = Path(labs.__file__).parent / lesson.partition("_")[2]
    return any("TextBox(" in file.read_text(encoding="utf-8") for file in directory.glob("*.py"))


@pytest.mark.parametrize("lesson", [*filter(has_text_box, LESSONS)])
def test_text_box_input_is_escaped(lesson):
    text_explorers = [*filter(list_text_boxes, run_lesson(lesson).explorers)]
    assert text_explorers
    for explorer in text_explorers:
        for name, state in product(list_text_boxes(explorer), iter_extreme_states(explorer)):
            default_html = explorer.view(**state | {name: explorer.controls[name].start})
            for text in [*EDGE_CASE_TEXTS, "x" * 10_000, "字" * 10_000]:
                html = explorer.view(**state | {name: text})
                assert {tag for tag, _ in parse_tags(html)} <= {
                    tag for tag, _ in parse_tags(default_html)
                }
                assert len(html.encode()) < 400_000


def test_every_public_explorer_is_used_by_a_lesson():
    code = "\n".join(cell for lesson in LESSONS for cell in get_code_cells(lesson))
    public_names = {f"{m}.{name}" for m in labs.__all__ for name in getattr(labs, m).__all__}
    assert public_names == set(re.findall(r"labs\.(\w+\.\w+)", code))


@pytest.mark.parametrize(
    "x, message",
    [
        (torch.zeros(500, 3), r"x of shape \(1…12, 1…8\), but it was given \(500, 3\)"),
        (torch.zeros(5, 4), r"w of shape \(4, 1…6\)"),
        (torch.full((5, 3), torch.nan), "x contains NaN"),
    ],
)
def test_invalid_tensor_is_rejected(x, message):
    with pytest.raises(ValueError, match=message):
        labs.linear.one_output(x, torch.zeros(3, 2), torch.zeros(2))

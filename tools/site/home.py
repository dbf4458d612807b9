"""Renders the home page: one explorer, and the course's parts with a thumbnail each."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, groupby
from pathlib import Path

from markupsafe import Markup

from layerbook import course
from layerbook.i18n import Message
from layerbook.views.hover_highlight import remove_hover_rules
from layerbook.views.markup import format_html, join_html, render_prose
from tools.site import interactives, repository
from tools.site.lesson import RenderedExplorer

_DRAWING = re.compile(r'<svg role="img"[^>]* width="(\d+)".*?</g></svg>', re.DOTALL)
_MATRIX = re.compile(r"<table.*?</table>", re.DOTALL)
_MIN_DRAWING_WIDTH = 300  # pixels; a narrower drawing is a detail, such as a legend entry
_CLONE_ADVICE = Message("get [the course's repository]({url}) and run `python3 run.py` in it")
_ADVICE_WITHOUT_URL = Message("run `python3 run.py` in a copy of the course's repository")
_PART = (
    '<div class="lb-course-part"><div class="lb-thumbnail" inert>{}</div>'
    "<div><h3>{}</h3><ul>{}</ul></div></div>"
)

type Explorers = Sequence[RenderedExplorer]


def _render_link(lesson: course.Lesson, language: str) -> Markup:
    title = render_prose(lesson.title[language])
    return format_html('<a href="{}.html">{}. {}</a>', lesson.name, lesson.number, title)


def _select_thumbnail(explorers: Explorers) -> Markup:
    """Return the first large SVG of `explorers`, which scales well, or else the first picture.

    An explorer that answers a question contributes only its first matrix, which is its input.
    """
    pictures = [remove_hover_rules(x.picture) for x in explorers if not x.is_answer]
    matrices = (_MATRIX.search(remove_hover_rules(x.picture)) for x in explorers)
    inputs = (match[0] for match in matrices if match)
    drawings = (match for picture in pictures for match in _DRAWING.finditer(picture))
    large_drawings = (match[0] for match in drawings if int(match[1]) >= _MIN_DRAWING_WIDTH)
    return Markup(next(chain(large_drawings, pictures, inputs), ""))


def _render_part(lessons: Sequence[course.Lesson], explorers: Explorers, language: str) -> Markup:
    rows = ((_render_link(x, language), render_prose(x.question[language])) for x in lessons)
    items = join_html("", (format_html("<li>{} <span>{}</span></li>", *row) for row in rows))
    title = render_prose(lessons[0].part[language])
    return format_html(_PART, _select_thumbnail(explorers), title, items)


def _wrap_raw_html(html: Markup) -> str:
    return f"```{{raw}} html\n{html}\n```"


def render_page(language: str, explorers: Mapping[str, Explorers]) -> str:
    """Return the Markdown in `language`, given each lesson's `explorers`. It reveals no answer."""
    start, *others = course.LESSONS
    # Lesson 0 is about using the course, so it is the last choice for the featured explorer.
    candidates = ((lesson, x) for lesson in [*others, start] for x in explorers[lesson.name])
    origin, featured = next((pair for pair in candidates if not pair[1].is_answer), (start, None))
    credit = format_html(Message("From {}")[language], _render_link(origin, language))
    parts = []
    for _name, group in groupby(course.LESSONS, lambda lesson: lesson.part):
        lessons = list(group)
        remaining = [x for lesson in lessons for x in explorers[lesson.name] if x is not featured]
        parts.append(_render_part(lessons, remaining, language))
    url, note = repository.get_url(), interactives.render_note(credit)
    template = (Path(__file__).parent / "home" / f"{language}.md").read_text(encoding="utf-8")
    return template.format(
        explorer=_wrap_raw_html(featured.html + note) if featured else "",
        parts=_wrap_raw_html(join_html("", parts)),
        start=f"{start.name}.ipynb",
        install_advice=(_CLONE_ADVICE.bind(url=url) if url else _ADVICE_WITHOUT_URL)[language],
    )

import re

import pytest

from tests.lessons import LESSONS
from tests.teaching.pages import (
    PAGE_DIRECTORIES,
    extract_links,
    get_page_path,
    parse_tables,
    read_page,
)

parametrize_pages = pytest.mark.parametrize("page", PAGE_DIRECTORIES)


@parametrize_pages
def test_page_is_plain_markdown_with_one_title(page, language):
    text = read_page(page, language)
    prose = re.sub(r"`[^`]+`|<!-- /?lessons -->", "", text)
    assert text.startswith("# ") and len(re.findall(r"^# ", text, re.M)) == 1
    assert set(re.findall(r"<[^>\n]*>", prose)) <= {"<br>"}
    bold = re.findall(r"\*\*(.+?)\*\*", prose)
    assert not [x for x in bold if x[-1] in "，。：；？！）"], "Markdown would show the asterisks"
    for table in parse_tables(text):
        assert {len(row) for row in table} == {len(table[0])}


@parametrize_pages
def test_links_resolve_and_learner_pages_stay_in_their_directory(page, language):
    for link in extract_links(read_page(page, language)):
        assert "#" not in link
        if not link.startswith("https://"):
            target = (get_page_path(page, language).parent / link).resolve()
            assert target.is_file() and target.parent.name == language, link
            assert PAGE_DIRECTORIES[page] != "notebooks" or "/" not in link


def test_further_reading_links_each_lesson_in_page_language(language):
    url_prefix = {"en": "https://d2l.ai/chapter_", "zh": "https://zh.d2l.ai/chapter_"}[language]
    ((_head, *rows),) = parse_tables(read_page("further_reading", language))
    assert [extract_links(row[0]) for row in rows] == [[f"{lesson}.ipynb"] for lesson in LESSONS]
    for row in rows:
        assert all(row) and {link[: len(url_prefix)] for link in extract_links(row[1])} == {
            url_prefix
        }

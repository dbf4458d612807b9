"""Builds the web edition once for all browser tests."""

import os
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from layerbook.i18n import LANGUAGES, set_language
from tests.browser.axe import require_npm
from tests.lessons import LESSONS, run_lesson
from tools.site import edition

# LAYERBOOK_SITE_LESSONS="01 09" builds only those lessons, which is faster.
_PREFIXES = tuple(os.environ.get("LAYERBOOK_SITE_LESSONS", "").split()) or ""
BUILT_LESSONS = [lesson for lesson in LESSONS if lesson.startswith(_PREFIXES)]
PAGES = [
    "index",
    *BUILT_LESSONS,
    *(
        edition.get_page_name(path)
        for section in edition.list_sections("en").values()
        for path in section
        if path.suffix == ".md"
    ),
]


@cache
def build_site_once(temporary_directory):
    require_npm()
    directory = temporary_directory / "web" / "站 点"
    edition.prepare_site(directory)
    for language in LANGUAGES:
        edition.build_site(
            language, directory, [LESSONS[lesson] for lesson in BUILT_LESSONS], run_lesson
        )
    set_language("en")
    return directory


def url_to_path(url):
    assert url.startswith("file:"), f"an external request: {url}"
    return Path(url2pathname(urlsplit(url).path))

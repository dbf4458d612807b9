"""Finds text in the web edition that asks for an action that is possible only in a notebook."""

import re
from collections.abc import Iterable

from tools.build.sources import SourceError

_NOTEBOOK_WORDING = re.compile(
    r"""shift\s*\+\s*enter | (?:press|end\ with)\W+enter\b | \brun\ all\b | no\ kernel
    | restart\w*\ (?:the\ )?kernel | kernel\W+restart
    | \brun\ (?:the|this|that|its)(?:\ \w+)?\ cells?\b
    | \b(?:in\ a\ new|add\ a)\ cell\b(?!\ state) | \bupload | \bthis\ (?:\w+\ )?notebook
    | \.hint\( | \.solution\( | try:\W*type\b
    | 回车 | 内核 | 上传 | (?:这个|本)笔记本 | 运行[^，。；]{0,6}单元格 | 新的?单元格""",
    re.IGNORECASE | re.VERBOSE,
)
_EXEMPTION = re.compile(r"\bin (?:the|a) notebook|笔记本[里中]", re.IGNORECASE)
_PARAGRAPH_END = re.compile(r"\n\n|</(?:div|p)>")


def find_notebook_wording(texts: Iterable[str]) -> list[str]:
    """Return excerpts of notebook-only wording in `texts`, which are Markdown or HTML.

    A paragraph that says "in the notebook" is exempt.
    """
    paragraphs = {p for text in texts for p in _PARAGRAPH_END.split(text)}
    plain_texts = {re.sub(r"<[a-z/][^>]*>", "", paragraph) for paragraph in paragraphs}
    return sorted(
        text[max(match.start() - 30, 0) : match.end() + 30]
        for text in plain_texts
        if not _EXEMPTION.search(text) and (match := _NOTEBOOK_WORDING.search(text))
    )


def check_wording(texts: Iterable[str]) -> None:
    """Raise SourceError if `texts` contain notebook-only wording."""
    if excerpts := find_notebook_wording(texts):
        raise SourceError(
            "this text applies only to a notebook. In Markdown, add a web variant, as in "
            "<!-- notebook -->these<!-- web -->those<!-- end -->. Elsewhere, reword it.\n"
            + "\n".join(f"  …{excerpt}…" for excerpt in excerpts)
        )

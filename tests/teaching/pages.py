"""Parses the Markdown pages that accompany the lessons."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
PAGE_DIRECTORIES = {
    "cheat_sheet": "notebooks",
    "further_reading": "notebooks",
    "guide": "teaching",
    "homework": "teaching",
    "worksheets": "teaching",
    "quizzes": "teaching",
    "keys": "teaching",
}


def get_page_path(page, language):
    return ROOT / PAGE_DIRECTORIES[page] / language / f"{page}.md"


def read_page(page, language):
    return get_page_path(page, language).read_text(encoding="utf-8")


def extract_code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def extract_code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def extract_links(text):
    return re.findall(r"\]\(([^)]+)\)", text)


def parse_tables(text):
    """Return each table in `text` as a list of rows, header first."""
    tables = []
    for block in re.findall(r"(?:^\|.*\n?)+", text, re.M):
        header, _rule, *rows = block.splitlines()
        tables.append([[cell.strip() for cell in row[1:-1].split("|")] for row in [header, *rows]])
    return tables


def split_sections(text, prefix="##"):
    """Return (heading, body) for each heading in `text` that starts with `prefix`."""
    parts = re.split(rf"^{prefix} (.*)\n", text, flags=re.M)
    return list(zip(parts[1::2], parts[2::2], strict=True))

"""The statement of a teacher's own exercise, for a review away from the teacher's notebook."""

import re
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path

from layerbook import registry
from layerbook.grading.verdict import LabeledValue
from layerbook.i18n import _
from layerbook.workspace.merging import notebook

_MAX_NOTEBOOK_BYTES = 10_000_000
_CODE_OR_TAG = re.compile(r"(`+).*?\1|<", re.DOTALL)


def _escape_html(markdown: str) -> str:
    """Escape `<` outside code, since a kernel's Markdown output is not sanitized."""
    return _CODE_OR_TAG.sub(lambda match: match[0] if match[1] else "&lt;", markdown)


def _find_prose(name: str, directory: Path) -> str:
    """Return the Markdown cell above the check of `name`, from a notebook in `directory`."""
    for path in chain(sorted(directory.glob("*.ipynb")), sorted(directory.glob("[!.]*/*.ipynb"))):
        with suppress(OSError, ValueError):
            if path.stat().st_size > _MAX_NOTEBOOK_BYTES:
                continue
            for above, cell in pairwise(notebook.parse_lesson(path.read_bytes(), ".ipynb").cells):
                if name in cell.exercises and above.kind == notebook.MARKDOWN:
                    return above.text
    return ""


def _format_example(name: str) -> str:
    """Return the first test input and its result, as an indented code block."""
    task = registry.get_task(name)
    case = task.cases()[0]
    texts = [
        LabeledValue(*pair).format_text() for pair in zip(task.parameter_names, case, strict=False)
    ]
    texts.append(LabeledValue(f"{name}(...)", task.oracle(*task.cases()[0])).format_text())
    return "\n".join(f"    {line}" for text in texts for line in text.splitlines())


def build_teacher_statement(name: str) -> str:
    """Return Markdown: the teacher's own words if their notebook is found, and an example."""
    items_path = registry.load_teacher_items().path
    prose = _find_prose(name, items_path.parent) if items_path else ""
    example = _("An example of the arguments and the result:")
    return "\n\n".join(filter(None, [_escape_html(prose), example, _format_example(name)]))

"""Renders formulas with MathJax at build time, so that pages show them without JavaScript."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from docutils import nodes  # type: ignore[import-untyped]
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

from tools.browser import npm
from tools.build.sources import SourceError

RENDERER = "drawn"
type Formula = tuple[str, bool]  # TeX source, and whether it is in display mode
_HTML_BY_FORMULA: dict[Formula, str] = {}


def fetch_mathjax() -> Path:
    """Return the directory of the MathJax npm package."""
    return npm.fetch_package("mathjax", "4.1.3")


def split_formula(tex: str) -> list[str]:
    """Split `tex` at its top-level spacing commands, so that the parts can wrap on a phone."""
    parts = re.split(r"\\q?quad\b", tex)
    is_balanced = all(
        part.count(opening) == part.count(closing)
        for part in parts
        for opening, closing in (("{", "}"), ("\\begin", "\\end"), ("\\left", "\\right"))
    )
    return [part.strip() for part in parts if part.strip()] if is_balanced else [tex]


def _extract_formulas(node: nodes.Element) -> list[Formula]:
    if isinstance(node, nodes.math_block):
        return [(part, True) for part in split_formula(node.astext())]
    return [(node.astext(), False)]


def render_formulas(formulas: Iterable[Formula]) -> list[str]:
    """Return the HTML of each of `formulas`. Raise SourceError if one is invalid."""
    node = shutil.which("node")
    if not node:
        raise FileNotFoundError(npm.MISSING_NPM_MESSAGE)
    process = subprocess.run(
        [node, str(Path(__file__).with_suffix(".js")), str(fetch_mathjax())],
        input=json.dumps(list(formulas)),
        capture_output=True,
        encoding="utf-8",
    )
    if process.returncode:
        raise SourceError(process.stderr)
    return json.loads(process.stdout)


def _render_all_formulas(app: Sphinx, _environment: object) -> None:
    formulas = {
        formula
        for name in app.env.found_docs
        for node_type in (nodes.math, nodes.math_block)
        for node in app.env.get_doctree(name).findall(node_type)
        for formula in _extract_formulas(node)
    }
    if missing := sorted(formulas - set(_HTML_BY_FORMULA)):
        _HTML_BY_FORMULA.update(zip(missing, render_formulas(missing), strict=True))


def _visit_math(translator: HTML5Translator, node: nodes.Element) -> None:
    tag = "div" if isinstance(node, nodes.math_block) else "span"
    html = "".join(_HTML_BY_FORMULA[formula] for formula in _extract_formulas(node))
    translator.body.append(f'<{tag} class="lb-formula">{html}</{tag}>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    """Register the math renderer with the Sphinx `app`."""
    app.add_html_math_renderer(RENDERER, (_visit_math, None), (_visit_math, None))
    app.connect("env-updated", _render_all_formulas)

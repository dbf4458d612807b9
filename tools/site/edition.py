"""Collects one language's pages in a directory, and builds them with Sphinx."""

import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import nbformat
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace, patch_docutils

from layerbook import course
from layerbook.cli.links import get_binder_warning
from layerbook.i18n import set_language
from tools.build import weights
from tools.build.lesson_runner import LessonRun
from tools.build.sources import NOTEBOOKS, SOURCES, SourceError, get_notebook_path
from tools.site import formulas, home, lesson, repository
from tools.site.ui_text import get_ui_text

_PACKAGE_DIRECTORY, _ROOT = Path(__file__).parent, NOTEBOOKS.parent
_TEACHING_PAGES = ("guide", "worksheets", "quizzes", "keys", "homework", "class-server")
_LINK = re.compile(r"\[([^\]\n]+)\]\((?!https?:)([^)\s#]+)(#[^)]*)?\)")
_LINK_DEFINITION = re.compile(r"^(\[\w+\]: )\.\./notebooks/\w+/", re.MULTILINE)

type LessonRunner = Callable[[str, str], LessonRun]


def list_sections(language: str) -> dict[str, list[Path]]:
    """Return the source files of the `language` pages, by sidebar section."""
    guides = [NOTEBOOKS / language / f"{name}.md" for name in ("cheat_sheet", "further_reading")]
    docs = ("errors.zh.md" if language == "zh" else "errors.md", "doctor.md", "glossary.md")
    return {
        "lessons": [get_notebook_path(source, language) for source in SOURCES],
        "self-study": [*guides, *(_ROOT / "docs" / name for name in docs)],
        "teaching": [_ROOT / "teaching" / language / f"{name}.md" for name in _TEACHING_PAGES],
    }


def get_page_name(path: Path) -> str:
    """Return the page name for the source file `path`, which is the same in both languages."""
    return path.name.partition(".")[0]


def _rewrite_links(path: Path, pages: Collection[str]) -> str:
    """Return the text of `path`, with relative links redirected to `pages` or the repository.

    All pages are in one directory. If the repository's URL is unknown, a link to any other file
    becomes plain text.
    """

    def rewrite_link(match: re.Match[str]) -> str:
        target = Path(os.path.normpath(path.parent / match[2]))
        if get_page_name(target) in pages:
            return f"[{match[1]}]({get_page_name(target)}{target.suffix})"
        url = repository.get_file_url(target.relative_to(_ROOT).as_posix())
        return f"[{match[1]}]({url})" if url else match[1]

    return _LINK_DEFINITION.sub(r"\1", _LINK.sub(rewrite_link, path.read_text(encoding="utf-8")))


def _write_download(path: Path, output_directory: Path) -> None:
    shutil.copy(path, output_directory)
    # Under file://, a browser opens a linked file instead of saving it, so files.js loads a script.
    script = f"layerbookFiles[{json.dumps(path.name)}] = {json.dumps(path.read_text('utf-8'))};\n"
    (output_directory / "files" / f"{path.name}.js").write_text(script, encoding="utf-8")


def _write_pages(
    language: str, page_directory: Path, site: Path, sources: Collection[Path], run: LessonRunner
) -> None:
    ui_text, sections, output_directory = (
        get_ui_text(language),
        list_sections(language),
        site / language,
    )
    pages = {get_page_name(path): path for section in sections.values() for path in section}
    for name, path in pages.items():
        if path.suffix == ".md":
            (page_directory / f"{name}.md").write_text(_rewrite_links(path, pages), "utf-8")
    (output_directory / "files").mkdir(parents=True)
    explorers_by_lesson, errors = {}, []
    for entry, source in zip(course.LESSONS, SOURCES, strict=True):
        page = lesson.make_placeholder_page(entry, language)
        if source in sources:
            try:
                if weights.is_unavailable_for(source):
                    lesson_run = lesson.run_without_weights(source, language)
                else:
                    lesson_run = run(entry.name, language)
                page = lesson.convert_lesson(
                    source, language, lesson_run, output_directory / "files"
                )
            except SourceError as error:
                errors.append(f"{language}/{entry.name}: {error}")
            print(f"rendered {language}/{entry.name}", flush=True)
        nbformat.write(page.notebook, page_directory / f"{entry.name}.ipynb")
        _write_download(pages[entry.name], output_directory)
        explorers_by_lesson[entry.name] = page.explorers
    if errors:
        raise SourceError("\n".join(errors))
    index = home.render_page(language, explorers_by_lesson)
    for key, section in sections.items():
        names = "\n".join(map(get_page_name, section))
        index += f"\n```{{toctree}}\n:caption: {ui_text[key]}\n:hidden:\n\n{names}\n```\n"
    (page_directory / "index.md").write_text(index, encoding="utf-8")


def _make_sphinx_settings(language: str) -> dict[str, Any]:
    return {
        "project": "layerbook",
        "language": {"zh": "zh_CN"}.get(language, language),
        "extensions": ["myst_nb", "tools.site.pages"],
        "nb_execution_mode": "off",
        "myst_enable_extensions": ["dollarmath"],
        "smartquotes": False,
        "templates_path": [str(_PACKAGE_DIRECTORY / "templates")],
        "html_math_renderer": formulas.RENDERER,
        "html_theme": "furo",
        "html_title": "layerbook",
        "html_static_path": [str(_PACKAGE_DIRECTORY / "static")],
        "html_css_files": ["site.css", "phone.css", "print.css"],
        "html_js_files": ["files.js", "fit.js", "explorer.js", "reading.js"],
        "html_additional_pages": {"search": "search.html"},
        "html_copy_source": False,
        "html_show_copyright": False,
        "html_use_index": False,
        "html_context": {
            "ui_text": get_ui_text(language),
            "other_language": "en" if language == "zh" else "zh",
            "repository": repository.get_url(),
            "binder_warning": get_binder_warning(),
            "launchers": {s.stem: repository.get_launch_links(s.stem, language) for s in SOURCES},
        },
    }


def prepare_site(site: Path) -> None:
    """Create the directory `site`, with the files that both languages share."""
    site.mkdir(parents=True)
    shutil.copy(formulas.fetch_mathjax() / "LICENSE", site / "MathJax-LICENSE.txt")
    shutil.copy(_PACKAGE_DIRECTORY / "home" / "index.html", site)


def build_site(
    language: str,
    site: Path,
    sources: Collection[Path] = SOURCES,
    run: LessonRunner = lesson.run_lesson,
) -> None:
    """Build the `language` pages in `site`. Raise SourceError on any Sphinx warning.

    `run(name, language)` executes each lesson in `sources`. The others get a placeholder page.
    """
    set_language(language)
    with tempfile.TemporaryDirectory() as scratch:
        page_directory, warnings = Path(scratch, "pages"), io.StringIO()
        page_directory.mkdir()
        _write_pages(language, page_directory, site, sources, run)
        with patch_docutils(), docutils_namespace():
            directories = page_directory, None, Path(scratch, "html"), Path(scratch, "doctrees")
            settings = _make_sphinx_settings(language)
            sphinx = Sphinx(*directories, "html", settings, status=None, warning=warnings)
            sphinx.build()
        if warnings.getvalue():
            raise SourceError(warnings.getvalue().replace(str(page_directory), language))
        shutil.copytree(sphinx.outdir, site / language, dirs_exist_ok=True)

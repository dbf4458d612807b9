"""Writes the repository's public URL into the package, the READMEs and every lesson.

python3 run.py publish [URL] [--branch NAME] [--lang en|zh]
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import nbformat

from layerbook.cli import links
from layerbook.course import LESSONS
from layerbook.i18n import LANGUAGES, Message, _, get_language, set_language
from tools.build import colab
from tools.build.tables import READMES

ROOT = Path(__file__).parents[1]
REPOSITORY_FILE = "helpers/layerbook/repository.toml"
_START_MARKER, _END_MARKER = "<!-- badges -->", "<!-- /badges -->"
_VALID_BRANCH = re.compile(r"\w[\w./-]*", re.ASCII)  # pip versions parse other names differently
_INVALID_NOTEBOOK = Message(
    "{file} is damaged or has no Colab cell. Restore it with git, or run python -m tools.build."
)


def _render_repository_file(repository: str, branch: str) -> str:
    comment = (ROOT / REPOSITORY_FILE).read_text(encoding="utf-8").partition("\n")[0]
    return f'{comment}\nurl = "{repository}"\nbranch = "{branch}"\n'


def render_badges(repository: str, branch: str, language: str) -> str:
    """Return the Markdown between a README's badge markers, for `repository` and `branch`."""
    if not repository:
        return "\n"
    previous_language = get_language()
    set_language(language)
    launch_links = links.build_launch_links(repository, branch, language)
    row = " ".join(links.format_badge(*link) for link in launch_links)
    warning = links.get_binder_warning()
    set_language(previous_language)
    return f"\n\n{row}\n\n{warning}\n\n"


def _render_readme(path: Path, badge_text: str) -> str:
    parts = re.split(f"(?s){_START_MARKER}.*?{_END_MARKER}", path.read_text(encoding="utf-8"))
    if len(parts) != 2:
        message = Message("{file} must contain one {opening} marker, followed by one {closing}.")
        raise ValueError(message.bind(file=path.name, opening=_START_MARKER, closing=_END_MARKER))
    return f"{_START_MARKER}{badge_text}{_END_MARKER}".join(parts)


def _render_lesson(path: Path, code: str) -> str:
    """Return the notebook at `path` with `code` in its Colab cell, which has no saved output."""
    try:
        notebook = nbformat.read(path, as_version=4)
        (cell,) = filter(colab.is_install_cell, notebook.cells)
    except (ValueError, nbformat.ValidationError) as error:
        raise ValueError(_INVALID_NOTEBOOK.bind(file=path.relative_to(ROOT))) from error
    cell.source = code
    return nbformat.writes(notebook) + "\n"


def render_files(repository: str, branch: str) -> dict[Path, str]:
    """Return the new text of each file that contains the `repository` URL or `branch`, by path."""
    texts = {ROOT / REPOSITORY_FILE: _render_repository_file(repository, branch)}
    for language in LANGUAGES:
        readme = ROOT / READMES[language]
        texts[readme] = _render_readme(readme, render_badges(repository, branch, language))
        for lesson in LESSONS:
            path = ROOT / "notebooks" / language / f"{lesson.name}.ipynb"
            texts[path] = _render_lesson(path, colab.render_cell_source(repository, branch))
    return texts


def publish(url: str | None, branch: str | None) -> str:
    """Write `url` and `branch` (by default, git's) into the files, and return a summary."""
    repository, url_branch = links.parse_repository_url(url or links.get_remote_and_branch()[0])
    branch = branch or url_branch or links.get_current_branch() or "main"
    if not _VALID_BRANCH.fullmatch(branch):
        message = Message("The branch name {branch!r} may contain only A-Z, a-z, 0-9 and . _ - /.")
        raise ValueError(message.bind(branch=branch))
    texts = render_files(repository, branch)  # first, so that an error changes no file
    changed = [path for path, text in texts.items() if text != path.read_text(encoding="utf-8")]
    for path in changed:
        path.write_text(texts[path], encoding="utf-8", newline="\n")
    return _(
        "Recorded {repository}, branch {branch}. Files changed: {count}. "
        "Commit and push them, and the links will work.",
        repository=repository,
        branch=branch,
        count=len(changed),
    )


def main(arguments: Sequence[str]) -> int:
    """Run the command with `arguments`, and return the exit status."""
    parser = argparse.ArgumentParser("python3 run.py publish", description=__doc__.split("\n")[0])
    parser.add_argument("url", nargs="?", help="repository URL (default: the git remote)")
    parser.add_argument("--branch", help="branch name (default: the current branch)")
    parser.add_argument("--lang", choices=LANGUAGES, default="en", help="English / 中文")
    options = parser.parse_args(arguments)
    set_language(options.lang)
    try:
        print(publish(options.url, options.branch))
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

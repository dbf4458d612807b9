"""`layerbook links`: the Binder, Colab and nbgitpuller links for a copy of this repository."""

import re
import shlex
import subprocess
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

from layerbook import course
from layerbook.i18n import LANGUAGES, _
from layerbook.workspace.sync import FIRST_LESSON, get_shipped_directory

_BINDER_BADGE = "https://mybinder.org/badge_logo.svg"
_COLAB_BADGE = "https://colab.research.google.com/assets/colab-badge.svg"
_GIT_PULL_BADGE = "https://img.shields.io/badge/open-JupyterHub-orange"
_SCP_STYLE_URL = re.compile(r"[\w.-]+@([\w.-]+):(?!//)(.+)")

type LaunchLink = tuple[str, str, str]  # the service's name, its badge's URL and the link's URL


def _run_git(*arguments: str) -> str:
    """Return git's output in the current directory or, failing that, in the package's clone."""
    shipped = get_shipped_directory()
    for cwd in (Path(), *([shipped] if shipped.name == "notebooks" else [])):
        try:
            result = subprocess.run(["git", *arguments], cwd=cwd, capture_output=True, text=True)
        except OSError:
            break
        if not result.returncode and result.stdout.strip():
            return result.stdout.strip()
    return ""


def get_current_branch() -> str:
    """Return the name of the current git branch, or "" if there is none."""
    return _run_git("branch", "--show-current")


def get_remote_and_branch() -> tuple[str, str]:
    """Return the URL of the git remote, and the current branch."""
    if not (remotes := _run_git("remote").split()):
        raise ValueError(_("No git remote was found. Pass the repository URL as an argument."))
    remote = "origin" if "origin" in remotes else remotes[0]
    return _run_git("remote", "get-url", remote), get_current_branch()


def parse_repository_url(url: str) -> tuple[str, str]:
    """Return the git remote `url` as a web URL without credentials, and any branch in its path."""
    url = url.strip()
    if match := _SCP_STYLE_URL.fullmatch(url):
        url = f"ssh://{match[1]}/{match[2]}"
    elif re.match(r"[\w-]+(\.[\w-]+)+/", url):
        url = f"https://{url}"
    parts = urlsplit(url)
    path, *branch = re.split(r"/(?:-/)?tree/", parts.path.strip("/"), maxsplit=1)
    path, host = path.removesuffix(".git"), (parts.hostname or "").removeprefix("www.")
    if host == "github.com":
        path = "/".join(path.split("/")[:2]) if "/" in path else ""
    has_valid_path = re.fullmatch(r"[\w.-]+/[\w.~/-]+", f"{host}/{path}")
    if parts.scheme not in ("http", "https", "ssh", "git") or not has_valid_path:
        raise ValueError(
            _("That is not a repository's public address, such as https://github.com/OWNER/REPO.")
        )
    port = f":{parts.port}" if parts.scheme in ("http", "https") and parts.port else ""
    scheme = "http" if parts.scheme == "http" and host != "github.com" else "https"
    return f"{scheme}://{host}{port}/{path}", "".join(branch)


def build_launch_links(
    repository: str, branch: str, language: str, lesson: str = FIRST_LESSON
) -> list[LaunchLink]:
    """Return the public links to the file `lesson` in `language`, on `branch` of `repository`."""
    path = f"notebooks/{language}/{lesson}"
    slug = repository.removeprefix("https://github.com/")
    is_github = slug != repository
    source = f"gh/{slug}" if is_github else f"git/{quote(repository, safe='')}"
    binder = f"https://mybinder.org/v2/{source}/{quote(branch, safe='')}?urlpath=lab/tree/{path}"
    colab = f"https://colab.research.google.com/github/{slug}/blob/{quote(branch)}/{path}"
    return [("Binder", _BINDER_BADGE, binder), *[("Colab", _COLAB_BADGE, colab)] * is_github]


def format_badge(name: str, image_url: str, link_url: str) -> str:
    """Return Markdown for `image_url`, with the alternative text `name`, linked to `link_url`."""
    return f"[![{name}]({image_url})]({link_url})"


def get_binder_warning() -> str:
    """Return the warning that accompanies every Binder link."""
    return _(
        "Binder stops after ten idle minutes and keeps nothing. "
        "To keep your work, choose File → Save All My Work before you pause."
    )


def _build_nbgitpuller_link(repository: str, branch: str, language: str, hub: str) -> LaunchLink:
    lesson = f"{repository.rpartition('/')[2]}/notebooks/{language}/{FIRST_LESSON}"
    query = urlencode({"repo": repository, "branch": branch, "urlpath": f"lab/tree/{lesson}"})
    root = re.sub(r"/hub(/.*)?$", "", hub.rstrip("/"))
    return "nbgitpuller", _GIT_PULL_BADGE, f"{root}/hub/user-redirect/git-pull?{query}"


def format_links(url: str | None, branch: str | None, hub: str | None) -> str:
    """Return the command's output for the repository `url`, its `branch` and the URL `hub`."""
    url, current_branch = (url, "") if url else get_remote_and_branch()
    repository, url_branch = parse_repository_url(url)
    branch = branch or url_branch or current_branch or "main"
    if hub and not re.fullmatch(r"https?://[^\s()?#]+", hub):
        raise ValueError(_("--hub must be a URL that starts with https://, got {hub}", hub=hub))
    lines = []
    for language, title in zip(LANGUAGES, ("English", "中文"), strict=True):
        public_links = build_launch_links(repository, branch, language)
        links = [*public_links, _build_nbgitpuller_link(repository, branch, language, hub or "")]
        lines += [title, *(f"  {name}: {link_url}" for name, _badge, link_url in links), ""]
        lines += [*(f"  {format_badge(*link)}" for link in (links if hub else public_links)), ""]
    lines.append(get_binder_warning())
    if not hub:
        lines.append(_("Put your hub's address before an nbgitpuller link, or give --hub."))
    if not repository.startswith("https://github.com/"):
        lines.append(_("Colab opens links to GitHub only. Upload a notebook to it instead."))
    if (repository, branch) != (course.REPOSITORY, course.BRANCH):
        lines.append(_("For Run All to work in Colab, run this in a clone, then commit and push:"))
        lines.append(f"  python3 run.py publish {repository} --branch {shlex.quote(branch)}")
    return "\n".join(lines)

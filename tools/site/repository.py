"""URLs in the course's repository. They are empty if the repository's URL is unknown."""

import os
from urllib.parse import quote, urlsplit

from layerbook import course
from layerbook.cli import links


def get_url() -> str:
    """Return the published repository URL, or else that of the GitHub Actions run, or ""."""
    server, name = (os.environ.get(key) for key in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY"))
    return course.REPOSITORY or (f"{server}/{name}" if server and name else "")


def get_file_url(path: str) -> str:
    """Return the URL of the file `path` on GitHub, or the repository's URL on any other host."""
    if urlsplit(get_url()).hostname != "github.com":
        return get_url()
    return f"{get_url()}/blob/{quote(course.BRANCH)}/{quote(path)}"


def get_launch_links(lesson: str, language: str) -> dict[str, str]:
    """Return {service name: URL} for the services that can run `lesson` in `language`."""
    if not get_url():
        return {}
    launch_links = links.build_launch_links(get_url(), course.BRANCH, language, f"{lesson}.ipynb")
    return {service: link for service, _badge, link in launch_links}

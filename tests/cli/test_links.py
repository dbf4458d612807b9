import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from layerbook import course
from layerbook.cli import commands, links
from tools.build.sources import NOTEBOOKS

REPOSITORY_URL = "https://github.com/OWNER/REPO"


@pytest.fixture
def run_links(capsys):
    def run_command(*arguments, status=0):
        assert commands.main(["links", *arguments]) == status
        return capsys.readouterr()[status]

    return run_command


@pytest.fixture
def run_git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(links, "get_shipped_directory", lambda: tmp_path / "lessons")
    subprocess.run(["git", "init", "-q", "-b", "autumn/a"], check=True)
    return lambda *arguments: subprocess.run(["git", *arguments], check=True)


def test_each_language_gets_three_links_to_an_existing_lesson(run_links, language):
    text = run_links(REPOSITORY_URL, "--hub", "https://hub.example.edu/hub/login")
    lesson = f"notebooks/{language}/00_start.ipynb"
    assert (NOTEBOOKS.parent / lesson).exists()
    for link in (
        f"https://mybinder.org/v2/gh/OWNER/REPO/main?urlpath=lab/tree/{lesson}",
        f"https://colab.research.google.com/github/OWNER/REPO/blob/main/{lesson}",
    ):
        assert f": {link}\n" in text and f".svg)]({link})" in text
    pull_url = next(
        w for w in text.split() if w.startswith("https://hub") and f"%2F{language}%2F" in w
    )
    assert pull_url.startswith("https://hub.example.edu/hub/user-redirect/git-pull?")
    assert parse_qs(urlsplit(pull_url).query) == {
        "repo": [REPOSITORY_URL],
        "branch": ["main"],
        "urlpath": [f"lab/tree/REPO/{lesson}"],
    }
    assert links.get_binder_warning() in text


def test_publish_command_is_printed_until_the_repository_is_published(run_links, monkeypatch):
    monkeypatch.setattr(course, "REPOSITORY", "")
    assert f"run.py publish {REPOSITORY_URL} --branch 'a;b'" in run_links(
        REPOSITORY_URL, "--branch", "a;b"
    )
    monkeypatch.setattr(course, "REPOSITORY", REPOSITORY_URL)
    assert "publish" not in run_links(REPOSITORY_URL, "--branch", course.BRANCH)


@pytest.mark.parametrize(
    "url",
    [
        f"{REPOSITORY_URL}.git",
        f" {REPOSITORY_URL}/ ",
        f"{REPOSITORY_URL}/tree/main",
        f"{REPOSITORY_URL}/blob/main/README.md",
        f"{REPOSITORY_URL}?tab=readme#top",
        "github.com/OWNER/REPO",
        "http://www.github.com/OWNER/REPO",
        "git@github.com:OWNER/REPO.git",
        "ssh://git@github.com:22/OWNER/REPO.git",
        "https://name:secret@github.com/OWNER/REPO.git",
    ],
)
def test_equivalent_urls_give_the_same_links(run_links, url):
    assert run_links(url) == run_links(REPOSITORY_URL)


def test_non_github_host_gets_a_generic_binder_link_and_no_colab_link(run_links):
    text = run_links("git@git.example.edu:a/b/c.git", "--lang", "zh")
    assert "/v2/git/https%3A%2F%2Fgit.example.edu%2Fa%2Fb%2Fc/main?" in text
    assert "colab.research" not in text and "Colab" in text


@pytest.mark.parametrize(
    "url", ["/srv/layerbook", "../x", "layerbook", "github.com/OWNER", "file:///a/b", "C:\\a\\b"]
)
def test_invalid_repository_url_is_rejected(run_links, url):
    assert REPOSITORY_URL in run_links(url, status=1)


def test_defaults_are_the_git_remote_and_the_current_branch(run_links, run_git):
    assert run_links(status=1) not in ("", run_links("../x", status=1))
    run_git("remote", "add", "another", "https://github.com/OTHER/REPO")
    run_git("remote", "add", "origin", "https://secret@github.com/OWNER/REPO.git")
    text = run_links()
    assert "gh/OWNER/REPO/autumn%2Fa?" in text and "secret" not in text
    assert "gh/OWNER/REPO/v1?" in run_links("--branch", "v1")

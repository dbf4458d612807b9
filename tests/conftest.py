import gc
import logging
import os

import pytest
import torch
from hypothesis import settings

from layerbook import course
from layerbook.i18n import LANGUAGES, set_language

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
gc.set_threshold(100_000)  # frequent collections traverse all of torch's objects


def pytest_addoption(parser):
    parser.addoption("--lesson", help="only the tests of this lesson, such as 09_gates")


def get_lesson_name(item):
    """Return the lesson of the test `item`, from its `lesson` parameter or file name, or None."""
    parameter = getattr(getattr(item, "callspec", None), "params", {}).get("lesson")
    lessons_by_file = {f"test_{lesson.lab}": lesson.name for lesson in course.LESSONS}
    if item.path.suffix == ".ipynb":
        return item.path.stem
    return parameter or (
        lessons_by_file.get(item.path.stem) if item.path.parent.name == "labs" else None
    )


def get_xdist_group(item, builds_site):
    """Return the xdist group of `item`. Tests that share a lesson run or server share a worker."""
    directory, file = item.path.parent.name, item.path.stem
    if file.startswith("test_site"):
        return "site"
    if directory != "browser" and item.path.suffix == ".py" and (lesson := get_lesson_name(item)):
        return "site" if builds_site else lesson  # the site runs every lesson
    return f"{directory}-{file}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if selected_lesson := config.getoption("lesson"):
        items[:] = [item for item in items if get_lesson_name(item) == selected_lesson]
    builds_site = any(item.path.stem == "test_site" for item in items)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_xdist_group(item, builds_site)))
    # Run slow files first, so that both workers finish at about the same time.
    slow_paths = {
        x.path for x in items if x.path.parent.name == "browser" or x.get_closest_marker("slow")
    }
    items.sort(key=lambda item: item.path not in slow_paths)


@pytest.fixture(autouse=True)
def _reset_language():
    yield
    set_language("en")


def _get_logged_errors(caplog):
    records = caplog.get_records("call")
    return [x for x in records if x.name.startswith("layerbook") and x.levelno >= logging.ERROR]


@pytest.fixture(autouse=True)
def _fail_on_logged_errors(request, caplog):
    """The package logs its own exceptions and continues. Under test they are failures."""
    yield
    if "logged_errors" not in request.fixturenames and (records := _get_logged_errors(caplog)):
        pytest.fail(caplog.handler.format(records[0]), pytrace=False)


@pytest.fixture
def logged_errors(caplog):
    """Allow logged errors, and return a function that lists their exception types."""
    return lambda: [record.exc_info[0] for record in _get_logged_errors(caplog)]


@pytest.fixture(params=LANGUAGES)
def language(request):
    set_language(request.param)
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("LAYERBOOK_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, which LAYERBOOK_NO_SKIPS forbids: {report.longrepr}"
    return report

import nbformat
import pytest
from playwright.sync_api import expect

from layerbook.workspace import progress_record
from tools.browser.jupyterlab import MISSING_BROWSER_MESSAGE, find_browser, run_jupyterlab

expect.set_options(timeout=30_000)
KERNEL_METADATA = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not find_browser():
        pytest.skip(MISSING_BROWSER_MESSAGE)
    with run_jupyterlab(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture
def open_notebook(lab):
    opened = []

    def open_path(path):
        opened.append(lab.open(path))
        return opened[-1]

    yield open_path
    for notebook in opened:
        notebook.close()


@pytest.fixture(scope="module")
def shared_notebook(lab):
    nbformat.write(
        nbformat.v4.new_notebook(metadata=KERNEL_METADATA), lab.root_directory / "blank.ipynb"
    )
    notebook = lab.open("blank.ipynb")
    notebook.page.evaluate("() => { window.realSend = WebSocket.prototype.send }")
    yield notebook
    notebook.run_command("deck:stop")
    notebook.close()


@pytest.fixture
def load_notebook(lab, shared_notebook):
    """Return a function that loads a notebook in the shared page, with no progress record."""

    def load_path(path):
        # Some tests replace `send` to delay the messages to the kernel.
        shared_notebook.page.evaluate("() => { WebSocket.prototype.send = realSend }")
        (lab.root_directory / progress_record.FILE_NAME).unlink(missing_ok=True)
        shared_notebook.load_notebook(path)
        return shared_notebook

    return load_path

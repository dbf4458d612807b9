"""Controls JupyterLab in Chromium, for browser tests, benchmarks and screenshots."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

MISSING_BROWSER_MESSAGE = (
    "No Chromium found. Install it (Debian: apt-get install chromium), "
    "or set LAYERBOOK_BROWSER to the path of Chrome or Chromium."
)
TIMEOUT_MS = 120_000
# The headless shell comes first, because it uses less CPU time.
_BROWSER_NAMES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
_RESET_KERNEL = """
import ipywidgets, layerbook.i18n
layerbook.i18n.set_language("en")
ipywidgets.Widget.close_all()
get_ipython().reset()
"""


def find_browser() -> str | None:
    """Return the path of Chromium or Chrome, or None if neither is installed."""
    names = [os.environ.get("LAYERBOOK_BROWSER"), *_BROWSER_NAMES]
    return next((path for name in names if name and (path := shutil.which(name))), None)


@contextmanager
def launch_browser() -> Iterator[Browser]:
    """Yield a headless Chromium."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_browser())


def create_page(browser: Browser) -> Page:
    """Return a page in a new context of `browser`, which shares no cookies with other pages."""
    page = browser.new_context(viewport={"width": 1280, "height": 720}).new_page()
    page.set_default_timeout(TIMEOUT_MS)
    return page


@dataclass
class Notebook:
    """The active notebook of the JupyterLab in `page`."""

    page: Page

    def run_command(self, name: str, **arguments: Any) -> None:
        """Execute the JupyterLab command `name` with `arguments`, and wait for it."""
        script = "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def wait_until_ready(self) -> None:
        """Wait until the kernel is idle and the splash screen is gone."""
        self.page.wait_for_function(
            """() => window.jupyterapp?.shell.currentWidget?.sessionContext
                     ?.session?.kernel?.status === 'idle'""",
            polling=100,
            timeout=TIMEOUT_MS,
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0, timeout=TIMEOUT_MS)

    def run_all(self) -> None:
        """Run all cells, and wait until a widget has replaced each static preview."""
        notebook_json = self.page.evaluate("() => jupyterapp.shell.currentWidget.model.toString()")
        preview_count = notebook_json.count('<div class=\\"lb-still')
        self.run_command("notebook:run-all-cells")
        expect(self.page.locator(".lb-live")).to_have_count(preview_count, timeout=TIMEOUT_MS)

    def reveal_answers(self) -> None:
        """Expand the cells that are hidden until a question is answered."""
        self.page.evaluate("document.querySelectorAll('.lb-unfold').forEach(bar => bar.click())")

    def load_notebook(self, path: str) -> None:
        """Open `path` in this page and kernel, which avoids reloading JupyterLab and torch."""
        kernel = self.page.evaluate(
            """async code => {
              await jupyterapp.commands.execute('deck:stop');
              const panel = jupyterapp.shell.currentWidget, {kernel} = panel.sessionContext.session;
              await kernel.requestExecute({code}).done;
              const {id} = kernel;
              panel.dispose();
              return {id};
            }""",
            _RESET_KERNEL,
        )
        self.run_command("docmanager:open", path=path, kernel=kernel)
        self.page.wait_for_function(
            "path => jupyterapp.shell.currentWidget?.context?.path === path", arg=path
        )
        self.wait_until_ready()

    def use_dark_theme(self, dark: bool) -> None:
        """Switch to the dark theme if `dark`, and otherwise to the light theme."""
        self.run_command("apputils:change-theme", theme=f"JupyterLab {'Dark' if dark else 'Light'}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-light", str(not dark).lower(), timeout=TIMEOUT_MS
        )
        self.wait_until_ready()

    def find_explorers(self) -> list[Locator]:
        """Return a locator for each explorer widget."""
        # XPath runs natively in the browser; Playwright's CSS engine traverses the whole page.
        return self.page.locator("xpath=//div[div[contains(@class, 'lb-controls')]]").all()

    def close(self) -> None:
        """Shut down all kernels, and close the browser context."""
        self.page.evaluate("() => window.jupyterapp.serviceManager.sessions.shutdownAll()")
        self.page.context.close()


@dataclass
class Lab:
    """A running Jupyter server, and a browser that connects to it."""

    browser: Browser
    address: str
    token: str
    root_directory: Path
    config: Path
    server_pid: int

    def disable_extension(self, extension: str) -> None:
        """Disable `extension` in pages that are opened after this call."""
        disable_extensions(self.config, [extension])

    def open(self, path: str, *, in_notebook_7: bool = False) -> Notebook:
        """Open the notebook `path` in a new page: in JupyterLab, unless `in_notebook_7`."""
        page = create_page(self.browser)
        app = "notebooks" if in_notebook_7 else f"lab/workspaces/{secrets.token_hex(4)}/tree"
        page.goto(f"{self.address}/{app}/{path}?token={self.token}")
        notebook = Notebook(page)
        notebook.wait_until_ready()
        return notebook


def find_free_port() -> int:
    """Return an unused TCP port on 127.0.0.1."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def disable_update_checks(config: Path) -> None:
    """Disable JupyterLab's requests for news and updates in the directory `config`."""
    directory = config / "lab/user-settings/@jupyterlab/apputils-extension"
    directory.mkdir(parents=True, exist_ok=True)
    settings = '{"fetchNews": "false", "checkForUpdates": false}'
    (directory / "notification.jupyterlab-settings").write_text(settings, encoding="utf-8")


def disable_extensions(config: Path, extensions: Sequence[str]) -> None:
    """Disable `extensions` in the Jupyter configuration directory `config`."""
    file = config / "labconfig" / "page_config.json"
    file.parent.mkdir(exist_ok=True)
    page_config = {"disabledExtensions": dict.fromkeys(extensions, True)}
    file.write_text(json.dumps(page_config), encoding="utf-8")


def create_jupyter_environment(scratch: Path) -> dict[str, str]:
    """Return environment variables that put Jupyter's configuration and data under `scratch`."""
    disable_update_checks(scratch / "config")
    directories = {"JUPYTER_CONFIG_DIR": scratch / "config", "JUPYTER_DATA_DIR": scratch / "data"}
    return os.environ | {name: str(path) for name, path in directories.items()}


@contextmanager
def run_server(command: list[str], port: int, log: Path, **popen_options: Any) -> Iterator[int]:
    """Start `command`, yield its process id once it listens on `port`, and then terminate it."""
    with log.open("wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, **popen_options)
    try:
        _wait_for_server(port, server, log)
        yield server.pid
    finally:
        server.terminate()
        server.wait()


def _wait_for_server(port: int, server: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise RuntimeError(f"No server on port {port}:\n{log.read_text(encoding='utf-8')}")


@contextmanager
def run_jupyter(
    command: list[str], log: Path, env: dict[str, str], **popen_options: Any
) -> Iterator[tuple[str, str, int]]:
    """Run the Jupyter server `command` on 127.0.0.1. Yield its address, token and process id."""
    port, token = find_free_port(), secrets.token_hex(16)
    options = ["--no-browser", "--expose-app-in-browser", "--ip=127.0.0.1", f"--port={port}"]
    env = env | {"JUPYTER_TOKEN": token}
    with run_server([*command, *options], port, log, env=env, **popen_options) as pid:
        yield f"http://127.0.0.1:{port}", token, pid


@contextmanager
def run_jupyterlab(scratch: Path) -> Iterator[Lab]:
    """Run the `layerbook` command and a browser, with all files under `scratch`."""
    directory, environment = scratch / "lessons", create_jupyter_environment(scratch)
    command = [sys.executable, "-m", "layerbook", "--dir", str(directory), "--allow-root"]
    command += ["--JupyterNotebookApp.expose_app_in_browser=True"]
    command += ["--KernelManager.shutdown_wait_time=0.4"]  # torch takes seconds to exit cleanly
    with (
        run_jupyter(command, scratch / "server.log", environment) as (address, token, pid),
        launch_browser() as browser,
    ):
        yield Lab(browser, address, token, directory, scratch / "config", pid)

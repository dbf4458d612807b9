"""A tiny project with the real installer, and package indexes for real pip on 127.0.0.1."""

import io
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import run
from tools.install.environment import Environment

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "layerbook"
version = "1"
requires-python = ">=3.13"
dependencies = ["torch>=2.10", "jupyterlab>=4"]
"""
# It copies a prepared wheel, so that no test waits for a build backend to be installed.
BACKEND = """
import os, shutil

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    return os.path.basename(shutil.copy("layerbook-1-py3-none-any.whl", wheel_directory))
"""
MAIN = "import json, os, sys; print(json.dumps([sys.version_info[:2], os.getcwd(), sys.argv[1:]]))"
PINS = "# A comment.\njupyterlab==4.7  # held back\ntorch==2.16.0\n"


def build_wheel(name, version, *, metadata=(), files=None):
    """Return a wheel as bytes. Without `files`, its package holds only `__version__`."""
    dist_info = f"{name}-{version}.dist-info"
    header = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]
    members = (files or {f"{name}/__init__.py": f"__version__ = {version!r}"}) | {
        f"{dist_info}/METADATA": "\n".join(header) + "\n",
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{dist_info}/RECORD"
    members[record] = "".join(f"{path},,\n" for path in [*members, record])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for path, text in members.items():
            wheel.writestr(path, text)
    return buffer.getvalue()


class IndexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        index.requests.append(self.path)
        if index.is_hanging:
            index.closed.wait()
            return
        name = self.path.strip("/").rpartition("/")[2].replace("%2B", "+")
        links = "".join(f'<a href="{x}">{x}</a>' for x in index.files if x.startswith(f"{name}-"))
        body = index.files.get(name) or links.encode()
        self.send_response(index.statuses.get(name, 200 if body else 404))
        self.send_header("Content-Type", "text/html" if links else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_arguments):
        pass


class Index(ThreadingHTTPServer):
    """`statuses` maps a package or file name to the HTTP status that a request for it gets."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), IndexHandler)
        self.files, self.statuses, self.requests = {}, {}, []
        self.is_hanging, self.closed = False, threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add(self, name, version, *, tag="py3-none-any", **options):
        self.files[f"{name}-{version}-{tag}.whl"] = build_wheel(name, version, **options)

    def remove(self, prefix):
        self.files = {
            name: data for name, data in self.files.items() if not name.startswith(prefix)
        }

    def close(self):
        if not self.closed.is_set():
            self.closed.set()
            self.shutdown()
            self.server_close()


class Clone(Environment):
    def __init__(self, root: Path):
        super().__init__(root)
        shutil.copytree(run.ROOT / "tools/install", root / "tools/install")
        for name in ("run.py", ".python-version", "tools/__init__.py"):
            shutil.copy(run.ROOT / name, root / name)
        (root / "pyproject.toml").write_text(PYPROJECT)
        (root / "backend.py").write_text(BACKEND)
        (root / "constraints.txt").write_text(PINS)
        metadata = [f"Provides-Extra: {extra}" for extra in ("slides", "gpt", "dev")]
        requirements = ["torch>=2.10", "jupyterlab>=4", "pytest; extra == 'dev'"]
        metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
        files = {"layerbook/__init__.py": "", "layerbook/__main__.py": MAIN}
        wheel = build_wheel("layerbook", "1", metadata=metadata, files=files)
        (root / "layerbook-1-py3-none-any.whl").write_bytes(wheel)

    def install(self, *extras):
        self.ensure_installed(["slides", "gpt", *extras])

    def get_versions(self):
        pairs = [x.stem.split("-") for x in self.directory.glob("lib/*/site-packages/*.dist-info")]
        return {name: version for name, version in pairs if name not in ("pip", "layerbook")}

    def run_script(self, *arguments, python=sys.executable, **options):
        command = [python, self.root / "run.py", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", **options)

"""Downloads npm packages, so that no third-party script is committed or loaded from a CDN."""

import shutil
import subprocess
from pathlib import Path

MISSING_NPM_MESSAGE = (
    "npm was not found. Install Node.js 26, which includes it, from https://nodejs.org."
)
_CACHE_DIRECTORY = Path(__file__).parents[2] / "build" / "npm"


def fetch_package(name: str, version: str) -> Path:
    """Return the directory of `version` of the package `name`, downloading it if necessary."""
    prefix = _CACHE_DIRECTORY / f"{name}-{version}"
    if not (prefix / "complete").exists():
        npm = shutil.which("npm")
        if not npm:
            raise FileNotFoundError(MISSING_NPM_MESSAGE)
        prefix.mkdir(parents=True, exist_ok=True)
        options = ["--no-save", "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
        command = [npm, "install", "--prefix", str(prefix), *options, f"{name}@{version}"]
        subprocess.run(command, check=True)
        (prefix / "complete").touch()
    return prefix / "node_modules" / name

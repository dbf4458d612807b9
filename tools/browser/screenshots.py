"""Saves screenshots of explorers: python -m tools.browser.screenshots zh/01_linear"""

import sys
import tempfile
from pathlib import Path

from tools.browser.jupyterlab import MISSING_BROWSER_MESSAGE, find_browser, run_jupyterlab

OUTPUT_DIRECTORY = Path("build/screenshots")


def main(lessons: list[str]) -> None:
    """Save a screenshot of each explorer in `lessons`, in the dark and the light theme."""
    if not find_browser():
        sys.exit(MISSING_BROWSER_MESSAGE)
    with tempfile.TemporaryDirectory() as scratch, run_jupyterlab(Path(scratch)) as lab:
        for lesson in lessons:
            notebook = lab.open(f"{lesson}.ipynb")
            notebook.run_all()
            notebook.reveal_answers()
            for theme in ("dark", "light"):
                notebook.use_dark_theme(theme == "dark")
                for index, explorer in enumerate(notebook.find_explorers()):
                    path = OUTPUT_DIRECTORY / f"{lesson}-{index}-{theme}.png"
                    explorer.scroll_into_view_if_needed()
                    notebook.page.wait_for_timeout(500)  # a cell is resized once it is in view
                    explorer.screenshot(path=path)
                    print(path)
            notebook.close()


if __name__ == "__main__":
    main(sys.argv[1:])

"""Records the READMEs' GIF from the built web edition: python -m tools.browser.animation"""

import io
from collections.abc import Iterator

from PIL import Image
from playwright.sync_api import Locator

from layerbook.i18n import LANGUAGES
from tools.browser.jupyterlab import launch_browser
from tools.build.sources import NOTEBOOKS
from tools.site.__main__ import SITE_DIRECTORY


def _advance_frames(explorer: Locator) -> Iterator[int]:
    """Step through the LSTM `explorer`, and yield each frame's duration in milliseconds."""
    for key in ("Home", *["ArrowRight"] * 4):
        explorer.get_by_role("slider").last.press(key)
        yield 1400
    explorer.get_by_label("f = 1, i = 0").check()
    yield 1800
    for _step in range(2):
        explorer.get_by_role("button").click()
        yield 1400


def main() -> None:
    """Write docs/lstm-LANGUAGE.gif for each language."""
    with launch_browser() as browser:
        page = browser.new_page()
        for language in LANGUAGES:
            page.goto((SITE_DIRECTORY / language / "09_gates.html").as_uri())
            page.add_style_tag(content=".back-to-top { display: none !important }")
            explorer, frames, durations = page.locator(".lb-explorer").nth(1), [], []
            for duration in _advance_frames(explorer):
                page.wait_for_timeout(500)
                frames.append(Image.open(io.BytesIO(explorer.screenshot())).quantize(128))
                durations.append(duration)
            path = NOTEBOOKS.parent / "docs" / f"lstm-{language}.gif"
            frames[0].save(path, append_images=frames[1:], duration=durations, loop=0)
            print(path)


if __name__ == "__main__":
    main()

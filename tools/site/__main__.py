"""Builds the web edition in build/site: python -m tools.site [01 09 ...]"""

import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from layerbook.i18n import LANGUAGES
from tools.build.sources import NOTEBOOKS, SourceError, select_sources
from tools.site import edition

SITE_DIRECTORY = NOTEBOOKS.parent / "build" / "site"


def main(prefixes: list[str]) -> None:
    """Build the site with the lessons that start with `prefixes`, or with all lessons."""
    if unknown := [p for p in prefixes if not select_sources([p])]:
        sys.exit(f"No lesson starts with {', '.join(unknown)}.")
    build = partial(edition.build_site, site=SITE_DIRECTORY, sources=select_sources(prefixes))
    shutil.rmtree(SITE_DIRECTORY, ignore_errors=True)
    try:
        edition.prepare_site(SITE_DIRECTORY)
        with ProcessPoolExecutor(len(LANGUAGES), get_context("spawn")) as pool:
            list(pool.map(build, LANGUAGES))
    except (FileNotFoundError, SourceError) as error:
        sys.exit(str(error))
    print(f"Open {SITE_DIRECTORY / 'index.html'}")


if __name__ == "__main__":
    main(sys.argv[1:])

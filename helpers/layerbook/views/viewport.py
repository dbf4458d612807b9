"""Selects the layout for phones, which the web edition renders besides the default layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

PHONE_WIDTH = 350  # pixels, within a page's margins
MAX_NARROW_DRAWING_WIDTH = 430  # the widest drawing whose text is readable at `PHONE_WIDTH`
_IS_NARROW = ContextVar("is_narrow", default=False)


def is_narrow() -> bool:
    """Return whether views should render their layout for phones."""
    return _IS_NARROW.get()


@contextmanager
def use_narrow_viewport() -> Iterator[None]:
    """Make `is_narrow` return True inside the `with` block."""
    token = _IS_NARROW.set(True)
    try:
        yield
    finally:
        _IS_NARROW.reset(token)

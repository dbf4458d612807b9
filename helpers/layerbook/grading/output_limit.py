"""Limits what an answer prints, since Jupyter drops a cell's verdict after a flood of output."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from layerbook.i18n import _

MAX_CHARACTER_COUNT = 200_000
MAX_FLUSH_COUNT = 200  # each flush is one message to the browser


class _LimitedStream:
    def __init__(self, stream: TextIO) -> None:
        self.is_limited = True
        self._stream = stream
        self._character_count = self._flush_count = 0

    def write(self, text: str) -> int:
        """Write `text` up to the character limit, and return its full length."""
        if not self.is_limited:
            return self._stream.write(text)
        if (remaining_count := MAX_CHARACTER_COUNT - self._character_count) >= 0:
            self._stream.write(text[:remaining_count])
            if len(text) > remaining_count:
                notice = _("The rest of the printed output is not shown.")
                self._stream.write(f"\n{notice}\n")
        self._character_count += len(text)
        return len(text)

    def flush(self) -> None:
        """Flush the stream, unless the flush limit has been reached."""
        self._flush_count += 1
        if not self.is_limited or self._flush_count <= MAX_FLUSH_COUNT:
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def limit_output() -> Iterator[None]:
    """Truncate stdout and stderr to `MAX_CHARACTER_COUNT` characters each inside the block."""
    original_streams = sys.stdout, sys.stderr
    limited_streams: list[Any] = [stream and _LimitedStream(stream) for stream in original_streams]
    sys.stdout, sys.stderr = limited_streams
    try:
        yield
    finally:
        sys.stdout, sys.stderr = original_streams
        for stream in filter(None, limited_streams):
            stream.is_limited = False  # a logging handler made by the answer may still hold it

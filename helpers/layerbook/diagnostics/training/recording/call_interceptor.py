"""Runs the recorder's listeners safely, and finds the line of user code that triggered them."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from threading import get_ident
from types import FrameType
from typing import Any

from torch._C import _are_functorch_transforms_active as _is_in_vmap
from torch._C import _is_tracing

from layerbook.diagnostics.operation_graph import SourceLine
from layerbook.diagnostics.rule_runner import ReportEntry, log_internal_error
from layerbook.diagnostics.tracer import is_user_frame

# The stack depth from `find_user_frame`, through a listener and its patch, to the patch's caller.
PATCH_CALLER_DEPTH = 4


def find_user_frame(start_depth: int = PATCH_CALLER_DEPTH) -> FrameType:
    """Return the innermost frame of user code that is at least `start_depth` frames up."""
    frame = sys._getframe(start_depth)
    while not is_user_frame(frame) and frame.f_back:
        frame = frame.f_back
    return frame


def find_user_line() -> SourceLine:
    """Return the line that the innermost frame of user code is executing."""
    frame = find_user_frame(1)
    return SourceLine(frame.f_code, frame.f_lineno)


class Interceptor(ExitStack):
    """Runs listeners in the thread that created it. Closing it removes the patches."""

    def __init__(self) -> None:
        super().__init__()
        self.internal_error: ReportEntry | None = None
        self.thread_id: int | None = get_ident()  # None when listeners are disabled
        self._is_busy = False

    def run_listener(self, listener: Callable[..., Any], *args: Any) -> Any:
        """Return `listener(*args)`. An exception disables all listeners and does not propagate."""
        if self._is_busy or get_ident() != self.thread_id or _is_in_vmap() or _is_tracing():
            return None
        self._is_busy = True
        try:
            return listener(*args)
        except Exception as error:
            self.internal_error, self.thread_id = log_internal_error(error), None
        finally:
            self._is_busy = False

    def close(self) -> None:
        self.thread_id = None
        super().close()

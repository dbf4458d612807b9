"""Stops an answer that exceeds its time or memory limit, without leaving the notebook's process.

A background thread measures the answer. At the limit it makes the answer's thread raise
`AnswerTimeout`: through `sys.monitoring` in Python code, and through SIGINT in a blocking call.
Both exist on Linux, macOS and Windows, and neither costs anything before the limit is reached.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, FrameType
from typing import Any, Self

from layerbook.grading.resource_usage import SAMPLE_INTERVAL_SECONDS, UsageMeter

MEMORY_LIMIT_BYTES = 1 << 30  # an endless loop that appends fills the memory before the timeout
_REFERENCE_MULTIPLE = 10
_MONITORING_TOOL_IDS = (4, 3, 5, 2)  # 4 and 3 are not reserved for debuggers or profilers
_EVENTS = sys.monitoring.events
_MONITORING_EVENTS = _EVENTS.LINE, _EVENTS.JUMP, _EVENTS.PY_START


class AnswerTimeout(BaseException):
    """Derives from BaseException, so that `except Exception` in an answer does not catch it."""


def _call_monitored(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """`AnswerTimeout` is raised only under this frame, and so never in the grader's cleanup."""
    return function(*arguments)


def _list_monitored_frames(frame: FrameType | None) -> list[FrameType]:
    """Return the frames from `frame` out to `_call_monitored`; none if it is not on the stack."""
    frames = []
    while frame:
        frames.append(frame)
        if frame.f_code is _call_monitored.__code__:
            return frames
        frame = frame.f_back
    return []


def _release_gil(_signal_number: int, _frame: FrameType | None) -> None:
    """Entering any Python function lets a waiting thread take the GIL."""


def _start_gil_timer(cleanup: ExitStack) -> None:
    """Let the watchdog run during C code that holds the GIL, such as `9 ** 9 ** 9`.

    The handler stays installed, since a late signal would otherwise end the process.
    """
    replaceable_handlers = signal.SIG_DFL, _release_gil
    if sys.platform != "win32" and signal.getsignal(signal.SIGVTALRM) in replaceable_handlers:
        signal.signal(signal.SIGVTALRM, _release_gil)
        cleanup.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, 1, SAMPLE_INTERVAL_SECONDS)


class Watchdog:
    """A context manager. All calls made through `limit_calls` share one `timeout_seconds`."""

    def __init__(self, timeout_seconds: float) -> None:
        self.is_expired = False
        self.is_out_of_memory = False
        self._limit_seconds, self._limit_bytes = timeout_seconds, MEMORY_LIMIT_BYTES
        self._meter = UsageMeter()
        self._thread_id = threading.get_ident()
        self._finished = threading.Event()
        self._cleanup = ExitStack()
        self._is_measuring_reference = False
        self._stop_request_count = self._raise_count = 0
        self._previous_handler: Any = None
        self._is_signal_pending = False
        self._tool_id: int | None = None

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            is_main_thread = threading.current_thread() is threading.main_thread()
            if is_main_thread and (handler := signal.getsignal(signal.SIGINT)) is not None:
                self._previous_handler = handler
                cleanup.callback(signal.signal, signal.SIGINT, handler)
                signal.signal(signal.SIGINT, self._handle_sigint)
                _start_gil_timer(cleanup)
            cleanup.callback(self._disable_monitoring)
            thread = threading.Thread(target=self._poll, name="layerbook-watchdog", daemon=True)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(self._finished.set)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._cleanup.close()

    def limit_calls(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a wrapper of `function` that raises `AnswerTimeout` once a limit is exceeded."""

        def call(*arguments: Any) -> Any:
            if self.is_expired:
                raise AnswerTimeout
            try:
                result = _call_monitored(function, arguments)
            except (Exception, SystemExit):
                if not self.is_expired:
                    raise
            if self.is_expired:  # even if `function` caught the exception
                raise AnswerTimeout
            return result

        return call

    @contextmanager
    def measure_reference(self) -> Iterator[None]:
        """Limit no call in this block, but raise the limits by ten times what the calls use.

        A teacher's own exercise may need more than the default limits even when it is solved.
        """
        self._is_measuring_reference = True
        try:
            yield
        finally:
            self._limit_seconds += (1 + _REFERENCE_MULTIPLE) * self._meter.seconds
            self._limit_bytes += _REFERENCE_MULTIPLE * max(self._meter.allocated_bytes, 0)
            self._is_measuring_reference = False

    # These methods run in the watchdog's thread.

    def _poll(self) -> None:
        while not self._finished.wait(SAMPLE_INTERVAL_SECONDS):
            stack = _list_monitored_frames(sys._current_frames().get(self._thread_id))
            self._meter.add_sample(stack)
            is_in_call = bool(stack) and not self._is_measuring_reference
            del stack  # otherwise the frames would keep the answer's variables alive
            self.is_out_of_memory |= is_in_call and self._meter.allocated_bytes > self._limit_bytes
            if is_in_call and (self.is_out_of_memory or self._meter.seconds > self._limit_seconds):
                self._request_stop()

    def _request_stop(self) -> None:
        self.is_expired = True
        self._stop_request_count += 1
        if self._tool_id is None:
            self._enable_monitoring()
        if self._previous_handler is not None and not self._is_signal_pending:
            self._is_signal_pending = True
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)  # also wakes `time.sleep` in the main thread
            else:
                signal.pthread_kill(self._thread_id, signal.SIGINT)

    def _enable_monitoring(self) -> None:
        for tool_id in _MONITORING_TOOL_IDS:
            with suppress(ValueError):  # another tool has this id
                sys.monitoring.use_tool_id(tool_id, "layerbook")
                self._tool_id = tool_id
                for event in _MONITORING_EVENTS:
                    sys.monitoring.register_callback(tool_id, event, self._handle_event)
                sys.monitoring.set_events(tool_id, sum(_MONITORING_EVENTS))
                return

    # These methods run in the answer's thread.

    def _disable_monitoring(self) -> None:
        if self._tool_id is not None:
            sys.monitoring.set_events(self._tool_id, 0)
            for event in _MONITORING_EVENTS:
                sys.monitoring.register_callback(self._tool_id, event, None)
            sys.monitoring.free_tool_id(self._tool_id)

    def _raise_timeout(self, frame: FrameType | None) -> None:
        """Raise once, so that `finally` and `with` run. If that was caught, raise every time."""
        is_unwinding = self._raise_count > 0 and self._stop_request_count < 4
        if not is_unwinding and _list_monitored_frames(frame):
            self._raise_count += 1
            raise AnswerTimeout

    def _handle_event(self, code: CodeType, *_offsets: int) -> None:
        if threading.get_ident() == self._thread_id and code.co_filename != __file__:
            self._raise_timeout(sys._getframe(1))

    def _handle_sigint(self, signal_number: int, frame: FrameType | None) -> None:
        if self._is_signal_pending:
            self._is_signal_pending = False
            self._raise_timeout(frame)
        elif callable(self._previous_handler):
            self._previous_handler(signal_number, frame)
        elif self._previous_handler == signal.SIG_DFL:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)

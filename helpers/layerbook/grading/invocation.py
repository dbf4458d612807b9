"""Calls an answer under the watchdog, and undoes the side effects of any additional call."""

from functools import cached_property
from typing import Any

from torch import Tensor

from layerbook.grading.call_result import Answer, copy_value
from layerbook.grading.snapshot import Snapshot
from layerbook.grading.watchdog import Watchdog


def _clone_array(value: Any) -> Any:
    """Copy `value`, since a result may share memory with a variable that will be restored."""
    return value.clone() if isinstance(value, Tensor) else copy_value(value)


class Invoker:
    def __init__(self, answer: Answer, watchdog: Watchdog) -> None:
        self._answer = answer
        self.call = watchdog.limit_calls(answer)

    @cached_property
    def snapshot(self) -> Snapshot:
        """The notebook's state after the calls on the test cases. Do not read it before those."""
        return Snapshot(self._answer)

    def call_and_restore(self, *arguments: Any) -> Any:
        """Return a copy of the answer's result for `arguments`, and undo its side effects."""
        snapshot = self.snapshot
        try:
            return copy_value(self.call(*arguments), _clone_array)
        finally:
            snapshot.restore()

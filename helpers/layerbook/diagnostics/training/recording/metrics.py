"""Collects statistics of a run in bounded memory, with few GPU synchronizations."""

import math
from collections.abc import Callable, Iterable
from itertools import batched
from statistics import fmean
from typing import Any, Self

from torch import Tensor, var_mean

_MAX_POINT_COUNT, _MAX_PENDING_READ_COUNT = 400, 256


class TensorReader:
    """Converts tensors to Python values. Reads from a GPU are queued, as each synchronizes it."""

    def __init__(self) -> None:
        self._pending: list[tuple[Callable[..., None], list[Tensor]]] = []

    def can_read_now(self, tensor: Tensor) -> bool:
        """Return whether reading `tensor` neither synchronizes nor precedes a queued read."""
        return tensor.is_cpu and not self._pending

    def read(self, callback: Callable[..., None], *tensors: Tensor) -> None:
        """Call `callback` with the values of `tensors`, now or at the next `flush`."""
        if self.can_read_now(tensors[-1]):
            callback(*map(Tensor.tolist, tensors))
            return
        self._pending.append((callback, [tensor.detach().clone() for tensor in tensors]))
        if len(self._pending) >= _MAX_PENDING_READ_COUNT:
            self.flush()

    def flush(self) -> None:
        """Run the queued reads in order."""
        pending, self._pending = self._pending, []
        for callback, tensors in pending:
            callback(*[tensor.tolist() for tensor in tensors])


class Sampler:
    """Selects calls at growing intervals, with jitter to avoid aliasing with the epoch length."""

    def __init__(self, density: int = 1) -> None:
        self._density, self._call_count, self._next_sample = density, 0, 0

    def should_sample(self) -> bool:
        """Count one call, and return whether it is selected."""
        self._call_count = count = self._call_count + 1
        if count < self._next_sample:
            return False
        interval = min(count // self._density, 100)
        self._next_sample = count + 1 + int(interval * (0.5 + count * 0.618 % 1))
        return True


class LossHistory:
    """The loss by step. Adjacent points are averaged to stay within `_MAX_POINT_COUNT`."""

    def __init__(self) -> None:
        self._points: list[list[Any]] = []  # step, weighted sum, weight
        self._steps_per_point = 1
        self.first = self.last = math.nan
        self.maximum, self.minimum = -math.inf, math.inf
        self.nan_step: int | None = None  # the first step whose loss was NaN or infinite

    def add(self, step: int, value: float, weight: int = 1) -> None:
        """Record the loss `value` at `step`. `weight` is its weight in the point's average."""
        if not math.isfinite(value):
            self.nan_step = self.nan_step or step
            return
        points, self.last = self._points, value
        if not points:
            self.first = value
        self.maximum, self.minimum = max(self.maximum, value), min(self.minimum, value)
        if points and step < points[-1][0] + self._steps_per_point:
            points[-1][1] += value * weight
            points[-1][2] += weight
            return
        if len(points) == _MAX_POINT_COUNT:
            pairs = batched(points, 2, strict=True)
            points[:] = [[a[0], a[1] + b[1], a[2] + b[2]] for a, b in pairs]
            self._steps_per_point = 2 * (step - points[0][0]) // _MAX_POINT_COUNT
        points.append([step, value * weight, weight])

    @classmethod
    def concatenate(cls, histories: Iterable[Self]) -> Self:
        """Return the longest of `histories`, joined with those whose steps do not overlap."""
        parts: list[Self] = []
        for history in sorted(filter(None, histories), key=len, reverse=True):
            first, last = history.steps[0], history.steps[-1]
            if all(last < part.steps[0] or first > part.steps[-1] for part in parts):
                parts.append(history)
        result = cls()
        for part in sorted(parts, key=lambda part: part.steps[0]):
            result.first, result.last = result.first if result else part.first, part.last
            result.maximum = max(result.maximum, part.maximum)
            result.minimum = min(result.minimum, part.minimum)
            result._points += part._points
        return result

    def __len__(self) -> int:
        return len(self._points)

    @property
    def steps(self) -> list[int]:
        return [point[0] for point in self._points]

    @property
    def values(self) -> list[float]:
        return [total / weight for _step, total, weight in self._points]

    @property
    def initial_mean(self) -> float:
        return fmean(self.values[: len(self) // 6 + 1])

    @property
    def final_mean(self) -> float:
        return fmean(self.values[-(len(self) // 6 + 1) :])


class RunningStats:
    """The mean, standard deviation and range of the elements of many batches."""

    def __init__(self) -> None:
        self.element_count = self.row_count = 0
        self.mean = self._squared_deviation_sum = 0.0
        self.mean_abs = 0.0  # a measure of scale that is less sensitive to outliers than `std`
        self.minimum, self.maximum = math.inf, -math.inf

    def update(self, reader: TensorReader, batch: Tensor) -> None:
        """Include `batch`, read through `reader`, unless its variance is not finite."""
        row_count, count = len(batch) if batch.ndim else 1, batch.numel()

        def merge(variance: float, mean: float, mean_abs: float, low: float, high: float) -> None:
            if math.isfinite(variance):
                old_count = self.element_count
                delta, weight = mean - self.mean, count / (old_count + count)
                self._squared_deviation_sum += count * variance + delta * delta * old_count * weight
                self.mean += delta * weight
                self.mean_abs += (mean_abs - self.mean_abs) * weight
                self.element_count, self.row_count = old_count + count, self.row_count + row_count
                self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)

        batch = batch.detach().float()
        reader.read(merge, *var_mean(batch, correction=0), batch.abs().mean(), *batch.aminmax())

    @property
    def std(self) -> float:
        return math.sqrt(self._squared_deviation_sum / max(self.element_count, 1))

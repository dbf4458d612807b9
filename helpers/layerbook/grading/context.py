"""An answer's results on the test cases, and the values that advice derives from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from layerbook.grading.call_result import Answer, CallResult, call_on_copies, is_float_tensor
from layerbook.grading.dtypes import COUNT
from layerbook.grading.invocation import Invoker
from layerbook.grading.task import Case, Task

_SHUFFLED_CASE_COUNT = 24
_MIN_CONCLUSIVE_COUNT = 16  # two different functions seldom return this many equal ids by chance


@dataclass
class GradingContext:
    """`inputs`, `actual` and `expected` have one item per test case."""

    task: Task
    answer: Answer  # for inspection only; `invoker` calls it
    invoker: Invoker
    cases: Sequence[Case]
    inputs: Sequence[Case]  # what the answer received: `cases` itself, or a NumPy conversion of it
    actual: list[CallResult]
    expected: list[CallResult]

    @property
    def can_rerun(self) -> bool:
        """Whether `rerun` can undo all side effects. Advice that needs it is skipped otherwise."""
        return self.invoker.snapshot.is_complete

    def rerun(self, case: Case, seed: int = 0) -> CallResult:
        """Return the answer's result on `case` with `seed`, and undo the call's side effects."""
        return call_on_copies(self.invoker.call_and_restore, case, seed)

    @cached_property
    def failed_indices(self) -> list[int]:
        """The indices of the cases on which the answer raised or returned a wrong result."""
        pairs = enumerate(zip(self.actual, self.expected, strict=True))
        return [index for index, pair in pairs if not self.task.compare_results(*pair)]

    @property
    def failed_index(self) -> int:
        """The index of the first failed case, which the verdict displays."""
        return self.failed_indices[0]

    @cached_property
    def case_order(self) -> list[int]:
        """The case indices, failed ones first, since those reject a candidate function soonest."""
        return sorted(range(len(self.cases)), key=lambda index: index not in self.failed_indices)

    @property
    def error(self) -> BaseException | None:
        """The exception that the answer raised on the first failed case."""
        return self.actual[self.failed_index].error

    @property
    def is_count(self) -> bool:
        """Whether every result of the exercise is a count."""
        return all(rule is COUNT for rule in self.task.get_dtype_rules(self.expected[0]))

    @cached_property
    def actual_arrays(self) -> list[list[np.ndarray]]:
        """For each case, one array per result; empty after an error or a non-numeric result."""
        return [self.task.convert_to_arrays(call.result) or [] for call in self.actual]

    @cached_property
    def expected_arrays(self) -> list[list[np.ndarray]]:
        return [self.task.convert_to_arrays(call.result) or [] for call in self.expected]

    @property
    def expected_element_count(self) -> int:
        return sum(array.size for arrays in self.expected_arrays for array in arrays)

    @cached_property
    def parameter_names(self) -> list[str]:
        """The answer's parameter names, or the solution's if their count differs."""
        code = getattr(self.answer, "__code__", None)
        names = list(code.co_varnames[: code.co_argcount]) if code else []
        return names if len(names) == len(self.task.parameter_names) else self.task.parameter_names

    @cached_property
    def shapes_match(self) -> bool:
        return all(
            actual and [array.shape for array in actual] == [array.shape for array in expected]
            for actual, expected in zip(self.actual_arrays, self.expected_arrays, strict=True)
        )

    def find_wrong_results(self, *case_indices: int) -> list[int]:
        """Return the indices of the results that are wrong, for each of `case_indices` in turn."""
        return [
            result_index
            for case_index in case_indices
            for result_index, actual in enumerate(self.actual_arrays[case_index])
            if not self.task.compare_arrays(actual, self.expected_arrays[case_index][result_index])
        ]

    @cached_property
    def shuffled_cases(self) -> list[Case]:
        """Extra cases for exact results such as ids, on which two functions may match by chance."""
        if not self.task.exact or self.inputs is not self.cases:
            return []
        generator = torch.Generator().manual_seed(0)

        def shuffle_elements(x: Any) -> Any:
            if not is_float_tensor(x):
                return x
            return x.flatten()[torch.randperm(x.numel(), generator=generator)].view(x.shape)

        cases = cycle(case for case in self.cases if any(map(is_float_tensor, case)))
        return [tuple(map(shuffle_elements, case)) for case in islice(cases, _SHUFFLED_CASE_COUNT)]

    @cached_property
    def _shuffled_results(self) -> list[CallResult]:
        return [self.rerun(case) for case in self.shuffled_cases]

    def matches_on_shuffled_cases(self, run: Callable[[Case], CallResult]) -> bool:
        """Return whether `run` gives the answer's result on each shuffled case that it accepts."""
        if self.shuffled_cases and not self.can_rerun:
            return self.expected_element_count >= _MIN_CONCLUSIVE_COUNT
        return all(
            (candidate := run(case)).error or self.task.compare_results(actual, candidate)
            for case, actual in zip(self.shuffled_cases, self._shuffled_results, strict=True)
        )

    def is_reproduced_by(self, run: Callable[[Case], CallResult]) -> bool:
        """Return whether `run` gives the answer's results, and the wrong ones are not constant."""
        arrays = [x.ravel() for index in self.failed_indices for x in self.actual_arrays[index]]
        values = np.concatenate(arrays) if arrays else np.empty(0)
        return (
            len(np.unique(values[np.isfinite(values)])) > 1
            and all(
                self.task.compare_results(self.actual[index], run(self.cases[index]))
                for index in self.case_order
                if not self.actual[index].error
            )
            and self.matches_on_shuffled_cases(run)
        )

"""The definition of an exercise, and the comparison of an answer's results with the oracle's."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from layerbook.grading.call_result import Answer, CallResult, convert_to_array
from layerbook.grading.dtypes import DtypeRule, find_dtype_error, infer_rule
from layerbook.i18n import Message, _, to_message

Case = tuple[Any, ...]
RELATIVE_TOLERANCE = 1e-4


class Mistake:
    """A known wrong `answer`, its `key` in mistakes.toml, and the `advice` for a match."""

    def __init__(self, key: str, answer: Answer, advice: Message | str) -> None:
        self.key, self.answer, self.advice = key, answer, to_message(advice)


@dataclass(frozen=True)
class Task:
    solution: Answer  # the implementation that the learner can display
    oracle: Answer  # the reference implementation, which uses torch's own layers and functions
    cases: Callable[[], Sequence[Case]]  # smallest first
    hints: Sequence[Message]
    mistakes: Sequence[Mistake]
    result_names: Sequence[str] = ()  # set if the function returns several results
    exact: bool = False  # compare without tolerance, as for counts and ids
    tensors_only: bool = False  # reject an answer that runs only on NumPy arrays
    dtypes: Sequence[DtypeRule] = ()  # one for each result; by default inferred from the oracle's
    rejects_lists: bool = False  # reject a list where the exercise asks for a tensor

    @property
    def parameter_names(self) -> list[str]:
        return list(inspect.signature(self.solution).parameters)

    @property
    def source(self) -> str:
        """The solution's source without annotations, so that it runs when pasted over its stub."""
        text = textwrap.dedent(inspect.getsource(self.solution))
        function = ast.parse(text).body[0]
        assert isinstance(function, ast.FunctionDef)
        for argument in function.args.args:
            argument.annotation = None
        first_statement = function.body[0]
        lines = text.encode().splitlines()  # as bytes, since `col_offset` counts bytes
        body = b"\n".join(lines[first_statement.lineno - 1 :])
        if body[: first_statement.col_offset].strip():  # on the line of the `def`
            body = b"    " + body[first_statement.col_offset :]
        return f"def {function.name}({ast.unparse(function.args)}):\n{body.decode()}"

    def convert_to_arrays(self, result: Any) -> list[np.ndarray] | None:
        """Return one array per item of `result`, or None if their types or count are wrong."""
        items = self.split_result(result)
        if not isinstance(items, list | tuple) or len(items) != (len(self.result_names) or 1):
            return None
        arrays = [array for item in items if (array := convert_to_array(item)) is not None]
        return arrays if len(arrays) == len(items) else None

    def split_result(self, result: Any) -> Sequence[Any]:
        """Return `result` as a sequence with one item per result of the exercise."""
        return result if self.result_names else [result]

    def get_dtype_rules(self, expected: CallResult) -> Sequence[DtypeRule]:
        """Return `dtypes`, or else the rules inferred from `expected`, one per result."""
        return self.dtypes or [infer_rule(item) for item in self.split_result(expected.result)]

    def describe_dtype_error(self, actual: list[CallResult], expected: list[CallResult]) -> str:
        """Return advice on a rejected dtype in `actual`, or "". Its values must be `expected`'s."""
        for index, rule in enumerate(self.get_dtype_rules(expected[0])):
            actual_values = [self.split_result(call.result)[index] for call in actual]
            expected_values = [self.split_result(call.result)[index] for call in expected]
            if error := find_dtype_error(actual_values, expected_values, rule):
                dtype, advice = error
                message = Message("The values are right, but their dtype is `{dtype}`.")
                if self.result_names:
                    message = Message("The values are right, but `{part}` has the dtype `{dtype}`.")
                    message = message.bind(part=self.result_names[index])
                return f"{message.bind(dtype=dtype)} {advice}"
        return ""

    def describe_list_error(self, actual: list[CallResult]) -> str:
        """Return advice on the first result in `actual` that is a list, not a tensor, or ""."""
        for call in actual if self.rejects_lists else ():
            for index, value in enumerate(self.split_result(call.result)):
                if isinstance(value, torch.Tensor | np.ndarray):
                    continue
                message = Message(
                    "The values are right, but the result is a `{kind}`, and must be a tensor."
                )
                if self.result_names:
                    message = Message(
                        "The values are right, but `{part}` is a `{kind}`, and must be a tensor."
                    )
                    message = message.bind(part=self.result_names[index])
                has_tensors = isinstance(value, list | tuple) and all(map(torch.is_tensor, value))
                function_name = "torch.stack" if has_tensors else "torch.tensor"
                suggestion = _("Convert it with `{name}`.", name=function_name)
                return f"{message.bind(kind=type(value).__name__)} {suggestion}"
        return ""

    def compare_elements(
        self, actual: np.ndarray, expected: np.ndarray, tolerance: float = RELATIVE_TOLERANCE
    ) -> np.ndarray:
        """Return a mask that is True where `actual` is within `tolerance` of `expected`."""
        tolerance = 0 if self.exact else tolerance
        return np.isclose(actual, expected, rtol=tolerance, atol=tolerance / 5, equal_nan=True)

    def compare_arrays(
        self, actual: np.ndarray, expected: np.ndarray, tolerance: float = RELATIVE_TOLERANCE
    ) -> bool:
        """Return whether `actual` and `expected` have one shape, and match within `tolerance`."""
        if actual.shape != expected.shape:
            return False
        # Fast path: a mutation search compares thousands of results, and one element rejects most.
        if actual.size:
            last = expected.item(-1)
            if abs(actual.item(-1) - last) > 2 * tolerance * (1 + abs(last)):
                return False
        return bool(self.compare_elements(actual, expected, tolerance).all())

    def compare_results(
        self, first: CallResult, second: CallResult, tolerance: float = RELATIVE_TOLERANCE
    ) -> bool:
        """Return whether `first` and `second` match within `tolerance`, or in their error type."""
        if first.error or second.error:
            return type(first.error) is type(second.error)
        left, right = self.convert_to_arrays(first.result), self.convert_to_arrays(second.result)
        if left is None or right is None:
            return False
        return all(self.compare_arrays(a, b, tolerance) for a, b in zip(left, right, strict=True))

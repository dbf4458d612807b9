"""Declarations of an explorer's controls.

Each has an initial value, `start`. `get_boundary_values()` returns the values that tests use, and
`describe(value)` returns the text that is displayed for `value`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from layerbook.views.markup import format_number

MAX_TEXT_LENGTH = 20_000


@dataclass(frozen=True)
class Slider:
    label: str
    values: Sequence[float]
    start: float
    names: Sequence[str] = ()  # shown in place of the values

    def get_boundary_values(self) -> list[Any]:
        return [self.values[0], self.values[-1]]

    def describe(self, value: Any) -> str:
        return self.names[self.values.index(value)] if self.names else format_number(value)


@dataclass(frozen=True)
class Steps:
    """A counter from 0 to `last`, with a button that takes one step."""

    label: str
    last: int
    start: int = 0

    @property
    def values(self) -> range:
        return range(self.last + 1)

    def get_boundary_values(self) -> list[Any]:
        return [0, self.last]

    def describe(self, value: Any) -> str:
        return str(value)


@dataclass(frozen=True)
class Choice:
    label: str
    options: Mapping[Any, str]  # maps each value to its label; the first is the initial value

    @property
    def start(self) -> Any:
        return next(iter(self.options))

    def get_boundary_values(self) -> list[Any]:
        return list(self.options)

    def describe(self, value: Any) -> str:
        return self.options[value]


@dataclass(frozen=True)
class Switch:
    label: str
    start: bool = False

    def get_boundary_values(self) -> list[Any]:
        return [False, True]

    def describe(self, value: Any) -> str:
        return "☑" if value else "☐"


@dataclass(frozen=True)
class TextBox:
    """A text input. The view receives its first `MAX_TEXT_LENGTH` characters."""

    label: str
    start: str
    examples: Sequence[str] = ()  # the choices in the web edition, which has no kernel

    def get_boundary_values(self) -> list[Any]:
        return ["", "字 x" * (MAX_TEXT_LENGTH // 3)]

    def describe(self, value: Any) -> str:
        return value


@dataclass(frozen=True)
class Grid:
    """A matrix of numbers between -`limit` and `limit`."""

    label: str
    start: list[list[float]]
    color: str
    limit: float = 99
    examples: Mapping[str, list[list[float]]] = field(default_factory=dict)  # as for a TextBox

    def get_boundary_values(self) -> list[Any]:
        return [[[end] * len(row) for row in self.start] for end in (-self.limit, self.limit)]


Control = Slider | Steps | Choice | Switch | TextBox | Grid

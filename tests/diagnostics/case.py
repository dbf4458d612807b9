"""Test cases for `diagnose`. `make(fixed)` returns (model, inputs) or (model, inputs, options)."""

from dataclasses import dataclass, field

import torch


def get_codes(items):
    """Return the code of each finding, or of each entry of `checked` or `unchecked`."""
    return [item.code for item in items]


@dataclass
class Case:
    make: object
    layer: str | None = None  # None where the fault is in plain code
    code: str | None = None
    fragments: list = field(
        default_factory=list
    )  # code fragments, names and numbers in the message
    options: dict = field(default_factory=dict)

    def build(self, *fixed):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model, inputs, *options = self.make(*fixed)
        return model, inputs, self.options | (options[0] if options else {})


class CaseRegistry:
    def __init__(self):
        self.faults, self.correct_models = {}, {}

    def add_faulty(self, layer, code, fragments=(), **options):
        def register(make):
            self.faults[make.__name__] = Case(make, layer, code, fragments, options)

        return register

    def add_correct(self, make):
        self.correct_models[make.__name__] = Case(make)

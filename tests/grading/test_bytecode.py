"""The bytecode checks give the same results on every supported Python."""

import pytest

from layerbook.grading import bytecode


def compile_function(body):
    namespace = {}
    exec(f"def answer(x, n):\n    {body}", namespace)
    return namespace["answer"]


@pytest.mark.parametrize("body", ["pass", "...", "return ...", "'A docstring.'", "return None"])
def test_stub_is_recognized(body):
    assert bytecode.is_stub(compile_function(body))


@pytest.mark.parametrize("body", ["return 0", "return -1", "return True", "return ''", "return x"])
def test_function_that_returns_a_value_is_not_a_stub(body):
    assert not bytecode.is_stub(compile_function(body))


@pytest.mark.parametrize(
    "body, expected",
    [
        ("y = x + 1", False),
        ("x.sum(); return", False),
        ("return 3", False),
        ("y = x.sort(); return y", True),
        ("return x.grad", True),
    ],
)
def test_returns_variable(body, expected):
    assert bytecode.returns_variable(compile_function(body)) == expected


@pytest.mark.parametrize(
    "body, literals, sizes",
    [
        ("return x[:3]", [3], {3}),
        ("return x[:, 1:4]", [1, 4], {4}),
        ("return x[n:5, 0]", [5, 0], {5}),
        ("return x[:2]", [2], set()),
        ("return x[1::3]", [1, 3], set()),
        ("return x.sum(-1) * 0.5 + 1000", [-1, 0.5, 1000], set()),
        ("return torch.eye(7), torch.zeros(n, 6)", [7, 6], {7}),
        ("return lambda: x.view((8, 9))", [8, 9], set()),
    ],
)
def test_literals_and_sizes_are_found(body, literals, sizes):
    function = compile_function(body)
    assert bytecode.find_numeric_literals(function) == literals
    assert bytecode.find_size_literals(function) == sizes

"""A result with correct values passes if and only if torch can use it in its dtype."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from layerbook.grading.grader import grade_answer
from layerbook.registry import TASKS
from layerbook.teacher import builders

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.float32, torch.float64, torch.complex64]


def use_as_ids(ids):
    return F.embedding(ids, torch.arange(100.0)[:, None])


def use_as_labels(labels):
    return F.cross_entropy(torch.arange(10.0).expand(len(labels), 10), labels.clone())


def use_as_mask(mask):
    x = torch.eye(len(mask))
    layer = nn.MultiheadAttention(len(mask), 1)
    layer.in_proj_weight.data.fill_(0.1)
    return layer(x, x, x, attn_mask=mask)[1]


def use_as_batch_sizes(batch_sizes):
    row_count = int(batch_sizes.double().sum())
    return nn.GRU(1, 1)(PackedSequence(torch.zeros(row_count, 1), batch_sizes))[0].batch_sizes


def use_as_layer_input(x):
    return F.linear(x, torch.ones(1, x.shape[-1]))


def use_as_activation(x):
    """Apply a layer of the same dtype as `x`, which must have at least single precision."""
    assert x.is_floating_point() and torch.finfo(x.dtype).eps < 1e-6
    return F.linear(x, torch.ones(1, x.shape[-1], dtype=x.dtype))


def use_as_number(number):
    """A count or loss is only compared and printed, so its dtype must only hold large values."""
    assert not number.is_complex()
    return number + torch.tensor(1_000_001).to(number.dtype)


COUNT_EXERCISES = ["count_parameters", "count_macs", "count_convolution", "count_classifier"]
COUNT_EXERCISES += ["count_updates", "count_next", "gpt_parameters"]
SCALAR_EXERCISES = ["mean_cross_entropy", "default_bound", "signal_after"]
INDEX_EXERCISES = [
    "linear_predict",
    "nearest_word",
    "pad_batch",
    "state_shape",
    "reverse_real_tokens",
]
INDEX_EXERCISES += ["stop_early", "draw_tokens"]
# The operation that consumes each result of an exercise. The default is `use_as_activation`.
CONSUMERS = {
    **dict.fromkeys(COUNT_EXERCISES + SCALAR_EXERCISES, (use_as_number,) * 2),
    **dict.fromkeys(INDEX_EXERCISES, (use_as_ids,) * 2),
    **dict.fromkeys(["fit_axes", "pixel_rows"], (use_as_layer_input,) * 2),
    "collate_cut": (use_as_ids, use_as_ids, use_as_labels),
    "count_running": (use_as_batch_sizes,),
    "window_mask": (use_as_mask,),
}
RESULTS = [
    (name, index) for name, task in TASKS.items() for index in range(len(task.result_names) or 1)
]


def is_usable(consume, value, dtype):
    try:
        converted = value.to(dtype)
        return torch.allclose(converted.to(value.dtype), value) and torch.allclose(
            consume(converted).double(), consume(value).double(), atol=1e-3
        )
    except (RuntimeError, AssertionError, TypeError, IndexError):
        return False


def convert_result(task, index, convert):
    def convert_solution(*arguments):
        parts = list(task.split_result(task.solution(*arguments)))
        parts[index] = convert(torch.as_tensor(parts[index]).detach())
        return parts if task.result_names else parts[0]

    return convert_solution


@pytest.mark.parametrize("name, index", RESULTS)
def test_verdict_agrees_with_torch_for_every_dtype(name, index):
    task = TASKS[name]
    consume = CONSUMERS[name][index] if name in CONSUMERS else use_as_activation
    values = [torch.as_tensor(task.split_result(task.solution(*x))[index]) for x in task.cases()]
    with warnings.catch_warnings(action="ignore"):
        for dtype in DTYPES:
            if not all(torch.equal(x.to(dtype).to(x.dtype), x) for x in values):
                continue  # the conversion to `dtype` changes the values
            is_right = all(is_usable(consume, value, dtype) for value in values)
            if (consume, dtype) == (use_as_labels, torch.uint8):
                is_right = False  # the loss accepts uint8, but indexing treats it as a mask
            for wrap in (torch.as_tensor, torch.Tensor.numpy):
                answer = convert_result(task, index, lambda x, d=dtype, w=wrap: w(x.to(d)))
                verdict = grade_answer(task, answer)
                is_accepted = is_right
                if dtype == torch.float64 and wrap is torch.as_tensor and values[0].ndim:
                    is_accepted &= is_usable(use_as_layer_input, values[0].float(), dtype)
                assert verdict.status == ("right" if is_accepted else "wrong"), dtype
                if not is_accepted and (wrap is torch.as_tensor or not dtype.is_complex):
                    assert verdict.mistake == "dtype"
                    assert f"`{str(dtype).removeprefix('torch.')}`" in verdict.message


@pytest.mark.parametrize(
    "name, index, convert, status",
    [
        ("count_running", 0, lambda x: x.tolist(), "right"),
        ("count_running", 0, lambda x: x.float().tolist(), "wrong"),
        ("linear_forward", 0, lambda x: list(x), "right"),
        ("linear_forward", 0, lambda x: list(x.double()), "wrong"),
        ("collate_cut", 1, lambda x: x.float() if len(x) == 1 else x, "wrong"),
        ("pad_batch", 0, lambda x: [[*row[:-1], float(row[-1])] for row in x.tolist()], "wrong"),
        ("state_shape", 0, torch.Size, "right"),
        ("state_shape", 0, lambda x: (x[0].item() / 1, *x[1:].tolist()), "wrong"),
        ("nearest_word", 0, np.int64, "right"),
        ("nearest_word", 0, float, "wrong"),
        ("count_updates", 0, float, "right"),
        ("row_totals", 0, lambda x: [int(n) if n % 1 == 0 else n for n in x.tolist()], "right"),
    ],
)
def test_python_numbers_are_graded_by_inferred_torch_dtype(name, index, convert, status, language):
    verdict = grade_answer(TASKS[name], convert_result(TASKS[name], index, convert))
    assert (verdict.status, verdict.mistake) == (status, "dtype" if status == "wrong" else "")


@pytest.mark.parametrize(
    "name", ["default_to_he", "embedding_gradient", "open_forget_gate", "class_recall"]
)
def test_float64_tensor_is_wrong_until_converted(name, language):
    task = TASKS[name]
    answer = convert_result(task, 0, lambda x: torch.tensor(x.numpy().astype(np.float64)))
    with pytest.raises(RuntimeError):
        use_as_layer_input(answer(*task.cases()[0]))
    verdict = grade_answer(task, answer)
    assert (verdict.status, verdict.mistake) == ("wrong", "dtype")
    assert "`.float()`" in verdict.message
    assert grade_answer(task, lambda *arguments: answer(*arguments).float()).status == "right"


@pytest.mark.parametrize(
    "name, index, consume",
    [
        ("collate_cut", 0, use_as_ids),
        ("collate_cut", 2, lambda labels: F.cross_entropy(torch.ones(len(labels), 10), labels)),
        ("reverse_real_tokens", 0, use_as_ids),
        ("window_mask", 0, use_as_mask),
        ("pixel_rows", 0, lambda x: F.linear(x, torch.ones(1, len(x[0][0])))),
        ("fit_axes", 0, lambda x: nn.GRU(len(x[0][0]), 1)(x)),
    ],
)
@pytest.mark.parametrize(
    "convert, function_name", [(torch.Tensor.tolist, "tensor"), (list, "stack")]
)
def test_list_is_wrong_where_torch_needs_a_tensor(name, index, consume, convert, function_name):
    task = TASKS[name]
    answer = convert_result(task, index, convert)
    result = task.split_result(answer(*task.cases()[0]))[index]
    with pytest.raises((TypeError, AttributeError)):
        consume(result)
    consume(getattr(torch, function_name)(result))
    verdict = grade_answer(task, answer)
    assert (verdict.status, verdict.mistake) == ("wrong", "return")
    assert f"`torch.{function_name}`" in verdict.message


def test_teacher_float64_solution_accepts_float64_tensors():
    def my_double(x):
        return x * 2

    for dtype, status in [(torch.float32, "wrong"), (torch.float64, "right")]:
        task = builders.build_task(my_double, [torch.tensor([1.0, -1.0], dtype=dtype)], [], [])
        assert grade_answer(task, lambda x: x.double() * 2).status == status


def test_teacher_exercise_infers_dtypes_from_solution():
    def my_flags(x):
        return x > 0, (x > 0).to(torch.uint8)

    task = builders.build_task(my_flags, [torch.tensor([1.0, -1.0])], [], [])
    assert grade_answer(task, my_flags).status == "right"
    assert grade_answer(task, lambda x: (x > 0, (x > 0).long())).status == "right"
    assert grade_answer(task, lambda x: ((x > 0).float(), (x > 0).long())).mistake == "dtype"

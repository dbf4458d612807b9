"""Held-out answers: those that the grader once misjudged, their variants, and correct ones."""

import re

import pytest

from layerbook.grading.mutation.search import REST_IS_CORRECT
from layerbook.registry import TASKS
from tests.grading.test_advice import grade_body


def get_listed_advice(name, key, index):
    """Return the advice at `index` among those that the exercise `name` lists under `key`."""
    return [x.advice for x in TASKS[name].mistakes if x.key == key][index]


WRONG_ANSWERS = [
    (
        "open_forget_gate",
        "H = len(bias_ih) // 4\n"
        "new = bias_ih.copy()\n"
        "new[H:2 * H] = total - bias_hh[H:2 * H]\n"
        "return new",
        "torch-call",
        ["`.clone()`"],
    ),
    ("fit_axes", "return signals.transpose(2, 0, 1), start[None]", "torch-call", ["`permute`"]),
    (
        "linear_forward",
        "y = torch.zeros(len(x), len(weight))\n"
        "for n in range(len(x)):\n"
        "    for j in range(len(weight)):\n"
        "        for i in range(x.shape[1]):\n"
        "            y[n, j] += x[n, i] * weight[j, i] + bias[j]\n"
        "return y",
        "bias-per-output",
        [get_listed_advice("linear_forward", "bias-per-output", 1)],
    ),
    (
        "embedding_gradient",
        "grad = torch.zeros(num_embeddings, dy.shape[1])\n"
        "for i in ids:\n"
        "    grad[i] += dy[i]\n"
        "return grad",
        "embedding-gradient",
        [get_listed_advice("embedding_gradient", "embedding-gradient", 1)],
    ),
    (
        "pad_batch",
        "longest = len(max(sentences))\n"
        "return torch.tensor([s + [pad_id] * (longest - len(s)) for s in sentences])",
        "longest",
        ["`max`"],
    ),
    (
        "gru_step",
        "r, z, n = (x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh).chunk(3, dim=1)\n"
        "r, z = r.sigmoid(), z.sigmoid()\n"
        "n = torch.tanh(r * n)\n"
        "return z * h + (1 - z) * n",
        "reset-gate",
        [get_listed_advice("gru_step", "reset-gate", 4)],
    ),
    ("state_shape", "return (layers * bidirectional, batch, hidden)", "dtype", ["`bidirectional`"]),
    (
        "count_running",
        "sizes = []\n"
        "for t in range(len(lengths)):\n"
        "    sizes.append(int((lengths > t).sum()))\n"
        "return torch.tensor(sizes)",
        "batch-or-time",
        [],
    ),
    (
        "repair_reader",
        "lengths = (ids != 0).sum(dim=1)\n"
        "packed = nn.utils.rnn.pack_padded_sequence(embedding(ids), lengths, True, False)\n"
        "_, h_n = lstm(packed)\n"
        "return torch.cat([h_n[-2], h_n[-1]], dim=1)",
        "cell-state",
        ["`(h_n, c_n)`"],
    ),
    (
        "nearest_word",
        "d = (weight - weight[index]).norm(dim=1)\nreturn d.sort().values[1]",
        "value-or-position",
        ["`d.sort()`"],
    ),
    ("fit_axes", "return signals.transpose((2, 0, 1)), start[None]", "torch-call", ["`permute`"]),
    (
        "pixel_rows",
        "return images.transpose(0, 2, 3, 1).reshape(len(images), -1, images.shape[1])",
        "torch-call",
        ["`permute`"],
    ),
    (
        "summary_from_output",
        "return output.mean(dim=1)",
        "backward-direction",
        [get_listed_advice("summary_from_output", "backward-direction", 2)],
    ),
    (
        "true_last_step",
        "real = torch.arange(output.shape[1]) < lengths[:, None]\n"
        "return (output * real[..., None]).sum(1)",
        "last-step",
        [get_listed_advice("true_last_step", "last-step", 2)],
    ),
    (
        "true_last_step",
        "return output[:, max(lengths) - 1]",
        "last-step",
        [get_listed_advice("true_last_step", "last-step", 1)],
    ),
    (
        "signal_after",
        "return math.prod(n * std**2 for n in widths[:-1]) / 2",
        "signal-size",
        [get_listed_advice("signal_after", "signal-size", 1)],
    ),
    (
        "repair_pictures",
        "return head(conv(images).relu().flatten(1)).view(-1, 3)",
        "size-written-in",
        [".view(-1, 3)`"],
    ),
    (
        "repair_series",
        "return head(gru(x.transpose(0, 1))[1]).view(-1, 3)",
        "size-written-in",
        [".view(-1, 3)`"],
    ),
]
CORRECT_ANSWERS = [
    (
        "linear_recover",
        "y = layer(torch.cat([torch.zeros(1, in_features), torch.eye(in_features)]))\n"
        "return (y[1:] - y[0]).t(), y[0]",
    ),
    (
        "count_parameters",
        "if len(widths) < 2:\n"
        "    return 0\n"
        "return (widths[0] + 1) * widths[1] + count_parameters(widths[1:])",
    ),
    (
        "pixel_rows",
        "_, _, height, width = images.shape\n"
        "return torch.stack([images[:, :, i, j] for i in range(height) for j in range(width)], 1)",
    ),
    (
        "embedding_gradient",
        "return torch.stack([dy[ids == k].sum(0) for k in range(num_embeddings)])",
    ),
    ("masked_max", "t = weight.clone()\nt[pad_id] = -float('inf')\nreturn t[ids].max(1)[0]"),
    (
        "open_forget_gate",
        "block = torch.arange(len(bias_ih)) // (len(bias_ih) // 4)\n"
        "return torch.where(block == 1, total - bias_hh, bias_ih)",
    ),
    ("state_shape", "return torch.Size([layers * (1 + bidirectional), batch, hidden])"),
    ("fit_axes", "return signals.movedim(-1, 0), torch.stack([start])"),
    ("count_running", "return torch.bincount(lengths).flip(0).cumsum(0).flip(0)[1:]"),
    (
        "reverse_real_tokens",
        "return torch.tensor([row[:n][::-1] + row[n:] "
        "for row, n in zip(ids.tolist(), lengths.tolist())])",
    ),
    ("repair_series", "return head(torch.stack([gru(sample)[0][-1] for sample in x]))"),
    (
        "repair_reader",
        "return torch.stack([lstm(embedding(row[row != 0])[None])[1][0].flatten() for row in ids])",
    ),
    (
        "linear_recover",
        "import numpy as np\n"
        "bias = layer(np.zeros((1, in_features)))[0]\n"
        "return (layer(np.eye(in_features)) - bias).T, bias",
    ),
    ("centre_rows", "new = marks.copy()\nnew -= new.mean(axis=1, keepdims=True)\nreturn new"),
]


@pytest.mark.parametrize("name, body, key, fragments", WRONG_ANSWERS)
def test_mistake_is_identified(name, body, key, fragments):
    verdict = grade_body(name, body, mistakes=TASKS[name].mistakes)
    assert (verdict.status, verdict.mistake) == ("wrong", key)
    assert [x for x in fragments if str(x) not in verdict.message] == []


@pytest.mark.parametrize("name, body", CORRECT_ANSWERS)
def test_correct_answer_passes(name, body):
    assert grade_body(name, body).status == "right"


def test_count_with_two_faults_is_not_attributed_to_one_term():
    lstm = "3 * (dim * hidden + hidden * hidden + 2 * hidden)"
    body = f"return tokens * dim + dim + {lstm} + hidden * classes + classes"
    message = grade_body("count_classifier", body).message
    assert "`dim`" not in message and str(REST_IS_CORRECT) not in message


def test_rest_is_correct_remark_requires_enough_elements():
    scalar_verdict = grade_body("default_bound", "return weight.shape[0] ** -0.5")
    assert scalar_verdict.mistake == "axis" and str(REST_IS_CORRECT) not in scalar_verdict.message
    assert str(REST_IS_CORRECT) in grade_body("row_totals", "return marks.sum(0)").message


def test_hardcoded_indices_are_not_reported_as_off_by_one():
    body = "return marks[:, 0] + marks[:, 1] + marks[:, 2] + marks[:, 3]"
    verdict = grade_body("row_totals", body)
    assert verdict.mistake == "size-written-in"
    assert re.findall(r"\d+", verdict.message)[:2] == [
        "4",
        "3",
    ]  # the index count, and the axis size

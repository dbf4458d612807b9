"""No size is the same in all the cases of an exercise, so none can be hard-coded."""

from collections import defaultdict

import pytest
import torch
from torch import nn

from layerbook.registry import TASKS

# Sizes that the exercise's statement fixes, each as a prefix of its path.
FIXED_SIZES = {
    "state_shape": ["result0.length"],  # three numbers
    "fit_axes": ["result1.axis0", "result1.axis-3"],  # one layer
    "repair_pictures": [  # `(batch, 1, side, side)`
        *("images.axis1", "images.axis-3", "conv.weight.axis1", "conv.weight.axis-3")
    ],
    "collate_cut": ["batch.item.length"],  # pairs
    "repair_loop": [  # `nn.Linear(features, 1)`, and pairs
        *("start.weight.axis0", "start.weight.axis-2", "start.bias", "batches.item.length"),
        *("result0.axis0", "result0.axis-2"),
    ],
}


def list_sizes(path, value):
    """Yield every size in `value` with its path. Axes are counted from both ends."""
    if torch.is_tensor(value):
        for axis in range(-value.ndim, value.ndim):
            yield f"{path}.axis{axis}", value.shape[axis]
    elif isinstance(value, list | tuple):
        yield f"{path}.length", len(value)
        for item in value:
            if not isinstance(item, int | float):
                yield from list_sizes(f"{path}.item", item)
    elif isinstance(value, int | float):
        yield path, value
    else:
        attributes = value.state_dict() if isinstance(value, nn.Module) else vars(value)
        for name, attribute in attributes.items():
            yield from list_sizes(f"{path}.{name}", attribute)


def collect_sizes(task):
    """Return, for each path that is in every case, its largest size in each case."""
    cases, sizes = task.cases(), defaultdict(dict)
    for case_index, case in enumerate(cases):
        results = task.split_result(task.solution(*case))
        named_values = list(zip(task.parameter_names, case, strict=True))
        named_values += [(f"result{index}", result) for index, result in enumerate(results)]
        for name, value in named_values:
            for path, size in list_sizes(name, value):
                sizes[path][case_index] = max(size, sizes[path].get(case_index, size))
    return {
        path: list(sizes_by_case.values())
        for path, sizes_by_case in sizes.items()
        if len(sizes_by_case) == len(cases)
    }


@pytest.mark.parametrize("name", TASKS)
def test_every_size_varies(name):
    constant_paths = [path for path, x in collect_sizes(TASKS[name]).items() if len(set(x)) == 1]
    fixed_prefixes = tuple(FIXED_SIZES.get(name, ()))
    assert [path for path in constant_paths if not path.startswith(fixed_prefixes)] == []
    assert all(any(x.startswith(prefix) for x in constant_paths) for prefix in fixed_prefixes)


@pytest.mark.parametrize("name", ["head_weights", "head_keys"])
def test_head_width_varies(name):
    sizes = collect_sizes(TASKS[name])
    widths = sizes.get("x.axis-1") or sizes["stored.axis0"]
    assert len({width // heads for width, heads in zip(widths, sizes["heads"], strict=True)}) > 1

"""Seeded test inputs. NumPy's legacy `RandomState` gives the same values in every release."""

import numpy as np
import torch


def make_integers(seed: int, *shapes: tuple[int, ...]) -> tuple[torch.Tensor, ...]:
    """Return a float32 tensor for each of `shapes`, with small nonzero integers from `seed`."""
    rng = np.random.RandomState(seed)
    values = [-3, -2, -1, 1, 2, 3, 4]
    return tuple(torch.tensor(rng.choice(values, size), dtype=torch.float32) for size in shapes)


def make_decimals(seed: int, *shapes: tuple[int, ...]) -> tuple[torch.Tensor, ...]:
    """Return a float32 tensor for each of `shapes`, normal from `seed`, to two decimals."""
    rng = np.random.RandomState(seed)
    return tuple(torch.tensor(rng.normal(size=s).round(2), dtype=torch.float32) for s in shapes)

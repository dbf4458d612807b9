"""Saves and restores the global random generators of Python, NumPy and torch."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch


def save_random_state(devices: Iterable[torch.device] = ()) -> Callable[[], None]:
    """Return a function that restores the CPU's generators and those of the GPUs in `devices`."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    torch_state = torch.get_rng_state()
    device_states = {x: getattr(torch, x.type).get_rng_state(x) for x in devices}

    def restore_random_state() -> None:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
        for device, state in device_states.items():
            getattr(torch, device.type).set_rng_state(state, device)

    return restore_random_state


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global CPU random generators on exit."""
    restore_random_state = save_random_state()
    try:
        yield
    finally:
        restore_random_state()

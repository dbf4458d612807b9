"""Isolates grading from the notebook's global state: torch settings, random state and output."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout

import numpy as np
import torch

from layerbook.model_analysis.random_state import preserve_random_state


@contextmanager
def use_torch_defaults() -> Iterator[None]:
    """Use torch's default dtype, device and grad mode. Then restore them and the random state."""
    previous_dtype = torch.get_default_dtype()
    # A device context slows every call down, so it is entered only where it is needed.
    device_context = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")
    try:
        torch.set_default_dtype(torch.float32)
        with (
            device_context,
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            preserve_random_state(),
        ):
            yield
    finally:
        torch.set_default_dtype(previous_dtype)


@contextmanager
def suppress_output() -> Iterator[None]:
    """Discard stdout, stderr, warnings and NumPy's floating-point errors inside the block."""
    with (
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        yield

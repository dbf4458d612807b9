"""Tests models on a non-CPU device, without a real GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils import backend_registration

from layerbook.model_analysis.devices import CpuRedirectMode


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot define a device in Python",
)
def test_diagnose_and_cost_on_a_fake_device():
    command = [sys.executable, "-m", "tests.diagnostics.fake_device"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_all_device_arguments_are_redirected_to_the_cpu():
    x = torch.ones(2)
    with CpuRedirectMode():
        tensors = [
            x.cuda(),
            x.to("cuda:0"),
            x.to(0),
            x.to(torch.device("cuda"), torch.float32),
            x.to(device="cuda"),
            x.type(torch.cuda.FloatTensor),
            torch.ones(2, device="cuda"),
            torch.tensor([1.0, 1.0], device=torch.device("mps")),
        ]
    assert all(tensor.is_cpu and tensor.equal(x) for tensor in tensors)

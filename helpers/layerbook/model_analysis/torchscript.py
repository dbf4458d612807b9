"""Recognizes TorchScript modules without `torch.jit`, whose API torch is removing."""

from torch import nn


def is_torchscript(module: nn.Module) -> bool:
    """Return whether `module` was made by `torch.jit.script` or `torch.jit.trace`."""
    return any(base.__name__ == "ScriptModule" for base in type(module).__mro__)

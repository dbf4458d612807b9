"""The only module that replaces attributes of torch and of the model's class.

Nothing is set on the model instance, where saving or copying would include it. The `forward` of its
class is wrapped instead. Unlike a hook, this also sees keywords, errors and `model.forward(x)`.
"""

from collections.abc import Callable, Mapping
from functools import update_wrapper
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import nn

from layerbook.diagnostics.training.recording.call_interceptor import Interceptor

type ResultListener = Callable[[Any, BaseException | None], None]  # takes a result and an error
type Listener = Callable[[tuple[Any, ...], dict[str, Any]], ResultListener | None]


class LossKernel(NamedTuple):
    """The native function that a loss module or its functional form calls, under any alias."""

    owner: Any
    name: str
    kind: str
    reduction_index: int  # in its arguments; any weights are between the target and this index


LOSS_KERNELS = [
    LossKernel(torch._C._nn, "cross_entropy_loss", "classes", 3),
    LossKernel(torch._C._nn, "nll_loss_nd", "classes", 3),
    LossKernel(torch._C._nn, "binary_cross_entropy", "probability", 3),
    LossKernel(torch, "binary_cross_entropy_with_logits", "logit", 4),
    LossKernel(torch._C._nn, "mse_loss", "mse", 2),
    LossKernel(torch._C._nn, "l1_loss", "l1", 2),
    LossKernel(torch._C._nn, "smooth_l1_loss", "huber", 2),
    LossKernel(torch._C._nn, "huber_loss", "huber", 2),
]


def get_patch_targets(model_class: type[nn.Module]) -> dict[str, Any]:
    """Return each attribute name to patch, with its owner: `model_class` or a part of torch."""
    return {
        **dict.fromkeys(["forward", "state_dict", "__getstate__"], model_class),
        **{kernel.name: kernel.owner for kernel in LOSS_KERNELS},
        "load_state_dict": nn.Module,
        "scale": torch.amp.GradScaler,
        "backward": torch.autograd,
    }


def install_patches(
    interceptor: Interceptor, model: nn.Module, listeners: Mapping[str, Listener]
) -> None:
    """Call `listeners[name]` before each patch target of `model`, until `interceptor` closes."""
    for name, owner in get_patch_targets(type(model)).items():
        _wrap_attribute(interceptor, owner, name, listeners[name])


def _wrap_attribute(interceptor: Interceptor, owner: Any, name: str, listener: Listener) -> None:
    original, run_listener = getattr(owner, name), interceptor.run_listener
    is_compiling = torch.compiler.is_compiling

    def intercept_call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        on_result = None if is_compiling() else run_listener(listener, args, kwargs)
        if on_result is None:
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            run_listener(on_result, None, error)
            raise
        run_listener(on_result, result, None)
        return result

    # TorchScript reads the original's source, and resolves its names in the wrapper's globals.
    namespace = getattr(original, "__globals__", globals())
    wrapper = FunctionType(intercept_call.__code__, namespace, closure=intercept_call.__closure__)
    update_wrapper(wrapper, original)
    vars(wrapper)["_layerbook"] = interceptor, vars(owner).get(name)
    interceptor.callback(_unwrap_attribute, owner, name)
    setattr(owner, name, wrapper)


def _unwrap_attribute(owner: Any, name: str) -> None:
    """Remove wrappers down to an active one, as `watch` blocks in threads exit in any order."""
    while patch := getattr(vars(owner).get(name), "_layerbook", None):
        interceptor, previous_value = patch
        if interceptor.thread_id is not None:
            return
        if previous_value is None:
            delattr(owner, name)
        else:
            setattr(owner, name, previous_value)

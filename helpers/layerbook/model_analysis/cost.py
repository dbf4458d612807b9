"""Parameters and multiply-adds of one forward pass, layer by layer."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from layerbook.i18n import _
from layerbook.model_analysis.devices import get_accelerator_devices
from layerbook.model_analysis.macs import report_macs
from layerbook.model_analysis.model_isolation import Sandbox, isolate_models, list_model_tensors
from layerbook.model_analysis.tensor_tree import iter_tensors, map_leaves
from layerbook.model_analysis.torchscript import is_torchscript


@dataclass
class LayerCost:
    name: str
    kind: str
    output_shape: tuple[int, ...] | None = None  # of the first output tensor of its last call
    calls: int = 0
    parameters: int = 0  # excluding its children's, and those shared with an earlier layer
    macs: int = 0  # excluding its children's
    uncounted: tuple[str, ...] = ()  # operators whose multiply-adds are missing from `macs`


def measure_layer_costs(
    model: nn.Module, inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> list[LayerCost]:
    """Return each layer's cost in one eval-mode call of `model(*inputs, **keywords)`."""
    if not isinstance(model, nn.Module):
        raise TypeError(_("model must be an nn.Module instance, not {cls!r}.", cls=type(model)))
    if not inputs and not keywords:
        raise TypeError(_("cost requires at least one input for model: cost(model, x)."))
    if any(map(is_torchscript, model.modules())):
        model = copy.deepcopy(model)  # the sandbox cannot isolate TorchScript state
    tensors = list(iter_tensors((inputs, keywords)))
    # Fused kernels hide their matrix products, and only CUDA's can be disabled, not those of MPS.
    devices = get_accelerator_devices([*list_model_tensors(model), *tensors])
    on_cpu, arguments = any(device.type != "cuda" for device in devices), [inputs, keywords]
    context = isolate_models(model, inputs=tensors, arguments=arguments, on_cpu=on_cpu, quiet=False)
    with context as sandbox, torch.no_grad():
        sandbox.reset(0)
        model.eval()
        return _profile_forward_pass(model, inputs, keywords, sandbox)


def _profile_forward_pass(
    model: nn.Module, inputs: Sequence[Any], keywords: Mapping[str, Any], sandbox: Sandbox
) -> list[LayerCost]:
    layers = {m: LayerCost(name, type(m).__name__) for name, m in model.named_modules()}
    layer_stack = [layers[model]]

    def enter_layer(module: nn.Module, _inputs: Any) -> None:
        layers[module].calls += 1
        layer_stack.append(layers[module])

    def exit_layer(_module: nn.Module, _inputs: Any, output: Any) -> None:
        tensors = iter_tensors(dict(output) if isinstance(output, Mapping) else output)
        layer_stack.pop().output_shape = next((tuple(tensor.shape) for tensor in tensors), None)

    def add_macs(operator: str, macs: int | None) -> None:
        layer = layer_stack[-1]
        if macs is not None:
            layer.macs += macs
        elif operator not in layer.uncounted:
            layer.uncounted += (operator,)

    def copy_input(x: torch.Tensor) -> torch.Tensor:
        """In-place layers may modify it. Integers keep their values, as they may be lengths."""
        return x.to("meta") if on_meta and x.is_floating_point() else x.clone()

    on_meta = any(parameter.is_meta for parameter in model.parameters())
    for module in layers:
        if not is_torchscript(module):  # TorchScript modules do not support hooks
            module.register_forward_pre_hook(enter_layer)
            module.register_forward_hook(exit_layer)
    try:
        with sandbox.redirect_devices(), report_macs(add_macs):
            args, kwargs = map_leaves((tuple(inputs), dict(keywords)), torch.Tensor, copy_input)
            model(*args, **kwargs)
    except Exception as error:
        layer = f"{layer_stack[-1].name} ({layer_stack[-1].kind})".strip()
        error.add_note(_("The forward pass that cost ran failed in layer {layer}.", layer=layer))
        raise

    # Lazy layers have sizes only after the pass. `named_parameters` lists a shared weight once.
    modules = dict(model.named_modules())
    for name, parameter in model.named_parameters():
        owner = modules[path := name.rpartition(".")[0]]
        if not nn.parameter.is_lazy(parameter):
            new_layer = LayerCost(path, type(owner).__name__)  # for a module created in `forward`
            layers.setdefault(owner, new_layer).parameters += parameter.numel()
    return [
        layer
        for module, layer in layers.items()
        if layer.parameters or layer.macs or layer.uncounted or not list(module.children())
    ]

"""Records the operations of one training step, so that the user's loss can be replayed."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from layerbook.diagnostics import operation_graph
from layerbook.diagnostics.batch import Batch
from layerbook.diagnostics.operation_graph import DROPOUTS, LAYERS, LOSSES, SourceLine
from layerbook.diagnostics.tracer import NON_TENSOR_CONVERSIONS, get_operation_name
from layerbook.diagnostics.training.recording.call_interceptor import Interceptor, find_user_line
from layerbook.diagnostics.training.recording.unstable_operations import UNSTABLE_OPS
from layerbook.model_analysis.tensor_tree import iter_tensors, map_leaves

_MAX_OPERATION_COUNT = 5000
# An active function mode disables their eval-mode fast path, which would change their results.
_FAST_PATH_LAYERS = nn.MultiheadAttention | nn.TransformerEncoderLayer | nn.TransformerEncoder


@dataclass(frozen=True)
class Slot:
    """A placeholder for a tensor. `key` is a parameter name, or the index of a recorded value."""

    key: int | str


class Operation(NamedTuple):
    function: Callable[..., Any]
    name: str
    arguments: Any
    line: SourceLine
    inputs: list[Slot]
    outputs: list[Slot]
    cuts_graph: bool  # whether an input requires a gradient and the result does not


def copy_to_cpu(tensor: Tensor) -> Tensor:
    """Return a detached copy of `tensor` on the CPU, where the rules run the model."""
    return tensor.detach().to("cpu", copy=True)


def call_from_line(line: SourceLine, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Return `function(*args, **kwargs)`, called from a frame that the tracer locates at `line`."""
    caller = lambda: function(*args, **kwargs)  # noqa: E731
    code = line.code
    caller.__code__ = caller.__code__.replace(
        co_filename=code.co_filename, co_qualname=code.co_qualname, co_firstlineno=line.number
    )
    return caller()


class StepTape(TorchFunctionMode):
    """Summarizes one forward pass, and records the operations from its outputs to the loss."""

    def __init__(self, interceptor: Interceptor, model: nn.Module, batch: Batch) -> None:
        super().__init__()
        self._interceptor, self._model = interceptor, model
        self.batch = batch.map_tensors(copy_to_cpu)
        self.training_modes = {module: module.training for module in model.modules()}
        self.unstable_op_lines = defaultdict[str, list[SourceLine]](list)  # by autograd node name
        self.first_layer_input: Tensor | None = None  # None if that layer is an embedding
        self.first_layer_ops: set[str] = set()  # names, from the first layer up to the second
        self.has_internal_loss = False  # whether the model's `forward` computes the loss
        self.has_dropout = self.has_loss = self.is_recording = self.is_on_mode_stack = False
        self.operations: list[Operation] = []
        self.constants: dict[Slot, Tensor] = {}  # the target and the other inputs of the loss
        self.target: Tensor | None = None  # of the first built-in torch loss
        self.graph_cut: Operation | None = None
        self._slots: dict[int, tuple[Slot, Tensor]] = {}  # by tensor id
        self._model_outputs: list[Slot] = []
        self._operation_count = self._slot_count = self._layer_count = 0

    def start(self) -> None:
        """Start recording, unless another function mode is active: modes must exit as a stack."""
        if not torch._C._len_torch_function_stack():
            self._hook = nn.modules.module.register_module_forward_pre_hook(self._stop_at_fast_path)
            self.is_recording = self.is_on_mode_stack = True
            self.__enter__()

    def _stop_at_fast_path(self, module: nn.Module, _args: Any) -> None:
        if isinstance(module, _FAST_PATH_LAYERS) and not module.training:
            self._interceptor.run_listener(self.stop)

    def stop(self) -> None:
        """Stop recording. Inside `__torch_function__` the mode cannot exit, so call this again."""
        self.is_recording = False
        self._slots.clear()
        if self.is_on_mode_stack and torch.overrides._get_current_function_mode() is self:
            self.is_on_mode_stack = False
            self._hook.remove()
            self.__exit__(None, None, None)

    def record_outputs(self, outputs: list[Tensor]) -> None:
        """Assign slots to the model's `outputs`. Later operations are candidates for the loss."""
        if self.is_recording:
            self._slots = {id(x): (Slot(name), x) for name, x in self._model.named_parameters()}
            self._model_outputs = [self._create_slot(x) for x in outputs]

    def _create_slot(self, tensor: Tensor) -> Slot:
        self._slot_count += 1
        self._slots[id(tensor)] = Slot(self._slot_count), tensor
        return Slot(self._slot_count)

    def _get_or_create_slot(self, tensor: Tensor) -> Slot:
        if id(tensor) not in self._slots:
            self.constants[self._create_slot(tensor)] = copy_to_cpu(tensor)
        return self._slots[id(tensor)][0]

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        __tracebackhide__ = True
        kwargs, run_listener = kwargs or {}, self._interceptor.run_listener
        is_enabled = self.is_recording and not torch.compiler.is_compiling()
        operation = run_listener(self._record_call, func, args, kwargs) if is_enabled else None
        result = func(*args, **kwargs)
        if operation and self.is_recording:
            run_listener(self._record_result, operation, args, result)
        return result

    def _record_call(self, func: Any, args: tuple[Any, ...], kwargs: Any) -> Operation | None:
        name = get_operation_name(func).strip("_")
        self._operation_count += 1
        if self._operation_count > _MAX_OPERATION_COUNT:
            self.is_recording = False
        tensors = list(iter_tensors((args, kwargs)))
        if name in LOSSES and self.target is None and tensors[1:]:
            self.target, self.has_internal_loss = copy_to_cpu(tensors[1]), not self._model_outputs
        operation = Operation(func, name, None, find_user_line(), [], [], False)
        if not self._model_outputs:  # still in the forward pass
            self.has_dropout |= name in DROPOUTS and bool(kwargs.get("p"))
            if name in LAYERS | {"matmul", "mm"}:
                self._layer_count += 1
                if self._layer_count == 1 and name not in operation_graph.EMBEDDING_LOOKUPS:
                    self.first_layer_input = copy_to_cpu(tensors[0])
            if self._layer_count == 1:
                self.first_layer_ops.add(name)
            return operation
        slots = [self._slots[id(x)][0] for x in tensors if id(x) in self._slots]
        variables = [slot for slot in slots if slot not in self.constants]
        if not variables or name in ("backward", "grad", "set"):
            return operation
        if not torch.is_grad_enabled() and all(isinstance(slot.key, str) for slot in variables):
            return operation  # a parameter update
        arguments = map_leaves((args, kwargs), Tensor, self._get_or_create_slot)
        inputs = list(map(self._get_or_create_slot, tensors))
        has_grad = any(x.requires_grad for x in tensors)
        operation = operation._replace(arguments=arguments, inputs=inputs, cuts_graph=has_grad)
        self.operations.append(operation)
        return operation

    def _record_result(self, operation: Operation, args: tuple[Any, ...], result: Any) -> None:
        results = list(iter_tensors(args[0] if operation.name == "setitem" else result))
        if results and (node := results[0].grad_fn) and node.name() in UNSTABLE_OPS:
            self.unstable_op_lines[node.name()].append(operation.line)
        if operation.inputs:
            operation.outputs.extend(map(self._create_slot, results))
            has_grad = any(x.requires_grad for x in results)
            if has_grad or not (results or operation.name in NON_TENSOR_CONVERSIONS):
                self.operations[-1] = operation._replace(cuts_graph=False)

    def finish(self, loss: Tensor | None) -> None:
        """Stop, and keep what `loss` depends on or, if it is None, the loss call that raised."""
        all_operations, live_slots, live_operations = self.operations, set[Slot](), []
        if loss is None:
            live_operations = [x for x in all_operations[-1:] if not x.outputs and x.name in LOSSES]
            live_slots.update(*[x.inputs for x in live_operations])
        elif id(loss) in self._slots:
            live_slots.add(self._slots[id(loss)][0])
        for operation in reversed(all_operations):
            if live_slots.intersection(operation.outputs):
                live_operations.append(operation)
                live_slots.update(operation.inputs)
        self.operations, self.has_loss = live_operations[::-1], bool(live_operations)
        self.constants = {slot: x for slot, x in self.constants.items() if slot in live_slots}
        self.graph_cut = next((x for x in self.operations + all_operations if x.cuts_graph), None)
        self.stop()

    @property
    def replay_batch(self) -> Batch:
        """`batch`, with the `constants` argument of `replay_loss` as its target."""
        return replace(self.batch, target=list(self.constants.values()))

    def replay_loss(self, output: Any, constants: list[Tensor]) -> Any:
        """Return the recorded loss of the model's `output`, with new values for `constants`."""
        values: dict[Slot, Tensor] = {Slot(name): x for name, x in self._model.named_parameters()}
        values.update(zip(self._model_outputs, iter_tensors(output), strict=False))
        values.update(zip(self.constants, constants, strict=True))
        for operation in self.operations:
            args, kwargs = map_leaves(operation.arguments, Slot, values.__getitem__)
            result = call_from_line(operation.line, operation.function, args, kwargs)
            results = iter_tensors(args[0] if operation.name == "setitem" else result)
            values.update(zip(operation.outputs, results, strict=False))
        return result

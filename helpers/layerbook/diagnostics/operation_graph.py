"""The data-flow graph of one traced run: module calls, operations and tensor values."""

import linecache
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


def _to_set(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Operation categories, by torch function name without leading and trailing underscores.
RESHAPES = _to_set("view reshape flatten unflatten view_as reshape_as squeeze unsqueeze ravel")
TRANSPOSES = _to_set("transpose permute t T mT movedim swapaxes")
DROPOUTS = _to_set("dropout dropout1d dropout2d dropout3d alpha_dropout")
CASTS = _to_set("to type type_as float double half bfloat16 long int")
PASS_THROUGH = RESHAPES | TRANSPOSES | DROPOUTS | CASTS | _to_set("contiguous clone")
CONVOLUTIONS = _to_set("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d")
RECURRENT = _to_set("lstm gru rnn_tanh rnn_relu")
CELLS = frozenset(f"{name}_cell" for name in RECURRENT)
EMBEDDING_LOOKUPS = _to_set("embedding embedding_bag")
ATTENTION = _to_set("multi_head_attention_forward scaled_dot_product_attention")
LAYERS = CONVOLUTIONS | RECURRENT | CELLS | EMBEDDING_LOOKUPS | ATTENTION | {"linear"}
CONCATS = _to_set("cat concat concatenate stack hstack vstack")
SLICES = _to_set("getitem chunk split unbind")
ARITHMETIC = _to_set("add sub mul div iadd isub imul itruediv radd rsub rmul truediv")
CLASS_LOSSES = _to_set("cross_entropy nll_loss")
BINARY_LOSSES = _to_set("binary_cross_entropy binary_cross_entropy_with_logits")
REGRESSION_LOSSES = _to_set("mse_loss l1_loss smooth_l1_loss huber_loss")
LOSSES = CLASS_LOSSES | BINARY_LOSSES | REGRESSION_LOSSES
PRODUCTS = _to_set("matmul mm bmm einsum cdist cosine_similarity spmm sparse_mm dsmm")
SOFTMAXES = _to_set("softmax log_softmax")
PACK, UNPACK = "pack_padded_sequence", "pad_packed_sequence"


class SourceLine(NamedTuple):
    code: CodeType
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.code.co_filename, self.number).strip()


@dataclass(eq=False)
class Call:
    """One call of a module. `name` is None for the model itself, and for an unregistered layer."""

    module: nn.Module
    name: str | None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    line: SourceLine | None = None
    parent: "Call | None" = None

    def get_argument(self, position: int, name: str) -> Any:
        """Return the argument at index `position`, or else the keyword argument `name`."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    @property
    def is_builtin(self) -> bool:
        """Whether the module is one of torch's own, other than an `nn.Sequential`."""
        is_from_torch = type(self.module).__module__.startswith("torch.")
        return is_from_torch and not isinstance(self.module, nn.Sequential)

    @property
    def layer(self) -> "Call":
        """The outermost enclosing call of a built-in module, or else this call."""
        return self.parent.layer if self.parent and self.parent.is_builtin else self

    @property
    def label(self) -> str | None:
        """The display name of `layer` if it is built in, else None."""
        name, type_name = self.layer.name, type(self.layer.module).__name__
        if not self.layer.is_builtin:
            return None
        return f"{name} ({type_name})" if name and name.isdigit() else name or type_name


@dataclass(eq=False)
class Value:
    """One version of a tensor: an in-place operation creates a new `Value`."""

    tensor: Tensor
    shape: tuple[int, ...]
    op: "Op | None" = None
    from_batch: bool = False  # whether it depends on an input or the target
    name: str = ""  # the argument name, if this is an input or the target
    snapshot: Tensor | None = None  # a copy of the data, if it was later overwritten in place

    @property
    def data(self) -> Tensor:
        return self.tensor.detach() if self.snapshot is None else self.snapshot

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_dense(self) -> bool:
        return self.tensor.layout == torch.strided and not self.tensor.is_nested

    @property
    def root(self) -> "Value":
        """The value at the start of the chain of `Op.source` links."""
        value = self
        while value.op and value.op.source:
            value = value.op.source
        return value

    def trace_back(self, names: Collection[str]) -> "Value":
        """Return the value reached by following first inputs through the operations in `names`."""
        value = self
        while value.op and value.op.name in names and value.op.inputs:
            value = value.op.inputs[0]
        return value

    def get_producer(self, *names: str) -> "Op | None":
        """Return the operation that produced this value if its name is in `names`, else None."""
        return self.op if self.op and self.op.name in names else None

    def find_upstream_op(self, names: Collection[str]) -> "Op | None":
        """Return the nearest upstream operation whose name is in `names`, or None."""
        return next((op for op in iter_upstream([self]) if op.name in names), None)


@dataclass(eq=False)
class Op:
    """One call of a torch function."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Value]
    call: Call | None
    line: SourceLine | None
    in_loss: bool
    outputs: list[Value] = field(default_factory=list)
    in_place: bool = False

    def get_argument(self, position: int, name: str, default: Any = None) -> Any:
        """Return the argument at index `position`, or else the keyword `name`, or `default`."""
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    @property
    def module(self) -> Any:
        return self.call.module if self.call else None

    @property
    def label(self) -> str:
        """The name of the enclosing built-in layer, or else of the operation."""
        layer_label = self.call.label if self.call else None
        return layer_label or ("index" if self.name == "getitem" else self.name)

    @property
    def source(self) -> Value | None:
        """The first input that depends on the batch."""
        return next((value for value in self.inputs if value.from_batch), None)


def iter_upstream(values: Iterable[Value]) -> Iterator[Op]:
    """Yield the operations that `values` depend on, nearest first."""
    queue, visited = deque(values), set()
    while queue:
        op = queue.popleft().op
        if op and op not in visited:
            visited.add(op)
            yield op
            queue.extend(op.inputs)


def get_operand_ids(ops: Iterable[Op]) -> set[int]:
    """Return the `id` of each tensor that one of `ops` takes as an input."""
    return {id(value.tensor) for op in ops for value in op.inputs}


def depends_on(value: Value, origin: Value) -> bool:
    """Return whether `value` is `origin` or is computed from it."""
    return value is origin or any(origin in op.inputs for op in iter_upstream([value]))

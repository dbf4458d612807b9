"""Counts the multiply-adds of matrix products and convolutions, as torch performs them.

Counting operators instead of modules catches `x @ w` or `F.linear` in a learner's own forward.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from layerbook.model_analysis.products import ProductTracker

type MacsCallback = Callable[[str, int | None], None]
# Matches the names of operators that perform multiply-adds.
_PRODUCT_OPERATOR = re.compile(
    r"(^|_)(\w*mm|matmul|q?linear|q?conv(olution|\dd|_tbc|_transpose\dd)?|lstm|gru|rnn|attention"
    r"|\w*dist)(_|$)"
)


def _count_matrix_product(left: torch.Tensor, right: torch.Tensor) -> int:
    """A sparse factor contributes only its stored elements."""
    if right.layout != torch.strided:
        return math.prod(left.shape[-2:-1]) * _count_stored_elements(right)
    return _count_stored_elements(left) * (right.shape[-1] if right.ndim > 1 else 1)


def _count_stored_elements(tensor: torch.Tensor) -> int:
    if tensor.layout == torch.strided:
        return tensor.numel()
    return (tensor._values() if tensor.is_sparse else tensor.values()).numel()


def _count_macs(operator: str, arguments: Sequence[Any], result: Any) -> int | None:
    """Return None for an operator that has multiply-adds but no formula here."""
    match operator.removesuffix("_"):
        case "mm" | "bmm" | "mv" | "dot" | "vdot" | "_int_mm":
            factors = arguments[:2]
        case "addmm" | "baddbmm" | "addbmm" | "addmv" | "_sparse_addmm":
            factors = arguments[1:3]
        case "addr":
            return result.numel()
        case "convolution" | "_convolution":
            x, weight, transposed = arguments[0], arguments[1], arguments[6]
            return (x if transposed else result).numel() * math.prod(weight.shape[1:])
        case "_trilinear":  # nn.Bilinear: one multiply-add for each sample and weight
            return len(arguments[0]) * arguments[1].numel()
        case _:
            return None if _PRODUCT_OPERATOR.search(operator) else 0
    if all(factor.layout != torch.strided for factor in factors):
        return None
    return _count_matrix_product(*factors)


class _MacsCounterMode(TorchDispatchMode):
    def __init__(self, callback: MacsCallback) -> None:
        super().__init__()
        self._callback, self._products = callback, ProductTracker()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        operator, kwargs = func.overloadpacket.__name__, kwargs or {}
        result = func(*args, **kwargs)
        summed_products = self._products.count_macs(operator, args, kwargs, result)
        self._callback(operator, summed_products or _count_macs(operator, args, result))
        return result


@contextmanager
def report_macs(callback: MacsCallback) -> Iterator[None]:
    """Call `callback` with each operator's name and its multiply-adds, None if unknown."""
    # Fused LSTM and attention kernels hide their products, so they are disabled in this context.
    backends: Any = torch.backends
    flags = backends.mkldnn.enabled, backends.cudnn.enabled, backends.mha.get_fastpath_enabled()

    def set_backends(mkldnn: bool, cudnn: bool, fast_attention: bool) -> None:
        backends.mkldnn.enabled, backends.cudnn.enabled = mkldnn, cudnn
        backends.mha.set_fastpath_enabled(fast_attention)

    try:
        set_backends(False, False, False)
        with sdpa_kernel(SDPBackend.MATH), _MacsCounterMode(callback):
            yield
    finally:
        set_backends(*flags)

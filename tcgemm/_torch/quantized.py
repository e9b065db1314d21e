"""A quantized weight that lies in tensors, and products that take those tensors one by one."""

import itertools
from typing import Any

import torch
from torch import Tensor

from tcgemm import _core
from tcgemm._array.quantized import Quantized
from tcgemm._array.quantized_format import WHOLE, GroupSize, Parts, group_shape

LAYOUT = {"columns": "int", "group_rows": "int", "group_columns": "int"}
_WITHOUT_FLOAT32 = ("wgmma", "wmma", "emulated")
_WHOLE_ROW = 1, WHOLE


class TensorWeight(Quantized):
    """PyTorch can follow its tensors, once it is taken apart. A layer makes one for each call."""

    requires_grad = False
    _zero = None
    _is_huge = False

    def __init__(
        self, stored: Tensor, scale: Tensor, columns: int, group_size: GroupSize | None
    ) -> None:
        self._stored, self._scale, self._group_size = stored, scale, group_size
        self._shape = stored.shape[0], columns
        rows, depth = _WHOLE_ROW if group_size is None else group_shape(group_size)
        self._parts = Parts(stored, scale, None, columns, rows, depth)

    def _pieces(self) -> tuple[Tensor, Tensor, int, tuple[int, int]]:
        """The arguments that make the same weight again."""
        stored, scale, _, columns, rows, depth, _ = self._parts
        return stored, scale, columns, (rows, depth)

    def _layout(self) -> dict[str, int]:
        """A compiler may have made symbols of them."""
        return {name: int(getattr(self._parts, name)) for name in LAYOUT}


def _assembled(weight: Tensor, scale: Tensor, keywords: dict[str, Any]) -> Quantized:
    """Takes the layout out of `keywords`."""
    columns, rows, depth = (keywords.pop(name) for name in LAYOUT)
    return TensorWeight(weight, scale, columns, (rows, depth))


def quantized_linear(x: Tensor, weight: Any, bias: Any, *, scale: Tensor, **keywords: Any) -> Any:
    quantized = _assembled(weight, scale, keywords)
    return _core.linear(x, quantized, bias, **keywords)


def dequantized_gemm(
    grad: Tensor, weight: Tensor, scale: Tensor, *, transposed: bool = False, **keywords: Any
) -> Any:
    """Both steps are one product, so neither autograd nor a compiler can keep the wide copy."""
    wide, _ = widened(_assembled(weight, scale, keywords), None, grad, keywords)
    return _core.gemm(grad, wide.mT if transposed else wide, **keywords)


def widened(
    quantized: Quantized, offsets: Tensor | None, grad: Tensor, keywords: dict[str, Any]
) -> tuple[Tensor, Tensor | None]:
    """With its offsets. If those are on the host, the experts that have no rows are left out.

    Also changes `keywords` to those with which its back end multiplies that.
    """
    dtype = torch.bfloat16 if grad.dtype is torch.bfloat16 else torch.float32
    ends = offsets.tolist() if offsets is not None and offsets.is_cpu else []
    busy = [i for i, (start, end) in enumerate(itertools.pairwise([0, *ends])) if start < end]
    if len(busy) == len(ends):
        wide = torch.empty(quantized.shape, dtype=dtype, device=grad.device)
        quantized._dequantize_into(_core.operand("linear", wide))
    else:
        wide = torch.empty((len(busy), *quantized.shape[1:]), dtype=dtype, device=grad.device)
        for expert, matrix in zip(busy, wide, strict=True):
            quantized._expert(expert)._dequantize_into(_core.operand("linear", matrix))
        offsets = torch.tensor([ends[i] for i in busy], dtype=torch.int64, device="cpu")
    if dtype is torch.float32 and keywords.get("backend") in _WITHOUT_FLOAT32:
        keywords["precision"] = keywords.get("precision") or "tf32"  # as in the forward pass
    return wide, offsets

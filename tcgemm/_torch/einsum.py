"""A contraction of tensors. Every step is differentiable, so it needs no derivative of its own."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tcgemm._array.libraries import check_readable
from tcgemm._array.spellings import plain_dtype
from tcgemm._einsum.operations import DType, Operations
from tcgemm._einsum.path import Path
from tcgemm._options import option_defaults
from tcgemm._torch import calls, settings
from tcgemm._torch.tensors import copy_to_tensor, torch_dtype

_own_type = functools.cache(torch_dtype)


def as_tensors(
    function: str, operands: Sequence[Any], names: Sequence[str], out: Any
) -> list[Tensor]:
    """On the first one's device."""
    device, tensors = operands[0].device, []
    for name, x in zip(names, operands, strict=True):
        if not isinstance(x, Tensor):
            x = copy_to_tensor(function, x, device)
        elif out is not None or x.layout != torch.strided or x.is_nested or x.is_quantized:
            check_readable(function, name, x)
        tensors.append(x if x.device == device else x.to(device))
    return tensors


def autocast(tensors: Sequence[Tensor], path: Path) -> Sequence[Tensor]:
    """For a call that names no type. Autocast rounds the operands of matrix products alone."""
    if path.has_matrix_product and "precision" not in (option_defaults() or ()):
        narrow = settings.autocast_type(tensors[0].device, tensors)
        return tensors if narrow is None else [x.to(narrow) for x in tensors]
    return tensors


def _dtype(x: Tensor) -> DType:
    dtype: DType = plain_dtype(x.dtype)
    if isinstance(dtype, torch.dtype):
        raise TypeError(f"tcgemm cannot multiply {dtype}")
    return dtype


def _matmul(a: Tensor, b: Tensor, out: Any, dtype: DType) -> Any:
    keywords: dict[str, Any] = {} if out is None else {"out": out}
    # Naming the type takes time, but it keeps autocast from changing it.
    if not (a.dtype is b.dtype is _own_type(dtype)) or torch._C._is_any_autocast_enabled():
        keywords["dtype"] = _own_type(dtype)
    return calls.call_product("matmul", ("a", "b", "out"), (a, b), keywords)


def _copy(x: Tensor, dtype: DType) -> Tensor:
    return x.to(_own_type(dtype), memory_format=torch.contiguous_format, copy=True)


ON_TENSORS = Operations(
    strides=lambda x: tuple(map(int, x.stride())),
    dtype=_dtype,
    is_contiguous=lambda x: x.is_contiguous(),
    permute=lambda x, order: x.permute(order),
    diagonal=lambda x, first, second: x.diagonal(0, first, second),
    empty=lambda x, shape, dtype: x.new_empty(shape, dtype=_own_type(dtype)),
    ones=lambda x, shape: x.new_ones((), dtype=x.dtype.to_real()).expand(shape),
    copy=_copy,
    matmul=_matmul,
    multiply=lambda a, b, dtype: a.to(_own_type(dtype)) * b.to(_own_type(dtype)),
    sum=lambda x, axes, dtype: x.sum(axes, dtype=_own_type(dtype)),
)

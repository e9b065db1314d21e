"""An alpha or a beta that is an array. The epilogue takes only numbers from the host."""

from typing import Any

import torch
from torch import Tensor

from tcgemm._array.spellings import plain_scalar
from tcgemm._torch import autograd
from tcgemm._torch.rules import RULES, Keywords
from tcgemm._torch.tensors import copy_to_tensor, torch_dtype

_NAMES = "alpha", "beta"


def _must_stay(x: Any) -> bool:
    if not isinstance(x, Tensor) or x.numel() != 1:
        return False
    is_in_graph = x.is_meta or (x.is_cuda and torch.cuda.is_current_stream_capturing())
    return is_in_graph or autograd.wants_gradient([x]) or not autograd.is_undisturbed()


def read(keywords: Keywords) -> bool:
    """Replace them with numbers, which cannot change before the backward pass. False if a tensor
    must stay, for its gradient or for a graph."""
    are_read = True
    for name in _NAMES:
        if not hasattr(x := keywords.get(name, 1), "shape"):
            continue
        if _must_stay(x):
            keywords[name], are_read = x.reshape(()), False
        else:
            keywords[name] = plain_scalar("gemm", name, x)
    return are_read


def _scaled(x: Tensor, factor: Any) -> Tensor:
    """As in the epilogue, a factor of 0 makes nothing even of a NaN. Finite values stay, for the
    factor's gradient."""
    return x.masked_fill(~x.isfinite() & (factor == 0), 0) * factor


def gemm_with_tensors(arrays: list[Any], keywords: Keywords) -> Tensor:
    """PyTorch applies them, to the sums."""
    a, b, c = arrays
    alpha, beta = keywords.pop("alpha", 1), keywords.pop("beta", None)
    has_beta = isinstance(beta, Tensor) or beta not in (None, 0)
    if c is None and has_beta:
        raise ValueError("gemm: beta is given, but there is no c to multiply")
    named = None if keywords.get("out_dtype") is None else torch_dtype(keywords["out_dtype"])
    if named is not None and named.is_floating_point:  # it is rounded to that only at the end
        is_double = torch.float64 in (named, a.dtype, torch_dtype(getattr(b, "dtype", float)))
        keywords["out_dtype"] = torch.float64 if is_double else torch.float32
    sums = autograd.multiply(RULES["gemm"], (a, b, None), keywords)
    total = _scaled(sums, alpha)
    if c is not None and (has_beta or beta is None):
        c = c.to(sums.device) if isinstance(c, Tensor) else copy_to_tensor("gemm", c, sums.device)
        wide = c.to(torch.promote_types(c.dtype, sums.dtype) if c.itemsize > 1 else sums.dtype)
        total = total + (_scaled(wide, beta) if has_beta else wide).expand(sums.shape)
    if not torch.can_cast(total.dtype, sums.dtype):
        raise TypeError(f"gemm: the result is {sums.dtype}, which cannot hold {total.dtype}")
    return total.to(named or sums.dtype)

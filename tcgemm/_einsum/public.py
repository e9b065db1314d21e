"""einsum and tensordot, and NumPy's own when it is given a DeviceArray."""

import functools
import sys
from typing import Any, Literal, Unpack

import numpy as np

from tcgemm import _torch
from tcgemm._array.numpy_protocols import ON_THE_DEVICE
from tcgemm._options import Options
from tcgemm._products import with_options_listed


def _call(name: str, *arguments: Any, **keywords: Any) -> Any:
    torch: Any = sys.modules.get("torch")
    if torch is not None and hasattr(torch, "compiler") and torch.compiler.is_dynamo_compiling():
        return _torch.dynamo.trace_contraction(name, arguments, keywords)
    from tcgemm._einsum import calls  # slow to import, and most programs have no einsum

    return calls.run(name, *arguments, **keywords)


@with_options_listed
def einsum(
    subscripts: Any = "",
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Literal["C", "F", "A", "K"] = "K",
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "safe",
    optimize: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Return what numpy.einsum does, by matrix products of two operands at a time.

    The result is of the first operand's kind, and on its device, unless out is given. Its axes lie
    in memory as is fastest, unless order says how. optimize may name a search or give a path, but
    it is never needed.
    """
    numpys = {"out": out, "dtype": dtype, "order": order, "casting": casting, "optimize": optimize}
    return _call("einsum", subscripts, *operands, **numpys, **options)


@with_options_listed
def tensordot(a: Any, b: Any, axes: Any = 2, **options: Unpack[Options]) -> Any:
    """Return what numpy.tensordot does, in C order, of a's kind and on its device."""
    return _call("tensordot", a, b, axes, **options)


def transpose(x: Any, axes: tuple[int, ...]) -> Any:
    """opt_einsum looks this up in its back end. Without it, it calls a method that tensors lack."""
    return x.permute(axes) if hasattr(x, "permute") else x.transpose(axes)


def is_contraction(product: Any) -> bool:
    return product is einsum or product is tensordot


for _name in "einsum", "tensordot", "dot":
    ON_THE_DEVICE[getattr(np, _name)] = functools.partial(_call, _name)

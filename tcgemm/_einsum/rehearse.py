"""The matrix products that a contraction comes to, for `explain` and `tune`."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tcgemm._array.libraries import detached
from tcgemm._einsum import calls
from tcgemm._einsum.contract import Contraction, converted, prepare, with_options
from tcgemm._einsum.operations import DType, Operations

Copy = tuple[str, str, str, str, int]  # as a Plan has them


class Matmul(NamedTuple):
    operands: tuple[Any, Any]
    keywords: dict[str, Any]
    copies: list[Copy]  # that come before it, or after the last


def matmuls_of(
    function: str, product: Any, arguments: Any, keywords: dict[str, Any], computes: bool
) -> list[Matmul]:
    """Unless it `computes`, the operands that come from earlier steps have no values."""
    call = calls.CALLS[product.__name__](*map(detached, arguments), **keywords)
    matmuls: list[Matmul] = with_options(call, functools.partial(_rehearse, computes=computes))
    if not matmuls:
        raise ValueError(f"{function}: this {call.function} has no matrix product for tcgemm")
    return matmuls


def _rehearse(call: Contraction, computes: bool) -> list[Matmul]:
    if (prepared := prepare(call)) is None:
        return []
    real, matmuls, copies = prepared.operations, list[Matmul](), list[Copy]()
    steps = real if computes else _only_allocating(real)

    def copy(x: Any, dtype: DType) -> Any:
        nbytes = math.prod(x.shape) * dtype.itemsize
        copies.append(("copy", "a term", real.dtype(x).name, dtype.name, nbytes))
        return steps.copy(x, dtype)

    def matmul(a: Any, b: Any, out: Any, dtype: DType) -> Any:
        matmuls.append(Matmul((a, b), call.options | {"out": out, "dtype": dtype}, copies.copy()))
        copies.clear()
        return steps.matmul(a, b, out=None, dtype=dtype)

    recording = steps._replace(copy=copy, matmul=matmul)
    result = prepared.evaluate(recording, prepared.out)
    if prepared.out is None:
        converted(recording, result, prepared.dtype, call.order.replace("A", "K"))
    if matmuls:
        matmuls[-1].copies.extend(copies)
    return matmuls


def _only_allocating(real: Operations) -> Operations:
    def matmul(a: Any, b: Any, dtype: DType, out: Any = None) -> Any:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return real.empty(a, (*batch, a.shape[-2], b.shape[-1]), dtype)

    def multiply(a: Any, b: Any, dtype: DType) -> Any:
        return real.empty(a, np.broadcast_shapes(a.shape, b.shape), dtype)

    def summed(x: Any, axes: tuple[int, ...], dtype: DType) -> Any:
        return real.empty(x, tuple(n for axis, n in enumerate(x.shape) if axis not in axes), dtype)

    return real._replace(
        copy=lambda x, dtype: real.empty(x, x.shape, dtype),
        matmul=matmul,
        multiply=multiply if real.multiply else None,
        sum=summed if real.sum else None,
        matmul_in_a_loop=matmul if real.matmul_in_a_loop else None,
    )

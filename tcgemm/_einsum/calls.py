"""What the arguments of einsum, tensordot and dot mean."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tcgemm._array.geometry import Shape
from tcgemm._array.numpy_protocols import numpy_einsum, numpy_tensordot
from tcgemm._einsum.contract import Contraction, contract
from tcgemm._einsum.path import search_of
from tcgemm._einsum.subscripts import Equation, parse, separate

_ORDERS = tuple("KCFAkcfa")


def of_einsum(
    subscripts: Any = "",
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = None,
    **options: Any,
) -> Contraction:
    if not operands:
        numpy_einsum(subscripts)  # which raises
    text, arrays = separate(subscripts, operands)
    order = "K" if order is None else order
    if order not in _ORDERS:
        raise ValueError(f"einsum: order is {order!r}, but it must be 'C', 'F', 'A' or 'K'")

    def in_numpy() -> Any:
        given = {"out": out, "dtype": dtype, "order": order, "casting": casting}
        return numpy_einsum(text, *arrays, optimize=optimize or False, **given)

    names = [f"operands[{i}]" for i in range(len(arrays))]
    equation = functools.partial(parse, text)
    return Contraction(
        *("einsum", arrays, names, equation, in_numpy, options),
        *(out, dtype, order.upper(), casting, search_of(optimize)),
    )


def _summed_over(function: str, of_a: Any, of_b: Any, shapes: tuple[Shape, ...], /) -> Equation:
    a, b = shapes
    of_a, of_b = normalize_axis_tuple(of_a, len(a)), normalize_axis_tuple(of_b, len(b))
    if [a[axis] for axis in of_a] != [b[axis] for axis in of_b]:
        raise ValueError(
            f"{function}: a is {a} and b is {b}, but a's axes {of_a} must match b's {of_b}"
        )
    shared = dict(zip(of_b, of_a, strict=True))
    inputs = tuple(range(len(a))), tuple(shared.get(axis, len(a) + axis) for axis in range(len(b)))
    return Equation(inputs, tuple(x for labels in inputs for x in labels if x not in of_a))


def of_tensordot(a: Any, b: Any, axes: Any = 2, **options: Any) -> Contraction:
    if np.iterable(axes):
        of_a, of_b = axes
    else:
        of_a, of_b = range(-operator.index(axes), 0), range(axes)
    equation = functools.partial(_summed_over, "tensordot", of_a, of_b)
    in_numpy = functools.partial(numpy_tensordot, a, b, axes)
    return Contraction("tensordot", (a, b), "ab", equation, in_numpy, options, order="C")


def of_dot(a: Any, b: Any, out: Any = None) -> Contraction:
    def equation(shapes: tuple[Shape, ...]) -> Equation:
        of_a, of_b = (-1, -min(len(shapes[1]), 2)) if all(shapes) else ((), ())
        equation = _summed_over("dot", of_a, of_b, shapes)
        lengths = [*shapes[0], *shapes[1]]
        shape = tuple(lengths[label] for label in equation.output)
        if out is not None and np.shape(out) != shape:  # which einsum would broadcast to
            raise ValueError(f"dot: out is {np.shape(out)}, but the result is {shape}")
        return equation

    in_numpy = functools.partial(np.dot, a, b, out)
    return Contraction("dot", (a, b), "ab", equation, in_numpy, {}, out, order="C")


CALLS: dict[str, Callable[..., Contraction]] = {
    "einsum": of_einsum,
    "tensordot": of_tensordot,
    "dot": of_dot,
}


def run(name: str, *arguments: Any, **keywords: Any) -> Any:
    call = CALLS[name](*arguments, **keywords)
    result = contract(call)
    # As in NumPy, only tensordot leaves an array with no axes.
    is_scalar = type(result) is np.ndarray and not result.ndim and name != "tensordot"
    return result[()] if is_scalar and call.out is None else result

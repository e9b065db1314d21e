"""Checks the checkers' arguments, and brings their arrays to one place."""

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tcgemm import _formats
from tcgemm._array.labels import check_labels
from tcgemm._array.libraries import check_readable, detached, library_of
from tcgemm._array.operands import as_operand
from tcgemm._array.spellings import plain_dtype
from tcgemm._namespaces import beside, dtype_of, has_type, namespace_of, to_host
from tcgemm.testing._product import Product


def imported(function: str, name: str, x: Any) -> Any:
    """PyTorch's and CuPy's arrays stay as they are, and any other comes to the host."""
    x = detached(x)
    if namespace_of(x) is not np and getattr(x.device, "type", "cuda") in ("cpu", "cuda", "meta"):
        check_readable(function, name, x)
        if isinstance(dtype_of(x), np.dtype):
            _number_type(function, name, dtype_of(x))
            return library_of(x).resolved(x)
    array = as_operand(function, name, x, 0, defers=False)
    array = contextvars.Context().run(np.asarray, array)  # a download reads tcgemm.options
    return array.astype(_number_type(function, name, array.dtype), copy=False)


def together(arrays: Sequence[Any], types: Sequence[np.dtype[Any]] = ()) -> list[Any]:
    """All beside the first that is not NumPy's, if its library has their types and those."""
    model = next((x for x in arrays if namespace_of(x) is not np), arrays[0])
    has_types = all(has_type(namespace_of(model), x) for x in (*map(dtype_of, arrays), *types))
    return [beside(model, x) if has_types else to_host(x) for x in arrays]


def _number_type(function: str, name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    dtype = dtype if dtype.isnative else dtype.newbyteorder()
    is_float = "float" in dtype.name or "complex" in dtype.name
    if not (_formats.is_integer(dtype) or (is_float and np.can_cast(dtype, np.complex128))):
        cure = "; if numpy.load made that of bfloat16 or float8, view it as that type"
        raise TypeError(
            f"{function}: {name} is {dtype}, but it must be bool, an integer, or a float or "
            f"complex type no more precise than float64{cure if dtype.kind == 'V' else ''}"
        )
    return dtype


def _scalar(function: str, name: str, x: Any) -> complex:
    if isinstance(x, int):  # of any size
        return x
    array = to_host(imported(function, name, x))
    if array.ndim:
        raise TypeError(f"{function}: {name} must be a scalar, but its shape is {array.shape}")
    value: complex = array.item()
    return value


def parse_product(
    function: str,
    a: Any,
    b: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    precision: str | None,
    accumulate: str | None,
    **along_result: Any,
) -> Product:
    given = {"a": a, "b": b, "c": c, **along_result}
    a, b = imported(function, "a", a), imported(function, "b", b)
    check_labels(function, given, a.ndim, b.ndim)
    alpha = _scalar(function, "alpha", alpha)
    if abs(alpha) == np.inf:
        raise ValueError(f"{function}: alpha is {alpha}, which leaves the result undefined")
    beta = int(c is not None) if beta is None else _scalar(function, "beta", beta)
    if c is None and beta != 0:
        raise ValueError(f"{function}: beta is {beta}, but there is no c")
    nothing = np.zeros((), bool)
    c = nothing if c is None else imported(function, "c", c)
    _check_shapes(function, *(tuple(x.shape) for x in (a, b, c)))
    check_arithmetic(function, dtype_of(a), dtype_of(b), precision, accumulate)
    if alpha == 0:
        a, b = (np.zeros(x.shape, dtype_of(x)) for x in (a, b))
    return Product(a, b, nothing if beta == 0 else c, alpha, beta, precision, accumulate)


def _check_shapes(
    function: str, a: tuple[int, ...], b: tuple[int, ...], c: tuple[int, ...]
) -> None:
    if not a or not b or a[-1] != b[-2:][0]:
        raise ValueError(f"{function}: a is {a} and b is {b}, which cannot be multiplied")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
        np.broadcast_to(np.broadcast_to(0, c), (*batch, *a[-2:-1], *b[1:][-1:]))
    except ValueError:
        raise ValueError(
            f"{function}: a is {a}, b is {b} and c is {c}, but the batch axes must broadcast "
            "together, and c to the result"
        ) from None


def check_arithmetic(
    function: str, a: np.dtype[Any], b: np.dtype[Any], precision: str | None, accumulate: str | None
) -> None:
    if precision not in (precisions := (None, *_formats.PRECISIONS, "int8")):
        raise ValueError(f"{function}: precision is {precision!r}, but must be one of {precisions}")
    if accumulate not in (None, "fp16"):
        raise ValueError(f"{function}: accumulate is {accumulate!r}, but must be None or 'fp16'")
    given = f"a is {a} and b is {b}"
    if precision == "int8" and not (_formats.is_integer(a) and _formats.is_integer(b)):
        raise ValueError(f"{function}: precision='int8' takes integers, but {given}")
    if accumulate and {_formats.operand_format(x, precision) for x in (a, b)} != {_formats.FLOAT16}:
        raise TypeError(
            f"{function}: accumulate='fp16' sums float16 operands, but {given}; "
            "precision='fp16' rounds wider floats to float16"
        )


def result_types(function: str, product: Product, *given: DTypeLike | None) -> list[np.dtype[Any]]:
    """The types that the result passes through: those given, or else gemm's own."""
    types = [
        _number_type(function, "out_dtype", np.dtype(plain_dtype(t)))
        for t in given
        if t is not None
    ]
    first, *rest = types = types or [product.sum_type]
    if product.is_complex and any(dtype.kind != "c" for dtype in types):
        raise TypeError(f"{function}: the product is complex, so the result cannot be {first}")
    if _formats.is_integer(first):
        is_integral = _formats.is_integer(dtype_of(product.c)) and all(
            x.real % 1 == 0 for x in (product.alpha, product.beta)
        )
        if not (product.has_integer_operands and is_integral):
            raise TypeError(
                f"{function}: a result in {first} needs integral a, b, c, alpha and beta; "
                "others need a float result, such as out_dtype=np.float32"
            )
    elif any(map(_formats.is_integer, rest)):
        raise TypeError(f"{function}: actual is {rest[0]}, which cannot hold a result in {first}")
    return types

"""Check anyone's matrix product against a guaranteed bound on its rounding error.

The reference comes from NumPy, and nothing here depends on `tcgemm.options`.
"""

from __future__ import annotations

import contextvars
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tcgemm import _formats
from tcgemm._array.labels import check_labels
from tcgemm._array.libraries import detached
from tcgemm._array.operands import as_operand
from tcgemm._array.spellings import plain_dtype
from tcgemm._float_mode import in_default_float_mode
from tcgemm.testing import _bound, _mismatch

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from tcgemm._options import Precision

__all__ = ["assert_gemm_close", "error_bound"]


@in_default_float_mode
def error_bound(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = None,
    precision: Precision | None = None,
    accumulate: Literal["fp16"] | None = None,
    out_dtype: DTypeLike | None = None,
) -> NDArray[np.float64]:
    """Return the most by which each element of `alpha * a @ b + beta * c` can be off.

    The arguments mean what they mean to `gemm`. The bound holds for any order of summation, rounded
    or chopped, against the exact result or NumPy's in float64. It is 0 for an integer result, and
    infinite where the result is not finite or may overflow.
    """
    product = _product("error_bound", a, b, c, alpha, beta, precision, accumulate)
    types = _result_types("error_bound", product, out_dtype)
    value, bound, may_overflow = _bound.expect(product, types)
    return np.where(may_overflow | ~np.isfinite(value), np.inf, bound)


@in_default_float_mode
def assert_gemm_close(
    actual: Any,
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = None,
    precision: Precision | None = None,
    accumulate: Literal["fp16"] | None = None,
    out_dtype: DTypeLike | None = None,
) -> None:
    """Raise AssertionError unless `actual` is `alpha * a @ b + beta * c`, within `error_bound`.

    The result's type is `actual`'s; `out_dtype` names a narrower one that it went through.
    Integers must be exact, wrap-around included. NaN and infinities must be where they belong.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    function = "assert_gemm_close"
    product = _product(function, a, b, c, alpha, beta, precision, accumulate, actual=actual)
    actual = _on_host(function, "actual", actual)
    types = _result_types(function, product, out_dtype, actual.dtype)
    expected = _bound.expect(product, types)
    if actual.shape != expected.value.shape:
        raise AssertionError(f"actual is {actual.shape}, but the product is {expected.value.shape}")
    if (wrong := ~_is_acceptable(actual, expected, types)).any():
        lost_axes = tuple(axis for axis, x in ((-2, product.a), (-1, product.b)) if x.ndim == 1)
        raise AssertionError(
            _mismatch.describe_mismatch(actual, expected.value, expected.bound, wrong, lost_axes)
        )


def _is_acceptable(
    actual: NDArray[Any], expected: _bound.Expectation, types: list[np.dtype[Any]]
) -> NDArray[np.bool_]:
    value, bound, may_overflow = expected
    if _formats.is_integer(types[0]):
        return np.asarray(actual == value)
    with np.errstate(all="ignore"):
        actual = _formats.widened(actual)
        is_close = abs(actual - value) <= bound
        if is_close.all() and np.isfinite(value).all():
            return np.asarray(is_close)
        if np.iscomplexobj(actual):  # libraries differ on which part is infinite and which NaN
            is_special = ~np.isfinite(actual) & (may_overflow | ~np.isfinite(value))
            return np.asarray(is_special | (np.isfinite(value) & (is_close | np.isinf(bound))))

        # A type with no infinity overflows to NaN, and float8 conversions may saturate instead.
        narrowest = min(types, key=lambda dtype: _formats.format_of(dtype).largest)
        sign = np.where(bound > abs(value), actual, value)
        overflowed = _formats.widened(np.copysign(np.inf, sign).astype(narrowest))
        is_overflow = (actual == overflowed) | (np.isnan(actual) & np.isnan(overflowed))
        if narrowest.itemsize == 1:
            is_overflow |= actual == np.copysign(_formats.format_of(narrowest).largest, sign)
        return np.select(
            [np.isnan(value), np.isinf(value), np.isinf(bound)],
            [np.isnan(actual), is_overflow | (np.isinf(bound) & np.isnan(actual)), True],
            is_close | (may_overflow & is_overflow),
        )


def _on_host(function: str, name: str, x: Any) -> NDArray[Any]:
    imported = as_operand(function, name, detached(x), 0, defers=False)
    array = contextvars.Context().run(np.asarray, imported)  # a download reads tcgemm.options
    return array.astype(_number_type(function, name, array.dtype), copy=False)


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
    array = _on_host(function, name, x)
    if array.ndim:
        raise TypeError(f"{function}: {name} must be a scalar, but its shape is {array.shape}")
    value: complex = array.item()
    return value


def _product(
    function: str,
    a: Any,
    b: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    precision: str | None,
    accumulate: str | None,
    **along_result: Any,
) -> _bound.Product:
    given = {"a": a, "b": b, "c": c, **along_result}
    a, b = _on_host(function, "a", a), _on_host(function, "b", b)
    check_labels(function, given, a.ndim, b.ndim)
    alpha = _scalar(function, "alpha", alpha)
    if abs(alpha) == np.inf:
        raise ValueError(f"{function}: alpha is {alpha}, which leaves the result undefined")
    beta = int(c is not None) if beta is None else _scalar(function, "beta", beta)
    if c is None and beta != 0:
        raise ValueError(f"{function}: beta is {beta}, but there is no c")
    nothing = np.zeros((), bool)
    c = nothing if c is None else _on_host(function, "c", c)
    _check_shapes(function, a.shape, b.shape, c.shape)
    _check_arithmetic(function, a.dtype, b.dtype, precision, accumulate)
    if alpha == 0:
        a, b = np.zeros_like(a), np.zeros_like(b)
    return _bound.Product(a, b, nothing if beta == 0 else c, alpha, beta, precision, accumulate)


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


def _check_arithmetic(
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


def _result_types(
    function: str, product: _bound.Product, *given: DTypeLike | None
) -> list[np.dtype[Any]]:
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
        is_integral = _formats.is_integer(product.c.dtype) and all(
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

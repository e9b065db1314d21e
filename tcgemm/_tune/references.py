"""For each product, raises AssertionError unless `actual` is its result. All is on the host."""

from typing import Any

import numpy as np

from tcgemm._float_mode import in_default_float_mode
from tcgemm._formats import Array, is_integer, is_rounded, widened
from tcgemm._products import Arguments
from tcgemm.testing import _layer, assert_gemm_close
from tcgemm.testing._mismatch import describe_mismatch


def check_gemm(actual: Array, arguments: Arguments) -> None:
    formula = ("a", "b", "c", "alpha", "beta", "precision", "accumulate")
    given = {name: arguments[name] for name in formula if arguments.get(name) is not None}
    assert_gemm_close(actual, **given)


@in_default_float_mode
def check_matmul(actual: Array, arguments: Arguments) -> None:
    """It is gemm, once the operands are in the type that NumPy computes in."""
    a, b, dtype = (arguments[name] for name in ("a", "b", "dtype"))
    precision = None if arguments.get("precision") == "int8" else arguments.get("precision")
    sums_integers_as_floats = is_integer(a.dtype) and is_integer(b.dtype) and not is_integer(dtype)

    def converted(x: Array) -> Array:
        if is_rounded(x.dtype, precision) and dtype.itemsize > 2:  # straight from its own type
            return x
        return x if np.can_cast(x.dtype, dtype) and not sums_integers_as_floats else x.astype(dtype)

    with np.errstate(over="ignore"):
        a, b = converted(a), converted(b)
    accumulate = arguments.get("accumulate")
    assert_gemm_close(actual, a, b, precision=precision, accumulate=accumulate, out_dtype=dtype)


@in_default_float_mode
def check_linear(actual: Array, arguments: Arguments) -> None:
    names = ("x", "weight", "bias", "residual", "activation", "precision", "accumulate")
    given: dict[str, Any] = {name: arguments.get(name) for name in names}
    value, bound = _layer.expect(**given, result_type=actual.dtype)
    with np.errstate(invalid="ignore"):
        wrong = np.isfinite(bound) & ~(abs(widened(actual) - value) <= bound)
    if wrong.any():
        raise AssertionError(describe_mismatch(actual, value, bound, wrong))

"""For each product, raises AssertionError unless `actual` is its result. All is on the host.

Only the guaranteed bound applies, so that no sound kernel can be rejected.
"""

import numpy as np

from tcgemm._float_mode import in_default_float_mode
from tcgemm._formats import Array, is_integer, is_rounded
from tcgemm._products import Arguments
from tcgemm.testing import _gates_and_experts, _layer, assert_gemm_close
from tcgemm.testing._verdict import complaint_about


def check_gemm(actual: Array, arguments: Arguments) -> None:
    formula = ("a", "b", "c", "alpha", "beta", "precision", "accumulate")
    given = {name: arguments[name] for name in formula if arguments.get(name) is not None}
    assert_gemm_close(actual, **given, worst_case=True)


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
    assert_gemm_close(
        actual, a, b, precision=precision, accumulate=accumulate, out_dtype=dtype, worst_case=True
    )


@in_default_float_mode
def check_linear(actual: Array, arguments: Arguments) -> None:
    layer = _layer.Layer._make(map(arguments.get, _layer.Layer._fields))
    if complaint := complaint_about(
        _gates_and_experts.prepare(actual, layer, is_fused=True), worst_case=True
    ):
        raise AssertionError(complaint)

"""Check anyone's matrix product, with no tolerance to tune.

The reference is a float64 product of NumPy's, PyTorch's or CuPy's, never of tcgemm's. Nothing here
depends on `tcgemm.options`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tcgemm._float_mode import in_default_float_mode
from tcgemm._namespaces import to_host
from tcgemm.testing import _arguments, _bound, _cases, _gates_and_experts, _gemm, _layer
from tcgemm.testing._cases import operands_like
from tcgemm.testing._verdict import Check, complaint_about, note_on_settings

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from tcgemm._core import Activation
    from tcgemm._options import Precision

__all__ = ["assert_gemm_close", "assert_linear_close", "check_gemm", "error_bound", "operands_like"]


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
    product = _arguments.parse_product("error_bound", a, b, c, alpha, beta, precision, accumulate)
    types = _arguments.result_types("error_bound", product, out_dtype)
    product, _ = _gemm.in_one_place(product, np.zeros(()), types)
    value, bound, may_overflow = map(to_host, _bound.expect(product, types)[:3])
    return np.where(may_overflow | ~np.isfinite(value), np.inf, bound)


def _assert_passes(check: Check, actual: Any, worst_case: bool, where: str = "") -> None:
    __tracebackhide__ = True  # pytest then shows the caller's line
    if complaint := complaint_about(check, worst_case):
        raise AssertionError(where + complaint + note_on_settings(actual, check))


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
    worst_case: bool = False,
) -> None:
    """Raise AssertionError unless `actual` is `alpha * a @ b + beta * c`, with a likely cause.

    It must be within `error_bound`, and about as accurate as a sound product of these operands is.
    `worst_case` asks only for the first, which holds for any order of summation.

    The result's type is `actual`'s; `out_dtype` names a narrower one that it went through.
    Integers must be exact, wrap-around included. NaN and infinities must be where they belong.
    """
    __tracebackhide__ = True
    check = _gemm.prepare(actual, a, b, c, alpha, beta, precision, accumulate, out_dtype)
    _assert_passes(check, actual, worst_case)


@in_default_float_mode
def assert_linear_close(
    actual: Any,
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    activation: Activation | None = None,
    gate: Any = None,
    offsets: Any = None,
    residual: Any = None,
    precision: Precision | None = None,
    accumulate: Literal["fp16"] | None = None,
    out_dtype: DTypeLike | None = None,
    worst_case: bool = False,
) -> None:
    """The same as `assert_gemm_close`, for a layer, a gated one, or a mixture of experts.

    The arguments mean what they mean to `linear`. Each step may be rounded to the result's type, as
    it is where the layer is not fused.
    """
    __tracebackhide__ = True
    layer = _layer.Layer(
        x, weight, bias, residual, activation, precision, accumulate, gate, offsets
    )
    for where, check in _gates_and_experts.checks(actual, layer, out_dtype):
        _assert_passes(check, actual, worst_case, where)


def check_gemm(
    function: Callable[[Any, Any], Any],
    like: Any,
    *,
    multiple: int = 1,
    precision: Precision | None = None,
    accumulate: Literal["fp16"] | None = None,
    seed: int = 0,
) -> None:
    """Raise AssertionError unless `function(a, b)` is `a @ b`, for many sizes and kinds of data.

    The operands are contiguous, and of `like`'s library, device and type. M, N and K lie around
    common tiles, K is also long, and each is a multiple of `multiple`. The message has the smallest
    case that fails, and a line of code that rebuilds it.
    """
    __tracebackhide__ = True
    check = functools.partial(assert_gemm_close, precision=precision, accumulate=accumulate)
    _cases.run(function, check, like, multiple, seed)

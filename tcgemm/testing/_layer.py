"""A layer's reference value and worst-case error, from those of the product inside it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tcgemm._accelerate import numpys_own_loops
from tcgemm._array.quantized import Quantized
from tcgemm._array.quantizing import round_to_nearest
from tcgemm._formats import FLOAT32, FLOAT64, Array, format_of, widened
from tcgemm.testing import _bound


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc, otypes="d")(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * _sigmoid(x),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
}
STEEPEST_SLOPE = 1.13  # GELU's
_ACTIVATION_UNITS = 16  # of 1 + abs(y); docs/guide/layers.md promises about half
_AFFINE_UNITS = 4  # for the sum's conversion, two scales and the bias
# Of a term in groups: both operands may be rounded to tf32, or 128 terms summed in 13 bits.
_DEQUANTIZED_LOSS, _FLOAT8_LOSS = 2.0**-10 + 2.0**-22, 136 * 2.0**-13

_TYPE_OF_PRECISION: dict[str | None, Any] = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "fp16x3": np.float32,
}


class Scaled(NamedTuple):
    """An operand as the kernel has it. It stands for `values * scale`."""

    values: Array
    scale: Array | float = 1.0  # for each row


def rounded_operands(
    x: Array, weight: Array | Quantized, precision: str | None, accumulate: str | None
) -> tuple[Scaled, Scaled]:
    """By the rules in docs/guide/layers.md. Rounding to tf32 is left to the product's bound."""
    named = _TYPE_OF_PRECISION.get(precision)

    def with_precision(dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(named if named and dtype.itemsize > 2 else dtype.type)

    def converted(x: Array, dtype: np.dtype[Any]) -> Array:
        is_tf32 = precision == "tf32" and dtype == np.float32 and x.itemsize == 8
        return x.astype(np.float64 if is_tf32 else dtype)

    if isinstance(weight, Quantized):
        if precision in ("int8", "fp8"):
            return _both_quantized(x, weight)
        w = _scaled(weight)
        rounded = np.float32 if weight._is_huge else np.float16
        dtype = np.dtype(named or (x.dtype.type if x.itemsize == 2 else rounded))
    else:
        weight_type, dtype = with_precision(weight.dtype), with_precision(x.dtype)
        w = Scaled(converted(weight, weight_type))
        dtype = dtype if np.can_cast(dtype, weight_type) else weight_type

    lacks_range = format_of(dtype).smallest_normal > format_of(x.dtype.type).smallest_normal
    if lacks_range and dtype.type is not named and not accumulate:
        # A row's largest value goes near 2**14, which float16 holds, or where sums have room.
        top = 15 if dtype == np.float16 else 1
        shift = top - np.frexp(abs(x := widened(x)).max(-1, keepdims=True, initial=0))[1]
        return Scaled(np.ldexp(x, shift).astype(dtype), np.ldexp(1.0, -shift)), w
    return Scaled(converted(x, dtype)), w


def _scaled(x: Quantized) -> Scaled:
    if x._is_scaled_by_row:
        return Scaled(np.asarray(x.values), widened(np.asarray(x.scale)))
    return Scaled(np.asarray(x.dequantize()))


def _both_quantized(x: Array, weight: Quantized) -> tuple[Scaled, Scaled]:
    quantized = round_to_nearest(x, weight.dtype, 0, weight._parts.group_columns)
    if weight._is_scaled_by_row:
        return _scaled(quantized), _scaled(weight)
    return Scaled(np.asarray(quantized.dequantize())), _scaled(weight)


@np.errstate(all="ignore")
@numpys_own_loops()
def expect(
    x: Array,
    weight: Array | Quantized,
    bias: Array | None,
    residual: Array | None,
    activation: str | None,
    precision: str | None,
    accumulate: str | None,
    result_type: np.dtype[Any],
) -> tuple[Array, Array]:
    """The value and the bound, for matrices. The bound is infinite where anything may overflow."""
    a, w = rounded_operands(x, weight, precision, accumulate)
    left_to_do = precision if precision in ("tf32", "fp16x3") else None
    product = _bound.Product(a.values, w.values.mT, np.zeros(()), 1, 0, left_to_do, accumulate)
    sums, bound, _ = _bound.expect(product, [np.dtype(np.float64)])
    if isinstance(weight, Quantized) and not weight._is_scaled_by_row:
        loss = _DEQUANTIZED_LOSS + (_FLOAT8_LOSS if precision == "fp8" else 0)
        bound = bound + loss * (abs(widened(a.values)) @ abs(widened(w.values)).mT)
    working = FLOAT64 if np.float64 in (product.sum_type, result_type) else FLOAT32

    bias, residual = (np.zeros(()) if y is None else widened(y) for y in (bias, residual))
    scale = a.scale * np.broadcast_to(w.scale, (*w.values.shape[:-1], 1)).mT
    value, size = sums * scale + bias, abs(sums * scale) + abs(bias)
    underflow = working.smallest_normal * (1 + abs(sums))
    bound = bound * abs(scale) + _AFFINE_UNITS * working.unit * size + underflow
    is_in_range = size + bound <= working.largest
    if activation:
        value = ACTIVATIONS[activation](value)
        bound = STEEPEST_SLOPE * bound + _ACTIVATION_UNITS * working.unit * (1 + abs(value))
    bound += working.unit * (abs(value) + abs(residual))
    value = value + residual

    result = format_of(result_type)
    is_in_range &= abs(value) + bound <= result.largest
    bound += result.unit / 2 * (abs(value) + bound + result.smallest_normal)
    return value, np.where(is_in_range, bound, np.inf)

"""A product's reference value and worst-case error, as docs/guide/verification.md derives it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tcgemm._accelerate import numpys_own_loops
from tcgemm._formats import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    Array,
    Format,
    format_of,
    is_integer,
    is_rounded,
    operand_format,
    paired_readings,
    widened,
)

_TERM_ROUNDINGS = 4  # units that a term can lose before it is added to anything
_FLOAT8_UNIT, _FLOAT8_GROUP, _FLOAT8_RUN = 2.0**-13, 32, 128


@dataclass(frozen=True)
class Product:
    """alpha * a @ b + beta * c, with zeros in place of what is not read."""

    a: Array
    b: Array
    c: Array
    alpha: complex
    beta: complex
    precision: str | None
    accumulate: str | None

    @property
    def has_integer_operands(self) -> bool:
        return is_integer(self.a.dtype) and is_integer(self.b.dtype)

    @property
    def is_complex(self) -> bool:
        return any(
            np.asarray(x).dtype.kind == "c" for x in (self.a, self.b, self.c, self.alpha, self.beta)
        )

    @property
    def sum_type(self) -> np.dtype[Any]:
        """The type of gemm's result, unless another is asked for."""
        a, b = (
            np.dtype(np.float32) if is_rounded(x.dtype, self.precision) else x.dtype
            for x in (self.a, self.b)
        )
        if self.accumulate:
            return np.dtype(np.float16)
        if {a.name, b.name} <= {"int8", "uint8"}:
            return np.dtype(np.int32)
        promoted = np.matmul.resolve_dtypes((a, b, None))[2]
        if is_integer(promoted):
            return promoted if promoted == np.uint64 else np.dtype(np.int64)
        return np.promote_types(promoted, np.float32)


class Expectation(NamedTuple):
    value: Array
    bound: Array  # infinite where the sum may overflow; it disregards terms that are not finite
    may_overflow: Array  # whether the value may be past the range of the result's type


@numpys_own_loops()
def expect(product: Product, result_types: list[np.dtype[Any]]) -> Expectation:
    """What the product should be, once converted to each of `result_types` in turn."""
    with np.errstate(all="ignore"):
        if is_integer(result_types[0]):
            value = _wrapped_result(product)
            for dtype in result_types:
                value = value.astype(dtype)
            return Expectation(value, np.zeros(value.shape), np.zeros(value.shape, bool))

        value, bound = _float_result(product, format_of(result_types[0]))
        if not np.isfinite(value).all():
            # An overflow in the reference depends on its order of summation, so it binds nobody.
            forced = _forced_specials(product)
            value = np.where(np.isfinite(forced), _finite(value), forced)
        may_overflow = np.zeros(value.shape, bool)
        size = abs(_finite(value))
        for format_ in dict.fromkeys(map(format_of, result_types)):
            may_overflow |= size + bound > format_.largest
            rounding = format_.unit / 2 * (size + bound + 2 * format_.smallest_normal)
            bound = bound + rounding
        return Expectation(value, np.asarray(bound), may_overflow)


def _largest_sum(a: Array, b: Array) -> int:
    peaks = (max(int(x.max(initial=0)), -int(x.min(initial=0))) for x in (a, b))
    return math.prod(peaks) * int(a.shape[-1])


def _wrapped_sums(a: Array, b: Array) -> Array:
    """a @ b modulo 2**64."""
    # NumPy multiplies float64 far faster than int64.
    through = np.float64 if _largest_sum(a, b) <= 2**53 else np.int64
    return np.asarray(a.astype(through) @ b.astype(through)).astype(np.int64)


def _integer_sums(a: Array, b: Array) -> tuple[Array, Array | float]:
    """a @ b in float64, and what an estimate of a sum that passes 64 bits may add to its error."""
    if _largest_sum(a, b) < 2**63:
        return widened(_wrapped_sums(a, b)), 0
    exact = np.asarray(a.astype(object) @ b.astype(object)).astype(np.float64)
    rough = (a.shape[-1] + _TERM_ROUNDINGS) * FLOAT64.unit * (abs(widened(a)) @ abs(widened(b)))
    return exact, np.where(rough < 2.0**62, 0, 2 * rough + 2.0**63)


def _wrapped_result(product: Product) -> Array:
    alpha, beta = (np.uint64(int(x.real) % 2**64) for x in (product.alpha, product.beta))
    sums = _wrapped_sums(product.a, product.b).astype(np.uint64)
    return np.asarray(alpha * sums + beta * product.c.astype(np.uint64)).astype(np.int64)


def _finite(x: Array) -> Array:
    return x if (is_finite := np.isfinite(x)).all() else np.where(is_finite, x, 0)


def _forced_specials(product: Product) -> Array:
    """NaN or an infinity wherever the inputs lead to it in any order, and finite elsewhere."""
    inputs = product.a, product.b, product.c, product.alpha + 0.0, product.beta + 0.0
    wide = (widened(np.asarray(x)) for x in inputs)
    a, b, c, alpha, beta = (np.where(np.isfinite(x), np.sign(x), x) for x in wide)
    return np.asarray(alpha * (a @ b) + beta * c)


class _Sums(NamedTuple):
    """Of the finite terms of a @ b, except for `value`."""

    value: Array
    total: Array  # of the terms' magnitudes
    peak: Array  # no sum of some of the terms is larger


def _sums(a: Array, b: Array, formats: list[Format]) -> _Sums:
    value = np.asarray(a @ b)
    x, y = _finite(a), _finite(b)
    net = abs(value if x is a and y is b else x @ y)
    x, y = abs(x), abs(y)
    total = x @ y
    # Tensor cores align to a term's exponent, which overstates a term with a subnormal factor.
    lifted_x, lifted_y = formats[0].lift(x), formats[1].lift(y)
    lifted = lifted_x @ lifted_y if (lifted_x != x).any() or (lifted_y != y).any() else total
    return _Sums(value, lifted, lifted - (total - net) / 2)


def _float_result(product: Product, result: Format) -> tuple[Array, Array]:
    a, b = product.a, product.b
    if is_integer(product.sum_type):
        exact, doubt = _integer_sums(a, b)
        working = FLOAT64 if result == FLOAT64 else FLOAT32
        value, bound = _finished(product, _Sums(exact, abs(exact), abs(exact)), 1, working)
        return value, bound + abs(product.alpha) * doubt

    formats = [operand_format(x.dtype, product.precision) for x in (a, b)]
    outcomes = (
        _finished(product, _sums(x, y, formats), a.shape[-1], format_of(product.sum_type))
        for x, y in paired_readings(a, b, product.precision)
    )
    value, bound = next(outcomes)
    for other, other_bound in outcomes:
        distance = np.where(other == value, 0, abs(other - value))
        bound = np.maximum(bound, np.where(np.isnan(distance), np.inf, distance + other_bound))
    if product.precision == "fp16x3" and any(is_rounded(x.dtype, "fp16x3") for x in (a, b)):
        bound = bound + abs(product.alpha) * _lost_in_two_float16_terms(a, b)
    return value, bound


def _lost_in_two_float16_terms(a: Array, b: Array) -> Array:
    """A factor keeps 22 digits, down to 2**-39 of its line's largest. One pair is dropped."""
    x, y = (abs(_finite(widened(each))) for each in (a, b))
    of_rows = x.max(-1, keepdims=True, initial=0)
    of_columns = y.max(-min(y.ndim, 2), keepdims=True, initial=0)
    return np.asarray(2.0**-20 * (x @ y) + 2.0**-37 * a.shape[-1] * (of_rows @ of_columns))


def _finished(product: Product, sums: _Sums, k: int, working: Format) -> tuple[Array, Array]:
    """Apply alpha, beta and c, and bound the error of doing all of it in `working`."""
    c = widened(product.c)
    value = np.asarray(product.alpha * sums.value + product.beta * c)

    alpha, beta, c = (
        working.lift(abs(_finite(widened(np.asarray(x)))))
        for x in (product.alpha + 0.0, product.beta + 0.0, c)
    )
    peak, total = alpha * sums.peak + beta * c, alpha * sums.total + beta * c
    # Each part of a complex sum has twice the terms, and the two parts' errors are at right angles.
    parts = 2 if product.is_complex else 1
    unit = working.unit + FLOAT64.unit  # the reference errs too
    growth = np.exp(parts * (k + 2 * _TERM_ROUNDINGS) * unit / 2)
    flushed = working.smallest_normal * (working.unit if working == FLOAT16 else 1)
    underflow = (2 * k + _TERM_ROUNDINGS) * flushed * np.maximum(alpha, 1)
    bound = parts**1.5 * growth * (k * unit * peak + _TERM_ROUNDINGS * unit * total + underflow)
    if _suits_float8_cores(product):
        run = min(k, _FLOAT8_RUN)
        bound = bound + (run + math.ceil(run / _FLOAT8_GROUP)) * _FLOAT8_UNIT * alpha * sums.total

    largest = np.maximum(np.maximum(peak, sums.peak) * growth, np.maximum(c, max(alpha, beta)))
    if any(0 < abs(x) < working.smallest_normal for x in (product.alpha, product.beta)):
        bound = np.where(np.isinf(value), np.inf, bound)  # it may become 0, and 0 * inf is NaN
    return value, np.where(largest <= working.largest, bound, np.inf)


def _suits_float8_cores(product: Product) -> bool:
    types = product.a.dtype, product.b.dtype
    fits = all(dtype.itemsize == 1 and dtype.kind not in "iu" for dtype in types)
    return fits and not product.has_integer_operands

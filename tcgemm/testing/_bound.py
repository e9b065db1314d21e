"""A product's reference value and worst-case error, as docs/guide/verification.md derives it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tcgemm._accelerate import numpys_own_loops
from tcgemm._formats import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    Format,
    format_of,
    is_integer,
    is_rounded,
    paired_readings,
    widened,
)
from tcgemm._namespaces import as_array, astype, beside, matmul, namespace_of, sign, to_host
from tcgemm.testing._product import FLOAT8_GROUP, FLOAT8_RUN, FLOAT8_UNIT, Product

_TERM_ROUNDINGS = 4  # units that a term can lose before it is added to anything


class Expectation(NamedTuple):
    """Arrays of the result's shape, where the operands live."""

    value: Any
    bound: Any  # infinite where the sum may overflow; it disregards terms that are not finite
    may_overflow: Any  # whether the value may be past the range of the result's type
    # The rest is None where the additions are exact.
    rest: Any = None  # of the bound, beside the additions' errors
    usual: Any = None  # about what those come to, on most data
    gain: Any = 1.0  # by which they grow on their way to the result


@numpys_own_loops()
@np.errstate(all="ignore")
def expect(product: Product, result_types: list[np.dtype[Any]]) -> Expectation:
    """What the product should be, once converted to each of `result_types` in turn."""
    xp = namespace_of(product.a)
    if is_integer(result_types[0]):
        value = _wrapped_result(product)
        for dtype in result_types:
            value = astype(value, dtype)
        never = xp.zeros_like(value, dtype=bool)
        return Expectation(value, widened(never), never)

    value, bound, rest, usual = _float_result(product, format_of(result_types[0]))
    if not _is_finite(value):
        # An overflow in the reference depends on its order of summation, so it binds nobody.
        forced = _forced_specials(product)
        value = xp.where(xp.isfinite(forced), finite(value), forced)
    size = abs(finite(value))
    may_overflow = size < 0
    first = format_of(result_types[0])
    # Some of cuBLAS's kernels store the product in a narrow result's type before they add c.
    if product.beta and rest is not None and first.unit > format_of(product.sum_type).unit:
        before_c = abs(finite(value - (product.beta + 0.0) * widened(product.c)))
        bound, rest = (with_rounding(error, before_c, first) for error in (bound, rest))
    for format_ in dict.fromkeys(map(format_of, result_types)):
        may_overflow = may_overflow | (size + bound > format_.largest)
        bound = with_rounding(bound, size, format_)
        rest = None if rest is None else with_rounding(rest, size, format_)
    return Expectation(value, as_array(bound), may_overflow, rest, usual())


def with_rounding(error: Any, size: Any, format_: Format) -> Any:
    return error + format_.unit / 2 * (size + error + 2 * format_.smallest_normal)


def _largest_sum(a: Any, b: Any) -> int:
    if 0 in (*a.shape, *b.shape):
        return 0
    return math.prod(max(int(x.max()), -int(x.min())) for x in (a, b)) * int(a.shape[-1])


def _wrapped_sums(a: Any, b: Any) -> Any:
    """a @ b modulo 2**64."""
    if _largest_sum(a, b) <= 2**53:  # float64 is far faster, and PyTorch has no int64 on a GPU
        return astype(matmul(widened(a), widened(b)), np.int64)
    return beside(a, np.asarray(to_host(a).astype(np.int64) @ to_host(b).astype(np.int64)))


def _integer_sums(a: Any, b: Any) -> tuple[Any, Any]:
    """a @ b in float64, and what an estimate of a sum that passes 64 bits may add to its error."""
    if _largest_sum(a, b) < 2**63:
        return widened(_wrapped_sums(a, b)), 0
    x, y = to_host(a), to_host(b)
    exact = np.asarray(x.astype(object) @ y.astype(object)).astype(np.float64)
    rough = (x.shape[-1] + _TERM_ROUNDINGS) * FLOAT64.unit * (abs(widened(x)) @ abs(widened(y)))
    return beside(a, exact), beside(a, np.where(rough < 2.0**62, 0, 2 * rough + 2.0**63))


def _wrapped_result(product: Product) -> Any:
    alpha, beta = ((int(x.real) + 2**63) % 2**64 - 2**63 for x in (product.alpha, product.beta))
    result = alpha * _wrapped_sums(product.a, product.b) + beta * astype(product.c, np.int64)
    return as_array(result)


def _is_finite(x: Any) -> bool:
    """All of it. Its sum mostly tells, in one pass."""
    xp = namespace_of(x)
    return bool(xp.isfinite(x.sum()) or xp.isfinite(x).all())


def finite(x: Any) -> Any:
    xp = namespace_of(x)
    return x if _is_finite(x) else xp.where(xp.isfinite(x), x, 0)


def _forced_specials(product: Product) -> Any:
    """NaN or an infinity wherever the inputs lead to it in any order, and finite elsewhere."""

    def signs(x: Any) -> Any:
        xp = namespace_of(x)
        return xp.where(xp.isfinite(x), sign(x), x)

    a, b, c = (signs(widened(x)) for x in (product.a, product.b, product.c))
    alpha, beta = (signs(np.asarray(x + 0.0)).item() for x in (product.alpha, product.beta))
    return alpha * matmul(a, b) + beta * c


class _Sums(NamedTuple):
    """Of the finite terms of a @ b, except for `value`."""

    value: Any
    net: Any  # its magnitude
    total: Any  # of the terms' magnitudes
    peak: Any  # no sum of some of the terms is larger


def _sums(a: Any, b: Any, formats: list[Format]) -> _Sums:
    value = matmul(a, b)
    x, y = finite(a), finite(b)
    net = abs(value if x is a and y is b else matmul(x, y))
    x, y = abs(x), abs(y)
    total = x @ y
    if not (formats[0].has_subnormals(x) or formats[1].has_subnormals(y)):
        return _Sums(value, net, total, (total + net) / 2)
    # Tensor cores align to a term's exponent, which overstates a term with a subnormal factor.
    lifted = formats[0].lift(x) @ formats[1].lift(y)
    return _Sums(value, net, lifted, lifted - (total - net) / 2)


class _Outcome(NamedTuple):
    value: Any
    bound: Any
    rest: Any
    usual: Callable[[], Any]  # which only one reading needs


def _float_result(product: Product, result: Format) -> _Outcome:
    a, b, xp = product.a, product.b, namespace_of(product.a)
    if is_integer(product.sum_type):
        exact, doubt = _integer_sums(a, b)
        working = FLOAT64 if result == FLOAT64 else FLOAT32
        value, bound, *_ = _finished(product, _Sums(exact, *[abs(exact)] * 3), 1, working)
        return _Outcome(value, bound + abs(product.alpha + 0.0) * doubt, None, lambda: None)

    formats, working = product.operand_formats, format_of(product.sum_type)
    outcomes = (
        _finished(product, _sums(x, y, formats), product.k, working)
        for x, y in paired_readings(a, b, product.precision)
    )
    value, bound, rest, usual = next(outcomes)
    for other in outcomes:
        if not _is_finite(distance := abs(other.value - value)):
            distance = xp.where(other.value == value, 0, distance)
            distance = xp.where(xp.isnan(distance), math.inf, distance)
        bound = xp.maximum(bound, distance + other.bound)
        rest = xp.maximum(rest, distance + other.rest)
    is_split = any(is_rounded(dtype, "fp16x3") for dtype in product.operand_types)
    if product.precision == "fp16x3" and is_split and product.k:
        lost = abs(product.alpha + 0.0) * _lost_in_two_float16_terms(a, b)
        bound, rest = bound + lost, rest + lost
    return _Outcome(value, bound, rest if product.k else None, usual)


def _lost_in_two_float16_terms(a: Any, b: Any) -> Any:
    """A factor keeps 22 digits, down to 2**-39 of its line's largest. One pair is dropped."""
    xp = namespace_of(a)
    x, y = (abs(finite(widened(each))) for each in (a, b))
    of_rows, of_columns = xp.amax(x, -1, keepdims=True), xp.amax(y, -min(y.ndim, 2), keepdims=True)
    return 2.0**-20 * (x @ y) + 2.0**-37 * a.shape[-1] * (of_rows @ of_columns)


def _combined(alpha: Any, x: Any, beta: Any, y: Any) -> Any:
    """alpha * x + beta * y. Most calls have neither, and each pass over a large result shows."""
    scaled = x if alpha == 1 else alpha * x
    return scaled if beta == 0 else scaled + beta * y


def _finished(product: Product, sums: _Sums, k: int, working: Format) -> _Outcome:
    """Apply alpha, beta and c, and bound the error of doing all of it in `working`."""
    xp, c = namespace_of(product.c), widened(product.c)
    value = as_array(_combined(product.alpha + 0.0, sums.value, product.beta + 0.0, c))

    scalars = (np.asarray(x + 0.0) for x in (product.alpha, product.beta))
    alpha, beta = (float(working.lift(abs(finite(x)))) for x in scalars)
    c = working.lift(abs(finite(c)))
    peak, total = (_combined(alpha, x, beta, c) for x in (sums.peak, sums.total))
    # Each part of a complex sum has twice the terms, and the two parts' errors are at right angles.
    parts = 2 if product.is_complex else 1
    unit = working.unit + FLOAT64.unit  # the reference errs too
    growth = float(np.exp(parts * (k + 2 * _TERM_ROUNDINGS) * unit / 2))
    flushed = working.smallest_normal * (working.unit if working == FLOAT16 else 1)
    underflow = (2 * k + _TERM_ROUNDINGS) * flushed * max(alpha, 1)
    rest = parts**1.5 * _TERM_ROUNDINGS * unit * total + parts**1.5 * underflow
    bound = growth * (parts**1.5 * k * unit * peak + rest)
    of_float8 = FLOAT8_UNIT * alpha * sums.total if product.suits_float8_cores else 0
    if product.suits_float8_cores:
        run = min(k, FLOAT8_RUN)
        bound = bound + (run + math.ceil(run / FLOAT8_GROUP)) * of_float8

    def usual() -> Any:
        walk = sums.net + sums.total / math.sqrt(k or 1)
        return k * unit / 8 * _combined(alpha, walk, beta, c) + of_float8

    largest = peak if peak is sums.peak else xp.maximum(peak, sums.peak)
    fits = (largest <= working.largest / growth) & (c.clip(max(alpha, beta)) <= working.largest)
    if any(0 < abs(x) < working.smallest_normal for x in (product.alpha, product.beta)):
        bound = xp.where(xp.isinf(value), math.inf, bound)  # it may become 0, and 0 * inf is NaN
    return _Outcome(value, xp.where(fits, bound, math.inf), rest, usual)

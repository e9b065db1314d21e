"""How far a sound sum of an element's own terms may be off, by the model in the verification guide.

A worst case must allow for any order. Real kernels keep to a few, in which the partial sums of most
data stay small.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tcgemm._formats import FLOAT16, Array, format_of, power_of_two_below
from tcgemm.testing._product import FLOAT8_GROUP, FLOAT8_RUN, FLOAT8_UNIT, Product, Sample

_SEGMENTS = 16  # of K, whose errors may not cancel each other
_MARGIN = 2  # on the errors of one simulated sum, since another's differ by chance
_CHANCE = 1.5  # units times the partial sums' norm, which is about seven standard deviations


def _in_runs(terms: Array, length: int) -> Array:
    padded = np.pad(terms, [(0, 0), (0, -terms.shape[1] % length)])
    return padded.reshape(len(terms), -1, length)


def _in_lanes(terms: Array, count: int) -> Array:
    """As an unrolled loop, a vector or a warp deals them."""
    return _in_runs(terms, count).swapaxes(1, 2)


class _Order(NamedTuple):
    deal: Callable[[Array], Array]  # from (elements, K) to (elements, accumulators, their terms)
    starts_from_c: bool = False  # so alpha applies to each term


# Blocks of K and trees have smaller partial sums than one of these, and need no row.
_ORDERS = (
    _Order(lambda terms: terms[:, None]),
    _Order(lambda terms: terms[:, None, ::-1]),
    _Order(lambda terms: terms[:, None], starts_from_c=True),
    *(_Order(functools.partial(_in_lanes, count=count)) for count in (3, 4, 32, 256)),
)


def allowances(product: Product, sample: Sample, errors: Array) -> Array:
    """For each element, the most that the additions lose in a sound order, with alpha applied.

    It tries no more orders for an element once one accounts for its error.
    """
    allowed = np.zeros(len(errors))
    for order in _ORDERS:
        if (left := np.flatnonzero(errors > allowed)).size:
            losses = _losses(product, Sample(*(x[left] for x in sample)), order)
            allowed[left] = np.maximum(allowed[left], losses)
    return allowed


def _parts(x: Array) -> tuple[Array, ...]:
    return (x.real, x.imag) if np.iscomplexobj(x) else (x,)


def _losses(product: Product, sample: Sample, order: _Order) -> Array:
    dtype, total = np.finfo(product.sum_type).dtype, np.zeros(len(sample.c))
    # Turing adds four 16-bit terms at a time, and every tensor core at least eight of tf32.
    is_narrow = all(each.unit >= FLOAT16.unit for each in product.operand_formats)
    group = 16 if dtype == np.float16 else 4 if is_narrow else 8
    as_real: Any = abs if product.is_complex else np.real
    alpha, start = as_real(product.alpha + 0.0), as_real((product.beta + 0.0) * sample.c)
    for x, y in itertools.product(_parts(sample.rows), _parts(sample.columns)):
        terms = x * y
        if order.starts_from_c:
            total += _of_additions(order.deal(np.c_[start, alpha * terms]), dtype, group)
        else:
            total += abs(alpha) * _of_additions(order.deal(terms), dtype, group)
        if product.suits_float8_cores:
            of_a, of_b = product.operand_formats
            total += abs(alpha) * _of_float8_cores(terms, of_a.lift(abs(x)) * of_b.lift(abs(y)))
    # The parts of a complex product may share an accumulator, which doubles its additions.
    return total * (1 + product.is_complex)


def _drift(errors: Array) -> Array:
    """Errors that point one way add up, and others mostly cancel."""
    in_a_row = errors.reshape(len(errors), -1)
    starts = np.unique(np.linspace(0, in_a_row.shape[1], _SEGMENTS, endpoint=False, dtype=int))
    return np.asarray(abs(np.add.reduceat(in_a_row, starts, 1, np.float64)).sum(1))


def _chopped_off(terms: Array, grid: Array) -> Array:
    return np.asarray(terms - np.trunc(terms / grid) * grid)


def _of_additions(terms: Array, dtype: np.dtype[Any], group: int) -> Array:
    format_, rounded = format_of(dtype), terms.astype(dtype)
    sums = np.cumsum(rounded, -1)
    # Each addition's own error, exactly, by Knuth's two-sum.
    before, after, added = sums[..., :-1], sums[..., 1:], rounded[..., 1:]
    taken = after - before
    drift = _drift(np.pad((before - (after - taken)) + (added - taken), [(0, 0), (0, 0), (1, 0)]))

    # A sum in float16 stops growing long before the true one does, which another kernel's follows.
    sizes = abs(np.cumsum(terms, -1))
    if dtype == np.float32:  # tensor cores keep at least one bit of a term below the sum's last
        grid = power_of_two_below(sizes.clip(format_.smallest_normal)) * (format_.unit / 2)
        drift = np.maximum(drift, _drift(_chopped_off(terms, grid)))
    largest = sizes.max((1, 2), initial=format_.smallest_normal)
    norm = largest * np.sqrt(np.square(sizes / largest[:, None, None]).sum((1, 2)))
    return np.asarray(_MARGIN * drift + format_.unit * (sizes.sum((1, 2)) / group + _CHANCE * norm))


def _of_float8_cores(terms: Array, sizes: Array) -> Array:
    """`sizes` are the terms' magnitudes, as their factors' exponents overstate them."""
    runs = _in_runs(terms, FLOAT8_RUN)
    by_group = len(terms), -1, FLOAT8_GROUP
    largest = np.maximum(abs(np.cumsum(runs, -1)), _in_runs(sizes, FLOAT8_RUN)).reshape(by_group)
    grid = power_of_two_below(largest.max(-1, keepdims=True, initial=2.0**-126)) * FLOAT8_UNIT
    drift = _drift(_chopped_off(runs.reshape(by_group), grid))
    chance = _CHANCE * np.sqrt(FLOAT8_GROUP * np.square(grid).sum((1, 2)))
    return np.asarray(_MARGIN * drift + 2 * grid.sum((1, 2)) + chance)

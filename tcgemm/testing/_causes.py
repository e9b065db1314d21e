"""Names the fault that would give a wrong result's values, from a sample of them."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tcgemm._formats import FLOAT32, PRECISIONS, Array, format_of, is_rounded, readings, widened
from tcgemm.testing._product import Product, Sample

_ODDS = 1000  # against a fit by chance
_SOUND_ERRORS_IN_SLACK = 8  # so a nearer fit is luck
_BLOCKS = (8, 16, 32, 64, 128, 256)  # of K, as kernels step through it
_NARROW_SUMS = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
_MOST_STEPS = 1 << 13  # that are simulated one at a time

Finish = Callable[[Array], Array]  # from sums of shape (elements, guesses) to the results


class Epilogue(NamedTuple):
    """Both take the elements' flat positions."""

    right: Callable[[Array], Finish]
    faulty: Callable[[Array], dict[str, Finish]]  # by the fault's description


class _Fit(NamedTuple):
    share: float  # of the elements, on which a guess must be
    nearer: float  # so many times nearer than the right value


_MOSTLY = _Fit(0.8, 2)
_HALF_BUT_CLOSELY = _Fit(0.5, 8)  # where one rounding that goes the other way changes all the rest


class _Guesses(NamedTuple):
    sums: Array  # (elements, guesses)
    description: str | Callable[[int], str]  # of them all, or of each
    fit: _Fit = _MOSTLY


def _one(sums: Array, description: str) -> _Guesses:
    return _Guesses(sums[:, None], description)


def likely_cause(
    product: Product, epilogue: Epilogue, positions: Array, actual: Array, allowed: Array
) -> str | None:
    sample, finish = product.sample(positions), epilogue.right(positions)
    terms = sample.rows * sample.columns
    sums = terms.sum(1, keepdims=True)
    # A faulty sum has rounding errors of its own, and so has a result of another size.
    slack = np.maximum(allowed, 1e-12 * abs(actual) + 1e-300)
    errors = abs(actual - finish(sums)[:, 0])

    def best_fit(results: Array, fit: _Fit) -> int | None:
        misses, window = abs(results - actual[:, None]), np.minimum(slack, errors / fit.nearer)
        best = int(np.argmin(np.fmin(misses / window[:, None], 4).sum(0)))
        fits = misses[:, best] <= window
        odds = errors / np.maximum(misses[:, best], slack / _SOUND_ERRORS_IN_SLACK)
        is_telling = np.log(odds[fits]).sum() > np.log(_ODDS * results.shape[1])
        return best if fits.mean() >= fit.share and is_telling else None

    for description, faulty in epilogue.faulty(positions).items():
        if best_fit(faulty(sums), _MOSTLY) is not None:
            return description
    for guessed, describe, fit in itertools.chain(
        _of_terms(terms),
        _of_layouts(product, positions, sample),
        _of_rounded_operands(product, sample),
        _of_narrow_sums(product, terms),
    ):
        if (best := best_fit(finish(guessed), fit)) is not None:
            return describe if isinstance(describe, str) else describe(best)
    return None


def _of_terms(terms: Array) -> Iterator[_Guesses]:
    k, sums = terms.shape[1], terms.sum(1, keepdims=True)
    if k == 0:
        return
    yield _one(0 * sums[:, 0], "no term is summed")
    yield _one(2 * sums[:, 0], "every term is counted twice")

    def of_an_end(end: str, fault: str, index: int) -> str:
        return f"the {end} {index + 1:,} of K's {k:,} terms {'are' if index else 'is'} {fault}"

    def of_a_block(length: int, fault: str, index: int) -> str:
        first, last = index * length, min((index + 1) * length, k) - 1
        if last == k - 1:
            return of_an_end("last", fault, last - first)
        which = f"term {first:,}" if first == last else f"terms {first:,} to {last:,}"
        return f"{which} of K's {k:,} {'is' if first == last else 'are'} {fault}"

    for factor, fault in (-1, "missing"), (1, "counted twice"):
        for end, ordered in ("last", terms[:, ::-1]), ("first", terms):
            describe = functools.partial(of_an_end, end, fault)
            yield _Guesses(sums + factor * np.cumsum(ordered, 1), describe)
        for length in 1, *_BLOCKS:
            blocks = np.add.reduceat(terms, np.arange(0, k, length), 1)
            yield _Guesses(sums + factor * blocks, functools.partial(of_a_block, length, fault))


def _of_layouts(product: Product, positions: Array, sample: Sample) -> Iterator[_Guesses]:
    def sums_with(**operands: Any) -> Array:
        rows, columns, _ = dataclasses.replace(product, **operands).sample(positions)
        return np.asarray((rows * columns).sum(1))

    for name, x in ("b", product.b), ("a", product.a):
        if x.ndim > 1:  # its memory, read in the other order
            *batch, rows, columns = x.shape
            misread = x.reshape(*batch, columns, rows).swapaxes(-1, -2)
            yield _one(sums_with(**{name: misread}), f"as if {name} were transposed")
    a, b = product.matrices
    if min(product.a.ndim, product.b.ndim) > 1 and a.shape[-2] == b.shape[-1]:
        swapped = sums_with(a=b.swapaxes(-1, -2), b=a.swapaxes(-1, -2))
        yield _one(swapped, "as if the result were transposed")
    if product.is_complex:
        yield _one((sample.rows.conj() * sample.columns).sum(1), "as if a were conjugated")
        yield _one((sample.rows * sample.columns.conj()).sum(1), "as if b were conjugated")


def _of_rounded_operands(product: Product, sample: Sample) -> Iterator[_Guesses]:
    """float16 and tf32 differ only in range, and tf32 is the one that comes unasked."""
    if product.is_complex or not any(is_rounded(x, "tf32") for x in product.operand_types):
        return
    lines = sample.rows, sample.columns
    if product.sum_type == np.float64:
        rows, columns = map(FLOAT32.round, lines)
        yield _one((rows * columns).sum(1), "as if rounded to float32")
    for precision in "tf32", "bf16":
        if PRECISIONS[precision].unit > max(each.unit for each in product.operand_formats):
            rows, columns = (readings(x, precision) for x in lines)
            sums = [(rows[habit] * columns[habit]).sum(1) for habit in rows.keys() & columns.keys()]
            description = f'as if rounded to {precision}; if so meant, pass precision="{precision}"'
            yield _Guesses(np.stack(sums, 1), description)


def _of_narrow_sums(product: Product, terms: Array) -> Iterator[_Guesses]:
    k = terms.shape[1]
    if product.is_complex or product.has_integer_operands or k == 0:
        return
    for dtype in _NARROW_SUMS:
        if format_of(dtype).unit <= format_of(product.sum_type).unit:
            continue
        for length in (1 << power for power in range((k - 1).bit_length(), -1, -1)):
            blocks = np.add.reduceat(terms, np.arange(0, k, length), 1)
            rounded = blocks.astype(dtype)
            sums = [widened(np.cumsum(rounded, 1)[:, -1]), widened(rounded).sum(1)]
            if blocks.shape[1] <= _MOST_STEPS:  # as a tensor core does, with one rounding a step
                running = np.zeros(len(terms))
                for block in blocks.T:
                    running = widened((running + block).astype(dtype))
                sums.append(running)
            verb = "summed in" if length < k else "rounded to"
            yield _Guesses(np.stack(sums, 1), f"as if {verb} {dtype}", _HALF_BUT_CLOSELY)

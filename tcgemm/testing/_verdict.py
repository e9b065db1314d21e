"""Compares a result with what is expected of it, and says what is wrong."""

import math
from typing import Any, NamedTuple

import numpy as np

from tcgemm._formats import Array, format_of, is_integer, widened
from tcgemm._namespaces import as_array, dtype_of, is_torch, namespace_of, to_host
from tcgemm.testing import _sound
from tcgemm.testing._bound import Expectation
from tcgemm.testing._causes import Epilogue, likely_cause
from tcgemm.testing._mismatch import describe_mismatch
from tcgemm.testing._product import Product, picked_flat

CAUSE = "likely cause: "

_SUSPECTS = 24  # rows, and as many columns
_SAMPLED_TERMS = 1 << 21  # at most, unless one element has more

# By the result's type: what PyTorch may do on a GPU, in torch.backends.cuda.matmul.
_LOWERING_SETTINGS = {
    "float16": ("allow_fp16_reduced_precision_reduction", "allow_fp16_accumulation"),
    "bfloat16": ("allow_bf16_reduced_precision_reduction",),
}


class Check(NamedTuple):
    actual: Any  # where the product's operands are
    product: Product
    expected: Expectation
    types: list[np.dtype[Any]]  # that the result passes through
    epilogue: Epilogue


@np.errstate(all="ignore")
def complaint_about(check: Check, worst_case: bool) -> str | None:
    actual, product, expected = check.actual, check.product, check.expected
    if tuple(actual.shape) != tuple(expected.value.shape):
        return f"actual is {tuple(actual.shape)}, but the product is {tuple(expected.value.shape)}"
    wrong, allowed = ~_is_within_bound(actual, expected, check.types), expected.bound
    if not worst_case and expected.rest is not None and math.prod(actual.shape):
        wrong, allowed = _with_unsound_elements(check, wrong)
    if not wrong.any():
        return None

    wrong, got, value, allowed = map(to_host, (wrong, actual, expected.value, allowed))
    lost_axes = tuple(axis for axis, x in ((-2, product.a), (-1, product.b)) if x.ndim == 1)
    lines = [describe_mismatch(got, value, allowed, wrong, lost_axes)]
    positions = np.flatnonzero(wrong & np.isfinite(widened(got)) & np.isfinite(widened(value)))
    positions = np.random.default_rng(0).permutation(positions)[: _most_elements(product)]
    sampled = (picked_flat(x, wrong.shape, positions) for x in (got, allowed))
    if positions.size and (cause := likely_cause(product, check.epilogue, positions, *sampled)):
        lines.append(CAUSE + cause)
    return "\n".join(lines)


def _most_elements(product: Product) -> int:
    return min(max(_SAMPLED_TERMS // max(product.k, 1), 2), 2 * _SUSPECTS)


def note_on_settings(actual: Any, check: Check) -> str:
    """For the message about a result that PyTorch or CuPy itself may have computed."""
    xp, name = namespace_of(actual), check.types[0].name
    if xp is np or name not in _LOWERING_SETTINGS or check.product.accumulate:
        return ""
    if not is_torch(xp):
        return f"\nCuPy's own product lets cuBLAS add the slices of a split K in {name}"
    settings = xp.backends.cuda.matmul
    on = [each for each in _LOWERING_SETTINGS[name] if getattr(settings, each, False)]
    return "".join(
        f"\ntorch.backends.cuda.matmul.{each} is on, which lets PyTorch sum in {name} on a GPU"
        for each in on
    )


def _with_unsound_elements(check: Check, wrong: Any) -> tuple[Any, Any]:
    """Adds those that are off by more than a sound sum of their terms would be.

    Only the suspects are judged. If anything is wrong, they also set the scale for all the others.
    """
    product, expected, xp = check.product, check.expected, namespace_of(check.actual)
    shape, usual = tuple(wrong.shape), expected.usual
    excess = (abs(widened(check.actual) - expected.value) - expected.rest) / expected.gain
    is_judged = xp.isfinite(excess) & xp.isfinite(expected.bound) & ~expected.may_overflow
    ratios = xp.where(is_judged & (excess > 0), excess / usual, 0)
    positions = _suspects(ratios.reshape(-1, *product.shape_as_matrices[-2:]), product)
    if not positions.size:
        return wrong, expected.bound

    errors, of_suspects = (picked_flat(x, shape, positions) for x in (excess, usual))
    allowed = _sound.allowances(product, product.sample(positions), errors)
    if not (is_unsound := errors > allowed).any():
        return wrong, expected.bound
    # The largest that still shows the worst suspect, so that few sound elements seem wrong.
    scales, worst = allowed / of_suspects, (errors / of_suspects)[is_unsound].max()
    scale = float(scales[scales < worst].max(initial=0))
    tighter = xp.minimum(expected.rest + expected.gain * scale * usual, expected.bound)
    return wrong | (ratios > scale), xp.where(is_judged, tighter, expected.bound)


def _suspects(ratios: Any, product: Product) -> Array:
    """The worst element of each of the worst rows and columns, as flat positions."""
    xp, found = namespace_of(ratios), []
    for axis in 2, 1:
        worst, at = (to_host(f(ratios, axis)).ravel() for f in (xp.amax, xp.argmax))
        lines = np.argsort(-worst)[: _most_elements(product) // 2]
        lines = lines[worst[lines] > 0]
        matrix, line = np.divmod(lines, ratios.shape[3 - axis])
        index = (matrix, line, at[lines]) if axis == 2 else (matrix, at[lines], line)
        found.append(np.ravel_multi_index(index, tuple(ratios.shape)))
    return np.unique(np.concatenate(found))


def _is_within_bound(actual: Any, expected: Expectation, types: list[np.dtype[Any]]) -> Any:
    xp, (value, bound, may_overflow, *_) = namespace_of(actual), expected
    if is_integer(types[0]):
        return as_array(actual == value)
    actual = widened(actual)
    is_close = as_array(abs(actual - value) <= bound)
    if is_close.all() and xp.isfinite(value).all():
        return is_close
    if dtype_of(actual).kind == "c":  # libraries differ on which part is infinite and which NaN
        is_special = ~xp.isfinite(actual) & (may_overflow | ~xp.isfinite(value))
        return as_array(is_special | (xp.isfinite(value) & (is_close | xp.isinf(bound))))

    # A type with no infinity overflows to NaN, and float8 conversions may saturate instead.
    narrowest = min(types, key=lambda dtype: format_of(dtype).largest)
    signs = xp.copysign(xp.ones_like(value), xp.where(bound > abs(value), actual, value))
    has_infinity = np.isinf(widened(np.array(np.inf).astype(narrowest)))
    is_overflow = actual == signs * math.inf if has_infinity else xp.isnan(actual)
    if narrowest.itemsize == 1:
        is_overflow = is_overflow | (actual == signs * format_of(narrowest).largest)
    of_infinity = is_overflow | (xp.isinf(bound) & xp.isnan(actual))
    of_finite = xp.isinf(bound) | is_close | (may_overflow & is_overflow)
    of_number = xp.where(xp.isinf(value), of_infinity, of_finite)
    return xp.where(xp.isnan(value), xp.isnan(actual), of_number)

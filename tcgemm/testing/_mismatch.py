"""Says how many elements of a result are off, which is the worst, and what pattern they form."""

import numpy as np

from tcgemm._formats import Array, is_integer, widened

Axes = tuple[int, ...]

_MOST_LISTED = 4


def describe_mismatch(
    actual: Array, expected: Array, bound: Array | float, wrong: Array, lost_axes: Axes = ()
) -> str:
    """`lost_axes` are those that the result lacks because an operand was a vector."""
    where = np.flatnonzero(wrong)
    got, wanted, allowed = (
        np.broadcast_to(x, wrong.shape)[wrong] for x in (actual, expected, bound)
    )
    with np.errstate(all="ignore"):
        if is_integer(got.dtype):  # float64 would lose a small difference between large integers
            larger, smaller = np.maximum(got, wanted), np.minimum(got, wanted)
            errors = larger.astype(np.uint64) - smaller.astype(np.uint64)
        else:
            errors = abs(widened(got) - wanted)
        worst = np.argmax(errors / allowed if allowed.all() else errors)  # a NaN comes first
    index = list(map(int, np.unravel_index(where[worst], wrong.shape)))
    # A float64 reference's last digits depend on the BLAS, and say nothing about a narrow result.
    is_narrow = wanted.dtype == np.float64 and got.itemsize < 8
    reference = float(f"{wanted[worst]:.9g}") if is_narrow else wanted[worst]
    nans = np.count_nonzero(np.isnan(widened(got)))
    return (
        f"{len(where):,} of {wrong.size:,} elements {'is' if len(where) == 1 else 'are'} off"
        f"{f' ({nans:,} NaN)' if nans else ''}: {_pattern(np.expand_dims(wrong, lost_axes))}\n"
        f"worst at {index}: got {got[worst]!s}, expected {reference!s}, "
        f"off by {errors[worst]:.3g} where {allowed[worst]:.3g} is allowed"
    )


def _pattern(wrong: Array) -> str:
    batch = wrong.shape[:-2]
    struck = np.argwhere(wrong.any((-2, -1)))
    within = _pattern_in_matrix(np.asarray(wrong.any(tuple(range(len(batch))))))
    if (count := wrong[..., 0, 0].size) == 1:
        return within
    if len(struck) == 1:
        return f"one matrix of the batch, {struck[0].tolist()}: {within}"
    if len(struck) == count:
        # Many matrices' stray elements add up to a pattern that none of them has.
        is_sparse = within == "everywhere" and wrong.mean() < 0.1
        return f"{'scattered' if is_sparse else within}, in every matrix of the batch"
    return f"{len(struck)} of {count} matrices, the first at {struck[0].tolist()}: {within}"


def _pattern_in_matrix(wrong: Array) -> str:
    """A fault often stays within the bound for some elements, so a region need not be full."""
    if wrong.all():
        return "everywhere"
    if wrong.sum() == 1:
        return "one element"
    if edges := _edges(wrong):
        return edges
    rows, columns = np.flatnonzero(wrong.any(1)), np.flatnonzero(wrong.any(0))
    names = _lines(rows, wrong.shape[0], "row"), _lines(columns, wrong.shape[1], "column")
    density = wrong.sum() / (len(rows) * len(columns))
    is_diagonal_like = wrong.sum() <= max(len(rows), len(columns)) and density < 1
    if None in names or density < 0.1 or (all(names) and is_diagonal_like):
        return "scattered"
    if all(names):
        kind = "one tile, " if _is_band(rows) and _is_band(columns) else ""
        return f"{kind}{names[0]} and {names[1]}"
    return names[0] or names[1] or "everywhere"


def _edges(wrong: Array) -> str | None:
    """Both ragged edges at once, which no set of rows or of columns describes."""
    m, n = wrong.shape
    rows = np.flatnonzero(wrong[:, : n // 2].any(1))
    columns = np.flatnonzero(wrong[: m // 2].any(0))
    if not (len(rows) and len(columns)) or rows[0] < m / 2 or columns[0] < n / 2:
        return None
    top, left = rows[0], columns[0]
    if wrong[:top, :left].any() or min(wrong[top:].mean(), wrong[:, left:].mean()) < 0.25:
        return None
    names = _lines(np.arange(top, m), m, "row"), _lines(np.arange(left, n), n, "column")
    return f"{names[0]}, and {names[1]}"


def _is_band(struck: Array) -> bool:
    return bool(2 * len(struck) > struck[-1] - struck[0] + 1)


def _lines(struck: Array, length: int, noun: str) -> str | None:
    """Name some rows or columns: "" for nearly all of them, and None if they are in no order."""
    first, last, steps = struck[0], struck[-1], np.unique(np.diff(struck))
    if len(struck) == 1 < length:
        return f"the last {noun}" if first == length - 1 else f"{noun} {first}"
    if len(struck) > _MOST_LISTED and len(steps) == 1 and steps[0] > 1:
        return f"one {noun} in {steps[0]}, from {first} to {last}"
    if _is_band(struck):
        if last - first + 1 > 0.8 * length:
            return ""
        if last == length - 1:
            return f"the last {length - first} {noun}s"
        return f"{noun}s {first} to {last}"
    return f"{noun}s {', '.join(map(str, struck))}" if len(struck) <= _MOST_LISTED else None

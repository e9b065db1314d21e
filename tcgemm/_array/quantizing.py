"""Rounds an array to a Quantized."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tcgemm import _core
from tcgemm._array.libraries import detached
from tcgemm._array.quantized import Quantized, empty_beside
from tcgemm._array.quantized_format import (
    GroupSize,
    checked_group_size,
    checked_type,
    group_counts,
    storage,
)
from tcgemm._array.quantized_scales import HUGE_SCALE
from tcgemm._float_mode import in_default_float_mode

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from tcgemm._array.quantized import Imported
    from tcgemm._options import ForeignType


@in_default_float_mode
def quantize(
    weight: Any,
    dtype: DTypeLike | ForeignType = np.int8,
    *,
    axis: int | tuple[int, ...] | None = 0,
    group_size: GroupSize | None = None,
) -> Quantized:
    """Round `weight` symmetrically to "int4", int8 or float8_e4m3fn, where it lives.

    Each index of `axis`, or of several, gets a float32 scale, which maps its largest magnitude to
    the type's. With None there is one scale in all. With `group_size=128`, each 128 values of a row
    get one instead, and with `(128, 128)` each such block of the last two axes.
    """
    source = _core.operand("quantize", detached(weight))
    quantized = round_to_nearest(source, dtype, axis, group_size)
    quantized._is_huge = largest_scale("quantize: weight", quantized) > HUGE_SCALE
    return quantized


def round_to_nearest(
    source: Imported,
    dtype: Any,
    axis: int | tuple[int, ...] | None,
    group_size: GroupSize | None,
    new: Callable[[tuple[int, ...], np.dtype[Any]], Any] | None = None,
) -> Quantized:
    """A group that is not finite gets a NaN for its scale. `new` makes the arrays."""
    dtype = checked_type("quantize: dtype", dtype)
    if not np.can_cast(source.dtype, np.float64):
        raise TypeError(f"quantize: weight is {source.dtype}, but it must be a real type")
    if isinstance(source, np.ndarray) and source.dtype.isbuiltin == 2 and source.itemsize == 1:
        source = source.astype(np.float32)  # ml_dtypes has many that the C module lacks
    shape = source.shape
    if (group_size := checked_group_size("quantize", group_size)) is None:
        kept = _kept_axes(axis, len(shape))
        groups = tuple(length if each in kept else 1 for each, length in enumerate(shape))
    elif isinstance(axis, int | np.integer) and axis == 0:
        groups = group_counts("quantize", shape, group_size)
    else:
        raise ValueError(
            f"quantize: axis is {axis}, but groups always lie in the last two axes; give one of "
            "axis and group_size"
        )
    new = new or functools.partial(empty_beside, source)
    stored, scale = new(*storage(shape, dtype)), new(groups, np.dtype(np.float32))
    if not source.size:
        scale[...] = float(np.finfo(np.float32).tiny)
    quantized = Quantized._of(stored, shape, scale, None, group_size)
    imported = quantized._with_arrays(functools.partial(_core.operand, "quantize"))
    _core.quantize("quantize", source, imported._parts)
    return quantized


def _kept_axes(axis: int | tuple[int, ...] | None, rank: int) -> tuple[int, ...]:
    try:
        return () if axis is None else normalize_axis_tuple(axis, rank, "quantize")
    except TypeError:
        raise TypeError(
            f"quantize: axis is {axis!r}, but it must be an integer, several, or None"
        ) from None


def largest_scale(subject: str, quantized: Quantized) -> float:
    """Of what `round_to_nearest` made, or an error if that was not finite."""
    if np.isnan(largest := np.asarray(quantized.scale).max(initial=0)):
        raise ValueError(f"{subject} holds NaN, infinity or a value too large for float32")
    return float(largest)

"""Fits the scales and zeros that a Quantized is given to its values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tcgemm import _core
from tcgemm._array.labels import check_axes
from tcgemm._array.libraries import detached
from tcgemm._array.quantized_format import GroupSize, group_counts

if TYPE_CHECKING:
    from tcgemm._array.quantized import Imported

# `linear` scales a row of x up to 2**15. With values of 2**9, that leaves 2**41 of float32 for K.
HUGE_SCALE = 2.0**63


def fitted(
    name: str, given: Any, values: Any, shape: tuple[int, ...], group_size: GroupSize | None
) -> Imported:
    """The scale or the zero of `values` of that `shape`, as it broadcasts to their groups."""
    array = _core.operand("Quantized", detached(given))
    if not np.can_cast(array.dtype, np.float64):
        raise TypeError(f"Quantized: {name} is {array.dtype}, but it must be a real type")
    if group_size is not None:
        groups = group_counts("Quantized", shape, group_size)
        if array.shape == groups[:-1] and groups[-1] == 1:
            return array[..., None]
        is_one_zero = name == "zero" and array.size == 1
        if not _broadcasts(array.shape, groups) or not (
            is_one_zero or array.shape[-2:] == groups[-2:]
        ):
            raise ValueError(
                f"Quantized: {name} is {array.shape}, but values of {shape} with "
                f"group_size={group_size} have {groups} groups"
            )
        return array

    fits_outputs, fits_inputs = _flat_fits(array.shape, shape)
    if fits_outputs and fits_inputs:
        if name == "zero":  # such a scale is refused only when it is used, as pickles hold some
            check_unambiguous(name, array.shape, shape)
        return array
    axes = range(len(shape))
    own = axes[1:] if fits_outputs else axes
    check_axes("Quantized", {"values": (values, axes), name: (given, own)})
    array = array[:, None] if fits_outputs else array
    if not _broadcasts(array.shape, shape):
        raise ValueError(
            f"Quantized: {name} is {array.shape}, which does not broadcast to values, "
            f"{shape}; one for each row is ({shape[0]}, 1), and groups need a group_size"
            if shape
            else f"Quantized: {name} is {array.shape}, but values is a scalar"
        )
    return array


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    lengths = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(ours in (1, theirs) for ours, theirs in lengths)


def _flat_fits(shape: tuple[int, ...], of_values: tuple[int, ...]) -> tuple[bool, bool]:
    """Whether it has one for each output, as checkpoints store it, and one for each input."""
    if len(shape) != 1 or shape[0] == 1 or len(of_values) < 2:
        return False, False
    return shape[0] == of_values[-2], shape[0] == of_values[-1]


def check_unambiguous(name: str, shape: tuple[int, ...], of_values: tuple[int, ...]) -> None:
    if all(_flat_fits(shape, of_values)):
        raise ValueError(
            f"Quantized: {name} is {shape}, which fits both axes of values, {of_values}; give "
            f"{name}[:, None] for one to each output feature, or {name}[None, :] for one to each "
            "input"
        )


def as_float32(x: Imported) -> Imported:
    return x if x.dtype == "f4" else x.astype("f4")


def as_zeros(x: Imported, of_values: np.dtype[Any]) -> Imported:
    """Kernels that widen in registers take int8, as long as `values - zero` stays within 8 bits."""
    least, most = (-8, 15) if of_values.name == "int4" else (-128, 127)
    numbers = np.asarray(x).astype(np.float64)
    dtype = np.int8 if (np.clip(np.rint(numbers), least, most) == numbers).all() else np.float32
    return x if x.dtype == dtype else x.astype(dtype)


def is_huge(scale: Imported, zero: Imported | None) -> bool:
    """Whether the weight's sums with a scaled x could overflow, though the result does not."""
    scales, zeros = (abs(np.asarray(x, np.float64)) for x in (scale, 0 if zero is None else zero))
    return bool((scales > HUGE_SCALE / (1 + np.fmax.reduce(zeros, None, initial=0) / 256)).any())

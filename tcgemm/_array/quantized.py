"""Weights in 8 bits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tcgemm import _core
from tcgemm._array.labels import check_axes
from tcgemm._array.libraries import detached
from tcgemm._array.spellings import plain_dtype
from tcgemm._float_mode import in_default_float_mode

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from tcgemm._array.device_array import DeviceArray

_LARGEST = {"int8": 127, "float8_e4m3fn": 448}


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """An array that stands for `values * scale`. `linear` and `to_device` take it.

    `values` is int8 or float8_e4m3fn. `scale` becomes float32, and must broadcast against it.
    A flat one that fits only the outputs, the second axis from the end, is theirs.
    """

    values: NDArray[Any] | DeviceArray
    scale: NDArray[np.float32] | DeviceArray

    @in_default_float_mode
    def __post_init__(self) -> None:
        values, scale = (_core.operand("Quantized", detached(x)) for x in (self.values, self.scale))
        _check_type("Quantized: values", values.dtype)
        if not np.can_cast(scale.dtype, np.float64):
            raise TypeError(f"Quantized: scale is {scale.dtype}, but it must be a real type")
        fits_outputs, fits_inputs = _flat_scale_fits(scale, values)
        if not (fits_outputs and fits_inputs):
            axes = range(values.ndim)
            of_scale = axes[1:] if fits_outputs else axes
            given = {"values": (self.values, axes), "scale": (self.scale, of_scale)}
            check_axes("Quantized", given)
        if fits_outputs and not fits_inputs:
            scale = scale[:, None]
        lengths = zip(scale.shape[::-1], values.shape[::-1], strict=False)
        if scale.ndim > values.ndim or any(ours not in (1, theirs) for ours, theirs in lengths):
            raise ValueError(
                f"Quantized: scale is {scale.shape}, which does not broadcast to values, "
                f"{values.shape}; one for each row is ({len(values)}, 1)"
                if values.ndim
                else f"Quantized: scale is {scale.shape}, but values is a scalar"
            )
        object.__setattr__(self, "values", values)
        object.__setattr__(self, "scale", scale if scale.dtype == "f4" else scale.astype("f4"))

    @in_default_float_mode
    def dequantize(self) -> NDArray[np.float32] | DeviceArray:
        """Return `values * scale` in float32, where `values` lives."""
        if all(_flat_scale_fits(self.scale, self.values)):
            raise ValueError(
                f"dequantize: scale is {self.scale.shape}, which fits both axes of values, "
                f"{self.values.shape}; give Quantized scale[:, None] for one to each output "
                "feature, or scale[None, :] for one to each input"
            )
        product = np.asarray(self.values).astype(np.float32) * np.asarray(self.scale)
        return _placed_like(self.values, product)

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantized, (self.values, self.scale)

    def __repr__(self) -> str:
        values = self.values
        place = "" if isinstance(values, np.ndarray) else f", device={values.device!r}"
        fields = f"shape={values.shape}, dtype={values.dtype}, scales={self.scale.shape}"
        return f"Quantized({fields}{place})"


@in_default_float_mode
def quantize(weight: Any, dtype: DTypeLike = np.int8, *, axis: int | None = 0) -> Quantized:
    """Round `weight` symmetrically to int8 or float8_e4m3fn. The result lives where it does.

    Each index of `axis` gets a float32 scale, which maps its largest magnitude to the type's.
    With None there is one scale in all.
    """
    import ml_dtypes  # noqa: F401 (it teaches NumPy the name "float8_e4m3fn")

    dtype = np.dtype(plain_dtype(dtype))
    _check_type("quantize: dtype", dtype)
    source = _core.operand("quantize", detached(weight))
    if not np.can_cast(source.dtype, np.float64):
        raise TypeError(f"quantize: weight is {source.dtype}, but it must be a real type")
    with np.errstate(over="ignore"):
        real = np.asarray(source).astype(np.float32, order="C")
    kept = None if axis is None else normalize_axis_index(axis, real.ndim, "quantize")
    others = tuple(each for each in range(real.ndim) if each != kept)
    largest = np.abs(real).max(others, keepdims=True, initial=0)
    if not np.isfinite(largest).all():
        raise ValueError("quantize: weight holds NaN, infinity or a value too large for float32")

    limit = _LARGEST[dtype.name]
    scale = np.maximum(largest / limit, np.finfo(np.float32).tiny)
    real /= scale
    if dtype == np.int8:
        np.rint(real, out=real)
    values = np.clip(real, -limit, limit, out=real).astype(dtype)  # float8 overflows to NaN
    return Quantized(_placed_like(source, values), _placed_like(source, scale))


def _flat_scale_fits(
    scale: NDArray[Any] | DeviceArray, values: NDArray[Any] | DeviceArray
) -> tuple[bool, bool]:
    """Whether it has one for each output, as checkpoints store it, and one for each input."""
    if scale.ndim != 1 or scale.size == 1 or values.ndim < 2:
        return False, False
    return scale.size == values.shape[-2], scale.size == values.shape[-1]


def _check_type(subject: str, dtype: np.dtype[Any]) -> None:
    if dtype.name not in _LARGEST:
        raise TypeError(f"{subject} is {dtype}, but it must be int8 or float8_e4m3fn")


def _placed_like(model: NDArray[Any] | DeviceArray, x: NDArray[Any]) -> NDArray[Any] | DeviceArray:
    if isinstance(model, np.ndarray):
        return x
    placed = _core.empty("quantize", x.shape, x.dtype, device=model.device)
    placed[...] = x
    return placed

"""Weights in 4 and 8 bits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tcgemm import _core
from tcgemm._array.libraries import detached
from tcgemm._array.quantized_format import (
    WHOLE,
    GroupSize,
    Parts,
    checked_group_size,
    checked_type,
    group_shape,
    storage,
)
from tcgemm._array.quantized_scales import as_float32, as_zeros, check_unambiguous, fitted, is_huge
from tcgemm._array.spellings import plain_dtype
from tcgemm._float_mode import in_default_float_mode

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tcgemm._array.device_array import DeviceArray

    Imported = NDArray[Any] | DeviceArray


class Quantized:
    """An array that stands for `(values - zero) * scale`. `linear` and `to_device` take it.

    `values` is int4, int8 or float8_e4m3fn; int4 is stored two to a byte. `scale` becomes float32.
    With a `group_size` it has one for each group of a row, or each block of the last two axes.
    Without, it broadcasts against `values`, but a flat one that fits only the outputs, the second
    axis from the end, is theirs. `zero` is laid out as `scale` may be.
    """

    _stored: Any
    _shape: tuple[int, ...]
    _scale: Any
    _zero: Any
    _group_size: GroupSize | None
    _is_huge: bool

    @in_default_float_mode
    def __init__(
        self, values: Any, scale: Any, *, zero: Any = None, group_size: GroupSize | None = None
    ) -> None:
        self._group_size = checked_group_size("Quantized", group_size)
        array = _core.operand("Quantized", detached(values))
        checked_type("Quantized: values", array.dtype)
        self._shape = array.shape
        fit = functools.partial(
            fitted, values=values, shape=array.shape, group_size=self._group_size
        )
        self._scale = as_float32(fit("scale", scale))
        self._zero = None if zero is None else as_zeros(fit("zero", zero), array.dtype)
        self._is_huge = is_huge(self._scale, self._zero)
        self._stored = _packed(array) if array.dtype.name == "int4" else array

    @classmethod
    def _of(
        cls,
        stored: Any,
        shape: tuple[int, ...],
        scale: Any,
        zero: Any,
        group_size: GroupSize | None,
        is_huge: bool = False,
    ) -> Self:
        """From what one stores. For `linear` alone, those may be another library's arrays."""
        self = object.__new__(cls)
        self._stored, self._shape, self._scale, self._zero = stored, shape, scale, zero
        self._group_size, self._is_huge = group_size, is_huge
        return self

    def _with_arrays(self, change: Callable[[Any], Any]) -> Quantized:
        stored, scale = change(self._stored), change(self._scale)
        zero = None if self._zero is None else change(self._zero)
        return Quantized._of(stored, self._shape, scale, zero, self._group_size, self._is_huge)

    def _expert(self, index: int) -> Quantized:
        """One matrix of a stack."""
        own = self._with_arrays(lambda x: x[index % x.shape[0]] if x.ndim == 3 else x)
        own._shape = self._shape[1:]
        return own

    @staticmethod
    def from_checkpoint(tensors: Mapping[str, Any], prefix: str, config: Any) -> Quantized:
        """Return the weight of the layer named `prefix`, such as "model.layers.0.mlp.up_proj".

        `tensors` is a mapping such as safetensors loads, and `config` the model's
        `quantization_config`: that of compressed-tensors, GPTQ, AWQ or block float8.
        """
        from tcgemm._array.checkpoints import read_layer

        values, scale, zero, group_size, home = read_layer(tensors, prefix, config)
        quantized = Quantized(values, scale, zero=zero, group_size=group_size)
        if isinstance(home, np.ndarray):
            return quantized
        return quantized._with_arrays(functools.partial(_beside, home))

    @property
    def values(self) -> Imported:
        """For int4, a read-only NumPy copy with a byte for each, wherever they are stored."""
        stored: Imported = _core.operand("Quantized", self._stored)
        if self.dtype.name != "int4":
            return stored
        unpacked = empty_beside(stored, self._shape, np.dtype(np.int8))
        parts = Parts(stored, None, None, self._columns, 1, WHOLE)
        _core.dequantize("Quantized", unpacked, parts)
        copy = np.asarray(unpacked).astype(self.dtype)
        copy.flags.writeable = False  # a write would not reach the weight, as one to int8's does
        return copy

    @property
    def scale(self) -> NDArray[np.float32] | DeviceArray:
        return _core.operand("Quantized", self._scale)

    @property
    def zero(self) -> Imported | None:
        """int8 if they are small whole numbers, else float32."""
        return None if self._zero is None else _core.operand("Quantized", self._zero)

    @property
    def group_size(self) -> GroupSize | None:
        return self._group_size

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        stored = np.dtype(plain_dtype(self._stored.dtype))
        return checked_type("", "int4") if stored == np.uint8 else stored

    @property
    def nbytes(self) -> int:
        """Of all that is stored: the values, the scales and the zeros."""
        return sum(x.nbytes for x in (self._stored, self._scale, self._zero) if x is not None)

    def dequantize(self) -> NDArray[np.float32] | DeviceArray:
        """Return `(values - zero) * scale` in float32. It is computed where the values live."""
        stored = _core.operand("dequantize", self._stored)
        return self._dequantize_into(empty_beside(stored, self._shape, np.dtype(np.float32)))

    def _dequantize_into(self, result: Imported) -> Imported:
        placed = self._with_arrays(lambda x: _beside(result, _core.operand("dequantize", x)))
        _core.dequantize("dequantize", result, placed._parts)
        return result

    @property
    def _columns(self) -> int:
        return self._shape[-1] if self._shape else 1

    @functools.cached_property
    def _parts(self) -> Parts:
        if self._group_size is not None:
            group = group_shape(self._group_size)
        else:
            check_unambiguous("scale", self._scale.shape, self._shape)
            lengths = [x.shape[-1:] for x in (self._scale, self._zero) if x is not None]
            group = 1, WHOLE if all(each in ((), (1,)) for each in lengths) else 1
        return Parts(self._stored, self._scale, self._zero, self._columns, *group, self._is_huge)

    @property
    def _is_scaled_by_row(self) -> bool:
        """If so, the scale is applied after the sum, and the values are an ordinary matrix."""
        _, _, zero, columns, rows, depth, is_huge = self._parts
        is_plain = zero is None and self.dtype.name != "int4" and not is_huge
        return is_plain and rows == 1 and depth >= columns

    def __reduce__(self) -> tuple[Any, ...]:
        stored = _core.operand("Quantized", self._stored)
        state = {"stored": stored, "shape": self._shape, "scale": self.scale, "zero": self.zero}
        return object.__new__, (Quantized,), state | {"group_size": self._group_size}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({f"_{name}": value for name, value in state.items()})
        self._is_huge = is_huge(self._scale, self._zero)

    def __repr__(self) -> str:
        fields = {"shape": self._shape, "dtype": self.dtype, "scales": self.scale.shape}
        if self._zero is not None:
            fields["zeros"] = tuple(self._zero.shape)
        if self._group_size is not None:
            fields["group_size"] = self._group_size
        if not isinstance(stored := _core.operand("Quantized", self._stored), np.ndarray):
            fields["device"] = repr(stored.device)
        return f"Quantized({', '.join(f'{name}={value}' for name, value in fields.items())})"


def _packed(values: Imported) -> Imported:
    stored = np.empty(*storage(values.shape, values.dtype))
    parts = Parts(stored, None, None, values.shape[-1] if values.shape else 1, 1, WHOLE)
    # Only the low four bits of each byte are kept, so their sign need not be extended.
    _core.quantize("Quantized", np.asarray(values).view(np.int8), parts)
    return stored


def empty_beside(model: Imported, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Imported:
    if isinstance(model, np.ndarray):
        return np.empty(shape, dtype)
    return _core.empty("quantize", shape, dtype, device=model.device)


def _beside(model: Imported, x: Imported) -> Imported:
    # Without a GPU, a DeviceArray has an ndarray's device.
    if x.device == model.device and (
        isinstance(model, np.ndarray) or not isinstance(x, np.ndarray)
    ):
        return x
    moved = empty_beside(model, x.shape, x.dtype)
    moved[...] = x
    return moved

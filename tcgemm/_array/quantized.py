"""Weights in 4 and 8 bits."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tcgemm import _core
from tcgemm._array.labels import check_axes
from tcgemm._array.libraries import detached
from tcgemm._array.spellings import plain_dtype
from tcgemm._float_mode import in_default_float_mode

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from tcgemm._array.device_array import DeviceArray
    from tcgemm._options import ForeignType

    Imported = NDArray[Any] | DeviceArray

GroupSize = int | tuple[int, int]

_TYPES = "int4", "int8", "float8_e4m3fn"
_INT4_BLOCK = 32  # see csrc/problem/formulas/quantization.h
_WHOLE = 1 << 56  # longer than any axis


class Parts(NamedTuple):
    """A quantized array as the C module takes it. Scale and zero broadcast to the groups."""

    stored: Any
    scale: Any
    zero: Any
    columns: int
    group_rows: int
    group_columns: int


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

    @in_default_float_mode
    def __init__(
        self, values: Any, scale: Any, *, zero: Any = None, group_size: GroupSize | None = None
    ) -> None:
        self._group_size = checked_group_size("Quantized", group_size)
        array = _core.operand("Quantized", detached(values))
        checked_type("Quantized: values", array.dtype)
        self._shape = array.shape
        self._scale = _as_float32(self._fitted("scale", scale, values))
        self._zero = (
            None if zero is None else _as_zeros(self._fitted("zero", zero, values), array.dtype)
        )
        self._stored = _packed(array) if array.dtype.name == "int4" else array

    @classmethod
    def _of(
        cls,
        stored: Any,
        shape: tuple[int, ...],
        scale: Any,
        zero: Any,
        group_size: GroupSize | None,
    ) -> Self:
        """From what one stores. For `linear` alone, those may be another library's arrays."""
        self = object.__new__(cls)
        self._stored, self._shape, self._scale, self._zero = stored, shape, scale, zero
        self._group_size = group_size
        return self

    def _with_arrays(self, change: Callable[[Any], Any]) -> Quantized:
        stored, scale = change(self._stored), change(self._scale)
        zero = None if self._zero is None else change(self._zero)
        return Quantized._of(stored, self._shape, scale, zero, self._group_size)

    @staticmethod
    def from_checkpoint(tensors: Mapping[str, Any], prefix: str, config: Any) -> Quantized:
        """Return the weight of the layer named `prefix`, such as "model.layers.0.mlp.up_proj".

        `tensors` is a mapping such as safetensors loads, and `config` the model's
        `quantization_config`: that of compressed-tensors, GPTQ, AWQ or block float8.
        """
        from tcgemm._array.checkpoints import read_layer

        return read_layer(tensors, prefix, config)

    @property
    def values(self) -> Imported:
        """For int4, a NumPy copy with a byte for each, wherever they are stored."""
        stored: Imported = _core.operand("Quantized", self._stored)
        if self.dtype.name != "int4":
            return stored
        unpacked = _new(stored, self._shape, np.dtype(np.int8))
        parts = Parts(stored, None, None, self._columns, 1, _WHOLE)
        _core.dequantize("Quantized", unpacked, parts)
        return np.asarray(unpacked).astype(self.dtype)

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
        return self._dequantize_into(_new(stored, self._shape, np.dtype(np.float32)))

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
        elif all(_flat_fits(self._scale.shape, self._shape)):
            raise ValueError(_ambiguity("scale", self._shape))
        else:
            lengths = [x.shape[-1:] for x in (self._scale, self._zero) if x is not None]
            group = 1, _WHOLE if all(each in ((), (1,)) for each in lengths) else 1
        return Parts(self._stored, self._scale, self._zero, self._columns, *group)

    @property
    def _is_scaled_by_row(self) -> bool:
        """If so, the scale is applied after the sum, and the values are an ordinary matrix."""
        _, _, zero, columns, rows, depth = self._parts
        return zero is None and rows == 1 and depth >= columns and self.dtype.name != "int4"

    def _fitted(self, name: str, given: Any, values: Any) -> Imported:
        """The scale or the zero, in a shape that broadcasts to the groups."""
        array = _core.operand("Quantized", detached(given))
        if not np.can_cast(array.dtype, np.float64):
            raise TypeError(f"Quantized: {name} is {array.dtype}, but it must be a real type")
        if self._group_size is not None:
            groups = _groups("Quantized", self._shape, self._group_size)
            if array.shape == groups[:-1] and groups[-1] == 1:
                return array[..., None]
            is_one_zero = name == "zero" and array.size == 1
            if not _broadcasts(array.shape, groups) or not (
                is_one_zero or array.shape[-2:] == groups[-2:]
            ):
                raise ValueError(
                    f"Quantized: {name} is {array.shape}, but values of {self._shape} with "
                    f"group_size={self._group_size} have {groups} groups"
                )
            return array

        fits_outputs, fits_inputs = _flat_fits(array.shape, self._shape)
        if fits_outputs and fits_inputs:
            if name == "zero":  # such a scale is refused only when it is used, as pickles hold some
                raise ValueError(_ambiguity(name, self._shape))
            return array
        axes = range(len(self._shape))
        own = axes[1:] if fits_outputs else axes
        check_axes("Quantized", {"values": (values, axes), name: (given, own)})
        array = array[:, None] if fits_outputs else array
        if not _broadcasts(array.shape, self._shape):
            raise ValueError(
                f"Quantized: {name} is {array.shape}, which does not broadcast to values, "
                f"{self._shape}; one for each row is ({self._shape[0]}, 1), and groups need a "
                "group_size"
                if self._shape
                else f"Quantized: {name} is {array.shape}, but values is a scalar"
            )
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        stored = _core.operand("Quantized", self._stored)
        state = {"stored": stored, "shape": self._shape, "scale": self.scale, "zero": self.zero}
        return object.__new__, (Quantized,), state | {"group_size": self._group_size}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({f"_{name}": value for name, value in state.items()})

    def __repr__(self) -> str:
        fields = {"shape": self._shape, "dtype": self.dtype, "scales": self.scale.shape}
        if self._zero is not None:
            fields["zeros"] = tuple(self._zero.shape)
        if self._group_size is not None:
            fields["group_size"] = self._group_size
        if not isinstance(stored := _core.operand("Quantized", self._stored), np.ndarray):
            fields["device"] = repr(stored.device)
        return f"Quantized({', '.join(f'{name}={value}' for name, value in fields.items())})"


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
    check_finite("quantize: weight", quantized)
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
        kept = () if axis is None else normalize_axis_tuple(axis, len(shape), "quantize")
        groups = tuple(length if each in kept else 1 for each, length in enumerate(shape))
    elif axis == 0:
        groups = _groups("quantize", shape, group_size)
    else:
        raise ValueError(
            f"quantize: axis is {axis}, but groups always lie in the last two axes; give one of "
            "axis and group_size"
        )
    new = new or functools.partial(_new, source)
    stored, scale = new(*_storage(shape, dtype)), new(groups, np.dtype(np.float32))
    if not source.size:
        scale[...] = float(np.finfo(np.float32).tiny)
    quantized = Quantized._of(stored, shape, scale, None, group_size)
    imported = quantized._with_arrays(functools.partial(_core.operand, "quantize"))
    _core.quantize("quantize", source, imported._parts)
    return quantized


def check_finite(subject: str, quantized: Quantized) -> None:
    if np.isnan(np.asarray(quantized.scale)).any():
        raise ValueError(f"{subject} holds NaN, infinity or a value too large for float32")


def checked_type(subject: str, dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, str):
        import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)

    try:
        found = np.dtype(plain_dtype(dtype))
    except TypeError:
        found = None
    if found is None or found.name not in _TYPES:
        shown = repr(dtype) if found is None else found
        raise TypeError(f"{subject} is {shown}, but it must be int4, int8 or float8_e4m3fn")
    return found


def checked_group_size(function: str, size: Any) -> GroupSize | None:
    if size is None:
        return None
    is_pair = isinstance(size, Sequence) and len(size) == 2
    problem = f"{function}: group_size is {size!r}, but it must be a positive integer, or two"
    try:
        lengths = [operator.index(each) for each in (size if is_pair else [size])]
    except TypeError:
        raise TypeError(problem) from None
    if min(lengths) < 1 or isinstance(size, bool):
        raise ValueError(problem)
    return (lengths[0], lengths[1]) if is_pair else lengths[0]


def group_shape(size: GroupSize) -> tuple[int, int]:
    rows, columns = (1, size) if isinstance(size, int) else size
    return min(rows, _WHOLE), min(columns, _WHOLE)


def _groups(function: str, shape: tuple[int, ...], size: GroupSize) -> tuple[int, ...]:
    sizes = (size,) if isinstance(size, int) else size
    if (first := len(shape) - len(sizes)) < 0:
        raise ValueError(f"{function}: the array is {shape}, too few axes for group_size={size}")
    return *shape[:first], *(-(-x // each) for x, each in zip(shape[first:], sizes, strict=True))


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    lengths = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(ours in (1, theirs) for ours, theirs in lengths)


def _flat_fits(shape: tuple[int, ...], of_values: tuple[int, ...]) -> tuple[bool, bool]:
    """Whether it has one for each output, as checkpoints store it, and one for each input."""
    if len(shape) != 1 or shape[0] == 1 or len(of_values) < 2:
        return False, False
    return shape[0] == of_values[-2], shape[0] == of_values[-1]


def _ambiguity(name: str, shape: tuple[int, ...]) -> str:
    return (
        f"Quantized: {name} is {shape[-1:]}, which fits both axes of values, {shape}; give "
        f"{name}[:, None] for one to each output feature, or {name}[None, :] for one to each input"
    )


def _as_float32(x: Imported) -> Imported:
    return x if x.dtype == "f4" else x.astype("f4")


def _as_zeros(x: Imported, of_values: np.dtype[Any]) -> Imported:
    """Kernels that widen in registers take int8, as long as `values - zero` stays within 8 bits."""
    least, most = (-8, 15) if of_values.name == "int4" else (-128, 127)
    numbers = np.asarray(x).astype(np.float64)
    dtype = np.int8 if (np.clip(np.rint(numbers), least, most) == numbers).all() else np.float32
    return x if x.dtype == dtype else x.astype(dtype)


def _storage(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if dtype.name != "int4":
        return shape, dtype
    blocks = math.ceil((shape[-1] if shape else 1) / _INT4_BLOCK)
    return (*shape[:-1], blocks * _INT4_BLOCK // 2), np.dtype(np.uint8)


def _packed(values: Imported) -> Imported:
    stored = np.empty(*_storage(values.shape, values.dtype))
    parts = Parts(stored, None, None, values.shape[-1] if values.shape else 1, 1, _WHOLE)
    # Only the low four bits of each byte are kept, so their sign need not be extended.
    _core.quantize("Quantized", np.asarray(values).view(np.int8), parts)
    return stored


def _new(model: Imported, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Imported:
    if isinstance(model, np.ndarray):
        return np.empty(shape, dtype)
    return _core.empty("quantize", shape, dtype, device=model.device)


def _beside(model: Imported, x: Imported) -> Imported:
    if x.device == model.device:
        return x
    moved = _new(model, x.shape, x.dtype)
    moved[...] = x
    return moved

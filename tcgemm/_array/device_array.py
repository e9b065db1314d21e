"""DeviceArray, and the two ways to get one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tcgemm import _core
from tcgemm._array import geometry, numpy_protocols
from tcgemm._array.quantized import Quantized
from tcgemm._array.spellings import plain_dtype
from tcgemm._float_mode import in_default_float_mode

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from tcgemm._options import DeviceLike, ForeignType, Options, Stream

DLPACK_CPU, DLPACK_CUDA, DLPACK_PINNED = 1, 2, 3
LEGACY_STREAM = 1  # as both protocols name it: they forbid 0
NO_ORDERING = -1


class DeviceArray(_core.Array):
    """An array in a GPU's memory, or in the host's where there is no GPU.

    It holds operands and results between products. It has views and `@`, but no other arithmetic.
    """

    __slots__ = ("__weakref__",)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> DeviceArray:
        return self.transpose()

    @property
    def mT(self) -> DeviceArray:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"mT needs at least 2 axes, but the array is {self.shape}")
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def transpose(self, *axes: int | Sequence[int] | None) -> DeviceArray:
        """Return a view with the axes in the given order, or else reversed."""
        wanted = range(self.ndim)[::-1] if not axes or axes[0] is None else _integers(axes)
        if len(wanted) != self.ndim:
            raise ValueError(f"transpose: the array has {self.ndim} axes, but got {tuple(wanted)}")
        return self._permuted(normalize_axis_tuple(tuple(wanted), self.ndim))

    def _permuted(self, order: Sequence[int]) -> DeviceArray:
        shape, strides = self.shape, self.strides
        return self._view(0, [shape[axis] for axis in order], [strides[axis] for axis in order])

    def swapaxes(self, axis1: int, axis2: int) -> DeviceArray:
        """Return a view with those two axes swapped."""
        order = list(range(self.ndim))
        first, second = (normalize_axis_index(axis, self.ndim) for axis in (axis1, axis2))
        order[first], order[second] = second, first
        return self.transpose(order)

    def reshape(self, *shape: int | Sequence[int]) -> DeviceArray:
        """Return a view of another shape, or raise ValueError if that would take a copy."""
        itemsize = self.dtype.itemsize
        return self._view(*geometry.reshaped(self.shape, self.strides, itemsize, _integers(shape)))

    def __getitem__(self, key: Any) -> DeviceArray:
        return self._view(*geometry.sliced(self.shape, self.strides, key))

    @in_default_float_mode
    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, int | float | complex | list | tuple):
            value = np.asarray(value, self.dtype)
        _fill("assignment", self[key], _core.operand("assignment", value), {})

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[DeviceArray]:
        return map(self.__getitem__, range(len(self)))

    def astype(self, dtype: DTypeLike | ForeignType) -> DeviceArray:
        """Return a converted copy on the same device, with its axes in the same order."""
        result = _core.empty("astype", self.shape, dtype, self, device=self.device)
        _core.copy("astype", result, self)
        return result

    def copy(self) -> DeviceArray:
        """Return a copy in C order on the same device."""
        result = _core.empty("copy", self.shape, self.dtype, device=self.device)
        _core.copy("copy", result, self)
        return result

    def conj(self) -> DeviceArray:
        """Return a copy with its imaginary parts negated, or the array itself if it is real."""
        if self.dtype.kind != "c":
            return self
        if self.device == "cpu":
            return to_device(self.numpy().conj(), device="cpu")
        result = self.astype(self.dtype)
        _core.conjugate("conj", result)
        return result

    def __copy__(self) -> DeviceArray:
        return self.astype(self.dtype)

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self.__copy__()

    def numpy(self) -> NDArray[Any]:
        """Wait for the array, and return a copy of it on the host."""
        result = _core.empty_on_host(self)
        _core.copy("numpy", result, self)
        return result

    def item(self) -> Any:
        """Wait for the array's one element, and return it as a Python number."""
        return self._number(ValueError)

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())

    def _number(self, error: type[Exception] = TypeError) -> Any:
        """The classes of the errors are NumPy's."""
        if self.size != 1:
            raise error(f"only an array of one element is a number, but this is {self.shape}")
        return self.numpy().item()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return numpy_protocols.call_ufunc(ufunc, method, *inputs, **keywords)

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        return numpy_protocols.call_function(function, types, arguments, keywords)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(),)

    def __matmul__(self, other: Any) -> DeviceArray:
        return _core.matmul(self, other)

    def __imatmul__(self, other: Any) -> DeviceArray:
        other = _core.operand("@=", other)
        if other.ndim < 2:  # the result would be smaller, and must not be broadcast
            raise ValueError("@= needs at least two axes on its right")
        return _core.matmul(self, other, out=self)

    def __rmatmul__(self, other: Any) -> Any:
        return _core.matmul(other, self)

    # Python's defaults would answer these from the object's identity and length.
    def __eq__(self, other: object) -> bool:
        raise TypeError("a DeviceArray cannot be compared; download it with .numpy()")

    def __bool__(self) -> bool:
        raise TypeError("a DeviceArray has no truth value; download it with .numpy()")

    def __repr__(self) -> str:
        settings = np.get_printoptions()
        is_summary = self.size > settings["threshold"]
        values = np.array2string(
            self._corners(settings["edgeitems"]) if is_summary else self.numpy(),
            separator=", ",
            prefix="DeviceArray(",
            threshold=0 if is_summary else None,
        )
        details = f"shape={self.shape}, dtype={self.dtype}, device={self.device!r}"
        return f"DeviceArray({values}, {details})"

    def _corners(self, edge: int) -> NDArray[Any]:
        """Download only what a summary shows, and one more along each axis for the dots."""
        for axis, length in enumerate(self.shape):
            if length > 2 * edge + 1:
                before = (slice(None),) * axis
                ends = self[*before, : edge + 1], self[*before, length - edge :]
                return np.concatenate([end._corners(edge) for end in ends], axis)
        return self.numpy()

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CPU, 0) if self.device == "cpu" else (DLPACK_CUDA, self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if stream is not None and (stream == 0 or stream < NO_ORDERING):
            raise ValueError(f"__dlpack__: stream is {stream}, but the legacy stream is 1")
        source = self.copy() if copy else self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != (DLPACK_CPU, 0) or copy is False:
                raise BufferError(f"__dlpack__: only a copy can go to another device, {dl_device}")
            source = to_device(self, device="cpu")
        is_versioned = max_version is not None and max_version[0] >= 1
        if source._read_only and not is_versioned:
            raise BufferError("__dlpack__: only DLPack 1 and later can mark an array read-only")
        source._share(None if stream == NO_ORDERING else stream or LEGACY_STREAM)
        return _core.to_dlpack(source, is_versioned, source is not self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        # Consumers test for this attribute, so where it does not apply it must be absent.
        if self.device == "cpu":
            raise AttributeError("this DeviceArray is not on a GPU")
        if self.dtype.isbuiltin != 1:
            raise AttributeError(f"the CUDA array interface cannot name {self.dtype}; use DLPack")
        address = self._share(LEGACY_STREAM)
        return {
            "version": 3,
            "data": (address if self.size else 0, self._read_only),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "stream": LEGACY_STREAM,
        }


@overload
def to_device(
    x: ArrayLike,
    dtype: DTypeLike | ForeignType | None = None,
    *,
    device: DeviceLike | None = None,
    stream: Stream | None = None,
) -> DeviceArray: ...
@overload
def to_device(
    x: Quantized,
    dtype: None = None,
    *,
    device: DeviceLike | None = None,
    stream: Stream | None = None,
) -> Quantized: ...
@overload
def to_device(
    x: Any,
    dtype: DTypeLike | ForeignType | None = None,
    *,
    device: DeviceLike | None = None,
    stream: Stream | None = None,
) -> DeviceArray: ...
def to_device(
    x: Any,
    dtype: DTypeLike | ForeignType | None = None,
    *,
    device: DeviceLike | None = None,
    stream: Stream | None = None,
) -> DeviceArray | Quantized:
    """Return `x` as a DeviceArray, without a copy if it is already on the device in that type.

    A copy keeps the order of `x`'s axes in memory. With no GPU, its device is "cpu".
    A Quantized gives a Quantized of DeviceArrays.
    """
    if isinstance(x, Quantized):
        if dtype is not None:
            raise TypeError("to_device: a Quantized keeps its type; convert its dequantize()")
        first = to_device(x._stored, device=device, stream=stream)
        return x._with_arrays(
            lambda each: (
                first if each is x._stored else to_device(each, device=first.device, stream=stream)
            )
        )
    options = _given(device, stream)
    source = _core.operand("to_device", x, **options)
    if isinstance(source, DeviceArray):
        if device is None and source.device != "cpu":
            options["device"] = source.device
        is_there = source.device == _core.device("to_device", **options)
        if is_there and (dtype is None or source.dtype == plain_dtype(dtype)):
            return source
    wanted = source.dtype if dtype is None else dtype
    result = _core.empty("to_device", source.shape, wanted, source, **options)
    _fill("to_device", result, source, options)
    return result


def empty(
    shape: int | Sequence[int], dtype: DTypeLike | ForeignType, *, device: DeviceLike | None = None
) -> DeviceArray:
    """Return a DeviceArray in C order whose values are not set."""
    return _core.empty("empty", shape, dtype, **_given(device, None))


def _given(device: DeviceLike | None, stream: Stream | None) -> Options:
    """Leave out what is None, so that it comes from `tcgemm.options`."""
    options: Options = {}
    if device is not None:
        options["device"] = device
    if stream is not None:
        options["stream"] = stream
    return options


def _fill(
    function: str, to: DeviceArray, source: NDArray[Any] | DeviceArray, options: Options
) -> None:
    # One copy involves one GPU at most, so between two the data goes through the host.
    if isinstance(source, DeviceArray) and len({source.device, to.device} - {"cpu"}) > 1:
        source = source.numpy()
    _core.copy(function, to, source, **options)


def _integers(arguments: tuple[Any, ...]) -> Sequence[int]:
    """NumPy takes integers one by one, or as one sequence."""
    return tuple(arguments[0]) if len(arguments) == 1 and np.ndim(arguments[0]) else arguments

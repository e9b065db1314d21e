"""What a contraction needs of one kind of array, beside `shape` and `reshape`."""

import string
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tcgemm import _core
from tcgemm._array import geometry
from tcgemm._array.device_array import DeviceArray
from tcgemm._array.geometry import Shape
from tcgemm._array.numpy_protocols import numpy_einsum

DType = np.dtype[Any]


class Operations(NamedTuple):
    strides: Callable[[Any], Shape]  # in any unit
    dtype: Callable[[Any], DType]
    is_contiguous: Callable[[Any], bool]  # in C order
    permute: Callable[[Any, Shape], Any]
    diagonal: Callable[[Any, int, int], Any]  # which becomes the last axis
    empty: Callable[[Any, Shape, DType], Any]  # beside that array
    ones: Callable[[Any, Shape], Any]  # to multiply that array by; real, and broadcast
    copy: Callable[[Any, DType], Any]  # in C order
    matmul: Callable[..., Any]
    # The steps that are no matrix product. A kind with no such arithmetic makes them into one.
    multiply: Callable[[Any, Any, DType], Any] | None = None
    sum: Callable[[Any, Shape, DType], Any] | None = None
    matmul_in_a_loop: Callable[[Any, Any, DType], Any] | None = None  # where that is the faster

    def with_products_alone(self) -> "Operations":
        return self._replace(multiply=None, sum=None, matmul_in_a_loop=None)


def _matmul(a: Any, b: Any, out: Any, dtype: DType) -> Any:
    """To name the type takes longer than a small product."""
    is_implied = a.dtype is b.dtype is dtype and dtype.isbuiltin == 1
    return _core.matmul(a, b, out, dtype=None if is_implied else dtype)


# numpy.einsum has no floating-point errors.
@np.errstate(all="ignore")
def _copy_on_host(x: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if not np.can_cast(x.dtype, dtype):  # so that an unsafe cast is NumPy's in every detail
        return x.astype(dtype, order="C")
    copy = np.empty(x.shape, dtype)
    _core.copy("einsum", copy, x)
    return copy


def _diagonal_on_host(x: NDArray[Any], first: int, second: int) -> Any:
    """ndarray.diagonal's is read-only, where einsum's can be written."""
    letters = list(string.ascii_letters[: x.ndim])
    others = "".join(letter for axis, letter in enumerate(letters) if axis not in (first, second))
    letters[second] = letters[first]
    return numpy_einsum(f"{''.join(letters)}->{others}{letters[first]}", x)


@np.errstate(all="ignore")
def _multiply_on_host(a: NDArray[Any], b: NDArray[Any], dtype: DType) -> NDArray[Any]:
    return np.asarray(np.multiply(a, b, dtype=dtype))


def _sum_on_host(x: NDArray[Any], axes: Shape, dtype: DType) -> NDArray[Any]:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return np.asarray(numpy_einsum(x, range(x.ndim), kept, dtype=dtype))


def _matmul_in_numpys_loop(a: NDArray[Any], b: NDArray[Any], dtype: DType) -> Any:
    return numpy_einsum("...ik,...kj->...ij", a, b, dtype=dtype)


ON_HOST = Operations(
    strides=lambda x: x.strides,
    dtype=lambda x: x.dtype,
    is_contiguous=lambda x: x.flags.c_contiguous,
    permute=np.ndarray.transpose,
    diagonal=_diagonal_on_host,
    empty=lambda x, shape, dtype: np.empty(shape, dtype),
    ones=lambda x, shape: np.broadcast_to(np.ones((), x.dtype).real, shape),
    copy=_copy_on_host,
    matmul=_matmul,
    multiply=_multiply_on_host,
    sum=_sum_on_host,
    matmul_in_a_loop=_matmul_in_numpys_loop,
)


def _diagonal_on_device(x: DeviceArray, first: int, second: int) -> DeviceArray:
    others = [axis for axis in range(x.ndim) if axis not in (first, second)]
    x = x._permuted((*others, first, second))
    return x._view(0, x.shape[:-1], (*x.strides[:-2], sum(x.strides[-2:])))


def _empty_on_device(x: DeviceArray, shape: Shape, dtype: DType) -> DeviceArray:
    return _core.empty("einsum", shape, dtype, device=x.device)


def _copy_on_device(x: DeviceArray, dtype: DType) -> DeviceArray:
    copy = _empty_on_device(x, x.shape, dtype)
    _core.copy("einsum", copy, x)
    return copy


ON_DEVICE = ON_HOST.with_products_alone()._replace(
    is_contiguous=lambda x: geometry.is_contiguous(x.shape, x.strides, x.dtype.itemsize),
    permute=DeviceArray._permuted,
    diagonal=_diagonal_on_device,
    empty=_empty_on_device,
    copy=_copy_on_device,
)


def operations_for(x: NDArray[Any] | DeviceArray) -> Operations:
    return ON_DEVICE if isinstance(x, DeviceArray) else ON_HOST

"""Turns whatever is not a plain ndarray or a DeviceArray into one, sharing its memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tcgemm import _core
from tcgemm._array.device_array import (
    DLPACK_CPU,
    DLPACK_PINNED,
    LEGACY_STREAM,
    NO_ORDERING,
    DeviceArray,
)
from tcgemm._array.libraries import check_readable, detached, library_of
from tcgemm._array.numpy_protocols import numpy_matmul
from tcgemm._array.quantized import Quantized
from tcgemm._array.spellings import plain_dtype

Imported = NDArray[Any] | DeviceArray

_SEQUENCES, _INTEGERS = (tuple, list), (int, np.integer)


def as_operand(function: str, name: str, x: Any, stream: int, defers: bool) -> Imported | None:
    """With `defers`, return None for what only NumPy's own machinery treats rightly."""
    if isinstance(x, Quantized):
        raise TypeError(f"{function}: {name} is a Quantized, which is only for linear's weight")
    if (cause := _more_than_numbers(name, x)) is not None:
        # NumPy has nothing for SciPy's sparse matrices, but other libraries' handle it themselves.
        if defers and (not _is_sparse(x) or _overrides_ufuncs(x)):
            return None
        raise TypeError(f"{function}: {cause}")

    if not isinstance(x, np.ndarray):
        check_readable(function, name, detached(x) if function == "nearest" else x)
        x = detached(x)
        try:
            if (foreign := _from_protocols(x, stream)) is not None:
                return foreign
        except (TypeError, ValueError) as error:
            if type(error) in (TypeError, ValueError):  # a producer's own class may need its args
                error.args = (f"{function}: {name}: {error}",)
            raise
    if defers and (isinstance(x, np.matrix) or _overrides_ufuncs(x)):
        return None
    if name != "out":
        return _converted(function, name, x)
    try:
        return np.asarray(x, copy=False)
    except ValueError:
        raise ValueError(f"{function}: out is read-only: it gives only a copy of itself") from None


def _converted(function: str, name: str, x: Any) -> NDArray[Any]:
    """A mask or units may lie in what `x` holds or stands for, where NumPy too would drop them."""
    _check_rows(function, name, x)
    if hasattr(type(x), "__dask_graph__"):
        name, x = f"{name}.compute()", x.compute()
        check_only_numbers(function, name, x)
    if type(array := np.asanyarray(x)) is not np.ndarray:
        check_only_numbers(function, f"numpy.asanyarray({name})", array)
    return np.asarray(array)


def _check_rows(function: str, name: str, x: Any) -> None:
    if not isinstance(x, _SEQUENCES) or not x or np.isscalar(x[0]):
        return
    for index, row in enumerate(x):
        if type(row) in _SEQUENCES:
            _check_rows(function, f"{name}[{index}]", row)
        elif type(row) is not np.ndarray:
            check_only_numbers(function, f"{name}[{index}]", row)


def as_output(function: str, name: str, x: Any, stream: int, defers: bool) -> Imported | None:
    if library_of(x).resolved(x) is not x:
        raise ValueError(
            f"{function}: out is read-only, as a view that conjugates or negates; "
            "write to the array that it is a view of"
        )
    if hasattr(x, "__dlpack__") or hasattr(x, "__cuda_array_interface__"):
        return as_operand(function, name, x, stream, defers)
    if defers and (x is ... or isinstance(x, tuple) or _overrides_ufuncs(x)):
        return None
    raise TypeError(f"{function}: {name} is a {type(x).__name__}, but it must be an array")


def check_only_numbers(function: str, name: str, x: Any) -> None:
    if (cause := _more_than_numbers(name, x)) is not None:
        raise TypeError(f"{function}: {cause}")


def _more_than_numbers(name: str, x: Any) -> str | None:
    """What a plain array of its values would lose, and the cure."""
    if _is_masked(x) and np.any(x.mask):
        return f"{name} is a masked array with masked elements; pass {name}.filled(0)"
    if _is_sparse(x):
        dense = "to_dense" if hasattr(x, "to_dense") else "todense"
        dense = "toarray" if hasattr(x, "toarray") else dense
        return f"{name} is a sparse array; pass {name}.{dense}(), or use its own @"
    if hasattr(type(x), "dims") and hasattr(type(x), "data"):  # xarray's may hold any array
        return _more_than_numbers(f"{name}.data", x.data)
    for attribute in "units", "unit":
        # On anything else, an instance's attribute may be a column or a note of that name.
        is_own = isinstance(x, np.ndarray) or hasattr(type(x), attribute)
        if is_own and (units := getattr(x, attribute, None)) is not None:
            plain = "magnitude" if hasattr(x, "magnitude") else "value"
            return (
                f"{name} has units ({units}), which the result would lose; pass {name}.{plain}, "
                "or use tcgemm.matmul, which keeps them"
            )
    return None


def _is_masked(x: object) -> bool:
    return isinstance(x, np.ndarray) and hasattr(x, "mask")


def _is_sparse(x: Any) -> bool:
    """As SciPy, JAX and PyTorch each show it."""
    kind = type(x)
    has_layouts = hasattr(kind, "to_dense") and hasattr(kind, "layout")
    return (
        hasattr(kind, "nnz") or hasattr(kind, "nse") or (has_layouts and "sparse" in str(x.layout))
    )


def _overrides_ufuncs(x: object) -> bool:
    plain = np.ndarray.__array_ufunc__
    return getattr(type(x), "__array_ufunc__", plain) is not plain


def _from_protocols(x: Any, stream: int) -> Imported | None:
    if hasattr(x, "__dlpack__"):
        try:
            place = x.__dlpack_device__()
            kind, device = place[0], place[1]
        except (AttributeError, LookupError, TypeError) as error:
            raise TypeError("DLPack: __dlpack_device__() must return (type, index)") from error
        except BufferError:  # it is on several devices, or on one that DLPack has no name for
            if hasattr(x, "__array__"):
                return None
            raise
        on_host = kind in (DLPACK_CPU, DLPACK_PINNED)
        try:
            return _from_dlpack(x, None if on_host else device, stream)
        except (BufferError, TypeError):
            # NumPy has types and byte orders that DLPack, or the type table, lacks.
            if not (on_host and hasattr(x, "__array__")):
                raise
    interface = getattr(x, "__cuda_array_interface__", None)
    return None if interface is None else _from_cuda_interface(x, interface, stream)


def _from_dlpack(x: Any, device: int | None, stream: int) -> Imported:
    library = library_of(x)
    values = library.resolved(x)
    ready_in: int | None = stream
    if device is None:
        capsule = _export(values)
    elif library.current_stream:
        # Each call orders itself with that stream, when it knows its own.
        with library.exporting(device):
            capsule = _export(values, stream=NO_ORDERING)
        ready_in = None if library.is_stream_ordered else library.current_stream(device)
    else:
        capsule = _export(values, stream=stream or LEGACY_STREAM)
    return _core.from_dlpack(capsule, values, ready_in, library.is_immutable or values is not x)


def _export(x: Any, **ordering: int) -> object:
    try:
        return x.__dlpack__(max_version=(1, 1), **ordering)
    except TypeError:  # a producer from before DLPack 1
        return x.__dlpack__(**ordering)


def _from_cuda_interface(x: object, interface: Any, stream: int) -> DeviceArray:
    if not hasattr(interface, "get"):
        raise TypeError(f"__cuda_array_interface__ is {interface!r}, but it must be a dict")
    if interface.get("version") not in (0, 1, 2, 3):
        raise _malformed(interface, "version", "from 0 to 3")
    data, shape, strides = interface.get("data"), interface.get("shape"), interface.get("strides")
    if not (isinstance(data, _SEQUENCES) and len(data) == 2 and _is_address(data[0])):
        raise _malformed(interface, "data", "(address, read-only flag)")
    if not isinstance(shape, _SEQUENCES):
        raise _malformed(interface, "shape", "a tuple")
    if not (strides is None or isinstance(strides, _SEQUENCES)):
        raise _malformed(interface, "strides", "a tuple or None")
    try:
        dtype = np.dtype(interface.get("typestr") or "")  # None would mean float64
    except (TypeError, ValueError, SyntaxError):
        raise _malformed(interface, "typestr", "a type such as '<f4'") from None
    if interface.get("mask") is not None or not dtype.isnative:
        raise TypeError("__cuda_array_interface__: masks and swapped bytes are not supported")
    if (producers_stream := interface.get("stream")) is not None:
        if not _is_address(producers_stream) or producers_stream == 0:
            raise _malformed(interface, "stream", "None or a handle; the legacy stream is 1")
        stream = int(producers_stream)
    return _core.borrow(int(data[0]), shape, strides, dtype, data[1], x, stream)


def _is_address(value: object) -> bool:
    return isinstance(value, _INTEGERS) and 0 <= int(value) < 2**64


def _malformed(interface: Any, key: str, expected: str) -> ValueError:
    given = repr(interface[key]) if key in interface else "missing"
    return ValueError(f"__cuda_array_interface__: {key} is {given}, but it must be {expected}")


def check_int8(function: str, name: str, x: Imported) -> None:
    needs = f"{function}: precision='int8' takes host arrays of integers from -128 to 127"
    if isinstance(x, DeviceArray):
        raise ValueError(f"{needs}, but {name} is a device array of {x.dtype}")
    if x.dtype.kind not in "biu":
        raise ValueError(f"{needs}, but {name} is {x.dtype}")
    x = x[..., *(slice(None if stride else 1) for stride in x.strides)]  # repeats are read once
    # In chunks, so that Ctrl-C is heard between them.
    for chunk in np.nditer(x, ("external_loop", "buffered", "zerosize_ok"), buffersize=1 << 18):
        low, high = int(np.min(chunk)), int(np.max(chunk))
        if low < -128 or high > 127:
            raise ValueError(f"{needs}, but {name} holds {low if low < -128 else high}")


def matmul_loop(a: Imported, b: Imported, out: Imported | None, dtype: Any) -> Any:
    """The type that numpy.matmul would compute in, or bfloat16, for which it has no loop.

    Raises what it would raise.
    """
    dtypes = (a.dtype, b.dtype, None if out is None else out.dtype)
    dtype = plain_dtype(dtype)
    if str(getattr(dtype, "__name__", dtype)) == "bfloat16":
        numpy_matmul.resolve_dtypes((*dtypes[:2], None), signature=(None, None, np.dtype("f4")))
        if out is None or out.dtype == dtype:
            return np.dtype(dtype)
    return numpy_matmul.resolve_dtypes(dtypes, signature=(None, None, dtype))[2]


def in_numpys_type(result: Any, a: Imported, b: Imported, dtype: Any, *given: Any) -> Any:
    wanted = matmul_loop(a, b, None, dtype)
    result = result if result.dtype.type is wanted.type else result.view(wanted)
    return np.ma.asarray(result) if result.ndim and any(map(_is_masked, given)) else result

"""From a call's operands, of any kind and type, to a result of the first one's kind."""

import functools
import operator
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tcgemm import _core, _torch
from tcgemm._array.device_array import DeviceArray, to_device
from tcgemm._array.geometry import Shape
from tcgemm._array.labels import check_axes
from tcgemm._array.libraries import Library, library_of, note_write
from tcgemm._array.operands import Imported
from tcgemm._einsum.dtypes import common_type, holds, is_beyond_kernels, is_narrow_float, native
from tcgemm._einsum.evaluate import evaluate
from tcgemm._einsum.operations import ON_DEVICE, ON_HOST, DType, Operations
from tcgemm._einsum.path import Path, Search, find_path
from tcgemm._einsum.subscripts import Equation
from tcgemm._options import UNSET_OPTIONS, option_defaults, options

_OWN_TYPES = (np.ndarray, DeviceArray)
_FLOAT32 = np.dtype(np.float32)


class Contraction(NamedTuple):
    """A call of einsum, tensordot or dot."""

    function: str
    operands: Sequence[Any]
    names: Sequence[str]
    equation: Callable[[tuple[Shape, ...]], Equation]  # of the operands' shapes
    in_numpy: Callable[[], Any]  # the same call, for types that only NumPy has
    options: dict[str, Any]
    out: Any = None
    dtype: Any = None
    order: str = "K"
    casting: Any = "safe"
    search: Search = None


class Prepared(NamedTuple):
    """What is left to do, but for the result's type, order and kind."""

    operations: Operations
    arrays: Sequence[Any]
    equation: Equation
    path: Path
    dtype: DType  # of the result, before it goes into `out`
    working_dtype: DType  # of every step
    out: Imported | None
    first: Any  # as it was imported

    def evaluate(self, operations: Operations, out: Imported | None) -> Any:
        arrays = [
            x if holds(self.dtype, operations.dtype(x)) else operations.copy(x, self.dtype)
            for x in self.arrays
        ]
        fits = out is not None and (out.shape, out.dtype) == (self.path.shape, self.working_dtype)
        inputs, dtype = self.equation.inputs, self.working_dtype
        result = evaluate(operations, self.path, arrays, inputs, dtype, out if fits else None)
        # A sum is a new array, also where it has only one term.
        is_view = not self.path.steps and not self.path.lone[0]
        has_sum = not {*inputs[0]} <= {*self.equation.output}
        return operations.copy(result, dtype) if is_view and has_sum else result


def is_tensor(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def contract(call: Contraction) -> Any:
    return with_options(call, _contract)


def with_options(call: Contraction, action: Callable[[Contraction], Any]) -> Any:
    """They become the defaults of every step."""
    if not call.options:
        return action(call)
    if unknown := call.options.keys() - UNSET_OPTIONS.keys():
        raise TypeError(f"{call.function}: there is no keyword {min(unknown)!r}")
    with options(**call.options):
        return action(call)


def _contract(call: Contraction) -> Any:
    if (prepared := prepare(call)) is None:
        return call.in_numpy()
    first, library = call.operands[0], library_of(call.operands[0])
    if is_tensor(first) or not library.allocate:
        return _finish(call, prepared, library)

    # Such a library has no views that we can use, so its result is written like an `out`.
    device, result = prepared.arrays[0].device, call.out
    if result is None:
        shape = prepared.path.shape
        result, _ = library.allocate(shape, _dense_strides(shape), prepared.dtype, device)
        prepared = prepared._replace(out=_core.operand(call.function, result))
    stream = (option_defaults() or {}).get("stream")
    if stream is None and library.current_stream:
        stream = library.current_stream(device)
    with options(stream=stream):
        return _finish(call._replace(out=result), prepared, library)


def _dense_strides(shape: Shape) -> Shape:
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def _finish(call: Contraction, prepared: Prepared, library: Library) -> Any:
    operations, out = prepared.operations, prepared.out
    result = prepared.evaluate(operations, out)
    if out is not None:
        if result is not out:
            _store(call.function, out, converted(operations, result, prepared.dtype))
        note_write(call.out)
        return call.out

    order = "C" if library.adopt else _order_for(call.order, operations, prepared.arrays)
    result = converted(operations, result, prepared.dtype, order)
    if isinstance(result, DeviceArray) and prepared.first is not prepared.arrays[0]:
        result = _beside(prepared.first, result)
    return library.adopt(call.operands[0], result) if library.adopt else result


def _beside(first: Imported, result: DeviceArray) -> Imported:
    if isinstance(first, DeviceArray):
        return to_device(result, device=first.device)
    return result.numpy()


def _store(function: str, out: Imported, result: Any) -> None:
    source = _core.operand(function, result)
    if isinstance(out, np.ndarray) and isinstance(source, np.ndarray):
        np.copyto(out, source, casting="unsafe")
    else:
        _core.copy(function, out, source)


def _reversed(operations: Operations, x: Any) -> Any:
    return operations.permute(x, tuple(range(len(x.shape)))[::-1])


def _order_for(order: str, operations: Operations, arrays: Sequence[Any]) -> str:
    if order != "A":
        return order
    return "F" if all(operations.is_contiguous(_reversed(operations, x)) for x in arrays) else "C"


def converted(operations: Operations, x: Any, dtype: DType, order: str = "K") -> Any:
    """It is `x` itself, if that will do."""
    if order == "F":
        return _reversed(operations, converted(operations, _reversed(operations, x), dtype, "C"))
    is_kept = operations.dtype(x) == dtype and (order == "K" or operations.is_contiguous(x))
    return x if is_kept else operations.copy(x, dtype)


def prepare(call: Contraction) -> Prepared | None:
    """Checks the call, and imports its arrays. None if only NumPy has its types."""
    function, first = call.function, call.operands[0]
    out = None if call.out is None else _import_out(call)
    dtype = None if call.dtype is None else native(call.dtype)
    if is_tensor(first):
        operations = _torch.einsum.ON_TENSORS
        arrays: Sequence[Any] = _torch.einsum.as_tensors(function, call.operands, call.names, out)
    else:
        arrays = list(map(functools.partial(_import, function), call.names, call.operands))
        operations = ON_DEVICE if any(isinstance(x, DeviceArray) for x in arrays) else ON_HOST

    dtypes = tuple(map(operations.dtype, arrays))
    out_dtype = None if out is None else out.dtype
    if any(map(is_beyond_kernels, (*dtypes, dtype, out_dtype))):
        if operations is ON_HOST and not isinstance(out, DeviceArray):
            return None
        raise TypeError(f"{function}: only NumPy has these types, and it needs NumPy's arrays")
    shapes = tuple(tuple(map(int, x.shape)) for x in arrays)
    equation = call.equation(shapes)
    path = find_path(equation, shapes, call.search)
    if any(map(operator.is_not, arrays, call.operands)) or out is not call.out:
        _check_labels(call, equation)
    if out is not None:
        _check_fit(function, out.shape, path.shape)

    if is_tensor(first) and dtype is None and out is None:
        arrays = _torch.einsum.autocast(arrays, path)
        dtypes = tuple(map(operations.dtype, arrays))
        if any(path.lone) and all(x.kind in "biu" and x.itemsize < 8 for x in dtypes):
            dtype = np.dtype(np.int64)  # as PyTorch sums them
    keeps_bfloat16 = library_of(first).keeps_bfloat16
    dtype = common_type(function, dtypes, out_dtype, dtype, call.casting, keeps_bfloat16)
    # NumPy works out each term in float32, so a partial product must not overflow or be rounded.
    is_partial = len(path.steps) > 1 or any(path.lone)
    widens = is_partial and is_narrow_float(dtype) and not is_tensor(first)
    placed = _on_one_device(arrays) if operations is ON_DEVICE else arrays
    if _wants_our_kernels():
        operations = operations.with_products_alone()
    working_dtype = _FLOAT32 if widens else dtype
    return Prepared(operations, placed, equation, path, dtype, working_dtype, out, arrays[0])


def _wants_our_kernels() -> bool:
    """If so, no step is left to another library's arithmetic."""
    defaults = option_defaults() or {}
    backend = defaults.get("backend") or os.getenv("TCGEMM_BACKEND") or "auto"
    return backend != "auto" or bool(defaults.get("reproducible"))


def _import(function: str, name: str, x: Any) -> Any:
    return x if type(x) in _OWN_TYPES else _core.operand(function, x, name)


def _import_out(call: Contraction) -> Imported:
    out: Imported = call.out
    if type(out) not in _OWN_TYPES:
        out = _core.output(call.function, out)
    if out._read_only if isinstance(out, DeviceArray) else not out.flags.writeable:
        raise ValueError(f"{call.function}: out is read-only")
    return out


def _on_one_device(arrays: Sequence[Imported]) -> list[DeviceArray]:
    """Arrays on two GPUs stay there, and are refused like any product's."""
    gpus = [x.device for x in arrays if x.device != "cpu"]
    device = gpus[0] if gpus else "cpu"
    return [
        x if isinstance(x, DeviceArray) and x.device != "cpu" else to_device(x, device=device)
        for x in arrays
    ]


def _check_labels(call: Contraction, equation: Equation) -> None:
    given = zip(
        (*call.names, "out"),
        (*call.operands, call.out),
        (*equation.inputs, equation.output),
        strict=True,
    )
    check_axes(call.function, {name: (x, labels[::-1]) for name, x, labels in given})


def _check_fit(function: str, out: Shape, result: Shape) -> None:
    if len(out) != len(result) or any(n not in (1, m) for n, m in zip(result, out, strict=True)):
        raise ValueError(f"{function}: out is {out}, but the result is {result}")

"""cuBLASLt's first candidates for a product of PyTorch tensors, through ctypes."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import torch

CANDIDATES = 8
WORKSPACE_BYTES = 64 << 20

# From cublasLt.h, cublas_api.h and library_types.h.
_DATA_TYPES = {
    torch.float32: 0,
    torch.float64: 1,
    torch.float16: 2,
    torch.int8: 3,
    torch.complex64: 4,
    torch.complex128: 5,
    torch.int32: 10,
    torch.bfloat16: 14,
}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32I, _COMPUTE_32F_FAST_TF32 = 68, 70, 72, 77
# The arithmetic and the type of alpha, where they are not float32's.
_ARITHMETIC = {
    torch.int8: (_COMPUTE_32I, torch.int32),
    torch.float64: (_COMPUTE_64F, torch.float64),
    torch.complex64: (_COMPUTE_32F, torch.complex64),
    torch.complex128: (_COMPUTE_64F, torch.complex128),
}
_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_GELU_BIAS = 36
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MAX_WORKSPACE_BYTES = 1

Product = Callable[[Any, Any, Any], object]  # (a, b, out), on PyTorch's current stream


class _Candidate(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("rest", c_uint64 * 4))


@functools.cache
def _library() -> tuple[ctypes.CDLL, c_void_p, Any]:
    workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
    library = ctypes.CDLL(f"libcublasLt.so.{torch.version.cuda.split('.')[0]}")  # PyTorch's own
    handle = c_void_p()
    _check(library.cublasLtCreate(byref(handle)))
    return library, handle, workspace


def _check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"cuBLASLt failed with status {status}")


def _create(kind: str, *arguments: object, attributes: dict[int, Any]) -> c_void_p:
    library, created = _library()[0], c_void_p()
    _check(getattr(library, f"cublasLt{kind}Create")(byref(created), *arguments))
    set_attribute = getattr(library, f"cublasLt{kind}SetAttribute")
    for attribute, value in attributes.items():
        _check(set_attribute(created, attribute, byref(value), c_size_t(ctypes.sizeof(value))))
    return created


def _layout(x: Any) -> c_void_p:
    """The memory of a batch of dense matrices, seen as column-major."""
    batch, rows, columns = x.shape if x.is_contiguous() else x.mT.shape
    geometry = c_uint64(columns), c_uint64(rows), c_int64(columns)
    attributes = {_BATCH_COUNT: c_int(batch), _BATCH_STRIDE: c_int64(rows * columns)}
    return _create("MatrixLayout", _DATA_TYPES[x.dtype], *geometry, attributes=attributes)


def candidates(a: Any, b: Any, out: Any, in_tf32: bool, gelu_bias: Any = None) -> list[Product]:
    """The tensors are 3-D, and `out` is row-major. The list is empty if cuBLASLt refuses them.

    With `gelu_bias`, each adds that and applies GELU in its tanh form.
    """
    library, handle, workspace = _library()
    in_float32 = _COMPUTE_32F_FAST_TF32 if in_tf32 else _COMPUTE_32F
    compute, scalar_type = _ARITHMETIC.get(a.dtype, (in_float32, torch.float32))
    # cuBLASLt is column-major, so it computes out.T = b.T @ a.T.
    attributes: dict[int, Any] = {
        _TRANSA: c_int(not b.is_contiguous()),
        _TRANSB: c_int(not a.is_contiguous()),
    }
    if gelu_bias is not None:
        attributes |= {_EPILOGUE: c_int(_GELU_BIAS), _BIAS_POINTER: c_void_p(gelu_bias.data_ptr())}
    operation = _create("MatmulDesc", compute, _DATA_TYPES[scalar_type], attributes=attributes)
    layouts = _layout(b), _layout(a), _layout(out), _layout(out)
    limit = _create(
        "MatmulPreference", attributes={_MAX_WORKSPACE_BYTES: c_size_t(WORKSPACE_BYTES)}
    )
    found, count = (_Candidate * CANDIDATES)(), c_int()
    library.cublasLtMatmulAlgoGetHeuristic(
        handle, operation, *layouts, limit, CANDIDATES, found, byref(count)
    )
    scalars = tuple(torch.tensor([1, 0], dtype=scalar_type))

    def multiply(index: int, a: Any, b: Any, out: Any) -> None:
        first, second, result, scratch = (c_void_p(x.data_ptr()) for x in (b, a, out, workspace))
        one, zero = (c_void_p(x.data_ptr()) for x in scalars)
        _check(
            library.cublasLtMatmul(
                *(handle, operation, one, first, layouts[0], second, layouts[1]),
                *(zero, result, layouts[2], result, layouts[3], byref(found[index])),
                *(scratch, c_size_t(WORKSPACE_BYTES)),
                c_void_p(torch.cuda.current_stream().cuda_stream),
            )
        )

    return [functools.partial(multiply, index) for index in range(count.value)]

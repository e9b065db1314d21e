"""The libraries that `bench` compares, each behind the same few functions."""

import contextlib
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tcgemm

Array = NDArray[Any]


def result_type(operand_type: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.int32) if operand_type == np.int8 else operand_type


@dataclass(frozen=True)
class Contender:
    name: str
    version: str
    uses_gpu: bool
    multiply: Callable[[Any, Any], Any]  # gives a new array of the `result_type`
    upload: Callable[[Array], Any] = np.asarray
    download: Callable[[Any], Array] = np.asarray
    on_stream: Callable[[int], AbstractContextManager[object]] = contextlib.nullcontext

    def from_host(self, a: Array, b: Array) -> Array:
        if self.name == "tcgemm":  # which does its own transfers
            return self.download(self.multiply(a, b))
        return self.download(self.multiply(self.upload(a), self.upload(b)))


def _tcgemm(has_gpu: bool) -> Contender:
    return Contender(
        "tcgemm",
        tcgemm.__version__,
        has_gpu,
        lambda a, b: tcgemm.gemm(a, b, out_dtype=result_type(a.dtype)),
        tcgemm.to_device,
        on_stream=lambda handle: tcgemm.options(stream=handle),
    )


def _numpy(numpy: Any, _has_gpu: bool) -> Contender:
    def multiply(a: Array, b: Array) -> Array:
        wanted = result_type(a.dtype)
        product: Array = np.matmul(a, b, dtype=wanted if wanted.kind == "i" else None)
        return product.astype(wanted, copy=False)  # bfloat16 gives float32

    return Contender("NumPy", numpy.__version__, False, multiply)


def _pytorch(torch: Any, has_gpu: bool) -> Contender:
    uses_gpu = has_gpu and torch.cuda.is_available()

    def upload(x: Array) -> Any:
        # PyTorch does not know that NumPy can hold bfloat16.
        is_bfloat16 = x.dtype == "bfloat16"
        tensor = torch.from_numpy(x.view(np.int16) if is_bfloat16 else x)
        tensor = tensor.view(torch.bfloat16) if is_bfloat16 else tensor
        return tensor.cuda() if uses_gpu else tensor

    def download(tensor: Any) -> Any:
        if tensor.dtype == torch.bfloat16:
            return tensor.cpu().view(torch.int16).numpy().view("bfloat16")
        return tensor.cpu().numpy()

    return Contender(
        "PyTorch",
        str(torch.__version__),
        uses_gpu,
        lambda a, b: torch._int_mm(a, b) if a.dtype == torch.int8 else torch.mm(a, b),
        upload,
        download,
        lambda handle: torch.cuda.stream(torch.cuda.ExternalStream(handle)),
    )


def _cupy(cupy: Any, has_gpu: bool) -> Contender:
    if not has_gpu:
        raise RuntimeError("it needs a GPU")

    def multiply(a: Any, b: Any) -> Any:
        if a.dtype == np.int8:  # its own product wraps in int8; float64 is exact, and uses cuBLAS
            return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int32)
        return (a @ b).astype(a.dtype, copy=False)

    def on_stream(handle: int) -> Any:
        if not hasattr(cupy.cuda.Stream, "from_external"):  # before CuPy 14
            return cupy.cuda.ExternalStream(handle)
        return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))

    return Contender(
        "CuPy", cupy.__version__, True, multiply, cupy.asarray, cupy.asnumpy, on_stream
    )


PEERS: dict[str, Callable[[Any, bool], Contender]] = {
    "numpy": _numpy,
    "torch": _pytorch,
    "cupy": _cupy,
}


def find_contenders(peers: list[str], has_gpu: bool) -> tuple[list[Contender], dict[str, str]]:
    """tcgemm and the peers that work here; and why each other peer is left out."""
    importlib.import_module("ml_dtypes")  # it gives NumPy the name "bfloat16"
    found, absent = [_tcgemm(has_gpu)], {}
    for module in dict.fromkeys(peers):
        try:
            found.append(PEERS[module](importlib.import_module(module), has_gpu))
        except Exception as error:  # a broken installation can raise anything
            is_missing = isinstance(error, ModuleNotFoundError) and error.name == module
            absent[module] = "not installed" if is_missing else first_line(error)
    return found, absent


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__

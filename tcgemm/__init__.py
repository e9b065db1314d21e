"""Multiply NumPy arrays on NVIDIA tensor cores, or on the CPU where there is no GPU."""

import atexit
import importlib
from typing import TYPE_CHECKING

from tcgemm import _built, _core, _hooks, _host_limits  # noqa: F401
from tcgemm._array import DeviceArray, empty, to_device
from tcgemm._core import empty_cache, gemm, linear, matmul, synchronize
from tcgemm._errors import BackendUnavailable, DeviceError
from tcgemm._explain import Plan, explain
from tcgemm._machine import Info, Kernel, info, kernels, memory_info
from tcgemm._options import options
from tcgemm._quantize import Quantized, quantize
from tcgemm._tune import Tuning, tune
from tcgemm._version import __version__

__all__ = [
    "BackendUnavailable",
    "DeviceArray",
    "DeviceError",
    "Info",
    "Kernel",
    "Plan",
    "Quantized",
    "Tuning",
    "__version__",
    "empty",
    "empty_cache",
    "explain",
    "gemm",
    "info",
    "kernels",
    "linear",
    "matmul",
    "memory_info",
    "options",
    "quantize",
    "synchronize",
    "testing",
    "to_device",
    "tune",
]

if TYPE_CHECKING:
    from tcgemm import dask as dask
    from tcgemm import testing
else:
    # Hidden from type checkers, which would take it to mean that every name exists.
    _LAZY_MODULES = ("dask", "testing")

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'tcgemm' has no attribute {name!r}")
        return importlib.import_module(f"tcgemm.{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_core.connect(_hooks)
_host_limits.obey()
atexit.register(_core.stop_releasing)

# Pickles and tracebacks name these by their module, and only the public one is there to stay.
for _public in (
    BackendUnavailable,
    DeviceArray,
    DeviceError,
    Info,
    Kernel,
    Plan,
    Quantized,
    Tuning,
    gemm,
    linear,
    matmul,
    quantize,
    to_device,
    tune,
):
    _public.__module__ = __name__

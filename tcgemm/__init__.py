"""Multiply NumPy arrays on NVIDIA tensor cores, or on the CPU where there is no GPU."""

import atexit
import importlib
from typing import TYPE_CHECKING

from tcgemm import _built, _core, _hooks, _host_limits, _pickles  # noqa: F401
from tcgemm._accelerate import Acceleration, accelerate
from tcgemm._array.device_array import DeviceArray, empty, to_device
from tcgemm._array.quantized import Quantized
from tcgemm._array.quantizing import quantize
from tcgemm._core import empty_cache, synchronize
from tcgemm._einsum.public import einsum, tensordot
from tcgemm._errors import BackendUnavailable, DeviceError
from tcgemm._inspect.machine import Info, Kernel, info, kernels, memory_info
from tcgemm._inspect.plan import Plan, explain
from tcgemm._options import options
from tcgemm._products import gemm, linear, matmul, nearest
from tcgemm._tune.tuning import Tuning, tune
from tcgemm._version import __version__

# Not for programs: IPython and opt_einsum look them up here.
from tcgemm._einsum.public import transpose  # noqa: F401  # isort: skip
from tcgemm._ipython import load_ipython_extension, unload_ipython_extension  # noqa: F401  # isort: skip

__all__ = [
    "Acceleration",
    "BackendUnavailable",
    "DeviceArray",
    "DeviceError",
    "Info",
    "Kernel",
    "Plan",
    "Quantized",
    "Tuning",
    "__version__",
    "accelerate",
    "einsum",
    "empty",
    "empty_cache",
    "explain",
    "gemm",
    "info",
    "kernels",
    "linear",
    "matmul",
    "memory_info",
    "nearest",
    "options",
    "quantize",
    "synchronize",
    "tensordot",
    "testing",
    "to_device",
    "tune",
]

if TYPE_CHECKING:
    from tcgemm import dask as dask
    from tcgemm import testing
    from tcgemm import torch as torch
else:
    # Hidden from type checkers, which would take it to mean that every name exists.
    _LAZY_MODULES = ("dask", "testing", "torch")

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'tcgemm' has no attribute {name!r}")
        return importlib.import_module(f"tcgemm.{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_core.connect(_hooks)
_pickles.publish(globals())
_host_limits.obey()
atexit.register(_core.stop_releasing)

"""Other libraries' types, devices, streams and scalars, in tcgemm's terms."""

import functools
import importlib
import math
import re
import sys
from typing import Any

import numpy as np

from tcgemm._array.libraries import check_readable

# Of their streams from before `__cuda_stream__`.
_STREAM_HANDLES = {"torch": ("cuda_stream", "native_handle"), "cupy": ("ptr",)}


def _library(x: object) -> str:
    return type(x).__module__.partition(".")[0]


def plain_dtype(dtype: Any) -> Any:
    """CuPy's and JAX's are NumPy's already."""
    return _of_torch_dtype(dtype) if type(dtype).__module__ == "torch" else dtype


@functools.lru_cache(maxsize=64)
def _of_torch_dtype(dtype: Any) -> Any:
    name = str(dtype).removeprefix("torch.")
    if name in ("bfloat16", "float8_e4m3fn", "float8_e5m2"):
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return np.dtype(name) if name in np.sctypeDict else dtype


def plain_device(device: Any) -> Any:
    library = _library(device)
    if library == "cupy":
        return getattr(device, "id", device)
    if library in ("jax", "jaxlib") and getattr(device, "platform", None) in ("cpu", "gpu"):
        return "cpu" if device.platform == "cpu" else device.local_hardware_id
    if library != "torch" and not isinstance(device, str):
        return device
    if not (match := re.fullmatch(r"(cpu|cuda)(?::([0-9]+))?", str(device))):
        return device
    if match[1] == "cpu":
        return "cpu"
    torch = sys.modules.get("torch")
    if match[2] is None and torch and torch.cuda.is_initialized():
        return torch.cuda.current_device()
    return int(match[2] or 0)


def plain_stream(stream: Any) -> Any:
    if hasattr(stream, "__cuda_stream__"):
        described = stream.__cuda_stream__()
        return described[1] if isinstance(described, tuple) and len(described) > 1 else stream
    handles = _STREAM_HANDLES.get(_library(stream), ())
    return next((getattr(stream, name) for name in handles if hasattr(stream, name)), stream)


def plain_scalar(function: str, name: str, x: Any) -> Any:
    check_readable(function, name, x)
    is_array = hasattr(x, "shape") and hasattr(x, "item")
    is_one = is_array and math.prod(x.shape) == 1 and (not x.shape or not isinstance(x, np.ndarray))
    return x.item() if is_one else x

"""Arithmetic on NumPy's, PyTorch's or CuPy's arrays, where they live.

Their modules share most names, so code takes one as `xp`. Here is what they spell differently.
"""

import importlib
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tcgemm._array.spellings import plain_dtype


def namespace_of(x: object) -> Any:
    for name, kind in ("torch", "Tensor"), ("cupy", "ndarray"):
        if isinstance(x, getattr(sys.modules.get(name), kind, ())):
            return sys.modules[name]
    return np


def is_torch(xp: Any) -> bool:
    return bool(xp.__name__ == "torch")


def dtype_of(x: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = plain_dtype(x.dtype)
    return dtype


def has_type(xp: Any, dtype: np.dtype[Any]) -> bool:
    """With arithmetic, or at least a conversion to float64."""
    if is_torch(xp):
        return hasattr(xp, dtype.name) and (dtype.kind != "u" or dtype.itemsize == 1)
    return xp is np or dtype.isbuiltin == 1


def astype(x: Any, dtype: DTypeLike) -> Any:
    xp = namespace_of(x)
    return x.to(getattr(xp, np.dtype(dtype).name)) if is_torch(xp) else x.astype(dtype)


def as_array(x: Any) -> Any:
    """NumPy's arithmetic makes a scalar of an array with no axes."""
    return np.asarray(x) if namespace_of(x) is np else x


def to_host(x: Any) -> NDArray[Any]:
    xp = namespace_of(x)
    if not is_torch(xp):
        return np.asarray(x if xp is np else x.get())
    # As bytes, since PyTorch gives NumPy no bfloat16 or float8.
    bits = xp.empty(x.shape, dtype=x.dtype, device="cpu").copy_(x).reshape(-1).view(xp.uint8)
    return np.asarray(bits.numpy().view(dtype_of(x)).reshape(x.shape))


def beside(model: Any, x: Any) -> Any:
    """`x` in the model's library and on its device."""
    xp = namespace_of(model)
    if xp is np:
        return to_host(x)
    if namespace_of(x) is xp and x.device == model.device:
        return x
    host = to_host(x)
    if not is_torch(xp):
        with model.device:
            return xp.asarray(host)
    dtype = getattr(xp, host.dtype.name)
    if not host.size:
        return xp.empty(host.shape, dtype=dtype, device=model.device)
    bits = xp.from_numpy(host.flatten().view(np.uint8))
    return bits.view(dtype).reshape(host.shape).to(model.device)


def matmul(a: Any, b: Any) -> Any:
    """Of float64 and complex128, which PyTorch does not mix."""
    if a.dtype != b.dtype:
        a, b = astype(a, np.complex128), astype(b, np.complex128)
    return as_array(a @ b)


def sign(x: Any) -> Any:
    xp = namespace_of(x)
    return xp.sgn(x) if is_torch(xp) else xp.sign(x)


def erfc(x: Any) -> Any:
    xp = namespace_of(x)
    if xp is np:
        return np.vectorize(math.erfc, otypes="d")(x)
    return (xp if is_torch(xp) else importlib.import_module("cupyx.scipy.special")).erfc(x)

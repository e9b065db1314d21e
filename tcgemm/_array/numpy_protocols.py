"""What NumPy's own functions do when they are given a DeviceArray."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tcgemm import _core

# Taken when tcgemm is imported, since a program may then put ours in their place.
numpy_matmul, numpy_einsum, numpy_tensordot = np.matmul, np.einsum, np.tensordot

# For each of NumPy's products, ours. The modules that have them fill it in.
ON_THE_DEVICE: dict[Callable[..., Any], Callable[..., Any]] = {}


def call_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
    """Any other is refused, or an operator would download its array in silence."""
    if ufunc is numpy_matmul and method == "__call__":
        return _core.matmul(*inputs, **keywords)
    raise TypeError(
        f"a DeviceArray does not support {ufunc.__name__}, nor any ufunc but matmul; download it "
        "with .numpy(), or share it with cupy.asarray or torch.from_dlpack"
    )


def call_function(
    function: Callable[..., Any], types: Collection[type], arguments: Any, keywords: Any
) -> Any:
    if ours := ON_THE_DEVICE.get(function):
        return ours(*arguments, **keywords)
    # The others do what they would if the array had no say. Most of them download it.
    if all(kind is np.ndarray or issubclass(kind, _core.Array) for kind in types):
        return np.empty(0).__array_function__(function, (np.ndarray,), arguments, keywords)
    named = {name: _downloaded(x) for name, x in keywords.items()}
    return function(*_downloaded(arguments), **named)


def _downloaded(x: Any) -> Any:
    """Another library takes NumPy's arrays beside its own, but does not know ours."""
    if type(x) in (list, tuple):
        return type(x)(map(_downloaded, x))
    return np.asarray(x) if isinstance(x, _core.Array) else x

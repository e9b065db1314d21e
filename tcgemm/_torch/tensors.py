"""Between other arrays and types, and PyTorch's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tcgemm import _core


def torch_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    import ml_dtypes  # noqa: F401 (it teaches NumPy the name "bfloat16")

    if not isinstance(found := getattr(torch, np.dtype(dtype).name, None), torch.dtype):
        raise TypeError(f"PyTorch has no type {np.dtype(dtype)}, so that cannot go with a tensor")
    return found


def copy_to_tensor(function: str, x: Any, device: torch.device) -> Tensor:
    source = _core.operand(function, x)
    copy = torch.empty(source.shape, dtype=torch_dtype(source.dtype), device=device)
    _core.copy(function, _core.operand(function, copy), source, stream=None, device=None)
    return copy

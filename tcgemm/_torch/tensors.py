"""Between other arrays and types, and PyTorch's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tcgemm import _core


def torch_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    # NumPy knows bfloat16's name only once ml_dtypes is imported, and torch.compile no dtype.
    name = dtype if isinstance(dtype, str) else getattr(dtype, "__name__", None)
    is_spelled_alike = isinstance(name, str) and (name[-1:].isdigit() or "float8" in name)
    found = getattr(torch, name, None) if is_spelled_alike else None  # type: ignore[arg-type]
    return found if isinstance(found, torch.dtype) else getattr(torch, np.dtype(dtype).name)


def copy_to_tensor(function: str, x: Any, device: torch.device) -> Tensor:
    source = _core.operand(function, x)
    copy = torch.empty(source.shape, dtype=torch_dtype(source.dtype), device=device)
    _core.copy(function, _core.operand(function, copy), source, stream=None, device=None)
    return copy

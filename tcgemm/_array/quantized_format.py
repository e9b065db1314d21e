"""The types and groups that a quantized array may have, and the shapes in which it is stored."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from tcgemm._array.spellings import plain_dtype

GroupSize = int | tuple[int, int]

_TYPES = "int4", "int8", "float8_e4m3fn"
_INT4_BLOCK = 32  # see csrc/problem/formulas/quantization.h
WHOLE = 1 << 56  # longer than any axis


class Parts(NamedTuple):
    """A quantized array as the C module takes it. Scale and zero broadcast to the groups."""

    stored: Any
    scale: Any
    zero: Any
    columns: int
    group_rows: int
    group_columns: int
    is_huge: bool = False


def checked_type(subject: str, dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, str):
        import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)

    wanted = "but it must be int4, int8 or float8_e4m3fn"
    try:
        found: np.dtype[Any] = np.dtype(plain_dtype(dtype))
    except TypeError:
        raise TypeError(f"{subject} is {dtype!r}, {wanted}") from None
    if found.name not in _TYPES:
        raise TypeError(f"{subject} is {found}, {wanted}")
    return found


def checked_group_size(function: str, size: Any) -> GroupSize | None:
    if size is None:
        return None
    is_pair = isinstance(size, tuple | list) and len(size) == 2
    given = size if is_pair else [size]
    problem = f"{function}: group_size is {size!r}, but it must be a positive integer, or two"
    if any(isinstance(each, bool) for each in given):
        raise TypeError(problem)
    try:
        lengths = [operator.index(each) for each in given]
    except TypeError:
        raise TypeError(problem) from None
    if min(lengths) < 1:
        raise ValueError(problem)
    return (lengths[0], lengths[1]) if is_pair else lengths[0]


def group_shape(size: GroupSize) -> tuple[int, int]:
    rows, columns = (1, size) if isinstance(size, int) else size
    return min(rows, WHOLE), min(columns, WHOLE)


def group_counts(function: str, shape: tuple[int, ...], size: GroupSize) -> tuple[int, ...]:
    sizes = (size,) if isinstance(size, int) else size
    if (first := len(shape) - len(sizes)) < 0:
        raise ValueError(f"{function}: the array is {shape}, too few axes for group_size={size}")
    return *shape[:first], *(-(-x // each) for x, each in zip(shape[first:], sizes, strict=True))


def storage(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if dtype.name != "int4":
        return shape, dtype
    blocks = math.ceil((shape[-1] if shape else 1) / _INT4_BLOCK)
    return (*shape[:-1], blocks * _INT4_BLOCK // 2), np.dtype(np.uint8)

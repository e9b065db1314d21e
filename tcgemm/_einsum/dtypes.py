"""The type that a contraction is computed in."""

import functools
from typing import Any

import numpy as np

from tcgemm._array.numpy_protocols import numpy_matmul
from tcgemm._array.spellings import plain_dtype
from tcgemm._einsum.operations import DType


def native(given: Any) -> DType:
    if isinstance(given, str):
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name "bfloat16")
    dtype: DType = np.dtype(plain_dtype(given))
    return dtype if dtype.isnative else dtype.newbyteorder()


@functools.lru_cache(maxsize=64)
def is_beyond_kernels(dtype: DType | None) -> bool:
    return dtype is not None and (
        dtype.kind in "OSUTMm" or dtype.type in (np.longdouble, np.clongdouble)
    )


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize < 4 and dtype.kind not in "biu"


def holds(wide: DType, narrow: DType) -> bool:
    return wide == narrow or np.can_cast(narrow, wide)


@functools.lru_cache(maxsize=256)
def common_type(
    function: str,
    operands: tuple[DType, ...],
    out: DType | None,
    named: DType | None,
    casting: Any,
    keeps_bfloat16: bool,
) -> DType:
    """As in numpy.einsum, `out` has a say in it. ml_dtypes' types go by numpy.matmul's rule."""
    given = operands if out is None else (*operands, out)
    if named is not None:
        common = named
    elif (keeps_bfloat16 or out is not None) and all(x.name == "bfloat16" for x in given):
        common = given[0]
    else:
        in_numpy = (
            numpy_matmul.resolve_dtypes((x, x, None))[2] if x.isbuiltin == 2 else x for x in given
        )
        common = np.result_type(*in_numpy)
    casts = [(x, common) for x in operands] + ([] if out is None else [(common, out)])
    for source, target in casts:
        if not np.can_cast(source, target, casting):
            raise TypeError(
                f"{function}: {source} cannot be cast to {target} by the rule {casting!r}"
            )
    return common

"""For the tests of the CPU's methods."""

import numpy as np
import pytest

import tcgemm
from support.arrays import in_layout, sample

FLOATS_AND_COMPLEX = "float32", "float64", "complex64", "complex128"


def with_each_float_kernel(*dtypes):
    """Each type, with each kernel of this CPU for its precision."""
    pairs = [
        (kernel.name, dtype)
        for dtype in dtypes or FLOATS_AND_COMPLEX
        for kernel in tcgemm.kernels()
        if kernel.available and kernel.name.startswith(f"cpu_f{np.finfo(dtype).bits}_")
    ]
    return pytest.mark.parametrize(("kernel", "dtype"), pairs)


def whole(shape, dtype, seed=0):
    """Small integers make every sum exact, so that one lost or stray term shows."""
    return np.round(sample(shape, dtype, seed))


def in_each_layout(x):
    yield in_layout(x, "C")
    yield in_layout(x, "F")
    yield np.repeat(x, 2, axis=-1)[..., ::2]
    yield x[..., ::-1, ::-1].copy()[..., ::-1, ::-1]
    yield x.astype(x.dtype.newbyteorder())

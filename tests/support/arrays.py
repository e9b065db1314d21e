"""Inputs."""

import numpy as np
from numpy.lib.stride_tricks import as_strided


def is_integer(dtype):
    return np.dtype(dtype).kind in "biu"


def sample(shape, dtype=np.float16, seed=0):
    """Normal floats or complex numbers, or integers over their type's whole range."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.3)
    if is_integer(dtype):
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    if dtype.kind == "c":
        return (sample(shape, "f8", seed) + 1j * sample(shape, "f8", seed + 100)).astype(dtype)
    return np.asarray(random.standard_normal(shape)).astype(dtype)


def operands(m, n, k, dtype=np.float16):
    return sample((m, k), dtype, seed=1), sample((k, n), dtype, seed=2)


def endless_operand():
    """`x @ x.T` takes hours, in little memory: each row is the one before it, moved on by one."""
    return np.lib.stride_tricks.sliding_window_view(np.ones(10**7 + 999, np.float16), 10**7)


def phantom(*shape, dtype=np.float16):
    """Claims memory that it lacks, which explain does not read."""
    strides = np.cumprod([np.dtype(dtype).itemsize, *shape[:0:-1]])[::-1]
    return as_strided(np.empty(1, dtype), shape, strides)


def in_layout(x, order):
    """Row-major matrices for "C", column-major ones for "F"."""
    return np.ascontiguousarray(x) if order == "C" else np.ascontiguousarray(x.mT).mT


def rounded_to_tf32(x):
    """To 11 binary digits, ties to even. For values in float32's normal range."""
    fraction, exponent = np.frexp(np.asarray(x, np.float64))
    return np.ldexp(np.rint(fraction * 2**11), exponent - 11).astype(np.float32)

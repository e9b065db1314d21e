"""Quantized weights by plain NumPy, and layers of them whose results are exact."""

import ml_dtypes  # noqa: F401 (it teaches NumPy its types' names)
import numpy as np

import tcgemm

FLOAT8 = "float8_e4m3fn"
LIMITS = {"int4": 7, "int8": 127, FLOAT8: 448}


def spread(groups, shape, group_size):
    """A scale or a zero for each value."""
    if group_size is None:
        return np.broadcast_to(groups, shape)
    for axis, length in zip((-1, -2), np.atleast_1d(group_size)[::-1], strict=False):
        groups = np.take(groups, np.arange(shape[axis]) // length, axis)
    return groups


def rounded_in_groups(weight, dtype, group_size):
    """Returns the values and the scales that `quantize` should."""
    rows, depth = (1, group_size) if isinstance(group_size, int) else group_size
    largest = abs(weight)
    for axis, length in (-2, rows), (-1, depth):
        largest = np.maximum.reduceat(largest, np.arange(0, weight.shape[axis], length), axis)
    scale = np.maximum(largest / np.float32(LIMITS[dtype]), np.finfo("f4").tiny)
    values = weight / spread(scale, weight.shape, group_size)
    return (values if dtype == FLOAT8 else np.rint(values)).astype(dtype), scale


def exact_weight(n, k, dtype, group_size=None, has_zeros=False, seed=0):
    """Every value of an integer type, and powers of two for scales. Returns it as floats too."""
    random = np.random.default_rng(seed)
    limit = 128 if dtype == "int8" else 8
    values = random.integers(-limit, limit, (n, k))
    rows, depth = group_size if isinstance(group_size, tuple) else (1, group_size or k)
    groups = -(-n // rows), -(-k // depth)
    scale = 2.0 ** random.integers(-2, 2, groups)
    zero = random.integers(-limit, limit, groups) if has_zeros else None
    floats = values - (spread(zero, (n, k), group_size) if has_zeros else 0)
    return (
        tcgemm.Quantized(values.astype(dtype), scale, zero=zero, group_size=group_size),
        (floats * spread(scale, (n, k), group_size)).astype("f4"),
    )


def exact_x(shape, dtype, seed=1):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def x_that_quantizes_exactly(shape, dtype, depth):
    """Each group's peak is the type's limit times a power of two. Zero those inputs' weights."""
    x = exact_x(shape, "f4")
    x[..., ::depth] = LIMITS[dtype]
    scale = 2.0 ** np.random.default_rng(2).integers(-1, 2, x[..., ::depth].shape)
    return (x * spread(scale, shape, depth)).astype("f4")


def without_inputs(weight, floats, step):
    values, floats = np.array(weight.values), floats.copy()
    values[:, ::step] = floats[:, ::step] = 0
    return tcgemm.Quantized(values, weight.scale, group_size=weight.group_size), floats

"""Hopper's sum of finite terms, in NumPy."""

import ml_dtypes
import numpy as np


def keep_bits(x, exponent, bits):
    step = 2.0 ** (exponent - bits)
    return np.trunc(x / step) * step


def tensor_core(a, b, group=16, aligned=25, kept=23, run=None):
    """Hopper's sum: each group of terms joins the running sum on the largest exponent's grid."""

    def exponent(x, dtype):
        lowest = ml_dtypes.finfo(dtype).minexp
        return np.where(x == 0, -400, np.maximum(np.frexp(x)[1] - 1, lowest))

    if run:
        starts = range(0, len(b), run)
        runs = (
            tensor_core(a[:, i : i + run], b[i : i + run], group, aligned, kept) for i in starts
        )
        return sum(runs)
    x, y = a.astype(np.float64).T[:, :, None], b.astype(np.float64)[:, None]
    terms, exponents = x * y, exponent(x, a.dtype) + exponent(y, b.dtype)
    running = np.zeros(terms.shape[1:])
    for i in range(0, len(b), group):
        top = np.maximum(exponents[i : i + group].max(0), exponent(running, np.float32))
        running = keep_bits(np.array([running, *terms[i : i + group]]), top, aligned).sum(0)
        running = keep_bits(running, exponent(running, np.float32), kept)
    return running.astype(np.float32)


FLOAT8_CORE = {"group": 32, "aligned": 13, "kept": 13, "run": 128}

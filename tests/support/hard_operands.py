"""Operands that reach the corners of a tensor core's arithmetic."""

import ml_dtypes
import numpy as np

# The types of a and b, and the keywords, for each of Hopper's floating-point instructions.
INSTRUCTIONS = {
    "fp16": ("float16", "float16", {}),
    "fp16_sum16": ("float16", "float16", {"accumulate": "fp16"}),
    "bf16": ("bfloat16", "bfloat16", {}),
    "tf32": ("float32", "float32", {"precision": "tf32"}),
    "e4m3": ("float8_e4m3fn", "float8_e4m3fn", {}),
    "e5m2": ("float8_e5m2", "float8_e5m2", {}),
    "e4m3_e5m2": ("float8_e4m3fn", "float8_e5m2", {}),
    "e5m2_e4m3": ("float8_e5m2", "float8_e4m3fn", {}),
}


def bits(x):
    x = np.asarray(x)
    return x.view(f"u{x.itemsize}")


def hard_rows(random, count, k, dtype):
    """Each row has a size and a spread of its own, and may hold zeros, infinities and NaN."""
    info = ml_dtypes.finfo(dtype)
    top = 2**info.nexp - 1

    def for_each_row(*choices):
        return random.choice(choices, (count, 1))

    anywhere = random.integers(0, top, (count, 1))
    # The second and third are where two factors' product underflows and overflows float32.
    centres = np.array([top // 2, top // 4 - 4, top * 3 // 4, 0, top - 1])
    centre = np.where(for_each_row(True, False), anywhere, for_each_row(*centres))
    spread = for_each_row(0, 1, 2, 4, 12) * random.standard_normal((count, k))
    exponent = np.clip(np.rint(centre + spread), 0, top - 1).astype(np.uint32)
    fraction = random.integers(0, 2**info.nmant, (count, k))
    fraction >>= random.integers(0, info.nmant, (count, k)) * for_each_row(0, 0, 1)
    fraction |= for_each_row(*[0] * 9, 2**info.nmant - 1)
    codes = exponent << info.nmant | fraction
    codes *= random.random((count, k)) < for_each_row(1, 1, 1, 1, 0.5, 0.1, 0.02)
    special = top << info.nmant | random.choice([0, 0, 1, 2**info.nmant - 1], (count, k))
    codes = np.where(random.random((count, k)) < for_each_row(*[0] * 15, 2 / k), special, codes)
    is_negative = random.random((count, k)) < for_each_row(0, 0.5, 0.5, 1)
    return (codes + is_negative * 2 ** (info.bits - 1)).astype(f"u{info.bits // 8}").view(dtype)


def hard_operands(m, n, k, a_type, b_type, seed=0):
    """In a sixteenth of the sums, most terms cancel in pairs."""
    random = np.random.default_rng(seed)
    a, b = hard_rows(random, m, k, np.dtype(a_type)), hard_rows(random, n, k, np.dtype(b_type))
    first, second = np.split(random.permutation(k)[: k * 7 // 16 * 2], 2)
    a[::4, second], b[::4, second] = -a[::4, first], b[::4, first]
    return a, b.T

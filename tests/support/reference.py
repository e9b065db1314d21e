"""What a product must give."""

import ml_dtypes
import numpy as np

from support.arrays import is_integer


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def _exact_integer_product(a, b):
    if max(a.itemsize, b.itemsize) == 1:  # float64 holds these sums, and is far faster
        return np.asarray(a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
    return np.asarray(a.astype(np.int64) @ b.astype(np.int64))


def assert_product(actual, a, b, c=None, *, alpha=1, beta=1, summed_in=np.float32):
    """Integers must be exact, wrap-around included. Floats must be within the worst case for K."""
    actual, a, b = np.asarray(actual), np.asarray(a), np.asarray(b)
    c = np.zeros((), np.int8) if c is None else np.asarray(c)
    if is_integer(actual.dtype):
        with np.errstate(over="ignore"):
            expected = alpha * _exact_integer_product(a, b) + beta * c.astype(np.int64)
        assert_same(actual, np.asarray(expected).astype(actual.dtype))
        return

    may_use_float8_cores = all(x.itemsize == 1 and x.dtype.kind not in "iu" for x in (a, b))
    a, b, c = (x.astype(np.float64) for x in (a, b, c))
    expected = alpha * (a @ b) + beta * c
    assert actual.shape == expected.shape
    terms = abs(alpha) * (abs(a) @ abs(b)) + abs(beta * c)
    k = a.shape[-1]
    # Tensor cores chop, so each addition may cost a whole digit. Float16 sums round 16 at a time.
    bound = (k + 3) * np.finfo(np.promote_types(summed_in, np.float32)).eps * terms
    if summed_in == np.float16:
        bound += (k // 16 + 1) * 2.0**-11 * (terms + 2.0**-14)
    if may_use_float8_cores:  # they chop each term, and each group of 32, to 13 fraction bits
        bound += (min(k, 128) + 8) * 2.0**-13 * terms
    result = ml_dtypes.finfo(actual.dtype.newbyteorder("="))
    bound += float(result.eps) / 2 * (abs(expected) + bound) + float(result.smallest_subnormal)
    wrong = ~(abs(actual.astype(np.float64) - expected) <= bound)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} are wrong, first {np.argwhere(wrong)[0]}"
    )

"""Inputs, the reference, and other things that many tests need."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tcgemm

ROOT = Path(__file__).parents[2]


def on_gpu(*values, **keywords):
    return pytest.param(*values, marks=pytest.mark.gpu, **keywords)


fills_the_gpu = pytest.mark.skipif(
    "PYTEST_XDIST_WORKER" in os.environ, reason="takes all of the GPU's memory"
)


def sanitizer_marks(kernel):
    """wgmma's rows share one kernel's code, so a few stand for all under compute-sanitizer."""
    chosen = (
        "f16_128x208",
        "f16_64x16",
        "i8_128x256",
        "tf32_64x96",
        "fp8_64x64",
        "fp16x3_128x128",
        "i64_64x128",
        "f16_sum16_64x64",
    )
    return (
        [pytest.mark.sanitize]
        if kernel.backend != "wgmma" or kernel.name.removeprefix("wgmma_") in chosen
        else []
    )


GENERAL_BACKENDS = ["cpu", on_gpu("simt")]
BACKENDS = [*GENERAL_BACKENDS, on_gpu("wmma"), pytest.param("wgmma", marks=pytest.mark.hopper)]

INTEGER_TYPES = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"]
FLOAT_TYPES = [np.dtype(f"f{size}") for size in (2, 4, 8)]
ML_TYPES = [np.dtype(t) for t in (ml_dtypes.bfloat16, "float8_e4m3fn", "float8_e5m2")]
ALL_TYPES = [np.dtype(bool), *INTEGER_TYPES, *FLOAT_TYPES, *ML_TYPES]

LAYOUTS = ["CC", "CF", "FC", "FF"]

ALONE, PAIRS = (1, 1, 1), [(2, 1, 1), (1, 2, 1)]
CLUSTERS = [ALONE, *PAIRS, (1, 1, 2), (1, 1, 4), (1, 1, 8)]


def is_integer(dtype):
    return np.dtype(dtype).kind in "biu"


def sample(shape, dtype=np.float16, seed=0):
    """Normal floats, or integers over their type's whole range."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.3)
    if is_integer(dtype):
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return np.asarray(random.standard_normal(shape)).astype(dtype)


def operands(m, n, k, dtype=np.float16):
    return sample((m, k), dtype, seed=1), sample((k, n), dtype, seed=2)


def endless_operand():
    """`x @ x.T` takes hours, in little memory: each row is the one before it, moved on by one."""
    return np.lib.stride_tricks.sliding_window_view(np.ones(10**7 + 999, np.float16), 10**7)


def in_layout(x, order):
    """Row-major matrices for "C", column-major ones for "F"."""
    return np.ascontiguousarray(x) if order == "C" else np.ascontiguousarray(x.mT).mT


def rounded_to_tf32(x):
    """To 11 binary digits, ties to even. For values in float32's normal range."""
    fraction, exponent = np.frexp(np.asarray(x, np.float64))
    return np.ldexp(np.rint(fraction * 2**11), exponent - 11).astype(np.float32)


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


def run_python(*arguments, **environment):
    """Runs a new interpreter that imports this same build, and returns it once it has succeeded."""
    path = os.pathsep.join([str(Path(tcgemm.__file__).parents[1]), os.getenv("PYTHONPATH", "")])
    process = subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def run_with_test_modules(source, **environment):
    """The script can import the tests' modules, and has thread_controls as `controls`."""
    prelude = f"sys.path.append({str(ROOT / 'tests')!r})\n"
    prelude += "from support import thread_controls as controls\n"
    return run_script(prelude + textwrap.dedent(source), **environment)


def run_script(source, **environment):
    prelude = "import os, sys, warnings, numpy as np, tcgemm\n"
    return run_python("-c", prelude + textwrap.dedent(source), **environment)

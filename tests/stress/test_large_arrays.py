"""Arrays of more than 2**31 elements on the GPU.

Each is made on the device from a few vectors of small integers, and checked by its exact product
with a thin matrix. Rows differ, so an index that wraps round shows.
"""

import fcntl

import numpy as np
import pytest
from support.reference import assert_same

import tcgemm
from tcgemm import Quantized, gemm, linear

pytestmark = [pytest.mark.gpu, pytest.mark.large]

ROWS, COLUMNS = 2**16 + 272, 2**15  # so that a whole tile lies past 2**31
THIN = 16
NEEDED_BYTES = 20 << 30

random = np.random.default_rng(0)
FILL = random.integers(-3, 4, (ROWS, 1)).astype("f4")
LAST = random.choice([-127, 127], (ROWS, 1)).astype("f4")  # makes each row's scale for int8 one
PROBE = random.integers(-1, 2, (COLUMNS, THIN)).astype("f4")
LEFT, RIGHT = (random.integers(0, 2, s).astype("f4") for s in ((ROWS, THIN), (THIN, COLUMNS)))
FILLED_TIMES_PROBE = FILL * PROBE[:-1].sum(0) + LAST * PROBE[-1]
OUTER_TIMES_PROBE = LEFT @ (RIGHT @ PROBE)

HOPPER = pytest.mark.hopper
each_backend = pytest.mark.parametrize(
    ("backend", "dtype"),
    [("simt", "f4"), ("wmma", "f2"), pytest.param("wgmma", "f2", marks=HOPPER)],
)
each_backend_for_bytes = pytest.mark.parametrize(
    "backend", ["wmma", pytest.param("wgmma", marks=HOPPER)]
)


@pytest.fixture(autouse=True)
def room():
    """Parallel tests take turns."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tcgemm.empty_cache()
        if tcgemm.memory_info().free < NEEDED_BYTES:
            pytest.skip(f"needs {NEEDED_BYTES >> 30} GiB free on the GPU")
        yield
        tcgemm.empty_cache()


def filled(dtype, order="C"):
    x = tcgemm.empty((ROWS, COLUMNS) if order == "C" else (COLUMNS, ROWS), dtype)
    x = x if order == "C" else x.T
    x[:, :-1], x[:, -1:] = FILL, LAST
    return x


def on_device(dtype, *arrays):
    return [tcgemm.to_device(x, dtype) for x in arrays]


def assert_probed(x, expected):
    assert x.shape == (ROWS, COLUMNS)
    assert_same(gemm(x, PROBE.astype(x.dtype), out_dtype="f4", backend="gpu"), expected)


def in_batches(x):
    """A gap after each matrix keeps the batch from being folded into the rows."""
    return x.reshape(-1, THIN, x.shape[1])[:, :-1]


def check_as_operand(x, backend):
    (probe,) = on_device(x.dtype, PROBE)
    with tcgemm.options(backend=backend):
        assert_same(gemm(x, probe, out_dtype="f4"), FILLED_TIMES_PROBE)
        assert_same(gemm(probe.T, x.T, out_dtype="f4"), FILLED_TIMES_PROBE.T)
        assert_same(gemm(in_batches(x), probe, out_dtype="f4"), in_batches(FILLED_TIMES_PROBE))


@pytest.mark.parametrize("order", "CF")
@each_backend
def test_a_b_and_a_batch(backend, dtype, order):
    check_as_operand(filled(dtype, order), backend)


@each_backend_for_bytes
def test_an_operand_that_is_packed_first(backend):
    check_as_operand(filled("i1", "F"), backend)


@each_backend
def test_the_result_c_and_a_batch_of_results(backend, dtype):
    left, right = on_device(dtype, LEFT, RIGHT)
    out = gemm(left, right, out_dtype="f2", backend=backend)
    assert_probed(out, OUTER_TIMES_PROBE)
    assert_same(out[-1], (LEFT[-1] @ RIGHT).astype("f2"))

    gemm(left, right, filled("f2"), beta=-1, out=out, backend=backend)
    expected = OUTER_TIMES_PROBE - FILLED_TIMES_PROBE
    assert_probed(out, expected)

    gemm(in_batches(left), right, alpha=2, out=in_batches(out), backend=backend)
    in_batches(expected)[...] = 2 * in_batches(OUTER_TIMES_PROBE)
    assert_probed(out, expected)


@each_backend_for_bytes
def test_a_result_that_the_finish_step_writes(backend):
    result = tcgemm.matmul(*on_device("i1", LEFT, RIGHT), backend=backend)
    assert_probed(result, OUTER_TIMES_PROBE)


def test_one_axis_as_k_and_as_m():
    x = filled("i1").reshape(-1)
    squares = (COLUMNS - 1) * (FILL.astype("i8") ** 2).sum() + ROWS * 127**2
    assert_same(gemm(x, x, out_dtype="i8"), squares)
    # Packing pads each row to 16 bytes, so this goes in chunks.
    doubled = gemm(x[:, None], *on_device("i1", [[2]]), out_dtype="f2", memory_limit=x.size)
    assert_probed(doubled.reshape(ROWS, COLUMNS), 2 * FILLED_TIMES_PROBE)


def test_copies_that_transpose_reverse_and_convert():
    x = filled("i1")
    assert_probed(x.T.copy().T, FILLED_TIMES_PROBE)
    assert_probed(x[::-1].copy(), FILLED_TIMES_PROBE[::-1])
    assert_probed(x.astype("f2"), FILLED_TIMES_PROBE)


@each_backend_for_bytes
def test_a_layer_with_a_large_x_or_a_large_quantized_weight(backend):
    with tcgemm.options(backend=backend, precision="int8"):
        weight = tcgemm.to_device(Quantized(PROBE.T.astype("i1"), 2))
        result = linear(filled("f2"), weight, activation="relu", out_dtype="f4")
        assert_same(result, np.maximum(2 * FILLED_TIMES_PROBE, 0))

        x = PROBE.T.copy()
        x[:, -1] = 127
        result = linear(x, Quantized(filled("i1"), 1), FILL[:, 0])
        assert_same(result, (FILL * (x[:, :-1].sum(1) + 1) + LAST * 127).T)


@each_backend
def test_a_layer_with_a_large_result_and_residual(backend, dtype):
    x, weight, bias = on_device(dtype, LEFT, RIGHT.T, RIGHT[0])
    out = filled("f2")
    linear(x, weight, bias, activation="relu", residual=out, out=out, backend=backend)
    assert_probed(out, OUTER_TIMES_PROBE + RIGHT[0] @ PROBE + FILLED_TIMES_PROBE)


def test_a_host_array_as_b_as_c_and_copied_both_ways():
    x = np.zeros((ROWS, COLUMNS), "i1")  # of which only the pages that are written take memory
    x[-THIN:] = RIGHT
    expected = np.zeros((ROWS, THIN), "f4")
    expected[-THIN:] = RIGHT @ PROBE
    assert_same(gemm(PROBE.T.astype("i1"), x.T, out_dtype="f4", backend="gpu"), expected.T)
    result = gemm(*on_device("f2", LEFT, RIGHT), x, out_dtype="f2")
    assert_probed(result, OUTER_TIMES_PROBE + expected)
    uploaded = tcgemm.to_device(x)
    assert_probed(uploaded, expected)
    assert_same(uploaded.numpy()[-2 * THIN :], x[-2 * THIN :])

"""The CPU's methods for small matrices, dot products and a long K, and its complex products."""

import itertools

import numpy as np
import pytest
from support.arrays import in_layout, sample
from support.cpu import in_each_layout, whole, with_each_float_kernel
from support.processes import run_script
from support.reference import assert_same

import tcgemm


def assert_only_the_shape_sets_the_bits(a, b, kernel):
    expected = tcgemm.gemm(a, b, backend=kernel, threads=1)
    layouts = zip(*map(in_each_layout, (a, b, np.zeros_like(expected))), strict=True)
    for (x, y, out), threads in zip(layouts, itertools.cycle((2, 7))):
        assert_same(tcgemm.gemm(x, b, backend=kernel, threads=threads), expected)
        assert_same(tcgemm.gemm(a, y, backend=kernel, threads=threads), expected)
        tcgemm.gemm(a, b, out=out, backend=kernel, threads=threads)
        assert_same(out.astype(expected.dtype), expected)


@pytest.mark.parametrize("k", [5, 257])  # the second is too long for the method for small matrices
@with_each_float_kernel()
def test_every_count_of_rows_and_columns_writes_only_its_own(kernel, dtype, k):
    a, b = whole((2, 13, k), dtype, 1), whole((2, k, 65), dtype, 2)
    product = a @ b
    for m, n in [*itertools.product(range(1, 14), (1, 3, 19)), *((13, n) for n in range(1, 66))]:
        frame, expected = np.full((2, 2, 14, 66), 99, dtype)
        expected[:, :m, :n] = product[:, :m, :n]
        tcgemm.gemm(a[:, :m], b[..., :n], out=frame[:, :m, :n], backend=kernel)
        assert_same(frame, expected)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((3000, 2, 2), (3000, 2, 2)),
        ((700, 1, 3, 4), (2, 4, 5)),
        ((3, 1, 7, 9), (300, 9, 6)),
        ((5000, 6), (6, 3)),
        ((3, 6), (6, 5000)),
    ],
)
@with_each_float_kernel()
def test_small_matrices_in_several_blocks_and_any_layout(kernel, dtype, a_shape, b_shape):
    a, b = whole(a_shape, dtype, 1), whole(b_shape, dtype, 2)
    product = a @ b
    c = whole(product.shape, dtype, 3)
    for x, y, z in zip(*map(in_each_layout, (a, b, c)), strict=True):
        assert_same(tcgemm.gemm(x, y, backend=kernel), product)
        assert_same(tcgemm.gemm(x, y, z, alpha=2, beta=-3, backend=kernel), 2 * product - 3 * c)


@with_each_float_kernel()
def test_a_dot_product_takes_nothing_from_past_its_end(kernel, dtype):
    for k in (*range(15, 34), 130, 511, 512, 513, 1030):
        a, b = np.full((2, 2, 37, 1, k + 32), np.nan, dtype)
        a, b = a[..., :k], b[..., :k].mT
        a[...], b[...] = whole(a.shape, dtype, 1), whole(b.shape, dtype, 2)
        assert_same(tcgemm.gemm(a, b, backend=kernel), a @ b)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("k", [100_000, 3_000_000])
def test_a_long_float32_dot_product_is_no_worse_than_numpys(dtype, k):
    """Terms of one sign make a running sum drift the most."""
    a, b = (abs(sample((k,), "f4", seed)).astype(dtype) for seed in (1, 2))
    exact = a.real.astype("f8") @ b.real.astype("f8")
    error = abs(complex(tcgemm.matmul(a, b, backend="cpu")) - exact)
    # NumPy's may happen to be the nearest float32, which only luck would match.
    assert error <= max(abs(complex(a @ b) - exact), float(np.spacing(np.float32(exact))))


LONG_PRODUCTS = [(1, 1, 300_001), (3, 20, 20_001), (30, 70, 8193)]


@pytest.mark.parametrize(("m", "n", "k"), LONG_PRODUCTS)
@with_each_float_kernel()
def test_shares_of_k_take_each_term_once_and_then_the_epilogue(kernel, dtype, m, n, k):
    a, b, c = whole((2, m, k), dtype, 1), whole((2, k, n), dtype, 2), whole((m, n), dtype, 3)
    assert_same(tcgemm.gemm(a, b, c, alpha=2, beta=-3, backend=kernel), 2 * (a @ b) - 3 * c)


@pytest.mark.parametrize(("m", "n", "k"), LONG_PRODUCTS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_shares_of_k_change_no_bit_with_the_layout_or_threads(dtype, m, n, k):
    assert_only_the_shape_sets_the_bits(sample((m, k), dtype, 1), sample((k, n), dtype, 2), "cpu")


def test_a_single_dot_product_shares_the_threads():
    run_script("""
        a, before = np.ones(3_000_000, np.float32), len(os.listdir("/proc/self/task"))
        assert tcgemm.matmul(a, a, backend="cpu", threads=3) == a.size
        assert len(os.listdir("/proc/self/task")) == before + 2
    """)


def test_a_reproducible_element_is_the_same_as_a_dot_product():
    for k in (100, 300_001):
        a, b = sample((9, k), "f4", 1), sample((k, 9), "f4", 2)
        with tcgemm.options(backend="cpu", reproducible=True):
            assert_same([tcgemm.gemm(row, b[:, 0]) for row in a], tcgemm.gemm(a, b)[:, 0])


@with_each_float_kernel()
def test_the_order_of_out_changes_no_bit_where_two_methods_meet(kernel, dtype):
    """A column-major `out` swaps M and N, which must not change the order of addition."""
    sides = itertools.product((2, 3, 8, 9), (8, 9, 12, 13, 24, 25, 48, 49, 129), (63, 64, 256, 257))
    for m, n, k in sides:
        a, b = sample((m, k), dtype, 1), sample((k, n), dtype, 2)
        out = tcgemm.gemm(a, b, out=np.empty((m, n), dtype, "F"), backend=kernel)
        assert_same(out, tcgemm.gemm(a, b, backend=kernel))


SHAPES_OF_EACH_METHOD = [(1, 1, 600), (5, 5, 300), (3, 70, 300), (20, 9, 30), (131, 70, 300)]


@pytest.mark.parametrize("real_operand", ["a", "b", "neither"])
@with_each_float_kernel("complex64", "complex128")
def test_complex_products_by_each_method(kernel, dtype, real_operand):
    types = [np.finfo(dtype).dtype if name == real_operand else dtype for name in "ab"]
    for m, n, k in SHAPES_OF_EACH_METHOD:
        a, b, c = whole((m, k), types[0], 1), whole((k, n), types[1], 2), whole((m, n), dtype, 3)
        for order in "CF":
            result = tcgemm.gemm(a, in_layout(b, order), c, alpha=2 - 1j, beta=1j, backend=kernel)
            assert_same(result, (2 - 1j) * (a @ b) + 1j * c)
        a, b = sample(a.shape, a.dtype, 1), sample(b.shape, b.dtype, 2)
        assert_only_the_shape_sets_the_bits(a, b, kernel)


@pytest.mark.parametrize(("m", "n", "k"), SHAPES_OF_EACH_METHOD)
def test_a_complex_product_needs_neither_a_workspace_nor_numpy(m, n, k):
    a, b = sample((m, k), "c8"), sample((k, n), "c8")
    plan = tcgemm.explain(tcgemm.matmul, a, b, device="cpu")
    assert (plan.backend, plan.workspace) == ("cpu", 0)

"""`x @ x.T` on the CPU, which sums only one triangle."""

import numpy as np
import pytest
from support.arrays import sample
from support.cpu import in_each_layout, whole, with_each_float_kernel
from support.reference import assert_product, assert_same

import tcgemm


@pytest.fixture(autouse=True)
def on_the_cpu():
    with tcgemm.options(backend="cpu"):
        yield


# Small, thin, one step of K, several steps, and shares of K.
@pytest.mark.parametrize("shape", [(7, 20), (5, 300), (203, 130), (2, 131, 530), (70, 4500)])
@with_each_float_kernel()
def test_it_is_exactly_symmetric_and_has_the_bits_of_the_whole_product(kernel, dtype, shape):
    x = sample(shape, dtype)
    expected = tcgemm.gemm(x, x.mT.copy(), backend=kernel)
    assert_same(expected, expected.mT)
    # With x in Fortran order, this is `y.T @ y` for a y in C order.
    for y, out in zip(in_each_layout(x), in_each_layout(np.zeros_like(expected)), strict=True):
        tcgemm.gemm(y, y.mT, out=out, backend=kernel)
        assert_same(out.astype(dtype), expected)


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(1100, 140), (3, 150, 300), (150, 4500)])
def test_c_need_not_be_symmetric(shape, dtype, threads):
    x, columns = whole(shape, dtype), whole(shape, dtype).mT.copy()
    product = x @ columns
    c = whole(product.shape, dtype, seed=1)
    expected = 2 * product - 3 * c
    assert_same(tcgemm.gemm(x, x.mT, c, alpha=2, beta=-3, threads=threads), expected)
    tcgemm.gemm(columns.mT, columns, c, alpha=2, beta=-3, out=c, threads=threads)
    assert_same(c, expected)


def test_nor_need_a_bias():
    x, bias = whole((150, 300), "f4"), whole((150,), "f4", seed=1)
    assert_same(tcgemm.linear(x, x, bias, activation="relu"), np.maximum(x @ x.T + bias, 0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize("shape", [(150, 300), (70, 40_000)])
def test_other_types(shape, dtype):
    x = sample(shape, dtype)
    assert_product(tcgemm.gemm(x, x.T), x, x.T)


def test_a_k_of_several_slices():
    """Too many matrices to share K, so each block keeps totals of its own."""
    x = np.broadcast_to(whole((1, 10, (1 << 18) + 300), "f4"), (33, 10, (1 << 18) + 300))
    result = tcgemm.gemm(x, x.mT, backend="cpu_f32_portable")
    assert_same(result, np.broadcast_to(x[0] @ x[0].T, result.shape))


def test_what_only_shares_its_first_element_is_not_taken_for_a_transpose():
    x = whole((2, 2, 280, 280), "f4")
    square = x[0, 0]
    for a, b in [
        (square, square),
        (square[:140], square[::2].T),
        (square[:140], square[:150].T),
        (x[0], x[:, 0].mT),
        (x[0], square.T),
        (square, square.view("i4").T),
    ]:
        assert_same(tcgemm.gemm(a, b), tcgemm.gemm(a, b.copy()))

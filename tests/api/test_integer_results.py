"""A sum of integers wraps only in an integer type that the caller named, or in int64."""

import numpy as np
import pytest
from support.arrays import sample
from support.cases import INTEGER_TYPES, on_gpu
from support.reference import assert_same

import tcgemm

WIDE_TYPES = [dtype for dtype in INTEGER_TYPES if dtype.itemsize >= 4]


def exact(a, b):
    return a.astype(object) @ b.astype(object)


def check_an_image():
    a = np.full((2, 224**2), 220, np.uint8)
    assert_same(tcgemm.gemm(a, a.T), np.full((2, 2), 2_428_518_400))


def test_a_bright_image_does_not_wrap(backend):
    check_an_image()


def test_nor_when_it_is_emulated():
    with tcgemm.options(backend="emulated"):
        check_an_image()


@pytest.mark.parametrize(
    ("a", "b", "alpha", "longest"),
    [
        (np.int8(-128), np.int8(-128), 1, 131_071),
        (np.int8(-128), np.int8(-128), -1, 131_072),
        (np.int8(-128), np.uint8(255), 1, 65_793),
        (np.uint8(255), np.uint8(255), 1, 33_025),
        (np.uint8(255), np.uint8(255), 1000, 33),
        (np.True_, np.uint8(255), 2**20, 8),
    ],
)
def test_the_result_is_int32_for_just_as_long_as_any_sum_fits(backend, place, a, b, alpha, longest):
    for k, dtype in (longest, np.int32), (longest + 1, np.int64):
        d = tcgemm.gemm(place(np.full((1, k), a)), np.full((k, 1), b), alpha=alpha)
        assert_same(d, np.array([[alpha * k * int(a) * int(b)]], dtype))


def test_precision_int8_widens_too():
    a = np.full(131_072, -128)
    assert_same(tcgemm.gemm(a, a, precision="int8"), np.int64(2**31))


@pytest.mark.parametrize(
    ("c", "beta", "expected"),
    [
        (np.int64(5 * 10**9), 1, np.int64(5_000_000_004)),
        (np.uint32(2**32 - 1), 1, np.int64(2**32 + 3)),
        (np.uint64(2**40), -1, np.int64(4 - 2**40)),
        (np.int16(30_000), 10**5, np.int64(3_000_000_004)),
        (np.int16(30_000), 2, np.int32(60_004)),
        (np.int32(2**31 - 1), 1, np.int32(3 - 2**31)),
        (np.int64(5 * 10**9), 0, np.int32(4)),
    ],
)
def test_an_integer_c_widens_the_result(backend, place, c, beta, expected):
    a = np.ones((4, 4), np.int8)
    assert_same(tcgemm.gemm(a, a, place(np.full(4, c)), beta=beta), np.full((4, 4), expected))


def test_an_unsigned_c_keeps_its_top_bit():
    a = np.ones(4, np.uint8)
    assert_same(tcgemm.gemm(a, a, np.uint64(2**63)), np.uint64(2**63 + 4))


def test_a_named_type_wraps(backend):
    a = np.full((1, 224**2), 220, np.uint8)
    assert tcgemm.gemm(a, a.T, out_dtype=np.int32) == -1_866_448_896
    assert tcgemm.gemm(a, a.T, out=np.empty((1, 1), np.int32)) == -1_866_448_896


@pytest.mark.parametrize("out_dtype", [np.float64, np.float32, np.complex128])
def test_a_float_result_does_not_wrap(backend, place, out_dtype):
    a = np.full((2, 3), 2 * 10**9, np.int32)
    d = tcgemm.gemm(place(a), a.T, out_dtype=out_dtype)
    assert_same(d, np.full((2, 2), 1.2e19, out_dtype))


@pytest.mark.parametrize("b_type", INTEGER_TYPES, ids=str)
@pytest.mark.parametrize("a_type", WIDE_TYPES, ids=str)
def test_float_results_of_integers_over_their_whole_range(general_backend, a_type, b_type):
    a, b = sample((2, 9, 70), a_type, seed=1), sample((11, 70), b_type, seed=2).T
    c = sample(11, np.float64) * 1e18
    d = tcgemm.gemm(a, b, c, alpha=0.5, out_dtype=np.float64)
    expected = 0.5 * exact(a, b).astype(np.float64) + c
    np.testing.assert_allclose(d, expected, rtol=0, atol=1e-14 * abs(expected).max())
    tcgemm.testing.assert_gemm_close(d, a, b, c, alpha=0.5)


@pytest.mark.parametrize("dtype", WIDE_TYPES, ids=str)
@pytest.mark.parametrize("k", [1, 3, 255, 40_000])
def test_values_of_every_size_on_both_sides_of_wrapping(backend, dtype, k):
    for bits in range(22, 8 * dtype.itemsize + (dtype.kind == "u"), 2):
        a = np.full((2, k), 2**bits - 1, dtype)
        d = tcgemm.gemm(a, a.T, out_dtype=np.float64)
        np.testing.assert_allclose(d, float(k * (2**bits - 1) ** 2), rtol=1e-15 * k)


def test_a_sum_that_fits_stays_exact_though_its_terms_do_not(backend, place):
    a, b = np.array([[2**61 + 1, -(2**61), 5]]), np.array([[64], [64], [1]])
    assert_same(tcgemm.gemm(place(a), b, out_dtype=np.float64), np.array([[69.0]]))


@pytest.mark.parametrize("where", [on_gpu("simt"), on_gpu("wmma")])
def test_chunks_do_not_wrap_either(where):
    a, b = sample((140, 60), np.int32, seed=1), sample((60, 150), np.int32, seed=2)
    keywords = {"out_dtype": np.float64, "backend": where, "memory_limit": 500_000}
    assert tcgemm.explain(a, b, **keywords).tiles > 1
    np.testing.assert_allclose(tcgemm.gemm(a, b, **keywords), exact(a, b).astype(float), rtol=1e-15)


@pytest.mark.parametrize("types", [("i4", "i4"), ("i8", "u1"), ("u8", "u8")], ids="-".join)
@pytest.mark.parametrize("where", [on_gpu("simt"), on_gpu("wmma")])
def test_nor_do_chunks_of_k(where, place, types):
    a, b = sample((2, 5, 9001), types[0], seed=1), sample((9001, 19), types[1], seed=2)
    c = sample(19, np.float64) * 1e18
    keywords = {"out_dtype": np.float64, "backend": where, "memory_limit": 300_000}
    d = tcgemm.gemm(place(a), b, c, **keywords)
    np.testing.assert_allclose(np.asarray(d), exact(a, b).astype(float) + c, rtol=1e-14)

    a, b = np.tile([2**61 + 1, -(2**61)], (1, 20_000)), np.full((40_000, 1), 3)
    assert_same(tcgemm.gemm(place(np.sort(a)), b, **keywords), np.array([[60_000.0]]))


def test_the_checker_refuses_a_float_that_wrapped():
    a = np.full((1, 3), 2 * 10**9, np.int32)
    tcgemm.testing.assert_gemm_close(np.array([[1.2e19]]), a, a.T)
    with pytest.raises(AssertionError):
        tcgemm.testing.assert_gemm_close((a.astype(np.int64) @ a.T).astype(float), a, a.T)

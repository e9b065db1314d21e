"""Faults that users of other GEMM libraries have hit, each with its right answer."""

import ml_dtypes
import numpy as np
import pytest
from support.arrays import in_layout, sample
from support.cases import LAYOUTS
from support.reference import assert_same

import tcgemm
from tcgemm import gemm

h = np.float16
e4m3, e5m2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def test_an_unread_operand_leaks_no_nan(backend, place):
    assert gemm(h([[2]]), h([[3]]), place(h([[np.nan]])), beta=0) == 6
    assert gemm(h([[1]]), place(h([[np.nan]])), h([[5]]), alpha=0, beta=2) == 10
    assert gemm(h([[np.nan]]), h([[1]]), h([[5]]), alpha=0, beta=2) == 10


def test_partial_sums_are_not_kept_in_16_bits(backend):
    assert gemm(h([32] * 4096 + [-32] * 4096), np.ones(8192, h), out_dtype=h) == 0


def test_the_sum_is_wider_than_the_operands(backend):
    assert gemm(h([[300]]), h([[300]])) == 90000
    assert gemm(np.int8([[100, 100]]), np.int8([[100], [100]])) == 20000


def test_precision_is_not_lowered_unasked(general_backend):
    assert gemm(np.float32([[2049]]), np.float32([[1]])) == 2049
    assert gemm(np.float32([[2049]]), np.float32([[1]]), backend="auto") == 2049


def test_integers_are_not_sent_through_floats(backend):
    x = np.full(1041, 127, np.int8)
    assert gemm(x, x) == 16790289


@pytest.mark.parametrize(
    ("a", "b", "k"),
    [(np.int8(-128), np.int8(-128), 131072), (np.int8(-128), np.uint8(255), 65794)]
    + [(np.uint8(255), np.uint8(255), k) for k in (33025, 33026, 200000)],
)
def test_the_int32_limit(backend, a, b, k):
    exact = np.int64(int(a) * int(b) * k)
    x, y = np.full(k, a), np.full(k, b)
    assert_same(gemm(x, y, out_dtype=np.int32), exact.astype(np.int32))
    assert_same(gemm(x, y, out_dtype=np.int64), exact)
    assert_same(gemm(x, y, out_dtype=np.float32), np.float32(exact))


def test_special_values(backend):
    assert np.isnan(gemm(h([np.inf, 1]), h([0, 1])))
    assert gemm(h([2**-24]), h([1024])) == 2**-14


def test_an_infinity_stays_in_its_row_and_column(backend):
    a, b = np.ones((3, 5), h), np.ones((5, 3), h)
    a[1, 4] = b[4, 2] = np.inf
    assert_same(gemm(a, b), np.float32([[5, 5, np.inf], [np.inf] * 3, [5, 5, np.inf]]))


def test_a_float8_sum_keeps_small_terms(backend):
    a = np.array([256] + [0] * 127 + [1 / 16] * 3968, e4m3)
    assert gemm(a, np.array([256] + [1] * 4095, e4m3)) == 65784


def test_out_overlaps_an_input(backend, place):
    a = place(np.ones((1024, 1024), h))
    tcgemm.matmul(a, a, out=a)
    assert_same(a, np.full((1024, 1024), 1024, h))


def test_out_is_a_strided_view(backend, place):
    a, b = sample((5, 4), np.int8), sample((4, 6), np.int8)
    expected = np.full((10, 12), 7, np.int32)
    buffer = place(expected.copy())
    gemm(a, b, out=buffer[::-2, ::-2])
    expected[::-2, ::-2] = a.astype(int) @ b
    assert_same(buffer, expected)


@pytest.mark.sanitize
@pytest.mark.parametrize(("dtype", "result"), [(h, np.float32), (np.int8, np.int32)])
def test_a_wide_store_does_not_spill_over(backend, dtype, result):
    buffer = tcgemm.to_device(np.full((200, 480), -1, result))
    gemm(np.ones((200, 64), dtype), np.ones((64, 466), dtype), out=buffer[:, :466])
    assert (buffer.numpy()[:, :466] == 64).all()
    assert (buffer.numpy()[:, 466:] == -1).all()


def test_zero_strides(backend):
    a = np.broadcast_to(h(2), (3, 4))
    assert_same(gemm(a, np.ones((4, 2), h)), np.full((3, 2), 8, np.float32))
    row = np.broadcast_to(h([1, 2, 3, 4]), (3, 4))
    assert_same(gemm(row, row.T), np.full((3, 3), 30, np.float32))
    assert_same(gemm(row.T, row), np.float32(3 * np.outer(row[0], row[0])))


@pytest.mark.sanitize
def test_odd_pitch_and_base(backend, place):
    a = place(np.ones((16, 33), h))[:, 1:]
    assert_same(gemm(a, np.ones((32, 8), h)), np.full((16, 8), 32, np.float32))


@pytest.mark.sanitize
@pytest.mark.parametrize("corner", [8, 3])
def test_edge_tiles_read_nothing_outside(backend, place, corner):
    def ones_among_nan(rows, columns):
        buffer = np.full((64, 64), np.nan, h)
        key = np.s_[corner : corner + rows, corner : corner + columns]
        buffer[key] = 1
        return place(buffer)[key]

    result = gemm(ones_among_nan(17, 33), ones_among_nan(33, 9))
    assert_same(result, np.full((17, 9), 33, np.float32))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_layout_is_wrong(backend, place, layout):
    a, identity = sample((19, 16), np.int8), np.eye(16, dtype=np.int8)
    result = gemm(place(in_layout(a, layout[0])), place(in_layout(identity, layout[1])))
    assert_same(result, a.astype(np.int32))


def test_there_are_no_size_rules(backend):
    assert gemm(np.int8([[1, 2, 3]]), np.int8([[4], [5], [6]])) == 32


def test_there_are_no_grid_limits(backend):
    ones = np.ones((65537, 1, 1), h)
    assert_same(gemm(ones, ones), ones.astype(np.float32))
    assert (gemm(np.ones((2**24 + 1, 1), h), h([[3]])) == 3).all()


@pytest.mark.large
def test_an_operand_past_32_bit_indices(backend):
    a = np.zeros((2**16 + 1, 2**15), np.int8)
    a[-1, -3:] = 1, 2, 3
    result = gemm(a, np.ones((2**15, 1), np.int8))
    assert result[-1] == 6
    assert not result[:-1].any()


@pytest.mark.large
def test_a_result_past_32_bit_indices(backend):
    a, b = np.ones((2**16 + 1, 1), np.int8), sample((1, 2**15), np.int8)
    a[-1] = -1
    result = tcgemm.matmul(a, b)
    assert_same(result[-2:], np.concatenate([b, -b]))


def test_empty_axes(backend, place):
    assert gemm(place(np.ones((0, 2, 3), h)), np.ones((3, 4), h)).shape == (0, 2, 4)
    a, b = place(np.ones((2, 0), h)), np.ones((0, 3), h)
    assert_same(gemm(a, b, alpha=np.inf), np.zeros((2, 3), np.float32))
    assert_same(gemm(a, b, h([1, 2, 3]), beta=2), np.float32([[2, 4, 6]] * 2))


def test_a_broadcast_operand_is_not_expanded(backend):
    plan = tcgemm.explain(np.empty((100000, 1, 1024), h), np.empty((1024, 1024), h))
    assert (plan.batch, plan.m, plan.n, plan.k) == (1, 100000, 1024, 1024)
    b = np.broadcast_to(np.empty((64, 64), h), (1000, 64, 64))
    plan = tcgemm.explain(np.empty((1000, 128, 64), h)[:, :100], b)
    assert all(copy.nbytes <= 64 * 64 * 4 for copy in plan.copies if copy.array == "b")


@pytest.mark.parametrize("dtype", [h, np.int8])
def test_repeated_rows_and_columns_are_not_expanded(backend, dtype):
    a, b = (np.broadcast_to(dtype(2), shape) for shape in ((10**6, 10**5), (10**5, 30)))
    assert tcgemm.explain(a, b).workspace < 200 << 20
    row, c = np.arange(5000).astype(np.int8) % 3, sample((40, 30), np.int8)
    result = gemm(np.broadcast_to(row.astype(dtype), (40, 5000)), b[:5000], c)
    assert_same(result, (2 * row.sum() + c).astype(result.dtype))


def test_promotion_narrows_no_operand(backend):
    assert gemm(np.int8([[127]]), np.array([[1]], e4m3)) == 127
    assert gemm(np.array([[2]], e4m3), np.array([[3]], e5m2)) == 6


def test_bfloat16_is_not_read_as_float16(general_backend):
    one = np.ones((1, 1), ml_dtypes.bfloat16)
    assert gemm(one, one) == 1

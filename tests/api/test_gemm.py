"""gemm's shapes, types, scalars and operands."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.arrays import is_integer, operands, sample
from support.cases import ALL_TYPES
from support.reference import assert_product, assert_same

import tcgemm

h = np.float16


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((5,), (2, 3, 5, 4)),
        ((2, 3, 4, 5), (5,)),
        ((3, 4, 5), (5, 6)),
        ((4, 5), (3, 5, 6)),
        ((4, 5), (3, 5, 1)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((2, 1, 3, 1, 2, 1, 4, 5), (3, 1, 2, 1, 2, 5, 6)),
        ((0, 5), (5, 3)),
        ((4, 5), (5, 0)),
        ((0,), (0,)),
        ((1, 4, 5), (0, 5, 2)),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [h, np.int8])
def test_shapes(backend, place, a_shape, b_shape, dtype):
    a, b = sample(a_shape, dtype, seed=1), sample(b_shape, dtype, seed=2)
    c = sample(np.shape(a @ b), dtype, seed=3)
    assert_product(tcgemm.gemm(place(a), place(b), place(c), alpha=2), a, b, c, alpha=2)


def test_the_result_lives_where_a_lives(backend):
    a, b = operands(3, 4, 5)
    on_host = tcgemm.gemm(np.asfortranarray(a), tcgemm.to_device(b))
    assert type(on_host) is np.ndarray
    assert on_host.flags.c_contiguous
    assert on_host.flags.writeable
    on_device = tcgemm.gemm(tcgemm.to_device(a), b)
    assert type(on_device) is tcgemm.DeviceArray
    assert_same(on_device, on_host)
    assert type(tcgemm.gemm(a[0], b[:, 0])) is np.float32


def test_out_is_returned_wherever_it_lives(backend, place):
    a, b = operands(3, 4, 5)
    for out in (np.empty((3, 4), h), tcgemm.empty((4, 3), np.float32).T, np.empty((3, 4), ">f4")):
        assert tcgemm.gemm(place(a), b, out=out) is out
        assert_product(out, a, b)


@pytest.mark.parametrize(
    ("a_type", "b_type", "result"),
    [
        ("float16", "float16", "float32"),
        ("bfloat16", "float8_e5m2", "float32"),
        ("float64", "float16", "float64"),
        ("int8", "uint8", "int32"),
        ("uint8", "uint8", "int32"),
        ("int16", "int8", "int64"),
        ("bool", "bool", "int64"),
        ("uint32", "uint32", "int64"),
        ("uint64", "uint8", "uint64"),
        ("uint64", "int8", "float64"),
        ("int8", "float16", "float32"),
        ("int32", "float32", "float64"),
    ],
)
def test_result_types(a_type, b_type, result):
    assert tcgemm.gemm(np.ones((1, 1), a_type), np.ones((1, 1), b_type)).dtype == result


def test_every_pair_of_types(general_backend, place):
    for a_type, b_type in itertools.product(ALL_TYPES, repeat=2):
        a, b = sample((5, 19), a_type, seed=1), sample((19, 6), b_type, seed=2)
        result = tcgemm.gemm(place(a), place(b))
        summed_in = np.float32 if is_integer(result.dtype) else result.dtype
        assert_product(result, a, b, summed_in=summed_in)


@pytest.mark.sanitize
@pytest.mark.parametrize("out_dtype", ALL_TYPES[1:], ids=str)
def test_every_type_of_c_and_result(backend, place, out_dtype):
    a, b = (x // 64 for x in operands(9, 10, 11, np.int8))
    for c_type in filter(lambda t: is_integer(t) or not is_integer(out_dtype), ALL_TYPES):
        c = abs(sample((9, 10), seed=3) * 3).astype(c_type)
        result = tcgemm.gemm(place(a), b, place(c), alpha=2, beta=3, out_dtype=out_dtype)
        assert result.dtype == out_dtype
        assert_product(result, a, b, c, alpha=2, beta=3)


def test_a_float64_result_is_summed_in_float64(general_backend):
    a, b = np.float32([[2**24, 1]]), np.float32([[1], [1]])
    assert tcgemm.gemm(a, b, out_dtype=np.float64) == 2**24 + 1


def test_an_unsigned_sum_uses_all_64_bits_for_a_float_result(general_backend):
    x = np.uint32([2**32 - 1])
    assert tcgemm.gemm(x, x, out_dtype=np.float64) == float((2**32 - 1) ** 2)


def test_scalars_apply_in_the_results_wider_type(backend):
    one = np.ones((1, 1), h)
    assert tcgemm.gemm(one, one, alpha=1 + 2**-40, out_dtype=np.float64) == 1 + 2**-40
    assert tcgemm.gemm(np.int8(one), np.int8(one), alpha=2**60 + 1, out_dtype=int) == 2**60 + 1


def test_the_result_is_rounded_once(backend):
    # Rounded before c is added, the sum of 2049 would tie, and go down to 2048.
    c = np.float32([[2**-10]])
    assert tcgemm.gemm(h([[2048, 1]]), h([[1], [1]]), c, out_dtype=h) == 2050


def test_the_epilogue_gives_numpys_bits(backend):
    a, b = (x.astype(h) for x in operands(20, 30, 16, np.int8))
    c = sample((20, 30), np.float32)
    expected = np.float32(0.3) * (a.astype(np.float32) @ b) + np.float32(0.7) * c
    assert_same(tcgemm.gemm(a, b, c, alpha=0.3, beta=0.7), expected)


@pytest.mark.parametrize("alpha", [3, 3.0, np.int8(3), np.float16(3), np.array(3)], ids=repr)
def test_any_integral_scalar_suits_an_integer_result(alpha):
    assert tcgemm.gemm(np.int8([[2]]), np.int8([[5]]), 1, alpha=alpha) == 31


def test_c_may_be_out(backend, place):
    a, b = operands(70, 90, 33)
    c = sample((70, 90), np.float32)
    out = place(c.copy())
    tcgemm.gemm(a, b, out, beta=2, out=out)
    assert_product(out, a, b, c, beta=2)


def test_c_may_overlap_out_elsewhere(backend, place):
    a, b = operands(300, 300, 8)
    c = sample((300, 300), np.float32)
    out = place(c.copy())
    tcgemm.gemm(a, b, out.T, out=out)
    assert_product(out, a, b, c.T)


def test_awkward_host_arrays_give_the_clean_result(backend, tmp_path):
    a, b = operands(33, 20, 47)
    unaligned = np.empty(a.nbytes + 1, np.uint8)[1:].view(h).reshape(a.shape)
    unaligned[...] = a
    in_records = np.zeros(a.shape, [("tag", "u1"), ("value", h)])["value"]
    in_records[...] = a
    read_only = a.copy()
    read_only.flags.writeable = False
    np.save(tmp_path / "a.npy", a)
    for awkward in (
        a.astype(">f2"),
        unaligned,
        in_records,
        read_only,
        np.load(tmp_path / "a.npy", mmap_mode="r"),
        a[::-1, ::-1].copy()[::-1, ::-1],
    ):
        result = tcgemm.gemm(awkward, b)
        assert type(result) is np.ndarray
        assert_same(result, tcgemm.gemm(a, b))


def test_lists_and_keywords():
    assert_same(tcgemm.gemm(b=[[3], [4]], a=[[1, 2]], c=[[5]]), np.array([[16]]))


def test_transfers_longer_than_the_staging_ring(backend):
    a, b = sample((3, 1500, 4099), np.int8), np.eye(4099, 2, dtype=np.int8)
    assert_same(tcgemm.gemm(a, b), a[..., :2].astype(np.int32))
    column = sample((3100, 1), np.int8)
    assert_same(tcgemm.gemm(column, column.T), column.astype(np.int32) * column.T)


class TestPrecision:
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_fp16_rounds_the_operands_first(self, backend, place, dtype):
        a, b = operands(20, 30, 40, dtype)
        result = tcgemm.gemm(place(a), place(b), precision="fp16")
        assert_same(result, tcgemm.gemm(a.astype(h), b.astype(h)))

    def test_fp16_rounds_float64_once(self, backend, place):
        a = place(np.array([[1 + 2**-11 + 2**-40]]))
        assert tcgemm.gemm(np.ones((1, 1)), a, precision="fp16") == 1 + 2**-10

    def test_fp16_leaves_other_types_alone(self):
        assert tcgemm.gemm([[2049]], [[1]], precision="fp16") == 2049
        large = np.array([[2.0**100]], ml_dtypes.bfloat16)
        assert tcgemm.gemm(large, h([[1]]), precision="fp16") == 2.0**100

    def test_an_overflow_warns(self, backend):
        with pytest.warns(RuntimeWarning, match="overflow"):
            assert tcgemm.gemm([[1e5]], [[1.0]], precision="fp16") == np.inf
        with pytest.warns(RuntimeWarning, match="overflow"):
            tcgemm.gemm(h([[1]]), h([[1]]), [[1e300]])

    def test_an_infinity_does_not_warn(self, backend):
        assert tcgemm.gemm([[np.inf]], [[1.0]], precision="fp16") == np.inf

    def test_int8_takes_wider_integers_that_fit(self, backend):
        a, b = operands(20, 30, 40, np.int8)
        result = tcgemm.gemm(a.astype(np.int64), b.astype(">i2"), precision="int8")
        assert_same(result, tcgemm.gemm(a, b))

    @pytest.mark.parametrize("a", [[[128]], [[-129]], [[1.0]], np.uint8([[200]])], ids=str)
    def test_int8_refuses_the_rest(self, a):
        with pytest.raises(ValueError, match="integers from -128 to 127, but a"):
            tcgemm.gemm(a, [[1]], precision="int8")


class TestAccumulate:
    def test_returns_float16(self, backend):
        a, b = operands(40, 50, 300)
        result = tcgemm.gemm(a, b, accumulate="fp16")
        assert result.dtype == h
        assert_product(result, a, b, summed_in=h)

    def test_really_sums_in_float16(self, backend):
        a = np.zeros(160, h)
        a[0], a[16::16] = 2048, 1  # each 1 is half a unit in the last place, and rounds away
        assert tcgemm.gemm(a, np.ones(160, h), accumulate="fp16") == 2048
        assert tcgemm.gemm(a, np.ones(160, h)) == 2057


@pytest.mark.sanitize
@pytest.mark.parametrize("n", [16, 15])
def test_split_k_with_more_batch_axes_than_one_launch_takes(backend, n):
    a, b = sample((2, 1, 2, 1, 16, 256), np.int8, 1), sample((1, 3, 1, 2, 256, n), np.int8, 2)
    assert_product(tcgemm.gemm(a, b, _partition=((1, 1, 1), 2)), a, b)

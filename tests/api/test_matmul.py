"""matmul as a drop-in for numpy.matmul."""

import itertools

import numpy as np
import pytest
from support.arrays import is_integer, operands, sample
from support.cases import ALL_TYPES
from support.reference import assert_product, assert_same

import tcgemm

h = np.float16


def test_every_pair_of_types_gives_numpys_result(general_backend):
    for a_type, b_type in itertools.product(ALL_TYPES, repeat=2):
        a, b = sample((5, 7), a_type, seed=1), sample((7, 6), b_type, seed=2)
        if not (is_integer(a_type) and is_integer(b_type)):  # keeps a float16 result finite
            a, b = (abs(x.astype(np.float64) % 50).astype(x.dtype) for x in (a, b))
        result, expected = tcgemm.matmul(a, b), np.matmul(a, b)
        assert result.dtype == expected.dtype, (a_type, b_type)
        if is_integer(expected.dtype):
            assert_same(result, expected)
        else:
            assert_product(result, a, b, summed_in=np.promote_types(result.dtype, np.float32))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool])
def test_bytes_wrap_as_in_numpy(backend, place, dtype):
    a, b = operands(30, 40, 3 if dtype is bool else 50, dtype)
    assert_same(tcgemm.matmul(place(a), place(b)), a @ b)


def test_a_bool_is_true_whatever_its_byte(backend, place):
    a = np.uint8([[2, 128]]).view(bool)
    assert_same(tcgemm.gemm(place(a), place(a.T)), np.int64([[2]]))


def test_dtype_widens_the_arithmetic_and_out_does_not(backend, place):
    a = np.int8([[100, 100]])
    assert_same(tcgemm.matmul(a, a.T, dtype=np.int32), np.int32([[20000]]))
    assert_same(tcgemm.matmul(a, a.T, out=place(np.int32([[0]]))), np.int32([[32]]))
    b = h([[2048, 1]])
    assert_same(tcgemm.matmul(b, np.ones(2, h), dtype=np.float32), np.float32([2049]))
    assert_same(tcgemm.matmul(b, np.ones(2, h), out=place(np.float32([0]))), np.float32([2048]))


@pytest.mark.parametrize(
    ("given", "dtype"), [("f8", "f2"), ("f8", "f4"), ("i8", "i1"), ("i1", "f8"), ("f2", "f8")]
)
def test_dtype_casts_the_operands(general_backend, place, given, dtype):
    a, b = operands(6, 7, 8, given)
    result = tcgemm.matmul(place(a), place(b), dtype=dtype)
    assert result.dtype == dtype
    summed_in = np.promote_types(dtype, np.float32)
    assert_product(result, a.astype(dtype), b.astype(dtype), summed_in=summed_in)


def test_precision_keeps_numpys_result_type(backend):
    a, b = operands(6, 7, 8, np.float64)
    rounded = tcgemm.gemm(a.astype(h), b.astype(h))
    assert_same(tcgemm.matmul(a, b, precision="fp16"), rounded.astype(np.float64))
    a, b = (x.astype(np.int64) for x in operands(6, 7, 8, np.int8))
    assert_same(tcgemm.matmul(a, b, precision="int8"), a @ b)


def test_precision_leaves_integers_alone(general_backend):
    assert tcgemm.matmul(np.int64([100001]), np.float32([1]), precision="fp16") == 100001
    assert tcgemm.matmul(np.int64([2049]), np.uint64([1]), precision="fp16") == 2049


@pytest.mark.parametrize("dtype", ["f4", np.float32, np.dtypes.Float32DType])
def test_every_spelling_of_dtype(dtype):
    x = tcgemm.to_device(h([2048, 1]))
    assert_same(tcgemm.matmul(x, np.ones(2, h), dtype=dtype), np.float32(2049))


def test_out_may_be_positional_a_tuple_or_have_more_batch_axes(backend):
    a, b = operands(3, 4, 5, np.int8)
    out = np.empty((2, 3, 4), np.int8)
    assert tcgemm.matmul(a, b, out) is out
    assert_same(out, np.stack([a @ b] * 2))
    assert tcgemm.matmul(a, b, out=(out,)) is out


def test_an_overflowing_result_does_not_warn(backend):
    assert tcgemm.matmul(h([[300]]), h([[300]])) == np.inf


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((2, np.ones(2)), {}),
        ((np.ones((2, 3)), np.ones((2, 3))), {}),
        ((np.ones((2, 3, 3)), np.ones((3, 3, 3))), {}),
        ((np.ones((2, 2)), np.ones((2, 2))), {"dtype": int}),
        ((np.ones((2, 2)), np.ones((2, 2))), {"out": np.ones((2, 2), int)}),
        ((np.ones((2, 2)), np.ones((2, 2))), {"out": np.ones((2, 3))}),
        ((np.ones((2, 2)), np.ones((2, 2))), {"out": np.broadcast_to(0.0, (2, 2))}),
        ((np.ones((2, 2)), np.ones((2, 2))), {"out": [[0, 0], [0, 0]]}),
        ((np.ones((2, 2)), np.ones((2, 2))), {"out": ()}),
        ((np.ones((2, 2)), np.ones((2, 2))), {"where": True}),
        ((np.array(["a"]), np.array(["b"])), {}),
    ],
)
def test_raises_numpys_exception_class(arguments, keywords):
    with pytest.raises((TypeError, ValueError)) as numpys:
        np.matmul(*arguments, **keywords)
    with pytest.raises(TypeError if isinstance(numpys.value, TypeError) else ValueError):
        tcgemm.matmul(*arguments, **keywords)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.astype(object) * 2**70,
        lambda x: x.astype(np.longdouble),
        lambda x: x * 1j,
        np.matrix,
        lambda x: np.ma.masked_equal(x, 2),
    ],
)
def test_what_needs_more_than_a_kernel_goes_to_numpy(make):
    x = make(np.array([[1, 2], [3, 4]]))
    result, expected = tcgemm.matmul(x, x, threads=1), np.matmul(x, x)
    assert type(result) is type(expected)
    assert result.dtype == expected.dtype
    assert result.tolist() == expected.tolist()


def test_numpys_other_keywords_go_to_numpy():
    a, b = operands(3, 3, 3, np.int16)
    assert_same(tcgemm.matmul(a, b, axes=[(1, 0), (0, 1), (0, 1)]), a.T @ b)
    with pytest.raises(TypeError, match=r"download that with \.numpy\(\)"):
        tcgemm.matmul(tcgemm.to_device(a), b, order="F")


def test_an_override_of_numpys_functions_is_honoured():
    class Symbol:
        def __array_ufunc__(self, function, *arguments, **keywords):
            return function.__name__

    assert tcgemm.matmul(Symbol(), np.ones(2)) == "matmul"

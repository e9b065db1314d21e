import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from support.arrays import operands, sample
from support.cases import ALL_TYPES
from support.reference import assert_same

import tcgemm
from tcgemm import empty, to_device

shapes = numpy_st.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def test_attributes():
    x = to_device(np.zeros((2, 3, 4), np.float16))
    assert (x.shape, x.strides, x.dtype) == ((2, 3, 4), (24, 8, 2), np.float16)
    assert (x.ndim, x.size, x.nbytes, len(x)) == (3, 24, 48, 2)
    assert (x.T.shape, x.mT.shape) == ((4, 3, 2), (2, 4, 3))
    assert x.device == ("cpu" if tcgemm.info().gpu_problem else 0)
    assert empty(5, "i1", device=x.device).shape == (5,)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_round_trips(dtype):
    values = sample((7, 9), dtype)
    x = to_device(values)
    for back in (x.numpy(), np.asarray(x), pickle.loads(pickle.dumps(x)), x.T.copy().T):
        assert_same(back, values)


def test_a_stored_pickle_opens():
    stored = (
        b"ctcgemm\nto_device\n(cnumpy._core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntVb\n"
        b"tR(I1\n(I2\ntcnumpy\ndtype\n(Vi1\nI00\nI01\ntR(I3\nV|\nNNNI-1\nI-1\nI0\ntbI00\nC\x02\x05"
        b"\x06tbtR."
    )
    assert_same(pickle.loads(stored), np.int8([5, 6]))
    assert pickle.dumps(to_device([1]), 0).startswith(b"ctcgemm\nto_device\n")


def test_to_device_copies_host_arrays_and_not_its_own():
    values = np.ones(3)
    x = to_device(values)
    values[:] = 2
    x.numpy()[:] = 3
    assert_same(x, np.ones(3))
    assert to_device(x) is x
    assert to_device(x, np.float64, device=x.device) is x
    assert to_device(x, np.float16).dtype == np.float16
    assert to_device(x, device="cpu").device == "cpu"


def test_to_device_keeps_the_order_of_axes():
    assert to_device(np.ones((3, 4), order="F")).strides == (8, 24)
    assert to_device(np.broadcast_to(np.ones(4), (3, 4))).strides == (32, 8)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, tcgemm.DeviceArray.copy])
def test_copies_share_nothing(duplicate):
    x = to_device(np.zeros(3))
    duplicate(x)[...] = 1
    assert_same(x, np.zeros(3))


@given(data=st.data(), shape=shapes)
def test_slicing_and_assignment_follow_numpy(data, shape):
    values = sample(shape, np.int16)
    x = to_device(values)
    key = data.draw(numpy_st.basic_indices(shape, allow_newaxis=True))
    assert_same(x[key], values[key])
    x[key] = values[key] = sample(np.shape(values[key])[-1:], np.int16, seed=1)
    assert_same(x, values)


@given(data=st.data(), shape=shapes)
def test_reshape_is_a_view_whenever_numpys_is(data, shape):
    values = sample(shape, np.int32)
    key = data.draw(numpy_st.basic_indices(shape))
    key = (*key, ...) if isinstance(key, tuple) and ... not in key else key
    view = values[key if isinstance(key, tuple) or key is ... else (key, ...)]
    order = data.draw(st.permutations(range(view.ndim)))
    view, x = view.transpose(order), to_device(values)[key].transpose(order)
    first = data.draw(st.sampled_from([n for n in range(1, 9) if view.size % n == 0]))
    expected = view.reshape(first, 1, -1)
    if view.size == 0 or np.shares_memory(expected, view):
        assert_same(x.reshape(first, 1, -1), expected)
    else:
        with pytest.raises(ValueError, match="has no view"):
            x.reshape(first, 1, -1)


def test_assignment_of_scalars_and_overlapping_views():
    x = to_device(np.arange(1000))
    x[1:] = x[:-1]
    x[0] = -1
    assert_same(x, np.arange(-1, 999))
    with pytest.raises(ValueError, match=r"\(3,\), which does not broadcast to \(2,\)"):
        x[:2] = [1, 2, 3]


def test_a_view_outlives_its_array():
    view = to_device(np.arange(6))[::2]
    to_device(np.zeros(6, int))
    assert [row.numpy() for row in view] == [0, 2, 4]


def test_the_operator_works_from_either_side():
    a, b = operands(3, 4, 5, np.int8)
    assert_same(to_device(a) @ b, a @ b)
    assert type(to_device(a) @ b) is tcgemm.DeviceArray
    assert_same(a @ to_device(b), a @ b)
    assert type(a @ to_device(b)) is np.ndarray


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x + 1,
        lambda x: np.ones(3) * x,
        lambda x: -x,
        lambda x: x == x,
        lambda x: x != 1,
        lambda x: x < 1,
        lambda x: x[[0, 1]],
        lambda x: x[True],
        lambda x: x[np.array([0])],
        lambda x: len(x[0]),
        lambda x: tcgemm.DeviceArray(),
        np.exp,
        bool,
    ],
)
def test_it_is_not_an_array_library(misuse):
    with pytest.raises(TypeError):
        misuse(to_device(np.ones(3)))


@pytest.mark.parametrize("key", [3, -4, (0, 0), (..., ...)])
def test_a_bad_index(key):
    with pytest.raises(IndexError):
        to_device(np.ones(3))[key]


@pytest.mark.parametrize("shape", [(2, 3), (200, 300), (3, 2000), (), (0, 4)], ids=str)
def test_repr_shows_what_numpy_shows(shape):
    values = sample(shape, np.int8)
    shown = np.array2string(values, separator=", ", prefix="DeviceArray(")
    assert repr(to_device(values)).startswith(f"DeviceArray({shown}, shape={shape}, dtype=int8")


def test_bad_requests():
    with pytest.raises(ValueError, match="negative"):
        empty((2, -1), np.float16)
    with pytest.raises(TypeError, match="object"):
        to_device([None])
    with pytest.raises(ValueError, match="cannot be reshaped"):
        empty(6, np.int8).reshape(4, -1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
def test_a_product_in_place_changes_what_the_array_is_a_view_of(dtype):
    values, b = np.arange(12).reshape(4, 3).astype(dtype), np.eye(3)[::-1].astype(dtype)
    whole = tcgemm.to_device(values)
    rows = same = whole[:2]
    rows @= b
    assert rows is same
    whole[2:] @= tcgemm.to_device(b)
    assert_same(whole, values[:, ::-1])


@pytest.mark.parametrize("shape", [(3,), (3, 4), (2, 3, 3)])
def test_a_product_in_place_must_keep_the_shape(shape):
    x = tcgemm.to_device(np.ones((3, 3)))
    with pytest.raises(ValueError, match=r"two axes|non-broadcastable"):
        x @= np.ones(shape)
    assert_same(x, np.ones((3, 3)))

"""Sizes that overflow or cannot be allocated. A loop over any of them would never end."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.cases import on_gpu
from support.reference import assert_same

import tcgemm
from tcgemm import Quantized, empty, explain, gemm, linear, matmul, quantize, to_device

h = np.float16


def ones(*shape, dtype=h):
    return np.broadcast_to(dtype(1), shape)


def device_ones(*shape):
    return to_device(h([1]))._view(0, shape, [0] * len(shape))


@pytest.fixture(autouse=True, params=["auto", "cpu", on_gpu("gpu")])
def each_backend_works_afterwards(request):
    with tcgemm.options(backend=request.param):
        yield
        assert gemm(ones(3), ones(3)) == 3


PRODUCTS = {
    "gemm": gemm,
    "matmul": matmul,
    "linear": lambda a, b, **keywords: linear(a, b.T, **keywords),
}


@pytest.mark.parametrize("make", [ones, device_ones], ids=["host", "device"])
@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((2**25, 1), (1, 2**25)),  # more than an address space
        ((2**31, 1), (1, 2**31)),  # its bytes overflow
        ((2**32, 3), (3, 2**32)),  # its elements overflow, to zero
        ((2**55, 0), (0, 2**55)),
        ((2**20, 2**20, 2, 1), (1, 2**50)),
        ((0, 2**40, 1), (1, 2**40)),  # empty, but its strides overflow
    ],
    ids=str,
)
def test_a_result(product, make, a_shape, b_shape):
    with pytest.raises(MemoryError, match=r"allocate|the result is too large"):
        product(make(*a_shape), make(*b_shape))


@pytest.mark.parametrize("product", [gemm, matmul, explain])
def test_batch_axes_that_overflow_together(product):
    with pytest.raises(MemoryError, match=r"the result is too large: \(4294967296, 4294967296, "):
        product(ones(2**32, 1, 2, 2), ones(2**32, 2, 2))


@pytest.mark.parametrize("product", [*PRODUCTS.values(), explain], ids=[*PRODUCTS, "explain"])
def test_an_operand(product):
    out = np.zeros((2, 2), h)
    with pytest.raises(ValueError, match=r": (a|x) is too large: \(2, 1152921504606846976\)"):
        product(ones(2, 2**60), ones(2**60, 2), out=out)
    for stride in (2**62, -(2**63)):
        with pytest.raises(ValueError, match=r": (b|weight) has strides that span more than any"):
            product(ones(2, 3), as_strided(out, (3, 2), (stride, 2)), out=out)
    assert not out.any()


@pytest.mark.parametrize("stride", [2**63 - 1, -(2**63)])
def test_a_stride_that_is_never_taken_may_be_anything(stride):
    row = as_strided(h([1, 2]), (1, 1, 2), (stride, stride, 2))
    assert_same(matmul(row.mT, row), h([[[1, 2], [2, 4]]]))
    assert_same(to_device(row), h([[[1, 2]]]))


@pytest.mark.parametrize("where", ["cpu", on_gpu("gpu")])
def test_a_workspace(where):
    """A row is quantized whole, so no chunk is small enough."""
    out, weight = np.zeros((1, 1), h), Quantized(ones(1, 2**50, dtype=np.int8), 1)
    with pytest.raises(MemoryError, match=r"\d{16} bytes"):
        linear(ones(1, 2**50), weight, out=out, precision="int8", backend=where)
    assert not out.any()


def test_values_are_not_checked_once_for_each_repeat():
    a = ones(2**50, 1, dtype=np.int16)
    with pytest.raises(MemoryError):
        gemm(a, a.T, precision="int8")


@pytest.mark.parametrize(("m", "n", "k"), [(2**25, 2**25, 3), (2**40, 1, 0), (3, 3, 2**50)])
def test_explain_does_not_visit_every_chunk(m, n, k):
    plan = explain(ones(m, k), ones(k, n))
    assert (plan.m, plan.n, plan.k) == (m, n, k)
    downloaded = sum(copy.nbytes for copy in plan.copies if copy.action == "download")
    if plan.backend != "cpu" and m > 3:
        assert downloaded == pytest.approx(4 * m * n, rel=0.1)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("shape", [2**50, 2**63 - 1, (2**32, 2**32), (2,) * 64, (0, 2**40, 2**40)])
def test_an_empty_array(shape, device):
    with pytest.raises(MemoryError, match=r"allocate|too large"):
        empty(shape, h, device=device)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: empty(2**64, h), "fit in 64 bits"),
        (lambda: empty((1,) * 65, h), "at most 64 axes"),
        (lambda: empty(0, h).reshape(2**40, 2**40, 0), "too large"),
        (lambda: empty(0, h).reshape(0, 2**64), "fit in 64 bits"),
        (lambda: empty(4, h).reshape(2**62 + 1, 4), "cannot be reshaped"),
        (lambda: empty(1, h).reshape((1,) * 65), "at most 64 axes"),
        (lambda: empty(1, h)[(None,) * 64], "at most 64 axes"),
        (lambda: to_device(ones(2**61)), "too large"),
    ],
)
def test_a_shape(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "expand",
    [
        lambda x: to_device(x, np.float64),
        lambda x: to_device(x).copy(),
        lambda x: to_device(x).numpy(),
        lambda x: pickle.dumps(to_device(x)),
        lambda x: Quantized(ones(*x.shape, dtype=np.int8), x),
        lambda x: Quantized(ones(*x.shape, dtype=np.int8), 1).dequantize(),
        quantize,
    ],
)
@pytest.mark.parametrize("make", [ones, device_ones], ids=["host", "device"])
@pytest.mark.parametrize("length", [2**25, 2**27])
def test_a_copy_of_a_broadcast_array(expand, make, length):
    with pytest.raises(MemoryError):
        expand(make(length, length))


def test_a_pickle_of_an_array_that_does_not_fit():
    class Stored:
        def __reduce__(self):
            return np.broadcast_to, (h(1), (2**25, 2**25))

    class Moved:
        def __reduce__(self):
            return to_device, (Stored(),)

    with pytest.raises(MemoryError):
        pickle.loads(pickle.dumps(Moved()))

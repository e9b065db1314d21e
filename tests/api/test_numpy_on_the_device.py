"""NumPy's own functions, given a DeviceArray."""

import numpy as np
import pytest
from support.arrays import sample

import tcgemm
from tcgemm import DeviceArray, to_device

A, B = sample((2, 3, 4), np.int32, seed=1), sample((5, 4, 6), np.int32, seed=2)
PRODUCTS = {
    "matmul": lambda a, b: np.matmul(a, b[0]),
    "matmul with dtype": lambda a, b: np.matmul(a, b[0], dtype=np.int64),
    "linalg.matmul": lambda a, b: np.linalg.matmul(a, b[0]),
    "dot of matrices": lambda a, b: np.dot(a[0], b[0]),
    "dot of stacks": lambda a, b: np.dot(a, b),
    "dot with a vector": lambda a, b: np.dot(a, b=b[0, :, 0]),
    "dot of vectors": lambda a, b: np.dot(a[0, 0], b[0, :, 0]),
    "dot with a scalar": lambda a, b: np.dot(a, b[0, 0, 0]),
    "tensordot": lambda a, b: np.tensordot(a, b, axes=(2, 1)),
    "einsum": lambda a, b: np.einsum("ijk,lkm->mi", a, b, optimize=True),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_stay_on_the_device(name, monkeypatch):
    a, b = to_device(A), to_device(B)
    with monkeypatch.context() as patch:
        patch.delattr(DeviceArray, "numpy")
        actual = PRODUCTS[name](a, b)
    assert (type(actual), actual.device) == (DeviceArray, a.device)
    np.testing.assert_array_equal(actual.numpy(), PRODUCTS[name](A, B), strict=True)


@pytest.mark.parametrize("product", [np.matmul, np.dot])
def test_a_host_array_first_gives_one_unless_out_is_given(product):
    expected, out = A[0] @ B[0], tcgemm.empty((3, 6), np.int32)
    actual = product(A[0], to_device(B[0]))
    assert type(actual) is np.ndarray
    np.testing.assert_array_equal(actual, expected)
    assert product(A[0], B[0], out=out) is out
    np.testing.assert_array_equal(out.numpy(), expected)


def test_dot_refuses_axes_that_differ():
    with pytest.raises(ValueError, match=r"dot: a is \(2, 3, 4\) and b is \(2, 3, 4\)"):
        np.dot(to_device(A), A)
    with pytest.raises(ValueError, match=r"out is \(3, 6\), but the result is \(1, 6\)"):
        np.dot(to_device(A[0, :1]), B[0], out=np.empty((3, 6), np.int32))


def test_another_ufunc_gets_the_cure():
    with pytest.raises(TypeError, match=r"does not support add.*\.numpy\(\)"):
        A + to_device(A)


def test_other_functions_download_it():
    a = to_device(A)
    assert np.array_equal(a, A)
    assert np.shape(a) == A.shape
    np.testing.assert_array_equal(np.concatenate([a, A]), np.concatenate([A, A]))
    np.testing.assert_array_equal(np.concatenate([a, np.ma.array(A)]), np.concatenate([A, A]))


def test_another_librarys_function_gets_it_downloaded():
    dask_array = pytest.importorskip("dask.array")
    joined = np.concatenate([to_device(A), dask_array.from_array(A)])
    np.testing.assert_array_equal(joined.compute(), np.concatenate([A, A]))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.sanitize
def test_conj_changes_only_the_signs_of_imaginary_parts(dtype):
    x = sample((2, 3, 50), dtype)
    x[0, 0, :4] = 1, complex(0, -0.0), complex(np.nan, np.inf), complex(np.inf, np.nan)
    on_device = to_device(x)
    for view in np.s_[...], np.s_[:, ::-1, ::3], np.s_[0, 0, 0, ...], np.s_[:0]:
        assert on_device[view].conj().numpy().tobytes() == x[view].conj().tobytes()
    np.testing.assert_array_equal(on_device.T.conj().numpy(), x.T.conj())
    assert on_device.numpy().tobytes() == x.tobytes()


def test_conj_of_a_real_array_is_itself():
    assert (a := to_device(A)).conj() is a


def test_swapaxes_is_a_view():
    a = to_device(A)
    swapped = a.swapaxes(0, -1)
    a[0, 1, 2] = 7
    assert (swapped.shape, swapped[2, 1, 0].item()) == ((4, 3, 2), 7)
    with pytest.raises(np.exceptions.AxisError):
        a.swapaxes(0, 3)


def test_one_element_is_a_number():
    x = to_device(np.array([[2.5]], np.float16))
    assert (x.item(), float(x), int(x[0, 0]), complex(x)) == (2.5, 2.5, 2, 2.5)
    assert type(x.item()) is float
    with pytest.raises(ValueError, match="one element"):
        to_device(A).item()
    with pytest.raises(TypeError, match="one element"):
        float(to_device(A))


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "c8", "c16"])
@pytest.mark.sanitize
def test_a_copy_of_many_short_axes(dtype):
    x = sample((2, 3) * 5, dtype)
    order = [7, 0, 9, 2, 4, 1, 8, 3, 6, 5]
    copy = to_device(x)[::-1].transpose(order).copy()
    np.testing.assert_array_equal(copy.numpy(), x[::-1].transpose(order))

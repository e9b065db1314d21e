"""DLPack with host memory, which needs no GPU."""

import ctypes
import gc
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from support.arrays import operands, sample
from support.cases import ALL_TYPES, ML_TYPES
from support.producers import Producer
from support.reference import assert_same

import tcgemm


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class TamperedProducer(OldProducer):
    """Overwrites 8-byte fields of the tensor, by their offsets."""

    STRIDES, BYTE_OFFSET, DELETER = 32, 40, 56

    def __init__(self, array, fields):
        super().__init__(array)
        self.fields = fields

    def __dlpack__(self, stream=None):
        capsule = super().__dlpack__()
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        for offset, value in self.fields.items():
            ctypes.c_uint64.from_address(tensor + offset).value = value
        return capsule


@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_operands_and_out(backend, place, producer):
    a, b = operands(5, 6, 7)
    memory = place(np.zeros((6, 10), np.float32))
    out = producer(memory[:, ::2].T)
    assert tcgemm.gemm(producer(place(a)[::-1]), producer(b), out=out) is out
    assert_same(memory[:, ::2].T, tcgemm.gemm(a[::-1], b))


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_every_type_makes_the_round_trip(dtype):
    values = sample((3, 4), dtype)
    assert_same(tcgemm.to_device(Producer(tcgemm.to_device(values).T)), values.T)
    if dtype not in ML_TYPES:
        assert_same(np.from_dlpack(tcgemm.to_device(Producer(values), device="cpu")), values)


def test_numpy_shares_an_array_on_the_cpu_and_keeps_it_alive():
    x = tcgemm.to_device(np.zeros((2, 3)), device="cpu")
    view, alive = np.from_dlpack(x), weakref.ref(x)
    x[1] = 5
    del x
    assert view.tolist() == [[0] * 3, [5] * 3]
    assert alive() is not None
    del view
    gc.collect()
    assert alive() is None


def test_an_unused_capsule_lets_go():
    x = tcgemm.to_device([1])
    before = sys.getrefcount(x)
    x.__dlpack__(), x.__dlpack__(max_version=(1, 0))
    assert sys.getrefcount(x) == before


def test_a_producers_array_is_released():
    a = np.ones((2, 2))
    before = sys.getrefcount(a)
    tcgemm.gemm(Producer(a), OldProducer(a))
    assert sys.getrefcount(a) == before


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="needs DLPack 1")
def test_copies_and_read_only_arrays():
    x = tcgemm.to_device(np.zeros(3))
    np.from_dlpack(x, device="cpu", copy=True)[:] = 1
    assert_same(x, np.zeros(3))
    frozen = np.zeros((1, 1))
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        tcgemm.gemm([[1.0]], [[1.0]], out=Producer(frozen))


def test_null_strides_and_a_byte_offset():
    values = np.arange(8.0).reshape(4, 2)
    fields = {TamperedProducer.STRIDES: 0, TamperedProducer.BYTE_OFFSET: 16}
    assert_same(tcgemm.gemm(TamperedProducer(values[:3], fields), np.eye(2)), values[1:])


def test_what_dlpack_cannot_carry_comes_through_numpy():
    class Both(Producer):
        def __array__(self, dtype=None, copy=None):
            return self.array

    assert tcgemm.gemm(Both(np.ones(2, ">f4")), Both(np.ones(2, ml_dtypes.bfloat16))) == 2
    assert tcgemm.matmul(Both(np.array([1j])), [1j]) == -1


def test_a_deleter_in_python_does_not_swallow_an_error():
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda tensor: None)
    fields = {TamperedProducer.DELETER: ctypes.cast(deleter, ctypes.c_void_p).value}
    with pytest.raises(ValueError, match="must match"):
        tcgemm.gemm(TamperedProducer(np.ones(2), fields), np.ones(3))


def test_a_stream_of_zero_is_refused():
    with pytest.raises(ValueError, match="the legacy stream is 1"):
        tcgemm.to_device([1]).__dlpack__(stream=0)


def test_the_cuda_interface_is_absent_where_it_does_not_apply():
    assert not hasattr(tcgemm.to_device([1], device="cpu"), "__cuda_array_interface__")
    assert not hasattr(tcgemm.empty(1, ml_dtypes.bfloat16), "__cuda_array_interface__")


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"])
def test_pytorch_on_the_cpu(name):
    torch = pytest.importorskip("torch")
    x = torch.tensor([[1, 2], [3, 4]]).to(getattr(torch, name))
    assert tcgemm.gemm(x, x.T).tolist() == [[5, 11], [11, 25]]
    back = torch.from_dlpack(tcgemm.to_device(x, device="cpu"))
    assert back.dtype == x.dtype
    assert back.float().tolist() == [[1, 2], [3, 4]]

"""Array libraries for the thread runtime. Only their streams order their own work."""

import ctypes
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

import tcgemm
from support import thread_controls as controls
from tcgemm import _core


class Array:
    """A subclass has a `stream`, which is its library's current one."""

    stream, allocated = 0, ()

    def __init__(self, values, device=0):
        self.memory = tcgemm.to_device(np.asarray(values), device=device)
        tcgemm.synchronize()

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def __dlpack__(self, stream=None, **keywords):
        assert stream == -1, "tcgemm orders the streams itself"
        return self.memory.__dlpack__(stream=-1, **keywords)

    @classmethod
    def empty(cls, shape, dtype, device=0):
        array = object.__new__(cls)
        array.memory = _core.empty("empty", shape, dtype, device=device, stream=cls.stream)
        cls.allocated = (*cls.allocated, shape)
        return array

    def data_ptr(self):
        return self.memory._share(None)

    def _raw(self):
        """A view of which tcgemm knows no earlier use."""
        return _core.from_dlpack(self.memory.__dlpack__(stream=-1), None, self.stream, False)

    def assign(self, other):
        _core.copy("assign", self._raw(), other._raw(), stream=self.stream)

    def values(self):
        tcgemm.synchronize()
        return self.memory.numpy()

    numpy = values


def like_cupy(monkeypatch):
    class kind(Array):
        stream = controls.new_stream()
        data = property(lambda self: SimpleNamespace(ptr=self.data_ptr()))

    cuda = SimpleNamespace(
        get_current_stream=lambda device: SimpleNamespace(ptr=kind.stream), Device=nullcontext
    )
    monkeypatch.setitem(
        sys.modules, "cupy", SimpleNamespace(ndarray=kind, empty=kind.empty, cuda=cuda)
    )
    return kind


def like_torch(monkeypatch):
    """As before the exchange table. It exports only from its current device."""
    state = SimpleNamespace(device=0)

    class Tensor(Array):
        stream, version = controls.new_stream(), 0
        is_conj = is_neg = is_inference = _is_zerotensor = staticmethod(lambda: False)
        is_nested = is_meta = is_quantized = requires_grad = False
        layout, __torch_dispatch__ = "strided", None

        def __dlpack__(self, **keywords):
            if self.memory.device != state.device:
                raise BufferError("the tensor is not on the current device")
            return super().__dlpack__(**keywords)

    @contextmanager
    def device(index):
        before, state.device = state.device, index
        yield
        state.device = before

    def increment_version(x):
        x.version += 1

    cuda = SimpleNamespace(
        current_stream=lambda device: SimpleNamespace(cuda_stream=Tensor.stream),
        device=device,
        is_initialized=lambda: True,
    )
    autograd = SimpleNamespace(
        graph=SimpleNamespace(increment_version=increment_version),
        forward_ad=SimpleNamespace(_current_level=-1),
    )
    compiled = SimpleNamespace(
        _empty_strided_cuda=lambda shape, _, dtype: Tensor.empty(shape, dtype, state.device)
    )
    torch = SimpleNamespace(
        Tensor=Tensor,
        cuda=cuda,
        autograd=autograd,
        empty=Tensor.empty,
        float32=np.float32,
        uint8=np.uint8,
        strided="strided",
        _C=SimpleNamespace(
            _has_storage=lambda x: True,
            _cuda_getDevice=lambda: state.device,
            _dynamo=SimpleNamespace(guards=compiled),
        ),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return Tensor


_CurrentWorkStream = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p)
)
_TABLE_NAME = b"dlpack_exchange_api"  # a capsule does not copy its name


class _Table(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("older_and_others", ctypes.c_void_p * 5),
        ("current_work_stream", _CurrentWorkStream),
    ]


def with_exchange_table(monkeypatch):
    def current_work_stream(device_kind, device, stream):
        stream[0] = kind.stream
        return 0

    table = _Table((1, 3), current_work_stream=_CurrentWorkStream(current_work_stream))
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = wrap(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(table), _TABLE_NAME, None)
    members = {
        "stream": controls.new_stream(),
        "table": table,
        "__dlpack_c_exchange_api__": capsule,
    }
    kind = type("Other", (Array,), members)
    return kind


def with_cuda_interface(monkeypatch):
    class Interfaced:
        stream = controls.new_stream()
        __init__, _raw, assign, values = Array.__init__, Array._raw, Array.assign, Array.values

        @property
        def __cuda_array_interface__(self):
            x = self.memory
            layout = {"shape": x.shape, "strides": x.strides, "typestr": x.dtype.str}
            return {"version": 3, "data": (x._share(None), False), "stream": self.stream, **layout}

    return Interfaced


def with_both_protocols(monkeypatch):
    """Only its CUDA array interface names its stream."""

    class Both(with_cuda_interface(monkeypatch)):
        __dlpack_device__ = Array.__dlpack_device__

        def __dlpack__(self, **keywords):
            return self._raw().__dlpack__(**keywords)

    return Both

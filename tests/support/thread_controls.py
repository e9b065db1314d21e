"""The controls of tests/thread_runtime, in a build that has it in place of CUDA."""

import ctypes
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_void_p, py_object
from types import SimpleNamespace

import numpy as np

from tcgemm import _core

_module = ctypes.CDLL(_core.__file__)
IS_PRESENT = hasattr(_module, "arm_fault")
FOREVER = 1 << 60
_RESOURCES = ["heap blocks", "mappings", "events", "streams", "pins", "device bytes"]
_HANDLER_CAPSULE = b"mem_handler"  # a capsule does not copy its name

if IS_PRESENT:
    _module.arm_fault.argtypes = c_int, c_char_p, c_int64, c_int64, c_bool, c_bool
    _module.disarm_fault.restype = c_bool
    _module.held.restype = c_int64


@contextmanager
def failing(name, first=0, count=1, *, sticky=False, out_of_memory=False, slot=0):
    """Fails `count` calls of `name`. Afterwards, `.struck` says whether number `first` was made."""
    fault = SimpleNamespace()
    _module.arm_fault(slot, name.encode(), first, count, sticky, out_of_memory)
    try:
        yield fault
    finally:
        fault.struck = _module.disarm_fault(slot)


def held():
    return {name: _module.held(index) for index, name in enumerate(_RESOURCES)}


def new_stream():
    stream = c_void_p()
    assert _module.create_stream(ctypes.byref(stream)) == 0
    return stream.value


@contextmanager
def stalled(stream):
    """What is queued meanwhile stays pending, until the host synchronizes."""
    _module.stall_stream(c_void_p(stream))
    try:
        yield
    finally:
        resume_streams()


def resume_streams():
    _module.resume_streams()


def select_device(device):
    _module.select_device(device)


class _Traits(ctypes.Structure):
    _fields_ = [(f"field_{index}", c_int) for index in range(9)]


def describe_gpus(
    name="thread runtime",
    *,
    count=1,
    architecture=80,
    multiprocessors=4,
    megahertz=1500,
    float64_slowdown=2,
    transfer_megabytes=64_000,
    has_memory_pools=True,
    can_run_kernels=True,
    is_exclusive=False,
):
    """Before the first use of a GPU."""
    rates = megahertz, float64_slowdown, 0, transfer_megabytes, 1500, 384
    traits = _Traits(architecture, multiprocessors, 64 << 10, *rates)
    flags = map(c_bool, (has_memory_pools, can_run_kernels, is_exclusive))
    _module.describe_gpus(count, name.encode(), traits, *flags)


def take_gpus(takes):
    """As another process would, or lets go of them."""
    _module.take_gpus(c_bool(takes))


def devices_with_a_context():
    return [device for device in range(8) if _module.started_contexts() >> device & 1]


def watch_ndarrays():
    """Counts the memory of this thread's new arrays, and lets it fail under the name "ndarray"."""

    def bind(function, result, *parameters):
        return ctypes.PYFUNCTYPE(result, *parameters)(function)

    python = ctypes.pythonapi
    unwrap = bind(("PyCapsule_GetPointer", python), ctypes.POINTER(c_void_p), py_object, c_char_p)
    wrap = bind(("PyCapsule_New", python), py_object, c_void_p, c_char_p, c_void_p)
    numpy_api = unwrap(np._core._multiarray_umath._ARRAY_API, None)
    set_handler = bind(numpy_api[304], py_object, py_object)  # PyDataMem_SetHandler
    set_handler(wrap(ctypes.cast(_module.ARRAY_HANDLER, c_void_p), _HANDLER_CAPSULE, None))

"""Foreign arrays that speak only DLPack."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64

import numpy as np
import pytest

import tcgemm

CPU, CUDA, ROCM, MANAGED = 1, 2, 10, 13

Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
OWNERSHIP = [("context", c_uint64), ("deleter", Deleter)]
TENSOR = [
    ("data", c_uint64),
    *((name, c_int32) for name in ("kind", "index", "rank")),
    ("code", c_uint8),
    ("bits", c_uint8),
    ("lanes", c_uint16),
    ("shape", POINTER(c_int64)),
    ("strides", POINTER(c_int64)),
    ("byte_offset", c_uint64),
]
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Legacy(ctypes.Structure):
    _fields_ = (*TENSOR, *OWNERSHIP)
    name = b"dltensor"


class Versioned(ctypes.Structure):
    _fields_ = (("major", c_uint32), ("minor", c_uint32), *OWNERSHIP, ("flags", c_uint64), *TENSOR)
    name = b"dltensor_versioned"


def address_of(x):
    return x.ctypes.data if isinstance(x, np.ndarray) else x.__cuda_array_interface__["data"][0]


class Tensor:
    """Describes a 4 x 4 float32 array by DLPack, but for `changes`, and counts its deletions."""

    def __init__(self, array, layout=Versioned, **changes):
        self.array, self.deletions = array, 0
        kind = CPU if isinstance(array, np.ndarray) else CUDA
        fields = {"major": 1, "data": address_of(array), "kind": kind, "rank": 2, "code": 2}
        fields |= {"bits": 32, "lanes": 1, "shape": (4, 4), "strides": (4, 1), **changes}
        for key in ("shape", "strides"):
            fields[key] = fields[key] and (c_int64 * len(fields[key]))(*fields[key])
        self.managed = layout(deleter=Deleter(self.delete), **fields)
        self.capsule = new_capsule(ctypes.addressof(self.managed), layout.name, None)

    def delete(self, managed):
        self.deletions += 1
        with pytest.raises(ValueError, match="scalar"):  # must not replace the refusal's message
            tcgemm.gemm(1, 1)

    def __dlpack_device__(self):
        return self.managed.kind, self.managed.index

    def __dlpack__(self, **keywords):
        return self.capsule


class Producer:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

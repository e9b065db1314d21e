"""Descriptions of foreign arrays that cannot be true are refused before any memory is touched."""

import ctypes
import re
import sys

import numpy as np
import pytest
from support.cases import on_gpu
from support.producers import (
    CUDA,
    MANAGED,
    ROCM,
    Legacy,
    Tensor,
    Versioned,
    address_of,
    new_capsule,
)
from support.reference import assert_same

import tcgemm

MISSING = object()
ONES = np.ones((4, 4), np.float32)


class Interface:
    """Describes the same by the CUDA array interface."""

    def __init__(self, array, **changes):
        self.array = array
        fields = {"version": 3, "data": (address_of(array), False), "shape": (4, 4)}
        fields |= {"typestr": "<f4", **changes}
        self.__cuda_array_interface__ = {k: v for k, v in fields.items() if v is not MISSING}


USES = [
    ("gemm: a", lambda x, out: tcgemm.gemm(x, ONES, out=out)),
    ("gemm: c", lambda x, out: tcgemm.gemm(ONES, ONES, x, out=out)),
    ("gemm: out", lambda x, out: tcgemm.gemm(ONES, ONES, out=x)),
    ("matmul: b", lambda x, out: tcgemm.matmul(ONES, x, out)),
    ("linear: weight", lambda x, out: tcgemm.linear(ONES, x, out=out)),
    ("explain: a", lambda x, out: tcgemm.explain(x, ONES, out=out)),
    ("to_device: x", lambda x, out: tcgemm.to_device(x)),
    ("quantize: x", lambda x, out: tcgemm.quantize(x)),
]


def assert_refused(describe, error, message):
    for subject, use in USES:
        x, out = describe(), np.zeros_like(ONES)
        references = sys.getrefcount(x)
        with pytest.raises(error, match=f"^{subject}: .*{re.escape(message)}"):
            use(x, out)
        assert sys.getrefcount(x) == references
        if isinstance(x, Tensor):
            assert x.deletions == 1
            assert '"used_dltensor' in repr(x.capsule), "its producer would delete it again"
        assert not out.any()
        assert_same(x.array, ONES)
    assert_same(tcgemm.gemm(x.array, ONES), 4 * ONES)


@pytest.fixture(params=["host", on_gpu("device")])
def array(request):
    return ONES.copy() if request.param == "host" else tcgemm.to_device(ONES)


@pytest.mark.parametrize("layout", [Legacy, Versioned])
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"rank": -1}, ValueError, "at most 64 axes, not -1"),
        ({"rank": 65}, ValueError, "at most 64 axes, not 65"),
        ({"rank": 2**31 - 1}, ValueError, "at most 64 axes"),
        ({"shape": None}, ValueError, "has 2 axes, but no shape"),
        ({"shape": (4, -4)}, ValueError, "(4, -4), has a negative length"),
        ({"shape": (0, -(2**63))}, ValueError, "negative length"),
        ({"shape": (2**32, 2**32), "strides": None}, ValueError, "too large"),
        ({"shape": (2**62, 4), "strides": (0, 1)}, ValueError, "too large"),
        ({"shape": (0, 2**63 - 1)}, ValueError, "too large"),
        ({"strides": (2**62, 1)}, ValueError, "span more than any memory"),
        ({"strides": (2**60, 1)}, ValueError, "span more than any memory"),
        ({"strides": (4, -(2**61))}, ValueError, "span more than any memory"),
        ({"strides": (-(2**52), 1)}, ValueError, "outside the address space"),
        ({"data": 2**64 - 16}, ValueError, "outside the address space"),
        ({"data": 0}, ValueError, "no address"),
        ({"data": 0, "byte_offset": 64}, ValueError, "no address"),
        ({"byte_offset": 2**64 - 4}, ValueError, "byte_offset"),
        ({"lanes": 4}, TypeError, "4 lanes"),
        ({"lanes": 0}, TypeError, "0 lanes"),
        ({"bits": 0}, TypeError, "0 bits"),
        ({"code": 0, "bits": 4}, TypeError, "4 bits"),
        ({"code": 99}, TypeError, "code 99"),
        ({"kind": ROCM}, TypeError, "one of type 10"),
        ({"kind": CUDA, "index": -1}, ValueError, "on GPU -1"),
    ],
    ids=str,
)
def test_a_malformed_tensor(array, layout, changes, error, message):
    assert_refused(lambda: Tensor(array, layout, **changes), error, message)


@pytest.mark.parametrize("major", [0, 2])
def test_a_tensor_of_an_unknown_version(array, major):
    assert_refused(lambda: Tensor(array, major=major), ValueError, f"version {major}, not 1")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"minor": 99, "strides": None}, ONES),
        ({"shape": (1, 4), "strides": (-(2**63), 1)}, ONES[:1]),
        ({"shape": (0, 4), "data": 0}, ONES[:0]),
    ],
    ids=["later minor version", "unused stride", "empty"],
)
def test_an_unusual_tensor_is_taken_and_deleted_once(array, changes, expected):
    x = Tensor(array, **changes)
    assert_same(tcgemm.gemm(x, ONES), 4 * expected)
    tcgemm.synchronize()
    assert x.deletions == 1


def test_what_is_not_a_fresh_capsule(array):
    x = Tensor(array)
    tcgemm.gemm(x, ONES)
    for capsule in (x.capsule, new_capsule(ctypes.addressof(x.managed), b"other", None), None):
        x.capsule = capsule
        with pytest.raises(TypeError, match="a DLPack capsule that has not been used"):
            tcgemm.gemm(x, ONES)
    tcgemm.synchronize()
    assert x.deletions == 1


@pytest.mark.parametrize("method", [None, lambda: None, tuple])
def test_a_producer_that_does_not_say_where_it_is(method):
    x = Tensor(ONES)
    x.__dlpack_device__ = method
    with pytest.raises(TypeError, match=r"gemm: a: .*must return \(type, index\)"):
        tcgemm.gemm(x, ONES)


def test_a_read_only_out(array):
    outs = [Tensor(array, flags=1)]
    if isinstance(array, tcgemm.DeviceArray):
        outs.append(Interface(array, data=(address_of(array), True)))
    for out in outs:
        with pytest.raises(ValueError, match="out is read-only"):
            tcgemm.gemm(ONES, ONES, out=out)
    tcgemm.synchronize()
    assert outs[0].deletions == 1
    assert_same(array, ONES)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        *(
            ({key: MISSING}, ValueError, f"{key} is missing")
            for key in ("version", "data", "shape", "typestr")
        ),
        *(
            ({key: value}, ValueError, f"{key} is {value!r}, but it must be")
            for key, values in {
                "version": [4, -1, "3"],
                "data": [None, 64, (64,), ("64", False), (-64, False), (2**64, False)],
                "shape": [None, 16, "44", (2**64, 4), (4, -4)],
                "strides": [4, (4,), (2**63, 4)],
                "typestr": [None, 4, "nonsense", "f4,("],
                "stream": [0, -1, 1.0, "1", 2**64],
            }.items()
            for value in values
        ),
        ({"shape": (4.0, 4)}, TypeError, "shape is (4.0, 4)"),
        ({"strides": (None, 4)}, TypeError, "strides is (None, 4)"),
        ({"shape": (1,) * 65}, ValueError, "at most 64 axes, not 65"),
        ({"shape": (2**32, 2**32)}, ValueError, "too large"),
        ({"shape": (2**62, 4), "strides": (0, 4)}, ValueError, "too large"),
        ({"strides": (2**62, 4)}, ValueError, "span more than any memory"),
        ({"strides": (16, -(2**63))}, ValueError, "span more than any memory"),
        ({"data": (0, False)}, ValueError, "no address"),
        ({"typestr": "|O"}, TypeError, "its type is object"),
        ({"typestr": "|V4"}, TypeError, "its type is |V4"),
        ({"typestr": ">f4"}, TypeError, "swapped bytes"),
        ({"mask": "a mask"}, TypeError, "masks"),
    ],
    ids=lambda value: None if isinstance(value, str) else "",
)
def test_a_malformed_interface(array, changes, error, message):
    assert_refused(lambda: Interface(array, **changes), error, message)


def test_an_interface_that_is_not_a_dict():
    x = Interface(ONES)
    x.__cuda_array_interface__ = [1]
    assert_refused(lambda: x, TypeError, "must be a dict")


@pytest.mark.parametrize(
    "describe",
    [Interface, lambda x: Tensor(x, kind=CUDA), lambda x: Tensor(x, kind=MANAGED)],
    ids=["interface", "dlpack", "managed"],
)
def test_a_host_pointer_that_claims_to_be_on_a_gpu(describe):
    if tcgemm.info().gpu_problem:
        with pytest.raises(tcgemm.BackendUnavailable):
            tcgemm.gemm(describe(ONES), ONES)
    else:
        assert_refused(lambda: describe(ONES), ValueError, "is not device memory")


@pytest.mark.gpu
def test_what_only_the_gpu_can_tell():
    x = tcgemm.to_device(ONES)
    misaligned, beyond = "multiples of its element size", "reach beyond its device memory"
    for describe, message in [
        (lambda: Tensor(x, byte_offset=2), misaligned),
        (lambda: Interface(x, data=(address_of(x) + 1, False)), misaligned),
        (lambda: Interface(x, strides=(6, 4)), misaligned),
        (lambda: Tensor(x, index=99), "device is 99"),
        (lambda: Tensor(x, strides=(2**44, 1)), beyond),
        (lambda: Interface(x, shape=(2**44, 4)), beyond),
        (lambda: Interface(x, shape=(2, 4), strides=(4096 - address_of(x), 4)), beyond),
    ]:
        assert_refused(describe, ValueError, message)
    assert_same(tcgemm.to_device(Interface(x[::-1], strides=(-16, 4))), ONES)

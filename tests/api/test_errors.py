"""A refused call says why, writes nothing, and leaves the library working."""

import re

import numpy as np
import pytest
from support.cases import on_gpu

import tcgemm

h = np.float16
A, B = np.ones((3, 4), h), np.ones((4, 5), h)
BYTES = {"a": np.int8(A), "b": np.int8(B), "out": np.zeros((3, 5), np.int32)}


class Sparse:
    nnz = 0


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": B.T}, ValueError, "a is (3, 4) and b is (5, 4), but a's last axis must match"),
        ({"b": B.T}, ValueError, "did you mean b.T?"),
        ({"a": A.T}, ValueError, "did you mean a.T?"),
        ({"a": 2}, ValueError, "a is a scalar"),
        ({"a": np.ones((2, 3, 4)), "b": np.ones((3, 4, 5))}, ValueError, "batch axes"),
        (
            {"c": np.ones(4)},
            ValueError,
            "c is (4,), which does not broadcast to the result, (3, 5)",
        ),
        ({"beta": 2}, ValueError, "beta is 2, but it must be 0 where there is no c"),
        ({"beta": 1j, "out": np.zeros((3, 5), "c8")}, ValueError, "beta is 1j, but"),
        ({"out": np.zeros((5, 3))}, ValueError, "out is (5, 3), but the result is (3, 5)"),
        ({"out": np.zeros((2, 3, 5))}, ValueError, "out is (2, 3, 5)"),
        ({"out": np.broadcast_to(0.0, (3, 5))}, ValueError, "out is read-only"),
        ({"out": [0]}, TypeError, "out is a list"),
        ({"out_dtype": h}, TypeError, "out is float32, but out_dtype is float16"),
        ({"out": None, "out_dtype": int}, TypeError, "the result cannot be int64"),
        ({"out": None, "out_dtype": "nonsense"}, TypeError, "out_dtype is 'nonsense'"),
        ({"a": A.astype(object)}, TypeError, "a's type is object"),
        ({"b": np.ma.array(B, mask=True)}, TypeError, "b is a masked array"),
        ({"b": Sparse()}, TypeError, "b is a sparse array"),
        ({"alpha": 1j}, TypeError, "alpha is 1j, but it must be a real scalar"),
        ({"alpha": np.ones(1)}, TypeError, "must be a real scalar"),
        ({"alpha": "2"}, TypeError, "must be a real scalar"),
        ({**BYTES, "alpha": 0.5}, TypeError, "out_dtype=np.float32"),
        ({**BYTES, "alpha": np.nan}, TypeError, "alpha is nan"),
        ({**BYTES, "c": 0.5}, TypeError, "out_dtype=np.float32"),
        ({**BYTES, "accumulate": "fp16"}, TypeError, "sums float16 operands, but a is int8"),
        ({"backend": "cuda"}, ValueError, "backend is 'cuda', but it must be 'auto'"),
        ({"backend": "cpu_f64_portable"}, TypeError, "cannot multiply float16 by float16"),
        ({"backend": "gpu", "device": "cpu"}, ValueError, "needs a GPU"),
        ({"precision": "fp4"}, ValueError, "precision is 'fp4'"),
        ({"precision": "fp8"}, ValueError, "precision='fp8' is for linear"),
        ({"accumulate": True}, ValueError, "accumulate is True"),
        ({"threads": 0}, ValueError, "threads is 0"),
        ({"threads": 1.5}, TypeError, "threads is 1.5"),
        ({"device": -1}, ValueError, "device is -1"),
        ({"device": "tpu"}, ValueError, "device is 'tpu'"),
        ({"stream": "fast"}, TypeError, "stream is 'fast'"),
        ({"aplha": 2}, TypeError, "a keyword is 'aplha', but it must be one of"),
        on_gpu({"device": 99}, ValueError, "device is 99, but the last GPU here is"),
        on_gpu({"a": np.float32(A), "backend": "wmma"}, TypeError, "precision='fp16'"),
    ],
)
def test_refusals(changes, error, message):
    arguments = {"a": A, "b": B, "out": np.zeros((3, 5), np.float32), **changes}
    with pytest.raises(error, match=f"^gemm: .*{re.escape(message)}"):
        tcgemm.gemm(**arguments)
    assert not np.any(arguments["out"])
    assert (tcgemm.gemm(A, B) == 4).all()


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [((A,), {}, "b is missing"), ((A, B, 0, 1), {}, "at most 3"), ((A, B), {"a": A}, "twice")],
)
def test_a_malformed_call(arguments, keywords, message):
    with pytest.raises(TypeError, match=message):
        tcgemm.gemm(*arguments, **keywords)


@pytest.mark.parametrize("function", [tcgemm.gemm, tcgemm.explain, tcgemm.linear])
def test_an_unknown_keyword_is_told_only_the_public_ones(function):
    with pytest.raises(TypeError, match=r"one of backend, .*, out, out_dtype$"):
        function(A, B, aplha=2)


def test_the_error_classes_are_runtime_errors():
    assert issubclass(tcgemm.BackendUnavailable, RuntimeError)
    assert issubclass(tcgemm.DeviceError, RuntimeError)


@pytest.mark.parametrize("order", "CF")
def test_rounding_is_suggested_whichever_operand_is_wide(order):
    narrow, wide = np.ones((4, 4), np.float16), np.ones((4, 4), np.float32)
    out = np.empty((4, 4), np.float32, order=order)
    for a, b in (narrow, wide), (wide, narrow):
        with pytest.raises(TypeError, match="precision='fp16'"):
            tcgemm.gemm(a, b, out=out, backend="emulated")

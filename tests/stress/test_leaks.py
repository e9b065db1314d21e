"""100,000 calls leave reference counts, host memory and device memory as they were."""

import ctypes
import gc
import sys
from contextlib import suppress

import numpy as np
import pytest
from support import thread_controls
from support.cases import on_gpu
from support.fault_sweeps import Foreign
from support.processes import run_with_test_modules

import tcgemm

CALLS = 100_000


class HeapInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("arena", "_1", "_2", "_3", "mapped", "_5", "_6", "in_use", "_8", "_9")
    )


def heap_bytes():
    """0 where the C library does not tell."""
    if (measure := getattr(ctypes.CDLL(None), "mallinfo2", None)) is None:
        return 0
    measure.restype = HeapInfo
    heap = measure()
    return heap.in_use + heap.mapped


def mixed_calls(where):
    """Returns the calls, and the objects whose references they might leak."""
    a, out = np.ones((4, 8), np.float16), np.empty((4, 4), np.float32)
    b, values = a.T, a.astype(np.int8)
    x = tcgemm.to_device(a, device="cpu" if where == "cpu" else 0)
    xt, backwards, result = x.T, x[::-1], tcgemm.to_device(out, device=x.device)
    quantized, foreign, nested = tcgemm.quantize(a), Foreign(x), [[1.5, 2.5]]

    def report(done, total):
        pass

    def refused(error, function, *arguments, **keywords):
        def call():
            with suppress(error):
                function(*arguments, **keywords)
                raise AssertionError("not refused")

        return call

    calls = [
        lambda: tcgemm.gemm(a, b, out, alpha=2.5, out=out, beta=0),
        lambda: tcgemm.gemm(values, values.T, progress=report),
        lambda: tcgemm.matmul(a[0], a[0], dtype=np.float32),
        lambda: tcgemm.matmul(nested, [1, 2]),
        lambda: tcgemm.linear(a, quantized, a[:, 0], activation="gelu"),
        lambda: tcgemm.gemm(a, xt, out, backend=where),
        lambda: tcgemm.gemm(x, xt, out=result, backend=where),
        lambda: tcgemm.matmul(foreign, xt, backend=where),
        lambda: tcgemm.linear(x, backwards, residual=result, backend=where),
        lambda: tcgemm.explain(x, b, backend=where),
        tcgemm.synchronize,
        refused(ValueError, tcgemm.gemm, a, xt, nested, out=out),
        refused(ValueError, tcgemm.matmul, foreign, x),
        refused(ValueError, tcgemm.linear, x, quantized, activation="none"),
        refused(TypeError, tcgemm.gemm, x, xt, out=out, out_dtype=np.float64),
        refused(TypeError, tcgemm.linear, values, x),
        refused(ZeroDivisionError, tcgemm.gemm, a, b, progress=lambda done, total: 1 / 0),
    ]
    arrays = [a, b, out, values, x, xt, backwards, result, quantized.values, quantized.scale]
    others = [quantized, foreign, nested, report, tcgemm.DeviceArray, np.float32, np.float64]
    return calls, [*arrays, *others, *(array.dtype for array in arrays)]


def measure_growth(where):
    calls, watched = mixed_calls(where)

    def measure_after(count):
        for _ in range(count // len(calls)):
            for call in calls:
                call()
        tcgemm.synchronize()
        gc.collect()
        exact = {"references": list(map(sys.getrefcount, watched))}
        if where == "gpu":
            # The pool's cache is left out, as it depends on how far the host ran ahead.
            exact["device"] = tcgemm.memory_info().used, tcgemm.memory_info().pinned
            tcgemm.empty_cache()
            exact["reserved"] = tcgemm.memory_info().cached
        if thread_controls.IS_PRESENT:
            exact |= thread_controls.held()
        constants = sum(map(sys.getrefcount, (None, True, False)))
        return exact, np.array([constants, sys.getallocatedblocks(), heap_bytes() // 16])

    exact, rough = measure_after(CALLS // 10)
    exact_after, rough_after = measure_after(CALLS)
    assert exact_after == exact, (exact, exact_after)
    # If one kind of call leaked, each of these would move by at least twice as much.
    growth, limit = rough_after - rough, CALLS / len(calls) / 2
    if (growth >= limit).any():  # On a GPU the heap may take one step, but a leak never stops.
        growth = measure_after(CALLS)[1] - rough_after
    assert growth[0] > -limit, growth
    assert (growth < limit).all(), growth


@pytest.mark.parametrize("where", ["cpu", on_gpu("gpu")])
def test_a_hundred_thousand_calls_leak_nothing(where):
    run_with_test_modules(f"""
        from stress import test_leaks
        test_leaks.measure_growth("{where}")
    """)

"""Runs a scenario again and again, with each of its calls failing in turn.

test_faults.py runs each sweep in a process of its own, which prints the names of the failed calls.
"""

import itertools
import os
import re
import traceback
import warnings
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import tcgemm
from support import ROOT
from support import thread_controls as controls

CUDA_CALLS = [
    *re.findall(r"Status \(\*(\w+)\)", Path(ROOT, "csrc/gpu/runtime/runtime.h").read_text()),
    "launch_multiply",
]
CUDA_CALLS.remove("try_device")  # test_machines.py has it fail
HOST_CALLS = [
    "malloc",
    "calloc",
    "aligned_alloc",
    "posix_memalign",
    "mmap",
    "ndarray",
    "pthread_create",
]

# Made in advance, and compared as bytes, so that a scenario asks NumPy for no memory of its own.
A = (np.arange(64 * 8).reshape(64, 8) % 7).astype(np.float16)
B = (np.arange(8 * 128).reshape(8, 128) % 5).astype(np.float16)
PRODUCT = A.astype(np.float32) @ B
HALF_PRODUCT = PRODUCT.astype(np.float16)
LONG, GRAM = np.ones((8, 2500), np.int8), np.full((8, 8), 2500, np.int32)
SQUARE, SQUARED = np.ones((200, 200), np.float32), np.full((200, 200), 200, np.float32)
OVERWRITTEN = SQUARE.copy()
FULL_SCALE = np.full((4, 8), 127, np.float32)
FULL_SCALE_GRAM = FULL_SCALE @ FULL_SCALE.T
QUANTIZED = tcgemm.Quantized(B.T.astype(np.int8), np.ones((128, 1), np.float32))
LAYER = FULL_SCALE @ B
EXPERTS, OFFSETS = np.stack([B.T, B.T]).astype(np.float32), np.array([1, 4])
GATED, ONES = LAYER**2, np.ones((2, 3), np.float32)
ROWS = np.arange(1 << 17, dtype=np.int64)
COMPLEX, COMPLEX_SQUARED = np.full((2, 2), 1 + 1j, "c8"), np.full((2, 2), 4j, "c8")
LINE, NO_DISTANCES = np.arange(2048, dtype=np.float32).reshape(-1, 4), np.zeros(3, np.float32)
WIDE = np.tile(B, 2)
WIDE_PRODUCT = np.tile(PRODUCT, 2)


def check(actual, expected):
    assert np.asarray(actual).tobytes() == expected.tobytes()


@cache
def streams():
    return controls.new_stream(), controls.new_stream()


def small_host_products():
    check(tcgemm.gemm(LONG, LONG.T, backend="gpu"), GRAM)  # with a split K
    result = tcgemm.gemm(A, WIDE, backend="gpu")
    check(result, WIDE_PRODUCT)
    check(tcgemm.gemm(A, B, out=result[:, 64:192], backend="gpu"), PRODUCT)


def chunked_host_product():
    for _ in range(2):
        check(tcgemm.gemm(A, WIDE, backend="gpu", memory_limit=64 << 10), WIDE_PRODUCT)


def overlapping_out():
    OVERWRITTEN[...] = SQUARE
    x = OVERWRITTEN[:100, :128]
    tcgemm.gemm(x[:, :1], SQUARED[:1, :128], out=x, backend="gpu", memory_limit=40 << 10)
    check(x, SQUARED[:100, :128])


def device_products_on_streams():
    first, second = streams()
    a, b = tcgemm.to_device(A), tcgemm.to_device(B, stream=second)
    with controls.stalled(first):
        result = tcgemm.gemm(a, b, stream=first)
        del a, b
        result = tcgemm.to_device(result, np.float16, stream=second)
    check(result, HALF_PRODUCT)


def layers():
    x, weight = tcgemm.to_device(FULL_SCALE), tcgemm.to_device(B.T[::-1])[::-1]
    for _ in range(2):  # the second finds the weight packed
        check(tcgemm.linear(x, weight), LAYER)
    check(tcgemm.linear(x, tcgemm.to_device(QUANTIZED)), LAYER)


def gated_experts():
    for backend in "cpu", "simt":
        keywords = {"gate": EXPERTS, "offsets": OFFSETS, "backend": backend}
        check(tcgemm.linear(FULL_SCALE, EXPERTS, **keywords), GATED)
    grad, both = tcgemm.to_device(ONES[0]), tcgemm.to_device(ONES)
    tcgemm._core.gate_gradients("linear", both, grad, both.copy(), activation=None)
    check(both, ONES)


def quantizing():
    check(tcgemm.quantize(tcgemm.to_device(FULL_SCALE)).dequantize(), FULL_SCALE)


def algorithms():
    check(tcgemm.gemm(COMPLEX, COMPLEX, backend="wmma"), COMPLEX_SQUARED)
    check(tcgemm.gemm(ROWS[:9], ROWS[:9], backend="wmma"), np.int64(204))
    check(tcgemm.gemm(FULL_SCALE, FULL_SCALE.T, backend="wmma"), FULL_SCALE_GRAM)
    check(tcgemm.gemm(FULL_SCALE, FULL_SCALE.T, backend="wmma_residues_f32_32x32"), FULL_SCALE_GRAM)


def searches():
    for options in (
        {"backend": "cpu"},
        {"backend": "gpu"},
        {"backend": "gpu", "memory_limit": 40_000},
    ):
        distances, indices = tcgemm.nearest(LINE[300:303], LINE, **options)
        check(distances, NO_DISTANCES)
        check(indices, ROWS[300:303])


def copies():
    check(tcgemm.to_device(ROWS).copy(), ROWS)
    check(tcgemm.to_device(COMPLEX).conj(), COMPLEX.conj())


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def dlpack():
    stream = streams()[0]
    a, b = Foreign(tcgemm.to_device(A)), tcgemm.to_device(B)
    with controls.stalled(stream):
        result = tcgemm.gemm(a, b, stream=stream)
        del a
    check(result, PRODUCT)


def housekeeping():
    controls.select_device(1)
    tcgemm.empty(9, np.int8).__dlpack__()
    tcgemm.synchronize()
    with controls.stalled(None):
        tcgemm.to_device(A)
        assert tcgemm.memory_info().device == 0
        tcgemm.empty_cache()
    machine = tcgemm.info()
    assert machine.gpus or machine.gpu_problem


def cpu_products():
    with tcgemm.options(backend="cpu", threads=3):
        check(tcgemm.gemm(SQUARE, SQUARE), SQUARED)
        check(tcgemm.linear(FULL_SCALE, QUANTIZED), LAYER)
        OVERWRITTEN[...] = SQUARE
        check(tcgemm.matmul(OVERWRITTEN, SQUARE, out=OVERWRITTEN), SQUARED)


def calls_that_make_objects():
    result = tcgemm.gemm(A, B, backend="gpu", progress=lambda done, total: None)
    x = tcgemm.to_device(A)
    tcgemm.linear(x, x[::-1])
    tcgemm.matmul(Foreign(x), B, out=result)


def first_calls():
    machine = tcgemm.info()
    assert machine.gpus or machine.gpu_problem
    cpu_products()


def first_upload():
    assert tcgemm.to_device(A).device == 0


def at_rest():
    tcgemm.synchronize()  # lets go of foreign arrays
    tcgemm.empty_cache()
    return controls.held()


def survive(scenario, fault):
    """Returns whether the fault struck. The scenario must be right, or raise a clear error."""
    with fault as outcome:
        try:
            scenario()
        except MemoryError:
            pass
        except tcgemm.DeviceError as error:
            if not re.match(r"\w+: the test runtime failed in ", str(error)):
                raise
    return outcome.struck


def sweep(names, trial):
    """`trial(name, first)` returns whether the scenario made that many calls."""
    for name in names:
        for first in itertools.count():
            try:
                if not trial(name, first):
                    break
            except BaseException as error:
                error.add_note(f"while call {first} of {name} failed")
                raise
            print(name, flush=True)


def in_child(trial):
    """For a trial that needs a process that has not used tcgemm, or that spoils one."""

    def forked(name, first):
        if (child := os.fork()) == 0:
            try:
                os._exit(0 if trial(name, first) else 10)
            except BaseException:
                traceback.print_exc()
                os._exit(2)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, 10)
        return code == 0

    return forked


def sweep_in_place(scenario, names, count=1, background=nullcontext):
    scenario()
    streams()
    before = at_rest()

    def trial(name, first):
        with background():
            struck = survive(scenario, controls.failing(name, first, count))
        scenario()
        assert (after := at_rest()) == before, (before, after)
        return struck

    sweep(names, trial)


def once(scenario):
    sweep_in_place(scenario, CUDA_CALLS + HOST_CALLS)


def for_good(scenario):
    """Memory that has run out stays so, and the way out of a failure must need none."""
    sweep_in_place(scenario, ["allocate", "pin", "malloc"], controls.FOREVER)


def twice(scenario):
    """The wait that follows a failure fails too."""
    waits_fail = partial(controls.failing, "synchronize_stream", 0, controls.FOREVER, slot=1)
    sweep_in_place(scenario, ["record_event"], background=waits_fail)


def at_first_use(scenario):
    def trial(name, first):
        struck = survive(scenario, controls.failing(name, first))
        scenario()
        left = at_rest()
        # The CPU keeps one piece of scratch memory.
        assert left.pop("heap blocks") <= (scenario is first_calls)
        assert not any(left.values()), left
        return struck

    names = ["count_devices", "describe_device", "create_pool", "aligned_alloc", "pthread_create"]
    sweep(names, in_child(trial))


def in_the_interpreter(scenario):
    """Fails the allocations of Python's own objects, which CPython lets a test do."""
    import _testcapi

    scenario()
    before = at_rest(), np._core.multiarray.get_handler_name()
    for first in range(100):
        _testcapi.set_nomemory(first, first + 1)
        try:
            scenario()
        except MemoryError:
            _testcapi.remove_mem_hooks()
            print("PyObject_Malloc")
        finally:
            _testcapi.remove_mem_hooks()
        scenario()
        assert (at_rest(), np._core.multiarray.get_handler_name()) == before, first


def assert_gpu_is_lost(on_device):
    for call in (
        tcgemm.synchronize,
        lambda: tcgemm.gemm(A, B, backend="gpu"),
        lambda: tcgemm.matmul(on_device, B),
        lambda: tcgemm.linear(A, on_device),
        lambda: tcgemm.to_device(A),
        lambda: tcgemm.empty(1, np.int8),
        on_device.numpy,
        on_device.copy,
        on_device.__dlpack__,
        tcgemm.empty_cache,
        tcgemm.memory_info,
    ):
        with pytest.raises(tcgemm.DeviceError, match="restart the process"):
            call()
    assert "restart the process" in tcgemm.info().gpu_problem
    check(tcgemm.gemm(A, B, backend="cpu"), PRODUCT)
    check(tcgemm.to_device(A, device="cpu"), A)


def assert_auto_moves_to_the_cpu():
    large = np.broadcast_to(np.float16(1), (1 << 13, 1 << 13))
    with pytest.warns(RuntimeWarning, match="using the CPU: .* restart the process"):
        assert tcgemm.explain(large, large).backend == "cpu"


def sticky(scenario):
    def trial(name, first):
        if first == 2:  # each takes a process, and later ones would add little
            return False
        on_device, _ = tcgemm.to_device(A), streams()
        struck = survive(scenario, controls.failing(name, first, sticky=True))
        if struck:
            assert_gpu_is_lost(on_device)
            assert_auto_moves_to_the_cpu()
        return struck

    sweep(CUDA_CALLS, in_child(trial))


def main(kind_of_sweep, scenario):
    warnings.simplefilter("error")
    controls.watch_ndarrays()
    kind_of_sweep(scenario)

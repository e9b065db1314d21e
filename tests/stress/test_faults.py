"""Failures of memory, threads and CUDA. fault_sweeps.py has the scenarios, and what must hold."""

import itertools
import time
import weakref
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from support import fault_sweeps
from support import thread_controls as controls
from support.processes import run_with_test_modules

import tcgemm

SWEEPS = [
    ("at_first_use", "first_calls"),
    ("at_first_use", "first_upload"),
    ("once", "small_host_products"),
    ("once", "chunked_host_product"),
    ("once", "overlapping_out"),
    ("once", "device_products_on_streams"),
    ("once", "layers"),
    ("once", "gated_experts"),
    ("once", "quantizing"),
    ("once", "algorithms"),
    ("once", "searches"),
    ("once", "copies"),
    ("once", "dlpack"),
    ("once", "housekeeping"),
    ("once", "cpu_products"),
    ("for_good", "chunked_host_product"),
    ("for_good", "layers"),
    ("for_good", "dlpack"),
    ("twice", "chunked_host_product"),
    ("twice", "device_products_on_streams"),
    ("sticky", "chunked_host_product"),
    ("sticky", "dlpack"),
]


@cache
def calls_that_failed(sweep, scenario):
    return set(
        run_with_test_modules(f"""
        from support import fault_sweeps
        fault_sweeps.main(fault_sweeps.{sweep}, fault_sweeps.{scenario})
    """).stdout.split()
    )


@pytest.mark.thread_runtime
@pytest.mark.parametrize(("sweep", "scenario"), SWEEPS)
def test_each_call_fails_in_turn(sweep, scenario):
    assert calls_that_failed(sweep, scenario)


@pytest.mark.thread_runtime
def test_all_that_can_fail_was_made_to():
    failed = set().union(*(calls_that_failed(*case) for case in SWEEPS))
    assert failed == {*fault_sweeps.CUDA_CALLS, *fault_sweeps.HOST_CALLS}


@pytest.mark.thread_runtime
def test_each_of_pythons_allocations_fails_in_turn():
    pytest.importorskip("_testcapi")
    assert calls_that_failed("in_the_interpreter", "calls_that_make_objects")


@pytest.mark.thread_runtime
def test_a_failed_query_does_not_let_go_of_a_foreign_operand():
    x, stream = tcgemm.to_device(np.ones((8, 8), np.float16)), controls.new_stream()
    other, is_alive = x.copy(), weakref.ref(x)
    with controls.stalled(stream), controls.failing("query_event") as fault:
        tcgemm.gemm(fault_sweeps.Foreign(x), other, stream=stream)
        del x
        assert is_alive() is not None
    assert fault.struck
    tcgemm.synchronize()
    assert is_alive() is None


@pytest.mark.thread_runtime
@pytest.mark.parametrize("name", ["create_event", "record_event", "stream_wait"])
def test_later_work_still_waits_for_what_a_failed_call_queued(name):
    stream = controls.new_stream()
    for first in itertools.count():
        x, out, ones = (tcgemm.to_device(np.ones((8, 8), np.float32)) for _ in range(3))
        with controls.stalled(stream):
            with controls.failing(name, first) as fault, suppress(tcgemm.DeviceError):
                tcgemm.gemm(x, x, out=out, stream=stream)
            out[...] = ones
            time.sleep(0.01)  # for the assignment to overtake, if it can
        tcgemm.synchronize()
        assert (out.numpy() == 1).all()
        if not fault.struck:
            break


@pytest.mark.gpu
@pytest.mark.parametrize("crash", ["__trap()", "*(volatile int *)address = 1"])
def test_after_a_kernel_crashes_every_gpu_call_says_to_restart(crash):
    pytest.importorskip("cupy")
    if controls.IS_PRESENT:
        pytest.skip("needs a real GPU")
    run_with_test_modules(f"""
        import cupy
        from support import fault_sweeps
        on_device = tcgemm.to_device(fault_sweeps.A)
        source = 'extern "C" __global__ void crash(long address) {{ {crash}; }}'
        cupy.RawKernel(source, "crash")((1,), (1,), (np.int64(0),))
        fault_sweeps.assert_gpu_is_lost(on_device)
        fault_sweeps.assert_auto_moves_to_the_cpu()
    """)

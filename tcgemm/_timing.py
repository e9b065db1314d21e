"""Timers for `tune`, `bench` and the benchmarks.

The contenders take turns, so that heat and power treat them alike.
"""

import ctypes
import functools
import math
import random
import statistics
import time
import weakref
from collections.abc import Callable, Mapping
from ctypes import byref, c_float, c_uint64, c_void_p
from typing import TypeVar

from tcgemm._errors import DeviceError

Timer = Callable[[], float]  # runs a contender, and returns the seconds of one call
Name = TypeVar("Name")

# After a call, even `numpy.linalg.norm`, the BLAS's idle threads keep the cores for about 0.1 s.
BLAS_SPIN_SECONDS = 0.12

_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2  # from cuda.h


def take_turns(timers: Mapping[Name, Timer], rounds: int) -> dict[Name, float]:
    """The median of each, after one round of warming up.

    A GPU's clock sinks and recovers within milliseconds, so each round has another order.
    """
    shuffled = functools.partial(random.Random(0).sample, list(timers), len(timers))
    samples = [{name: timers[name]() for name in shuffled()} for _ in range(rounds + 1)]
    return {name: statistics.median(sample[name] for sample in samples[1:]) for name in timers}


def clock_timer(call: Callable[[], object], sample_seconds: float, pause: float = 0) -> Timer:
    """For a call that has ended when it returns. A sample is the mean of a run of calls."""
    calls = 1

    def timer() -> float:
        nonlocal calls
        if calls > 1:
            call()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        seconds = (time.perf_counter() - start) / calls
        calls = math.ceil(sample_seconds / seconds)
        time.sleep(pause)
        return seconds

    return timer


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _cuda(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise DeviceError(f"timing: {name} failed with CUDA's error {status}")


def _create(name: str, *arguments: object) -> c_void_p:
    _cuda(name, byref(handle := c_void_p()), *arguments)
    return handle


class GpuStream:
    """A stream on one GPU, whichever is current. Its `handle` is a value for `stream=`."""

    def __init__(self, device: int) -> None:
        _cuda("cuInit", 0)
        self._context = _create("cuDevicePrimaryCtxRetain", device)
        with self:
            self.handle = _create("cuStreamCreate", _NON_BLOCKING).value or 0
            self._events = [_create("cuEventCreate", 0) for _ in range(2)]

    def __enter__(self) -> None:
        _cuda("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *_: object) -> None:
        _create("cuCtxPopCurrent_v2")

    def capture(self, queue_work: Callable[[], object]) -> Callable[[], None]:
        """Record what `queue_work` puts on this stream as a CUDA graph, and return its replay."""
        stream, graph = c_void_p(self.handle), c_void_p()
        with self:
            _cuda("cuStreamBeginCapture_v2", stream, _RELAXED_CAPTURE)
            try:
                queue_work()
            except BaseException:
                _driver().cuStreamEndCapture(stream, byref(graph))
                raise
            _cuda("cuStreamEndCapture", stream, byref(graph))
            ready = _create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
            _cuda("cuGraphDestroy", graph)
        replay = functools.partial(_cuda, "cuGraphLaunch", ready, stream)
        weakref.finalize(replay, _driver().cuGraphExecDestroy, ready).atexit = False
        return replay

    def timer(self, queue_work: Callable[[], object], calls: int) -> Timer:
        """`queue_work` puts `calls` calls on this stream. A replay leaves out the host's time."""
        stream, (start, end) = c_void_p(self.handle), self._events

        def timer() -> float:
            with self:
                queue_work()  # keeps the GPU busy while the timed work is being queued
                _cuda("cuEventRecord", start, stream)
                queue_work()
                _cuda("cuEventRecord", end, stream)
                _cuda("cuEventSynchronize", end)
                _cuda("cuEventElapsedTime", byref(milliseconds := c_float()), start, end)
            return milliseconds.value / 1e3 / calls

        return timer

    def backlog_timer(self, queue_work: Callable[[], object], calls: int) -> Timer:
        """Leaves out the host's time with no graph: the stream sleeps while the work is queued."""
        queue_work()  # a first call may do more than the rest
        start = time.perf_counter()
        queue_work()
        # `timer` queues the work twice, and the host may be slower next time.
        microseconds = c_void_p(math.ceil(4e6 * (time.perf_counter() - start)))
        timer, sleep = self.timer(queue_work, calls), ctypes.CDLL(None).usleep

        def after_a_sleep() -> float:
            with self:
                _cuda("cuLaunchHostFunc", c_void_p(self.handle), sleep, microseconds)
            return timer()

        return after_a_sleep


gpu_stream = functools.cache(GpuStream)  # so that none needs to be destroyed

"""Checks and times every contender on one product."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import tcgemm
from tcgemm._bench.contenders import Array, Contender, first_line, result_type
from tcgemm._formats import format_of, widened
from tcgemm._timing import BLAS_SPIN_SECONDS, Timer, clock_timer, gpu_stream, take_turns

_SAMPLE_SECONDS = 0.02
_MOST_QUEUED_CALLS = 200
_CHECKED_LINES = 64  # rows, and columns


class Case(NamedTuple):
    m: int
    n: int
    k: int
    dtype: str
    layout: str
    source: str  # "device" or "host"

    @property
    def operations(self) -> int:
        return (8 if "complex" in self.dtype else 2) * self.m * self.n * self.k

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} {self.dtype}"


@dataclass
class Outcome:
    library: str
    runs_on: str
    seconds: float | None = None
    problem: str | None = None  # why it has no time


class _LeftOut(Exception):
    pass


def measure(case: Case, contenders: list[Contender], rounds: int, limit: float) -> list[Outcome]:
    """One outcome for each contender. A peer on the CPU may take `limit` seconds for a call."""
    random = np.random.default_rng(0)
    a = _sample(random, (case.m, case.k), case.dtype, case.layout[0])
    b = _sample(random, (case.k, case.n), case.dtype, case.layout[1])
    check = _checker(a, b)
    outcomes = {c.name: Outcome(c.name, "GPU" if c.uses_gpu else "CPU") for c in contenders}
    timers = {}
    for contender in contenders:
        outcome = outcomes[contender.name]
        try:
            if case.source == "device":
                timers[contender.name] = _device_timer(contender, a, b, check)
                continue
            if contender.name == "tcgemm":
                backend = tcgemm.explain(a, b, out_dtype=result_type(a.dtype)).backend
                outcome.runs_on = "CPU" if backend in ("cpu", "emulated") else "GPU"
            timers[contender.name] = _host_timer(contender, a, b, check, limit)
        except _LeftOut as reason:
            outcome.problem = str(reason)
        except Exception as error:  # each library has its own classes for this
            outcome.problem = f"refused: {first_line(error)}"
    for name, seconds in take_turns(timers, rounds).items():
        outcomes[name].seconds = seconds
    return list(outcomes.values())


def _sample(random: np.random.Generator, shape: tuple[int, int], name: str, order: Any) -> Array:
    dtype = np.dtype(name)
    if dtype.kind == "i":  # the whole range, since tcgemm is faster on small values
        limits = np.iinfo(dtype)
        values = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    elif dtype.kind == "c":
        values = random.standard_normal((*shape, 2)).view(np.complex128)[..., 0]
    else:
        values = random.standard_normal(shape, np.float64 if dtype.itemsize > 4 else np.float32)
    return np.asarray(values, dtype, order)


def _checker(a: Array, b: Array) -> Callable[[Array], None]:
    """Compares a grid of elements, which includes the corners, with NumPy's in 64 bits."""
    shape, k, wanted = (len(a), b.shape[1]), len(b), result_type(a.dtype)
    rows, columns = (np.linspace(0, n - 1, min(n, _CHECKED_LINES), dtype=int) for n in shape)
    if wanted.kind == "i":
        expected = (a[rows].astype(np.int64) @ b[:, columns].astype(np.int64)).astype(wanted)
        tolerance = 0.0
    else:
        expected = widened(a[rows]) @ widened(b[:, columns])
        # Not error_bound, since peers may round partial sums to the result's type.
        sum_unit = format_of(np.promote_types(wanted, np.float32)).unit
        tolerance = (32 * format_of(wanted).unit + k * sum_unit) * math.sqrt(k)

    def check(result: Array) -> None:
        if (result.shape, result.dtype) != (shape, wanted):
            raise _LeftOut(f"WRONG: it gave {result.dtype} {result.shape}, not {wanted} {shape}")
        error = abs(widened(result[np.ix_(rows, columns)].astype(expected.dtype) - expected)).max()
        if not error <= tolerance:
            raise _LeftOut(f"WRONG: an element is off by {error:.2g}")

    return check


def _device_timer(
    contender: Contender, a: Array, b: Array, check: Callable[[Array], None]
) -> Timer:
    """No graphs: CuPy cannot capture cuBLAS, and all contenders must be timed alike."""
    if not contender.uses_gpu:
        raise _LeftOut("it cannot use the GPU")
    stream = gpu_stream(0)
    with contender.on_stream(stream.handle):
        operands = contender.upload(a), contender.upload(b)
        check(contender.download(contender.multiply(*operands)))

    def timer_of(calls: int) -> Timer:
        def queue_work() -> None:
            with contender.on_stream(stream.handle):
                for _ in range(calls):
                    contender.multiply(*operands)

        return stream.timer(queue_work, calls)

    one_call = max(timer_of(1)(), _SAMPLE_SECONDS / _MOST_QUEUED_CALLS)
    return timer_of(math.ceil(_SAMPLE_SECONDS / one_call))


def _host_timer(
    contender: Contender, a: Array, b: Array, check: Callable[[Array], None], limit: float
) -> Timer:
    is_cpu_peer = contender.name != "tcgemm" and not contender.uses_gpu
    if is_cpu_peer and (seconds := _estimated_seconds(contender, a, b, limit)) > limit:
        raise _LeftOut(f"too slow: about {seconds:.2g} s for a call, past --limit")
    call = functools.partial(contender.from_host, a, b)
    check(call())
    return clock_timer(call, _SAMPLE_SECONDS, BLAS_SPIN_SECONDS if is_cpu_peer else 0)


def _estimated_seconds(contender: Contender, a: Array, b: Array, limit: float) -> float:
    """From ever larger corners of the product, since a call of NumPy's cannot be interrupted."""
    sides, work = (*a.shape, b.shape[1]), 1 << 18
    while True:
        m, k, n = sides
        while m * k * n > work:
            longest = max(m, k, n)
            m, k, n = (math.ceil(side / 2) if side == longest else side for side in (m, k, n))
        seconds = min(_seconds(contender, a[:m, :k], b[:k, :n]) for _ in range(2))
        estimate: float = seconds * math.prod(sides) / (m * k * n)
        # A short trial overestimates, as it may be mostly a wait for threads.
        if estimate <= limit or seconds > limit / 10:
            return estimate
        work *= 4


def _seconds(contender: Contender, a: Array, b: Array) -> float:
    start = time.perf_counter()
    contender.from_host(a, b)
    return time.perf_counter() - start

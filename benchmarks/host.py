"""From NumPy to NumPy: tcgemm against CuPy, PyTorch and NumPy itself."""

import functools
import itertools
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
import torch
from numpy.typing import NDArray

import tcgemm
from benchmarks.tables import RATIO_HEADER, Table, ratio_row, verdict
from tcgemm._timing import BLAS_SPIN_SECONDS, Timer, take_turns

ROTATED_BYTES = 1 << 30  # past any CPU's cache
SAMPLE_SECONDS = 0.01
LARGEST_FOR_NUMPY = 256  # whose scalar loop only falls further behind

Array = NDArray[Any]
Multiply = Callable[[Array, Array], Any]


def _with_torch(multiply: Callable[[Any, Any], Any]) -> Multiply:
    return lambda a, b: multiply(*(torch.from_numpy(x).cuda() for x in (a, b))).cpu().numpy()


def _with_cupy(multiply: Callable[[Any, Any], Any]) -> Multiply:
    return lambda a, b: multiply(cupy.asarray(a), cupy.asarray(b)).get()


CONTENDERS: dict[str, dict[str, Multiply]] = {
    "float16": {
        "tcgemm": tcgemm.matmul,
        "CuPy": _with_cupy(cupy.matmul),
        "PyTorch": _with_torch(torch.mm),
        "NumPy": np.matmul,
    },
    "int8": {
        "tcgemm": tcgemm.gemm,
        # Its int8 product wraps in int8. Its float64 one is exact here, and uses cuBLAS.
        "CuPy": _with_cupy(lambda a, b: (a.astype("f8") @ b.astype("f8")).astype("i4")),
        "PyTorch": _with_torch(torch._int_mm),
        "NumPy": functools.partial(np.matmul, dtype=np.int32),
    },
    "float32": {
        "tcgemm": functools.partial(tcgemm.matmul, precision="fp16"),
        "CuPy": _with_cupy(lambda a, b: (a.astype("f2") @ b.astype("f2")).astype("f4")),
        "PyTorch": _with_torch(lambda a, b: torch.mm(a.half(), b.half(), out_dtype=torch.float32)),
    },
}


def _random(count: int, dtype: str) -> Array:
    values = torch.randn(count, device="cuda")
    values = (32 * values).clamp(-128, 127) if dtype == "int8" else values
    array = np.empty(count, dtype)  # as NumPy allocates, which decides the size of its pages
    torch.from_numpy(array).copy_(values.to(getattr(torch, dtype)))
    return array


@functools.cache
def _rotation(dtype: str) -> Array:
    return _random(ROTATED_BYTES // np.dtype(dtype).itemsize, dtype)


def _check(name: str, result: Array, a: Array, b: Array) -> None:
    rows = np.s_[:: max(len(a) // 61, 1)]
    on_gpu = [torch.from_numpy(x).cuda().double() for x in (a[rows].copy(), b)]
    expected = (on_gpu[0] @ on_gpu[1]).cpu().numpy()
    error = np.linalg.norm(result[rows] - expected) / np.linalg.norm(expected)
    if not error <= (0 if a.dtype == np.int8 else 1e-3):
        raise ArithmeticError(f"{name} is wrong: its relative error is {error:.1e}")


def _timer(multiply: Multiply, pairs: Iterator[Array]) -> Timer:
    """A sample is the mean of a short run of calls. Freeing a result is not part of one."""

    def timer() -> float:
        seconds, calls = 0.0, 0
        while seconds < SAMPLE_SECONDS:
            a, b = next(pairs)
            start = time.perf_counter()
            result = multiply(a, b)
            seconds += time.perf_counter() - start
            calls += 1
            del result
        return seconds / calls

    return timer


def _measure(size: int, dtype: str, **others: Multiply) -> dict[str, float]:
    pairs = itertools.cycle(_rotation(dtype).reshape(-1, 2, size, size))
    contenders = {**CONTENDERS.get(dtype, {}), **others}
    if size > LARGEST_FOR_NUMPY:
        contenders.pop("NumPy", None)
    for name, multiply in contenders.items():
        a, b = next(pairs)
        _check(name, multiply(a, b), a, b)
    time.sleep(BLAS_SPIN_SECONDS)
    timers = {name: _timer(multiply, pairs) for name, multiply in contenders.items()}
    return take_turns(timers, rounds=3 if size > 4096 else 7)


def _fastest_peer(seconds: dict[str, float]) -> float:
    return min(seconds.get(name, math.inf) for name in ("CuPy", "PyTorch", "NumPy"))


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:#.3g}".rstrip(".")


def sizes() -> Table:
    """Milliseconds from NumPy to NumPy, and the ratio to the fastest peer."""
    names = list(CONTENDERS["float16"])
    yield "Type", "Size", "Runs on", *names, "Ratio", "Target"
    for dtype, large_target in [("float16", 10), ("int8", 20)]:
        for size in (64 << shift for shift in range(8)):
            seconds = _measure(size, dtype)
            ratio = _fastest_peer(seconds) / seconds["tcgemm"]
            square = np.empty((size, size), dtype)
            out_dtype = "int32" if dtype == "int8" else dtype
            yield (
                dtype,
                f"{size}³",
                f"`{tcgemm.explain(square, square, out_dtype=out_dtype).backend}`",
                *(_milliseconds(seconds[name]) if name in seconds else "" for name in names),
                f"{ratio:.1f}",
                verdict(ratio, large_target if size >= 4096 else 3),
            )


def wide_types() -> Table:
    """float32 and float64 from NumPy to NumPy, at 4096³."""
    yield RATIO_HEADER
    for dtype in ("float32", "float64"):
        seconds = _measure(4096, dtype, **CONTENDERS["float16"])  # which convert nothing
        peer = _fastest_peer(seconds)
        yield ratio_row(
            f"{dtype} ({_milliseconds(seconds['tcgemm'])} ms)",
            f"the fastest peer ({_milliseconds(peer)} ms)",
            peer / seconds["tcgemm"],
            12,
        )


def _variants() -> Table:
    kept: list[Array] = []
    out = np.zeros((4096, 4096), np.float16)

    def keeping(a: Array, b: Array) -> Array:
        kept.append(tcgemm.matmul(a, b))
        return kept[-1]

    variants: dict[str, Multiply] = {
        "`threads=2`": functools.partial(tcgemm.matmul, threads=2),
        "into `out=`": functools.partial(tcgemm.matmul, out=out),
        "every result kept": keeping,
    }
    for name, multiply in variants.items():  # one by one, or they would take each other's memory
        seconds = _measure(4096, "float16", tcgemm=multiply)
        product = f"float16, 4096³, {name} ({_milliseconds(seconds['tcgemm'])} ms)"
        yield ratio_row(
            product, "the fastest peer", _fastest_peer(seconds) / seconds["tcgemm"], None
        )


def _against_the_link() -> Table:
    size = 8192
    pinned = torch.empty(2, size, size, dtype=torch.float16).pin_memory()
    on_gpu = torch.empty_like(pinned, device="cuda")

    def upload(a: Array, b: Array) -> None:
        on_gpu.copy_(pinned)

    pairs = itertools.cycle(_rotation("float16").reshape(-1, 2, size, size))
    timers = {"tcgemm": _timer(tcgemm.matmul, pairs), "link": _timer(upload, pairs)}
    seconds = take_turns(timers, rounds=9)
    yield ratio_row(
        f"float16, 8192³ ({_milliseconds(seconds['tcgemm'])} ms)",
        f"its operands' upload, pinned ({pinned.nbytes / seconds['link'] / 1e9:.0f} GB/s)",
        seconds["link"] / seconds["tcgemm"],
        1 / 1.4,
    )


def time_first_call(name: str) -> None:
    a, b = _random(2 * 4096**2, "float16").reshape(2, 4096, 4096)
    start = time.perf_counter()
    result = CONTENDERS["float16"][name](a, b)
    print(time.perf_counter() - start)
    _check(name, result, a, b)


def _first_calls() -> Table:
    script = "from benchmarks.host import time_first_call; time_first_call({!r})"
    seconds = {
        name: float(subprocess.check_output([sys.executable, "-c", script.format(name)]))
        for name in ("tcgemm", "CuPy", "PyTorch")
    }
    yield ratio_row(
        f"float16, 4096³, the first call in a context ({_milliseconds(seconds['tcgemm'])} ms)",
        "the fastest peer's first",
        _fastest_peer(seconds) / seconds["tcgemm"],
        1,
    )


def _seconds_to_stop(multiply: Callable[[], object], delay: float) -> float:
    sent: list[float] = []

    def interrupt() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    threading.Timer(delay, interrupt).start()
    try:
        while True:
            multiply()
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]


def _huge() -> Table:
    a, b = (_random(32768**2, "float16").reshape(32768, 32768) for _ in "ab")
    calls: dict[str, Multiply] = {
        "free": tcgemm.matmul,
        "limited": functools.partial(tcgemm.matmul, memory_limit=1 << 30),
    }
    for name, multiply in calls.items():
        _check(name, multiply(a, b), a, b)
    pairs: Iterator[Any] = itertools.repeat((a, b))
    seconds = take_turns({name: _timer(call, pairs) for name, call in calls.items()}, rounds=3)
    yield ratio_row(
        f"float16, 32768³, `memory_limit` of 1 GiB ({_milliseconds(seconds['limited'])} ms)",
        f"no limit ({_milliseconds(seconds['free'])} ms)",
        seconds["free"] / seconds["limited"],
        0.5,
    )
    for backend in ("gpu", "simt", "cpu"):
        multiply_there = functools.partial(tcgemm.matmul, a, b, backend=backend)
        longest = max(_seconds_to_stop(multiply_there, delay) for delay in (0.06, 0.21, 0.31))
        product = f"Ctrl-C during that product on `{backend}` ({_milliseconds(longest)} ms at most)"
        yield ratio_row(product, "0.2 s", 0.2 / longest, 1)


def others() -> Table:
    """More from NumPy to NumPy."""
    yield RATIO_HEADER
    seconds = _measure(4096, "float32")
    yield ratio_row(
        f'float32 with `precision="fp16"`, 4096³ ({_milliseconds(seconds["tcgemm"])} ms)',
        "the fastest peer, which casts on the GPU",
        _fastest_peer(seconds) / seconds["tcgemm"],
        8,
    )
    for part in (_variants, _against_the_link, _first_calls, _huge):
        yield from part()

"""One float16 and one int8 product on every back end present, timed and checked against NumPy."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tcgemm
from tcgemm._inspect.display import text_table
from tcgemm._timing import BLAS_SPIN_SECONDS
from tcgemm.testing import error_bound

_PLACES = {
    "cpu": "CPU",
    "simt": "GPU, no tensor cores",
    "wmma": "GPU, tensor cores",
    "wgmma": "GPU, Hopper's tensor cores",
}
_HEADER = ("operands", "runs on", "kernel", "ms", "TFLOP/s", "ms from NumPy", "error", "check")


@dataclass
class _Case:
    a: NDArray[Any]
    b: NDArray[Any]
    c: NDArray[Any]
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        # float64 holds these integer sums exactly, and NumPy multiplies it far faster than int64.
        a, b, c = (x.astype(np.float64) for x in (self.a, self.b, self.c))
        self.expected = self.alpha * (a @ b) + self.beta * c
        self.bound = error_bound(self.a, self.b, self.c, alpha=self.alpha, beta=self.beta)


def _make_cases(size: int) -> list[_Case]:
    random = np.random.default_rng(0)
    floats = [random.standard_normal((size, size), np.float32) for _ in range(3)]
    bytes_ = [random.integers(-128, 128, (size, size), np.int8) for _ in range(3)]
    return [
        _Case(floats[0].astype(np.float16), floats[1].astype(np.float16).T, floats[2], 1.5, 0.5),
        _Case(bytes_[0], bytes_[1].T, bytes_[2].astype(np.int32), 2, 3),
    ]


def _seconds(call: Callable[[], object]) -> float:
    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        tcgemm.synchronize()
        return (time.perf_counter() - start) / calls

    first = timed(1)
    if first > 0.5:  # long enough to trust, and too long to repeat
        return first
    return statistics.median(timed(max(1, min(10, int(0.02 / first)))) for _ in range(5))


def _measure(case: _Case, backend: str) -> tuple[bool, list[str]]:
    on_host = case.a, case.b, case.c
    in_place = on_host if backend == "cpu" else tuple(map(tcgemm.to_device, on_host))
    keywords: dict[str, Any] = {"alpha": case.alpha, "beta": case.beta, "backend": backend}

    difference = abs(tcgemm.gemm(*on_host, **keywords) - case.expected)
    is_right = bool((difference <= case.bound).all())
    error = np.linalg.norm(difference) / (np.linalg.norm(case.expected) or 1)

    time.sleep(BLAS_SPIN_SECONDS)
    whole = _seconds(lambda: tcgemm.gemm(*on_host, **keywords))
    alone = whole if backend == "cpu" else _seconds(lambda: tcgemm.gemm(*in_place, **keywords))
    return is_right, [
        str(case.a.dtype),
        _PLACES[backend],
        tcgemm.explain(*in_place, **keywords).kernel,
        f"{alone * 1e3:.3f}",
        f"{2 * len(case.a) ** 3 / alone / 1e12:.3f}",
        f"{whole * 1e3:.3f}",
        f"{error:.1e}" if error else "0",
        "ok" if is_right else "WRONG",
    ]


def run_demo(size: int | None) -> bool:
    """Print the table, and return whether every result was right."""
    present = {kernel.backend for kernel in tcgemm.kernels() if kernel.available}
    backends = [backend for backend in _PLACES if backend in present]
    size = size or (1024 if backends == ["cpu"] else 4096)
    print(f"alpha * A @ B + beta * C at M = N = K = {size}, with B column-major\n", flush=True)
    results = [_measure(case, backend) for case in _make_cases(size) for backend in backends]
    print(text_table([row for _, row in results], _HEADER))
    print("\nms and TFLOP/s: operands already in place. error: relative to NumPy in float64.")
    return all(is_right for is_right, _ in results)

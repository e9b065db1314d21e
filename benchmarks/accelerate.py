"""python -m benchmarks.accelerate: unchanged NumPy programs, with and without `accelerate`."""

import argparse
import functools
import math
import operator
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tcgemm
from benchmarks.tables import Table, print_as_markdown, verdict
from tcgemm._timing import BLAS_SPIN_SECONDS, Timer, clock_timer

LARGE_TARGET, LEAST_RATIO, MOST_ADDED_SECONDS = 8, 0.9, 0.3e-6
COUNTS = "int64, below 100"
BLAS_TYPES = ["float32", "float64", "complex64", "complex128"]
OTHER_TYPES = ["float16", "bool", "int8", "uint8", "int16", "int32", "int64", "uint64"]
MOST_WITHOUT_BLAS = 2e7  # multiply-adds, as NumPy takes seconds for many more

Shape = tuple[int, int, int, int]  # batch, M, N and K
CUBES = [(1, n, n, n) for n in (2, 4, 8, 16, 24, 32, 48, 64, 128, 256, 512, 768, 1024, 2048)]
SHAPES: list[Shape] = [
    *CUBES,
    *((1, 1, 1, k) for k in (10**3, 10**5, 10**7)),
    *(shape for n in (200, 3000) for shape in ((1, n, 1, n), (1, 1, n, n), (1, n, n, 1))),
    *((1, 10**5, 3, 3), (1, 3, 3, 10**5), (1, 10**5, 64, 64), (1, 64, 64, 10**5), (1, 900, 900, 8)),
    *((batch, n, n, n) for batch in (500, 10**5) for n in (2, 3, 4, 8, 16)),
    *((500, 32, 32, 32), (500, 64, 64, 64), (10**5, 3, 1, 3), (10**4, 1, 1, 100)),
]


def _random(shape: tuple[int, ...], dtype: str, seed: int) -> NDArray[Any]:
    random = np.random.default_rng(seed)
    if dtype == COUNTS:
        return random.integers(0, 100, shape)
    if np.dtype(dtype).kind in "iu":  # over the whole range, which is slowest for tcgemm
        limits = np.iinfo(dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, np.dtype(dtype)))
    values = random.standard_normal(shape, np.float32)
    return values > 1 if dtype == "bool" else values.astype(dtype)


def _one_call(program: Callable[[], object]) -> Timer:
    """As for every product from NumPy to NumPy, freeing the result is not timed."""

    def timer() -> float:
        start = time.perf_counter()
        result = program()
        seconds = time.perf_counter() - start
        del result
        time.sleep(BLAS_SPIN_SECONDS)
        return seconds

    return timer


def _many_calls(program: Callable[[], object]) -> Timer:
    return clock_timer(program, 2e-3)


def _race(
    timer_of: Callable[[Callable[[], object]], Timer], program: Callable[[], object], rounds: int
) -> tuple[float, float, str]:
    """Its seconds without and with, and where its longest products ran.

    A shared core's speed changes within a race, so each round has a ratio of its own.
    """
    plain, accelerated = timer_of(program), timer_of(program)
    samples = []
    for index in range(rounds + 1):
        before = plain() if index % 2 else None
        with tcgemm.accelerate() as acceleration:
            ours = accelerated()
        samples.append((before or plain(), ours))
    seconds = statistics.median(theirs for theirs, _ in samples[1:])
    ratio = statistics.median(ours / theirs for theirs, ours in samples[1:])
    return seconds, seconds * ratio, acceleration.products[0].where


def _product(shape: Shape, dtype: str) -> Callable[[], Any]:
    """It is checked first."""
    batch, m, n, k = shape
    a, b = _random((batch, m, k), dtype, 1), _random((batch, k, n), dtype, 2)
    with tcgemm.accelerate():
        actual = (a @ b)[:4, :16]
    expected = a[:4, :16] @ b[:4]
    if expected.dtype.kind in "fc":
        error = abs(actual - expected).max() / abs(expected).max()
        is_right = error <= max(4 * np.finfo(expected.dtype).eps, 1e-3 if k > 10**4 else 1e-5)
    else:
        is_right = np.array_equal(actual, expected)
    if not is_right:
        raise ArithmeticError(f"the product of {shape} in {dtype} is wrong")
    return functools.partial(operator.matmul, a, b)


def large() -> Table:
    """`a @ b` into a new array."""
    yield "Type", "M = N = K", "NumPy, ms", "Accelerated, ms", "Where", "Ratio", "Target"
    sizes = (4096, 8192) if tcgemm.info().gpus else ()
    cases = [(dtype, n) for dtype in BLAS_TYPES[:2] for n in sizes]
    for dtype, n in (
        *cases,
        *((dtype, 512) for dtype in ("float16", "int8", "int32", "int64", COUNTS)),
    ):
        plain, ours, where = _race(_one_call, _product((1, n, n, n), dtype), 5)
        ratio, milliseconds = plain / ours, (f"{seconds * 1e3:.1f}" for seconds in (plain, ours))
        target = verdict(ratio, LARGE_TARGET) if dtype in BLAS_TYPES else ""
        yield dtype, str(n), *milliseconds, where, f"{ratio:.1f}", target


def _shortfall(plain: float, ours: float, _: str) -> float:
    """Above 1, it misses both targets."""
    return min(LEAST_RATIO * ours / plain, (ours - plain) / MOST_ADDED_SECONDS)


def sizes() -> Table:
    """Products from 2³ up, in every family of shapes. The worst is the nearest to its targets."""
    yield "Type", "Taken", "Least gain of those", "Added to 2³, µs", "Worst", "Its ratio", "Target"
    for dtype in *BLAS_TYPES, *OTHER_TYPES:
        limit = math.inf if dtype in BLAS_TYPES else MOST_WITHOUT_BLAS
        races = {}
        for shape in (shape for shape in SHAPES if math.prod(shape) <= limit):
            races[shape] = _race(_many_calls, product := _product(shape, dtype), 3)
            if _shortfall(*races[shape]) > 1:  # so short a race is often disturbed
                races[shape] = _race(_many_calls, product, 31)
        gains = [plain / ours for plain, ours, where in races.values() if where != "NumPy"]
        worst = max(races, key=lambda shape: _shortfall(*races[shape]))
        plain, ours, where = races[worst]
        yield (
            dtype,
            f"{len(gains)} of {len(races)}",
            f"{min(gains):.2f}" if gains else "",
            f"{(races[CUBES[0]][1] - races[CUBES[0]][0]) * 1e6:.2f}",
            "{} of {} x {} x {}".format(*worst) + f", on {where}",
            f"{plain / ours:.2f}, {(ours - plain) * 1e6:+.2f} µs",
            "met" if _shortfall(*races[worst]) <= 1 else "**missed**",
        )


def scikit_learn() -> Table:
    """Whole calls of scikit-learn, on random float32 data."""
    from sklearn.decomposition import NMF
    from sklearn.metrics.pairwise import cosine_similarity
    from sklearn.neural_network import MLPClassifier

    x = abs(_random((16384, 4096), "float32", 1))
    nmf = NMF(512, init="random", solver="mu", max_iter=5, tol=0, random_state=0)
    mlp = MLPClassifier((4096, 4096), batch_size=4096, max_iter=1, random_state=0)
    programs = {
        "`cosine_similarity`, 16,384 x 4,096": lambda: cosine_similarity(x),
        "`NMF`, 512 components of that, 5 multiplicative updates": lambda: nmf.fit(x),
        "`MLPClassifier`, two layers of 4,096, an epoch in batches of 4,096": (
            lambda: mlp.fit(x, x[:, 0] > 1)
        ),
    }
    yield "Call", "NumPy, s", "Accelerated, s", "Where", "Ratio"
    for name, program in programs.items():
        with warnings.catch_warnings(action="ignore"):  # that they have not converged
            plain, ours, where = _race(_one_call, program, 1)
        yield name, f"{plain:.2f}", f"{ours:.2f}", where, f"{plain / ours:.2f}"


TABLES = {"large": large, "sizes": sizes, "scikit-learn": scikit_learn}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accelerate")
    parser.add_argument("name", nargs="?", choices=TABLES, help="(default: all)")
    chosen = parser.parse_args().name
    print(f"{tcgemm.info()}\nNumPy {np.__version__}")
    for name in [chosen] if chosen else TABLES:
        print(f"\n{TABLES[name].__doc__}\n")
        print_as_markdown(TABLES[name]())


if __name__ == "__main__":
    main()

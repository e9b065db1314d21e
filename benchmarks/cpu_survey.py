"""python -m benchmarks.cpu_survey: `matmul` on the CPU beside NumPy's, on shapes of all kinds."""

import argparse
import csv
import functools
import itertools
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tcgemm
from benchmarks.cpu import use_the_cpu_fairly
from benchmarks.tables import Table, print_as_markdown, verdict
from tcgemm._timing import BLAS_SPIN_SECONDS, clock_timer, take_turns

TYPES = ["float32", "float64", "complex128"]
MEAN_TARGET, WORST_TARGET = 1, 0.7
SAMPLE_SECONDS = 0.02
SYMMETRIC_SHAPES = [(1500, 1500), (200, 20000)]

Array = NDArray[Any]


def _random(shape: tuple[int, ...], dtype: str) -> Array:
    parts = np.random.default_rng(shape).standard_normal((2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if "complex" in dtype else parts[0], dtype)


def _speedup(a: Array, b: Array, rounds: int) -> float:
    expected = np.matmul(a, b, dtype=np.promote_types(a.dtype, np.float64))
    scale = np.linalg.norm(a) * np.linalg.norm(b)
    if not np.linalg.norm(tcgemm.matmul(a, b) - expected) <= 64 * np.finfo(a.dtype).eps * scale:
        raise ArithmeticError(f"tcgemm is wrong for {a.dtype} {a.shape} by {b.shape}")
    time.sleep(BLAS_SPIN_SECONDS)
    timers = {
        "tcgemm": clock_timer(functools.partial(tcgemm.matmul, a, b), SAMPLE_SECONDS),
        "NumPy": clock_timer(functools.partial(np.matmul, a, b), SAMPLE_SECONDS, BLAS_SPIN_SECONDS),
    }
    seconds = take_turns(timers, rounds)
    return seconds["NumPy"] / seconds["tcgemm"]


def survey(families: list[str], rounds: int) -> Table:
    """NumPy's time over tcgemm's, with b in each order."""
    columns = list(itertools.product(TYPES, "CF"))
    yield "Family", "M x N x K", *(f"{dtype}, {order}" for dtype, order in columns)
    ratios = []
    with Path(__file__).with_suffix(".csv").open() as file:
        rows = [row for row in csv.DictReader(file) if not families or row["family"] in families]
    for row in rows:
        batch, m, n, k = (int(row[name]) for name in ("batch", "m", "n", "k"))
        stack = (batch,) if batch > 1 else ()
        for dtype, order in columns:
            b = (
                _random((*stack, k, n), dtype)
                if order == "C"
                else _random((*stack, n, k), dtype).mT
            )
            ratios.append(_speedup(_random((*stack, m, k), dtype), b, rounds))
        shape = f"{f'{batch} of ' if stack else ''}{m} x {n} x {k}"
        yield row["family"], shape, *(f"{ratio:.2f}" for ratio in ratios[-len(columns) :])
    for name, ratio, target in [
        ("mean", statistics.geometric_mean(ratios), MEAN_TARGET),
        ("worst", min(ratios), WORST_TARGET),
    ]:
        yield f"**{name}**", f"{ratio:.2f}; target {verdict(ratio, target)}", *[""] * len(columns)


def symmetric(rounds: int) -> Table:
    """The same for `x @ x.T`, which NumPy also notices."""
    yield "x", *TYPES
    for shape in SYMMETRIC_SHAPES:
        arrays = (_random(shape, dtype) for dtype in TYPES)
        yield "{} x {}".format(*shape), *(f"{_speedup(x, x.T, rounds):.2f}" for x in arrays)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu_survey", description=__doc__)
    parser.add_argument("families", nargs="*", help="of cpu_survey.csv (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    use_the_cpu_fairly(parser)
    print(f"\n{survey.__doc__}\n")
    print_as_markdown(survey(arguments.families, arguments.rounds))
    if not arguments.families:
        print(f"\n{symmetric.__doc__}\n")
        print_as_markdown(symmetric(arguments.rounds))


if __name__ == "__main__":
    main()

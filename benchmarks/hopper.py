"""The default back end against the peers, on the shapes in shapes.csv and on random ones."""

import dataclasses
import functools
import math
import random
import statistics
from collections.abc import Iterator
from pathlib import Path

import torch

import tcgemm
from benchmarks import device
from benchmarks.device import Case, Contest, Outcome
from benchmarks.plots import plot_ratios
from benchmarks.shape_lists import listed
from benchmarks.tables import RATIO_HEADER, Table, ratio_row, verdict
from tcgemm._timing import take_turns

TYPES = [("float16", "float16"), ("float16", "float32"), ("int8", "int32")]
TYPE_NAMES = [" to ".join(pair) for pair in TYPES]
CLASS_TARGETS = {"large": 1, "layer": 1, "batched": 1, "skinny": 1.03, "small": 1.05, "ragged": 2.5}
SHAPE_TARGET = 0.92
RANDOM_SHAPES = 30

measure = functools.cache(device.measure)
_listed = functools.partial(listed, "shapes.csv")


def _cell(outcome: Outcome) -> str:
    ratio = f"{outcome.ratio:.2f}" if outcome.peer else "refused"
    return f"{ratio} ({outcome.seconds * 1e6:.1f} µs)"


def _ratios(cases: Iterator[tuple[str, Case]]) -> list[float]:
    return [outcome.ratio for _, case in cases if (outcome := measure(case)).peer]


def shapes() -> Table:
    """Each shape, K-major: the peer's time over tcgemm's, and tcgemm's time."""
    yield "Class", "M x N x K", *TYPE_NAMES
    for row in zip(*(_listed(*pair) for pair in TYPES), strict=True):
        yield row[0][0], row[0][1].shape, *(_cell(measure(case)) for _, case in row)


def classes() -> Table:
    """The geometric mean of each class."""
    yield "Class", *TYPE_NAMES, "Target"
    for name, target in CLASS_TARGETS.items():
        means = [statistics.geometric_mean(_ratios(_listed(*pair, name))) for pair in TYPES]
        judged = means[:2] if name == "ragged" else means  # its target is for float16
        yield name, *(f"{mean:.3f}" for mean in means), verdict(min(judged), target)
    worst = [min(_ratios(_listed(*pair))) for pair in TYPES]
    yield "worst shape", *(f"{each:.3f}" for each in worst), verdict(min(worst), SHAPE_TARGET)


def _speedup(case: Case, baseline: Case) -> float:
    contests = {"case": Contest(case), "baseline": Contest(baseline)}
    seconds = take_turns({name: each.ours() for name, each in contests.items()}, device.ROUNDS)
    return seconds["baseline"] / seconds["case"]


def _call_seconds() -> dict[str, float]:
    a, b = (torch.randn(64, 64, dtype=torch.float16, device="cuda") for _ in range(2))
    x, y = (tcgemm.to_device(each.cpu().numpy()) for each in (a, b))
    torch.testing.assert_close(torch.from_dlpack(tcgemm.matmul(x, y)), a @ b)
    calls = {"tcgemm": lambda: tcgemm.matmul(x, y), "PyTorch": lambda: torch.matmul(a, b)}
    return take_turns(
        {name: device.wall_timer(call, 2000) for name, call in calls.items()}, device.ROUNDS
    )


def others() -> Table:
    """Other types and layouts, and the cost of a call."""
    yield RATIO_HEADER

    for pair in [("bfloat16", "bfloat16"), ("tf32", "float32"), ("float8_e4m3fn", "bfloat16")]:
        mean = statistics.geometric_mean(_ratios(_listed(*pair, "large")))
        yield ratio_row(f"{' to '.join(pair)}, large class", "the peer", mean, 0.97)

    large = [case for _, case in _listed("int8", "int32", "large")]
    mean = statistics.geometric_mean(
        _speedup(dataclasses.replace(c, layout="CC"), c) for c in large
    )
    yield ratio_row("int8 in C order, large class", "our own K-major", mean, 0.85)

    for _, case in _listed("int8", "int32"):
        if not measure(case).peer:
            floats = dataclasses.replace(case, dtype="float16", out_dtype="float32")
            yield ratio_row(f"int8, {case.shape}", "our own float16", _speedup(case, floats), 1)

    long = Case(8192, 8192, 28672, "float16", "float16")
    yield ratio_row(f"float16, {long.shape}, K in slices", "the peer", measure(long).ratio, None)

    seconds = _call_seconds()
    product = f"calls of `matmul`, 64³, no graph ({seconds['tcgemm'] * 1e6:.1f} µs each)"
    yield ratio_row(product, "PyTorch", seconds["PyTorch"] / seconds["tcgemm"], 2)


def _random_cases(seed: int) -> Iterator[Case]:
    """Sizes are log-uniform. N and K are multiples of 16, which suits the peers."""
    source = random.Random(seed)

    def size(least: int, most: int, unit: int = 1) -> int:
        return unit * round(math.exp(source.uniform(math.log(least), math.log(most))) / unit)

    while True:
        dtype, out_dtype = source.choice(TYPES)
        layout = source.choice(["CF", "CC"]) if dtype == "float16" else "CF"
        batch = size(2, 256) if source.random() < 0.2 else 1
        case = Case(
            size(8, 16384),
            size(32, 16384, 16),
            size(64, 16384, 16),
            dtype,
            out_dtype,
            layout,
            batch,
        )
        if 1e7 < case.operations < 5e11:
            yield case


def unseen() -> Table:
    """Random shapes, none of which the cost model was fitted to."""
    yield "M x N x K", "Types", "A, B", "Kernel", "Ratio"
    ratios = []
    for case, _ in zip(_random_cases(seed=1), range(RANDOM_SHAPES), strict=False):
        outcome = measure(case)
        ratios += [outcome.ratio] if outcome.peer else []
        types = f"{case.dtype} to {case.out_dtype}"
        yield case.shape, types, ", ".join(case.layout), f"`{outcome.kernel}`", _cell(outcome)
    yield "geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.3f}"


def plot(path: Path) -> None:
    series = {
        name: [(measure(case).ratio, row) for row, (_, case) in enumerate(_listed(*pair))]
        for name, pair in zip(TYPE_NAMES, TYPES, strict=True)
    }
    rows = [f"{name}: {case.shape}" for name, case in _listed(*TYPES[0])]
    plot_ratios(path, rows, series, "the best of cuBLASLt and PyTorch")

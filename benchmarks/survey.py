"""Products of every kind against PyTorch: those in survey.csv, and fresh ones of its families."""

import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import tcgemm
from benchmarks import device
from benchmarks.device import Case, Contest, Outcome
from benchmarks.plots import plot_ratios
from benchmarks.shape_lists import drawn, listed
from benchmarks.tables import RATIO_HEADER, Table, ratio_row, verdict
from tcgemm._timing import take_turns

TYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
LAYOUTS = ["CC", "CF"]
ROUNDS = 3
MEAN_TARGET, USUAL_TARGET, USUAL_SHARE, WORST_TARGET = 1.3, 0.9, 0.95, 0.8
FRESH_SEED, FRESH_PRODUCTS = 2, 120  # fit.py has another seed


@functools.cache
def measure(case: Case) -> Outcome:
    contest = Contest(case)
    return device.race(contest, contest.pytorch(), ROUNDS)


def _surveyed() -> Iterator[tuple[str, list[Case]]]:
    """Each shape's family, and its cases."""
    columns = itertools.product(TYPES, LAYOUTS)
    lists = (listed("survey.csv", dtype, dtype, layout=layout) for dtype, layout in columns)
    for row in zip(*lists, strict=True):
        yield row[0][0], [case for _, case in row]


def _ratio(case: Case) -> str:
    outcome = measure(case)
    return f"{outcome.ratio:.2f}" if outcome.peer else "refused"


def _verdicts(cases: Sequence[Case], columns: int) -> Table:
    ratios = [outcome.ratio for outcome in map(measure, cases) if outcome.peer]
    usual = sum(ratio >= USUAL_TARGET for ratio in ratios) / len(ratios)
    for name, figure, target in [
        (f"mean of {len(ratios)}", statistics.geometric_mean(ratios), MEAN_TARGET),
        (f"share at {USUAL_TARGET} or more", usual, USUAL_SHARE),
        ("worst", min(ratios), WORST_TARGET),
    ]:
        yield (
            f"**{name}**",
            f"{figure:.3f}; target {verdict(figure, target)}",
            *[""] * (columns - 2),
        )


def survey() -> Table:
    """PyTorch's time over tcgemm's, with b in C order and in Fortran order."""
    yield "Family", "M x N x K", *TYPES
    for family, cases in _surveyed():
        ratios = [_ratio(case) for case in cases]
        yield family, cases[0].shape, *map(", ".join, zip(ratios[::2], ratios[1::2], strict=True))
    yield from _verdicts([case for _, cases in _surveyed() for case in cases], 2 + len(TYPES))


def fresh() -> Table:
    """Random shapes of each family, none of which the cost model was fitted to."""
    yield "Family", "M x N x K", "Type", "A, B", "Kernel", "Ratio"
    products = list(itertools.islice(drawn(FRESH_SEED, TYPES, 2e11), FRESH_PRODUCTS))
    for family, case in sorted(products, key=lambda product: product[0]):
        kernel = f"`{measure(case).kernel}`"
        yield family, case.shape, case.dtype, ", ".join(case.layout), kernel, _ratio(case)
    yield from _verdicts([case for _, case in products], 6)


def _copied_bytes_a_second() -> float:
    """By a kernel, as in a graph `copy_` is much slower."""
    source, target = torch.ones((2, 1 << 28), device="cuda")
    timer = device.graph_timer(lambda _: torch.neg(source, out=target), device.CALLS_OF_LARGE)
    return float(2 * source.nbytes / take_turns({"copy": timer}, ROUNDS)["copy"])


@functools.cache
def _operations_a_second(dtype: str) -> float:
    case = Case(8192, 8192, 8192, dtype, dtype)
    return case.operations / device.race(Contest(case), {}, 1).seconds


def memory_bound() -> Table:
    """Tiny batches and tall products that move 64 MB or more, in the slower order of b."""
    least_bytes, memory_target, rate_target = 64e6, 0.5, 0.7
    speed = _copied_bytes_a_second()
    yield "M x N x K", "Type", f"Of {speed / 1e12:.2f} TB/s", "Of the rate at 8192³", "Target"
    for family, cases in _surveyed():
        for pair in zip(cases[::2], cases[1::2], strict=True):
            case = pair[0]
            if family not in ("tall", "tiny batches") or case.moved_bytes < least_bytes:
                continue
            seconds = max(measure(each).seconds for each in pair)
            of_memory = case.moved_bytes / speed / seconds
            of_rate = case.operations / _operations_a_second(case.dtype) / seconds
            is_bound_by_memory = of_memory / memory_target >= of_rate / rate_target
            judged = (of_memory, memory_target) if is_bound_by_memory else (of_rate, rate_target)
            yield case.shape, case.dtype, f"{of_memory:.2f}", f"{of_rate:.2f}", verdict(*judged)


def _symmetric_seconds(dtype: str, transposes_first: bool) -> dict[str, float]:
    contest = Contest(Case(8192, 8192, 8192, dtype, dtype, "FC" if transposes_first else "CF"))
    a, _, out = contest.tensors[0]
    timers = {"general": contest.ours()}
    contest.expected = a.double() @ a.double().mT
    x, transposed, result = map(tcgemm.to_device, (a, a.mT, out))
    handle = device.stream().cuda_stream
    timers["symmetric"] = contest.timer(
        "tcgemm", lambda _: tcgemm.gemm(x, transposed, out=result, stream=handle)
    )
    return take_turns(timers, ROUNDS)


def symmetric() -> Table:
    """Products of an operand and its own transpose, at 8192³."""
    yield RATIO_HEADER
    for dtype in TYPES[:4]:
        for product, general in [("x @ x.T", "x @ y.T"), ("x.T @ x", "x.T @ y")]:
            seconds = _symmetric_seconds(dtype, transposes_first=product == "x.T @ x")
            yield ratio_row(
                f"`{product}` in {dtype} ({seconds['symmetric'] * 1e3:.2f} ms)",
                f"our own `{general}`",
                seconds["general"] / seconds["symmetric"],
                1.6 if product == "x @ x.T" else None,
            )


def plot(path: Path) -> None:
    shapes = list(_surveyed())
    series: dict[str, list[tuple[float, int]]] = {dtype: [] for dtype in TYPES}
    for row, (_, cases) in enumerate(shapes):
        for case in cases:
            series[case.dtype].append((measure(case).ratio, row))
    plot_ratios(path, [f"{name}: {cases[0].shape}" for name, cases in shapes], series, "PyTorch")

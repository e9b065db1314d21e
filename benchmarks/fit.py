"""python -m benchmarks.fit: fits the GPU's cost model to timings of products.

`time` needs the GPU and PyTorch. `solve` needs neither, and writes what it finds into csrc.
"""

import argparse
import functools
import itertools
import json
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tcgemm import _core
from tcgemm._timing import Timer

WIDE_TYPES = ["float32", "float64", "complex64", "complex128"]
SEED, MOST_OPERATIONS = 1, 3e10
CYCLES_A_SECOND = 1.75e9  # the model's unit; only ratios decide anything
MOST_CANDIDATES, MOST_OF_A_KERNEL, SLOWEST = 20, 3, 3
# A kernel's rate is the last number in its row. Those of wgmma are the hardware's.
ROW = re.compile(r'^(.*"((?:simt|wmma)_\w+)".*, )([\d.]+)(\),)$', re.MULTILINE)
KERNEL_FILES = sorted(Path("csrc/gpu/kernels").rglob("*.cu"))

Floats = NDArray[np.float64]


def _promising(workload: bytes, candidates: list[Any]) -> list[Any]:
    """The model need only be right about those that could win."""
    cycles = {candidate: _core.predict(workload, candidate, 0) for candidate in candidates}
    kept: list[Any] = []
    for candidate in sorted(cycles, key=cycles.__getitem__):
        siblings = sum(other[0] == candidate[0] for other in kept)
        if cycles[candidate] < SLOWEST * min(cycles.values()) and siblings < MOST_OF_A_KERNEL:
            kept.append(candidate)
    return kept[:MOST_CANDIDATES]


def time_candidates(
    name: str, product: str, arguments: dict[str, Any], timer_with: Callable[..., Timer]
) -> Iterator[dict[str, Any]]:
    """Of this GPU, and then of one without wgmma, if its choice would be another."""
    workload = _core.workload(product, **arguments)
    *_, chosen, candidates = _core.survey(product, **arguments)
    groups = [[chosen, *_promising(workload, candidates)]]
    if chosen[0].startswith("wgmma"):
        portable = [each for each in candidates if not each[0].startswith("wgmma")]
        groups.append(_promising(workload, portable)[: MOST_CANDIDATES // 4])
    for group in groups:
        timings = [(each, timer_with(_candidate=each)()) for each in dict.fromkeys(group)]
        yield {"case": name, "workload": workload.hex(), "timings": timings}


def time_products(count: int) -> Iterator[dict[str, Any]]:
    """The listed ones that are quick to time, and then `count` random ones."""
    from benchmarks.device import Contest
    from benchmarks.shape_lists import drawn, is_within, listed

    lists = [listed("shapes.csv", "float16", "float16")]
    for dtype, layout in itertools.product(["float16", *WIDE_TYPES], ["CC", "CF"]):
        lists.append(listed("survey.csv", dtype, dtype, layout=layout))
    at_random = drawn(SEED, ["float16", "float16", "int8", *WIDE_TYPES], MOST_OPERATIONS)
    for _, case in itertools.chain(*lists, itertools.islice(at_random, count)):
        if is_within(case, MOST_OPERATIONS):
            contest = Contest(case)
            yield from time_candidates(repr(case), "gemm", contest.arguments(0), contest.ours)


def time_quantized_layers() -> Iterator[dict[str, Any]]:
    from benchmarks import quantized

    for name, x, weights in quantized.layers_to_fit():
        timer_with = functools.partial(quantized.ours, x, weights)
        yield from time_candidates(name, "linear", {"x": x, "weight": weights[0]}, timer_with)


def write_timings(path: Path, count: int) -> None:
    with path.open("w") as file:
        for each in itertools.chain(time_products(count), time_quantized_layers()):
            print(json.dumps(each), file=file, flush=True)


@dataclass(frozen=True)
class Product:
    workload: bytes
    candidates: list[Any]
    cycles: Floats


def _read(paths: list[Path]) -> Iterator[Product]:
    for line in itertools.chain.from_iterable(path.read_text().splitlines() for path in paths):
        record = json.loads(line)
        candidates, seconds = zip(*record["timings"], strict=True)
        cycles = np.array(seconds) * CYCLES_A_SECOND
        yield Product(bytes.fromhex(record["workload"]), list(candidates), cycles)


class Model:
    """Its parameters are the logarithms of the constants, the rates, and the time of a launch."""

    def __init__(self, products: list[Product]) -> None:
        self.products = products
        self.constants = _core.fitted({})
        rows = (row for path in KERNEL_FILES for row in ROW.finditer(path.read_text()))
        self.rates = {row[2]: float(row[3]) for row in rows}
        self.start = np.log([*self.constants.values(), *self.rates.values(), 1500])

    def named(self, parameters: Floats) -> tuple[dict[tuple[str, str], float], dict[str, float]]:
        values = iter(np.exp(parameters).tolist())
        return {key: next(values) for key in self.constants}, {
            name: next(values) for name in self.rates
        }

    def predict(self, parameters: Floats) -> Iterator[Floats]:
        constants, rates = self.named(parameters)
        _core.fitted(constants)
        for each in self.products:
            cycles = [_core.predict(each.workload, c, rates.get(c[0], 0)) for c in each.candidates]
            yield np.array(cycles) + np.exp(parameters[-1])

    def residuals(self, parameters: Floats) -> Floats:
        """What counts most is the time that a wrong choice loses. An error that all of a product's
        candidates share changes no choice, so it counts little, as does one in a slow candidate.
        A parameter that the timings say little of stays put."""
        loss_weight, shared_weight, anchor, softness = 6, 0.7, 0.5, 0.02
        parts = [anchor * (parameters - self.start)]
        for product, predicted in zip(self.products, self.predict(parameters), strict=True):
            speeds = product.cycles.min() / product.cycles
            errors = np.log(predicted / product.cycles)
            shared = errors @ speeds / speeds.sum()
            parts.append(
                speeds
                * (errors - (1 - shared_weight) * shared)
                / np.sqrt(speeds.mean() * len(speeds))
            )
            chances = (predicted.min() / predicted) ** (1 / softness)
            parts.append(loss_weight * np.log([chances @ (1 / speeds) / chances.sum()]))
        return np.concatenate(parts)

    def report(self, parameters: Floats) -> str:
        pairs = zip(self.products, self.predict(parameters), strict=True)
        losses = [each.cycles[predicted.argmin()] / each.cycles.min() for each, predicted in pairs]
        mean, usual = statistics.geometric_mean(losses), np.quantile(losses, 0.95)
        return f"choices over the best: mean {mean:.3f}, 95% {usual:.2f}, worst {max(losses):.2f}"


def _descend(model: Model, steps: int) -> Floats:
    """Least squares, by Levenberg-Marquardt."""
    nudge, damping = 0.005, 1.0
    parameters = model.start
    for _ in range(steps):
        residuals = model.residuals(parameters)
        nudged = [model.residuals(parameters + each) for each in nudge * np.eye(len(parameters))]
        slopes = (nudged - residuals) / nudge
        while damping < 1e4:
            matrix = slopes @ slopes.T + damping * np.eye(len(parameters))
            tried = parameters - np.linalg.solve(matrix, slopes @ residuals)
            if np.linalg.norm(model.residuals(tried)) < np.linalg.norm(residuals):
                parameters, damping = tried, damping / 4
                break
            damping *= 4
    return parameters


def _literal(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def solve(paths: list[Path], steps: int) -> None:
    model = Model(list(_read(paths)))
    print("before:", model.report(model.start))
    parameters = _descend(model, steps)
    print("after: ", model.report(parameters))
    constants, rates = model.named(parameters)
    for (file, name), value in constants.items():
        text = Path(file).read_text()
        Path(file).write_text(re.sub(rf"(?<=FITTED\({name}, )[^)]+", _literal(value), text))
    for path in KERNEL_FILES:
        text = path.read_text()
        if (new := ROW.sub(lambda row: row[1] + _literal(rates[row[2]]) + row[4], text)) != text:
            path.write_text(new)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument("action", choices=["time", "solve"])
    parser.add_argument("files", nargs="+", type=Path, help="of timings; `time` writes the first")
    parser.add_argument("--products", type=int, default=600, help="random ones, to time")
    parser.add_argument("--steps", type=int, default=25, help="of the search")
    arguments = parser.parse_args()
    if arguments.action == "time":
        write_timings(arguments.files[0], arguments.products)
    else:
        solve(arguments.files, arguments.steps)


if __name__ == "__main__":
    main()

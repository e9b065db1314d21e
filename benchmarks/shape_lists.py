"""The products in shapes.csv and survey.csv, and random ones of the survey's families."""

import csv
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.device import Case


def listed(
    file_name: str, dtype: str, out_dtype: str, only: str | None = None, layout: str = "CF"
) -> Iterator[tuple[str, Case]]:
    """A file's first column names each one's group."""
    with Path(__file__).with_name(file_name).open() as file:
        for row in csv.DictReader(file):
            group = next(iter(row.values()))
            m, n, k, batch = (int(row[name]) for name in ("m", "n", "k", "batch"))
            if only in (None, group):
                yield group, Case(m, n, k, dtype, out_dtype, layout, batch, group == "with c")


Size = Callable[[int, int], int]  # draws one between these

# Each draws a batch, M, N and K.
FAMILIES: dict[str, Callable[[Size], tuple[int, int, int, int]]] = {
    "square": lambda size: (1, side := size(64, 3000), side, side),
    "part of a wave": lambda size: (1, size(800, 6000), size(300, 1200), size(1000, 4000)),
    "short k": lambda size: (1, size(1000, 12000), size(1000, 8000), size(1, 256)),
    "tall": lambda size: (1, size(30_000, 3_000_000), size(2, 256), size(2, 512)),
    "long k": lambda size: (1, size(1, 400), size(1, 400), size(20_000, 30_000_000)),
    "vector": lambda size: (1, size(1, 32), size(500, 16000), size(500, 16000)),
    "column": lambda size: (1, size(500, 16000), size(1, 16), size(500, 16000)),
    "dot": lambda size: (1, size(1, 3), size(1, 3), size(1000, 30_000_000)),
    "tiny batches": lambda size: (size(2000, 1_000_000), size(1, 32), size(1, 32), size(2, 96)),
    "attention": lambda size: (size(8, 128), size(1, 512), size(64, 3000), size(32, 160)),
    "with c": lambda size: (1, size(16, 8000), size(500, 6000), size(64, 4000)),
    "layer": lambda size: (1, size(8, 16384), size(32, 16384), size(64, 16384)),
}


def is_within(case: Case, float32_operations: float) -> bool:
    """Whether it takes no longer than about so many of those."""
    effort = 4 if "complex" in case.dtype else 1 if case.stored_type.itemsize >= 4 else 1 / 8
    return case.operations * effort < float32_operations


def drawn(seed: int, dtypes: Sequence[str], most_operations: float) -> Iterator[tuple[str, Case]]:
    """The families take turns without end. Sizes are log-uniform, and most are multiples of 8."""
    most_bytes = 400e6
    source = random.Random(seed)

    def size(least: int, most: int) -> int:
        exact = round(math.exp(source.uniform(math.log(least), math.log(most))))
        return exact // 8 * 8 if exact > 32 and source.random() < 0.85 else exact

    for family, draw in itertools.cycle(FAMILIES.items()):
        dtype, layout = source.choice(dtypes), source.choice(["CC", "CF"])
        # Tensor cores take int8 only along K, and the cost model leaves out packing it so.
        out_dtype, layout = ("int32", "CF") if dtype == "int8" else (dtype, layout)
        has_c = family == "with c" and dtype != "int8"
        while True:
            batch, m, n, k = draw(size)
            case = Case(m, n, k, dtype, out_dtype, layout, batch, has_c)
            if is_within(case, most_operations) and case.moved_bytes < most_bytes:
                break
        yield family, case

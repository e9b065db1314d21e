"""The products in shapes.csv and survey.csv. A file's first column names each one's group."""

import csv
from collections.abc import Iterator
from pathlib import Path

from benchmarks.device import Case


def listed(
    file_name: str, dtype: str, out_dtype: str, only: str | None = None, layout: str = "CF"
) -> Iterator[tuple[str, Case]]:
    with Path(__file__).with_name(file_name).open() as file:
        for row in csv.DictReader(file):
            group = next(iter(row.values()))
            m, n, k, batch = (int(row[name]) for name in ("m", "n", "k", "batch"))
            if only in (None, group):
                yield group, Case(m, n, k, dtype, out_dtype, layout, batch)

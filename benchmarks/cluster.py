"""python -m benchmarks.cluster: tcgemm.dask.matmul beside dask.array.matmul, as Markdown."""

import argparse
import functools
import uuid
from collections.abc import Callable
from typing import Any

import dask.array as da
import distributed
import numpy as np

import tcgemm.dask
from benchmarks.tables import RATIO_HEADER, Table, print_as_markdown, ratio_row
from tcgemm._timing import clock_timer, take_turns

# The type, the side of the matrices and of their blocks, the rounds and the target.
# NumPy's float16 loop would take minutes on anything larger.
CASES = [("float16", 1024, 512, 1, 20), ("float32", 3072, 1024, 5, 0.9)]


def _compute(multiply: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """The result stays on the workers. Fresh names keep Dask from reusing an earlier one."""
    fresh = (x.map_blocks(np.asarray, meta=x._meta, name=f"fresh-{uuid.uuid4()}") for x in (a, b))
    distributed.wait(result := multiply(*fresh).persist())
    return result


def against_dask(backend: str) -> Table:
    yield RATIO_HEADER
    contenders = {
        "tcgemm": functools.partial(tcgemm.dask.matmul, backend=backend),
        "Dask": da.matmul,
    }
    for dtype, size, block, rounds, target in CASES:
        random = da.random.default_rng(0)
        a, b = (
            random.standard_normal((size, size), chunks=block).astype(dtype).persist() for _ in "ab"
        )
        expected = a[::61].compute().astype(np.float64) @ b.compute().astype(np.float64)
        error = _compute(contenders["tcgemm"], a, b)[::61].compute() - expected
        if not np.linalg.norm(error) <= 1e-3 * np.linalg.norm(expected):
            raise ArithmeticError(f"tcgemm is wrong for {dtype}")
        timers = {
            name: clock_timer(functools.partial(_compute, multiply, a, b), 1e-3)
            for name, multiply in contenders.items()
        }
        seconds = take_turns(timers, rounds)
        yield ratio_row(
            f"{dtype}, {size}³ in blocks of {block}² ({seconds['tcgemm']:.3f} s)",
            f"`dask.array.matmul` ({seconds['Dask']:.2f} s)",
            seconds["Dask"] / seconds["tcgemm"],
            target,
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("--backend", default="auto", help="tcgemm's, on the workers")
    backend = parser.parse_args().backend
    print(f"{tcgemm.info()}\nDask {distributed.__version__}, 2 workers\n")
    cluster = distributed.LocalCluster(
        n_workers=2,
        # Dask gives the BLAS one thread, so it needs a task for each CPU to use them all.
        threads_per_worker=max(1, tcgemm.info().threads // 2),
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health checks, on a free port
    )
    with cluster, distributed.Client(cluster):
        print_as_markdown(against_dask(backend))


if __name__ == "__main__":
    main()

"""Multiply Dask arrays, on this machine or on a cluster whose workers have tcgemm."""

import contextlib
import functools
import itertools
import math
import os
import sys
import time
from dataclasses import dataclass
from typing import Any, Unpack, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tcgemm import _core
from tcgemm._array.labels import check_labels
from tcgemm._array.operands import as_operand, check_only_numbers
from tcgemm._float_mode import in_default_float_mode
from tcgemm._options import UNSET_OPTIONS, Options, option_defaults

try:
    import dask.array as da
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph
    from dask.system import CPU_COUNT
except ImportError as error:
    error.add_note("tcgemm.dask needs Dask: pip install 'dask[array,distributed]'")
    raise

__all__ = ["matmul"]

_FAN_IN = 4  # the pairs of blocks, or the partial sums, that one task adds
_CENSUS_SECONDS = 5  # for which a worker trusts its count of its neighbours

_Block = NDArray[Any]
_Graph = dict[tuple[Any, ...], tuple[Any, ...]]


def matmul(
    a: Any, b: Any, *, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> da.Array:
    """Return `numpy.matmul(a, b, dtype=dtype)` as a lazy Dask array, with one rounding at the end.

    The operands are Dask arrays with NumPy blocks, or anything that `numpy.asarray` takes.
    The options, and the present defaults of `tcgemm.options`, apply on the workers, except for
    `stream` and `progress`. By default the tasks on a machine share its CPUs equally.
    """
    options = _options_for_workers(options)
    given = {"a": a, "b": b}
    a, b = _as_array("a", a), _as_array("b", b)
    _check_shapes(a.shape, b.shape)
    check_labels("dask.matmul", given, a.ndim, b.ndim)
    # The types are tried on the CPU, since only the workers need to have a GPU.
    trial: Options = {**options, "backend": "cpu", "device": None}
    samples = (np.zeros((1, 1), x.dtype) for x in (a, b))
    result_type = _core.matmul(*samples, dtype=dtype, **trial).dtype

    rows, columns = (0 if x.ndim == 1 else slice(None) for x in (a, b))
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    return _multiply_matrices(*_in_matching_blocks(a, b), result_type, options)[..., rows, columns]


def _options_for_workers(given: Options) -> Options:
    """Every option has a value, so that defaults in force during `compute` change nothing."""
    _core.check_options(**given)
    if given.get("stream") is not None:
        raise TypeError("dask.matmul: a stream belongs to one process, so workers cannot use it")
    if given.get("progress"):
        raise TypeError("dask.matmul: workers cannot report progress; use distributed.progress")
    unset = cast(Options, UNSET_OPTIONS)
    return {**unset, **(option_defaults() or Options()), **given, "stream": None, "progress": False}


def _as_array(name: str, x: Any) -> Any:
    if not isinstance(x, da.Array):
        return np.asarray(as_operand("dask.matmul", name, x, 0, defers=False))
    if not isinstance(block := x._meta, np.ndarray):
        raise TypeError(
            f"dask.matmul: {name} holds a {type(block).__name__}, but it must hold plain NumPy "
            "arrays; convert it, or use dask.array.matmul"
        )
    check_only_numbers("dask.matmul", name, block)
    return x


def _check_shapes(a: tuple[int, ...], b: tuple[int, ...]) -> None:
    given = f"dask.matmul: a is {a} and b is {b}"
    if not a or not b:
        raise ValueError(f"{given}, but each needs at least one axis")
    depths = a[-1], b[-2:][0]
    if any(map(math.isnan, (*depths, *a[:-2], *b[:-2]))):
        raise ValueError(f"{given}, but only M and N may be unknown; call compute_chunk_sizes()")
    if depths[0] != depths[1]:
        raise ValueError(f"{given}, but their K must be equal")
    try:
        np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"{given}, but their batch axes must broadcast together") from None


def _in_matching_blocks(a: Any, b: Any) -> tuple[da.Array, da.Array]:
    """Both with as many axes, and cut at the same places along K and the batch."""
    rank = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (a, b))
    a = _chunked(a, -1, b.chunks[-2] if isinstance(b, da.Array) else None)
    b = _chunked(b, -2, a.chunks[-1])
    batch = range(rank - 2)
    _, (a, b) = da.unify_chunks(a, (*batch, "m", "k"), b, (*batch, "k", "n"), warn=False)
    return a, b


def _chunked(x: Any, k_axis: int, k_chunks: tuple[int, ...] | None) -> da.Array:
    if isinstance(x, da.Array):
        return x
    chunks: list[object] = ["auto" if x.size and not x.dtype.hasobject else -1] * x.ndim
    chunks[k_axis] = k_chunks or chunks[k_axis]
    return da.from_array(x, tuple(chunks))


def _multiply_matrices(
    a: da.Array, b: da.Array, result_type: np.dtype[Any], options: Options
) -> da.Array:
    """Each block of the result is a tree of sums, whose leaves multiply a few blocks along K.

    A chain would hold fewer sums, but Dask loads operands whenever a worker is idle, and they would
    pile up in front of it. A leaf can run, and release its operands, as soon as they exist.
    """
    token = tokenize(a, b, result_type, options)
    name = f"matmul-{token}"
    batch = (y if x == (1,) else x for x, y in zip(a.chunks[:-2], b.chunks[:-2], strict=True))
    chunks = (*batch, a.chunks[-2], b.chunks[-1])
    places = list(np.ndindex(*map(len, chunks)))
    runs = _in_groups(list(range(a.numblocks[-1])))
    arithmetic = _Arithmetic(result_type, options, len(places) * len(runs))

    def key_of(x: da.Array, *place: int) -> tuple[Any, ...]:
        return x.name, *(index % count for index, count in zip(place, x.numblocks, strict=True))

    graph: _Graph = {}
    for place in places:
        *outer, i, j = place
        tasks: list[tuple[Any, ...]] = [
            (
                arithmetic.multiply,
                [key_of(a, *outer, i, k) for k in run],
                [key_of(b, *outer, k, j) for k in run],
            )
            for run in runs
        ]
        for level in itertools.count():
            if len(tasks) == 1:
                break
            prefix = "matmul-sum" if level else "matmul-part"
            keys = [(f"{prefix}-{token}", level, index, *place) for index in range(len(tasks))]
            graph.update(zip(keys, tasks, strict=True))
            tasks = [(arithmetic.add, group) for group in _in_groups(keys)]
        graph[name, *place] = (*tasks[0], True)
    if 1 < len(places) < min(a.npartitions, b.npartitions) and len(runs) > _FAN_IN:
        steps = range(math.ceil(len(runs) / _FAN_IN))
        sums = [[(f"matmul-sum-{token}", 1, step, *place) for place in places] for step in steps]
        _keep_in_step(graph, sums, token)
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[a, b])
    return da.Array(layers, name, chunks, meta=np.empty((0,) * len(chunks), result_type))


def _keep_in_step(graph: _Graph, steps: list[list[Any]], token: str) -> None:
    """Make each step's tasks wait for all of the step before, so that Dask goes along K once.

    It would otherwise finish one block of the result first, and keep every block of the operands
    for the others. That is the better order only where the result is larger than an operand.
    """
    for step, (earlier, later) in enumerate(itertools.pairwise(steps)):
        # Waiting for the sums themselves would send them all to one worker.
        signals = [(f"matmul-done-{token}", step, index) for index in range(len(earlier))]
        graph.update((signal, (_ignore, key)) for signal, key in zip(signals, earlier, strict=True))
        graph[barrier := (f"matmul-barrier-{token}", step)] = (_ignore, signals)
        graph.update((key, (_after, barrier, graph[key])) for key in later)


def _ignore(_: object) -> None:
    pass


def _after(_: None, value: _Block) -> _Block:
    return value


def _in_groups(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + _FAN_IN] for start in range(0, len(items), _FAN_IN)]


@dataclass(frozen=True)
class _Arithmetic:
    """What runs on the workers. It never writes to a task's input, which Dask may use again."""

    result_type: np.dtype[Any]
    options: Options
    product_tasks: int

    def _type(self, is_final: bool) -> np.dtype[Any]:
        # Integers need no wider type: wrapping each partial sum gives what wrapping once would.
        is_widened = self.result_type.name in ("float16", "bfloat16") and not is_final
        return np.dtype(np.float32) if is_widened else self.result_type

    @in_default_float_mode
    def multiply(self, row: list[_Block], column: list[_Block], is_final: bool = False) -> _Block:
        options: Options = {**self.options, "threads": self._threads()}
        total: Any = None
        for count, pair in enumerate(zip(row, column, strict=True), 1):
            a, b = map(self._narrowed, "ab", pair)
            is_last = is_final and count == len(row)
            if total is None:
                total = _core.matmul(a, b, dtype=self._type(is_last), **options)
            elif self._gemm_can_add(a, b):
                out = total if total.dtype == self._type(is_last) else None
                total = _core.gemm(a, b, total, out=out, out_dtype=self._type(is_last), **options)
            else:
                product = _core.matmul(a, b, dtype=total.dtype, **options)
                total = self.add([total, product], is_last)
        return cast(_Block, total)

    @in_default_float_mode
    def add(self, sums: list[_Block], is_final: bool = False) -> _Block:
        with np.errstate(all="ignore"):  # as in tcgemm.matmul
            return functools.reduce(np.add, sums).astype(self._type(is_final), copy=False)

    def _narrowed(self, name: str, x: _Block) -> _Block:
        """NumPy converts the operands to a narrower `dtype` before it multiplies."""
        check_only_numbers("dask.matmul", name, x)  # only now is a block's mask known
        x = np.asarray(x)
        return x if np.can_cast(x.dtype, self.result_type) else x.astype(self.result_type)

    def _gemm_can_add(self, a: _Block, b: _Block) -> bool:
        if self.result_type.name in ("float16", "bfloat16", "float32", "float64"):
            # gemm would sum two integer operands as integers, which can wrap.
            return not {a.dtype.kind, b.dtype.kind} <= set("biu")
        return self.result_type.kind in "iu"

    def _threads(self) -> int | None:
        """OMP_NUM_THREADS is ignored, since Dask sets it to 1 however many CPUs are idle."""
        if self.options["threads"] or os.environ.get("TCGEMM_NUM_THREADS"):
            return self.options["threads"]
        return max(1, int(CPU_COUNT) // min(_task_slots(), self.product_tasks))


def _task_slots() -> int:
    """How many tasks may run on this machine at once."""
    try:
        worker = sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):  # one of Dask's local schedulers
        return int(CPU_COUNT)
    return _slots_beside(worker, time.monotonic() // _CENSUS_SECONDS)


@functools.lru_cache(maxsize=1)
def _slots_beside(worker: Any, _period: float) -> int:
    from distributed.comm import get_address_host
    from distributed.utils import sync

    slots = {worker.address: worker.state.nthreads}
    with contextlib.suppress(OSError):  # a scheduler too busy to answer must not fail the product
        slots |= sync(worker.loop, worker.scheduler.ncores, callback_timeout=_CENSUS_SECONDS)
    host = get_address_host(worker.address)
    return sum(count for address, count in slots.items() if get_address_host(address) == host)

"""One product with its operands on the GPU: tcgemm against the best of PyTorch and cuBLASLt."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import tcgemm
from benchmarks import cublaslt
from tcgemm._timing import Timer, gpu_stream, take_turns

ROTATED_BYTES = 160 << 20  # about three times an H100's L2 cache
MOST_SETS = 512
ROUNDS = 15
CALLS_OF_LARGE, CALLS_OF_SMALL = 4, 16  # the fewest in a graph


@dataclass(frozen=True)
class Case:
    m: int
    n: int
    k: int
    dtype: str  # "tf32" is float32, rounded
    out_dtype: str
    layout: str = "CF"  # the order of a and of b; "CF" makes both K-major
    batch: int = 1

    @property
    def operations(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def shape(self) -> str:
        return f"{f'{self.batch} of ' if self.batch > 1 else ''}{self.m} x {self.n} x {self.k}"

    @property
    def stored_type(self) -> Any:
        return torch.float32 if self.dtype == "tf32" else getattr(torch, self.dtype)


@functools.cache
def stream() -> Any:
    return torch.cuda.ExternalStream(gpu_stream(0).handle)


def graph_timer(call: Callable[[int], object], calls: int) -> Timer:
    """Replays `call(0)` to `call(calls - 1)`. PyTorch captures them, as its allocator must know."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream()):
        graph.capture_begin()
        for index in range(calls):
            call(index)
        graph.capture_end()

    def replay() -> None:
        with torch.cuda.stream(stream()):
            graph.replay()

    return gpu_stream(0).timer(replay, calls)


def _random(sets: int, shape: tuple[int, int, int], dtype: Any, order: str) -> list[Any]:
    stored = shape if order == "C" else (shape[0], shape[2], shape[1])
    if dtype == torch.int8:
        made = [torch.randint(-128, 128, stored, dtype=dtype, device="cuda") for _ in range(sets)]
    else:
        drawn = dtype if dtype.itemsize > 4 else torch.float32
        made = [torch.randn(stored, dtype=drawn, device="cuda").to(dtype) for _ in range(sets)]
    return made if order == "C" else [x.mT for x in made]


@functools.cache
def _one() -> Any:
    return torch.ones((), device="cuda")


def _pytorch(a: Any, b: Any, out: Any) -> None:
    if len(a) == 1:
        a, b, out = a[0], b[0], out[0]
    multiply = torch.mm if a.ndim == 2 else torch.bmm
    if a.dtype == torch.int8:
        torch._int_mm(a, b, out=out)
    elif a.dtype == torch.float8_e4m3fn:
        torch._scaled_mm(a, b, _one(), _one(), out_dtype=out.dtype, use_fast_accum=False, out=out)
    elif a.dtype == out.dtype:
        multiply(a, b, out=out)
    else:
        multiply(a, b, out_dtype=out.dtype, out=out)


def numbered(candidates: list[cublaslt.Product]) -> dict[str, cublaslt.Product]:
    return {f"cuBLASLt {index}": each for index, each in enumerate(candidates)}


class Contest:
    """Sets of random operands, enough to rotate past the cache, and timers that use them."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.precision = "tf32" if case.dtype == "tf32" else None
        result_type = getattr(torch, case.out_dtype)
        size, out_size = case.stored_type.itemsize, result_type.itemsize
        set_bytes = case.batch * ((case.m + case.n) * case.k * size + case.m * case.n * out_size)
        sets = min(max(math.ceil(ROTATED_BYTES / set_bytes), 2), MOST_SETS)
        a = _random(sets, (case.batch, case.m, case.k), case.stored_type, case.layout[0])
        b = _random(sets, (case.batch, case.k, case.n), case.stored_type, case.layout[1])
        out = [a[0].new_empty((case.batch, case.m, case.n), dtype=result_type) for _ in a]
        self.tensors = list(zip(a, b, out, strict=True))
        self.arrays = [tuple(map(tcgemm.to_device, tensors)) for tensors in self.tensors]
        wide = torch.complex128 if result_type.is_complex else torch.float64
        self.expected = a[0].to(wide) @ b[0].to(wide)
        self.initial_out: Any = 0  # what `out` holds when a contender is checked

    def timer(self, name: str, multiply: Callable[[int], object]) -> Timer:
        """Checks `multiply` first. It takes the number of a set."""
        out = self.tensors[0][2]
        out[...] = self.initial_out
        torch.cuda.synchronize()
        with torch.cuda.stream(stream()):
            multiply(0)
        torch.cuda.synchronize()
        error = float((out.to(self.expected.dtype) - self.expected).norm() / self.expected.norm())
        least = 1e-3 if self.precision else 2e-4
        tolerance = 0 if out.dtype == torch.int32 else max(torch.finfo(out.dtype).eps, least)
        if not error <= tolerance:
            raise ArithmeticError(f"{name} is wrong: its relative error is {error:.1e}")
        sets = len(self.tensors)
        fewest = CALLS_OF_LARGE if self.case.operations > 1e11 else CALLS_OF_SMALL
        calls = sets * math.ceil(fewest / sets)
        return graph_timer(lambda call: multiply(call % sets), calls)

    def ours(self, **options: Any) -> Timer:
        keywords = {"stream": stream().cuda_stream, "precision": self.precision, **options}

        def multiply(index: int) -> None:
            a, b, out = self.arrays[index]
            tcgemm.gemm(a, b, out=out, **keywords)

        return self.timer("tcgemm", multiply)

    def _peer(self, name: str, product: cublaslt.Product) -> Timer | None:
        try:
            return self.timer(name, lambda index: product(*self.tensors[index]))
        except RuntimeError:  # it refuses this product
            return None
        except ArithmeticError as error:
            print(f"left out: {error}")
            return None

    def best_peers(self) -> dict[str, Timer]:
        in_tf32 = torch.backends.cuda.matmul.allow_tf32 = self.precision is not None
        a, b, out = self.tensors[0]
        # For float8, the peer is torch._scaled_mm alone.
        found = [] if a.dtype == torch.float8_e4m3fn else cublaslt.candidates(a, b, out, in_tf32)
        return self.fastest_two({"PyTorch": _pytorch, **numbered(found)})

    def fastest_two(self, products: dict[str, cublaslt.Product]) -> dict[str, Timer]:
        """Two, since a short trial may rank them wrongly. Empty if all refuse."""
        timers = {name: t for name, f in products.items() if (t := self._peer(name, f))}
        seconds = take_turns(timers, rounds=1)
        return {name: timers[name] for name in sorted(timers, key=seconds.__getitem__)[:2]}


@dataclass(frozen=True)
class Outcome:
    kernel: str
    seconds: float
    peer: str | None
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def measure(case: Case, **options: Any) -> Outcome:
    contest = Contest(case)
    peers = contest.best_peers()
    seconds = take_turns({"tcgemm": contest.ours(**options), **peers}, ROUNDS)
    peer = min(peers, key=seconds.__getitem__, default=None)
    a, b, out = contest.arrays[0]
    plan = tcgemm.explain(a, b, out=out, precision=contest.precision, **options)
    return Outcome(plan.kernel, seconds["tcgemm"], peer, seconds[peer] if peer else math.nan)

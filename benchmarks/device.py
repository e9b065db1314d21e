"""One product with its operands on the GPU: tcgemm against the best of PyTorch and cuBLASLt."""

import functools
import math
import time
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
ALPHA, BETA = 0.5, 0.25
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
    has_c: bool = False  # so it is ALPHA * a @ b + BETA * out

    @property
    def operations(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def moved_bytes(self) -> int:
        operands = (self.m + self.n) * self.k * self.stored_type.itemsize
        result = self.m * self.n * getattr(torch, self.out_dtype).itemsize
        return int(self.batch * (operands + result * (1 + self.has_c)))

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


def _pytorch_with_c(a: Any, b: Any, out: Any) -> None:
    if len(a) == 1:
        out[0].addmm_(a[0], b[0], alpha=ALPHA, beta=BETA)
    else:
        out.baddbmm_(a, b, alpha=ALPHA, beta=BETA)


def numbered(candidates: list[cublaslt.Product]) -> dict[str, cublaslt.Product]:
    return {f"cuBLASLt {index}": each for index, each in enumerate(candidates)}


class Contest:
    """Sets of random operands, enough to rotate past the cache, and timers that use them."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.precision = "tf32" if case.dtype == "tf32" else None
        result_type = getattr(torch, case.out_dtype)
        sets = min(max(math.ceil(ROTATED_BYTES / case.moved_bytes), 2), MOST_SETS)
        a = _random(sets, (case.batch, case.m, case.k), case.stored_type, case.layout[0])
        b = _random(sets, (case.batch, case.k, case.n), case.stored_type, case.layout[1])
        out = [a[0].new_zeros((case.batch, case.m, case.n), dtype=result_type) for _ in a]
        self.tensors = list(zip(a, b, out, strict=True))
        self.arrays = [tuple(map(tcgemm.to_device, tensors)) for tensors in self.tensors]
        wide = torch.complex128 if result_type.is_complex else torch.float64
        self.expected = a[0].to(wide) @ b[0].to(wide)
        self.initial_out: Any = 0  # what `out` holds when a contender is checked
        if case.has_c:
            # As large as a @ b, or the check could miss its absence. Each replay adds to the last
            # one's result, which stays finite and random as beta is below 1.
            self.initial_out = torch.randn_like(out[0]) * math.sqrt(case.k)
            self.expected = ALPHA * self.expected + BETA * self.initial_out.to(wide)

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

    def arguments(self, index: int) -> dict[str, Any]:
        """Those of `gemm`, for one set."""
        a, b, out = self.arrays[index]
        terms = {"c": out, "alpha": ALPHA, "beta": BETA} if self.case.has_c else {}
        return {"a": a, "b": b, "out": out, "precision": self.precision, **terms}

    def ours(self, **options: Any) -> Timer:
        options["stream"] = stream().cuda_stream
        calls = [self.arguments(index) | options for index in range(len(self.arrays))]
        return self.timer("tcgemm", lambda index: tcgemm.gemm(**calls[index]))

    def pytorch(self) -> dict[str, Timer]:
        torch.backends.cuda.matmul.allow_tf32 = self.precision is not None
        timer = self._peer("PyTorch", _pytorch_with_c if self.case.has_c else _pytorch)
        return {"PyTorch": timer} if timer else {}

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


def race(contest: Contest, peers: dict[str, Timer], rounds: int, **options: Any) -> Outcome:
    seconds = take_turns({"tcgemm": contest.ours(**options), **peers}, rounds)
    peer = min(peers, key=seconds.__getitem__, default=None)
    plan = tcgemm.explain(**contest.arguments(0) | options)
    return Outcome(plan.kernel, seconds["tcgemm"], peer, seconds[peer] if peer else math.nan)


def measure(case: Case, **options: Any) -> Outcome:
    contest = Contest(case)
    return race(contest, contest.best_peers(), ROUNDS, **options)


def wall_timer(call: Callable[[], object], calls: int) -> Timer:
    """By the host's clock, with no graph, so that a call's own overhead counts."""

    def seconds() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    return seconds

"""Large products from int8 residues, against cuBLAS and against the kernels that they replace."""

from typing import Any

import torch

import tcgemm
from benchmarks.device import Case, Contest
from benchmarks.tables import RATIO_HEADER, Table, ratio_row
from tcgemm._timing import take_turns

ROUNDS = 3
TARGETS = {
    "float64": {8192: 1.4, 16384: 1.6},
    "float32": {8192: 2.8, 16384: 3.3},
    "complex128": {8192: 2.3},
    "complex64": {8192: 4.0},
}
MOST_IF_FAILING = 1.15


def _contest(size: int, dtype: str) -> Contest:
    return Contest(Case(size, size, size, dtype, dtype, "CC"))


def _timed(name: str, seconds: float) -> str:
    return f"{name} ({seconds * 1e3:.1f} ms)"


def speeds() -> Table:
    """Normal data in C order, on the device, with the proof and every pass."""
    yield RATIO_HEADER
    for dtype, targets in TARGETS.items():
        for size, target in targets.items():
            contest = _contest(size, dtype)
            seconds = take_turns({"tcgemm": contest.ours()} | contest.best_peers(), ROUNDS)
            ours = seconds.pop("tcgemm")
            theirs = min(seconds.values())
            yield ratio_row(
                _timed(f"{dtype}, {size}³", ours), _timed("cuBLAS", theirs), theirs / ours, target
            )
    contest = _contest(8192, "float64")
    names = "wmma_residues_f64_128x256", "wmma_residues_f64_128x128", "simt"
    seconds = take_turns({name: contest.ours(backend=name) for name in names}, ROUNDS)
    for name in names[:2]:
        ratio = seconds["simt"] / seconds[name]
        product = _timed(f"`{name}`, 8192³", seconds[name])
        yield ratio_row(product, _timed("`simt`", seconds["simt"]), ratio, None)


def _least_size_with_residues(dtype: str) -> int:
    def has_residues(size: int) -> bool:
        a, b = (tcgemm.empty((size, size), dtype) for _ in range(2))
        return "residues" in tcgemm.explain(a, b).kernel

    return next(filter(has_residues, range(256, 16384, 256)))


def _spoil(contest: Contest, one_in: int) -> None:
    """Fails one column of tiles in so many. A line with only one value is never proven."""
    for _, b, _ in contest.tensors:
        b.normal_()[:, 1:, 256 * one_in - 1 :: 256 * one_in] = 0
    a, b, _ = contest.tensors[0]
    contest.expected = a.to(contest.expected.dtype) @ b.to(contest.expected.dtype)


def failing() -> Table:
    """Time over the fallback's alone, by the tiles that fail, from the least size with a proof."""
    yield "Type", "Size", "None", "One column", "A sixth", "A quarter", "All", "At most"
    for dtype in TARGETS:
        for size in _least_size_with_residues(dtype), 8192:
            contest, shares = _contest(size, dtype), []
            fallback = tcgemm.explain(**contest.arguments(0)).fallback
            for one_in in size, size // 256, 6, 4, 1:
                _spoil(contest, one_in)
                timers = {"both": contest.ours(), "alone": contest.ours(backend=fallback)}
                seconds = take_turns(timers, ROUNDS)
                shares.append(seconds["both"] / seconds["alone"])
            limit = f"{MOST_IF_FAILING}{', **missed**' if max(shares) > MOST_IF_FAILING else ''}"
            yield dtype, f"{size}³", *(f"{share:.2f}" for share in shares), limit


def _exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    """As a sum of two float64 products. The operands' leading 16 bits multiply without rounding."""
    a, b = (x.to(torch.promote_types(x.dtype, torch.float64)) for x in (a, b))
    high_a, high_b = (
        torch.view_as_complex(torch.round(torch.view_as_real(x) * 2**13)) / 2**13
        if x.is_complex()
        else torch.round(x * 2**13) / 2**13
        for x in (a, b)
    )
    return high_a @ high_b, high_a @ (b - high_b) + (a - high_a) @ b


def errors() -> Table:
    """Relative Frobenius error with M = N = 8192, as a share of cuBLAS's. It must be at most 1."""
    depths = 4096, 8192, 11_000, 32768  # at the third, float64's rows lie worst in their binade
    yield "Type", "Data", *(f"K = {k:,}" for k in depths)
    torch.backends.cuda.matmul.allow_tf32 = False
    for dtype in TARGETS:
        for kind, draw in ("normal", torch.randn), ("uniform", torch.rand):
            shares = []
            for k in depths:
                a, b = draw((2, 8192, k), dtype=getattr(torch, dtype), device="cuda")
                high, low = _exact_product(a[:256], b.mT)
                results = tcgemm.matmul(a, b.mT), a @ b.mT
                ours, theirs = (float((x[:256] - high - low).norm()) for x in results)
                shares.append(f"{ours / theirs:.2f}")
            yield dtype, kind, *shares

"""NumPy's wide types on the device, against cuBLAS and CuPy."""

from typing import Any

import cupy
import torch

import tcgemm
from benchmarks.device import Case, Contest, graph_timer, stream
from benchmarks.tables import RATIO_HEADER, Table, ratio_row
from tcgemm._timing import take_turns

SIZE = 8192
ROUNDS = 3


def _contest(dtype: str) -> Contest:
    return Contest(Case(SIZE, SIZE, SIZE, dtype, dtype, "CC"))


def _with_sharp_softmax() -> Contest:
    """Each row of `a` runs from about 1 down through the subnormals to 0."""
    contest = _contest("float32")
    for a, _, _ in contest.tensors:
        a.copy_(torch.softmax(20 * a, dim=-1))
    a, b, _ = contest.tensors[0]
    contest.expected = a.double() @ b.double()
    return contest


def _against_cublas(contest: Contest, **variants: dict[str, Any]) -> tuple[dict[str, float], float]:
    peers = contest.best_peers()
    ours = {name: contest.ours(**options) for name, options in variants.items()}
    seconds = take_turns(ours | peers, ROUNDS)
    return seconds, min(seconds[name] for name in peers)


def _without_residues(contest: Contest) -> dict[str, Any]:
    plan = tcgemm.explain(**contest.arguments(0))
    return {"backend": plan.fallback or plan.kernel}


def _against_cupy(dtype: Any, least: int, most: int) -> dict[str, float]:
    a, b, out = torch.randint(least, most + 1, (3, SIZE, SIZE), dtype=dtype, device="cuda")
    ours, theirs = ([wrap(x) for x in (a, b, out)] for wrap in (tcgemm.to_device, cupy.asarray))
    if not (cupy.asarray(tcgemm.matmul(*ours[:2])) == theirs[0] @ theirs[1]).all():
        raise ArithmeticError(f"tcgemm is wrong for {dtype}")

    def with_cupy(_: int) -> None:
        with cupy.cuda.ExternalStream(stream().cuda_stream):
            cupy.matmul(*theirs[:2], out=theirs[2])

    def with_tcgemm(_: int) -> None:
        tcgemm.matmul(ours[0], ours[1], out=ours[2], stream=stream().cuda_stream)

    timers = {
        "tcgemm": graph_timer(with_tcgemm, 4),
        "CuPy": graph_timer(with_cupy, 1),
    }
    return take_turns(timers, ROUNDS)


def speeds() -> Table:
    """Wide types at 8192³ in C order, on the device."""
    yield RATIO_HEADER

    def row(product: str, ours: float, peer: str, theirs: float, target: float) -> Any:
        return ratio_row(
            f"{product} ({ours * 1e3:.1f} ms)",
            f"{peer} ({theirs * 1e3:.1f} ms)",
            theirs / ours,
            target,
        )

    contest = _contest("float32")
    seconds, peer = _against_cublas(
        contest, whole=_without_residues(contest), fp16x3={"precision": "fp16x3"}
    )
    yield row("float32 without residues", seconds["whole"], "cuBLAS SGEMM", peer, 1.8)
    yield row('float32 with `"fp16x3"`', seconds["fp16x3"], "cuBLAS SGEMM", peer, 3.2)
    seconds, peer = _against_cublas(_with_sharp_softmax(), tcgemm={})
    yield row("float32, a sharp softmax as `a`", seconds["tcgemm"], "cuBLAS SGEMM", peer, 1.8)
    for dtype, name, target in [("float64", "DGEMM", 0.9), ("complex64", "CGEMM", 1.6)]:
        seconds, peer = _against_cublas(
            contest := _contest(dtype), tcgemm=_without_residues(contest)
        )
        yield row(f"{dtype} without residues", seconds["tcgemm"], f"cuBLAS {name}", peer, target)
    for product, values, target in [
        ("int32 over its full range", (torch.int32, -(2**31), 2**31 - 1), 5),
        ("int64 holding 0 and 1", (torch.int64, 0, 1), 30),
    ]:
        seconds = _against_cupy(*values)
        yield row(product, seconds["tcgemm"], "CuPy", seconds["CuPy"], target)


def _data(kind: str, *shape: int) -> Any:
    x = torch.rand(shape, device="cuda") if kind == "uniform" else torch.randn(shape, device="cuda")
    return x * torch.exp2(80 * torch.rand_like(x) - 40) if kind == "wide" else x


def errors() -> Table:
    """Relative Frobenius error of float32 products with M = N = 2048, in units of 1e-7."""
    yield "Data", "K", "cuBLAS SGEMM", "tcgemm", '`"fp16x3"`'
    torch.backends.cuda.matmul.allow_tf32 = False
    for kind in ("normal", "uniform", "wide"):
        for k in (256, 4096, 65536):
            a, b = _data(kind, 2048, k), _data(kind, k, 2048)
            exact = a.double() @ b.double()
            split = tcgemm.explain(tcgemm.matmul, a, b).fallback or "auto"  # and not residues
            ours = tcgemm.matmul(a, b, backend=split), tcgemm.matmul(a, b, precision="fp16x3")
            results = a @ b, *map(torch.from_dlpack, ours)
            shares = (float((x - exact).norm() / exact.norm()) for x in results)
            yield kind, f"{k:,}", *(f"{share * 1e7:.1f}" for share in shares)

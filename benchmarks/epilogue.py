"""Products whose epilogue does more than store the accumulators, on the device."""

import dataclasses
import itertools
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import linear

import tcgemm
from benchmarks.device import ROUNDS, Case, Contest, Outcome, race, stream
from benchmarks.layers import float_contest
from benchmarks.shape_lists import listed
from benchmarks.tables import Table, verdict
from tcgemm._timing import take_turns

FLOAT_TYPES = "float16", "bfloat16"

WITH_C_MEAN_TARGET, WITH_C_WORST_TARGET = 1, 0.85

INT8_EPILOGUES = [("int32", 3), ("float32", 1), ("float32", 0.003)]  # the result's type, alpha
INT8_MEAN_TARGET = 0.9

RESIDUAL_SHAPE = 8192, 768, 768
RESIDUAL_TARGET = 1.15


def _describe(plan: Any) -> str:
    return f"`{plan.kernel}`{'' if plan.fused else ', then a finishing pass'}"


def _row(product: str, outcome: Outcome, target: float | None = None) -> Sequence[str]:
    ours = product, outcome.kernel, f"{outcome.seconds * 1e6:.1f}"
    if not outcome.peer:
        return *ours, "refused", "", "", ""
    judged = "" if target is None else verdict(outcome.ratio, target)
    return *ours, outcome.peer, f"{outcome.peer_seconds * 1e6:.1f}", f"{outcome.ratio:.2f}", judged


def _summary_row(name: str, ratio: float, target: float) -> Sequence[str]:
    return f"**{name}**", "", "", "", "", f"{ratio:.3f}", verdict(ratio, target)


def _measure_with_c(case: Case) -> Outcome:
    contest = Contest(case)
    outcome = race(contest, contest.pytorch(), ROUNDS)
    return dataclasses.replace(outcome, kernel=_describe(tcgemm.explain(**contest.arguments(0))))


def _with_c() -> Table:
    for dtype in FLOAT_TYPES:
        ratios = []
        for layout in ("CF", "CC"):
            for _, case in listed("survey.csv", dtype, dtype, "with c", layout):
                outcome = _measure_with_c(case)
                ratios += [outcome.ratio] if outcome.peer else []
                yield _row(f"{dtype} with c, {case.shape}, b in {layout[1]} order", outcome)
        mean = statistics.geometric_mean(ratios)
        yield _summary_row(f"{dtype} with c, mean", mean, WITH_C_MEAN_TARGET)
        yield _summary_row(f"{dtype} with c, worst", min(ratios), WITH_C_WORST_TARGET)


def _measure_int8(plain: Case, out_dtype: str, alpha: float) -> Outcome:
    baseline, contest = Contest(plain), Contest(dataclasses.replace(plain, out_dtype=out_dtype))
    contest.expected *= alpha
    seconds = take_turns({"plain": baseline.ours(), "tcgemm": contest.ours(alpha=alpha)}, ROUNDS)
    a, b, out = contest.arrays[0]
    kernel = _describe(tcgemm.explain(a, b, alpha=alpha, out=out))
    a, b, out = baseline.arrays[0]
    peer = f"our plain {_describe(tcgemm.explain(a, b, out=out))}"
    return Outcome(kernel, seconds["tcgemm"], peer, seconds["plain"])


def _int8() -> Table:
    for (out_dtype, alpha), group in itertools.product(INT8_EPILOGUES, ("large", "layer")):
        product = f"int8 to {out_dtype}{'' if alpha == 1 else ' with alpha'}"
        ratios = []
        for _, case in listed("shapes.csv", "int8", "int32", group):
            outcome = _measure_int8(case, out_dtype, alpha)
            ratios.append(outcome.ratio)
            yield _row(f"{product}, {case.shape}", outcome)
        mean = statistics.geometric_mean(ratios)
        yield _summary_row(f"{product}, {group} class", mean, INT8_MEAN_TARGET)


def _measure_residual(case: Case) -> Outcome:
    contest = float_contest(case.m, case.n, case.k, case.dtype)
    bias = torch.randn(case.n, dtype=case.stored_type, device="cuda")
    residuals = [torch.randn_like(out) for _, _, out in contest.tensors]
    contest.expected = contest.expected + bias + residuals[0]
    our_bias = tcgemm.to_device(bias)
    our_arguments = [
        (x, b[0].T, {"bias": our_bias, "residual": tcgemm.to_device(residual), "out": out})
        for (x, b, out), residual in zip(contest.arrays, residuals, strict=True)
    ]

    def with_tcgemm(index: int) -> None:
        x, weight, keywords = our_arguments[index]
        tcgemm.linear(x, weight, stream=stream().cuda_stream, **keywords)

    def with_pytorch(index: int) -> None:
        x, b, out = contest.tensors[index]
        torch.add(linear(x[0], b[0].T, bias), residuals[index][0], out=out[0])

    contenders = {"tcgemm": with_tcgemm, "PyTorch": with_pytorch}
    seconds = take_turns({name: contest.timer(name, f) for name, f in contenders.items()}, ROUNDS)
    x, weight, keywords = our_arguments[0]
    kernel = _describe(tcgemm.explain(tcgemm.linear, x, weight, **keywords))
    return Outcome(kernel, seconds["tcgemm"], "`linear(x, w, b) + r`", seconds["PyTorch"])


def _residual() -> Table:
    for dtype in FLOAT_TYPES:
        case = Case(*RESIDUAL_SHAPE, dtype, dtype)
        product = f"{dtype} `linear` with bias and residual, {case.shape}"
        yield _row(product, _measure_residual(case), RESIDUAL_TARGET)


def epilogues() -> Table:
    """Products with c, alpha, a float result of integers, or a residual, on the device."""
    yield "Product", "Kernel", "µs", "Against", "Its µs", "Ratio", "Target"
    yield from _with_c()
    yield from _int8()
    yield from _residual()

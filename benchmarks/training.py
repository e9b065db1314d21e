"""Eager PyTorch programs, with tcgemm and without. The clock is the host's, and has no graphs."""

import copy
import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import tcgemm
from benchmarks.device import wall_timer
from benchmarks.tables import RATIO_HEADER, Table, ratio_row
from tcgemm._timing import take_turns

ROUNDS = 11
FUSED, AUTOCAST = ", `gelu` fused", ", autocast to bfloat16"
Step = Callable[[], Any]


def race_steps(ours: Step, theirs: Step, calls: int, tolerance: float) -> tuple[float, float]:
    """Each step returns a tensor, and their first ones must agree."""
    actual, expected = ours().double(), theirs().double()
    assert (actual - expected).norm() <= tolerance * expected.norm()
    seconds = take_turns(
        {"ours": wall_timer(ours, calls), "theirs": wall_timer(theirs, calls)}, ROUNDS
    )
    return seconds["ours"], seconds["theirs"]


def training_step(model: nn.Module, x: Any, autocasts: bool = False) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> Any:
        optimizer.zero_grad()
        x.grad = None
        with torch.autocast("cuda", torch.bfloat16) if autocasts else nullcontext():
            loss = functional.mse_loss(model(x), x.detach())
        loss.backward()
        optimizer.step()
        return model[0].weight.grad

    return step


def mlp_steps(tokens: int, width: int, hidden: int, dtype: Any, variant: str = "") -> list[Step]:
    """Ours and PyTorch's."""
    layers = nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
    theirs = nn.Sequential(*layers).to("cuda", dtype)
    ours = tcgemm.torch.convert(copy.deepcopy(theirs))
    if variant == FUSED:
        ours[0] = tcgemm.torch.Linear(width, hidden, activation="gelu", device="cuda", dtype=dtype)
        ours[0].load_state_dict(theirs[0].state_dict())
        del ours[1]
    x = torch.randn(tokens, width, device="cuda", dtype=dtype)
    return [training_step(model, x, variant == AUTOCAST) for model in (ours, theirs)]


def peak_bytes(is_ours: bool, dtype: Any) -> int:
    """Of the model, its data and 100 steps, in PyTorch's allocator and tcgemm's pool together."""
    tcgemm.empty_cache()
    before = torch.cuda.memory_allocated()
    step = mlp_steps(8192, 2048, 8192, dtype)[0 if is_ours else 1]
    torch.cuda.reset_peak_memory_stats()
    for _ in range(100):
        step()
    pool = tcgemm.memory_info()  # which keeps what it has had
    return int(torch.cuda.max_memory_allocated() - before + pool.used + pool.cached)


def training() -> Table:
    """Calls and training steps on tensors, over PyTorch's speed with its defaults."""
    yield RATIO_HEADER
    tolerances = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}
    for name, tolerance in tolerances.items():
        a, b = torch.randn(2, 64, 64, device="cuda", dtype=getattr(torch, name))
        calls = (functools.partial(each, a, b) for each in (tcgemm.matmul, torch.matmul))
        ours, theirs = race_steps(next(calls), next(calls), 2000, tolerance)
        yield ratio_row(f"a call, 64³, {name} ({ours * 1e6:.1f} µs)", "`matmul`", theirs / ours, 1)

    large, small = (8192, 2048, 8192), (256, 256, 1024)
    for sizes, name, variant, target in [
        (large, "float32", "", 1.8),
        (large, "bfloat16", "", 0.97),
        (large, "bfloat16", FUSED, None),
        (large, "float32", AUTOCAST, None),
        (small, "bfloat16", "", 0.65),
    ]:
        first, second = mlp_steps(*sizes, getattr(torch, name), variant)
        tolerance = tolerances["bfloat16" if variant else name]
        ours, theirs = race_steps(first, second, 10 if sizes == large else 100, tolerance)
        shown = f"a step, {' x '.join(map(str, sizes))}, {name}{variant}"
        yield ratio_row(f"{shown} ({ours * 1e3:.2f} ms)", "`nn.Linear`", theirs / ours, target)

    for name, most in ("bfloat16", 1.15), ("float32", 1.5):
        own, peer = (peak_bytes(is_ours, getattr(torch, name)) for is_ours in (True, False))
        verdict = f"at most {most:.2f}{', **missed**' * (own > most * peer)}"
        yield f"peak memory, {name} ({own >> 20} MiB)", "`nn.Linear`", f"{own / peer:.2f}", verdict

"""Gated layers and mixtures of experts in bfloat16, against PyTorch."""

import copy
import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import tcgemm
from benchmarks.device import ROTATED_BYTES, ROUNDS, graph_timer, stream
from benchmarks.tables import RATIO_HEADER, Table, ratio_row
from benchmarks.training import race_steps, training_step
from tcgemm._timing import take_turns

Contenders = dict[str, Callable[..., Any]]
EXPERT_SHAPES = [
    (8, 8192, 14336, 4096),
    (64, 16384, 1408, 2048),
    (128, 32768, 768, 2048),
    (128, 512, 768, 2048),
]


def _random(*shape: int, scale: float = 1) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda") * scale


def race(make: Callable[[], tuple[Any, ...]], contenders: Contenders) -> dict[str, float]:
    """Each takes a set of tensors from `make`, and all must agree with the last."""
    sets = [make()]
    count = max(math.ceil(ROTATED_BYTES / sum(x.nbytes for x in sets[0])), 2)
    sets += [make() for _ in range(count - 1)]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream()):
        *results, expected = (function(*sets[0]).float() for function in contenders.values())
        assert all((each - expected).norm() <= 1e-2 * expected.norm() for each in results)
    timers = {
        name: graph_timer(lambda call, f=function: f(*sets[call % count]), 2 * count)  # type: ignore[misc]
        for name, function in contenders.items()
    }
    return take_turns(timers, ROUNDS)


def swiglu_tensors(m: int, n: int, k: int) -> tuple[Any, ...]:
    return _random(m, k), _random(2 * n, k, scale=k**-0.5)


def our_swiglu(x: Any, both: Any, **options: Any) -> Any:
    gate, weight = both.chunk(2)
    return tcgemm.linear(x, weight, gate=gate, activation="silu", **options)


def pytorch_swiglu(x: Any, both: Any) -> Any:
    gates, values = functional.linear(x, both).chunk(2, -1)
    return functional.silu(gates) * values


def expert_tensors(experts: int, m: int, n: int, k: int) -> tuple[Any, ...]:
    """Each row goes to a random expert."""
    counts = torch.randint(experts, (m,), device="cuda").bincount(minlength=experts)
    return _random(m, k), _random(experts, n, k, scale=k**-0.5), counts.cumsum(0).int()


def our_experts(x: Any, weight: Any, offsets: Any, **options: Any) -> Any:
    return tcgemm.linear(x, weight, offsets=offsets, **options)


def pytorch_experts(x: Any, weight: Any, offsets: Any) -> Any:
    return torch._grouped_mm(x, weight.mT, offsets)


class SwiGLU(nn.ModuleList):
    def __init__(self, width: int, hidden: int) -> None:
        sizes = (width, hidden), (width, hidden), (hidden, width)
        super().__init__(nn.Linear(*each, bias=False) for each in sizes)
        self.is_ours = False

    def forward(self, x: Any) -> Any:
        gate, up, down = self
        if not self.is_ours:
            return down(functional.silu(gate(x)) * up(x))
        hidden = tcgemm.linear(x, up.weight, gate=gate.weight, activation="silu")
        return tcgemm.linear(hidden, down.weight)


def time_training(tokens: int, width: int, hidden: int) -> tuple[float, float]:
    """x wants a gradient, as it does inside a model."""
    theirs = SwiGLU(width, hidden).to("cuda", torch.bfloat16)
    ours = copy.deepcopy(theirs)
    ours.is_ours = True
    x = _random(tokens, width)
    first, second = (training_step(each, x.clone().requires_grad_()) for each in (ours, theirs))
    return race_steps(first, second, 10, 2e-2)


def gates_and_experts() -> Table:
    """Gated layers and mixtures of experts, in bfloat16."""
    yield RATIO_HEADER
    torch.manual_seed(0)

    def row(product: str, against: str, seconds: Any, target: float) -> Any:
        ours, theirs = seconds
        return ratio_row(f"{product} ({ours * 1e6:,.0f} µs)", against, theirs / ours, target)

    for shape, target in ((8192, 2048, 768), 1.7), ((8192, 14336, 4096), 1.1):
        contenders: Contenders = {"tcgemm": our_swiglu, "PyTorch": pytorch_swiglu}
        seconds = race(functools.partial(swiglu_tensors, *shape), contenders).values()
        shown = f"SwiGLU, {' x '.join(map(str, shape))}"
        yield row(shown, "one product, and `silu(g) * u`", seconds, target)

    ratios = []
    for sizes in EXPERT_SHAPES:
        contenders = {"tcgemm": our_experts, "PyTorch": pytorch_experts}
        ours, theirs = race(functools.partial(expert_tensors, *sizes), contenders).values()
        ratios.append(theirs / ours)
        shown = f"{sizes[0]} experts, {' x '.join(map(str, sizes[1:]))}"
        yield row(shown, "`_grouped_mm`", (ours, theirs), 0.95)
    yield ratio_row("the mean of those four", "", statistics.geometric_mean(ratios), 1.05)

    shown = "an eager training step of a SwiGLU block, 8192 x 2048 x 5632"
    yield row(shown, "`nn.Linear`", time_training(8192, 2048, 5632), 1.05)

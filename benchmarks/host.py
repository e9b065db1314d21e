"""One float16 product from NumPy to NumPy: tcgemm against CuPy and PyTorch."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
import torch
from numpy.typing import NDArray

import tcgemm
from benchmarks.timing import take_turns, wall_timer

ROTATED_BYTES = 512 << 20  # past any CPU's cache

Array = NDArray[Any]

CONTENDERS: dict[str, Callable[[Array, Array], Any]] = {
    "tcgemm": tcgemm.matmul,
    "CuPy": lambda a, b: (cupy.asarray(a) @ cupy.asarray(b)).get(),
    "PyTorch": lambda a, b: (torch.from_numpy(a).cuda() @ torch.from_numpy(b).cuda()).cpu().numpy(),
}


def measure(size: int) -> dict[str, float]:
    """Each contender's seconds."""
    count = max(ROTATED_BYTES // (4 * size**2), 2)
    operands = torch.randn(count, 2, size, size, device="cuda").half()
    expected = (operands[0, 0].double() @ operands[0, 1].double()).cpu().numpy()
    sets = [(a.copy(), b.copy()) for a, b in operands.cpu().numpy()]

    def rotating(offset: int, multiply: Callable[[Array, Array], Any]) -> Callable[[int], Any]:
        return lambda turn: multiply(*sets[(turn * len(CONTENDERS) + offset) % count])

    timers = {}
    for offset, (name, multiply) in enumerate(CONTENDERS.items()):
        error = np.linalg.norm(multiply(*sets[0]) - expected) / np.linalg.norm(expected)
        if not error < 1e-3:
            raise ArithmeticError(f"{name} is wrong: its relative error is {error:.1e}")
        timers[name] = wall_timer(rotating(offset, multiply))
    return take_turns(timers, rounds=15)

"""Timers that let the contenders take turns, so that heat and power treat them alike."""

import functools
import random
import statistics
from collections.abc import Callable, Mapping
from typing import Any

Timer = Callable[[], float]  # runs a contender, and returns the seconds of one call


def take_turns(timers: Mapping[str, Timer], rounds: int) -> dict[str, float]:
    """The median of each, after one round of warming up.

    A GPU's clock sinks and recovers within milliseconds, so each round has another order.
    """
    shuffled = functools.partial(random.Random(0).sample, list(timers), len(timers))
    samples = [{name: timers[name]() for name in shuffled()} for _ in range(rounds + 1)]
    return {name: statistics.median(sample[name] for sample in samples[1:]) for name in timers}


def graph_timer(call: Callable[[int], object], calls: int, stream: Any) -> Timer:
    """Replays `call(0)` to `call(calls - 1)` as a CUDA graph, which leaves out the host's time."""
    import torch  # the CPU's benchmarks do without it

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        for index in range(calls):
            call(index)
        graph.capture_end()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def timer() -> float:
        with torch.cuda.stream(stream):
            graph.replay()  # keeps the GPU busy while the timed replay is being launched
            start.record()
            graph.replay()
            end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / calls

    return timer

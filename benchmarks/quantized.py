"""linear with quantized weights, on the device, against PyTorch."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

import tcgemm
from benchmarks.device import ROTATED_BYTES, ROUNDS, graph_timer, stream, wall_timer
from benchmarks.tables import RATIO_HEADER, Table, ratio_row, verdict
from tcgemm._timing import Timer, take_turns

SHAPES = (14336, 4096), (4096, 14336)
ROWS = 1, 4, 16, 64, 512, 4096
# Each with its targets for up to 16 rows, for 64, and for more.
FORMATS = [
    ("int4 in groups of 128", "int4", 128, (2.2, 1.7, 0.85)),
    ("int8 by row", "int8", None, (1.5, 1.3, 0.85)),
    ("float8 by row", "float8_e4m3fn", None, (1.5, 1.3, 0.85)),
]
BLOCK, FLOAT8_LIMIT = 128, 448


def random_weights(n: int, k: int, bytes_each: float) -> list[Any]:
    """Enough to rotate past the cache."""
    sets = max(math.ceil(ROTATED_BYTES / (n * k * bytes_each)), 2)
    return [(torch.randn(n, k, device="cuda") / math.sqrt(k)).bfloat16() for _ in range(sets)]


def checked_timer(
    multiply: Callable[[Any], Any], weights: list[Any], expected: Any, tolerance: float = 0.005
) -> Timer:
    torch.cuda.synchronize()
    with torch.cuda.stream(stream()):
        error = float((multiply(weights[0]).float() - expected).norm() / expected.norm())
    if not error <= tolerance:
        raise ArithmeticError(f"a result's relative error is {error:.1e}")
    sets = len(weights)
    calls = sets * math.ceil((4 if expected.numel() > 1 << 22 else 16) / sets)
    return graph_timer(lambda call: multiply(weights[call % sets]), calls)


def _dequantized(weight: tcgemm.Quantized) -> Any:
    return torch.from_dlpack(weight.dequantize())


def ours(x: Any, weights: list[tcgemm.Quantized], **keywords: Any) -> Timer:
    expected = x.float() @ _dequantized(weights[0]).T
    return checked_timer(lambda weight: tcgemm.linear(x, weight, **keywords), weights, expected)


def pytorch(x: Any, weights: list[Any]) -> Timer:
    expected = x.float() @ weights[0].float().T
    return checked_timer(lambda weight: torch.nn.functional.linear(x, weight), weights, expected)


def _race(m: int, weights: list[tcgemm.Quantized], floats: list[Any]) -> dict[str, float]:
    x = torch.randn(m, floats[0].shape[1], device="cuda").bfloat16()
    return take_turns({"tcgemm": ours(x, weights), "PyTorch": pytorch(x, floats)}, ROUNDS)


def weight_only() -> Table:
    """Quantized weights with a bfloat16 x, over PyTorch's bfloat16 linear."""
    yield "Weight", "Outputs x inputs", *(f"M = {m}" for m in ROWS), "Targets"
    torch.backends.cuda.matmul.allow_tf32 = False
    layers = []
    for n, k in SHAPES:
        floats = random_weights(n, k, 0.5)
        for name, dtype, group_size, targets in FORMATS:
            weights = [tcgemm.quantize(each, dtype, group_size=group_size) for each in floats]
            layers.append((name, targets, weights, floats[:2]))
    # Few rows come first, since many hold the GPU's clock down for a while after them.
    columns = [[_race(m, weights, floats) for _, _, weights, floats in layers] for m in ROWS]
    for (name, targets, weights, _), races in zip(layers, zip(*columns, strict=True), strict=True):
        ratios = [each["PyTorch"] / each["tcgemm"] for each in races]
        cells = (
            f"{ratio:.2f} ({each['tcgemm'] * 1e6:.1f} µs)"
            for ratio, each in zip(ratios, races, strict=True)
        )
        worst = min(ratios[:3]), ratios[3], min(ratios[4:])
        shape = " x ".join(map(str, weights[0].shape))
        yield name, shape, *cells, "; ".join(map(verdict, worst, targets))


def layers_to_fit() -> Iterator[tuple[str, Any, list[tcgemm.Quantized]]]:
    """For the cost model: the shapes of language models, from small to large."""
    shapes = [*SHAPES, (4096, 4096), (1024, 4096), (6144, 2048), (2048, 8192), (28672, 4096)]
    for n, k in [*shapes, (1536, 1024)]:
        floats = random_weights(n, k, 0.5)[:16]
        for name, dtype, group_size, _ in FORMATS:
            weights = [tcgemm.quantize(each, dtype, group_size=group_size) for each in floats]
            for m in 1, 16, 32, 64, 128, 256, 512, 2048:
                yield (
                    f"{name}, {m} x {n} x {k}",
                    torch.randn(m, k, device="cuda").bfloat16(),
                    weights,
                )


def _quantized_in_groups(x: Any) -> tuple[Any, Any]:
    """Its scales are in the order that `_scaled_mm` demands."""
    groups = x.float().unflatten(1, (-1, BLOCK))
    scale = groups.abs().amax(-1, keepdim=True) / FLOAT8_LIMIT
    return (groups / scale).flatten(1).to(torch.float8_e4m3fn), scale[..., 0].T.contiguous().T


def time_block_float8(
    m: int = 4096, n: int = 4096, k: int = 7168, **keywords: Any
) -> dict[str, float]:
    x = torch.randn(m, k, device="cuda").bfloat16()
    weights = [
        tcgemm.quantize(each, "float8_e4m3fn", group_size=(BLOCK, BLOCK))
        for each in random_weights(n, k, 1)
    ]
    values, scale = _quantized_in_groups(x)
    expected = (values.float() * scale.repeat_interleave(BLOCK, 1)) @ _dequantized(weights[0]).T
    tensors = [
        [torch.from_dlpack(x.copy()).T for x in (each.values, each.scale)] for each in weights
    ]
    compiled = torch.compile(_quantized_in_groups)

    def scaled_mm(weight: list[Any]) -> Any:
        values, scale = compiled(x)
        return torch._scaled_mm(values, weight[0], scale, weight[1], out_dtype=torch.bfloat16)

    def linear(weight: tcgemm.Quantized) -> Any:
        return tcgemm.linear(x, weight, precision="fp8", **keywords)

    timers = {
        "tcgemm": checked_timer(linear, weights, expected),
        "PyTorch": checked_timer(scaled_mm, tensors, expected, 0.01),  # it rounds ties otherwise
    }
    return take_turns(timers, ROUNDS)


def others() -> Table:
    """Block float8, and quantizing a weight."""
    yield RATIO_HEADER
    seconds = time_block_float8()
    yield ratio_row(
        f"block float8, 4096 x 4096 x 7168 ({seconds['tcgemm'] * 1e6:.0f} µs)",
        "`torch._scaled_mm`, after a compiled kernel for `x`",
        seconds["PyTorch"] / seconds["tcgemm"],
        1,
    )
    weight = random_weights(*SHAPES[0], 2)[0]
    formats = [each[:3] for each in FORMATS] + [("block float8", "float8_e4m3fn", (BLOCK, BLOCK))]
    timers = {
        name: wall_timer(lambda d=dtype, g=size: tcgemm.quantize(weight, d, group_size=g), 4)  # type: ignore[misc]
        for name, dtype, size in formats
    }
    for name, each in take_turns(timers, 5).items():
        yield ratio_row(
            f"`quantize` of 14336 x 4096 to {name} ({each * 1e3:.2f} ms)", "2 ms", 2e-3 / each, 1
        )

"""linear on the device, against PyTorch and cuBLASLt."""

import math
from typing import Any

import torch
from torch.nn.functional import gelu, linear

import tcgemm
from benchmarks import cublaslt
from benchmarks.device import ROUNDS, Case, Contest, numbered, stream
from benchmarks.tables import RATIO_HEADER, Table, ratio_row
from tcgemm._timing import Timer, take_turns


def float_contest(m: int, n: int, k: int, dtype: str = "float16") -> Contest:
    """Its weights are scaled as a model's are, so that an activation sees values near 1."""
    contest = Contest(Case(m, n, k, dtype, dtype))
    for _, b, _ in contest.tensors:
        b /= math.sqrt(k)
    a, b, _ = contest.tensors[0]
    contest.expected = a.double() @ b.double()
    return contest


def _ours(contest: Contest, xs: list[Any], weights: list[Any], **keywords: Any) -> Timer:
    def multiply(index: int) -> None:
        out = contest.arrays[index][2]
        tcgemm.linear(xs[index], weights[index], out=out, stream=stream().cuda_stream, **keywords)

    return contest.timer("tcgemm", multiply)


def time_gelu(activation: str) -> dict[str, float]:
    contest = float_contest(8192, 3072, 768)
    bias = torch.randn(contest.case.n, dtype=torch.float16, device="cuda")
    contest.expected = gelu(
        contest.expected + bias, approximate="tanh" if activation == "gelu_tanh" else "none"
    )
    xs, weights = zip(*((a, b[0].T) for a, b, _ in contest.arrays), strict=True)
    ours = _ours(
        contest, list(xs), list(weights), bias=tcgemm.to_device(bias), activation=activation
    )
    if activation == "gelu_tanh":
        fused = cublaslt.candidates(*contest.tensors[0], in_tf32=False, gelu_bias=bias)
        return take_turns({"tcgemm": ours, **contest.fastest_two(numbered(fused))}, ROUNDS)

    def pytorch(index: int) -> None:
        a, b, out = contest.tensors[index]
        gelu(linear(a[0], b[0].T, bias), out=out[0])

    return take_turns({"tcgemm": ours, "PyTorch": contest.timer("PyTorch", pytorch)}, ROUNDS)


def _quantized_rows(x: Any) -> tuple[Any, Any]:
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return (x.float() / scale).round().to(torch.int8), scale


def _dequantized(values: Any, scale: Any) -> Any:
    return values.double() * scale


def time_int8(m: int) -> dict[str, float]:
    n, k = 14336, 4096
    floats = float_contest(m, n, k)
    peers = floats.fastest_two(numbered(cublaslt.candidates(*floats.tensors[0], in_tf32=False)))

    contest = Contest(Case(m, n, k, "int8", "float16"))  # smaller weights take more sets to rotate
    xs = [torch.randn(1, m, k, dtype=torch.float16, device="cuda") for _ in contest.tensors]
    weights = [_quantized_rows(torch.randn(n, k, device="cuda") / math.sqrt(k)) for _ in xs]
    contest.expected = _dequantized(*_quantized_rows(xs[0])) @ _dequantized(*weights[0]).T
    on_device = (
        [tcgemm.to_device(each) for each in xs],
        [tcgemm.Quantized(*each) for each in weights],
    )
    return take_turns({"tcgemm": _ours(contest, *on_device, precision="int8"), **peers}, ROUNDS)


def layers() -> Table:
    """Fused layers, on the device."""
    yield RATIO_HEADER
    in_int8 = 'int8 weight, float16 in and out, {} x 14336 x 4096, `precision="int8"`'
    for product, against, seconds, target in [
        (
            "float16, bias and `gelu`, 8192 x 3072 x 768",
            "PyTorch's `gelu(linear())`",
            time_gelu("gelu"),
            1.3,
        ),
        (
            "the same with `gelu_tanh`",
            "cuBLASLt's fused epilogue",
            time_gelu("gelu_tanh"),
            1,
        ),
        (in_int8.format(4096), "cuBLASLt's float16", time_int8(4096), 1.7),
        (in_int8.format(16), "cuBLASLt's float16", time_int8(16), 1.5),
    ]:
        ours = seconds.pop("tcgemm")
        yield ratio_row(
            f"{product} ({ours * 1e6:.1f} µs)", against, min(seconds.values()) / ours, target
        )

"""Contractions of tensors on the GPU, against `torch.einsum`."""

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tcgemm
from benchmarks import device
from benchmarks.tables import Table, verdict
from tcgemm._timing import Timer, take_turns

MEAN_TARGET, WORST_TARGET = 1.0, 0.8
ROUNDS = 5


class Contraction(NamedTuple):
    name: str
    dtype: str
    subscripts: str
    lengths: dict[str, int]  # of each of the key's letters

    def shapes(self) -> list[list[int]]:
        lengths = {letter: n for letters, n in self.lengths.items() for letter in letters}
        terms = self.subscripts.partition("->")[0].split(",")
        return [[lengths[letter] for letter in term] for term in terms]


_HEADS = {"b": 8, "qk": 1024, "h": 16, "d": 64, "m": 1024}
_ORBITALS = {"ijk": 20, "abcd": 100}
CONTRACTIONS = [
    Contraction("attention: scores", "bfloat16", "bqhd,bkhd->bhqk", _HEADS),
    Contraction("attention: values", "bfloat16", "bhqk,bkhd->bqhd", _HEADS),
    Contraction("attention: output", "bfloat16", "bqhd,hdm->bqm", _HEADS),
    Contraction(
        "attention: grouped decoding",
        "float16",
        "bgrd,bkgd->bgrk",
        {"b": 32, "g": 8, "r": 4, "k": 2048, "d": 128},
    ),
    Contraction("coupled cluster: ladder", "float64", "ijcd,acbd->ijab", _ORBITALS),
    Contraction("coupled cluster: ring", "float64", "ikac,kcjb->ijab", _ORBITALS),
    Contraction("integral transform", "float64", "pqrs,pi,qj,rk,sl->ijkl", {"pqrsijkl": 80}),
    Contraction(
        "DMRG: environment",
        "float64",
        "awb,asc,wstv,btd->cvd",
        {"abcd": 1024, "wv": 5, "st": 2},
    ),
    Contraction("TRG: plaquette", "float32", "abi,bcj,cdk,dal->ijkl", {"abcdijkl": 64}),
    Contraction(
        "circuit: two-qubit gate",
        "complex64",
        "aibjc,klij->akblc",
        {"abc": 128, "ijkl": 2},
    ),
]


def _timer(einsum: Callable[..., Any], subscripts: str, sets: list[list[Any]]) -> Timer:
    """It is checked first."""
    wide = torch.complex128 if sets[0][0].is_complex() else torch.float64
    expected = torch.einsum(subscripts, *(x.to(wide) for x in sets[0]))
    with torch.cuda.stream(device.stream()):
        torch.cuda.synchronize()
        actual = einsum(subscripts, *sets[0])
        torch.cuda.synchronize()
    error = float((actual - expected).norm() / expected.norm())
    if not error <= max(torch.finfo(actual.dtype).eps, 1e-5):
        raise ArithmeticError(f"{subscripts} is wrong: its relative error is {error:.1e}")
    calls = len(sets) * math.ceil(device.CALLS_OF_LARGE / len(sets))
    return device.graph_timer(lambda call: einsum(subscripts, *sets[call % len(sets)]), calls)


def race(contraction: Contraction) -> dict[str, float]:
    dtype, shapes = getattr(torch, contraction.dtype), contraction.shapes()
    each_set = sum(map(math.prod, shapes)) * dtype.itemsize
    count = min(max(math.ceil(device.ROTATED_BYTES / each_set), 2), 8)
    draw = functools.partial(torch.randn, dtype=dtype, device="cuda")
    sets = [list(map(draw, shapes)) for _ in range(count)]
    torch.backends.cuda.matmul.allow_tf32 = False
    contenders = {"tcgemm": tcgemm.einsum, "PyTorch": torch.einsum}
    timers = {name: _timer(f, contraction.subscripts, sets) for name, f in contenders.items()}
    return take_turns(timers, ROUNDS)


def contractions() -> Table:
    """`torch.einsum`'s time over tcgemm's. It has opt_einsum to find its order."""
    if not torch.backends.opt_einsum.is_available():
        raise ImportError("install opt_einsum, or PyTorch contracts from left to right")
    yield "Contraction", "Type", "Subscripts", "Lengths", "µs", "Ratio"
    ratios = []
    for each in CONTRACTIONS:
        seconds = race(each)
        ratios.append(seconds["PyTorch"] / seconds["tcgemm"])
        lengths = ", ".join(f"{letters} {n}" for letters, n in each.lengths.items())
        figures = f"{seconds['tcgemm'] * 1e6:.0f}", f"{ratios[-1]:.2f}"
        yield each.name, each.dtype, f"`{each.subscripts}`", lengths, *figures
    for name, figure, target in [
        ("mean", statistics.geometric_mean(ratios), MEAN_TARGET),
        ("worst", min(ratios), WORST_TARGET),
    ]:
        yield f"**{name}**", "", "", "", "", f"{figure:.2f}; target {verdict(figure, target)}"

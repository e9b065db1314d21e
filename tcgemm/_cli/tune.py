"""python -m tcgemm tune"""

import argparse
from typing import Any

import numpy as np

import tcgemm
from tcgemm._cli.arguments import parse_shape
from tcgemm._formats import Array, is_integer


def _dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes  # noqa: F401 (it gives NumPy the names of its types)

    try:
        return np.dtype(name)
    except (TypeError, SyntaxError):
        raise argparse.ArgumentTypeError(f"{name!r} is not a type, such as float16") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "shapes",
        nargs="+",
        type=parse_shape,
        metavar="MxNxK",
        help="a is M x K, and b is K x N",
    )
    add("--dtype", type=_dtype, default="float16", help="of a and b (default: float16)")
    add("--out-dtype", type=_dtype, help="of the result (default: that of the sum)")
    add("--precision", choices=("fp16", "bf16", "tf32", "fp16x3"), help="round a and b to this")
    add(
        "--layout",
        choices=("CC", "CF", "FC", "FF"),
        default="CC",
        help="the order of a and of b; CF is x @ w.T (default: CC)",
    )
    add("--device", type=int, help="the GPU's index (default: 0)")


def _random(shape: tuple[int, int], dtype: np.dtype[Any], order: str, seed: int) -> Array:
    """Zeros would draw less power than real data, and so run at a higher clock."""
    random = np.random.default_rng(seed)
    stored = shape if order == "C" else shape[::-1]
    if is_integer(dtype):
        x = random.integers(-128, 128, stored, np.int8).astype(dtype)
    else:
        x = random.standard_normal(stored, np.float32).astype(dtype)
    return x if order == "C" else x.T


def run(arguments: argparse.Namespace) -> int:
    if problem := tcgemm.info().gpu_problem:  # before the operands, which may take a while
        raise tcgemm.BackendUnavailable(f"tune: {problem}")
    keywords = {name: vars(arguments)[name] for name in ("out_dtype", "precision", "device")}
    for m, n, k in arguments.shapes:
        a, b = (
            tcgemm.to_device(_random(shape, arguments.dtype, order, seed), device=arguments.device)
            for seed, shape, order in zip((1, 2), ((m, k), (k, n)), arguments.layout, strict=True)
        )
        print(tcgemm.tune(a, b, **keywords), end="\n\n", flush=True)
    return 0

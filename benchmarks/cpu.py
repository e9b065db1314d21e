"""python -m benchmarks.cpu: the cpu back end beside NumPy's BLAS, as Markdown."""

import argparse
import functools
import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the names of its types)
import numpy as np
from numpy.typing import NDArray

import tcgemm
from benchmarks.tables import RATIO_HEADER, Table, print_as_markdown, ratio_row, verdict
from tcgemm._timing import BLAS_SPIN_SECONDS, Timer, clock_timer, take_turns
from tcgemm.testing import assert_gemm_close

LAYOUTS = ["CC", "CF", "FC", "FF"]
SAMPLE_SECONDS = 0.02
SLOW_PEERS_SIZE = 512  # NumPy multiplies float16 and int8 with a scalar loop

Array = NDArray[Any]


def _operands(m: int, n: int, k: int, dtype: str, layout: str = "CC") -> tuple[Array, Array]:
    random = np.random.default_rng(0)

    def make(shape: tuple[int, int], order: Any) -> Array:
        values = (
            random.integers(-128, 128, shape) if dtype == "int8" else random.standard_normal(shape)
        )
        return np.asarray(values, dtype, order)

    return make((m, k), layout[0]), make((k, n), layout[1])


def _timer(function: Callable[..., object], a: Any, b: Any, pause: float = 0) -> Timer:
    return clock_timer(functools.partial(function, a, b), SAMPLE_SECONDS, pause)


def _against_blas(
    function: Callable[..., Any], a: Array, b: Array, rounds: int
) -> dict[str, float]:
    wide = [x.astype(np.float64 if x.dtype == np.float64 else np.float32) for x in (a, b)]
    expected, result = np.matmul(*wide), function(a, b)
    if not np.linalg.norm(result - expected) <= 1e-3 * np.linalg.norm(expected):
        raise ArithmeticError(f"tcgemm is wrong for {a.dtype} {a.shape} by {b.shape}")
    time.sleep(BLAS_SPIN_SECONDS)
    timers = {
        "tcgemm": _timer(function, a, b),
        "BLAS": _timer(np.matmul, wide[0], wide[1], BLAS_SPIN_SECONDS),
    }
    return take_turns(timers, rounds)


def _ratio(seconds: dict[str, float]) -> float:
    return seconds["BLAS"] / seconds["tcgemm"]


def squares(sizes: list[int]) -> Table:
    """matmul's speed over the BLAS's, by the order of a and b; and its GFLOP/s in C order."""
    yield "Type", "Size", *(", ".join(layout) for layout in LAYOUTS), "GFLOP/s", "Target"
    for dtype in ("float16", "float32", "float64"):
        for size in sizes:
            rounds = 3 if size > 2048 else 5 if size > 1024 else 7
            seconds = [
                _against_blas(tcgemm.matmul, *_operands(size, size, size, dtype, layout), rounds)
                for layout in LAYOUTS
            ]
            ratios = list(map(_ratio, seconds))
            speed = f"{2 * size**3 / seconds[0]['tcgemm'] / 1e9:.0f}"
            yield (
                dtype,
                f"{size}³",
                *(f"{ratio:.2f}" for ratio in ratios),
                speed,
                verdict(min(ratios), 0.95),
            )


def _torch_timer(a: Array, b: Array) -> Timer | None:
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    torch.set_num_threads(tcgemm.info().threads)
    return _timer(
        torch._int_mm if a.dtype == np.int8 else torch.mm,
        torch.from_numpy(a),
        torch.from_numpy(b),
        BLAS_SPIN_SECONDS,
    )


def others() -> Table:
    """Bytes, vectors and small matrices."""
    yield RATIO_HEADER

    available = {kernel.name for kernel in tcgemm.kernels() if kernel.available}
    a, b = _operands(2048, 2048, 2048, "int8")
    for name in sorted(name for name in available if "vnni" in name or "amx" in name):
        product, multiply = (
            f"int8 with `{name}`, 2048³",
            functools.partial(tcgemm.gemm, backend=name),
        )
        yield ratio_row(product, "the BLAS", _ratio(_against_blas(multiply, a, b, 7)), 3)
        if peer := _torch_timer(a, b):
            seconds = take_turns({"tcgemm": _timer(multiply, a, b), "PyTorch": peer}, 7)
            yield ratio_row(product, "PyTorch", seconds["PyTorch"] / seconds["tcgemm"], 1)
    if "cpu_i8_avx2" in available:
        timers = {
            name: _timer(
                functools.partial(tcgemm.gemm, backend=f"cpu_{name}_avx2"),
                a.astype(dtype),
                b.astype(dtype),
            )
            for name, dtype in [("i8", "int8"), ("f32", "float32")]
        }
        seconds = take_turns(timers, 7)
        yield ratio_row(
            "int8 with AVX2, 2048³", "our own float32", seconds["f32"] / seconds["i8"], 1
        )
    for layout in ("CC", "CF"):
        seconds = _against_blas(tcgemm.matmul, *_operands(1, 4096, 4096, "float16", layout), 7)
        yield ratio_row(
            f"float16, 1 x 4096 x 4096, b in {layout[1]} order", "the BLAS", _ratio(seconds), 1.5
        )
    for size in (4, 8, 16, 32, 64, 128, 256):
        seconds = _against_blas(tcgemm.matmul, *_operands(size, size, size, "float32"), 7)
        yield ratio_row(
            f"float32, {size}³ ({seconds['tcgemm'] * 1e6:.1f} µs)",
            "`numpy.matmul`",
            _ratio(seconds),
            0.75,
        )


def quantized_weights() -> Table:
    """linear on one row of float32, with a weight of 14336 x 4096."""
    yield RATIO_HEADER
    x, floats = _operands(1, 14336, 4096, "float32", "CF")
    for name, dtype, size in [
        ("int4 in groups of 128", "int4", 128),
        ("int8 by row", "int8", None),
    ]:
        weight = tcgemm.quantize(floats.T, dtype, group_size=size)
        expected = x @ weight.dequantize().T
        if not np.linalg.norm(tcgemm.linear(x, weight) - expected) <= 1e-3 * np.linalg.norm(
            expected
        ):
            raise ArithmeticError(f"tcgemm is wrong for {name}")
        time.sleep(BLAS_SPIN_SECONDS)
        timers = {
            "tcgemm": _timer(tcgemm.linear, x, weight),
            "BLAS": _timer(np.matmul, x, floats, BLAS_SPIN_SECONDS),
        }
        seconds = take_turns(timers, 7)
        yield ratio_row(
            f"{name} ({seconds['tcgemm'] * 1e3:.2f} ms)", "NumPy's float32", _ratio(seconds), 2
        )


def small_integers() -> Table:
    """int64 that holds values under 100, at 1024³."""
    yield RATIO_HEADER
    a, b = np.random.default_rng(0).integers(0, 100, (2, 1024, 1024))
    if not (tcgemm.matmul(a, b) == a @ b).all():
        raise ArithmeticError("tcgemm is wrong for int64")
    seconds = take_turns(
        {"tcgemm": _timer(tcgemm.matmul, a, b), "NumPy": _timer(np.matmul, a, b)}, 3
    )
    product = f"int64 under 100, 1024³ ({seconds['tcgemm'] * 1e3:.1f} ms)"
    yield ratio_row(product, "`numpy.matmul`", seconds["NumPy"] / seconds["tcgemm"], 50)


def original_types() -> Table:
    """GFLOP/s at 512³ on operands in their own type."""
    yield "Type", "tcgemm", "`numpy.matmul`", "PyTorch"
    for dtype in ("float16", "int8", "float32", "float64"):
        a, b = _operands(SLOW_PEERS_SIZE, SLOW_PEERS_SIZE, SLOW_PEERS_SIZE, dtype)
        timers = {
            "tcgemm": _timer(tcgemm.matmul, a, b),
            "NumPy": _timer(np.matmul, a, b, BLAS_SPIN_SECONDS),
        }
        if peer := _torch_timer(a, b):
            timers["PyTorch"] = peer
        seconds = take_turns(timers, 3)
        speeds = [f"{2 * SLOW_PEERS_SIZE**3 / each / 1e9:.1f}" for each in seconds.values()]
        yield dtype, *speeds, *([] if peer else ["not installed"])


def emulation() -> Table:
    """backend="emulated" at 512³."""
    yield "Operands", "Seconds", "Target"
    cases: list[tuple[str, str, dict[str, Any]]] = [
        ("float16", "float16", {}),
        ("float16, summed in float16", "float16", {"accumulate": "fp16"}),
        ("bfloat16", "bfloat16", {}),
        ("tf32", "float32", {"precision": "tf32"}),
        ("float8", "float8_e4m3fn", {}),
        ("int8", "int8", {}),
    ]
    for name, dtype, keywords in cases:
        multiply = functools.partial(tcgemm.gemm, backend="emulated", **keywords)
        a, b = _operands(512, 512, 512, dtype)
        assert_gemm_close(multiply(a, b), a, b, **keywords)
        seconds = take_turns({name: _timer(multiply, a, b)}, 3)[name]
        yield name, f"{seconds:.3f}", "0.5" if seconds < 0.5 else "0.5, **missed**"


def _tables(sizes: list[int]) -> Iterator[tuple[str | None, Table]]:
    if sizes:
        yield squares.__doc__, squares(sizes)
    yield others.__doc__, others()
    yield quantized_weights.__doc__, quantized_weights()
    yield small_integers.__doc__, small_integers()
    yield original_types.__doc__, original_types()
    yield emulation.__doc__, emulation()


def use_the_cpu_fairly(parser: argparse.ArgumentParser) -> None:
    for name in (
        "OPENBLAS_CORETYPE",
        "OPENBLAS_L2_SIZE",
        "OPENBLAS_NUM_THREADS",
        "TCGEMM_NUM_THREADS",
    ):
        if name in os.environ:
            parser.error(f"unset {name}; OMP_NUM_THREADS gives every contender the same threads")
    os.environ["TCGEMM_BACKEND"] = "cpu"
    print(f"{tcgemm.info()}\nNumPy {np.__version__}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("--sizes", nargs="*", type=int, default=[512, 1024, 2048, 4096])
    sizes = parser.parse_args().sizes
    use_the_cpu_fairly(parser)
    for caption, table in _tables(sizes):
        print(f"\n{caption}\n")
        print_as_markdown(table)


if __name__ == "__main__":
    main()

"""Runs every available kernel through the cases in which kernels go wrong.

Most operands are small integers, whose sums are exact in every format, so one lost term shows at
any K. Operands with all their digits in use then check the rounding.
"""

import functools
import itertools
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import tcgemm
from tcgemm._formats import Array, is_integer
from tcgemm._inspect.machine import Kernel
from tcgemm.testing import assert_gemm_close
from tcgemm.testing._mismatch import describe_mismatch

_HOST_BACKENDS = ("cpu", "emulated")
_LAYOUTS = ("CC", "CF", "FC", "FF")
_LONG_K = 20011
_MOST_FAILURES_SHOWN = 3


def _dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes  # slow to import, and the other commands have no use for it

    return np.dtype(getattr(ml_dtypes, name, "float32" if name == "tf32" else name))


def _in_order(x: Array, order: str) -> Array:
    return x if order == "C" else np.ascontiguousarray(x.mT).mT


def _assert_equal(actual: Any, expected: Array) -> None:
    actual = np.asarray(actual)
    if (wrong := actual != expected).any():
        raise AssertionError(describe_mismatch(actual, expected.astype(actual.dtype), 0, wrong))


class _Cases:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.types = list(map(_dtype, kernel.operand_types))
        self.random = np.random.default_rng(0)
        self.arithmetic: dict[str, Any] = {
            "precision": next((p for p in ("tf32", "fp16x3") if f"_{p}" in kernel.name), None),
            "accumulate": "fp16" if kernel.sum_type == "float16" else None,
        }
        self.options: dict[str, Any] = {"backend": kernel.name, "progress": False} | self.arithmetic

    def __iter__(self) -> Iterator[tuple[str, Callable[[], None]]]:
        m, n, k = self.kernel.tile
        if self.kernel.weight_types:
            depths = [128] if self.types[0].itemsize == 1 else [8192] if m > 128 else [32, 128]
            for case in itertools.product(self.kernel.weight_types, depths):
                yield "{} in groups of {}".format(*case), functools.partial(self.groups, *case)
            return
        # More steps of K than a kernel has stages, so that each is used again.
        sizes = [(m - 1, n - 1, k - 1), (m, n, k), (m + 1, n + 1, k + 1)]
        sizes.append((2 * m + 3, 2 * n + 5, 5 * k + 9))
        for size, layout in itertools.product(sizes, _LAYOUTS):
            name = f"{' x '.join(map(str, size))}, layout {layout}"
            yield name, functools.partial(self.plain, *size, layout)
        for a, b in itertools.product(self.types, repeat=2):
            yield f"random {a} by {b}", functools.partial(self.rounding, a, b)
        yield "operands on the device", self.on_device
        yield "alpha, beta and c", functools.partial(self.scaled, (m + 3, k + 3), (k + 3, n + 3))
        # More tiles than a GPU has multiprocessors, so that a block goes from one to the next.
        yield "a batch", functools.partial(self.scaled, (20, 1, 9, k + 3), (15, k + 3, 11))
        for rows in (3, 33):  # the CPU has another method for a few rows
            yield f"{rows} rows, long K", functools.partial(self.plain, rows, 10, _LONG_K, "CF")
        if "mma_i32" not in self.kernel.name and "mma_i64" not in self.kernel.name:
            yield "a layer", self.layer  # which never has wide integers to slice
        if self.types[0].name in ("float16", "bfloat16"):
            yield "experts", self.experts

    def small_integers(self, shape: tuple[int, ...], k: int = 1) -> Array:
        """So sparse at a long K that no sum passes 2,048, after which float16 skips integers."""
        values = (1, 2) if self.types[0].kind == "u" else (-2, -1, 1, 2)
        x = self.random.choice(np.array(values, np.float32), shape)
        return x * (self.random.random(shape) < (400 / k) ** 0.5) if k > 400 else x

    def gemm(self, a: Any, b: Any, c: Any = None, **scalars: Any) -> Any:
        return tcgemm.gemm(a, b, c, out_dtype=self.kernel.sum_type, **scalars | self.options)

    def plain(self, m: int, n: int, k: int, layout: str, place: Any = np.asarray) -> None:
        a, b = self.small_integers((m, k), k), self.small_integers((k, n), k)
        typed = a.astype(self.types[0]), b.astype(self.types[0])
        _assert_equal(self.gemm(*map(place, map(_in_order, typed, layout))), a @ b)

    def on_device(self) -> None:
        m, n, k = self.kernel.tile
        device = "cpu" if self.kernel.backend in _HOST_BACKENDS else None
        self.plain(2 * m, 2 * n, 2 * k, "CF", functools.partial(tcgemm.to_device, device=device))

    def rounding(self, *types: np.dtype[Any]) -> None:
        def sample(shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
            if is_integer(dtype):
                return self.random.integers(0, 2**64, shape, np.uint64).astype(dtype)
            return self.random.standard_normal(shape).astype(dtype)

        a, b = map(sample, ((37, 70), (70, 44)), types)
        assert_gemm_close(self.gemm(a, b), a, b, **self.arithmetic)

    def scaled(self, a_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> None:
        a, b = self.small_integers(a_shape), self.small_integers(b_shape)
        sums = a @ b
        c = self.small_integers(sums.shape)
        typed = a.astype(self.types[0]), b.astype(self.types[0]), c.astype(self.kernel.sum_type)
        _assert_equal(self.gemm(*typed, alpha=2, beta=-3), 2 * sums - 3 * c)

    def layer(self) -> None:
        m, n, k = (size + 8 for size in self.kernel.tile)
        x, weight, bias, residual = map(self.small_integers, ((m, k), (n, k), (n,), (m, n)))
        dtype = np.dtype(np.int8) if is_integer(self.types[0]) else self.types[0]
        given: Any = weight.astype(dtype)
        options = dict(self.options)
        if dtype.itemsize == 1:
            options["precision"] = "int8" if dtype == np.int8 else "fp8"
            # Each row of x is quantized. A peak at the type's limit makes its scale 1.
            x[:, 0], weight[:, 0] = 127 if dtype == np.int8 else 448, 0
            given = tcgemm.Quantized(weight.astype(dtype), np.full((n, 1), 0.5, np.float32))
            weight /= 2
        y = tcgemm.linear(x, given, bias, activation="relu", residual=residual, **options)
        _assert_equal(y, np.maximum(x @ weight.T + bias, 0) + residual)
        y = tcgemm.linear(x, given, bias, gate=given, activation="relu", **options)
        _assert_equal(y, np.maximum(x @ weight.T, 0) * (x @ weight.T + bias))

    def experts(self) -> None:
        """Not every kernel takes them, so this names only the back end."""
        m, n, k = self.kernel.tile
        ends = [1, 1, m + 4, 3 * m]
        x, weights = self.small_integers((3 * m + 2, k + 8)), self.small_integers((4, n + 8, k + 8))
        expected = np.zeros((len(x), n + 8), np.float32)
        for weight, rows in zip(weights, map(slice, [0, *ends], ends), strict=True):
            expected[rows] = x[rows] @ weight.T
        typed = x.astype(self.types[0]), weights.astype(self.types[0])
        options: dict[str, Any] = self.options | {"backend": self.kernel.backend}
        _assert_equal(tcgemm.linear(*typed, offsets=ends, out_dtype="f4", **options), expected)

    def groups(self, weight_type: str, depth: int) -> None:
        m, n, k = 2 * self.kernel.tile[0] + 3, 2 * self.kernel.tile[1] + 5, 35 * 128 + 9
        x, values = self.small_integers((m, k)), self.small_integers((n, k))
        quantizes_x = self.types[0].itemsize == 1
        if quantizes_x:  # a peak at the type's limit makes each of its groups' scales 1
            x[:, ::depth], values[:, ::depth] = 448, 0
        scale = 2.0 ** self.random.integers(-2, 3, (-(-n // 128), -(-k // depth)))
        weight = tcgemm.Quantized(
            values.astype(_dtype(weight_type)), scale, group_size=(128, depth)
        )
        options: dict[str, Any] = self.options | {"precision": "fp8" if quantizes_x else None}
        typed = x if quantizes_x else x.astype(self.types[0])
        expected = x @ (values * scale.repeat(128, 0).repeat(depth, 1)[:n, :k]).T
        _assert_equal(tcgemm.linear(typed, weight, out_dtype="f4", **options), expected)


def _failures(kernel: Kernel) -> Iterator[str]:
    for name, check in _Cases(kernel):
        try:
            check()
        except AssertionError as error:
            yield f"{name}: {error}"
        except Exception as error:  # whatever it is, the other kernels are still worth checking
            yield f"{name}: {type(error).__name__}: {error}"
            return


def _gpu_responds() -> bool:
    try:
        tcgemm.to_device(np.ones(1)).numpy()
    except (tcgemm.DeviceError, tcgemm.BackendUnavailable):
        return False
    return True


def run_selftest() -> bool:
    """Print a line for each available kernel, and return whether all were right."""
    kernels = [kernel for kernel in tcgemm.kernels() if kernel.available]
    width = max(len(kernel.name) for kernel in kernels)
    passed = failed = 0
    is_gpu_dead = False
    for kernel in kernels:
        needs_gpu = kernel.backend not in _HOST_BACKENDS
        if needs_gpu and is_gpu_dead:
            continue
        # The name comes first, so that it is on the screen if the kernel hangs or crashes.
        print(kernel.name.ljust(width), end="  ", flush=True)
        failures = list(itertools.islice(_failures(kernel), _MOST_FAILURES_SHOWN))
        print("FAILED" if failures else "ok")
        for failure in failures:
            print(textwrap.indent(failure, "    "))
        passed, failed = passed + (not failures), failed + bool(failures)
        if failures and needs_gpu and not _gpu_responds():
            is_gpu_dead = True
    unchecked = len(kernels) - passed - failed
    rest = f", {unchecked} not checked because the GPU stopped responding" if unchecked else ""
    print(f"\n{passed} kernels passed, {failed} failed{rest}")
    return not failed

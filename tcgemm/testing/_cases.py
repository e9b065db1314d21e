"""The sizes and the data that `check_gemm` tries."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from tcgemm._array.device_array import DeviceArray, to_device
from tcgemm._array.libraries import library_of
from tcgemm._formats import Array, format_of, is_integer
from tcgemm._namespaces import beside, dtype_of
from tcgemm.testing._verdict import CAUSE

Data = Literal["normal", "positive", "sparse", "scaled"]

_TILES = (16, 32, 64, 128, 256)
_LONG = (4097, 14337)
_GUARD = 1024  # elements on each side of an operand, which keep any alignment
_MOST_FOR_A_CAUSE = 8  # further failures
_NONZEROS = 8  # in a sparse row


class _Case(NamedTuple):
    m: int
    n: int
    k: int
    data: Data

    def __str__(self) -> str:
        return f"M = {self.m}, N = {self.n}, K = {self.k}, with {self.data} data"


def _values(random: np.random.Generator, shape: tuple[int, int], dtype: Any, data: Data) -> Array:
    if is_integer(dtype):
        low, high = (0, 1) if dtype == np.bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return random.integers(0 if data == "positive" else low, high, shape, dtype, endpoint=True)
    draw: Any = random.random if data == "positive" else random.standard_normal
    return np.asarray(draw(shape) + 1j * draw(shape) if dtype.kind == "c" else draw(shape))


def _guarded(like: Any, values: Array, dtype: np.dtype[Any]) -> Any:
    """Between NaNs, so that a read past its ends shows even where it is multiplied by zero."""
    guard = np.full(_GUARD, 1 if is_integer(dtype) else np.nan).astype(dtype)
    flat = np.concatenate([guard, values.astype(dtype).ravel(), guard])
    if adopt := library_of(like).adopt:
        return adopt(like, flat[_GUARD:-_GUARD].reshape(values.shape))
    placed = (
        to_device(flat, device=like.device) if type(like) is DeviceArray else beside(like, flat)
    )
    return placed[_GUARD:-_GUARD].reshape(values.shape)


def operands_like(
    like: Any, m: int, n: int, k: int, data: Data = "normal", *, seed: int = 0
) -> tuple[Any, Any]:
    """Return the `a` and `b` of one of `check_gemm`'s cases, in `like`'s library, device and type.

    "normal" is standard normal, or any integer. "positive" makes sums grow. "sparse" has few terms,
    the first and the last among them, so that each shows at any K. "scaled" gives each row of `a`
    and column of `b` a power of two of its own.
    """
    if not isinstance(dtype := hasattr(like, "dtype") and dtype_of(like), np.dtype):
        raise TypeError(f"like is a {type(like).__name__}, but it must be an array of numbers")
    if data not in ("normal", "positive", "sparse", "scaled"):
        raise ValueError(f"data is {data!r}, but it must be normal, positive, sparse or scaled")
    random, dtype = np.random.default_rng([seed, m, n, k]), np.dtype(dtype.type)
    a, b = _values(random, (m, k), dtype, data), _values(random, (k, n), dtype, data)
    if data == "sparse":
        is_kept = random.random((m, k)) * k < _NONZEROS
        is_kept[:, :1] = is_kept[:, -1:] = True
        a = a * is_kept
    if data == "scaled" and not is_integer(dtype):
        most = min(int(math.log2(format_of(dtype).largest)) // 5, 20)
        a = a * 2.0 ** random.integers(-most, most, (m, 1), endpoint=True)
        b = b * 2.0 ** random.integers(-most, most, n, endpoint=True)
    return _guarded(like, a, dtype), _guarded(like, b, dtype)


def _cases(multiple: int, seed: int) -> tuple[list[int], list[_Case]]:
    """The lengths, and the cases from the smallest up."""

    def rounded(length: int) -> int:
        return max(math.ceil(length / multiple), 1) * multiple

    around = {rounded(tile + step) for tile in _TILES for step in (-multiple, 0, 1)}
    lengths, usual = sorted({multiple, *around}), rounded(64)
    random = np.random.default_rng(seed)
    ragged = [tuple(map(int, random.choice(lengths, 3))) for _ in range(8)]
    shapes = {(multiple,) * 3, (rounded(513), rounded(385), rounded(129))}
    for x in lengths:
        shapes |= {(x, usual, usual), (usual, x, usual), (usual, usual, x)}
    cases = [_Case(*shape, "normal") for shape in shapes]
    kinds: tuple[Data, ...] = "normal", "positive", "sparse", "scaled"
    for m, n, k in *ragged, *((usual, usual, rounded(k)) for k in _LONG):
        cases += [_Case(m, n, k, data) for data in kinds]
    in_order = sorted(set(cases), key=lambda x: (x.m * x.n * x.k, kinds.index(x.data), x))
    return lengths, in_order


def run(
    function: Callable[[Any, Any], Any],
    check: Callable[[Any, Any, Any], None],
    like: Any,
    multiple: int,
    seed: int,
) -> None:
    __tracebackhide__ = True
    if operator.index(multiple) < 1:
        raise ValueError(f"check_gemm: multiple is {multiple}, but it must be positive")

    def rebuilding(case: _Case) -> str:
        arguments = ", ".join(map(repr, case))
        return f"a, b = tcgemm.testing.operands_like(like, {arguments}, seed={seed})"

    def complaint_about(case: _Case) -> str:
        """Empty if there is none. The function has copies of its own, which it might overwrite."""
        given, kept = (operands_like(like, *case, seed=seed) for _ in range(2))
        try:
            if (actual := function(*given)) is None:
                raise TypeError("check_gemm: the function returned None, and not its result")
        except Exception as error:  # after a fault on a GPU, no other case could run
            error.add_note(f"check_gemm's operands were: {rebuilding(case)}")
            raise
        try:
            check(actual, *kept)
        except AssertionError as error:
            return str(error)
        return ""

    def failures(cases: Iterable[_Case]) -> Iterator[tuple[_Case, str]]:
        return ((case, complaint) for case in cases if (complaint := complaint_about(case)))

    lengths, cases = _cases(multiple, seed)
    if (failure := next(in_order := failures(cases), None)) is None:
        return
    larger = itertools.chain([failure], itertools.islice(in_order, _MOST_FOR_A_CAUSE))
    for axis in "kmn":
        failure = next(failures(_smaller(failure[0], axis, lengths)), failure)
    case, complaint = failure
    lines = [f"{case}: {complaint}"]
    if CAUSE not in complaint:  # too few elements would fit any
        causes = ((x, text.partition(CAUSE)[2]) for x, text in larger if CAUSE in text)
        if found := next(causes, None):
            lines.append(f"{CAUSE}{found[1].splitlines()[0]} (from {found[0]})")
    raise AssertionError("\n".join([*lines, f"to rebuild it: {rebuilding(case)}"]))


def _smaller(case: _Case, axis: str, lengths: list[int]) -> Iterator[_Case]:
    for length in lengths:
        if length < getattr(case, axis):
            yield case._replace(**{axis: length})  # type: ignore[arg-type]

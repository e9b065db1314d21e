"""Number formats, and what becomes of an operand that is rounded to one.

The arrays may be PyTorch's or CuPy's too.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tcgemm._namespaces import astype, dtype_of, namespace_of

Array = NDArray[Any]
_Array = TypeVar("_Array")


def power_of_two_below(magnitude: Any) -> Any:
    """Of normal float64 values, which keep only their exponents' bits."""
    xp = namespace_of(magnitude)
    return (magnitude.view(xp.int64) & 0x7FF << 52).view(xp.float64)


class Format(NamedTuple):
    unit: float  # the gap between 1 and the next value
    smallest_normal: float
    largest: float

    def round(self, x: Any, to_integer: Callable[[Any], Any] | None = None) -> Any:
        """Of float64, by default to nearest."""
        xp = namespace_of(x)
        gap = power_of_two_below(abs(x).clip(self.smallest_normal, self.largest)) * self.unit
        rounded = (to_integer or xp.round)(x / gap) * gap
        if not (overflows := abs(rounded) > self.largest).any():
            return rounded
        return xp.where(overflows, rounded * math.inf, rounded)

    def has_subnormals(self, magnitude: Any) -> bool:
        return bool(((magnitude < self.smallest_normal) & (magnitude > 0)).any())

    def lift(self, magnitude: Any) -> Any:
        """Raise subnormals to the smallest normal value, whose exponent they share."""
        return namespace_of(magnitude).where(
            magnitude == 0, 0, magnitude.clip(self.smallest_normal)
        )


def _binary_format(fraction_bits: int, exponent_bits: int) -> Format:
    unit, top = 2.0**-fraction_bits, 2 ** (exponent_bits - 1) - 1
    return Format(unit, 2.0 ** (1 - top), math.ldexp(2 - unit, top))


FLOAT16, FLOAT32, FLOAT64 = _binary_format(10, 5), _binary_format(23, 8), _binary_format(52, 11)
BFLOAT16, TF32 = _binary_format(7, 8), _binary_format(10, 8)
PRECISIONS = {"fp16": FLOAT16, "bf16": BFLOAT16, "tf32": TF32, "fp16x3": FLOAT32}


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu"


def format_of(dtype: DTypeLike) -> Format:
    """The format of a float type, or of a complex type's parts. ValueError for any other."""
    import ml_dtypes  # slow to import, and `import tcgemm` has no use for it

    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return Format(float(limits.eps), float(limits.smallest_normal), float(limits.max))


def widened(x: _Array) -> _Array:
    return cast(_Array, astype(x, np.complex128 if dtype_of(x).kind == "c" else np.float64))


def is_rounded(dtype: np.dtype[Any], precision: str | None) -> bool:
    return precision in PRECISIONS and dtype in (np.float32, np.float64)


def operand_format(dtype: np.dtype[Any], precision: str | None) -> Format:
    if precision is not None and is_rounded(dtype, precision):
        return PRECISIONS[precision]
    return FLOAT64 if is_integer(dtype) else format_of(dtype)


def _ties_away(x: Any) -> Any:
    xp = namespace_of(x)
    return xp.trunc(x + xp.sign(x) / 2)


def readings(x: Any, precision: str | None) -> dict[str, Any]:
    """The values that a GEMM may take an operand for, by the habit that leads to each."""
    xp, dtype = namespace_of(x), dtype_of(x)
    given, format_ = widened(x), operand_format(dtype, precision)
    found = {"as given": given}
    if is_rounded(dtype, precision):
        single = FLOAT32.round(given) if dtype == np.float64 else given
        found["nearest"] = format_.round(given)
        if dtype == np.float64:
            found["through float32"] = format_.round(single)
        if format_ == TF32:
            found["chopped"] = format_.round(single, xp.trunc)
            found["ties away"] = format_.round(single, _ties_away)
    if format_ == BFLOAT16:  # x86's bfloat16 instructions read subnormals as zero
        nearest = found.get("nearest", given)
        if (is_subnormal := (abs(nearest) < format_.smallest_normal) & (nearest != 0)).any():
            found["flushed"] = xp.where(is_subnormal, 0, nearest)
    return found


def paired_readings(a: Any, b: Any, precision: str | None) -> list[tuple[Any, Any]]:
    """A GEMM treats both operands alike. The first pair is the operands as given."""
    both = readings(a, precision), readings(b, precision)

    def under(habit: str, found: dict[str, Any]) -> Any:
        return found.get(habit, found.get("nearest", found["as given"]))

    return [(under(habit, both[0]), under(habit, both[1])) for habit in both[0] | both[1]]

"""The product that a result is checked against, and the terms of some of its elements."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tcgemm._formats import Array, Format, is_integer, is_rounded, operand_format, widened
from tcgemm._namespaces import dtype_of, namespace_of, to_host

# Hopper's float8 tensor cores add a group of terms at a time, and a kernel a run of those.
FLOAT8_UNIT, FLOAT8_GROUP, FLOAT8_RUN = 2.0**-13, 32, 128


class Sample(NamedTuple):
    """For each of some elements, on the host and in float64."""

    rows: Array  # of a
    columns: Array  # of b
    c: Array


def picked(x: Any, shape: tuple[int, ...], index: tuple[Array, ...]) -> Array:
    """Of `x` broadcast to `shape`, on the host and in float64."""
    xp = namespace_of(x)
    # PyTorch cannot index all of its types.
    whole = xp.broadcast_to(xp.asarray(x) if xp is np else widened(x), shape)
    return widened(to_host(whole[index]))


def picked_flat(x: Any, shape: tuple[int, ...], positions: Array) -> Array:
    shape = shape or (1,)
    return picked(x, shape, np.unravel_index(positions, shape))


@dataclass(frozen=True)
class Product:
    """alpha * a @ b + beta * c, with zeros in place of what is not read. All are of one library."""

    a: Any
    b: Any
    c: Any
    alpha: complex
    beta: complex
    precision: str | None
    accumulate: str | None

    @property
    def operand_types(self) -> tuple[np.dtype[Any], np.dtype[Any]]:
        return dtype_of(self.a), dtype_of(self.b)

    @property
    def operand_formats(self) -> list[Format]:
        return [operand_format(dtype, self.precision) for dtype in self.operand_types]

    @property
    def has_integer_operands(self) -> bool:
        return all(map(is_integer, self.operand_types))

    @property
    def suits_float8_cores(self) -> bool:
        fits = all(x.itemsize == 1 and x.kind not in "iu" for x in self.operand_types)
        return fits and not self.has_integer_operands

    @property
    def is_complex(self) -> bool:
        has_complex_scalar = isinstance(self.alpha + self.beta, complex)
        return has_complex_scalar or "c" in (
            x.kind for x in (*self.operand_types, dtype_of(self.c))
        )

    @property
    def sum_type(self) -> np.dtype[Any]:
        """The type of gemm's result, unless another is asked for."""
        a, b = (
            np.dtype(np.float32) if is_rounded(x, self.precision) else x for x in self.operand_types
        )
        if self.accumulate:
            return np.dtype(np.float16)
        if {a.name, b.name} <= {"int8", "uint8"}:
            return np.dtype(np.int32)
        promoted = np.matmul.resolve_dtypes((a, b, None))[2]
        if is_integer(promoted):
            return promoted if promoted == np.uint64 else np.dtype(np.int64)
        return np.promote_types(promoted, np.float32)

    @property
    def k(self) -> int:
        return int(self.a.shape[-1])

    @property
    def matrices(self) -> tuple[Any, Any]:
        """A vector is a matrix of one line."""
        a, b = self.a, self.b
        return a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]

    @property
    def shape_as_matrices(self) -> tuple[int, ...]:
        a, b = self.matrices
        return *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.shape_as_matrices[:-2], *self.a.shape[-2:-1], *self.b.shape[1:][-1:]

    def sample(self, positions: Array) -> Sample:
        """The elements at those places in the flattened result."""
        (a, b), (*batch, m, n) = self.matrices, self.shape_as_matrices
        *matrix, row, column = np.unravel_index(positions, (*batch, m, n))
        return Sample(
            picked(a, (*batch, m, self.k), (*matrix, row)),
            picked(b.swapaxes(-1, -2), (*batch, n, self.k), (*matrix, column)),
            picked_flat(self.c, self.shape, positions),
        )

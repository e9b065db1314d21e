"""Checks a product of any size quickly, where a sample of its rows and columns cross."""

import math
from typing import Any

import numpy as np

from tcgemm._array.device_array import DeviceArray
from tcgemm._array.quantized import Quantized
from tcgemm._formats import Array
from tcgemm._products import Arguments, Product
from tcgemm._tune import references
from tcgemm.testing._gates_and_experts import by_expert
from tcgemm.testing._layer import Layer

_MATRICES, _LINES = 3, 24
_MOST_ELEMENTS = 1 << 22  # of an operand's sample, so a very long K gets fewer lines


class SampledCheck:
    """A call raises AssertionError unless `out` holds the product."""

    def __init__(self, product: Product, arguments: Arguments) -> None:
        """The arrays among `arguments` are on the device."""
        left, right = product.operands
        a, second, out = arguments[left], arguments[right], arguments["out"]
        b: Any = second._stored if isinstance(second, Quantized) else second

        def as_matrices(x: DeviceArray) -> DeviceArray:
            x = x[(0,) * (x.ndim - out.ndim) + (None,) * (out.ndim - x.ndim)]
            x = x[..., None] if b.ndim == 1 else x
            return x[..., None, :] if a.ndim == 1 else x

        self._out = as_matrices(out)
        *batch, m, n = self._out.shape
        lines = min(max(_MOST_ELEMENTS // (_MATRICES * a.shape[-1]), 2), _LINES)
        self._matrices = [np.unravel_index(i, batch) for i in _sample(math.prod(batch), _MATRICES)]
        self._rows, self._columns = _sample(m, lines), _sample(n, lines)

        sampled: Arguments = {left: self._download(a[None] if a.ndim == 1 else a, self._rows)}
        if product.has_weight:
            sampled[right] = self._download_weight(second)
        else:
            sampled[right] = self._download(b[None] if b.ndim == 1 else b.mT, self._columns).mT
        if (gate := arguments.get("gate")) is not None:
            sampled["gate"] = self._download_weight(gate)
        for name in product.addends:
            if arguments.get(name) is not None:
                sampled[name] = self._crossings(as_matrices(arguments[name]))
        self._arguments = arguments | sampled
        self._reference = getattr(references, product.reference)
        self._passed: set[bytes] = set()  # most candidates give the same bits as some other

    def __call__(self) -> None:
        actual = self._crossings(self._out)
        if actual.tobytes() not in self._passed:
            self._reference(actual, self._arguments)
            self._passed.add(actual.tobytes())

    # An index wraps only on an axis of length 1, which is how that broadcasts.
    def _download(self, x: DeviceArray, rows: list[int]) -> Array:
        def rows_of(index: tuple[Any, ...]) -> Array:
            own = zip(index[len(index) + 2 - x.ndim :], x.shape, strict=False)
            matrix = x[tuple(int(i) % length for i, length in own)]
            return np.stack([matrix[row % len(matrix)].numpy() for row in rows])

        return np.stack([rows_of(index) for index in self._matrices])

    def _download_weight(self, weight: DeviceArray | Quantized) -> Array | Quantized:
        if not isinstance(weight, Quantized):
            return self._download(weight, self._columns)
        parts = weight._parts
        groups = [column // parts.group_rows for column in self._columns]
        scale, zero = (
            x if x is None else self._download(x[(None,) * (2 - x.ndim)], groups)
            for x in (parts.scale, parts.zero)
        )
        if zero is None and not weight._is_scaled_by_row:
            # Rows taken out of wide blocks would seem scaled by row, which has a tighter bound.
            zero = np.zeros((), np.int8)
        stored = self._download(parts.stored, self._columns)
        shape = *stored.shape[:-1], parts.columns
        return Quantized._of(stored, shape, scale, zero, parts.group_columns, parts.is_huge)

    def _crossings(self, x: DeviceArray) -> Array:
        if x.shape[-1] > x.shape[-2] > 1:  # the shorter lines are the ones to download
            return self._download(x.mT, self._columns).take(self._rows, -1, mode="wrap").mT
        return self._download(x, self._rows).take(self._columns, -1, mode="wrap")


def sampled_checks(product: Product, arguments: Arguments) -> list[SampledCheck]:
    """One, or one for each of a few experts."""
    if arguments.get("offsets") is None:
        return [SampledCheck(product, arguments)]
    out = arguments["out"]
    experts = list(by_expert("tune", Layer._make(map(arguments.get, Layer._fields))))
    chosen = [experts[i] for i in _sample(len(experts), _MATRICES)] if experts else []
    return [
        SampledCheck(product, layer._asdict() | {"out": out[rows]}) for _, rows, layer in chosen
    ]


def _sample(length: int, count: int) -> list[int]:
    """Both ends, and some between."""
    between = np.random.default_rng(0).choice(length, min(length, count), replace=False)
    return sorted({0, length - 1, *map(int, between if length <= count else between[2:])})

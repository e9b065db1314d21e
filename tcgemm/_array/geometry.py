"""The shapes and strides of views, by NumPy's rules, with no memory involved."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Geometry(NamedTuple):
    offset: int
    shape: Shape
    strides: Shape


def sliced(shape: Shape, strides: Shape, key: Any) -> Geometry:
    entries = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, entry in enumerate(entries) if entry is ...] or [len(entries)]
    indexed = sum(entry is not None and entry is not ... for entry in entries)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if indexed > len(shape):
        raise IndexError(f"the array has {len(shape)} axes, but {indexed} were indexed")
    entries[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (len(shape) - indexed)

    offset, axes = 0, []
    remaining = zip(shape, strides, strict=True)
    for entry in entries:
        if entry is None:
            axes.append((1, 0))
            continue
        length, stride = next(remaining)
        if isinstance(entry, slice):
            taken = range(length)[entry]
            offset += taken.start * stride if taken else 0
            axes.append((len(taken), stride * taken.step if len(taken) > 1 else stride))
        else:
            offset += _position(entry, length) * stride
    return Geometry(offset, tuple(axis[0] for axis in axes), tuple(axis[1] for axis in axes))


def _position(entry: Any, length: int) -> int:
    is_array = getattr(entry, "ndim", 0) > 0
    if isinstance(entry, bool) or is_array or not hasattr(entry, "__index__"):
        raise TypeError(
            f"a DeviceArray takes integers, slices, None and ... as indices, not "
            f"{type(entry).__name__}; for more, download it with .numpy()"
        )
    index = operator.index(entry)
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for an axis of length {length}")
    return index % length


def is_contiguous(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """In C order."""
    return 0 in shape or all(
        length == 1 or strides[axis] == itemsize * math.prod(shape[axis + 1 :])
        for axis, length in enumerate(shape)
    )


def reshaped(shape: Shape, strides: Shape, itemsize: int, wanted: Sequence[int]) -> Geometry:
    new_shape = _resolve_unknown_length(shape, tuple(map(operator.index, wanted)))

    # Runs of axes that are walked as one, fastest last. A new axis may not straddle two of them.
    runs: list[tuple[int, int]] = []
    for length, stride in zip(shape, strides, strict=True):
        if length == 1:
            continue
        outer_length = runs.pop()[0] if runs and runs[-1][1] == stride * length else 1
        runs.append((outer_length * length, stride))

    new_strides: list[int] = []
    left, stride = 1, itemsize
    for length in reversed(new_shape):
        if length > 1 and 0 not in shape:
            if left == 1:
                left, stride = runs.pop()
            if left % length:
                raise ValueError(
                    f"an array of shape {shape} and strides {strides} has no view of shape "
                    f"{new_shape}; reshape a copy() of it"
                )
            left //= length
        new_strides.insert(0, stride)
        stride *= max(length, 1)
    return Geometry(0, new_shape, tuple(new_strides))


def _resolve_unknown_length(shape: Shape, wanted: Shape) -> Shape:
    size = math.prod(shape)
    known = math.prod(length for length in wanted if length != -1)
    resolved = wanted
    if wanted.count(-1) == 1 and known > 0:
        resolved = tuple(size // known if length == -1 else length for length in wanted)
    if math.prod(resolved) != size or any(length < 0 for length in resolved):
        raise ValueError(f"an array of shape {shape} cannot be reshaped to {wanted}")
    return resolved

"""From einsum's subscripts to a label for each axis. NumPy itself finds what is wrong with them."""

import functools
import operator
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tcgemm._array.geometry import Shape
from tcgemm._array.numpy_protocols import numpy_einsum

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's numbers
_MOST_OPERANDS_AT_ONCE = 63  # in numpy.einsum with no path

Label = int  # a letter's number. An ellipsis's axes are negative, and its last is -1.
Labels = tuple[Label, ...]


class Equation(NamedTuple):
    inputs: tuple[Labels, ...]
    output: Labels


def stand_in(shape: Shape) -> NDArray[Any]:
    return np.broadcast_to(np.int8(0), shape)


def separate(first: Any, rest: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Return the subscripts as text, and the operands, which NumPy also takes between lists."""
    if isinstance(first, str):
        return first, rest
    if isinstance(first, bytes):
        return first.decode("ascii"), rest
    operands, sublists = (first, *rest)[:-1:2], rest[::2]
    output = rest[-1:] if len(rest) % 2 == 0 else ()
    try:
        return "->".join([",".join(map(_spelled, sublists)), *map(_spelled, output)]), operands
    except (TypeError, ValueError):
        numpy_einsum(*(x for sublist in sublists for x in (0, sublist)), *output)
        raise


def _spelled(sublist: Any) -> str:
    numbers = [operator.index(x) for x in sublist if x is not ...]
    if len(sublist) > len(numbers) + 1 or not all(0 <= x < len(LETTERS) for x in numbers):
        raise ValueError(f"einsum: {sublist!r} is no list of subscripts")
    return "".join("..." if x is ... else LETTERS[x] for x in sublist)


def _check_with_numpy(subscripts: str, shapes: Sequence[Shape]) -> None:
    check: Any = numpy_einsum if len(shapes) <= _MOST_OPERANDS_AT_ONCE else np.einsum_path
    check(subscripts, *map(stand_in, shapes), optimize=False)


@functools.lru_cache(maxsize=1024)
def parse(subscripts: str, shapes: tuple[Shape, ...]) -> Equation:
    _check_with_numpy(subscripts, [(1,) * len(shape) for shape in shapes])
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    inputs = tuple(map(_labels, terms.split(","), map(len, shapes)))
    counts = Counter(label for labels in inputs for label in labels)
    if arrow:
        broadcast = sum(label < 0 for label in counts)
        output = _labels(result, len(result.replace(".", "")) + broadcast)
    else:
        output = tuple(label for label in sorted(counts) if label < 0 or counts[label] == 1)
    if not _lengths_agree(inputs, shapes):
        _check_with_numpy(subscripts, shapes)  # which fails before it computes
        raise ValueError(f"einsum: the shapes {shapes} do not fit {subscripts!r}")
    return Equation(inputs, output)


def _labels(term: str, rank: int) -> Labels:
    before, _, after = term.partition("...")
    broadcast = range(len(before + after) - rank, 0)
    return *map(LETTERS.index, before), *broadcast, *map(LETTERS.index, after)


def _lengths_agree(inputs: Sequence[Labels], shapes: Sequence[Shape]) -> bool:
    """A length of one is broadcast between operands, but not along a diagonal."""
    lengths: dict[Label, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        own: dict[Label, int] = {}
        for label, length in zip(labels, shape, strict=True):
            if own.setdefault(label, length) != length:
                return False
            if length != 1 and lengths.setdefault(label, length) != length:
                return False
    return True

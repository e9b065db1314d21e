"""Lays two terms out as a batch of matrices, from their strides alone.

Only the summed labels must merge into one axis, K. Any other that does not merge into M or N can be
a batch axis, along which the other term is broadcast.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tcgemm._array.geometry import Shape
from tcgemm._einsum.subscripts import Label, Labels

_MOST_BATCH_AXES = 3  # of one launch
_TILE = 128  # lines of a matrix that keep a kernel busy
_REPAYS_A_COPY = 512  # lines of the other operand

Group = Labels  # that become one axis, the slowest first


class Axes(NamedTuple):
    """A term without its array. It has no label twice, and no length of one."""

    labels: Labels
    shape: Shape
    strides: Shape

    def length(self, group: Iterable[Label]) -> int:
        return math.prod(n for x, n in zip(self.labels, self.shape, strict=True) if x in group)

    def stride(self, label: Label) -> int:
        return self.strides[self.labels.index(label)]

    def slowest_first(self, labels: Iterable[Label]) -> Labels:
        return tuple(sorted(labels, key=lambda label: -abs(self.stride(label))))

    def fastest(self) -> Label | None:
        moving = [label for label in self.labels if self.stride(label)]
        return self.slowest_first(moving)[-1] if moving else None

    def merges(self, group: Group) -> bool:
        return all(
            self.stride(outer) == self.stride(inner) * self.length([inner])
            for outer, inner in itertools.pairwise(group)
        )


class Arrangement(NamedTuple):
    """How a term becomes an array with one axis for each group."""

    copied_as: tuple[int, ...] | None  # the order of axes of a copy that comes first
    order: tuple[int, ...]
    shape: Shape


class Pairing(NamedTuple):
    swaps: bool  # the second term is on the left
    first: Arrangement
    second: Arrangement
    groups: tuple[Group, ...]  # the product's axes


def arrange(axes: Axes, groups: Sequence[Group], copied_as: Labels | None = None) -> Arrangement:
    """A group whose labels the term lacks is an axis of length one."""
    source = axes.labels if copied_as is None else copied_as
    return Arrangement(
        None if copied_as is None else tuple(map(axes.labels.index, copied_as)),
        tuple(source.index(label) for group in groups for label in group if label in source),
        tuple(map(axes.length, groups)),
    )


def split_into_groups(labels: Labels, viewed: Sequence[Axes]) -> list[Group]:
    """The fewest that merge in all those terms."""
    groups: list[Group] = []
    for label in viewed[0].slowest_first(labels) if viewed else labels:
        if groups and all(axes.merges((groups[-1][-1], label)) for axes in viewed):
            groups[-1] += (label,)
        else:
            groups.append((label,))
    return groups


def _free_groups(axes: Axes, free: Labels, is_copied: bool) -> list[Group]:
    """The last is the matrix's own."""
    if is_copied or not free:
        return [axes.slowest_first(free)]

    def merit(group: Group) -> tuple[bool, int]:
        """A matrix with no dense axis has to be packed, but that beats mostly empty tiles."""
        length = axes.length(group)
        return axes.fastest() in group and length >= _TILE // 2, length

    return sorted(split_into_groups(free, [axes]), key=merit)


def _order_of_copy(axes: Axes, batch: Sequence[Group], free: Group, summed: Group) -> Labels:
    """Kernels read a matrix in either order, so the copy need not transpose."""
    matrix = (summed, free) if axes.fastest() in free else (free, summed)
    return tuple(label for group in (*batch, *matrix) for label in group if label in axes.labels)


@functools.lru_cache(maxsize=1024)
def pair(first: Axes, second: Axes, kept: frozenset[Label], output: Labels) -> Pairing:
    """It copies as little as it can. Where it is free to, it follows `output`'s order."""
    terms = first, second
    rank = {label: position for position, label in enumerate(output)}

    def place(label: Label) -> int:
        return rank.get(label, len(rank))

    larger = max(terms, key=lambda axes: math.prod(axes.shape))
    shared = larger.slowest_first({*first.labels} & {*second.labels})
    summed = tuple(label for label in shared if label not in kept)
    batched = tuple(sorted((label for label in shared if label in kept), key=place))
    free = [tuple(label for label in axes.labels if label not in shared) for axes in terms]

    only_smaller = first is not larger, first is larger
    for copies in (False, False), only_smaller, only_smaller[::-1], (True, True):
        viewed = [axes for axes, is_copied in zip(terms, copies, strict=True) if not is_copied]
        k, *unmerged = split_into_groups(summed, viewed) or [()]
        (*of_first, m), (*of_second, n) = map(_free_groups, terms, free, copies)
        batch = [*split_into_groups(batched, viewed), *of_first, *of_second]
        has_slivers = any(
            others and axes.length(own) < _TILE and across >= _REPAYS_A_COPY
            for axes, others, own, across in (
                (first, of_first, m, second.length(free[1])),
                (second, of_second, n, first.length(free[0])),
            )
        )
        if not unmerged and len(batch) <= _MOST_BATCH_AXES and not has_slivers:
            break

    batch.sort(key=lambda group: place(group[0]))
    swaps = bool(m and n) and place(m[-1]) > place(n[-1])
    matrices = [(k, m), (n, k)] if swaps else [(m, k), (k, n)]
    of_a, of_b = (
        arrange(axes, [*batch, *matrix], _order_of_copy(axes, batch, own, k) if is_copied else None)
        for axes, matrix, own, is_copied in zip(terms, matrices, (m, n), copies, strict=True)
    )
    return Pairing(swaps, of_a, of_b, (*batch, *((n, m) if swaps else (m, n))))

"""The order in which the operands are contracted, two at a time."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tcgemm._array.geometry import Shape
from tcgemm._einsum.subscripts import LETTERS, Equation, Label, Labels, stand_in

_MOST_FOR_FULL_SEARCH = 5  # operands, since its time grows as their factorial

Search = str | tuple[tuple[int, ...], ...] | None  # one of NumPy's, a path itself, or our choice


class Step(NamedTuple):
    """Takes two terms off the list, and puts their product at its end."""

    first: int
    second: int
    kept: frozenset[Label]  # the labels that the output or another term has


class Path(NamedTuple):
    lengths: dict[Label, int]  # an axis of length one takes no part, and is not here
    shape: Shape  # of the result
    output: Labels
    lone: tuple[Labels, ...]  # what each operand is summed over first, as no other has it
    steps: tuple[Step, ...]

    @property
    def has_matrix_product(self) -> bool:
        return len(self.lengths) > len(self.output) + sum(map(len, self.lone))


def search_of(optimize: Any) -> Search:
    """From NumPy's keyword. Its False would mean one loop over all the labels, and no product."""
    if optimize is None or isinstance(optimize, bool):
        return None
    if isinstance(optimize, str):
        return optimize
    if isinstance(optimize, Sequence) and optimize and isinstance(optimize[0], str):
        is_path = optimize[0] == "einsum_path"
        return tuple(map(tuple, optimize[1:])) if is_path else optimize[0]
    raise TypeError(f"einsum: optimize is {optimize!r}, but it must be a bool, a name or a path")


@functools.lru_cache(maxsize=1024)
def find_path(equation: Equation, shapes: tuple[Shape, ...], search: Search) -> Path:
    axes = [
        {label: length for label, length in zip(*each, strict=True) if length != 1}
        for each in zip(equation.inputs, shapes, strict=True)
    ]
    lengths = {label: length for own in axes for label, length in own.items()}
    output = tuple(label for label in equation.output if label in lengths)
    terms = [
        frozenset(own) & frozenset(output).union(*axes[:i], *axes[i + 1 :])
        for i, own in enumerate(axes)
    ]
    lone = tuple(tuple(own.keys() - term) for own, term in zip(axes, terms, strict=True))
    steps = _in_pairs(_groups(terms, output, lengths, search), terms, output)
    shape = tuple(lengths.get(label, 1) for label in equation.output)
    return Path(lengths, shape, output, lone, tuple(steps))


def _groups(
    terms: list[frozenset[Label]], output: Labels, lengths: dict[Label, int], search: Search
) -> Sequence[Sequence[int]]:
    """NumPy's path, whose steps may have any number of terms."""
    if (len(terms) <= 2 and search is None) or len(lengths) > len(LETTERS):
        return [range(len(terms))]
    letter = dict(zip(lengths, LETTERS, strict=False))
    *inputs, result = ("".join(letter[label] for label in each) for each in (*terms, output))
    arrays = [stand_in(tuple(lengths[label] for label in term)) for term in terms]
    name = search or ("optimal" if len(terms) <= _MOST_FOR_FULL_SEARCH else "greedy")
    # Its default limit on memory would leave it to one loop over many terms, which no product has.
    optimize: Any = ["einsum_path", *name] if isinstance(name, tuple) else (name, sys.maxsize)
    return np.einsum_path(f"{','.join(inputs)}->{result}", *arrays, optimize=optimize)[0][1:]


def _in_pairs(
    groups: Sequence[Sequence[int]], terms: list[frozenset[Label]], output: Labels
) -> list[Step]:
    steps = []
    ours = list(range(len(terms)))  # each term's number, in the order of the executed list
    numpys, terms = list(ours), list(terms)  # a group of one only moves its term to the end
    for group in groups:
        so_far, *others = members = [numpys[position] for position in group]
        for other in others:
            positions = ours.index(so_far), ours.index(other)
            ours = [number for number in ours if number not in (so_far, other)]
            kept = frozenset(output).union(*(terms[number] for number in ours))
            steps.append(Step(*positions, kept))
            terms.append((terms[so_far] | terms[other]) & kept)
            so_far = len(terms) - 1
            ours.append(so_far)
        numpys = [number for number in numpys if number not in members] + [so_far]
    return steps

"""Follows a path, on arrays that are all of one kind."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tcgemm._array.geometry import Shape
from tcgemm._einsum.operations import DType, Operations, operations_for
from tcgemm._einsum.pairing import Arrangement, Axes, Group, arrange, pair, split_into_groups
from tcgemm._einsum.path import Path
from tcgemm._einsum.subscripts import Label, Labels


class Term(NamedTuple):
    array: Any
    labels: Labels  # all different, and none of length one


def evaluate(
    operations: Operations,
    path: Path,
    operands: Sequence[Any],
    labels: Sequence[Labels],
    dtype: DType,
    out: Any,
) -> Any:
    """Every step gives `dtype`. `out` is None, or an ndarray or DeviceArray of that type and the
    result's shape. It is returned if the last product could write to it."""
    contraction = _Contraction(operations, path, dtype)
    terms = [
        contraction.summed(contraction.term_of(*operand), lone)
        for *operand, lone in zip(operands, labels, path.lone, strict=True)
    ]
    for first, second, kept in path.steps:
        pair_of_terms = terms[first], terms[second]
        terms = [term for i, term in enumerate(terms) if i != first and i != second]
        terms.append(contraction.product(*pair_of_terms, kept, None if terms else out))
    array, order = terms[0]
    if path.steps and array is out:
        return out
    if order != path.output or array is operands[0]:  # the caller's own array is never the result
        array = operations.permute(array, tuple(map(order.index, path.output)))
    return _reshaped(array, path.shape)


def _reshaped(x: Any, shape: tuple[int, ...]) -> Any:
    return x if x.shape == shape else x.reshape(shape)


def _arranged(operations: Operations, x: Any, arrangement: Arrangement) -> Any:
    copied_as, order, shape = arrangement
    if copied_as is not None:
        x = operations.copy(operations.permute(x, copied_as), operations.dtype(x))
    is_in_order = order == tuple(range(len(order)))
    return _reshaped(x if is_in_order else operations.permute(x, order), shape)


def _suits_a_loop(a: Shape, b: Shape, dtype: DType) -> bool:
    """Row-wise dot products, and thin or tiny integer ones, for which the CPU has no kernel.

    NumPy's loop would sum float16 in float16.
    """
    m, n = a[-2], b[-1]
    if dtype.kind in "biu":
        return m * n <= 64 or (min(m, n) <= 2 and dtype.itemsize > 1)
    return m == n == 1 and len(a) > 2 and dtype.itemsize > 2


class _Contraction(NamedTuple):
    operations: Operations
    path: Path
    dtype: DType

    def shape_of(self, labels: Labels) -> tuple[int, ...]:
        return tuple(map(self.path.lengths.__getitem__, labels))

    def axes_of(self, term: Term) -> Axes:
        return Axes(term.labels, self.shape_of(term.labels), self.operations.strides(term.array))

    def term_of(self, x: Any, labels: Labels) -> Term:
        if 1 in x.shape:
            labels = tuple(label for label, n in zip(labels, x.shape, strict=True) if n != 1)
            x = x.reshape(self.shape_of(labels))
        while len(set(labels)) < len(labels):
            first = next(axis for axis, label in enumerate(labels) if label in labels[axis + 1 :])
            second = labels.index(labels[first], first + 1)
            x = self.operations.diagonal(x, first, second)
            others = (label for axis, label in enumerate(labels) if axis not in (first, second))
            labels = *others, labels[first]
        return Term(x, labels)

    def summed(self, term: Term, lone: Labels) -> Term:
        if not lone:
            return term
        if self.operations.sum:
            array = self.operations.sum(term.array, tuple(map(term.labels.index, lone)), self.dtype)
            return Term(array, tuple(label for label in term.labels if label not in lone))
        # One group at a time needs no copy. Real ones leave a complex infinity's other part alone.
        axes = self.axes_of(term)
        group = max(split_into_groups(lone, [axes]), key=axes.length)
        ones = self.operations.ones(term.array, self.shape_of(group))
        kept = frozenset(term.labels).difference(group)
        partial = self.product(term, Term(ones, group), kept)
        return self.summed(partial, tuple(label for label in lone if label not in group))

    def product(self, first: Term, second: Term, kept: frozenset[Label], out: Any = None) -> Term:
        """Its array is `out` itself, if it could be written there."""
        operations, terms = self.operations, (first, second)
        if operations.multiply and kept.issuperset(first.labels):
            labels = (*first.labels, *(x for x in second.labels if x not in first.labels))
            groups = [(label,) for label in labels]
            a, b = (_arranged(operations, x.array, arrange(self.axes_of(x), groups)) for x in terms)
            return Term(operations.multiply(a, b, self.dtype), labels)

        pairing = pair(self.axes_of(first), self.axes_of(second), kept, self.path.output)
        a = _arranged(operations, first.array, pairing.first)
        b = _arranged(operations, second.array, pairing.second)
        a, b = (b, a) if pairing.swaps else (a, b)
        if operations.matmul_in_a_loop and _suits_a_loop(a.shape, b.shape, self.dtype):
            view, result = None, operations.matmul_in_a_loop(a, b, self.dtype)
        else:
            view = None if out is None else self.view_of_out(out, pairing.groups)
            result = operations.matmul(a, b, out=view, dtype=self.dtype)
        labels = sum(pairing.groups, ())
        return Term(_reshaped(result, self.shape_of(labels)) if view is None else out, labels)

    def view_of_out(self, out: Any, groups: Sequence[Group]) -> Any:
        """None if there is none."""
        out = out.reshape(self.shape_of(self.path.output))
        axes = Axes(self.path.output, out.shape, out.strides)
        if not all(map(axes.merges, groups)):
            return None
        return _arranged(operations_for(out), out, arrange(axes, groups))

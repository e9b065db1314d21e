"""A product pairs elements by position, so axes whose labels or names say otherwise are refused."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Place = str | int  # what an axis runs along: "M", "N", "K", or another axis, counted from the last


class _Axis(NamedTuple):
    name: Any  # as xarray has
    labels: Any  # one for each element, as pandas has


def _axes_of(x: Any) -> list[_Axis]:
    """Looked up on the type, since these libraries also make attributes of their data's names."""
    kind = type(x)
    for attribute in "dims", "dimensions", "names":
        if hasattr(kind, attribute) and type(names := getattr(x, attribute)) is tuple:
            indexes = x.indexes if hasattr(kind, "indexes") else {}
            return [_Axis(name, indexes.get(name)) for name in names]
    if hasattr(kind, "axes") and hasattr(x, "index"):
        return [_Axis(None, labels) for labels in x.axes]
    for attribute in "column_names", "columns":
        if hasattr(kind, attribute):
            return [_Axis(None, None), _Axis(None, getattr(x, attribute))]
    return []


def _places(name: str, a_rank: int, b_rank: int) -> list[Place]:
    if name == "bias" and b_rank > 2:  # which has a row for each expert
        return ["N", 0]
    matrix = {
        "a": ["K", "M"],
        "x": ["K", "M"],
        "b": ["N", "K"] if b_rank > 1 else ["K"],
        "weight": ["K", "N"],
        "gate": ["K", "N"],
        "queries": ["K", "M"],
        "points": ["K", "N"],
    }.get(name, ["N"] * (b_rank > 1) + ["M"] * (a_rank > 1))
    return [*matrix, *range(max(a_rank, b_rank))]


def check_labels(function: str, arrays: dict[str, Any], a_rank: int, b_rank: int) -> None:
    """`arrays` has a product's arguments by name. Any that is no operand lies along the result."""
    check_axes(function, {name: (x, _places(name, a_rank, b_rank)) for name, x in arrays.items()})


def check_axes(function: str, arrays: Mapping[str, tuple[Any, Sequence[Place]]]) -> None:
    """Each array has the places of its axes, from its last. Axes in one place must agree."""
    seen: dict[Place, list[tuple[str, _Axis]]] = {}
    for name, (x, places) in arrays.items():
        for place, axis in zip(places, _axes_of(x)[::-1], strict=False):
            for other_name, other in seen.setdefault(place, []):
                if conflict := _conflict(other, axis):
                    raise ValueError(
                        f"{function}: an axis of {other_name} meets one of {name}, but {conflict}; "
                        f"align them first, or pass numpy.asarray({name}) to go by position"
                    )
            seen[place].append((name, axis))


def check_labels_for_numpy(a: Any, b: Any) -> None:
    """A library aligns its own arrays, but takes another's by position."""
    if len({type(x).__module__.partition(".")[0] for x in (a, b)}) > 1:
        check_labels("matmul", {"a": a, "b": b}, len(_axes_of(a)), len(_axes_of(b)))


def _conflict(first: _Axis, second: _Axis) -> str | None:
    if first.name is not None and second.name is not None and first.name != second.name:
        return f"their names are {first.name!r} and {second.name!r}"
    x, y = first.labels, second.labels
    if x is None or y is None or (len(x) != len(y) and 1 in (len(x), len(y))):  # one is broadcast
        return None
    if x.equals(y) if hasattr(x, "equals") and hasattr(y, "equals") else list(x) == list(y):
        return None
    at = next((i for i, pair in enumerate(zip(x, y, strict=False)) if pair[0] != pair[1]), 0)
    shown = (reprlib.repr(list(labels[at : at + 7])) for labels in (x, y))
    return f"their labels from position {at} on are {' and '.join(shown)}"

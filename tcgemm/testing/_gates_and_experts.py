"""A gated layer's reference, from those of its two halves; and a mixture of experts as layers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tcgemm._array.quantized import Quantized
from tcgemm._formats import Array, format_of, is_integer, widened
from tcgemm._namespaces import dtype_of, namespace_of, to_host
from tcgemm.testing import _bound, _layer
from tcgemm.testing._arguments import together
from tcgemm.testing._causes import Epilogue, Finish
from tcgemm.testing._layer import Layer, import_array
from tcgemm.testing._product import picked_flat
from tcgemm.testing._verdict import Check

_FUNCTION = "assert_linear_close"


def checks(actual: Any, layer: Layer, out_dtype: Any) -> Iterator[tuple[str, Check]]:
    """Each with the start of its message. It raises by itself where spare rows are not zeros."""
    __tracebackhide__ = True
    if layer.offsets is None:
        yield "", _parse_and_prepare(actual, layer, out_dtype)
        return
    names = "x", "weight", "bias", "residual", "gate", "offsets"
    layer = layer._replace(**{name: import_array(name, getattr(layer, name)) for name in names})
    experts, actual = list(by_expert(_FUNCTION, layer)), import_array("actual", actual)
    if (given := tuple(actual.shape)) != (shape := (layer.x.shape[0], layer.weight.shape[1])):
        raise AssertionError(f"actual is {given}, but the product is {shape}")
    for expert, rows, own in experts:
        where = f"in expert {expert}'s rows, counted from row {rows.start}: "
        yield where, _parse_and_prepare(actual[rows], own, out_dtype)
    end = experts[-1][1].stop if experts else 0
    if (widened(actual[end:]) != 0).any():
        raise AssertionError(f"the rows from {end} on are past the last expert's, but are not 0")


def by_expert(function: str, layer: Layer) -> Iterator[tuple[int, slice, Layer]]:
    """Those that have rows. The layer's arrays are imported."""
    x, weight, bias, residual = layer[:4]
    shapes = [tuple(each.shape) for each in (x, weight, layer.offsets)]
    if list(map(len, shapes)) != [2, 3, 1] or shapes[2] != shapes[1][:1]:
        raise ValueError(
            f"{function}: x, weight and offsets are {shapes}, but they must be "
            "(rows, in_features), (experts, out_features, in_features) and (experts,)"
        )
    ends, dtype = to_host(layer.offsets).tolist(), dtype_of(layer.offsets)
    if ends and (dtype.kind == "b" or not is_integer(dtype)):
        raise TypeError(f"{function}: offsets is {dtype}, but it must be an integer type")
    if (bounds := [0, *ends, x.shape[0]]) != sorted(bounds):
        raise ValueError(f"{function}: offsets must not decrease, nor pass the rows of x")
    bias = _layer.without_leading_ones(bias)
    if bias is not None and tuple(bias.shape[:-1]) not in ((), shapes[2]):
        raise ValueError(
            f"{function}: bias is {tuple(layer.bias.shape)}, which does not broadcast to "
            f"{shapes[1][:2]}"
        )

    def of(stack: Any, expert: int, rank: int) -> Any:
        if isinstance(stack, Quantized):
            return stack._expert(expert)
        return stack if stack is None or stack.ndim < rank else stack[expert % stack.shape[0]]

    has_rows = residual is not None and residual.ndim == 2 and residual.shape[0] > 1
    for expert, rows in enumerate(map(slice, bounds, ends)):
        if rows.stop > rows.start:
            own = layer._replace(
                x=x[rows],
                weight=of(weight, expert, 3),
                bias=of(bias, expert, 2),
                residual=residual[rows] if has_rows else residual,
                gate=of(layer.gate, expert, 3),
                offsets=None,
            )
            yield expert, rows, own


def _parse_and_prepare(actual: Any, layer: Layer, out_dtype: Any) -> Check:
    parsed, imported = _layer.parse(layer, actual)
    if layer.gate is not None:
        gate = import_array("gate", layer.gate)
        if (shape := tuple(gate.shape)) != tuple(parsed.weight.shape):
            raise ValueError(f"{_FUNCTION}: gate is {shape}, but it must have the shape of weight")
        of_gate, _ = _layer.parse(layer._replace(weight=layer.gate), actual)
        parsed = parsed._replace(gate=of_gate.weight)
    return prepare(imported, parsed, out_dtype, is_fused=False)


@np.errstate(all="ignore")
def prepare(actual: Any, layer: Layer, out_dtype: Any = None, *, is_fused: bool) -> Check:
    """Each half may be rounded to the result's type. The gate's is held only to its worst case."""
    if layer.gate is None:
        return _layer.prepare(actual, layer, out_dtype, is_fused=is_fused)
    weights = _on_one_route([layer.weight, layer.gate])
    halves = (
        layer._replace(weight=weights[0], activation=None, residual=None),
        layer._replace(weight=weights[1], bias=None, residual=None),
    )
    check, of_gate = (_layer.prepare(actual, each, out_dtype, is_fused=is_fused) for each in halves)
    own, xp = check.expected, namespace_of(check.expected.value)
    addend = np.zeros(()) if layer.residual is None else layer.residual
    _, gate, gates_bound, residual = together([own.value, *of_gate.expected[:2], addend])
    residual, formats = widened(residual), [format_of(dtype) for dtype in check.types]
    gated = gate * own.value
    value = gated + residual

    def error_of_result(of_half: Any) -> Any:
        error = of_half * (abs(gate) + gates_bound) + abs(own.value) * gates_bound
        for format_ in formats:
            error = _bound.with_rounding(error, abs(gated), format_)
            if layer.residual is not None:
                error = _bound.with_rounding(error, abs(gated) + abs(residual), format_)
        return error

    bound = error_of_result(own.bound)
    is_in_range = abs(gated) + abs(residual) + bound <= min(each.largest for each in formats)
    is_nan = xp.isnan(own.value) | xp.isnan(gate) | xp.isnan(residual)
    expected = _bound.Expectation(
        xp.where(is_in_range | is_nan, value, 0),
        xp.where(is_in_range, bound, math.inf),
        ~is_in_range,
        None if own.rest is None else error_of_result(own.rest),
        own.usual,
        own.gain * (abs(gate) + gates_bound),
    )
    return check._replace(expected=expected, epilogue=_epilogue(check, gate, residual))


def _on_one_route(weights: list[Any]) -> list[Any]:
    """The core takes both by groups, or as huge, if either needs it. A zero of 0 says the first."""
    are_quantized = all(isinstance(w, Quantized) for w in weights)
    if not are_quantized or all(w._is_scaled_by_row for w in weights):
        return weights
    is_huge = any(w._is_huge for w in weights)
    zeros = (np.zeros((), np.int8) if w._is_scaled_by_row else w._zero for w in weights)
    return [
        Quantized._of(w._stored, w.shape, w._scale, zero, w.group_size, is_huge)
        for w, zero in zip(weights, zeros, strict=True)
    ]


def _epilogue(of_half: Check, gate: Any, residual: Any) -> Epilogue:
    def finish(positions: Array, half: Finish | None = None, *, ignored: str = "") -> Finish:
        first, shape = half or of_half.epilogue.right(positions), of_half.product.shape
        factor, addend = (picked_flat(x, shape, positions)[:, None] for x in (gate, residual))
        if ignored == "gate":
            return lambda sums: first(sums) + addend
        return lambda sums: first(sums) * factor + addend * (ignored != "residual")

    def faulty(positions: Array) -> dict[str, Finish]:
        no_bias = of_half.epilogue.faulty(positions)["bias is ignored"]
        return {
            "bias is ignored": finish(positions, no_bias),
            **{f"{x} is ignored": finish(positions, ignored=x) for x in ("gate", "residual")},
        }

    return Epilogue(finish, faulty)

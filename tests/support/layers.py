"""The reference for linear."""

import contextlib
import io
import math
import os
from unittest import mock

import ml_dtypes
import numpy as np

import tcgemm
from support.arrays import sample
from tcgemm.testing._layer import ACTIVATIONS, STEEPEST_SLOPE, rounded_operands

QUANTIZING = {"int8": "int8", "float8_e4m3fn": "fp8"}  # the precision for x in a weight's type


def _affine(x, weight, bias, eps, keywords):
    """Its value, and the worst error of that."""
    precision = keywords.get("precision")
    weight = weight if isinstance(weight, tcgemm.Quantized) else np.asarray(weight)
    rounded = rounded_operands(np.asarray(x), weight, precision, keywords.get("accumulate"))
    x, weight = (values.astype("f8") * scale for values, scale in rounded)
    k, terms = x.shape[-1], abs(x) @ abs(weight).T
    bound = (4 if precision == "int8" else k + 4) * eps * (terms + abs(bias))
    if precision == "fp8":  # see assert_product
        bound += (min(k, 128) + 8) * 2.0**-13 * terms
    return x @ weight.T + bias, bound


def _as_float64(addend):
    return np.asarray(0 if addend is None else addend).astype("f8")


def assert_layer(
    actual, x, weight, bias=None, *, activation=None, gate=None, residual=None, **keywords
):
    """Against float64 on the rounded operands, within the worst case for K."""
    actual, eps = np.asarray(actual), np.finfo(np.promote_types(weight.dtype, np.float32)).eps

    def activated(value, bound):
        if not activation:
            return value, bound
        value = ACTIVATIONS[activation](value)
        return value, STEEPEST_SLOPE * bound + 8 * eps * (1 + abs(value))

    value, bound = _affine(x, weight, _as_float64(bias), eps, keywords)
    if gate is None:
        value, bound = activated(value, bound)
    else:
        factor, its_bound = activated(*_affine(x, gate, 0, eps, keywords))
        bound = bound * (abs(factor) + its_bound) + abs(value) * (its_bound + eps * abs(factor))
        value = value * factor
    expected = value + _as_float64(residual)
    assert actual.shape == expected.shape

    result = ml_dtypes.finfo(actual.dtype.newbyteorder("="))
    bound += (eps + float(result.eps) / 2) * (abs(expected) + bound)
    wrong = ~(abs(actual.astype("f8") - expected) <= bound + float(result.smallest_subnormal))
    assert not wrong.any(), f"{wrong.sum()} of {wrong.size} are wrong: {np.argwhere(wrong)[0]}"


def one_expert(stack, expert):
    """Of an array or a Quantized, or None."""
    if not isinstance(stack, tcgemm.Quantized):
        return stack if stack is None else np.asarray(stack)[expert]
    scale, zero = (
        x if x is None else np.broadcast_to(x, (stack.shape[0], *x.shape[-2:]))[expert]
        for x in (stack.scale, stack.zero)
    )
    values = np.asarray(stack.values)[expert]
    return tcgemm.Quantized(values, scale, zero=zero, group_size=stack.group_size)


def assert_experts(actual, x, weight, bias=None, *, offsets, gate=None, residual=None, **keywords):
    actual, x, ends = np.asarray(actual), np.asarray(x), np.asarray(offsets).tolist()
    assert actual.shape == (len(x), weight.shape[1])
    residual = np.broadcast_to(_as_float64(residual), actual.shape)
    bias = np.broadcast_to(_as_float64(bias), weight.shape[:2])
    for expert, rows in enumerate(map(slice, [0, *ends], ends)):
        if rows.stop > rows.start:
            own = one_expert(weight, expert), bias[expert]
            others = {"gate": one_expert(gate, expert), "residual": residual[rows]}
            assert_layer(actual[rows], x[rows], *own, **others, **keywords)
    assert not actual[ends[-1] if ends else 0 :].astype("f8").any()


def make_weight(shape, dtype, seed=2):
    """Its sums are near 1. A type of a byte gives a Quantized, with a scale for each output."""
    weight = sample(shape, "f4", seed=seed) / np.float32(math.sqrt(max(shape[-1], 1)))
    if np.dtype(dtype).itemsize > 1:
        return weight.astype(dtype)
    return tcgemm.quantize(weight, dtype, axis=tuple(range(len(shape) - 1)))


def steps_of(call):
    """The plan that a product logs."""
    with (
        mock.patch.dict(os.environ, TCGEMM_DEBUG="1"),
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        call()
    assert "kernel" in log.getvalue()
    return log.getvalue()

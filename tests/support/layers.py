"""The reference for linear."""

import contextlib
import io
import math
import os
from unittest import mock

import ml_dtypes
import numpy as np

import tcgemm


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc, otypes="d")(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * _sigmoid(x),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
}
STEEPEST_SLOPE = 1.13  # GELU's
PRECISIONS = {"fp16": "float16", "bf16": "bfloat16"}
QUANTIZING = {"int8": "int8", "float8_e4m3fn": "fp8"}  # the precision for x in a weight's type


def quantized_by_rows(x, dtype):
    x = x.astype(np.float32)
    largest = abs(x).max(-1, keepdims=True, initial=0)
    scale = np.maximum(largest / (127 if dtype == np.int8 else 448), np.finfo(np.float32).tiny)
    values = x * (1 / scale)
    return (np.rint(values) if dtype == np.int8 else values).astype(dtype).astype("f8") * scale


def _rounded_to(dtype, x):
    """Where the type has less range than x's, a row's largest value is near 2**14 meanwhile."""
    if ml_dtypes.finfo(dtype).maxexp >= ml_dtypes.finfo(x.dtype.newbyteorder("=")).maxexp:
        return x.astype(dtype)
    x = x.astype("f8")
    shift = 15 - np.frexp(abs(x).max(-1, keepdims=True, initial=0))[1]
    return np.ldexp(np.ldexp(x, shift).astype(dtype).astype("f8"), -shift)


def _rounded_operands(x, weight, precision):
    if not isinstance(weight, tcgemm.Quantized):
        weight = np.asarray(weight)
        return _rounded_to(weight.dtype.newbyteorder("="), x), weight
    values = np.asarray(weight.values)
    if precision in PRECISIONS:
        x = x.astype(PRECISIONS[precision])
    elif precision:
        x = quantized_by_rows(x, values.dtype)
    elif x.itemsize > 2:
        x = _rounded_to(np.float16, x)
    return x, values.astype("f8") * np.asarray(weight.scale)


def assert_layer(actual, x, weight, bias=None, *, activation=None, residual=None, **keywords):
    """Against float64 on the rounded operands, within the worst case for K."""
    actual, precision = np.asarray(actual), keywords.get("precision")
    sum_type = getattr(weight, "values", weight).dtype
    x, weight = (each.astype("f8") for each in _rounded_operands(np.asarray(x), weight, precision))
    bias, residual = (np.asarray(0 if y is None else y).astype("f8") for y in (bias, residual))
    before = x @ weight.T + bias
    after = ACTIVATIONS[activation](before) if activation else before
    expected = after + residual
    assert actual.shape == expected.shape

    k, terms = x.shape[-1], abs(x) @ abs(weight).T
    eps = np.finfo(np.promote_types(sum_type, np.float32)).eps
    bound = (4 if precision == "int8" else k + 4) * eps * (terms + abs(bias))
    if precision == "fp8":  # see assert_product
        bound += (min(k, 128) + 8) * 2.0**-13 * terms
    if activation:
        bound = STEEPEST_SLOPE * bound + 8 * eps * (1 + abs(after))
    result = ml_dtypes.finfo(actual.dtype.newbyteorder("="))
    bound += (eps + float(result.eps) / 2) * (abs(expected) + bound)
    wrong = ~(abs(actual.astype("f8") - expected) <= bound + float(result.smallest_subnormal))
    assert not wrong.any(), f"{wrong.sum()} of {wrong.size} are wrong: {np.argwhere(wrong)[0]}"


def steps_of(call):
    """The plan that a product logs."""
    with (
        mock.patch.dict(os.environ, TCGEMM_DEBUG="1"),
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        call()
    assert "kernel" in log.getvalue()
    return log.getvalue()

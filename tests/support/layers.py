"""The reference for linear."""

import contextlib
import io
import os
from unittest import mock

import ml_dtypes
import numpy as np

import tcgemm
from tcgemm.testing._layer import ACTIVATIONS, STEEPEST_SLOPE, rounded_operands

QUANTIZING = {"int8": "int8", "float8_e4m3fn": "fp8"}  # the precision for x in a weight's type


def assert_layer(actual, x, weight, bias=None, *, activation=None, residual=None, **keywords):
    """Against float64 on the rounded operands, within the worst case for K."""
    actual, precision = np.asarray(actual), keywords.get("precision")
    sum_type = weight.dtype
    weight = weight if isinstance(weight, tcgemm.Quantized) else np.asarray(weight)
    rounded = rounded_operands(np.asarray(x), weight, precision, keywords.get("accumulate"))
    x, weight = (values.astype("f8") * scale for values, scale in rounded)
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

"""linear with int4, groups and zeros, on every back end."""

import pickle

import numpy as np
import pytest
from support.arrays import sample
from support.cases import skip_turings_tensor_cores
from support.layers import QUANTIZING
from support.quantized import (
    FLOAT8,
    LIMITS,
    exact_weight,
    exact_x,
    rounded_in_groups,
    spread,
    without_inputs,
    x_that_quantizes_exactly,
)
from support.reference import assert_same

import tcgemm

FORMATS = [
    ("int4", None, False),
    ("int4", 128, False),
    ("int4", 32, True),
    ("int4", 20, True),
    ("int8", None, False),
    ("int8", None, True),
    ("int8", (3, 64), True),
    (FLOAT8, None, False),
    (FLOAT8, (128, 128), False),
    (FLOAT8, 7, True),
]
each_format = pytest.mark.parametrize("form", FORMATS, ids=str)


def relative_error(actual, expected):
    difference = np.asarray(actual).astype("f8") - expected
    return np.linalg.norm(difference) / np.linalg.norm(expected)


@each_format
@pytest.mark.parametrize("x_type", ["float16", "bfloat16", "float32", "float64"])
def test_small_integers_give_the_exact_layer(backend, place, form, x_type):
    if x_type == "bfloat16" or np.max(form[1] or 32) % 32:
        skip_turings_tensor_cores(backend)
    weight, floats = exact_weight(37, 300, *form)
    for shape in (300,), (7, 300), (2, 19, 300):
        x, bias = exact_x(shape, x_type), exact_x(37, "f4")
        y = tcgemm.linear(place(x), place(weight), bias, activation="relu", out_dtype="f4")
        assert_same(y, np.maximum(x.astype("f4") @ floats.T + bias, 0))


@each_format
@pytest.mark.parametrize("m", [1, 30])
def test_a_long_k_and_few_outputs(general_backend, form, m):
    weight, floats = exact_weight(3, 9000, *form)
    x = exact_x((m, 9000), "f2")
    assert_same(tcgemm.linear(x, weight, out_dtype="f4"), x.astype("f4") @ floats.T)


@pytest.mark.parametrize(
    "kernel", [k.name for k in tcgemm.kernels() if k.available and "cpu_f32" in k.name]
)
@each_format
def test_every_cpu_kernel_with_any_number_of_rows(kernel, form):
    weight, floats = exact_weight(70, 4500, *form)
    for m in 1, 2, 3, 7, 24, 25:
        x = exact_x((m, 4500), "f2")
        assert_same(
            tcgemm.linear(x, weight, out_dtype="f4", backend=kernel), x.astype("f4") @ floats.T
        )


def test_every_float8_is_widened_exactly_on_the_cpu():
    values = np.diag(np.arange(256, dtype=np.uint8)).view(FLOAT8)
    y = tcgemm.linear(
        np.ones(256, "f2"), tcgemm.Quantized(values, 2), out_dtype="f4", backend="cpu"
    )
    np.testing.assert_array_equal(y, 2 * values.astype("f4").diagonal())


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("group_size", [None, 128, 48])
@pytest.mark.parametrize("x_type", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("m", [2, 40])
def test_outliers_a_million_times_the_rest_cost_no_accuracy(
    general_backend, dtype, group_size, x_type, m
):
    weight = tcgemm.quantize(sample((48, 520), "f4") / 50, dtype, group_size=group_size)
    values = np.array(weight.values)
    values[::2, 5] = 0  # so that half the outputs are made of the small values alone
    weight = tcgemm.Quantized(values, weight.scale, group_size=group_size)
    x = sample((m, 520), "f4") / 64
    x[:, 5] = 1e6 / 64
    x = x.astype(x_type)
    y, exact = tcgemm.linear(x, weight), x.astype("f8") @ weight.dequantize().T
    assert relative_error(y, exact) < 0.005
    assert relative_error(y[:, ::2], exact[:, ::2]) < 0.005


@pytest.mark.parametrize(
    ("dtype", "group_size"),
    [(FLOAT8, (128, 128)), (FLOAT8, 128), (FLOAT8, 1100), ("int8", 64), ("int8", (2, 50))],
    ids=str,
)
def test_a_precision_quantizes_x_by_the_weights_groups(backend, place, dtype, group_size):
    skip_turings_tensor_cores(backend)
    depth, precision = int(np.max(group_size)), QUANTIZING[dtype]
    weight, floats = without_inputs(*exact_weight(130, 1200, dtype, group_size), depth)
    x = x_that_quantizes_exactly((2, 3, 1200), dtype, depth)
    assert_same(tcgemm.linear(place(x), place(weight), precision=precision), x @ floats.T)

    x = sample((5, 1200), "f4")
    values, scale = rounded_in_groups(x, dtype, depth)
    expected = (values.astype("f8") * spread(scale, x.shape, depth)) @ floats.T
    assert relative_error(tcgemm.linear(place(x), weight, precision=precision), expected) < 1e-3


@each_format
@pytest.mark.parametrize("x_type", ["bfloat16", "float32", "float64"])
def test_a_huge_weight_and_a_tiny_x_give_the_exact_layer(backend, place, form, x_type):
    skip_turings_tensor_cores(backend)
    small, floats = exact_weight(37, 300, *form)
    weight = tcgemm.Quantized(
        small.values, small.scale * 2.0**112, zero=small.zero, group_size=small.group_size
    )
    x = exact_x((7, 300), "f4")
    tiny = (x * 2.0**-112).astype(x_type)
    for each in weight, pickle.loads(pickle.dumps(weight)):
        assert_same(tcgemm.linear(place(tiny), place(each), out_dtype="f4"), x @ floats.T)


@pytest.mark.parametrize(("dtype", "precision"), [("int4", None), *QUANTIZING.items()])
def test_quantize_takes_a_huge_weight(general_backend, place, dtype, precision):
    weight = tcgemm.quantize(place(np.full((3, 200), 1e35, "f4")), dtype)
    y = tcgemm.linear(np.full((2, 200), 1e-35, "f4"), weight, precision=precision)
    np.testing.assert_allclose(y, 200, 1e-5)


def test_a_huge_zero_overflows_nothing(general_backend):
    weight = tcgemm.Quantized(np.zeros((3, 64), "i1"), 1, zero=-(2.0**120))
    assert_same(tcgemm.linear(np.full(64, 2.0**-120, "f4"), weight), np.full(3, 64, "f4"))


def test_a_scale_for_each_input_or_each_value_and_a_fractional_zero(general_backend):
    values, x = exact_x((5, 40), "i1"), exact_x((3, 40), "f2")
    for shape in (1, 40), (40,), (5, 40), ():
        scale, zero = 2.0 ** exact_x(shape, "f4"), exact_x((5, 1), "f4") / 2
        y = tcgemm.linear(x, tcgemm.Quantized(values, scale, zero=zero), out_dtype="f8")
        assert_same(y, x.astype("f8") @ ((values - zero) * scale).T)


@pytest.mark.parametrize("m", [3, 40])
@pytest.mark.parametrize("group_size", [None, 32])
def test_no_layout_changes_a_bit(general_backend, place, m, group_size):
    weight, x = (
        tcgemm.quantize(sample((20, 96), "f4"), group_size=group_size),
        sample((m, 96), "f2"),
    )
    expected = np.asarray(tcgemm.linear(place(x), place(weight)))
    columns_first = tcgemm.Quantized(
        place(np.asfortranarray(weight.values)),
        place(np.asfortranarray(weight.scale.astype(">f8"))),
        group_size=group_size,
    )
    backwards = tcgemm.Quantized(
        place(weight.values[::-1].copy())[::-1], weight.scale, group_size=group_size
    )
    assert_same(tcgemm.linear(place(np.asfortranarray(x)), columns_first), expected)
    out = place(np.empty((m, 20), "f2", order="F"))
    assert_same(tcgemm.linear(place(x), backwards, out=out), expected)


def test_repeated_rows_keep_their_own_scales(general_backend, place):
    values, scale = np.broadcast_to(exact_x(64, "i1"), (6, 64)), 2.0 ** exact_x((6, 2), "f4")
    x = np.broadcast_to(exact_x(64, "f2", seed=5), (4, 64))
    y = tcgemm.linear(place(x), tcgemm.Quantized(values, scale, group_size=32), out_dtype="f4")
    assert_same(y, x.astype("f4") @ (values * scale.repeat(32, 1)).T)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 4, 64), (3, 0, 64), (3, 4, 0)])
@pytest.mark.parametrize("group_size", [None, 32])
def test_empty_layers(general_backend, place, m, n, k, group_size):
    weight = tcgemm.quantize(place(np.ones((n, k))), "int4", group_size=group_size)
    assert_same(tcgemm.linear(np.ones((m, k), "f4"), weight, np.ones(n)), np.ones((m, n), "f4"))


@pytest.mark.gpu
@pytest.mark.parametrize("form", [*FORMATS[1:4], FORMATS[6], FORMATS[8]], ids=str)
@pytest.mark.parametrize("backend_name", ["gpu", "simt"])
def test_chunks_hold_whole_groups(place, form, backend_name):
    weight, floats = exact_weight(10_000, 512, *form)
    x, options = exact_x((40, 512), "f2"), {"backend": backend_name, "memory_limit": 2_500_000}
    assert_same(
        tcgemm.linear(x, place(weight), out_dtype="f4", **options), x.astype("f4") @ floats.T
    )
    plan = tcgemm.explain(tcgemm.linear, x, weight, out_dtype="f4", **options)
    assert plan.tiles > 1
    assert plan.workspace <= options["memory_limit"]


@pytest.mark.gpu
@each_format
def test_no_copy_of_a_weight_is_kept(form):
    weight = tcgemm.to_device(exact_weight(64, 1001, *form)[0])
    x, used = exact_x((40, 1001), "f2"), tcgemm.memory_info().used
    for precision in {None, QUANTIZING.get(form[0])}:
        tcgemm.linear(x, weight, precision=precision)
    assert tcgemm.memory_info().used <= used


@pytest.mark.hopper
@each_format
def test_reproducible_has_the_emulators_bits(form):
    dtype, group_size, _ = form
    weight = tcgemm.quantize(sample((33, 300), "f4"), dtype, group_size=group_size)
    x = sample((9, 300), "f2")
    emulated = tcgemm.linear(x, weight, out_dtype="f4", backend="emulated")
    assert_same(tcgemm.linear(x, weight, out_dtype="f4", reproducible=True), emulated)


def test_errors():
    weight = tcgemm.quantize(np.ones((4, 40)), "int4", group_size=32)
    with pytest.raises(ValueError, match=r"x is \(3, 41\) and weight is \(4, 40\)"):
        tcgemm.linear(np.ones((3, 41)), weight)
    with pytest.raises(ValueError, match=r"weight is \(2, 4, 40\)"):
        tcgemm.linear(np.ones(40), tcgemm.quantize(np.ones((2, 4, 40)), "int4"))
    with pytest.raises(TypeError, match=r"precision='int8' needs a weight from quantize"):
        tcgemm.linear(np.ones(40), weight, precision="int8")

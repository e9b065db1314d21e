"""linear scales each row of x, where the weight's type has less range than x's."""

import ml_dtypes
import numpy as np
import pytest
from support.arrays import sample
from support.cases import BACKENDS, on_gpu
from support.layers import assert_layer
from support.processes import run_script
from support.reference import assert_same

import tcgemm

PAIRS = [
    *((dtype, "float16") for dtype in ("bfloat16", "float32", "float64")),
    *((dtype, "int8") for dtype in ("bfloat16", "float32", "float64")),
    *(("float64", weight) for weight in ("bfloat16", "float32")),
]
pairs = pytest.mark.parametrize(("dtype", "weight_type"), PAIRS)
everywhere = pytest.mark.parametrize("where", [*BACKENDS, "emulated"])


def identity(size, weight_type):
    eye = np.eye(size).astype(weight_type)
    return tcgemm.Quantized(eye, 1) if weight_type == "int8" else eye


@everywhere
@pytest.mark.parametrize("value", [1e5, 1e-8])
def test_a_float32_outside_float16s_range(where, place, value):
    y = tcgemm.linear(place(np.float32([[value]])), np.float16([[1]]), backend=where)
    assert np.asarray(y) == pytest.approx(value, rel=2**-11, abs=0)


@pytest.mark.sanitize
@pairs
@pytest.mark.parametrize("where", ["cpu", on_gpu("gpu")])
def test_a_value_keeps_its_digits_far_below_the_largest_of_its_row(where, dtype, weight_type):
    limits = ml_dtypes.finfo(dtype)
    exponents = np.linspace(limits.minexp + 29, limits.maxexp - 1, 101).astype(int)[:, None]
    fractions = np.random.default_rng(0).uniform(1, 1.99, (101, 29)) * [
        (-1) ** i for i in range(29)
    ]
    x = np.ldexp(fractions, exponents - np.arange(29)).astype(dtype)
    y = tcgemm.linear(x, identity(29, weight_type), backend=where)
    digits = {"bfloat16": 8, "float32": 24}.get(weight_type, 11)
    np.testing.assert_allclose(y.astype("f8"), x.astype("f8"), rtol=2.0**-digits)


@everywhere
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_ends_of_the_range(where, dtype):
    limits = np.finfo(dtype)
    x = np.array([[0], [limits.tiny / 2**23], [limits.tiny], [limits.max / 2]], dtype)
    y = tcgemm.linear(x, np.float16([[1]]), backend=where)
    np.testing.assert_allclose(y, x, rtol=2**-11)


@everywhere
@pytest.mark.parametrize("weight_type", ["int8", "float8_e4m3fn"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_quantized_weights_values_do_not_make_a_large_x_overflow(where, dtype, weight_type):
    x = np.array([[2.0**123] * 4, [3] * 4], dtype)
    y = tcgemm.linear(x, tcgemm.quantize(np.ones((1, 4)), weight_type), backend=where)
    np.testing.assert_allclose(y.astype("f8"), [[2.0**125], [12]], rtol=1e-6)


@everywhere
def test_infinities_and_nan_stay_in_their_rows(where):
    x = np.float32([[np.inf, -1e30], [np.nan, 1], [3, 4], [-np.inf, np.inf]])
    y = tcgemm.linear(x, np.float16([[1, 1], [-1, 2]]), backend=where)
    assert_same(y, np.float32([[np.inf, -np.inf], [np.nan] * 2, [7, 5], [np.nan, np.inf]]))


@pytest.mark.sanitize
@pairs
@pytest.mark.parametrize("k", [1, 9, 300, 4100])
def test_whole_layers_with_rows_of_every_size(general_backend, place, k, dtype, weight_type):
    x = (sample((2, 20, k), "f8") * np.geomspace(1e-30, 1e30, 20)[:, None]).astype(dtype)
    weight = sample((24, k), "f4", seed=1)
    weight = tcgemm.quantize(weight) if weight_type == "int8" else weight.astype(weight_type)
    bias, keywords = sample(24, "f4"), {"activation": "relu", "residual": sample((19, 1), "f4")}
    y = tcgemm.linear(place(x)[:, 1:, ::-1], weight, bias, **keywords)
    assert_layer(y, x[:, 1:, ::-1], weight, bias, **keywords)


@pytest.mark.hopper
@pytest.mark.parametrize(("dtype", "weight_type"), PAIRS[:-1])
def test_the_emulator_scales_as_hopper_does(dtype, weight_type):
    x = (sample((150, 333), "f8") * np.geomspace(1e-30, 1e30, 150)[:, None]).astype(dtype)
    weight = sample((200, 333), weight_type, seed=1)
    weight = tcgemm.Quantized(weight, 1) if weight_type == "int8" else weight
    on_hopper = tcgemm.linear(x, weight, backend="wgmma", reproducible=True)
    assert_same(on_hopper, tcgemm.linear(x, weight, backend="emulated"))


@pytest.mark.parametrize("shape", [(40_000, 4096), (5, 8000, 4096), (2, 2, 10_000, 4096)])
def test_the_cpu_takes_a_large_x_a_part_at_a_time(shape):
    run_script(f"""
        import resource
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        rows = np.arange(40_000, dtype="f4").reshape({shape[:-1]})[..., ::-1, None] % 2048 * 64
        x, weight = np.broadcast_to(rows, {shape}), np.ones((2, 4096), "f2")
        before, reports = peak(), []
        options = dict(backend="cpu", progress=lambda *report: reports.append(report))
        y = tcgemm.linear(x, weight, residual=rows, **options)
        assert np.allclose(y, 4097 * rows, 1e-6)
        assert peak() - before < x.nbytes / 4
        assert reports == sorted(reports)
    """)

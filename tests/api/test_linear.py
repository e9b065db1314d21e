"""linear, on every back end."""

import functools
import gc
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import in_layout, sample
from support.cases import LAYOUTS, on_gpu
from support.layers import QUANTIZING, assert_layer, make_weight, steps_of
from support.reference import assert_same

import tcgemm
from tcgemm.testing._layer import ACTIVATIONS

WEIGHT_TYPES = ["float16", "bfloat16", "int8", "float8_e4m3fn"]


def layer(m, n, k, weight_type="float16", dtype="float16"):
    """x, weight, bias and residual."""
    addends = sample(n, dtype, seed=3), sample((m, n), dtype, seed=4)
    return sample((m, k), dtype, seed=1), make_weight((n, k), weight_type), *addends


def check(x, weight, bias=None, **keywords):
    result = tcgemm.linear(x, weight, bias, **keywords)
    assert result.dtype == keywords.get("out_dtype", x.dtype)
    assert_layer(result, x, weight, bias, **keywords)
    return result


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
@pytest.mark.parametrize("weight_type", WEIGHT_TYPES)
def test_a_whole_layer(backend, place, weight_type, activation):
    x, weight, bias, residual = map(place, layer(70, 45, 130, weight_type))
    result = check(x, weight, bias, activation=activation, residual=residual)
    assert type(result) is type(x)
    if precision := QUANTIZING.get(weight_type):
        check(x, weight, bias, activation=activation, residual=residual, precision=precision)


@pytest.mark.sanitize
@pytest.mark.parametrize("weight_type", WEIGHT_TYPES)
def test_each_term_may_be_left_out(backend, weight_type):
    x, weight, bias, residual = layer(33, 72, 40, weight_type, "float32")
    check(x, weight)
    check(x, weight, bias)
    check(x, weight, residual=residual)
    check(x, weight, activation="gelu")


@pytest.mark.parametrize("weight_type", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_weight_sets_the_arithmetic_and_x_the_result(general_backend, dtype, weight_type):
    x, weight, bias, residual = layer(9, 20, 70, weight_type, dtype)
    check(x, weight, bias, activation="gelu", residual=residual)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16", "bfloat16", "float32", "float64"])
def test_addends_and_results_of_any_float_type(backend, place, dtype):
    x, weight, bias, residual = layer(9, 20, 70)
    check(x, weight, place(bias.astype(dtype)), residual=place(residual.astype(dtype)))
    check(x, weight, bias, activation="tanh", out_dtype=dtype)


def test_addends_join_before_the_one_rounding(backend):
    x, weight = np.float16([[2048, 1]]), np.float16([[1, 1]])
    assert tcgemm.linear(x, weight, np.float32([0.5]), residual=np.float32([0.5])) == 2050
    assert tcgemm.linear(64 * x[:, 1:], 2048 * weight[:, 1:], np.float32([-131071])) == 1


def activated(values, activation, dtype="float32"):
    """Passes them through a layer as its bias, which is not rounded."""
    zeros = np.zeros((len(values), 1), np.float16)
    return tcgemm.linear(np.zeros(1, dtype), zeros, values.astype(dtype), activation=activation)


def test_the_two_gelus_differ(backend):
    assert activated(np.array([-3]), "gelu") == pytest.approx(-0.00404969, abs=3e-8)
    assert activated(np.array([-3]), "gelu_tanh") == pytest.approx(-0.00363739, abs=3e-8)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_over_their_whole_range(backend, activation):
    sizes = np.concatenate([np.linspace(0, 4, 2001), np.geomspace(1e-30, 1e30, 2001)])
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    expected = ACTIVATIONS[activation](values.astype(np.float64))
    result = activated(values, activation)
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)
    near = abs(values) <= 4
    np.testing.assert_allclose(result[near], expected[near], rtol=6e-6)
    np.testing.assert_allclose(activated(values, activation, "f8"), expected, 1e-12, 1e-15)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_keep_nan_and_infinity(backend, activation):
    limit = 1 if activation in ("tanh", "sigmoid") else np.inf
    assert_same(activated(np.array([np.nan, np.inf]), activation), np.float32([np.nan, limit]))


@pytest.mark.parametrize("activation", [None, "relu", "sigmoid"])
@pytest.mark.parametrize("weight_type", ["int8", "float8_e4m3fn"])
def test_rows_are_quantized_each_by_itself(backend, weight_type, activation):
    x, weight, bias, _ = layer(8, 40, 300, weight_type, "float32")
    keywords = {"activation": activation, "precision": QUANTIZING[weight_type]}
    clean = tcgemm.linear(x, weight, bias, **keywords)
    x[0], x[1, 299], x[2, 0], x[3, 17] = 0, np.nan, np.inf, -np.inf
    x[4] *= 1e30
    x[5] *= 1e-42
    result = tcgemm.linear(x, weight, bias, **keywords)
    assert_same(result[0], activated(bias, activation))
    assert np.isnan(result[1:4]).all()
    assert_layer(result[4:6], x[4:6], weight, bias, **keywords)
    assert_same(result[6:], clean[6:])


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("k", [1, 15, 16, 17, 513, 16400, 33001])
def test_rows_of_any_length_are_quantized_exactly(general_backend, k, dtype):
    x = sample((3, k), dtype)
    x[1, -1], x[2, 0] = 9, -9
    weight = tcgemm.Quantized(sample((5, k), np.int8), np.float32(0.001))
    for precision in "int8", None:
        check(tcgemm.to_device(x), weight, out_dtype=np.float32, precision=precision)


@pytest.mark.parametrize("precision", [None, "fp16", "bf16"])
@pytest.mark.parametrize("weight_type", ["int8", "float8_e4m3fn"])
def test_weight_only_quantization_survives_outliers(backend, place, weight_type, precision):
    x, weight, bias, _ = layer(20, 40, 256, weight_type, "float32")
    x[:, 7] = 4096
    weight.values[:, 7] = 0
    expected = x @ weight.dequantize().T + bias
    result = check(place(x), place(weight), bias, precision=precision)
    assert abs(np.asarray(result) - expected).max() < 0.02
    if weight_type == "int8":
        assert abs(tcgemm.linear(x, weight, bias, precision="int8") - expected).max() > 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("outlier", [100, 1000])
def test_by_default_one_large_feature_leaves_the_others_alone(backend, outlier, dtype):
    x, weight, _, _ = layer(20, 40, 256, "int8", dtype)
    x[:, 7], weight.values[:, 7] = outlier, 0
    expected = x.astype("f8") @ weight.dequantize().T
    error = tcgemm.linear(x, weight, out_dtype="f4") - expected
    assert np.linalg.norm(error) < 3e-4 * np.linalg.norm(expected)


def test_one_scale_for_the_whole_weight(backend):
    x, weight, bias, _ = layer(20, 40, 50)
    check(x, tcgemm.quantize(weight, axis=None), bias)


def test_precision_and_accumulate(backend):
    x, weight, bias, _ = layer(20, 40, 50, "float32", "float32")
    halves = x.astype("f2"), weight.astype("f2"), bias
    expected = tcgemm.linear(*halves, activation="silu", out_dtype="f4")
    assert_same(tcgemm.linear(x, weight, bias, activation="silu", precision="fp16"), expected)
    rough = tcgemm.linear(*halves, activation="silu", out_dtype="f4", accumulate="fp16")
    assert 0 < abs(rough - expected).max() < 0.01


@pytest.mark.parametrize("weight_type", ["float16", "int8"])
@pytest.mark.parametrize(
    "shape", [(30,), (0, 30), (2, 3, 30), (2, 0, 3, 30), (2, 2, 1, 2, 2, 3, 30), (4, 0)]
)
def test_x_of_any_rank_and_empty_axes(backend, place, shape, weight_type):
    x = sample([2 * length for length in shape[:-1]] + [shape[-1]])
    x = place(x)[(np.s_[::2],) * (len(shape) - 1)]
    for n in (0, 1, 11):
        weight, residual = make_weight((n, shape[-1]), weight_type), sample((*shape[:-1], 1))
        check(x, weight, sample(n), activation="silu", residual=residual)


@pytest.mark.parametrize("weight_type", ["float16", "int8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_byte_orders_change_no_bit(backend, place, layout, weight_type):
    x, weight, bias, residual = layer(150, 200, 100, weight_type)
    expected = check(x, weight, bias, activation="gelu", residual=residual)
    if weight_type == "int8":
        scale = weight.scale.astype(">f4")
        weight = tcgemm.Quantized(in_layout(weight.values, layout[1]), scale)
    else:
        weight = in_layout(weight, layout[1]).astype(">f2")
    x, residual = in_layout(x, layout[0]).astype(">f2"), in_layout(residual, layout[1])
    bias, out = np.repeat(bias[::-1], 2)[::-2], in_layout(np.empty_like(expected), layout[0])
    x, weight, bias, residual, out = map(place, (x, weight, bias, residual, out))
    assert tcgemm.linear(x, weight, bias, activation="gelu", residual=residual, out=out) is out
    assert_same(out, expected)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize(
    ("dtype", "weight_type", "precision"),
    [
        ("float16", "float16", None),
        ("float32", "float16", None),  # scales for the rows
        ("float16", "int8", None),  # for the columns
        ("float16", "int8", "int8"),  # for both
    ],
)
def test_a_column_major_out_with_every_epilogue(
    backend, place, dtype, weight_type, precision, batch
):
    """The product is transposed, so what lay along the rows then lies along the columns."""
    for m, n in (72, 40), (33, 33):  # where they are equal, a mix-up is not out of bounds
        _, weight, bias, _ = layer(m, n, 50, weight_type, dtype)
        x, residual = sample((*batch, m, 50), dtype), sample((*batch, m, n), dtype, seed=4)
        x *= 2.0 ** (np.arange(m)[:, None] % 5)
        x, weight, bias = map(place, (x, weight, bias))
        residuals = None, place(residual), place(in_layout(residual, "F"))
        for each in itertools.product((None, bias), (None, "silu"), residuals):
            keywords = dict(zip(("bias", "activation", "residual"), each, strict=True))
            out = place(in_layout(np.full(residual.shape, np.nan, dtype), "F"))
            check(x, weight, **keywords, precision=precision, out=out)


@pytest.mark.parametrize("weight_type", ["float16", "int8"])
def test_rows_of_x_that_are_the_same_memory(backend, place, weight_type):
    x, weight, bias, residual = layer(40, 30, 20, weight_type)
    keywords = {"activation": "gelu_tanh", "residual": residual}
    for repeated in (np.broadcast_to(x[:1], x.shape), np.broadcast_to(x[:, :1], x.shape)):
        expected = check(repeated.copy(), weight, bias, **keywords)
        assert_same(tcgemm.linear(place(repeated), weight, bias, **keywords), expected)


@pytest.mark.parametrize("weight_type", ["float16", "int8"])
def test_out_may_be_x_the_residual_or_hold_the_bias(backend, place, weight_type):
    x, weight, _, _ = layer(150, 136, 136, weight_type)
    for make in (
        lambda out: {"x": out, "residual": out},
        lambda out: {"x": x, "residual": out},
        lambda out: {"x": x, "bias": out[3]},
    ):
        expected = tcgemm.linear(weight=weight, activation="relu", **make(x))
        out = place(x.copy())
        tcgemm.linear(weight=weight, activation="relu", out=out, **make(out))
        assert_same(out, expected)


@settings(max_examples=60)
@given(st.data())
@pytest.mark.parametrize("where", ["cpu", on_gpu("gpu")])
def test_any_layer_under_any_limit(where, data):
    m, n, k = (data.draw(st.sampled_from([1, 7, 65, 300])) for _ in "mnk")
    weight_type, dtype = (
        data.draw(st.sampled_from(each)) for each in (WEIGHT_TYPES, ["float16", "float32"])
    )
    places = st.sampled_from([lambda x: x, tcgemm.to_device])
    x, weight, bias, residual = (
        data.draw(places)(each) for each in layer(m, n, k, weight_type, dtype)
    )
    keywords = {
        "activation": data.draw(st.sampled_from([None, "relu", "silu"])),
        "residual": residual if data.draw(st.booleans()) else None,
        "precision": data.draw(st.sampled_from([None, "bf16", QUANTIZING.get(weight_type)])),
    }
    with tcgemm.options(backend=where, memory_limit=data.draw(st.sampled_from([None, 200_000]))):
        check(x, weight, bias, **keywords)


@pytest.mark.gpu
@pytest.mark.parametrize("weight_type", ["float16", "int8"])
@pytest.mark.parametrize(("m", "n"), [(1537, 600), (600, 1537)])
def test_chunks_change_no_bit(m, n, weight_type):
    *arrays, residual = layer(m, n, 35, weight_type, "float32")
    keywords = {"activation": "silu", "residual": residual, "backend": "gpu"}
    expected = check(*map(tcgemm.to_device, arrays), **keywords).numpy()
    for limit in (None, 1 << 20):
        assert_same(tcgemm.linear(*arrays, **keywords, memory_limit=limit), expected)


@pytest.mark.gpu
def test_a_cut_k_is_activated_once():
    x, weight, bias, residual = layer(70, 50, 9001)
    with tcgemm.options(backend="gpu", memory_limit=400 << 10):
        check(x, weight, bias, activation="tanh", residual=residual)


@pytest.mark.gpu
@pytest.mark.parametrize("weight_type", [*WEIGHT_TYPES, "float32", "float64"])
def test_a_layer_on_the_device_is_one_kernel(weight_type):
    if weight_type == "float8_e4m3fn" and tcgemm.info().gpus[0].architecture != 90:
        pytest.skip("only Hopper's kernels multiply float8, so others widen the weight")
    # No copy of a quantized weight is kept, so its rows must be multiples of 16 bytes.
    k = 128 if weight_type in QUANTIZING else 72
    x, weight, bias, residual = map(tcgemm.to_device, layer(200, 264, k, weight_type))
    keywords = {"activation": "gelu", "residual": residual, "backend": "gpu"}
    keywords["precision"] = QUANTIZING.get(weight_type)
    if weight_type == "float64":
        bias, keywords["residual"], keywords["out_dtype"] = bias.astype("f8"), None, "f8"
    check(x, weight, bias, **keywords)
    plan = steps_of(lambda: tcgemm.linear(x, weight, bias, **keywords))
    assert "finishing pass" not in plan
    assert not any(f"pack {name}" in plan for name in ("weight", "bias", "scale", "residual"))


@pytest.mark.gpu
def test_a_packed_weight_is_kept_until_it_changes():
    x, on_host, bias, _ = layer(40, 500, 301)  # its rows are not aligned
    gc.collect()
    before = tcgemm.memory_info().used
    weight = tcgemm.to_device(on_host)
    with tcgemm.options(backend="gpu"):
        assert_same(check(x, weight, bias), tcgemm.linear(x, on_host, bias))
        assert "weight" not in steps_of(lambda: tcgemm.linear(x, weight, bias))
        used = tcgemm.memory_info().used
        tcgemm.linear(x, weight, bias)
        assert tcgemm.memory_info().used == used > before + 2 * weight.nbytes

        weight.T[:, 3] = on_host[3] = 1
        assert_same(tcgemm.linear(x, weight, bias), tcgemm.linear(x, on_host, bias))
        ones = np.ones((301, 1), on_host.dtype)
        tcgemm.matmul(ones[:9], 2 * ones.T, out=weight[:9])
        on_host[:9] = 2
        assert_same(tcgemm.linear(x, weight, bias), tcgemm.linear(x, on_host, bias))
    weight = None
    assert tcgemm.memory_info().used == before


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [None, "int8"])
def test_a_quantized_weight_gets_no_second_copy(precision):
    x, on_host, bias, _ = layer(40, 500, 301, "int8")  # its rows are not aligned
    weight = tcgemm.to_device(on_host)
    gc.collect()
    before = tcgemm.memory_info().used
    with tcgemm.options(backend="gpu"):
        for _ in range(2):
            check(x, weight, bias, precision=precision)
    assert tcgemm.memory_info().used == before


@pytest.mark.gpu
def test_a_weight_that_was_packed_while_it_was_written_is_packed_again():
    x, weight = (tcgemm.to_device(np.full((n, 333), n == 1, np.float16)) for n in (1, 600))
    a, b = np.ones((600, 3000), np.float16), np.ones((3000, 333), np.float16)
    # Once for each step, or on a slow machine the layers would queue up faster than they run.
    use_weight = functools.cache(lambda done, total: tcgemm.linear(x, weight))
    with tcgemm.options(backend="gpu"):
        tcgemm.linear(x, weight)
        tcgemm.gemm(a, b, out=weight, memory_limit=1 << 20, progress=use_weight)
        assert (tcgemm.linear(x, weight, out_dtype="f4").numpy() == 333 * 3000).all()


@pytest.mark.gpu
def test_packed_copies_are_bounded_and_can_be_released():
    keys, query = (tcgemm.to_device(sample((n, 65))) for n in (300, 1))
    gc.collect()
    before = tcgemm.memory_info().used
    with tcgemm.options(backend="wmma"):  # which cannot read these in place
        for count in range(1, 301, 3):
            tcgemm.linear(query, keys[:count])
    assert 0 < tcgemm.memory_info().used - before < 20 * keys.nbytes
    tcgemm.empty_cache()
    assert tcgemm.memory_info().used <= before


def test_a_huge_x_overflows_only_if_it_must(backend):
    weight = tcgemm.quantize(np.full((1, 40), 1e-3))
    for precision in None, "int8":
        result = tcgemm.linear(np.full(40, 1e35, np.float32), weight, precision=precision)
        assert result == pytest.approx(4e33, 5e-4)
    assert tcgemm.linear(np.full(40, 1e300), weight) == pytest.approx(4e298, 5e-4)
    with pytest.warns(RuntimeWarning, match="linear: overflow"):
        assert np.isnan(tcgemm.linear(np.full(40, 1e300), weight, precision="int8"))


def test_rounding_x_to_a_named_precision_warns_of_overflow(backend):
    with pytest.warns(RuntimeWarning, match="linear: overflow"):
        result = tcgemm.linear(np.float32([[1e5]]), np.float16([[1]]), precision="fp16")
    assert result == np.inf


X, W = np.ones((2, 3), np.float16), np.ones((4, 3), np.float16)


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (TypeError, "x is int8.*gemm.*quantize", {"x": X.astype("i1")}),
        (TypeError, "x is float8_e4m3fn.*gemm.*quantize", {"x": X.astype("float8_e4m3fn")}),
        (TypeError, "weight is int8.*gemm.*quantize", {"weight": W.astype("i1")}),
        (TypeError, "weight is float8_e5m2", {"weight": W.astype("float8_e5m2")}),
        (TypeError, "x is a masked array", {"x": np.ma.array(X, mask=True)}),
        (TypeError, "bias", {"bias": np.ones(4, complex)}),
        (TypeError, "must be a float", {"out": None, "out_dtype": np.int32}),
        (TypeError, "out is float16, but out_dtype is float32", {"out_dtype": np.float32}),
        (TypeError, "precision='int8' needs a weight from quantize", {"precision": "int8"}),
        (
            TypeError,
            "'fp8' needs.*float8_e4m3fn",
            {"precision": "fp8", "weight": tcgemm.quantize(W)},
        ),
        (TypeError, "alpha", {"alpha": 2}),
        (ValueError, r"did you mean weight\.T", {"weight": W.T}),
        (ValueError, r"weight is \(3,\), but it must be \(out_features", {"weight": W[0]}),
        (ValueError, "last axes must match", {"x": np.float16(1)}),
        (ValueError, r"bias is \(3,\), but it must be \(4,\)", {"bias": X[0]}),
        (ValueError, r"bias is \(4, 1\)", {"bias": W[:, :1]}),
        (ValueError, r"residual is \(2, 3\).*\(2, 4\)", {"residual": X}),
        (ValueError, "activation is 'swish'.*'silu'", {"activation": "swish"}),
        (ValueError, r"out is \(2, 4\)", {"x": X[:1]}),
    ],
)
def test_a_refused_call_names_its_cause_and_writes_nothing(error, message, changes):
    out = np.zeros((2, 4), np.float16)
    with pytest.raises(error, match=message):
        tcgemm.linear(**{"x": X, "weight": W, "out": out, **changes})
    assert not out.any()


@pytest.mark.parametrize("memory_limit", [None, 200_000])
@pytest.mark.parametrize("shape", ["tall", "deep", "symmetric", "batched"])
def test_the_preactivation_follows_the_result_through_every_plan(backend, shape, memory_limit):
    random = np.random.default_rng(0)
    m, n, k = {"deep": (20, 24, 9000), "symmetric": (300, 300, 40)}.get(shape, (500, 136, 40))
    x, weight = (random.integers(-2, 3, (rows, k)).astype("f2") for rows in (m, n))
    weight = x if shape == "symmetric" else weight
    x = x.reshape(5, -1, k).swapaxes(0, 1) if shape == "batched" else x
    keywords = {"activation": "relu", "out_dtype": "f4", "memory_limit": memory_limit}
    result, kept = tcgemm.linear(x, weight, _preactivation=True, **keywords)
    assert_same(kept, x.astype("f4") @ weight.T.astype("f4"))
    assert_same(result, np.maximum(kept, 0))

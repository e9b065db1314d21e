"""linear(offsets=), on every back end."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import in_layout, sample
from support.cases import BACKENDS, LAYOUTS, skip_turings_tensor_cores
from support.layers import QUANTIZING, assert_experts, make_weight, one_expert
from support.reference import assert_same

import tcgemm

COUNTS = [0, 1, 131, 0, 0, 64, 7, 0]


def mixture(counts=COUNTS, n=48, k=72, weight_type="float16", dtype="float16", spare=3):
    """The arguments of linear."""
    m, shape = sum(counts) + spare, (len(counts), n, k)
    return {
        "x": sample((m, k), dtype, seed=1),
        "weight": make_weight(shape, weight_type),
        "bias": sample(shape[:2], dtype, seed=3),
        "gate": make_weight(shape, weight_type, seed=5),
        "residual": sample((m, n), dtype, seed=4),
        "offsets": np.cumsum(counts, dtype=np.int64),
    }


def only(arguments, *names):
    return {name: arguments[name] for name in ("x", "weight", "offsets", *names)}


def check(arguments, **keywords):
    result = tcgemm.linear(**arguments | keywords)
    assert_experts(result, **arguments | keywords)
    return result


@pytest.mark.parametrize("weight_type", ["float16", "bfloat16", "int8", "float8_e4m3fn"])
def test_a_whole_mixture(backend, place, weight_type):
    if weight_type == "bfloat16":
        skip_turings_tensor_cores(backend)
    arguments = {name: place(x) for name, x in mixture(weight_type=weight_type).items()}
    assert type(check(only(arguments))) is type(arguments["x"])
    check(only(arguments, "residual"))
    check(only(arguments, "bias"), activation="gelu")
    check(only(arguments, "gate"), activation="silu")
    check(arguments, activation="silu", precision=QUANTIZING.get(weight_type))


@pytest.mark.parametrize("weight_type", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_every_pair_of_types(general_backend, dtype, weight_type):
    arguments = mixture(weight_type=weight_type, dtype=dtype)
    check(arguments, activation="tanh")
    check(only(arguments, "bias"))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "bfloat16", "float32", "float64"])
def test_results_of_any_float_type(backend, dtype):
    out = np.ones((sum(COUNTS) + 3, 48), dtype)
    check(only(mixture(), "bias"), out=out)


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=25)
@given(
    counts=st.lists(st.sampled_from([0, 0, 1, 2, 15, 17, 63, 64, 65, 128, 129, 300]), max_size=40),
    n=st.sampled_from([1, 7, 64, 136]),
    k=st.sampled_from([0, 1, 9, 64]),
    spare=st.sampled_from([0, 1, 130]),
    names=st.sets(st.sampled_from(["bias", "gate", "residual"])),
)
def test_groups_of_any_size(backend, counts, n, k, spare, names):
    check(only(mixture(counts, n, k, spare=spare), *names), backend=backend)


def test_rows_past_the_last_are_zeros_whatever_they_hold(backend, place):
    arguments = mixture([2, 1], spare=200)
    arguments["x"][3:] = arguments["residual"][3:] = np.nan
    out = place(np.full((203, 48), np.nan, "f2"))
    check(arguments, activation="sigmoid", out=out)


def test_a_nan_stays_with_its_row_or_its_expert(backend):
    arguments = only(mixture([5, 5, 0, 5], spare=0))
    arguments["x"][4] = arguments["weight"][2] = arguments["weight"][3] = np.nan
    has_nan = np.isnan(tcgemm.linear(**arguments)).any(1)
    assert np.flatnonzero(has_nan).tolist() == [4, *range(10, 15)]


@pytest.mark.parametrize("layouts", LAYOUTS)
def test_every_layout(backend, place, layouts):
    arguments = mixture()
    for name, order in zip(("x", "weight"), layouts, strict=True):
        arguments[name] = place(in_layout(arguments[name], order))
    check(arguments)
    check(only(arguments, "bias"), out=place(np.empty((48, sum(COUNTS) + 3), "f2")).T)


def test_experts_that_lie_apart_or_backwards(backend, place):
    arguments = mixture()
    both = place(np.stack([arguments["weight"], arguments["gate"]], 2))
    check(arguments, weight=both[:, :, 0], gate=both[::-1, :, 1], bias=arguments["bias"][::-1])


@pytest.mark.parametrize("weight_type", ["float16", "int8"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_one_token_for_several_experts(backend, place, weight_type, dtype):
    arguments = mixture([1, 0, 1, 1], weight_type=weight_type, dtype=dtype, spare=0)
    check(arguments, x=place(np.broadcast_to(arguments["x"][0], (3, 72))))


@pytest.mark.parametrize("weight_type", ["float16", "int8"])
@pytest.mark.parametrize(("rows", "n"), [(900, 8), (2, 1500), (400, 400)])
def test_lines_that_are_all_one_in_chunks(backend, place, weight_type, rows, n):
    arguments = mixture([rows, 0, rows], n, 40, weight_type) | {"memory_limit": 1 << 19}
    for name in ("x", "weight", "gate")[: 3 if weight_type == "float16" else 1]:
        whole = arguments[name]
        check(arguments, **{name: place(np.broadcast_to(whole[..., :1, :], whole.shape))})


def test_what_all_experts_share(backend, place):
    arguments = mixture()
    shared = np.broadcast_to(arguments["weight"][0], arguments["weight"].shape)
    check(arguments, weight=place(shared), bias=arguments["bias"][0])
    check(only(arguments), bias=arguments["bias"][:, :1], residual=arguments["bias"][0])


def test_the_residual_may_be_the_result(backend, place):
    arguments = only(mixture(n=200), "residual")
    out = place(arguments["residual"].copy())
    tcgemm.linear(**arguments | {"residual": out}, out=out)
    assert_experts(out, **arguments)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", ">i4", "u8"])
def test_offsets_of_any_integer_type_and_stride(backend, place, dtype):
    arguments = only(mixture())
    expected = tcgemm.linear(**arguments)
    offsets = place(arguments.pop("offsets").repeat(2)[::-1].astype(dtype))[::-2]
    assert_same(tcgemm.linear(**arguments, offsets=offsets), expected)
    assert_same(tcgemm.linear(**arguments, offsets=np.asarray(offsets).tolist()), expected)


@pytest.mark.parametrize("counts", [[2, 0, 1, 3], [70, 0, 140]], ids=str)
@pytest.mark.parametrize(
    ("dtype", "layout", "precision"),
    [
        ("int4", {"group_size": 128}, None),
        ("int4", {"group_size": 48}, None),
        ("int4", {"axis": (0, 1)}, None),
        ("int8", {"axis": 0}, None),
        ("int8", {"group_size": 32}, "int8"),
        ("float8_e4m3fn", {"group_size": (128, 128)}, "fp8"),
    ],
    ids=str,
)
def test_quantized_experts(backend, place, dtype, layout, precision, counts):
    if precision or layout.get("group_size") == 48:
        skip_turings_tensor_cores(backend)
    arguments = mixture(counts, 160, 256, "float32", spare=0)
    weight, gate = (tcgemm.quantize(arguments[w], dtype, **layout) for w in ("weight", "gate"))
    x, bias, ends = arguments["x"], arguments["bias"], arguments["offsets"].tolist()
    keywords = {"activation": "silu", "precision": precision, "out_dtype": "f4"}
    for gates in None, gate:
        result = tcgemm.linear(
            x, place(weight), bias, gate=gates and place(gates), offsets=ends, **keywords
        )
        expected = [
            tcgemm.linear(
                x[rows], one_expert(weight, e), bias[e], gate=one_expert(gates, e), **keywords
            )
            for e, rows in enumerate(map(slice, [0, *ends], ends))
        ]
        np.testing.assert_allclose(result, np.concatenate(expected), rtol=5e-3, atol=5e-3)


def test_each_expert_has_its_own_zeros(backend):
    x, values = sample((9, 64), "i1") % 4, sample((3, 24, 64), "i1", seed=1) % 8
    weight = tcgemm.Quantized(values, np.float32(0.5), zero=np.int8([1, 2, 3])[:, None, None])
    result = tcgemm.linear(x.astype("f2"), weight, offsets=[3, 6, 9], out_dtype="f4")
    assert_same(result, (x.reshape(3, 3, 64) @ weight.dequantize().mT).reshape(9, 24))


def test_a_long_k(backend):
    check(mixture([2, 0, 3], 16, 40_000), activation="gelu")


def test_many_experts(backend):
    counts = np.random.default_rng(0).poisson(0.1, 3000).tolist()
    check(only(mixture(counts, 8, 16), "bias"))


def test_a_float16_sum(backend):
    x, weight = sample((9, 32), "i1") % 3, sample((3, 8, 32), "i1", seed=1) % 3
    result = tcgemm.linear(
        x.astype("f2"), weight.astype("f2"), offsets=[3, 6, 9], accumulate="fp16"
    )
    assert_same(result, (x.reshape(3, 3, 32) @ weight.astype("f2").mT).reshape(9, 8))


@pytest.mark.hopper
@pytest.mark.parametrize("names", [("bias",), ("gate", "residual")], ids=str)
def test_reproducible_experts_have_the_emulators_bits(names):
    arguments = only(mixture(k=300), *names) | {"reproducible": True, "out_dtype": "f4"}
    assert_same(tcgemm.linear(**arguments), tcgemm.linear(**arguments, backend="emulated"))


@pytest.mark.gpu
@pytest.mark.parametrize("weight_type", ["float16", "float32", "int8"])
@pytest.mark.parametrize("names", [("bias",), ("gate", "residual")], ids=str)
def test_in_chunks(weight_type, names):
    arguments = only(mixture([0, 300, 1, 0, 250], 300, 32, weight_type, spare=200), *names)
    options = {"backend": "gpu", "memory_limit": 300_000}
    assert tcgemm.explain(tcgemm.linear, **arguments, **options).tiles > 2
    check(arguments, **options)


@pytest.mark.gpu
def test_packed_experts_are_not_taken_for_each_other():
    arguments = only(mixture([3, 4, 5, 6], k=37))
    stack = tcgemm.to_device(arguments["weight"])
    for experts in slice(2), slice(4), slice(0, 4, 2):
        own = {"weight": stack[experts], "offsets": arguments["offsets"][experts]}
        check(arguments | own, backend="wmma")


@pytest.mark.gpu
@pytest.mark.sanitize
@pytest.mark.parametrize("weight_type", ["float16", "int8"])
@pytest.mark.parametrize(
    "offsets", [[90, 20, 150], [-5, 2**40, 7], [2**62, -(2**63), 2**63 - 1], [300] * 3], ids=str
)
def test_bad_offsets_on_the_device_touch_nothing_outside(backend, weight_type, offsets):
    arguments = mixture([50, 50, 50], weight_type=weight_type, spare=0)
    arguments["offsets"] = tcgemm.to_device(np.array(offsets))
    for names in (), ("gate", "bias"), ("residual",):
        frame = tcgemm.to_device(np.full((1000, 48), np.inf, "f2"))
        tcgemm.linear(**only(arguments, *names), out=frame[400:550])
        written = np.flatnonzero(np.isfinite(frame.numpy()).any(1))
        assert set(written) <= set(range(400, 550))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offsets": [4, 3, 9]}, ValueError, r"offsets\[1\] is 3, which is less than 4"),
        ({"offsets": [-1, 3, 9]}, ValueError, r"offsets\[0\] is -1, which is less than 0"),
        ({"offsets": [4, 5, 10]}, ValueError, r"offsets\[2\] is 10, but x has only 9 rows"),
        ({"offsets": np.uint64([0, 1, 2**63])}, ValueError, "but x has only 9 rows"),
        ({"offsets": [0, 3, 6, 9]}, ValueError, r"offsets is \(4,\), but it must be \(3,\)"),
        ({"offsets": [[3, 6, 9]]}, ValueError, r"offsets is \(1, 3\)"),
        ({"offsets": [3.0, 6.0, 9.0]}, TypeError, "offsets is float64"),
        ({"offsets": [True] * 3}, TypeError, "offsets is bool"),
        ({"offsets": None}, ValueError, "a stack of experts needs offsets"),
        ({"weight": sample((48, 72))}, ValueError, r"must be \(experts, out_features, in_f"),
        ({"weight": sample((3, 72, 48))}, ValueError, "did you mean weight.mT"),
        ({"x": sample((1, 9, 72))}, ValueError, r"must be \(rows, in_features\)"),
        ({"bias": sample((9, 48))}, ValueError, r"bias is \(9, 48\), but it must be \(3, 48\)"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(change, error, message):
    out = np.ones((9, 48), "f2")
    with pytest.raises(error, match=message):
        tcgemm.linear(**only(mixture([3, 3, 3], spare=0)) | change, out=out)
    assert (out == 1).all()

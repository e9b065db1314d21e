"""The check that tune makes of each candidate: no false alarm, and no missed fault."""

import itertools

import numpy as np
import pytest
from support.arrays import sample
from support.cases import ALL_TYPES
from support.layers import QUANTIZING, make_weight
from support.quantized import FLOAT8

import tcgemm
from tcgemm._products import find_call
from tcgemm._tune.check import sampled_checks

FLOATS = ["float16", "bfloat16", "float32", "float64"]


def check(function, out, **arguments):
    product, *_ = find_call("tune", function, (), {})
    arguments |= product.for_device(arguments | {"out": out}, None)
    names = *product.operands, *product.addends, *product.others
    arrays = (name for name in names if name in arguments)
    placed = {name: tcgemm.to_device(arguments[name]) for name in arrays}
    for each in sampled_checks(product, arguments | placed | {"out": tcgemm.to_device(out)}):
        each()


def layer(x_type, weight_type, k=300):
    weight = sample((30, k), "f8", seed=2) / k**0.5
    is_quantized = weight_type in QUANTIZING
    return {
        "x": sample((2, 27, k), x_type, seed=1),
        "weight": tcgemm.quantize(weight, weight_type)
        if is_quantized
        else weight.astype(weight_type),
        "bias": sample(30, "f8", seed=3),
        "residual": sample((27, 30), x_type, seed=4),
        "activation": "gelu",
    }


@pytest.mark.parametrize("weight_type", [*FLOATS, *QUANTIZING])
@pytest.mark.parametrize("x_type", FLOATS)
def test_a_right_layer_passes_with_every_precision(general_backend, x_type, weight_type):
    arguments = layer(x_type, weight_type)
    for precision in dict.fromkeys(
        ["fp16", "bf16", "tf32", "fp16x3", QUANTIZING.get(weight_type), None]
    ):
        out = tcgemm.linear(**arguments, precision=precision, out_dtype="f8")
        check(tcgemm.linear, out, **arguments, precision=precision)


@pytest.mark.parametrize("out_dtype", ["float8_e4m3fn", *FLOATS])
@pytest.mark.parametrize("weight_type", ["float16", *QUANTIZING])
@pytest.mark.filterwarnings("ignore:linear. overflow")
def test_so_does_one_with_extreme_rows(backend, weight_type, out_dtype):
    arguments = layer("float32", weight_type) | {"precision": QUANTIZING.get(weight_type)}
    rows = np.resize(np.float32([1e-42, 1e-30, 1e-6, 0, 1e5, 1e37, np.inf, np.nan]), (27, 1))
    arguments["x"] *= rows
    bare = {name: arguments[name] for name in ("x", "weight", "precision")}
    for each in arguments, bare:
        check(tcgemm.linear, tcgemm.linear(**each, out_dtype=out_dtype), **each)


@pytest.mark.parametrize("weight_type", ["float16", "bfloat16", "float32", *QUANTIZING])
def test_a_wrong_layer_fails(weight_type):
    arguments = layer("float32", weight_type) | {"precision": QUANTIZING.get(weight_type)}
    short_k = arguments["x"].copy()
    short_k[..., -1] = 0
    faults = [
        {"x": short_k},
        {"bias": None},
        {"bias": np.roll(arguments["bias"], 1)},
        {"residual": 2 * arguments["residual"]},
        {"activation": "silu"},
    ]
    if weight_type in QUANTIZING:
        weight = arguments["weight"]
        faults.append({"weight": tcgemm.Quantized(weight.values, np.roll(weight.scale, 1))})
    for fault in faults:
        with pytest.raises(AssertionError, match="are off"):
            check(tcgemm.linear, tcgemm.linear(**arguments | fault), **arguments)
    out = tcgemm.linear(**arguments)
    out[-1, -1, -1] = np.nan
    with pytest.raises(AssertionError, match="is off"):
        check(tcgemm.linear, out, **arguments)


@pytest.mark.parametrize("weight_type", ["float16", "int8"])
def test_wrong_gates_and_experts_fail(weight_type):
    weight, gate = (make_weight((5, 30, 64), weight_type, seed) for seed in (1, 2))
    arguments = {"x": sample((60, 64)), "weight": weight, "gate": gate, "bias": sample((5, 30))}
    arguments |= {"offsets": np.array([0, 10, 30, 31, 55]), "activation": "silu"}
    check(tcgemm.linear, tcgemm.linear(**arguments), **arguments)
    for fault in {"gate": weight}, {"offsets": [0, 9, 30, 31, 55]}, {"bias": arguments["bias"][0]}:
        with pytest.raises(AssertionError, match="are off"):
            check(tcgemm.linear, tcgemm.linear(**arguments | fault), **arguments)


def grouped_layer(dtype, group_size, has_zeros):
    """It has more outputs than the check samples, and no two scales alike."""
    rounded = tcgemm.quantize(sample((70, 300), "f4", seed=2), dtype, group_size=group_size)
    zero = np.random.default_rng(3).integers(-3, 4, rounded.scale.shape) if has_zeros else None
    weight = tcgemm.Quantized(rounded.values, rounded.scale, zero=zero, group_size=group_size)
    return {"x": sample((2, 27, 300), "f2", seed=1), "weight": weight, "out_dtype": "f4"}


each_grouping = pytest.mark.parametrize(
    "form",
    [
        ("int4", None, False),
        ("int4", 32, True),
        ("int8", 64, False),
        ("int8", (3, 50), True),
        ("int8", (2, 512), False),  # one scale for a row, but not the row's own
        (FLOAT8, (16, 128), False),
    ],
    ids=str,
)


@each_grouping
def test_a_right_layer_in_groups_passes(backend, form):
    arguments = grouped_layer(*form)
    for precision in {None, QUANTIZING.get(form[0])}:
        out = tcgemm.linear(**arguments, precision=precision)
        check(tcgemm.linear, out, **arguments, precision=precision)


@pytest.mark.parametrize("x_type", ["f4", "f8"])
def test_a_right_layer_with_a_huge_weight_passes(general_backend, x_type):
    x, weight = sample((27, 300), x_type) / 1e35, tcgemm.quantize(sample((9, 300), "f4") * 1e35)
    for precision in None, "int8":
        out = tcgemm.linear(x, weight, precision=precision)
        check(tcgemm.linear, out, x=x, weight=weight, precision=precision)
        with pytest.raises(AssertionError, match="are off"):
            check(tcgemm.linear, -out, x=x, weight=weight, precision=precision)


@each_grouping
def test_a_layer_with_another_groups_scales_or_zeros_fails(form):
    arguments = grouped_layer(*form)
    weight = arguments["weight"]
    right = {"scale": weight.scale, "zero": weight.zero, "group_size": weight.group_size}
    faults = [
        {name: np.roll(right[name], 1, axis)}
        for name, axis in itertools.product(("scale", "zero"), (0, 1))
        if right[name] is not None and right[name].shape[axis] > 1
    ]
    for fault in faults:
        wrong = tcgemm.Quantized(weight.values, **right | fault)
        for precision in {None, QUANTIZING.get(form[0])}:
            out = tcgemm.linear(**arguments | {"weight": wrong}, precision=precision)
            with pytest.raises(AssertionError, match="are off"):
                check(tcgemm.linear, out, **arguments, precision=precision)


@pytest.mark.filterwarnings("ignore:.*overflow")
def test_matmul_is_checked_in_numpys_type():
    for a_type, b_type in itertools.combinations_with_replacement(ALL_TYPES, 2):
        a, b = sample((2, 9), a_type, seed=1), sample((9, 2), b_type, seed=2)
        for dtype in None, np.float32:
            check(tcgemm.matmul, tcgemm.matmul(a, b, dtype=dtype), a=a, b=b, dtype=dtype)
    a, b = sample((2, 9), "i1", seed=1), sample((9, 2), "i1", seed=2)
    check(tcgemm.matmul, tcgemm.matmul(a, b, np.empty((3, 2, 2))), a=a, b=b)
    with pytest.raises(AssertionError, match="are off"):  # NumPy's sums wrap in int8
        check(tcgemm.matmul, tcgemm.gemm(a, b), a=a, b=b)

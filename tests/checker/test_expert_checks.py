"""assert_linear_close, with a gate or experts."""

import numpy as np
import pytest
from support.arrays import sample
from support.layers import make_weight

import tcgemm
from tcgemm.testing import assert_linear_close


def block(weight_type="float16", dtype="float16", experts=(), k=1024):
    shape = *experts, 24, k
    return {
        "x": sample((30, k), dtype, seed=1),
        "weight": make_weight(shape, weight_type),
        "bias": sample(shape[:-1], dtype, seed=3),
        "gate": make_weight(shape, weight_type, seed=5),
        "residual": sample((30, 24), dtype, seed=4),
        "offsets": [0, 9, 10, 28] if experts else None,
        "activation": "silu",
    }


@pytest.mark.parametrize("experts", [(), (4,)], ids=str)
@pytest.mark.parametrize("weight_type", ["float16", "bfloat16", "int8", "int4"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_our_blocks_pass(backend, dtype, weight_type, experts):
    whole = block(weight_type, dtype, experts)
    for arguments in whole, whole | {"gate": None}, whole | {"bias": None, "residual": None}:
        assert_linear_close(tcgemm.linear(**arguments), **arguments)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_pytorchs_swiglu_passes(dtype):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x, weight, gate, residual = torch.randn(4, 256, 256).to(getattr(torch, dtype))
    actual = torch.nn.functional.silu(x @ gate.T) * (x @ weight.T) + residual
    assert_linear_close(actual, x, weight, gate=gate, residual=residual, activation="silu")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"bias": None}, "bias is ignored"),
        ({"residual": None}, "residual is ignored"),
        ({"gate": None, "activation": None}, "gate is ignored"),
        ({"activation": "gelu"}, "are off"),
        ({"accumulate": "fp16"}, "are off"),
    ],
    ids=str,
)
def test_a_wrong_gated_layer_fails(fault, message):
    arguments = block()
    with pytest.raises(AssertionError, match=message):
        assert_linear_close(tcgemm.linear(**arguments | fault, out_dtype="f4"), **arguments)


def test_a_nan_must_be_where_it_belongs_and_nowhere_else():
    arguments = block()
    arguments["gate"][3, 0] = np.nan
    result = tcgemm.linear(**arguments)
    assert_linear_close(result, **arguments)
    for wrong in np.nan_to_num(result), np.roll(result, 1):
        with pytest.raises(AssertionError):
            assert_linear_close(wrong, **arguments)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [([0, 9, 11, 28], "in expert 3's rows, counted from row 10"), ([0, 9, 10, 29], "from 28 on")],
    ids=str,
)
def test_a_row_with_the_wrong_expert_is_named(offsets, message):
    arguments = block(experts=(4,))
    with pytest.raises(AssertionError, match=message):
        assert_linear_close(tcgemm.linear(**arguments | {"offsets": offsets}), **arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": [9, 0, 10, 28]}, "must not decrease"),
        ({"offsets": [0, 9, 10, 31]}, "nor pass the rows"),
        ({"offsets": [9, 28]}, "x, weight and offsets are"),
        ({"gate": sample((4, 23, 1024))}, "must have the shape of weight"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        assert_linear_close(sample((30, 24)), **block(experts=(4,)) | change)


@pytest.mark.parametrize("experts", [(), (4,)], ids=str)
@pytest.mark.parametrize("name", ["weight", "gate"])
@pytest.mark.parametrize(
    "option",
    [{"reproducible": True}, {"backend": "emulated"}, {"backend": "emulated", "precision": "int8"}],
    ids=str,
)
def test_only_one_of_weight_and_gate_may_have_a_zero(option, name, experts):
    arguments = block("int8", "float32", experts, k=64) | {"bias": None, "residual": None}
    arguments[name] = tcgemm.Quantized(arguments[name].values, arguments[name].scale, zero=2)
    actual = tcgemm.linear(**arguments, **option)
    assert_linear_close(actual, **arguments, precision=option.get("precision"))


@pytest.mark.parametrize("name", ["weight", "gate"])
def test_only_one_of_weight_and_gate_may_be_huge(backend, name):
    arguments = block("int8", "float32", k=64) | {"bias": None, "residual": None}
    arguments[name] = tcgemm.Quantized(arguments[name].values, arguments[name].scale * 2.0**80)
    arguments |= {"activation": None}
    assert_linear_close(tcgemm.linear(**arguments), **arguments)


@pytest.mark.parametrize("experts", [(), (4,)], ids=str)
@pytest.mark.parametrize("group_size", [None, 32])
@pytest.mark.parametrize("precision", [None, "int8"])
def test_quantized_weights_may_have_no_columns(precision, group_size, experts):
    weight = tcgemm.quantize(np.zeros((*experts, 24, 0), "f4"), group_size=group_size)
    arguments = block(experts=experts, k=0) | {"weight": weight, "precision": precision}
    for gate in None, weight:
        arguments["gate"] = gate
        assert_linear_close(actual := tcgemm.linear(**arguments), **arguments)
        with pytest.raises(AssertionError):
            assert_linear_close(actual + 1, **arguments)


@pytest.mark.parametrize("experts", [(), (4,)], ids=str)
@pytest.mark.parametrize(
    "shape",
    [(1, 24), (1, 1, 24), (4, 1), (1, 4, 24), (1, 1, 4, 1), (4, 1, 24), (2, 24), (30, 24)],
    ids=str,
)
def test_it_takes_the_biases_that_linear_takes(shape, experts):
    arguments = block(experts=experts, k=8) | {"bias": sample(shape)}
    if shape[-2] in (1, *experts) and set(shape[:-2]) <= {1}:
        assert_linear_close(tcgemm.linear(**arguments), **arguments)
        return
    with pytest.raises(ValueError, match="bias is"):
        tcgemm.linear(**arguments)
    with pytest.raises(ValueError, match="bias is"):
        assert_linear_close(sample((30, 24)), **arguments)


@pytest.mark.parametrize("dtype", ["float64", "bool"])
def test_offsets_must_be_integers(dtype):
    arguments = block(experts=(4,)) | {"offsets": np.array([0, 9, 10, 28], dtype)}
    with pytest.raises(TypeError, match=f"offsets is {dtype}, but it must be an integer type"):
        assert_linear_close(sample((30, 24)), **arguments)

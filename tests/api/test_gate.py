"""linear(gate=), on every back end."""

import numpy as np
import pytest
from support.arrays import in_layout, sample
from support.cases import LAYOUTS, skip_turings_tensor_cores
from support.layers import QUANTIZING, assert_layer, make_weight
from support.reference import assert_same

import tcgemm
from tcgemm.testing._layer import ACTIVATIONS


def block(m, n, k, weight_type="float16", dtype="float16"):
    """x, weight, gate, bias and residual."""
    weights = (make_weight((n, k), weight_type, seed) for seed in (2, 5))
    return sample((m, k), dtype, seed=1), *weights, sample(n, dtype, 3), sample((m, n), dtype, 4)


def check(x, weight, gate, bias=None, activation="silu", **keywords):
    result = tcgemm.linear(x, weight, bias, gate=gate, activation=activation, **keywords)
    assert_layer(result, x, weight, bias, gate=gate, activation=activation, **keywords)
    return result


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
@pytest.mark.parametrize("weight_type", ["float16", "bfloat16", "int8", "float8_e4m3fn"])
def test_a_whole_block(backend, place, weight_type, activation):
    if weight_type == "bfloat16":
        skip_turings_tensor_cores(backend)
    x, weight, gate, bias, residual = map(place, block(70, 48, 130, weight_type))
    assert type(check(x, weight, gate, bias, activation, residual=residual)) is type(x)
    assert check(x, weight, gate, None, activation).dtype == x.dtype
    if precision := QUANTIZING.get(weight_type):
        check(x, weight, gate, bias, activation, precision=precision)


def test_the_bias_is_the_weights_and_the_activation_the_gates(backend):
    x, weight, gate = np.float16([[1], [-1]]), np.float16([[2]]), np.float16([[3]])
    result = tcgemm.linear(x, weight, np.float16([5]), gate=gate, activation="relu", residual=x)
    assert result.tolist() == [[3 * (2 + 5) + 1], [-1]]


def test_neither_half_is_rounded_before_they_meet(backend):
    x, weight, gate = np.float16([[256, 1]]), np.float16([[512, 0]]), np.float16([[0, 2**-10]])
    assert tcgemm.linear(x, weight, gate=gate) == tcgemm.linear(x, gate, gate=weight) == 128


@pytest.mark.parametrize("weight_type", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_every_pair_of_types(general_backend, dtype, weight_type):
    x, weight, gate, bias, residual = block(9, 20, 70, weight_type, dtype)
    check(x, weight, gate, bias, residual=residual)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "bfloat16", "float32", "float64"])
def test_results_of_any_float_type(backend, dtype):
    x, weight, gate, bias, _ = block(9, 24, 70, dtype="float32")
    assert check(x, weight, gate, bias, out_dtype=dtype).dtype == dtype


@pytest.mark.parametrize("layouts", LAYOUTS)
def test_each_weight_has_its_own_layout(backend, place, layouts):
    x, weight, gate, bias, _ = block(40, 136, 72)
    weight, gate = map(in_layout, (weight, gate), layouts)
    check(place(x), place(weight), place(gate), bias)
    check(x, weight, gate.astype(">f2"), bias, out=place(np.empty((136, 40), "f2")).T)


def test_weights_that_are_slices_of_one_array(backend, place):
    x, both = place(sample((33, 64))), place(make_weight((2 * 72, 64), "float16"))
    check(x, both[72:], both[:72])
    check(x, both[1::2], both[::2])
    check(x, both, both)
    check(x, x, x, activation="tanh")


@pytest.mark.parametrize("shape", [(24,), (2, 3, 5, 24), (0, 24), (5, 0)], ids=str)
def test_x_of_any_shape(backend, shape):
    _, weight, gate, bias, _ = block(1, 16, shape[-1])
    check(sample(shape), weight, gate, bias, "sigmoid")
    check(sample((*shape[:-1], 2, shape[-1]))[..., ::-1, :][..., 0, :], weight, gate, bias)


@pytest.mark.parametrize(("m", "n"), [(20, 24), (1500, 8), (4, 1500), (700, 700)])
@pytest.mark.parametrize("memory_limit", [None, 1 << 19])
def test_operands_whose_lines_are_all_one(backend, place, m, n, memory_limit):
    x, weight, gate, bias, _ = block(m, n, 40)
    repeated = [place(np.broadcast_to(each[0], each.shape)) for each in (x, weight, gate)]
    for i in range(3):
        operands = (repeated[j] if i == j else each for j, each in enumerate((x, weight, gate)))
        check(*operands, bias, memory_limit=memory_limit)
    check(x, *repeated[1:], bias, memory_limit=memory_limit)


@pytest.mark.parametrize("m", [3, 70])
@pytest.mark.parametrize(
    ("dtype", "group_size", "precision"),
    [
        ("int4", 128, None),
        ("int4", 48, None),
        ("int8", 32, "int8"),
        ("float8_e4m3fn", (128, 128), "fp8"),
    ],
)
def test_weights_in_groups(backend, place, dtype, group_size, precision, m):
    if precision or group_size == 48:
        skip_turings_tensor_cores(backend)
    x, *weights, bias, _ = block(m, 160, 256, "float32")
    weight, gate = (place(tcgemm.quantize(w, dtype, group_size=group_size)) for w in weights)
    result = tcgemm.linear(x, weight, bias, gate=gate, activation="silu", precision=precision)
    options = {"precision": precision, "out_dtype": "f4"}
    expected = tcgemm.linear(x, gate, activation="silu", **options) * tcgemm.linear(
        x, weight, bias, **options
    )
    np.testing.assert_allclose(result, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("zeros", [(3, None), (None, 3), (1, 0.5)], ids=str)
def test_each_weight_has_its_own_zeros(backend, zeros):
    if 0.5 in zeros:
        skip_turings_tensor_cores(backend)
    x = sample((5, 64), "i1") % 4
    values = [sample((24, 64), "i1", seed) % 8 for seed in (1, 2)]
    scales = np.float32(0.5), np.float32(2.0 ** (np.arange(24) % 3))[:, None]
    weight, gate = (tcgemm.Quantized(v, s, zero=z) for v, s, z in zip(values, scales, zeros))  # noqa: B905
    result = tcgemm.linear(x.astype("f2"), weight, gate=gate, out_dtype="f4")
    assert_same(result, (x @ weight.dequantize().T) * (x @ gate.dequantize().T))


def test_a_long_k(backend):
    check(*block(3, 16, 40_000)[:4])


@pytest.mark.parametrize("name", ["x", "weight", "gate", "residual"])
def test_out_may_be_any_input(backend, place, name):
    given = block(64, 64, 64)
    x, weight, gate, bias, residual = (place(each.copy()) for each in given)
    out = {"x": x, "weight": weight, "gate": gate, "residual": residual}[name]
    tcgemm.linear(x, weight, bias, gate=gate, residual=residual, out=out)
    assert_layer(out, *given[:2], bias, gate=given[2], residual=given[4])


@pytest.mark.gpu
@pytest.mark.parametrize("weight_type", ["float16", "float32", "int8"])
def test_in_chunks(weight_type):
    x, weight, gate, bias, residual = block(300, 400, 64, weight_type)
    keywords = {"residual": residual, "backend": "gpu", "memory_limit": 200_000}
    assert tcgemm.explain(tcgemm.linear, x, weight, gate=gate, **keywords).tiles > 1
    check(x, weight, gate, bias, **keywords)


@pytest.mark.gpu
def test_both_weights_are_packed_once_and_follow_writes():
    x, weight, gate = map(tcgemm.to_device, block(8, 24, 37)[:3])
    check(x, weight, gate, backend="wmma")
    gate[...] = make_weight((24, 37), "float16", seed=9)
    check(x, weight, gate, backend="wmma")


def test_the_emulator_takes_a_gate():
    check(*block(9, 20, 70)[:4], backend="emulated")


def test_more_rows_than_the_cpu_takes_at_once():
    x, weight, gate, bias, _ = block(4200, 4100, 2, "float32", "float32")
    result = tcgemm.linear(x, weight, bias, gate=gate, backend="cpu")
    assert_layer(result[::97], x[::97], weight, bias, gate=gate)


WEIGHT = make_weight((8, 64), "float16")


@pytest.mark.parametrize(
    ("weight", "gate", "error", "message"),
    [
        (WEIGHT, WEIGHT[:4], ValueError, r"gate is \(4, 64\), .* weight, \(8, 64\)"),
        (WEIGHT, True, ValueError, r"gate is \(\)"),
        (WEIGHT, WEIGHT.astype("f4"), TypeError, "gate is float32, .* weight, float16"),
        (WEIGHT, tcgemm.quantize(WEIGHT), TypeError, "only one of weight and gate"),
        (tcgemm.quantize(WEIGHT), tcgemm.quantize(WEIGHT, "int4"), TypeError, "gate is int4"),
        (
            tcgemm.quantize(WEIGHT),
            tcgemm.quantize(WEIGHT, group_size=32),
            ValueError,
            "group_size of weight",
        ),
    ],
)
def test_a_gate_unlike_the_weight_is_refused(weight, gate, error, message):
    with pytest.raises(error, match=message):
        tcgemm.linear(sample((2, 64)), weight, gate=gate)


def test_a_gate_whose_labels_differ_is_refused():
    pandas = pytest.importorskip("pandas")
    weight = pandas.DataFrame(np.eye(2), index=["p", "q"])
    with pytest.raises(ValueError, match="an axis of weight meets one of gate"):
        tcgemm.linear(np.eye(2), weight, gate=weight[::-1])

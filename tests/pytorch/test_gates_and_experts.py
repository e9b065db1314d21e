"""Gated layers and mixtures of experts, on tensors."""

import functools
import itertools

import numpy as np
import pytest

import tcgemm

torch = pytest.importorskip("torch")

from support.tensors import (  # noqa: E402
    ACTIVATIONS,
    as_floats,
    assert_near,
    pytorch_linear,
    with_gradients,
)

ENDS = [0, 3, 3, 4, 7]


def pytorch_block(x, weight, bias, residual, gate, *, offsets=None, activation=None):
    if offsets is not None:
        ends, parts = list(map(int, offsets)), []
        for e, rows in enumerate(map(slice, [0, *ends], ends)):
            own = (y if y is None else y[i] for y, i in [(bias, e), (residual, rows), (gate, e)])
            parts.append(pytorch_block(x[rows], weight[e], *own, activation=activation))
        return torch.cat([*parts, x.new_zeros(len(x) - ends[-1], weight.shape[1])])
    if gate is None:
        return pytorch_linear(x, weight, bias, activation=activation, residual=residual)
    y = pytorch_linear(x, gate, activation=activation) * pytorch_linear(x, weight, bias)
    return y if residual is None else y + residual


def our_block(x, weight, bias, residual, gate, **keywords):
    return tcgemm.linear(x, weight, bias, residual=residual, gate=gate, **keywords)


def inputs_of(random, experts, m=9, n=4, k=3, **keywords):
    shapes = (m, k), (*experts, n, k), (*experts, n), (m, n), (*experts, n, k)
    return [random(*shape, **keywords) for shape in shapes]


def both_ways(inputs, **keywords):
    """Results and gradients: ours, and PyTorch's in float64."""
    given = [x for x in inputs if x is not None]

    def of(function):
        def call(*tensors):
            each = iter(tensors)
            return function(*(x if x is None else next(each) for x in inputs))

        return call

    wide = [x.detach().double().requires_grad_(x.requires_grad) for x in given]
    settings = {name: keywords.get(name) for name in ("offsets", "activation")}
    return (
        with_gradients(of(functools.partial(our_block, **keywords)), *given),
        with_gradients(of(functools.partial(pytorch_block, **settings)), *wide),
    )


@pytest.mark.parametrize("activation", [None, "gelu", "silu", "tanh"])
@pytest.mark.parametrize(("offsets", "is_gated"), [(None, True), (ENDS, False), (ENDS, True)])
def test_against_finite_differences(random, offsets, is_gated, activation):
    inputs = inputs_of(random, (5,) if offsets else (), n=2, k=2)[: 4 + is_gated]
    offsets = offsets and torch.tensor(offsets, device=inputs[0].device)

    def layer(x, weight, bias, residual, gate=None):
        return our_block(x, weight, bias, residual, gate, offsets=offsets, activation=activation)

    assert torch.autograd.gradcheck(layer, inputs, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, inputs, fast_mode=True)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("offsets", [None, ENDS], ids=str)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 3e-6), ("bfloat16", 1.5e-2), ("float16", 2e-3)]
)
def test_against_pytorch(random, dtype, tolerance, offsets, activation):
    inputs = inputs_of(random, (5,) if offsets else (), n=21, k=8, dtype=getattr(torch, dtype))
    assert_near(*both_ways(inputs, offsets=offsets, activation=activation), tolerance)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
@pytest.mark.parametrize("offsets", [None, np.array(ENDS)], ids=str)
def test_any_input_alone_may_want_a_gradient_or_be_absent(random, offsets, activation):
    whole = inputs_of(random, () if offsets is None else (5,))
    for wanted, absent in itertools.product(range(5), [(), (2, 3), (4,), (2, 3, 4)]):
        if wanted not in absent:
            inputs = [
                None if i in absent else x.detach().requires_grad_(i == wanted)
                for i, x in enumerate(whole)
            ]
            assert_near(*both_ways(inputs, offsets=offsets, activation=activation), 1e-12)


@pytest.mark.parametrize(
    ("dtype", "precision"), [("bfloat16", None), ("float32", "tf32"), ("float32", "bf16")]
)
def test_gradients_on_every_back_end(backend, dtype, precision):
    torch.manual_seed(0)

    def random(*shape):
        return torch.randn(shape, dtype=getattr(torch, dtype), requires_grad=True)

    inputs = inputs_of(random, (4,), m=300, n=72, k=40)
    keywords = {"offsets": [70, 70, 201, 290], "activation": "silu", "precision": precision}
    assert_near(*both_ways(inputs, **keywords), 2e-2)
    assert_near(*both_ways(inputs, **keywords, backend="emulated"), 2e-2)


@pytest.mark.parametrize("shape", [(3,), (2, 5, 3)], ids=str)
def test_a_gate_takes_x_of_any_shape(random, shape):
    _, weight, bias, _, gate = inputs_of(random, ())
    assert_near(*both_ways([random(*shape), weight, bias, None, gate], activation="silu"), 1e-12)


def test_experts_that_are_stored_transposed_and_together(random):
    x, both = random(9, 3), random(5, 3, 8)

    def layer(function, x, both):
        gate, weight = both.mT.chunk(2, 1)
        return function(x, weight, None, None, gate, offsets=ENDS, activation="silu")

    ours, theirs = (
        with_gradients(functools.partial(layer, f), x, both) for f in (our_block, pytorch_block)
    )
    assert_near(ours, theirs, 1e-12)


def test_spare_rows_reach_no_gradient(random):
    inputs = inputs_of(random, (5,))
    with torch.no_grad():
        inputs[0][7:] = torch.nan
    y = our_block(*inputs, offsets=ENDS, activation="silu")
    grad = torch.ones_like(y)
    grad[7:] = torch.nan
    assert all(each.isfinite().all() for each in torch.autograd.grad(y, inputs, grad))


def test_offsets_may_change_after_the_call_only_where_autograd_sees_it(random):
    inputs, offsets = inputs_of(random, (5,)), np.array(ENDS)
    expected = torch.autograd.grad(pytorch_block(*inputs, offsets=ENDS).sum(), inputs)
    y = our_block(*inputs, offsets=offsets)
    offsets[:] = 0
    assert_near(torch.autograd.grad(y.sum(), inputs), expected, 1e-12)
    y = our_block(*inputs, offsets=(tensor := torch.tensor(ENDS)))
    tensor.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_bad_offsets_on_the_host_are_refused_where_gradients_are_wanted(random):
    with pytest.raises(ValueError, match="linear: offsets"):
        our_block(*inputs_of(random, (2,)), offsets=[5, 4])


@pytest.mark.parametrize("offsets", [None, ENDS], ids=str)
def test_gradients_pass_through_quantized_weights(random, offsets):
    x, weight, bias, residual, gate = inputs_of(
        random, (5,) if offsets else (), k=64, dtype=torch.float32
    )
    quantized = [tcgemm.quantize(w.detach(), "int4", group_size=32) for w in (weight, gate)]
    floats = [as_floats(w).to(x.device) for w in quantized]

    def layer(function, weights, x, bias, residual):
        return function(
            x, weights[0], bias, residual, weights[1], offsets=offsets, activation="silu"
        )

    ours = with_gradients(functools.partial(layer, our_block, quantized), x, bias, residual)
    theirs = with_gradients(functools.partial(layer, pytorch_block, floats), x, bias, residual)
    assert_near(ours, theirs, 2e-3)


def quantized_block(random, offsets, is_gated=True):
    """An x, and its layer: ours, and PyTorch's with the floats that the weights stand for."""
    x, weight, _, _, gate = inputs_of(random, (5,) if offsets else (), dtype=torch.float32)
    quantized = [tcgemm.quantize(w.detach()) for w in (weight, gate)]
    floats = [as_floats(w).to(x.device) for w in quantized]

    def layer(function, weight, gate, x):
        gate = gate if is_gated else None
        return function(x, weight, None, None, gate, offsets=offsets, activation="silu")

    ours = functools.partial(layer, our_block, *quantized)
    return x, ours, functools.partial(layer, pytorch_block, *floats)


def second_derivative(layer, x):
    return torch.func.grad(lambda x: torch.func.grad(lambda x: layer(x).sum())(x).square().sum())(x)


DERIVATIVES = {
    "grad": lambda layer, x: torch.func.grad(lambda x: layer(x).sum())(x),
    "jacrev": lambda layer, x: torch.func.jacrev(layer)(x),
    "vectorized": functools.partial(torch.autograd.functional.jacobian, vectorize=True),
    "second": second_derivative,
}


@pytest.mark.parametrize("name", DERIVATIVES)
@pytest.mark.parametrize("is_gated", [False, True])
@pytest.mark.parametrize("offsets", [None, ENDS], ids=str)
def test_transforms_pass_through_quantized_weights(random, offsets, is_gated, name):
    x, ours, theirs = quantized_block(random, offsets, is_gated)
    assert_near([DERIVATIVES[name](ours, x)], [DERIVATIVES[name](theirs, x)], 2e-3)


@pytest.mark.parametrize("offsets", [ENDS, [0, 0, 4, 4, 4], [0] * 5, [1, 2, 3, 4, 9]], ids=str)
def test_only_experts_that_have_rows_are_widened(random, monkeypatch, offsets):
    x, ours, theirs = quantized_block(random, offsets)
    sizes, dequantize_into = [], tcgemm.Quantized._dequantize_into

    def counted(self, result):
        sizes.append(result.size)
        return dequantize_into(self, result)

    monkeypatch.setattr(tcgemm.Quantized, "_dequantize_into", counted)
    assert_near(with_gradients(ours, x), with_gradients(theirs, x), 2e-3)
    assert sum(sizes) == 2 * len(set(offsets) - {0}) * 4 * 3


@pytest.mark.parametrize("is_gated", [False, True])
def test_vmap_over_an_empty_batch(random, is_gated):
    _, weight, bias, residual, gate = inputs_of(random, (5,))
    others, xs = (weight, bias, residual, gate if is_gated else None), random(0, 9, 3)
    y = torch.vmap(lambda x: our_block(x, *others, offsets=ENDS))(xs)
    assert y.shape == (0, 9, 4)
    of_xs, of_weight = torch.autograd.grad(y.sum(), (xs, weight))
    assert of_xs.shape == xs.shape
    assert not of_weight.any()


@pytest.mark.parametrize("offsets", [[2, 2, 2**70], [None] * 3, "abc", [1.0, 2.0, 3.0]], ids=str)
def test_offsets_of_a_wrong_type_are_refused_where_gradients_are_wanted(random, offsets):
    x, *others = inputs_of(random, (3,))
    with pytest.raises(TypeError, match="linear: offsets"):
        our_block(x, *others, offsets=offsets)
    with pytest.raises(TypeError, match="linear: offsets"):
        torch.vmap(lambda x: our_block(x, *others, offsets=offsets))(x[None])


@pytest.mark.parametrize("dtype", [np.ulonglong, ">i4"], ids=str)
def test_offsets_may_be_of_a_type_that_pytorch_lacks(random, dtype):
    assert_near(*both_ways(inputs_of(random, (5,)), offsets=np.array(ENDS, dtype)), 1e-12)


@pytest.mark.parametrize("gate_type", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("weight_type", [torch.float32, torch.float16], ids=str)
def test_autocast(random, weight_type, gate_type):
    x, weight, bias, _, gate = inputs_of(random, (5,), dtype=torch.float32)
    inputs = [x, weight.to(weight_type), bias, None, gate.to(gate_type)]
    with torch.autocast(x.device.type, torch.bfloat16):
        ours, theirs = both_ways(inputs, offsets=ENDS, activation="silu")
    assert [each.dtype for each in ours[:3]] == [torch.bfloat16, torch.float32, weight_type]
    assert_near(ours, theirs, 3e-2)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_one_compiled_graph(random, is_grouped):
    inputs = inputs_of(random, (5,) if is_grouped else ())
    offsets = torch.tensor(ENDS, device=inputs[0].device) if is_grouped else None
    torch.compiler.reset()

    def layer(*tensors):
        return our_block(*tensors, offsets=offsets, activation="silu")

    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_near(with_gradients(compiled, *inputs), with_gradients(layer, *inputs), 1e-12)


@pytest.mark.parametrize("offsets", [None, ENDS], ids=str)
def test_per_sample_gradients(random, offsets):
    _, *weights = inputs_of(random, (5,) if offsets else ())
    xs = random(3, 9, 3)

    def gradients(function):
        def loss(gate, x):
            return (
                function(x, *weights[:3], gate, offsets=offsets, activation="silu").square().sum()
            )

        return torch.func.vmap(torch.func.grad(loss), (None, 0))(weights[3], xs)

    assert_near([gradients(our_block)], [gradients(pytorch_block)], 1e-12)


@pytest.mark.parametrize("bias_shape", [(5, 4), (1, 5, 4)], ids=str)
def test_meta_tensors(bias_shape):
    inputs = inputs_of(functools.partial(torch.empty, device="meta", requires_grad=True), (5,))
    inputs[2] = inputs[2].reshape(bias_shape)
    y = our_block(*inputs, offsets=torch.empty(5, dtype=torch.int32, device="meta"))
    assert [x.shape for x in torch.autograd.grad(y.sum(), inputs)] == [x.shape for x in inputs]


@pytest.mark.gpu
def test_a_captured_training_step_follows_the_offsets():
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    torch.manual_seed(0)

    def random(*shape):
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=True)

    inputs, offsets = inputs_of(random, (3,), 300, 72, 40), torch.tensor([1, 2, 3], device="cuda")
    layer = functools.partial(our_block, offsets=offsets, activation="silu")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        with_gradients(layer, *inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        captured = with_gradients(layer, *inputs)
    for ends in [100, 100, 300], [0, 290, 295]:
        offsets.copy_(torch.tensor(ends))
        graph.replay()
        assert_near(captured, both_ways(inputs, offsets=ends, activation="silu")[1], 2e-2)

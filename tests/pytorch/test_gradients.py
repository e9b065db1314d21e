"""Against finite differences, and against PyTorch's own gradients."""

import functools

import numpy as np
import pytest

import tcgemm

torch = pytest.importorskip("torch")

from support.tensors import ACTIVATIONS, assert_near, pytorch_linear, with_gradients  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

SHAPES = [
    ((3, 4), (4, 2)),
    ((4,), (4,)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (4, 2)),
    ((3, 4), (2, 4, 2)),
    ((2, 1, 2, 3), (3, 3, 2)),
    ((1, 2, 1, 2, 3), (2, 2, 2, 3, 1)),
    ((0, 2, 3), (3, 2)),
    ((2, 0), (0, 3)),
]


def check_twice(function, *inputs):
    assert torch.autograd.gradcheck(function, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_matmul(random, shapes, dtype):
    a, b = (random(*shape, dtype=dtype) for shape in shapes)
    check_twice(tcgemm.matmul, a, b)
    for pair in (a, b.detach()), (a.detach(), b):
        torch.testing.assert_close(
            with_gradients(tcgemm.matmul, *pair), with_gradients(torch.matmul, *pair)
        )


@pytest.mark.parametrize("c_shape", [(), (2,), (3, 1), (2, 3, 2)], ids=str)
def test_gemm(random, c_shape):
    scaled = functools.partial(tcgemm.gemm, alpha=-0.5, beta=np.float32(3))
    check_twice(scaled, random(2, 3, 4), random(2, 4).T, random(*c_shape))


@pytest.mark.parametrize("is_complex", ["abc", "a", "b", "ac"])
def test_real_and_complex_arguments_together(random, is_complex):
    inputs = (random(2, 2, dtype=torch.cdouble if x in is_complex else torch.double) for x in "abc")
    check_twice(lambda a, b, c: tcgemm.gemm(a.mH, b, c, alpha=1 + 2j, beta=0.5j), *inputs)


def test_alpha_and_beta_may_be_tensors(random):
    def scaled(a, b, c, alpha, beta):
        return tcgemm.gemm(a, b, c, alpha=alpha, beta=beta)

    a, b, c, alpha, beta = inputs = random(2, 3), random(3, 2), random(2), random(), random(1)
    check_twice(scaled, *inputs)
    with torch.no_grad():
        torch.testing.assert_close(scaled(*inputs), alpha * a @ b + beta * c)
    assert tcgemm.gemm(a, b, alpha=alpha, out_dtype=torch.float16).dtype == torch.float16
    huge = tcgemm.gemm(a * 1e30, b * 1e30, alpha=alpha * 1e-60, out_dtype=torch.float32)
    torch.testing.assert_close(huge, (alpha * a @ b).float())


def test_a_tensor_of_zero_drops_a_nan_as_the_number_does(random):
    a, zero = random(2, 2), torch.zeros((), dtype=torch.float64, requires_grad=True)
    nans = torch.full_like(a, torch.nan)
    torch.testing.assert_close(tcgemm.gemm(a, a, nans, beta=zero), a @ a)
    torch.testing.assert_close(tcgemm.gemm(nans, a, a, alpha=zero), a)
    (gradient,) = torch.autograd.grad(tcgemm.gemm(a, a, a, beta=zero).sum(), zero)
    torch.testing.assert_close(gradient, a.sum().cpu())


@pytest.mark.parametrize("make", [np.array, torch.tensor])
def test_a_scalar_may_change_before_the_backward_pass(random, make):
    a, alpha = random(1, 1), make(3.0)
    y = tcgemm.gemm(a, [[1.0]], alpha=alpha)
    alpha *= 0
    assert torch.autograd.grad(y, a)[0] == 3


@pytest.mark.parametrize("has_residual", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_linear(random, activation, has_residual):
    def layer(function, x, weight, bias, residual=None):
        return function(x, weight, bias, activation=activation, residual=residual)

    inputs = [random(2, 2, 3), random(4, 3), random(4), *[random(2, 1)] * has_residual]
    ours, theirs = (functools.partial(layer, each) for each in (tcgemm.linear, pytorch_linear))
    check_twice(ours, *inputs)
    for wanted in range(len(inputs)):
        some = [x if i == wanted else x.detach() for i, x in enumerate(inputs)]
        torch.testing.assert_close(with_gradients(ours, *some), with_gradients(theirs, *some))


@pytest.mark.parametrize("bias_shape", [(), (1, 4), (1, 1, 4)], ids=str)
def test_a_vector_and_any_shape_of_bias(random, bias_shape):
    layer = functools.partial(tcgemm.linear, activation="silu")
    check_twice(layer, random(3), random(4, 3), random(*bias_shape))


@pytest.mark.parametrize("activation", ["gelu", "relu", "silu"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 2e-6), ("float16", 1e-3), ("bfloat16", 8e-3)]
)
def test_a_layer_large_enough_for_tensor_cores(random, device, activation, dtype, tolerance):
    m, n, k = (2000, 1544, 1024) if device.type == "cuda" else (70, 90, 200)
    x, weight, bias = random(2, m, k), random(n, k) / k**0.5, random(n)
    if activation == "relu":  # so that rounding takes nothing across its corner
        x, weight, bias = x.round(), (weight * 64).round() / 64, bias.round() + 1 / 128
    inputs = [
        each.detach().to(getattr(torch, dtype)).requires_grad_() for each in (x, weight, bias)
    ]
    ours = with_gradients(functools.partial(tcgemm.linear, activation=activation), *inputs)
    exact = functools.partial(pytorch_linear, activation=activation)
    assert_near(ours, with_gradients(exact, *(each.double() for each in inputs)), tolerance)
    assert {each.dtype for each in ours} == {inputs[0].dtype}
    with torch.no_grad():
        assert torch.equal(ours[0], tcgemm.linear(*inputs, activation=activation))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_backward_pass_repeats_no_product(random, activation, monkeypatch, capsys):
    x, weight = random(5, 3), random(4, 3)
    y = tcgemm.linear(x, weight, activation=activation, residual=random(4))
    monkeypatch.setenv("TCGEMM_DEBUG", "1")
    y.backward(torch.ones_like(y))
    log = capsys.readouterr().err
    assert log.count("tcgemm.") == 2
    assert "M 5, N 3, K 4" in log
    assert "M 4, N 3, K 5" in log


def test_a_broadcast_operands_gradient_is_one_product_in_its_own_order(random, monkeypatch, capsys):
    weight = random(4, 3)
    y = tcgemm.matmul(random(6, 5, 3).detach(), transposed := weight.T)
    monkeypatch.setenv("TCGEMM_DEBUG", "1")
    assert torch.autograd.grad(y, transposed, torch.ones_like(y))[0].stride() == transposed.stride()
    assert "batch 1, M 4, N 3, K 30" in capsys.readouterr().err


def test_the_backward_pass_keeps_the_options_of_the_forward(random):
    a, b = random(20, 30, dtype=torch.float32), random(30, 10, dtype=torch.float32)
    with tcgemm.options(precision="bf16"):
        rounded = tcgemm.gemm(a, b)
        exact = tcgemm.gemm(a, b, precision=None)
        ones = torch.ones_like(exact)
        assert_near(torch.autograd.grad(exact, a, ones), [ones @ b.T], 1e-6)
    assert_near(torch.autograd.grad(rounded, a, ones), [ones @ b.bfloat16().float().T], 1e-6)


def test_only_what_is_needed_is_saved(random):
    x, weight, residual = random(2, 3) * 1, random(3, 3).detach(), random(2, 3) * 1
    y = tcgemm.linear(x, weight, residual=residual)
    for changed in x, residual, y:
        changed.mul_(2)
    y.sum().backward(retain_graph=True)
    weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_each_gradient_has_its_arguments_type_and_device(random):
    x, weight = random(2, 3, dtype=torch.float32), random(4, 3, dtype=torch.float16)
    bias = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    on_cpu = weight.detach().cpu().requires_grad_()
    for inputs in (x, weight, bias), (x, on_cpu, bias):
        _, *gradients = with_gradients(tcgemm.linear, *inputs)
        assert [(g.dtype, g.device) for g in gradients] == [(i.dtype, i.device) for i in inputs]


def test_a_float8_result_has_the_gradient_of_a_wide_one(random):
    x, weight = random(2, 3, dtype=torch.float32), random(4, 3, dtype=torch.float32)

    def layer(dtype, *inputs):
        return tcgemm.linear(*inputs, activation="gelu", out_dtype=dtype)

    narrow = with_gradients(functools.partial(layer, torch.float8_e4m3fn), x, weight)
    assert narrow[0].dtype == torch.float8_e4m3fn
    torch.testing.assert_close(
        narrow[1:], with_gradients(functools.partial(layer, None), x, weight)[1:]
    )


def test_an_operand_of_another_library_may_change_before_the_backward_pass(random):
    a, b = random(2, 3), np.arange(6.0).reshape(3, 2)[::-1]
    y = tcgemm.gemm(a, b, np.ones(2))
    b[...] = 0
    assert torch.autograd.grad(y.sum(), a)[0].tolist() == [[9, 5, 1]] * 2


@pytest.mark.parametrize("precision", [None, "int8"])
def test_x_has_a_gradient_through_a_quantized_weight(random, device, precision):
    x, bias = random(5, 16, dtype=torch.float32), random(8, dtype=torch.float32)
    quantized = tcgemm.quantize(random(8, 16))
    weight = torch.tensor(np.asarray(quantized.dequantize()), device=device)
    ours = with_gradients(lambda x, b: tcgemm.linear(x, quantized, b, precision=precision), x, bias)
    theirs = with_gradients(lambda x, b: pytorch_linear(x, weight, b), x, bias)
    assert_near(ours[1:], theirs[1:], 1e-6)


def test_a_gradient_that_is_a_lazy_zero(random):
    x = random(2, 2)
    assert not torch.autograd.grad(tcgemm.matmul(x, x).sgn().sum(), x)[0].any()


def test_a_gradient_that_is_sparse(random, device):
    x, index = random(2, 2), torch.tensor([[0], [1]], device=device)
    ours, theirs = (
        torch.autograd.grad(product(x, x).gather(1, index, sparse_grad=is_sparse).sum(), x)
        for product, is_sparse in ((tcgemm.matmul, True), (torch.matmul, False))
    )
    torch.testing.assert_close(ours, theirs)


def test_a_call_that_would_lose_a_gradient_is_an_error(random, device):
    x, plain = random(2, 2), np.ones((2, 2))
    out = torch.zeros(2, 2, dtype=x.dtype, device=device)
    calls = (
        lambda: tcgemm.gemm(x, x, out=out),
        lambda: tcgemm.matmul(x, x, out),
        lambda: tcgemm.gemm(plain, plain, out=x),
        lambda: tcgemm.gemm(plain, x),
        lambda: tcgemm.gemm(plain, plain, alpha=x[0, 0]),
        lambda: tcgemm.linear(plain, plain, residual=x),
        lambda: tcgemm.to_device(plain) @ x,
        lambda: tcgemm.to_device(x),
    )
    for call in *calls, lambda: tcgemm.matmul(x, x, axes=[(1, 0)] * 3):
        with pytest.raises(RuntimeError, match="requires a gradient, which this call would lose"):
            call()
    assert not out.any()
    with torch.no_grad():
        for call in calls:
            assert call().shape == (2, 2)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(random, use_reentrant):
    layer, inputs = (
        functools.partial(tcgemm.linear, activation="gelu"),
        (random(2, 3), random(4, 3)),
    )
    checkpoint(layer, *inputs, use_reentrant=use_reentrant).sum().backward()
    expected = torch.autograd.grad(layer(*inputs).sum(), inputs)
    torch.testing.assert_close(tuple(x.grad for x in inputs), expected)


@pytest.mark.parametrize("axes", [(0, None, None), (1, 0, None), (None, 2, 0), (None, None, 1)])
def test_torch_funcs_transforms(random, axes):
    def loss(linear, gemm, x, weight, bias):
        return gemm(linear(x, weight, bias, activation="gelu"), weight, x[0]).square().sum()

    inputs = [
        random(*shape) if axis is None else random(5, *shape).movedim(0, axis)
        for shape, axis in zip(((2, 3), (4, 3), (4,)), axes, strict=True)
    ]
    ours = functools.partial(loss, tcgemm.linear, tcgemm.gemm)
    theirs = functools.partial(loss, pytorch_linear, lambda a, b, c: a @ b + c)
    func = torch.func
    for transform in (
        lambda f: f,
        lambda f: func.grad(f, (0, 1, 2)),
        lambda f: func.jacrev(func.grad(f)),
    ):
        torch.testing.assert_close(
            *(func.vmap(transform(f), axes)(*inputs) for f in (ours, theirs))
        )
    torch.testing.assert_close(
        *(with_gradients(func.vmap(f, axes), *inputs) for f in (ours, theirs))
    )


def test_forward_mode_is_refused_rather_than_dropped(random):
    x = random(2, 2).detach()
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(tcgemm.matmul, (x, x), (x, x))
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
        tcgemm.matmul(x, forward_ad.make_dual(x, x))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="this call would lose"):
        tcgemm.matmul(x, forward_ad.make_dual(x, x), out=torch.empty_like(x))


def test_checkpointing_is_told_of_options_by_its_context_function(random):
    def layer(x):
        return tcgemm.matmul(x, x).sin()

    def contexts():
        return tuple(tcgemm.options(precision="bf16") for _ in range(2))

    x = random(8, 8, dtype=torch.float32)
    ours = with_gradients(
        lambda x: checkpoint(layer, x, use_reentrant=False, context_fn=contexts), x
    )
    with tcgemm.options(precision="bf16"):
        torch.testing.assert_close(ours, with_gradients(layer, x), rtol=0, atol=0)

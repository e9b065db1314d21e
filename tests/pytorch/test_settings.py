"""autocast, and the precision of float32 products."""

import functools

import pytest

import tcgemm

torch = pytest.importorskip("torch")

from support.tensors import assert_near, pytorch_linear, with_gradients  # noqa: E402


@pytest.fixture
def floats(random):
    return [random(*shape, dtype=torch.float32) for shape in ((40, 64), (48, 64), (48,))]


@pytest.fixture
def set_precision():
    yield torch.set_float32_matmul_precision
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_gives_pytorchs_types_and_values(floats, device, dtype):
    def block(linear, matmul, x, weight, bias):
        with torch.autocast(device.type, dtype):
            hidden = linear(x, weight, bias, activation="gelu")
            assert hidden.dtype == matmul(x, weight.T).dtype == dtype
            return linear(hidden, weight.T, residual=x)

    ours = with_gradients(functools.partial(block, tcgemm.linear, tcgemm.matmul), *floats)
    theirs = with_gradients(functools.partial(block, pytorch_linear, torch.matmul), *floats)
    assert [x.dtype for x in ours] == [x.dtype for x in theirs] == [torch.float32] * 4
    assert_near(ours, theirs, 2 * torch.finfo(dtype).eps)


def test_gemm_under_autocast_rounds_its_operands_but_not_its_sums(floats, device):
    a, b = floats[0], floats[1].T
    with torch.autocast(device.type, torch.bfloat16):
        assert torch.equal(
            tcgemm.gemm(a, b), tcgemm.gemm(a.bfloat16(), b.bfloat16(), precision=None)
        )
        assert "bf16" in tcgemm.explain(a, b).kernel or a.is_cpu


def test_autocast_saves_no_copy_of_a_weight(floats, device):
    x, weight, _ = floats
    with torch.autocast(device.type, torch.bfloat16):
        y = tcgemm.linear(x, weight)
        assert torch.equal(y, tcgemm.linear(x, weight.bfloat16()))
    assert y.grad_fn.saved_tensors[-1].data_ptr() == weight.data_ptr()


def test_what_autocast_leaves_alone(floats, device):
    a, b = floats[0].detach(), floats[1].detach().T
    exact, out = tcgemm.matmul(a, b), torch.empty(40, 48, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        for keywords in {"precision": None}, {"out": out}, {"dtype": torch.float32}:
            assert torch.equal(tcgemm.matmul(a, b, **keywords), exact)
        with tcgemm.options(precision=None):
            assert torch.equal(tcgemm.matmul(a, b), exact)
        assert tcgemm.matmul(a, b.double()).dtype == torch.float64
        assert tcgemm.matmul(a.int(), b.int()).dtype == torch.int32
        assert tcgemm.matmul(a.to("meta"), b.to("meta")).dtype == torch.float32


@pytest.mark.parametrize("setting", ["high", "medium"])
def test_float32_matmul_precision(floats, device, set_precision, setting):
    """On a GPU, PyTorch takes both for tf32."""
    named = "bf16" if setting == "medium" and device.type == "cpu" else "tf32"
    x, weight, _ = floats
    exact, wide = tcgemm.linear(x, weight), tcgemm.linear(x.double(), weight.double())
    expected = with_gradients(functools.partial(tcgemm.linear, precision=named), *floats)
    set_precision(setting)
    torch.testing.assert_close(with_gradients(tcgemm.linear, *floats), expected, rtol=0, atol=0)
    assert not torch.equal(tcgemm.linear(x, weight), exact)
    assert torch.equal(tcgemm.linear(x, weight, precision=None), exact)
    assert torch.equal(tcgemm.linear(x.double(), weight.double()), wide)
    assert_near([tcgemm.matmul(x, weight.T, dtype=torch.float64)], [wide], 1e-14)

"""Tensors in and out, with no gradients."""

from contextlib import nullcontext

import numpy as np
import pytest
from support.processes import run_script

import tcgemm

torch = pytest.importorskip("torch")

from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

products = pytest.mark.parametrize("product", [tcgemm.gemm, tcgemm.matmul, tcgemm.linear])


@products
def test_the_result_is_of_the_first_operands_kind(product, device):
    x, plain = torch.ones(4, 4, device=device), np.ones((4, 4), "f4")
    for second in x, plain, tcgemm.to_device(plain), x.cpu():
        result = product(x, second)
        assert (type(result), result.device, result.dtype) == (torch.Tensor, device, x.dtype)
        assert (result + 1).tolist() == [[5] * 4] * 4
    assert type(product(plain, x)) is np.ndarray
    assert type(product(tcgemm.to_device(plain), x)) is tcgemm.DeviceArray
    assert product(x.cpu(), x).device.type == "cpu"


def test_vectors_and_empty_axes(device):
    x = torch.ones(3, device=device)
    torch.testing.assert_close(tcgemm.matmul(x, x), x @ x)
    for m, k in (0, 3), (3, 0):
        a = torch.ones(m, k, device=device)
        torch.testing.assert_close(tcgemm.matmul(a, a.T), a @ a.T)


def test_a_result_is_an_ordinary_tensor(device):
    result = tcgemm.gemm(*torch.ones(2, 8, 8, device=device))
    assert result._base is None
    assert result.resize_(100, 100)[0, 0] == 8  # which PyTorch refuses for borrowed memory
    with torch.inference_mode():
        assert tcgemm.gemm(result, result).is_inference()


@pytest.mark.gpu
def test_the_result_and_the_workspace_are_pytorchs_memory():
    a = torch.randn(2048, 2048, device="cuda")
    keywords = {"precision": "bf16"}
    workspace = tcgemm.explain(a, a, **keywords).workspace
    tcgemm.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, own = torch.cuda.memory_allocated(), tcgemm.memory_info().cached
    result = tcgemm.gemm(a, a, **keywords)
    assert torch.cuda.memory_allocated() == before + result.nbytes
    assert (
        torch.cuda.max_memory_allocated() >= before + result.nbytes + workspace > before + a.nbytes
    )
    assert tcgemm.memory_info().cached == own


@pytest.mark.gpu
def test_the_pool_serves_where_pytorch_has_no_room_for_the_workspace():
    run_script(
        """
        import pytest, torch
        a = torch.ones(4096, 4096, device="cuda")
        torch.cuda.set_per_process_memory_fraction(2.3 * a.nbytes / torch.cuda.mem_get_info()[1])
        result = tcgemm.gemm(a, a, precision="bf16")
        assert result[-1, -1] == 4096 and tcgemm.memory_info().cached > 0
        with pytest.raises(torch.cuda.OutOfMemoryError):
            tcgemm.gemm(a, a)
        """
    )


@pytest.mark.gpu
def test_the_current_stream_waits_for_a_result_of_another():
    x, side = torch.ones(256, 256, device="cuda"), torch.cuda.Stream()
    assert (tcgemm.gemm(x, x) == 256).all()  # which loads the kernels
    with torch.cuda.stream(side):
        torch.cuda._sleep(300_000_000)
    assert (tcgemm.gemm(x, x, alpha=2, stream=side) == 512).all()


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float64", "float8_e4m3fn", "complex64"])
def test_pytorchs_types_are_taken_wherever_ours_are(name, device):
    x, dtype = torch.ones(2, 2, device=device), getattr(torch, name)
    result = tcgemm.gemm(x, x, out_dtype=dtype)
    assert result.dtype == dtype
    tcgemm.testing.assert_gemm_close(result, x, x, out_dtype=dtype)
    assert tcgemm.gemm(np.ones(2), np.ones(2), out_dtype=dtype).dtype.name == name
    assert tcgemm.to_device(x, dtype).dtype.name == tcgemm.empty(2, dtype).dtype.name == name
    assert tcgemm.to_device(x).astype(dtype).dtype.name == name
    if dtype.itemsize > 1:
        assert (
            tcgemm.matmul(x, x, dtype=dtype).dtype == tcgemm.matmul(x, x, dtype=name).dtype == dtype
        )
    else:
        assert tcgemm.quantize(x, dtype).values.dtype.name == name


def test_a_type_or_device_that_tcgemm_lacks():
    x = torch.ones(2, 2)
    with pytest.raises(TypeError, match=r"out_dtype is torch\.complex32"):
        tcgemm.gemm(x, x, out_dtype=torch.complex32)
    with pytest.raises(TypeError, match=r"device is device\(type='meta'\)"):
        tcgemm.gemm(x, x, device=torch.device("meta"))


def test_pytorchs_devices_are_taken(device):
    x = torch.ones(2, 2, device=device)
    for spelling in device, str(device), torch.device(device.type):
        assert tcgemm.gemm(x, x, device=spelling).device == device
        assert tcgemm.empty(2, "f4", device=spelling).device == (0 if x.is_cuda else "cpu")
        with tcgemm.options(device=spelling):
            assert (tcgemm.explain(x, x).backend == "cpu") == x.is_cpu


def test_matmul_keeps_bfloat16_and_gemm_the_sum(device):
    x = torch.full((2, 300), 1, dtype=torch.bfloat16, device=device)
    torch.testing.assert_close(tcgemm.matmul(x, x.T), x @ x.T)
    assert tcgemm.gemm(x, x.T).dtype == tcgemm.matmul(x, x.T.float()).dtype == torch.float32
    for dtype in torch.bfloat16, torch.float32:
        out = torch.empty(2, 2, dtype=dtype, device=device)
        assert tcgemm.matmul(x, x.T, out=out) is out
        assert (out == 300).all()
    assert tcgemm.matmul(np.asarray(tcgemm.to_device(x)), x.T).dtype == np.float32


@products
def test_a_subclass_with_storage_is_its_values(product, device):
    class Noted(torch.Tensor):
        pass

    x = torch.ones(2, 2, device=device).as_subclass(Noted)
    assert product(x, x).tolist() == [[2, 2]] * 2


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, x):
        return torch.Tensor._make_wrapper_subclass(cls, x.shape, dtype=x.dtype)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        raise NotImplementedError(function)


UNREADABLE = {
    "sparse": lambda x: x.to_sparse(),
    "nested tensor": lambda x: torch.nested.nested_tensor([x[0], x[1]]),
    "nested": lambda x: torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged),
    "Wrapper, a subclass with no storage": Wrapper,
    "layout torch._mkldnn": lambda x: x.to_mkldnn(),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("wants_gradient", [False, True])
@pytest.mark.parametrize("cause", UNREADABLE)
@products
def test_a_tensor_with_no_plain_storage_is_refused_by_name(product, cause, wants_gradient):
    odd, x = UNREADABLE[cause](torch.ones(2, 2)), torch.ones(2, 2, requires_grad=wants_gradient)
    for pair in (odd, x), (x, odd):
        with pytest.raises(TypeError, match=cause):
            product(*pair)


@products
def test_meta_tensors_give_a_meta_tensor(product):
    x = torch.ones(5, 4, 4, device="meta", dtype=torch.bfloat16, requires_grad=True)
    result = product(x, x[0])
    assert (result.shape, result.is_meta) == (x.shape, True)
    assert result.dtype == (torch.float32 if product is tcgemm.gemm else x.dtype)
    assert torch.autograd.grad(result.sum(), x)[0].shape == x.shape
    with pytest.raises(ValueError, match="cannot be multiplied"):
        product(x, x[0, :3, :3])
    for mode in nullcontext(), FlopCounterMode(display=False):
        with mode, pytest.raises(TypeError, match="is a meta tensor"):
            product(torch.ones(4, 4), x[0].detach())


def test_malformed_calls_get_the_usual_messages():
    x = torch.ones(2, 2, requires_grad=True)
    for call, message in (
        (lambda: tcgemm.gemm(x), "b is missing"),
        (lambda: tcgemm.gemm(x, x, a=x), "a was given twice"),
        (lambda: tcgemm.gemm(x, x, x, x), "at most 3"),
        (lambda: tcgemm.matmul(a=x, b=x), "a keyword is 'a'"),
        (lambda: tcgemm.linear(x, x, alpha=2), "a keyword is 'alpha'"),
        (lambda: tcgemm.gemm(x, x, activation="gelu"), "a keyword is 'activation'"),
    ):
        with pytest.raises(TypeError, match=message):
            call()
    with pytest.raises(ValueError, match="activation is 'swish'"):
        tcgemm.linear(x, x, activation="swish")


def test_functions_that_only_look_take_parameters(device):
    layer = torch.nn.Linear(64, 32, device=device)
    x = torch.randn(8, 64, device=device)
    assert tcgemm.explain(tcgemm.linear, x, layer.weight, bias=layer.bias).n == 32
    assert tcgemm.quantize(layer.weight).values.shape == (32, 64)
    tcgemm.testing.assert_gemm_close(layer(x), x, layer.weight.T, layer.bias)


@pytest.mark.gpu
def test_tuning_on_parameters_serves_their_later_products(tmp_path):
    run_script(
        """
        import torch
        w = torch.nn.Parameter(torch.randn(256, 512, device="cuda", dtype=torch.bfloat16))
        arguments = tcgemm.matmul, w[:128], w.T
        tcgemm.tune(*arguments)
        assert tcgemm.explain(*arguments).reason.startswith("tuned")
        """,
        XDG_CACHE_HOME=str(tmp_path),
    )


def test_pytorch_is_imported_only_for_its_sake():
    run_script(
        """
        tcgemm.gemm([[1.0]], [[2.0]], out_dtype="f4", device="cpu"), dir(tcgemm)
        assert not {"torch", "cupy", "jax"} & set(sys.modules)
        import torch
        x = torch.ones(2, 2, requires_grad=True)
        tcgemm.torch.convert(torch.nn.Linear(2, 2))(tcgemm.gemm(x, x)).sum().backward()
        assert "torch._dynamo" not in sys.modules  # which takes seconds
        """
    )

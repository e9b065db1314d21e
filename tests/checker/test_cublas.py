"""tcgemm.testing raises no false alarm on cuBLAS, reached through PyTorch and CuPy."""

import pytest
from support.arrays import operands, sample

from tcgemm.testing import assert_gemm_close

pytestmark = pytest.mark.gpu
SIZES = [(32, 48, 16), (128, 256, 512), (256, 128, 4096), (32, 32, 16384)]
DECLARED = {
    "allow_tf32": ("float32", {"precision": "tf32"}),
    "allow_fp16_reduced_precision_reduction": ("float16", {"accumulate": "fp16"}),
    "allow_fp16_accumulation": ("float16", {"accumulate": "fp16"}),
}


@pytest.fixture
def torch(set_in_pytorch):
    module = pytest.importorskip("torch")
    for switch in (*DECLARED, "allow_bf16_reduced_precision_reduction"):
        set_in_pytorch(switch, False)
    return module


def tensors(torch, dtype, sizes=SIZES):
    """Normal data, and then positive data, on which chopping does most harm."""
    for size in sizes:
        a, b = (torch.tensor(x, device="cuda") for x in operands(*size, "float64"))
        for pair in (a, b), (a.abs(), b.abs()):
            yield (x.to(getattr(torch, dtype)) for x in pair)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats(torch, dtype):
    for a, b in tensors(torch, dtype, [*SIZES, (1, 77, 333), (65, 33, 1001)]):
        assert_gemm_close(a @ b, a.requires_grad_(), b)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_alpha_beta_and_c(torch, dtype):
    for a, b in tensors(torch, dtype):
        c = torch.tensor(sample((len(a), b.shape[1]), dtype), device="cuda")
        assert_gemm_close(torch.addmm(c, a, b, alpha=0.3, beta=-1.7), a, b, c, alpha=0.3, beta=-1.7)


@pytest.mark.parametrize("switch", DECLARED)
def test_lower_precision_that_is_declared(torch, set_in_pytorch, switch):
    set_in_pytorch(switch, True)
    dtype, keywords = DECLARED[switch]
    for a, b in tensors(torch, dtype):
        assert_gemm_close(a @ b, a, b, **keywords)


@pytest.mark.hopper
@pytest.mark.parametrize("switch", ["allow_tf32", "allow_fp16_accumulation"])
def test_lower_precision_that_is_not(torch, set_in_pytorch, switch):
    set_in_pytorch(switch, True)
    a, b = next(tensors(torch, DECLARED[switch][0], [(512, 512, 256)]))
    with pytest.raises(AssertionError, match="are off"):
        assert_gemm_close(a @ b, a, b)


@pytest.mark.hopper
@pytest.mark.parametrize("out_dtype", ["float32", "bfloat16"])
def test_float8(torch, out_dtype):
    one = torch.ones((), device="cuda")
    for a, b in tensors(torch, "float8_e4m3fn"):
        keywords = {"out_dtype": getattr(torch, out_dtype), "use_fast_accum": False}
        assert_gemm_close(torch._scaled_mm(a, b.T.contiguous().T, one, one, **keywords), a, b)


def test_int8(torch):
    for size in SIZES:
        a, b = (torch.tensor(x, device="cuda") for x in operands(*size, "int8"))
        assert_gemm_close(torch._int_mm(a, b.T.contiguous().T), a, b)


def test_cupy():
    cupy = pytest.importorskip("cupy")
    a, b = map(cupy.asarray, operands(70, 90, 500, "float32"))
    assert_gemm_close(a @ b, a, b)

"""x @ x.T and x.T @ x on a GPU."""

import itertools

import numpy as np
import pytest
from support.arrays import in_layout, sample
from support.cases import ALONE, CLUSTERS, GEMM_KERNELS
from support.reference import assert_same

import tcgemm
from tcgemm.testing import assert_gemm_close

pytestmark = pytest.mark.gpu

TYPES = ["float16", "float32", "float64", "complex64", "complex128", "int8", "int32"]
GPU_KERNELS = [k for k in GEMM_KERNELS if k.available and k.backend not in ("cpu", "emulated")]


def whole_numbers(shape, dtype, seed=0):
    """Their products are exact."""
    return np.round(sample(shape, np.result_type(dtype, "f4"), seed)).astype(dtype)


def exact_square(x):
    wide = x.astype(np.result_type(x, "f8"))
    return wide @ wide.mT


@pytest.mark.parametrize("dtype", TYPES[:5])
@pytest.mark.parametrize("shape", [(70, 300), (3, 333, 90), (130, 9000)])
def test_the_result_is_exactly_symmetric(dtype, shape, place):
    for order in "CF":
        values = in_layout(sample(shape, dtype), order)
        x = place(values)
        result = np.asarray(tcgemm.gemm(x, x.mT, backend="gpu"))
        assert_same(result, result.mT)
        assert_gemm_close(result, values, values.mT)
        out = place(in_layout(np.zeros_like(result), "F"))
        assert_same(tcgemm.gemm(x, x.mT, out=out, backend="gpu"), result)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", TYPES)
def test_c_need_not_be_symmetric(dtype, place):
    values = whole_numbers((2, 290, 50), dtype)
    x, expected = place(values), exact_square(values)
    c = whole_numbers(expected.shape, tcgemm.gemm(values, values.mT).dtype, seed=1)
    out = place(c.copy())
    tcgemm.gemm(x, x.mT, out, alpha=2, beta=3, out=out, backend="gpu")
    assert_same(out, (2 * expected + 3 * c).astype(c.dtype))


@pytest.mark.hopper
@pytest.mark.parametrize("kernel", GPU_KERNELS, ids=lambda kernel: kernel.name)
def test_every_kernel_leaves_no_tile_out(kernel):
    dtype = kernel.operand_types[0]
    if "thin" in kernel.name or "small" in kernel.name or dtype in ("tf32", "bfloat16"):
        pytest.skip("it takes no triangle, or shares its code with another")
    accumulate = "fp16" if kernel.sum_type == "float16" else None
    for rows in (2309, 2560):
        values = (np.random.default_rng(rows).random((rows, 900)) < 0.2).astype("f4")
        x, expected = tcgemm.to_device(values).astype(dtype), values @ values.T
        for cluster in CLUSTERS[:3] if kernel.backend == "wgmma" else [ALONE]:
            out = tcgemm.to_device(np.full((rows, rows), -1, kernel.sum_type))
            keywords = {"backend": kernel.name, "accumulate": accumulate}
            tcgemm.gemm(x, x.T, out=out, **keywords, _partition=(cluster, 1))
            assert_same(out, expected.astype(kernel.sum_type))


@pytest.mark.hopper
@pytest.mark.parametrize("dtype", TYPES[:5])
@pytest.mark.parametrize("shape", [(2900, 700), (520, 20000), (9, 700, 400)])
def test_host_chunks_and_the_device_give_the_same_bits(dtype, shape):
    x = sample(shape, dtype)
    on_device = tcgemm.to_device(x)
    result = tcgemm.gemm(on_device, on_device.mT).numpy()
    assert_same(result, result.mT)
    assert_gemm_close(result[..., -70:, :], x[..., -70:, :], x.mT)
    if (
        tcgemm.explain(x, x.mT, backend="gpu").splits
        == tcgemm.explain(on_device, on_device.mT).splits
    ):
        assert_same(tcgemm.gemm(x, x.mT, backend="gpu"), result)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("limit", [None, 3 << 20, 600 << 10, 100 << 10])
@pytest.mark.parametrize("shape", [(530, 70), (2, 270, 40), (40, 9000)])
def test_chunks(dtype, limit, shape):
    x = whole_numbers(shape, dtype)
    expected = exact_square(x)
    result = tcgemm.gemm(x, x.mT, backend="gpu", memory_limit=limit)
    assert_same(result, expected.astype(result.dtype))
    c = whole_numbers(expected.shape[-1], result.dtype, seed=1)
    result = tcgemm.gemm(x, x.mT, c, backend="gpu", memory_limit=limit)
    assert_same(result, (expected + c).astype(result.dtype))


def test_a_layer_on_its_own_weight():
    x, bias = whole_numbers((530, 70), "f2"), whole_numbers(530, "f2", seed=1)
    expected = np.maximum(exact_square(x) + bias, 0).astype("f2")
    for limit in (None, 600 << 10):
        result = tcgemm.linear(x, x, bias, activation="relu", backend="gpu", memory_limit=limit)
        assert_same(result, expected)


@pytest.mark.parametrize("name", [k.name for k in GPU_KERNELS if "mma_f32" in k.name])
def test_a_chunk_that_is_symmetric_by_chance(name):
    x = whole_numbers((768, 64), "float32")
    on_gpu = tcgemm.to_device(x)
    for shift, limit in itertools.product((64, 128, 256), (100_000, 200_000, 400_000)):
        result = tcgemm.gemm(on_gpu[shift:], on_gpu[:-shift].T, backend=name, memory_limit=limit)
        assert_same(result, x[shift:] @ x[:-shift].T)

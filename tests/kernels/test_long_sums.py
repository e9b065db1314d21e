"""However long K is, a float32 sum does not drift."""

import numpy as np
import pytest
from support.arrays import sample
from support.cases import on_gpu
from support.reference import assert_same

import tcgemm

ALLOWED = 1.5e-4
K_SLICE = 16384
H100, T4 = (90, 132, 227 << 10), (75, 40, 64 << 10)


def uniform(shape, dtype):
    return np.random.default_rng(0).random(shape, np.float32).astype(dtype)


def sliding(rows, k, dtype):
    """Each row is the one before it, moved on by eight."""
    return np.lib.stride_tricks.sliding_window_view(uniform(k + 8 * rows - 8, dtype), k)[::8]


def assert_near(actual, a, b):
    np.testing.assert_allclose(actual, a.astype("f8") @ b.astype("f8"), rtol=ALLOWED)


@pytest.mark.parametrize("reproducible", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_million_terms_of_one_sign(backend, dtype, reproducible):
    a = uniform((2, 10**6), dtype)
    assert_near(tcgemm.gemm(a, a.T, reproducible=reproducible), a, a.T)
    assert_near(tcgemm.linear(a, a, out_dtype="f4", reproducible=reproducible), a, a.T)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_same_emulated(dtype):
    a = uniform((2, 10**6), dtype)
    assert_near(tcgemm.gemm(a, a.T, backend="emulated"), a, a.T)


@pytest.mark.large
@pytest.mark.parametrize("where", [on_gpu("auto"), on_gpu("wmma")])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("size", "k"), [(2048, 10**6), (256, 10**7)])
def test_a_result_large_enough_to_fill_the_gpu(where, dtype, size, k):
    memory = tcgemm.to_device(uniform(k + 8 * size, dtype))
    a = memory._view(0, (size, k), (16, 2))
    ends = a[:: size - 1].numpy()
    d = tcgemm.gemm(a, a.T, backend=where)
    assert_near(d[:: size - 1, :: size - 1].numpy(), ends, ends.T)


@pytest.mark.parametrize("reproducible", [False, True])
@pytest.mark.parametrize("where", ["cpu", pytest.param("simt", marks=pytest.mark.hopper)])
def test_equal_terms_whose_rounding_errors_all_point_one_way(where, reproducible):
    k = 3 * 10**7
    a = np.broadcast_to(np.float32(0.37), k)
    d = tcgemm.gemm(a, a, backend=where, reproducible=reproducible)
    assert d == pytest.approx(k * float(a[0]) ** 2, rel=ALLOWED)


@pytest.mark.gpu
def test_nor_do_those_of_thousands_of_chunks_along_k():
    a = np.full(2 * 10**6, 0.37, np.float16)
    keywords = {"backend": "gpu", "memory_limit": 8 << 10}
    assert tcgemm.explain(a, a, **keywords).tiles > 2000
    assert tcgemm.gemm(a, a, **keywords) == pytest.approx(len(a) * float(a[0]) ** 2, rel=1e-5)


def test_slices_end_at_fixed_places_and_are_added_in_float64():
    a = uniform((3, 3 * K_SLICE + 5), np.float16)
    slices = (a[:, start : start + K_SLICE] for start in range(0, a.shape[1], K_SLICE))
    sums = [tcgemm.gemm(x, x.T, backend="emulated").astype("f8") for x in slices]
    assert_same(tcgemm.gemm(a, a.T, backend="emulated"), sum(sums).astype("f4"))


@pytest.mark.hopper
@pytest.mark.parametrize("out_dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e4m3fn"])
@pytest.mark.parametrize("k", [K_SLICE, K_SLICE + 1, 17 * K_SLICE + 5])
def test_hopper_ends_them_at_the_same_places(place, k, dtype, out_dtype):
    a, b, c = sample((5, k), dtype, 1), sample((k, 20), dtype, 2), sample(20, "f4")
    a[0, -1], a[1, 0] = np.nan, 0
    keywords = {"alpha": 0.3, "out_dtype": out_dtype, "precision": "tf32"}
    on_hopper = tcgemm.gemm(place(a), b, c, backend="wgmma", reproducible=True, **keywords)
    assert_same(on_hopper, tcgemm.gemm(a, b, c, backend="emulated", **keywords))


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("shape", [(1, 40), (40, 3), (30, 70)])
def test_the_cpus_slices_of_k_with_an_epilogue_and_threads(shape, dtype):
    k = 2**18 + 77
    a, b = sliding(shape[0], k, "f4"), sliding(shape[1], k, "f4")
    a, b, c = (9 * a).astype(dtype), (9 * b).astype(dtype).T, np.arange(shape[1]) * 10**6
    d = tcgemm.gemm(a, b, c, alpha=2, backend="cpu", threads=3)
    np.testing.assert_allclose(d, 2 * (a.astype("f8") @ b) + c, rtol=1e-5 * (dtype != "int8"))
    assert_same(tcgemm.gemm(a, b, c, alpha=2, backend="cpu", threads=1), d)


@pytest.mark.skipif(not tcgemm.info().cuda_version, reason="needs the GPU's kernels")
@pytest.mark.parametrize("reproducible", [False, True])
@pytest.mark.parametrize("gpu", [H100, T4])
@pytest.mark.parametrize("k", [K_SLICE, K_SLICE + 1, 10**6, 10**7])
def test_no_plan_leaves_a_longer_sum_in_the_tensor_cores(k, gpu, reproducible):
    a, b = (np.broadcast_to(np.float16(1), shape) for shape in ((2048, k), (k, 2048)))
    plan = tcgemm.explain(a, b, reproducible=reproducible, _pretend_gpu=gpu)
    assert plan.splits * K_SLICE >= k
    assert (plan.splits == 1) == (k == K_SLICE)

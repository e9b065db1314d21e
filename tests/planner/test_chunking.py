"""Chunking is a pure function too, so it is tested on products that nobody could allocate here."""

import numpy as np
import pytest
from support.arrays import phantom

import tcgemm

pytestmark = pytest.mark.skipif(not tcgemm.info().cuda_version, reason="built without CUDA")

GIB = 1 << 30
T4, H100 = (75, 40, 65536, 16 * GIB, 32), (90, 132, 232448, 16 * GIB)


def plan_and_passes(a, b, gpu=H100, **keywords):
    """The plan, and how many times a and b go up."""
    __tracebackhide__ = True  # or a failure would print them
    plan = tcgemm.explain(a, b, _pretend_gpu=gpu, **keywords)
    uploaded = {copy.array: copy.nbytes for copy in plan.copies if copy.action == "upload"}
    return plan, (uploaded["a"] / a.nbytes, uploaded.get("b", 0) / b.nbytes)


@pytest.mark.parametrize("gpu", [T4, H100])
@pytest.mark.parametrize("dtype", ["float16", "int8", "float64"])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(4096,) * 3, (16384,) * 3, (1 << 24, 1024, 1024), (256, 1 << 24, 1024), (512, 512, 1 << 26)],
)
def test_each_byte_goes_up_once_if_one_operand_or_the_result_fits(m, n, k, dtype, gpu):
    plan, passes = plan_and_passes(phantom(m, k, dtype=dtype), phantom(k, n, dtype=dtype), gpu)
    assert passes == (1, 1)
    assert plan.tiles > 1
    assert plan.workspace < 16 * GIB


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(500, 500), (16384, 4096), (1024, 1 << 20), (40, 2000, 2000)])
def test_an_operand_times_its_own_transpose_goes_up_once(shape, dtype):
    for x in (
        phantom(*shape, dtype=dtype),
        phantom(*shape[:-2], shape[-1], shape[-2], dtype=dtype).mT,
    ):
        assert plan_and_passes(x, x.mT, (*H100[:3], 64 * GIB))[1] == (1, 0)


def test_a_small_product_stays_whole():
    assert plan_and_passes(phantom(512, 512), phantom(512, 512))[0].tiles == 1


def test_under_a_limit_one_operand_goes_up_as_seldom_as_it_can():
    x = phantom(32768, 32768)
    plan, passes = plan_and_passes(x, x, out_dtype=np.float16, memory_limit=GIB)
    assert passes == (3, 1)
    assert plan.workspace <= GIB
    assert plan.splits == 2  # which is the fewest for so long a sum


def test_slower_kernels_get_smaller_chunks():
    plans = [
        plan_and_passes(*[phantom(8192, 8192, dtype=np.float64)] * 2, gpu)[0] for gpu in (H100, T4)
    ]
    assert plans[1].tiles > 10 * plans[0].tiles


@pytest.mark.parametrize(
    ("k", "n", "gpu"), [(10**5, 1024, T4), (10**6, 1024, T4), (10**6, 2048, (*H100[:3], 80 * GIB))]
)
def test_k_is_cut_where_small_chunks_would_leave_the_gpu_idle(k, n, gpu):
    x, y = (phantom(k, n, dtype=np.float64) for _ in range(2))
    plan, passes = plan_and_passes(x.T, y, gpu, backend="simt")
    assert passes == (1, 1)
    assert plan.splits >= plan.tiles - 1 > 1


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("k", [1 << shift for shift in range(14, 21, 2)])
def test_no_layout_changes_how_k_is_cut(dtype, k):
    def layouts(rows, columns):
        return phantom(rows, columns, dtype=dtype), phantom(columns, rows, dtype=dtype).T

    roomy = (*H100[:3], 256 * GIB)
    plans = [plan_and_passes(a, b, roomy)[0] for a in layouts(1000, k) for b in layouts(k, 1000)]
    assert len({(plan.tiles, plan.splits) for plan in plans}) == 1


def test_few_chunks_reserve_few_shares():
    a, b = phantom(128, 10**6), phantom(10**6, 128)
    assert plan_and_passes(a, b)[0].workspace < 1.1 * (a.nbytes + b.nbytes)


def test_the_workspace_counts_the_copy_of_an_out_that_overlaps():
    x = phantom(1 << 20, 1024)
    plans = [plan_and_passes(x, x[:1024], out=out, out_dtype=x.dtype)[0] for out in (None, x)]
    assert plans[1].workspace == plans[0].workspace + x.nbytes


def test_chunks_split_k_as_the_whole_product_would():
    a, b = phantom(512, 65536), phantom(65536, 256)
    plans = [plan_and_passes(a, b, memory_limit=limit)[0] for limit in (None, 200 << 20)]
    assert plans[0].splits == plans[1].splits > 1


@pytest.mark.parametrize("dtype", ["float32", "int32", "complex64"])
def test_the_operand_that_chunks_share_is_split_once(dtype):
    x = phantom(8192, 8192, dtype=dtype)
    kernel = "wgmma" if dtype == "int32" else "wgmma_f32_128x192"  # and not residues
    plan = tcgemm.explain(x, x, backend=kernel, _pretend_gpu=H100)
    split = {copy.array: copy.nbytes for copy in plan.copies if copy.action == "split"}
    assert plan.tiles > 10
    once, real_form = 1.5 * x.nbytes, 2 if dtype == "complex64" else 1
    assert real_form * split["a"] == split["b"] <= real_form * once


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_split_algorithm_gives_way_to_simt_where_memory_is_short(dtype):
    x = phantom(4096, 4096, dtype=dtype)
    for limit, backend in ((GIB, "wgmma"), (1 << 20, "simt"), (40 << 10, "simt")):
        assert tcgemm.explain(x, x, memory_limit=limit, _pretend_gpu=H100).backend == backend

"""What the wgmma back end adds: clusters, blocks that take many tiles, and TMA.

Most operands are small integers, so that any type and order of summation gives the exact result.
"""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import in_layout, operands
from support.cases import ALONE, CLUSTERS, LAYOUTS, PAIRS, sanitizer_marks
from support.reference import assert_same

import tcgemm

pytestmark = pytest.mark.hopper

STORED_TYPES = {"tf32": "float32"}


def kernels(*families):
    rows = [k for k in tcgemm.kernels() if k.backend == "wgmma"]
    chosen = [k for k in rows if k.name.rpartition("_")[0].removeprefix("wgmma_") in families]
    return pytest.mark.parametrize(
        "kernel", [pytest.param(k, id=k.name, marks=sanitizer_marks(k)) for k in chosen]
    )


@functools.lru_cache(maxsize=4)
def integer_problem(m, n, k, batch=()):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, (*batch, *shape)).astype("f4") for shape in ((m, k), (k, n)))
    return a, b, a @ b


def multiply(kernel, a, b, layout="CF", cluster=ALONE, k_slices=1, **keywords):
    name = kernel.operand_types[0]
    a, b = (x.astype(STORED_TYPES.get(name, name)) for x in (a, b))
    return tcgemm.gemm(
        in_layout(a, layout[0]),
        in_layout(b, layout[1]),
        backend=kernel.name,
        precision="tf32" if name == "tf32" else None,
        _partition=(cluster, k_slices),
        **keywords,
    )


@kernels("f16", "i8", "fp8")
def test_every_cluster_with_a_ragged_last_tile_and_step(kernel):
    m, n, k = 2 * kernel.tile[0] + 9, 2 * kernel.tile[1] + 20, 18 * kernel.tile[2] + 7
    a, b, expected = integer_problem(m, n, k, batch=(2,))
    for cluster in CLUSTERS:
        for layout in LAYOUTS if "f16" in kernel.name else ["CF"]:
            result = multiply(kernel, a, b, layout, cluster)
            assert_same(result, expected.astype(kernel.sum_type))
        result = multiply(kernel, a, b, cluster=cluster, k_slices=3)
        assert_same(result, expected.astype(kernel.sum_type))


@kernels("f16", "tf32")
def test_clusters_larger_than_the_product(kernel):
    a, b, expected = integer_problem(3, 5, 7)
    for cluster in CLUSTERS:
        for layout in LAYOUTS:
            assert_same(multiply(kernel, a, b, layout, cluster), expected)


@pytest.mark.parametrize("k", [40, 400])
@kernels("f16", "i8", "fp8")
def test_blocks_that_store_one_tile_while_they_sum_the_next(kernel, k):
    """Each way of storing, with fewer steps than a tile has subtiles, and with more."""
    m, n = 17 * kernel.tile[0] - 5, (9 if kernel.tile[0] == 128 else 18) * kernel.tile[1] - 8
    a, b, expected = integer_problem(m, n, k)
    c = tcgemm.to_device(np.arange(n, dtype=kernel.sum_type))
    for cluster, out_dtype in zip([ALONE, *PAIRS], [kernel.sum_type, "f2", "f4"], strict=True):
        result = multiply(kernel, a, b, cluster=cluster, out_dtype=out_dtype)
        assert_same(result, expected.astype(out_dtype))
        odd = multiply(kernel, a, b[:, 1:], cluster=cluster, out_dtype=out_dtype)
        assert_same(odd, result[:, 1:])
    result = multiply(kernel, a, b, c=c, alpha=2, beta=-1)
    assert_same(result, (2 * expected - np.arange(n)).astype(kernel.sum_type))


@pytest.mark.parametrize("k", [24, 150])
@pytest.mark.parametrize("cluster", [ALONE, *PAIRS])
@pytest.mark.parametrize("name", ["wgmma_f16_128x64", "wgmma_f16_64x32", "wgmma_f32_128x128"])
def test_an_operand_that_all_tiles_share_stays_in_the_stages(name, cluster, k):
    a, b, expected = integer_problem(400_000, 24, k)
    x, y = (tcgemm.to_device(each, "f2" if "f16" in name else "f4") for each in (a, b))
    keywords = {"backend": name, "_partition": (cluster, 1)}
    assert_same(tcgemm.gemm(x, y, **keywords), expected)
    assert_same(tcgemm.gemm(y.T, x.T, **keywords), expected.T)


@pytest.mark.parametrize("cluster", [ALONE, *PAIRS])
@pytest.mark.parametrize("name", ["wgmma_f32_128x128", "wgmma_f32_128x192"])
def test_c_is_read_before_its_stage_is_filled_again(name, cluster):
    """One consumer's products keep shared memory so busy that the other's reads fall far behind."""
    a, b, product = integer_problem(6144, 4096, 192)
    c = np.random.default_rng(1).integers(1, 1000, product.shape).astype("f4")
    arrays = [tcgemm.to_device(x) for x in (a, in_layout(b, "F"), c)]
    for _ in range(3):
        result = tcgemm.gemm(*arrays, alpha=0.5, backend=name, _partition=(cluster, 1))
        assert_same(result, product / 2 + c)


@pytest.mark.sanitize
@pytest.mark.parametrize("cluster", CLUSTERS)
@pytest.mark.parametrize("out_dtype", ["float16", "bfloat16", "float32"])
def test_results_with_any_pitch_leave_their_neighbours_alone(cluster, out_dtype):
    a, b, expected = integer_problem(150, 466, 70)
    a, b = a.astype("f2"), b.astype("f2")
    for width, columns in [(480, np.s_[:466]), (471, np.s_[3:469]), (940, np.s_[931::-2])]:
        whole = np.full((160, width), 99, out_dtype)
        frame = tcgemm.to_device(whole)
        keywords = {"out": frame[2:152, columns], "alpha": 0.5, "_partition": (cluster, 1)}
        plan = tcgemm.explain(a, b, **keywords)
        assert plan.fused
        assert [copy.array for copy in plan.copies] == ["a", "b"]
        tcgemm.gemm(a, b, **keywords)
        whole[2:152, columns] = expected / 2
        assert_same(frame, whole)


@pytest.mark.parametrize("cluster", CLUSTERS)
@kernels("f16")
def test_tiles_that_overlap_at_the_edges_update_c_once(kernel, cluster):
    a, b, expected = integer_problem(2 * kernel.tile[0] + 21, 2 * kernel.tile[1] + 11, 200)
    c = tcgemm.to_device(np.ones_like(expected))
    multiply(kernel, a, b, cluster=cluster, c=c, beta=3, out=c)
    assert_same(c, expected + 3)


def test_pitches_that_are_negative_zero_or_overlapping():
    torch = pytest.importorskip("torch")
    a, b, _ = integer_problem(200, 136, 96)
    a, b = (torch.tensor(x, dtype=torch.float16, device="cuda") for x in (a, b))
    windows = a.flatten().unfold(0, 96, 8)[:200]
    for x, y in [
        (tcgemm.to_device(a)[::-1], tcgemm.to_device(b)[::-1]),
        (tcgemm.to_device(a), tcgemm.to_device(b[:1].expand(96, 136))),
        (tcgemm.to_device(windows), tcgemm.to_device(b)),
    ]:
        assert_same(tcgemm.gemm(x, y), x.numpy().astype("f4") @ y.numpy())


def test_each_product_of_a_chain_sees_the_last_one_whole():
    """A kernel starts before the one it follows has ended."""
    size = 1024
    x = tcgemm.to_device(integer_problem(size, size, size)[0], "f2")
    shift = tcgemm.to_device(np.roll(np.eye(size, dtype="f2"), 1, axis=0))
    expected, y = np.roll(x.numpy(), 200, axis=0), tcgemm.empty(x.shape, "f2")
    for turn in range(200):
        tcgemm.gemm(shift, x, out=y, _partition=(CLUSTERS[turn % 6], 1 + turn % 5 // 4))
        x, y = y, x
    assert_same(x, expected)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_sums_are_promoted(dtype):
    """Left in the tensor core, these sums would be short by half."""
    random = np.random.default_rng(0)
    a, b = (random.random(shape).astype(dtype) for shape in ((64, 65536), (65536, 64)))
    assert tcgemm.explain(a, b).kernel.startswith("wgmma_fp8")
    result = tcgemm.gemm(a, b, _partition=(ALONE, 1))
    np.testing.assert_allclose(result, a.astype("f8") @ b.astype("f8"), rtol=3e-3)


@pytest.mark.parametrize(("m", "n", "k"), [(3, 700, 9000), (200, 130, 20000), (900, 1100, 600)])
def test_no_layout_changes_a_bit(m, n, k):
    a, b = operands(m, n, k)
    expected = tcgemm.gemm(a, b, backend="gpu")
    for layout in LAYOUTS:
        x, y = (tcgemm.to_device(in_layout(*pair)) for pair in zip((a, b), layout, strict=True))
        assert_same(tcgemm.gemm(x, y), expected)
        assert_same(tcgemm.gemm(x, y, out=np.empty((m, n), np.float32, order="F")), expected)


def test_tma_rounds_to_tf32_without_a_packing_step():
    a = tcgemm.empty((512, 512), np.float32)
    assert tcgemm.explain(a, a.T, precision="tf32").copies == ()


def test_a_new_threads_first_call_needs_no_other_cuda_call_before_it():
    x, y = tcgemm.to_device(np.ones((64, 64), "f2")), tcgemm.empty((64, 64), "f4")
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(tcgemm.gemm, x, x, out=y).result(), np.full((64, 64), 64, "f4"))

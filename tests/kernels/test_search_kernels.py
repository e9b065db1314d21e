"""The GPU's ways through a search: its bins, teams, kernels and chunks.

The CPU, which tests/api/test_nearest.py checks against brute force, must give the same bits.
"""

import ml_dtypes
import numpy as np
import pytest
from support.arrays import in_layout, sample
from support.cases import ALONE, GEMM_KERNELS, LAYOUTS, PAIRS
from support.neighbours import HARD_DATA, METRICS, hard_data

import tcgemm

pytestmark = pytest.mark.gpu
each_metric = pytest.mark.parametrize("metric", METRICS)


def check(queries, points, k, metric="euclidean", place=tcgemm.to_device, **options):
    """Returns the plan. Of many queries, the CPU takes some in every lane."""
    step = len(queries) * len(points) // 3_000_000 | 1
    expected = tcgemm.nearest(queries[::step], points, k, metric=metric, backend="cpu")
    arguments, options = (place(queries), place(points), k), {"backend": "gpu"} | options
    found = tcgemm.nearest(*arguments, metric=metric, **options)
    for actual, wanted in zip(found[::-1], expected[::-1], strict=True):
        np.testing.assert_array_equal(np.asarray(actual)[::step], wanted, strict=True)
    return tcgemm.explain(tcgemm.nearest, *arguments, metric=metric, **options)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("where", ["gpu", "simt"])
@pytest.mark.parametrize(
    ("queries", "points", "k"),
    [
        (1030, 300, 4),
        (1030, 300, 40),
        (5, 3000, 2),
        (5, 3000, 300),
        (3, 2000, 1030),
        (2, 9000, 4500),
    ],
)
def test_each_size_of_team_and_of_heap(dtype, where, queries, points, k):
    check(*hard_data("few levels", queries, points, 9, dtype), k, backend=where)


@pytest.mark.large
@each_metric
@pytest.mark.parametrize("kind", HARD_DATA)
@pytest.mark.parametrize(("dtype", "where"), [("f2", "gpu"), ("f4", "gpu"), ("f2", "wmma")])
@pytest.mark.parametrize(
    ("queries", "points", "k"),
    [
        (16400, 1000, 1),
        (16400, 300, 16),
        (16400, 40, 9),
        (1100, 5000, 10),
        (40, 70_000, 10),
        (9, 70_000, 500),
    ],
)
def test_hard_data_in_each_way_of_selecting(metric, kind, dtype, where, queries, points, k):
    check(*hard_data(kind, queries, points, 20, dtype), k, metric, backend=where)


@pytest.mark.large
@pytest.mark.sanitize
@pytest.mark.parametrize("where", ["gpu", "simt"])
@pytest.mark.parametrize("k", [1, 6])
def test_shortlists_that_leave_queries_open(where, k):
    check(*hard_data("few levels", 16400, 300, 9, np.float16), k, backend=where)


@pytest.mark.large
@each_metric
@pytest.mark.parametrize("kind", ["normal", "a random walk", "duplicates", "not finite"])
@pytest.mark.parametrize(("dtype", "width"), [("f2", 136), ("f8", 11), ("i1", 64)])
def test_shortlists_carry_their_heaps(metric, kind, dtype, width):
    with np.errstate(invalid="ignore"):
        x, y = hard_data(kind, 17000, 20000, width, dtype)
    assert check(x, y, 3, metric, memory_limit=40 << 20).tiles > 1


@pytest.mark.hopper
@each_metric
@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, "i1", "u1", "f4", "f8"])
@pytest.mark.parametrize("cluster", [ALONE, *PAIRS], ids=str)
@pytest.mark.parametrize(
    ("queries", "points", "width", "k"),
    [(1, 40, 16, 32), (130, 257, 64, 1), (700, 9000, 400, 32), (3000, 2500, 128, 2)],
)
def test_hopper_fuses_it(metric, dtype, cluster, queries, points, width, k):
    x, y = sample((queries, width), dtype), sample((points, width), dtype, seed=1)
    plan = check(x, y, k, metric, _partition=(cluster, 1))
    assert plan.fused
    assert (plan.copies == ()) == (np.dtype(dtype).itemsize <= 2)


@pytest.mark.hopper
@each_metric
@pytest.mark.parametrize("points", [9, 700, 1024, 2000])
@pytest.mark.parametrize("width", [24, 128, 200])
def test_blocks_that_keep_to_one_column_of_tiles(metric, points, width):
    check(
        sample((70_001, width)), sample((points, width), seed=1), 2, metric, _partition=(ALONE, 1)
    )


def transposed_if_fortran(x):
    return tcgemm.to_device(x) if x.flags.c_contiguous else tcgemm.to_device(x.T).T


@pytest.mark.hopper
@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_16_bit_rows_are_read_in_place_in_either_order(dtype, layout):
    arrays = sample((136, 200), dtype), sample((1000, 200), dtype, seed=1)
    plan = check(*map(in_layout, arrays, layout), 5, place=transposed_if_fortran)
    assert (plan.fused, plan.copies) == (True, ())


@pytest.mark.hopper
def test_the_best_is_found_at_each_position_of_a_bin():
    points = sample((768, 64))
    _, indices = tcgemm.nearest(tcgemm.to_device(points), tcgemm.to_device(points))
    np.testing.assert_array_equal(indices.numpy()[:, 0], np.arange(768))


@pytest.mark.parametrize(
    "kernel",
    [k for k in GEMM_KERNELS if k.backend in ("wgmma", "wmma", "simt") and k.sum_type == "float32"],
    ids=lambda kernel: kernel.name,
)
def test_any_kernel_that_takes_float16_can_make_the_estimates(kernel):
    x, y = hard_data("a random walk", 3, 600, 40, np.float32)
    try:
        tcgemm.explain(x.astype("f2"), y.astype("f2").T, backend=kernel.name)
    except (TypeError, tcgemm.BackendUnavailable) as refusal:
        pytest.skip(str(refusal))
    assert check(x, y, 5, backend=kernel.name).kernel == kernel.name


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_width_that_is_summed_in_slices(dtype):
    check(*hard_data("normal", 4, 70, 20_000, dtype), 3)


@each_metric
@pytest.mark.parametrize("kind", ["normal", "a random walk", "duplicates", "not finite"])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize(("queries", "k", "limit"), [(100, 3, 100_000), (13, 1100, 200_000)])
def test_chunks_carry_their_heaps(place, metric, kind, dtype, queries, k, limit):
    x, y = hard_data(kind, queries, 9000, 8, dtype)
    plan = check(x, y, k, metric, place, memory_limit=limit)
    assert plan.tiles > 1
    assert plan.workspace <= limit


@pytest.mark.large
@pytest.mark.parametrize("k", [200_000, 300_001])
def test_most_points_can_be_ranked(place, k):
    check(*hard_data("few levels", 2, 300_001, 20, np.float32), k, place=place)


def test_a_limit_that_no_chunk_fits_is_named():
    with pytest.raises(ValueError, match=r"memory_limit is 1000, but this product needs \d+ bytes"):
        tcgemm.nearest(sample((9, 64)), sample((999, 64)), backend="gpu", memory_limit=1000)


@pytest.mark.large
@each_metric
@pytest.mark.parametrize(("queries", "points", "k"), [(300, 300_000, 10), (300_000, 300, 1)])
def test_host_arrays_stream(metric, queries, points, k):
    x, y = hard_data("far from the origin", queries, points, 48, np.float32)
    assert check(x, y, k, metric, np.asarray).tiles > 1

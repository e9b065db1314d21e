"""A search's kernel, chunks and workspace, on cards that are not at hand."""

import numpy as np
import pytest
from support.arrays import phantom
from support.cases import CARDS

import tcgemm

pytestmark = pytest.mark.skipif(not tcgemm.info().cuda_version, reason="built without CUDA")

MIB = 1 << 20
each_card = pytest.mark.parametrize("card", CARDS)


def plan(card, queries, points, width, k, dtype=np.float32, **keywords):
    x, y = phantom(queries, width, dtype=dtype), phantom(points, width, dtype=dtype)
    return tcgemm.explain(tcgemm.nearest, x, y, k, _pretend_gpu=CARDS[card], **keywords)


def uploaded(plan, name):
    return sum(copy.nbytes for copy in plan.copies if copy[:2] == ("upload", name))


@each_card
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize("shape", [(1000, 10**6, 384, 32), (10**6, 1024, 128, 1)])
def test_tensor_cores_make_the_estimates_and_only_hopper_fuses_them(card, dtype, shape):
    found = plan(card, *shape, dtype)
    is_hopper = card == "H100"
    assert found.kernel.startswith("wgmma_f16_128x256" if is_hopper else "wmma_f16")
    assert found.fused == is_hopper
    queries, points, width, k = shape
    assert uploaded(found, "points") == points * width * np.dtype(dtype).itemsize
    assert uploaded(found, "queries") == queries * width * np.dtype(dtype).itemsize
    downloaded = sum(copy.nbytes for copy in found.copies if copy.action == "download")
    assert downloaded == queries * k * (16 if dtype == "float64" else 12)


@each_card
@pytest.mark.parametrize("k", [1, 32, 5000])
@pytest.mark.parametrize(("queries", "points"), [(10**3, 10**7), (10**6, 10**4), (10**6, 10**6)])
def test_the_workspace_does_not_grow_with_queries_times_points(card, k, queries, points):
    operands = (queries + points) * 64 * 4
    assert plan(card, queries, points, 64, k).workspace <= 256 * MIB + operands


@each_card
def test_points_larger_than_the_gpu_stream_through_once(card):
    found = plan(card, 100, 10**8, 384, 10)
    assert found.workspace <= 256 * MIB
    assert uploaded(found, "points") == 10**8 * 384 * 4


@each_card
@pytest.mark.parametrize("limit", [8 * MIB, 100 * MIB])
def test_a_memory_limit_holds(card, limit):
    assert plan(card, 5000, 10**5, 384, 10, memory_limit=limit).workspace <= limit


@each_card
def test_wide_rows_keep_their_chunks_large_or_meet_a_limit(card):
    images = plan(card, 1000, 10**4, 224 * 224 * 3, 10, np.uint8)
    assert images.tiles <= 50
    assert images.workspace <= 224 * 224 * 3 * (32 * 1024 + 1004)
    assert plan(card, 300, 1000, 10**5, 10, memory_limit=64 * MIB).workspace <= 64 * MIB


@each_card
@pytest.mark.parametrize("limit", range(150_000, 400_000, 25_000))
def test_many_neighbours_in_little_memory_do_not_leave_chunks_of_a_few_points(card, limit):
    assert plan(card, 13, 9000, 8, 1100, memory_limit=limit).tiles <= 13 * 36


@each_card
def test_ranking_all_points_takes_few_chunks(card):
    assert plan(card, 10, 10**7, 4, 10**7).tiles <= 100

"""When products come from residues, on cards that are not at hand."""

import numpy as np
import pytest
from support.arrays import phantom
from support.cases import CARDS

import tcgemm

pytestmark = pytest.mark.skipif(not tcgemm.info().cuda_version, reason="built without CUDA")

GIB, MIB = 1 << 30, 1 << 20
TYPES = ["float32", "float64", "complex64", "complex128"]


def plan(card, m, n, k, dtype, **keywords):
    a, b = phantom(m, k, dtype=dtype), phantom(k, n, dtype=dtype)
    return tcgemm.explain(a, b, _pretend_gpu=CARDS.get(card, card), **keywords)


@pytest.mark.parametrize(
    ("card", "dtype", "too_small", "large", "kernel", "fallback"),
    [
        ("T4", "float64", 256, 1024, "wmma_residues_f64_128x128", "simt_f64"),
        ("T4", "complex128", 128, 768, "wmma_residues_f64_128x128", "simt_f64"),
        ("T4", "complex64", 1024, 4096, "wmma_residues_f32_128x128", "simt_f32"),
        ("A100", "float32", 1024, 4096, "wmma_residues_f32_128x256", "simt_f32"),
        ("A100", "float64", 4096, 16384, "wmma_residues_f64_128x256", "wmma_f64"),
        ("RTX 4090", "float64", 512, 2048, "wmma_residues_f64_128x128", "wmma_f64"),
        ("H100", "float32", 2048, 16384, "wgmma_residues_f32_128x256", "wgmma_f32"),
        ("H100", "float64", 2048, 16384, "wgmma_residues_f64_128x256", "wmma_f64"),
        ("H100", "complex64", 1024, 16384, "wgmma_residues_f32_128x256", "wgmma_f32"),
        ("H100", "complex128", 1024, 16384, "wgmma_residues_f64_128x256", "wmma_f64"),
    ],
)
def test_each_card_starts_at_its_own_size(card, dtype, too_small, large, kernel, fallback):
    small = plan(card, *[too_small] * 3, dtype)
    assert small.fallback is None
    assert "residues" not in small.kernel
    chosen = plan(card, *[large] * 3, dtype)
    assert chosen.kernel == kernel
    assert chosen.fallback.startswith(fallback)
    assert chosen.fallback in str(chosen)


def test_the_cards_rates_decide():
    """An RTX 4090 is as quick at float32 as at seven products of bytes."""
    assert not plan("RTX 4090", 16384, 16384, 16384, "float32").fallback
    assert plan("T4", 2048, 2048, 2048, "float64").fallback
    quick_at_float64 = (*CARDS["T4"][:4], 2, CARDS["T4"][5])
    slow_memory = (*CARDS["T4"][:5], (1590, 100, 256))
    for card in quick_at_float64, slow_memory:
        assert not plan(card, 2048, 2048, 2048, "float64").fallback


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("dtype", TYPES)
def test_what_rules_residues_out(card, dtype):
    for shape in (1, 16384, 16384), (16384, 8, 16384), (16384, 16384, 16):
        assert not plan(card, *shape, dtype).fallback
    for keywords in {"reproducible": True}, {"backend": "simt"}, {"memory_limit": MIB}:
        assert not plan(card, 8192, 8192, 8192, dtype, **keywords).fallback


def test_a_real_operand_beside_a_complex_one_has_no_residues():
    a, b = phantom(8192, 8192, dtype="f8"), phantom(8192, 8192, dtype="c16")
    assert not tcgemm.explain(a, b, _pretend_gpu=CARDS["T4"]).fallback


def test_a_back_end_needs_a_fallback_of_its_own():
    assert plan("H100", 16384, 16384, 16384, "float32", backend="wgmma").fallback
    with pytest.raises(TypeError, match="cannot multiply float64 by float64"):
        plan("H100", 8192, 8192, 8192, "float64", backend="wgmma")


@pytest.mark.parametrize(
    ("shape", "limit"), [((400_000, 512, 8), None), ((100, 100, 60_000), 2 * MIB)]
)
def test_a_named_kernel_runs_in_any_chunks(shape, limit):
    name = "wgmma_residues_f64_128x256"
    chosen = plan("H100", *shape, "float64", backend=name, memory_limit=limit)
    assert (chosen.kernel, chosen.tiles > 1) == (name, True)


def test_naming_the_kernel_does_not_lower_its_fallbacks_precision():
    named = plan("H100", 4096, 4096, 4096, "float32", backend="wgmma_residues_f32_128x256")
    assert named.fallback.startswith("wgmma_f32")


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("dtype", TYPES)
def test_the_workspace_is_bounded_by_the_arrays_and_the_limit(card, dtype):
    random = np.random.default_rng(0)
    shapes = np.exp2(random.uniform(9, 14, (12, 3))).astype(int).tolist()
    for (m, n, k), limit in zip(shapes, [None, None, 600 * MIB] * 4, strict=True):
        chosen = plan(card, m, n, k, dtype, memory_limit=limit)
        arrays = (m * k + k * n + m * n) * np.dtype(dtype).itemsize
        assert chosen.workspace <= min(2.5 * arrays if chosen.fallback else np.inf, limit or np.inf)


@pytest.mark.parametrize(("card", "size"), [("H100", 16384), ("T4", 2048)])
def test_a_host_product_streams_and_reduces_each_operand_once(card, size):
    chosen = plan(card, size, size, size, "float64")
    moved = {(copy.action, copy.array): copy.nbytes for copy in chosen.copies}
    assert chosen.tiles > 4
    for operand in "ab":
        assert moved["upload", operand] == 8 * size**2
        assert moved["reduce", operand] == 14 * size**2


def test_a_product_that_its_transfers_bound_does_without():
    assert not plan("H100", 6144, 6144, 6144, "float64").fallback


def test_a_limit_gives_chunks_of_residues_while_those_pay():
    chosen = plan("T4", 4096, 4096, 4096, "float64", memory_limit=200 * MIB)
    assert chosen.fallback
    assert chosen.workspace <= 200 * MIB


def test_a_symmetric_product_uploads_one_operand():
    x = phantom(2048, 2048, dtype="f8")
    chosen = tcgemm.explain(x, x.T, _pretend_gpu=CARDS["T4"])
    assert chosen.fallback
    assert "b" not in {copy.array for copy in chosen.copies if copy.action == "upload"}

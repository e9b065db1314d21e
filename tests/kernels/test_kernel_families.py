"""Reaches each family of GPU kernels in few launches, for compute-sanitizer's slow tools.

Operands are zeros and ones, so that every type gives the exact result. initcheck does not see
TMA's stores, so results are filled beforehand, and split-K slices have odd rows.
"""

import numpy as np
import pytest
from support.arrays import sample
from support.cases import ALONE, GEMM_KERNELS
from support.layers import assert_experts, assert_layer, steps_of
from support.reference import assert_same

import tcgemm

pytestmark = pytest.mark.gpu

GPU_KERNELS = {
    kernel.name: kernel for kernel in GEMM_KERNELS if kernel.backend not in ("cpu", "emulated")
}
SMALLEST_OF_EACH_FAMILY = {name.rpartition("_")[0]: name for name in GPU_KERNELS}.values()


def zeros_and_ones(*shape):
    return np.random.default_rng(shape).integers(0, 2, shape).astype("f4")


def find(name):
    if not GPU_KERNELS[name].available:
        pytest.skip("this machine cannot run the kernel")
    return GPU_KERNELS[name]


def shape_for(kernel, down=1, across=1, steps=9):
    """Whole tiles and steps, and part of one more. Nine steps reuse most kernels' stages."""
    rows, columns, depth = kernel.tile
    return down * rows + 3, across * columns + 16, steps * depth + 16


def check_product(kernel, m, n, k, c=None, partition=(ALONE, 1)):
    a, b, name = zeros_and_ones(m, k), zeros_and_ones(k, n), kernel.operand_types[0]
    result = tcgemm.gemm(
        *(tcgemm.to_device(x, "f4" if name == "tf32" else name) for x in (a, b)),
        c,
        out=tcgemm.to_device(np.full((m, n), -1, kernel.sum_type)),
        backend=kernel.name,
        precision="tf32" if name == "tf32" else None,
        accumulate="fp16" if kernel.sum_type == "float16" else None,
        _partition=partition,
    )
    assert_same(result, (a @ b + (0 if c is None else c)).astype(kernel.sum_type))


def check_layer(kernel, m, n, k, has_residual=False, partition=(ALONE, 1)):
    x, weight, bias, residual = (
        tcgemm.to_device(zeros_and_ones(*shape), "f2") for shape in ((m, k), (n, k), (n,), (m, n))
    )
    if "i8" in kernel.name:
        weight = tcgemm.quantize(weight)
    terms = {
        "bias": bias,
        "activation": "gelu_tanh",
        "residual": residual if has_residual else None,
        "precision": "int8" if "i8" in kernel.name else None,
    }
    out = tcgemm.to_device(np.full((m, n), np.nan, "f2"))
    steps = steps_of(
        lambda: tcgemm.linear(
            x, weight, **terms, out=out, backend=kernel.name, _partition=partition
        )
    )
    assert ("finishing pass" in steps) == (partition[1] > 1)
    assert_layer(out, x, weight, **terms)


@pytest.mark.parametrize("name", [*SMALLEST_OF_EACH_FAMILY, "wgmma_f16_128x256"])
def test_a_product(name):
    m, n, k = shape_for(kernel := find(name))
    reads_its_sums = kernel.operand_types[0] in ("int32", "int64") or "residues" in name
    check_product(kernel, m, n + reads_its_sums, k)


@pytest.mark.parametrize("name", ["wgmma_residues_f32_128x256", "wmma_residues_f64_128x128"])
def test_residues_beside_their_fallback(name):
    """K is too short for stream-K, which reads its flags before they are written."""
    dtype = np.result_type(find(name).sum_type, 1j)
    a, b = (zeros_and_ones(1000, 200) * (1 + 1j)).astype(dtype), zeros_and_ones(200, 601) * 1j
    a[300, 1:] = 0
    x, y, out = (tcgemm.to_device(each, dtype) for each in (a, b, np.ones((1000, 601))))
    assert_same(tcgemm.gemm(x, y, out=out, backend=name), (a @ b).astype(dtype))


@pytest.mark.parametrize("name", ["wgmma_f16_128x64", "wmma_f16_64x64", "simt_f32_64x64"])
def test_odd_pitches_and_c(name):
    check_product(find(name), 70, 45, 37, zeros_and_ones(70, 45))


@pytest.mark.parametrize("check", [check_product, check_layer])
@pytest.mark.parametrize("cluster", [(2, 1, 1), (1, 2, 1), (1, 1, 2), (1, 1, 4)], ids=str)
def test_a_cluster(check, cluster):
    check(kernel := find("wgmma_f16_64x64"), *shape_for(kernel), partition=(cluster, 1))


@pytest.mark.parametrize("check", [check_product, check_layer])
def test_blocks_that_take_a_second_tile(check):
    check(kernel := find("wgmma_f16_128x128"), *shape_for(kernel, 16, 8, steps=1))


@pytest.mark.parametrize("check", [check_product, check_layer])
@pytest.mark.parametrize("name", ["wgmma_f16_64x64", "wmma_i8_64x64"])
def test_split_k_and_the_finish_step(check, name):
    m, n, k = shape_for(kernel := find(name))
    check(kernel, m, n + 1, k, partition=(ALONE, 3))


@pytest.mark.parametrize(
    "name", ["wgmma_f16_128x192", "wgmma_i8_64x32", "wmma_f16_64x64", "wmma_i8_64x64"]
)
@pytest.mark.parametrize("has_residual", [False, True])
def test_a_layer(name, has_residual):
    check_layer(kernel := find(name), *shape_for(kernel), has_residual)


@pytest.mark.parametrize("name", ["wgmma_f16_128x256", "wgmma_f16_64x128", "wmma_f16_64x64"])
@pytest.mark.parametrize("others", [("gate",), ("residual",)], ids=str)
def test_experts(name, others):
    m, n, k = shape_for(find(name), down=2, steps=5)
    shapes = {"x": (m, k), "weight": (3, n, k), "gate": (3, n, k), "residual": (m, n)}
    given = {
        key: tcgemm.to_device(zeros_and_ones(*shapes[key]) / 4, "f2")
        for key in ("x", "weight", *others)
    }
    given["offsets"] = tcgemm.to_device([5, 5, m - 2])
    out = tcgemm.to_device(np.full((m, n), np.nan, "f2"))
    assert_experts(tcgemm.linear(**given, out=out, backend=name), **given)


@pytest.mark.parametrize("backend", [pytest.param("wgmma", marks=pytest.mark.hopper), "wmma"])
def test_a_ragged_k(backend):
    a, b = zeros_and_ones(700, 72).T, zeros_and_ones(700, 136)
    x, y, out = (tcgemm.to_device(each, "f2") for each in (a, b, np.ones((3, 72, 136))))
    tcgemm._core.grouped_gemm(x, y, [5, 5, 700], out=out, backend=backend)
    assert_same(out, np.float16([a[:, :5] @ b[:5], 0 * a @ b, a[:, 5:] @ b[5:]]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_quantizing_rows_that_take_many_warps(dtype):
    x, weight = sample((2, 17008), dtype), tcgemm.quantize(sample((16, 17008)))
    for precision in "int8", None:
        y = tcgemm.linear(x, weight, backend="wmma", precision=precision)
        assert_layer(y, x, weight, precision=precision)


@pytest.mark.parametrize("name", ["wgmma_f32_128x128", "wgmma_fp16x3_128x128"])
def test_a_complex_product_that_falls_back(name):
    a, b = zeros_and_ones(70, 37) * (1 + 1j), zeros_and_ones(37, 45) * 1j
    a[0, 0] = np.nan
    result = tcgemm.gemm(a.astype("c8"), b.astype("c8"), backend=find(name).name)
    assert_same(result[1:], (a[1:] @ b).astype("c8"))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_packing(dtype):
    values = sample((150, 131), dtype)
    x = tcgemm.to_device(values)
    assert_same(x.T.copy(), values.T)
    assert_same(x[:, 1:].copy(), values[:, 1:])
    assert_same(x.astype("f4"), values.astype("f4"))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("queries", "k"), [(3, 40), (1024, 3), (16384, 2)])
def test_searching(dtype, queries, k):
    x, y = (tcgemm.to_device(zeros_and_ones(n, 40).astype(dtype)) for n in (queries, 72))
    found = tcgemm.nearest(x, y, k, backend="gpu")
    assert_same(found[1], tcgemm.nearest(x.numpy(), y.numpy(), k, backend="cpu")[1])

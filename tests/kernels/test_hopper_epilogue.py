"""alpha, beta and c on wgmma, where TMA loads c through the stages and edge tiles shift back.

A tile that shifts overlaps its neighbour, so with out=c it could add c twice. Operands are small
integers, so every result is exact until its one rounding. test_layer_kernels.py has activations.
"""

import itertools

import numpy as np
import pytest
from support.cases import ALONE, CLUSTERS, GEMM_KERNELS, PAIRS, overhanging_shapes, sanitizer_marks
from support.reference import assert_same

import tcgemm

pytestmark = pytest.mark.hopper

FLOATS = ["float16", "bfloat16", "float32"]
# The widest and the narrowest tile, and each main loop that takes its operands as they are.
FEW = [
    *("f16_128x256", "bf16_128x208", "f16_64x16", "tf32_64x96"),
    *("i8_128x256", "i8_64x64", "fp8_128x128", "f16_sum16_64x64"),
]


def kernels(is_wanted):
    rows = [k for k in GEMM_KERNELS if k.backend == "wgmma"]
    chosen = [k for k in rows if is_wanted(k.name.removeprefix("wgmma_"))]
    return pytest.mark.parametrize(
        "kernel", [pytest.param(k, id=k.name, marks=sanitizer_marks(k)) for k in chosen]
    )


every_kernel, few_kernels = kernels(lambda name: True), kernels(lambda name: name in FEW)


def splits_operands(kernel):
    return kernel.operand_types[0] in ("float32", "float64", "int32", "int64")


def result_types(kernel):
    if kernel.sum_type.startswith("float"):
        return FLOATS
    return [kernel.sum_type] if splits_operands(kernel) else [kernel.sum_type, *FLOATS]


def small_integers(shape, largest, seed):
    random = np.random.default_rng(seed)
    return random.integers(-largest, largest + 1, shape, np.int8).astype("f4")


class ExactProduct:
    def __init__(self, kernel, m, n, steps, batch=()):
        k, name = steps * kernel.tile[2], kernel.operand_types[0]
        a, b = small_integers((*batch, m, k), 2, seed=1), small_integers((*batch, n, k), 2, seed=2)
        self.kernel, self.sums = kernel, a @ b.mT
        dtype = "float32" if name == "tf32" else name
        self.operands = tcgemm.to_device(a.astype(dtype)), tcgemm.to_device(b.astype(dtype)).mT
        self.options = {
            "backend": kernel.name,
            "precision": "tf32" if name == "tf32" else None,
            "accumulate": "fp16" if kernel.sum_type == "float16" else None,
        }

    def multiply(self, cluster=ALONE, **keywords):
        keywords |= self.options | {"_partition": (cluster, 1)}
        # A finishing pass would get it right without the epilogue that is being tested.
        assert splits_operands(self.kernel) or tcgemm.explain(*self.operands, **keywords).fused
        return tcgemm.gemm(*self.operands, **keywords)

    def check_in_place(self, dtype, cluster=ALONE):
        """c lies in a frame, which must stay as it is."""
        *batch, m, n = self.sums.shape
        whole = small_integers((*batch, m + 2, n + 16), 9, seed=3)
        frame, inside = tcgemm.to_device(whole.astype(dtype)), np.s_[..., 1:-1, 8:-8]
        self.multiply(cluster, c=frame[inside], out=frame[inside], alpha=2, beta=-3)
        whole[inside] = 2 * self.sums - 3 * whole[inside]
        assert_same(frame, whole.astype(dtype))

    def check_with_c(self, shape, c_type, dtype, cluster=ALONE):
        c = small_integers(shape, 9, seed=3)
        placed = tcgemm.to_device(c.astype(c_type))
        result = self.multiply(cluster, c=placed, out_dtype=dtype, alpha=2, beta=-3)
        assert_same(result, (2 * self.sums - 3 * c).astype(dtype))


@pytest.mark.parametrize(("whole_tiles", "steps"), [(1, 1), (2, 11)], ids=["short", "long"])
@every_kernel
def test_edge_tiles_update_c_once(kernel, whole_tiles, steps):
    """With fewer steps of K than a kernel has stages, and for most kernels with more."""
    for m, n in overhanging_shapes(kernel, whole_tiles):
        product = ExactProduct(kernel, m, n, steps)
        for dtype in result_types(kernel):
            product.check_in_place(dtype)


@few_kernels
def test_a_product_smaller_than_a_tile_has_nowhere_to_shift(kernel):
    for m, n in overhanging_shapes(kernel, 0):
        product = ExactProduct(kernel, max(m, 8), max(n, 8), steps=2)
        for dtype in result_types(kernel):
            product.check_in_place(dtype)


@pytest.mark.parametrize("whole_tiles", [1, 2])
@few_kernels
def test_every_cluster_updates_c_once(kernel, whole_tiles):
    """A pair of blocks has two tiles, or one and none."""
    for m, n in overhanging_shapes(kernel, whole_tiles):
        product = ExactProduct(kernel, m, n, steps=9, batch=(2,))
        clusters = [ALONE, *PAIRS] if kernel.sum_type == "float16" else CLUSTERS
        for cluster, dtype in itertools.product(clusters, result_types(kernel)):
            product.check_in_place(dtype, cluster)


@pytest.mark.parametrize("steps", [1, 11])
@few_kernels
def test_blocks_that_load_c_for_one_tile_after_another(kernel, steps):
    """An edge tile then runs long after the neighbour that it overlaps has been stored."""
    rows, columns, _ = kernel.tile
    across = 2 * tcgemm.info().gpus[0].multiprocessors // 16 + 1
    product = ExactProduct(kernel, 16 * rows + 8, across * columns - 8, steps)
    for dtype, cluster in zip(result_types(kernel), itertools.cycle([ALONE, *PAIRS])):
        product.check_in_place(dtype, cluster)
    product.check_with_c(product.sums.shape, "float32", "float16")


@few_kernels
def test_c_of_another_type_than_the_result(kernel):
    product = ExactProduct(kernel, *overhanging_shapes(kernel, 2)[0], steps=3)
    for c_type, dtype in itertools.product([*FLOATS, "int32"], FLOATS):
        product.check_with_c(product.sums.shape, c_type, dtype)


@pytest.mark.parametrize("cluster", [ALONE, *PAIRS], ids=str)
@few_kernels
def test_c_as_a_row_a_column_and_shared_by_a_batch(kernel, cluster):
    m, n = overhanging_shapes(kernel, 2)[1]
    product = ExactProduct(kernel, m, n, steps=3, batch=(3,))
    shapes = [(n,), (m, 1), (), (m, n), (3, 1, n), (3, m, 1), (3, m, n)]
    for shape, dtype in itertools.product(shapes, result_types(kernel)):
        product.check_with_c(shape, dtype, dtype, cluster)


@kernels(lambda name: name.startswith("i8"))
def test_int8_with_alpha_or_a_float_result(kernel):
    for (m, n), steps in zip(overhanging_shapes(kernel, 2), itertools.cycle([1, 11])):
        product = ExactProduct(kernel, m, n, steps)
        assert_same(product.multiply(alpha=-3, out_dtype="i4"), (-3 * product.sums).astype("i4"))
        for dtype, alpha in itertools.product(FLOATS, (1, 0.375)):
            result = product.multiply(alpha=alpha, out_dtype=dtype)
            assert_same(result, (alpha * product.sums).astype(dtype))

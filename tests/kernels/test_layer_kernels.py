"""Walks the kernel table with a layer's epilogue.

Operands are small integers and scales are powers of two, so every kernel's result is exact.
"""

import itertools

import numpy as np
import pytest
from support.cases import CLUSTERS, GEMM_KERNELS, overhanging_shapes
from support.layers import QUANTIZING, steps_of
from support.reference import assert_same

import tcgemm

WEIGHT_TYPES = {"tf32": "float32", "int32": "int8", "int64": "int8", "uint8": "int8"}
HOPPER_TILES = ["128x192", "128x128", "64x128", "64x64", "64x32"]
SANITIZED = ["wgmma_f16_128x192", "wgmma_i8_64x32", "wmma_i8_64x64", "simt_f64_64x64"]


def kernels(is_wanted):
    def marks(kernel):
        needs = {"cpu": [], "emulated": [], "wgmma": [pytest.mark.hopper]}.get(
            kernel.backend, [pytest.mark.gpu]
        )
        return [*needs, pytest.mark.sanitize] if kernel.name in SANITIZED else needs

    rows = [pytest.param(k, id=k.name, marks=marks(k)) for k in GEMM_KERNELS if is_wanted(k)]
    return pytest.mark.parametrize("kernel", rows)


def fuses_on_hopper(kernel):
    family, _, tile = kernel.name.removeprefix("wgmma_").rpartition("_")
    splits_operands = family in ("f32", "fp16x3", "i32", "i64")
    return kernel.backend == "wgmma" and tile in HOPPER_TILES and not splits_operands


class ExactLayer:
    def __init__(self, kernel, m, n, k, batch=()):
        if not kernel.available:
            pytest.skip("this machine cannot run the kernel")
        name = kernel.operand_types[0]
        dtype = np.dtype(WEIGHT_TYPES.get(name, name))
        random = np.random.default_rng(0)
        x, weight = (
            random.integers(-3, 4, shape).astype("f4") for shape in ((*batch, m, k), (n, k))
        )
        scale = np.float32(1)
        if dtype.itemsize == 1:
            # A row's largest value sets its scale, and meets a zero in the weight.
            x[..., 0], weight[:, 0] = 127 if dtype == np.int8 else 448, 0
            x *= 2.0 ** random.integers(-2, 3, (*batch, m, 1))
            scale = np.float32(2.0 ** random.integers(-2, 3, (n, 1)))
        self.bias = random.integers(-9, 10, n).astype("f4")
        self.bias_types = itertools.cycle(["f2", "f4", "bfloat16"])
        self.residual = random.integers(-9, 10, (*batch, m, n)).astype("f4")
        self.preactivation = x @ (scale * weight).T + self.bias
        self.activated = np.maximum(self.preactivation, 0)
        weight = weight.astype(dtype)
        self.weight = tcgemm.Quantized(weight, scale) if dtype.itemsize == 1 else weight
        # A gap after each matrix keeps a batch from being folded into the rows.
        self.x = tcgemm.to_device(np.pad(x, [(0, 0)] * len(batch) + [(0, 1), (0, 0)]))[..., :m, :]
        self.options = {
            "backend": kernel.name,
            "precision": "tf32" if name == "tf32" else QUANTIZING.get(dtype.name),
            "accumulate": "fp16" if kernel.sum_type == "float16" else None,
        }

    def __call__(self, activation="relu", **keywords):
        bias = self.bias.astype(next(self.bias_types))
        return tcgemm.linear(
            self.x, self.weight, bias, activation=activation, **self.options, **keywords
        )

    def assert_keeps_preactivation(self, dtype, residual=None, **keywords):
        """A DeviceArray's result has no second array, so x is taken from the host."""
        result, kept = tcgemm.linear(
            self.x.numpy(), self.weight, self.bias, activation="relu", residual=residual,
            out_dtype=dtype, _preactivation=True, **self.options, **keywords,
        )  # fmt: skip
        assert_same(kept, self.preactivation.astype(dtype))
        assert_same(result, (self.activated + (0 if residual is None else residual)).astype(dtype))


@kernels(lambda kernel: "mma_i32" not in kernel.name and "mma_i64" not in kernel.name)
def test_sizes_around_the_tile(kernel):
    rows, columns, depth = kernel.tile
    for m, n in itertools.product((1, rows + 1), (columns - 1, 2 * columns + 4)):
        layer = ExactLayer(kernel, m, n, min(depth + 5, 150), batch=(2,))
        assert_same(layer(residual=layer.residual), layer.activated + layer.residual)
        assert_same(layer(out_dtype="f2"), layer.activated.astype("f2"))
        layer.assert_keeps_preactivation("f4", layer.residual)
        layer.assert_keeps_preactivation("f2")


@kernels(fuses_on_hopper)
def test_every_cluster_updates_the_residual_once_and_spares_the_neighbours(kernel):
    m, n = 2 * kernel.tile[0] + 21, 2 * kernel.tile[1] + 11
    layer = ExactLayer(kernel, m, n, 3 * kernel.tile[2] + 7)
    clusters = CLUSTERS[:3] if kernel.sum_type == "float16" else CLUSTERS
    frames = itertools.cycle([("f2", 8, 1), ("bfloat16", 3, 1), ("f4", 4, 1), ("f2", 0, 2)])
    for cluster, (dtype, first, step) in zip(clusters, frames, strict=False):
        whole = np.ones((m + 2, 1024), dtype)
        frame, inside = tcgemm.to_device(whole), np.s_[1:-1, first : first + step * n : step]
        keywords = {"residual": frame[inside], "out": frame[inside], "_partition": (cluster, 1)}
        assert "finishing pass" not in steps_of(lambda k=keywords: layer(**k))
        whole[inside] = layer.activated + 1
        assert_same(frame, whole)


@pytest.mark.parametrize("steps", [1, 9])
@kernels(fuses_on_hopper)
def test_blocks_that_finish_one_tile_while_they_sum_the_next(kernel, steps):
    m, n = 17 * kernel.tile[0] - 5, (17 if kernel.tile[0] == 128 else 33) * kernel.tile[1] - 8
    layer = ExactLayer(kernel, m, n, steps * kernel.tile[2])
    for cluster, dtype in zip(CLUSTERS[:3], ("f4", "f2", "bfloat16"), strict=True):
        assert_same(layer(out_dtype=dtype, _partition=(cluster, 1)), layer.activated.astype(dtype))
    assert_same(layer(residual=layer.residual), layer.activated + layer.residual)


@kernels(fuses_on_hopper)
def test_every_cluster_with_aligned_results(kernel):
    layer = ExactLayer(
        kernel, 2 * kernel.tile[0] + 21, 2 * kernel.tile[1] + 8, 9 * kernel.tile[2] + 7, batch=(2,)
    )
    for cluster in CLUSTERS[:3] if kernel.sum_type == "float16" else CLUSTERS:
        for dtype in ("f2", "f4"):
            assert_same(
                layer(out_dtype=dtype, _partition=(cluster, 1)), layer.activated.astype(dtype)
            )


@pytest.mark.parametrize(("whole_tiles", "steps"), [(1, 1), (2, 11)], ids=["short", "long"])
@kernels(fuses_on_hopper)
def test_edge_tiles_add_an_aligned_residual_once_after_the_activation(kernel, whole_tiles, steps):
    cases = itertools.cycle(itertools.product(CLUSTERS[:3], ("f2", "bfloat16", "f4")))
    for m, n in overhanging_shapes(kernel, whole_tiles):
        layer = ExactLayer(kernel, m, n, steps * kernel.tile[2])
        for cluster, dtype in itertools.islice(cases, 3):
            out = tcgemm.to_device(layer.residual.astype(dtype))
            layer(residual=out, out=out, _partition=(cluster, 1))
            assert_same(out, (layer.activated + layer.residual).astype(dtype))


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu", "tanh", "sigmoid"])
@kernels(lambda kernel: kernel.name in (*SANITIZED[:3], "wgmma_fp8_64x64", "simt_f32_64x64"))
def test_the_finish_step_gives_the_same_bits_as_a_kernel(kernel, activation):
    layer = ExactLayer(kernel, 70, 88, 4 * kernel.tile[2])
    layer.bias += np.linspace(0, 1, 88, dtype="f4")
    layer.bias_types = itertools.repeat("f4")
    for residual in (None, layer.residual / 7):
        fused, finished = (
            layer(activation, residual=residual, _partition=((1, 1, 1), k_slices)).numpy()
            for k_slices in (1, 2)
        )
        assert_same(fused, finished)


@pytest.mark.parametrize(("whole_tiles", "steps"), [(1, 1), (13, 9)], ids=["short", "long"])
@kernels(lambda kernel: fuses_on_hopper(kernel) or kernel.name == "wgmma_f32_128x128")
def test_the_preactivation_leaves_beside_the_result(kernel, whole_tiles, steps):
    is_split = kernel.name == "wgmma_f32_128x128"
    clusters = CLUSTERS[:3] if kernel.sum_type == "float16" or is_split else CLUSTERS[:4]
    cases = itertools.cycle(itertools.product(("f2", "bfloat16", "f4"), clusters))
    for m, n in overhanging_shapes(kernel, whole_tiles)[:: 1 if steps == 1 else 2]:
        layer = ExactLayer(kernel, m, n, (steps + 1) * kernel.tile[2])
        for dtype, cluster in itertools.islice(cases, 4):
            layer.assert_keeps_preactivation(dtype, _partition=(cluster, 1))
    layer.assert_keeps_preactivation("bfloat16", layer.residual)
    if kernel.sum_type != "float16":  # whose K is never split
        layer.assert_keeps_preactivation("f2", _partition=(CLUSTERS[0], 2))

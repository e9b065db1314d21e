"""Walks the kernel table with gates and with experts.

Operands are small integers and scales are powers of two, so every kernel's result is exact.
"""

import itertools

import numpy as np
import pytest
from support.arrays import in_layout
from support.cases import ALONE, CARDS, CLUSTERS, LAYOUTS, PAIRS, skip_turings_tensor_cores
from support.reference import assert_same

import tcgemm
from tcgemm import _core

SANITIZED = ["wgmma_bf16_128x256", "wgmma_f16_64x128", "wmma_f16_64x64", "simt_f32_64x64"]
SANITIZED += ["wgmma_weight_f16_16x128", "wmma_weight_f16_16x128"]


def small(shape, seed):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("f4")


def same(actual, expected):
    """But for the signs of zeros."""
    np.testing.assert_array_equal(actual.astype("f4"), expected.astype(actual.dtype).astype("f4"))


class ExactLayer:
    def __init__(self, kernel, counts, n, k, layouts="CC", *, is_grouped=True):
        name, ends = kernel.operand_types[0], np.cumsum(counts)
        m, experts = ends[-1] + 5 * is_grouped, np.repeat(np.arange(len(counts)), counts)
        x, weights = small((m, k), 1), small((2, len(counts), n, k), 2)
        self.options = {"backend": kernel.name, "out_dtype": "f4"}
        self.options["accumulate"] = "fp16" if kernel.sum_type == "float16" else None
        self.options["precision"] = {"tf32": "tf32", "int8": "int8", "float8_e4m3fn": "fp8"}.get(
            name
        )
        is_quantized = kernel.weight_types or name in ("int8", "float8_e4m3fn")
        x_type = np.dtype("f4" if self.options["precision"] else name)
        if is_quantized and self.options["precision"]:
            # A group's largest value sets its scale, and meets a zero in the weight.
            x[:, ::128], weights[..., ::128] = 127 if name == "int8" else 448, 0
        given = [in_layout(w.astype(x_type), layouts[1]) for w in weights]
        if is_quantized:
            group_size = (128, 128) if "block" in kernel.name else None
            groups = (-(-n // 128), -(-k // 128)) if group_size else (n, 1)
            scales = 2 ** (small((2, len(counts), *groups), 3) // 2)
            stored = weights.astype(name if self.options["precision"] else "i1")
            given = [
                tcgemm.Quantized(
                    *(each if is_grouped else each[0] for each in pair), group_size=group_size
                )
                for pair in zip(stored, scales, strict=True)
            ]
            weights = np.stack([w.dequantize().reshape(weights.shape[1:]) for w in given])
        elif not is_grouped:
            given = [w[0] for w in given]
        self.x = in_layout(x.astype(x_type), layouts[0])
        self.weight, self.gate = map(tcgemm.to_device, given)
        self.offsets = tcgemm.to_device(ends, np.int32) if is_grouped else None
        bias, self.residual = small((len(counts), n), 4), small((m, n), 5)
        self.bias = bias if is_grouped else bias[0]
        self.sums, self.biases = np.zeros((2, m, n), "f4"), np.zeros((m, n), "f4")
        for e, rows in enumerate(map(slice, [0, *ends], ends)):
            self.sums[:, rows] = x[rows] @ weights[:, e].mT
        self.biases[: ends[-1]] = bias[experts]
        self.is_live = (np.arange(m) < ends[-1])[:, None]

    def __call__(self, bias=None, **keywords):
        keywords = self.options | keywords
        return tcgemm.linear(self.x, self.weight, bias, offsets=self.offsets, **keywords)

    def check_plain(self, dtype, **keywords):
        keywords["out_dtype"] = dtype
        sums, residual = self.sums[0], self.residual.astype(dtype)
        same(self(**keywords), sums)
        same(self(residual=residual, **keywords), sums + self.residual * self.is_live)
        result, kept = self(self.bias, activation="relu", _preactivation=True, **keywords)
        same(kept, sums + self.biases)
        same(result, np.maximum(sums + self.biases, 0))

    def check_gated(self, dtype, **keywords):
        keywords |= {"out_dtype": dtype, "gate": self.gate, "activation": "relu"}
        sums, gates = self.sums
        same(self(**keywords), gates.clip(0) * sums)
        expected = gates.clip(0) * (sums + self.biases)
        same(
            self(self.bias, residual=self.residual, **keywords),
            expected + self.residual * self.is_live,
        )
        result, kept = self(self.bias, _preactivation=True, **keywords)
        same(kept, np.stack([sums + self.biases, gates]))
        same(result, expected)


def is_for_layers(kernel):
    return kernel.operand_types[0] not in ("int32", "int64", "uint32", "uint64")


def takes_offsets(kernel):
    if kernel.backend in ("cpu", "emulated"):
        return False
    x = np.ones((1, 1), "f2")
    try:
        _core.explain(
            "linear", x, x[None], offsets=[1], backend=kernel.name, _pretend_gpu=CARDS["H100"]
        )
    except (TypeError, ValueError) as error:
        return "takes no offsets" not in str(error)
    return True


def kernels(is_wanted):
    def marks(kernel):
        needs = pytest.mark.hopper if kernel.backend == "wgmma" else pytest.mark.gpu
        skips = pytest.mark.skipif(not kernel.available, reason="this machine cannot run it")
        return [needs, skips, *[pytest.mark.sanitize] * (kernel.name in SANITIZED)]

    rows = [k for k in tcgemm.kernels() if is_for_layers(k) and is_wanted(k)]
    return pytest.mark.parametrize(
        "kernel", [pytest.param(k, id=k.name, marks=marks(k)) for k in rows]
    )


def pairs(kernel):
    family, _, tile = kernel.name.rpartition("_")
    return family in ("wgmma_f16", "wgmma_bf16", "wgmma_tf32") and tile in (
        "128x256",
        "128x128",
        "64x128",
    )


def counts_around(rows):
    return [0, 1, rows - 1, rows, 0, rows + 1, 16, 17, 2 * rows + 65, 64, 0]


@kernels(takes_offsets)
def test_experts_around_the_tile(kernel):
    rows, columns, depth = kernel.tile
    for n, dtype in (columns - 1, "f4"), (columns + 8, "bfloat16"), (2 * columns + 72, "f4"):
        layer = ExactLayer(kernel, counts_around(rows), n, min(depth + 8, 136))
        layer.check_plain(dtype)
        layer.check_gated(dtype)


@kernels(takes_offsets)
def test_experts_in_slices_of_k(kernel):
    if kernel.sum_type == "float16":
        pytest.skip("such a sum is never split")
    layer = ExactLayer(kernel, [3, 0, 70], 72, 3 * kernel.tile[2])
    layer.check_plain("f4", _partition=(ALONE, 3))
    layer.check_gated("f4", _partition=(ALONE, 3))


@kernels(lambda kernel: takes_offsets(kernel) and kernel.name.startswith("wgmma_bf16"))
@pytest.mark.parametrize("layouts", LAYOUTS)
def test_many_tiles_for_each_block(kernel, layouts):
    counts = np.random.default_rng(0).integers(0, 200, 70).tolist()
    layer = ExactLayer(kernel, [*counts, 2500], 1032, 136, layouts)
    for cluster, dtype in zip([ALONE, *PAIRS], ["bfloat16", "f4", "f2"], strict=True):
        layer.check_plain(dtype, _partition=(cluster, 1))
        layer.check_gated(dtype, _partition=(cluster, 1))


@kernels(pairs)
def test_a_gate_around_the_tile_in_every_cluster(kernel):
    rows, columns, depth = kernel.tile
    sizes = itertools.product((1, rows + 24), (5, columns // 2, columns + 24))
    for cluster, (m, n), layouts in zip(CLUSTERS, sizes, itertools.cycle(LAYOUTS), strict=False):
        layer = ExactLayer(kernel, [m], n, 3 * depth + 7, layouts, is_grouped=False)
        plan = tcgemm.explain(
            tcgemm.linear, layer.x, layer.weight, gate=layer.gate, **layer.options
        )
        assert plan.fused
        for dtype, own in itertools.product(("f4", "bfloat16"), {ALONE, cluster}):
            layer.check_gated(dtype, _partition=(own, 1))


@kernels(pairs)
@pytest.mark.parametrize("k", [8, 600])
def test_a_gate_with_many_tiles_for_each_block(kernel, k):
    layer = ExactLayer(kernel, [3000], 2056, k, is_grouped=False)
    for cluster, dtype in zip([ALONE, *PAIRS], ["bfloat16", "f4", "bfloat16"], strict=True):
        layer.check_gated(dtype, _partition=(cluster, 1))


@pytest.mark.hopper
@pytest.mark.parametrize("activation", ["gelu", "silu", "tanh"])
def test_pairing_gives_the_bits_of_the_finish_step(activation):
    x, weight, gate = np.random.default_rng(0).standard_normal((3, 136, 72), "f4")
    arguments = {"x": x, "weight": weight.astype("f2"), "gate": gate.astype("f2"), "bias": x[:, 0]}
    fused, unfused = (
        tcgemm.linear(
            **arguments, activation=activation, backend=f"wgmma_f16_{tile}", _partition=(ALONE, 1)
        )
        for tile in ("128x256", "128x192")
    )
    assert_same(fused, unfused)


def weight_gradient(a, b, ends):
    return np.stack([a[:, rows] @ b[rows] for rows in map(slice, [0, *ends], ends)])


@pytest.mark.sanitize
@pytest.mark.parametrize("layouts", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "bfloat16", "f4", "f8"])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (70, 1), (136, 264)])
def test_a_ragged_k(backend, place, dtype, layouts, m, n):
    if dtype == "bfloat16":
        skip_turings_tensor_cores(backend)
    ends = np.cumsum(counts_around(64))
    a, b = small((m, ends[-1] + 3), 1), small((ends[-1] + 3, n), 2)
    a[:, ends[-1] :] = b[ends[-1] :] = b[ends[5] - 1] = np.nan
    given = (
        place(in_layout(x.astype(dtype), order)) for x, order in zip((a, b), layouts, strict=True)
    )
    result = _core.grouped_gemm(*given, place(ends), out_dtype="f8" if dtype == "f8" else "f4")
    np.testing.assert_array_equal(np.asarray(result), weight_gradient(a, b, ends))


@pytest.mark.parametrize("length", [0, 1, 70])
def test_a_ragged_k_whose_lines_are_all_one(backend, place, length):
    a, b = np.broadcast_to(np.float16(2), (24, length)), small((length, 16), 1).astype("f2")
    ends = [0, length // 2, length]
    result = _core.grouped_gemm(place(a), place(b), ends)
    np.testing.assert_array_equal(np.asarray(result), weight_gradient(a, b, ends))


@pytest.mark.parametrize("k", [100_000, 600_000])
def test_a_long_ragged_k_does_not_drift(backend, k):
    a, b = np.random.default_rng(0).uniform(0.5, 1, (2, k, 8)).astype("f2")
    ends = [5, k - 20_000, k]
    expected = weight_gradient(a.T.astype("f8"), b.astype("f8"), ends)
    np.testing.assert_allclose(_core.grouped_gemm(a.T, b, ends), expected, rtol=2e-4)


@pytest.mark.gpu
def test_a_ragged_k_in_chunks():
    ends = np.cumsum(counts_around(16))
    a, b = small((136, ends[-1]), 1), small((ends[-1], 200), 2)
    result = _core.grouped_gemm(
        a.astype("f2"), b.astype("f2"), ends, backend="gpu", memory_limit=700_000
    )
    np.testing.assert_array_equal(result, weight_gradient(a, b, ends))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("backend", ["gpu", "simt"])
@pytest.mark.parametrize("width", [24, 136])
@pytest.mark.parametrize("limit", [1 << 20, 1 << 22, 1 << 24])  # many chunks add up in float64
def test_a_memory_limit_cuts_a_ragged_k(backend, dtype, width, limit):
    ends = [5, 5, 9_001, 9_130, 19_990]
    a, b = small((width, 20_000), 1), small((20_000, 72), 2)
    result = _core.grouped_gemm(
        a.astype(dtype), b.astype(dtype), ends, backend=backend, memory_limit=limit
    )
    np.testing.assert_array_equal(result, weight_gradient(a, b, ends))


@pytest.mark.hopper
@pytest.mark.parametrize("cluster", [ALONE, *PAIRS], ids=str)
def test_a_ragged_k_with_many_tiles_for_each_block(cluster):
    ends = np.cumsum(np.random.default_rng(0).integers(0, 300, 30))
    a, b = small((ends[-1], 520), 1).T, small((ends[-1], 392), 2)
    given = (tcgemm.to_device(x, "bfloat16") for x in (a, b))
    result = _core.grouped_gemm(
        *given, ends, out_dtype="f2", backend="wgmma", _partition=(cluster, 1)
    )
    np.testing.assert_array_equal(result.numpy(), weight_gradient(a, b, ends))

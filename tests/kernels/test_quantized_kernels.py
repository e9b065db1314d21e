"""The kernels that read a quantized weight as it is stored. Most results here are exact."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support.cases import ALONE
from support.layers import steps_of
from support.quantized import (
    FLOAT8,
    LIMITS,
    exact_weight,
    exact_x,
    without_inputs,
    x_that_quantizes_exactly,
)
from support.reference import assert_same

import tcgemm

# The type, the group's size, and whether it has zeros.
FORMATS = [
    *((dtype, size, False) for dtype in LIMITS for size in (None, 32, 128)),
    *((dtype, size, True) for dtype in ("int4", "int8") for size in (None, 96, 256)),
    (FLOAT8, (128, 128), False),
    ("int4", (5, 64), True),
]


def kernels(family):
    def marks(kernel):
        needs = pytest.mark.hopper if kernel.backend == "wgmma" else pytest.mark.gpu
        return [needs, pytest.mark.sanitize] if kernel.name.endswith("_f16_16x128") else [needs]

    rows = [k for k in tcgemm.kernels() if f"mma_{family}_" in k.name]
    return pytest.mark.parametrize(
        "kernel", [pytest.param(k, id=k.name, marks=marks(k)) for k in rows]
    )


@pytest.fixture(autouse=True)
def _named(kernel):
    if not kernel.available:
        pytest.skip("this machine cannot run the kernel")
    with tcgemm.options(backend=kernel.name):
        yield


def partitions(kernel):
    sizes = (2, 3, 4, 6) if "weight" in kernel.name else (2, 4, 8)
    clusters = [((1, 1, k), 1) for k in sizes] + [((1, 1, 2), 2)]
    return [(ALONE, 1), (ALONE, 3), *(clusters if kernel.backend == "wgmma" else [])]


def takes(kernel, group_size):
    return group_size is None or kernel.tile[0] <= 128


def on_device(x, weight, **keywords):
    keywords.setdefault("out_dtype", "f4")
    return tcgemm.linear(tcgemm.to_device(x), tcgemm.to_device(weight), **keywords)


@pytest.mark.parametrize("form", FORMATS, ids=str)
@kernels("weight")
def test_sizes_around_the_tile_in_every_partition(kernel, form):
    if not takes(kernel, form[1]):
        with pytest.raises(TypeError, match=kernel.name):
            on_device(exact_x((2, 600), kernel.operand_types[0]), exact_weight(2, 600, *form)[0])
        return
    rows, outputs, _ = kernel.tile
    shapes = [
        (1, 1, 1),
        (rows, outputs, 128),
        (rows + 1, outputs - 1, 45),
        (3, 2 * outputs + 6, 1300),
    ]
    for m, n, k in shapes:
        x, (weight, floats) = exact_x((m, k), kernel.operand_types[0]), exact_weight(n, k, *form)
        for partition in partitions(kernel)[: None if k > 128 else 1]:
            assert_same(on_device(x, weight, _partition=partition), x.astype("f4") @ floats.T)


@pytest.mark.hopper
@pytest.mark.parametrize("form", [("int4", 128), ("int8", None), (FLOAT8, 32)], ids=str)
@kernels("weight")
def test_blocks_that_take_many_tiles_and_reuse_every_stage(kernel, form):
    form = form if takes(kernel, form[1]) else form[:1]
    m, n, k = 9 * kernel.tile[0] - 3, 31 * kernel.tile[1] + 2, 19 * 128
    x, (weight, floats) = exact_x((m, k), kernel.operand_types[0]), exact_weight(n, k, *form)
    assert_same(on_device(x, weight, _partition=(ALONE, 1)), x.astype("f4") @ floats.T)


@kernels("weight")
def test_nothing_is_copied_and_the_whole_layer_is_one_launch(kernel):
    x = tcgemm.to_device(exact_x((5, 256), kernel.operand_types[0]))
    for form in (form for form in FORMATS if takes(kernel, form[1])):
        weight = tcgemm.to_device(exact_weight(48, 256, *form)[0])
        plan = tcgemm.explain(
            tcgemm.linear, x, weight, x[0, :48], activation="gelu", _partition=(ALONE, 1)
        )
        assert (plan.copies, plan.workspace, plan.fused) == ((), 0, True)


@pytest.mark.parametrize("x_type", [None, "f4"])
@kernels("weight")
def test_the_epilogue_of_a_batch_spares_the_neighbours(kernel, x_type):
    m, n, k = kernel.tile[0] + 5, kernel.tile[1] + 21, 300
    if x_type and kernel.operand_types[0] != "float16":
        pytest.skip("a wide x is rounded to float16")
    weight, floats = exact_weight(n, k, "int4", 128 if takes(kernel, 128) else None, True)
    x, bias = exact_x((2, m + 1, k), x_type or kernel.operand_types[0]), exact_x(n, "f2")
    before = x[:, :m].astype("f4") @ floats.T + bias
    frames = [("f2", 8, 1), ("bfloat16", 3, 1), ("f4", 4, 1), ("f2", 0, 2)]
    for partition, (dtype, first, step) in zip(itertools.cycle(partitions(kernel)), frames * 2):
        whole = np.ones((2, m + 2, 512), dtype)
        frame, inside = tcgemm.to_device(whole), np.s_[:, 1:-1, first : first + step * n : step]
        tcgemm.linear(
            tcgemm.to_device(x)[:, :m], weight, bias, activation="relu", residual=frame[inside],
            out=frame[inside], _partition=partition,
        )  # fmt: skip
        whole[inside] = np.maximum(before, 0) + 1
        assert_same(frame, whole)
    result, kept = tcgemm.linear(
        x[:, :m], weight, bias, activation="relu", out_dtype="f4", _preactivation=True
    )
    assert_same(kept, before)
    assert_same(result, np.maximum(before, 0))


@kernels("weight")
def test_every_float8_is_widened_exactly_and_a_nan_spoils_only_its_output(kernel):
    values = np.zeros((256, 160), np.uint8)
    values[np.arange(256), np.arange(256) % 160] = np.arange(256)
    values = values.view(FLOAT8)
    x = np.ones((kernel.tile[0], 160), kernel.operand_types[0])
    for size, scale in itertools.product((160, 32)[: 1 + takes(kernel, 32)], (0.5, 4)):
        weight = tcgemm.Quantized(values, np.full((256, 160 // size), scale), group_size=size)
        expected = np.tile(values.astype("f4").sum(1) * scale, (len(x), 1))
        np.testing.assert_array_equal(on_device(x, weight), expected)


@pytest.mark.parametrize("dtype", LIMITS)
@kernels("weight_bf16")
def test_bfloat16_keeps_all_its_range(kernel, dtype):
    values = np.full((3, 256), LIMITS[dtype]).astype(dtype)
    largest, least = ml_dtypes.finfo("bfloat16").max, 2.0**-133
    for value, scale in (largest, 2.0**-40), (least, 2.0**115), (least, 0.5):
        y = on_device(np.full((2, 256), value, "bfloat16"), tcgemm.Quantized(values, scale))
        assert_same(y, np.full((2, 3), float(value) * scale * LIMITS[dtype] * 256, "f4"))
    if takes(kernel, 128):
        weight = tcgemm.Quantized(values, np.full((3, 2), 2.0**-40), group_size=128)
        y = on_device(np.full((2, 256), largest, "bfloat16"), weight)
        assert_same(y, np.full((2, 3), float(largest) * 2.0**-32 * LIMITS[dtype], "f4"))


@kernels("block_fp8")
def test_block_float8_scales_each_step_of_both_operands(kernel):
    rows, columns, _ = kernel.tile
    pairs = [((2, 1, 1), 1), ((1, 2, 1), 1)] if kernel.backend == "wgmma" else []
    many = [(17 * rows - 5, 17 * columns + 8, 1152)] if pairs else []
    for m, n, k in [(1, 1, 129), (rows + 9, columns + 130, 1300), (5, 2 * columns + 8, 256), *many]:
        x, bias = x_that_quantizes_exactly((m, k), FLOAT8, 128), exact_x(n, "f4")
        weight, floats = without_inputs(*exact_weight(n, k, FLOAT8, (128, 128)), 128)
        for partition in (partitions(kernel) if m < 1000 else [(ALONE, 1)]) + pairs:
            keywords = {"precision": "fp8", "_partition": partition}
            assert_same(on_device(x, weight, **keywords), x @ floats.T)
        y = on_device(x.astype("bfloat16"), weight, bias=bias, activation="relu", precision="fp8")
        assert_same(y, np.maximum(x @ floats.T + bias, 0))
    assert "dequantize" not in steps_of(lambda: on_device(x, weight, precision="fp8"))

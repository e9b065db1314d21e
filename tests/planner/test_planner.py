"""Planning is a pure function, so it is tested for GPUs that are not at hand."""

import itertools

import numpy as np
import pytest
from support.arrays import in_layout
from support.cases import LAYOUTS
from support.quantized import FLOAT8, exact_weight

import tcgemm

pytestmark = pytest.mark.skipif(not tcgemm.info().cuda_version, reason="built without CUDA")

h = np.float16

# Architecture, multiprocessors, and a block's shared memory.
T4, A100, RTX_4090, H100 = (75, 40, 65536), (80, 108, 166912), (89, 128, 101376), (90, 132, 232448)
GPUS = [T4, A100, RTX_4090, H100]


def plan(gpu, m, n, k, dtype=h, layout="CF", **keywords):
    a, b = np.empty((m, k), dtype), np.empty((k, n), dtype)
    a, b = in_layout(a, layout[0]), in_layout(b, layout[1])
    return tcgemm.explain(a, b, _pretend_gpu=gpu, **keywords)


def actions(plan):
    return [f"{copy.action} {copy.array}" for copy in plan.copies]


@pytest.mark.parametrize("gpu", GPUS)
def test_the_types_choose_the_back_end(gpu):
    tensor_cores = "wgmma" if gpu == H100 else "wmma"
    for dtype in (h, np.int8, np.uint8):
        assert plan(gpu, 512, 512, 512, dtype).backend == tensor_cores
    assert plan(gpu, 512, 512, 512, np.float64).backend == ("simt" if gpu == T4 else "wmma")
    assert plan(gpu, 512, 512, 512, np.float64, precision="fp16").backend == tensor_cores


@pytest.mark.parametrize(
    ("gpu", "tile"), [(T4, "128x128"), (A100, "128x256"), (RTX_4090, "128x128"), (H100, "128x256")]
)
def test_a_large_product_takes_the_largest_tile_that_fits(gpu, tile):
    assert plan(gpu, 8192, 8192, 1024, backend="wmma").kernel == f"wmma_f16_{tile}"


@pytest.mark.parametrize("gpu", GPUS)
def test_a_small_product_takes_a_small_tile(gpu):
    assert plan(gpu, 256, 256, 128, backend="wmma").kernel == "wmma_f16_64x64"


def test_a_kernel_that_does_not_fit_is_refused():
    with pytest.raises(tcgemm.BackendUnavailable, match="this GPU is sm_75 with 64 KiB"):
        plan(T4, 512, 512, 512, backend="wmma_f16_128x256")


def test_k_is_split_only_where_tiles_are_few():
    assert plan(A100, 128, 128, 65536).splits > 8
    assert plan(A100, 128, 128, 65536, accumulate="fp16").splits == 1
    assert plan(A100, 4096, 4096, 4096).splits == 1


def test_an_exact_sum_is_split_before_int32_could_wrap():
    a, b = (np.broadcast_to(np.uint8(1), shape) for shape in ((8192, 100000), (100000, 8192)))
    assert tcgemm.explain(a, b, out_dtype=np.int32, _pretend_gpu=A100).splits == 1
    assert tcgemm.explain(a, b, _pretend_gpu=A100).splits == 4


@pytest.mark.parametrize("layout", LAYOUTS)
def test_float16_is_never_packed_on_the_gpu(layout):
    assert actions(plan(A100, 333, 555, 77, layout=layout)) == [
        "upload a",
        "upload b",
        "download out",
    ]


def test_bytes_are_packed_unless_k_major():
    assert "pack b" not in actions(plan(A100, 256, 256, 256, np.int8, "CF"))
    assert "pack b" in actions(plan(A100, 256, 256, 256, np.int8, "CC"))


def test_the_fewest_bytes_are_transferred():
    rounded = plan(A100, 256, 256, 256, np.float64, precision="fp16")
    widened = plan(A100, 256, 256, 256, backend="simt")
    assert rounded.copies[0].nbytes == widened.copies[0].nbytes == 256 * 256 * 2
    assert "upload c" not in actions(plan(A100, 256, 256, 256, c=np.ones(256), beta=0))
    assert actions(plan(A100, 256, 256, 256, c=np.ones(256), alpha=0)) == [
        "upload c",
        "download out",
    ]


def test_a_column_major_result_is_the_transposed_product():
    transposed = plan(A100, 256, 512, 128, out=np.empty((256, 512), np.float32, order="F"))
    assert actions(transposed) == ["upload b", "upload a", "download out"]
    assert (transposed.m, transposed.n, transposed.fused) == (256, 512, True)


def layer_plan(gpu, m, n, k, dtype=h, **keywords):
    x, weight, bias = (np.empty(shape, dtype) for shape in ((m, k), (n, k), n))
    return tcgemm.explain(tcgemm.linear, x, weight, bias, _pretend_gpu=gpu, **keywords)


@pytest.mark.parametrize("gpu", [A100, H100])
def test_a_layer_with_a_column_major_result_is_transposed_too(gpu):
    out = np.empty((256, 512), h, order="F")
    transposed = layer_plan(gpu, 256, 512, 128, activation="gelu", out=out)
    assert actions(transposed) == ["upload weight", "upload x", "upload bias", "download out"]
    assert (transposed.m, transposed.n, transposed.fused) == (256, 512, True)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("activation", [None, "gelu"])
def test_a_float32_layer_reaches_tensor_cores_where_gemm_does(gpu, activation):
    for shape in (2048, 2048, 2048), (1, 8192, 8192), (128, 128, 128):
        layer = layer_plan(gpu, *shape, np.float32, activation=activation)
        assert layer.backend == plan(gpu, *shape, np.float32).backend
        assert layer.kernel.startswith("wgmma_f32") == (gpu == H100 and shape[0] == 2048)


def test_a_layers_copies_have_its_arguments_names():
    x, weight = np.empty((256, 128), h), tcgemm.quantize(np.ones((512, 128)))
    keywords = {"residual": np.empty((256, 512), h), "precision": "int8", "_pretend_gpu": H100}
    copies = tcgemm.explain(tcgemm.linear, x, weight, np.empty(512, h), **keywords).copies
    assert {copy.array for copy in copies} == {"x", "weight", "scale", "bias", "residual", "out"}


def quantized_plan(gpu, m, x_type, weight, **keywords):
    x = np.empty((m, weight.shape[1]), x_type)
    return tcgemm.explain(tcgemm.linear, x, weight, backend="gpu", _pretend_gpu=gpu, **keywords)


def actions_on_weight(plan):
    return [copy.action for copy in plan.copies if copy.array == "weight"]


@pytest.mark.parametrize(
    "form",
    [
        ("int4", None),
        ("int4", 128),
        ("int4", 32, True),
        ("int8", None),
        ("int8", 64, True),
        (FLOAT8, None),
        (FLOAT8, (128, 128)),
    ],
    ids=str,
)
def test_a_quantized_weight_is_read_as_it_is_stored(form):
    weight, _ = exact_weight(2048, 2048, *form)
    for gpu, x_type in itertools.product(GPUS, ["float16", "bfloat16"]):
        # Before Hopper, many rows may repay widening the weight for the call.
        for m in (1, 16, 64, 512, 4096) if gpu == H100 else (1, 16):
            planned = quantized_plan(gpu, m, x_type, weight)
            if (gpu, x_type) == (T4, "bfloat16"):  # which its tensor cores lack
                assert planned.backend == "simt"
            else:
                assert "weight" in planned.kernel, (gpu, x_type, m)
                assert actions_on_weight(planned) == ["upload"], (gpu, x_type, m)


@pytest.mark.parametrize("m", [1, 64, 4096])
def test_block_float8_has_a_kernel_of_its_own_on_hopper(m):
    weight, _ = exact_weight(1024, 1024, FLOAT8, (128, 128))
    on_hopper = quantized_plan(H100, m, "bfloat16", weight, precision="fp8")
    assert on_hopper.kernel.startswith("wgmma_block_fp8")
    assert "quantize x" in actions(on_hopper)
    assert actions_on_weight(on_hopper) == ["upload"]
    on_ampere = quantized_plan(A100, m, "bfloat16", weight, precision="fp8")
    assert "dequantize" in actions_on_weight(on_ampere)


@pytest.mark.parametrize(
    ("a_type", "b_type", "precision", "on_t4", "on_a100", "on_h100"),
    [
        ("bfloat16", "bfloat16", None, "simt_f32", "wmma_bf16", "wgmma_bf16"),
        ("float32", "float64", "bf16", "simt_f32", "wmma_bf16", "wgmma_bf16"),
        ("float32", "float32", "tf32", "simt_f32", "wmma_tf32", "wgmma_tf32"),
        ("float16", "bfloat16", None, "simt_f32", "wmma_tf32", "wgmma_tf32"),
        ("float8_e4m3fn", "float8_e5m2", None, "wmma_f16", "wmma_f16", "wgmma_fp8"),
        ("float8_e4m3fn", "int8", None, "wmma_f16", "wmma_f16", "wgmma_f16"),
        ("float16", "float16", "fp16x3", "wmma_f16", "wmma_f16", "wgmma_f16"),
    ],
)
def test_the_narrowest_kernel_that_loses_nothing(
    a_type, b_type, precision, on_t4, on_a100, on_h100
):
    for size in (400, 3000):
        a, b = np.empty((size, size), a_type), np.empty((size, size), b_type)
        for gpu, family in [(T4, on_t4), (A100, on_a100), (H100, on_h100)]:
            kernel = tcgemm.explain(a, b, precision=precision, _pretend_gpu=gpu).kernel
            assert kernel.rpartition("_")[0] == family


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("size", [100, 3000])
def test_fp16x3_is_taken_only_where_it_is_quicker_than_float32(gpu, size):
    a, b = np.empty((size, size), np.float32), np.empty((size, size), "bfloat16")
    chosen = tcgemm.explain(a, b, precision="fp16x3", _pretend_gpu=gpu)
    kernel = chosen.fallback or chosen.kernel
    assert kernel.startswith("wgmma_fp16x3" if (gpu, size) == (H100, 3000) else "simt_f32")


@pytest.mark.parametrize("m", [1, 24, 64])
def test_few_rows_keep_k_whole_where_its_halves_would_crowd_the_gpu(m):
    assert plan(H100, m, 5120, 5120).splits == 1
    assert plan(H100, m, 4096, 8192).splits == 2


@pytest.mark.parametrize("gpu", [A100, (100, 148, 232448)])
def test_wgmma_is_refused_on_any_other_architecture(gpu):
    assert plan(gpu, 512, 512, 512).backend == "wmma"
    with pytest.raises(tcgemm.BackendUnavailable, match=rf"needs sm_90.*is sm_{gpu[0]}"):
        plan(gpu, 512, 512, 512, backend="wgmma")


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "int32", "int64"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "family"),
    [
        ((1, 3_000_000), (3_000_000, 1), "thin"),
        ((3, 500_000), (500_000, 2), "thin"),
        ((1_000_000, 4), (4, 4), "small"),
        ((200_000, 3, 3), (200_000, 3, 3), "small"),
    ],
)
def test_what_memory_bounds_takes_no_tile(a_shape, b_shape, family, dtype, gpu):
    a, b = np.empty(a_shape, dtype), np.empty(b_shape, dtype)
    assert family in tcgemm.explain(a, b, backend="gpu", _pretend_gpu=gpu).kernel


def test_sizes_past_wgmmas_counters_go_elsewhere():
    a, b = np.broadcast_to(h(1), (2, 2**31)), np.broadcast_to(h(1), (2**31, 2))
    assert tcgemm.explain(a, b, _pretend_gpu=H100).backend == "simt"
    x, y = np.broadcast_to(h(1), (256, 2**31)), np.broadcast_to(h(1), (2**31, 128))
    assert tcgemm.explain(x, y, _pretend_gpu=H100).backend == "wmma"
    with pytest.raises(ValueError, match="this large; use backend='auto'"):
        tcgemm.explain(a, b, backend="wgmma", _pretend_gpu=H100)


def test_a_narrower_tile_fills_the_last_wave():
    assert plan(H100, 4096, 4096, 4096).kernel == "wgmma_f16_128x256"
    assert plan(H100, 8192, 768, 3072).kernel == "wgmma_f16_128x192"


@pytest.mark.parametrize("m", [1, 16, 64])
def test_a_decode_sized_product_keeps_every_multiprocessor_reading(m):
    chosen = plan(H100, m, 4096, 14336)
    width = int(chosen.kernel.rpartition("x")[2])
    assert 4096 // width * chosen.splits >= 128
    assert chosen.fused


def test_an_odd_result_pitch_takes_no_second_pass():
    chosen = plan(H100, 2048, 50257, 768, out_dtype=h)
    assert (actions(chosen), chosen.fused) == (["upload a", "upload b", "download out"], True)


@pytest.mark.parametrize("gpu", GPUS)
def test_no_layout_changes_how_k_is_split(gpu):
    random = np.random.default_rng(0)
    for m, n, k in np.exp(random.uniform([1, 1, 6], [7, 7, 10], (60, 3))).astype(int):
        a, b = np.empty((m, k), h), np.empty((k, n), h)
        plans = [
            tcgemm.explain(x, y, out=np.empty((m, n), "f4", order), _pretend_gpu=gpu)
            for x, y in [(a, b), (np.empty_like(a, order="F"), np.empty_like(b, order="F"))]
            for order in "CF"
        ]
        assert len({(each.splits, each.cluster[2]) for each in plans}) == 1


@pytest.mark.parametrize("narrow", [h, np.int8])
def test_no_layout_changes_the_back_end_where_one_operand_must_be_widened(narrow):
    for m, n, k in itertools.product((16, 128, 512, 4096), repeat=3):
        a, b = np.empty((m, k), narrow), np.empty((k, n), "f4")
        outs = [np.empty((m, n), "f4", order) for order in "CF"]
        plans = [tcgemm.explain(a, b, out=out, _pretend_gpu=H100) for out in outs]
        assert len({(each.backend, each.splits) for each in plans}) == 1, (m, n, k)


def test_remembered_choices_do_not_leak_between_options():
    backends = ["auto", "wmma", "wgmma_f16_64x16", "wgmma_f16_128x96", "simt"]
    for backend in backends * 2:
        assert plan(H100, 640, 640, 640, backend=backend).kernel.startswith(
            backend.replace("auto", "wgmma")
        )


def test_a_type_that_turing_lacks_names_the_architecture():
    with pytest.raises(tcgemm.BackendUnavailable, match=r"needs sm_80.*is sm_75"):
        plan(T4, 512, 512, 512, np.float32, backend="wmma", precision="tf32")


def test_a_reproducible_product_keeps_its_split_k_slices_and_its_back_end():
    for m, n in ((1, 1), (16, 4096), (128, 128)):
        assert plan(H100, m, n, 65536).splits > 1
        assert plan(H100, m, n, 16384, reproducible=True).splits == 1
        assert plan(H100, m, n, 65536, reproducible=True).splits == 4
    a, b = np.broadcast_to(np.float16(1), (2**31, 1)), np.ones((1, 1), np.float16)
    with pytest.raises(ValueError, match="no reproducible M, N, K or batch this large"):
        tcgemm.explain(a, b, reproducible=True, _pretend_gpu=H100)


@pytest.mark.parametrize("gpu", GPUS)
def test_a_split_algorithm_is_chosen_only_where_it_beats_simt(gpu):
    tensor_cores = "wgmma" if gpu == H100 else "wmma"
    for dtype in (np.int16, np.uint32, np.int64):
        assert plan(gpu, 2048, 2048, 2048, dtype).backend == tensor_cores
        assert plan(gpu, 64, 64, 64, dtype).backend == "simt"
    for dtype in (np.float32, np.complex64):
        chosen = plan(gpu, 2048, 2048, 2048, dtype)
        assert (chosen.fallback or chosen.kernel).startswith("wgmma" if gpu == H100 else "simt")
        assert plan(gpu, 2048, 2048, 2048, dtype, reproducible=True).backend == "simt"
        assert plan(gpu, 1, 8192, 8192, dtype).backend == "simt"
        assert plan(gpu, 128, 128, 128, dtype).backend == "simt"
    assert plan(gpu, 8192, 8192, 1024, np.int32).kernel.endswith(
        "128x256" if gpu == H100 else "128"
    )
    assert "fp16x3" not in plan(gpu, 2048, 2048, 2048, np.complex64, precision="fp16x3").kernel

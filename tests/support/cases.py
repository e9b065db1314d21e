"""The back ends, types, layouts and clusters that tests walk, and the marks that they need."""

import os

import ml_dtypes
import numpy as np
import pytest

import tcgemm


def on_gpu(*values, **keywords):
    return pytest.param(*values, marks=pytest.mark.gpu, **keywords)


fills_the_gpu = pytest.mark.skipif(
    "PYTEST_XDIST_WORKER" in os.environ, reason="takes all of the GPU's memory"
)


def skip_turings_tensor_cores(backend):
    if backend == "wmma" and tcgemm.info().gpus[0].architecture < 80:
        pytest.skip("they have no bfloat16, nor tf32, which a dequantized weight takes too")


def sanitizer_marks(kernel):
    """wgmma's rows share one kernel's code, so a few stand for all under compute-sanitizer."""
    chosen = (
        "f16_128x208",
        "f16_64x16",
        "i8_128x256",
        "tf32_64x96",
        "fp8_64x64",
        "fp16x3_128x128",
        "i64_64x128",
        "f16_sum16_64x64",
    )
    return (
        [pytest.mark.sanitize]
        if kernel.backend != "wgmma" or kernel.name.removeprefix("wgmma_") in chosen
        else []
    )


GENERAL_BACKENDS = ["cpu", on_gpu("simt")]
BACKENDS = [*GENERAL_BACKENDS, on_gpu("wmma"), pytest.param("wgmma", marks=pytest.mark.hopper)]

INTEGER_TYPES = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"]
FLOAT_TYPES = [np.dtype(f"f{size}") for size in (2, 4, 8)]
ML_TYPES = [np.dtype(t) for t in (ml_dtypes.bfloat16, "float8_e4m3fn", "float8_e5m2")]
ALL_TYPES = [np.dtype(bool), *INTEGER_TYPES, *FLOAT_TYPES, *ML_TYPES]

LAYOUTS = ["CC", "CF", "FC", "FF"]

# Architecture, multiprocessors, a block's shared memory, device memory, float64's slowdown; then
# the megahertz of the multiprocessors and of the memory, and the bits of its bus.
CARDS = {
    "T4": (75, 40, 65536, 15 << 30, 32, (1590, 5001, 256)),
    "A100": (80, 108, 166912, 40 << 30, 2, (1410, 1215, 5120)),
    "RTX 4090": (89, 128, 101376, 24 << 30, 64, (2520, 10501, 384)),
    "H100": (90, 132, 232448, 80 << 30, 2, (1980, 2619, 5120)),
}

ALONE, PAIRS = (1, 1, 1), [(2, 1, 1), (1, 2, 1)]
CLUSTERS = [ALONE, *PAIRS, (1, 1, 2), (1, 1, 4), (1, 1, 8)]


def overhanging_shapes(kernel, whole_tiles):
    """M and N in multiples of 8, so that TMA can move a result, with edge tiles of each kind."""
    rows, columns = ([0, 8, max(size // 16 * 8, 8), size - 8] for size in kernel.tile[:2])
    m, n = (whole_tiles * size for size in kernel.tile[:2])
    return [(m + rows[i], n + columns[j]) for i, j in [(1, 3), (2, 2), (3, 1), (0, 1), (1, 0)]]


# The others are only for a Quantized.
GEMM_KERNELS = [kernel for kernel in tcgemm.kernels() if not kernel.weight_types]

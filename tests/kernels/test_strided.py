"""The GPU kernels that read any layout in place: thin, small, and the tiles for 4 and 8 bytes."""

import itertools
import re

import numpy as np
import pytest
from support.arrays import in_layout, is_integer, operands, sample
from support.cases import ALL_TYPES, ALONE, LAYOUTS
from support.reference import assert_same

import tcgemm
from tcgemm.testing import assert_gemm_close

pytestmark = pytest.mark.gpu

STRIDED = {
    kernel.name: kernel
    for kernel in tcgemm.kernels()
    if kernel.available
    and kernel.name.startswith(("simt_", "wmma_f64"))
    and kernel.sum_type != "float16"
}
MEMORY_BOUND = [name for name in STRIDED if "thin" in name or "small" in name]
TILES = [name for name in STRIDED if name not in MEMORY_BOUND]
needs_real_kernels = pytest.mark.skipif(not MEMORY_BOUND, reason="the thread runtime has none")
COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}


def pairs_of_types(name):
    real = STRIDED[name].sum_type
    takes_complex = real in COMPLEX_OF and not name.endswith("1x1")
    return list(itertools.product([real, *([COMPLEX_OF[real]] if takes_complex else [])], repeat=2))


def device_views(x):
    """The same values: dense, transposed, off their alignment, spread out, and backwards."""
    yield tcgemm.to_device(x)
    yield tcgemm.to_device(in_layout(x, "F"))
    for order in "CF":
        padded = np.full([size + 16 - size % 8 for size in x.shape], 99, x.dtype)
        for start in (0, 1):
            inside = tuple(slice(start, start + size) for size in x.shape)
            padded[inside] = x
            yield tcgemm.to_device(in_layout(padded, order))[inside]
    yield tcgemm.to_device(x.repeat(2, -1).repeat(3, -2))[..., ::3, ::2]
    yield tcgemm.to_device(np.flip(x).copy())[(slice(None, None, -1),) * x.ndim]


def check(result, a, b, c=None, **scalars):
    if is_integer(result.dtype):
        addend = 0 if c is None else scalars["beta"] * c
        assert_same(result, scalars.get("alpha", 1) * (a @ b) + addend)
    else:
        assert_gemm_close(np.asarray(result), a, b, c, **scalars)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", STRIDED)
def test_every_layout_is_read_in_place_and_gives_the_same_bits(name):
    may_be_packed = {"a", "b"} if name == "simt_f32_128x128" else set()  # its products repay that
    sizes = (
        [(2, 3, 5, 4203)]
        if name.endswith("1x1")
        else [(2, 37, 70, 203), (2, 37, 72, 24), (3, 6, 1, 9)]
    )
    for (a_type, b_type), (batch, m, n, k) in itertools.product(pairs_of_types(name), sizes):
        a, b = sample((batch, m, k), a_type, 1), sample((batch, k, n), b_type, 2)
        c = sample((batch, m, n), np.result_type(a, b), 3)
        keywords = {"alpha": 2, "beta": 3, "backend": name, "_partition": (ALONE, 1)}
        expected = tcgemm.gemm(a, b, c, out_dtype=c.dtype, **keywords)
        check(expected, a, b, c, alpha=2, beta=3)
        of_a, of_b = list(device_views(a)), list(device_views(b))
        for index, out in enumerate(device_views(c)):
            views = of_a[index], of_b[(3 * index + 2) % len(of_b)], out
            copies = tcgemm.explain(*views, out=out, **keywords).copies
            assert {copy.array for copy in copies} <= may_be_packed
            assert_same(tcgemm.gemm(*views, out=out, **keywords), expected)


@pytest.mark.parametrize("name", STRIDED)
def test_complex_products_in_slices(name):
    for a_type, b_type in pairs_of_types(name)[1:]:
        a, b = sample((7, 5000), a_type, 1), sample((5000, 35), b_type, 2)
        c, scalars = sample(35, np.result_type(a, b), 3), {"alpha": 1 - 2j, "beta": 1j}
        result = tcgemm.gemm(a, b, c, **scalars, backend=name, _partition=(ALONE, 3))
        check(result, a, b, c, **scalars)


@pytest.mark.parametrize("name", [name for name in STRIDED if "_f32_" in name])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_c_and_the_result_may_be_narrower_than_the_sums(name, dtype):
    for n in (40, 41):
        a, b = (np.round(x) for x in operands(35, n, 6, dtype))
        c = np.round(sample((35, n), dtype))
        result = tcgemm.gemm(a, b, c, alpha=2, out_dtype=dtype, backend=name)
        assert_same(result, (2 * a.astype("f4") @ b.astype("f4") + c).astype(dtype))


@pytest.mark.parametrize("name", MEMORY_BOUND)
def test_narrower_types_are_read_in_place(name):
    wide = np.dtype(STRIDED[name].sum_type)
    for narrow, layout in itertools.product(ALL_TYPES, LAYOUTS[::3]):
        if narrow.itemsize >= wide.itemsize or (is_integer(wide) and not is_integer(narrow)):
            continue
        a, b = operands(8, 12, 4200 if name.endswith("1x1") else 140, narrow)
        arrays = [tcgemm.to_device(in_layout(*pair)) for pair in zip((a, b), layout, strict=True)]
        keywords = {"backend": name, "out_dtype": wide, "_partition": (ALONE, 1)}
        arrays[0] = arrays[0].astype(wide) if layout == "CC" else arrays[0]
        arrays[1] = arrays[1].astype(wide) if layout == "FF" else arrays[1]
        assert not tcgemm.explain(*arrays, **keywords).copies
        expected = tcgemm.gemm(a.astype(wide), b.astype(wide), **keywords)
        assert_same(tcgemm.gemm(*arrays, **keywords), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@needs_real_kernels
def test_boxes_of_every_shape_give_the_bits_of_the_tiles(dtype):
    family = "simt_f32" if dtype in ("float32", "complex64") else "simt_f64"
    for a_shape, b_shape in [
        ((70001, 2, 2), (70001, 2, 2)),
        ((3, 1, 5001, 3, 3), (2, 1, 3, 1)),
        ((2003, 9, 9), (9, 2003, 9, 9)),
        ((601, 20, 31), (601, 31, 23)),
        ((9001, 1, 96), (9001, 96, 1)),
        ((100003, 4), (4, 5)),
        ((5, 7), (7, 100003)),
        ((1031, 1), (1, 1203)),
        ((3030, 2), (2, 4204)),
        ((301, 256), (256, 203)),
    ]:
        a, b = sample(a_shape, dtype, 1), sample(b_shape, dtype, 2)
        expected = tcgemm.gemm(a, b, backend=f"{family}_64x64", _partition=(ALONE, 1))
        keywords = {"backend": f"{family}_small_16x16", "_partition": (ALONE, 1)}
        assert_same(tcgemm.gemm(tcgemm.to_device(a), tcgemm.to_device(b), **keywords), expected)


@pytest.mark.parametrize("name", TILES)
@pytest.mark.parametrize("waves", [1.1, 2.3, 5.4])
def test_stream_k_changes_no_bit(name, waves):
    rows, columns, depth = STRIDED[name].tile
    down = round(waves * tcgemm.info().gpus[0].multiprocessors / 3 + 0.5)
    a, b = operands(down * rows - 1, 3 * columns - 1, 19 * depth + 3, STRIDED[name].sum_type)
    c = sample((len(a), 1), a.dtype)
    keywords = {"backend": name, "out_dtype": a.dtype, "_partition": (ALONE, 1)}
    arrays = [tcgemm.to_device(x) for x in (a, b, c)]
    if tcgemm.explain(*arrays, **keywords).workspace == 0:
        assert waves > 2  # where a small GPU may have no wave to fill
    each_row_of_tiles = [
        tcgemm.gemm(a[start : start + rows], b, c[start : start + rows], **keywords)
        for start in range(0, len(a), rows)
    ]
    assert_same(tcgemm.gemm(*arrays, **keywords), np.concatenate(each_row_of_tiles))


@pytest.mark.parametrize("shape", [(1, 1, 8_000_000), (3, 2, 2_000_000), (1, 40, 500_000)])
@needs_real_kernels
def test_a_long_float32_sum_is_no_worse_than_numpys(shape):
    ours, numpys = [], []
    for seed in range(4):
        random, (m, n, k) = np.random.default_rng(seed), shape
        a, b = random.random((m, k), "f4"), random.random((k, n), "f4")
        exact = a.astype("f8") @ b.astype("f8")
        ours.append(tcgemm.matmul(tcgemm.to_device(a), tcgemm.to_device(b)).numpy() / exact - 1)
        numpys.append(a @ b / exact - 1)
    assert np.linalg.norm(ours) <= np.linalg.norm(numpys)


@pytest.mark.parametrize("k", [8, 20, 201])
@pytest.mark.parametrize("name", [name for name in STRIDED if re.match(r"simt_f.._[^t]", name)])
@needs_real_kernels
def test_a_sum_that_underflows_is_a_positive_zero(name, k):
    tiny = np.finfo(STRIDED[name].sum_type).tiny
    result = tcgemm.gemm(np.full((9, k), -tiny), np.full((k, 10), tiny), backend=name)
    assert result.tobytes() == bytes(result.nbytes)


@pytest.mark.parametrize("k", [8, 17, 32])
@needs_real_kernels
def test_a_float16_sum_is_rounded_at_the_end_of_any_k(k):
    a, b = operands(30, 40, k)
    result = tcgemm.gemm(a, b, accumulate="fp16", out_dtype="f4", backend="simt")
    assert_same(result, result.astype("f2").astype("f4"))

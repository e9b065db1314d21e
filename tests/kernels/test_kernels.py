"""Walks the kernel table."""

import dataclasses
import itertools

import numpy as np
import pytest
from support.arrays import in_layout, is_integer, operands, rounded_to_tf32, sample
from support.cases import GEMM_KERNELS, LAYOUTS, sanitizer_marks
from support.reference import assert_product, assert_same

import tcgemm


def marks(kernel):
    return (
        [] if kernel.backend in ("cpu", "emulated") else [pytest.mark.gpu, *sanitizer_marks(kernel)]
    )


@pytest.fixture(params=[pytest.param(k, id=k.name, marks=marks(k)) for k in GEMM_KERNELS])
def kernel(request):
    kernel = request.param
    if not kernel.available:
        pytest.skip("this machine cannot run the kernel")
    accumulate = "fp16" if kernel.sum_type == "float16" else None
    precision = "tf32" if kernel.operand_types == ("tf32",) else None
    with tcgemm.options(backend=kernel.name, accumulate=accumulate, precision=precision):
        yield dataclasses.replace(kernel, operand_types=("float32",)) if precision else kernel


def check(kernel, a, b, c=None, **scalars):
    out_dtype = scalars.pop("out_dtype", kernel.sum_type)
    result = tcgemm.gemm(a, b, c, out_dtype=out_dtype, **scalars)
    assert result.dtype == out_dtype
    summed_in = np.float32 if is_integer(kernel.sum_type) else np.dtype(kernel.sum_type)
    if "tf32" in kernel.name:
        a, b = rounded_to_tf32(a), rounded_to_tf32(b)
    assert_product(result, a, b, c, summed_in=summed_in, **scalars)


@pytest.mark.exhaustive
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sizes_around_the_tile(kernel, layout):
    for m, n, k in itertools.product(*((size - 1, size, size + 1) for size in kernel.tile)):
        a, b = operands(m, n, k, kernel.operand_types[0])
        check(kernel, in_layout(a, layout[0]), in_layout(b, layout[1]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_many_tiles_and_steps_in_every_pairing_of_types(kernel, layout):
    m, n, k = 9 * kernel.tile[0] + 3, 2 * kernel.tile[1] + 5, 7 * kernel.tile[2] + 9
    for a_type, b_type in itertools.product(kernel.operand_types, repeat=2):
        a, b = sample((m, k), a_type, seed=1), sample((k, n), b_type, seed=2)
        check(kernel, in_layout(a, layout[0]), in_layout(b, layout[1]))


@pytest.mark.exhaustive
def test_every_short_k(kernel):
    for k in range(35):
        check(kernel, *operands(5, 9, k, kernel.operand_types[0]))


def test_long_k(kernel):
    """Small integers are exact in every type, so that one lost term would show."""
    random = np.random.default_rng(0)
    a, b = (random.random(shape) < 0.1 for shape in ((7, 20011), (20011, 10)))
    dtype = kernel.operand_types[0]
    result = tcgemm.gemm(a.astype(dtype), b.astype(dtype), out_dtype=kernel.sum_type)
    assert_same(result, (a.astype(int) @ b).astype(kernel.sum_type))


def test_batch_with_alpha_beta_and_c(kernel):
    m, n, k = (size + 3 for size in kernel.tile)
    a = sample((2, 1, m, k), kernel.operand_types[0], seed=1)
    b = sample((3, k, n), kernel.operand_types[0], seed=2)
    for c_shape in ((2, 3, m, n), (3, m, 1), (n,)):
        check(kernel, a, b, sample(c_shape, kernel.sum_type, seed=3), alpha=3, beta=-2)


@pytest.mark.parametrize("out_dtype", ["float16", "bfloat16", "float32"])
def test_float_results(kernel, out_dtype):
    dtype = kernel.operand_types[0]
    if is_integer(dtype) and np.dtype(dtype).itemsize > 1:
        a, b = (x.astype("int64") for x in operands(37, 44, 50, np.int8))
        if kernel.sum_type != "int64":
            with pytest.raises(TypeError, match="with a sum in int64"):
                tcgemm.gemm(a, b, out_dtype=out_dtype)
            return
    else:
        a, b = operands(37, 44, 50, dtype)
    c = sample((37, 44), out_dtype, seed=3)
    check(kernel, a, b, c, alpha=2.0**-6, beta=0.75, out_dtype=out_dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_aligned_device_views_read_and_write_nothing_outside(kernel, layout):
    """The views' pitches suit the kernel, so it works on them in place."""
    m, n, k = kernel.tile[0] + 1, kernel.tile[1] + 3, kernel.tile[2] + 5
    a, b = operands(m, n, k, kernel.operand_types[0])
    poison = 99 if is_integer(a.dtype) else np.nan

    def framed(x, order):
        frame = np.full([size + 32 - size % 16 for size in x.shape], poison, x.dtype, order)
        frame[: x.shape[0], : x.shape[1]] = x
        return tcgemm.to_device(frame)

    frame = framed(np.zeros((m, n), kernel.sum_type), "C")
    views = framed(a, layout[0])[:m, :k], framed(b, layout[1])[:k, :n]
    tcgemm.gemm(*views, out=frame[:m, :n])
    expected = framed(tcgemm.gemm(a, b, out_dtype=kernel.sum_type), "C")
    assert_same(frame, expected.numpy())

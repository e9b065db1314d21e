"""precision="bf16" and "tf32": every back end rounds the same way, wherever the operands are."""

import ml_dtypes
import numpy as np
import pytest
from support.arrays import in_layout, operands, rounded_to_tf32, sample
from support.cases import LAYOUTS, skip_turings_tensor_cores
from support.reference import assert_product, assert_same

import tcgemm

ROUNDINGS = {"bf16": lambda x: x.astype(ml_dtypes.bfloat16).astype("f4"), "tf32": rounded_to_tf32}


@pytest.fixture(params=ROUNDINGS)
def precision(request, backend):
    skip_turings_tensor_cores(backend)
    with tcgemm.options(precision=request.param):
        yield request.param


def rounded_by_product(x, place):
    """Multiplying by one shows what each value was rounded to. Rows of 16 need no packing."""
    a = np.zeros((len(x), 16), x.dtype)
    a[:, 0] = x
    return np.asarray(tcgemm.gemm(place(a), place(np.eye(1, 16, dtype=x.dtype).T)))[:, 0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_operands_are_rounded_and_summed_in_float32(precision, place, layout):
    a, b = operands(70, 52, 100, np.float32)
    result = tcgemm.gemm(place(in_layout(a, layout[0])), place(in_layout(b, layout[1])))
    assert result.dtype == np.float32
    assert_product(result, *map(ROUNDINGS[precision], (a, b)))


def test_ties_go_to_even(precision, place):
    x = (0x3F800000 + (np.arange(4096, dtype=np.uint32) << 11)).view(np.float32)
    x = np.concatenate([x, -x, np.nextafter(x, 0), np.nextafter(x, 9)])
    assert_same(rounded_by_product(x, place), ROUNDINGS[precision](x))


def test_float64_is_rounded_once(precision, place):
    last_digit = 2.0 ** -(7 if precision == "bf16" else 10)
    just_past_a_tie = np.array([1 + last_digit / 2 + 2.0**-40] * 3)
    assert_same(rounded_by_product(just_past_a_tie, place), np.float32([1 + last_digit] * 3))


def test_special_values_survive(precision, place):
    faint_nan = np.uint32(0x7F800001).view(np.float32)  # chopping would make it infinity
    x = np.array([np.inf, -np.inf, np.nan, faint_nan, 2.0**127, 2.0**-126, 2.0**-130], np.float32)
    assert_same(rounded_by_product(x, place), x)


def test_rounding_a_host_value_to_infinity_warns(precision):
    largest = np.full((2, 2), np.finfo(np.float32).max)
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert np.isinf(tcgemm.gemm(largest, np.ones((2, 2), np.float32))).all()


def test_narrow_operands_keep_their_values(precision):
    a, b = operands(20, 30, 40, np.float16)
    assert_same(tcgemm.gemm(a, b), tcgemm.gemm(a, b, precision=None))


def test_matmul_keeps_numpys_result_type(precision):
    a, b = operands(20, 30, 40, np.float32)
    result = tcgemm.matmul(a.astype(np.float64), b)
    assert_same(result, tcgemm.gemm(a, b).astype(np.float64))


def test_float16_by_bfloat16_loses_neither_digits_nor_range(precision):
    a, b = sample((20, 40), np.float16), (1e30 * sample((40, 30), "f4")).astype(ml_dtypes.bfloat16)
    assert_product(tcgemm.gemm(a, b, precision=None), a, b)

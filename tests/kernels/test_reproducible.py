"""With reproducible=True, an element's bits depend on its own row and column alone."""

import numpy as np
import pytest
from support.arrays import in_layout, operands, sample
from support.cases import BACKENDS, LAYOUTS
from support.hard_operands import INSTRUCTIONS, bits, hard_operands
from support.reference import assert_same

import tcgemm

pytestmark = pytest.mark.filterwarnings("ignore:.*overflow")

TYPES = {
    **INSTRUCTIONS,
    "fp32": ("float32", "float32", {}),
    "fp64": ("float64", "float64", {}),
    "int8": ("int8", "int8", {}),
}
PARTS = [np.s_[5:6, :], np.s_[:, 7:8], np.s_[9:10, 3:4], np.s_[2:9, :], np.s_[70:, 20:]]


@pytest.fixture(params=["auto", "emulated", *BACKENDS], autouse=True)
def reproducibly(request):
    with tcgemm.options(backend=request.param, reproducible=True):
        yield request.param


def multiplier(name):
    """Skips unless the back end takes these types."""
    a_type, b_type, keywords = TYPES[name]
    try:
        tcgemm.explain(np.ones((1, 1), a_type), np.ones((1, 1), b_type), **keywords)
    except TypeError:
        pytest.skip("this back end does not take these types")
    return lambda *arrays, **more: tcgemm.gemm(*arrays, **keywords, **more)


def assert_same_bits(actual, expected):
    """But for which NaN it is."""
    actual, expected = (np.where(x != x, 1, x) for x in (np.asarray(actual), expected))
    assert_same(bits(actual), bits(expected))


@pytest.mark.parametrize("name", TYPES)
def test_a_part_equals_the_same_part_of_the_whole(name, place):
    """K is long enough that a product of few rows would otherwise split it."""
    multiply = multiplier(name)
    a, b = sample((150, 4100), TYPES[name][0], 1), sample((4100, 90), TYPES[name][1], 2)
    c = sample((150, 90), np.int8)
    whole = multiply(a, b, c, alpha=3, beta=-2)
    for (rows, columns), layout in zip(PARTS, LAYOUTS * 2, strict=False):
        parts = in_layout(a[rows], layout[0]), in_layout(b[:, columns], layout[1]), c[rows, columns]
        assert_same(multiply(*map(place, parts), alpha=3, beta=-2), whole[rows, columns])


@pytest.mark.parametrize("k", [32, 77])
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_signed_zeros_and_special_values_too(name, k, place):
    multiply = multiplier(name)
    a, b = hard_operands(1500, 1100, k, *TYPES[name][:2])
    whole = multiply(a, b)
    for rows, columns in (*PARTS[:2], np.s_[:200, :200]):
        assert_same_bits(multiply(place(a[rows]), place(b[:, columns])), whole[rows, columns])


def test_vectors_batches_threads_and_the_results_layout():
    a, b = operands(24, 40, 5000)
    whole = tcgemm.gemm(a, b)
    assert_same(tcgemm.gemm(a[3], b), whole[3])
    assert_same(tcgemm.gemm(a[3], b[:, 4]), whole[3, 4])
    assert_same(tcgemm.gemm(a.reshape(4, 6, -1), np.stack([b] * 4)), whole.reshape(4, 6, -1))
    assert_same(tcgemm.gemm(a, b, out=np.empty((24, 40), "f4", "F")), whole)
    assert_same(tcgemm.gemm(b.T, a.T), whole.T)
    assert_same(tcgemm.gemm(a, b, threads=1), tcgemm.gemm(a, b, threads=7))
    assert_same(tcgemm.matmul(a[:1], b), whole[:1].astype("f2"))


@pytest.mark.parametrize(
    ("quantize", "precision"),
    [(np.asarray, None), (tcgemm.quantize, None), (tcgemm.quantize, "int8")],
)
def test_a_layer_gives_a_token_the_same_output_in_any_batch(quantize, precision, place):
    x, weight = operands(200, 64, 4100)
    weight, bias = quantize(weight.T / 64), sample(64)
    keywords = {"activation": "gelu", "out_dtype": "f4", "precision": precision}
    whole = tcgemm.linear(x, weight, bias, residual=x[:, :64], **keywords)
    token = place(x[17])
    assert_same(tcgemm.linear(token, weight, bias, residual=token[:64], **keywords), whole[17])


def test_a_memory_limit_changes_no_bit_or_is_refused():
    a, b = operands(70, 50, 6000)
    whole, accepted = tcgemm.gemm(a, b), 0
    for limit in (1 << 16, 1 << 18, 1 << 20, 3 << 19, 1 << 22):
        try:
            limited = tcgemm.gemm(a, b, memory_limit=limit)
        except ValueError as error:
            least = int(str(error).split()[-2])
            limited = tcgemm.gemm(a, b, memory_limit=least)
        else:
            accepted += 1
        assert_same(limited, whole)
    assert accepted


@pytest.mark.gpu
@pytest.mark.parametrize("reproducibly", ["auto"], indirect=True)
def test_even_a_tiny_host_product_goes_to_the_gpu():
    a, b = operands(2, 2, 2)
    assert tcgemm.explain(a, b, reproducible=False).backend == "cpu"
    assert tcgemm.explain(a, b).backend != "cpu"
    assert tcgemm.explain(a, b, device="cpu").backend == "cpu"

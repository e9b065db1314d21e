"""tcgemm.testing: no false alarms, no missed faults, and messages that locate them."""

import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support.arrays import operands, rounded_to_tf32, sample
from support.cases import ALL_TYPES
from support.processes import run_script
from support.reference import assert_same
from support.tensor_core import FLOAT8_CORE, tensor_core

import tcgemm
from tcgemm.testing import assert_gemm_close, error_bound

E4M3 = ml_dtypes.float8_e4m3fn
INF, NAN = np.inf, np.nan


def complaint(*arguments, **keywords):
    with pytest.raises(AssertionError) as caught:
        assert_gemm_close(*arguments, **keywords)
    return str(caught.value)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def share_of_bound(actual, a, b, **keywords):
    assert_gemm_close(actual, a, b, **keywords, worst_case=True)
    return (abs(actual - exact(a, b)) / error_bound(a, b, **keywords)).max()


@pytest.mark.parametrize(
    ("dtype", "k", "small", "model", "share"),
    [
        (np.float16, 4096, (2**-11, 2**-12 - 2**-23), {"group": 1}, 0.99),
        (np.float16, 4096, (2**-11, 2**-14 - 2**-24), {}, 0.24),
        (E4M3, 128, (1.75 * 2**-5, 1.125 * 2**-1), FLOAT8_CORE, 0.9),
    ],
)
def test_terms_just_too_small_to_count_come_close_to_the_bound(dtype, k, small, model, share):
    a, b = np.full((1, k), small[0], dtype), np.full((k, 1), small[1], dtype)
    a[0, 0] = b[0, 0] = 16 if dtype == E4M3 else 1
    assert share < share_of_bound(tensor_core(a, b, **model), a, b) <= 1


@pytest.mark.parametrize(("dtype", "model"), [(np.float16, {}), (E4M3, FLOAT8_CORE)])
def test_a_subnormal_factor_coarsens_the_grid_of_its_whole_group(dtype, model):
    limits, random = ml_dtypes.finfo(dtype), np.random.default_rng(0)
    a, b = (random.uniform(1, 2, shape) * 2.0**-6 for shape in ((40, 16), (16, 40)))
    a *= float(limits.smallest_normal) * 2**6
    a[:, 0], b[0] = limits.smallest_subnormal, 256
    a, b = a.astype(dtype), b.astype(dtype)
    assert_gemm_close(tensor_core(a, b, **model), a, b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("k", [1, 2, 17, 700])
def test_the_model_of_hopper_passes(dtype, k):
    a, b = operands(12, 12, k, np.float64)
    model = FLOAT8_CORE if "8" in dtype else {}
    for x, y in [(a, b), (abs(a), abs(b)), (a * 2.0 ** np.minimum(5 * b.T, 4), b)]:
        x, y = x.astype(dtype), y.astype(dtype)
        assert_gemm_close(tensor_core(x, y, **model), x, y)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_worst_orders_stay_within_the_bound_of_the_exact_sum(dtype):
    a, b = (x.ravel() for x in operands(1, 1, 600, dtype))
    truth = sum(Fraction(float(x)) * Fraction(float(y)) for x, y in zip(a, b, strict=True))
    keywords = {"accumulate": "fp16"} if dtype == np.float16 else {}
    for terms in (np.sort(a * b), np.sort(a * b)[::-1]):
        total = np.cumsum(terms)[-1]
        assert abs(Fraction(float(total)) - truth) <= float(error_bound(a, b, **keywords))
        assert_gemm_close(total, a, b, **keywords, worst_case=True)


def test_c_may_start_the_sum():
    a, c = np.full(1000, 2**-12, np.float32), np.float32(1)
    assert_gemm_close(np.cumsum(np.r_[c, a * a])[-1], a, a, c)


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        *((name, {}) for name in ("float16", "bfloat16", "float8_e4m3fn", "int8", "uint8")),
        ("float16", {"accumulate": "fp16"}),
        ("float16", {"out_dtype": "bfloat16"}),
        ("int8", {"out_dtype": "float32"}),
        *(("float32", {"precision": name}) for name in ("fp16", "bf16", "tf32")),
        ("float64", {"precision": "bf16"}),
    ],
)
def test_our_back_ends_pass(backend, dtype, keywords):
    for k in (1, 70, 2100):
        a, b = operands(33, 40, k, dtype)
        c = sample(40, dtype)
        for x, y in [(a, b), (abs(a), abs(b))]:
            scaled = {"alpha": 3, "beta": -2, **keywords}
            assert_gemm_close(tcgemm.gemm(x, y, c, **scaled), x, y, c, **scaled)


def test_every_pair_of_types_passes_from_gemm_matmul_and_numpy(general_backend):
    for a_type, b_type in itertools.product(ALL_TYPES, repeat=2):
        a, b = sample((5, 40), a_type, seed=1), sample((40, 6), b_type, seed=2)
        result = tcgemm.gemm(a, b)
        assert_same(error_bound(a, b), error_bound(a, b, out_dtype=result.dtype))
        for actual in (result, tcgemm.gemm(a, b, out_dtype="f4"), tcgemm.matmul(a, b), a @ b):
            assert_gemm_close(actual, a, b)


@pytest.mark.parametrize("scale", [1e-25, 1e-20, 1e-39, 1e19])
def test_underflow_and_overflow_pass_on_every_cpu_kernel(scale):
    a, b = (x * scale for x in operands(9, 20, 70, np.float64))
    a, b = a.astype("bfloat16"), (b * (1e70 if scale == 1e-39 else 1)).astype("bfloat16")
    for kernel in tcgemm.kernels():
        if kernel.available and kernel.name.startswith(("cpu_f32", "cpu_bf16")):
            assert_gemm_close(tcgemm.gemm(a, b, backend=kernel.name), a, b)


def test_tf32_may_round_in_any_of_three_ways_but_must_be_declared():
    a, b = operands(20, 20, 3, np.float32)
    a = (a.view(np.uint32) & 0xFFFFE000 | 0x1000).view(np.float32)  # all ties

    def cut(x, nudge):
        return ((x.view(np.uint32) + nudge) & 0xFFFFE000).view(np.float32)

    for rounded in (rounded_to_tf32, lambda x: cut(x, 0), lambda x: cut(x, 0x1000)):
        assert_gemm_close(rounded(a) @ rounded(b), a, b, precision="tf32")
        complaint(rounded(a) @ rounded(b), a, b)
    assert_gemm_close(a @ b, a, b, precision="tf32")
    complaint(a.astype("bfloat16") @ b.astype("bfloat16"), a, b, precision="tf32")


def test_float64_may_be_rounded_twice():
    a = np.array([1 + 2**-8 + 2**-40])
    for result in (1, 1 + 2**-7):
        assert_gemm_close(np.float32(result), a, np.ones(1), precision="bf16")


def test_complex_products():
    for dtype in (np.complex64, np.complex128):
        parts = zip(operands(30, 20, 500, "f8"), operands(20, 30, 500, "f8")[::-1], strict=True)
        a, b = ((real + 1j * imaginary.T).astype(dtype) for real, imaginary in parts)
        c = a[:, :20]
        assert_gemm_close((1 + 2j) * (a @ b) + 3j * c, a, b, c, alpha=1 + 2j, beta=3j)
        assert "everywhere" in complaint(a.conj() @ b, a, b)
        assert "everywhere" in complaint(a[:, :-1] @ b[:-1], a, b)
        a[3, 4] = INF
        with np.errstate(invalid="ignore"):
            assert_gemm_close(a @ b, a, b)


FAULTY_TYPES = [(name, None) for name in ("float16", "bfloat16", "float32", "float64", "int8")]
FAULTY_TYPES += [("float32", name) for name in ("tf32", "fp16", "bf16")]


def with_faults(a, b, c):
    right = exact(a, b) + c
    zeroed, transposed, with_nan = right.copy(), right.copy(), right.copy()
    typical = np.argmin(abs(abs(right) - right.std()))
    zeroed.flat[typical], with_nan[5, 6] = 0, NAN
    transposed[16:32, 32:48] = right[16:32, 32:48].T
    return right, {
        "dropped term": (right - exact(a[:, -1:], b[-1:]), ""),
        "zeroed element": (zeroed, "1 of 4,096 elements is off: one element"),
        "transposed tile": (transposed, "one tile, rows 16 to 31 and columns 32 to 47"),
        "ignored beta": (right - c, "everywhere"),
        "NaN": (with_nan, "(1 NaN): one element\nworst at [5, 6]: got nan"),
    }


@pytest.mark.parametrize("k", [16, 4096])
@pytest.mark.parametrize(("dtype", "precision"), FAULTY_TYPES)
def test_faults_are_caught(dtype, precision, k):
    a, b = operands(64, 64, k, dtype)
    c = sample((64, 64), dtype, seed=3)
    right, faults = with_faults(a, b, c.astype(np.float64))
    result_types = ["int32"] if dtype == "int8" else {dtype, np.promote_types(dtype, "f4").name}
    if dtype == "int8":
        del faults["NaN"]
    for result_type in result_types:
        assert_gemm_close(right.astype(result_type), a, b, c, precision=precision)
        for actual, message in faults.values():
            assert message in complaint(actual.astype(result_type), a, b, c, precision=precision)


@pytest.mark.parametrize("k", [32, 512])
def test_a_float16_sum_must_be_declared(backend, k):
    a, b = operands(64, 64, k)
    result = tcgemm.gemm(a, b, accumulate="fp16")
    assert_gemm_close(result, a, b, accumulate="fp16")
    complaint(result, a, b)
    complaint(result.astype(np.float32), a, b)


def test_out_dtype_names_a_type_that_the_result_went_through():
    a, b = operands(9, 9, 20)
    assert_gemm_close((a @ b).astype("f8"), a, b, out_dtype="f2")
    complaint((a @ b).astype("f8"), a, b)
    a, b = operands(9, 9, 20, np.int8)
    assert_gemm_close((a @ b).astype("i8"), a, b, out_dtype="i1")
    complaint((a @ b).astype("i8"), a, b)


def test_integers_are_exact():
    a, b = operands(6, 7, 30, np.int64)
    result = (2**62 + 1) * (a @ b) - 5
    assert_gemm_close(result, a, b, 5, alpha=2**62 + 1, beta=-1)
    result[2, 3] += 1
    assert "off by 1 where 0 is" in complaint(result, a, b, 5, alpha=2**62 + 1, beta=-1)
    assert_same(error_bound(a, b), np.zeros((6, 7)))
    long = np.full(131072, -128, np.int8)
    assert_gemm_close(np.int32(-(2**31)), long, long)
    assert_gemm_close(np.int64(2**31), long, long)
    complaint(np.float32(-(2**31)), long, long)


@pytest.mark.parametrize(
    ("a", "b", "dtype", "right", "wrong"),
    [
        ([INF, 1], [0, 1], "f4", [NAN], [1, INF]),
        ([INF, INF], [1, -1], "f4", [NAN], [0, INF]),
        ([INF, 1], [-1, 1], "f4", [-INF], [NAN, INF, -3e38]),
        ([NAN, 1], [1, 1], "f4", [NAN], [1, INF]),
        ([2**-24], [1024], "f4", [2**-14], [0]),
        ([300], [300], "f2", [INF], [NAN, -INF, 65504]),
        ([30], [-30], E4M3, [NAN, -448], [448, -416]),
        ([1], [1], "f2", [1], [INF, NAN, 1 + 2**-10]),
    ],
)
def test_special_values(a, b, dtype, right, wrong):
    a, b = np.float16(a), np.float16(b)
    for value in right:
        assert_gemm_close(np.array(value, dtype), a, b)
        assert np.isinf(error_bound(a, b, out_dtype=dtype)) == (value not in (1, 2**-14))
    for value in wrong:
        complaint(np.array(value, dtype), a, b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_that_overflows_in_some_order_may_be_anything(dtype):
    a = np.array([[1, 1, -1, -1], [0, 0, 0, 0]], dtype) * np.finfo(dtype).max
    for value in (0, INF, -INF, NAN):
        assert_gemm_close(np.array([value, 0], dtype), a, np.ones(4, dtype))
    complaint(np.array([0, 1], dtype), a, np.ones(4, dtype))


def test_precision_may_overflow_an_operand():
    a, b = np.float32([[1e5], [1]]), np.float32([0])
    assert_gemm_close(np.float32([NAN, 0]), a, b, precision="fp16")
    complaint(np.float32([NAN, 0]), a, b, precision="bf16")


def test_beta_may_underflow_to_zero_and_meet_an_infinity():
    a, c = np.ones(1, np.float32), np.float32(INF)
    assert_gemm_close(np.float32(NAN), a, a, c, beta=1e-50)
    complaint(np.float32(NAN), a, a, c, beta=1e-30)


def test_unread_operands_leak_no_nan():
    nan, two = np.float32([[NAN]]), np.float32([[2]])
    assert_gemm_close(2 * two, two, two, nan, beta=0)
    assert_gemm_close(3 * two, nan, two, two, alpha=0, beta=3)
    complaint(nan, two, two, nan, beta=0)
    complaint(nan, nan, two, two, alpha=0)


@pytest.mark.parametrize("dtype", ["f4", "i1"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 4, 5), (5,)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((0, 2, 3), (3, 4)),
        ((2, 0), (0, 3)),
    ],
)
def test_shapes(a_shape, b_shape, dtype):
    a, b = sample(a_shape, dtype), sample(b_shape, dtype, seed=1)
    result = np.asarray(a @ b)
    assert_gemm_close(result, a, b)
    assert error_bound(a, b).shape == result.shape
    assert "but the product is" in complaint(result[None], a, b)
    if result.size:
        assert "everywhere" in complaint(result + 1, a, b)


def test_any_kind_of_array(place):
    a, b = operands(5, 6, 7, np.float32)
    swapped = a.astype(">f4", order="F")
    assert_gemm_close((a @ b).astype(">f4"), swapped, place(b[:, ::-1])[:, ::-1])
    assert_gemm_close(place(a @ b), place(a), b.tolist(), out_dtype="f4", precision="tf32")
    assert_same(error_bound(swapped, b), error_bound(place(a), b))


def test_options_are_ignored(place):
    a, b = operands(8, 8, 8, np.float32)
    bound, placed = error_bound(a, b), place(a)
    with tcgemm.options(precision="fp16", accumulate="fp16", backend="wgmma", device=7):
        assert_same(error_bound(placed, b), bound)


def test_it_comes_with_a_plain_import_that_stays_light():
    run_script(
        """
        assert not {"ml_dtypes", "pytest", "numpy.testing"} & set(sys.modules)
        x = tcgemm.to_device(np.ones(2))
        os.environ["TCGEMM_BACKEND"] = "wgmma"
        tcgemm.testing.assert_gemm_close(2.0, x, x)
        """
    )


@pytest.mark.parametrize(
    ("regions", "pattern"),
    [
        ([np.s_[:]], "everywhere, in every matrix of the batch"),
        ([np.s_[1]], "one matrix of the batch, [1]: everywhere"),
        ([np.s_[1:, :, -1]], "2 of 3 matrices, the first at [1]: the last column"),
        ([np.s_[0, -1]], ": the last row"),
        ([np.s_[0, 7]], ": row 7"),
        ([np.s_[0, :, 48:]], ": the last 2 columns"),
        ([np.s_[0, 8:16]], ": rows 8 to 15"),
        ([np.s_[0, :, 3::8]], ": one column in 8, from 3 to 43"),
        ([np.s_[0, [0, 39]]], ": rows 0, 39"),
        ([np.s_[0, 32:], np.s_[0, :, -1]], ": the last 8 rows, and the last column"),
        ([np.s_[0, 32:, 48:]], ": one tile, the last 8 rows and the last 2 columns"),
        ([np.s_[0, [3, 30], [40, 2]]], ": scattered"),
        ([sample((3, 40, 50), "f4") > 1.7], "scattered, in every matrix of the batch"),
    ],
)
def test_patterns(regions, pattern):
    a, b = sample((3, 40, 8), "f4"), sample((8, 50), "f4")
    result = a @ b
    for region in regions:
        result[region] += 1
    assert complaint(result, a, b).splitlines()[0].endswith(pattern)


def test_the_whole_message():
    a, b = np.ones((4, 2), np.float32), np.ones(2, np.float32)
    assert complaint(np.float32([2, 2, 2.5, 5]), a, b) == (
        "2 of 4 elements are off: the last 2 rows\n"
        "worst at [3]: got 5.0, expected 2.0, off by 3 where 1.52e-06 is allowed"
    )


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"b": np.ones((4, 2))}, ValueError, "cannot be multiplied"),
        ({"a": 1}, ValueError, "cannot be multiplied"),
        ({"c": np.ones((3, 2, 2))}, ValueError, "c to the result"),
        ({"beta": 2}, ValueError, "there is no c"),
        ({"alpha": [1, 2]}, TypeError, "must be a scalar"),
        ({"alpha": INF}, ValueError, "alpha is inf"),
        ({"alpha": 1j}, TypeError, "complex"),
        ({"precision": "fp8"}, ValueError, "precision is 'fp8'"),
        ({"precision": "int8"}, ValueError, "takes integers"),
        ({"accumulate": "fp32"}, ValueError, "accumulate is 'fp32'"),
        ({"accumulate": "fp16"}, TypeError, "sums float16 operands"),
        ({"out_dtype": "i4"}, TypeError, "out_dtype=np.float32"),
        ({"a": np.ones((2, 3), object)}, TypeError, "a is object"),
        ({"a": np.ma.masked_all((2, 3))}, TypeError, "masked"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        error_bound(**{"a": np.ones((2, 3)), "b": np.ones((3, 2)), **changes})

"""Complex arrays, and their products."""

import itertools
import pickle

import numpy as np
import pytest
from support.arrays import in_layout, sample
from support.cases import ALL_TYPES, GENERAL_BACKENDS, LAYOUTS, on_gpu
from support.reference import assert_same

import tcgemm
from tcgemm.testing import assert_gemm_close

COMPLEX_TYPES = ["complex64", "complex128"]


@pytest.fixture(
    params=[
        *(("cpu", name) for name in COMPLEX_TYPES),
        *(on_gpu(("simt", name)) for name in COMPLEX_TYPES),
        pytest.param(("wgmma", "complex64"), marks=pytest.mark.hopper),
        pytest.param(("wmma", "complex128"), marks=pytest.mark.hopper),
    ],
    ids="-".join,
)
def dtype(request):
    """Each complex type, on each back end that takes its parts."""
    backend, name = request.param
    with tcgemm.options(backend=backend):
        yield np.dtype(name)


def whole_numbers(shape, dtype="complex64", seed=0):
    """Their products are exact."""
    return np.round(3 * sample(shape, dtype, seed))


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [(1, 1, 1), (5, 7, 130), (70, 6, 65), (3, 131, 64), (130, 67, 33)])
def test_every_layout_gives_the_same_bits(dtype, place, size):
    m, n, k = size
    a, b, c = sample((m, k), dtype, 1), sample((k, n), dtype, 2), sample((m, n), dtype, 3)
    scalars = {"alpha": 0.5 - 2j, "beta": np.complex64(1j)}
    expected = tcgemm.gemm(a, b, c, **scalars)
    assert expected.dtype == dtype
    assert_gemm_close(expected, a, b, c, **scalars)
    for layout in LAYOUTS:
        arrays = map(place, map(in_layout, (a, b, c), layout * 2))
        out = place(in_layout(np.zeros_like(c), layout[1]))
        assert_same(tcgemm.gemm(*arrays, out=out, **scalars), expected)
    swapped = (np.repeat(x, 2, 1).astype(dtype.newbyteorder())[:, ::2] for x in (a, b, c))
    assert_same(tcgemm.gemm(*swapped, **scalars), expected)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((9,), (9,)),
        ((9,), (2, 9, 20)),
        ((3, 20, 9), (9,)),
        ((2, 1, 3, 1, 12, 9), (2, 1, 2, 9, 10)),
        ((4, 0), (0, 12)),
        ((0, 4), (4, 12)),
        ((3, 5000), (5000, 2)),
    ],
)
def test_shapes(dtype, place, a_shape, b_shape):
    a, b = whole_numbers(a_shape, dtype, 1), whole_numbers(b_shape, dtype, 2)
    assert_same(tcgemm.matmul(place(a), place(b)), a @ b)
    assert_same(tcgemm.gemm(place(a), place(b), 2, alpha=1j, beta=1 + 1j), 1j * (a @ b) + (2 + 2j))


def test_broadcast_operands_and_an_out_that_is_an_input(dtype, place):
    a, b = whole_numbers((2, 20, 20), dtype)
    rows, columns = np.broadcast_to(a[0], a.shape), np.broadcast_to(b[:, :1], b.shape)
    assert_same(tcgemm.gemm(rows, columns), rows @ columns)
    out = place(a.copy())
    tcgemm.gemm(out, place(b), out, beta=1j, out=out)
    assert_same(out, a @ b + 1j * a)


def test_what_is_not_read_leaks_no_nan_and_a_real_scalar_keeps_the_parts_apart(dtype):
    nan, one = np.full((1, 1), np.nan, dtype), np.ones((1, 1), dtype)
    assert tcgemm.gemm(one, one, nan, beta=0j) == 1
    assert tcgemm.gemm(nan, nan, one, alpha=0j, beta=2j) == 2j
    assert tcgemm.gemm(one, one, complex(np.inf, 3), beta=2) == complex(np.inf, 6)


@pytest.mark.parametrize("backend", GENERAL_BACKENDS)
def test_every_pair_with_a_complex_type(backend, place):
    for real, name in itertools.product([*ALL_TYPES, *COMPLEX_TYPES], COMPLEX_TYPES):
        a, b = abs(sample((12, 12)) * 2).astype("i1").astype(real), whole_numbers((12, 12), name)
        for x, y in ((a, b), (b, a)):
            assert_same(tcgemm.matmul(place(x), place(y), backend=backend), x @ y)
            assert_same(tcgemm.gemm(place(x), place(y), backend=backend), x @ y)


@pytest.mark.parametrize("name", COMPLEX_TYPES)
@pytest.mark.parametrize("real", ["float16", "int8"])
def test_real_operands_with_a_complex_result(backend, place, real, name):
    a, c = whole_numbers((20, 20)).real.astype(real), whole_numbers(20)
    square = a.astype("f8") @ a
    result = tcgemm.gemm(place(a), place(a), place(c), alpha=1j, out_dtype=name)
    assert_same(result, (1j * square + c).astype(name))
    out = tcgemm.matmul(place(a), place(a), out=place(np.full((20, 20), 1j, name)))
    assert_same(out, (a @ a).astype(name))


def test_a_result_of_the_other_precision(general_backend):
    a = np.complex64([[1 + 2**-20, 1j]])
    assert tcgemm.gemm(a, a.T, out_dtype="complex128") == 2**-19 + 2**-40
    assert_same(
        tcgemm.gemm(a.astype("c16"), a.T, out_dtype="c8"), np.complex64([[2**-19 + 2**-40]])
    )
    assert_same(tcgemm.gemm(a, a.T, precision="fp16"), tcgemm.gemm(a, a.T))


@pytest.mark.gpu
def test_chunks(dtype):
    a, b, c = (whole_numbers((2, 300, 300), dtype, seed) for seed in range(3))
    assert_same(tcgemm.gemm(a, b[0], c, alpha=1j, memory_limit=2 << 20), 1j * (a @ b[0]) + c)


@pytest.mark.parametrize("function", [tcgemm.matmul, tcgemm.gemm])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": "emulated"}, TypeError, "this complex product needs; use backend='auto'$"),
        ({"backend": "gpu", "device": "cpu"}, ValueError, "needs a GPU"),
        ({"precision": "int8"}, ValueError, "a is complex64"),
        ({"accumulate": "fp16"}, TypeError, "sums float16 operands"),
    ],
)
def test_options_that_cannot_be_met_are_refused(function, options, error, message):
    a = whole_numbers((3, 3))
    with pytest.raises(error, match=message):
        function(a, a, **options)


def test_precision_rounds_only_a_real_operand():
    a, b = np.eye(70, dtype="c16") / 3, np.full((70, 70), 1 / 3)
    assert_same(tcgemm.matmul(a, b, precision="fp16"), a @ b.astype("f2"))


def test_the_result_is_a_plain_array_in_c_order_or_else_out():
    class Subclass(np.ndarray):
        pass

    a = whole_numbers((2, 3, 4, 4)).transpose(1, 0, 2, 3)
    result = tcgemm.matmul(a.view(Subclass), a)
    assert type(result) is np.ndarray
    assert result.flags.c_contiguous
    assert_same(result, a @ a)
    for out in (np.zeros_like(a), np.zeros_like(a).view(Subclass)):
        assert tcgemm.matmul(a, a, out=out) is out
        assert_same(out, result)


def test_reproducible_holds_beside_a_precision():
    a, b = sample((70, 300), "c8", 1), sample((300, 70), "c8", 2)
    with tcgemm.options(reproducible=True, precision="fp16"):
        assert_same(tcgemm.matmul(a[5], b), tcgemm.matmul(a, b)[5])


@pytest.mark.parametrize(
    ("message", "keywords"),
    [
        ("alpha is 1j.*out_dtype is complex", {"alpha": 1j}),
        ("c is complex128.*must be complex too", {"c": 1j}),
        ("cannot be float32; it must be complex", {"a": sample((2, 2), "c8"), "out_dtype": "f4"}),
    ],
)
def test_nothing_loses_its_imaginary_part(message, keywords):
    with pytest.raises(TypeError, match=message):
        tcgemm.gemm(**{"a": np.ones((2, 2)), "b": np.ones((2, 2)), **keywords})


@pytest.mark.parametrize("name", COMPLEX_TYPES)
def test_device_arrays(name):
    x = sample((70, 50), name)
    array = tcgemm.to_device(x)
    assert_same(array.T.copy()[::2], x.T[::2])
    assert_same(pickle.loads(pickle.dumps(array)), x)
    assert_same(np.from_dlpack(array, device="cpu"), x)
    for other in COMPLEX_TYPES:
        assert_same(array.astype(other), x.astype(other))
        assert_same(tcgemm.to_device(x.real).astype(other), x.real.astype(other))
        assert_same(tcgemm.to_device(np.int8([1, -2]), other), np.array([1, -2], other))
    array[1] = x[1] = 2j
    assert_same(array, x)
    with pytest.raises(TypeError, match="float64 would lose the imaginary parts"):
        array.astype("f8")

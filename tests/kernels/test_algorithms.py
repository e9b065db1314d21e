"""Wide types from narrow tensor-core products: split floats and sliced integers."""

import itertools

import numpy as np
import pytest
from support.arrays import in_layout, operands, sample
from support.cases import CLUSTERS, INTEGER_TYPES, LAYOUTS
from support.reference import assert_product, assert_same

import tcgemm
from tcgemm.testing import assert_gemm_close

pytestmark = pytest.mark.gpu

SPLITS = [
    kernel.name
    for kernel in tcgemm.kernels()
    if kernel.available
    and kernel.name.split("_")[1] in ("f32", "fp16x3")
    and "mma" in kernel.backend
]


@pytest.fixture(params=SPLITS)
def split(request):
    with tcgemm.options(backend=request.param):
        yield request.param


@pytest.fixture(params=["wmma", pytest.param("wgmma", marks=pytest.mark.hopper)])
def sliced(request):
    with tcgemm.options(backend=request.param):
        yield request.param


def floats(kind, shape, seed):
    random = np.random.default_rng(seed)
    x = random.random(shape, "f4") if kind == "uniform" else random.standard_normal(shape, "f4")
    return x * np.exp2(80 * random.random(shape, "f4") - 40) if kind == "wide" else x


def relative_error(actual, a, b):
    exact = a.astype("f8") @ b.astype("f8")
    return np.linalg.norm(np.asarray(actual) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("k", [1, 100, 4096, 65536])
@pytest.mark.parametrize("kind", ["normal", "uniform", "wide"])
def test_split_floats_are_accurate(split, kind, k):
    if split.startswith("wmma") and k > 100:
        pytest.skip("the thread runtime does not sum as the tensor cores do")
    a, b = floats(kind, (20, k), 1), floats(kind, (k, 24), 2)
    if "fp16x3" in split and kind == "wide":
        a, b = floats("normal", a.shape, 1) * a[:, :1], floats("normal", b.shape, 2) * b[:1]
    assert relative_error(tcgemm.gemm(a, b), a, b) < (1e-6 if "fp16x3" in split else 5e-7)


@pytest.mark.hopper
@pytest.mark.large
@pytest.mark.parametrize("kind", ["normal", "uniform", "wide"])
def test_float32_is_as_accurate_as_cublas(kind):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for size, k in [
        (2048, 64),
        (2048, 1000),
        (8, 65536),
        (256, 16384),
        (512, 65536),
        (1536, 32768),
    ]:
        draw = torch.rand if kind == "uniform" else torch.randn
        a, b = (draw(shape, device="cuda") for shape in ((size, k), (k, size)))
        if kind == "wide":
            a, b = (x * torch.exp2(80 * torch.rand_like(x) - 40) for x in (a, b))
        exact = a.double() @ b.double()
        results = [torch.from_dlpack(tcgemm.matmul(a, b, precision=p)) for p in (None, "fp16x3")]
        ours, in_halves, theirs = ((x - exact).norm() / exact.norm() for x in (*results, a @ b))
        assert ours <= max(2 * theirs, 5e-7)
        assert kind == "wide" or in_halves < 1e-6


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_identity_returns_every_bit(split, layout):
    x, eye = floats("wide", (150, 150), 1), np.eye(150, dtype="f4")
    x[0, :3] = np.finfo("f4").max, np.nextafter(np.float32(2**-109), np.float32(0)), 0
    if "fp16x3" in split:  # 22 digits, in lines of any size
        x = sample(x.shape, np.int32) // 1024 * 2.0 ** np.arange(-149, 105, 1.7).round()[:, None]
        x = x.astype("f4")
    assert_same(tcgemm.gemm(in_layout(x, layout[0]), in_layout(eye, layout[1])), x)
    assert_same(tcgemm.gemm(in_layout(eye, layout[0]), in_layout(x.T, layout[1])), x.T)


@pytest.mark.parametrize("k", [1, 2, 3, 17, 100])
def test_the_terms_that_lose_most_stay_within_the_error_bound(split, k):
    precision = "fp16x3" if "fp16x3" in split else None
    worst = 1 + 2.0 ** -np.arange(5, 13)[:, None] - 2.0 ** -np.arange(20, 24)
    a = np.repeat(worst.reshape(-1, 1), k, 1).astype("f4")
    assert_gemm_close(tcgemm.gemm(a, a.T), a, a.T, precision=precision)
    a, b = floats("wide", (30, k), 1), floats("wide", (k, 30), 2)
    assert_gemm_close(tcgemm.gemm(a, b), a, b, precision=precision)


@pytest.mark.sanitize
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, (1e-45, 1e33)])
def test_what_cannot_be_split_goes_to_simt(split, value):
    if "fp16x3" in split and np.isfinite(value).all():
        pytest.skip("scaling takes care of small values")
    for operand, layout, k_slices in zip((0, 1, 0, 1), LAYOUTS, (1, 1, 3, 3), strict=True):
        pair = list(map(in_layout, operands(70, 90, 384, "f4"), layout))
        pair[operand][-1, -2:] = value
        results = [tcgemm.to_device(sample((70, 90), "f4")) for _ in range(2)]
        for backend, c in zip((split, "simt"), results, strict=True):
            partition = (1, 1, 1), k_slices
            tcgemm.gemm(*pair, c, beta=2, out=c, backend=backend, _partition=partition)
        assert_same(results[0], results[1].numpy())


@pytest.mark.sanitize
@pytest.mark.parametrize("value", [2**-111, 1e-45])
def test_one_tiny_value_changes_no_other_row_or_column(split, value):
    """On Hopper they would change if simt took over."""
    a, b = operands(70, 90, 384, "f4")
    expected = tcgemm.gemm(a, b)[:-1, :-1]
    for x in (a, b):
        x[-1, -1] = value
        assert_same(tcgemm.gemm(a, b)[:-1, :-1], expected)


@pytest.mark.parametrize("scale", [1, 2.0**60])
def test_tiny_values_keep_every_digit(split, scale):
    if "fp16x3" in split:
        pytest.skip("it keeps 22")
    x = (sample((40, 150), np.int32) // 256 * 2.0 ** np.arange(-149, -109)[:, None]).astype("f4")
    eye = np.eye(150, dtype="f4") * np.float32(scale)
    assert_same(tcgemm.gemm(x, eye), x * np.float32(scale))
    assert_same(tcgemm.gemm(eye, x.T, _partition=((1, 1, 1), 2)), x.T * np.float32(scale))


def test_a_sharp_softmax_stays_within_the_error_bound(split):
    a, b = operands(60, 50, 300, "f4")
    a = np.exp(40 * (a - a.max(1, keepdims=True)))
    b[:, 0] = a.argmax(1)[0] != np.arange(300)  # so one sum has only the small terms
    assert 0 < a[a > 0].min() < 2.0**-140
    assert_gemm_close(tcgemm.gemm(a, b), a, b, precision="fp16x3" if "fp16x3" in split else None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_nan_among_zeros(split, layout, place):
    for operand in (0, 1):
        pair = np.zeros((2, 41, 41), "f4")
        pair[:, -1, -1], pair[operand, 20, 20] = 3, np.nan
        out = place(np.full((41, 41), -7, "f4"))
        tcgemm.gemm(*map(place, map(in_layout, pair, layout)), out=out)
        assert_same(out, pair[0] @ pair[1])


@pytest.mark.hopper
def test_split_floats_in_every_cluster_and_with_split_k(split):
    a, b, c = sample((2, 1, 300, 1100), "f4", 1), sample((3, 1100, 410), "f4", 2), sample(410)
    a *= np.arange(1, 2 * 300 + 1, dtype="f4").reshape(2, 1, 300, 1)
    b *= np.arange(1, 3 * 410 + 1, dtype="f4").reshape(3, 1, 410)
    for partition in [*((cluster, 1) for cluster in CLUSTERS), ((1, 1, 1), 3), ((2, 1, 1), 2)]:
        assert relative_error(tcgemm.gemm(a, b, _partition=partition), a, b) < 5e-7
        assert_product(tcgemm.gemm(a, b, c, alpha=2, _partition=partition), a, b, c, alpha=2)


def test_split_floats_from_any_strides_and_types(split):
    a, b = operands(66, 50, 140, "f4")
    expected = tcgemm.gemm(a, b)
    on_device = tcgemm.to_device(np.repeat(a[::-1], 2, 1))[::-1, ::2], tcgemm.to_device(b.T).T
    assert_same(tcgemm.gemm(*on_device), expected)
    assert_same(tcgemm.gemm(a.astype("f8"), b.astype(">f8"), precision="fp16x3"), expected)
    assert_same(tcgemm.gemm(np.broadcast_to(a[0], a.shape), b), expected[[0] * 66])
    assert_same(tcgemm.gemm(a, b, out=np.empty_like(expected, order="F")), expected)
    halves = a.astype("f2")
    assert_same(tcgemm.gemm(halves, b), tcgemm.gemm(halves.astype("f4"), b))


@pytest.mark.hopper
@pytest.mark.parametrize("precision", [None, "fp16x3"])
def test_host_chunks_of_split_floats_change_no_bit(precision):
    a, b = operands(2100, 1900, 1500, "f4")
    plan = tcgemm.explain(a, b, precision=precision, memory_limit=64 << 20)
    assert plan.kernel.startswith("wgmma_fp16x3" if precision else "wgmma_f32")
    assert plan.tiles > 1
    whole = tcgemm.gemm(tcgemm.to_device(a), tcgemm.to_device(b), precision=precision)
    assert_same(whole, tcgemm.gemm(a, b, precision=precision))
    assert (
        relative_error(tcgemm.gemm(a, b, precision=precision, memory_limit=64 << 20), a, b) < 5e-7
    )


@pytest.mark.parametrize("shape", [(700, 150), (150, 700), (400, 400)])
def test_chunks_that_share_components_but_not_their_fate(split, shape):
    (m, n), limit = shape, 600 << 10
    a, b = (np.round(4 * x) for x in operands(m, n, 70, "f4"))
    assert tcgemm.explain(a, b, memory_limit=limit).tiles > 2
    for x, position in ((a, np.s_[:0]), (a, np.s_[140, 0]), (b, np.s_[0, 140])):
        x[position] = np.nan
        assert_same(tcgemm.gemm(a, b, memory_limit=limit), a @ b)


def test_chunks_of_integers_whose_ranges_differ(sliced):
    a, b = (x.astype("i8") for x in operands(400, 300, 70, bool))
    a[200, 3], b[5, -1] = 2**40, -(2**20)
    assert tcgemm.explain(a, b, memory_limit=2 << 20).tiles > 2
    assert_same(tcgemm.matmul(a, b, memory_limit=2 << 20), a @ b)


@pytest.mark.parametrize("a_type", [np.dtype(bool), *INTEGER_TYPES], ids=str)
def test_every_pair_of_integer_types_wraps_as_numpy_does(sliced, a_type, place):
    for b_type, layout in zip(INTEGER_TYPES, itertools.cycle(LAYOUTS), strict=False):
        a, b = sample((37, 140), a_type, 1), sample((140, 45), b_type, 2)
        for x in (a, b):
            if x.dtype != bool:
                x[0], x[1] = np.iinfo(x.dtype).max, np.iinfo(x.dtype).min
        placed = place(in_layout(a, layout[0])), place(in_layout(b, layout[1]))
        assert_product(tcgemm.gemm(*placed, out_dtype=np.int64), a, b)
        if (a @ b).dtype.kind != "f":
            assert_same(tcgemm.matmul(*placed), a @ b)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_any_number_of_slices_in_use(sliced, dtype):
    """One value at the end sets each operand's range. Stale sums lie in the workspace."""
    limits = [0, 1, 127, 128, -128, -129, 2**15, -(2**23), 2**31 - 1, 2**40, -(2**63)]
    limits = [x for x in limits if abs(x) < 2**31 or dtype == "int64"][::-1]
    for of_a, of_b in itertools.product(limits, limits[::2]):
        a, b = (x.astype(dtype) for x in operands(9, 12, 130, bool))
        a[-1, -1], b[-1, -1] = of_a, of_b
        assert_same(tcgemm.matmul(a, b), a @ b)


@pytest.mark.parametrize("k", [32640, 32768, 70001])
def test_long_sums_of_the_largest_slices_are_exact(sliced, k):
    value = -sum(128 << 8 * i for i in range(7))
    a, b = np.full((2, k), value), np.full((k, 3), value)
    assert_same(tcgemm.matmul(a, b), a @ b)


def test_slices_in_batches_with_split_k_and_any_epilogue(sliced):
    a, b = sample((2, 1, 2, 1, 20, 700), "i2", 1), sample((2, 1, 3, 700, 24), "i4", 2)
    c = sample((20, 24), "i8")
    for k_slices in (1, 3):
        result = tcgemm.gemm(a, b, c, alpha=-3, beta=5, _partition=((1, 1, 1), k_slices))
        assert_product(result, a, b, c, alpha=-3, beta=5)
    assert_same(tcgemm.gemm(a, b, out_dtype="f8"), (a.astype("i8") @ b).astype("f8"))
    top = np.full((1, 1), 2**32 - 1, np.uint32)
    assert tcgemm.gemm(top, top, out_dtype="f8") == float((2**32 - 1) ** 2)


@pytest.mark.hopper
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_captured_graph_follows_the_data_of_each_replay(dtype):
    """So nothing waited on the host."""
    torch = pytest.importorskip("torch")
    a, b, out = torch.ones((3, 256, 256), dtype=getattr(torch, dtype), device="cuda")
    arrays, stream, graph = (
        [tcgemm.to_device(x) for x in (a, b, out)],
        torch.cuda.Stream(),
        torch.cuda.CUDAGraph(),
    )
    keywords = {"out": arrays[2], "backend": "wgmma", "stream": stream.cuda_stream}
    torch.cuda.synchronize()
    tcgemm.matmul(*arrays[:2], **keywords)
    with torch.cuda.graph(graph, stream=stream):
        tcgemm.matmul(*arrays[:2], **keywords)
    for value in (np.inf if dtype == "float32" else 2**30, 3):
        a[0, 0] = value
        graph.replay()
        assert (out[0] == value + 255).all()
        assert (out[1:] == 256).all()

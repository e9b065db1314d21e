"""Host products in chunks. These also run with no GPU, under sanitizers: scripts/check-pipeline."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import endless_operand, in_layout, operands, sample
from support.cases import LAYOUTS, fills_the_gpu
from support.processes import run_script
from support.reference import assert_product, assert_same

import tcgemm

pytestmark = pytest.mark.gpu

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture(autouse=True)
def on_the_gpu():
    with tcgemm.options(backend="gpu"):
        yield


def chunked_gemm(*arrays, **keywords):
    plan = tcgemm.explain(*arrays, **keywords)
    assert plan.tiles > 1
    assert plan.workspace <= keywords.get("memory_limit", plan.workspace)
    return tcgemm.gemm(*arrays, **keywords)


def whole_gemm(*arrays, **keywords):
    return tcgemm.gemm(*map(tcgemm.to_device, arrays), **keywords).numpy()


@pytest.mark.parametrize(
    "layout", ["CC", "CF", pytest.param("FC", marks=pytest.mark.sanitize), "FF"]
)
@pytest.mark.parametrize("dtype", ["float16", "int8", "float32"])
@pytest.mark.parametrize(("m", "n"), [(1537, 600), (600, 1537)])
def test_chunks_change_no_bit(m, n, dtype, layout):
    a, b = (in_layout(x, order) for x, order in zip(operands(m, n, 35, dtype), layout, strict=True))
    expected = whole_gemm(a, b)
    assert_product(expected, a, b)
    assert_same(chunked_gemm(a, b), expected)
    assert_same(chunked_gemm(a, b, memory_limit=MIB), expected)


@pytest.mark.parametrize("places", ["hdh", "dhh", "ddh"])
def test_an_operand_on_the_device_is_no_reason_to_cut_k(places):
    arrays = (*operands(1600, 1600, 40), sample((1600, 1600), "f4"))
    arrays = [tcgemm.to_device(x) if at == "d" else x for x, at in zip(arrays, places, strict=True)]
    out = np.empty((1600, 1600), np.float32)
    assert tcgemm.explain(*arrays, out=out).splits == 1
    assert_same(chunked_gemm(*arrays, out=out), whole_gemm(*arrays))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.large
def test_a_product_of_many_slabs(dtype, layout):
    a, b = operands(4200, 4099, 2001, dtype)
    a, b, c = in_layout(a, layout[0]), in_layout(b, layout[1]), sample(4099, dtype)
    expected = whole_gemm(a, b, c)
    for _ in range(3):  # into new memory, and into recycled
        assert_same(chunked_gemm(a, b, c), expected)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        ("float16", {}),
        ("float16", {"out_dtype": "float16"}),
        ("float64", {}),
        ("int8", {}),
        ("uint8", {"out_dtype": "int64"}),
        ("uint32", {"out_dtype": "uint64"}),
        ("int8", {"out_dtype": "float32"}),
    ],
)
def test_a_long_k_is_cut(dtype, keywords):
    a, b = operands(70, 50, 9001, dtype)
    c = sample((70, 50), np.int8)
    result = chunked_gemm(a, b, c, alpha=3, beta=2, memory_limit=400 * KIB, **keywords)
    assert_product(result, a, b, c, alpha=3, beta=2, summed_in=np.result_type(dtype, "f4"))


@pytest.mark.large
def test_a_tall_gram_matrix_is_cut_along_k_alone():
    x = sample((100_000, 1024), np.int8).astype(np.float64)
    plan = tcgemm.explain(x.T, x, memory_limit=200 * MIB)
    assert plan.splits >= plan.tiles - 1 > 1
    assert_same(chunked_gemm(x.T, x, memory_limit=200 * MIB), x.T @ x)


def test_sums_of_a_cut_k_are_not_narrowed_on_the_way():
    a = np.float16([32] * 40000 + [-32] * 40000)
    assert chunked_gemm(a, np.ones_like(a), out_dtype=np.float16, memory_limit=100 * KIB) == 0
    a = np.full(131072, -128, np.int8)
    assert chunked_gemm(a, a, out_dtype=np.int64, memory_limit=100 * KIB) == 2**31
    assert tcgemm.matmul(a != 0, a != 0, memory_limit=100 * KIB)


@st.composite
def arrays(draw, shape, dtype):
    """Any order of axes, with gaps, backwards, broadcast, swapped, or on the device."""
    full = shape
    shape = [1 if draw(st.integers(0, 6)) == 0 else length for length in shape]
    order = draw(st.permutations(range(len(shape))))
    step = draw(st.sampled_from([1, 1, 1, -1, 2]))
    stored = sample([shape[axis] * abs(step) for axis in order], dtype, draw(st.integers(0, 9)))
    kind = draw(st.sampled_from(["host", "host", "host", "swapped", "device"]))
    if kind == "swapped":
        stored = stored.astype(stored.dtype.newbyteorder())
    x = stored[(np.s_[::step],) * len(shape)].transpose(np.argsort(order))
    x = np.broadcast_to(x, full)
    return tcgemm.to_device(x) if kind == "device" else x


@settings(max_examples=120)
@given(st.data())
def test_any_product_under_any_limit(data):
    batch = data.draw(st.lists(st.integers(1, 3), max_size=2))
    m, n, k = (data.draw(st.sampled_from([1, 17, 64, 129, 150])) for _ in "mnk")
    dtype = data.draw(st.sampled_from(["float16", "int8", "float32", "int16"]))
    a, b = (data.draw(arrays([*batch, *shape], dtype)) for shape in ((m, k), (k, n)))
    c = data.draw(st.none() | arrays([*batch, m, n], "int8"))
    out_dtype = "int32" if dtype.startswith("int") else "float32"
    order = data.draw(st.sampled_from("CF"))
    out = np.zeros([*batch, m, n], out_dtype, order)
    out = data.draw(st.sampled_from([lambda x: None, np.asarray, np.flip, tcgemm.to_device]))(out)
    limit = data.draw(st.sampled_from([64, 150, 500])) * KIB
    keywords = {"alpha": 2, "out": out, "out_dtype": out_dtype, "memory_limit": limit}
    assert tcgemm.explain(a, b, c, **keywords).workspace <= limit
    assert_product(tcgemm.gemm(a, b, c, **keywords), a, b, c, alpha=2)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((90, 100, 20), (90, 20, 100)),
        ((100, 20), (90, 20, 100)),
        ((9, 1, 100, 20), (1, 10, 20, 100)),
        ((2, 1, 700, 20), (1, 2, 20, 600)),
    ],
)
def test_a_batch_streams_and_each_byte_goes_up_once(a_shape, b_shape):
    a, b, c = sample(a_shape, seed=1), sample(b_shape, seed=2), sample(b_shape[-1], "f4")
    assert_same(chunked_gemm(a, b, c), whole_gemm(a, b, c))
    uploads = [copy.nbytes for copy in tcgemm.explain(a, b, c).copies if copy.action == "upload"]
    assert sum(uploads) == a.nbytes + b.nbytes + c.nbytes


@pytest.mark.parametrize("limit", [{}, {"memory_limit": 3 * MIB}])
def test_out_may_be_an_operand_or_c(place, limit):
    x, y = sample((900, 900), np.int8).astype("f4"), np.roll(np.eye(900, dtype="f4"), 1, 1)
    for make in (lambda x: (x[:, :16], y[:16]), lambda x: (y[:, :16], x[-16:], x.T)):
        expected = whole_gemm(*make(x))
        out = place(x.copy())
        if isinstance(out, tcgemm.DeviceArray):
            limit = {}  # the copy of out would be on the device
        assert_same(tcgemm.gemm(*make(out), out=out, **limit), expected)
    out = place(x.copy())
    chunked_gemm(x[:, :16], y[:16], out, out=out, memory_limit=100 * KIB)
    assert_same(out, x[:, :16] @ y[:16] + x)


def test_only_some_matrices_of_a_device_batch_are_aligned():
    a, b = sample((4, 129, 1)), sample((4, 1, 129))
    assert_product(chunked_gemm(a, tcgemm.to_device(b), memory_limit=64 * KIB), a, b)


def test_values_are_rounded_on_the_way_up():
    a, b = operands(1200, 700, 30, np.float64)
    for precision in ("fp16", "bf16", "tf32"):
        for backend in ("gpu", "simt"):
            with tcgemm.options(precision=precision, backend=backend):
                assert_same(chunked_gemm(a, b), whole_gemm(a, b))
    b[-1, -1] = 1e5
    with pytest.warns(RuntimeWarning, match="overflow"):
        chunked_gemm(a, b, precision="fp16")


def test_inputs_that_are_not_read_do_not_go_up():
    a, b, c = np.full((1000, 8), np.nan), np.ones((8, 1000)), sample((1000, 1000), "f8")
    assert_same(chunked_gemm(a, b, c, alpha=0, beta=2), 2 * c)
    assert (chunked_gemm(b.T, b, np.nan * c, beta=0) == 8).all()
    assert (chunked_gemm(a[:, :0], b[:0]) == 0).all()


def test_debugging_runs_the_same_chunks_in_turn(monkeypatch, capfd):
    a, b = operands(1000, 900, 20)
    expected = chunked_gemm(a, b)
    monkeypatch.setenv("TCGEMM_DEBUG", "1")
    assert_same(tcgemm.gemm(a, b), expected)
    assert "chunks" in capfd.readouterr().err


def test_a_limit_that_is_too_small_says_what_would_do():
    a, b = operands(300, 300, 300)
    out = np.zeros((300, 300), np.float32)
    with pytest.raises(ValueError, match=r"memory_limit is 1000, but this product needs") as error:
        tcgemm.gemm(a, b, out=out, memory_limit=1000)
    assert not out.any()
    least = int(str(error.value).split()[-2])
    assert tcgemm.explain(a, b, memory_limit=least).workspace <= least


def test_the_limit_bounds_the_memory_that_is_taken():
    a, b = operands(1500, 1500, 16)
    used = []
    before = tcgemm.memory_info().used

    def note(done, total):
        used.append(tcgemm.memory_info().used - before)
        if done < total:
            raise InterruptedError

    long = endless_operand()
    with pytest.raises(InterruptedError):
        tcgemm.gemm(long, long.T, memory_limit=MIB, progress=note)
    assert 0 < used[0] <= MIB
    assert tcgemm.memory_info().used == before
    assert_product(tcgemm.gemm(a, b, memory_limit=MIB), a, b)


@pytest.mark.large
@fills_the_gpu
def test_a_product_streams_through_what_others_leave_free():
    run_script("""
        a = np.ones((16384, 16384), np.float16)
        tcgemm.gemm(a[:999], a[:999].T, backend="gpu")
        tcgemm.empty_cache()
        assert tcgemm.explain(a, a).workspace > 600 << 20
        hog = tcgemm.empty(tcgemm.memory_info().free - (400 << 20), np.int8)
        assert (tcgemm.gemm(a, a) == 16384).all()
    """)


def test_memory_maps_stream_in_bounded_memory(tmp_path):
    process = run_script(
        f"""
        def anonymous_memory():
            with open("/proc/self/status") as lines:
                return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))
        a = np.memmap("{tmp_path}/a", np.float64, "w+", shape=(1 << 22, 2))
        out = np.memmap("{tmp_path}/out", np.float64, "w+", shape=a.shape)
        a[:, 0], b = 1, np.float64([[1, 2], [3, 4]])
        a[-1] = 5, 6
        with tcgemm.options(backend="gpu", memory_limit=1 << 20):
            tcgemm.gemm(a[:400000], b, out=out[:400000])
            peaks = [anonymous_memory()]
            tcgemm.gemm(a, b, out=out, progress=lambda *_: peaks.append(anonymous_memory()))
        assert (out[:-1] == (1, 2)).all() and (out[-1] == (23, 34)).all()
        print(max(peaks) - peaks[0])
    """,
        ASAN_OPTIONS="detect_leaks=0:quarantine_size_mb=1",
    )
    if "tsan" not in os.getenv("LD_PRELOAD", ""):  # whose own memory grows with all that it watches
        assert int(process.stdout) < 32 << 10  # KiB; each file has 65,536


@pytest.mark.parametrize("shape", [(10_000_000,), (3, 1_200_000), (5001, 2003), (40, 500, 499)])
def test_copies_go_round_the_ring(shape):
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    for source in (x, x.T, x[..., 1:]):
        assert np.array_equal(tcgemm.to_device(source).numpy(), source)


def test_an_upload_has_read_its_source_when_it_returns():
    x, arrays = np.zeros(300_000, np.int32), []
    for value in range(40):
        x[:] = value
        arrays.append(tcgemm.to_device(x))
    assert all((array.numpy() == value).all() for value, array in enumerate(arrays))


def test_a_run_of_small_uploads_goes_round_the_ring():
    x = np.arange(30 * 70_000, dtype=np.int32).reshape(30, 1, -1)
    out = tcgemm.empty((30, 1, 1), np.int32)
    b = np.zeros(70_000, np.int32)
    b[-1] = 1
    for row, part in zip(x, out, strict=True):
        tcgemm.gemm(row, b[:, None], out=part)
    assert_same(out, x[..., -1:])


def test_threads_stream_at_once():
    start = threading.Barrier(4)

    def multiply(seed):
        a, b = sample((900, 20), np.int8, seed), sample((20, 800), np.int8, seed + 9)
        start.wait()
        for limit in (None, MIB, None):
            assert_product(tcgemm.gemm(a, b, backend="gpu", memory_limit=limit), a, b)
            if seed == 0:
                tcgemm.empty_cache()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(multiply, range(4)))

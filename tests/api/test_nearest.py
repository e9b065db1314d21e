"""nearest, against brute force in float64."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import sample
from support.cases import ALL_TYPES, on_gpu
from support.neighbours import HARD_DATA, METRICS, assert_nearest, hard_data, search_and_check

import tcgemm

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
each_metric = pytest.mark.parametrize("metric", METRICS)
everywhere = pytest.mark.parametrize("where", ["cpu", on_gpu("gpu")])


def rows(queries, points, width, dtype=np.float32):
    return sample((queries, width), dtype, seed=1), sample((points, width), dtype, seed=2)


def assert_same(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(actual), np.asarray(wanted), strict=True)


def test_a_small_case_by_hand():
    points = [[3.0, 4.0], [1.0, 0.0], [0.0, 0.0], [-2.0, 0.0], [1.0, 0.0]]
    found = {m: tcgemm.nearest([[2.0, 0.0]], points, 5, metric=m) for m in METRICS}
    assert_same(found["euclidean"], ([[1, 1, 2, 4, 17**0.5]], [[1, 4, 2, 3, 0]]))
    assert_same(found["cosine"], ([[1, 1, 0.6, 0, -1]], [[1, 4, 0, 2, 3]]))
    assert_same(found["dot"], ([[6.0, 2, 2, 0, -4]], [[0, 1, 4, 2, 3]]))
    assert_same(tcgemm.nearest(queries=[[2.0, 0.0]], points=points), ([[1.0]], [[1]]))


@each_metric
@pytest.mark.parametrize("dtype", ["f2", BFLOAT16, "f4", "f8", "i1", "u1"], ids=str)
@pytest.mark.parametrize("k", [1, 10, 33])
def test_each_type_on_each_back_end(backend, place, metric, dtype, k):
    values, _ = search_and_check(*rows(19, 700, 40, dtype), k, metric, place)
    assert values.dtype == (np.float64 if dtype == "f8" else np.float32)


@everywhere
@each_metric
@pytest.mark.parametrize("kind", HARD_DATA)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_hard_data(where, place, metric, kind, dtype):
    search_and_check(*hard_data(kind, 21, 1100, 24, dtype), 7, metric, place, backend=where)


@everywhere
@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 600), st.integers(1, 80)),
    share=st.sampled_from([0, 0.02, 0.3, 1]),
    kind=st.sampled_from(list(HARD_DATA)),
    types=st.sampled_from([("f2", "f2"), (BFLOAT16, BFLOAT16), ("f4", "f2"), ("f8", "f4")]),
    metric=st.sampled_from(METRICS),
)
def test_any_shape(where, shape, share, kind, types, metric):
    queries, points = hard_data(kind, shape[0], max(shape[1], 20), shape[2], types[0])
    points = points[: shape[1]].astype(types[1])
    k = max(int(share * len(points)), 1)
    search_and_check(queries, points, k, metric, tcgemm.to_device, backend=where)


@everywhere
@pytest.mark.parametrize("dtype", ["f2", BFLOAT16, "f4", "f8"], ids=str)
def test_a_point_is_at_no_distance_from_itself(where, place, dtype):
    x = place((sample((300, 50), "f8") * 8 + 1000).astype(dtype))
    itself = np.arange(300)[:, None]
    distances, indices = tcgemm.nearest(x, x, backend=where)
    assert_same((distances, indices), (np.zeros_like(np.asarray(distances)), itself))
    assert not np.signbit(np.asarray(distances)).any()
    assert (np.asarray(tcgemm.nearest(x, x, metric="cosine", backend=where)[0]) == 1).all()


@everywhere
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [(BFLOAT16, 120), (BFLOAT16, -110), ("f4", 120), ("f4", -100), ("f8", 1010), ("f8", -960)],
    ids=str,
)
def test_squares_that_leave_the_range_change_nothing(where, place, metric, dtype, exponent):
    plain = rows(9, 400, 16, dtype)
    values, indices = search_and_check(*plain, 5, metric)
    scaled = (place(np.ldexp(x.astype("f8"), exponent).astype(dtype)) for x in plain)
    expected = np.ldexp(values, exponent if metric == "euclidean" else 0), indices
    assert_same(tcgemm.nearest(*scaled, 5, metric=metric, backend=where), expected)


@everywhere
@pytest.mark.parametrize("sentinel", [1e6, 1e12, 1e30, -3e38])
@pytest.mark.parametrize("k", [3, 590])
def test_rows_past_the_range_of_a_sketch(where, place, sentinel, k):
    queries, points = rows(9, 600, 12)
    queries[4, 1] = points[::7, 1] = sentinel
    search_and_check(queries, points, k, "euclidean", place, backend=where)


@everywhere
def test_scores_that_overflow_tie(where):
    points = np.random.default_rng(0).uniform(0.9, 1, (100, 16)) * 4e307
    expected = np.full((4, 2), np.inf), np.tile([0, 1], (4, 1))
    assert_same(tcgemm.nearest(-points[:4], points, 2, backend=where), expected)
    points = np.stack([np.full(100, 2.0**512), points[:, 1] * 2.0**-574], axis=1)
    assert_same(tcgemm.nearest(2 * points[:4], points, 2, metric="dot", backend=where), expected)


@everywhere
def test_a_zero_vector_has_cosine_zero_and_nan_comes_last(where, place):
    points = np.array([[np.nan, 1], [0, 0], [-1, 0], [1, np.nan], [1, 1]], np.float16)
    queries = np.array([[0, 0], [1, 0], [np.nan, 0]], np.float16)
    values, indices = tcgemm.nearest(
        place(queries), place(points), 5, metric="cosine", backend=where
    )
    nan = np.nan
    expected = np.float32([[0, 0, 0, nan, nan], [0.5**0.5, 0, -1, nan, nan], [nan] * 5])
    assert_same((values, indices), (expected, [[1, 2, 4, 0, 3], [4, 1, 2, 0, 3], [0, 1, 2, 3, 4]]))


@everywhere
@pytest.mark.parametrize("width", [3000, 40_000])
def test_bytes_are_told_apart_past_the_digits_of_float32(where, place, width):
    points = np.full((9, width), 255, np.uint8)
    points[:, 0] = [3, 1, 4, 0, 5, 9, 2, 6, 8]
    queries = np.full((3, width), 255, np.uint8)
    queries[:, 0] = 1
    _, indices = search_and_check(queries, points, 9, "dot", place, backend=where)
    assert indices[0].tolist() == [5, 8, 7, 4, 2, 0, 6, 1, 3]


@everywhere
@pytest.mark.parametrize(
    ("dtype", "extreme", "deepest"), [("i1", -128, 131071), ("u1", 255, 33025)]
)
@pytest.mark.parametrize("past", [0, 2])
def test_bytes_on_either_side_of_the_range_of_int32(where, dtype, extreme, deepest, past):
    points = np.full((9, deepest + past), extreme, dtype)
    points[:5, :9000] = 0
    search_and_check(points[6:], points, 2, "dot", tcgemm.to_device, backend=where)


@everywhere
@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_any_real_type_beside_float16(where, place, dtype):
    queries, points = sample((5, 12), dtype), sample((300, 12), np.float16, seed=1)
    values, _ = search_and_check(queries, points, 3, "dot", place, backend=where)
    search_and_check(points[:5], sample((300, 12), dtype), 3, "cosine", place, backend=where)
    assert values.dtype == (np.float32 if dtype.itemsize <= 2 or dtype == "f4" else np.float64)


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


HOST_FORMS = {
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": misaligned,
    "Fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
}
DEVICE_FORMS = {
    "Fortran": lambda x: tcgemm.to_device(x.T.copy()).T,
    "reversed": lambda x: tcgemm.to_device(x[::-1, ::-1].copy())[::-1, ::-1],
    "every other": lambda x: tcgemm.to_device(x.repeat(2, 0).repeat(2, 1))[::2, ::2],
    "offset": lambda x: tcgemm.to_device(np.pad(x, 1))[1:-1, 1:-1],
}


@everywhere
@pytest.mark.parametrize("dtype", ["f2", "f8"])
@pytest.mark.parametrize("form", [*HOST_FORMS.values(), *DEVICE_FORMS.values()])
def test_the_layout_changes_no_bit(where, dtype, form):
    queries, points = rows(16, 520, 75, dtype)
    expected = search_and_check(queries, points, 4, "euclidean", backend="cpu")
    assert_same(tcgemm.nearest(form(queries), form(points), 4, backend=where), expected)
    assert_same(tcgemm.nearest(form(queries), tcgemm.to_device(points), 4, backend=where), expected)


@everywhere
def test_broadcast_rows_and_columns(where):
    queries, points = rows(6, 300, 16, np.float16)
    for x, y in [
        (queries[:1], points),
        (queries[:, :1], points),
        (queries, points[:1]),
        (queries, points[:, :1]),
    ]:
        x, y = np.broadcast_to(x, queries.shape), np.broadcast_to(y, points.shape)
        search_and_check(x, y, 3, "dot", backend=where)
        assert_nearest(
            tcgemm.nearest(x, tcgemm.to_device(y), 3, backend=where), x, y, 3, "euclidean"
        )


@everywhere
@pytest.mark.parametrize("limit", [None, 150_000])
@pytest.mark.parametrize(
    "key",
    [np.s_[...], np.s_[:, ::2, :3], np.s_[:, :, 0], np.s_[:, :2, :1], np.s_[1, 2, 3], np.s_[:, :0]],
)
def test_queries_may_have_any_leading_axes(where, place, key, limit):
    queries, points = sample((7, 5, 4, 16), np.float16), sample((900, 16), np.float16, seed=1)
    found = tcgemm.nearest(place(queries)[key], place(points), 6, backend=where, memory_limit=limit)
    assert [x.shape for x in found] == [(*queries[key].shape[:-1], 6)] * 2
    flat = [np.asarray(x).reshape(-1, 6) for x in found]
    assert_nearest(flat, queries[key].reshape(-1, 16), points, 6, "euclidean")


@everywhere
@each_metric
def test_no_queries_or_no_width(where, place, metric):
    search_and_check(*rows(0, 5, 3), 2, metric, place, backend=where)
    search_and_check(*rows(4, 5, 0), 2, metric, place, backend=where)
    search_and_check(*rows(4, 5, 0, np.float16), 2, metric, place, backend=where)


@everywhere
def test_results_are_of_the_queries_kind(where):
    queries, points = rows(4, 50, 8, np.float16)
    for result in tcgemm.nearest(tcgemm.to_device(queries), points, 2, backend=where):
        assert isinstance(result, tcgemm.DeviceArray)
    for result in tcgemm.nearest(queries, tcgemm.to_device(points), 2, backend=where):
        assert type(result) is np.ndarray


@each_metric
@pytest.mark.parametrize(
    "options",
    [
        {"precision": "bf16"},
        {"precision": "int8"},
        {"accumulate": "fp16"},
        {"reproducible": True},
        {"backend": "emulated"},
        {"backend": "cpu_f32_portable"},
        {"threads": 1},
        {"threads": 7, "backend": "cpu"},
        on_gpu({"backend": "gpu"}),
    ],
    ids=str,
)
def test_no_option_changes_a_bit(metric, options):
    queries, points = hard_data("near duplicates", 70, 3000, 19, np.float64)
    expected = tcgemm.nearest(queries, points, 12, metric=metric, backend="cpu")
    with tcgemm.options(**options):
        assert_same(tcgemm.nearest(queries, points, 12, metric=metric), expected)


@pytest.mark.parametrize(
    ("queries", "points", "width", "k"),
    [(9000, 30, 500, 2), (3, 2, 70_000, 1), (700, 2000, 2, 2000), (1, 9000, 300, 5)],
)
def test_the_cpus_panels_and_blocks(queries, points, width, k):
    search_and_check(*rows(queries, points, width), k, "euclidean", backend="cpu", threads=3)


@everywhere
def test_points_stream_from_a_memory_map(where, tmp_path):
    queries, points = rows(10, 6000, 32)
    np.save(tmp_path / "points.npy", points)
    mapped, reports = np.load(tmp_path / "points.npy", mmap_mode="r"), []
    search_and_check(
        queries,
        mapped,
        10,
        "cosine",
        backend=where,
        memory_limit=points.nbytes // 2,
        progress=lambda *report: reports.append(report),
    )
    assert reports[-1] == (10 * 6000 * 32,) * 2


@everywhere
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["f2", BFLOAT16, "f4", "f8", "i1"], ids=str)
def test_digits_have_scikit_learns_neighbours(where, place, metric, dtype):
    from sklearn.datasets import load_digits
    from sklearn.neighbors import NearestNeighbors

    digits = load_digits().data  # small integers, which every type holds
    queries, points = digits[:100], digits[100:]
    distances, expected = NearestNeighbors(metric=metric).fit(points).kneighbors(queries, 11)
    found = tcgemm.nearest(
        place(queries.astype(dtype)), place(points.astype(dtype)), 10, metric=metric, backend=where
    )
    values, indices = map(np.asarray, found)
    wanted = distances if metric == "euclidean" else 1 - distances
    np.testing.assert_allclose(values, wanted[:, :10], rtol=1e-7)
    # It orders ties as it likes.
    gaps = np.diff(distances, prepend=-1) > 1e-9
    is_untied = gaps[:, :10] & gaps[:, 1:]
    assert is_untied.mean() > 0.9
    np.testing.assert_array_equal(indices[is_untied], expected[:, :10][is_untied])


QUERIES, POINTS = rows(3, 5, 4)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"k": 6}, ValueError, "k is 6, but it must be from 1 to the number of points, 5"),
        ({"k": 0}, ValueError, "k is 0, but"),
        ({"k": -1}, ValueError, "k is -1, but"),
        ({"k": 10**30}, ValueError, f"k is {10**30}, but"),
        ({"k": 2.0}, TypeError, "k is 2.0, but it must be an integer"),
        ({"k": True}, TypeError, "k is True, but it must be an integer"),
        ({"points": POINTS[:0]}, ValueError, "k must be at least 1, but points is empty"),
        (
            {"points": POINTS[:, :3]},
            ValueError,
            r"queries is \(3, 4\) and points is \(5, 3\), .* widths",
        ),
        ({"points": POINTS.T}, ValueError, r".* did you mean points.T\?"),
        ({"points": POINTS[0]}, ValueError, r"points is \(4,\), but it must be \(count, width\)"),
        ({"queries": 1.0}, ValueError, r"queries is \(\) and"),
        (
            {"metric": "l1"},
            ValueError,
            "metric is 'l1', but it must be 'euclidean', 'cosine' or 'dot'",
        ),
        ({"points": POINTS * 1j}, TypeError, "points is complex64, but it must be real"),
        ({"queries": np.ma.masked_less(QUERIES, 0)}, TypeError, "queries is a masked array"),
        ({"out": QUERIES}, TypeError, "a keyword is 'out'"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=f"^nearest: {message}"):
        tcgemm.nearest(**{"queries": QUERIES, "points": POINTS} | changes)


def test_frames_must_have_their_columns_in_one_order():
    pandas = pytest.importorskip("pandas")
    queries, points = (pandas.DataFrame(x, columns=list("abcd")) for x in (QUERIES, POINTS))
    assert_same(tcgemm.nearest(queries, points, np.int64(2)), tcgemm.nearest(QUERIES, POINTS, 2))
    with pytest.raises(ValueError, match="an axis of queries meets one of points"):
        tcgemm.nearest(queries, points[list("dcba")])


def test_it_is_explained_but_not_tuned():
    plan = tcgemm.explain(tcgemm.nearest, QUERIES, POINTS, 2, metric="dot")
    assert (plan.backend, plan.m, plan.n, plan.k) == ("cpu", 3, 5, 4)
    with pytest.raises(ValueError, match="tune: nearest is not tuned"):
        tcgemm.tune(tcgemm.nearest, QUERIES, POINTS)

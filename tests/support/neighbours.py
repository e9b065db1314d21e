"""Brute force in float64, and data that is hard for a search."""

import numpy as np

import tcgemm

METRICS = ["euclidean", "cosine", "dot"]


def all_values(queries, points, metric):
    queries, points = (np.asarray(x).astype(np.float64) for x in (queries, points))
    values = np.empty((len(queries), len(points)))
    with np.errstate(all="ignore"):
        lengths = np.sqrt((points * points).sum(1))
        for row, query in zip(values, queries, strict=True):
            if metric == "euclidean":
                row[:] = np.sqrt(np.square(points - query).sum(1))
                continue
            row[:] = (points * query).sum(1)
            if metric == "cosine":
                both = lengths * np.sqrt(query @ query)
                row /= np.where(both == 0, 1, both)
    return values


def assert_nearest(found, queries, points, k, metric):
    """Only what float64's own rounding could swap may be in another order."""
    values, indices = map(np.asarray, found)
    exact = all_values(queries, points, metric)
    expected = np.argsort(exact if metric == "euclidean" else -exact, 1, kind="stable")[:, :k]
    assert (indices.shape, indices.dtype) == (expected.shape, np.int64)
    assert (np.diff(np.sort(indices), axis=1) > 0).all()
    of_found, of_expected = (np.take_along_axis(exact, i, 1) for i in (indices, expected))
    swapped = indices != expected
    np.testing.assert_allclose(of_found[swapped], of_expected[swapped], rtol=1e-14, atol=0)
    if metric != "cosine":  # whose ties depend on how it is rounded
        assert (abs(of_found[swapped] - of_expected[swapped]) > 0).all(), "a tie is out of order"
    largest = np.max(abs(exact), 1, where=np.isfinite(exact), initial=0, keepdims=True)
    noise = 0 if metric == "euclidean" else 1e-13 * largest
    with np.errstate(all="ignore"):
        rounded = of_found.astype(values.dtype)
        slack = noise + 1e-14 * abs(of_found) + np.spacing(abs(rounded))
        is_right = (abs(values - of_found) <= slack) | (values == rounded)
    assert (is_right | (np.isnan(values) & np.isnan(rounded))).all()


def search_and_check(queries, points, k, metric, place=lambda x: x, **options):
    found = tcgemm.nearest(place(queries), place(points), k, metric=metric, **options)
    assert_nearest(found, queries, points, k, metric)
    return tuple(map(np.asarray, found))


def _with_rows(x, random, value, share):
    x[random.random(len(x)) < share] = value
    return x


def _with_elements(x, random, *values):
    for value in values:
        x.flat[random.integers(0, x.size, max(len(x) // 50, 1))] = value
    return x


# Each spoils normal rows. The queries and the points get the same, as parts of one array.
HARD_DATA = {
    "normal": lambda x, random: x,
    "far from the origin": lambda x, random: x + 1000,
    "far clusters": lambda x, random: x + 1000 * random.integers(-1, 2, (len(x), 1)),
    "near duplicates": lambda x, random: x[random.integers(0, 5, len(x))] * (1 + 1e-3 * x),
    "duplicates": lambda x, random: x[random.integers(0, 20, len(x))],
    "few levels": lambda x, random: np.rint(x),
    "a random walk": lambda x, random: np.cumsum(x, 0) / 8,
    "rows of any size": lambda x, random: x * 10 ** random.uniform(-6, 3.5, (len(x), 1)),
    "one wide feature": lambda x, random: x * np.where(np.arange(x.shape[1]) == 0, 3000, 1),
    "an outlier": lambda x, random: _with_rows(x, random, 60000, 0.003),
    "missing values": lambda x, random: _with_elements(x, random, -9999, 9999, -99),
    "far, with zero rows": lambda x, random: _with_rows(x + 1000, random, 0, 0.02),
    "mostly zero rows": lambda x, random: _with_rows(x, random, 0, 0.8),
    "subnormal in float16": lambda x, random: x * 1e-6,
    "not finite": lambda x, random: _with_elements(x, random, np.nan, np.inf, -np.inf),
    "mostly NaN": lambda x, random: _with_rows(x, random, np.nan, 0.995),
}


def hard_data(kind, queries, points, width, dtype, seed=0):
    random = np.random.default_rng(seed)
    x = HARD_DATA[kind](random.standard_normal((queries + points, width)), random).astype(dtype)
    is_query = random.permutation(len(x)) < queries
    return x[is_query], x[~is_query]

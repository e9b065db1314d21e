"""The packing step converts as NumPy and ml_dtypes do, on the host and on the device."""

import numpy as np
import pytest
from support.arrays import sample
from support.cases import ALL_TYPES, ML_TYPES
from support.reference import assert_same

import tcgemm

NARROW_FLOATS = [np.dtype(np.float16), *ML_TYPES]

pytestmark = pytest.mark.filterwarnings("ignore:.*(overflow|invalid value):RuntimeWarning")


@pytest.fixture(params=["while uploading", "on the device"])
def convert(request):
    if request.param == "while uploading":
        return lambda x, dtype: tcgemm.to_device(x, dtype).numpy()
    return lambda x, dtype: tcgemm.to_device(x).astype(dtype).numpy()


def every_value(dtype):
    return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def assert_same_values(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert_same(actual, expected)
    assert_same(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_every_narrow_float_widens(convert, dtype):
    values = every_value(dtype)
    assert_same_values(convert(values, np.float32), values.astype(np.float32))


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_float32_rounds_to_nearest_even_around_every_tie(convert, dtype):
    values = np.unique(every_value(dtype).astype(np.float64))
    finite = values[np.isfinite(values)]
    finite = np.append(finite, 2 * finite[-1] - finite[-2])
    ties = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    inputs = np.concatenate([ties, *near, values, [-0.0, 1e38, -1e-44]], dtype=np.float32)
    assert_same_values(convert(inputs, dtype), inputs.astype(dtype))


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_float64_is_rounded_once(convert, dtype):
    one, after = np.unique(v := every_value(dtype).astype(np.float64))[np.unique(v) >= 1][:2]
    tie = (one + after) / 2
    inputs = np.array([tie + 2**-40, tie, tie - 2**-40, -tie - 2**-40])
    assert_same_values(convert(inputs, dtype), np.array([after, one, one, -after]))


@pytest.mark.parametrize("source", [np.int64, np.uint64, np.int8, np.uint32, bool])
def test_integers_wrap_and_round(convert, source):
    values = sample(1000, source)
    for dtype in filter(lambda dtype: dtype not in ML_TYPES, ALL_TYPES):
        assert_same(convert(values, dtype), values.astype(dtype))


@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, np.dtype(np.float32)], ids=str)
def test_an_overflow_on_the_host_warns(dtype):
    with pytest.warns(RuntimeWarning, match="to_device: overflow"):
        tcgemm.to_device(np.array([0, 1e39]), dtype)

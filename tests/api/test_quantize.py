"""quantize and Quantized."""

import copy
import pickle

import numpy as np
import pytest
from support.arrays import sample
from support.quantized import FLOAT8, LIMITS, exact_weight, rounded_in_groups, spread
from support.reference import assert_same

import tcgemm


def test_known_values():
    quantized = tcgemm.quantize([[254, -5, 3, 0.9], [0, 0, 0, 0], [-1, 0.25, 0, 1]])
    assert_same(quantized.values, np.int8([[127, -2, 2, 0], [0] * 4, [-127, 32, 0, 127]]))
    assert_same(quantized.scale[[0, 2]], np.float32([[2], [1 / 127]]))
    assert_same(quantized.dequantize()[:2], np.float32([[254, -4, 4, 0], [0] * 4]))


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(
    ("axis", "scales"),
    [
        (0, (5, 1, 1)),
        (1, (1, 6, 1)),
        (-1, (1, 1, 70)),
        (None, (1, 1, 1)),
        ((0, 1), (5, 6, 1)),
        ((0, 2), (5, 1, 70)),
    ],
)
@pytest.mark.parametrize("size", [1e-30, 1, 1e37])
def test_each_value_is_rounded_to_its_nearest(place, dtype, axis, scales, size):
    weight = sample((5, 6, 70), "f4") * np.float32(size)
    quantized = tcgemm.quantize(place(weight), dtype, axis=axis)
    restored = quantized.dequantize()
    assert {type(x) for x in (quantized.scale, restored)} == {type(place(weight))}
    values, scale = np.asarray(quantized.values), np.asarray(quantized.scale)
    assert (values.dtype, scale.dtype, scale.shape) == (dtype, np.float32, scales)
    others = tuple(np.flatnonzero(np.equal(scales, 1)))
    assert (abs(values.astype("f4")).max(others) == LIMITS[dtype]).all()
    half_a_step = scale / 2 if dtype != FLOAT8 else np.maximum(abs(weight) / 16, scale / 1024)
    assert (abs(np.asarray(restored) - weight) <= 1.0001 * half_a_step).all()


@pytest.mark.parametrize("dtype", LIMITS)
def test_the_weights_form_changes_nothing_and_it_is_left_alone(dtype):
    weight = sample((9, 20), "bfloat16").astype("f4")
    expected = tcgemm.quantize(weight, dtype)
    forms = [weight.astype(each) for each in (">f4", "bfloat16", "f8")]
    for form in (weight, *forms, np.asfortranarray(weight), weight.tolist()):
        quantized = tcgemm.quantize(form, dtype)
        assert_same(quantized.values, expected.values)
        assert_same(quantized.scale, expected.scale)
    assert_same(weight, sample((9, 20), "bfloat16").astype("f4"))


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(
    "group_size", [1, 7, 32, 48, 128, 512, 4000, (4, 32), (128, 128), (3, 5)], ids=str
)
@pytest.mark.parametrize("source", ["f4", "bfloat16", "f2", "f8"])
def test_groups_have_numpys_bits_wherever_they_are_made(place, dtype, group_size, source):
    weight = sample((2, 9, 1100), source)
    weight[1, 2] = 0
    values, scale = rounded_in_groups(weight.astype("f4"), dtype, group_size)
    for given in place(weight), place(weight.mT.copy()).mT:
        quantized = tcgemm.quantize(given, dtype, group_size=group_size)
        assert (quantized.shape, quantized.dtype) == (weight.shape, dtype)
        assert np.asarray(quantized.values).tobytes() == values.tobytes()
        assert_same(quantized.scale, scale)
        assert_same(
            quantized.dequantize(), values.astype("f4") * spread(scale, weight.shape, group_size)
        )


@pytest.mark.parametrize("shape", [(), (3,), (0, 5), (5, 0), (2, 1, 2, 3, 2, 2, 35)], ids=str)
@pytest.mark.parametrize("dtype", LIMITS)
def test_any_number_of_axes(place, dtype, shape):
    weight = np.full(shape, -LIMITS[dtype] / 4, "f4")
    for axis in [None, 0, -1][: 3 if shape else 1]:
        quantized = tcgemm.quantize(place(weight), dtype, axis=axis)
        assert_same(quantized.dequantize(), weight)
        assert (np.asarray(quantized.scale) > 0).all()


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("group_size", [None, 32, 5])
def test_a_value_that_is_not_finite_is_refused(place, value, group_size):
    weight = sample((4, 70), "f4")
    weight[2, 69] = value
    with pytest.raises(ValueError, match="NaN, infinity"):
        tcgemm.quantize(place(weight), "int4", group_size=group_size)


@pytest.mark.parametrize("dtype", LIMITS)
def test_the_largest_float32_comes_back_finite(place, dtype):
    weight = np.float32([[np.finfo(np.float32).max, 0]])
    back = np.asarray(tcgemm.quantize(place(weight), dtype).dequantize())
    np.testing.assert_allclose(back, weight, rtol=2**-21)


def test_int4_takes_half_a_byte_everywhere(place):
    quantized = tcgemm.quantize(place(sample((64, 1024), "f4")), "int4", group_size=128)
    assert quantized.nbytes == 64 * 1024 // 2 + 64 * 8 * 4
    assert tcgemm.to_device(quantized).nbytes == quantized.nbytes
    assert len(pickle.dumps(quantized)) < quantized.nbytes + 1000
    assert repr(quantized).startswith(
        "Quantized(shape=(64, 1024), dtype=int4, scales=(64, 8), group_size=128"
    )


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("group_size", [None, 16, (2, 40)], ids=str)
def test_zeros_and_groups_move_and_are_copied_whole(place, dtype, group_size):
    original, floats = exact_weight(7, 90, dtype, group_size, has_zeros=True)
    placed = place(original)
    for again in (placed, pickle.loads(pickle.dumps(placed)), copy.deepcopy(placed)):
        assert type(again.scale) is type(again.zero) is type(place(floats))
        assert (again.group_size, again.zero.dtype) == (group_size, np.int8)
        assert_same(again.dequantize(), floats)


def test_a_write_to_unpacked_values_is_refused_rather_than_lost(place):
    quantized = tcgemm.quantize(place(sample((4, 5), "f4")), "int4")
    with pytest.raises(ValueError, match="read-only"):
        quantized.values[0] = 0


def test_a_zero_may_be_any_number():
    values = np.array([[-8, 7], [0, 1]]).astype("int4")
    for zero in 0.5, -9, 200, [[1], [-1]]:
        assert_same(
            tcgemm.Quantized(values, 2, zero=zero).dequantize(),
            np.float32(2 * (values.astype("f4") - zero)),
        )


def test_it_moves_to_the_device_and_is_copied_whole(place):
    original = tcgemm.quantize(sample((4, 5)))
    placed = place(original)
    assert repr(placed).startswith("Quantized(shape=(4, 5), dtype=int8, scales=(4, 1)")
    for again in (placed, pickle.loads(pickle.dumps(placed)), copy.deepcopy(placed)):
        assert type(again) is tcgemm.Quantized
        assert type(again.values) is type(again.scale) is type(place(original.values))
        assert_same(again.dequantize(), original.dequantize())


def test_one_can_be_made_from_values_and_a_scale():
    quantized = tcgemm.Quantized(np.int8([[1, 2], [3, 4]]), [[0.5], [2]])
    assert_same(quantized.dequantize(), np.float32([[0.5, 1], [6, 8]]))
    assert_same(tcgemm.linear(np.float32([127, 0]), quantized), np.float32([63.5, 762]))


def test_a_flat_scale_that_fits_only_the_outputs_is_theirs(place):
    values, scale = np.int8([[1, 2, 3], [4, 5, 6]]), np.float32([1, 10])
    quantized = tcgemm.Quantized(place(values), place(scale))
    assert_same(quantized.dequantize(), np.float32([[1, 2, 3], [40, 50, 60]]))
    assert_same(tcgemm.linear(np.ones(3, "f4"), quantized), np.float32([6, 150]))
    stack = tcgemm.Quantized(np.stack([values] * 2), scale)
    assert_same(stack.dequantize(), np.stack([np.asarray(quantized.dequantize())] * 2))
    assert_same(tcgemm.Quantized(values.T, scale).dequantize(), values.T * scale)


def test_a_flat_scale_that_fits_both_axes_is_kept_but_not_guessed_at(place):
    values, scale = np.int8([[1, 2], [3, 4]]), np.float32([1, 10])
    quantized = pickle.loads(pickle.dumps(place(tcgemm.Quantized(values, scale))))
    assert_same(quantized.values, values)
    assert_same(quantized.scale, scale)
    for call in quantized.dequantize, lambda: tcgemm.linear(np.ones(2), quantized):
        with pytest.raises(ValueError, match=r"scale\[:, None\].*scale\[None, :\]"):
            call()


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "NaN, infinity", lambda: tcgemm.quantize([[1, np.nan]])),
        (ValueError, "too large for float32", lambda: tcgemm.quantize([[1e300]])),
        (ValueError, "axis 2", lambda: tcgemm.quantize([[1.0]], axis=2)),
        (TypeError, "int8 or float8_e4m3fn", lambda: tcgemm.quantize([[1.0]], np.uint8)),
        (TypeError, "real type", lambda: tcgemm.quantize([[1j]])),
        (TypeError, "masked", lambda: tcgemm.quantize(np.ma.array([[1.0]], mask=True))),
        (TypeError, "values is float64", lambda: tcgemm.Quantized([[1.0]], 1)),
        (ValueError, r"\(2, 1\)", lambda: tcgemm.Quantized(np.ones((2, 3), "i1"), [1] * 4)),
        (TypeError, "'int3', but it must be int4", lambda: tcgemm.quantize([[1.0]], "int3")),
        (ValueError, "positive", lambda: tcgemm.quantize([[1.0]], group_size=-1)),
        (TypeError, "positive integer", lambda: tcgemm.quantize([[1.0]], group_size=1.5)),
        (TypeError, r"is \(True, 2\)", lambda: tcgemm.quantize([[1.0]], group_size=(True, 2))),
        (TypeError, "is b'32'", lambda: tcgemm.quantize([[1.0]], group_size=b"32")),
        (TypeError, "axis is 1.5, but", lambda: tcgemm.quantize([[1.0]], axis=1.5)),
        (TypeError, "axis is 'rows', but", lambda: tcgemm.quantize([[1.0]], axis="rows")),
        (
            ValueError,
            "one of axis and",
            lambda: tcgemm.quantize([[1.0]], axis=np.arange(2), group_size=2),
        ),
        (ValueError, "too few axes", lambda: tcgemm.quantize([1.0], group_size=(2, 2))),
        (ValueError, "one of axis and", lambda: tcgemm.quantize([[1.0]], axis=1, group_size=2)),
        (
            ValueError,
            r"\(2, 3\) groups",
            lambda: tcgemm.Quantized(np.ones((2, 5), "i1"), np.ones((3, 2)), group_size=2),
        ),
        (
            ValueError,
            "need a group_size",
            lambda: tcgemm.Quantized(np.ones((2, 4), "i1"), np.ones((2, 2))),
        ),
        (
            ValueError,
            r"zero\[:, None\]",
            lambda: tcgemm.Quantized(np.ones((2, 2), "i1"), 1, zero=[1, 2]),
        ),
        (TypeError, "scale is object", lambda: tcgemm.Quantized(np.int8([1]), None)),
        (TypeError, "scale is complex", lambda: tcgemm.Quantized(np.int8([1]), 1j)),
        (TypeError, "keeps its type", lambda: tcgemm.to_device(tcgemm.quantize([[1.0]]), "f2")),
        (TypeError, "linear", lambda: tcgemm.gemm([[1.0]], tcgemm.quantize([[1.0]]))),
        (TypeError, "linear", lambda: tcgemm.matmul([[1.0]], tcgemm.quantize([[1.0]]))),
    ],
)
def test_errors(error, message, call):
    with pytest.raises(error, match=message):
        call()

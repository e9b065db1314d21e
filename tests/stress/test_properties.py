"""Random shapes, strides, types and outputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from support.arrays import is_integer, sample
from support.cases import ALL_TYPES, BACKENDS
from support.reference import assert_product, assert_same

import tcgemm

lengths = st.integers(0, 9) | st.sampled_from([16, 17, 33, 70, 130])


@st.composite
def scattered(draw, values):
    """A larger buffer that holds the values, and a function that takes their view of it."""
    order = draw(st.permutations(range(values.ndim)))
    key, shape = [], []
    for axis in order:
        step, margin = draw(st.sampled_from([1, 1, 1, 2, -1, -3])), draw(st.sampled_from([0, 1, 8]))
        span = values.shape[axis] * abs(step)
        shape.append(span + margin)
        key.append((slice(margin, None), slice(None, None, step)))

    def take(x):
        inner, stepped = (tuple(part[i] for part in key) for i in (0, 1))
        return x[*inner, ...][*stepped, ...].transpose(np.argsort(order).tolist())

    buffer = np.full(shape, 77).astype(values.dtype)
    take(buffer)[...] = values
    if draw(st.booleans()):
        buffer = tcgemm.to_device(buffer)
    elif values.dtype.isbuiltin == 1 and draw(st.booleans()):
        buffer = buffer.astype(values.dtype.newbyteorder())
    return buffer, take


def draw_view(data, values):
    buffer, take = data.draw(scattered(values))
    return take(buffer)


@st.composite
def operand_shapes(draw):
    m, n, k = draw(lengths), draw(lengths), draw(lengths)
    batches = numpy_st.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3)
    a_batch, b_batch = draw(batches).input_shapes if max(m, n, k) < 70 else ((), ())
    a_is_vector, b_is_vector = (draw(st.integers(0, 7)) == 7 for _ in "ab")
    return (k,) if a_is_vector else (*a_batch, m, k), (k,) if b_is_vector else (*b_batch, k, n)


def operand_types(backend):
    if backend in ("cpu", "simt"):
        return st.tuples(st.sampled_from(ALL_TYPES), st.sampled_from(ALL_TYPES))
    one_byte = st.sampled_from([np.dtype(np.int8), np.dtype(np.uint8)])
    return st.tuples(one_byte, one_byte) | st.just((np.dtype(np.float16),) * 2)


@pytest.mark.parametrize("backend", BACKENDS)
@given(data=st.data())
def test_gemm(backend, data):
    a_shape, b_shape = data.draw(operand_shapes())
    a_type, b_type = data.draw(operand_types(backend))
    a, b = sample(a_shape, a_type, seed=1), sample(b_shape, b_type, seed=2)
    shape = np.shape(np.zeros(a_shape) @ np.zeros(b_shape))
    sum_type = tcgemm.gemm(np.ones(1, a_type), np.ones(1, b_type), backend="cpu").dtype
    c_shape = data.draw(numpy_st.broadcastable_shapes(shape, max_dims=len(shape), max_side=1))
    c_shape = data.draw(st.sampled_from([shape, c_shape if 0 not in shape else ()]))
    c = sample(c_shape, sum_type, seed=3)
    scalars = {name: data.draw(st.integers(-2, 3)) for name in ("alpha", "beta")}

    buffer, take = data.draw(scattered(np.zeros(shape, sum_type)))
    untouched = np.array(buffer)
    views = [draw_view(data, x) for x in (a, b, c)]
    tcgemm.gemm(*views, out=take(buffer), backend=backend, **scalars)

    result = np.asarray(take(buffer)).astype(sum_type)
    summed_in = np.float32 if is_integer(sum_type) else sum_type
    assert_product(result, a, b, c, summed_in=summed_in, **scalars)
    take(untouched)[...] = result
    assert_same(buffer, untouched)
    for view, values in zip(views, (a, b, c), strict=True):
        assert_same(np.asarray(view).astype(values.dtype), values)


@pytest.mark.parametrize("backend", BACKENDS)
@given(data=st.data())
def test_matmul_into_any_part_of_its_own_operands(backend, data):
    memory = sample((40, 40), np.int8)
    m, n, k = (data.draw(st.integers(1, 20)) for _ in "mnk")

    def window(rows, columns):
        top, left = data.draw(st.integers(0, 20)), data.draw(st.integers(0, 20))
        flips = data.draw(st.booleans())
        return lambda x: (x.T if flips else x)[top : top + rows, left : left + columns]

    a, b, out = window(m, k), window(k, n), window(m, n)
    actual = tcgemm.to_device(memory) if data.draw(st.booleans()) else memory.copy()
    tcgemm.matmul(a(actual), b(actual), out=out(actual), backend=backend)
    out(memory)[...] = a(memory) @ b(memory)
    assert_same(actual, memory)


@pytest.mark.sanitize
@given(data=st.data())
def test_assignment_between_any_two_views(data):
    shape = data.draw(
        numpy_st.array_shapes(min_dims=0, max_dims=6, max_side=2)
        | st.tuples(st.integers(1, 2), lengths, lengths)
    )
    from_type = data.draw(st.sampled_from(ALL_TYPES))
    to_type = data.draw(st.just(from_type) | st.sampled_from(ALL_TYPES))
    values = abs(sample(shape) * 20).astype(from_type)
    buffer, take = data.draw(scattered(np.zeros(shape, to_type)))
    buffer = tcgemm.to_device(buffer)
    expected = buffer.numpy()
    take(buffer)[...] = draw_view(data, np.asarray(values))
    take(expected)[...] = values.astype(np.float64).astype(to_type)
    assert_same(buffer, expected)

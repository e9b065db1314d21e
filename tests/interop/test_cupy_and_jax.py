"""Their arrays in and out. JAX runs in a process of its own, since it must not be forked."""

import importlib.util

import numpy as np
import pytest
from support.processes import run_script

import tcgemm

products = pytest.mark.parametrize("product", [tcgemm.gemm, tcgemm.matmul, tcgemm.linear])


@pytest.mark.gpu
@products
def test_a_cupy_result_comes_from_cupys_pool(product):
    cupy = pytest.importorskip("cupy")
    x, pool = cupy.ones((64, 64), "f4"), cupy.get_default_memory_pool()
    before = pool.used_bytes()
    result = product(x, np.ones((64, 64), "f4"))
    assert type(result) is cupy.ndarray
    assert pool.used_bytes() == before + result.nbytes
    assert (result + 1 == 65).all()


@pytest.mark.gpu
def test_cupys_devices_and_streams_are_taken():
    cupy = pytest.importorskip("cupy")
    x, stream = cupy.ones(64, "f2"), cupy.cuda.Stream(non_blocking=True)
    result = tcgemm.gemm(x, x, out_dtype=cupy.float64, device=x.device, stream=stream)
    assert (result.shape, result.dtype, result.item()) == ((), np.float64, 64)


def run_with_jax(source):
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs JAX")
    run_script(source, XLA_PYTHON_CLIENT_PREALLOCATE="false")


def test_jax_arrays_give_jax_arrays():
    run_with_jax(
        """
        import jax, jax.numpy as jnp
        for device in {jax.devices()[0], jax.devices("cpu")[0]}:
            x = jax.device_put(np.ones((4, 4), "f4"), device)
            for product in tcgemm.gemm, tcgemm.matmul, tcgemm.linear:
                result = product(x, np.ones((4, 4), "f4"), device=device)
                assert isinstance(result, jax.Array) and result.device == device
                assert (result + 1 == 5).all()
            assert tcgemm.matmul(x[0], x[0]).shape == ()
            assert tcgemm.matmul(x[:0], x).shape == (0, 4)
            assert type(tcgemm.matmul(np.ones(4), x)) is np.ndarray

            halves = x.astype(jnp.bfloat16)
            assert tcgemm.matmul(halves, halves).dtype == (halves @ halves).dtype
            assert tcgemm.gemm(halves, halves).dtype == jnp.float32
            for dtype in jnp.bfloat16, jnp.float8_e4m3fn:
                assert tcgemm.gemm(x, x, out_dtype=dtype).dtype == dtype
            assert tcgemm.matmul(x, x, dtype=jnp.bfloat16).dtype == jnp.bfloat16

            large = jax.device_put(np.full((1, 1), 2**30, "i4"), device)
            assert np.asarray(tcgemm.gemm(large, large)).item() == 2**60
        """
    )


def test_jax_tracers_are_refused_by_name():
    run_with_jax(
        """
        import jax, pytest
        x = jax.numpy.ones((2, 2))
        for product in tcgemm.gemm, tcgemm.matmul, tcgemm.linear:
            for transform in jax.jit, jax.grad, jax.vmap:
                for function in lambda y: product(y, x).sum(), lambda y: product(x, y[None]).sum():
                    with pytest.raises(TypeError, match="tracers are not supported"):
                        transform(function)(x)
        """
    )


@pytest.mark.gpu
@pytest.mark.parametrize("subscripts", ["iaj,ak->kji", "iaj,ak,kb->b", "iaj->ja"])
def test_einsum_of_cupys_arrays_runs_in_its_stream(subscripts):
    cupy = pytest.importorskip("cupy")
    shapes = [(2, 3, 4), (3, 5), (5, 2)][: subscripts.count(",") + 1]
    with cupy.cuda.Stream(non_blocking=True):
        operands = [cupy.arange(np.prod(shape), dtype="f8").reshape(shape) for shape in shapes]
        actual = tcgemm.einsum(subscripts, *operands)
        assert type(actual) is cupy.ndarray
        assert not isinstance(actual.data.mem, cupy.cuda.UnownedMemory)
        expected = np.einsum(subscripts, *(x.get() for x in operands))
        np.testing.assert_array_equal(actual.get(), expected, strict=True)


def test_einsum_of_jax_arrays():
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs jax")
    run_script(
        """
        import jax, jax.numpy as jnp

        a, b = jnp.arange(24).reshape(2, 3, 4) % 3, jnp.arange(15).reshape(3, 5) % 2
        for dtype in jnp.bfloat16, jnp.float32:
            for subscripts in "iaj,ak->kji", "iaj,ak->":
                actual = tcgemm.einsum(subscripts, a.astype(dtype), b.astype(dtype))
                assert isinstance(actual, jax.Array) and actual.dtype == dtype
                assert actual.device == a.device
                np.testing.assert_array_equal(actual.astype(int), np.einsum(subscripts, a, b))
        """,
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )

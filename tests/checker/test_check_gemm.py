"""check_gemm finds a kernel's bugs, and reports the smallest case."""

import importlib.util
import re

import numpy as np
import pytest
from support.cases import on_gpu
from support.processes import run_script

import tcgemm
from tcgemm.testing import assert_gemm_close, check_gemm, operands_like

HALF = np.empty(0, np.float16)


def report(function, like=HALF, **keywords):
    with pytest.raises(AssertionError) as caught:
        check_gemm(function, like, **keywords)
    return str(caught.value)


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        *((name, {}) for name in ("float16", "bfloat16", "float8_e4m3fn", "int8")),
        ("float32", {"precision": "tf32"}),
        ("float16", {"accumulate": "fp16"}),
    ],
)
def test_our_back_ends_pass(backend, dtype, keywords):
    like = tcgemm.empty(0, dtype)
    check_gemm(lambda a, b: tcgemm.gemm(a, b, **keywords), like, **keywords)


@pytest.mark.parametrize("multiple", [1, 16, 48])
def test_the_cases(multiple):
    shapes = []

    def multiply(a, b):
        assert (a.dtype, b.dtype, a.flags.c_contiguous, b.flags.c_contiguous) == ("c8", "c8", 1, 1)
        shapes.append((len(a), b.shape[1], len(b)))
        return a @ b

    check_gemm(multiply, np.empty(0, np.complex64), multiple=multiple)
    assert not (np.array(shapes) % multiple).any()
    for lengths in zip(*shapes, strict=True):
        assert {127, 128, 129} <= set(lengths) or multiple > 1
    assert max(k for *_, k in shapes) >= 14337


def whole_blocks(a, b):
    k = len(b) // 32 * 32 or len(b)
    return tcgemm.gemm(a[:, :k], b[:k])


def test_the_report_has_the_smallest_case_and_rebuilds_it():
    message = report(whole_blocks, seed=3)
    assert re.match(r"M = \d\d?, N = \d\d?, K = 33, with \w+ data: ", message)
    assert "likely cause: the last 1 of K's 33 terms is missing" in message
    names = {"tcgemm": tcgemm, "like": HALF}
    exec(message.rpartition("to rebuild it: ")[2], names)
    with pytest.raises(AssertionError) as caught:
        assert_gemm_close(whole_blocks(names["a"], names["b"]), names["a"], names["b"])
    assert str(caught.value) in message


def test_a_read_past_the_end_shows_though_it_meets_a_zero():
    def unmasked_b(a, b):
        beyond = np.lib.stride_tricks.as_strided(b, (len(b) + 1, b.shape[1]), b.strides)
        return tcgemm.gemm(np.pad(a, [(0, 0), (0, 1)]), beyond)

    assert "NaN" in report(unmasked_b)


def test_a_fault_that_only_a_long_k_has_is_found_with_a_float16_sum():
    def short_counter(a, b):
        return tcgemm.gemm(a[:, :4096], b[:4096], accumulate="fp16")

    assert "K = 4097" in report(short_counter, accumulate="fp16")


def test_undeclared_tf32_is_named_though_the_smallest_case_cannot_tell():
    message = report(lambda a, b: tcgemm.gemm(a, b, precision="tf32"), np.empty(0, np.float32))
    assert message.startswith("M = 1, N = 1, K = 1,")
    assert "likely cause: as if rounded to tf32" in message


def test_a_function_that_overwrites_an_operand_cannot_move_the_reference():
    assert "no term is summed" in report(lambda a, b: np.multiply(a, 0, out=a) @ b)


def test_the_functions_own_assertion_and_a_missing_result_pass_through():
    def refuses(a, b):
        raise AssertionError("its own")

    assert report(refuses) == "its own"
    with pytest.raises(TypeError, match="returned None"):
        check_gemm(lambda a, b: None, HALF)


def test_a_wrong_shape_is_a_failure():
    assert "but the product is" in report(lambda a, b: (a @ b).T)


def test_an_exception_gets_the_case_as_a_note():
    with pytest.raises(ZeroDivisionError) as caught:
        check_gemm(lambda a, b: 1 // (len(a) != 17) * (a @ b), np.empty(0, np.float32))
    assert "operands_like(like, 17, " in caught.value.__notes__[0]


def test_bad_arguments():
    with pytest.raises(ValueError, match="multiple is 0"):
        check_gemm(np.matmul, HALF, multiple=0)
    with pytest.raises(TypeError, match="like is a type"):
        check_gemm(np.matmul, np.float16)
    with pytest.raises(ValueError, match="data is 'odd'"):
        operands_like(HALF, 1, 1, 1, "odd")


@pytest.mark.parametrize("library", ["cpu", on_gpu("cuda"), on_gpu("cupy")])
def test_the_operands_are_of_likes_library(library):
    if library == "cupy":
        like = pytest.importorskip("cupy").empty(0, "f4")
    else:
        like = pytest.importorskip("torch").empty(0, device=library)

    def multiply(a, b):
        assert (type(a), a.device, b.dtype) == (type(like), like.device, like.dtype)
        return a @ b

    check_gemm(multiply, like)


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_jax():
    run_script(
        """
        import jax

        def multiply(a, b):
            assert isinstance(a, jax.Array)
            return tcgemm.matmul(a, b)

        tcgemm.testing.check_gemm(multiply, jax.numpy.zeros(1, "bfloat16"), multiple=64)
        """,
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )

"""Results have the same bits whatever floating-point mode the calling thread is in."""

import ctypes
import platform
from contextlib import contextmanager

import numpy as np
import pytest
from support.arrays import sample
from support.cases import on_gpu
from support.reference import assert_same

import tcgemm

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="sets x86's MXCSR")

MODES = {"flush": 0x8040, "round down": 0x2000, "round up": 0x4000, "chop": 0x6000}
libm = ctypes.CDLL("libm.so.6")


def current_mode():
    words = (ctypes.c_uint32 * 2)()  # femode_t: x87's control word, and MXCSR
    libm.fegetmode(words)
    return words


@contextmanager
def in_mode(name):
    before, wanted = current_mode(), current_mode()
    wanted[1] |= MODES[name]
    libm.fesetmode(wanted)
    try:
        yield
        assert current_mode()[1] & MODES[name] == MODES[name]
    finally:
        libm.fesetmode(before)


def tiny(shape, dtype, seed):
    return (sample(shape, "f4", seed) * 1e-21).astype(dtype)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("where", ["cpu", "emulated", on_gpu("gpu")])
def test_products(where, mode):
    a, b, c = tiny((200, 90), "bfloat16", 1), tiny((90, 150), "f8", 2), tiny(150, "f8", 3) * 1e-20
    weight, wide = b.T.astype("f2") + 1, a.astype("f4") * 1e-19

    def products():
        with tcgemm.options(backend=where, threads=3):
            return [
                tcgemm.gemm(a, b, c, precision="bf16"),
                tcgemm.gemm(weight, weight.T, alpha=1e-42),
                tcgemm.matmul(a, a.T),
                tcgemm.linear(wide, weight, activation="silu"),
                tcgemm.to_device(c, np.float32).numpy(),
            ]

    expected = products()
    assert all(0 < abs(result).max() < 1e-37 for result in expected)
    with in_mode(mode):
        results = products()
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("mode", MODES)
def test_what_is_computed_with_numpy(mode):
    a, b = np.full((4, 4), 1e-40, "f4"), np.full((4, 4), 1e30, "f4")
    weight = sample((9, 30), "f4") * 1e-38
    product, restored = tcgemm.gemm(a, b), tcgemm.quantize(weight).dequantize()
    with in_mode(mode):
        tcgemm.testing.assert_gemm_close(product, a, b)
        again = tcgemm.quantize(weight).dequantize()
    assert_same(again, restored)


def test_pytorchs_own_switch():
    torch = pytest.importorskip("torch")
    a = tiny((8, 8), "bfloat16", 1)
    expected = tcgemm.gemm(a, a, backend="emulated")
    torch.set_flush_denormal(True)
    try:
        result = tcgemm.gemm(a, a, backend="emulated")
    finally:
        torch.set_flush_denormal(False)
    assert expected.any()
    assert_same(result, expected)

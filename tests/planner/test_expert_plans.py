"""What is planned for gated layers and for experts, on cards that need not be at hand."""

import numpy as np
import pytest
from support.arrays import phantom
from support.cases import CARDS

import tcgemm
from tcgemm import _core

pytestmark = pytest.mark.skipif(
    not any(kernel.backend == "wgmma" for kernel in tcgemm.kernels()), reason="needs every kernel"
)


def plan(card, m, n, k, *, experts=(), is_gated=False, dtype="bfloat16", **keywords):
    x, weight = phantom(m, k, dtype=dtype), phantom(*experts, n, k, dtype=dtype)
    keywords |= {
        "gate": weight if is_gated else None,
        "offsets": [m] * experts[0] if experts else None,
    }
    return tcgemm.explain(tcgemm.linear, x, weight, **keywords, _pretend_gpu=CARDS[card])


@pytest.mark.parametrize("experts", [(), (8,), (128,)], ids=str)
@pytest.mark.parametrize("m", [1, 16, 700, 8192])
def test_hopper_pairs_the_weights(m, experts):
    found = plan("H100", m, 2048, 768, experts=experts, is_gated=True, activation="silu")
    assert (found.backend, found.fused, found.m, found.n) == ("wgmma", True, m, 2048)


@pytest.mark.parametrize("card", ["A100", "H100"])
def test_neither_weight_is_copied_on_the_gpu(card):
    found = plan(card, 64, 128, 256, experts=(2,), is_gated=True)
    assert {each.action for each in found.copies} == {"upload", "download"}


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_card_takes_gated_experts(card, dtype):
    found = plan(card, 4096, 512, 512, experts=(8,), is_gated=True, dtype=dtype)
    assert found.backend != "cpu"
    assert found.fused == ((card, dtype) == ("H100", "float16"))


@pytest.mark.parametrize("card", CARDS)
def test_a_few_rows_read_quantized_experts_as_they_are_stored(card):
    weight = tcgemm.Quantized(
        phantom(64, 768, 2048, dtype="i1"), np.ones((64, 768, 16)), group_size=128
    )
    found = tcgemm.explain(
        tcgemm.linear, phantom(64, 2048), weight, gate=weight, offsets=range(64),
        _pretend_gpu=CARDS[card],
    )  # fmt: skip
    assert "weight" in found.kernel
    assert "dequantize" not in {each.action for each in found.copies}


def test_a_weight_gradient_needs_no_slices_on_hopper():
    a, b = phantom(100_000, 768).T, phantom(100_000, 2048)
    found = _core.explain("grouped_gemm", a, b, [100_000] * 128, _pretend_gpu=CARDS["H100"])
    assert (found["backend"], found["splits"], found["fused"]) == ("wgmma", 1, True)


def test_a_kernel_that_takes_no_offsets_says_so():
    with pytest.raises(ValueError, match="takes no offsets; use backend='wgmma'"):
        plan("H100", 64, 64, 64, experts=(2,), backend="wgmma_bf16_128x208")

import numpy as np
import pytest
from support.cases import fills_the_gpu

import tcgemm

pytestmark = pytest.mark.gpu

MIB = 1 << 20


def test_freed_memory_is_cached_until_the_cache_is_emptied():
    tcgemm.empty_cache()
    before = tcgemm.memory_info()
    x = tcgemm.empty(256 * MIB, np.int8)
    assert tcgemm.memory_info().used == before.used + 256 * MIB
    del x
    tcgemm.synchronize()
    assert tcgemm.memory_info().used == before.used
    assert tcgemm.memory_info().cached >= 256 * MIB
    tcgemm.empty_cache()
    assert tcgemm.memory_info().cached <= before.cached


def test_a_product_gives_its_workspace_back():
    before = tcgemm.memory_info().used
    x = np.ones((300, 300), np.int8)
    tcgemm.gemm(x, x)
    assert tcgemm.memory_info().used == before


def test_exported_memory_is_reclaimed():
    tcgemm.empty_cache()
    for _ in range(40):
        tcgemm.empty(100 * MIB, np.int8).__dlpack__()
    assert tcgemm.memory_info().cached < 1000 * MIB


@pytest.mark.large
@pytest.mark.parametrize("excess", [pytest.param(0, marks=fills_the_gpu), 1 << 40])
def test_an_oversize_request_empties_the_cache_and_the_next_works(excess):
    tcgemm.empty(256 * MIB, np.int8)
    size = tcgemm.memory_info().total + excess
    with pytest.raises(MemoryError, match=rf"{size} bytes on GPU 0, which has \d+ bytes free"):
        tcgemm.empty(size, np.int8)
    assert tcgemm.memory_info().cached < 256 * MIB
    x = np.ones((100, 100), np.float16)
    assert (tcgemm.gemm(x, x, backend="gpu") == 100).all()

"""A result from the GPU may be in pooled, pinned memory, and must still be an ordinary array."""

import pickle

import numpy as np
import pytest
from support import assert_same, endless_operand, run_script

import tcgemm
from tcgemm import _core

pytestmark = pytest.mark.gpu

MIB = 1 << 20
ROW = np.ones((1, 512), np.float16)


def filled(value, **keywords):
    """A result of 1 MiB."""
    return tcgemm.gemm(np.full((512, 1), value, np.float16), ROW, backend="gpu", **keywords)


def pinned_result(value):
    filled(0)
    return filled(value)


@pytest.fixture
def pinned():
    """Tells the bytes of results that are pinned."""
    tcgemm.empty_cache()
    assert tcgemm.memory_info().pinned == 0
    tcgemm.gemm(ROW, ROW.T, backend="gpu")
    staging = tcgemm.memory_info().pinned
    return lambda: tcgemm.memory_info().pinned - staging


@pytest.fixture
def small_cap():
    before = _core.set_pinned_cap(4 * MIB)
    yield
    _core.set_pinned_cap(before)


def test_memory_is_pinned_when_it_is_used_again(pinned):
    address = filled(1).ctypes.data
    assert pinned() == 0
    result = filled(2)
    assert (result.ctypes.data, pinned()) == (address, MIB)
    assert (result == 2).all()


def test_a_result_is_an_ordinary_array(pinned):
    result = pinned_result(3)
    assert pinned() == MIB
    assert (type(result), result.base) == (np.ndarray, None)
    assert str(result.flags) == str(np.empty_like(result).flags)
    result += 1
    assert_same(pickle.loads(pickle.dumps(result)), np.full((512, 512), 4, np.float32))
    result.resize((600, 512), refcheck=False)
    assert (result[:512] == 4).all()
    assert not result[512:].any()
    assert np._core.multiarray.get_handler_name(np.ones(9)) == "default_allocator"


def test_a_view_keeps_its_result_from_being_reused():
    view = pinned_result(5)[100:]
    others = [filled(6) for _ in range(3)]
    assert (view == 5).all()
    assert all((other == 6).all() for other in others)


def test_a_result_outlives_the_cache(pinned):
    result = pinned_result(7)
    tcgemm.empty_cache()
    assert tcgemm.memory_info().pinned == 0
    assert (result == 7).all()
    assert (filled(8, out=result) == 8).all()


def test_past_the_cap_the_oldest_are_unpinned(pinned, small_cap):
    results = []
    for value in range(12):
        results.append(pinned_result(value))
        assert pinned() == min(value + 1, 4) * MIB
    assert all((result == value).all() for value, result in enumerate(results))
    too_large = [tcgemm.gemm(np.ones((4096, 1), np.float16), ROW, backend="gpu") for _ in range(2)]
    assert all((result == 1).all() for result in too_large)


@pytest.mark.parametrize(
    "part", [np.s_[:], np.s_[9:, 3:300], np.s_[::-1], np.s_[::2, ::2], np.s_[:, :5]]
)
def test_part_of_a_pinned_result_as_out(part):
    result, expected = pinned_result(1), np.ones((512, 512), np.float32)
    a, b = (np.arange(length, dtype=np.float16) for length in expected[part].shape)
    tcgemm.gemm(a[:, None], b[None], out=result[part], backend="gpu")
    expected[part] = np.outer(a.astype("f4"), b)
    assert_same(result, expected)


def test_downloads_share_the_pool(pinned):
    x = np.arange(MIB // 4, dtype=np.int32)
    for _ in range(2):
        assert_same(tcgemm.to_device(x).numpy(), x)
    assert pinned() == MIB


def test_results_are_private_after_a_fork_and_valid_at_exit():
    process = run_script("""
        import atexit
        warnings.simplefilter("ignore", DeprecationWarning)
        def filled(value, **keywords):
            a, b = np.full((512, 1), value, np.float16), np.ones((1, 512), np.float16)
            return tcgemm.gemm(a, b, backend="gpu", **keywords)
        filled(0), filled(0)
        kept, reused = filled(1), filled(2)
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            os.read(reader, 1)
            is_intact = (kept == 1).all() and (reused == 2).all()
            kept[:] = -1
            del kept, reused
            tcgemm.empty_cache()
            os._exit(not is_intact)
        reused[:] = 0
        assert (filled(3, out=reused) == 3).all()
        os.write(writer, b"!")
        assert os.waitpid(child, 0)[1] == 0
        atexit.register(lambda: print((kept == 1).all()))
    """)
    assert (process.stdout, process.stderr) == ("True\n", "")


def test_a_crowd_of_calls_leaves_little_staging_pinned():
    tcgemm.empty_cache()
    a = endless_operand()
    pinned = []

    def nest(*progress):
        pinned.append(tcgemm.memory_info().pinned)
        if len(pinned) > 20:
            raise LookupError
        tcgemm.gemm(a, a.T, backend="gpu", memory_limit=MIB, progress=nest)

    with pytest.raises(LookupError):
        nest()
    assert 0 < tcgemm.memory_info().pinned <= 512 * MIB < max(pinned)

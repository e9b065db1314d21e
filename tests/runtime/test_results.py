"""A result from the GPU may be in pooled memory, and must still be an ordinary array."""

import pickle

import numpy as np
import pytest
from support.arrays import endless_operand
from support.processes import run_script, run_with_test_modules
from support.reference import assert_same

import tcgemm

pytestmark = pytest.mark.gpu

MIB = 1 << 20
ROW = np.ones((1, 512), np.float16)


def filled(value, **keywords):
    """A result of 1 MiB."""
    return tcgemm.gemm(np.full((512, 1), value, np.float16), ROW, backend="gpu", **keywords)


def recycled_result(value):
    filled(0)
    return filled(value)


def test_a_freed_results_memory_is_used_again_but_never_pinned():
    tcgemm.empty_cache()
    address = filled(1).ctypes.data
    staging = tcgemm.memory_info().pinned
    for value in range(3):
        result = filled(value)
        assert (result.ctypes.data, tcgemm.memory_info().pinned) == (address, staging)
        assert (result == value).all()
        del result
    assert tcgemm.empty(MIB, np.int8).numpy().ctypes.data == address


def test_a_result_is_an_ordinary_array():
    result = recycled_result(3)
    assert (type(result), result.base) == (np.ndarray, None)
    assert str(result.flags) == str(np.empty_like(result).flags)
    result += 1
    assert_same(pickle.loads(pickle.dumps(result)), np.full((512, 512), 4, np.float32))
    result.resize((600, 512), refcheck=False)
    assert (result[:512] == 4).all()
    assert not result[512:].any()
    assert np._core.multiarray.get_handler_name(np.ones(9)) == "default_allocator"


def test_a_view_keeps_its_result_from_being_reused():
    view = recycled_result(5)[100:]
    others = [filled(6) for _ in range(3)]
    assert (view == 5).all()
    assert all((other == 6).all() for other in others)


def test_a_result_outlives_the_cache():
    result = recycled_result(7)
    tcgemm.empty_cache()
    assert tcgemm.memory_info().pinned == 0
    assert (result == 7).all()
    assert (filled(8, out=result) == 8).all()


@pytest.mark.thread_runtime
def test_freed_results_keep_at_most_an_eighth_of_a_containers_memory():
    run_with_test_modules("""
        from runtime.test_results import MIB, filled
        tcgemm._core.set_host_limits(0, 32 * MIB)
        results = [filled(value) for value in range(12)]
        before = controls.held()["heap blocks"]
        del results
        assert controls.held()["heap blocks"] == before - 8
    """)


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

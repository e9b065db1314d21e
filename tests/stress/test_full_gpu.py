"""A GPU whose memory another library, or another process, has taken."""

import textwrap

import pytest
from support.cases import fills_the_gpu
from support.processes import run_script

pytestmark = [pytest.mark.gpu, pytest.mark.large, fills_the_gpu]

FILL = """
import cupy

def fill():
    taken, size = [], 1 << 36
    while size >= 1 << 20:
        try:
            taken.append(cupy.cuda.Memory(size))
        except cupy.cuda.runtime.CUDARuntimeError:
            size //= 2
    return taken
"""

CHECKS = """
a = np.ones((2048, 2048), np.float16)

def refusal(call):
    try:
        call()
    except MemoryError as error:
        return str(error)

def check_when_full():
    assert refusal(lambda: tcgemm.empty(1 << 30, np.int8))
    assert refusal(lambda: tcgemm.to_device(np.broadcast_to(a, (64, *a.shape))))
    # Chunks may fit in what the driver would not hand out.
    out = np.zeros(a.shape, np.float32)
    is_refused = refusal(lambda: tcgemm.gemm(a, a, out=out, backend="gpu"))
    assert (out == (0 if is_refused else 2048)).all()
    assert tcgemm.gemm(a[0], a[0]) == 2048
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (tcgemm.gemm(a, a) == 2048).all() and (tcgemm.linear(a, a) == 2048).all()
    assert len(caught) == bool(is_refused)

def check_when_freed():
    assert (tcgemm.gemm(a, a, backend="gpu") == 2048).all()
    assert (tcgemm.gemm(tcgemm.to_device(a), a).numpy() == 2048).all()
    assert tcgemm.memory_info().used == 0
"""


def run_beside_cupy(source):
    pytest.importorskip("cupy")
    run_script(FILL + CHECKS + textwrap.dedent(source))


def test_nothing_is_left_and_then_it_is_freed():
    run_beside_cupy("""
        check_when_freed()
        x, out = tcgemm.to_device(a), tcgemm.empty(a.shape, np.float32)
        tcgemm.gemm(x, x, out=out)
        wide = x.astype(np.float32)
        tcgemm.gemm(wide.T, wide, out=out, backend="simt")
        tcgemm.gemm(wide.T, wide, out=out)
        tcgemm.empty_cache()
        taken = fill()
        check_when_full()
        assert "1073741824 bytes on GPU 0" in refusal(lambda: tcgemm.empty(1 << 30, np.int8))
        tcgemm.gemm(x, x, out=out)  # which needs no more memory
        tcgemm.gemm(wide.T, wide, out, out=out)  # nor does this, on simt
        del taken
        assert (out.numpy() == 4096).all()
        del x, wide, out
        check_when_freed()
    """)


def test_the_first_use_finds_the_gpu_full():
    run_beside_cupy("""
        taken = fill()
        check_when_full()
        del taken
        check_when_freed()
    """)


def test_another_process_leaves_no_room_for_a_context():
    run_beside_cupy(f"""
        from subprocess import PIPE, Popen
        source = {FILL!r} + "taken = fill(); print('full', flush=True); open(0).read()"
        with Popen([sys.executable, "-P", "-c", source], stdin=PIPE, stdout=PIPE) as other:
            assert other.stdout.readline().strip() == b"full"
            check_when_full()
        check_when_freed()
    """)

"""Threads, fork and exit."""

import sys
import threading
import time

import numpy as np
import pytest
from support import run_script

import tcgemm

IN_CHILD = """
x = np.ones((256, 256), np.float16)
def in_child(work):
    if (child := os.fork()) == 0:
        work()
        sys.stdout.flush()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_eight_threads_make_their_first_call_at_once(backend):
    run_script(
        """
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier
        start = Barrier(8)
        def multiply(value):
            x = np.full((200, 200), value, np.float16)
            start.wait()
            return all((tcgemm.gemm(x, x) == 200 * value**2).all() for _ in range(10))
        assert all(ThreadPoolExecutor(8).map(multiply, range(8)))
        """,
        TCGEMM_BACKEND=backend,
    )


def test_other_threads_run_meanwhile(backend):
    x = np.ones((512, 512), np.float16)
    ticks, stop = [], threading.Event()

    def tick():
        while not stop.is_set():
            ticks.append(None)
            time.sleep(0)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # so the ticker runs only if the product lets go of the GIL
    ticker = threading.Thread(target=tick)
    try:
        ticker.start()
        before = len(ticks)
        for _ in range(20):
            tcgemm.gemm(x, x, threads=1)
        assert len(ticks) > before
    finally:
        stop.set()
        ticker.join()
        sys.setswitchinterval(interval)


def test_a_small_stack_is_enough(backend):
    run_script(
        """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        threading.stack_size(256 << 10)
        x = np.ones((600, 600), np.int8)
        multiply = lambda: tcgemm.gemm(x[:, :40], x[:40], memory_limit=1 << 20)
        assert (ThreadPoolExecutor(1).submit(multiply).result() == 40).all()
        """,
        TCGEMM_BACKEND=backend,
    )


def test_the_thread_pool_survives_a_fork():
    run_script(
        IN_CHILD
        + """
def multiply():
    assert (tcgemm.gemm(x, x, backend="cpu", threads=4) == 256).all()
multiply()
in_child(multiply)
"""
    )


@pytest.mark.gpu
def test_a_child_forked_after_import_uses_the_gpu():
    work = "tcgemm.gemm(x[:4, :4], x[:4, :4])\n"
    work += "in_child(lambda: print(tcgemm.gemm(x, x, backend='gpu')[0, 0]))"
    assert run_script(IN_CHILD + work).stdout == "256.0\n"


@pytest.mark.gpu
def test_a_child_forked_after_a_product_warns_once_and_uses_the_cpu():
    process = run_script(
        IN_CHILD
        + """
arrays = [tcgemm.to_device(x)]
tcgemm.gemm(x, x)
def multiply():
    warnings.simplefilter("always")
    arrays.clear()
    print(tcgemm.gemm(x, x)[0, 0], tcgemm.gemm(x, x)[0, 0], tcgemm.explain(x, x).backend)
in_child(multiply)
print(tcgemm.gemm(arrays[0], x).numpy()[0, 0])
"""
    )
    assert process.stdout == "256.0 256.0 cpu\n256.0\n"
    assert process.stderr.count("'spawn'") == 1


def test_exit_with_live_arrays_and_queued_work():
    process = run_script("""
        x = tcgemm.to_device(np.ones((512, 512), np.float16))
        results = [x @ x for _ in range(5)]
        capsule = x.__dlpack__()
    """)
    assert process.stderr == ""


def test_exit_while_a_daemon_thread_multiplies():
    run_script("""
        import threading, time
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        keeps_python_exiting = SlowToGo()
        a = np.broadcast_to(np.float32(1), (1024, 10**9))
        keywords = {"a": a, "b": a.T, "threads": 2, "backend": "cpu"}
        threading.Thread(target=tcgemm.gemm, kwargs=keywords, daemon=True).start()
        time.sleep(0.1)
    """)


def test_calls_leak_no_references(backend):
    a, out = np.ones((4, 4), np.float16), np.empty((4, 4), np.float32)
    on_device = tcgemm.to_device(a)
    watched = a, out, on_device, tcgemm.DeviceArray

    def work():
        tcgemm.gemm(a, on_device, a, out=out)
        tcgemm.matmul(on_device, a)
        tcgemm.explain(a, a)
        with pytest.raises(ValueError, match="broadcast"):
            tcgemm.gemm(a, on_device, [1, 2], out=out)

    work()
    before = list(map(sys.getrefcount, watched))
    for _ in range(50):
        work()
    assert list(map(sys.getrefcount, watched)) == before

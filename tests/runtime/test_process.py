"""Threads, fork and exit."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import thread_controls
from support.cases import on_gpu
from support.processes import run_script
from support.reference import assert_same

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


def new_streams(count):
    if thread_controls.IS_PRESENT:
        return [thread_controls.new_stream() for _ in range(count)]
    return [pytest.importorskip("cupy").cuda.Stream(non_blocking=True) for _ in range(count)]


@pytest.mark.parametrize(
    "backends", [["cpu"], on_gpu(["cpu", "auto", "gpu", "simt"])], ids=["cpu", "all"]
)
def test_sixteen_threads_mix_shapes_streams_and_back_ends(backends):
    owned = new_streams(3) if "gpu" in backends else []
    streams = [None, *(getattr(stream, "ptr", stream) for stream in owned)]
    weight = np.random.default_rng(0).integers(-3, 4, (150, 200)).astype(np.float16)
    shared = tcgemm.to_device(weight)
    start = threading.Barrier(16)

    def multiply(seed):
        random = np.random.default_rng(seed)

        def pick(*choices):
            return choices[random.integers(len(choices))]

        start.wait()
        for _ in range(25):
            m, n, k = pick(1, 17, 130), pick(1, 64, 150), pick(3, 40, 200)
            x = random.integers(-3, 4, (m, k)).astype(np.float16)
            expected = x.astype(np.float32) @ weight[:n, :k].T  # exact, even in float16
            x = pick(x, tcgemm.to_device(x, stream=pick(*streams)))
            w = pick(weight, shared)[:n, :k]
            with tcgemm.options(backend=pick(*backends), stream=pick(*streams), threads=pick(1, 3)):
                if pick(True, False):
                    result = tcgemm.gemm(x, w.T, memory_limit=pick(None, 100 << 10))
                else:
                    result = tcgemm.linear(x, w, out_dtype=np.float32)
            assert_same(result, expected)
            pick(tcgemm.synchronize, tcgemm.empty_cache, *[tcgemm.memory_info] * 18)()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(multiply, range(16)))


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
        import os, threading
        from concurrent.futures import ThreadPoolExecutor
        threading.stack_size(256 << 10)
        for dtype, result in [("i1", None), ("i8", None), ("i8", "c8")]:
            x = np.ones((300, 300), dtype)
            options = {"out_dtype": result, "memory_limit": 1 << 19}
            multiply = lambda: tcgemm.gemm(x[:, :40], x[:40], **options)
            assert (ThreadPoolExecutor(1).submit(multiply).result() == 40).all()
        dtype = "f2" if os.environ["TCGEMM_BACKEND"] == "wmma" else "f4"
        x, experts = np.ones((600, 64), dtype), np.ones((2, 300, 64), dtype)
        for w in experts, experts.astype("f2"), tcgemm.quantize(experts, "int4", group_size=32):
            options = {"gate": w, "offsets": [3, 600], "memory_limit": 1 << 20}
            multiply = lambda: tcgemm.linear(x, w, **options)
            result = ThreadPoolExecutor(1).submit(multiply).result()
            np.testing.assert_allclose(result, 64 * 64, rtol=0.01)
        """,
        TCGEMM_BACKEND=backend,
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


@pytest.mark.parametrize("where", ["cpu", on_gpu("gpu")])
@pytest.mark.skipif(
    "san.so" in os.getenv("LD_PRELOAD", ""), reason="a sanitizer's own locks do not survive this"
)
def test_fork_while_other_threads_multiply(where):
    """The first fork comes during their first use of tcgemm."""
    run_script(
        f"""
        import signal, threading
        warnings.simplefilter("ignore")
        x, arrays, stop = np.ones((200, 200), np.float16), [], threading.Event()
        def multiply(limit):
            while not stop.is_set():
                d = tcgemm.to_device(x, device={"cpu" if where == "cpu" else 0!r})
                with tcgemm.options(backend="{where}", memory_limit=limit, threads=3):
                    arrays[:] = d, tcgemm.linear(d, d[:9]), tcgemm.gemm(x[:, :9], x[:9])
                    assert (arrays[2] == 9).all()
                rounds.release()
        def in_child():
            signal.alarm(60)
            assert (tcgemm.gemm(x, x, threads=3) == 200).all()
            assert not arrays or (arrays[2] == 9).all()
            arrays.clear()
            tcgemm.empty_cache()
            sys.exit()
        rounds = threading.Semaphore(0)
        threading.excepthook = lambda failure: (print(failure, flush=True), os._exit(1))
        limits = None, 1 << 16
        threads = [threading.Thread(target=multiply, args=[limit], daemon=True) for limit in limits]
        for thread in threads:
            thread.start()
        for _ in range(12):
            if (child := os.fork()) == 0:
                in_child()
            assert os.waitpid(child, 0)[1] == 0
            rounds.acquire()
        stop.set()
        for thread in threads:
            thread.join()
        """
    )


def test_exit_with_live_arrays_and_queued_work():
    process = run_script("""
        x = tcgemm.to_device(np.ones((512, 512), np.float16))
        results = [x @ x for _ in range(5)]
        capsule = x.__dlpack__()
        class Foreign:
            __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__
        borrowed = tcgemm.to_device(Foreign)
        packed = tcgemm.linear(x, results[0][::-1])
        tcgemm.gemm(Foreign, x)
    """)
    assert process.stderr == ""


def test_exit_while_a_daemon_thread_multiplies():
    process = run_script("""
        import threading, time
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        keeps_python_exiting = SlowToGo()
        a = np.broadcast_to(np.float32(1), (1024, 10**9))
        keywords = {"a": a, "b": a.T, "threads": 2, "backend": "cpu"}
        thread = threading.Thread(target=tcgemm.gemm, kwargs=keywords, daemon=True)
        thread.start()
        thread.join(0.1)
        assert thread.is_alive()
    """)
    assert process.stderr == ""

"""Long products: their progress, and stopping them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import endless_operand, operands
from support.cases import on_gpu
from support.processes import run_script
from support.reference import assert_product

import tcgemm

everywhere = pytest.mark.parametrize("where", ["cpu", on_gpu("gpu")])

# Takes hours, in little memory: each row is the one before it, moved on by one.
ENDLESS = """
        import signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job lacks it
        from numpy.lib.stride_tricks import sliding_window_view
        a = sliding_window_view(np.ones(10**7 + 2047, np.float16), 10**7)
        def endless(**keywords):
            tcgemm.gemm(a, a.T, memory_limit=1 << 20, threads=2, **keywords)
        def interrupt_after(seconds):
            threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()
"""


def report_until(enough, where):
    a = endless_operand()
    reports = []

    def report(done, total):
        reports.append((done, total))
        if enough(reports):
            raise LookupError

    with pytest.raises(LookupError):
        tcgemm.gemm(a, a.T, backend=where, memory_limit=1 << 20, progress=report)
    return reports


@everywhere
def test_progress_counts_multiply_adds_and_its_error_stops_the_product(where):
    reports = report_until(lambda reports: len(set(reports)) == 3, where)
    assert reports == sorted(reports)
    assert all(0 <= done < total == 10**13 for done, total in reports)
    a, b = operands(200, 200, 30)
    assert_product(tcgemm.gemm(a, b, backend=where), a, b)


@everywhere
def test_progress_is_reported_in_any_thread_and_may_multiply(where):
    a, b = operands(300, 300, 9)

    def multiplies(reports):
        assert_product(tcgemm.gemm(a, b, backend=where), a, b)
        assert_product(tcgemm.gemm(tcgemm.to_device(a), b, backend=where), a, b)
        tcgemm.empty_cache()
        return len(reports) == 2

    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(report_until, multiplies, where).result()) == 2


@everywhere
def test_the_last_report_says_that_all_is_done(where, place):
    a, b = operands(3, 4, 5)
    reports = []
    with tcgemm.options(backend=where, progress=lambda *report: reports.append(report)):
        np.asarray(tcgemm.matmul(place(a), place(b)))
        tcgemm.gemm(a, b, progress=None)
        tcgemm.gemm(a[:0], b)
    assert [report for report in reports if report[0] == report[1]] == [(60, 60), (1, 1)]


def test_a_bar_can_be_asked_for(capsys):
    tcgemm.gemm([1], [1], progress=False)
    tcgemm.gemm([1], [1])
    assert capsys.readouterr().err == ""
    tcgemm.matmul([1], [1], progress=True)
    assert "tcgemm.matmul: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setting", "progress", "is_shown"),
    [
        ("sys.stderr.isatty = lambda: True", None, True),
        ("sys.modules['ipykernel'] = sys", None, True),
        ("sys.stderr.isatty = lambda: True", False, False),
        ("pass", None, False),
    ],
)
def test_a_long_product_shows_a_bar_to_someone_who_watches(setting, progress, is_shown):
    process = run_script(
        ENDLESS
        + f"""
        {setting}
        if {is_shown}:
            def write_and_interrupt(text, write=sys.stderr.write):
                sys.stderr.write = write
                interrupt_after(0.2)
                return write(text)
            sys.stderr.write = write_and_interrupt
        else:
            interrupt_after(2.6)
        try:
            endless(backend="cpu", progress={progress})
        except KeyboardInterrupt:
            print("tqdm" in sys.modules)
        """
    )
    assert (process.stdout, "tcgemm.gemm" in process.stderr) == (f"{is_shown}\n", is_shown)


@everywhere
def test_a_search_reports_its_progress_until_ctrl_c_stops_it(where):
    run_script(
        ENDLESS
        + """
        points = sliding_window_view(np.random.default_rng(0).random(10**7 + 63, "f4"), 64)
        queries, reports = points[:10**6], []
        def report(done, total):
            assert 0 <= done < total == 64 * 10**13
            if done > 0 and not reports:
                reports.append(done)
                interrupt_after(0.1)
        try:
            tcgemm.nearest(queries, points, progress=report, memory_limit=1 << 20, threads=2)
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            assert tcgemm.nearest(points[5], points[:99])[1] == 5
        """,
        TCGEMM_BACKEND=where,
    )


@everywhere
def test_ctrl_c_stops_a_product_and_nothing_is_written_afterwards(where):
    run_script(
        ENDLESS
        + """
        out = np.zeros((2048, 2048), np.float32)
        interrupt_after(0.5)
        try:
            endless(out=out)
            sys.exit("not interrupted")
        except KeyboardInterrupt:
            out[...] = -1
        time.sleep(0.1)
        tcgemm.synchronize()
        assert (out == -1).all()
        assert (tcgemm.gemm(out[:99, :99], out[:99, :99]) == 99).all()
        """,
        TCGEMM_BACKEND=where,
    )


@everywhere
def test_an_interrupted_product_leaves_an_operand_that_out_overlaps(where):
    def stop(done, total):
        if 0 < done < total:
            raise InterruptedError

    memory = np.ones(10**7 + 999, np.float32)
    a = np.lib.stride_tricks.sliding_window_view(memory, 10**7)
    out = memory[: 10**6].reshape(1000, 1000)
    with pytest.raises(InterruptedError):
        tcgemm.gemm(a, a.T, out=out, backend=where, memory_limit=1 << 20, progress=stop)
    assert (memory == 1).all()


@everywhere
@pytest.mark.parametrize("product", ["gemm", "linear"])
def test_an_interrupted_product_leaves_the_c_that_it_updates(where, product):
    def stop(done, total):
        if done > 10**8:
            raise InterruptedError

    a = np.lib.stride_tricks.sliding_window_view(np.ones(505_000, np.float16), 5000)
    c = np.zeros((len(a), 64), np.float32)
    keywords = {"out": c, "backend": where, "memory_limit": 1 << 20, "progress": stop}
    with pytest.raises(InterruptedError):
        update(product, a, a[:64], c, **keywords)
    assert not c.any()


def update(product, a, b, c, **keywords):
    if product == "gemm":
        return tcgemm.gemm(a, b.T, c, **keywords)
    return tcgemm.linear(a, b, residual=c, **keywords)


@everywhere
@pytest.mark.parametrize("product", ["gemm", "linear"])
@pytest.mark.parametrize("kind", ["mapped", "device"])
def test_an_accumulator_that_is_not_copied_is_finished_before_the_interruption(
    where, product, kind, tmp_path
):
    def stop(done, total):
        reports.append(done < total)
        raise InterruptedError

    c = np.lib.format.open_memmap(tmp_path / "c.npy", "w+", np.float32, (256, 128))
    c = tcgemm.to_device(c) if kind == "device" else c
    if kind == "device" and c.device == "cpu":
        pytest.skip("needs a GPU")
    keywords = {"out": c, "backend": where, "memory_limit": 1 << 18, "threads": 1}
    for k in (1 << shift for shift in range(10, 25)):  # until it lasts long enough to be stopped
        reports, c[...] = [], 1
        a = np.lib.stride_tricks.sliding_window_view(np.ones(k + 255, np.float16), k)
        assert (
            kind == "device"
            or tcgemm.explain(a, a[:128].T, c, **keywords).workspace <= (where == "gpu") << 18
        )
        with pytest.raises(InterruptedError):
            update(product, a, a[:128], c, progress=stop, **keywords)
        assert (np.asarray(c) == k + 1).all()
        if reports == [True]:
            return
    pytest.fail("it was never interrupted")


@everywhere
def test_exit_while_a_daemon_thread_reports_progress(where):
    run_script(
        ENDLESS
        + """
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        keeps_python_exiting = SlowToGo()
        reported = threading.Event()
        keywords = {"progress": lambda done, total: reported.set()}
        threading.Thread(target=endless, kwargs=keywords, daemon=True).start()
        reported.wait()
        """,
        TCGEMM_BACKEND=where,
    )


@everywhere
def test_idle_threads_sleep(where):
    run_script(
        """
        import time
        def threads():
            return set(os.listdir("/proc/self/task"))
        def is_asleep(thread):
            with open(f"/proc/self/task/{thread}/stat") as fields:
                return fields.read().rpartition(")")[2].split()[0] == "S"
        x = np.ones((1000, 200), np.float16)
        tcgemm.gemm(x, x[0], threads=1)
        others = threads()
        tcgemm.gemm(x, x[:99].T, threads=4)
        assert threads() - others
        deadline = time.monotonic() + 30
        while not all(map(is_asleep, threads() - others)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        """,
        TCGEMM_BACKEND=where,
    )

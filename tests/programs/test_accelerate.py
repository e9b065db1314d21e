"""NumPy's own `@` under `accelerate`: the same results, errors and warnings, and a report."""

import ctypes
import gc
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.arrays import operands, sample
from support.cases import on_gpu
from support.processes import run_script, run_with_test_modules

import tcgemm

everywhere = pytest.mark.parametrize("where", ["cpu", on_gpu("gpu")])
TYPE_CODES = "?bBhHiIlLqQefdFD"


def places(acceleration):
    return {kind.where for kind in acceleration.products}


def calls(acceleration):
    return sum(kind.calls for kind in acceleration.products)


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    assert (actual.dtype.char, actual.strides) == (expected.dtype.char, expected.strides)
    if expected.dtype.kind in "fc":
        tolerance = 30 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def in_place(a, b):
    a = a.copy()
    a @= b[:, :9]
    return a


FORMS = {
    "matrices": lambda a, b: a @ b,
    "vectors": lambda a, b: a[0] @ b[:, 0],
    "a vector first": lambda a, b: a[0] @ b,
    "a vector last": lambda a, b: a @ b[:, 0],
    "reversed and strided": lambda a, b: a[::-2, ::-1] @ b[:, ::3],
    "a batch that does not merge": lambda a, b: a.reshape(2, 3, 2, 9).swapaxes(0, 1) @ b,
    "a batch in Fortran order": lambda a, b: np.asfortranarray(a.reshape(2, 3, 2, 9)) @ b,
    "broadcast": lambda a, b: np.broadcast_to(a[0], (4, 9)) @ b,
    "swapped bytes": lambda a, b: a.astype(a.dtype.newbyteorder()) @ b,
    "in Fortran order": lambda a, b: np.matmul(a, b, order="F"),
    "into an operand": lambda a, b: np.matmul(x := a.copy(), b[:, :9], out=x),
    "in place": in_place,
    "with axes": lambda a, b: np.matmul(a.T, b, axes=[(1, 0), (0, 1), (1, 0)]),
    "no terms": lambda a, b: a[:, :0] @ b[:0],
    "a subclass": lambda a, b: a.view(np.recarray) @ b,
}


@everywhere
@pytest.mark.parametrize("code", TYPE_CODES)
def test_results_keep_numpys_types_and_layouts(code, where):
    a, b = (x.astype(code) for x in operands(12, 10, 9, code))
    for form in FORMS.values():
        expected = form(a, b)
        with tcgemm.accelerate(backend=where) as acceleration:
            actual = form(a, b)
        assert_alike(actual, expected)
        assert places(acceleration) - {"NumPy"} == places(acceleration) != set()


@everywhere
def test_a_product_with_its_own_transpose_is_symmetric(where):
    x = sample((300, 200), np.float32)
    with tcgemm.accelerate(backend=where):
        np.testing.assert_array_equal(product := x @ x.T, product.T)


def test_types_that_a_back_end_lacks_stay_with_numpy():
    with tcgemm.accelerate(backend="emulated") as acceleration:
        for dtype in np.float16, np.float64, np.longdouble, object:
            assert (np.ones((2, 3), dtype) @ np.ones((3, 2), dtype) == 3).all()
    taken = {(kind.dtype, kind.where) for kind in acceleration.products}
    assert taken == {("float16", "emulated"), ("float64", "NumPy")}
    assert acceleration.failure is None


def test_a_broadcast_out_stays_with_numpy():
    out = np.lib.stride_tricks.as_strided(np.zeros(2, np.int32), (3, 2), (0, 4))
    with tcgemm.accelerate(backend="cpu") as acceleration:
        np.matmul(np.ones((3, 4), np.int32), np.ones((4, 2), np.int32), out=out)
    assert (out == 4).all()
    assert places(acceleration) == {"NumPy"}


@pytest.mark.parametrize(
    ("dtype", "size", "place"),
    [
        *((dtype, 4, "NumPy") for dtype in ("f2", "f4", "i1", "i8", "?")),
        *((dtype, 200, "cpu") for dtype in ("f2", "i1", "i4", "i8")),
        *((dtype, 600, "NumPy") for dtype in ("f4", "f8", "c8")),
    ],
)
def test_auto_takes_what_it_makes_faster(dtype, size, place):
    a = np.ones((size, size), dtype)
    with tcgemm.accelerate(device="cpu") as acceleration:
        a @ a
    assert places(acceleration) == {place}


def test_bools_whose_sums_end_at_once_stay_with_numpy():
    for value, place in (True, "NumPy"), (False, "cpu"):
        a = np.full((200, 2000), value)
        with tcgemm.accelerate(device="cpu", threads=1) as acceleration:
            assert (a @ a.T == value).all()
        assert places(acceleration) == {place}


def test_one_empty_row_of_bools_does_not_speak_for_all():
    a = np.ones((200, 2000), bool)
    a[0] = False
    with tcgemm.accelerate(device="cpu", threads=1) as acceleration:
        a @ a.T
    assert places(acceleration) == {"NumPy"}


@pytest.mark.gpu
@pytest.mark.large
def test_auto_sends_a_large_product_to_the_gpu():
    a, b = operands(4096, 4096, 4096, np.float32)
    with tcgemm.accelerate() as acceleration:
        d = a @ b
    assert places(acceleration) <= {"wgmma", "wmma", "simt"}
    tcgemm.testing.assert_gemm_close(d[:8], a[:8], b)


def test_reproducible_takes_even_the_smallest():
    a, b = operands(2, 2, 2, np.float32)
    with tcgemm.accelerate(reproducible=True) as acceleration:
        np.testing.assert_array_equal(a @ b, tcgemm.matmul(a, b, reproducible=True))
    assert "NumPy" not in places(acceleration)


def test_the_options_are_those_in_force_at_the_start():
    a = np.full((1, 1), 1 + 2.0**-20, np.float32)
    with tcgemm.options(precision="fp16"):
        rounding = tcgemm.accelerate(backend="cpu")
    with rounding:
        assert a @ a == 1
    with tcgemm.accelerate(backend="cpu"), tcgemm.options(precision="fp16"):
        assert a @ a > 1


def test_the_checkers_reference_is_never_accelerated():
    a, b = operands(40, 40, 40, np.float32)
    right = a @ b
    with tcgemm.accelerate(backend="cpu", precision="bf16"):
        tcgemm.testing.assert_gemm_close(right, a, b)
        with pytest.raises(AssertionError):
            tcgemm.testing.assert_gemm_close(a @ b, a, b)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": "cuda"}, ValueError, "backend is 'cuda'"),
        ({"precision": "int8"}, ValueError, "precision='int8'"),
        ({"backend": "gpu", "device": "cpu"}, ValueError, "needs a GPU"),
        ({"device": 63}, (ValueError, tcgemm.BackendUnavailable), "GPU"),
        ({"dtype": "f4"}, TypeError, "dtype"),
    ],
)
def test_bad_options_start_nothing(options, error, message):
    before = loops()
    with pytest.raises(error, match=message):
        tcgemm.accelerate(**options)
    assert loops() == before


def loops():
    """PyUFuncObject's `functions`, which follows its header and four ints."""
    table = ctypes.c_void_p.from_address(id(np.matmul) + object.__basicsize__ + 16).value
    return list((ctypes.c_void_p * np.matmul.ntypes).from_address(table))


def test_stopping_leaves_numpy_as_it_was():
    before, names = loops(), dict(vars(np))
    a = np.ones((2, 2))
    acceleration = tcgemm.accelerate(backend="cpu")
    assert sum(x != y for x, y in zip(before, loops(), strict=True)) == len(TYPE_CODES)
    assert all(vars(np)[name] is value for name, value in names.items())
    a @ a
    acceleration.stop()
    acceleration.stop()
    a @ a
    assert loops() == before
    assert calls(acceleration) == 1


@pytest.mark.parametrize("first_to_stop", ["inner", "outer"])
def test_nesting(first_to_stop):
    before, a = loops(), np.ones((2, 2), np.float16)
    outer = tcgemm.accelerate(backend="cpu")
    a @ a
    inner = tcgemm.accelerate(backend="emulated")
    a @ a
    first, second = (inner, outer) if first_to_stop == "inner" else (outer, inner)
    first.stop()
    a @ a
    second.stop()
    counts = [{kind.where: kind.calls for kind in each.products} for each in (outer, inner)]
    if first is inner:
        assert counts == [{"cpu": 2, "emulated": 1}, {"emulated": 1}]
    else:
        assert counts == [{"cpu": 1, "emulated": 1}, {"emulated": 2}]
    assert loops() == before


def test_the_report():
    with tcgemm.accelerate() as acceleration:
        assert "No product" in repr(acceleration)
        for rows in 4, 5, 7, 8:
            np.ones((rows, 3)) @ np.ones((3, 2))
        np.ones((5, 2, 2), np.int8) @ np.ones(2, np.int8)
    rows = {tuple(line.split()[:-1]) for line in repr(acceleration).splitlines()[1:]}
    assert rows == {
        ("float64", "1", "4-7", "x", "2", "x", "3", "NumPy", "3"),
        ("float64", "1", "8", "x", "2", "x", "3", "NumPy", "1"),
        ("int8", "5", "2", "x", "1", "x", "2", "NumPy", "1"),
    }
    assert all(0 < kind.seconds < 5 for kind in acceleration.products)
    assert acceleration._repr_html_().count("<tr>") == 4


def test_shapes_that_never_repeat_make_few_kinds():
    a = np.ones((1000, 1000), np.float32)
    with tcgemm.accelerate() as acceleration:
        for length in range(1, 1000):
            a[:length, :2] @ a[:2, : 1 + length * 7 % 60]
    assert 20 < len(acceleration.products) <= 60
    assert calls(acceleration) == 999
    assert "more kinds" in repr(acceleration).splitlines()[-1]


def warnings_of(a, b):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        a @ b
    return sorted(str(warning.message) for warning in caught)


@everywhere
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("case", ["finite", "overflow", "inf times 0", "inf", "nan"])
def test_warnings_stay(case, dtype, where):
    a, b = np.ones((2, 6, 4), dtype), np.ones((4, 5), dtype)
    big = np.finfo(dtype).max
    a[1, 5, 3], b[3, 4] = {
        "finite": (big / 2, 1),
        "overflow": (big, 4),
        "inf times 0": (np.inf, 0),
        "inf": (np.inf, 1),
        "nan": (np.nan, 1),
    }[case]
    wanted = {"overflow": ["overflow"], "inf times 0": ["invalid value"]}.get(case, [])
    if dtype == "f2":  # a BLAS also multiplies the padding of its tiles
        assert warnings_of(a, b) == [f"{name} encountered in matmul" for name in wanted]
    with tcgemm.accelerate(backend=where) as acceleration:
        given = {message.partition(" encountered")[0] for message in warnings_of(a, b)}
        with np.errstate(all="ignore"):
            assert warnings_of(a, b) == []
    # A complex infinity has a NaN beside it, as in NumPy.
    assert given - {"invalid value"} == set(wanted) - {"invalid value"}
    assert given == set(wanted) or (dtype[0] == "c" and given >= set(wanted) and "nan" not in case)
    assert "NumPy" not in places(acceleration)


@pytest.mark.parametrize(
    "state", [{"over": "raise"}, {"all": "raise"}, {"over": "call"}, {"under": "warn"}]
)
def test_numpys_loop_runs_while_errstate_asks_for_errors(state):
    def fail(kind, flags):
        raise FloatingPointError(kind)

    a = np.full((100, 100), 1e-6 if "under" in state else 1e3, np.float16)
    with (
        tcgemm.accelerate(backend="cpu") as acceleration,
        np.errstate(**state, call=fail),
        pytest.raises((FloatingPointError, RuntimeWarning), match="flow"),
    ):
        a @ a
    assert places(acceleration) == {"NumPy"}


def test_errors_of_shape_and_type_are_numpys():
    a = np.ones((300, 200), np.float16)
    with tcgemm.accelerate():
        with pytest.raises(ValueError, match="mismatch in its core dimension"):
            a @ a
        with pytest.raises(TypeError, match="Cannot cast"):
            np.matmul(a, a.T, out=np.empty((300, 300), int))


@everywhere
def test_threads_multiply_while_it_starts_and_stops(where):
    a, b = operands(70, 70, 70, np.int32)
    expected, done = a @ b, threading.Event()

    def multiply():
        count = 0
        while not done.is_set() or count < 20:
            np.testing.assert_array_equal(a @ b, expected)
            count += 1
        return count

    with tcgemm.accelerate(backend=where) as outer, ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(multiply) for _ in range(3)]
        for _ in range(30):
            with tcgemm.accelerate(threads=2, progress=lambda done, total: None):
                a @ b
        done.set()
        assert sum(future.result() for future in futures) + 30 == calls(outer)


def test_a_thread_with_a_small_stack_stays_with_numpy():
    run_script("""
        import threading
        threading.stack_size(64 << 10)
        a = np.ones((100, 100), np.int32)
        with tcgemm.accelerate(backend="cpu") as acceleration:
            thread = threading.Thread(target=lambda: a @ a)
            thread.start()
            thread.join()
        assert [kind.where for kind in acceleration.products] == ["NumPy"]
    """)


@everywhere
def test_ctrl_c_stops_a_product_and_the_rest_of_its_batch(where):
    run_script(f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job lacks it
        a = np.lib.stride_tricks.sliding_window_view(np.ones(10**7 + 511, np.float16), 10**7)
        # NumPy calls the loop once for each of these three, and each takes hours.
        left, right = np.broadcast_to(a, (3, 1, *a.shape)), np.stack([a[0, :, None]] * 2)
        right = np.lib.stride_tricks.as_strided(right, (3, 2, 10**7, 512), (2, 6, 2, 2))
        with tcgemm.accelerate(backend={where!r}, memory_limit=1 << 20, threads=2) as acceleration:
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                left @ right
                sys.exit("it was not interrupted")
            except KeyboardInterrupt:
                pass
            assert (a[:2, :9] @ a[:2, :9].T == 9).all()
        assert [kind.calls for kind in acceleration.products] == [1]
    """)


@everywhere
def test_a_forked_child_goes_on(where):
    run_script(f"""
        warnings.simplefilter("error", RuntimeWarning)
        a, small = np.ones((300, 300), np.float16), np.ones((3, 3))
        acceleration = tcgemm.accelerate(backend={where!r})
        a @ a
        if (child := os.fork()) == 0:
            with tcgemm.accelerate(backend="auto") as own:
                assert (a @ a == 300).all() and (small @ small == 3).all()
            (place,) = [kind.where for kind in own.products if kind.dtype == "float16"]
            assert place == "cpu" if {where!r} == "gpu" else place != "NumPy"
            assert (a @ a == 300).all() and (small @ small == 3).all()
            acceleration.stop()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.gpu
def test_a_product_that_does_not_fit_still_comes_out():
    a, b = operands(200, 200, 200, np.int32)
    expected = a @ b
    with tcgemm.accelerate(backend="gpu", memory_limit=1) as acceleration:
        np.testing.assert_array_equal(a @ b, expected)
    assert places(acceleration) == {"cpu"}
    assert "memory_limit" in acceleration.failure
    assert acceleration.failure in repr(acceleration)


@pytest.mark.thread_runtime
@pytest.mark.parametrize("name", ["allocate", "upload", "download", "launch_multiply"])
@pytest.mark.parametrize("fault", ["out_of_memory", "sticky"])
def test_a_product_comes_out_when_the_gpu_fails(name, fault):
    run_with_test_modules(f"""
        warnings.simplefilter("error")
        with tcgemm.accelerate(backend="gpu") as acceleration:
            with controls.failing({name!r}, count=controls.FOREVER, {fault}=True) as fault:
                for dtype in np.float16, np.float64:
                    assert (np.ones((70, 90), dtype) @ np.ones((90, 80), dtype) == 90).all()
        assert fault.struck and acceleration.failure
        places = {{(kind.dtype, kind.where) for kind in acceleration.products}}
        assert places == {{("float16", "cpu"), ("float64", "NumPy")}}, acceleration
    """)


def test_a_finalizer_multiplies_while_the_interpreter_exits():
    process = run_script("""
        class Late:
            def __del__(self, a=np.ones((2, 2), np.int32), write=os.write):
                write(1, b"%d" % (a @ a)[0, 0])

        tcgemm.accelerate(backend="cpu")
        os.late = Late()
    """)
    assert (process.stdout, process.stderr) == ("2", "")


def test_importing_changes_nothing():
    run_script("""
        np.ones((200, 200), np.float16) @ np.ones((200, 200), np.float16)
        assert tcgemm._core.take_tally() == ([], None)
    """)


def test_taking_products_leaks_nothing():
    def report(done, total):
        pass

    a, count = np.ones((2, 2), np.float16), 5000
    with tcgemm.accelerate(backend="cpu", progress=report) as acceleration:

        def held_after_products():
            for _ in range(count):
                a @ a
                assert acceleration.products
            gc.collect()
            watched = report, acceleration._options, None
            return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

        before = held_after_products()
        assert (abs(held_after_products() - before) < count / 20).all()


def test_what_the_manual_says_is_not_reached():
    a = np.ones((3, 3))
    with tcgemm.accelerate() as acceleration:
        np.dot(a, a), a.dot(a), np.linalg.multi_dot([a, a, a]), np.inner(a, a), np.cov(a)
        np.vecdot(a, a), np.einsum("ij,jk", a, a), np.tensordot(a, a, 1)
        assert calls(acceleration) == 0
        np.linalg.matrix_power(a, 2)
        assert calls(acceleration) == 1

"""Following other libraries' streams, with stand-ins. test_gpu_interop.py has the real ones."""

import threading
import time
import weakref

import numpy as np
import pytest
from support import stand_in_libraries as libraries
from support import thread_controls as controls
from support.processes import run_with_test_modules
from support.producers import Producer, Tensor

import tcgemm

pytestmark = pytest.mark.thread_runtime

SIZE = 8
STREAM_ORDERED = [libraries.like_torch, libraries.like_cupy]
ALL = [
    *STREAM_ORDERED,
    libraries.with_exchange_table,
    libraries.with_cuda_interface,
    libraries.with_both_protocols,
]


def full(value, shape=(SIZE, SIZE)):
    return np.full(shape, value, np.float32)


def let_other_streams_overtake():
    time.sleep(0.02)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


CALLS = {
    "a": lambda x, ones: tcgemm.gemm(x, ones),
    "b": lambda x, ones: tcgemm.matmul(ones, x),
    "c": lambda x, ones: tcgemm.gemm(ones, ones, x, alpha=0, beta=SIZE),
    "weight": lambda x, ones: tcgemm.linear(ones, x),
    "residual": lambda x, ones: tcgemm.linear(ones[:, :0], ones[:, :0], residual=x) @ ones,
    "bias": lambda x, ones: tcgemm.linear(ones[:, :0], ones[:, :0], tcgemm.to_device(x)[0]) @ ones,
    "copy": lambda x, ones: tcgemm.to_device(x).copy() @ ones,
    "astype": lambda x, ones: tcgemm.to_device(x, np.float16) @ ones,
    "export": lambda x, ones: tcgemm.gemm(Producer(tcgemm.to_device(x)), ones),
}


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("use", CALLS)
@pytest.mark.parametrize("library", ALL)
def test_an_input_is_read_between_its_librarys_writes(monkeypatch, library, use, is_wrapped):
    kind = library(monkeypatch)
    x, twos, zeros, ones = kind(full(1)), kind(full(2)), kind(full(0)), tcgemm.to_device(full(1))
    given = tcgemm.to_device(x) if is_wrapped else x
    with controls.stalled(kind.stream):
        x.assign(twos)
        result = CALLS[use](given, ones)
        if use != "export":  # whose consumer must order its own work
            x.assign(zeros)
        let_other_streams_overtake()
    assert (result.numpy() == 2 * SIZE).all()


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("second", ALL)
@pytest.mark.parametrize("slow", ["operand", "out"])
def test_with_two_libraries_the_other_comes_before_and_after(monkeypatch, second, slow, is_wrapped):
    first = STREAM_ORDERED[second is libraries.like_torch](monkeypatch)
    second = second(monkeypatch)
    a, twos, zeros = first(full(1)), first(full(2)), first(full(0))
    out, threes, seen = second(full(0)), second(full(3)), second(full(0))
    given = tcgemm.to_device(out) if is_wrapped else out
    with controls.stalled((first if slow == "operand" else second).stream):
        a.assign(twos)
        out.assign(threes)
        tcgemm.gemm(a, a, given, out=given)
        a.assign(zeros)
        seen.assign(out)
        let_other_streams_overtake()
    assert (seen.values() == 4 * SIZE + 3).all()


@pytest.mark.parametrize("library", STREAM_ORDERED)
def test_an_exported_array_follows_the_libraries_that_could_have_taken_it(monkeypatch, library):
    kind = library(monkeypatch)
    taken, twos = kind(full(1)), kind(full(2))
    with controls.stalled(kind.stream):
        taken.assign(twos)
        result = taken.memory @ taken.memory
        let_other_streams_overtake()
    assert (result.numpy() == 4 * SIZE).all()


@pytest.mark.parametrize("library", ALL)
def test_a_named_stream_waits_for_the_librarys_but_does_not_hold_it_up(monkeypatch, library):
    kind, named = library(monkeypatch), controls.new_stream()
    x, twos, other = kind(full(1)), kind(full(2)), kind(full(0))
    with controls.stalled(kind.stream):
        x.assign(twos)
        result = tcgemm.gemm(x, x, stream=named)
        let_other_streams_overtake()
    assert (result.numpy() == 4 * SIZE).all()
    alive = weakref.ref(x.memory)
    with controls.stalled(named):
        tcgemm.gemm(tcgemm.to_device(x), x, stream=named)
        del x
        assert (tcgemm.gemm(full(1), other, backend="gpu") == 0).all()
        assert alive() is not None
    wait_until(lambda: alive() is None)


@pytest.mark.parametrize("library", STREAM_ORDERED)
def test_a_library_waits_for_its_own_result_and_lends_the_workspace(monkeypatch, library):
    kind, named = library(monkeypatch), controls.new_stream()
    x, seen = kind(full(1)), kind(full(0))
    with controls.stalled(named):
        result = tcgemm.gemm(x, x, stream=named, precision="fp16")
        seen.assign(result)
        let_other_streams_overtake()
    assert (seen.values() == SIZE).all()
    assert kind.allocated == (
        (SIZE, SIZE),
        (tcgemm.explain(tcgemm.to_device(x), x, precision="fp16").workspace,),
    )


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("library", STREAM_ORDERED)
def test_in_its_own_stream_an_array_is_not_held(monkeypatch, library, is_named):
    kind = library(monkeypatch)
    x = kind(full(1))
    alive = weakref.ref(x.memory)
    with controls.stalled(kind.stream):
        tcgemm.gemm(x, x, stream=kind.stream if is_named else None)
        del x
        assert alive() is None


def test_any_other_array_is_let_go_with_no_later_call():
    x, stream = tcgemm.to_device(full(1)), controls.new_stream()
    alive = weakref.ref(x)
    with controls.stalled(stream):
        result = tcgemm.gemm(Producer(x), x.copy(), stream=stream)
        del x
        let_other_streams_overtake()
        assert alive() is not None
    wait_until(lambda: alive() is None)
    assert (result.numpy() == SIZE).all()


def test_a_loop_that_never_waits_does_not_pile_up_such_arrays():
    out, stream, made = tcgemm.empty((2, 2), np.float32), controls.new_stream(), []
    memory = tcgemm.empty((2, 40 << 20), np.float32)
    with controls.stalled(stream):
        threading.Timer(0.3, controls.resume_streams).start()
        for _ in range(6):
            temporary = memory[:, :2]  # which spans 160 MiB
            made.append(weakref.ref(temporary))
            tcgemm.gemm(Producer(temporary), out, out=out, stream=stream)
            assert sum(alive() is not None for alive in made) <= 2


def test_writing_through_a_wrapper_tells_the_library(monkeypatch):
    x = libraries.like_torch(monkeypatch)(full(1))
    wrapper = tcgemm.to_device(x)
    tcgemm.gemm(wrapper, x), tcgemm.explain(wrapper, x, out=x)
    assert x.version == 0
    wrapper[0] = 2
    wrapper @= full(1)
    tcgemm.gemm(full(1), full(1), out=x)
    assert x.version == 3


def test_a_tensor_that_is_not_on_its_librarys_current_gpu():
    run_with_test_modules("""
        import pytest
        from support import stand_in_libraries
        controls.describe_gpus(count=2)
        controls.select_device(1)
        x = stand_in_libraries.like_torch(pytest.MonkeyPatch())(np.ones((8, 8), "f4"), device=1)
        controls.select_device(-1)
        result = tcgemm.gemm(x, x)
        assert result.memory.device == 1 and (result.numpy() == 8).all()
        del x, result
        assert controls.devices_with_a_context() == [1]
    """)


def test_a_negative_stride_that_was_exported_as_unsigned():
    x = tcgemm.to_device(np.arange(16, dtype=np.float32).reshape(4, 4))
    backwards = Tensor(x[::-1], strides=((2**64 - 16) // 4, 1))
    assert (tcgemm.gemm(backwards, np.eye(4, dtype="f4")).numpy() == x.numpy()[::-1]).all()

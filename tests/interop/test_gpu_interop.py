"""Sharing memory and streams with PyTorch and CuPy."""

import gc
import weakref

import numpy as np
import pytest
from support.arrays import operands
from support.reference import assert_product

import tcgemm

pytestmark = pytest.mark.gpu

SIZE = 256


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def ones():
    """Kernels load, and memory is mapped, at first use. Both wait, which would hide a race."""
    x = tcgemm.to_device(np.ones((SIZE, SIZE), np.float16))
    (x @ x).numpy()
    return x


class ThroughInterface:
    """Offers an array through __cuda_array_interface__ alone."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


def busy_stream(torch):
    """A non-blocking stream whose next work starts some 250 ms from now."""
    torch.zeros(1, dtype=torch.float16, device="cuda").fill_(1)
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
    return stream


@pytest.mark.parametrize("wrap", [lambda x: x, ThroughInterface], ids=["dlpack", "interface"])
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_foreign_operands_and_out(name, wrap):
    module = pytest.importorskip(name)
    upload = (lambda x: module.tensor(x, device="cuda")) if name == "torch" else module.asarray
    a, b = operands(70, 90, 50)
    result = tcgemm.gemm(wrap(upload(a.T.copy()).T), wrap(upload(b)[:, 1:]))
    assert type(result) is (tcgemm.DeviceArray if wrap is ThroughInterface else type(upload(b)))
    assert_product(tcgemm.to_device(result), a, b[:, 1:])
    out = upload(np.zeros((70, 90), np.float32))
    tcgemm.gemm(a, b, out=wrap(out))
    assert_product(np.float32(out.tolist()), a, b)


def test_memory_is_shared_both_ways(torch, cupy):
    x = tcgemm.to_device(np.zeros((4, 6), np.float32))[:, 1::2]
    views = [
        torch.from_dlpack(x),
        torch.as_tensor(ThroughInterface(x), device="cuda"),
        cupy.from_dlpack(x),
        cupy.asarray(x),
    ]
    for row, view in enumerate(views):
        tcgemm.to_device(view)[row] = row + 1
    assert x.numpy()[:, 0].tolist() == [1, 2, 3, 4]
    assert all(view.tolist() == x.numpy().tolist() for view in views)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_types_that_only_dlpack_names(torch, name):
    x = torch.tensor([[1, 2], [3, 4]], device="cuda").to(getattr(torch, name))
    assert tcgemm.gemm(x, x).tolist() == [[7, 10], [15, 22]]
    assert torch.from_dlpack(tcgemm.to_device(x)).dtype == x.dtype


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_an_operand_still_being_filled_is_waited_for(torch, ones, protocol):
    x = torch.zeros(SIZE, SIZE, dtype=torch.float16, device="cuda")
    with torch.cuda.stream(stream := busy_stream(torch)):
        x.fill_(2)
        operand = x if protocol == "dlpack" else ThroughInterface(x, stream=stream.cuda_stream)
        result = tcgemm.matmul(ones, operand)
    assert (result.numpy() == 2 * SIZE).all()


def test_cupys_stream_is_waited_for(torch, cupy, ones):
    x = cupy.zeros((SIZE, SIZE), np.float16)
    x.fill(1)
    for wrap in (lambda x: x, ThroughInterface):
        x.fill(0)
        with cupy.cuda.Stream.from_external(StreamObject(busy_stream(torch))):
            x.fill(2)
            result = tcgemm.matmul(ones, wrap(x))
        assert (result.numpy() == 2 * SIZE).all()


class StreamObject:
    def __init__(self, stream):
        self.stream = stream

    def __cuda_stream__(self):
        return 0, self.stream.cuda_stream


@pytest.mark.parametrize("consumer", ["numpy", "product", "dlpack", "interface"])
def test_a_result_still_being_computed_is_waited_for(torch, cupy, ones, consumer):
    out = tcgemm.to_device(np.zeros((SIZE, SIZE), np.float16))
    stream = busy_stream(torch)
    tcgemm.matmul(ones, ones, out=out, stream=StreamObject(stream))
    assert not stream.query(), "a product on device arrays must not wait"
    other = torch.cuda.Stream()
    if consumer == "numpy":
        seen = out.numpy()
    elif consumer == "product":
        seen = tcgemm.gemm(out, ones, stream=other.cuda_stream).numpy() / SIZE
    elif consumer == "dlpack":
        with torch.cuda.stream(other):
            seen = torch.from_dlpack(out).cpu().numpy()
    else:
        seen = cupy.asarray(ThroughInterface(out)).get()
    assert (seen == SIZE).all()


def test_memory_is_not_reused_while_another_stream_reads_it(torch, ones):
    x = ones.copy()
    result = tcgemm.matmul(x, ones, stream=busy_stream(torch).cuda_stream)
    del x
    for _ in range(4):
        tcgemm.empty(ones.shape, ones.dtype)[...] = 0
    assert (result.numpy() == SIZE).all()


def test_exported_memory_is_not_reused_while_its_consumer_reads_it(torch, ones):
    x, seen = ones.copy(), torch.zeros(SIZE, SIZE, dtype=torch.float16, device="cuda")
    with torch.cuda.stream(stream := busy_stream(torch)):
        seen.copy_(torch.from_dlpack(x))
    del x
    for _ in range(4):
        tcgemm.empty(ones.shape, ones.dtype)[...] = 0
    stream.synchronize()
    assert (seen == 1).all()


def test_a_foreign_operand_lives_until_the_kernel_has_read_it(torch, ones):
    operand = ThroughInterface(torch.ones(SIZE, SIZE, dtype=torch.float16, device="cuda"))
    alive, out = weakref.ref(operand), ones.copy()
    tcgemm.matmul(operand, ones, out=out, stream=busy_stream(torch).cuda_stream)
    del operand
    assert alive() is not None
    tcgemm.synchronize()
    assert alive() is None
    assert (out.numpy() == SIZE).all()


def test_an_array_outlives_the_stream_that_made_it(cupy, ones):
    result = tcgemm.matmul(ones, ones, stream=cupy.cuda.Stream(non_blocking=True))
    gc.collect()
    assert (result.numpy() == SIZE).all()


@pytest.mark.parametrize("dtype", [np.float16, np.int8], ids=["in place", "with workspace"])
def test_a_product_can_be_captured_in_a_graph(torch, dtype):
    a, b = map(tcgemm.to_device, operands(96, 112, 128, dtype))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    out = tcgemm.gemm(a, b, stream=stream.cuda_stream)
    doomed = [a.copy()]
    with torch.cuda.graph(graph, stream=stream):
        tcgemm.gemm(a, b, out=out, stream=stream.cuda_stream)
        doomed.clear()
        with pytest.raises(ValueError, match="pass a device array as out="):
            tcgemm.gemm(a, b, stream=stream.cuda_stream)
    for value in (1, 2):
        a[...] = value
        tcgemm.synchronize()
        graph.replay()
        tcgemm.synchronize()
        assert_product(out, a, b)


def test_host_chunks_wait_for_a_device_operand_on_the_callers_stream(torch):
    a, b = np.ones((4096, SIZE), np.float16), torch.zeros(SIZE, SIZE, device="cuda").half()
    assert tcgemm.explain(a, b).tiles > 1
    assert not tcgemm.gemm(a, b).any()
    stream = busy_stream(torch)
    with torch.cuda.stream(stream):
        b.fill_(1)
        assert (tcgemm.gemm(a, b, stream=stream.cuda_stream) == SIZE).all()


def test_cupy_has_copied_a_result_by_the_time_its_upload_returns(torch, cupy):
    a = np.ones((2048, 2048), np.float16)
    for _ in range(3):
        result = tcgemm.gemm(a, a, backend="gpu")
        with cupy.cuda.Stream.from_external(StreamObject(busy_stream(torch))):
            uploaded = cupy.asarray(result)
            result[-64:] = 0
            assert (uploaded.get() == 2048).all()
        del result


def test_the_next_product_does_not_reach_an_upload_that_does_not_block(torch):
    a = np.ones((2048, 2048), np.float16)
    for _ in range(3):
        result = torch.from_numpy(tcgemm.gemm(a, a, backend="gpu"))
        assert not result.is_pinned()
        with torch.cuda.stream(busy_stream(torch)):
            uploaded = result.to("cuda", non_blocking=True)
            del result
            tcgemm.gemm(a, a, alpha=0.5, backend="gpu")
            assert (uploaded == 2048).all()


class InSideStream:
    """A library whose current stream is busy, and does not wait for the default one."""

    def __init__(self, name, torch):
        self.module, self.torch = pytest.importorskip(name), torch

    def ones(self, size=SIZE):
        if self.module is self.torch:
            return self.torch.ones(size, size, dtype=self.torch.float16, device="cuda")
        return self.module.ones((size, size), np.float16)

    def busy(self):
        stream = busy_stream(self.torch)
        if self.module is self.torch:
            return self.torch.cuda.stream(stream)
        return self.module.cuda.Stream.from_external(StreamObject(stream))


@pytest.fixture(params=["torch", "cupy"])
def library(request, torch):
    library = InSideStream(request.param, torch)
    x = library.ones()
    x *= 2
    assert (x + 0 == 2).all()  # which loads their kernels
    return library


def test_a_call_runs_in_its_librarys_current_stream(library, ones):
    a, out = library.ones(), library.ones()
    wrapped = tcgemm.to_device(a)
    tcgemm.gemm(ones, a).numpy(), tcgemm.linear(ones, ones, wrapped[0]).numpy()
    with library.busy():
        a *= 2
        seen = tcgemm.matmul(a, a, out=out) + 0
        results = tcgemm.gemm(ones, a), wrapped @ ones, tcgemm.linear(ones, ones, wrapped[0])
        a *= 0
        assert (seen == 4 * SIZE).all()
    for result, value in zip(results, (2 * SIZE, 2 * SIZE, SIZE + 2), strict=True):
        assert (result.numpy() == value).all()


def test_an_exported_array_follows_its_consumers_stream(library, ones):
    x = ones.copy()
    taken = library.module.from_dlpack(x)
    with library.busy():
        taken *= 2
        result = x @ ones
        taken *= 0
    assert (result.numpy() == 2 * SIZE).all()


@pytest.mark.parametrize("slow", ["torch", "cupy"])
def test_two_libraries_each_in_a_stream_of_its_own(torch, cupy, ones, slow):
    libraries = {name: InSideStream(name, torch) for name in ("torch", "cupy")}
    a, out = (each.ones() for each in libraries.values())
    a *= 1
    out *= 1
    tcgemm.gemm(a, a, out + 0, out=out + 0)
    idle = (
        cupy.cuda.Stream(non_blocking=True)
        if slow == "torch"
        else torch.cuda.stream(torch.cuda.Stream())
    )
    with libraries[slow].busy(), idle:
        a *= 2
        out *= 3
        tcgemm.gemm(a, a, out, out=out)
        a *= 0
        assert (out + 0 == 4 * SIZE + 3).all()


def test_a_plain_call_is_captured_with_pytorchs_own_work(torch):
    a, out = (torch.ones(SIZE, SIZE, dtype=torch.float16, device="cuda") for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    tcgemm.matmul(a, a, out=out)
    with torch.cuda.graph(graph):
        tcgemm.matmul(a * 2, a, out=out)
    a.fill_(2)
    graph.replay()
    assert (out == 8 * SIZE).all()


@pytest.mark.parametrize("in_side_stream", [False, True])
def test_a_loop_that_never_waits_keeps_no_temporaries(torch, in_side_stream):
    size = 2048
    x = torch.ones(size, size, dtype=torch.float16, device="cuda")
    tcgemm.matmul(x + 0, x)
    tcgemm.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, cached = torch.cuda.memory_allocated(), tcgemm.memory_info().cached
    with torch.cuda.stream(torch.cuda.Stream() if in_side_stream else None):
        torch.cuda._sleep(500_000_000)
        for _ in range(100):
            tcgemm.matmul(x + 0, x)
    assert torch.cuda.max_memory_allocated() - before <= 2 * x.nbytes
    assert torch.cuda.memory_allocated() == before
    assert tcgemm.memory_info().cached - cached <= 8 * x.nbytes


def test_a_reversed_cupy_view(cupy):
    a, b = operands(70, 90, 50)
    result = tcgemm.gemm(cupy.asarray(a)[::-1], cupy.asarray(b)[:, ::-2])
    assert_product(result.get(), a[::-1], b[:, ::-2])

"""tcgemm.dask.matmul, in this process and on clusters of worker processes."""

import os
import signal

import numpy as np
import pytest
from support.arrays import operands, sample
from support.reference import assert_product, assert_same

import tcgemm

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

from tcgemm.dask import matmul  # noqa: E402  (it needs Dask)


def compute(x):
    result = x.compute(scheduler="sync")
    assert (result.shape, result.dtype) == (x.shape, x.dtype)
    return result


def in_blocks(a, b, depth):
    return da.from_array(a, (5, depth)), da.from_array(b, (depth, 4))


@pytest.fixture
def calls(monkeypatch):
    """The keywords of each product that a task starts with."""
    seen, real = [], tcgemm._core.matmul

    def spy(a, b, **keywords):
        if a.size > 1:
            seen.append(keywords)
        return real(a, b, **keywords)

    monkeypatch.setattr(tcgemm._core, "matmul", spy)
    monkeypatch.delenv("TCGEMM_NUM_THREADS", raising=False)
    return seen


@pytest.mark.parametrize("chunks", [(3, 4), (-1, 2), (None, 3), (2, None), (None, None)], ids=str)
@pytest.mark.parametrize(
    "shapes",
    [
        ((7, 19), (19, 5)),
        ((19,), (19, 5)),
        ((7, 19), (19,)),
        ((19,), (19,)),
        ((9,), (4, 9, 5)),
        ((4, 7, 9), (9,)),
        ((4, 1, 2, 9), (5, 9, 3)),
        ((5, 1, 1), (5, 1, 6)),
        ((7, 0), (0, 5)),
        ((0, 9), (9, 5)),
        ((0, 2, 9), (1, 9, 5)),
    ],
    ids=str,
)
def test_shapes_are_numpys(shapes, chunks):
    a, b = (sample(shape, np.int32, seed) for seed, shape in enumerate(shapes))
    lazy = (x if c is None else da.from_array(x, c) for x, c in zip((a, b), chunks, strict=True))
    assert_same(compute(matmul(*lazy)), a @ b)


@pytest.mark.parametrize("depth", [40, 10, 2])
@pytest.mark.parametrize(
    ("a_type", "b_type", "dtype"),
    [
        ("bool", "bool", None),
        ("bool", "bool", "int32"),
        ("int8", "int8", None),
        ("int8", "int8", "int32"),
        ("int8", "uint8", None),
        ("uint64", "uint64", None),
        ("int64", "int64", "int16"),
        ("int64", "int64", "float64"),
        ("int8", "float16", None),
        ("float16", "float16", None),
        ("float16", "float16", "float64"),
        ("bfloat16", "bfloat16", None),
        ("float32", "float32", "float16"),
        (">f4", "float64", None),
    ],
)
def test_types_are_numpys(a_type, b_type, dtype, depth):
    a, b = sample((7, 40), a_type, 1), sample((40, 6), b_type, 2)
    expected = np.matmul(a, b, dtype=dtype)
    result = compute(matmul(*in_blocks(a, b, depth), dtype=dtype))
    assert result.dtype == expected.dtype
    if result.dtype.kind == "f":
        summed_in = np.promote_types(result.dtype, np.float32)
        assert_product(result, a.astype(result.dtype), b.astype(result.dtype), summed_in=summed_in)
    else:
        assert_same(result, expected)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128, np.longdouble, object])
def test_other_types(dtype):
    a, b = (x.astype(dtype) for x in operands(7, 6, 40, np.int8))
    if a.dtype.kind == "c":
        a, b = a + 1j * a[::-1], b - 1j * b[::-1]
    assert_same(compute(matmul(da.from_array(a, 3), b)), a @ b)


@pytest.mark.parametrize("depth", [1, 4, 16])
def test_float16_is_rounded_once(depth):
    # In float16, the first half of this sum overflows, and the last term is lost beside it.
    a = np.array([[60000] * 32 + [-60000] * 31 + [1]], np.float16)
    b = np.array([0] + [1] * 63, np.float16)
    assert_same(compute(matmul(da.from_array(a, depth), b)), np.ones(1, np.float16))


def test_unknown_rows_are_allowed():
    a, b = operands(9, 6, 8, np.int32)
    lazy = da.from_array(a, 4)
    result = matmul(lazy[lazy[:, 0] > 0], b).compute(scheduler="sync")
    assert_same(result, a[a[:, 0] > 0] @ b)


def test_mistakes_are_refused_before_any_task_runs():
    x = da.ones((4, 4), chunks=2)
    for error, message, a, b, keywords in [
        (ValueError, "K must be equal", x, x[:1], {}),
        (ValueError, "at least one axis", x, 2, {}),
        (ValueError, "must broadcast", da.ones((2, 4, 4)), da.ones((3, 4, 4)), {}),
        (ValueError, "compute_chunk_sizes", x, x[x[0] > 0], {}),
        (ValueError, "backend", x, x, {"backend": "tpu"}),
        (TypeError, "b is a masked array", x, np.ma.masked_all((4, 4)), {}),
        (TypeError, "cast", x, x, {"dtype": np.int32}),
        (TypeError, "accumulate", x, x, {"accumulate": "fp16"}),
        (TypeError, "stream", x, x, {"stream": 1}),
        (TypeError, "progress", x, x, {"progress": True}),
        (TypeError, "out", x, x, {"out": x}),
    ]:
        with pytest.raises(error, match=message):
            matmul(a, b, **keywords)


def test_options_are_those_of_the_call(calls):
    x = da.ones((2, 2))
    with tcgemm.options(precision="bf16", threads=3, reproducible=True, stream=7, progress=print):
        product = matmul(x, x, reproducible=None)
    assert product.name != matmul(x, x).name
    with tcgemm.options(memory_limit=1):
        compute(product)
    unset = dict.fromkeys(["reproducible", "stream", "memory_limit"])
    expected = {"precision": "bf16", "threads": 3, "progress": False, **unset}
    assert {name: calls[0][name] for name in expected} == expected


def test_tasks_share_the_cpus(calls, monkeypatch):
    monkeypatch.setattr("tcgemm.dask.CPU_COUNT", 8)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for blocks, threads in [(1, 8), (2, 4), (16, 1)]:
        compute(matmul(da.ones((blocks, 2), chunks=(1, 2)), np.ones(2)))
        assert calls[-1]["threads"] == threads
    monkeypatch.setenv("TCGEMM_NUM_THREADS", "3")
    compute(matmul(np.ones(2), np.ones(2)))
    assert calls[-1]["threads"] is None


@pytest.fixture(scope="module")
def client():
    settings = {
        "distributed.worker.multiprocessing-method": "spawn",  # a forked worker has no GPU
        # Dask would put these in this process's environment, where later tests would see them.
        "distributed.nanny.pre-spawn-environ": {},
    }
    with (
        dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health checks
            env={"OMP_NUM_THREADS": "1"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(("stored", "dtype"), [("int8", "int32"), ("bfloat16", None)])
def test_on_a_cluster(client, stored, dtype):
    a, b = operands(10, 8, 300, stored)
    product = matmul(*in_blocks(a, b, 60), dtype=dtype, backend="cpu")
    assert_product(client.compute(product).result(), a, b)


def test_defaults_reach_the_workers(client):
    x = np.full((2, 2), 1 + 2.0**-10, np.float32)
    with tcgemm.options(precision="bf16", backend="cpu"):
        product = matmul(x, x)
    assert_same(client.compute(product).result(), np.full((2, 2), 2, np.float32))


def test_a_worker_counts_its_neighbours(client):
    assert client.submit(tcgemm.dask._task_slots).result() == 2


def test_memory_does_not_grow_with_k(client):
    class Gauge(distributed.WorkerPlugin):
        def setup(self, worker):
            self.worker, worker.most_bytes = worker, 0

        def transition(self, *_, **__):
            self.worker.most_bytes = max(self.worker.most_bytes, self.worker.state.nbytes)

    def most_bytes_held(blocks):
        client.register_plugin(Gauge(), name="gauge")
        random = da.random.default_rng(blocks)
        a = random.random((128, 64 * blocks), chunks=64)
        b = random.random((64 * blocks, 128), chunks=64)
        client.compute(matmul(a, b, backend="cpu")).result()
        return sum(client.run(lambda dask_worker: dask_worker.most_bytes).values())

    shallow, deep = most_bytes_held(32), most_bytes_held(160)
    client.unregister_worker_plugin("gauge")
    assert 0 < deep < 2 * shallow


def test_a_worker_may_die_halfway(client, tmp_path):
    last_words = tmp_path / "killed"

    def load(block, block_id):
        if block_id == (0, 12) and not last_words.exists():
            last_words.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    a, b = operands(10, 8, 240, np.int8)
    lazy_a, lazy_b = in_blocks(a, b, 10)
    product = matmul(lazy_a.map_blocks(load, meta=a), lazy_b, dtype=np.int32, backend="cpu")
    assert_product(client.compute(product).result(timeout=120), a, b)
    assert last_words.exists()
    client.wait_for_workers(2, timeout=120)  # the nanny has replaced it


@pytest.mark.gpu
def test_workers_use_the_gpu(client):
    def bytes_for_the_gpu():
        memory = tcgemm.memory_info()
        return 0 if memory.device == "cpu" else memory.cached + memory.pinned

    before = sum(client.run(bytes_for_the_gpu).values())
    for stored, dtype in [("float16", None), ("int8", "int32")]:
        a, b = operands(300, 280, 1500, stored)
        lazy = da.from_array(a, (160, 256)), da.from_array(b, (256, 144))
        assert_product(client.compute(matmul(*lazy, dtype=dtype, backend="gpu")).result(), a, b)
    assert sum(client.run(bytes_for_the_gpu).values()) > before

"""GPUs unlike the one at hand, as the thread runtime describes them."""

import pytest
from support.processes import run_with_test_modules

pytestmark = pytest.mark.thread_runtime

H100 = {"architecture": 90, "multiprocessors": 132, "megahertz": 1980}
TURING = {"architecture": 75, "float64_slowdown": 32, "transfer_megabytes": 16_000}
T4 = {"name": "Tesla T4", "multiprocessors": 40, "megahertz": 1590, **TURING}
GTX = {"name": "NVIDIA GeForce GTX 1650", "multiprocessors": 14, "megahertz": 1665, **TURING}


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ("has_memory_pools=False", "no CUDA memory pools"),
        ("can_run_kernels=False", "no machine code"),
        ("is_exclusive=True", "exclusive compute mode"),
    ],
)
def test_info_says_why_a_gpu_cannot_be_used_and_auto_does_without(machine, cause):
    process = run_with_test_modules(f"""
        import pytest
        warnings.simplefilter("always")
        controls.describe_gpus({machine})
        controls.take_gpus({"exclusive" in machine})
        assert {cause!r} in tcgemm.info().gpu_problem
        x = np.ones((512, 512), np.float16)
        assert (tcgemm.gemm(x, x) == 512).all() and (tcgemm.linear(x, x) == 512).all()
        with pytest.raises(tcgemm.BackendUnavailable, match={cause!r}):
            tcgemm.gemm(x, x, backend="gpu")
        assert controls.devices_with_a_context() == []
    """)
    assert process.stderr.count("tcgemm is using the CPU") == process.stderr.count(cause) == 1


def test_an_exclusive_gpu_is_used_whenever_it_is_free():
    process = run_with_test_modules("""
        controls.describe_gpus(is_exclusive=True)
        assert tcgemm.info().gpu_problem is None
        assert controls.devices_with_a_context() == []
        controls.take_gpus(True)
        x = np.ones((512, 512), np.float16)
        assert (tcgemm.gemm(x, x, threads=1) == 512).all()
        assert "exclusive" in tcgemm.info().gpu_problem
        controls.take_gpus(False)
        assert tcgemm.info().gpu_problem is None
        assert (tcgemm.gemm(x, x, threads=1) == 512).all()
        assert controls.devices_with_a_context() == [0]
    """)
    assert process.stderr.count("tcgemm is using the CPU") == 1


def test_the_second_gpu_starts_no_context_on_the_first():
    run_with_test_modules("""
        from support.producers import Producer
        controls.describe_gpus(count=2)
        ones = np.ones((40, 40), np.float16)
        x = tcgemm.to_device(ones, device=1)
        assert (tcgemm.gemm(Producer(x), x, stream=controls.new_stream()).numpy() == 40).all()
        assert (tcgemm.gemm(ones, ones, device=1, backend="gpu") == 40).all()
        del x
        tcgemm.synchronize(), tcgemm.empty_cache(), tcgemm.info()
        assert controls.devices_with_a_context() == [1]
    """)


@pytest.mark.parametrize(
    ("gpu", "dtype", "shape", "threads", "expected"),
    [
        (H100, "float64", (8192, 8192, 8192), 256, "simt"),
        (T4, "float64", (8192, 8192, 8192), 256, "cpu"),
        (T4, "float64", (8192, 8192, 8192), 1, "simt"),
        (T4, "float16", (8192, 8192, 8192), 32, "wmma"),
        (GTX, "float16", (8192, 8192, 8192), 256, "cpu"),
        (GTX, "float16", (8192, 8192, 8192), 1, "simt"),
        (H100, "float32", (100_000, 32, 1024), 4, "simt"),
        (H100 | {"transfer_megabytes": 1000}, "float32", (100_000, 32, 1024), 4, "cpu"),
    ],
)
def test_auto_goes_by_the_cards_own_rates(gpu, dtype, shape, threads, expected):
    m, n, k = shape
    process = run_with_test_modules(f"""
        controls.describe_gpus(**{gpu})
        a, b = np.empty(({m}, {k}), "{dtype}"), np.empty(({k}, {n}), "{dtype}")
        plan = tcgemm.explain(a, b, threads={threads})
        print(plan.backend, plan.reason)
    """)
    assert process.stdout.split()[0] == expected
    assert ("faster than this GPU" in process.stdout) == (expected == "cpu")


@pytest.mark.parametrize("failing", ["allocate", "pin"])
def test_auto_moves_host_arrays_to_the_cpu_while_the_gpu_is_full(failing):
    process = run_with_test_modules(f"""
        import pytest
        warnings.simplefilter("always")
        controls.describe_gpus(**{H100})
        x = np.ones((300, 300), np.float16)
        c = np.ones(x.shape, np.float32)
        with tcgemm.options(threads=1), controls.failing("{failing}", 0, controls.FOREVER) as fault:
            assert (tcgemm.matmul(x, x) == 300).all() and (tcgemm.linear(x, x, x[0]) == 301).all()
            assert (tcgemm.gemm(x, x, c, out=c) == 301).all()
            for keywords in {{"backend": "gpu"}}, {{"reproducible": True}}:
                with pytest.raises(MemoryError):
                    tcgemm.gemm(x, x, **keywords)
        assert fault.struck
    """)
    assert process.stderr.count("tcgemm is using the CPU") == 1


def test_a_product_that_has_begun_to_update_c_is_not_run_again():
    run_with_test_modules(f"""
        import pytest
        controls.describe_gpus(**{H100})
        x = np.ones((1000, 100), np.float16)
        c, options = np.zeros((1000, 1000), np.float32), {{"threads": 1, "memory_limit": 1 << 20}}
        assert tcgemm.explain(x, x.T, c, out=c, **options).tiles > 12
        failure = controls.failing("launch_multiply", 12, out_of_memory=True)
        with failure, pytest.raises(MemoryError):
            tcgemm.gemm(x, x.T, c, out=c, **options)
        assert c.max() == 100
    """)


SLOW_AT_FLOAT64 = """
    controls.describe_gpus(float64_slowdown=4096)
    a, b = np.random.default_rng(0).standard_normal((2, 256, 256))
    x, y, out = map(tcgemm.to_device, (a, b, 0 * a))
    plan = tcgemm.explain(x, y, out=out)
    assert "residues" in plan.kernel
    from_residues = tcgemm.gemm(x, y).numpy()
    from_fallback = tcgemm.gemm(x, y, backend=plan.fallback).numpy()
    assert (from_residues != from_fallback).any()
"""


def test_residues_give_way_to_their_fallback_where_others_fill_the_gpu():
    run_with_test_modules(
        SLOW_AT_FLOAT64
        + """
    tcgemm.empty_cache()
    hog = tcgemm.empty(tcgemm.memory_info().free - 4096, np.int8)
    assert (tcgemm.gemm(x, y, out=out).numpy() == from_fallback).all()
"""
    )


def test_a_tuned_choice_of_residues_keeps_its_fallback():
    run_with_test_modules(
        SLOW_AT_FLOAT64
        + """
    def candidates(*arrays):
        return [each for each in tcgemm._core.survey("gemm", *arrays)[-1] if "residues" in each[0]]
    assert not candidates(x[:2], y)
    tuned = {"_candidate": candidates(x, y)[0]}
    assert (tcgemm.gemm(x, y, **tuned).numpy() == from_residues).all()
    assert (tcgemm.gemm(x, tcgemm.to_device(np.eye(256)), **tuned).numpy() == a).all()
"""
    )

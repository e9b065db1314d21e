import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import thread_controls
from support.arrays import operands
from support.processes import run_script
from support.reference import assert_same

import tcgemm


def is_rounded(**keywords):
    return tcgemm.gemm(np.float32([2049]), np.float32([1]), **keywords) == 2048


def test_defaults_nest_and_end_with_their_block():
    with tcgemm.options(precision="fp16"):
        with tcgemm.options(threads=1):
            assert is_rounded()
        with tcgemm.options(precision=None):
            assert not is_rounded()
        assert not is_rounded(precision=None)
        assert is_rounded()
    assert not is_rounded()


def test_defaults_belong_to_one_thread_or_task():
    async def rounds_after_a_pause(precision):
        with tcgemm.options(precision=precision):
            await asyncio.sleep(0)
            return is_rounded()

    async def both():
        return await asyncio.gather(rounds_after_a_pause("fp16"), rounds_after_a_pause(None))

    assert asyncio.run(both()) == [True, False]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with tcgemm.options(precision="fp16"):
            assert not pool.submit(is_rounded).result()


def test_bad_defaults_are_refused_at_once():
    with pytest.raises(ValueError, match="options: precision is 'half'"):
        tcgemm.options(precision="half")
    with pytest.raises(TypeError, match="'alpha'"):
        tcgemm.options(alpha=2)


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        ("memory_limit", 0, ValueError),
        ("memory_limit", "1GiB", TypeError),
        ("memory_limit", 1e9, TypeError),
        ("progress", "yes", TypeError),
    ],
)
def test_a_bad_value_is_named(option, value, error):
    with pytest.raises(error, match=f"gemm: {option} is {value!r}, but it must be"):
        tcgemm.gemm([1], [1], **{option: value})


def test_the_environment_sets_the_backend(monkeypatch):
    a, b = operands(100, 100, 100)
    monkeypatch.setenv("TCGEMM_BACKEND", "cpu")
    assert tcgemm.explain(a, b).reason == "the back end was named"
    monkeypatch.setenv("TCGEMM_BACKEND", "nonsense")
    assert tcgemm.explain(a, b, backend="cpu").backend == "cpu"
    with pytest.raises(ValueError, match="TCGEMM_BACKEND is 'nonsense'"):
        tcgemm.gemm(a, b)


def test_the_environment_sets_the_threads(monkeypatch):
    monkeypatch.delenv("TCGEMM_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert tcgemm.info().threads == len(os.sched_getaffinity(0))
    monkeypatch.setenv("OMP_NUM_THREADS", "3,2")
    assert tcgemm.info().threads == 3
    monkeypatch.setenv("TCGEMM_NUM_THREADS", "5")
    assert tcgemm.info().threads == 5
    monkeypatch.setenv("TCGEMM_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="TCGEMM_NUM_THREADS is 'many'"):
        tcgemm.gemm([1], [1])


def test_the_thread_count_changes_no_bit(backend):
    a, b = operands(301, 203, 555)
    for threads in (2, 7):
        assert_same(tcgemm.gemm(a, b, threads=threads), tcgemm.gemm(a, b, threads=1))


def test_without_a_gpu_auto_is_silent_and_the_rest_raise():
    process = run_script(
        """
        x = np.ones((128, 128), np.float16)
        assert (tcgemm.gemm(x, x) == 128).all()
        assert tcgemm.to_device(x).device == tcgemm.memory_info().device == "cpu"
        tcgemm.synchronize(), tcgemm.empty_cache()
        for backend in ("gpu", "wmma", "simt"):
            try:
                tcgemm.gemm(x, x, backend=backend)
            except tcgemm.BackendUnavailable as error:
                print(error)
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    assert process.stdout.count("gemm: no NVIDIA GPU was found") == 3
    assert process.stderr == ""


@pytest.mark.skipif(
    bool(tcgemm.info().cuda_version) or thread_controls.IS_PRESENT, reason="needs a CPU-only build"
)
@pytest.mark.parametrize(("visible", "warns"), [("0", True), ("", False), ("-1", False)])
def test_a_build_without_cuda_warns_of_a_gpu_unless_it_is_hidden(tmp_path, visible, warns):
    (tmp_path / "libcuda.so.1").symlink_to(tcgemm._core.__file__)  # any library will do
    process = run_script(
        "tcgemm.to_device([1.0])", LD_LIBRARY_PATH=str(tmp_path), CUDA_VISIBLE_DEVICES=visible
    )
    assert ("reinstall it with TCGEMM_CUDA=1" in process.stderr) == warns


def test_a_type_may_be_named_before_ml_dtypes_is_imported():
    run_script("""
        assert "ml_dtypes" not in sys.modules
        assert tcgemm.gemm([[2.0]], [[3.0]], out_dtype="bfloat16").dtype.name == "bfloat16"
    """)

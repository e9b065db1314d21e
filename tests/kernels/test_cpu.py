"""The cpu back end's methods, kernels and threads. test_kernels.py covers each kernel's tile."""

import itertools
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import ROOT
from support.arrays import in_layout, operands, sample
from support.cases import LAYOUTS
from support.processes import run_script
from support.reference import assert_product, assert_same

import tcgemm

KERNELS = [k for k in tcgemm.kernels() if k.backend == "cpu" and k.available]
needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


@pytest.fixture(autouse=True)
def on_the_cpu():
    with tcgemm.options(backend="cpu"):
        yield


def with_each_kernel(*dtypes):
    """Each type, with each kernel that sums it as gemm would."""
    sums = {"int8": "int32", "uint8": "int32", "float64": "float64"}
    pairs = [
        (k.name, dtype)
        for dtype in dtypes
        for k in KERNELS
        if k.sum_type == sums.get(dtype, "float32")
        and k.operand_types[0] in (dtype, "int8", "float32")
    ]
    return pytest.mark.parametrize(("kernel", "dtype"), pairs)


EVERY_TYPE = "float16", "bfloat16", "float32", "float64", "int8", "uint8"


@pytest.mark.parametrize("layout", LAYOUTS)
@with_each_kernel(*EVERY_TYPE)
def test_few_rows_or_columns(kernel, dtype, layout):
    """Small integers make every sum exact, so that one lost term would show."""
    random = np.random.default_rng(0)
    for k in (3, 63, 64, 71, 2048 + 37):
        a, b = (random.integers(0, 4, shape).astype(np.float64) for shape in ((75, k), (k, 83)))
        expected = a @ b
        a, b = in_layout(a.astype(dtype), layout[0]), in_layout(b.astype(dtype), layout[1])
        for few in (3, np.s_[:1], np.s_[:2], np.s_[:7], np.s_[:8], np.s_[:9]):
            assert (tcgemm.gemm(a[few], b, backend=kernel) == expected[few]).all()
            assert (tcgemm.gemm(a, b[:, few], backend=kernel) == expected[:, few]).all()


@pytest.mark.parametrize("order", "CF")
def test_an_infinity_in_a_thin_product_stays_in_its_column(order):
    a, b = np.ones((2, 67), np.float32), np.ones((67, 13), np.float32, order)
    b[66, 12] = np.inf
    assert_same(tcgemm.gemm(a, b), np.float32([[67] * 12 + [np.inf]] * 2))


@pytest.mark.parametrize(("m", "n"), [(3, 1500), (1500, 3)])
def test_a_thin_product_has_the_whole_epilogue(m, n):
    a, b = sample((2, m, 300), seed=1), sample((2, 300, n), seed=2)
    for c in (sample((2, m, n), "f4"), sample((n,), "f2"), sample((m, 1), "f8")):
        result = tcgemm.gemm(a, b, c, alpha=0.5, beta=-2, out_dtype=np.float16)
        assert_product(result, a, b, c, alpha=0.5, beta=-2)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_no_layout_or_byte_order_changes_a_bit(dtype):
    for m, n, k in [(4, 300, 2100), (301, 1, 99), (3, 5, 700), (40, 50, 60), (130, 300, 530)]:
        a, b = operands(m, n, k, dtype)
        expected = tcgemm.gemm(a, b)
        for change in [
            np.asfortranarray,
            lambda x: x.astype(x.dtype.newbyteorder()),
            lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
            lambda x: np.repeat(x, 2, axis=1)[:, ::2],
            lambda x: np.frombuffer(bytearray(b"_" + x.tobytes()), x.dtype, offset=1).reshape(
                x.shape
            ),
        ]:
            assert_same(tcgemm.gemm(change(a), b), expected)
            assert_same(tcgemm.gemm(a, change(b)), expected)
            out = change(np.zeros_like(expected))
            assert_same(tcgemm.gemm(a, b, out=out).astype(expected.dtype), expected)


@pytest.mark.parametrize("shape", [(1100, 1300, 530), (2, 5000, 700), (5000, 1, 700)])
@with_each_kernel("float16", "float64", "int8")
def test_the_thread_count_changes_no_bit(kernel, dtype, shape):
    a, b = operands(*shape, dtype)
    alone = tcgemm.gemm(a, b, alpha=2, backend=kernel, threads=1)
    assert_product(alone[-20:], a[-20:], b, alpha=2)
    for threads in (2, 7):
        assert_same(2 * tcgemm.gemm(a, b, backend=kernel, threads=threads), alone)


@pytest.mark.parametrize("a_value", [np.int8(-128), np.int8(127), np.uint8(255)])
@pytest.mark.parametrize("b_value", [np.int8(-128), np.int8(127), np.uint8(255)])
@with_each_kernel("int8")
def test_the_largest_bytes_do_not_saturate(kernel, dtype, a_value, b_value):
    k = 40001  # past where 255 * 255 wraps
    for m in (1, 13):
        a, b = np.full((m, k), a_value), np.full((k, 17), b_value)
        expected = np.full((m, 17), k * int(a_value) * int(b_value))
        for named in np.int32, np.int64:
            assert_same(tcgemm.gemm(a, b, out_dtype=named, backend=kernel), expected.astype(named))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("m", [1, 20])
def test_subnormals_are_kept(dtype, m):
    smallest = np.ones((100, 40), f"u{np.dtype(dtype).itemsize}").view(dtype)
    result = tcgemm.gemm(np.ones((m, 100), dtype), smallest)
    assert_same(result, np.full((m, 40), 100 * smallest.astype(np.float32)[0, 0]))


def test_float16_converts_as_numpy_does():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_same(tcgemm.to_device(every, np.float32, device="cpu"), every.astype(np.float32))
    finite = np.sort(every[np.isfinite(every)].astype(np.float32))
    ties = (finite[1:] + finite[:-1]) / 2
    near = np.concatenate(
        [ties, np.nextafter(ties, -1e9), np.nextafter(ties, 1e9), [65519.99, np.inf]]
    ).astype(np.float32)
    assert_same(tcgemm.to_device(near, np.float16, device="cpu"), near.astype(np.float16))
    with pytest.warns(RuntimeWarning, match="overflow"):
        tcgemm.to_device(np.float32([1] * 20 + [-65520] + [1] * 20), np.float16, device="cpu")


def test_the_best_instructions_are_chosen():
    features = tcgemm.info().cpu_features
    suffix = "avx512" if "avx512f" in features else "avx2" if "avx2" in features else "portable"
    for dtype in ("float16", "bfloat16", "float32"):
        assert tcgemm.explain(*operands(99, 99, 99, dtype)).kernel == f"cpu_f32_{suffix}"
    bytes_kernel = tcgemm.explain(*operands(99, 99, 99, np.int8)).kernel
    best = next((name for name in ("amx", "vnni") if name in "".join(features)), suffix)
    assert bytes_kernel.endswith(best)


@pytest.mark.parametrize(
    "kernel",
    [k for k in tcgemm.kernels() if k.backend == "cpu" and not k.available],
    ids=lambda kernel: kernel.name,
)
def test_a_kernel_that_this_cpu_lacks_is_refused(kernel):
    with pytest.raises(tcgemm.BackendUnavailable, match=f"lacks the instructions of {kernel.name}"):
        tcgemm.gemm(*operands(9, 9, 9, kernel.operand_types[0]), backend=kernel.name)


def test_scratch_memory_does_not_grow_with_the_operands():
    process = run_script("""
        def peak():  # getrusage's would start at that of the process that runs pytest
            with open("/proc/self/status") as fields:
                return int(fields.read().partition("VmHWM:")[2].split()[0])
        a = np.ones((96, 400000), np.float16)
        before = peak()
        for rows in (1, 96):
            tcgemm.gemm(a[:rows], a.T, backend="cpu", threads=2)
        print(peak() - before)
    """)
    assert int(process.stdout) < 16 << 10  # KiB; the operand in float32 would be 150,000


WITH_THREAD_LIST = """
        def threads():
            return set(map(int, os.listdir("/proc/self/task")))
        others = threads()
"""


def test_many_small_products_share_the_threads():
    run_script(
        WITH_THREAD_LIST
        + """
        a = np.ones((20000, 5, 5), np.float32)
        tcgemm.matmul(a[0], a[0], threads=3)
        assert threads() == others
        assert (tcgemm.matmul(a, a, backend="cpu", threads=3) == 5).all()
        assert len(threads() - others) == 2
    """
    )


@needs_two_cpus
def test_threads_follow_the_callers_affinity():
    run_script(
        WITH_THREAD_LIST
        + """
        a = np.ones((1000, 1000), np.float32)
        tcgemm.matmul(a, a, backend="cpu", threads=2)
        (worker,) = threads() - others
        one_cpu = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, one_cpu)
        assert tcgemm.info().threads == 1
        for _ in range(5):
            tcgemm.matmul(a, a, backend="cpu", threads=2)
        assert os.sched_getaffinity(worker) == one_cpu
    """,
        OMP_NUM_THREADS="",
        TCGEMM_NUM_THREADS="",
    )


def test_threads_work_in_a_forked_child():
    run_script(
        WITH_THREAD_LIST
        + """
        warnings.simplefilter("ignore", DeprecationWarning)
        a = np.ones((300, 300), np.float32)
        tcgemm.matmul(a, a, backend="cpu", threads=2)
        if (child := os.fork()) == 0:
            is_right = (tcgemm.matmul(a, a, backend="cpu", threads=2) == 300).all()
            os._exit(0 if is_right and len(threads()) == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    )


def test_the_portable_code_cross_compiles_to_neon():
    compiler = shutil.which("aarch64-linux-gnu-gcc") or pytest.skip("needs aarch64-linux-gnu-gcc")
    command = [compiler, "-std=c17", "-D_GNU_SOURCE", "-O3", "-Wall", "-Werror", "-Icsrc"]
    sources = [
        path
        for path in (ROOT / "csrc").rglob("*.c")
        if not path.is_relative_to(ROOT / "csrc/python")
        and not re.match(r"avx|cuda|pcie", path.stem)
    ]
    subprocess.run([*command, "-fsyntax-only", *sources], cwd=ROOT, check=True)
    assembly = subprocess.check_output(
        [*command, "-S", "-o-", "csrc/cpu/kernels/portable.c"], cwd=ROOT, text=True
    )
    assert re.search(r"fmul\s+v\d+\.4s", assembly)
    assert re.search(r"fmul\s+v\d+\.2d", assembly)


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_wide_integers_are_exact_on_both_sides_of_each_narrower_kernels_limit(dtype):
    limits = np.iinfo(dtype)
    edges = [1, 127, 128, 255, 256, -128, -129, 4097, 2**22 + 1, 2**24 + 1, limits.min, limits.max]
    edges = [edge for edge in edges if limits.min <= edge <= limits.max]
    for (m, k), (of_a, of_b) in itertools.product(
        ((2, 1025), (20, 65)), itertools.product(edges, edges)
    ):
        a, b = np.full((m, k), of_a, dtype), np.ones((k, 9), dtype)
        b[:, -1] = of_b
        assert_same(tcgemm.matmul(a, b), a @ b)
        assert_same(
            tcgemm.gemm(b.T, a.T, alpha=3, out_dtype="i8"),
            3 * (b.T.astype("i8") @ a.T.astype("i8")),
        )


def test_one_large_value_anywhere_is_seen():
    a, b = np.ones((3, 200, 300), ">i8")[:, ::-1, ::2], np.ones((150, 20), "i8")
    for position in ((0, 0, 0), (1, 77, 149), (2, 199, 149)):
        a[position] = 2**60 + 1
        assert_same(tcgemm.matmul(a, b, threads=3), a @ b)
        a[position] = 1
    top = np.full((30, 30), 2**64 - 1, np.uint64)
    assert (tcgemm.gemm(top, np.eye(30, dtype="u8"), out_dtype="f8") == 2.0**64).all()

"""info, kernels, explain, TCGEMM_DEBUG and the command line."""

import dataclasses
import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.arrays import operands
from support.layers import steps_of
from support.processes import run_python

import tcgemm


def test_info_says_why_there_is_no_gpu_or_names_it():
    info = tcgemm.info()
    assert info.version == tcgemm.__version__
    assert (info.gpu_problem or info.gpus[0].name) in repr(info)


def test_kernels_have_distinct_names_and_print_as_a_table():
    kernels = tcgemm.kernels()
    assert len({kernel.name for kernel in kernels}) == len(kernels)
    assert all(kernel.available for kernel in kernels if kernel.name.endswith("_portable"))
    assert (
        len(repr(kernels).splitlines()) == kernels._repr_html_().count("<tr>") == len(kernels) + 1
    )


def test_text_in_html_stays_text():
    info = dataclasses.replace(tcgemm.info(), gpu_problem="<script>")
    assert "&lt;script&gt;" in info._repr_html_()


def test_explain_runs_nothing(backend):
    a, b = operands(70, 80, 90)
    out = np.zeros((70, 80), np.float32)
    plan = tcgemm.explain(a, b, out=out)
    assert not out.any()
    assert plan.backend == backend
    assert plan.kernel in [kernel.name for kernel in tcgemm.kernels()]
    assert plan.kernel in repr(plan)
    assert bool(plan.copies) == bool(plan.workspace) == (backend != "cpu")


@pytest.mark.parametrize("weight_type", ["float16", "int8"])
def test_explain_gives_the_plan_that_each_product_follows(backend, weight_type):
    a, b = operands(70, 80, 90)
    weight = tcgemm.quantize(b.T) if weight_type == "int8" else b.T
    out = np.zeros((70, 80), np.float16)
    layer = {"activation": "gelu", "residual": a[:, :80], "out": out}
    for product, arguments, keywords in [
        (tcgemm.gemm, (a, b, b[0]), {"beta": 2, "out": out}),
        (tcgemm.matmul, (a, b, out), {}),
        (tcgemm.linear, (a, weight, b[0]), layer),
    ]:
        out[...] = 0
        plan = tcgemm.explain(product, *arguments, **keywords)
        assert not out.any()
        logged = steps_of(functools.partial(product, *arguments, **keywords))
        assert all(f"{name} {value}" in logged for name, value in plan._rows())


def test_explain_means_gemm_unless_a_product_comes_first():
    a, b = operands(7, 8, 9)
    plan = tcgemm.explain(tcgemm.gemm, a, b)
    assert tcgemm.explain(a, b) == tcgemm.explain(a, b=b) == tcgemm.explain(b=b, a=a) == plan
    assert tcgemm.explain(product=tcgemm.linear, x=a, weight=b.T).n == 8
    assert tcgemm.explain(np.poly1d([1.0] * 9), b).k == 9  # an array that can be called


@pytest.mark.parametrize("function", [tcgemm.explain, tcgemm.tune])
@pytest.mark.parametrize("other", [np.matmul, tcgemm.quantize, lambda a, b: a @ b, "linear"])
def test_a_function_that_is_no_product_is_refused(function, other):
    message = (
        f"{function.__name__}: product is .* tcgemm.gemm, tcgemm.matmul, .* or tcgemm.tensordot"
    )
    with pytest.raises(TypeError, match=message):
        function(other, *operands(2, 2, 2))


def test_explain_says_when_numpy_would_multiply():
    with pytest.raises((TypeError, ValueError), match="NumPy"):
        tcgemm.explain(tcgemm.matmul, *np.ones((2, 3, 3), object))


@pytest.mark.parametrize(
    ("m", "n", "k", "threads", "stays"),
    [
        (8, 8, 8, None, True),
        (64, 64, 64, 1, True),
        (1, 4096, 4096, 16, True),
        (256, 256, 256, 1, False),
        (256, 256, 256, 16, False),
        (2048, 2048, 2048, 16, False),
    ],
)
def test_auto_keeps_on_the_cpu_what_is_faster_there(m, n, k, threads, stays):
    if "avx2" not in tcgemm.info().cpu_features:
        pytest.skip("these sizes are for AVX2 and later")
    a, b = np.empty((m, k), np.float16), np.empty((k, n), np.float16)
    for x, y in [(a, b), (b.T, a.T)]:
        assert ("too small" in tcgemm.explain(x, y, threads=threads).reason) == stays


def test_auto_keeps_a_modest_batch_of_tiny_matrices_on_the_cpu():
    a = np.empty((1000, 2, 2), np.float32)
    assert "too small" in tcgemm.explain(a, a, threads=1).reason


@pytest.mark.gpu
def test_aligned_device_operands_are_used_in_place():
    a, b = map(tcgemm.to_device, operands(256, 256, 256))
    plan = tcgemm.explain(a.T, b[:, :100])
    assert (plan.copies, plan.workspace) == ((), 0)


def test_debug_logs_each_plan(backend, monkeypatch, capfd):
    a, b = operands(3, 4, 5)
    monkeypatch.setenv("TCGEMM_DEBUG", "0")
    tcgemm.gemm(a, b)
    assert capfd.readouterr().err == ""
    monkeypatch.setenv("TCGEMM_DEBUG", "1")
    tcgemm.matmul(a, b)
    assert re.fullmatch(f"tcgemm.matmul: .*M 3, N 4, K 5.*{backend}_.*\n", capfd.readouterr().err)


def test_the_demo_checks_every_back_end_present():
    rows = run_python("-m", "tcgemm", 100).stdout.splitlines()
    present = {kernel.backend for kernel in tcgemm.kernels() if kernel.available}
    for backend in present - {"emulated"}:  # too slow at the demo's default size
        checked = [row.split()[0] for row in rows if f" {backend}_" in row and row.endswith(" ok")]
        assert checked == ["float16", "int8"]


def test_the_info_command():
    assert "cpu_f32_portable" in run_python("-m", "tcgemm", "info").stdout


def test_a_clone_that_was_not_built_says_so(tmp_path):
    ignored = shutil.ignore_patterns("*.so")
    shutil.copytree(Path(tcgemm.__file__).parent, tmp_path / "tcgemm", ignore=ignored)
    command = [sys.executable, "-S", "-c", "import tcgemm"]  # -S hides an editable install
    process = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, check=False)
    assert b"has not been built; run `make`" in process.stderr

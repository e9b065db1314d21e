"""NumPy's and scikit-learn's own tests, as installed, under `accelerate` and with our `einsum`."""

import importlib.util
import re

import pytest
from support import ROOT
from support.cases import on_gpu
from support.processes import run_python

# docs/guide/numpy.md gives the reason for each that is left out.
EINSUM = "not test_output_order and not test_einsum_0d_out"
QUICK = {
    "matmul": ("numpy._core.tests.test_multiarray", "atmul"),
    "einsum": ("numpy._core.tests.test_einsum", f"{EINSUM} and not sums_"),
    "linalg": ("numpy.linalg.tests.test_linalg", "MatrixPower or Pinv or MultiDot or atmul or SVD"),
    "pca": ("sklearn.decomposition.tests.test_pca", "test_pca_solver_equivalence or test_whiten"),
    "nmf": ("sklearn.decomposition.tests.test_nmf", "nmf_transform or nmf_dtype or consistency"),
    "pairwise": ("sklearn.metrics.tests.test_pairwise", "euclidean or cosine or kernel"),
}
WHOLE = {
    name: (module, {"matmul": chosen, "einsum": EINSUM}.get(name, ""))
    for name, (module, chosen) in QUICK.items()
}


@pytest.fixture
def run_suite(request, tmp_path, monkeypatch):
    def run(name, backend, leaving_out="", **environment):
        module, chosen = (WHOLE if request.config.getoption("--whole-suites") else QUICK)[name]
        if not importlib.util.find_spec(library := module.partition(".")[0]):
            pytest.skip(f"needs {library}")
        monkeypatch.chdir(tmp_path)  # where this project's settings do not apply
        monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
        output = run_python(
            *("-m", "pytest", "-q", "--tb=short", "-p", "support.accelerated_suite"),
            *("-p", "no:cacheprovider", "--pyargs", module, "-k", chosen + leaving_out),
            TCGEMM_BACKEND=backend,
            **environment,
        ).stdout
        return map(int, re.search(r"tcgemm took (\d+) products and (\d+) einsums", output).groups())

    return run


@pytest.mark.parametrize("backend", ["cpu", on_gpu("gpu")])
@pytest.mark.parametrize("name", [name for name in QUICK if name != "einsum"])
def test_a_suite_passes_under_accelerate(run_suite, name, backend):
    products, _ = run_suite(name, backend)
    assert products > 50


@pytest.mark.parametrize("backend", ["cpu", on_gpu("gpu")])
@pytest.mark.parametrize("place", ["host", "device"])
def test_numpys_einsum_suite_passes_with_ours(run_suite, place, backend):
    if place == "host":
        _, einsums = run_suite("einsum", backend)
    else:  # a downloaded array is no view
        _, einsums = run_suite("einsum", backend, " and not _views", EINSUM_ON_DEVICE="1")
    assert einsums > 500

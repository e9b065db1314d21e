"""Pickles open in every later release.

Each data/objects_*.pickle holds one object of each class, with made-up fields, and each
data/functions_*.pickle the public functions by name. v1 has the private paths of releases up to
0.2, and v2 public ones. Never write one again: add another.
"""

import io
import pickle

import numpy as np
import pytest
from support import ROOT
from support.processes import run_python
from support.reference import assert_same

import tcgemm

VALUES = np.arange(6).reshape(2, 3)


def load(name):
    return pickle.loads((ROOT / f"tests/data/{name}.pickle").read_bytes())


@pytest.fixture(scope="module", params=["v1", "v2"])
def stored(request):
    return load(f"objects_{request.param}")


def test_arrays(stored):
    assert isinstance(stored["array"], tcgemm.DeviceArray)
    assert_same(stored["array"], np.float16(VALUES))
    assert_same(stored["quantized"].dequantize(), np.float32(VALUES / 2))


def test_reports(stored):
    assert isinstance(stored["info"], tcgemm.Info)
    assert isinstance(stored["kernels"][0], tcgemm.Kernel)
    assert isinstance(stored["plan"], tcgemm.Plan)
    assert isinstance(stored["tuning"], tcgemm.Tuning)
    assert "NVIDIA H100 (sm_90, 132 multiprocessors, 80.0 GiB)" in repr(stored["info"])
    assert "cpu_f32_portable" in repr(stored["kernels"])
    assert "5 bytes" in repr(stored["memory"])
    assert "upload a (12 bytes)" in repr(stored["plan"])
    assert "1 x 1 x 2" in repr(stored["tuning"])


def test_errors(stored):
    assert list(map(type, stored["errors"])) == [tcgemm.BackendUnavailable, tcgemm.DeviceError]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_functions(version):
    functions = load(f"functions_{version}")
    assert functions["explain"] is tcgemm.explain
    assert functions == {name: getattr(tcgemm, name) for name in functions}


@pytest.mark.parametrize(
    ("module", "method"),
    [("_array", tcgemm.DeviceArray.numpy), ("_quantize", tcgemm.Quantized.dequantize)],
)
def test_methods(module, method):
    old = b"\x80\x04" + f"ctcgemm.{module}\n{method.__qualname__}\n.".encode()
    assert pickle.loads(old) is method
    assert pickle.loads(pickle.dumps(method)) is method
    assert b"tcgemm._" not in pickle.dumps(method)


def test_an_old_path_opens_before_tcgemm_is_imported():
    program = r"import pickle; print(pickle.loads(b'ctcgemm._machine\nGpu\n.').__qualname__)"
    assert run_python("-c", program).stdout == "Info.Gpu\n"


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_new_pickles_name_only_public_paths(stored, protocol):
    paths = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            paths.add(f"{module}.{name}")
            return super().find_class(module, name)

    public = [x for name in tcgemm.__all__ if callable(x := getattr(tcgemm, name))]
    reports = tcgemm.info(), tcgemm.kernels(), tcgemm.memory_info(), tcgemm.explain(VALUES, [1] * 3)
    Recorder(io.BytesIO(pickle.dumps([stored, public, reports], protocol))).load()
    assert "tcgemm.Plan" in paths
    assert not [path for path in paths if path.startswith("tcgemm.") and "._" in path]

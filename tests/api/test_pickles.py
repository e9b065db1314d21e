"""Pickles open in every later release.

Each data/objects_*.pickle holds one object of each class, with made-up fields, and each
data/functions_*.pickle the public functions by name. v1 has the private paths of releases up to
0.2, and v2 public ones. data/quantized_*.pickle hold the kinds of Quantized that have groups.
Never write one again: add another.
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


def assert_stands_for(weight, floats):
    floats = np.float32(floats)
    assert_same(weight.dequantize(), floats)
    assert_same(tcgemm.linear(np.eye(floats.shape[1], dtype="f4"), weight), floats.T)


@pytest.fixture(scope="module", params=["v1", "v2"])
def stored(request):
    return load(f"objects_{request.param}")


def test_arrays(stored):
    assert isinstance(stored["array"], tcgemm.DeviceArray)
    assert_same(stored["array"], np.float16(VALUES))
    assert_same(stored["quantized"].dequantize(), np.float32(VALUES / 2))


def test_int4_in_groups_with_zeros():
    weight = load("quantized_v1")["int4"]
    row = np.arange(35) % 16 - 8  # longer than the 32 values that are packed together
    values = np.stack([row, -1 - row])
    scale, zero = np.float32([[0.5, 1, 2], [4, 8, 0.25]]), np.int8([[1, -2, 3], [0, 7, -8]])
    assert (weight.dtype.name, weight.group_size) == ("int4", 16)
    assert weight.values.tolist() == values.tolist()
    assert_same(weight.scale, scale)
    assert_same(weight.zero, zero)
    group = np.arange(35) // 16
    assert_stands_for(weight, (values - zero[:, group]) * scale[:, group])


def test_int8_in_groups():
    weight = load("quantized_v1")["int8"]
    assert (weight.dtype, weight.group_size, weight.zero) == (np.int8, 2, None)
    assert_stands_for(weight, [[-64, 63.5, 6], [16, -20, 1.5]])


def test_float8_in_blocks_on_the_device():
    weight = load("quantized_v1")["float8"]
    assert (weight.dtype.name, weight.group_size) == ("float8_e4m3fn", (2, 2))
    assert isinstance(weight.values, tcgemm.DeviceArray)
    assert_stands_for(weight, [[224, -0.75, 6], [2**-10, 2.5, -12], [28, 32, 7]])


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


def test_the_plan_of_a_contraction():
    plan = load("plan_v3")
    assert [(each.m, each.n, each.k) for each in (plan, *plan.others)] == [(5, 2, 40), (30, 5, 2)]


def test_the_plan_of_gated_experts():
    assert "4 experts, M 9, N 5, K 3, with a gate" in repr(load("plan_v4"))
    assert (load("plan_v3").gated, load("plan_v3").experts) == (False, None)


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
    everything = [stored, load("quantized_v1"), public, reports]
    Recorder(io.BytesIO(pickle.dumps(everything, protocol))).load()
    assert "tcgemm.Plan" in paths
    assert not [path for path in paths if path.startswith("tcgemm.") and "._" in path]

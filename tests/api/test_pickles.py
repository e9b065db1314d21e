"""Pickles open in every later release, so the classes that they name must stay where they are.

data/objects_v1.pickle holds one of each, with made-up fields. Never write it again: add another.
"""

import pickle

import numpy as np
import pytest
from support import ROOT
from support.reference import assert_same

import tcgemm

VALUES = np.arange(6).reshape(2, 3)


@pytest.fixture(scope="module")
def stored():
    return pickle.loads((ROOT / "tests/data/objects_v1.pickle").read_bytes())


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

"""python -m tcgemm selftest."""

import dataclasses

import numpy as np
import pytest

import tcgemm
from tcgemm.__main__ import main

FIRST, SECOND = "cpu_f32_portable", "cpu_i8_portable"


@pytest.fixture
def two_kernels(monkeypatch):
    kernels = [kernel for kernel in tcgemm.kernels() if kernel.name in (FIRST, SECOND)]
    monkeypatch.setattr(tcgemm, "kernels", lambda: kernels)
    return kernels


def sabotage(monkeypatch, function, fault):
    """Passes the first kernel's results through `fault`."""
    real = getattr(tcgemm, function)

    def faulty(*arguments, **keywords):
        result = real(*arguments, **keywords)
        return fault(np.array(result), *arguments) if keywords["backend"] == FIRST else result

    monkeypatch.setattr(tcgemm, function, faulty)


def verdicts(output):
    rows = [line.split() for line in output.splitlines()]
    return {row[0]: row[1] for row in rows if row[1:] in (["ok"], ["FAILED"])}


def test_every_available_kernel_passes(capsys):
    status, output = main(["selftest"]), capsys.readouterr().out
    assert status == 0, output
    assert verdicts(output) == {k.name: "ok" for k in tcgemm.kernels() if k.available}


def spoil_last_column(result, *_):
    result[..., -1] += 1
    return result


def lose_a_term_of_a_long_k(result, a, b, c):
    return a[:, 1000:] @ b[1000:] + a[:, :990] @ b[:990] if a.shape[-1] > 10000 else result


def crash(*_):
    raise tcgemm.DeviceError("an illegal instruction")


@pytest.mark.parametrize(
    ("function", "fault", "message"),
    [
        ("gemm", spoil_last_column, "layout CC: 5 of 35 elements are off: the last column"),
        ("gemm", lose_a_term_of_a_long_k, "long K"),
        ("gemm", lambda result, *_: result.astype("f2").astype("f4"), "random float32"),
        ("linear", spoil_last_column, "a layer"),
        ("gemm", crash, "DeviceError: an illegal instruction"),
    ],
)
@pytest.mark.usefixtures("two_kernels")
def test_a_fault_fails_its_kernel_alone(monkeypatch, capsys, function, fault, message):
    sabotage(monkeypatch, function, fault)
    assert main(["selftest"]) == 1
    output = capsys.readouterr().out
    assert verdicts(output) == {FIRST: "FAILED", SECOND: "ok"}
    assert message in output


def test_a_dead_gpu_leaves_only_its_own_kernels_unchecked(two_kernels, monkeypatch, capsys):
    on_gpu = dataclasses.replace(two_kernels[0], backend="simt")
    two_kernels[:1] = on_gpu, dataclasses.replace(on_gpu, name="simt_other")
    sabotage(monkeypatch, "gemm", crash)
    upload = tcgemm.to_device
    monkeypatch.setattr(
        tcgemm, "to_device", lambda x, device=None: upload(x, device=device or crash())
    )
    assert main(["selftest"]) == 1
    output = capsys.readouterr().out
    assert verdicts(output) == {FIRST: "FAILED", SECOND: "ok"}
    assert "1 not checked because the GPU stopped responding" in output

"""python -m tcgemm bench."""

import argparse
import dataclasses
import importlib.util
import json
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tcgemm
from tcgemm._bench import contenders, measure
from tcgemm._cli import bench as command

ON_HOST = "--from host --peers numpy"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and returns its status and the rows of its JSON."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(measure, "_SAMPLE_SECONDS", 1e-3)
    monkeypatch.setattr(measure, "BLAS_SPIN_SECONDS", 0)

    def run(line):
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        status = command.run(parser.parse_args(f"--rounds 1 --json out.json {line}".split()))
        return status, json.loads(Path("out.json").read_text())["results"]

    return run


@pytest.fixture
def replace_numpy(monkeypatch):
    def replace(multiply):
        peer = contenders.Contender("NumPy", "0", False, multiply)
        monkeypatch.setitem(contenders.PEERS, "numpy", lambda *_: peer)

    return replace


def test_every_type_is_checked_and_timed(bench, capsys):
    status, rows = bench(f"70x9x33 1x1x1 {ON_HOST} --layout CF --dtype {' '.join(command._TYPES)}")
    assert status == 0
    assert [row["library"] for row in rows] == ["tcgemm", "NumPy"] * 2 * len(command._TYPES)
    assert [row["problem"] for row in rows] == [None] * len(rows)
    first = rows[0]
    assert [first[key] for key in ("m", "n", "k", "dtype")] == [70, 9, 33, "float16"]
    assert first["teraflops"] == pytest.approx(2 * 70 * 9 * 33 / first["seconds"] / 1e12)
    assert f"{first['seconds'] * 1e3:.4g}" in capsys.readouterr().out


def test_pytorch_takes_numpys_arrays(bench):
    pytest.importorskip("torch")
    _, rows = bench("32x40x48 --from host --peers torch --layout CF --dtype bfloat16 float32 int8")
    assert [(row["library"], row["problem"]) for row in rows[1::2]] == [("PyTorch", None)] * 3


def test_a_missing_peer_is_named(bench, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    status, rows = bench("8x8x8 --from host --peers cupy")
    assert (status, len(rows)) == (0, 1)
    assert "Without cupy: not installed" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int64"])
@pytest.mark.parametrize(
    ("multiply", "problem"),
    [
        (lambda a, b: (a[:, 1:] @ b[1:]).astype(a.dtype), "WRONG: an element"),
        (lambda a, b: (a @ b).astype(np.float64), "WRONG: it gave float64"),
        (lambda a, b: int("no kernel"), "refused: invalid literal"),
    ],
)
def test_a_failing_peer_is_not_timed(bench, replace_numpy, capsys, multiply, problem, dtype):
    replace_numpy(multiply)
    status, (ours, peer) = bench(f"80x80x16 {ON_HOST} --dtype {dtype}")
    assert (status, ours["problem"], peer["seconds"]) == (0, None, None)
    assert peer["problem"].startswith(problem)
    assert problem in capsys.readouterr().out


def test_a_wrong_result_of_ours_fails_the_command(bench, monkeypatch):
    monkeypatch.setattr(tcgemm, "gemm", lambda a, b, **_: np.full_like(a, np.nan))
    status, (ours, peer) = bench(f"8x8x8 {ON_HOST}")
    assert (status, ours["seconds"], peer["problem"]) == (1, None, None)


def test_a_slow_peer_never_gets_the_whole_product(bench, replace_numpy):
    sizes = []

    def slow(a, b):
        sizes.append(a.size * b.shape[1])
        time.sleep(sizes[-1] * 1e-7)

    replace_numpy(slow)
    _, (ours, peer) = bench(f"512x512x512 {ON_HOST} --limit 0.2")
    assert ours["seconds"]
    assert peer["problem"].startswith("too slow")
    assert max(sizes) < 512**3 / 100


@pytest.mark.parametrize(
    "line", ["8x8", "0x8x8", "8x8x8x8", "--dtype float7", "--rounds 0", "--limit nan"]
)
def test_bad_arguments(bench, capsys, line):
    with pytest.raises(SystemExit):
        bench(line)
    assert line.split()[-1] in capsys.readouterr().err


@pytest.mark.parametrize("path", ["missing/out.json", "."])
def test_a_bad_destination_is_refused_first(bench, capsys, path):
    with pytest.raises(ValueError, match="cannot write"):
        bench(f"8x8x8 --json {path}")
    assert not capsys.readouterr().out


def test_the_device_needs_a_gpu(bench, monkeypatch):
    without = dataclasses.replace(tcgemm.info(), gpus=(), gpu_problem="no driver")
    monkeypatch.setattr(tcgemm, "info", lambda: without)
    with pytest.raises(ValueError, match="needs a GPU: no driver"):
        bench("8x8x8 --from device")
    assert bench("8x8x8 --peers")[1][0]["source"] == "host"


def test_a_plot_needs_matplotlib(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.backend_bases", None)
    with pytest.raises(ValueError, match="pip install matplotlib"):
        bench("8x8x8 --plot out.svg")


def test_a_plot_is_written_whole_or_not_at_all(bench, replace_numpy, monkeypatch):
    figure = pytest.importorskip("matplotlib.figure")
    with pytest.raises(ValueError, match="needs a suffix"):
        bench("8x8x8 --plot out.txt")
    replace_numpy(lambda a, b: int("no kernel"))
    bench(f"8x8x8 {ON_HOST} --plot out.svg")
    drawn = Path("out.svg").read_text()
    assert all(text in drawn for text in ("8x8x8 float16", "NumPy", "refused", "</svg>"))

    def fill_the_disk(self, path):
        path.write_text("half")
        raise OSError("disk full")

    monkeypatch.setattr(figure.Figure, "savefig", fill_the_disk)
    with pytest.raises(ValueError, match="disk full"):
        bench(f"8x8x8 {ON_HOST} --plot out.svg")
    assert Path("out.svg").read_text() == drawn
    assert sorted(path.name for path in Path().iterdir()) == ["out.json", "out.svg"]


@pytest.mark.gpu
@pytest.mark.parametrize("source", ["device", "host"])
def test_on_the_gpu(bench, source):
    with tcgemm.options(backend="gpu"):
        status, rows = bench(
            f"256x384x128 --from {source} --layout CF --dtype float16 float32 int8"
        )
    problems = [(row["library"], row["problem"]) for row in rows if row["runs_on"] == "GPU"]
    peers = {"torch": "PyTorch", "cupy": "CuPy"}
    names = ["tcgemm", *(name for key, name in peers.items() if importlib.util.find_spec(key))]
    assert problems == [(name, None) for name in names] * 3
    assert status == 0
    assert all(row["seconds"] > 0 for row in rows if row["runs_on"] == "GPU")

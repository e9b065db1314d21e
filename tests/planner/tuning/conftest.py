"""Each test has a tuning file of its own."""

from types import SimpleNamespace

import pytest
from support import thread_controls
from support.arrays import operands
from support.tuning import SHAPE, restart

import tcgemm
from tcgemm._timing import clock_timer
from tcgemm._tune import store as _store
from tcgemm._tune import trial
from tcgemm._tune.trial import Trial


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    if thread_controls.IS_PRESENT:  # it has no driver, and so no events or graphs

        def timer(work, calls):
            return clock_timer(lambda: (work(), tcgemm.synchronize()), 1e-9)

        stream = SimpleNamespace(
            handle=0, capture=lambda work: work, timer=timer, backlog_timer=timer
        )
        monkeypatch.setattr(trial, "gpu_stream", lambda device: stream)
        monkeypatch.setattr(trial, "_MOST_SETS", 2)
    restart()
    (tmp_path / "tcgemm").mkdir()
    yield tmp_path / "tcgemm" / "tuning.json"
    _store._use([])


@pytest.fixture
def rigged(monkeypatch):
    """simt wins, with K in about two slices, which no search would choose."""

    def timer(self, choice):
        return lambda: (1 if "simt" in choice[0] else 1000) * abs(choice[2] - 2.4) * 1e-6

    monkeypatch.setattr(Trial, "timer", timer)


@pytest.fixture
def pair():
    return tuple(map(tcgemm.to_device, operands(*SHAPE)))


@pytest.fixture
def layer():
    """x and a weight, for the same product as `pair`."""
    a, b = operands(*SHAPE)
    return tcgemm.to_device(a), tcgemm.to_device(b.T.copy())

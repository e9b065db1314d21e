import os
import tempfile

import hypothesis
import pytest
from support import thread_controls
from support.cases import BACKENDS, GENERAL_BACKENDS

import tcgemm

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Keeps the user's tuning file from every test, and from the processes that they start."""
    cache = os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = tempfile.TemporaryDirectory(prefix="tcgemm-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("HF_HOME", os.path.join(cache, "huggingface"))  # MiniLM is fetched once
    os.environ["XDG_CACHE_HOME"] = folder.name


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail the tests that would skip without a GPU"
    )
    parser.addoption(
        "--whole-suites",
        action="store_true",
        help="of other libraries' tests and of sound products",
    )


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("hopper"):
            item.add_marker("gpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thread_runtime") and not thread_controls.IS_PRESENT:
        pytest.skip("needs the thread runtime: run scripts/check-pipeline")
    if item.get_closest_marker("gpu") and (problem := tcgemm.info().gpu_problem):
        if item.config.getoption("--require-gpu"):
            pytest.fail(f"needs a GPU: {problem}", pytrace=False)
        pytest.skip(f"needs a GPU: {problem}")
    if item.get_closest_marker("hopper") and tcgemm.info().gpus[0].architecture != 90:
        pytest.skip("needs a Hopper GPU")


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs the test on each back end, as the default for its products."""
    with tcgemm.options(backend=request.param):
        yield request.param


@pytest.fixture(params=GENERAL_BACKENDS)
def general_backend(request):
    """The same, for the back ends that take every type."""
    with tcgemm.options(backend=request.param):
        yield request.param


@pytest.fixture(params=["host", "device"])
def place(request):
    """Puts an array on the host, or in a DeviceArray."""
    return tcgemm.to_device if request.param == "device" else lambda x: x

"""threadpoolctl's limits, and a container's."""

import os

import pytest
import threadpoolctl
from support.processes import run_script

import tcgemm
from tcgemm import _host_limits

needs_two_cpus = pytest.mark.skipif(
    _host_limits.container().cpus == 1 or len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs"
)

MULTIPLY = """
def threads_started(**options):
    x = np.ones((400, 400), np.float32)
    before = len(os.listdir("/proc/self/task"))
    assert (tcgemm.gemm(x, x, backend="cpu", **options) == 400).all()
    return len(os.listdir("/proc/self/task")) - before
"""
UNSET = {"TCGEMM_NUM_THREADS": "", "OMP_NUM_THREADS": ""}


@needs_two_cpus
@pytest.mark.parametrize("user_api", [None, "blas"])
def test_threadpool_limits_hold_until_their_block_ends(user_api):
    source = f"""
import threadpoolctl
with threadpoolctl.threadpool_limits(1, {user_api!r}):
    assert tcgemm.info().threads == 1
    assert threads_started() == threads_started(threads=2) == 0
assert threads_started() > 0
"""
    run_script(MULTIPLY + source, **UNSET)


def test_a_limit_of_all_the_cpus_is_a_limit_and_its_end_is_none():
    source = """
import threadpoolctl
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
rows = threadpoolctl.ThreadpoolController().select(internal_api="tcgemm")
assert rows.info()[0]["num_threads"] == 3
with rows.limit(limits=1):
    with rows.limit(limits=2):
        assert tcgemm.info().threads == 2
    assert threads_started() == threads_started(threads=4) == 0
assert threads_started(threads=4) == 3
"""
    run_script(MULTIPLY + source, **{**UNSET, "TCGEMM_NUM_THREADS": "3"})


def test_threadpoolctl_lists_tcgemm_once():
    rows = [row for row in threadpoolctl.threadpool_info() if row["internal_api"] == "tcgemm"]
    assert [row["version"] for row in rows] == [tcgemm.__version__]


V2, V1 = "0::/pod/job\n", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:pids:/\n0::/\n"


def write_groups(root, groups, files):
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        path = (root / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n" if name[0] != "." else text)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, (0, 0, 0)),
        (V2, {"pod/job/cpu.max": "max 100000", "pod/job/memory.max": "max"}, (0, 0, 0)),
        (V2, {"pod/job/cpu.max": "150000 100000", "pod/cpu.max": "400000 100000"}, (2, 0, 0)),
        (
            V2,
            {"pod/job/memory.max": 900, "pod/memory.max": 500, "pod/memory.current": 7},
            (0, 500, 7),
        ),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, (0, 0, 0)),
        (V1, {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, (1, 0, 0)),
        (V1, {"memory/memory.limit_in_bytes": 800, "memory/memory.usage_in_bytes": 9}, (0, 800, 9)),
    ],
)
def test_control_groups_of_both_versions_are_read(tmp_path, groups, files, expected):
    write_groups(tmp_path, groups, files)
    assert _host_limits.container(str(tmp_path)) == expected


@needs_two_cpus
def test_a_containers_limits_are_obeyed(tmp_path):
    limits = {"pod/cpu.max": "100000 100000", "pod/memory.max": 1 << 28, "pod/memory.current": 99}
    write_groups(tmp_path, V2, limits)
    source = f"""
from tcgemm import _host_limits
limits = _host_limits.container({str(tmp_path)!r})
_host_limits.container = lambda: limits
_host_limits.obey()
assert (tcgemm.info().threads, threads_started()) == (1, 0)
assert threads_started(threads=2) == 1
with tcgemm.options(device="cpu"):
    assert (tcgemm.memory_info().total, tcgemm.memory_info().free) == (1 << 28, (1 << 28) - 99)
"""
    run_script(MULTIPLY + source, **UNSET)

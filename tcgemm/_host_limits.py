"""The limits that others set on this process: its container's, and threadpoolctl's."""

import math
import os
from collections.abc import Iterator
from typing import NamedTuple

import threadpoolctl

from tcgemm import _core
from tcgemm._version import __version__


class Container(NamedTuple):
    """Each is 0 where there is no limit."""

    cpus: int
    memory: int  # bytes
    memory_in_use: int


def container(root: str = "/") -> Container:
    """The tightest limits of this process's control groups (version 1 or 2) and their parents."""
    cpus, memories = [], []
    for folder in _control_groups(root):
        quota = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cpus.append(math.ceil(quota[0] / quota[1]))
        if limit := _numbers(folder, "memory.max", "memory.limit_in_bytes"):
            in_use = _numbers(folder, "memory.current", "memory.usage_in_bytes")
            memories.append((limit[0], sum(in_use)))
    return Container(min(cpus, default=0), *min(memories, default=(0, 0)))


def _control_groups(root: str) -> Iterator[str]:
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in {"", "cpu", "memory"}.intersection(controllers.split(",")):
            # A container often has its own group mounted at the top, under the host's name for it.
            steps = [step for step in path.split("/") if step]
            for depth in range(len(steps) + 1):
                yield os.path.join(root, "sys/fs/cgroup", controller, *steps[:depth])


def _numbers(folder: str, *names: str) -> list[int]:
    """No limit is written as "max" or -1."""
    return [int(word) for name in names for word in _read(folder, name).split() if word.isdigit()]


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


class _ThreadCount(int):
    """threadpoolctl ends a limit by setting the count that it read, which may have been none."""

    limit: int


class _ThreadController(threadpoolctl.LibController):  # type: ignore[misc]
    user_api, internal_api = "blas", "tcgemm"
    filename_prefixes, check_symbols = ("_core.abi3",), ("tcgemm_set_thread_limit",)

    def get_num_threads(self) -> int:
        count = _ThreadCount(_core.check_options())
        count.limit = self.dynlib.tcgemm_get_thread_limit()
        return count

    def set_num_threads(self, num_threads: int) -> None:
        self.dynlib.tcgemm_set_thread_limit(int(getattr(num_threads, "limit", num_threads)))

    def get_version(self) -> str:
        return __version__


def obey() -> None:
    _core.set_host_limits(*container()[:2])
    threadpoolctl.register(_ThreadController)

"""What this build and this machine have."""

import os
import platform
from dataclasses import dataclass
from typing import NamedTuple

from tcgemm import _core, _host_limits
from tcgemm._inspect.display import Rows, Table, byte_size
from tcgemm._options import Device
from tcgemm._version import __version__


@dataclass(frozen=True, repr=False)
class Info(Table):
    class Gpu(NamedTuple):
        name: str
        architecture: int  # compute capability: 90 for 9.0
        multiprocessors: int
        memory: int  # bytes

        def __str__(self) -> str:
            size = f"{self.multiprocessors} multiprocessors, {byte_size(self.memory)}"
            return f"{self.name} (sm_{self.architecture}, {size})"

    @dataclass(frozen=True, repr=False)
    class Memory(Table):
        device: Device
        used: int  # bytes in tcgemm's arrays
        cached: int  # bytes that tcgemm keeps for reuse
        free: int
        total: int
        pinned: int  # bytes of host memory, for all GPUs

        def _rows(self) -> Rows:
            names = ("used", "cached", "free", "total", "pinned")
            sizes = ((name, byte_size(vars(self)[name])) for name in names)
            return [("device", self.device), *sizes]

    version: str
    cuda_version: str | None  # of the toolkit that built it
    gpus: tuple[Gpu, ...]
    gpu_problem: str | None  # why products cannot use a GPU
    cpu_features: tuple[str, ...]
    threads: int

    def _rows(self) -> Rows:
        build = f"with CUDA {self.cuda_version}" if self.cuda_version else "without CUDA"
        features = " ".join((platform.machine(), *self.cpu_features))
        return [
            ("tcgemm", f"{self.version}, built {build}"),
            *((f"GPU {index}", gpu) for index, gpu in enumerate(self.gpus)),
            *([("no GPU", self.gpu_problem)] if self.gpu_problem else []),
            ("CPU", f"{features}; {self.threads} threads"),
        ]


def info() -> Info:
    """Return the version, the build, the GPUs and the CPU, and why a GPU is unusable."""
    gpus, gpu_problem = _core.gpus()
    cuda = _core.cuda_version
    return Info(
        version=__version__,
        cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        gpus=tuple(map(Info.Gpu._make, gpus)),
        gpu_problem=gpu_problem,
        cpu_features=tuple(_core.cpu_features().split()),
        threads=_core.check_options(),
    )


@dataclass(frozen=True)
class Kernel:
    name: str
    backend: str
    available: bool
    operand_types: tuple[str, ...]
    sum_type: str
    tile: tuple[int, int, int]  # M, N, K
    # If it is only for `linear` with a Quantized: the types of that. The operands are then x's.
    weight_types: tuple[str, ...] = ()

    class List(Table, list["Kernel"]):
        _header = ("name", "backend", "available", "operands", "sum", "tile")

        def _rows(self) -> Rows:
            return [
                (
                    kernel.name,
                    kernel.backend,
                    "yes" if kernel.available else "no",
                    " by ".join(
                        ", ".join(types)
                        for types in (kernel.operand_types, kernel.weight_types)
                        if types
                    ),
                    kernel.sum_type,
                    " x ".join(map(str, kernel.tile)),
                )
                for kernel in self
            ]


def kernels() -> list[Kernel]:
    """Return every kernel in this build. Each name is also a value for `backend`."""
    return Kernel.List(
        Kernel(name, backend, available, tuple(operand_types), sum_type, tile, tuple(weights))
        for name, backend, available, operand_types, sum_type, tile, weights in _core.kernels()
    )


def memory_info() -> Info.Memory:
    """Return the default device's memory in bytes. On the CPU, nothing is pooled or counted."""
    device = _core.device("memory_info")
    if device != "cpu":
        return Info.Memory(device, *_core.memory_use(device))
    page = os.sysconf("SC_PAGE_SIZE")
    free, total = os.sysconf("SC_AVPHYS_PAGES") * page, os.sysconf("SC_PHYS_PAGES") * page
    _, limit, in_use = _host_limits.container()
    if 0 < limit < total:
        free, total = min(free, max(limit - in_use, 0)), limit
    return Info.Memory(device, 0, 0, free, total, 0)

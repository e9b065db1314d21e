"""Decides whether to build with CUDA, and finds its compiler."""

import contextlib
import ctypes
import os
import platform
import re
import shutil
import sys
import sysconfig
from pathlib import Path

from buildsys import settings

COMPILER_WHEELS = [
    f"nvidia-{part}==13.0.*"
    for part in ("cuda-nvcc", "cuda-crt", "cuda-runtime", "cuda-cccl", "nvvm")
]
WHEELS_CUDA = 13000  # those for CUDA 12 have no nvcc
OLDEST_CUDA = 12040  # 12.4: nothing older has built kernels that were then checked on a GPU


def _target(root: Path) -> Path:
    """Where the headers and libraries are. conda's packages have them nowhere but in targets/."""
    machine = platform.machine()
    names = ("sbsa", machine) if machine == "aarch64" else (machine,)  # Arm servers, then Jetson
    return next(filter(Path.is_dir, (root / f"targets/{name}-linux" for name in names)), root)


def headers(root: Path) -> Path:
    return _target(root) / "include"


def version(root: Path) -> int:
    """As 12040 for 12.4, or 0 if there is no toolkit."""
    header = headers(root) / "cuda_runtime_api.h"
    if not ((root / "bin/nvcc").is_file() and header.is_file()):
        return 0
    found = re.search(rb"define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
    return int(found[1]) if found else 0


def _driver_version() -> int:
    """The latest CUDA that it knows, or 0 if there is none."""
    number = ctypes.c_int()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    return number.value


def _driver_can_run(cuda: int) -> bool:
    """It runs any release of the major versions that it knows. With the GPUs hidden, the build is
    taken to be for another machine."""
    driver = 0 if os.environ.get("CUDA_VISIBLE_DEVICES") == "" else _driver_version()
    return driver == 0 or cuda // 1000 <= driver // 1000


def _is_toolkit(root: Path) -> bool:
    return version(root) >= OLDEST_CUDA and _driver_can_run(version(root))


def installed_toolkit() -> Path | None:
    """CUDA_HOME, if it is set, is the only place to look."""
    if home := os.environ.get("CUDA_HOME"):
        roots = [Path(home)]
    else:
        nvcc = shutil.which("nvcc")
        roots = [*([Path(nvcc).resolve().parents[1]] if nvcc else []), Path("/usr/local/cuda")]
        roots += sorted(Path("/usr/local").glob("cuda-*"), key=version, reverse=True)
    return next(filter(_is_toolkit, roots), None)


def wants_cuda() -> bool:
    if setting := settings.one_of("TCGEMM_CUDA", [0, 1]):
        return setting == "1"
    return installed_toolkit() is not None or _driver_version() > 0


def check_python() -> None:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise SystemExit(
            "tcgemm needs the GIL, and this Python is free-threaded. "
            "Install it with an ordinary build of Python 3.11 or later."
        )


def _check_driver_runs_wheels() -> None:
    if _driver_can_run(WHEELS_CUDA):
        return
    major, minor = divmod(_driver_version() // 10, 100)
    cures = ["update the driver to 580 or later", "set TCGEMM_CUDA=0 to build for the CPU alone"]
    if _driver_can_run(OLDEST_CUDA):
        conda = "conda install -c conda-forge cuda-version=12.4 cuda-nvcc-impl"
        cures.insert(0, f"set CUDA_HOME to a CUDA Toolkit from 12.4 to 12.9 (`{conda}` has one)")
    raise SystemExit(
        f"The NVIDIA driver supports CUDA {major}.{minor}. No toolkit that it can run was found, "
        f"and the compiler that pip could fetch is for CUDA 13. Either {', or '.join(cures)}. "
        "To build for another machine, set CUDA_VISIBLE_DEVICES to nothing."
    )


def extra_requirements() -> list[str]:
    """The wheels are 260 MiB, so they are asked for only when nothing else will do."""
    check_python()
    if not wants_cuda() or installed_toolkit() is not None:
        return []
    _check_driver_runs_wheels()
    return COMPILER_WHEELS


def cuda_root() -> Path | None:
    """The toolkit to build with, or None to build for the CPU alone."""
    if not wants_cuda():
        return None
    unpacked_wheels = (Path(entry, "nvidia/cu13") for entry in sys.path)
    if root := installed_toolkit() or next(filter(_is_toolkit, unpacked_wheels), None):
        return root
    _check_driver_runs_wheels()
    wheels = " ".join(f"'{wheel}'" for wheel in COMPILER_WHEELS)
    raise SystemExit(
        f"No compiler for CUDA 12.4 or later was found. Set CUDA_HOME, or pip install {wheels}, "
        "or set TCGEMM_CUDA=0 to build for the CPU alone."
    )


def static_runtime(root: Path) -> Path:
    """By its full path, because the wheels have no unversioned name for the linker to find."""
    for folder in (root / "lib64", _target(root) / "lib", *root.glob("lib/*-linux-gnu")):
        if (library := folder / "libcudart_static.a").is_file():
            return library
    raise SystemExit(f"The CUDA Toolkit in {root} has no libcudart_static.a.")


if __name__ == "__main__":
    print(*extra_requirements(), sep="\n")

"""Decides whether to build with CUDA, and finds its compiler."""

import ctypes.util
import os
import platform
import re
import shutil
import sys
from pathlib import Path

COMPILER_WHEELS = [
    f"nvidia-{part}==13.0.*"
    for part in ("cuda-nvcc", "cuda-crt", "cuda-runtime", "cuda-cccl", "nvvm")
]
OLDEST_CUDA = 12040  # 12.4: nothing older has built kernels that were then checked on a GPU


def _setting() -> str:
    setting = os.environ.get("TCGEMM_CUDA", "")
    if setting not in ("", "0", "1"):
        raise SystemExit(f"TCGEMM_CUDA is {setting!r}, but it must be 0, 1 or unset")
    return setting


def _target(root: Path) -> Path:
    """Where the headers and libraries are. conda's packages have them nowhere but in targets/."""
    return next(root.glob(f"targets/{platform.machine()}-linux"), root)


def headers(root: Path) -> Path:
    return _target(root) / "include"


def _is_toolkit(root: Path) -> bool:
    header = headers(root) / "cuda_runtime_api.h"
    if not ((root / "bin/nvcc").is_file() and header.is_file()):
        return False
    version = re.search(rb"define\s+CUDART_VERSION\s+(\d+)", header.read_bytes())
    return version is not None and int(version[1]) >= OLDEST_CUDA


def installed_toolkit() -> Path | None:
    """CUDA_HOME, if it is set, is the only place to look."""
    if home := os.environ.get("CUDA_HOME"):
        roots = [Path(home)]
    else:
        nvcc = shutil.which("nvcc")
        roots = [*([Path(nvcc).resolve().parents[1]] if nvcc else []), Path("/usr/local/cuda")]
    return next(filter(_is_toolkit, roots), None)


def wants_cuda() -> bool:
    if _setting():
        return _setting() == "1"
    return installed_toolkit() is not None or ctypes.util.find_library("cuda") is not None


def extra_requirements() -> list[str]:
    """The wheels are 260 MiB, so they are asked for only when nothing else will do."""
    return COMPILER_WHEELS if wants_cuda() and installed_toolkit() is None else []


def cuda_root() -> Path | None:
    """The toolkit to build with, or None to build for the CPU alone."""
    if not wants_cuda():
        return None
    unpacked_wheels = (Path(entry, "nvidia/cu13") for entry in sys.path)
    if root := installed_toolkit() or next(filter(_is_toolkit, unpacked_wheels), None):
        return root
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

"""The sources, and the command that compiles each."""

import os
import shlex
import sysconfig
from pathlib import Path

import numpy as np

SOURCES = Path("csrc")

# Machine code for Turing, Ampere and Hopper, and PTX that the driver compiles for later GPUs.
_ARCHITECTURES = ["arch=compute_75,code=sm_75", "arch=compute_80,code=[sm_80,sm_90,compute_80]"]
_TURING_PTX = ["arch=compute_75,code=compute_75"]


def _is_set(name: str) -> bool:
    return os.environ.get(name, "0") not in ("", "0")


def c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "cc"))


def sources(cuda: Path | None) -> list[Path]:
    """The slowest come first, so that no core is left waiting for one at the end."""
    unwanted = "runtime_absent.c" if cuda else "runtime_cuda.c"
    kernels = sorted(SOURCES.rglob("*.cu"), reverse=True) if cuda else []
    return kernels + [path for path in sorted(SOURCES.rglob("*.c")) if path.name != unwanted]


def c_flags(source: Path, cuda: Path | None) -> list[str]:
    flags = ["-std=c17", "-D_GNU_SOURCE", f"-I{SOURCES}", "-O3", "-fPIC", "-fvisibility=hidden"]
    # The first keeps the epilogue's bits the same on every CPU; the others let loops vectorize.
    flags += ["-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"]
    flags += ["-fno-strict-aliasing", "-Wall", "-Wextra", "-Wshadow"]
    flags += ["-Werror" if _is_set("TCGEMM_WERROR") else "-Werror=implicit-function-declaration"]
    if source.parent.name == "python":
        flags += ["-isystem", sysconfig.get_path("include"), "-isystem", np.get_include()]
        flags += ["-DPy_LIMITED_API=0x030B0000", "-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION"]
        flags += ["-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION"]
    if cuda and source.name == "runtime_cuda.c":
        flags += ["-isystem", str(cuda / "include")]
        flags += ["-DTCGEMM_TURING_ONLY"] if _is_set("TCGEMM_TURING_ONLY") else []
    return flags + shlex.split(os.environ.get("CFLAGS", ""))


def _cuda_flags() -> list[str]:
    # With these, the module needs no C++ library.
    host = "-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-rtti,-fno-threadsafe-statics"
    flags = ["-std=c++17", f"-I{SOURCES}", "-O3", "--threads=0", f"-Xcompiler={host},-Wall,-Wextra"]
    flags += ["-Xptxas=--warn-on-spills", "-Xfatbin=-compress-all"]
    architectures = _TURING_PTX if _is_set("TCGEMM_TURING_ONLY") else _ARCHITECTURES
    flags += [f"-gencode={architecture}" for architecture in architectures]
    return flags + (["--Werror=all-warnings"] if _is_set("TCGEMM_WERROR") else [])


def compile_command(source: Path, cuda: Path | None) -> list[str]:
    """All but the names of the outputs."""
    if cuda and source.suffix == ".cu":
        return [str(cuda / "bin/nvcc"), *_cuda_flags(), "-c", str(source)]
    return [*c_compiler(), *c_flags(source, cuda), "-c", str(source)]

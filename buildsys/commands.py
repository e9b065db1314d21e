"""The sources, and the command that compiles each."""

import os
import platform
import shlex
import sysconfig
from pathlib import Path

import numpy as np

from buildsys import toolchain

SOURCES = Path("csrc")
THREAD_RUNTIME = sorted(Path("tests/thread_runtime").glob("*.c"))
# The thread runtime stands between tcgemm and these, to count them and to make them fail.
_WRAPPED = [
    "malloc",
    "calloc",
    "aligned_alloc",
    "posix_memalign",
    "free",
    "mmap",
    "munmap",
    "pthread_create",
]

_CUDA_HOST_CODE = {"cuda.c", "cuda_devices.c", "pcie.c"}

_TURING = "arch=compute_75,code=sm_75"
_FIRST_CUDA_FOR_BLACKWELL = 12080
_NOT_FOR_TURING = {"wmma_bf16.cu", "wmma_tf32.cu"}
# Starting early, and the faster float64 product, take instructions that compute_80 lacks.
_OWN_CODE_FOR_HOPPER = {
    "pack.cu",
    "quantize.cu",
    "split.cu",
    "finish.cu",
    "combine.cu",
    "wmma_f64.cu",
}

# Only these files get more than the baseline's instructions; their kernels are chosen at run time.
_X86_KERNELS = {
    "avx2.c": ["-mavx2", "-mfma", "-mf16c"],
    "avx_vnni.c": ["-mavx2", "-mavxvnni"],
    "avx512.c": [
        "-mavx512f",
        "-mavx512bw",
        "-mavx512vnni",
        "-mavx512bf16",
        "-mamx-tile",
        "-mamx-int8",
    ],
}


def _is_set(name: str) -> bool:
    return os.environ.get(name, "0") not in ("", "0")


def c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "cc"))


def sources(cuda: Path | None) -> list[Path]:
    """The slowest come first, so that no core is left waiting for one at the end."""
    unwanted = {"absent.c"} if cuda else set(_CUDA_HOST_CODE)
    stand_in = THREAD_RUNTIME if _is_set("TCGEMM_THREAD_RUNTIME") else []
    if stand_in:
        unwanted.add("absent.c")
    if platform.machine() != "x86_64":
        unwanted.update(_X86_KERNELS)
    kernels = sorted(SOURCES.rglob("*.cu"), reverse=True) if cuda else []
    host = [path for path in sorted(SOURCES.rglob("*.c")) if path.name not in unwanted]
    return kernels + host + stand_in


def c_flags(source: Path, cuda: Path | None) -> list[str]:
    flags = ["-std=c17", "-D_GNU_SOURCE", f"-I{SOURCES}", "-O3", "-fPIC", "-fvisibility=hidden"]
    # The first keeps the epilogue's bits the same on every CPU; the others let loops vectorize.
    flags += ["-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"]
    flags += ["-fno-strict-aliasing", "-Wall", "-Wextra", "-Wshadow"]
    flags += ["-Werror" if _is_set("TCGEMM_WERROR") else "-Werror=implicit-function-declaration"]
    flags += _X86_KERNELS.get(source.name, [])
    if "python" in source.parts:
        flags += ["-isystem", sysconfig.get_path("include"), "-isystem", np.get_include()]
        flags += ["-DPy_LIMITED_API=0x030B0000", "-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION"]
        flags += ["-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION"]
    if source in THREAD_RUNTIME:
        flags += [f"-D{name}=__real_{name}" for name in _WRAPPED]
    if cuda and source.name in _CUDA_HOST_CODE:
        flags += ["-isystem", str(toolchain.headers(cuda))]
        flags += ["-DTCGEMM_TURING_ONLY"] if _is_set("TCGEMM_TURING_ONLY") else []
    return flags + shlex.split(os.environ.get("CFLAGS", ""))


def link_flags() -> list[str]:
    flags = ["-shared", "-pthread", "-Wl,--exclude-libs,ALL", "-lm", "-ldl", "-lrt"]
    if _is_set("TCGEMM_THREAD_RUNTIME"):
        flags += [f"-Wl,--wrap={name}" for name in _WRAPPED]
    return flags + shlex.split(os.environ.get("LDFLAGS", ""))


def _architectures(source: Path, cuda: Path) -> list[str]:
    """Machine code for each generation that the toolkit knows, and PTX for later ones. A driver
    that is older than the toolkit cannot compile that."""
    if "sm90" in source.parts:
        return ["arch=compute_90a,code=sm_90a"]
    turing = [] if source.name in _NOT_FOR_TURING else [_TURING]
    if turing and _is_set("TCGEMM_TURING_ONLY"):
        return ["arch=compute_75,code=compute_75"]
    blackwell = ",sm_100,sm_120" if toolchain.version(cuda) >= _FIRST_CUDA_FOR_BLACKWELL else ""
    if source.name in _OWN_CODE_FOR_HOPPER:
        ampere = f"arch=compute_80,code=[sm_80{blackwell},compute_80]"
        return [*turing, ampere, "arch=compute_90,code=sm_90"]
    return [*turing, f"arch=compute_80,code=[sm_80,sm_90{blackwell},compute_80]"]


def _cuda_flags(source: Path, cuda: Path) -> list[str]:
    # With these, the module needs no C++ library.
    host = "-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-rtti,-fno-threadsafe-statics"
    flags = ["-std=c++17", f"-I{SOURCES}", "-O3", "--threads=0", f"-Xcompiler={host},-Wall,-Wextra"]
    flags += ["-Xptxas=--warn-on-spills", "-Xfatbin=-compress-all"]
    flags += [f"-gencode={architecture}" for architecture in _architectures(source, cuda)]
    return flags + (["--Werror=all-warnings"] if _is_set("TCGEMM_WERROR") else [])


def compile_command(source: Path, cuda: Path | None) -> list[str]:
    """All but the names of the outputs."""
    if cuda and source.suffix == ".cu":
        return [str(cuda / "bin/nvcc"), *_cuda_flags(source, cuda), "-c", str(source)]
    return [*c_compiler(), *c_flags(source, cuda), "-c", str(source)]

"""The sources, and the command that compiles each."""

import os
import platform
import shlex
import sysconfig
from pathlib import Path

import numpy as np

from buildsys import architectures, toolchain
from buildsys.settings import is_set, one_of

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

_GPU_RUNTIME, _CPU_KERNELS = SOURCES / "gpu/runtime", SOURCES / "cpu/kernels"
_CUDA_HOST_CODE = {"cuda.c", "cuda_devices.c", "pcie.c"}

# Only these files get more than the baseline's instructions; their kernels are chosen at run time.
_X86_KERNELS = {
    "avx2.c": ["-mavx2", "-mfma", "-mf16c"],
    "avx2_weight.c": ["-mavx2", "-mfma", "-mf16c"],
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


def c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC", "cc"))


def sources(cuda: Path | None) -> list[Path]:
    """So that no core is left waiting at the end, Hopper's come first, as each can use only one,
    and the quick C files last."""
    unwanted = {"absent.c"} if cuda else set(_CUDA_HOST_CODE)
    stand_in = THREAD_RUNTIME if is_set("TCGEMM_THREAD_RUNTIME") else []
    if stand_in:
        unwanted.add("absent.c")
    if platform.machine() != "x86_64":
        unwanted.update(_X86_KERNELS)
    kernels = [path for path in SOURCES.rglob("*.cu") if cuda and architectures.targets(path, cuda)]
    kernels.sort(key=lambda path: (not architectures.is_hopper_only(path), path))
    host = [path for path in sorted(SOURCES.rglob("*.c")) if path.name not in unwanted]
    return kernels + host + stand_in


def _sanitizer() -> str:
    return one_of("TCGEMM_SANITIZE", ["address", "thread"])


def _sanitizer_flags(source: Path) -> list[str]:
    if not _sanitizer():
        return []
    is_micro_kernel = source.is_relative_to(_CPU_KERNELS)
    # -O1 compiles soonest, but most of the tests' time goes to the loops that multiply.
    level = "-O3" if source in THREAD_RUNTIME else "-O2" if is_micro_kernel else "-O1"
    flags = [level, "-g1", f"-fsanitize={_sanitizer()}"]
    if _sanitizer() == "address":
        flags += ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
        # A micro-kernel's variables would leave their registers, to be poisoned at each step of K.
        flags += ["-fno-sanitize-address-use-after-scope"] if is_micro_kernel else []
    return flags


def c_flags(source: Path, cuda: Path | None) -> list[str]:
    flags = ["-std=c17", "-D_GNU_SOURCE", f"-I{SOURCES}", "-O3", "-fPIC", "-fvisibility=hidden"]
    # The first keeps the epilogue's bits the same on every CPU; the others let loops vectorize.
    flags += ["-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"]
    flags += ["-fno-strict-aliasing", "-Wall", "-Wextra", "-Wshadow"]
    flags += ["-Werror" if is_set("TCGEMM_WERROR") else "-Werror=implicit-function-declaration"]
    flags += _X86_KERNELS.get(source.name, [])
    if "python" in source.parts:
        flags += ["-isystem", sysconfig.get_path("include"), "-isystem", np.get_include()]
        flags += ["-DPy_LIMITED_API=0x030B0000", "-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION"]
        flags += ["-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION"]
    if source in THREAD_RUNTIME:
        flags += [f"-D{name}=__real_{name}" for name in _WRAPPED]
    if cuda and source.name in _CUDA_HOST_CODE:
        flags += ["-isystem", str(toolchain.headers(cuda))]
    # Nowhere else, so that builds for different architectures share the other objects.
    if cuda and source.is_relative_to(_GPU_RUNTIME) and (only := architectures.only(cuda)):
        flags += [f"-DTCGEMM_ARCH={only}"]
    return flags + _sanitizer_flags(source) + shlex.split(os.environ.get("CFLAGS", ""))


def link_flags() -> list[str]:
    flags = ["-shared", "-pthread", "-Wl,--exclude-libs,ALL", "-lm", "-ldl", "-lrt"]
    if is_set("TCGEMM_THREAD_RUNTIME"):
        flags += [f"-Wl,--wrap={name}" for name in _WRAPPED]
    if _sanitizer() == "address":  # the other sanitizers' libraries must be preloaded
        flags += ["-fsanitize=undefined"]
    return flags + shlex.split(os.environ.get("LDFLAGS", ""))


def _cuda_flags(source: Path, cuda: Path) -> list[str]:
    # With these, the module needs no C++ library.
    host = "-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-rtti,-fno-threadsafe-statics"
    flags = ["-std=c++17", f"-I{SOURCES}", "-O3", "--threads=0", f"-Xcompiler={host},-Wall,-Wextra"]
    flags += ["-Xptxas=--warn-on-spills", "-Xfatbin=-compress-all"]
    flags += architectures.gencode_flags(source, cuda)
    return flags + (["--Werror=all-warnings"] if is_set("TCGEMM_WERROR") else [])


def compile_command(source: Path, cuda: Path | None) -> list[str]:
    """All but the names of the outputs."""
    if cuda and source.suffix == ".cu":
        return [str(cuda / "bin/nvcc"), *_cuda_flags(source, cuda), "-c", str(source)]
    return [*c_compiler(), *c_flags(source, cuda), "-c", str(source)]

"""Runs clang-tidy on every C and CUDA source, each with the flags that build it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from buildsys import commands, toolchain


def _flags(source: Path, cuda: Path | None) -> list[str]:
    if cuda is None or source.suffix != ".cu":
        return commands.c_flags(source, cuda)
    flags = ["-x", "cuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={cuda}"]
    flags += ["-isystem", str(cuda / "include/cccl"), "-isystem", "buildsys/tidy_include"]
    return [*flags, "-Wno-unknown-cuda-version", "-std=c++17", f"-I{commands.SOURCES}"]


def _is_tidy(source: Path, cuda: Path | None) -> bool:
    tool = Path(sys.executable).with_name("clang-tidy")
    command = [str(tool), "--quiet", str(source), "--", *_flags(source, cuda)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        print(process.stdout, process.stderr, flush=True)
    return process.returncode == 0


def main() -> int:
    cuda = toolchain.cuda_root()
    sources = sorted({*commands.sources(cuda), *commands.sources(None), *commands.THREAD_RUNTIME})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda source: _is_tidy(source, cuda), sources))
    print(f"clang-tidy: {sum(verdicts)} of {len(sources)} files are clean")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

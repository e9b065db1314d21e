"""Compiles what changed, in parallel, and links the module."""

import hashlib
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

from buildsys import commands, toolchain

# A fixed place, because pip gives an editable install a new temporary folder each time.
OBJECTS = Path("build/objects")


def _run(command: list[str], output: Path) -> None:
    """An output appears whole or not at all, and a module that is loaded is never overwritten."""
    output.parent.mkdir(parents=True, exist_ok=True)
    partial = output.with_suffix(".partial.o")
    if subprocess.run([*command, "-o", str(partial)], check=False).returncode != 0:
        raise CompileError(f"this command failed: {shlex.join(command)}")
    partial.replace(output)


def _is_current(output: Path, dependencies: Path) -> bool:
    try:
        inputs = shlex.split(dependencies.read_text().replace("\\\n", " ").partition(":")[2])
        return all(os.path.getmtime(path) <= os.path.getmtime(output) for path in inputs)
    except FileNotFoundError:
        return False


def _compile(source: Path, cuda: Path | None) -> Path:
    command = commands.compile_command(source, cuda)
    # Each set of flags has objects of its own, so that going back to one costs nothing.
    flags_digest = hashlib.sha256(shlex.join(command).encode()).hexdigest()[:12]
    output = OBJECTS / source.with_suffix(f".{flags_digest}.o")
    dependencies = output.with_suffix(".d")
    if not _is_current(output, dependencies):
        print(f"compiling {source}", flush=True)
        _run([*command, "-MD", "-MF", str(dependencies)], output)
    return output


class BuildExtension(build_ext):
    def build_extension(self, ext: Extension) -> None:
        cuda = toolchain.cuda_root()
        print(f"building with CUDA from {cuda}" if cuda else "building for the CPU alone")
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = list(pool.map(lambda source: _compile(source, cuda), commands.sources(cuda)))
        inputs = [*objects, *([toolchain.static_runtime(cuda)] if cuda else [])]
        module = Path(self.get_ext_fullpath(ext.name))
        _run([*commands.c_compiler(), *map(str, inputs), *commands.link_flags()], module)

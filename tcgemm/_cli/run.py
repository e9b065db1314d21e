"""python -m tcgemm run: an unchanged program, under `accelerate`."""

import argparse
import atexit
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import tcgemm
from tcgemm._cli.arguments import reporting_errors

HELP = "run a program with its `@` accelerated"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m tcgemm run", description=HELP)
    parser.usage = "%(prog)s [-h] [--backend NAME] [--quiet] (script | -m module) [argument ...]"
    parser.add_argument("--backend", metavar="NAME", help="take every product there that it can")
    parser.add_argument("--quiet", action="store_true", help="print no report at the end")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="and its own arguments")
    parsed = parser.parse_args(arguments)
    program = parsed.program[parsed.program[:1] == ["--"] :]
    with reporting_errors(parser):
        if not program:
            raise ValueError("it needs a script, or -m and a module")
        if not parsed.is_module and not os.path.exists(program[0]):
            raise ValueError(f"there is no script {program[0]!r}")
        acceleration, parent = tcgemm.accelerate(backend=parsed.backend), os.getpid()

    @atexit.register  # so it comes after the program's threads and its own handlers
    def report() -> None:
        if os.getpid() == parent and not parsed.quiet:
            print(acceleration, file=sys.stderr)

    _run_as_python_would(program, parsed.is_module)


def _run_as_python_would(program: list[str], is_module: bool) -> None:
    """runpy's public functions discard `__main__` when they return. A file that the program left
    open would then never be flushed, and its threads could not pickle its classes."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    sys.argv[:] = program
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # what `python -m` calls
    if is_module:
        run_module(program[0])
        return
    path = os.path.abspath(program[0])
    ours = slice(0 if sys.flags.safe_path else 1)  # the entry that `python -m tcgemm` made
    if pkgutil.get_importer(path):  # a folder or a zip file
        sys.path[ours] = [path]
        run_module("__main__", alter_argv=False)
        return
    sys.path[ours] = [] if sys.flags.safe_path else [os.path.dirname(os.path.realpath(path))]
    module.__file__, module.__loader__ = path, SourceFileLoader("__main__", path)
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))

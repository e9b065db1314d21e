"""Runs code in a new interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tcgemm
from support import ROOT


def run_python(*arguments, **environment):
    """Runs a new interpreter that imports this same build, and returns it once it has succeeded."""
    path = os.pathsep.join([str(Path(tcgemm.__file__).parents[1]), os.getenv("PYTHONPATH", "")])
    process = subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def run_with_test_modules(source, **environment):
    """The script can import the tests' modules, and has thread_controls as `controls`."""
    prelude = f"sys.path.append({str(ROOT / 'tests')!r})\n"
    prelude += "from support import thread_controls as controls\n"
    return run_script(prelude + textwrap.dedent(source), **environment)


def run_script(source, **environment):
    prelude = "import os, sys, warnings, numpy as np, tcgemm\n"
    return run_python("-c", prelude + textwrap.dedent(source), **environment)

"""What TCGEMM_ARCH compiles, and for which GPUs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

PRINT_COMMANDS = """
from pathlib import Path
from buildsys import commands, toolchain
toolchain.version = lambda root: {version}
for source in commands.sources(Path("toolkit")):
    print(*commands.compile_command(source, Path("toolkit")))
"""


def dry_build(architecture, version=13000):
    command = [sys.executable, "-c", PRINT_COMMANDS.format(version=version)]
    environment = {"TCGEMM_ARCH": str(architecture)}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def compile_commands(architecture=""):
    process = dry_build(architecture)
    assert process.returncode == 0, process.stderr
    return {Path(line.split()[-1]): line for line in process.stdout.splitlines()}


def outputs(command):
    """Pairs of a virtual architecture and what is made from it."""
    flags = re.findall(r"-gencode=arch=(\w+),code=(\S+)", command)
    return {(virtual, code) for virtual, codes in flags for code in re.findall(r"\w+", codes)}


@pytest.fixture(scope="module")
def full():
    return compile_commands()


@pytest.mark.parametrize("architecture", [75, 80, 90, 100, 120])
def test_one_architecture_has_the_full_builds_machine_code_and_ptx_of_it(full, architecture):
    chosen = compile_commands(architecture)
    for source in (path for path in full if path.suffix == ".cu"):
        wanted = {pair for pair in outputs(full[source]) if f"sm_{architecture}" in pair[1]}
        if "sm90" not in source.parts:
            wanted |= {(virtual, virtual) for virtual, _ in wanted}
        assert (source in chosen) == bool(wanted)
        assert outputs(chosen.get(source, "")) == wanted


def test_each_gpu_lacks_only_the_kernels_that_it_cannot_run(full):
    hoppers = {path for path in full if path.suffix == ".cu" and "sm90" in path.parts}
    assert hoppers
    assert full.keys() == compile_commands(90).keys()
    assert full.keys() - compile_commands(80).keys() == hoppers
    not_for_turing = full.keys() - compile_commands(75).keys() - hoppers
    assert {path.stem for path in not_for_turing} == {
        "wmma_bf16",
        "wmma_f64",
        "wmma_tf32",
        "wmma_weight_bf16",
    }


def test_the_runtime_alone_is_told(full):
    told = {path for path, line in compile_commands(80).items() if "-DTCGEMM_ARCH=80" in line}
    assert told == {path for path in full if path.parent == Path("csrc/gpu/runtime")}
    assert not any("TCGEMM_ARCH" in line for line in full.values())


@pytest.mark.parametrize(("value", "version"), [("sm_90", 13000), (70, 13000), (100, 12040)])
def test_a_bad_value_is_refused(value, version):
    process = dry_build(value, version)
    assert process.returncode == 1
    assert process.stderr.startswith(f"TCGEMM_ARCH is '{value}', but it must be 75, 80, 90")

"""Which CUDA compiler a build takes, what it builds for, and what it refuses."""

import os
import subprocess
import sys

import pytest
from support import ROOT


def make_toolkit(root, version, headers="include"):
    for folder in ("bin", headers):
        (root / folder).mkdir(parents=True)
    (root / "bin/nvcc").touch()
    (root / headers / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")


def make_driver(root, version):
    source = f"int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}"
    command = ["cc", "-shared", "-xc", "-", "-o", root / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True, env={"PATH": os.environ["PATH"]})


def in_build(root, source="print(*toolchain.extra_requirements())", **settings):
    """With the toolkit and the driver in `root`. Returns all that is printed."""
    prelude = "import platform, sysconfig; from pathlib import Path\n"
    prelude += "from buildsys import commands, toolchain\n"
    environment = {"CUDA_HOME": str(root), "LD_LIBRARY_PATH": str(root), **settings}
    command = [sys.executable, "-c", prelude + source]
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert "Traceback" not in process.stderr
    return process.stdout + process.stderr


@pytest.mark.parametrize(("version", "fetches"), [(11080, True), (12040, False), (13000, False)])
def test_the_compiler_is_fetched_if_the_toolkit_is_too_old(tmp_path, version, fetches):
    make_toolkit(tmp_path, version)
    make_driver(tmp_path, 13000)
    assert ("nvidia-cuda-nvcc" in in_build(tmp_path)) == fetches


@pytest.mark.parametrize("source", ["toolchain.extra_requirements()", "toolchain.cuda_root()"])
@pytest.mark.parametrize("toolkit", [None, 13000])
@pytest.mark.parametrize("driver", [11080, 12000, 12090])
def test_nothing_is_built_that_the_driver_cannot_run(tmp_path, driver, toolkit, source):
    make_driver(tmp_path, driver)
    if toolkit:
        make_toolkit(tmp_path, toolkit)
    refusal = in_build(tmp_path, source)
    assert f"supports CUDA {driver // 1000}.{driver % 1000 // 10}." in refusal
    assert "update the driver to 580" in refusal
    assert ("Toolkit from 12.4 to 12.9" in refusal) == (driver >= 12000)
    assert in_build(tmp_path, source, TCGEMM_CUDA="0") == ""


def test_an_older_driver_takes_any_toolkit_of_its_major_version(tmp_path):
    make_driver(tmp_path, 12000)
    make_toolkit(tmp_path, 12090)
    assert in_build(tmp_path, "print(toolchain.cuda_root())") == f"{tmp_path}\n"


def test_with_the_gpus_hidden_the_build_is_for_another_machine(tmp_path):
    make_driver(tmp_path, 12000)
    assert "nvidia-cuda-nvcc" in in_build(tmp_path, TCGEMM_CUDA="1", CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize(
    ("version", "has_blackwell"), [(12060, False), (12080, True), (13000, True)]
)
def test_blackwell_gets_machine_code_where_the_toolkit_has_it(tmp_path, version, has_blackwell):
    make_toolkit(tmp_path, version)
    source = f"""
for kernel in Path("csrc/gpu/kernels/portable").glob("*.cu"):
    print(*commands.compile_command(kernel, Path({str(tmp_path)!r})))"""
    assert {"sm_100,sm_120" in line for line in in_build(tmp_path, source).splitlines()} == {
        has_blackwell
    }


def test_condas_toolkit_for_arm(tmp_path):
    make_toolkit(tmp_path, 13000, "targets/sbsa-linux/include")
    source = "platform.machine = lambda: 'aarch64'; print(toolchain.installed_toolkit())"
    assert in_build(tmp_path, source, CUDA_VISIBLE_DEVICES="") == f"{tmp_path}\n"


@pytest.mark.parametrize("step", ["toolchain.extra_requirements()", "import setup"])
def test_free_threaded_python_is_refused(tmp_path, step):
    source = f"sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1; {step}"
    assert "this Python is free-threaded" in in_build(tmp_path, source)

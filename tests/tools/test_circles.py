"""The check that includes and imports point one way, on small trees."""

import subprocess
import sys

import pytest
from support import ROOT


@pytest.fixture
def faults(tmp_path):
    def check(files):
        for name, text in {"tcgemm/__init__.py": "", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-m", "buildsys.circles"]
        process = subprocess.run(
            command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
        )
        assert not process.stderr
        return process.stdout.splitlines() if process.returncode else []

    return check


def units(circle):
    return set(circle.removeprefix("a circle: ").split(" -> "))


def test_includes_that_point_down_pass(faults):
    assert not faults(
        {
            "csrc/base/a.h": "#include <stdint.h>",
            "csrc/base/a.c": '#include "base/a.h"\n// #include "gpu/a.cuh"',
            "csrc/gpu/a.cuh": '#include "base/a.h"',
            "csrc/gpu/kernels/a.cu": '#include "gpu/a.cuh"',
        }
    )


@pytest.mark.parametrize("spelling", ['"plan/a.h"', '"a.h"', '"../plan/a.h"', "<plan/a.h>"])
def test_a_header_and_its_source_are_one_unit(faults, spelling):
    [circle] = faults(
        {
            "csrc/plan/a.h": "",
            "csrc/plan/a.c": '#include "plan/b.h"',
            "csrc/plan/b.h": "",
            "csrc/plan/b.c": f"#include {spelling}",
        }
    )
    assert units(circle) == {"plan/a", "plan/b"}


def test_each_circle_is_shown_in_the_order_of_its_includes(faults):
    edges = "ab", "bc", "ca", "xy", "yx"
    first, second = faults({f"csrc/cpu/{a}.h": f'#include "cpu/{b}.h"' for a, b in edges})
    assert "cpu/a -> cpu/b" in first
    assert units(second) == {"cpu/x", "cpu/y"}


@pytest.mark.parametrize(
    ("ours", "theirs"), [("base", "host"), ("plan", "python"), ("cpu", "gpu"), ("gpu", "cpu")]
)
def test_a_layer_includes_only_lower_ones(faults, ours, theirs):
    files = {f"csrc/{ours}/deep/a.c": f'#include "{theirs}/b.h"', f"csrc/{theirs}/b.h": ""}
    [fault] = faults(files)
    assert fault.endswith(f"{theirs}/ is not below {ours}/")


def test_a_new_folder_needs_a_layer(faults):
    [fault] = faults({"csrc/new/a.c": '#include "base/b.h"', "csrc/base/b.h": ""})
    assert "in no layer" in fault


@pytest.mark.parametrize(
    ("source", "is_edge"),
    [
        ("import tcgemm.a", True),
        ("from tcgemm import a", True),
        ("from tcgemm.a import name", True),
        ("from . import a", True),
        ("from .a import name", True),
        ("def later():\n    import tcgemm.a", True),
        ("if TYPE_CHECKING:\n    import tcgemm.a", False),
        ("if typing.TYPE_CHECKING:\n    import tcgemm.a", False),
        ("if TYPE_CHECKING:\n    pass\nelse:\n    import tcgemm.a", True),
        ("import a", False),
    ],
)
def test_which_imports_close_a_circle(faults, source, is_edge):
    found = faults({"tcgemm/a.py": "import tcgemm.b", "tcgemm/b.py": source})
    assert list(map(units, found)) == [{"tcgemm.a", "tcgemm.b"}] * is_edge


@pytest.mark.parametrize(("name", "is_edge"), [("gemm", True), ("_core", False)])
def test_a_module_may_take_another_from_its_package_but_not_a_name(faults, name, is_edge):
    found = faults(
        {
            "tcgemm/__init__.py": "from tcgemm.a import thing",
            "tcgemm/a.py": f"from tcgemm import {name}",
            "tcgemm/_core.pyi": "from tcgemm.a import thing",
        }
    )
    assert list(map(units, found)) == [{"tcgemm", "tcgemm.a"}] * is_edge


def test_an_import_runs_the_packages_on_its_way(faults):
    [circle] = faults(
        {
            "tcgemm/a.py": "import tcgemm.inner.b",
            "tcgemm/inner/__init__.py": "import tcgemm.a",
            "tcgemm/inner/b.py": "",
        }
    )
    assert units(circle) == {"tcgemm.a", "tcgemm.inner"}

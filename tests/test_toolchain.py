"""Which CUDA compiler a build takes."""

import pytest
from support import ROOT, run_python


@pytest.mark.parametrize(("version", "fetches"), [(11080, True), (12040, False), (13000, False)])
def test_the_compiler_is_fetched_if_the_toolkit_is_too_old(tmp_path, version, fetches):
    for folder in ("bin", "include"):
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/nvcc").touch()
    (tmp_path / "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
    needs = run_python(ROOT / "buildsys/toolchain.py", CUDA_HOME=str(tmp_path), TCGEMM_CUDA="1")
    assert ("nvidia-cuda-nvcc" in needs.stdout) == fetches

import sys
from pathlib import Path

from setuptools import Extension, setup

sys.path.insert(0, str(Path(__file__).parent))
from buildsys.extension import BuildExtension
from buildsys.toolchain import check_python

check_python()

setup(
    ext_modules=[Extension("tcgemm._core", sources=[], py_limited_api=True)],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)

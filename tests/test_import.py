"""What `import tcgemm` loads. `python -m benchmarks.imports` times it."""

from support import run_python

# Each takes a millisecond or less. Time any other before adding it here.
LIGHT_MODULES = {"__future__", "copy", "dataclasses", "html", "html.entities", "numpy.typing"}


def test_the_import_adds_only_light_modules_to_numpys():
    program = """
import sys, numpy
before = set(sys.modules)
import tcgemm
print(*set(sys.modules) - before)
"""
    added = run_python("-c", program).stdout.split()
    others = {name for name in added if not name.startswith(("tcgemm", "numpy._typing"))}
    assert others <= LIGHT_MODULES

"""What `import tcgemm` loads. `python -m benchmarks.imports` times it."""

from support.processes import run_python

# Some version of NumPy loads each of these anyway, or it is quick. Time any other before adding it.
LIGHT_MODULES = [
    *(
        "__future__",
        "atexit",
        "reprlib",
        "collections.abc",
        "contextlib",
        "contextvars",
        "dataclasses",
        "html",
    ),
    *("importlib", "importlib.util", "math", "operator", "platform", "threadpoolctl", "typing"),
    *("numpy.lib.array_utils", "numpy.typing"),
]


def test_the_import_adds_only_light_modules_to_numpys():
    program = f"""
import sys, numpy, {", ".join(LIGHT_MODULES)}
before = set(sys.modules)
import tcgemm
print(*set(sys.modules) - before)
"""
    added = run_python("-c", program).stdout.split()
    assert {name.partition(".")[0] for name in added} == {"tcgemm"}

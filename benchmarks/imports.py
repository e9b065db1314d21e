"""python -m benchmarks.imports: what `import tcgemm` adds to NumPy's import, as Markdown."""

import subprocess
import sys
import tempfile
from statistics import median

from benchmarks.tables import Table, print_as_markdown

ROUNDS = 21
TARGET_MILLISECONDS = 20

_PROGRAM = """
from time import perf_counter
start = perf_counter()
import numpy
middle = perf_counter()
import tcgemm
print(middle - start, perf_counter() - middle)
"""


def imports() -> Table:
    with tempfile.TemporaryDirectory() as bytecode:
        # The first run fills this cache, as pip does on installing. -E lets it be written.
        command = [sys.executable, "-E", "-X", f"pycache_prefix={bytecode}", "-c", _PROGRAM]
        runs = [subprocess.check_output(command).split() for _ in range(ROUNDS + 1)][1:]
    numpy, ours = ([1e3 * float(seconds) for seconds in each] for each in zip(*runs, strict=True))
    missed = "" if median(ours) < TARGET_MILLISECONDS else ", **missed**"
    yield "Import", "Least, ms", "Median, ms", "Target"
    yield "`numpy`", f"{min(numpy):.1f}", f"{median(numpy):.1f}", ""
    yield (
        "then `tcgemm`",
        f"{min(ours):.1f}",
        f"{median(ours):.1f}",
        f"{TARGET_MILLISECONDS}{missed}",
    )


if __name__ == "__main__":
    print_as_markdown(imports())

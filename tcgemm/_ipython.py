"""`%load_ext tcgemm`. IPython looks these two names up in the package."""

from typing import Any

from tcgemm._accelerate import Acceleration, accelerate

_accelerations: dict[Any, Acceleration] = {}  # by shell


def load_ipython_extension(shell: Any) -> None:
    """Start `accelerate`, and add `%tcgemm`, which gives its report."""
    acceleration = _accelerations[shell] = accelerate()

    def report(line: str) -> Acceleration:
        """The products that NumPy was asked for since `%load_ext tcgemm`."""
        return acceleration

    shell.register_magic_function(report, "line", "tcgemm")


def unload_ipython_extension(shell: Any) -> None:
    _accelerations.pop(shell).stop()

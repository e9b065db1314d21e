"""Imported first: in a clone that was never built, Python would blame a circular import."""

from importlib.util import find_spec

if not find_spec("tcgemm._core"):
    raise ImportError(
        "this copy of tcgemm is a clone that has not been built; "
        "run `make` in it, or leave its folder to use an installed one"
    )

"""NumPy computes in the thread's floating-point mode, which another library may have changed."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tcgemm import _core

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def in_default_float_mode(
    function: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    @functools.wraps(function)
    def wrapper(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        __tracebackhide__ = True
        return _core.in_default_float_mode(functools.partial(function, *arguments, **keywords))

    return wrapper

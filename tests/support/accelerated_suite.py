"""A pytest plugin that runs another library's tests on tcgemm, with TCGEMM_BACKEND as the back end.

`@` is accelerated, and `numpy.einsum` is ours. With EINSUM_ON_DEVICE, its arrays go there and back.
"""

import os

import numpy as np
import pytest

import tcgemm

acceleration = tcgemm.accelerate()
einsum_calls = 0


def _uploaded(x):
    is_taken = type(x) is np.ndarray and x.dtype.char in "?bBhHiIlLqQefdFD"
    return tcgemm.to_device(x) if is_taken else x


def _einsum(*arguments, **keywords):
    global einsum_calls
    einsum_calls += 1
    # A device array takes no unsafe cast from a complex type, and cannot meet an object array.
    is_plain = keywords.get("casting", "safe") == "safe" and all(
        _uploaded(x) is not x for x in arguments if isinstance(x, np.ndarray)
    )
    if not (os.getenv("EINSUM_ON_DEVICE") and is_plain and isinstance((*arguments, 0)[0], str)):
        return tcgemm.einsum(*arguments, **keywords)
    result = tcgemm.einsum(*map(_uploaded, arguments), **keywords)
    return result.numpy()[()] if isinstance(result, tcgemm.DeviceArray) else result


np.einsum = _einsum


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    taken = sum(kind.calls for kind in acceleration.products if kind.where != "NumPy")
    terminalreporter.write_line(f"tcgemm took {taken} products and {einsum_calls} einsums")

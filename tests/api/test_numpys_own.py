"""The installed NumPy's own tests of matmul, pointed at tcgemm's."""

import numpy as np
import pytest
from numpy._core.tests import test_multiarray as numpys
from support.cases import BACKENDS

import tcgemm

# Tensor cores lack some types, and naming them is then an error by design.
LACK_TYPES = ("emulated", "wmma", "wgmma")


def is_refusal(error, backend):
    return backend in LACK_TYPES and "cannot multiply" in str(error)


def takes(backend, code):
    try:
        tcgemm.matmul(*np.ones((2, 1, 1), code), backend=backend)
    except TypeError as error:
        if is_refusal(error, backend):
            return False
        raise
    return True


@pytest.fixture(params=["auto", "emulated", *BACKENDS], autouse=True)
def patched(request, monkeypatch):
    """A loop over types has those that the back end takes. Any other refusal skips the test."""
    backend, calls = request.param, []

    def matmul(*arguments, **keywords):
        calls.append(arguments)
        try:
            return tcgemm.matmul(*arguments, **keywords, backend=backend)
        except TypeError as error:
            if is_refusal(error, backend):
                pytest.skip(str(error))
            raise

    types = "".join(code for code in numpys.TestMatmul.types if takes(backend, code))
    assert "e" in types
    # Some loops leave out the first, which they take for bool.
    monkeypatch.setattr(numpys.TestMatmul, "types", types if "?" in types else "e" + types)
    monkeypatch.setattr(np, "matmul", matmul)
    monkeypatch.setattr(numpys.TestMatmul, "matmul", staticmethod(matmul))
    yield
    assert calls


class TestMatmul(numpys.TestMatmul):
    pass


test_matmul_axes = numpys.test_matmul_axes

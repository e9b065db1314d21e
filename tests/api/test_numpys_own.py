"""The installed NumPy's own tests of matmul, pointed at tcgemm's."""

import numpy as np
import pytest
from numpy._core.tests import test_multiarray as numpys
from support.cases import BACKENDS

import tcgemm


@pytest.fixture(params=["auto", "emulated", *BACKENDS], autouse=True)
def patched(request, monkeypatch):
    """Tensor cores lack some types, and naming them is then an error by design."""
    calls = []

    def matmul(*arguments, **keywords):
        calls.append(arguments)
        try:
            return tcgemm.matmul(*arguments, **keywords, backend=request.param)
        except TypeError as error:
            if request.param in ("cpu", "simt") or "cannot multiply" not in str(error):
                raise
        return tcgemm.matmul(*arguments, **keywords, backend="auto")

    monkeypatch.setattr(np, "matmul", matmul)
    monkeypatch.setattr(numpys.TestMatmul, "matmul", staticmethod(matmul))
    yield
    assert calls


class TestMatmul(numpys.TestMatmul):
    pass


test_matmul_axes = numpys.test_matmul_axes

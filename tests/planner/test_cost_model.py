"""What benchmarks/fit.py relies on."""

import numpy as np
import pytest

import tcgemm
from tcgemm import _core

pytestmark = pytest.mark.gpu


@pytest.fixture
def product():
    """Its workload, the planner's choice, and all the candidates."""
    a, b = (tcgemm.to_device(np.ones(shape, np.int32)) for shape in [(3, 5000), (5000, 700)])
    return _core.workload("gemm", a, b), *_core.survey("gemm", a, b)[-2:]


def test_the_choice_is_the_candidate_with_the_least_prediction(product):
    workload, chosen, candidates = product
    assert chosen == min(candidates, key=lambda each: _core.predict(workload, each, 0))


def test_a_prediction_follows_the_rate_and_the_constants(product):
    workload, chosen, _ = product
    constants, usual = _core.fitted({}), _core.predict(workload, chosen, 0)
    assert _core.predict(workload, chosen, 0.1) > 2 * usual
    try:
        _core.fitted({key: 1e9 for key in constants if key[1] == "START"})
        assert _core.predict(workload, chosen, 0) > 1e9
    finally:
        _core.fitted(constants)
    assert _core.predict(workload, chosen, 0) == usual


def test_a_workload_of_another_build_is_refused(product):
    workload, chosen, _ = product
    with pytest.raises(ValueError, match="not of this build"):
        _core.predict(workload[:-8], chosen, 0)

import pytest

import fairbayes as fb
from tests.model.tables import fit_of


@pytest.fixture(scope="session")
def fit():
    return fit_of()


@pytest.fixture(scope="session")
def fair(fit):
    return fit.project(fb.FalsePositiveRateParity(max_gap=0.03))

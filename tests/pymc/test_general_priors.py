"""PyMC distributions as priors on theta."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from fairbayes._pymc.prior import as_prior, is_proper


@pytest.mark.parametrize(
    ("build", "log_density"),
    [
        (lambda: pm.HalfCauchy.dist([1, 2, 3]), lambda x: stats.halfcauchy(0, [1, 2, 3]).logpdf(x)),
        (
            lambda: pm.MvStudentT.dist(4, mu=np.zeros(3), scale=np.eye(3)),
            stats.multivariate_t(np.zeros(3), df=4).logpdf,
        ),
    ],
)
def test_a_prior_with_an_entry_for_each_coefficient(build, log_density):
    theta = np.array([0.5, 1.0, 2.0])
    assert is_proper(build())
    assert as_prior(build(), 3).value(theta)[0] == pytest.approx(np.sum(log_density(theta)))

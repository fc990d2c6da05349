"""Means and quantiles over the effects of new levels, against quadrature and closed forms."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit, ndtr

from fairbayes._base.unknown_effects import UnknownEffects

RNG = np.random.default_rng(0)
PREDICTORS = np.array([[0, 0], [1, 0], [1, -2], [0, 0.1]])
SCALES = RNG.uniform(0.2, 1.2, (400, 2))
SCORES = RNG.normal([1, -2, 0.5, 3], 0.3, (400, 4))
VARIANCES = (SCALES[:, None] ** 2 * PREDICTORS**2).sum(axis=2)
UNKNOWN = UnknownEffects(PREDICTORS, SCALES)


def test_the_mean_under_a_log_link_is_lognormal():
    np.testing.assert_allclose(UNKNOWN.mean(np.exp, SCORES), np.exp(SCORES + VARIANCES / 2), 1e-5)


def test_the_mean_under_a_probit_link():
    exact = ndtr(SCORES / np.sqrt(1 + VARIANCES)).mean(axis=0)
    np.testing.assert_allclose(UNKNOWN.mean(ndtr, SCORES).mean(axis=0), exact, atol=1e-3)


@pytest.mark.parametrize("scale", [0.5, 3, 30])
def test_the_mean_under_a_logit_link_however_large_the_scale(scale):
    exact = integrate.quad(lambda z: expit(1.7 + scale * z) * stats.norm.pdf(z), -9, 9)[0]
    unknown = UnknownEffects(np.ones((1, 1)), np.full((1000, 1), scale))
    assert unknown.mean(expit, np.full((1000, 1), 1.7)).mean() == pytest.approx(exact, abs=5e-4)


@pytest.mark.parametrize("share", [0.025, 0.9])
def test_a_quantile_is_that_of_the_mixture(share):
    found = UNKNOWN.quantile(SCORES, share)
    assert found[0] == np.quantile(SCORES[:, 0], share)
    below = stats.norm.cdf(found[1:], SCORES[:, 1:], np.sqrt(VARIANCES[:, 1:])).mean(axis=0)
    np.testing.assert_allclose(below, share, atol=1e-5)

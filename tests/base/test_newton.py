"""Newton's method, against closed forms and scikit-learn."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fairbayes._base.logistic import logistic_mode
from fairbayes._base.newton import Quadratic, SmoothIterate, newton
from fairbayes._base.rows import Rows


def start(expand, guess):
    return SmoothIterate.before(expand, np.array([guess], float), np.zeros(1))


def hyperbola(x):
    """Whole steps from beyond 1 of its minimum, at 3, go ever further away."""
    height = np.hypot(1, x - 3)
    return Quadratic(height[0], (x - 3) / height, height[None] ** -3)


@pytest.mark.parametrize("guess", [-40, 0, 3, 4.5, 1000])
def test_steps_that_overshoot_are_halved(guess):
    last, converged = newton(start(hyperbola, guess), within=1e-8)
    assert converged and last.mode == pytest.approx(3, abs=1e-12)
    assert last.root**2 == pytest.approx(1)


def test_a_guess_that_overflows_is_drawn_back():
    def poisson(x):
        mean = np.where(x > 20, np.inf, np.exp(np.minimum(x, 20)))
        return Quadratic((mean - 5 * x)[0], mean - 5, mean[None])

    last, converged = newton(start(poisson, 5000), within=1e-8)
    assert converged and last.mode == pytest.approx(np.log(5), abs=1e-12)


@pytest.mark.parametrize("limit", [{"most_steps": 2}, {"most_halvings": 2}])
def test_a_run_that_is_cut_short_says_so(limit):
    assert not newton(start(hyperbola, 1000), within=1e-8, **limit)[1]


@pytest.mark.parametrize("seed", range(5))
def test_a_logistic_mode_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(200, 3)) * [0.1, 1, 10], rng.uniform(0, 3, 200)
    y = 1.0 * (X @ rng.normal(size=3) + rng.logistic(size=200) > 0)
    mode, hessian = logistic_mode(Rows(X, y, weights), np.full(3, 2.0))
    peer = LogisticRegression(C=0.5, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    np.testing.assert_allclose(mode, peer.fit(X, y, weights).coef_[0], atol=1e-8)

    def gradient(theta):
        return (weights * (expit(X @ theta) - y)) @ X + 2 * theta

    differences = [(gradient(mode + h) - gradient(mode - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(hessian, differences, rtol=1e-5, atol=1e-5)

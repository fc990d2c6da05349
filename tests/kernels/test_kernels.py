"""The compiled energies, forces and diagnostics against plain NumPy and ArviZ."""

from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import fairbayes as fb
from fairbayes._base.rows import Rows
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.scores import vote_share
from fairbayes._kernels.distinct import distinct_rows
from fairbayes._losses.traits import resolve_loss
from fairbayes._sampling import Gaussian, Target
from fairbayes._sampling.diagnostics import worst_diagnostics
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.threads import Worker
from tests.sampling.exact import FORMULAS, summed

LOSSES = {name: resolve_loss(name) for name in FORMULAS} | {
    "pinball": fb.losses.Pinball(quantile=0.8),
    "huber": fb.losses.Huber(delta=0.7),
    "tweedie": fb.losses.Tweedie(power=1.3),
}
quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)


def awkward_rows(rng, n, numeric, levels):
    """Repeated rows, dummies, a row of zeros, zero weights, and columns of unlike scale."""
    values = rng.integers(-3, 4, (n, numeric)) * 10.0 ** rng.integers(-2, 1, numeric)
    X = np.column_stack([np.ones(n), values, np.eye(levels)[rng.integers(0, levels, n)][:, 1:]])
    X[0] = 0
    weights = np.r_[1, rng.choice([0, 1, 1, 2.5], n - 1)] if rng.random() < 0.5 else np.ones(n)
    offset = rng.integers(-1, 2, n) / 2 if rng.random() < 0.3 else None
    return Rows(X, 1.0 * (rng.random(n) < 0.4), weights, offset=offset)


@quick
@given(
    st.sampled_from(sorted(FORMULAS)), st.integers(0, 10**6), st.integers(0, 9), st.integers(1, 6)
)
def test_the_energy_is_the_summed_loss_near_and_far(name, seed, numeric, levels):
    rng = np.random.default_rng(seed)
    rows = awkward_rows(rng, int(rng.choice([3, 50, 1700])), numeric, levels)
    if name == "gamma":  # its outcomes are positive
        rows = replace(rows, y=rows.y + 0.5)
    problem = Problem(Target(rows, LOSSES[name], 1.0), Gaussian.standard(rows.X.shape[1]))
    centre = 0.3 * rng.normal(size=problem.size)
    problem.focus(centre + 0.01 * rng.normal(size=(30, problem.size)))
    z = centre + np.logspace(-4, 0, 40)[:, None] * rng.normal(size=(40, problem.size))
    offset = 0.0 if rows.offset is None else rows.offset
    expected = summed(FORMULAS[name], rows.X, rows.y, rows.weights, offset)(problem.lifted(z))
    np.testing.assert_allclose(Worker(problem).evaluate(z)[:, -1], expected, rtol=1e-10, atol=1e-9)


def test_the_logistic_sum_over_many_alike_rows_and_extreme_scores():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 3)), 1.0 * (rng.random(5000) < 0.3)
    problem = Problem(
        Target(Rows(X, y, np.ones(5000)), LOSSES["logistic"], 1.0), Gaussian.standard(3)
    )
    z = np.r_[0, np.logspace(-3, 4, 20)][:, None] * rng.normal(size=(21, 3))
    expected = summed(FORMULAS["logistic"], X, y)(z)
    assert problem.density.table.levels.any()
    np.testing.assert_allclose(Worker(problem).evaluate(z)[:, -1], expected, rtol=1e-12)


def test_signs_too_close_for_float32_are_those_that_predict_gives():
    rng = np.random.default_rng(1)
    X, y = (
        np.column_stack([np.ones(4000), rng.normal(size=(4000, 4))]),
        1.0 * (rng.random(4000) < 0.5),
    )
    problem = Problem(
        Target(Rows(X, y, np.ones(4000)), LOSSES["zero_one"], 1.0), Gaussian.standard(5)
    )
    near = 0.02 * rng.normal(size=(300, 4))
    problem.focus(near)
    theta = problem.lifted(near)
    closest = X[np.abs(theta @ X.T).argmin(axis=1)]
    shift = (theta * closest).sum(axis=1) + rng.choice([-1e-12, 1e-12], 300)
    z = problem.to_chart(theta - closest * (shift / (closest**2).sum(axis=1))[:, None])
    theta, worker = problem.lifted(z), Worker(problem)
    errors = [(vote_share(LinearScores(X, draw[None])) != y).sum() for draw in theta]
    in_float32 = ((theta.astype("f4") @ X.T.astype("f4") > 0) != y).sum(axis=1)
    assert (in_float32 != errors).mean() > 0.2
    np.testing.assert_array_equal(worker.evaluate(z)[:, -1], errors)
    assert 0 < worker.scratch.work[1] < 300 * 4000 / 3


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_reweighting_gives_the_reweighted_loss(name):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(1500, 3)), 1.0 * (rng.random(1500) < 0.4)
    X[1], y[:2] = X[0], [0, 1]
    target = Target(Rows(X, y, np.ones(1500)), LOSSES[name], 1.0)
    problem = Problem(target, Gaussian.standard(3), reweightable=True)
    z, weights = 0.1 * rng.normal(size=(30, problem.size)), np.r_[3.0, 0, rng.poisson(1, 1498)]
    problem.focus(z)
    expected = summed(FORMULAS[name], X, y, weights)(problem.lifted(z))
    np.testing.assert_allclose(Worker(problem.reweighted(weights)).evaluate(z)[:, -1], expected)


@quick
@given(st.integers(0, 10**6))
def test_distinct_rows_match_numpy(seed):
    X = np.random.default_rng(seed).integers(0, 3, (80, 4)) * 1.0
    first, group = distinct_rows(X, np.array([0, 2]), X[:, 3:])
    np.testing.assert_array_equal(X[first][group][:, [0, 2, 3]], X[:, [0, 2, 3]])
    assert len(first) == len(np.unique(X[:, [0, 2, 3]], axis=0))


@pytest.mark.parametrize(("correlation", "apart"), [(0.0, 0.0), (0.9, 0.0), (0.5, 0.3)])
def test_diagnostics_match_arviz(correlation, apart):
    noise = np.random.default_rng(3).normal(size=(4, 1001, 3))
    x = np.round(
        lfilter([1], [1, -correlation], noise, axis=1) + apart * np.arange(4)[:, None, None], 1
    )
    r_hat, ess = worst_diagnostics(x)
    assert r_hat == pytest.approx(max(az.rhat(x[..., k]) for k in range(3)), abs=1e-6)
    assert ess == pytest.approx(min(az.ess(x[..., k], method="bulk") for k in range(3)), rel=0.02)

"""The compiled paths against exact posteriors."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import fairbayes as fb
from fairbayes._base.rows import Groups, Rows
from fairbayes._kernels.moves import MENU
from fairbayes._losses.traits import Traits, resolve_loss
from fairbayes._sampling import Gaussian, Target, pilot, sample, sample_particles, start
from fairbayes._sampling.annealing import anneal, resample
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.rung import Rung, stack
from fairbayes._sampling.threads import Threads, Worker
from tests.sampling.exact import (
    FORMULAS,
    LIMIT,
    Exact,
    normal_points,
    on_the_circle,
    summed,
    table,
)

QUIET = {"random_seed": 1, "progressbar": False}
X, SCORE, Y = table()
ONES = np.ones(len(Y))
POINTS = normal_points(3)
ZERO_ONE = FORMULAS["zero_one"]


@pytest.fixture(autouse=True)
def compiled_moves(monkeypatch):
    """Smooth losses would otherwise take the path of test_exact_independent.py."""
    monkeypatch.setattr("fairbayes._sampling.proposals.compiled_cost", lambda *_: 0.0)


@pytest.mark.parametrize(
    ("name", "loss", "rate"),
    [
        ("zero_one", fb.losses.ZeroOne(), 0.6),
        ("logistic", fb.losses.Logistic(), 0.5),
        ("hinge", fb.losses.Hinge(), 0.3),
        ("absolute", fb.losses.Absolute(), 0.2),
        ("squared", fb.losses.Squared(), 0.08),
        ("pinball", fb.losses.Pinball(quantile=0.8), 0.4),
        ("huber", fb.losses.Huber(delta=0.7), 0.3),
        ("poisson", fb.losses.Poisson(), 0.04),
        ("gamma", fb.losses.Gamma(), 0.08),
        ("tweedie", fb.losses.Tweedie(power=1.3), 0.05),
    ],
)
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "weights and offset"])
def test_every_loss(name, loss, rate, extras):
    rng = np.random.default_rng(2)
    y = Y if loss.task == "classification" else SCORE + rng.normal(size=len(Y))
    y = rng.poisson(np.exp(SCORE / 2)) * 1.0 if name in ("poisson", "tweedie") else y
    y = rng.gamma(y) if name == "tweedie" else np.exp(y / 2) if name == "gamma" else y
    weights = rng.integers(0, 3, len(y)) * 1.0 if extras else ONES
    offset = rng.normal(0, 0.5, len(y)) if extras else None
    draws = sample(Target(Rows(X, y, weights, offset=offset), loss, rate), **QUIET)
    energy = summed(FORMULAS[name], X, y, weights, offset if extras else 0.0)
    Exact(POINTS, energy, rate).check(draws.theta)
    np.testing.assert_allclose(draws.stats["risk"][0], energy(draws.theta[0]) / weights.sum())


@pytest.mark.parametrize("kind", [fb.losses.ZeroOne, fb.losses.Logistic, fb.losses.Hinge])
def test_unequal_costs(kind):
    formula = FORMULAS[Traits(kind()).name]
    draws = sample(Target(Rows(X, Y, ONES), kind(false_negative_cost=3), 0.2), **QUIET)
    Exact(POINTS, summed(formula, X, Y, 1 + 2 * Y), 0.2).check(draws.theta)


@pytest.mark.parametrize("mean", [0.0, 0.7])
@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_a_correlated_prior(name, mean):
    prior = Gaussian(np.full(3, mean), np.array([[1.5, 0, 0], [0.8, 0.6, 0], [-0.5, 0.2, 1.0]]))
    target = Target(Rows(X, Y, ONES), resolve_loss(name), 0.5)
    exact = Exact(prior.mean + POINTS @ prior.root.T, summed(FORMULAS[name], X, Y), 0.5)
    exact.check(sample(target, prior=prior, **QUIET).theta)


def test_one_coefficient():
    x = X[:, 1:2] * np.r_[np.ones(30), -np.ones(10)][:, None]
    draws = sample(Target(Rows(x, Y, ONES), fb.losses.ZeroOne(), 0.2), **QUIET)
    Exact(normal_points(1, 12), summed(ZERO_ONE, x, Y), 0.2, is_quadrature=True).check(draws.theta)


@pytest.mark.parametrize("ladder", ["chosen", "whole"])
def test_a_rough_posterior_on_the_circle(ladder, monkeypatch):
    if ladder == "whole":
        monkeypatch.setattr(pilot, "_choose_ladder", lambda stages: stages)
    x, _, y = table(n=1500, d=2)
    draws = sample(Target(Rows(x, y, np.ones(1500)), fb.losses.ZeroOne(), 1.0), **QUIET)
    assert ladder == "chosen" or draws.attrs["rungs"] > 3
    on_the_circle(x, y, 1.0).check(draws.theta)


def test_the_start_from_the_smoothed_mode(monkeypatch):
    monkeypatch.setattr("fairbayes._sampling.start._ANNEALING_BUDGET", 0)
    monkeypatch.setattr(start, "from_prior", None)
    x, _, y = table(n=1500, d=2)
    draws = sample(Target(Rows(x, y, np.ones(1500)), fb.losses.ZeroOne(), 0.1), **QUIET)
    on_the_circle(x, y, 0.1).check(draws.theta)


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_proposals_evaluated_ahead(name, monkeypatch):
    """Large tables take this path. The rows span several chunks."""
    monkeypatch.setattr("fairbayes._sampling.problem.CACHE", 0)
    x, _, y = table(n=5000, d=2)
    rate = 0.02 if name == "zero_one" else 0.005
    target = Target(Rows(x, y, np.ones(5000)), resolve_loss(name), rate)
    assert Problem(target, Gaussian.standard(2)).density.pooled
    draws = sample(target, **QUIET)
    energy = summed(FORMULAS[name], x, y)
    np.testing.assert_allclose(draws.stats["risk"][0], energy(draws.theta[0]) / 5000)
    exact = (
        on_the_circle(x, y, rate)
        if name == "zero_one"
        else Exact(normal_points(2, 13), energy, rate)
    )
    exact.check(draws.theta)


def test_the_conjugate_posterior_with_categories():
    rng = np.random.default_rng(0)
    design = np.column_stack([table(600, 7)[0], np.eye(12)[rng.integers(0, 12, 600)][:, 1:]])
    y = design @ rng.normal(size=18) + rng.normal(size=600)
    draws = sample(Target(Rows(design, y, np.ones(600)), fb.losses.Squared(), 0.5), **QUIET)
    precision = design.T @ design + np.eye(18)
    white = (draws.theta - np.linalg.solve(precision, design.T @ y)) @ np.linalg.cholesky(precision)
    error = draws.attrs["ess_bulk"] ** -0.5
    assert np.abs(white.mean(axis=(0, 1))).max() < LIMIT * error
    assert np.abs(np.cov(white.reshape(-1, 18).T) - np.eye(18)).max() < LIMIT * 2**0.5 * error


@pytest.mark.parametrize("name", ["logistic", "hinge"])
def test_the_warp_of_a_wide_category(name, monkeypatch):
    monkeypatch.setattr("fairbayes._sampling.problem.SPARSE_SIZE", 0)
    monkeypatch.setattr("fairbayes._sampling.modes._SPARSE_SHARE", 1)
    design = np.column_stack([X[:, 1], np.eye(3)[np.arange(len(Y)) % 3]])
    target = Target(Rows(design, Y, ONES), resolve_loss(name), 0.3)
    prior = Gaussian(np.array([0.5, 0, -0.3, 0]), np.diag([1.5, 0.7, 1.0, 0.5]))
    assert Problem(target, prior, at_one_rate=True).is_warped
    points = prior.mean + normal_points(4) @ prior.root
    exact = Exact(points, summed(FORMULAS[name], design, Y), 0.3)
    exact.check(sample(target, prior=prior, **QUIET).theta)


def test_annealing_that_runs_out_of_budget_ends_and_biases_nothing(monkeypatch):
    x, _, y = table(n=1500, d=2)
    problem = Problem(
        Target(Rows(x, y, np.ones(1500)), fb.losses.ZeroOne(), 1.0), Gaussian.standard(2)
    )

    def work():
        rng = np.random.default_rng(0)
        with Threads(problem, 1) as threads:
            stages = anneal(threads, *start.from_prior(threads, rng, 160), rng)
        assert stages[-1].rung.rate == 1.0
        return np.array([stage.work for stage in stages])

    free = work()
    monkeypatch.setattr(Problem, "budget", free.sum() / 5)
    limited = work()
    assert limited[:-2].sum() < problem.budget and len(limited) < len(free)
    on_the_circle(x, y, 1.0).check(sample(problem.target, sweeps=40, **QUIET).theta)


class LogCosh(fb.losses.Loss):
    def __call__(self, score, y):
        return np.log(np.cosh(score - y))


class Step(fb.losses.Loss):
    task, scale_free = "classification", True

    def __call__(self, score, y):
        return 1.0 * ((score > 0) != y)


@pytest.mark.parametrize(("loss", "y"), [(LogCosh(), SCORE), (Step(), Y)])
def test_a_users_own_loss(loss, y):
    draws = sample(Target(Rows(X, y, ONES), loss, 0.4), **QUIET)
    Exact(POINTS, summed(loss, X, y), 0.4).check(draws.theta)


def penalised(name, groups, labels, measure, strength):
    def energy(theta):
        decisions, gaps = theta @ X.T > 0, []
        for label in labels:
            rates = np.array([decisions[:, (groups == g) & (label == Y)].mean(1) for g in range(3)])
            deviation = np.abs(rates - rates.mean(axis=0)).mean(axis=0)
            gaps.append(np.ptp(rates, axis=0) if measure == "range" else deviation)
        return summed(FORMULAS[name], X, Y)(theta) + len(Y) * strength * np.mean(gaps, axis=0)

    return energy


@pytest.mark.parametrize(
    ("name", "notion", "labels", "measure"),
    [
        ("zero_one", fb.FalsePositiveRateParity(), [0], "range"),
        ("zero_one", fb.TruePositiveRateParity(), [1], "mean_deviation"),
        ("zero_one", fb.EqualizedOdds(), [0, 1], "range"),
        ("logistic", fb.EqualizedOdds(), [0, 1], "mean_deviation"),
    ],
)
def test_the_penalised_posterior(name, notion, labels, measure):
    groups = np.arange(len(Y)) % 3
    rows = Rows(X, Y, ONES, Groups(groups, ("a", "b", "c")))
    target = Target(rows, resolve_loss(name), 0.4, fb.Penalty(notion, 0.7, measure=measure))
    draws = sample(target, **QUIET)
    energy = penalised(name, groups, labels, measure, 0.7)
    Exact(POINTS, energy, 0.4).check(draws.theta)
    np.testing.assert_allclose(draws.stats["risk"][0], energy(draws.theta[0]) / len(Y))


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_particles_and_their_evidence(name):
    target = Target(Rows(X, Y, ONES), resolve_loss(name), 0.6)
    draws = sample_particles(target, draws=300, chains=60, **QUIET)
    exact = Exact(POINTS, summed(FORMULAS[name], X, Y), 0.6)
    exact.check(draws.theta, runs=True)
    ratios = np.exp(draws.log_evidence - logsumexp(-0.6 * exact.energies, b=1 / len(POINTS)))
    assert abs(ratios.mean() - 1) < LIMIT * stats.sem(ratios)


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
@pytest.mark.parametrize("choice", range(len(MENU)))
def test_each_move_alone_keeps_the_posterior(name, choice):
    """Even from a badly tuned Gaussian. The pilot might otherwise never favour a wrong move."""
    rng = np.random.default_rng(choice)
    exact = Exact(POINTS[:32768], summed(FORMULAS[name], X, Y), 0.4)
    problem = Problem(Target(Rows(X, Y, ONES), resolve_loss(name), 0.4), Gaussian.standard(3))
    z = problem.to_chart(exact.points[rng.choice(resample(exact.weights(0.4), rng), 2000)])
    problem.focus(z)
    low, high = np.quantile(z, [0.2, 0.9], axis=0)
    rung = Rung.first(problem, 0.4, z, (low + high) / 2, np.diag((high - low) / 1.6))
    rung = rung.with_mixture(z[:200], rng)
    ladder = stack([rung])._replace(cumulative=1.0 * (np.arange(len(MENU)) >= choice)[None])
    worker = Worker(problem)
    states = worker.evaluate(z)
    worker.advance(ladder, states[:, None], rng, sweeps=25)
    assert (states[:, :-2] != z).any(axis=1).mean() > 0.8
    exact.check(problem.to_theta(states[:, :-2], rng).reshape(4, 500, 3))

"""Group effects against exact posteriors. A point is theta, and then the scales."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import fairbayes as fb
from fairbayes._base.rows import Groups, Rows
from fairbayes._kernels.moves import ACCEPTED, MENU, ROTATE, TRIES
from fairbayes._losses.traits import resolve_loss
from fairbayes._pymc.prior import as_prior
from fairbayes._sampling import Gaussian, Hierarchy, Target, sample, sample_particles, start
from fairbayes._sampling.annealing import resample
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.rung import Rung, stack
from fairbayes._sampling.threads import Worker
from tests.sampling.exact import FORMULAS, LIMIT, Exact, prior_points, summed, table
from tests.sampling.test_exact_arrays import QUIET, LogCosh, Step

COMMON, SCORE, _ = table(d=2)
LEVELS = np.eye(3)[np.arange(40) % 3]
X = np.column_stack([COMMON, LEVELS])
SCORE = SCORE + LEVELS @ [-1.0, 0.0, 1.2]
Y = (SCORE + 0.6 * np.random.default_rng(1).logistic(size=40) > 0) * 1.0
ONES, OWNERS, WIDTH = np.ones(40), np.zeros(3, int), 1.3
PRIOR = Hierarchy(Gaussian.standard(2), OWNERS, WIDTH)


def points(common, owners=OWNERS, power=16):
    scales = [stats.halfnorm(scale=WIDTH)] * (owners[-1] + 1)
    found = prior_points(*common, *[stats.norm()] * len(owners), *scales, power=power)
    d = len(common) + len(owners)
    found[:, len(common) : d] *= found[:, d + owners]
    return found


POINTS = points([stats.norm()] * 2)


def energy_of(formula, design, y, *more):
    return summed(formula, np.pad(design, [(0, 0), (0, 1)]), y, *more)


def whole(draws):
    return np.concatenate([draws.theta, draws.scales], axis=-1)


@pytest.mark.parametrize(
    ("name", "loss", "rate"),
    [
        ("zero_one", fb.losses.ZeroOne(), 0.5),
        ("logistic", fb.losses.Logistic(), 0.4),
        ("hinge", fb.losses.Hinge(), 0.2),
        ("absolute", fb.losses.Absolute(), 0.15),
        ("squared", fb.losses.Squared(), 0.05),
        ("pinball", fb.losses.Pinball(quantile=0.8), 0.3),
        ("huber", fb.losses.Huber(delta=0.7), 0.25),
        ("poisson", fb.losses.Poisson(), 0.03),
    ],
)
@pytest.mark.parametrize("extras", [False, True], ids=["plain", "weights and offset"])
def test_every_loss(name, loss, rate, extras):
    rng = np.random.default_rng(2)
    y = Y if loss.task == "classification" else SCORE + rng.normal(size=len(Y))
    y = rng.poisson(np.exp(SCORE / 2)) * 1.0 if name == "poisson" else y
    weights = rng.integers(0, 3, len(y)) * 1.0 if extras else ONES
    offset = rng.normal(0, 0.5, len(y)) if extras else None
    draws = sample(Target(Rows(X, y, weights, offset=offset), loss, rate), prior=PRIOR, **QUIET)
    energy = energy_of(FORMULAS[name], X, y, weights, offset if extras else 0.0)
    Exact(POINTS, energy, rate).check(whole(draws))


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_an_intercept_and_a_slope_by_level(name):
    levels, owners = np.eye(2)[np.arange(40) % 2], np.array([0, 0, 1, 1])
    design = np.column_stack([COMMON, levels, levels * COMMON[:, 1:]])
    target = Target(Rows(design, Y, ONES), resolve_loss(name), 0.4)
    draws = sample(target, prior=Hierarchy(Gaussian.standard(2), owners, WIDTH), **QUIET)
    energy = summed(FORMULAS[name], np.pad(design, [(0, 0), (0, 2)]), Y)
    Exact(points([stats.norm()] * 2, owners), energy, 0.4).check(whole(draws))


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
@pytest.mark.parametrize("size", [0, 1])
def test_few_common_coefficients(name, size):
    design = X[:, 2 - size :]
    target = Target(Rows(design, Y, ONES), resolve_loss(name), 0.4)
    draws = sample(target, prior=Hierarchy(Gaussian.standard(size), OWNERS, WIDTH), **QUIET)
    energy = energy_of(FORMULAS[name], design, Y)
    Exact(points([stats.norm()] * size), energy, 0.4).check(whole(draws))


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_a_users_prior_on_the_common_coefficients(name):
    prior = Hierarchy(as_prior(pm.Laplace.dist(0.3, 0.8), 2), OWNERS, WIDTH)
    draws = sample(Target(Rows(X, Y, ONES), resolve_loss(name), 0.4), prior=prior, **QUIET)
    exact = Exact(points([stats.laplace(0.3, 0.8)] * 2), energy_of(FORMULAS[name], X, Y), 0.4)
    exact.check(whole(draws))


@pytest.mark.parametrize(("loss", "y", "rate"), [(LogCosh(), SCORE, 0.2), (Step(), Y, 0.4)])
def test_a_users_own_loss(loss, y, rate):
    draws = sample(Target(Rows(X, y, ONES), loss, rate), prior=PRIOR, **QUIET)
    Exact(POINTS, energy_of(loss, X, y), rate).check(whole(draws))


def test_a_penalty():
    first = np.arange(40) % 2 == 0
    rows = Rows(X, Y, ONES, Groups(1 * first, ("a", "b")))
    target = Target(rows, fb.losses.ZeroOne(), 0.3, fb.Penalty(fb.DemographicParity(), 0.7))

    def energy(point):
        decisions = point[:, :-1] @ X.T > 0
        gap = np.abs(decisions[:, first].mean(axis=1) - decisions[:, ~first].mean(axis=1))
        return (decisions != Y).sum(axis=1) + 40 * 0.7 * gap

    Exact(POINTS, energy, 0.3).check(whole(sample(target, prior=PRIOR, **QUIET)))


@pytest.mark.parametrize("path", ["every rung", "from the surrogate"])
def test_the_other_paths_of_the_0_1_loss(path, monkeypatch):
    if path == "every rung":
        monkeypatch.setattr("fairbayes._sampling.pilot._choose_ladder", lambda stages: stages)
    else:
        monkeypatch.setattr("fairbayes._sampling.start._ANNEALING_BUDGET", 0)
        monkeypatch.setattr("fairbayes._sampling.start._LEAST_LOG_ODDS", -np.inf)
        monkeypatch.setattr(start, "from_prior", None)
    draws = sample(Target(Rows(X, Y, ONES), fb.losses.ZeroOne(), 0.5), prior=PRIOR, **QUIET)
    assert path != "every rung" or draws.attrs["rungs"] > 2
    Exact(POINTS, energy_of(FORMULAS["zero_one"], X, Y), 0.5).check(whole(draws))


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_particles_and_their_evidence(name):
    target = Target(Rows(X, Y, ONES), resolve_loss(name), 0.5)
    draws = sample_particles(target, draws=200, chains=50, prior=PRIOR, **QUIET)
    exact = Exact(POINTS, energy_of(FORMULAS[name], X, Y), 0.5)
    exact.check(whole(draws), runs=True)
    ratios = np.exp(draws.log_evidence - logsumexp(-0.5 * exact.energies, b=1 / len(POINTS)))
    assert abs(ratios.mean() - 1) < LIMIT * stats.sem(ratios)


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_each_move_alone_keeps_the_posterior(name):
    exact = Exact(POINTS, energy_of(FORMULAS[name], X, Y), 0.4)
    problem = Problem(Target(Rows(X, Y, ONES), resolve_loss(name), 0.4), PRIOR)
    for choice in range(len(MENU)):
        rng = np.random.default_rng(choice)
        z = problem.to_chart(exact.points[rng.choice(resample(exact.weights(0.4), rng), 1200)])
        low, high = np.quantile(problem.unwarped(0.4, z), [0.2, 0.9], axis=0)
        rung = Rung.first(problem, 0.4, z, (low + high) / 2, np.diag((high - low) / 1.8))
        ladder = stack([rung.with_mixture(z[:200], rng)])
        ladder = ladder._replace(cumulative=1.0 * (np.arange(len(MENU)) >= choice)[None])
        worker = Worker(problem)
        states = worker.evaluate(z)
        worker.advance(ladder, states[:, None], rng, sweeps=15)
        assert (states[:, :-2] != z).any(axis=1).mean() > 0.7
        exact.check(problem.to_theta(states[:, :-2], rng).reshape(4, 300, 6))


def crossed(sizes, spreads, n):
    """Squared loss, with an intercept by one grouping and a slope by another."""
    rng = np.random.default_rng(0)
    common = table(n, 2)[0]
    first, second = (np.eye(size)[rng.integers(size, size=n)] for size in sizes)
    design = np.column_stack([common, first, second * common[:, 1:]])
    owners = np.repeat([0, 1], sizes)
    y = design @ np.r_[0.5, -1, rng.normal(0, np.array(spreads)[owners])] + rng.normal(size=n)
    prior = Hierarchy(Gaussian.standard(2), owners, WIDTH)
    return Target(Rows(design, y, np.ones(n)), fb.losses.Squared(), 0.5), prior


@pytest.mark.parametrize(
    ("sizes", "spreads"),
    [((60, 4), (1.0, 0.5)), ((8, 8), (0.0, 0.8)), ((3, 60), (1.0, 0.0))],
    ids=["many levels", "a scale of 0", "many slopes"],
)
def test_the_conjugate_posterior_by_quadrature_over_two_scales(sizes, spreads):
    target, prior = crossed(sizes, spreads, 600)
    design, y = target.rows.X, target.rows.y
    gram, pull, logs, moments = design.T @ design, design.T @ y, [], []
    axis = np.linspace(0, 1, 61)[1:] - 1 / 120
    for u in np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2):
        scales = 6 * u**2
        deviations = np.r_[1, 1, scales[prior.owners]]
        covariance = np.linalg.inv(gram + np.diag(deviations**-2))
        mean = covariance @ pull
        marginal = (np.linalg.slogdet(covariance)[1] + pull @ mean) / 2 - np.log(deviations).sum()
        logs.append(marginal + (stats.halfnorm.logpdf(scales, scale=WIDTH) + np.log(u)).sum())
        moments.append(np.r_[mean, scales, mean**2 + np.diag(covariance), scales**2])
    truth = np.exp(logs - logsumexp(logs)) @ moments
    draws = sample(target, prior=prior, **QUIET)
    seen = np.concatenate([whole(draws), whole(draws) ** 2], axis=-1)
    errors = np.ravel([az.mcse(seen[..., k], method="mean") for k in range(len(truth))])
    assert draws.attrs["converged"]
    assert np.abs((seen.mean(axis=(0, 1)) - truth) / errors).max() < LIMIT


@pytest.mark.parametrize("dense", [True, False])
def test_fine_trajectories_follow_the_true_gradient_through_the_warp(dense):
    """A wrong force would still be exact, but would lose energy however short the steps."""
    target, prior = crossed((8 if dense else 50, 4), (0.5, 0.1), 200)
    target = Target(
        Rows(target.rows.X, 1.0 * (target.rows.y > 0), np.ones(200)), fb.losses.Logistic(), 1.0
    )
    problem, rng = Problem(target, prior), np.random.default_rng(0)
    z = problem.warped(1.0, rng.normal(0, 0.6, (300, problem.size)))
    ladder = stack(
        [Rung.first(problem, 1.0, z, np.zeros(problem.size), 0.3 * np.eye(problem.size))]
    )
    fine = MENU.tolist().index([ROTATE, 0.2, 8])
    ladder = ladder._replace(cumulative=1.0 * (np.arange(len(MENU)) >= fine)[None])
    worker = Worker(problem)
    states = worker.evaluate(z)
    tally = worker.advance(ladder, states[:, None], rng, sweeps=1)[1][0, fine]
    assert tally[ACCEPTED] > 0.99 * tally[TRIES] > 0

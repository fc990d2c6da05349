"""The sweeps over levels, and given priors of scales, against exact posteriors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import fairbayes as fb
from fairbayes._base.rows import Rows
from fairbayes._losses.traits import resolve_loss
from fairbayes._pymc.prior import as_prior, scale_prior
from fairbayes._sampling import Gaussian, Hierarchy, Target, sample, sample_particles
from fairbayes._sampling.covariance import covariance_of, level_blocks
from tests.sampling.exact import FORMULAS, Exact, prior_points, summed
from tests.sampling.test_exact_arrays import QUIET
from tests.sampling.test_exact_effects import (
    COMMON,
    LEVELS,
    ONES,
    OWNERS,
    POINTS,
    PRIOR,
    SCORE,
    WIDTH,
    X,
    Y,
    energy_of,
    points,
    whole,
)

HALVES = np.eye(2)[np.arange(40) % 2]


@pytest.fixture
def swept(monkeypatch):
    """Samples by the sweeps, however few the levels."""
    monkeypatch.setattr("fairbayes._sampling.covariance._LEAST_LEVELS", 1)

    def run(design, y, loss, rate, prior, weights=ONES, offset=None, **options):
        rows = Rows(sparse.csr_array(design), y, weights, offset=offset)
        draws = sample(Target(rows, loss, rate), prior=prior, **QUIET | options)
        assert draws.attrs["sampler"] == "sweeps over levels"
        return draws

    return run


@pytest.mark.parametrize(
    ("name", "loss", "rate"),
    [
        ("logistic", fb.losses.Logistic(), 0.4),
        ("hinge", fb.losses.Hinge(), 0.2),
        ("squared", fb.losses.Squared(), 0.05),
        ("pinball", fb.losses.Pinball(quantile=0.8), 0.3),
        ("poisson", fb.losses.Poisson(), 0.03),
    ],
)
def test_each_loss_with_weights_and_an_offset(swept, name, loss, rate):
    rng = np.random.default_rng(2)
    y = Y if loss.task == "classification" else SCORE + rng.normal(size=len(Y))
    y = rng.poisson(np.exp(SCORE / 2)) * 1.0 if name == "poisson" else y
    weights, offset = rng.integers(0, 3, len(y)) * 1.0, rng.normal(0, 0.5, len(y))
    draws = swept(X, y, loss, rate, PRIOR, weights, offset)
    energy = energy_of(FORMULAS[name], X, y, weights, offset)
    Exact(POINTS, energy, rate).check(whole(draws))
    risks = energy(whole(draws)[0, :20]) / weights.sum()
    np.testing.assert_allclose(draws.stats["risk"][0, :20], risks, rtol=1e-9)


@pytest.mark.parametrize(
    ("effects", "owners"),
    [
        (np.column_stack([HALVES, HALVES * COMMON[:, 1:]]), [0, 0, 1, 1]),
        (np.column_stack([HALVES, LEVELS]), [0, 0, 1, 1, 1]),
        (np.column_stack([HALVES, HALVES[np.arange(40) // 2]]), [0, 0, 1, 1]),
        (LEVELS[:, :2], [0, 0]),
    ],
    ids=["a slope too", "a smaller grouping", "one as large", "rows without a level"],
)
def test_other_layouts(swept, effects, owners):
    design, owners = np.column_stack([COMMON, effects]), np.array(owners)
    prior = Hierarchy(Gaussian.standard(2), owners, WIDTH)
    draws = swept(design, Y, fb.losses.Logistic(), 0.4, prior)
    energy = summed(FORMULAS["logistic"], np.pad(design, [(0, 0), (0, owners[-1] + 1)]), Y)
    Exact(points([stats.norm()] * 2, owners), energy, 0.4).check(whole(draws))


def test_a_correlated_prior_and_none_at_all(swept):
    common = Gaussian(np.array([0.5, -0.2]), np.array([[0.8, 0.5], [0.0, 1.1]]))
    moved = np.column_stack([common.mean + POINTS[:, :2] @ common.root.T, POINTS[:, 2:]])
    draws = swept(X, Y, fb.losses.Logistic(), 0.4, Hierarchy(common, OWNERS, WIDTH))
    Exact(moved, energy_of(FORMULAS["logistic"], X, Y), 0.4).check(whole(draws))
    draws = swept(
        LEVELS, SCORE, fb.losses.Absolute(), 0.2, Hierarchy(Gaussian.standard(0), OWNERS, WIDTH)
    )
    Exact(points([]), energy_of(FORMULAS["absolute"], LEVELS, SCORE), 0.2).check(whole(draws))


def test_the_draws_do_not_depend_on_where_they_are_made(swept):
    with ThreadPoolExecutor(3) as pool:
        places = [{"cores": 1}, {"cores": 2}, {"executor": pool}]
        one, *others = (
            swept(X, Y, fb.losses.Logistic(), 0.4, PRIOR, **own).theta for own in places
        )
    assert all(np.array_equal(one, other) for other in others)


SCALES = {
    "exponential": (lambda: pm.Exponential.dist(0.7), stats.expon(scale=1 / 0.7)),
    "bounded": (lambda: pm.Uniform.dist(0.4, 1.5), stats.uniform(0.4, 1.1)),
    "narrow": (lambda: pm.LogNormal.dist(0.6, 0.1), stats.lognorm(0.1, scale=np.exp(0.6))),
}


def with_scale(name, common, marginal):
    """A prior and its points."""
    build, known = SCALES[name]
    found = prior_points(marginal, marginal, *[stats.norm()] * 3, known)
    found[:, 2:5] *= found[:, 5:]
    return Hierarchy(common, OWNERS, WIDTH, (scale_prior(build(), 1.0, name),)), found


@pytest.mark.parametrize("name", SCALES)
def test_a_given_prior_of_a_scale(swept, name):
    prior, found = with_scale(name, Gaussian.standard(2), stats.norm())
    exact, loss = Exact(found, energy_of(FORMULAS["logistic"], X, Y), 0.4), fb.losses.Logistic()
    exact.check(whole(swept(X, Y, loss, 0.4, prior)))
    # Both kinds of move, and the exact draws that particles start from.
    target = Target(Rows(X, Y, ONES), loss, 0.4)
    draws = sample(target, prior=prior, **QUIET)
    assert draws.attrs["sampler"] != "sweeps over levels"
    exact.check(whole(draws))
    exact.check(
        whole(sample_particles(target, draws=100, chains=50, prior=prior, **QUIET)), runs=True
    )


@pytest.mark.parametrize("is_normal", [True, False])
def test_a_given_prior_of_a_scale_under_the_0_1_loss(is_normal):
    common = Gaussian.standard(2) if is_normal else as_prior(pm.Laplace.dist(0, 0.8), 2)
    prior, found = with_scale(
        "exponential", common, stats.norm() if is_normal else stats.laplace(0, 0.8)
    )
    draws = sample(Target(Rows(X, Y, ONES), resolve_loss("zero_one"), 0.4), prior=prior, **QUIET)
    Exact(found, energy_of(FORMULAS["zero_one"], X, Y), 0.4).check(whole(draws))


@pytest.mark.parametrize("name", SCALES)
def test_a_table_holds_its_density_in_the_units_of_theta(name):
    build, known = SCALES[name]
    scales = Hierarchy(
        Gaussian.standard(0), OWNERS, WIDTH, (scale_prior(build(), 7.0, name),)
    ).scales
    values = known.ppf(np.linspace(0.002, 0.998, 50))[:, None]
    wanted = known.logpdf(values) - np.log(7)
    np.testing.assert_allclose(scales.log_density(7 * values), wanted, atol=1e-4)
    np.testing.assert_allclose(scales.powered(2).log_density(7 * values), 2 * wanted, atol=2e-4)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 3), st.integers(1, 3), st.integers(0, 4), st.integers(0, 99))
def test_the_blocks_give_what_the_whole_inverse_does(common, terms, others, seed):
    rng, n = np.random.default_rng(seed), 400
    levels = np.eye(100)[rng.integers(100, size=n)]
    parts = [np.eye(others + 1)[rng.integers(others + 1, size=n)]]
    parts += [levels * rng.normal(size=(n, 1)) for _ in range(terms)]
    owners = np.repeat(np.arange(terms + 1), [part.shape[1] for part in parts])
    design = np.column_stack([rng.normal(size=(n, common)), *parts])
    spreads = rng.lognormal(size=terms + 1)[owners]
    precision = design.T @ design + np.diag(np.r_[np.ones(common), spreads**-2])
    blocks = level_blocks(design, owners)
    assert blocks.shape == (terms, 100)
    found, known = covariance_of(precision, blocks), covariance_of(precision, None)
    vector = rng.normal(size=len(precision))
    for ask in (
        lambda one: one.diagonal,
        lambda one: one.log_determinant,
        lambda one: one.times(vector),
        lambda one: one.of_common(common),
        lambda one: one.variances(design),
        lambda one: one.learned(spreads, owners),
    ):
        np.testing.assert_allclose(ask(found), ask(known), rtol=1e-6, atol=1e-8)

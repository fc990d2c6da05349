"""A plain ``pm.sample()``, and formula priors, against exact posteriors."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import fairbayes as fb
from fairbayes._base.rows import Rows
from fairbayes._losses.traits import resolve_loss
from fairbayes._pymc.prior import as_prior
from fairbayes._sampling import Target, sample, sample_particles
from tests.sampling.exact import FORMULAS, Exact, normal_points, prior_points, summed, table
from tests.sampling.test_exact_arrays import QUIET, LogCosh, penalised

X, SCORE, Y = table()
ZERO_ONE = FORMULAS["zero_one"]
ERRORS = summed(ZERO_ONE, X, Y)
pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


def run(*names, cores=1, ours=True):
    idata = pm.sample(
        1000, tune=200, chains=2, cores=cores, compute_convergence_checks=False, **QUIET
    )
    assert any("gibbs_energy" in name for name in idata.sample_stats.data_vars) == ours
    draws = [idata.posterior[name].values for name in names]
    return np.concatenate([values.reshape(2, 1000, -1) for values in draws], axis=-1)


@pytest.mark.parametrize("name", ["zero_one", "logistic", "hinge"])
def test_gaussian_priors_in_two_variables(name):
    with pm.Model():
        a, b = pm.Normal("a", 0, 2), pm.Normal("b", shape=2)
        fb.GibbsLoss("risk", a + X[:, 1:] @ b, observed=Y, loss=name, learning_rate=0.4)
        draws = run("a", "b", cores=2 if name == "zero_one" else 1)
    Exact(normal_points(3) * [2, 1, 1], summed(FORMULAS[name], X, Y), 0.4).check(draws)


def test_a_nested_model():
    with pm.Model():
        a = pm.Normal("a")
        with pm.Model("inner"):
            score = a + X[:, 1:] @ pm.Normal("b", shape=2)
            fb.GibbsLoss("risk", score, observed=Y, loss="zero_one", learning_rate=0.4)
        draws = run("a", "inner::b")
    Exact(normal_points(3), ERRORS, 0.4).check(draws)


def test_an_ordered_transform_on_eight_values():
    design = np.column_stack(
        [X[:, 2], np.zeros((len(Y), 3)), X[:, 0], np.zeros((len(Y), 2)), X[:, 1]]
    )
    with pm.Model():
        ordered = pm.distributions.transforms.ordered
        theta = pm.Normal("theta", shape=8, transform=ordered, initval=np.linspace(-1, 1, 8))
        fb.GibbsLoss("risk", design @ theta, observed=Y, loss="zero_one", learning_rate=0.6)
        draws = run("theta")
    assert (np.diff(draws) > 0).all()
    Exact(np.sort(normal_points(8))[:, [0, 4, 7]], summed(ZERO_ONE, X[:, [2, 0, 1]], Y), 0.6).check(
        draws[..., [0, 4, 7]]
    )


def test_a_laplace_prior():
    with pm.Model():
        theta = pm.Laplace("theta", 0.3, 1, shape=3)
        fb.GibbsLoss("risk", X @ theta, observed=Y, loss="zero_one", learning_rate=0.6)
        draws = run("theta")
    Exact(prior_points(*[stats.laplace(0.3)] * 3), ERRORS, 0.6).check(draws)


@pytest.mark.parametrize("name", ["zero_one", "logistic"])
def test_terms_added_after_the_loss_are_not_ignored(name):
    with pm.Model():
        theta = pm.Normal("theta", shape=3)
        fb.GibbsLoss("risk", X @ theta, observed=Y, loss=name, learning_rate=0.5)
        pm.Potential("pull", -((theta[0] - 1) ** 2))
        pm.Normal("seen", theta[2], 1, observed=0.5)
        draws = run("theta", ours=name == "zero_one")
    points = normal_points(3)
    extra = -((points[:, 0] - 1) ** 2) - (points[:, 2] - 0.5) ** 2 / 2
    energy = summed(FORMULAS[name], X, Y)
    Exact(points, energy, 0.5, extra).check(draws)
    assert Exact(points, energy, 0.5).worst_z(draws, 0.5) > 10


def test_a_hierarchy_with_a_score_that_is_not_affine():
    with pm.Model():
        scale, theta = pm.HalfNormal("scale"), pm.Normal("theta", shape=3)
        score = theta[0] + scale * pm.math.tanh(X[:, 1:] @ theta[1:])
        fb.GibbsLoss("risk", score, observed=Y, loss="zero_one", learning_rate=0.6)
        draws = run("scale", "theta")

    def energy(p):
        return ZERO_ONE(p[:, 1:2] + p[:, :1] * np.tanh(p[:, 2:] @ X[:, 1:].T), Y).sum(axis=1)

    Exact(prior_points(stats.halfnorm(), *[stats.norm()] * 3), energy, 0.6).check(draws)


def test_a_discrete_variable_that_another_step_also_moves():
    with pm.Model():
        theta, used = pm.Normal("theta", shape=3), pm.Bernoulli("used", 0.3)
        score = X[:, :2] @ theta[:2] + used * theta[2] * X[:, 2]
        fb.GibbsLoss("risk", score, observed=Y, loss="zero_one", learning_rate=0.6)
        draws = run("theta", "used")

    def energy(p):
        return ERRORS(np.column_stack([p[:, :2], p[:, 2] * p[:, 3]]))

    Exact(prior_points(*[stats.norm()] * 3, stats.bernoulli(0.3)), energy, 0.6).check(draws)


def test_two_losses_in_one_model():
    with pm.Model():
        theta = pm.Normal("theta", shape=3)
        fb.GibbsLoss("steps", X @ theta, observed=Y, loss="zero_one", learning_rate=0.4)
        fb.GibbsLoss("fit", X @ theta, observed=SCORE, loss=LogCosh(), learning_rate=0.1)
        draws = run("theta")
    smooth = summed(LogCosh(), X, SCORE)
    Exact(normal_points(3), lambda t: 0.4 * ERRORS(t) + 0.1 * smooth(t), 1.0).check(draws)


def test_a_penalty():
    groups, penalty = np.arange(len(Y)) % 3, fb.Penalty(fb.EqualizedOdds(), 0.7)
    options = {"loss": "zero_one", "learning_rate": 0.4, "sensitive_features": groups}
    with pm.Model():
        fb.GibbsLoss(
            "risk", X @ pm.Normal("theta", shape=3), observed=Y, penalty=penalty, **options
        )
        draws = run("theta")
    Exact(normal_points(3), penalised("zero_one", groups, [0, 1], "range", 0.7), 0.4).check(draws)


@pytest.mark.parametrize(
    ("name", "prior", "marginal"),
    [
        ("zero_one", lambda: pm.StudentT.dist(nu=4), stats.t(4)),
        ("logistic", lambda: pm.Uniform.dist(-0.5, 2), stats.uniform(-0.5, 2.5)),
    ],
)
def test_other_priors_of_a_formula_model(name, prior, marginal):
    target = Target(Rows(X, Y, np.ones(len(Y))), resolve_loss(name), 0.5)
    exact = Exact(prior_points(*[marginal] * 3), summed(FORMULAS[name], X, Y), 0.5)
    checked = as_prior(prior(), 3)
    exact.check(sample(target, prior=checked, **QUIET).theta)
    if name == "zero_one":
        particles = sample_particles(target, prior=checked, draws=100, chains=30, **QUIET)
        exact.check(particles.theta, runs=True)


def test_a_prior_on_the_simplex():
    target = Target(Rows(X, SCORE, np.ones(len(Y))), fb.losses.Squared(), 0.2)
    gammas = prior_points(*[stats.gamma(2)] * 3)
    exact = Exact(gammas / gammas.sum(1, keepdims=True), summed(FORMULAS["squared"], X, SCORE), 0.2)
    exact.check(sample(target, prior=as_prior(pm.Dirichlet.dist([2, 2, 2]), 3), **QUIET).theta)

"""Defaults on ordinary tables: a fit is about as good as scikit-learn's, or says what to do."""

import pickle
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from sklearn import linear_model

import fairbayes as fb
from fairbayes.errors import (
    CertificateError,
    ConvergenceWarning,
    DataWarning,
    FairbayesWarning,
    ParameterError,
    TrivialClassifierWarning,
)
from tests.model.tables import QUICK, draws_of

N = 500


def table(outcome, n=N, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return data.assign(y=outcome(0.8 * data.a - 0.5 * data.b, rng), g=rng.choice(["f", "m"], n))


def normal(signal, rng):
    return 9 + signal + rng.normal(size=len(signal))


def skewed(signal, rng):
    return rng.gamma(2, np.exp(signal / 2))


def above(share):
    def outcome(signal, rng):
        latent = signal + rng.logistic(size=len(signal))
        return latent > np.quantile(latent, 1 - share)

    return outcome


def costs(zeros):
    return lambda signal, rng: above(1 - zeros)(signal, rng) * rng.gamma(2, 1500, len(signal))


def model_of(data, formula="y ~ a + b", sensitive=None, **options):
    return fb.Model(formula, data, sensitive=sensitive, **options)


def fit_of(data, formula="y ~ a + b", method="mcmc", **options):
    return model_of(data, formula, **options).sample(random_seed=1, method=method, **QUICK)


class Gamma(fb.losses.Loss):
    def __call__(self, score, y):
        return y * np.exp(-score) + score

    def prediction(self, score):
        return np.exp(score)


class Clipped(fb.losses.Loss):
    upper_bound = 4.0

    def __call__(self, score, y):
        return np.minimum(np.abs(y - score), 4.0)


@pytest.mark.parametrize("unit", [1e-3, 1e6])
@pytest.mark.parametrize(
    ("loss", "outcome", "peer"),
    [
        (fb.losses.Squared(), normal, linear_model.LinearRegression()),
        (fb.losses.Huber(), normal, linear_model.HuberRegressor()),
        (fb.losses.Absolute(), skewed, linear_model.QuantileRegressor(alpha=0)),
        (
            fb.losses.Pinball(quantile=0.9),
            costs(0.5),
            linear_model.QuantileRegressor(quantile=0.9, alpha=0),
        ),
        (fb.losses.Poisson(), costs(0.95), linear_model.PoissonRegressor(alpha=0)),
        (Gamma(), skewed, linear_model.GammaRegressor(alpha=0)),
    ],
)
def test_a_regression_in_any_units_is_as_good_as_scikit_learns(loss, outcome, peer, unit):
    train, new = table(outcome), table(outcome, 5000, seed=1)
    ours = fit_of(train.assign(y=unit * train.y), loss=loss).predict(new)
    size = train.y.mean()
    theirs = unit * size * peer.fit(train[["a", "b"]], train.y / size).predict(new[["a", "b"]])
    link = np.log if loss.prediction(0.0) else np.asarray
    y = unit * new.y.to_numpy()
    ours, theirs = (loss(link(said), y) - loss(link(y + 1e-300), y) for said in (ours, theirs))
    assert ours.mean() < theirs.mean() + max(0.02 * theirs.mean(), 2 * stats.sem(ours - theirs))


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson"])
def test_a_change_of_units_changes_only_the_units_of_the_fit(loss):
    data = table(skewed)
    small, large = (fit_of(data.assign(y=unit * data.y), loss=loss) for unit in (1e-3, 1e6))
    power = 2 if loss == "squared" else 1
    assert large.learning_rate * 1e9**power == pytest.approx(small.learning_rate, rel=0.01)
    np.testing.assert_allclose(large.predict(data) / 1e9, small.predict(data), atol=5e-5)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ 0 + g + a + b"])
@pytest.mark.parametrize("split", [None, 0.3])
@pytest.mark.parametrize(
    "outcome", [lambda signal, rng: rng.poisson(0.04 * np.exp(signal / 2)), costs(0.95)]
)
def test_poisson_totals_match_for_rare_events_and_for_costs(outcome, split, formula):
    data = table(outcome).assign(years=2000.0)
    model = model_of(data, formula, loss="poisson", exposure="years", split=split)
    theta, rows = draws_of(model.sample(random_seed=1, **QUICK)), model._training.rows
    # Under a flat prior the two agree exactly. The total's own sampling error is over 20%.
    assert np.exp(rows.scores(theta)).mean() == pytest.approx(rows.y.mean(), rel=0.08)


def test_the_default_prior_is_stated_saved_and_in_the_pymc_model(tmp_path):
    data = table(normal).assign(y=lambda t: 1000 * t.y)
    model = model_of(data, loss="squared")
    mean, sd = data.y.mean(), 2.5 * data.y.std(ddof=0)
    theta = np.array([9000.0, 700.0, -400.0])
    residuals = data.y - np.c_[np.ones(N), stats.zscore(data[["a", "b"]])] @ theta
    expected = stats.norm([mean, 0, 0], sd).logpdf(theta).sum()
    expected -= model.learning_rate * residuals @ residuals
    assert model.pymc_model.compile_logp()({"theta": theta}) == pytest.approx(expected)
    model.sample(random_seed=1, **QUICK).save(tmp_path / "fit.nc")
    assert f"sd {sd:.4g}, about the constant score {mean:.4g}" in repr(fb.load(tmp_path / "fit.nc"))


def test_calibration_finds_the_likelihoods_rate_far_from_unit_size():
    data = table(lambda signal, rng: rng.poisson(np.exp(signal / 2))).assign(years=1e6)
    model = model_of(data, loss="poisson", exposure="years")
    found = model.calibrate(prob=0.9, random_seed=0, progressbar=False)
    # 200 bootstrap samples fix the rate to about 10%.
    assert found.calibration.converged and found.learning_rate == pytest.approx(0.5, rel=0.4)


def test_no_certificate_rests_on_a_prior_from_its_own_rows():
    data = table(lambda signal, rng: normal(signal, rng) - 8, 200)
    options = dict(loss=Clipped(), learning_rate=0.5, sensitive="g")
    fixed = fit_of(data, "y ~ a", "particles", standardize=False, **options)
    assert "N(0, I)" in repr(fixed) and fixed.certify().n == 200
    with pytest.raises(CertificateError, match="prior may not depend"):
        fit_of(data, "y ~ a", "particles", **options).certify()

    split = model_of(data, "y ~ a", split=0.3, **options)
    certified = data.y.isin(split._training.rows.y)
    other = model_of(data.assign(y=data.y * (1 + certified)), "y ~ a", split=0.3, **options)
    assert split._recipe.density.mean.any() and certified.sum() == 140
    np.testing.assert_array_equal(split._recipe.density.mean, other._recipe.density.mean)
    np.testing.assert_array_equal(split._recipe.density.root, other._recipe.density.root)


@pytest.mark.parametrize("loss", ["absolute", fb.losses.Pinball(quantile=0.3)])
@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ g"])
def test_a_quantile_among_the_zeros_has_a_sound_rate_and_warns(loss, formula):
    data = table(costs(0.8))
    model = model_of(data, formula, loss=loss)
    # The Laplace likelihood's rate is 1 over the mean loss.
    laplace = 1 / model._recipe.loss(0.0, data.y).mean()
    assert laplace / 10 < model.learning_rate < 10 * laplace
    with pytest.warns(DataWarning, match="is 0 in 80% of the rows.*poisson"):
        fit = model.sample(random_seed=1, progressbar=False)
    assert fit.converged and draws_of(fit).std(axis=0).min() > data.y.mean() / N / 10
    assert fit_of(data, loss="poisson").predict(data).std() > 0.3 * data.y.mean()


def test_the_zero_one_loss_learns_from_few_rows_and_says_that_the_logistic_learns_more():
    rng = np.random.default_rng(0)
    X = rng.random((5700, 40)) < rng.uniform(0.1, 0.5, 40)
    latent = X @ rng.normal(0, 0.6, 40) + rng.logistic(size=len(X))
    data = pd.DataFrame(X).add_prefix("x").assign(y=latent > np.quantile(latent, 0.7))
    train, new = data[:700], data[700:]
    with pytest.warns(FairbayesWarning, match='too few for the 0-1 loss.*loss="logistic"'):
        fit = fit_of(train, "y ~ .", loss="zero_one")
    gain = 1.0 * new.y - (fit.predict(new) != new.y)
    assert gain.mean() > 4.5 * stats.sem(gain)
    peer = linear_model.LogisticRegression().fit(X[:700], train.y).predict(X[700:])
    excess = 1.0 * (fit_of(train, "y ~ .").predict(new) != new.y) - (peer != new.y)
    assert excess.mean() < 4.5 * stats.sem(excess)
    shuffled = train.assign(y=rng.permutation(train.y))
    assert model_of(shuffled, "y ~ .", loss="zero_one").learning_rate == fit.learning_rate == 0.5


@pytest.mark.parametrize("loss", ["logistic", "hinge", "zero_one"])
@pytest.mark.parametrize("share", [0.03, 0.97])
def test_a_constant_vote_warns_with_costs_that_work(loss, share):
    data = table(above(share), 1000)
    with pytest.warns(TrivialClassifierWarning, match="constant classifier") as caught:
        fit_of(data, loss=loss)
    assert caught[0].filename == __file__
    name, cost = re.search(r"Logistic\((\w+)=(\d+)\)", str(caught[0].message)).groups()
    said = fit_of(data, loss=fb.losses.Logistic(**{name: int(cost)})).predict(data)
    assert said[data.y].mean() - said[~data.y].mean() > 0.2


def test_a_vote_made_constant_by_its_costs_is_told_the_even_ones():
    with pytest.warns(TrivialClassifierWarning, match=r"false_positive_cost=1\)"):
        fit_of(table(above(0.5)), loss=fb.losses.Logistic(false_negative_cost=100))


def test_weights_that_are_no_frequencies_warn():
    data = table(above(0.5), 600)
    with pytest.warns(DataWarning, match="600 rows count as one row.*divide them by their mean"):
        model_of(data, weights=np.full(600, 1 / 600))
    survey = np.random.default_rng(0).uniform(100, 900, 600)
    with pytest.warns(DataWarning, match="too narrow"):
        model_of(data, weights=survey)
    assert "weights add up to 600" in repr(model_of(data, weights=survey / survey.mean()))
    model_of(data, weights=survey.round())


def level(value, *_):
    return pt.zeros_like(value)


def laplace(scale, size):
    return pm.Laplace.dist(0, scale, size=size)


@pytest.mark.parametrize(
    ("prior", "proper"),
    [
        (lambda: pm.CustomDist.dist(logp=level), False),
        (lambda: pm.CustomDist.dist(logp=level, random=lambda rng, size: rng.random(size)), False),
        (lambda: pm.CustomDist.dist(1.0, dist=laplace, logp=level), False),
        (lambda: pm.Mixture.dist([0.5, 0.5], [pm.Flat.dist(), pm.Normal.dist()]), False),
        (lambda: pm.GaussianRandomWalk.dist(init_dist=pm.Flat.dist(), steps=2), False),
        (lambda: pm.HalfFlat.dist(), False),
        (lambda: pm.CustomDist.dist(1.0, dist=laplace), True),
        (lambda: pm.Truncated.dist(pm.Laplace.dist(0, 1), -3, 3), True),
        (lambda: pm.StudentT.dist(3), True),
        (lambda: pm.MvNormal.dist(np.zeros(3), np.eye(3)), True),
        (lambda: pm.Dirichlet.dist(np.ones(3)), True),
    ],
)
def test_a_prior_is_proper_only_when_known_to_be(prior, proper):
    from fairbayes._pymc.prior import is_proper

    assert is_proper(prior()) is proper


def test_an_improper_prior_is_not_certified():
    prior = pm.CustomDist.dist(logp=level, random=lambda rng, size: rng.normal(size=size))
    model = model_of(table(above(0.5), 100), sensitive="g", prior=prior, standardize=False)
    with pytest.warns(ConvergenceWarning, match="particle runs have a bulk ESS"):
        fit = model.sample(50, method="particles", chains=1, random_seed=0, progressbar=False)
    with pytest.raises(CertificateError, match="not known to"):
        fit.certify()


@pytest.mark.parametrize("prior", [None, pm.Laplace.dist(0, 1)])
def test_a_model_pickles_after_its_pymc_model_was_read(prior):
    model = model_of(table(above(0.5), 100), prior=prior)
    built = model.pymc_model
    copy = pickle.loads(pickle.dumps(model))
    assert model.pymc_model is built and copy.pymc_model["theta"] is not built["theta"]
    first, second = (m.sample(random_seed=1, **QUICK) for m in (model, copy))
    np.testing.assert_array_equal(draws_of(first), draws_of(second))


def test_a_run_beyond_any_use_is_refused_with_the_limit():
    model = model_of(table(above(0.5), 100))
    for name in ("draws", "tune", "chains", "sweeps", "cores"):
        with pytest.raises(ParameterError, match=rf"{name} is 1,000,000,000. Pass [\d,]+ or fewer"):
            model.sample(**{name: 10**9})
    with pytest.raises(ParameterError, match="100,000 or fewer"):
        model.calibrate(n_bootstrap=10**9)
    with pytest.raises(ParameterError, match="limit of 1,000,000,000 values"):
        model.sample(10**6, chains=1000)

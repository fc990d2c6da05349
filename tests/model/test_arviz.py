"""What ArviZ is given, and what it makes of that."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import fairbayes as fb
from fairbayes._base.stacks import groups_of
from fairbayes.errors import FairbayesWarning, ParameterError
from tests.model.tables import QUICK, draws_of, fit_of, model_of, panel, people, policies

IS_NEW = not az.__version__.startswith("0.")
DATA = people(400, seed=11)


@pytest.fixture(scope="module")
def fit():
    return fit_of("y ~ x + z", DATA)


def elpds(idata):
    found = az.loo(idata, pointwise=True)
    return np.asarray(found.elpd_i if IS_NEW else found.loo_i)


def test_the_densities_are_scipys(fit):
    idata, y = fit.to_arviz(random_seed=0), (DATA.y == "yes").to_numpy()
    chances = expit(fit.scores(DATA).to_numpy())
    np.testing.assert_array_equal(idata.observed_data["y"], y)
    np.testing.assert_allclose(idata.log_likelihood["y"], stats.bernoulli.logpmf(y, chances))
    wanted = stats.norm.logpdf(idata.posterior["theta"]).sum(axis=-1)
    np.testing.assert_allclose(idata.log_prior["theta"], wanted)
    missed = (idata.posterior_predictive["y"].to_numpy() - chances).sum(axis=(0, 1))
    assert (
        stats.kstest(missed / np.sqrt((chances * (1 - chances)).sum(axis=(0, 1))), "norm").pvalue
        > 1e-4
    )


@pytest.mark.parametrize("kind", ["rows", "weights", "clusters"])
def test_loo_agrees_with_the_leave_one_out_risk(kind):
    table = panel(300, seed=12, years=2).assign(count=np.arange(600) % 3 + 1)
    options = {"rows": {}, "weights": {"weights": "count"}, "clusters": {"clusters": "id"}}[kind]
    fit = fit_of("y ~ x + z", table, **options)
    idata, risk = fit.to_arviz(random_seed=0), fit.loo_risk()
    n = table["count"].sum() if kind == "weights" else 600
    assert len(elpds(idata)) == (300 if kind == "clusters" else n)
    # One is a mean's logarithm and the other a logarithm's mean: they differ by half a variance.
    half = float(idata.log_likelihood["y"].var(("chain", "draw")).sum()) / 2
    assert n * risk.estimate + elpds(idata).sum() == pytest.approx(half, rel=0.05)


def test_arviz_compares_scales_and_plots(fit):
    idata, poorer = fit.to_arviz(random_seed=0), fit_of("y ~ x", DATA).to_arviz(random_seed=0)
    assert list(az.compare({"poorer": poorer, "full": idata}).index) == ["full", "poorer"]
    tight = fit_of("y ~ x + z", DATA, priors={"z": pm.Normal.dist(0.5, 0.08)}).to_arviz()
    if IS_NEW:
        loose, strong = (
            az.psense_summary(one, var_names=["theta"])["prior"].iloc[2] for one in (idata, tight)
        )
        az.plot_ppc_pava(idata)
    else:
        loose, strong = (float(az.psens(one, var_names=["theta"])[2]) for one in (idata, tight))
        az.plot_ppc(idata, num_pp_samples=5)
    assert plt.gcf().axes and loose < 0.1 < strong
    plt.close("all")


def test_two_learning_rates_are_not_compared_in_silence():
    table = people(200, seed=13)
    kept = fit_of("y ~ x", table).to_arviz()
    with pytest.warns(FairbayesWarning, match="rate 0.8.*rate 1. az.compare"):
        other = fit_of("y ~ x + z", table, learning_rate=0.8).to_arviz()
    assert kept.log_likelihood["y"].shape == other.log_likelihood["y"].shape


@pytest.mark.parametrize(
    ("loss", "law"),
    [
        ("squared", lambda s, years: stats.norm(s, (2 * 0.7) ** -0.5)),
        ("absolute", lambda s, years: stats.laplace(s, 1 / 0.7)),
        (
            fb.losses.Pinball(quantile=0.8),
            lambda s, years: stats.laplace_asymmetric(2, s, 1 / (0.7 * 0.4)),
        ),
        ("gamma", lambda s, years: stats.gamma(1.4 * years, scale=np.exp(s) / 1.4)),
    ],
)
def test_simulated_outcomes_follow_the_likelihood(loss, law):
    table = policies(60, seed=14).assign(claims=lambda t: t.claims + 0.5)
    exposure = "years" if loss == "gamma" else None
    model = model_of(
        "claims ~ z", table, positive=None, loss=loss, learning_rate=0.7, exposure=exposure
    )
    prior = model.sample_prior(200, random_seed=1)
    idata = prior.to_arviz(random_seed=0)
    assert set(groups_of(idata)) == {"prior", "prior_predictive", "observed_data"}
    shares = law(prior.scores(table).to_numpy(), table.years.to_numpy()).cdf(
        idata.prior_predictive["claims"]
    )
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    ("loss", "power", "dispersion"), [("poisson", 1, 1), ("tweedie", 1.5, 1 / 1.4)]
)
def test_simulated_counts_and_costs_have_their_mean_and_variance(loss, power, dispersion):
    table = policies(100, seed=15 + int(2 * power))
    fit = fit_of("claims ~ z", table, positive=None, loss=loss, learning_rate=0.7, exposure="years")
    rates, years = np.exp(fit.scores(table).to_numpy()), table.years.to_numpy()
    outcomes = fit.to_arviz(random_seed=0).posterior_predictive["claims"].to_numpy()
    white = ((outcomes - years * rates) / np.sqrt(dispersion * years * rates**power)).ravel()
    assert abs(white.mean()) < 4 * stats.sem(white) and abs(white.var() - 1) < 4 * stats.sem(
        white**2
    )


def test_clusters_do_not_widen_the_simulated_outcomes():
    table = panel(300, seed=16)
    fit = fit_of(
        "amount ~ x + z", table, positive=None, loss="squared", learning_rate="auto", clusters="id"
    )
    idata = fit.to_arviz(draws=50, random_seed=0)
    assert float(idata.posterior_predictive["amount"].std()) == pytest.approx(
        table.amount.std(), rel=0.05
    )


def test_what_would_mislead_is_left_out_with_the_reason(fit):
    fair = fit.project(fb.ConvexSet(lambda t: [t[1] <= 0]), var_name="theta")
    with pytest.warns(FairbayesWarning, match="no log_likelihood and log_prior. Projected draws"):
        idata = fair.to_arviz(random_seed=0)
    assert not {"log_likelihood", "log_prior"} & set(groups_of(idata))
    assert "before projection" in idata.attrs["no_log_likelihood"]
    means = idata.posterior_predictive["y"].mean(("chain", "draw"))
    assert np.abs(means - expit(fair.scores(DATA)).mean(("chain", "draw")).to_numpy()).max() < 0.06
    hinge = fit_of("y ~ x", people(200, seed=17), loss="hinge").to_arviz()
    assert "no likelihood" in hinge.attrs[
        "no_posterior_predictive"
    ] and "log_likelihood" in groups_of(hinge)
    penalised = fit_of("y ~ x + z", DATA, penalty=fb.Penalty(fb.DemographicParity(), 0.01))
    with pytest.warns(FairbayesWarning, match="A penalty is no sum"):
        assert "log_likelihood" not in groups_of(penalised.to_arviz())


def test_too_many_values_are_refused_with_a_way_to_thin(fit, monkeypatch):
    monkeypatch.setattr("fairbayes._fitted.exporting._MOST_VALUES", 100_000)
    with pytest.raises(ParameterError, match=r"to_arviz\(draws=62\)"):
        fit.to_arviz()
    idata = fit.to_arviz(draws=62)
    assert {group.sizes.get("draw", 62) for group in groups_of(idata).values()} == {62}
    theta = fit.idata.posterior["theta"].sel(draw=idata.log_likelihood["draw"])
    scores = theta.to_numpy() @ fit.design(DATA).to_numpy().T
    wanted = stats.bernoulli.logpmf(DATA.y == "yes", expit(scores))
    np.testing.assert_allclose(idata.log_likelihood["y"], wanted)


def test_the_log_prior_of_a_hierarchy_is_its_top_level():
    model = model_of("y ~ x + (1|job)", people(200, seed=18), priors={"x": pm.Laplace.dist(0, 0.1)})
    fit = model.sample(random_seed=1, **QUICK)
    found, x = fit.to_arviz().log_prior, draws_of(fit, "coefficients")[:, 1]
    wanted = stats.norm.logpdf(draws_of(fit)[:, 0]) + stats.laplace(0, 0.1).logpdf(x)
    np.testing.assert_allclose(found["theta"].to_numpy().ravel(), wanted)
    np.testing.assert_allclose(
        found["scales"], stats.halfnorm.logpdf(fit.idata.posterior["1|job_sigma"])
    )

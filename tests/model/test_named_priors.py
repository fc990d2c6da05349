"""Priors by term, in the user's units, and the prior as a fit."""

import json

import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fairbayes as fb
from fairbayes.errors import CertificateError, ParameterError, SamplingError
from tests.model.tables import QUICK, draws_of, model_of, people
from tests.sampling.exact import LIMIT

DATA = people(300)
RAW = np.column_stack([np.ones(300), DATA.x, DATA.z, DATA.job == "nurse", DATA.job == "smith"])


def follows(draws, known):
    return stats.kstest(np.ravel(draws), known.cdf).pvalue > 1e-4


def test_the_conjugate_posterior_in_the_users_units():
    priors = {
        "Intercept": pm.Normal.dist(3, 0.5),
        "x": pm.Normal.dist(0.03, 0.004),
        "z": pm.Normal.dist(-0.1, 0.05),
        "job": pm.MvNormal.dist([1, -1], [[0.02, 0.01], [0.01, 0.03]]),
    }
    model = model_of(
        "size ~ x + z + job", DATA, positive=None, loss="squared", learning_rate=0.1, priors=priors
    )
    fit = model.sample(random_seed=1, **QUICK)
    spread = np.diag([0.25, 0.004**2, 0.05**2, 0.02, 0.03])
    spread[3, 4] = spread[4, 3] = 0.01
    covariance = np.linalg.inv(np.linalg.inv(spread) + 0.2 * RAW.T @ RAW)
    mean = covariance @ (
        np.linalg.solve(spread, [3, 0.03, -0.1, 1, -1]) + 0.2 * RAW.T @ DATA["size"]
    )
    white = (fit.idata.posterior["coefficients"].to_numpy() - mean) @ np.linalg.cholesky(
        np.linalg.inv(covariance)
    )
    for values, truth in ((white, 0), (white**2, 1)):
        errors = np.ravel([az.mcse(values[..., k], method="mean") for k in range(5)])
        assert (np.abs(values.mean(axis=(0, 1)) - truth) < LIMIT * errors).all()
    assert "independence sampler" in fit.idata.posterior.attrs["sampler"]


def test_a_prior_that_is_not_normal_against_quadrature():
    priors = {"x": pm.Exponential.dist(20), "Intercept": pm.StudentT.dist(4, mu=-3, sigma=0.5)}
    model = model_of("y ~ x", DATA[:60], priors=priors)
    draws = model.sample(random_seed=1, **QUICK).idata.posterior["coefficients"].to_numpy()
    grid = np.stack(np.meshgrid(np.linspace(-14, 2, 600), np.arange(0.5, 400) * 8e-4), -1).reshape(
        -1, 2
    )
    signs = np.where(DATA.y[:60] == "yes", -1, 1)
    logs = stats.t(4, -3, 0.5).logpdf(grid[:, 0]) + stats.expon(scale=0.05).logpdf(grid[:, 1])
    weights = np.exp(logs - np.logaddexp(0, signs * (grid @ RAW[:60, :2].T)).sum(axis=1))
    errors = np.ravel([az.mcse(draws[..., k], method="mean") for k in range(2)])
    assert (np.abs(draws.mean(axis=(0, 1)) - weights @ grid / weights.sum()) < LIMIT * errors).all()
    theta = pm.draw(model.pymc_model["theta"], 2000, random_seed=0, mode="FAST_COMPILE")
    assert follows(theta[:, 1] / DATA.x[:60].std(ddof=0), stats.expon(scale=0.05))


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.sets(st.sampled_from(["Intercept", "x", "z", "x:z", "job", "job[T.smith]"]), min_size=1))
def test_whatever_is_named_has_its_prior_and_the_rest_keep_theirs(names):
    laws = {name: (len(name), 0.1 * len(name)) for name in names}
    priors = {name: pm.Normal.dist(*law) for name, law in laws.items()}
    prior = (
        model_of("y ~ x * z + job", DATA, priors=priors).sample_prior(random_seed=1).idata.posterior
    )
    for name in prior["coef"].to_numpy():
        if law := laws.get(name) or laws.get(name.partition("[")[0]):
            assert follows(prior["coefficients"].sel(coef=name), stats.norm(*law))
        else:
            assert follows(prior["theta"].sel(coef=name), stats.norm())


def test_the_others_keep_a_given_prior_and_a_scale_is_in_the_users_units():
    priors = {"z": pm.Normal.dist(2, 0.1), "x | job": pm.Gamma.dist(3, 200)}
    model = model_of("y ~ x + z + (x|job)", DATA, prior=pm.Laplace.dist(0, 3), priors=priors)
    prior = model.sample_prior(2000, random_seed=1).idata.posterior
    assert follows(prior["theta"].sel(coef="x"), stats.laplace(0, 3))
    assert follows(prior["coefficients"].sel(coef="z"), stats.norm(2, 0.1))
    assert follows(prior["x|job_sigma"], stats.gamma(3, scale=1 / 200))
    assert follows(prior["1|job_sigma"], stats.halfnorm())
    assert follows(prior["x|job"] / prior["x|job_sigma"], stats.norm())
    scales = pm.draw(model.pymc_model["scales"], 2000, random_seed=0, mode="FAST_COMPILE")
    assert follows(scales[:, 1] / DATA.x.std(ddof=0), stats.gamma(3, scale=1 / 200))
    assert follows(scales[:, 0], stats.halfnorm())


def test_the_pymc_model_has_the_same_normal_prior():
    model = model_of("y ~ x + z", DATA, priors={"Intercept": pm.Normal.dist(-2, 0.3)})
    theta = draws_of(model.sample_prior(5, random_seed=1))
    found = pm.logp(model.pymc_model["theta"], theta).eval(mode="FAST_COMPILE")
    raw = theta[:, 0] - theta[:, 1:] @ (DATA[["x", "z"]].mean() / DATA[["x", "z"]].std(ddof=0))
    known = stats.norm(-2, 0.3).logpdf(raw) + stats.norm.logpdf(theta[:, 1:]).sum(axis=1)
    np.testing.assert_allclose(found, known)


def test_a_model_a_saved_fit_and_a_report_show_the_priors(tmp_path):
    priors = {"x": pm.Normal.dist(0.03, 0.01), "1|job_sigma": pm.Exponential.dist(2)}
    model = model_of("y ~ x + z + (1|job)", DATA, priors=priors)
    shown = " ".join(repr(model).split())
    assert (
        "Intercept Normal(0, 1), with the predictors at their centres x Normal(0.03, 0.01)" in shown
    )
    assert f"z Normal(0, {1 / DATA.z.std(ddof=0):.4g}) 1|job Normal(0, 1|job_sigma)" in shown
    assert "1|job_sigma Exponential(scale=0.5)" in shown
    fit = model.sample(random_seed=1, **QUICK)
    fit.save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc", data=DATA)
    report = json.loads(loaded.report(tmp_path / "report.json").read_text(encoding="utf-8"))
    words = "x ~ Normal(0.03, 0.01); 1|job_sigma ~ Exponential(scale=0.5)"
    assert words in " ".join(repr(loaded).split()) and words in report["model"]["facts"]["prior"]
    ours, theirs = (one.to_arviz(draws=20).log_prior for one in (fit, loaded))
    for name in ("theta", "scales"):
        np.testing.assert_allclose(ours[name], theirs[name])


@pytest.mark.parametrize(
    ("priors", "words"),
    [
        (
            lambda: {"age": pm.Normal.dist()},
            r"'age', which is no term.*'Intercept', 'x', 'job'.*'1\|group_sigma'",
        ),
        (lambda: {"x": 3}, r"priors\['x'\] is 3"),
        (lambda: {"x": pm.Poisson.dist(3)}, "discrete"),
        (lambda: {"job": pm.Normal.dist([0, 1, 2])}, r"2 coefficients: 'job\[T.nurse\]'"),
        (lambda: {"job": pm.Dirichlet.dist([1, 1])}, "simplex"),
        (lambda: {"1|group": pm.Normal.dist()}, "standard deviation"),
        (lambda: {"1|group": pm.HalfFlat.dist()}, "standard deviation"),
        (lambda: {"1|group": pm.Normal.dist(0, pm.HalfNormal.dist())}, "group_sigma"),
        (
            lambda: dict.fromkeys(["1|group", "1|group_sigma"], pm.HalfNormal.dist()),
            "which are one",
        ),
        (lambda: pm.Normal.dist(), "goes in prior="),
    ],
)
def test_mistakes(priors, words):
    with pytest.raises(ParameterError, match=words):
        model_of("y ~ x + job + (1|group)", DATA, priors=priors())


def test_the_prior_is_a_fit_that_claims_nothing_of_a_posterior(tmp_path):
    prior = model_of("y ~ x + z", DATA, split=0.3).sample_prior(400, random_seed=1)
    test, parity = people(500, seed=1), fb.DemographicParity(max_gap=0.05)
    decisions = draws_of(prior) @ prior.design(test).to_numpy().T > 0
    rates = prior.audit(test).idata.posterior["selection_rate"].sel(group="f")
    assert float(rates.mean()) == pytest.approx(decisions[:, test.group == "f"].mean(), abs=0.01)
    assert repr(prior).startswith("Prior") and "prior alone" in " ".join(prior.audit(test).notes)
    prior.save(tmp_path / "prior.nc")
    loaded = fb.load(tmp_path / "prior.nc", data=DATA)
    for refused in (loaded.loo_risk, lambda: loaded.sensitivity(parity, test)):
        with pytest.raises(ParameterError, match="this is a prior"):
            refused()
    with pytest.raises(CertificateError, match="this is a prior"):
        loaded.certify()
    with pytest.raises(SamplingError, match="cannot be drawn"):
        model_of("y ~ x", DATA, priors={"x": pm.Flat.dist()}).sample_prior()

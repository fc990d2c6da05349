"""A bound notion's columns are the model's coefficients, or the projection is refused."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import expit
from scipy.stats import bernoulli

import fairbayes as fb
from fairbayes._base.stacks import make_idata
from fairbayes.errors import DataError, ParameterError, StaleVariableWarning

RNG = np.random.default_rng(0)
GROUPS = RNG.choice(["f", "m"], 600)
X = np.column_stack([np.ones(600), RNG.normal(size=600) + (GROUPS == "m"), RNG.normal(size=600)])
TRUE = np.array([-0.5, 1.0, 1.5])
Y = (RNG.random(600) < expit(X @ TRUE)).astype(int)
THETA = TRUE + 0.1 * RNG.normal(size=(2, 40, 3))
SIGMA = RNG.uniform(0.5, 2, size=(2, 40, 3))
NOTION = fb.DemographicParity(max_gap=0.05)
FRAME = pd.DataFrame(X, columns=["const", "age", "hours"])


def draws(**variables):
    dims = ("chain", "draw", "k")
    return xr.Dataset({name: (dims[: one.ndim], one) for name, one in variables.items()})


def assert_reported_gap_is_real(fair, theta):
    vote = (theta.reshape(-1, 3) @ X.T > 0).mean(axis=0) > 0.5
    real = abs(vote[GROUPS == "f"].mean() - vote[GROUPS == "m"].mean())
    assert json.loads(fair.projection.attrs["achieved"])[0]["vote"] == pytest.approx(real)
    assert real <= 0.05


def test_named_columns_are_matched_to_the_variables():
    given = draws(**{name: THETA[..., i] for i, name in enumerate(FRAME)})
    fair = fb.project(given, NOTION.on(FRAME, Y, GROUPS), var_names=["hours", "const", "age"])
    assert_reported_gap_is_real(fair, np.stack([fair.posterior[c] for c in FRAME], axis=-1))


def test_named_columns_are_matched_to_coordinates():
    given = draws(beta=THETA).assign_coords(k=list(FRAME))
    onto = NOTION.on(FRAME[["age", "hours", "const"]], Y, GROUPS)
    fair = fb.project(given, onto, var_names="beta")
    assert_reported_gap_is_real(fair, fair.posterior["beta"].values)


def test_columns_that_are_partly_named_must_stand_in_their_places():
    given = draws(a=THETA[..., 0], beta=THETA[..., 1:]).assign_coords(k=["age", "hours"])
    onto = NOTION.on(FRAME, Y, GROUPS)
    assert fb.project(given, onto, var_names=["a", "beta"]).projection["moved"].all()
    with pytest.raises(DataError, match=r"'age' of X .* 'beta\[hours\]'"):
        fb.project(given, onto, var_names=["beta", "a"])


def test_a_dict_of_groups_with_another_index_is_refused():
    with pytest.raises(DataError, match="different indexes"):
        NOTION.on(FRAME, Y, {"sex": pd.Series(GROUPS)[::-1]})


def gibbs(score):
    fb.GibbsLoss("risk", score, observed=Y, learning_rate=1.0)


LIKELIHOODS = {
    "gibbs": gibbs,
    "logit": lambda score: pm.Bernoulli("y", logit_p=score, observed=Y),
    "by hand": lambda score: pm.Bernoulli("y", 1 / (1 + pm.math.exp(-score)), observed=Y),
    "probit": lambda score: pm.Bernoulli("y", pm.math.invprobit(score), observed=Y),
}


def non_centred(likelihood):
    with pm.Model() as model:
        z, sigma = pm.Normal("z", shape=3), pm.HalfNormal("sigma", shape=3)
        LIKELIHOODS[likelihood](pm.math.dot(pm.Data("X", X), pm.Deterministic("u", sigma * z)))
    return model, draws(z=THETA / SIGMA, sigma=SIGMA, u=THETA)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("rows", [slice(None), slice(500)], ids=["the model's rows", "others"])
def test_a_factor_of_the_coefficients_is_refused_and_the_product_is_not(likelihood, rows):
    model, given = non_centred(likelihood)
    onto = NOTION.on(X[rows], Y[rows], GROUPS[rows])
    with pytest.raises(ParameterError, match="score is not X times 'z'"):
        fb.project(given, onto, var_names="z", model=model)
    with pytest.warns(StaleVariableWarning, match=r"posterior\.z, posterior\.sigma"):
        fair = fb.project(given, onto, var_names="u", model=model)
    assert set(fair.posterior.data_vars) == {"u"}


def test_the_log_likelihood_follows_a_projected_deterministic():
    model, given = non_centred("logit")
    stored = draws(y=bernoulli.logpmf(Y, expit(THETA @ X.T))).rename(k="row")
    idata, onto = (
        make_idata({"posterior": given, "log_likelihood": stored}),
        NOTION.on(X, Y, GROUPS),
    )
    with pytest.warns(StaleVariableWarning):
        fair = fb.project(idata, onto, var_names="u", model=model)
    u = fair.posterior["u"].values
    assert_reported_gap_is_real(fair, u)
    np.testing.assert_allclose(fair.log_likelihood["y"], bernoulli.logpmf(Y, expit(u @ X.T)))
    with pytest.raises(ParameterError, match="computed from it"):
        fb.project(idata, onto, var_names=["u", "z"], model=model)


def test_a_forgotten_intercept_or_offset_or_another_order_is_refused():
    shift = 0.3 * X[:, 2] ** 2
    with pm.Model() as model:
        score = pm.Normal("a") + X[:, 1:] @ pm.Normal("b", shape=2) + shift
        pm.Bernoulli("y", logit_p=score, observed=Y)
    given = draws(a=THETA[..., 0], b=THETA[..., 1:])
    whole = NOTION.on(X, Y, GROUPS, offset=shift)
    for onto, names in [
        (NOTION.on(X[:, 1:], Y, GROUPS, offset=shift), "b"),
        (NOTION.on(X, Y, GROUPS), ["a", "b"]),
        (whole, ["b", "a"]),
    ]:
        with pytest.raises(ParameterError, match="score is not X times"):
            fb.project(given, onto, var_names=names, model=model)
    assert fb.project(given, whole, var_names=["a", "b"], model=model).projection["moved"].all()


@pytest.mark.parametrize("family", ["poisson", "negative binomial", "normal"])
def test_regressions_with_links_exposures_and_other_parameters_are_accepted(family):
    years = np.linspace(0.5, 2, 600)
    counts = np.random.default_rng(1).poisson(years * np.exp(0.3 * X @ TRUE))
    with pm.Model() as model:
        score, spread = (X * pm.Normal("b", shape=3)).sum(axis=1), pm.HalfNormal("s")
        if family == "normal":
            pm.Normal("y", score, spread, observed=counts)
        elif family == "poisson":
            pm.Poisson("y", pm.math.exp(score + np.log(years)), observed=counts)
        else:
            pm.NegativeBinomial("y", mu=years * pm.math.exp(score), alpha=spread, observed=counts)
    options = {"loss": "poisson", "offset": np.log(years)}
    options = {"loss": "squared"} if family == "normal" else options
    onto = fb.MeanPredictionParity(max_gap=0.1).on(X, counts, GROUPS, **options)
    fair = fb.project(draws(b=0.3 * THETA, s=SIGMA[..., 0]), onto, var_names="b", model=model)
    assert fair.projection["moved"].all() and "s" in fair.posterior

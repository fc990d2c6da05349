"""fb.project on posteriors that fairbayes did not make: nothing is left stale."""

import cvxpy as cp
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.special import expit
from scipy.stats import bernoulli

import fairbayes as fb
from fairbayes._base.stacks import groups_of, make_idata
from fairbayes.errors import DataError, ParameterError, StaleVariableWarning
from tests.projection.helpers import as_idata, assert_promise, table

X, Y, GROUPS = table(n=800, d=4)
NOTION = fb.DemographicParity(max_gap=0.06)
NAMES = ["intercept", "slopes"]


def logistic_model(X):
    with pm.Model(coords={"slope": ["a", "b", "c"]}) as model:
        scale = pm.HalfNormal("scale", 2)
        intercept = pm.Normal("intercept")
        slopes = pm.Normal("slopes", sigma=scale, dims="slope")
        pm.Deterministic("variance", scale**2)
        p = pm.Deterministic("p", pm.math.sigmoid(intercept + X[:, 1:] @ slopes))
        pm.Bernoulli("y", p=p, observed=Y)
    return model


@pytest.fixture(scope="module")
def sampled():
    with logistic_model(X) as model:
        options = dict(chains=2, cores=1, random_seed=1, progressbar=False)
        idata = pm.sample(150, tune=200, compute_convergence_checks=False, **options)
        pm.compute_log_likelihood(idata, progressbar=False)
    groups = groups_of(idata)
    predicted = (groups["posterior"]["p"] > 0.5).rename("y").to_dataset()
    return model, make_idata({**groups, "posterior_predictive": predicted})


def flat(posterior):
    parts = posterior["intercept"].values[..., None], posterior["slopes"].values
    return np.concatenate(parts, axis=-1).reshape(-1, 4)


def test_a_pymc_fit_keeps_the_promise_and_its_quantities_are_recomputed(sampled):
    model, idata = sampled
    before = flat(idata.posterior).copy()
    onto = [NOTION.on(X, Y, GROUPS), fb.ConvexSet(lambda t: [t[2] <= 0.9])]
    with pytest.warns(StaleVariableWarning, match=r"^Dropped posterior_predictive\.y, which"):
        fair = fb.project(idata, onto, var_names=NAMES, model=model)
    theta = flat(fair.posterior)
    assert_promise(NOTION, theta, X, Y, GROUPS)
    assert theta[:, 2].max() <= 0.9 < before[:, 2].max()
    p = expit(theta @ X.T).reshape(2, 150, -1)
    np.testing.assert_allclose(fair.posterior["p"], p)
    np.testing.assert_allclose(fair.log_likelihood["y"], bernoulli.logpmf(Y, p), atol=1e-9)
    for name in ("scale", "variance"):
        np.testing.assert_array_equal(fair.posterior[name], idata.posterior[name])
    assert "lp" not in fair.sample_stats and "unprojected_lp" in fair.sample_stats
    assert type(fair) is type(idata) and "posterior_predictive" not in groups_of(fair)
    assert list(fair.posterior["slopes"].slope.values) == ["a", "b", "c"]
    np.testing.assert_array_equal(flat(fair.unprojected_posterior), before)
    np.testing.assert_array_equal(flat(idata.posterior), before)


def test_without_a_model_what_may_be_stale_is_dropped_by_name(sampled):
    with pytest.warns(StaleVariableWarning, match="model=") as caught:
        fair = fb.project(sampled[1], NOTION.on(X, Y, GROUPS), var_names=NAMES, keep="scale")
    assert set(fair.posterior.data_vars) == {"scale", *NAMES}
    assert {"observed_data", "sample_stats"} <= set(groups_of(fair))
    assert not {"log_likelihood", "posterior_predictive"} & set(groups_of(fair))
    message = str(caught.pop(StaleVariableWarning).message)
    for name in ("posterior.p", "posterior.variance", "log_likelihood.y"):
        assert name in message


def test_a_model_with_other_data_recomputes_nothing(sampled):
    with logistic_model(X[::-1]), pytest.warns(StaleVariableWarning, match=r"posterior\.p"):
        fair = fb.project(sampled[1], fb.ConvexSet(lambda t: [t <= 0.5]), var_names="slopes")
    assert set(fair.posterior.data_vars) == {"scale", "variance", *NAMES}
    assert "log_likelihood" not in groups_of(fair)


def test_when_no_draw_moves_nothing_is_dropped(sampled):
    fair = fb.project(sampled[1], fb.ConvexSet(lambda t: [t <= 50]), var_names=NAMES)
    assert set(groups_of(sampled[1])) < set(groups_of(fair))
    xr.testing.assert_identical(groups_of(fair)["posterior"], groups_of(sampled[1])["posterior"])


def test_what_follows_a_projected_deterministic_follows_its_projection():
    with pm.Model() as model:
        effect = pm.Deterministic("effect", 2 * pm.Normal("raw", shape=3))
        pm.Deterministic("total", effect.sum())
    raw = xr.DataArray(np.random.default_rng(0).normal(size=(2, 9, 3)), dims=("chain", "draw", "k"))
    draws = xr.Dataset({"raw": raw, "effect": 2 * raw, "total": 2 * raw.sum("k")})
    positive = fb.ConvexSet(lambda t: [t >= 0])
    with pytest.warns(StaleVariableWarning, match=r"^Dropped posterior\.raw,"):
        fair = fb.project(draws, positive, var_names="effect", norm="euclidean", model=model)
    np.testing.assert_allclose(fair.posterior["total"], np.maximum(2 * raw, 0).sum("k"))


def test_variables_are_flattened_in_the_order_given_whatever_their_dimensions(tmp_path):
    rng = np.random.default_rng(0)
    draws = xr.Dataset(
        {
            "matrix": (("row", "draw", "chain", "column"), rng.normal(size=(2, 6, 2, 3))),
            "level": (("chain", "draw"), rng.normal(size=(2, 6))),
        }
    )
    onto = fb.ConvexSet(lambda t: [t == cp.Constant(np.arange(7.0))])
    fair = fb.project(draws, onto, var_names=["level", "matrix"], norm="euclidean")
    assert fair.posterior["matrix"].dims == draws["matrix"].dims
    assert (fair.posterior["level"] == 0).all()
    np.testing.assert_array_equal(fair.posterior["matrix"][:, 4, 1], [[1, 2, 3], [4, 5, 6]])
    fair.to_netcdf(str(tmp_path / "fair.nc"))
    assert xr.load_dataset(tmp_path / "fair.nc", group="projection")["moved"].all()


def test_mistakes_get_named_errors():
    theta = np.random.default_rng(0).normal(size=(20, 4))
    idata, box = as_idata(theta), fb.ConvexSet(lambda t: [t >= 0])
    mistakes = [
        (idata, box, {"var_names": "beta"}, "'beta'"),
        (idata, box, {"var_names": []}, "empty"),
        (idata, box, {"var_names": ["theta", "theta"]}, "once"),
        (idata, box, {"solver": "fast"}, "solver"),
        (idata, box, {"model": pm.Model()}, "holds 'theta'"),
        (theta, box, {}, "no posterior"),
        (idata, [], {}, "nothing to project"),
        (idata, NOTION, {}, r"notion\.on"),
        (idata, fb.DemographicParity().on(X, Y, GROUPS), {}, "no tolerance"),
        (idata, NOTION.on(X, Y, GROUPS, offset=X[:, 1], scale_free=True), {}, "offset"),
    ]
    for given, onto, options, message in mistakes:
        with pytest.raises(ParameterError, match=message):
            fb.project(given, onto, **{"var_names": "theta", **options})
    with pytest.raises(DataError, match="3 columns"):
        fb.project(idata, NOTION.on(X[:, 1:], Y, GROUPS), var_names="theta")
    with pytest.raises(DataError, match="continuous"):
        fb.project(as_idata(theta.astype(int)), box, var_names="theta")
    theta[13, 2] = np.nan
    with pytest.raises(DataError, match="chain 1, draw 3"):
        fb.project(as_idata(theta), box, var_names="theta")

"""A PyMC model is read as it predicts, or refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy.special import expit, ndtr

import fairbayes as fb
from fairbayes._base.stacks import groups_of, make_idata
from fairbayes.errors import DataError, ParameterError
from tests.sources.people import NAMES, REGIONS, TEST, TRAIN, container, laplace

ROWS, NEW = TRAIN.head(300), TEST.head(200)
Y = ROWS["y"].to_numpy()
COORDS = {"region": REGIONS, "term": ["x", "z"]}


def inputs(table):
    return {"X": table[["x", "z"]], "g": pd.Index(REGIONS).get_indexer(table["region"])}


def design(table):
    return np.column_stack([table[["x", "z"]], table[["region"]].to_numpy() == REGIONS])


THETA = laplace(design(ROWS), Y, np.random.default_rng(0), (2, 60))
SCORES = THETA @ design(NEW).T
IDATA = container(COORDS, b=(["term"], THETA[..., :2]), u=(["region"], THETA[..., 2:]))


def model_with(likelihood):
    with pm.Model(coords=COORDS) as model:
        X, g = (pm.Data(name, values) for name, values in inputs(ROWS).items())
        b, u = pm.Normal("b", dims="term"), pm.Normal("u", dims="region")
        likelihood(pm.Deterministic("eta", X @ b + u[g]))
    return model


def fit_of(model, idata=IDATA, table=ROWS, **options):
    options = {"score": "eta", "inputs": inputs, "var_names": ["b", "u"], **NAMES, **options}
    return fb.from_pymc(model, idata, table, **options)


def bernoulli(link, observed=Y):
    return model_with(lambda eta: pm.Bernoulli("y", link(eta), observed=observed))


def cloglog(scores):
    return 1 - np.exp(-np.exp(scores))


def with_groups(idata=IDATA, **groups):
    return make_idata(groups_of(idata) | groups)


@pytest.mark.parametrize("names", [["b", "u"], None])
@pytest.mark.parametrize(
    ("theirs", "ours"), [(pm.math.invprobit, ndtr), (cloglog, cloglog), (pt.sigmoid, expit)]
)
def test_probabilities_are_the_models_own(theirs, ours, names, tmp_path):
    model = bernoulli(theirs)
    fit = fit_of(model, var_names=names)
    np.testing.assert_allclose(fit.scores(NEW), SCORES, atol=1e-12)
    np.testing.assert_allclose(fit.predict_proba(NEW), ours(SCORES).mean(axis=(0, 1)))
    np.testing.assert_array_equal(fit.predict(NEW), (ours(SCORES) > 0.5).mean(axis=(0, 1)) > 0.5)
    fit.save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc", model=model, inputs=inputs)
    np.testing.assert_array_equal(loaded.predict_proba(NEW), fit.predict_proba(NEW))


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_score_of_the_other_label_is_turned(shuffled):
    table = ROWS.sample(frac=1, random_state=0) if shuffled else ROWS
    fit = fit_of(bernoulli(cloglog), table=table, positive=0)
    np.testing.assert_allclose(fit.scores(NEW), -SCORES, atol=1e-12)
    np.testing.assert_allclose(fit.predict_proba(NEW), 1 - cloglog(SCORES).mean(axis=(0, 1)))
    # The model's 1 is the table's 0, and its probability falls with the score.
    fit = fit_of(bernoulli(lambda eta: pm.math.invprobit(-eta), 1 - Y), table=table)
    np.testing.assert_allclose(fit.predict_proba(NEW), ndtr(SCORES).mean(axis=(0, 1)))


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda eta: pm.Bernoulli("y", 0.1 + 0.8 * pt.sigmoid(eta), observed=Y),
        lambda eta: pm.Bernoulli("y", logit_p=1.7 * eta, observed=Y),
        lambda eta: pm.Potential("y", -pt.sum(pt.exp((1 - 2 * Y) * eta))),
        lambda eta: fb.GibbsLoss("y", eta, observed=Y, loss="hinge", learning_rate=1),
    ],
)
def test_another_link_gives_decisions_and_no_probabilities(likelihood):
    fit = fit_of(model_with(likelihood))
    np.testing.assert_array_equal(fit.predict(NEW), (SCORES > 0).mean(axis=(0, 1)) > 0.5)
    with pytest.raises(ParameterError, match=r"predict_proba needs"):
        fit.predict_proba(NEW)


@pytest.mark.parametrize(("theirs", "ours"), [(pm.math.invprobit, ndtr), (pt.sigmoid, expit)])
def test_a_weighted_likelihood_in_a_potential_has_its_link(theirs, ours):
    def likelihood(eta):
        pm.Potential("y", pt.sum((1 + Y) * pm.logp(pm.Bernoulli.dist(theirs(eta)), Y)))

    found = fit_of(model_with(likelihood)).predict_proba(NEW)
    np.testing.assert_allclose(found, ours(SCORES).mean(axis=(0, 1)))


def test_a_term_without_outcomes_hides_no_likelihood():
    def likelihood(eta, shift=0):
        pm.Potential("centred", -(eta.mean() ** 2))
        pm.Normal("survey", eta[:3], observed=[0.1, 0.2, 0.3])
        pm.Categorical("y", logit_p=pt.stack([0 * eta, eta + shift], axis=1), observed=Y)

    found = fit_of(model_with(likelihood)).predict_proba(NEW)
    np.testing.assert_allclose(found, expit(SCORES).mean(axis=(0, 1)))
    with pytest.raises(ParameterError, match="own decisions differ"):
        fit_of(model_with(lambda eta: likelihood(eta, 1)))


def gibbs(loss):
    return model_with(lambda eta: fb.GibbsLoss("y", eta, observed=Y, loss=loss, learning_rate=1))


def test_a_gibbs_model_keeps_its_loss():
    loss = fb.losses.ZeroOne(false_negative_cost=2)
    assert fit_of(gibbs(loss)).loss == loss
    with pytest.raises(ParameterError, match="needs probabilities"):
        fit_of(gibbs(loss), loss="logistic").predict_proba(NEW)
    tilted = fit_of(gibbs(fb.losses.Logistic(false_negative_cost=3)))
    expected = expit(SCORES - np.log(3)).mean(axis=(0, 1))
    np.testing.assert_allclose(tilted.predict_proba(NEW), expected)
    with pytest.raises(ParameterError, match="took the other label"):
        fit_of(gibbs(loss), positive=0)


def test_a_regression_has_its_likelihoods_link():
    counts = model_with(lambda eta: pm.Poisson("y", pt.exp(eta), observed=Y))
    np.testing.assert_allclose(fit_of(counts).predict(NEW), np.exp(SCORES).mean(axis=(0, 1)))
    means = model_with(lambda eta: pm.StudentT("y", 4, mu=eta, observed=Y))
    np.testing.assert_allclose(fit_of(means).predict(NEW), SCORES.mean(axis=(0, 1)))
    quantiles = model_with(lambda eta: pm.AsymmetricLaplace("y", b=1, mu=eta, q=0.9, observed=Y))
    assert fit_of(quantiles, loss=fb.losses.Pinball(quantile=0.9)).loss.quantile == 0.9


@pytest.mark.parametrize(
    ("likelihood", "loss", "message"),
    [
        (lambda s: pm.Bernoulli("y", logit_p=s - 1, observed=Y), None, "own decisions differ"),
        (lambda s: pm.Normal("y", s, observed=Y), "logistic", "own decisions differ"),
        (lambda s: pm.Poisson("y", pt.exp(s), observed=Y), "squared", "does not read a score"),
        (lambda s: pm.Poisson("y", 2 * pt.exp(s), observed=Y), "poisson", "any exposure in it"),
        (lambda s: pm.Normal("y", s, observed=Y - 0.5), None, "other outcomes"),
        (lambda s: pm.Bernoulli("y", logit_p=s, observed=Y[::-1]), None, "other outcomes"),
    ],
)
def test_what_the_model_contradicts_is_refused(likelihood, loss, message):
    with pytest.raises((ParameterError, DataError), match=message):
        fit_of(model_with(likelihood), loss=loss)


def test_a_probability_is_not_taken_for_a_regressions_score():
    model = bernoulli(lambda eta: pm.Deterministic("p", pt.sigmoid(eta)))
    with pytest.raises(ParameterError, match="before its link"):
        fit_of(model, score="p", var_names=None)


def test_data_that_was_changed_after_sampling():
    with pm.Model(coords={**COORDS, "row": range(len(ROWS))}) as model:
        X = pm.Data("X", inputs(ROWS)["X"], dims=("row", "term"))
        g, unit = pm.Data("g", inputs(ROWS)["g"], dims="row"), pm.Data("unit", 1.0)
        b, u = pm.Normal("b", dims="term"), pm.Normal("u", dims="region")
        eta = pm.Deterministic("eta", unit * X @ b + u[g])
        pm.Poisson("y", pt.exp(eta), observed=pm.Data("counts", Y, dims="row"), dims="row")
        sampled = groups_of(pm.to_inference_data(prior={"b": np.zeros((1, 2))}))
    idata = with_groups(**{name: sampled[name] for name in ("constant_data", "observed_data")})
    pm.set_data({**inputs(NEW), "counts": 0 * NEW["y"]}, model, coords={"row": range(len(NEW))})
    expected = np.exp(SCORES).mean(axis=(0, 1))
    np.testing.assert_allclose(fit_of(model, idata).predict(NEW), expected)
    pm.set_data({"unit": 2.0}, model)
    with pytest.raises(DataError, match="'unit', which has changed since sampling"):
        fit_of(model, idata)


def slopes_by_region():
    """A square variable, so that no shape shows a transposition."""
    with pm.Model(coords={"term": ["x", "z"], "side": ["left", "right"]}) as model:
        X, b = pm.Data("X", ROWS[["x", "z"]]), pm.Normal("b", dims=("side", "term"))
        pm.Bernoulli("y", logit_p=pm.Deterministic("eta", X @ (b[0] + 2 * b[1])), observed=Y)
    draws = THETA[..., :4].reshape(2, 60, 2, 2)
    idata = container({k: list(v) for k, v in model.coords.items()}, b=(["side", "term"], draws))
    return model, groups_of(idata)["posterior"], draws[..., 0, :] + 2 * draws[..., 1, :]


@pytest.mark.parametrize("names", ["b", None])
@pytest.mark.parametrize(
    "change",
    [
        lambda posterior: posterior.transpose("term", "draw", "side", "chain"),
        lambda posterior: posterior.sel(side=["right", "left"]),
    ],
)
def test_dimensions_and_labels_are_matched_by_name(change, names):
    model, posterior, slopes = slopes_by_region()
    fit = fit_of(model, change(posterior), inputs=lambda t: {"X": t[["x", "z"]]}, var_names=names)
    np.testing.assert_allclose(fit.scores(NEW), slopes @ NEW[["x", "z"]].to_numpy().T, atol=1e-12)


def test_draws_of_other_levels_are_refused():
    renamed = groups_of(IDATA)["posterior"].assign_coords(region=[*REGIONS[1:], "abroad"])
    with pytest.raises(ParameterError, match="'abroad' along 'region'"):
        fit_of(bernoulli(pt.sigmoid), renamed)


def test_project_pairs_a_reordered_posterior_or_refuses():
    model, parity = bernoulli(pt.sigmoid), fb.MeanScoreParity(0.01)
    eta = ("chain", "draw", "eta_dim_0"), THETA @ design(ROWS).T
    posterior = groups_of(IDATA)["posterior"].assign(eta=eta)
    turned = posterior.sel(region=REGIONS[::-1])

    def project(idata, table, X):
        bound = parity.on(X, table["y"], table["sex"])
        return fb.project(idata, bound, var_names=["b", "u"], model=model).posterior

    expected = project(posterior, ROWS, design(ROWS))
    found = project(turned, ROWS, pd.DataFrame(design(ROWS), columns=["x", "z", *REGIONS]))
    np.testing.assert_allclose(found["eta"], expected["eta"], atol=1e-6)
    with pytest.raises(ParameterError, match="score is not X times"):
        project(turned, ROWS, design(ROWS))
    with pytest.raises(ParameterError, match="not in the model's order"):
        project(turned, NEW, design(NEW))


def test_project_refuses_the_other_label_as_positive():
    bound = fb.DemographicParity(max_gap=0.1).on(design(ROWS), Y, ROWS["sex"], positive=0)
    with pytest.raises(ParameterError, match="observed as 0"):
        fb.project(IDATA, bound, var_names=["b", "u"], model=bernoulli(pt.sigmoid))


def test_project_refuses_another_link_than_the_models():
    model = model_with(lambda eta: pm.Poisson("y", pt.exp(eta), observed=Y))
    parity, options = (
        fb.MeanPredictionParity(max_gap=1e6),
        {"var_names": ["b", "u"], "model": model},
    )
    with pytest.raises(ParameterError, match='Pass loss="poisson"'):
        fb.project(IDATA, parity.on(design(ROWS), Y, ROWS["sex"], loss="squared"), **options)
    kept = fb.project(IDATA, parity.on(design(ROWS), Y, ROWS["sex"], loss="poisson"), **options)
    np.testing.assert_array_equal(kept.posterior["b"], THETA[..., :2])


def test_the_samplers_groups_are_kept_while_they_are_true(tmp_path):
    draws = {"chain": range(2), "draw": range(60)}
    rowwise = -np.logaddexp(0, (1 - 2 * Y) * (THETA @ design(ROWS).T))
    idata = with_groups(
        observed_data=xr.Dataset({"y": ("row", Y)}),
        log_likelihood=xr.Dataset({"y": (("chain", "draw", "row"), rowwise)}, draws),
        log_prior=xr.Dataset({"b": (("chain", "draw", "term"), -(THETA[..., :2] ** 2) / 2)}, draws),
    )
    # Only the posterior is thinned.
    idata = with_groups(idata, posterior=groups_of(idata)["posterior"].isel(draw=slice(1, 60, 2)))
    fit = fit_of(bernoulli(pt.sigmoid), idata)
    np.testing.assert_array_equal(fit.idata.log_likelihood["y"], rowwise[:, 1::2])
    assert "log_prior" in groups_of(fit.project(fb.MeanScoreParity(1e6)).idata)
    moved = groups_of(fit.project(fb.MeanScoreParity(0.01)).idata)
    assert {"observed_data", "log_likelihood", "log_prior"} & set(moved) == {"observed_data"}
    fit.save(tmp_path / "fit.nc")
    assert not {"/observed_data", "/log_likelihood"} & set(xr.open_groups(tmp_path / "fit.nc"))


def named_dimensions():
    import pymc.dims as pmd

    with pm.Model(coords={**COORDS, "row": range(len(ROWS))}) as model:
        X = pmd.Data("X", ROWS[["x", "z"]].to_numpy(), dims=("row", "term"))
        g = pmd.Data("g", inputs(ROWS)["g"], dims="row")
        b, u = pmd.Normal("b", dims="term"), pmd.Normal("u", dims="region")
        eta = pmd.Deterministic("eta", X.dot(b) + u.isel(region=g))
        pmd.Normal("y", eta, 1, observed=pmd.Data("outcome", 1.0 * Y, dims="row"))
    return model, SCORES


def minibatches():
    with pm.Model(coords=COORDS) as model:
        data = [pm.Data(name, values) for name, values in {**inputs(ROWS), "outcome": Y}.items()]
        X, g, y = pm.Minibatch(*data, batch_size=32)
        b, u = pm.Normal("b", dims="term"), pm.Normal("u", dims="region")
        eta = pm.Deterministic("eta", X @ b + u[g])
        pm.Poisson("y", pt.exp(eta), observed=y, total_size=len(Y))
    return model, np.exp(SCORES)


@pytest.mark.parametrize("build", [named_dimensions, minibatches])
def test_other_ways_to_write_a_model(build):
    model, expected = build()
    fit, parity = fit_of(model), fb.MeanScoreParity(0.01)
    np.testing.assert_allclose(fit.predict(NEW), expected.mean(axis=(0, 1)))
    bound = parity.on(design(ROWS), Y, ROWS["sex"])
    bare, checked = (
        fb.project(IDATA, bound, var_names=["b", "u"], model=one) for one in (None, model)
    )
    np.testing.assert_array_equal(checked.posterior["b"], bare.posterior["b"])
    assert fit.project(parity).idata.projection["moved"].any()


def test_a_score_with_noise_of_its_own_is_refused():
    model = model_with(lambda eta: pm.Deterministic("noisy", eta + pm.Normal.dist()))
    with pytest.raises(ParameterError, match="draws random numbers of its own"):
        fit_of(model, score="noisy")


def test_a_functions_labelled_scores_are_matched_by_name():
    def scores(table):
        values = xr.DataArray(THETA @ design(table).T, dims=("chain", "draw", "row"))
        return values.transpose("draw", "chain", "row")

    np.testing.assert_allclose(fb.from_scores(scores, ROWS, **NAMES).scores(NEW), SCORES)


def test_a_function_of_means_is_not_taken_for_their_logarithms():
    rng = np.random.default_rng(0)
    table = ROWS.assign(y=rng.poisson(np.exp(1 + ROWS["x"] / 2)))
    slopes = rng.normal(0.5, 0.02, (2, 60, 1))
    logs = {"poisson": lambda t: 1 + slopes * t["x"].to_numpy()}
    scores = logs | {"squared": lambda t: np.exp(logs["poisson"](t))}
    for right, wrong in (("poisson", "squared"), ("squared", "poisson")):
        fit = fb.from_scores(scores[right], table, **NAMES, loss=right)
        np.testing.assert_allclose(fit.predict(NEW), scores["squared"](NEW).mean(axis=(0, 1)))
        with pytest.raises(ParameterError, match=f'Pass loss="{right}"'):
            fb.from_scores(scores[right], table, **NAMES, loss=wrong)

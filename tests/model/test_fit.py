"""Fit: predictions, projections, containers and displays, against plain NumPy."""

import pickle
import warnings

import arviz as az
import cvxpy as cp
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import ConstraintError, DataError, ParameterError
from tests.model.tables import draws_of, fit_of, people, policies

TRAIN, NEW = people(), people(500, seed=1)


def decisions(fit, data):
    return draws_of(fit) @ fit.design(data).to_numpy().T > 0


def gaps(positive, rows):
    """The gap in the mean of ``positive`` (..., rows) between the groups, among ``rows``."""
    female, male = (positive[..., (rows & (TRAIN.group == g)).to_numpy()].mean(-1) for g in "fm")
    return np.abs(female - male)


def test_scores_votes_and_coefficients_agree(fair):
    scores = fair.scores(NEW)
    assert scores.dims == ("chain", "draw", "row")
    raw = np.c_[np.ones(500), NEW.x, NEW.z, NEW.job == "nurse", NEW.job == "smith"]
    expected = draws_of(fair, "coefficients") @ raw.T
    np.testing.assert_allclose(scores.to_numpy().reshape(expected.shape), expected, atol=1e-12)
    share = (expected > 0).mean(axis=0)
    np.testing.assert_array_equal(fair.vote_share(NEW), share)
    predictors = NEW[["job", "z", "x"]]
    assert fair.predict(predictors).tolist() == np.where(share > 0.5, "yes", "no").tolist()
    assert fair.predict(predictors[:0]).shape == (0,)


def test_a_tied_vote_is_negative():
    with pytest.warns(fb.errors.ConvergenceWarning):
        model = fb.Model("y ~ x + z", TRAIN[:80], sensitive="group", positive="yes")
        fit = model.sample(2, chains=1, random_seed=0, progressbar=False)
    tied = fit.vote_share(NEW) == 0.5
    assert tied.any() and set(fit.predict(NEW)[tied]) == {"no"}
    assert not fit.converged and "NOT CONVERGED" in repr(fit)


def test_the_randomized_rule_takes_a_new_draw_for_each_row(fit):
    shares = fit.vote_share(NEW)
    row = np.abs(shares - 0.6).argmin()
    copies = NEW.loc[[row] * 4000]
    first = fit.predict(copies, rule="randomized", random_seed=3)
    assert abs((first == "yes").mean() - shares[row]) < 4 * 0.5 / np.sqrt(4000)
    assert (first == fit.predict(copies, rule="randomized", random_seed=3)).all()
    assert (first != fit.predict(copies, rule="randomized", random_seed=4)).any()


def test_projection_keeps_the_promise_and_the_original(fit, fair):
    negatives, positive = TRAIN.y == "no", decisions(fair, TRAIN)
    assert gaps(decisions(fit, TRAIN).mean(axis=0), negatives) > 0.1
    share = positive.mean(axis=0)
    reached = gaps(share > 0.5, negatives), gaps(share, negatives)
    assert max(reached) <= 0.03 and (gaps(positive, negatives) <= 0.03).mean() >= 0.95
    np.testing.assert_allclose(fair.achieved.loc[0, ["vote", "randomized"]].tolist(), reached)
    assert f"{reached[0]:.4f} for the vote" in " ".join(repr(fair).split())
    np.testing.assert_array_equal(draws_of(fair, group="unprojected_posterior"), draws_of(fit))
    assert fit.convex_set is None and fair.convex_set.contains(draws_of(fair)).all()
    assert fair.idata["projection"]["moved"].all()


@pytest.mark.filterwarnings("ignore:The set leaves the draws")
def test_projections_accumulate_from_the_original_draws(fit, fair):
    ceiling = fb.ConvexSet(lambda b: [b[2] <= 0.5])
    twice = fair.project(ceiling, var_name="coefficients")
    once = fit.project([fb.FalsePositiveRateParity(max_gap=0.03), ceiling], var_name="coefficients")
    np.testing.assert_array_equal(draws_of(twice), draws_of(once))
    assert draws_of(twice, "coefficients")[:, 2].max() <= 0.5 + 1e-9


def test_a_sets_units_are_never_guessed(fit):
    ceiling = fb.ConvexSet(lambda t: [t[1] <= 0.05])
    with pytest.raises(ParameterError, match="var_name"):
        fit.project(ceiling)
    for name in ("theta", "coefficients"):
        projected = fit.project(ceiling, var_name=name, norm="euclidean")
        np.testing.assert_allclose(draws_of(projected, name)[:, 1], 0.05)


def test_bad_constraints_are_named(fit):
    with pytest.raises(ConstraintError, match="empty"):
        fit.project(fb.ConvexSet(lambda t: [t[0] >= 1, t[0] <= 0]), var_name="theta")
    with pytest.raises(ConstraintError, match="convex"):
        fit.project(fb.ConvexSet(lambda t: [cp.norm(t) >= 1]), var_name="theta")
    for wrong in ([], 0.02, fb.DemographicParity(), fb.DemographicParity):
        with pytest.raises(ParameterError):
            fit.project(wrong)


def test_a_fit_cannot_be_changed(fair):
    before = fair.vote_share(NEW)
    with pytest.raises(AttributeError):
        fair.idata = None
    with pytest.raises(ValueError, match="read-only"):
        fair.idata["posterior"]["theta"].values[:] = 0
    posterior = fair.idata["posterior"]
    posterior["theta"] = posterior["theta"] * 0
    assert draws_of(fair).any()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fair)).vote_share(NEW), before)


def test_a_scale_free_fit_has_directions():
    fit = fit_of("y ~ x + z", people(200), loss="zero_one", learning_rate="auto")
    theta = draws_of(fit)
    lengths = np.linalg.norm(theta, axis=1, keepdims=True)
    np.testing.assert_allclose(draws_of(fit, "direction"), theta / lengths)
    assert fit.learning_rate == pytest.approx(16 * 3 / 200) and "uncalibrated" in repr(fit)


@pytest.mark.parametrize("value", [None, 0.0, 0.3])
def test_arviz_reads_fits_with_and_without_point_masses(fit, fair, value):
    if value is not None:
        fair = fit.project(fb.ConvexSet(lambda t: [t[1] == value]), var_name="theta")
    options = {"var_names": ["theta"], "coords": {"coef": ["x", "z"]}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ divides by a point mass's zero variance.
        summary = az.summary(fair.idata, round_to="none")
        assert az.rhat(fair.idata)["theta"].sel(coef="z") < 1.02
        az.plot_trace(fair.idata, **options)
        az.plot_forest(fair.idata, **options)
    plt.close("all")
    assert summary.loc["theta[x]", "mean"] == pytest.approx(draws_of(fair)[:, 1].mean(), abs=1e-9)


def test_audit_counts_equal_the_predictions(fair):
    wrong = pd.Series(fair.predict(NEW) == "yes")[NEW.y == "no"].groupby(NEW.group).mean()
    audit = fair.audit(NEW, rule="vote")
    np.testing.assert_allclose(audit.rate("false_positive_rate")["estimate"], wrong)
    assert not audit.training and fair.audit().training


def test_the_frontier_passes_through_the_projection(fit, fair):
    notion = fb.FalsePositiveRateParity()
    table = fair.frontier(notion, [0.03, 0.9], NEW, rule="randomized")
    assert set(table["rows"]) == {"held-out"}
    loose = table[table["max_gap"] == 0.9]
    risk = (decisions(fit, NEW) != (NEW.y == "yes").to_numpy()).mean()
    assert loose["loss"].iloc[0] == pytest.approx(risk)
    assert set(fit.frontier(notion, [0.9], TRAIN[::-1])["rows"]) == {"training"}


def test_leave_one_out_risk_is_for_unprojected_fits(fit, fair):
    scores = fit.scores(TRAIN).to_numpy() * np.where(TRAIN.y == "yes", -1, 1)
    training_risk = np.logaddexp(0, scores).mean()
    assert 0 < fit.loo_risk().estimate - training_risk < 2 * 5 / len(TRAIN)
    with pytest.raises(ParameterError, match="unprojected"):
        fair.loo_risk()


def test_members_that_do_not_apply_say_why():
    fit = fit_of("z ~ x", people(100), positive=None, sensitive=None, loss="squared")
    for call in (lambda: fit.vote_share(NEW), lambda: fit.predict(NEW, rule="randomized")):
        with pytest.raises(ParameterError, match="for classification"):
            call()
    for call in (fit.audit, lambda: fit.project(fb.MeanScoreParity(0.1))):
        with pytest.raises(ParameterError, match="sensitive="):
            call()


def test_names_stay_text_in_the_display():
    name = "<img src=x>"
    html = fit_of("y ~ .", TRAIN[["y", "x", "group"]].rename(columns={"x": name}))._repr_html_()
    assert name not in html and "&lt;img src=x&gt;" in html


def test_dask_tables_give_the_in_memory_results(fair):
    # Sorted, so that some partitions lack a group or a level; and one is empty.
    data = NEW.sort_values(["group", "job"]).reset_index(drop=True)
    table = dd.from_pandas(data, npartitions=5)
    table, data = (t.query("index < 100 or index >= 200") for t in (table, data))
    for options in ({}, {"rule": "randomized", "random_seed": 2}):
        lazy = fair.predict(table, **options).compute()
        assert lazy.tolist() == fair.predict(data, **options).tolist()
        assert lazy.index.equals(data.index)
    np.testing.assert_array_equal(fair.vote_share(table).compute(), fair.vote_share(data))
    for rule in ("vote", "posterior"):
        pd.testing.assert_frame_equal(*(fair.audit(t, rule=rule).summary() for t in (table, data)))
    assert fair.audit(dd.from_pandas(TRAIN[300:], npartitions=3)).training
    with pytest.raises(DataError, match="no column 'x'"):
        fair.predict(table.drop(columns="x"))


def test_dask_regression_with_exposure():
    options = dict(positive=None, loss="poisson", learning_rate=0.5, exposure="years")
    fit, new = fit_of("claims ~ x", policies(300), **options), policies(200, seed=1)
    table = dd.from_pandas(new, npartitions=3)
    np.testing.assert_allclose(fit.predict(table).compute(), fit.predict(new), rtol=1e-12)
    ours, theirs = (fit.audit(t).rate("mean_prediction")["estimate"] for t in (table, new))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)

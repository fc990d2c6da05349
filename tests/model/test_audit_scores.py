"""The metrics of scores in a fit's own audit."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score

import fairbayes as fb
from fairbayes._audit import mean_scores
from fairbayes._fairness.linear import LinearScores
from fairbayes._sources.link import ProbabilityLink
from tests.model.tables import draws_of, fit_of, people


@pytest.mark.parametrize("digits", [9, 0])
def test_they_are_of_the_mean_probability_without_the_costs_tilt(digits):
    fit = fit_of("y ~ z + job", loss=fb.losses.Logistic(false_negative_cost=2))
    new = people(1500, 1).round(digits)
    rows, alike = np.unique(fit.design(new).to_numpy(), axis=0, return_inverse=True)
    new["p"] = expit(draws_of(fit) @ rows.T - np.log(2)).mean(axis=0)[alike.ravel()]
    audit = fit.audit(new)
    for metric, peer in (("auc", roc_auc_score), ("brier", brier_score_loss)):
        expected = [peer(one.y == "yes", one.p) for _, one in new.groupby("group")]
        np.testing.assert_allclose(audit.rate(metric)["estimate"], expected, rtol=1e-9)
    assert abs(audit.rate("mean_residual")["estimate"].mean()) < 0.04


def test_a_projected_fit_says_how_far_its_probabilities_are_off():
    audit = fit_of().project(fb.DemographicParity(max_gap=0.02)).audit(people(1500, 1))
    [note] = [one for one in audit.notes if "miscalibrated" in one]
    assert f"{audit.rate('mean_residual').loc['m', 'estimate']:+.3f} for 'm'" in note


def test_a_loss_without_probabilities_still_ranks():
    fit, new = fit_of(loss="hinge"), people(500, 1)
    assert "auc" not in fit.audit(new, with_scores=False).metrics
    audit = fit.audit(new)
    assert "brier" not in audit.metrics and audit.rate("auc")["lower"].min() > 0.7


def test_too_many_scores_are_rounded_alike_however_the_rows_are_divided(monkeypatch):
    fit, new = fit_of(), people(2000, 1)
    exact = fit.audit(new).rate("auc")
    monkeypatch.setattr(mean_scores, "MOST_SCORES", 300)
    whole, lazy = fit.audit(new), fit.audit(dd.from_pandas(new, npartitions=10))
    pd.testing.assert_frame_equal(lazy.rate("auc"), whole.rate("auc"))
    assert 0 < (whole.rate("auc") - exact)["estimate"].abs().max() < 1e-4
    assert all("three digits" in " ".join(repr(one).split()) for one in (lazy, whole))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 10_000),
    n_draws=st.sampled_from([1, 2, 200]),
    spread=st.sampled_from([0.0, 1e-3, 0.05, 3.0]),
    size=st.sampled_from([1.0, 30.0, 400.0]),
    tilt=st.sampled_from([1.0, 5.0]),
)
def test_the_quick_bounds_hold_the_mean_probability(seed, n_draws, spread, size, tilt):
    rng = np.random.default_rng(seed)
    X, offset = size * rng.standard_t(3, (300, 4)), rng.normal(size=300)
    theta = rng.normal(size=4) + spread * rng.lognormal(size=(n_draws, 4)) * [1, 1, 1, 0]
    low, high = ProbabilityLink(tilt).mean_within(LinearScores(X, theta, offset))
    means = expit(theta @ X.T + offset - np.log(tilt)).mean(axis=0)
    assert (low <= means * (1 + 1e-15)).all() and (means <= high).all()


def test_a_narrow_posterior_is_rounded_alike_with_few_rows_scored_in_full(monkeypatch):
    fit, new = fit_of(data=people(30_000, 0)), people(4000, 1)
    monkeypatch.setattr(mean_scores, "MOST_SCORES", 300)
    scored, in_full = [], mean_scores.mean_through

    def counting(scores, link):
        scored.append(len(scores.X))
        return in_full(scores, link)

    monkeypatch.setattr(mean_scores, "mean_through", counting)
    quick = fit.audit(new).summary()
    monkeypatch.setattr(mean_scores, "_coarse_means", lambda *_: None)
    pd.testing.assert_frame_equal(quick, fit.audit(new).summary(), check_exact=True)
    assert 0 < scored[0] < 1000 and scored[1] == 4000


def test_rates_do_not_wait_for_the_scores(fair, monkeypatch):
    new, notion = people(500, 1), fb.FalsePositiveRateParity(max_gap=0.5)
    monkeypatch.setattr(mean_scores, "mean_through", lambda *_: pytest.fail("scored too soon"))
    audit = fair.audit(new)
    assert audit.verdict(notion) == "met" and audit.gap("selection_rate").upper > 0
    assert "miscalibrated" in repr(audit) and "auc" in audit.metrics
    with pytest.raises(fb.errors.ParameterError, match="without with_scores=False"):
        fair.audit(new, with_scores=False).rate("auc")


def test_scores_found_later_are_of_the_rows_as_they_were_and_no_pickle_holds_rows():
    def table(seed):
        rows = people(3000, seed).round(0)
        return rows.assign(y=1.0 * (rows.y == "yes"), w=2.0, group=pd.Categorical(rows.group))

    fit, new = fit_of("y ~ z", table(0), positive=1.0, weights="w"), table(1)
    at_once, later, sent = (fit.audit(new, rule="vote", with_scores=w) for w in (True, None, None))
    new.loc[:1000, ["y", "z", "w", "group"]] = [0.0, 9.0, 5.0, "f"]
    held = pickle.dumps(sent)
    assert len(held) < 3000
    for audit in (later, pickle.loads(held)):
        pd.testing.assert_frame_equal(audit.summary(), at_once.summary())
        assert audit.notes == at_once.notes

"""Fits that decide elsewhere than at one half. Decisions are counted again from the scores."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import fairbayes as fb
from fairbayes import errors
from fairbayes._fitted import intervals
from fairbayes._model.fit import state_of
from tests.model.tables import draws_of, fit_of, model_of, people
from tests.sources import people as elsewhere

TRAIN, NEW = people(), people(4000, 1)
FPR = fb.FalsePositiveRateParity(max_gap=0.05)
PARITY = fb.DemographicParity(max_gap=0.1)
SAVED = Path(__file__).with_name("version_2")
# On so few rows a set may have to confine the draws, at any cut-off.


@pytest.fixture(scope="module")
def low(fit):
    return fit.with_cutoff(probability=0.2)


@pytest.fixture(scope="module")
def quota(fit):
    return fit.with_cutoff(selection_rate=0.25)


def called(fit, table, cut):
    return fit.scores(table).to_numpy().reshape(-1, len(table)) > cut


def rates(said, table):
    """Each group's false positive rate, along the last axis."""
    cells = [((table.y == "no") & (table.group == group)).to_numpy() for group in "fm"]
    return np.stack([said[..., cell].mean(axis=-1) for cell in cells], axis=-1)


def share(fit, table=TRAIN):
    return np.mean(fit.predict(table) == "yes")


def assert_promise(fair, cut):
    draws = called(fair, TRAIN, cut)
    each, vote = (np.diff(rates(one, TRAIN)) for one in (draws, draws.mean(axis=0) > 0.5))
    assert abs(vote) <= 0.05 and abs(each.mean()) <= 0.05 and np.mean(abs(each) <= 0.05) >= 0.95
    assert fair.achieved["vote"][0] == pytest.approx(abs(vote[0]))


def test_every_rule_decides_there_and_the_scores_stay(fit, low):
    draws = called(fit, NEW, logit(0.2))
    vote = draws.mean(axis=0) > 0.5
    np.testing.assert_array_equal(low.predict(NEW) == "yes", vote)
    np.testing.assert_allclose(low.vote_share(NEW), draws.mean(axis=0))
    random = low.predict(NEW, rule="randomized", random_seed=0) == "yes"
    assert random[draws.all(axis=0)].all() and not random[~draws.any(axis=0)].any()
    for rule, said in (("vote", vote[None]), ("randomized", draws), ("posterior", draws)):
        found = low.audit(NEW, rule=rule).rate("false_positive_rate")["estimate"]
        np.testing.assert_allclose(found, rates(said, NEW).mean(axis=0))
    lazy = dd.from_pandas(NEW, npartitions=2)
    np.testing.assert_array_equal(low.predict(lazy).compute() == "yes", vote)
    found = low.audit(lazy, sensitive="job", rule="vote").rate("selection_rate")["estimate"]
    np.testing.assert_allclose(found, pd.Series(vote).groupby(NEW.job).mean())
    np.testing.assert_array_equal(low.scores(NEW[:9]), fit.scores(NEW[:9]))
    np.testing.assert_array_equal(low.predict_proba(NEW), fit.predict_proba(NEW))
    pd.testing.assert_frame_equal(low.audit().rate("brier"), fit.audit().rate("brier"))
    assert low.loo_risk().estimate == fit.loo_risk().estimate
    assert "a probability of 0.2" in repr(low) and "probability of 0.2" in low.audit().notes[-1]


def test_a_probability_allows_for_the_costs_tilt():
    costly = fit_of(loss=fb.losses.Logistic(false_negative_cost=4))
    assert (costly.with_cutoff(probability=0.2).predict(NEW) == costly.predict(NEW)).all()
    half = costly.with_cutoff(probability=0.5).predict(NEW) == "yes"
    assert np.mean(half == (costly.predict_proba(NEW) > 0.5)) > 0.995


def test_projection_holds_fairness_at_the_cutoff_in_either_order(fit, low):
    first = fit.project(FPR)
    stale = np.ptp(rates(called(first, TRAIN, logit(0.2)).mean(axis=0) > 0.5, TRAIN))
    assert stale > 0.05
    fair = low.project(FPR)
    assert_promise(fair, logit(0.2))
    again = first.with_cutoff(probability=0.2)
    np.testing.assert_array_equal(again.scores(NEW[:9]), fair.scores(NEW[:9]))
    pd.testing.assert_frame_equal(again.achieved, fair.achieved)
    point = low.frontier(FPR, [0.05], NEW, rule="vote")
    said, positive = fair.predict(NEW) == "yes", (NEW.y == "yes").to_numpy()
    np.testing.assert_allclose(point["rate"], rates(said, NEW))
    assert point["loss"][0] == pytest.approx(np.mean((said != positive) * np.where(positive, 4, 1)))


def test_the_search_weighs_errors_as_a_fit_with_those_costs_does(low):
    peer = fit_of(loss=fb.losses.Logistic(false_negative_cost=4), learning_rate=0.5)
    positive = (NEW.y == "yes").to_numpy()
    ours, theirs = (
        ((one.project(PARITY).predict(NEW) == "yes") != positive) * np.where(positive, 4, 1)
        for one in (low, peer)
    )
    # Not a strict inequality: two fits that decide every row alike agree best of all.
    assert ours.mean() <= theirs.mean() + 3 * np.std(ours - theirs) / len(NEW) ** 0.5


def test_meet_shows_the_tolerance_at_the_cutoff_and_a_new_one_drops_the_evidence(low, tmp_path):
    notion = fb.FalsePositiveRateParity(max_gap=0.1)
    fair = low.meet(notion, NEW, progressbar=False)
    said, positive = called(fair, NEW, logit(0.2)).mean(axis=0) > 0.5, (NEW.y == "yes").to_numpy()
    np.testing.assert_allclose(fair.evidence.rates["estimate"], rates(said, NEW))
    cost = np.mean((said != positive) * np.where(positive, 4, 1))
    assert fair.evidence.risk.estimate == pytest.approx(cost)
    fair.save(tmp_path / "fit.nc")
    report = json.loads(fb.load(tmp_path / "fit.nc").report(tmp_path / "r.json", NEW).read_bytes())
    assert report["model"]["cutoff"]["probability"] == 0.2
    changes = {one["metric"]: one["after"] for one in report["cost"]["paired"]}
    assert changes["mean_cost"] == pytest.approx(cost)
    assert changes["accuracy"] == pytest.approx(np.mean(said == positive))
    assert low.plan(notion, 4000, progressbar=False)["chance"].iloc[0] > 0.8
    moved = fair.with_cutoff(probability=0.6)
    assert moved.evidence is None and "use fit.meet()" in repr(moved)


@pytest.mark.parametrize("rate", [0.01, 0.25, 0.9])
def test_a_quota_is_filled_and_projection_keeps_it(fit, rate):
    cut = fit.with_cutoff(selection_rate=rate)
    assert share(cut) == pytest.approx(rate)
    fair = cut.project(PARITY)
    said = pd.Series(fair.predict(TRAIN) == "yes")
    assert np.ptp(said.groupby(TRAIN.group).mean()) <= 0.1
    assert abs(said.mean() - rate) <= (rate * (1 - rate) / len(TRAIN)) ** 0.5
    assert fair.achieved["vote"].iloc[-1] == pytest.approx(abs(said.mean() - rate))


def test_meet_and_other_sets_keep_a_quota(quota):
    error = (0.25 * 0.75 / len(TRAIN)) ** 0.5
    assert abs(share(quota.meet(PARITY, NEW, progressbar=False)) - 0.25) <= error
    assert share(quota.project(fb.MeanScoreParity(c=0.01))) == pytest.approx(0.25)
    loose = quota.project(fb.DemographicParity(max_gap=0.9))
    assert not loose.idata["projection"]["moved"].any()


def test_a_quota_counts_weights_and_never_parts_equal_rows():
    table = people(300).assign(w=np.arange(300) % 3 + 1)
    cut = fit_of(data=table, weights="w", loss="hinge").with_cutoff(selection_rate=0.3)
    assert 0.3 - 3 / 600 < np.average(cut.predict(table) == "yes", weights=table.w) <= 0.3
    coarse = fit_of("y ~ job + group", table)
    with pytest.warns(errors.DataWarning, match="equal scores"):
        said = pd.Series(coarse.with_cutoff(selection_rate=0.45).predict(table) == "yes")
    assert 0.2 < said.mean() <= 0.45 and (said.groupby([table.job, table.group]).std() == 0).all()
    with pytest.raises(errors.DataError, match="highest score alone"):
        coarse.with_cutoff(selection_rate=0.01)


@pytest.mark.parametrize("name", ["low", "quota"])
def test_intervals_repeat_the_projection_at_the_cutoff(name, request):
    fair = request.getfixturevalue(name).project(PARITY)
    anchor = intervals._prepare(state_of(fair), 0).truth
    said = fair.design(TRAIN) @ anchor > state_of(fair).cutoff.score
    assert np.ptp(said.groupby(TRAIN.group).mean()) < 0.13 and abs(said.mean() - share(fair)) < 0.04
    lower, upper = fair.intervals(0.8, n_bootstrap=10, progressbar=False).loc["x"].iloc[1:]
    own = np.quantile(draws_of(fair, "coefficients")[:, 1], [0.1, 0.9])
    assert upper - lower > np.ptp(own)


def test_another_models_fit_follows_the_cutoff():
    scores, train = elsewhere.network(*elsewhere.network_draws(40)), elsewhere.TRAIN
    fit = fb.from_scores(scores, train, correction="sex", **elsewhere.NAMES)
    cut = fit.with_cutoff(probability=0.7)
    vote = (scores(train) > logit(0.7)).mean(axis=(0, 1)) > 0.5
    np.testing.assert_array_equal(cut.predict(train), vote)
    found = cut.audit(rule="vote").rate("selection_rate")["estimate"]
    np.testing.assert_allclose(found, pd.Series(vote).groupby(train.sex).mean())
    fair = fit.with_cutoff(selection_rate=0.3).project(PARITY)
    said = fair.predict(train)
    assert abs(said.mean() - 0.3) < 0.017 and abs(elsewhere.selection_gap(said, train)) <= 0.1


def test_certificates_cover_the_cutoff_or_say_why_not(low, quota):
    said, positive = low.predict(NEW) == "yes", (NEW.y == "yes").to_numpy()
    certificate = low.certify(NEW)
    np.testing.assert_allclose(certificate.rates["estimate"], rates(said, NEW))
    cost = np.mean((said != positive) * np.where(positive, 4, 1))
    assert certificate.risk.estimate == pytest.approx(cost)
    with pytest.raises(errors.CertificateError, match="bounded training loss"):
        low.certify()
    model = model_of("y ~ z", TRAIN[:400], standardize=False)
    fit = model.sample(500, chains=2, method="particles", cores=1, random_seed=0, progressbar=False)
    fixed = fit.with_cutoff(probability=0.3).certify()
    expected = rates(called(fit, TRAIN[:400], logit(0.3)), TRAIN[:400]).mean(axis=0)
    np.testing.assert_allclose(fixed.rates["estimate"], expected)
    assert fixed.kl == fit.certify().kl and "cut-off was chosen" in fixed.assumptions[-1]
    with pytest.raises(errors.CertificateError, match="found on the training rows"):
        fit.with_cutoff(selection_rate=0.3).certify()
    assert not quota.certify(NEW).vacuous


def test_a_saved_fit_keeps_its_cutoff(quota, tmp_path):
    path = tmp_path / "fit.nc"
    quota.save(path)
    np.testing.assert_array_equal(fb.load(path).vote_share(NEW), quota.vote_share(NEW))
    again = fb.load(path, TRAIN).project(PARITY)
    pd.testing.assert_frame_equal(again.achieved, quota.project(PARITY).achieved)
    again.save(path)
    with pytest.raises(errors.TrainingDataError, match="repeats the projection"):
        fb.load(path).with_cutoff(probability=0.5)


def test_a_file_with_a_cutoff_still_gives_its_decisions():
    fit, expected = fb.load(SAVED / "cutoff.nc"), pd.read_csv(SAVED / "cutoff.csv")
    np.testing.assert_allclose(fit.vote_share(expected), expected["vote_share"])
    assert (called(fit, expected, 0).mean(axis=0) != expected["vote_share"]).any()
    assert "a selection rate of 0.25" in repr(fit)


def test_refusals(fit):
    for options in ({}, {"probability": 0.2, "selection_rate": 0.2}):
        with pytest.raises(errors.ParameterError, match="either probability= or selection_rate="):
            fit.with_cutoff(**options)
    with pytest.raises(errors.ParameterError, match="selection_rate is 20"):
        fit.with_cutoff(selection_rate=20)
    with pytest.warns(errors.TrivialClassifierWarning, match="calls no training row"):
        fit.with_cutoff(probability=1 - 1e-9)
    with pytest.raises(errors.ParameterError, match="matrix of its norm"):
        fit.project(PARITY, norm=np.eye(5)).with_cutoff(probability=0.3)
    scores = elsewhere.network(*elsewhere.network_draws(5))
    steps = fb.from_scores(scores, elsewhere.TRAIN, loss="zero_one", **elsewhere.NAMES)
    with pytest.raises(errors.ParameterError, match="only which side"):
        steps.with_cutoff(selection_rate=0.2)
    with pytest.raises(errors.ParameterError, match="estimates a probability"):
        steps.with_cutoff(probability=0.2)

"""Clusters and sampling weights, against a survey library, closed forms and a known population."""

import json
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import fairbayes as fb
from fairbayes._audit.figures import draws_of, totals_of
from fairbayes._base.rows import Groups, Sampling
from fairbayes._fairness.claims import claims_of
from fairbayes._fairness.counts import count_decisions
from fairbayes.errors import DataError

PARITY = fb.DemographicParity(max_gap=0.1)


def panel(people=300, years=5, seed=0, *, shared=0.0):
    """With ``shared``, a cluster holds both groups, and its effects on them have that ratio."""
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(people), years)
    group = rng.integers(2, size=len(ids)) if shared else ids % 2
    score = 1.5 * rng.normal(size=people)[ids] * np.where(group, shared or 1, 1)
    score += rng.normal(size=len(ids))
    return pd.DataFrame(
        {
            "id": ids,
            "g": np.array(["a", "b"])[group],
            "score": score,
            "p": stats.logistic.cdf(score),
            "said": score > 0,
            "y": score + rng.logistic(size=len(ids)) > 0,
            "amount": score + rng.normal(size=len(ids)),
            "w": rng.lognormal(0, 0.5, people)[ids],
            "year": np.tile(np.arange(years), people),
        }
    )


def audited(t, **options):
    return fb.audit(t["y"], t["said"], sensitive_features=t["g"], **options)


def scored(t, **options):
    return fb.audit_scores(t["y"], t["p"], sensitive_features=t["g"], threshold=0.5, **options)


def measured(t, **options):
    return fb.audit_scores(t["amount"], t["score"], sensitive_features=t["g"], **options)


def compared(t, **options):
    rivals = {"old": t["said"], "new": t["score"] > 0.5}
    return fb.compare(t["y"], rivals, sensitive_features=t["g"], **options)


def numbers(result):
    return result.summary()[["estimate", "lower", "upper"]].to_numpy()


def counts_of(t, weights=None):
    groups = Groups((t.g == "b").to_numpy(int), ("a", "b"))
    sampling = Sampling(t.id.to_numpy(), np.ones(len(t)))
    weights = np.ones(len(t)) if weights is None else weights.to_numpy()
    return count_decisions(groups, t.y.to_numpy(), t.said.to_numpy(float), weights, sampling)


@pytest.mark.filterwarnings("ignore:.*samplics is archived:FutureWarning")
@pytest.mark.parametrize("clustered", [True, False])
def test_standard_errors_are_those_of_samplics(clustered):
    from samplics import PopParam, TaylorEstimator

    t = panel(1000, shared=-1)
    design = {"clusters": t.id if clustered else None, "sampling_weights": t.w}
    cases = [
        (audited(t, **design), "false_positive_rate", t.said, ~t.y),
        (audited(t, **design), "precision", t.y, t.said),
        (measured(t, **design), "mean_residual", t.amount - t.score, t.id >= 0),
    ]
    for result, metric, values, counted in cases:
        theirs = TaylorEstimator(PopParam.mean)
        domain, psu = t.g.where(counted, "neither"), t.id if clustered else t.index.to_series()
        theirs.estimate(y=values.astype(float), samp_weight=t.w, psu=psu, domain=domain)
        estimates, errors = ([one[g] for g in "ab"] for one in (theirs.point_est, theirs.stderror))
        assert result.rate(metric)["estimate"].tolist() == pytest.approx(estimates)
        # The two differ in their corrections for leverage, by about one part in the clusters.
        assert totals_of(result).worth(metric).error == pytest.approx(errors, rel=0.005)
        assert draws_of(result, metric).std(axis=0) == pytest.approx(errors, rel=0.04)


@pytest.mark.parametrize("shared", [-1, 1])
def test_a_difference_allows_for_groups_that_share_clusters(shared):
    t = panel(600, 10, shared=shared)
    sizes = t.groupby("g").said.transform("size")
    parts = (t.said - t.groupby("g").said.transform("mean")) / sizes * np.where(t.g == "a", 1, -1)
    error = np.sqrt((parts.groupby(t.id).sum() ** 2).sum())
    apart = np.sqrt((parts.groupby([t.id, t.g]).sum() ** 2).sum())
    assert abs(error / apart - 1) > 0.2
    _, lower, upper = audited(t, clusters=t.id).difference("selection_rate", "a", "b")
    assert (upper - lower) / 3.92 == pytest.approx(error, rel=0.05)
    [claim] = claims_of([PARITY], ("a", "b"))
    gap = np.ptp(t.groupby("g").said.mean())
    assert counts_of(t).bound(claim, 0.05).excess >= gap + 1.645 * error


def test_scores_have_the_spread_of_a_bootstrap_of_the_clusters():
    t = panel(400, seed=1)
    t["y"] = t.y.groupby(t.id).transform("first")
    result, own = scored(t, clusters=t.id, sampling_weights=t.w), t[t.g == "a"]
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        w = own.w * rng.standard_exponential(400)[own.id]
        brier = np.average((own.y - own.p) ** 2, weights=w)
        found.append([roc_auc_score(own.y, own.p, sample_weight=w), brier])
    ours = [draws_of(result, metric)[:, 0].std() for metric in ("auc", "brier")]
    # A deviation from 200 draws has a Monte Carlo error of 5%.
    assert ours == pytest.approx(np.std(found, axis=0), rel=0.15)
    at_half = result.thresholds("precision", at=[0.5])
    columns = ["n", "estimate", "lower", "upper"]
    np.testing.assert_allclose(at_half[columns], result.rate("precision")[columns])


@pytest.mark.parametrize("call", [scored, measured, compared])
def test_copies_within_a_cluster_add_no_evidence(call):
    t = panel(1500, 1)
    copies = t.loc[t.index.repeat(4)].reset_index(drop=True)
    once, ours, naive = (
        np.diff(numbers(one)[:, 1:])
        for one in (call(t), call(copies, clusters=copies.id), call(copies))
    )
    usable = np.isfinite(once) & (once > 0) & (once < 0.5)
    assert np.median(ours[usable] / once[usable]) == pytest.approx(1, abs=0.03)
    assert (ours[usable] / once[usable]).min() > 0.85
    assert np.median(naive[usable] / once[usable]) < 0.7


def test_copies_add_nothing_to_curves_or_adjusted_rates():
    t = panel(1500, 1).assign(year=lambda t: t.id % 3)
    copies = t.loc[t.index.repeat(4)].reset_index(drop=True)
    once = scored(t, control_features=t.year)
    ours = scored(copies, control_features=copies.year, clusters=copies.id)
    for view in (lambda a: a.reliability(bins=3), lambda a: a.adjusted().rate("accuracy")):
        columns = ["estimate", "lower", "upper"]
        np.testing.assert_allclose(view(ours)[columns], view(once)[columns], atol=0.012)


@pytest.mark.parametrize("call", [scored, measured, compared])
def test_no_design_is_todays_result_and_the_weights_scale_is_nothing(call):
    t = panel(80)
    plain = call(t, clusters=t.index.astype(str), sampling_weights=np.full(len(t), 3.7))
    np.testing.assert_allclose(numbers(plain), numbers(call(t)), rtol=1e-14)
    small, large = (call(t, sampling_weights=t.w * factor) for factor in (1e-200, 1e200))
    np.testing.assert_allclose(numbers(small), numbers(large), rtol=1e-6, atol=1e-12)


def test_uneven_weights_count_though_every_cell_has_the_same_ones():
    t = panel(100, 1)
    twice = pd.concat([t.assign(w=1), t.assign(w=9)], ignore_index=True)
    for clusters in (None, twice.index):
        rates = audited(twice, sampling_weights=twice.w, clusters=clusters).rate("selection_rate")
        assert rates["n"].tolist() == pytest.approx([50 * 10**2 / 82] * 2, rel=0.04)


def test_the_formula_itself_gives_the_rows_when_each_is_a_cluster():
    counts = counts_of(panel(50, 1))
    assert counts.worth("true_positive_rate").rows.tolist() == counts.rows[:, 1].tolist()


def test_frequencies_are_repeated_rows_under_a_design():
    t = panel(60).assign(times=lambda t: t.year % 3)
    long = t.loc[t.index.repeat(t.times)].reset_index(drop=True)
    for key, name in (("clusters", "id"), ("sampling_weights", "w")):
        short = audited(t, weights=t.times, **{key: t[name]})
        pd.testing.assert_frame_equal(
            short.rate("accuracy"), audited(long, **{key: long[name]}).rate("accuracy")
        )
        assert short.n == len(long)


@pytest.mark.parametrize("seed", range(3))
def test_blocks_add_up_in_any_order(seed):
    t = panel(40, shared=-1, seed=seed).sample(frac=1, random_state=seed)
    first, second = (counts_of(part, part.w) for part in (t[:70], t[70:]))
    whole, added = counts_of(t, t.w), second + first
    assert len(added.clusters.sums) == t.groupby(["id", "g"]).ngroups
    for ours, theirs in zip(added.worth("precision"), whole.worth("precision"), strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_clusters_that_all_agree_count_once():
    t = panel(40, 50).assign(said=False)
    rates = audited(t, clusters=t.id).rate("selection_rate")
    assert (rates["n"] <= 20).all()
    assert (rates["upper"] > 1 - 0.025 ** (1 / 20)).all()


@pytest.mark.parametrize("people", [2, 18])
def test_too_few_clusters_show_nothing(people):
    t = panel(people, 400)
    for said in (t.g == "a", t.year % 2 == 0):
        assert audited(t.assign(said=said)).verdict(PARITY) != "inconclusive"
        verdict = audited(t.assign(said=said), clusters=t.id).verdict(PARITY)
        assert verdict == "inconclusive"
        assert "too few clusters" in verdict.reason
    means = measured(t, clusters=t.id)
    assert means.verdict(fb.MeanPredictionParity(max_gap=50)) == "inconclusive"
    assert any("too few clusters" in note for note in means.notes)
    assert compared(t, clusters=t.id).gap_difference("accuracy", "new", "old")[1:] == (-1, 1)


def test_more_rows_counts_clusters_and_the_report_names_the_design(tmp_path):
    t = panel(200, seed=3)
    result = audited(t, clusters=t.id, sampling_weights=t.w)
    notion = replace(PARITY, max_gap=result.gap("selection_rate").estimate + 0.04)
    verdict = result.verdict(notion)
    assert f"{verdict.more_rows:,} more clusters" in verdict.reason
    for share, expected in ((0.6, "inconclusive"), (1.4, "met")):
        times = round(share * (1 + verdict.more_rows / 200))
        more = pd.concat([t.assign(id=t.id + 200 * i) for i in range(times)], ignore_index=True)
        assert audited(more, clusters=more.id, sampling_weights=more.w).verdict(notion) == expected
    content = json.loads(result.report(tmp_path / "r.json", constraint=notion).read_text())
    assert (content["data"]["clusters"], content["data"]["sampling_weights"]) == (200, True)
    assert "approximate, for 200 clusters and sampling weights" in content["audit"]["intervals"]
    for one, is_effective in ((result, True), (audited(t), False)):
        assert ("Effective rows" in one.report(tmp_path / "r.html").read_text()) == is_effective


def test_an_interval_from_two_clusters_starts_at_zero():
    t = panel(60).assign(g=lambda t: t.g.mask(t.id < 2, "c"), said=lambda t: t.year == 0)
    t = t.assign(said=t.said & (t.id != 1))
    assert audited(t, clusters=t.id).rate("selection_rate").loc["c", "lower"] == 0


@pytest.mark.parametrize("clustered", [True, False])
def test_dask_and_polars_agree_with_pandas(clustered):
    t = panel(60, shared=-1).sample(frac=1, random_state=0, ignore_index=True)
    t = t.assign(id="p" + t.id.astype(str), w=t.w * (t.year > 0) * (1 + t.year))
    first, *others = (
        audited(one, sampling_weights=one["w"], clusters=one["id"] if clustered else None)
        for one in (t, dd.from_pandas(t, npartitions=3), pl.from_pandas(t))
    )
    for other in others:
        assert other.n == first.n == 240
        pd.testing.assert_frame_equal(other.rate("precision"), first.rate("precision"))


@pytest.mark.parametrize(
    ("option", "column", "value", "words"),
    [
        ("sampling_weights", "w", -1.0, "negative weight in row 7"),
        ("sampling_weights", "w", np.nan, "missing value .first in row 7"),
        ("sampling_weights", "w", np.inf, "infinite value .first in row 7"),
        ("clusters", "w", np.nan, "missing value .first in row 7"),
        ("clusters", "g", " ", "missing value .first in row 7"),
    ],
)
def test_bad_input_names_its_row(option, column, value, words):
    t = panel(10)
    with pytest.raises(DataError, match=f"{option} has .*{words}"):
        audited(t, **{option: t[column].mask(t.index == 7, value)})

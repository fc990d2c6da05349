"""Audits of scores, against scikit-learn and closed forms."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.calibration import calibration_curve

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError


@pytest.fixture(scope="module")
def table():
    """Scores with many ties, and weights of which some are 0."""
    rng, n = np.random.default_rng(0), 4000
    group, x = rng.choice(["a", "b"], n), rng.normal(-0.5, 1.2, n)
    return pd.DataFrame(
        {
            "y": 1 * (rng.random(n) < expit(x * np.where(group == "a", 1, 0.5))),
            "p": expit(x.round(1)),
            "group": group,
            "job": rng.choice(["u", "v"], n),
            "w": rng.choice([0, 0.5, 1, 3], n),
            "amount": rng.gamma(2, np.exp(x) / 2),
        }
    )


def audit_of(table, outcome="y", **options):
    return fb.audit_scores(table[outcome], table.p, sensitive_features=table.group, **options)


def slope(y, p, sample_weight):
    design = np.stack([np.ones(len(y)), logit(p)])
    return optimize.fsolve(lambda b: design @ (sample_weight * (y - expit(b @ design))), [0, 1])[1]


def residual(y, p, sample_weight):
    return np.average(y - p, weights=sample_weight)


def mean(y, p, sample_weight):
    return np.average(p, weights=sample_weight)


@pytest.mark.parametrize(
    ("outcome", "loss", "metric", "peer"),
    [
        ("y", None, "auc", metrics.roc_auc_score),
        ("y", None, "brier", metrics.brier_score_loss),
        ("y", None, "mean_score", mean),
        ("y", None, "mean_residual", residual),
        ("y", None, "calibration_slope", slope),
        ("amount", None, "mean_prediction", mean),
        ("amount", None, "mean_residual", residual),
        ("amount", None, "mean_loss", metrics.mean_squared_error),
        ("amount", "absolute", "mean_loss", metrics.mean_absolute_error),
        ("amount", "poisson", "mean_loss", metrics.mean_poisson_deviance),
        ("amount", "poisson", "mean_score", mean),
    ],
)
def test_estimates_with_ties_and_weights(table, outcome, loss, metric, peer):
    expected = [peer(one[outcome], one.p, sample_weight=one.w) for _, one in table.groupby("group")]
    found = audit_of(table, outcome, weights=table.w, loss=loss).rate(metric)["estimate"]
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_large_samples_give_the_textbook_intervals(table):
    one, audit = table[table.group == "a"], audit_of(table)
    positives, negatives = (one.p[one.y == y].to_numpy() for y in (1, 0))
    wins = (np.sign(positives[:, None] - negatives) + 1) / 2
    design = np.stack([np.ones(len(one)), logit(one.p)])
    errors = {
        "auc": np.hypot(stats.sem(wins.mean(axis=0)), stats.sem(wins.mean(axis=1))),
        "brier": stats.sem((one.y - one.p) ** 2),
        "mean_residual": stats.sem(one.y - one.p),
        "calibration_slope": np.linalg.inv(design * [one.p * (1 - one.p)] @ design.T)[1, 1] ** 0.5,
    }
    for metric, error in errors.items():
        _, _, lower, upper = audit.rate(metric).loc["a"]
        assert upper - lower == pytest.approx(2 * 1.96 * error, rel=0.06), metric
    assert audit.difference("calibration_slope", "a", "b").lower > 0.2


def test_scores_of_zero_and_one_get_jeffreys_interval():
    audit = fb.audit_scores(
        None, ([1] * 6 + [0] * 14) * 2, sensitive_features=[*"a" * 20, *"b" * 20]
    )
    ends = audit.rate("mean_score").loc["a", ["lower", "upper"]].to_numpy(float)
    error = np.sqrt(0.025 * 0.975 / 10_000)
    np.testing.assert_allclose(stats.beta(6.5, 14.5).cdf(ends), [0.025, 0.975], atol=4 * error)


def test_thresholds_are_the_roc_curve(table):
    audit, one = audit_of(table, weights=table.w), table[(table.group == "b") & (table.w > 0)]
    false, true, cuts = metrics.roc_curve(
        one.y, one.p, sample_weight=one.w, drop_intermediate=False
    )
    for metric, expected in (("false_positive_rate", false), ("true_positive_rate", true)):
        found = audit.thresholds(metric).set_index(["group", "threshold"]).loc["b", "estimate"]
        np.testing.assert_allclose(found.loc[cuts[1:]], expected[1:], atol=1e-12)


def test_a_threshold_gives_the_audit_of_its_decisions(table):
    scored = audit_of(table, threshold=0.5)
    decided = fb.audit(table.y, 1 * (table.p >= 0.5), sensitive_features=table.group)
    pd.testing.assert_frame_equal(scored.rate("precision"), decided.rate("precision"))
    curve = scored.thresholds("precision", at=[0.5]).set_index("group").drop(columns="threshold")
    pd.testing.assert_frame_equal(curve, decided.rate("precision"))
    notion = fb.EqualizedOdds(max_gap=0.01)
    assert scored.verdict(notion).reason == decided.verdict(notion).reason


def test_a_32_bit_score_reaches_the_threshold_that_it_prints_as():
    scores = np.array([0.7, 0.7, 0.1, 0.1], dtype=np.float32)
    audit = fb.audit_scores(None, scores, sensitive_features=list("aabb"), threshold=0.7)
    assert audit.rate("selection_rate")["estimate"].tolist() == [1, 0]
    assert audit.thresholds("selection_rate", at=0.7)["estimate"].tolist() == [1, 0]


def test_reliability_is_the_calibration_curve():
    rng = np.random.default_rng(1)
    p = rng.random(1000)
    y = rng.random(1000) < p
    audit = fb.audit_scores([*y, *~y], [*p, *p], sensitive_features=np.repeat(["a", "b"], 1000))
    found = audit.reliability(bins=5).query("group == 'a'")
    expected = calibration_curve(y, p, n_bins=5, strategy="quantile")
    np.testing.assert_allclose(found[["estimate", "mean_score"]].T, expected)


def test_ranks_are_not_read_as_probabilities(table):
    deciles = table.assign(p=np.ceil(10 * table.p))
    audit = audit_of(deciles)
    assert audit.metrics == ("auc", "mean_score")
    expected = deciles.groupby(["group", "p"]).y.mean()
    np.testing.assert_allclose(audit.reliability()["estimate"], expected)
    with pytest.raises(ParameterError, match="scores that are probabilities"):
        audit.rate("brier")


def test_what_is_undefined_says_why(tmp_path):
    y, p = [0, 0, 1, 1, 1, 1, 0, 1, 0, 1], [0.1, 0.2, 0.8, 0.9, 0.3, 0.6, 0.5, 0.5, 0, 1]
    audit = fb.audit_scores(y, p, sensitive_features=list("aaaabbcccc"))
    assert audit.undefined("auc") == {"b": "'b' has no rows whose outcome is negative"}
    reasons = audit.undefined("calibration_slope")
    assert "separate" in reasons["a"] and "fewer than two" in reasons["c"]
    assert any("0 or 1 (2 of them)" in note for note in audit.notes)
    assert np.isnan(audit.gap("auc").estimate) and audit.rate("auc").loc["a", "lower"] < 0.5
    assert "Outcomes by score" in audit.report(tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("outcome", ["y", "amount"])
def test_dask_columns_and_strata(table, outcome):
    audits = [
        audit_of(one, outcome, weights=one.w, control_features=one.job)
        for one in (table, dd.from_pandas(table, npartitions=3))
    ]
    pd.testing.assert_frame_equal(audits[0].summary(), audits[1].summary())
    one = table[table.job == "v"]
    alone = audit_of(one, outcome, weights=one.w).rate("mean_residual")["estimate"]
    np.testing.assert_allclose(audits[1].rate("mean_residual").loc["v", "estimate"], alone)
    assert "calibration_slope" not in audits[0].adjusted().metrics


def test_mean_scores_get_verdicts_and_a_report(table, tmp_path):
    audit = audit_of(table)
    assert audit.verdict(fb.MeanPredictionParity(max_gap=0.05)) == "met"
    shifted = audit_of(table.assign(p=table.p / (1 + (table.group == "a"))))
    assert shifted.verdict(fb.MeanPredictionParity(min_ratio=0.8)) == "violated"
    content = json.loads(audit.report(tmp_path / "r.json").read_text())
    assert content["format_version"] == 3 and content["audit"]["leading_metrics"][0] == "auc"


def test_mistakes_are_named(table):
    with pytest.raises(ParameterError, match="threshold="):
        audit_of(table).verdict(fb.DemographicParity(max_gap=0.1))
    with pytest.raises(ParameterError, match="threshold is for two labels"):
        audit_of(table, "amount", threshold=0.5)
    with pytest.raises(ParameterError, match="needs a classifier's scores"):
        audit_of(table, "amount").reliability()
    with pytest.raises(ParameterError, match="regression loss"):
        audit_of(table, loss="logistic")
    with pytest.raises(ParameterError, match="Only a rate"):
        audit_of(table).thresholds("auc")
    with pytest.raises(DataError, match=r"scores has 1 missing value.*row 2"):
        audit_of(table.assign(p=table.p.mask(table.index == 2)))
    with pytest.raises(DataError, match="positive="):
        audit_of(table.assign(y=table.y + 1))

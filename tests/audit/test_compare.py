"""Two classifiers compared on the same rows."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy import stats
from sklearn import metrics

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError

FPR = "false_positive_rate"


@pytest.fixture(scope="module")
def table():
    """The new classifier lowers the score of the group that gets more false positives."""
    rng, n = np.random.default_rng(0), 12_000
    group, y = rng.choice(["a", "b"], n), rng.integers(0, 2, n)
    x = rng.normal(y + 0.6 * (group == "a"))
    said = {"old": x > 0.6, "new": x + rng.normal(0, 0.05, n) - 0.08 * (group == "a") > 0.6}
    table = pd.DataFrame({"y": y, "group": group, "job": rng.choice(["u", "v"], n)})
    return table.assign(w=rng.integers(0, 3, n), **{name: 1 * one for name, one in said.items()})


def compared(table, **options):
    said = {"old": table.old, "new": table.new}
    return fb.compare(table.y, said, sensitive_features=table.group, **options)


def test_estimates_are_the_peers(table):
    result = compared(table, weights=table.w)

    def change(function, **options):
        new, old = (
            function(table.y, table[one], sample_weight=table.w, **options)
            for one in ("new", "old")
        )
        return pytest.approx(new - old)

    assert result.difference("accuracy", "new", "old").estimate == change(metrics.accuracy_score)
    assert result.difference("precision", "new", "old").estimate == change(metrics.precision_score)
    found = result.gap_difference("equalized_odds", "new", "old").estimate
    assert found == change(fair.equalized_odds_difference, sensitive_features=table.group)


def test_intervals_are_the_paired_ones_and_settle_what_two_audits_cannot(table):
    result, negatives = compared(table), table[table.y == 0]
    right = [1 * (table[one] == table.y) for one in ("new", "old")]
    expected = stats.ttest_rel(*right).confidence_interval()
    np.testing.assert_allclose(result.difference("accuracy", "new", "old")[1:], expected, atol=5e-5)

    changes = (negatives.new - negatives.old).groupby(negatives.group)
    estimate, lower, upper = result.gap_difference(FPR, "new", "old")
    assert estimate == pytest.approx(changes.mean() @ [1, -1])
    assert upper - lower == pytest.approx(2 * 1.96 * np.hypot(*changes.sem()), rel=0.03)
    assert upper < 0 and result.audits["new"].gap(FPR).upper > result.audits["old"].gap(FPR).lower
    np.testing.assert_allclose(
        result.gap_difference(FPR, "old", "new"), [-estimate, -upper, -lower]
    )


def test_the_precisions_interval_is_the_bootstraps(table):
    kinds = table.groupby(["y", "old", "new"]).size().reset_index(name="n")
    counts = np.random.default_rng(1).multinomial(len(table), kinds.n / len(table), 20_000)
    new, old = (counts @ (kinds.y * kinds[one]) / (counts @ kinds[one]) for one in ("new", "old"))
    found = compared(table).difference("precision", "new", "old")[1:]
    expected = np.quantile(new - old, [0.025, 0.975])
    np.testing.assert_allclose(found, expected, atol=0.1 * np.std(new - old))


def test_a_gap_that_changes_sides_is_no_smaller(table):
    is_a = table.group == "a"
    result = compared(table.assign(old=1 * is_a * table.old, new=1 * ~is_a * table.new))
    gaps = [result.audits[one].gap(FPR).estimate for one in ("new", "old")]
    estimate, lower, upper = result.gap_difference(FPR, "new", "old")
    assert estimate == pytest.approx(gaps[0] - gaps[1]) and 0.04 < upper - lower < 0.07


def test_classifiers_that_agree_on_a_few_rows_are_not_shown_to_be_alike(table):
    few = table.head(40)
    estimate, lower, upper = compared(few.assign(new=few.old)).difference("accuracy", "new", "old")
    assert estimate == 0 and upper == -lower > 0.05


def test_strata_and_dask_columns(table):
    lacking = table[(table.job == "u") | (table.group == "a")]
    whole, lazy = (
        compared(one, control_features=one.job, weights=one.w)
        for one in (lacking, dd.from_pandas(lacking, npartitions=3))
    )
    summary, alone = whole.summary(), table[table.job == "u"]
    pd.testing.assert_frame_equal(lazy.summary(), summary)
    expected = compared(alone, weights=alone.w).gap_difference(FPR, "new", "old")
    np.testing.assert_allclose(whole.gap_difference(FPR, "new", "old"), expected)
    assert summary.query("quantity == 'gap'").note.str.contains("'b' in 'v' has no rows").all()


def test_the_report_gives_findings_and_every_verdict(table, tmp_path):
    said = {"old": table.old, "<none>": 0 * table.old, "new": table.new}
    result = fb.compare(table.y, said, sensitive_features=table.group)
    notion = fb.FalsePositiveRateParity(max_gap=0.05)
    content = json.loads(result.report(tmp_path / "r.json", constraint=notion).read_text())
    models, findings = (content["comparison"][key] for key in ("models", "findings"))
    assert [one["outcome"] for one in models] == ["violated", "met", "violated"]
    assert any("false positive rate is lower under 'new' than under 'old'" in s for s in findings)
    page = result.report(tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<none>" not in page and "nearly constant" in page
    assert np.isnan(result.difference("precision", "<none>", "old").estimate)


def test_mistakes_are_named(table):
    with pytest.raises(ParameterError, match="dict of 2"):
        fb.compare(table.y, {"old": table.old}, sensitive_features=table.group)
    with pytest.raises(DataError, match=r"decisions\['new'\] has 3 different values"):
        compared(table.assign(new=table.w))
    with pytest.raises(ParameterError, match="Pass two of 'old', 'new'"):
        compared(table).difference("accuracy", "a", "b")

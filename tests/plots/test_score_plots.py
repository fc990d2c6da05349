"""The plots of scores and of strata draw the audit's own numbers."""

import numpy as np
import pytest

import fairbayes as fb
from fairbayes.errors import ParameterError


@pytest.fixture(scope="module")
def audit():
    rng = np.random.default_rng(0)
    p, (group, job) = rng.random(900), rng.integers(0, [[3], [2]], (2, 900))
    return fb.audit_scores(rng.random(900) < p, p, sensitive_features=group, control_features=job)


def test_thresholds(audit):
    ax = fb.plot_thresholds(audit, "precision", stratum=1, exclude=[0])
    expected = audit.thresholds("precision").query("stratum == '1' and group == '2'")
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), expected[["threshold", "estimate"]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["1", "2"]
    with pytest.raises(ParameterError, match="which stratum"):
        fb.plot_thresholds(audit)


def test_reliability(audit):
    ax = fb.plot_reliability(audit, bins=4, stratum=0)
    expected = audit.reliability(bins=4).query("stratum == '0' and group == '0'")
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), expected[["mean_score", "estimate"]])
    assert ax.get_legend().get_texts()[-1].get_text() == "calibrated"


def test_rates_and_gaps_have_rows_for_each_stratum(audit):
    ax = fb.plot_rates(audit, "auc")
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), audit.rate("auc")["estimate"])
    points = [line.get_xdata()[0] for line in fb.plot_gap(audit, "auc").lines[:2]]
    assert points == [audit.gap("auc", stratum=one).estimate for one in audit.strata]


def test_a_tolerance_on_predictions_is_plotted_as_it_is_judged():
    scores, sex = np.linspace(0, 1, 40), ["F"] * 20 + ["M"] * 20
    audit = fb.audit_scores(None, scores, sensitive_features=sex)
    ax = fb.plot_gap(audit, fb.MeanPredictionParity(max_gap=0.1))
    assert ax.lines[0].get_xdata()[0] == pytest.approx(scores[:20].mean() - scores[20:].mean())

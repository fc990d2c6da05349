"""Verdicts, and the intervals over many groups that they rest on."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fairbayes as fb
from fairbayes._fairness.intervals import spread_of, spread_within
from fairbayes.errors import ParameterError
from tests.audit.tables import from_false_positives

WITHIN_5 = fb.FalsePositiveRateParity(max_gap=0.05)
FOUR_FIFTHS = fb.FalsePositiveRateParity(min_ratio=0.8)


@pytest.mark.parametrize("notion", [WITHIN_5, FOUR_FIFTHS])
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((2000, 10_000), (2100, 10_000), "met"),
        ((2000, 10_000), (3000, 10_000), "violated"),
        ((20, 100), (21, 100), "inconclusive"),
        ((20, 100), (30, 100), "inconclusive"),
    ],
)
def test_the_three_verdicts_in_either_order(notion, a, b, expected):
    assert from_false_positives(a=a, b=b).verdict(notion) == expected
    assert from_false_positives(a=b, b=a).verdict(notion) == expected
    assert from_false_positives(a=a, b=b, c=a).verdict(notion) == expected


def test_a_verdict_is_a_word_and_never_a_bool():
    verdict = from_false_positives(a=(20, 100), b=(21, 100)).verdict(WITHIN_5)
    assert f"{verdict}" == str(verdict) == "inconclusive"
    assert pickle.loads(pickle.dumps(verdict)).reason == verdict.reason
    assert "complian" not in repr(verdict).lower()
    with pytest.raises(TypeError, match="verdict == 'met'"):
        bool(verdict)


@pytest.mark.parametrize("hits", [21, 29])
def test_more_rows_agrees_with_the_normal_approximation(hits):
    verdict = from_false_positives(a=(20, 100), b=(hits, 100)).verdict(WITHIN_5)
    p = hits / 100
    variance = (0.2 * 0.8 + p * (1 - p)) / 100
    factor = variance * (stats.norm.ppf(0.975) / (0.05 - (p - 0.2))) ** 2
    assert verdict.more_rows == pytest.approx(200 * (factor - 1), rel=0.15)
    assert f"{verdict.more_rows:,} more" in verdict.reason


def test_no_number_of_rows_settles_an_estimate_at_the_tolerance():
    verdict = from_false_positives(a=(20, 100), b=(25, 100)).verdict(WITHIN_5)
    assert verdict == "inconclusive"
    assert verdict.more_rows is None


def test_a_list_is_judged_at_once_and_only_a_violation_pays_for_it():
    result = from_false_positives(a=(200, 10_000), b=(400, 10_000))
    alone, both = result.verdict(WITHIN_5), result.verdict([WITHIN_5, FOUR_FIFTHS])
    assert (alone, both) == ("met", "violated")
    assert list(both.table.verdict) == ["met", "violated"]
    assert both.table.upper[0] == alone.table.upper[0]
    assert both.table.lower[0] < alone.table.lower[0]


def test_other_groups_can_break_a_tolerance_when_one_is_undefined():
    result = from_false_positives(a=(100, 1000), b=(400, 1000), c=(0, 0))
    assert result.verdict(WITHIN_5) == "violated"


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (fb.FalsePositiveRateParity(), "no tolerance"),
        (0.05, "needs a fairness notion"),
        ([], "empty"),
        (fb.MeanPredictionParity(min_ratio=0.9), "compares means"),
        (fb.DemographicParity(max_gap=0.1, exclude="z"), "exclude names 'z'"),
    ],
)
def test_what_cannot_be_judged_is_refused(constraint, message):
    with pytest.raises(ParameterError, match=message):
        from_false_positives(a=(1, 10), b=(2, 10)).verdict(constraint)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed=st.integers(0, 10_000),
    k=st.integers(2, 6),
    measure=st.sampled_from(["range", "mean_deviation"]),
)
def test_bounds_on_the_spread_hold_in_the_whole_box_and_are_reached(seed, k, measure):
    rng = np.random.default_rng(seed)
    lower = rng.uniform(0.01, 0.6, k)
    upper = lower + rng.uniform(0, 0.4, k)
    _, least, most = spread_within((lower + upper) / 2, lower, upper, measure)

    corners = [spread_of(np.array(c), measure) for c in itertools.product(*np.c_[lower, upper])]
    inside = [spread_of(point, measure) for point in rng.uniform(lower, upper, (100, k))]
    assert least - 1e-12 <= min(corners + inside) <= max(corners + inside) <= most + 1e-12
    assert most == pytest.approx(max(corners))


def test_a_broken_tolerance_is_named_in_its_own_direction():
    groups, yes = np.repeat(["a", "b"], 1000), np.arange(2000) % 1000 < np.repeat([200, 600], 1000)
    audit = fb.audit(None, yes, sensitive_features=groups)
    by_ratio = audit.verdict(fb.DemographicParity(min_ratio=0.8))
    assert by_ratio == "violated" and "the ratio is too low" in by_ratio.reason
    assert "exceeded" not in by_ratio.reason
    assert "the gap is too high" in audit.verdict(fb.DemographicParity(max_gap=0.1)).reason

"""fb.audit against fairlearn, SciPy's Beta distribution and numerical integration."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as peer
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.metrics import accuracy_score, precision_score

import fairbayes as fb
from fairbayes._audit.figures import draws_of
from fairbayes.errors import DataError, ParameterError
from tests.audit.tables import FPR, from_false_positives, random_table

PEERS = {
    "selection_rate": peer.selection_rate,
    "false_positive_rate": peer.false_positive_rate,
    "true_positive_rate": peer.true_positive_rate,
    "false_negative_rate": peer.false_negative_rate,
    "true_negative_rate": peer.true_negative_rate,
    "precision": precision_score,
    "accuracy": accuracy_score,
}


@pytest.fixture(scope="module")
def table():
    return random_table(1500)


@pytest.fixture(scope="module")
def result(table):
    return fb.audit(table.y, table.decision, sensitive_features=table.region)


@pytest.mark.parametrize("columns", [["sex"], ["sex", "region"]])
def test_point_estimates_equal_fairlearns(table, columns):
    features, weights = table[columns], table.weight
    ours = fb.audit(table.y, table.decision, sensitive_features=features, weights=weights)
    theirs = peer.MetricFrame(
        metrics=PEERS,
        y_true=table.y,
        y_pred=table.decision,
        sensitive_features=features,
        sample_params={name: {"sample_weight": weights} for name in PEERS},
    )
    for name in PEERS:
        np.testing.assert_allclose(ours.rate(name).estimate, theirs.by_group[name])
        assert ours.gap(name).estimate == pytest.approx(theirs.difference()[name])
        assert ours.gap(name, measure="ratio").estimate == pytest.approx(theirs.ratio()[name])
    for measure, function in [
        ("range", peer.equalized_odds_difference),
        ("ratio", peer.equalized_odds_ratio),
    ]:
        odds = function(table.y, table.decision, sensitive_features=features, sample_weight=weights)
        assert ours.gap("equalized_odds", measure=measure).estimate == pytest.approx(odds)


def test_the_papers_measures_are_mean_absolute_deviations(table, result):
    rates = table.groupby(["y", "region"]).decision.mean().unstack()
    negative, positive = rates.sub(rates.mean(axis=1), axis=0).abs().mean(axis=1)
    found = result.summary().set_index("quantity").estimate[["DEOp+", "DEOp-", "DEOd"]]
    np.testing.assert_allclose(found, [positive, negative, (positive + negative) / 2])


@pytest.mark.parametrize("metric", PEERS)
def test_a_rate_has_jeffreys_interval_and_draws(result, metric):
    rates = result.rate(metric)
    hits = rates.n * rates.estimate
    beta = stats.beta(hits + 0.5, rates.n - hits + 0.5)
    np.testing.assert_allclose(rates.lower, beta.ppf(0.025))
    np.testing.assert_allclose(rates.upper, beta.ppf(0.975))
    assert stats.kstest(beta.cdf(draws_of(result, metric)).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("hits", [0, 1, 48, 49])
def test_a_count_at_either_end_gets_the_exact_interval(hits):
    found = from_false_positives(a=(hits, 49), b=(5, 10)).rate(FPR).loc["a"]
    assert (found.lower, found.upper) == pytest.approx(stats.binomtest(hits, 49).proportion_ci())


def test_differences_and_ratios_match_numerical_integration():
    result = from_false_positives(a=(7, 20), b=(3, 35))
    a, b = stats.beta(7.5, 13.5), stats.beta(3.5, 32.5)
    error = np.sqrt(0.025 * 0.975 / 10_000)
    for interval, undo in [
        (result.difference(FPR, "a", "b"), np.add),
        (result.ratio(FPR, "a", "b"), np.multiply),
    ]:
        for end, expected in zip(interval[1:], (0.025, 0.975), strict=True):
            shift = partial(undo, end)
            mass = integrate.quad(lambda p, shift=shift: a.cdf(shift(p)) * b.pdf(p), 0, 1)[0]
            assert mass == pytest.approx(expected, abs=4 * error)


def test_two_groups_fold_their_signed_interval():
    near, far = (from_false_positives(a=(x, 200), b=(40, 200)) for x in (36, 10))
    assert near.gap(FPR) == pytest.approx((0.02, 0, -near.difference(FPR, "a", "b").lower))
    assert far.gap(FPR) == pytest.approx(far.difference(FPR, "b", "a"))
    assert far.gap(FPR, measure="ratio") == pytest.approx(far.ratio(FPR, "a", "b"))
    assert near.gap(FPR, measure="ratio").upper == 1


def test_more_groups_take_the_widest_pairs_own_upper_end_and_correct_its_lower():
    result = from_false_positives(a=(5, 100), b=(20, 100), c=(50, 100))
    low, high = (stats.beta(x + 0.5, 100.5 - x).rvs(10**6, random_state=x) for x in (5, 50))
    tails = np.array([0.025 / 3, 0.975])
    # The standard error of a quantile of the audit's 10,000 draws.
    errors = np.sqrt(tails * (1 - tails) / 10_000) / stats.norm.pdf(stats.norm.ppf(tails))
    found = np.array(result.gap(FPR)[1:])
    assert (abs(found - np.quantile(high - low, tails)) < 4 * errors * np.std(high - low)).all()
    assert result.gap(FPR).upper == result.difference(FPR, "c", "a").upper
    assert result.gap(FPR, measure="ratio").lower == pytest.approx(
        result.ratio(FPR, "a", "c").lower
    )
    assert result.gap(FPR, exclude="c") == pytest.approx(result.difference(FPR, "b", "a"))


def test_weights_are_repeated_rows(table):
    repeated = table.loc[table.index.repeat(table.weight)]
    first = fb.audit(table.y, table.decision, sensitive_features=table.sex, weights=table.weight)
    second = fb.audit(repeated.y, repeated.decision, sensitive_features=repeated.sex)
    pd.testing.assert_frame_equal(first.summary(), second.summary())


def test_the_same_data_give_the_same_report_in_any_order(table, result):
    back = table[::-1]
    again = fb.audit(back.y, back.decision, sensitive_features=back.region)
    again.gap("precision")
    pd.testing.assert_frame_equal(result.summary(), again.summary(), check_exact=True)
    other = fb.audit(back.y, back.decision, sensitive_features=back.region, random_seed=1)
    assert other.difference(FPR, "east", "west") != result.difference(FPR, "east", "west")


def test_the_summary_compares_with_a_reference_group(table, result):
    assert set(result.summary().reference) == {"", table.region.mode()[0]}
    rows = result.summary(reference="west").set_index(["metric", "quantity", "group"])
    row = rows.loc[FPR, "ratio", "east"]
    assert (row.estimate, row.lower, row.upper) == result.ratio(FPR, "east", "west")


def test_a_users_rate_and_an_intersection_by_tuple(table):
    result = fb.audit(table.y, table.decision, sensitive_features=[table.sex, table.region])
    refused = result.rate(fb.Rate("refusals", event="negative")).estimate
    np.testing.assert_allclose(refused, 1 - table.groupby(["sex", "region"]).decision.mean())
    by_tuple = result.difference(FPR, ("F", "east"), ("M", "west"))
    assert by_tuple == result.difference(FPR, "F & east", "M & west")


def test_without_outcomes_there_are_selection_rates_only(table, result):
    blind = fb.audit(None, table.decision, sensitive_features=table.region)
    pd.testing.assert_frame_equal(blind.rate("selection_rate"), result.rate("selection_rate"))
    assert set(blind.summary().metric) == {"selection_rate"}
    with pytest.raises(ParameterError, match="y_true"):
        blind.verdict(fb.EqualizedOdds(max_gap=0.1))


def test_boolean_decisions_go_with_any_labels(table, result):
    words = table.y.map({0: "no", 1: "yes"})
    flagged = fb.audit(words, table.decision == 1, sensitive_features=table.region, positive="yes")
    pd.testing.assert_frame_equal(flagged.summary(), result.summary())
    with pytest.raises(DataError, match="could mean"):
        fb.audit(table.y, table.decision == 1, sensitive_features=table.region, positive=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_pred": [0.1, 0.7, 0.4, 0.9]}, "scores >= 0.5"),
        ({"y_pred": [0, 1, 1]}, "has 3"),
        ({"y_pred": [1, 2, 2, 1]}, "holds 2"),
        ({"y_pred": None}, "y_pred is None"),
        ({"y_true": [0, 1, None, 1]}, "row 2"),
        ({"sensitive_features": list("aaaa")}, "one group"),
        ({"weights": [1, -1, 1, 1]}, "negative"),
        ({"y_true": [], "y_pred": [], "sensitive_features": []}, "no rows"),
        (
            {"y_true": pd.Series([0, 1, 0, 1]), "y_pred": pd.Series([0, 1, 1, 1], [3, 2, 1, 0])},
            "different indexes",
        ),
    ],
)
def test_bad_columns_are_named(change, message):
    good = {"y_true": [0, 1, 0, 1], "y_pred": [0, 1, 1, 1], "sensitive_features": list("aabb")}
    with pytest.raises(DataError, match=message):
        fb.audit(**{**good, **change})


def test_unknown_names_list_the_known_ones(result):
    with pytest.raises(ParameterError, match="'east'"):
        result.difference(FPR, "north", "west")
    with pytest.raises(ParameterError, match="'selection_rate'"):
        result.rate("fpr")
    with pytest.raises(ParameterError, match="Exclude fewer"):
        result.gap(FPR, exclude=["east", "west"])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.sampled_from("abc")), max_size=12))
def test_on_any_tiny_table_a_figure_is_inside_its_interval_or_has_a_reason(rows):
    y, decision, group = zip(*rows, (False, False, "a"), (True, False, "b"), strict=True)
    result = fb.audit(y, decision, sensitive_features=group)
    summary = result.summary()
    undefined = summary.estimate.isna()
    assert (summary.note[undefined] != "").all()
    defined = summary[~undefined]
    assert ((defined.lower <= defined.estimate) & (defined.estimate <= defined.upper)).all()
    assert (defined.lower < defined.upper).all()
    assert result.verdict(fb.EqualizedOdds(min_ratio=0.9)) != "met"


def test_arviz_reads_the_draws(result):
    import arviz as az

    summary = az.summary(result.idata, var_names=[FPR, f"{FPR}_difference"], round_to=5)
    assert float(summary.loc[f"{FPR}_difference[east - west]", "mean"]) == pytest.approx(
        result.difference(FPR, "east", "west").estimate, abs=0.005
    )
    assert (summary.r_hat.astype(float) < 1.01).all()


def test_names_stay_text_in_the_display():
    shown = from_false_positives(**{"<b>x</b>": (1, 50), "y": (2, 50)})._repr_html_()
    assert "&lt;b&gt;x" in shown
    assert "<b>" not in shown


def test_an_audit_imports_no_sampler_or_solver():
    code = (
        "import sys, fairbayes as fb;"
        "a = fb.audit([0, 0], [0, 1], sensitive_features=['a', 'b']); a.summary(); repr(a);"
        "a.verdict(fb.DemographicParity(max_gap=0.1)).reason;"
        "print({'pymc', 'pytensor', 'arviz', 'cvxpy', 'numba', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("seed", range(4))
def test_among_many_groups_the_gap_ends_where_the_furthest_of_all_pairs_does(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(5, 2000, 40)
    hits = rng.binomial(sizes, rng.uniform(0.1, 0.3, 40))
    result = from_false_positives(
        **{f"g{i}": pair for i, pair in enumerate(zip(hits, sizes, strict=True))}
    )
    pairs = [(a, b) for a in result.groups for b in result.groups if a != b]
    assert result.gap(FPR).upper == max(result.difference(FPR, *pair).upper for pair in pairs)
    least = min(result.ratio(FPR, *pair).lower for pair in pairs)
    assert result.gap(FPR, measure="ratio").lower == pytest.approx(least)

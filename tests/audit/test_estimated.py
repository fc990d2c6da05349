"""Groups that are estimated from each row's chances, and corrected by the rows that are known."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import fairbayes as fb
from fairbayes._audit.bins import merged
from fairbayes._audit.figures import draws_of
from fairbayes.errors import DataError
from tests.audit.test_clusters import audited, compared, measured, scored

LOOSE = fb.DemographicParity(max_gap=0.95)


def people(n=20_000, seed=0, known=0.1, strength=1.0):
    """Group a is selected more, whatever its chances. Selected rows are known more often."""
    rng = np.random.default_rng(seed)
    chance = expit(strength * rng.normal(size=n))
    is_a = rng.random(n) < chance
    score = is_a + rng.normal(size=n) - 0.5
    t = pd.DataFrame({"a": chance, "b": 1 - chance, "truth": np.where(is_a, "a", "b")})
    return t.assign(
        g=t.truth.where(rng.random(n) < known * np.where(score > 0, 1.6, 0.4)),
        score=score,
        p=expit(score),
        said=score > 0,
        y=score + rng.logistic(size=n) > 0,
        amount=score + rng.normal(size=n),
    )


def estimated(t, call=audited, **options):
    return call(t, group_probabilities=t[["b", "a"]], **options)


def holds(interval, value):
    return interval.lower <= value <= interval.upper


def test_known_rows_correct_what_weighting_and_the_known_alone_get_wrong():
    t = people()
    truth, result = scored(t.assign(g=t.truth)), estimated(t, scored)
    for metric in ("selection_rate", "false_positive_rate", "mean_score", "auc"):
        pair = metric, "a", "b"
        assert holds(result.difference(*pair), truth.difference(*pair).estimate)
    pair = "selection_rate", "a", "b"
    gap = truth.difference(*pair).estimate
    assert not holds(audited(t, unknown=[None]).difference(*pair), gap)
    assert estimated(t.assign(g=None)).difference(*pair).estimate < gap / 2
    verdict = result.verdict(fb.DemographicParity(max_gap=0.5))
    assert verdict == "met"
    assert "being known does not depend on the group" in verdict.reason
    assert (result.groups, result.n) == (("a", "b"), len(t))


def test_the_spread_is_that_of_repeated_samples():
    found = []
    for seed in range(100):
        result = estimated(people(3000, seed, strength=2))
        found.append(np.diff(result._totals.observed("selection_rate")[0] / result._totals.sizes))
    spread = np.diff(draws_of(result, "selection_rate")).std()
    # A deviation from 100 samples has a Monte Carlo error of 7%.
    assert spread == pytest.approx(np.std(found), rel=0.21)


def test_with_one_bin_it_is_tenenbeins_estimate():
    t = people(2000).assign(a=0.6, b=0.4)
    shares = pd.crosstab([t.y, t.said], t.g, normalize="index")
    table = shares.mul(t.groupby(["y", "said"]).size(), axis=0)
    expected = table.loc[False, True] / table.loc[False].sum()
    assert estimated(t).rate("false_positive_rate")["estimate"].tolist() == pytest.approx(
        expected.tolist()
    )


def test_when_every_row_is_known_the_chances_change_nothing():
    t = people(500).assign(g=lambda t: t.truth)
    pd.testing.assert_frame_equal(estimated(t).rate("accuracy"), audited(t).rate("accuracy"))


def test_without_known_rows_there_are_only_bounds():
    t = people(strength=4).assign(g=None)
    t = t.assign(a=np.where(t.a > 0.5, 0.85, 0.05), b=lambda t: 1 - t.a)
    result = fb.audit(t.y, t.said, sensitive_features=None, group_probabilities=t[["a", "b"]])
    rate = result.rate("selection_rate").loc["a"]
    assert rate["estimate"] == pytest.approx(np.average(t.said, weights=t.a))
    cells = t.groupby(["a", "said"]).size()
    members = t.groupby("a").a.sum()
    programme = {"A_eq": np.kron(np.eye(2), [1, 1]), "b_eq": members}
    least, most = (
        sign * linprog([0, sign] * 2, bounds=[(0, n) for n in cells], **programme).fun
        for sign in (1, -1)
    )
    assert 0 < least / members.sum() - rate["lower"] < 0.015
    assert 0 < rate["upper"] - most / members.sum() < 0.015
    verdict = result.verdict(LOOSE)
    assert (str(verdict), verdict.more_rows) == ("inconclusive", None)
    assert verdict.table["upper"][0] < LOOSE.max_gap
    assert "not identified" in verdict.reason
    assert estimated(t, scored).metrics == result.metrics
    for call in (measured, compared):
        with pytest.raises(DataError, match="needs rows of known group"):
            estimated(t, call)


def test_nothing_is_met_if_only_the_selected_are_known():
    t = people(5000)
    verdict = estimated(t.assign(g=t.g.where(t.said))).verdict(LOOSE)
    assert verdict == "inconclusive"
    assert "no row's group is known" in verdict.reason


def test_comparisons_and_numbers_are_corrected_too():
    t = people()
    change = "selection_rate", "new", "old"
    truth = compared(t.assign(g=t.truth))
    assert estimated(t, compared).difference(*change) == truth.difference(*change)
    assert holds(estimated(t, compared).gap_difference(*change), truth.gap_difference(*change)[0])
    t = t.assign(g=t.truth.where(t.index % np.where(t.a > 0.5, 3, 20) == 0))
    t = t.assign(score=t.score + 5 * t.a)
    rate = estimated(t, measured).rate("mean_prediction").loc["a"]
    assert (
        rate["lower"] < t.score[t.truth == "a"].mean() < rate["upper"] < t.score[t.g == "a"].mean()
    )


def test_strata_clusters_weights_and_dask_go_with_it(tmp_path):
    t = people(3000, known=0.3).assign(id=lambda t: t.index)
    pair = "selection_rate", "a", "b"
    once = estimated(t).difference(*pair)
    copies = t.loc[t.index.repeat(3)].reset_index(drop=True)
    design = estimated(copies, clusters=copies.id, sampling_weights=np.full(9000, 1e6))
    assert design.difference(*pair) == pytest.approx(once, abs=0.012)
    assert estimated(dd.from_pandas(t, npartitions=3)).difference(*pair) == pytest.approx(once)
    within = estimated(t, control_features=t.id % 2)
    alone = estimated(t[t.id % 2 == 1]).difference(*pair)
    assert within.difference(*pair, stratum=1) == pytest.approx(alone, abs=0.01)
    assert "estimated groups" in within.report(tmp_path / "r.html", constraint=LOOSE).read_text()


@pytest.mark.parametrize("seed", range(20))
def test_every_merged_bin_has_enough_known_rows_of_one_stratum(seed):
    rng = np.random.default_rng(seed)
    known = rng.poisson(rng.exponential(6, (3, 4, 1)), (3, 4, 10))
    joins = merged(known)
    assert not set(joins[0].flat) & set(joins[1].flat)
    assert np.bincount(joins.ravel(), known.ravel()).min() >= min(40, known.sum((1, 2)).min())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: p.assign(a=p.a.mask(p.index == 7, 0.99)), "sums to .* in row 7"),
        (lambda p: p.assign(a=p.a.mask(p.index == 7)), "missing value .first in row 7"),
        (lambda p: p.assign(a=p.a.mask(p.index == 7, -0.1)), "is -0.1 in row 7"),
        (lambda p: 100 * p, "divide percentages"),
        (lambda p: p.assign(c=0), "column 'c', but no row is known"),
        (lambda p: p.rename(columns={"b": "c"}), "for the group 'b' .first in row"),
        (lambda p: p.to_numpy(), "one column for each group"),
        (lambda p: p[:-1], "Pass the same rows"),
        (lambda p: p[::-1], "different indexes"),
    ],
)
def test_bad_chances_are_named(change, words):
    t = people(200)
    with pytest.raises(DataError, match=words):
        audited(t, group_probabilities=change(t[["a", "b"]]))

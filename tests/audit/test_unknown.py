"""Rows of unknown group are counted, are no group, and bound what they could change."""

import itertools
import json

import dask.dataframe as dd
import numpy as np
import pytest

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError
from tests.audit.test_clusters import PARITY, audited, compared, measured, numbers, panel, scored

UNKNOWN = [None, "Declined"]


def declining(people=100):
    t = panel(people)
    return t.assign(g=t.g.mask(t.index % 11 == 0).mask(t.index % 13 == 0, "Declined"))


@pytest.mark.parametrize("call", [scored, measured])
def test_the_figures_are_those_of_the_known_rows(call, tmp_path):
    t = declining()
    known = t[t.g.isin(["a", "b"])]
    result = call(t, unknown=UNKNOWN, clusters=t.id)
    assert (result.groups, result.n) == (("a", "b"), len(t))
    np.testing.assert_allclose(numbers(result), numbers(call(known, clusters=known.id)))
    others = len(t) - len(known)
    assert f"{others} of unknown group" in repr(result)
    data = json.loads(result.report(tmp_path / "r.json").read_text())["data"]
    assert data["unknown"] == others
    assert sum(row["n"] for row in data["groups"]) == len(t)


def test_a_comparison_counts_them_in_all_rows_and_in_no_gap():
    t = declining()
    result, known = compared(t, unknown=UNKNOWN), compared(t[t.g.isin(["a", "b"])])
    change = "accuracy", "new", "old"
    assert result.gap_difference(*change) == known.gap_difference(*change)
    assert result.difference(*change) == compared(t.assign(g=t.year)).difference(*change)


@pytest.mark.parametrize("seed", range(3))
def test_the_reach_is_that_of_every_way_to_assign_them(seed):
    t = panel(60, 1, seed)
    t = t.assign(said=t.score + 3 * (t.g == "a") > 1.5, score=t.score + 4 * (t.g == "a"))
    t = t.assign(p=t.score.rank(pct=True), g=t.g.mask(t.index < 7))
    ways = np.array([[*way, *(t.g[7:] == "a")] for way in itertools.product([0, 1], repeat=7)])
    means = fb.MeanPredictionParity(max_gap=0.1)
    cases = [(audited, PARITY, t.said), (scored, means, t.p), (measured, means, t.score)]
    for call, notion, values in cases:
        gaps = abs(ways @ values / ways.sum(1) - (1 - ways) @ values / (1 - ways).sum(1))
        verdict = call(t, unknown=[None]).verdict(notion)
        [(least, most)] = verdict.table[["unknown_lower", "unknown_upper"]].to_numpy()
        assert least - 1e-12 <= gaps.min() < gaps.max() <= most + 1e-12
        assert most - least < 2.5 * np.ptp(gaps)
        if call is audited:
            assert (least, most) == pytest.approx((gaps.min(), gaps.max()))
        assert "about those whose group is known: that of 7 rows is not" in verdict.reason


def test_one_attribute_counts_the_rows_in_which_it_is_known():
    t = declining().assign(sex=lambda t: np.where(t.id % 3, "f", "m"))
    options = {"control_features": t.year % 2}
    both = fb.audit(t.y, t.said, sensitive_features=t[["g", "sex"]], unknown=UNKNOWN, **options)
    alone = fb.audit(t.y, t.said, sensitive_features=t.sex, **options)
    assert len(both.groups) == 4
    verdict = both.verdict(fb.DemographicParity(max_gap=0.1, by="sex"))
    assert verdict.table["estimate"][0] == alone.gap("selection_rate").estimate
    assert "known" not in verdict.reason
    assert "is known" in both.verdict(fb.DemographicParity(max_gap=0.1, by="g")).reason
    assert both.adjusted().n == len(t)
    policy = [fb.DemographicParity(max_gap=0.1, by=name) for name in ("g", "sex")]
    reason = both.verdict(policy).reason
    assert all(f"In selection rate by {name}, " in reason for name in ("g", "sex"))


def test_rows_that_a_rate_does_not_count_cannot_move_it():
    t = panel(100)
    result = audited(t.assign(g=t.g.mask(~t.y & (t.year == 0))), unknown=UNKNOWN)
    assert "They could not move" in result.verdict(fb.TruePositiveRateParity(max_gap=0.1)).reason
    assert "They could move" in result.verdict(PARITY).reason


def test_any_kind_of_column_may_have_them():
    t = declining()
    expected = audited(t, unknown=UNKNOWN).rate("accuracy").to_numpy()
    codes = t.g.map({"a": 1, "b": 2, "Declined": 9})
    for table, unknown in [
        (t.assign(g=t.g.astype("category")), (np.nan, "declined")),
        (t.assign(g=t.g.fillna("Declined")), "Declined"),
        (t.assign(g=codes), [9, None]),
        (dd.from_pandas(t, npartitions=3), UNKNOWN),
    ]:
        np.testing.assert_array_equal(audited(table, unknown=unknown).rate("accuracy"), expected)


def test_what_is_refused():
    t = declining()
    with pytest.raises(DataError, match=r"missing values \(first in row 11"):
        audited(t, unknown=["Declined"])
    with pytest.raises(DataError, match="one known group"):
        audited(t, unknown=[*UNKNOWN, "a"])
    with pytest.raises(ParameterError, match="lists the values"):
        audited(t, unknown=t.g.isna())
    with pytest.raises(ParameterError, match="no group"):
        audited(t, unknown=UNKNOWN).difference("accuracy", "a", "Declined")

"""Groups compared within strata, and standardised over them."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate
from scipy import stats

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError

RATE = "selection_rate"


def from_counts(cells):
    """An audit of {(stratum, group): (selected, rows)}."""
    rows = [
        (*key, said, count)
        for key, (hits, n) in cells.items()
        for said, count in ((1, hits), (0, n - hits))
    ]
    stratum, group, said, weights = map(list, zip(*rows, strict=True))
    return fb.audit(None, said, sensitive_features=group, control_features=stratum, weights=weights)


# Each stratum treats its groups alike, but the groups are in different strata.
CONFOUNDED = {
    ("hard", "f"): (800, 8000),
    ("hard", "m"): (200, 2000),
    ("soft", "f"): (1400, 2000),
    ("soft", "m"): (5600, 8000),
}


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 3000
    table = pd.DataFrame(
        {
            "job": rng.choice(["a", "b", "c"], n),
            "site": rng.choice(["north", "south"], n),
            "group": rng.choice(["f", "m", "x"], n),
            "y": rng.integers(0, 2, n),
            "w": rng.integers(0, 4, n),
        }
    )
    return table.assign(said=1 * (rng.random(n) < 0.2 + 0.4 * (table.job == "b") + 0.2 * table.y))


def audit_of(table):
    return fb.audit(
        table.y,
        table.said,
        sensitive_features=table.group,
        control_features=table[["job", "site"]],
        weights=table.w,
    )


@pytest.mark.parametrize("metric", [selection_rate, false_positive_rate])
def test_rates_and_gaps_are_those_of_fairlearns_control_features(table, metric):
    frame = MetricFrame(
        metrics=metric,
        y_true=table.y,
        y_pred=table.said,
        sensitive_features=table.group,
        control_features=table[["job", "site"]],
        sample_params={"sample_weight": table.w},
    )
    audit, name = audit_of(table), metric.__name__
    np.testing.assert_allclose(audit.rate(name)["estimate"], frame.by_group)
    assert audit.gap(name).estimate == pytest.approx(frame.difference().max())
    assert audit.gap(name, measure="ratio").estimate == pytest.approx(frame.ratio().min())
    one = audit.gap(name, stratum=("b", "south")).estimate
    assert one == pytest.approx(frame.difference()["b", "south"])
    assert audit.groups == ("f", "m", "x") and len(audit.strata) == 6


def test_dask_columns_give_the_same_summary(table):
    lazy = audit_of(dd.from_pandas(table.sort_values("job"), npartitions=4, sort=False))
    pd.testing.assert_frame_equal(lazy.summary(), audit_of(table).summary())


def test_a_difference_between_strata_is_no_gap():
    audit = from_counts(CONFOUNDED)
    assert audit.gap(RATE).estimate == pytest.approx(0)
    assert audit.verdict(fb.DemographicParity(max_gap=0.03)) == "met"
    np.testing.assert_allclose(audit.adjusted().rate(RATE)["estimate"], 0.4)
    assert audit.idata["posterior"][RATE].sel(stratum="soft").mean() == pytest.approx(0.7, abs=0.01)


def test_opposite_gaps_violate_although_they_cancel_when_adjusted():
    high, low = (3000, 5000), (2000, 5000)
    audit = from_counts({("a", "f"): high, ("a", "m"): low, ("b", "f"): low, ("b", "m"): high})
    notion = fb.DemographicParity(max_gap=0.05)
    assert audit.verdict(notion) == "violated" and audit.adjusted().verdict(notion) == "met"
    assert audit.difference(RATE, "f", "m", stratum="b").estimate == pytest.approx(-0.2)


def test_the_adjusted_interval_is_the_normal_one_in_large_cells():
    rates = from_counts(CONFOUNDED).adjusted().rate(RATE)
    error = np.sqrt(0.25 * (0.1 * 0.9 / 8000 + 0.7 * 0.3 / 2000))
    ends = rates.loc["f", ["lower", "upper"]].to_numpy(float)
    np.testing.assert_allclose(ends, stats.norm.interval(0.95, 0.4, error), atol=0.15 * error)


def test_many_tiny_strata_do_not_pull_an_adjusted_rate_towards_a_half():
    cells = {(f"s{i}", group): (int(i % 5 == 0), 2) for i in range(200) for group in "fm"}
    _, estimate, lower, upper = from_counts(cells).adjusted().rate(RATE).loc["f"]
    assert estimate == pytest.approx(0.1) and 0.04 < lower < 0.08 and 0.12 < upper < 0.16


def test_a_stratum_that_lacks_a_group_is_named_and_never_fair():
    audit = from_counts({**CONFOUNDED, ("legal", "m"): (5, 10)})
    for one in (audit, audit.adjusted()):
        verdict = one.verdict(fb.DemographicParity(max_gap=0.9))
        assert verdict == "inconclusive" and "'f' in 'legal' has no rows" in verdict.reason
        assert any("'legal'" in note for note in one.notes)
    assert audit.undefined(RATE) == {("legal", "f"): "'f' in 'legal' has no rows"}
    assert audit.gap(RATE).upper == 1 and audit.gap(RATE, measure="ratio").lower == 0
    assert np.isnan(audit.gap(RATE, stratum="legal").estimate)
    np.testing.assert_allclose(audit.adjusted().rate(RATE)["estimate"], 0.4)


def test_a_group_that_is_excluded_need_not_be_in_every_stratum():
    audit = from_counts({**CONFOUNDED, ("hard", "x"): (1, 3)})
    assert audit.verdict(fb.DemographicParity(max_gap=0.03, exclude="x")) == "met"
    assert audit.adjusted().rate(RATE).loc["f", "estimate"] == pytest.approx(0.1)
    assert audit.adjusted(exclude=["x"]).rate(RATE).loc["f", "estimate"] == pytest.approx(0.4)


def test_groups_that_share_no_stratum_have_no_gap(tmp_path):
    audit = from_counts({("a", "f"): (5, 10), ("b", "m"): (5, 10)})
    assert np.isnan([*audit.gap(RATE), *audit.adjusted().gap(RATE)]).all()
    path = audit.report(tmp_path / "r.html", constraint=fb.DemographicParity(max_gap=1))
    assert "do not settle" in path.read_text(encoding="utf-8")


def test_a_report_leads_with_what_is_established(tmp_path):
    cells = {("ops", "f"): (300, 1000), ("ops", "m"): (500, 1000)}
    audit = from_counts({**cells, ("<board>", "f"): (2, 2), ("<board>", "m"): (0, 2)})
    notion = fb.DemographicParity(max_gap=0.05)
    content = json.loads(audit.report(tmp_path / "r.json", constraint=notion).read_text())
    [found] = content["audit"]["established"]
    assert (found["stratum"], found["high"], found["low"]) == ("ops", "m", "f")
    assert found["at_least"] == audit.gap(RATE).lower and 0.14 < found["at_least"] < 0.16
    assert content["verdict"]["reason"].startswith(found["sentence"])
    assert content["format_version"] == 3 and content["adjusted"]["summary"]
    page = audit.report(tmp_path / "r.html").read_text(encoding="utf-8")
    assert page.index("at least 0.15") < page.index("1.0000") and "<board>" not in page


def test_two_of_two_against_none_of_two_establishes_nothing():
    audit = fb.audit(None, [1, 1, 0, 0], sensitive_features=list("aabb"))
    assert audit.gap(RATE).lower == 0 and audit.gap(RATE, measure="ratio").upper == 1
    assert "no gap is established" in repr(audit)


def test_mistakes_are_named(table):
    audit, plain = audit_of(table), fb.audit(table.y, table.said, sensitive_features=table.group)
    with pytest.raises(ParameterError, match="Pass stratum="):
        audit.difference(RATE, "f", "m")
    with pytest.raises(ParameterError, match="no stratum 'z'"):
        audit.gap(RATE, stratum="z")
    with pytest.raises(ParameterError, match="no strata"):
        plain.adjusted()
    with pytest.raises(DataError, match="control_features has 10"):
        fb.audit(table.y, table.said, sensitive_features=table.group, control_features=range(10))

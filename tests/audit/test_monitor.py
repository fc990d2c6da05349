"""Monitoring: the bets against exact expectations, and what each period is promised."""

from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairbayes as fb
from fairbayes._audit.betting import Bets, PeriodMetric
from fairbayes._fairness.tolerance import Ceiling, Floor, Gap, Ratio
from fairbayes.errors import DataError, DataWarning, ParameterError

PARITY = fb.DemographicParity(max_gap=0.05)
RECALL = fb.TruePositiveRateParity(max_gap=0.1)
POLICY = [
    fb.DemographicParity(min_ratio=0.8, by="sex"),
    fb.DemographicParity(max_gap=0.2, by="race"),
    fb.TruePositiveRateParity(min_rate=0.5),
]


def months(count=6, n=900, drop_from=4, seed=0):
    """Women's scores fall from some month on."""
    rng = np.random.default_rng(seed)
    month = np.repeat(np.arange(1, count + 1), n)
    sex, race = rng.choice(["F", "M"], len(month)), rng.choice(["b", "c"], len(month))
    x = rng.normal(size=len(month))
    score = x - 0.8 * (sex == "F") * (month >= drop_from)
    table = pd.DataFrame({"month": month, "sex": sex, "race": race, "score": score + 5})
    return table.assign(
        y=1.0 * (x + rng.normal(size=len(x)) > 0),
        said=1 * (score > 0),
        id=rng.integers(0, 2 * n, len(x)),
        w=rng.uniform(1, 1 + month),
        job=rng.integers(0, 2, len(x)),
    )


def audit_of(table, by="sex", **columns):
    named = {option: table[name] for option, name in columns.items()}
    return fb.audit(table.y, table.said, sensitive_features=table[by], period=table.month, **named)


@pytest.mark.parametrize("tolerance", [Gap(0.1), Ratio(0.7), Floor(0.3), Ceiling(0.4)])
@pytest.mark.parametrize("seed", range(3))
def test_no_rates_within_the_tolerance_can_expect_a_gain(tolerance, seed):
    """Exactly, over every outcome of a period that follows one with any other rates."""
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 12, 2)
    earlier = PeriodMetric(rng.random(2), rng.integers(1, 50, 2) * 1.0)
    pairs = ([0, 1], [1, 0]) if tolerance.is_pairwise else ([0, 1], [0, 1])
    bets = Bets(*np.array(pairs), tolerance.inequality)
    hits = np.array(list(product(range(n[0] + 1), range(n[1] + 1))))
    logs = np.array([[w.log for w in bets.wealth([earlier, PeriodMetric(x / n, n)])] for x in hits])
    rates = np.array(list(product(np.linspace(0, 1, 41), repeat=2)))
    growth = stats.binom.pmf(hits, n, rates[:, None]).prod(axis=2) @ np.exp(np.diff(logs)[:, 0])
    is_kept = tolerance.shortfall(tolerance.of(rates)) <= 1e-12
    assert growth[is_kept].max() <= 1 + 1e-9 < growth[~is_kept].max()


def test_the_alarm_follows_the_change_and_names_its_clause():
    table = months()
    monitor = audit_of(table, ["sex", "race"]).monitor(POLICY)
    found = monitor.table
    assert (monitor.first_alarm, monitor.threshold) == (4, 60)
    assert found.query("by == 'sex'").alarm.tolist() == [False] * 3 + [True] * 3
    assert not found.query("by == 'race'").alarm.any()
    rates = table.groupby(["month", "sex"]).said.mean().unstack()
    ratios = found.query("by == 'sex'").estimate
    np.testing.assert_allclose(ratios, rates.min(axis=1) / rates.max(axis=1))
    assert "'M' above 'F'" in monitor.reason and "alarm in 4" in repr(monitor)
    assert audit_of(months(drop_from=9)).monitor(PARITY).first_alarm is None


@pytest.mark.parametrize("has_outcomes", [False, True])
def test_mean_scores_and_predictions(has_outcomes):
    table, notion = months(), fb.MeanPredictionParity(max_gap=0.2)
    given = {"sensitive_features": table.sex, "period": table.month}
    monitor = fb.audit_scores(table.w if has_outcomes else None, table.score, **given).monitor(
        notion
    )
    means = table.groupby(["month", "sex"]).score.mean().unstack()
    np.testing.assert_allclose(monitor.table.estimate, (means.F - means.M).abs())
    assert monitor.first_alarm == 4 and "approximate" in monitor.notes[0]


def test_the_rest_of_the_audit_is_as_without_periods():
    table = months()
    plain = fb.audit(table.y, table.said, sensitive_features=table.sex)
    pd.testing.assert_frame_equal(audit_of(table).rate("accuracy"), plain.rate("accuracy"))


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"clusters": "id"},
        {"sampling_weights": "w"},
        {"weights": "w"},
        {"control_features": "job"},
    ],
)
def test_later_periods_and_their_new_groups_change_no_earlier_one(columns):
    table = months(4, 400)
    table.loc[(table.month == 4) & (table.index % 3 == 0), ["race", "job"]] = ["a", -1]
    policy = [*POLICY, fb.MeanPredictionParity(min_ratio=0.95)]

    def watched(rows):
        named = {option: rows[name] for option, name in columns.items()}
        groups, timed = rows[["sex", "race"]], {"period": rows.month, "threshold": 5}
        audit = fb.audit_scores(rows.y, rows.score, sensitive_features=groups, **timed, **named)
        return audit.monitor(policy).table

    early, every = watched(table[table.month < 4]), watched(table)
    pd.testing.assert_frame_equal(early, every.loc[:3], rtol=1e-7)
    assert early.evidence.notna().all() and "new: 'a'" in every.loc[4].note.iloc[1]


def test_an_absent_group_is_named_and_the_others_go_on():
    table = months()
    table.loc[(table.month != 2) & (table.index % 5 == 0), "sex"] = "X"
    table = table[(table.month != 3) | (table.sex == "M")]
    found = audit_of(table).monitor(PARITY).table
    assert found.note[2] == "absent: 'X'" and found.note[3] == "absent: 'F', 'X'; not compared: 'M'"
    assert found.estimate.isna().tolist() == [False, False, True, False, False, False]
    assert found.alarm.iloc[-1]


def test_a_clause_that_needs_outcomes_waits_for_them():
    table = months()
    late = table.assign(y=table.y.mask((table.month > 4) & (table.index % 2 == 0)))
    audit, whole = audit_of(late), audit_of(table).monitor([PARITY, RECALL]).table
    found = audit.monitor([PARITY, RECALL]).table
    waits = (found.metric == "true_positive_rate") & (found.index > 4)
    np.testing.assert_allclose(found.evidence, whole.evidence.mask(waits))
    assert found.note[waits].tolist() == ["waits for 450 outcomes"] * 2
    assert audit.n == len(table) - 900 and any("900 rows" in note for note in audit.notes)
    recall = late[late.y == 1].groupby("sex").said.mean()
    np.testing.assert_allclose(audit.rate("true_positive_rate").estimate, recall)

    none = audit_of(table.assign(y=np.nan)).monitor([PARITY, RECALL])
    assert none.first_alarm == 4 and "No period can be judged on the true positive" in none.reason
    with pytest.warns(DataWarning, match="period 1 still lacks 1 outcome"):
        audit_of(table.assign(y=table.y.mask(table.index == 0))).monitor(RECALL)


@pytest.mark.parametrize("columns", [{}, {"clusters": "id", "sampling_weights": "w"}])
def test_a_dask_table_gives_the_same(columns):
    table = months(n=300).sample(frac=1, random_state=0).reset_index(drop=True)
    table = table.assign(y=table.y.mask(table.month == 6), month=table.month.map("week {}".format))
    lazy = dd.from_pandas(table, npartitions=3)
    found, expected = (audit_of(one, **columns).monitor([PARITY, RECALL]) for one in (lazy, table))
    pd.testing.assert_frame_equal(found.table, expected.table, rtol=1e-7)


def test_unknown_rows_are_no_group():
    table = months()
    table.loc[table.index % 4 == 0, "sex"] = None
    audit = fb.audit(
        None, table.said, sensitive_features=table.sex, period=table.month, unknown=[None]
    )
    expected = audit_of(table.dropna()).monitor(PARITY).table.evidence
    np.testing.assert_allclose(audit.monitor(PARITY).table.evidence, expected)


def test_the_same_people_every_month_are_no_new_evidence():
    people = pd.DataFrame({"sex": np.repeat(["F", "M"], 300), "id": range(600), "y": 1})
    people["said"] = 1 * (people.id % 300 < np.where(people.sex == "F", 90, 120))
    table = people.merge(pd.DataFrame({"month": range(24)}), how="cross")
    assert audit_of(table).monitor(PARITY).first_alarm is not None
    assert audit_of(table, clusters="id").monitor(PARITY).table.evidence.max() < 1.5


@pytest.mark.parametrize(
    "labels",
    [
        ["2024-9", "2024-10", "2025-1"],
        ["m2", "m10", "m11"],
        pd.period_range("2024-11", periods=3, freq="M"),
        pd.date_range("2024-11-01", periods=3, freq="MS"),
        pd.Categorical(["Nov", "Dec", "Jan"], ["Nov", "Dec", "Jan"], ordered=True),
    ],
)
def test_periods_are_taken_in_the_order_of_time(labels):
    table = months(3, drop_from=3)[::-1]
    table = table.assign(month=pd.Series(labels).iloc[table.month - 1].array)
    monitor = audit_of(table).monitor(PARITY)
    assert monitor.table.index.tolist() == list(labels) and monitor.first_alarm == labels[2]


@pytest.mark.parametrize(
    "labels", [["Jan", "Feb"], ["12/2024", "01/2025"], ["2025.9", "2025.10"], [1, "x"], [1, None]]
)
def test_periods_without_a_sure_order_are_refused(labels):
    with pytest.raises(DataError, match=r"order in time|mixes kinds|missing value"):
        fb.audit(None, [0, 1], sensitive_features=["a", "b"], period=labels)


def test_what_cannot_be_monitored_is_refused():
    table = months()
    with pytest.raises(ParameterError, match="before adjusted"):
        audit_of(table, control_features="job").adjusted().monitor(PARITY)
    with pytest.raises(DataError, match="to_period"):
        audit_of(table.assign(month=table.index))
    unlabelled = {"sensitive_features": table.sex, "period": table.month}
    with pytest.raises(ParameterError, match="Without y_true"):
        fb.audit(None, table.said, **unlabelled).monitor(RECALL)
    chances = pd.DataFrame({"F": 0.5, "M": 0.5}, table.index)
    with pytest.raises(ParameterError, match="with unknown="):
        fb.audit(None, table.said, group_probabilities=chances, **unlabelled)

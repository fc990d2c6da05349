"""Each thing that a fit says, against a recount. A check's message names what was wrong."""

from dataclasses import replace

import numpy as np
import pytest

from tests.crossing.journey import audited, predicted
from tests.crossing.population import FRESH, TRAIN, VALIDATION
from tests.crossing.recount import AMPLE_ERRORS, LEAST_ERRORS, overall

# Tolerances on both sides of most gaps, so that a case has to reach more than one verdict.
ROOMS = (0.2, 1, 4)


def check_decisions(case, journey):
    """Neither a container, a file nor a step that asks for nothing changes a decision."""
    asks = case["later"] and case["later"][1]
    rows = case["rows"]
    expected = (journey.final if asks else journey.stepped).predict(rows)
    found = predicted(case, journey.used, case.held_out(rows, "rows"))
    if case.has(loss="squared"):
        np.testing.assert_allclose(found, expected, rtol=1e-7, err_msg="the decisions")
    else:
        np.testing.assert_array_equal(found, expected, err_msg="the decisions")


def check_audit(case, journey, rows=None):
    is_fresh, rows = rows is None, case["rows"] if rows is None else rows
    count = case.counter(journey.final, rows)
    rates, verdicts = audited(case, journey.used, rows, ROOMS)
    is_weak = is_fresh and case.has_large_cluster
    count(replace(case["policy"][0], by=None)).check_rates(rates, "the audit", may_be_fewer=is_weak)
    counts = list(map(count, case["policy"]))
    for room, verdict in verdicts.items():
        pairs = zip(counts, case.clauses(room), strict=True)
        allowed = overall(one.verdicts(clause, is_fresh=is_fresh) for one, clause in pairs)
        allowed |= {"inconclusive"} if is_weak else set()
        assert verdict in allowed, f"the verdict on {case.policy(room)}\n{counts}"


def check_used_rows(case, journey):
    """Rows that made the fit never show that it keeps a tolerance."""
    check_audit(case, journey, VALIDATION if case.has(step="meet") else TRAIN)


def check_promise(case, journey):
    """A learner's promise is for its cross-fitted scores, which ``predict`` does not give."""
    if case.has(step="plain") or case.has(source="learner"):
        return
    count = case.counter(journey.final, TRAIN)
    for clause in case.clauses():
        worst = count(clause).worst(clause.measure)
        assert clause.sign * (worst - clause.value) <= 1e-9, "the promise"
        achieved = _worst(journey.used.achieved, clause, case["rule"])
        assert achieved == pytest.approx(worst), "the promise, as achieved"


def _worst(table, clause, column):
    """Among the table's lines for the clause, of which there is one for each stratum."""
    figures = table.loc[table["notion"] == repr(clause.notion), column]
    return clause.sign * (clause.sign * figures).max()


def check_evidence(case, journey):
    evidence, asks = journey.used.evidence, case["later"] and case["later"][1]
    assert (evidence is not None) == (case.has(step="meet") and not asks), "whose evidence it is"
    if evidence is None:
        return
    assert list(evidence.notions) == case.policy(), "what the evidence is for"
    validation, fresh = (case.counter(journey.final, rows) for rows in (VALIDATION, FRESH))
    for clause in case.clauses():
        count = validation(clause)
        assert evidence.n == count.n, "the evidence's rows"
        estimate = _worst(evidence.table, clause, "estimate")
        assert estimate == pytest.approx(count.worst(clause.measure)), "the evidence's estimate"
        rates = evidence.rates
        count.check_rates(rates[rates["group"].isin(count.cells.index.levels[1])], "the evidence")
        assert count.excess(clause) < -LEAST_ERRORS, "the evidence is too weak"
        assert fresh(clause).excess(clause) < AMPLE_ERRORS, "the evidence is false"


def check_certificate(case, journey):
    """Only a classifier's rates have one, and only from rows in memory of every group."""
    if case.has(loss="squared") or case.has(container="dask") or not case.has(rows="fresh drifted"):
        return
    rows, clause = case.held_out(case["rows"], "rows"), case.clauses()[0]
    count = case.counter(journey.final, case["rows"])(clause)
    certificate = journey.used.certify(rows, clause.notion, rule=case["rule"])
    is_bounded = count.is_effective or case.has_large_cluster  # It counts by the heaviest unit.
    count.check_rates(certificate.rates, "the certificate", may_be_fewer=is_bounded)
    assert certificate.gap.lower <= count.worst("max_gap") < certificate.gap.upper


def check_periods(case, journey):
    """Each period's figures are those of its own rows, also while the last lacks its outcomes."""
    if case.has(container="command") or not case.has(rows="fresh drifted"):
        return
    rows = case["rows"].assign(month=np.arange(len(case["rows"])) % 3)
    late = rows.assign(**{name: rows[name].mask(rows["month"] == 2) for name in ("y", "amount")})
    if case.has(container="polars"):
        late = late.astype({"y": object}).replace({"y": {np.nan: None}})
    options = {"period": "month", "rule": case["rule"], "with_scores": False}
    table = (
        journey.used.audit(case.held_out(late, "periods"), **options).monitor(case.policy()).table
    )
    for at, clause in enumerate(case["policy"]):
        found = table["estimate"].iloc[at :: len(case["policy"])]
        waits = clause.metric not in ("selection_rate", "mean_prediction")
        last = 1 if waits else 2
        count = case.counter(journey.final, rows[rows["month"] == last])(clause)
        assert found[last] == pytest.approx(count.worst(clause.measure)), "the periods"
        assert np.isnan(found[2]) == waits, "the period that waits"


CHECKS = [
    check_decisions,
    check_audit,
    check_used_rows,
    check_promise,
    check_evidence,
    check_certificate,
    check_periods,
]

"""Each thing that a fit says, against a recount. A check's message names what was wrong."""

import numpy as np
import pytest

from tests.crossing.journey import audited, predicted
from tests.crossing.population import FRESH, TRAIN, VALIDATION
from tests.crossing.recount import AMPLE_ERRORS, LEAST_ERRORS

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
    count = case.recount(journey.final, rows)
    rates, verdicts = audited(case, journey.used, rows, ROOMS)
    count.check_rates(rates, "the audit")
    for room, verdict in verdicts.items():
        allowed = count.verdicts(*case.tolerance(room), is_fresh=is_fresh)
        assert verdict in allowed, f"the verdict {verdict!r} on {case.policy(room)}\n{count.cells}"


def check_used_rows(case, journey):
    """Rows that made the fit never show that it keeps a tolerance."""
    check_audit(case, journey, VALIDATION if case.has(step="meet") else TRAIN)


def check_promise(case, journey):
    """A learner's promise is for its cross-fitted scores, which ``predict`` does not give."""
    if case.has(step="plain") or case.has(source="learner"):
        return
    measure, tolerance = case.tolerance()
    worst = case.recount(journey.final, TRAIN).worst(measure)
    sign = 1 if measure == "max_gap" else -1
    assert sign * (worst - tolerance) <= 1e-9, "the promise"
    achieved = journey.used.achieved.query(f"metric == {case['notion'][1]!r}")
    achieved = achieved[achieved["notion"].str.contains("Parity")]
    assert sign * (sign * achieved[case["rule"]]).max() == pytest.approx(worst), "achieved"


def check_evidence(case, journey):
    evidence, asks = journey.used.evidence, case["later"] and case["later"][1]
    assert (evidence is not None) == (case.has(step="meet") and not asks), "whose evidence it is"
    if evidence is None:
        return
    count, (measure, tolerance) = case.recount(journey.final, VALIDATION), case.tolerance()
    count.check_rates(evidence.rates, "the evidence")
    assert evidence.n == count.n and set(evidence.table["tolerance"]) == {tolerance}
    assert evidence.gap.estimate == pytest.approx(count.worst("max_gap")), "the evidence's gap"
    assert count.excess(measure, tolerance) < -LEAST_ERRORS, "the evidence is too weak"
    assert case.recount(journey.final, FRESH).excess(measure, tolerance) < AMPLE_ERRORS, "false"


def check_certificate(case, journey):
    """Only a classifier's rates have one, and only from rows in memory of every group."""
    if case.has(loss="squared") or case.has(container="dask") or not case.has(rows="fresh drifted"):
        return
    rows, count = case.held_out(case["rows"], "rows"), case.recount(journey.final, case["rows"])
    certificate = journey.used.certify(rows, case.policy(), rule=case["rule"])
    count.check_rates(certificate.rates, "the certificate")
    assert certificate.gap.lower <= count.worst("max_gap") < certificate.gap.upper


CHECKS = [
    check_decisions,
    check_audit,
    check_used_rows,
    check_promise,
    check_evidence,
    check_certificate,
]

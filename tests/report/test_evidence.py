"""A fit's report judges what it is asked, and leads with evidence only where that answers."""

from functools import cache

import pytest

import fairbayes as fb
from fairbayes._report.terminal import as_summary
from tests.report import examples
from tests.report.examples import GROUP, MONEY, SCRIPT, people
from tests.report.test_report import both


@cache
def shifted():
    """A population in which one group's skill is overstated."""
    table = people(3, 3000)
    return table.assign(skill=table["skill"] + 2 * (table[GROUP] == SCRIPT))


@pytest.mark.parametrize(("data", "rows"), [(None, "training"), (people(2, 4000), "validation")])
def test_the_evidence_leads_where_there_are_no_other_rows(data, rows, tmp_path):
    evidence = examples.met().evidence
    content, page = both(examples.met(), tmp_path, data)
    verdict = content["verdict"]
    assert (content["data"]["rows"], content["audit"]["rule"]) == (rows, "vote")
    assert (verdict["outcome"], verdict["basis"], verdict["more_rows"]) == ("met", "evidence", None)
    assert verdict["of_audit"]["outcome"] == "inconclusive"
    assert content["evidence"]["tests"][0]["bound"] == evidence.table["bound"][0]
    assert page.sections[:2] == ["verdict", "evidence"]
    for text in (page.text, " ".join(as_summary(content).split())):
        assert all(part in text for part in (evidence.statement, *evidence.assumptions, MONEY))
    assert not page.tags & {"script", "img"}


@pytest.mark.parametrize(
    "data", [people(3, 150), shifted()[:12], people(0), people(2, 4000)[:2000]]
)
def test_the_verdict_is_that_of_the_audited_rows_alone(data, tmp_path):
    fair = examples.met()
    content, page = both(fair, tmp_path, data)
    verdict, own = content["verdict"], fair.audit(data, rule="vote").verdict(fair.evidence.notions)
    assert (verdict["outcome"], verdict["basis"], own) == ("inconclusive", "audit", "inconclusive")
    assert "4,000 validation rows" in verdict["reason"] and not content["evidence"]["withdrawn"]
    for text in (page.text, " ".join(as_summary(content).split())):
        assert fair.evidence.statement in text and "The tolerance is met" not in text


def test_a_violation_withdraws_the_evidence(tmp_path):
    content, page = both(examples.met(), tmp_path, shifted())
    assert (content["verdict"]["outcome"], content["verdict"]["basis"]) == ("violated", "audit")
    assert "Evidence (withdrawn)" in page.text and "Evidence (withdrawn)" in as_summary(content)
    other = both(examples.met(), tmp_path, shifted(), constraint=fb.ErrorRateParity(max_gap=0.9))[0]
    assert other["verdict"]["outcome"] == "met" and other["evidence"]["withdrawn"]


@pytest.mark.parametrize(
    "asked",
    [
        {"constraint": fb.FalsePositiveRateParity(max_gap=0.1)},
        {"rule": "randomized"},
        {"n_candidates": 2},
    ],
)
def test_the_evidence_answers_no_other_question(asked, tmp_path):
    content, page = both(examples.met(), tmp_path, people(3, 150), **asked)
    assert (content["verdict"]["outcome"], content["verdict"]["basis"]) == ("inconclusive", "audit")
    assert "does not use the fit's evidence" in page.text
    assert content["certificate"]["rule"] == asked.get("rule", "vote")


def test_an_approximate_test_says_so(tmp_path):
    model = fb.Model("skill ~ proxy", people(0), sensitive=GROUP, loss="squared")
    fit = model.sample(400, cores=1, random_seed=0, progressbar=False)
    fair = fit.meet(fb.MeanPredictionParity(max_gap=0.2), people(2), progressbar=False)
    content, page = both(fair, tmp_path, None)
    assert "approximate" in content["verdict"]["headline"] and "Evidence (approximate)" in page.text


def test_a_choice_among_fits_widens_the_verdict_and_the_certificate(tmp_path):
    fair, test = examples.fair(), people(1)
    ends = [
        fair.audit(test, rule="vote", prob=p).gap("false_positive_rate").upper
        for p in (0.95, 0.995)
    ]
    notion = fb.FalsePositiveRateParity(max_gap=sum(ends) / 2)
    alone, among = (
        both(fair, tmp_path, test, constraint=notion, rule="vote", n_candidates=n)[0]
        for n in (1, 10)
    )
    assert (alone["verdict"]["outcome"], among["verdict"]["outcome"]) == ("met", "inconclusive")
    assert among["certificate"]["gap"] == fair.certify(test, notion, n_candidates=10).gap._asdict()

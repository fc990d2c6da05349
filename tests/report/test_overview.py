"""The first screen answers a committee in plain words, with the report's own figures."""

import html
import re
from datetime import date

import numpy as np
import pytest

import fairbayes as fb
from tests.report import examples
from tests.report.examples import GROUP, MONEY, SCRIPT, people
from tests.report.test_policies import POLICY, applicants
from tests.report.test_report import both

CODE_NAMES = r"\w_\w|\w=|Parity|posterior|project|\bvote\b|randomized|theta"


def first_screen(folder):
    page = (folder / "r.html").read_text(encoding="utf-8")
    assert page.count("<h1") == 1
    section = page[page.index('<section id="verdict"') :].partition("</section>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", section)).split())


def test_each_clause_has_its_groups_figure_and_verdict(tmp_path):
    table = applicants(0).eval("decision = skill + proxy > 0")
    audit = fb.audit(table.good, table.decision, sensitive_features=table[["sex", "race"]])
    content, _ = both(audit, tmp_path, constraint=POLICY)
    text, rates = first_screen(tmp_path), table.groupby("sex").decision.mean()
    assert "The smallest selection rate by sex is at least 0.8 of the largest." in text
    assert f"F : {rates.F:.3f} M : {rates.M:.3f} {rates.F / rates.M:.3f}" in text
    assert "2 groups by sex: 'F', 'M'. 3 groups by race: 'a', 'b', 'c'." in text
    assert "3,000 rows" in text and "Left out of a clause: 'c'" in text
    assert f"{date.fromisoformat(content['date']):%B %Y}" in text
    outcomes = audit.verdict(POLICY).table.verdict
    assert f"{(outcomes == 'violated').sum()} are broken" in text
    assert content["verdict"]["gaps"][3]["highest"] is None
    assert not re.search(CODE_NAMES, text)


def test_a_fit_says_what_it_cost_and_keeps_the_probability_apart_from_its_evidence(tmp_path):
    fair, table = examples.met(), people(3, 150)
    content, page = both(fair, tmp_path, table)
    text, verdict = (
        first_screen(tmp_path),
        fair.audit(table, rule="vote").verdict(fair.evidence.notions),
    )
    right = [(one.predict(table) == table.hired).mean() for one in (examples.fit(), fair)]
    moved = fair.changes(table).sum()
    assert "do not settle" in text and "150 rows that are new to the model" in text
    assert f"from {right[0]:.1%} to {right[1]:.1%}" in text
    assert f"{moved.gained:.0f} gain a positive decision, and {moved.lost:.0f} lose one" in text
    assert content["verdict"]["probability"] == verdict.probability
    assert f"the clause holds is {verdict.probability:.2f}." in text
    assert re.search(r"Earlier test 4,000 validation rows .* 95% confidence", text)
    assert "The probability and the confidence differ" in page.text
    for name in (GROUP, MONEY.replace("\\", "\\\\"), SCRIPT):
        assert name in text
        text = text.replace(name, "")
    assert not re.search(CODE_NAMES, text)


def test_rows_that_chose_the_fit_give_no_probability_on_the_first_screen(tmp_path):
    content, _ = both(examples.met(), tmp_path, people(2, 4000))
    assert content["verdict"]["probability"] is None
    assert "overstate" in content["verdict"]["of_audit"]["reason"]
    assert "95% confidence" in first_screen(tmp_path) and "robability" not in first_screen(tmp_path)


def test_many_small_groups_that_are_alike_are_not_made_to_look_unfair(tmp_path):
    audit = fb.audit(None, np.arange(600) // 300, sensitive_features=np.arange(600) % 15)
    both(audit, tmp_path, constraint=fb.DemographicParity(max_gap=0.05))
    assert "under 0.01. The probability takes the groups' values to be" in first_screen(tmp_path)


def test_a_fits_impact_ratios_count_its_own_decisions(tmp_path):
    content, page = both(examples.fit(), tmp_path, people(1))
    selected = (examples.fit().predict(people(1)) == "yes").sum()
    assert sum(row["selected"] for row in content["impact_ratios"]["table"]) == selected
    assert not re.search(r"lawful|complian", page.text)


@pytest.mark.parametrize(("last", "headline"), [(200, "an alarm in period"), (340, "no alarm")])
def test_with_periods_the_headline_is_the_monitors(last, headline, tmp_path):
    """All the periods together keep the tolerance."""
    hits = np.full((12, 2), 450)
    hits[-1, 0] = last
    said, month, group = np.indices((2, *hits.shape)).reshape(3, -1)
    rows = {"weights": np.ravel([1000 - hits, hits]), "period": [f"<i>{one}" for one in month]}
    audit = fb.audit(None, said, sensitive_features=group, **rows)
    content, page = both(audit, tmp_path, constraint=fb.DemographicParity(max_gap=0.05))
    text = first_screen(tmp_path)
    assert content["verdict"]["outcome"] == "met" and "is met" not in text and headline in text
    assert ("period <i>11 lies beyond" in text) == (last == 340)
    assert page.sections[:2] == ["verdict", "monitor"] and "i" not in page.tags

"""Reports and plots of a policy with several clauses, on two attributes."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._audit.reporting import audit_content
from fairbayes._report.terminal import as_summary
from tests.report.test_report import both

POLICY = [
    fb.DemographicParity(min_ratio=0.8, by="sex"),
    fb.DemographicParity(min_ratio=0.7, by="race", exclude=["c"]),
    fb.TruePositiveRateParity(max_gap=0.15, min_rate=0.6, by="sex"),
]
FIGURES = [
    "smallest selection rate by sex over the largest",
    "smallest selection rate by race over the largest",
    "gap in true positive rate by sex",
    "lowest true positive rate by sex",
]


def applicants(seed, n=3000):
    rng = np.random.default_rng(seed)
    sex, race = rng.choice(["F", "M"], n), rng.choice(["a", "b", "c"], n, p=[0.55, 0.4, 0.05])
    skill, proxy = rng.normal(size=n), rng.normal(1.2 * (sex == "M") + 0.8 * (race == "a") - 1)
    good = skill + 0.7 * proxy + 0.6 * rng.logistic(size=n) > 0
    return pd.DataFrame({"skill": skill, "proxy": proxy, "sex": sex, "race": race, "good": good})


@pytest.fixture(scope="module")
def given():
    table = applicants(0).eval("decision = skill + proxy > 0")
    return table, fb.audit(table.good, table.decision, sensitive_features=table[["sex", "race"]])


def test_each_clause_names_its_attribute_and_has_its_own_groups(given, tmp_path):
    table, audit = given
    content, page = both(audit, tmp_path, constraint=POLICY)
    gaps = content["verdict"]["gaps"]
    assert [gap["figure"] for gap in gaps] == FIGURES
    assert [gap["limit"] for gap in gaps][2:] == ["at most 0.15", "at least 0.6"]
    assert all(figure in page.text for figure in FIGURES)
    assert content["data"]["excluded_groups"] == []
    assert [one["excluded_groups"] for one in content["attributes"]] == [[], ["c"]]
    terminal = as_summary(audit_content(audit, POLICY))
    for attribute in content["attributes"]:
        rates = pd.DataFrame(attribute["summary"]).query("quantity == 'rate'")
        expected = table.groupby(attribute["by"]).decision.mean()
        np.testing.assert_allclose(rates.query("metric == 'selection_rate'").estimate, expected)
        assert f"By {attribute['by']} alone" in terminal


def test_plots_show_a_clauses_own_groups_and_its_floor(given):
    table, audit = given
    recall = table[table.good].groupby("sex").decision.mean()
    rates, gap = fb.plot_rates(audit, POLICY[2]), fb.plot_gap(audit, POLICY[1])
    np.testing.assert_allclose(rates.lines[0].get_xdata(), recall)
    assert rates.lines[-1].get_xdata()[0] == 0.6
    selected = table.groupby("race").decision.mean()
    assert gap.lines[0].get_xdata()[0] == pytest.approx(selected["b"] / selected["a"])
    assert gap.get_xlabel().startswith("ratio of selection rate by race")
    plt.close("all")


def test_a_fits_report_costs_each_clause_by_its_attribute(tmp_path):
    model = fb.Model("good ~ skill + proxy", applicants(0), sensitive=["sex", "race"])
    fit, table = model.sample(500, cores=1, random_seed=0, progressbar=False), applicants(1)
    fair = fit.project(POLICY)
    content, _ = both(fair, tmp_path, table, rule="vote")
    changes = pd.DataFrame(content["cost"]["changes"]).set_index(["metric", "quantity"])
    for stage, one in (("before", fit), ("after", fair)):
        rates = table.assign(decision=one.predict(table)).groupby("race").decision.mean()
        found = changes[stage].to_dict()["selection_rate", "gap by race among the judged"]
        assert found == pytest.approx(abs(rates["a"] - rates["b"]))
    assert "gap in selection rate by sex" in content["certificate"]["summary"]
    assert "other clauses" in content["certificate"]["summary"]


def test_evidence_for_a_policy_names_each_clause(tmp_path):
    model = fb.Model("good ~ skill + proxy", applicants(0), sensitive=["sex", "race"])
    fit, table = model.sample(500, cores=1, random_seed=0, progressbar=False), applicants(2, 8000)
    fit.meet(POLICY, table, progressbar=False).save(tmp_path / "fit.nc")
    fair = fb.load(tmp_path / "fit.nc")
    content, page = both(fair, tmp_path, table)
    assert content["verdict"]["basis"] == "evidence"
    assert [test["figure"] for test in content["evidence"]["tests"]] == FIGURES
    assert all(page.text.count(figure) >= 2 for figure in FIGURES)

"""Monitoring, impact ratios and exposure on the command line give what the functions give."""

import io
import json
import shlex

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from tests.audit.test_exposure import policies
from tests.audit.test_monitor import months
from tests.report import examples
from tests.report.test_fit_periods import later

WATCH = "--prediction said --sensitive sex --period month --check"
PARITY, RECALL = "--notion demographic-parity", "--notion true-positive-rate"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(table, options):
        table.to_csv("t.csv", index=False)
        return main(shlex.split(f"audit t.csv {options}")), *capsys.readouterr()

    return run


def test_the_exit_status_is_the_monitors(run):
    table = months().assign(month=lambda t: "2025-0" + t.month.astype(str))
    status, out, _ = run(table, f"{WATCH} {PARITY} --max-gap 0.05")
    assert status == 3 and out.startswith("Monitor: alarm in 2025-04")
    assert run(table[:2700], f"{WATCH} {PARITY} --max-gap 0.001")[0] == 0
    assert run(table, f"{WATCH.removesuffix('--check')} {PARITY} --max-gap 0.05")[0] == 0
    assert run(table.assign(y=np.nan), f"{WATCH} --outcome y {RECALL} --max-gap 0.1")[0] == 4
    status, _, error = run(table, f"{WATCH} --against job {PARITY} --max-gap 0.05")
    assert status == 2 and "monitors one model" in error


@pytest.mark.parametrize("column", ["--prediction score", "--scores score"])
def test_outcomes_may_be_yet_to_come(run, column):
    table = months().assign(y=lambda t: t.y.map({1: "good", 0: "bad"}).mask(t.month == 6))
    options = f"{column} --threshold 5 --sensitive sex --period month --outcome y --positive good"
    content = json.loads(run(table, f"{options} {PARITY} {RECALL} --max-gap 0.1 --json")[1])
    given = {"sensitive_features": table.sex, "period": table.month, "positive": "good"}
    policy = [fb.DemographicParity(max_gap=0.1), fb.TruePositiveRateParity(max_gap=0.1)]
    expected = fb.audit(table.y, table.said == 1, **given).monitor(policy).table
    found = pd.DataFrame(content["monitor"]["table"])
    np.testing.assert_allclose(found.evidence.astype(float), expected.evidence)
    assert (content["data"]["file"], content["data"]["positive"]) == ("t.csv", "good")


def test_a_saved_fit_is_monitored_on_its_own_tolerance_and_decisions(run):
    fair, table = examples.fair(), later()
    fair.save("fit.nc")
    status, out, _ = run(table, "--fit fit.nc --period month --check --json")
    expected = fair.audit(table, period="month", rule="vote").monitor(examples.NOTION)
    found = pd.DataFrame(json.loads(out)["monitor"]["table"])
    np.testing.assert_allclose(found.evidence.astype(float), expected.table.evidence)
    assert status == 0 and expected.first_alarm is None
    blind = run(table.drop(columns="hired"), "--fit fit.nc --period month --check --report r.html")
    assert blind[0] == 4 and "No period can be judged" in " ".join(blind[1].split())


def test_impact_ratios_can_be_pasted_and_their_names_stay_text(run):
    table = months().replace({"race": {"c": "=1+1"}})
    options = "--scores score --sensitive sex --sensitive race --min-share 0.3 --impact-ratios"
    _, out, error = run(table, f"{options} -")
    audit = fb.audit_scores(None, table.score, sensitive_features=table[["sex", "race"]])
    found, expected = pd.read_csv(io.StringIO(out), sep="\t"), audit.impact_ratios(min_share=0.3)
    pd.testing.assert_frame_equal(found.iloc[:, 2:], expected.reset_index(drop=True))
    assert "'=1+1" in found.group.tolist() and "the median of all" in error
    assert run(table, f"{options} r.csv")[1].startswith("Audit")
    pd.testing.assert_frame_equal(pd.read_csv("r.csv"), found)
    assert run(table, f"{options} t.csv")[0] == run(table, f"--outcome w {options} -")[0] == 2


def test_actual_over_expected(run):
    table = policies()
    options = "--outcome claims --scores expected --exposure years --sensitive sex --json"
    rows = pd.DataFrame(json.loads(run(table, options)[1])["audit"]["summary"])
    sums = table.groupby("sex")[["claims", "expected"]].sum()
    found = rows.query("metric == 'actual_over_expected' and quantity == 'rate'").estimate
    np.testing.assert_allclose(found, sums.claims / sums.expected)

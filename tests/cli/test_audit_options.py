"""Strata, scores and comparisons on the command line give what the functions give."""

import json
import shlex

import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from tests.model.tables import fit_of, people

TABLE = people(600, 1).assign(p=lambda t: t.x.rank(pct=True), q=lambda t: t.z.rank(pct=True))
LABELS = "--outcome y --positive yes --sensitive group"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    return lambda options: (main(shlex.split(f"audit t.csv {options}")), *capsys.readouterr())


def assert_same(rows, summary):
    ends = ["estimate", "lower", "upper"]
    pd.testing.assert_frame_equal(pd.DataFrame(rows)[ends].astype(float), summary[ends])


def test_scores_within_strata(run):
    options = f"{LABELS} --scores p --threshold 0.5 --control job"
    content = json.loads(run(f"{options} --json")[1])
    audit = fb.audit_scores(
        TABLE.y,
        TABLE.p,
        sensitive_features=TABLE.group,
        control_features=TABLE.job,
        positive="yes",
        threshold=0.5,
    )
    assert_same(content["audit"]["summary"], audit.summary())
    assert_same(content["adjusted"]["summary"], audit.adjusted().summary())
    status, out, _ = run(f"{options} --notion demographic-parity --max-gap 0.05 --check")
    assert status == 3 and "Adjusted to one mix" in out and "within 3 strata" in out


def test_predictions_of_a_number(run):
    out = run("--outcome size --scores p --loss absolute --sensitive group --json")[1]
    audit = fb.audit_scores(TABLE["size"], TABLE.p, sensitive_features=TABLE.group, loss="absolute")
    assert_same(json.loads(out)["audit"]["summary"], audit.summary())


def test_against_another_column(run):
    options = f"{LABELS} --prediction q --against p --threshold 0.5"
    said = {name: TABLE[name] >= 0.5 for name in "pq"}
    result = fb.compare(TABLE.y, said, sensitive_features=TABLE.group, positive="yes")
    assert_same(json.loads(run(f"{options} --json")[1])["comparison"]["summary"], result.summary())
    assert "selection rate is lower under 'q' than under 'p'" in run(options)[1]


def test_a_saved_fit_by_other_columns(run):
    fit = fit_of("y ~ x + z")
    fit.save("fit.nc")
    out = run("--fit fit.nc --sensitive job --control group --rule vote --json")[1]
    audit = fit.audit(TABLE, sensitive="job", control="group", rule="vote")
    assert_same(json.loads(out)["audit"]["summary"], audit.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scores p --against q", "Use it with --prediction"),
        ("--prediction p --against p --threshold 1", "Name two columns"),
        ("--prediction p --loss squared", "Use it with --scores"),
        ("--scores job", "Column 'job' must hold numbers"),
        ("--scores p --control jb", "--control"),
        ("--scores p --notion error-rate --max-gap 0.1", "threshold is --threshold"),
    ],
)
def test_mistakes_are_named(run, options, message):
    status, _, error = run(f"{LABELS} {options}")
    assert status == 2 and message in error

"""The commands, as a user types them."""

import csv
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate

import fairbayes as fb
from fairbayes._cli import main
from fairbayes._cli.messages import with_options
from fairbayes._cli.parser import build_parser
from tests.report import examples
from tests.report.examples import GROUP, people

AUDIT = (
    "audit t.csv --outcome hired --positive yes --prediction skill --threshold 0.5 --sensitive g"
)
FIT = "fit t.csv --outcome hired --positive yes --sensitive g --draws 500 --cores 1"
FPR = "--notion false-positive-rate"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("t.csv", 0), ("new.csv", 1)):
        people(seed).rename(columns={GROUP: "g"}).to_csv(name, index=False)

    def run(command):
        status = main(shlex.split(command))
        return status, *capsys.readouterr()

    return run


def rates(output, metric="false_positive_rate"):
    rows = json.loads(output)["audit"]["summary"]
    rows = [row for row in rows if (row["metric"], row["quantity"]) == (metric, "rate")]
    return {row["group"]: row["estimate"] for row in rows}


def test_audit_agrees_with_fairlearn(run):
    table = people(0)
    expected = MetricFrame(
        metrics=false_positive_rate,
        y_true=table["hired"] == "yes",
        y_pred=table["skill"] >= 0.5,
        sensitive_features=table[GROUP],
    )
    status, output, errors = run(f"{AUDIT} --json")
    assert (status, errors) == (0, "")
    assert rates(output) == pytest.approx(expected.by_group.to_dict())


def test_a_score_at_the_threshold_is_positive_and_weights_count(run, monkeypatch):
    text = b"s,g,w\n5,a,3\n4,a,1\n5,b,1\n4,b,1\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    output = run("audit - --prediction s --threshold 5 --sensitive g --weights w --json")[1]
    assert rates(output, "selection_rate") == {"a": 0.75, "b": 0.5}


def test_a_file_as_people_save_it_gives_the_clean_result(run, tmp_path):
    table = pd.read_csv("t.csv").rename(columns=str.upper)
    table.loc[::7, "HIRED"] = table["HIRED"].str.title() + " "
    text = "Hiring in Zürich\r\n\r\n" + table.to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "saved.csv").write_bytes(text.encode("cp1252"))
    status, output, errors = run(f"{AUDIT.replace('t.csv', 'saved.csv')} --json")
    assert (status, output.count("SKILL")) == (0, 1)
    assert json.loads(output)["audit"] == json.loads(run(f"{AUDIT} --json")[1])["audit"]
    assert "warning: Column 'HIRED' spells a value in several ways" in errors


@pytest.mark.parametrize(("margin", "status"), [(0.2, 0), (-0.2, 3), (0, 4)])
def test_the_verdict_becomes_the_exit_status_on_request(run, margin, status):
    command = AUDIT.replace("skill", "proxy")
    gap = np.ptp(list(rates(run(f"{command} --json")[1]).values()))
    command += f" {FPR} --max-gap {gap + margin}"
    assert run(f"{command} --check")[0] == status
    assert run(command)[0] == 0


def test_missing_values_are_named_or_counted(run):
    table = pd.read_csv("t.csv")
    table.loc[5, "g"] = None
    table.to_csv("t.csv", index=False)
    errors = run(AUDIT)[2]
    assert "(first in line 7)" in errors and "missing is --missing" in errors
    data = json.loads(run(f"{AUDIT} --missing drop --json")[1])["data"]
    assert (data["n"], data["dropped"]) == (1199, 1)


def test_fit_then_predict_then_audit(run, tmp_path):
    command = f"{FIT} {FPR} --max-gap 0.05 --test new.csv -o f.nc --report r.json --json"
    status, output, errors = run(command)
    assert status == 0
    assert "sampling 3 coefficients" in errors
    assert output == (tmp_path / "r.json").read_text()
    assert json.loads(output)["model"]["achieved"][0]["vote"] <= 0.05
    assert rates(run("audit new.csv --fit f.nc --json")[1]) == rates(output)
    assert "Verdict: " in run("audit new.csv --fit f.nc")[1]

    assert run("predict f.nc new.csv -o p.csv")[0] == 0
    assert run("predict f.nc new.csv")[1] == (tmp_path / "p.csv").read_text()
    np.testing.assert_array_equal(
        pd.read_csv("p.csv")["prediction"], fb.load("f.nc").predict("new.csv")
    )
    given = run(
        "audit p.csv --outcome hired --positive yes --prediction prediction --sensitive g --json"
    )
    assert rates(given[1]) == rates(run("audit new.csv --fit f.nc --rule vote --json")[1])
    assert "--column" in run("predict f.nc p.csv")[2]


def test_a_poisson_fit_holds_a_ratio_of_rates(run):
    rng = np.random.default_rng(0)
    table = pd.read_csv("t.csv").assign(years=rng.uniform(0.5, 2, 1200))
    table["claims"] = rng.poisson(table["years"] * np.exp(0.3 * table["proxy"]))
    table.to_csv("t.csv", index=False)
    command = "fit t.csv --formula 'claims ~ proxy + skill' --sensitive g --loss poisson"
    options = "--exposure years --notion mean-prediction --min-ratio 0.9 --cores 1 -o f.nc"
    assert run(f"{command} {options}")[0] == 0
    predicted = pd.read_csv(io.StringIO(run("predict f.nc t.csv")[1]))
    totals = predicted.groupby("g")[["prediction", "years"]].sum()
    per_year = totals["prediction"] / totals["years"]
    assert 0.9 - 1e-9 <= per_year.min() / per_year.max() < 0.95


def test_predictions_keep_text_as_text(run, tmp_path):
    examples.fair().save("f.nc")
    notes = ["=1+1", "@SUM(A1)", "-2+3", "#N/A", "a,b"]
    ids = ["007", "1e5", "12345678901234567890", "+4930123456", "12"]
    lines = [f"{key};{note};-1,5;1.200,5" for key, note in zip(ids, notes, strict=True)]
    (tmp_path / "in.csv").write_text("\n".join(["id;=note;skill;proxy", *lines]))
    for suffix in ("csv", "xlsx", "parquet"):
        assert run(f"predict f.nc in.csv -o out.{suffix}")[0] == 0

    with open("out.csv", newline="") as stream:
        key, note, skill, proxy, *_ = zip(*csv.reader(stream), strict=True)
    assert key[1:] == tuple(ids)
    assert note == ("'=note", "'=1+1", "'@SUM(A1)", "'-2+3", "#N/A", "a,b")
    assert (skill[1], proxy[1]) == ("-1.5", "1200.5")
    again = run("predict f.nc out.csv --column again")[1]
    assert again.splitlines()[1].startswith("007,'=1+1,-1.5,")

    key, note, skill, *_ = openpyxl.load_workbook("out.xlsx").active.columns
    assert [cell.value for cell in key + note] == ["id", *ids, "=note", *notes]
    assert {cell.data_type for cell in key + note} == {"s"}
    assert skill[1].value == -1.5
    assert pd.read_parquet("out.parquet")["id"].tolist() == ids


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (AUDIT.replace("t.csv", "absent.csv"), "no file absent.csv"),
        (AUDIT.replace("skill", "skil"), "Did you mean 'skill'?"),
        (
            AUDIT.replace("--positive yes", ""),
            "positive='yes'.\n  On the command line, positive is --positive.",
        ),
        (AUDIT.replace("--threshold 0.5", ""), "pass --threshold T"),
        (AUDIT.replace("--sensitive g", ""), "--sensitive COL"),
        (f"{AUDIT} --check", "--check needs a verdict"),
        (f"{AUDIT} --max-gap 0.1", "--notion"),
        (f"{AUDIT} {FPR}", "--max-gap or --min-ratio"),
        (f"{AUDIT} {FPR} --max-gap 5", "max_gap is --max-gap"),
        (f"{AUDIT} --prob 95", "prob is --prob"),
        (f"{AUDIT} --reference nobody", "no group 'nobody'"),
        (f"{AUDIT} --report r.pdf", ".html"),
        (f"{FIT} -o t.csv", "in use by this command"),
        (f"{FIT} -o nowhere/f.nc", "no folder nowhere"),
        (f"{FIT} {FPR} --max-gap 0.1 --check", "needs --test"),
        (f"{FIT} {FPR} --max-gap 0.1 --exclude nobody", "exclude names 'nobody'"),
        (f"{FIT} --notion mean-prediction --max-gap 1", "does not suit"),
        (f"{FIT} --quantile 0.9", "--loss pinball"),
        ("audit t.csv --fit f.nc --outcome hired", "--outcome does not go with --fit"),
        ("predict t.csv t.csv", "t.csv"),
        ("demo --figure demo.gif", ".png"),
    ],
)
def test_a_mistake_gets_a_message_before_any_sampling(run, command, message):
    status, output, errors = run(command)
    assert (status, output) == (2, "")
    assert errors.startswith("fairbayes: error: ")
    assert message in errors


def test_a_notion_in_a_message_keeps_its_form():
    options = build_parser().parse_args(shlex.split(AUDIT))
    message = "FalsePositiveRateParity(max_gap=0.02) needs exclude=['a b'] or draws=5."
    assert with_options(message, options).splitlines() == [
        message,
        "  On the command line, max_gap is --max-gap; exclude is --exclude.",
    ]


def test_the_remedy_for_a_missing_value_works_with_a_saved_fit(run):
    examples.fair().save("f.nc")
    table = people(1)
    table.loc[5, "skill"] = None
    table.to_csv("new.csv", index=False)
    assert "missing is --missing" in run("audit new.csv --fit f.nc")[2]
    output = run("audit new.csv --fit f.nc --missing drop --json")[1]
    assert json.loads(output)["data"]["dropped"] == 1


@pytest.mark.parametrize("command", ["--help", f"{AUDIT} --report r.html"])
def test_help_and_audit_import_nothing_heavy(run, command):
    arguments = [sys.executable, "-X", "importtime", "-m", "fairbayes", *shlex.split(command)]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "fairbayes._cli.parser" in imported
    assert not imported & {"pymc", "arviz", "cvxpy", "numba", "matplotlib"}

"""Policies of several clauses: --by, floors and ceilings."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from fairbayes._cli.parser import build_parser
from fairbayes._cli.tolerances import tolerances
from fairbayes.errors import ParameterError

DP, TPR = "--notion demographic-parity", "--notion true-positive-rate"
GROUPS = "--sensitive sex --sensitive race"
AUDIT = f"audit t.csv --outcome y --prediction p {GROUPS}"
Selection, Recall = fb.DemographicParity, fb.TruePositiveRateParity


def policy(typed):
    return tolerances(build_parser().parse_args(shlex.split(f"{AUDIT} {typed}")))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (
            f"{DP} --by sex --min-ratio .8 {DP} --min-ratio .7 --by race",
            [Selection(min_ratio=0.8, by="sex"), Selection(min_ratio=0.7, by="race")],
        ),
        (
            f"{DP} {TPR} --by sex --max-gap .1",
            [Selection(max_gap=0.1, by="sex"), Recall(max_gap=0.1, by="sex")],
        ),
        (
            f"{DP} --by sex {TPR} --by race --max-gap .1",
            [Selection(max_gap=0.1, by="sex"), Recall(max_gap=0.1, by="race")],
        ),
        (
            f"{DP} --max-gap .2 {TPR} --by race --min-rate .6",
            [Selection(max_gap=0.2), Recall(min_rate=0.6, by="race")],
        ),
        (
            f"{DP} --by sex --max-gap .1 {DP} --max-gap .2",
            [Selection(max_gap=0.1, by="sex"), Selection(max_gap=0.2)],
        ),
        (
            f"{DP} --by race --exclude c --max-gap .1 {DP} --by sex --max-gap .2",
            [Selection(max_gap=0.1, by="race", exclude="c"), Selection(max_gap=0.2, by="sex")],
        ),
        (
            f"--exclude c {DP} --by race --max-gap .1 {TPR} --by race --max-gap .2 --exclude d",
            [
                Selection(max_gap=0.1, by="race", exclude="c"),
                Recall(max_gap=0.2, by="race", exclude=["c", "d"]),
            ],
        ),
        (f"{DP} --by sex --by race --max-rate .5", [Selection(max_rate=0.5, by=["sex", "race"])]),
        (
            f"{DP} {TPR} --max-gap .1 --min-ratio .8 --min-rate .2",
            [
                *(Selection(max_gap=0.1, min_rate=0.2), Selection(min_ratio=0.8)),
                *(Recall(max_gap=0.1, min_rate=0.2), Recall(min_ratio=0.8)),
            ],
        ),
    ],
)
def test_each_option_belongs_to_the_notions_before_it(typed, expected):
    assert policy(typed) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("--by sex", "Say what to compare"),
        (f"{DP} --by sex", "needs a tolerance"),
        (f"--by sex {DP} --max-gap .1", "--by sex comes before any --notion"),
        (f"{DP} --by sex --max-gap .1 --by race --min-ratio .8", "stand apart"),
        (f"{DP} --min-ratio .8 --by race --min-ratio .7", "for the same notion"),
        ("--notion mean-prediction --min-rate .5", "compares no rate"),
    ],
)
def test_a_policy_that_is_unclear_is_refused(typed, message):
    with pytest.raises(ParameterError, match=message):
        policy(typed)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda command: (main(shlex.split(command)), *capsys.readouterr())


@pytest.fixture
def crossed(run):
    """Each sex selects 50%. The races select 40% and 56%, and the intersections 20% to 60%."""
    shares = {("f", "a"): 0.2, ("f", "b"): 0.6, ("m", "a"): 0.5, ("m", "b"): 0.5}
    sizes = {("f", "a"): 5000, ("f", "b"): 15000, ("m", "a"): 10000, ("m", "b"): 10000}
    rows = [
        (*cell, p, p, round(sizes[cell] * (share if p else 1 - share)))
        for cell, share in shares.items()
        for p in (0, 1)
    ]
    pd.DataFrame(rows, columns=["sex", "race", "y", "p", "n"]).to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    ("typed", "status"),
    [
        ("--by sex --max-gap .05", 0),
        ("--by race --max-gap .05", 3),
        ("--by race --max-gap .2", 0),
        ("--max-gap .2", 3),
        ("--by sex --by race --max-gap .2", 3),
        ("--by sex --min-rate .45 --max-rate .55", 0),
        ("--by race --min-rate .45", 3),
        ("--by race --max-rate .5", 3),
        (f"--by sex --max-gap .05 {DP} --by race --max-gap .1", 3),
        (f"--by sex --max-gap .05 {DP} --by race --max-gap .2", 0),
    ],
)
@pytest.mark.parametrize("audited", ["--prediction p", "--scores p --threshold 1"])
def test_the_exit_status_follows_each_attributes_own_groups(run, crossed, audited, typed, status):
    found, _, errors = run(f"audit t.csv {audited} {GROUPS} --weights n --check {DP} {typed}")
    assert found == status, errors


def test_by_must_name_a_sensitive_column(run, crossed):
    for command in (AUDIT, f"fit t.csv --formula 'y ~ n' {GROUPS}"):
        status, _, errors = run(f"{command} {DP} --by p --max-gap .1")
        assert status == 2 and "'race'" in errors and "sampling" not in errors


def applicants(n, seed, shift=0.8):
    rng = np.random.default_rng(seed)
    male, b = rng.integers(2, size=(2, n))
    x, w, z = rng.normal([shift * male, 0.6 * b, 0 * b])
    y = x + w + 2 * z - 0.7 + rng.logistic(size=n) > 0
    sex, race = np.array(["f", "m"])[male], np.array(["a", "b"])[b]
    return pd.DataFrame({"y": 1 * y, "x": x, "w": w, "z": z, "sex": sex, "race": race})


def test_a_saved_policy_is_kept_and_checked_again(run):
    train = applicants(1500, 0)
    train.to_csv("train.csv", index=False)
    clauses = f"{DP} --by sex --min-ratio .85 {DP} --by race --max-gap .08"
    clauses += f" {TPR} --by sex --min-rate .8"
    status, _, errors = run(
        f"fit train.csv --formula 'y ~ x + w + z' {GROUPS} {clauses} --cores 1 -o fit.nc"
    )
    assert status == 0, errors
    said = train.assign(yes=fb.load("fit.nc").predict(train))
    by_sex, by_race = (said.groupby(name)["yes"].mean() for name in ("sex", "race"))
    assert by_sex.min() / by_sex.max() >= 0.85 and np.ptp(by_race) <= 0.08
    assert said[said.y == 1].groupby("sex")["yes"].mean().min() >= 0.8

    applicants(6000, 1, shift=4).to_csv("drifted.csv", index=False)
    status, printed, _ = run("audit drifted.csv --fit fit.nc --check --json")
    assert status == 3 and "sex" in json.loads(printed)["verdict"]["reason"]
    assert run(f"audit drifted.csv --fit fit.nc --check {DP} --by race --max-gap .2")[0] == 0


def test_validation_rows_show_a_policy_and_its_evidence_is_saved(run):
    applicants(1500, 0).to_csv("train.csv", index=False)
    (validation := applicants(5000, 1)).to_csv("v.csv", index=False)
    clauses = f"{DP} --by race --min-ratio .7 {TPR} --by sex --max-gap .12 --min-rate .6"
    command = f"fit train.csv --formula 'y ~ x + w + z' {GROUPS} {clauses} --draws 400 --cores 1"
    status, _, errors = run(f"{command} --validation v.csv --check -o fit.nc --report r.html")
    assert status == 0, errors
    fit = fb.load("fit.nc")
    said = validation.assign(yes=fit.predict(validation))
    by_race, recall = said.groupby("race").yes.mean(), said[said.y == 1].groupby("sex").yes.mean()
    assert fit.evidence.table.set_index(["by", "measure"])["estimate"].to_dict() == pytest.approx(
        {
            ("race", "min_ratio"): by_race.min() / by_race.max(),
            ("sex", "gap"): np.ptp(recall),
            ("sex", "min_rate"): recall.min(),
        }
    )
    assert run("audit v.csv --fit fit.nc --check")[0] == 0

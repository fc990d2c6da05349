"""From a tolerance to "met" in one command."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from tests.model.tables import panel
from tests.model.test_sample_design import declined
from tests.report.examples import GROUP, SCRIPT, people

FIT = "fit t.csv --outcome hired --positive yes --sensitive g --draws 400 --cores 1"
FPR = "--notion false-positive-rate --max-gap 0.15"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, seed, n in (("t.csv", 0, 3000), ("v.csv", 1, 3000), ("few.csv", 2, 40)):
        people(seed, n).rename(columns={GROUP: "g"}).to_csv(name, index=False)

    def run(command):
        status = main(shlex.split(command))
        return status, *capsys.readouterr()

    return run


def test_the_check_follows_the_evidence_and_then_the_audited_rows(run):
    status, output, _ = run(f"{FIT} {FPR} --validation v.csv --check -o f.nc")
    assert status == 0 and output.startswith("Verdict: met\n  3,000 validation rows show")
    status, output, _ = run("audit few.csv --fit f.nc --check")
    assert status == 4 and "\nEvidence\n" in output
    assert run("audit v.csv --fit f.nc --check")[0] == 0
    assert run("audit v.csv --fit f.nc --check --prob 0.99")[0] == 4
    table = pd.read_csv("v.csv")
    table.assign(skill=table["skill"] + 2 * (table["g"] == SCRIPT)).to_csv("s.csv", index=False)
    assert run("audit s.csv --fit f.nc --check")[0] == 3


def test_a_share_is_left_out_of_training_and_follows_the_seed(run):
    table = pd.read_csv("t.csv")
    table.loc[:9, "skill"] = np.nan
    table.to_csv("t.csv", index=False)
    command = f"{FIT} {FPR} --validation 0.4 --missing drop --json --seed"
    first, again, other = (json.loads(run(f"{command} {seed}")[1]) for seed in (1, 1, 2))
    model = first["model"]
    assert (model["training_rows"], model["training_rows_dropped"]) == (1794, 10)
    assert (first["evidence"]["n"], first["data"]["rows"]) == (1196, "validation")
    assert first == again and first["provenance"]["hashes"] != other["provenance"]["hashes"]


def test_a_table_of_counts_is_split_by_its_people(run):
    table = pd.read_csv("t.csv").round(0).value_counts().rename("w").reset_index()
    table.to_csv("t.csv", index=False)
    status, output, errors = run(f"{FIT} {FPR} --weights w --validation 0.4 --json --max-gap 0.25")
    assert status == 0, errors
    report = json.loads(output)
    held = report["evidence"]["n"]
    assert abs(held - 1200) < 4 * np.sqrt(3000 * 0.4 * 0.6)
    assert f"weights add up to {3000 - held:,.0f}" in report["model"]["facts"]["rows"]


@pytest.mark.parametrize("decimals", [0, 12])
def test_the_table_that_was_split_is_known_again(run, decimals):
    pd.read_csv("t.csv").round(decimals).to_csv("t.csv", index=False)
    assert run(f"{FIT} {FPR} --validation 0.3 --max-gap 0.25 -o f.nc")[0] == 0
    status, output, _ = run("audit t.csv --fit f.nc --json --check")
    report = json.loads(output)
    assert (status, report["data"]["rows"], report["certificate"]["issued"]) == (
        4,
        "training",
        False,
    )


def test_too_few_rows_do_not_settle_it(run, tmp_path):
    status, output, errors = run(f"{FIT} {FPR} --validation few.csv --max-gap 0.05 -o f.nc")
    assert (status, output) == (4, "") and not (tmp_path / "f.nc").exists()
    assert "The limiting cell" in errors and "n_candidates is --n-candidates" in errors
    assert run(f"{FIT} {FPR} --validation v.csv --n-candidates 3 -o f.nc")[0] == 0
    assert fb.load("f.nc").evidence.n_candidates == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--validation 0.3", "needs a tolerance"),
        (f"{FPR} --validation 0.00001", "none for validation"),
        (f"{FPR} --validation v.csv -o v.csv", "in use"),
    ],
)
def test_mistakes_are_caught_before_sampling(run, options, message):
    status, _, errors = run(f"{FIT} {options}")
    assert status == 2 and message in errors and "sampling" not in errors


def test_a_share_for_validation_takes_whole_clusters(run):
    declined(panel(1500)).drop(columns="amount").to_csv("panel.csv", index=False)
    status, output, _ = run(
        "fit panel.csv --outcome y --positive yes --sensitive group --clusters id --unknown '' "
        "--unknown Declined --sampling-weights w --draws 400 --cores 1 --seed 1 --validation 0.5 "
        "--notion demographic-parity --max-gap 0.2 --check -o f.nc"
    )
    assert status == 0 and "3,000 validation rows in 750 clusters" in output
    assert list(fb.load("f.nc").design(panel())) == ["Intercept", "x", "z"]

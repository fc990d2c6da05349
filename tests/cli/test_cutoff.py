"""Cut-offs when fitting, and probabilities when predicting."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from tests.model.tables import people

FIT = "fit t.csv --formula 'y ~ x + z' --positive yes --sensitive group --draws 400 --cores 1"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    people(800).to_csv("t.csv", index=False)
    return lambda command: (main(shlex.split(command)), *capsys.readouterr())


def test_a_probability_is_saved_and_predict_gives_the_intervals(run):
    status, output, _ = run(f"{FIT} --probability 0.3 -o f.nc")
    assert status == 0 and "a probability of 0.3" in output
    table = pd.read_csv(io.StringIO(run("predict f.nc t.csv --probabilities --prob 0.8")[1]))
    expected = fb.load("f.nc").predict_proba("t.csv", prob=0.8)
    np.testing.assert_allclose(table.filter(like="probability"), expected)
    clear = (table["probability"] - 0.3).abs() > 0.01
    assert ((table["prediction"] == "yes") == (table["probability"] > 0.3))[clear].all()
    assert run("predict f.nc t.csv --prob 0.8")[0] == 2


def test_a_quota_is_kept_by_the_projection(run):
    options = "--selection-rate 0.2 --notion demographic-parity --max-gap 0.1 -o f.nc"
    assert "\nCalibration\n" in run(f"{FIT} {options}")[1]
    _, output, warned = run("predict f.nc t.csv --probabilities")
    assert abs((pd.read_csv(io.StringIO(output))["prediction"] == "yes").mean() - 0.2) < 0.015
    assert "miscalibrated" in warned


@pytest.mark.parametrize(
    "options", ["--probability 0.3 --loss hinge", "--selection-rate 0.3 --loss zero_one"]
)
def test_a_loss_without_that_cutoff_is_refused_before_sampling(run, options):
    status, _, said = run(f"{FIT} {options}")
    assert status == 2 and "--loss logistic" in said and "sampling" not in said

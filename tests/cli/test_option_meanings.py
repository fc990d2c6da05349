"""Each option does what it says, or the command says that it does not."""

import io
import shlex
import sys

import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from fairbayes._cli.parser import build_parser
from fairbayes._cli.tolerances import tolerances
from fairbayes.errors import ParameterError
from tests.report import examples

AUDIT = "audit t.csv --outcome y --prediction p --sensitive g"
DP, TPR = "--notion demographic-parity", "--notion true-positive-rate"
Selection, Recall = fb.DemographicParity, fb.TruePositiveRateParity


def parsed(command):
    return build_parser().parse_args(shlex.split(command))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Both groups find 80% of their positives. They select 48% and 40%: a ratio of 0.83."""
    monkeypatch.chdir(tmp_path)
    counts = {"a": (4800, 1200, 4000), "b": (4000, 1000, 5000)}
    cells = [(1, 1), (1, 0), (0, 0)]
    rows = [(g, *cell, n) for g in counts for cell, n in zip(cells, counts[g], strict=True)]
    pd.DataFrame(rows, columns=["g", "y", "p", "n"]).to_csv("t.csv", index=False)
    return lambda command: (main(shlex.split(command)), capsys.readouterr().err)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (
            f"{DP} --min-ratio .8 {TPR} --max-gap .1",
            [Selection(min_ratio=0.8), Recall(max_gap=0.1)],
        ),
        (f"{DP} --max-gap .2 {TPR} --max-gap .1", [Selection(max_gap=0.2), Recall(max_gap=0.1)]),
        (f"{DP} {TPR} --max-gap .1", [Selection(max_gap=0.1), Recall(max_gap=0.1)]),
        (f"--max-gap .1 {DP} {TPR}", [Selection(max_gap=0.1), Recall(max_gap=0.1)]),
        (f"{DP} --max-gap .1 --min-ratio .8", [Selection(max_gap=0.1), Selection(min_ratio=0.8)]),
        (
            f"{DP} {TPR} --max-gap .1 {DP} --min-ratio .8",
            [Selection(max_gap=0.1), Recall(max_gap=0.1), Selection(min_ratio=0.8)],
        ),
        (
            f"{DP} --max-gap .2 {TPR} --max-gap .1 --exclude c",
            [Selection(max_gap=0.2, exclude=["c"]), Recall(max_gap=0.1, exclude=["c"])],
        ),
    ],
)
@pytest.mark.parametrize("command", [AUDIT, "fit t.csv --outcome y --sensitive g"])
def test_a_tolerance_belongs_to_the_notions_since_the_last_one(command, typed, expected):
    assert tolerances(parsed(f"{command} {typed}")) == expected


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (f"--max-gap .1 {DP} --min-ratio .8 {TPR}", "--max-gap 0.1 comes before any --notion"),
        (f"{DP} --max-gap .1 {TPR} --min-ratio .8 --notion error-rate", "no tolerance after it"),
        (f"{DP} {TPR} --max-gap .1 --max-gap .2", "for the same notion"),
        (f"{DP} --max-gap .1 --exclude c {TPR} --max-gap .2", "stands among them"),
    ],
)
def test_an_order_that_may_mean_two_things_is_refused(typed, message):
    with pytest.raises(ParameterError, match=message):
        tolerances(parsed(f"{AUDIT} {typed}"))


def test_a_later_tolerance_replaces_that_of_a_single_notion(run):
    status, errors = run(f"{AUDIT} --weights n --check {DP} --max-gap 0.2 --max-gap 0.05")
    assert status == 3 and "--max-gap 0.05 replaces --max-gap 0.2." in errors


def test_the_exit_status_follows_each_notions_own_tolerance(run):
    command = f"{AUDIT} --weights n --check"
    assert run(f"{command} {DP} --min-ratio 0.75 {TPR} --max-gap 0.05")[0] == 0
    assert run(f"{command} {DP} --max-gap 0.05 {TPR} --max-gap 0.2")[0] == 3


def test_an_empty_value_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        parsed(f"{AUDIT} --report ''")
    assert "--report: empty" in capsys.readouterr().err


def test_a_later_value_overrides_an_earlier_one():
    options = parsed(f"{AUDIT} --threshold 1 --threshold 2 --prediction q")
    assert (options.threshold, options.prediction) == (2, "q")


def test_an_option_without_effect_is_named(run):
    assert "--sheet has no effect on t.csv" in run(f"{AUDIT} --sheet Data")[1]
    pd.read_csv("t.csv").to_parquet("t.parquet")
    assert "--decimal has no effect" in run(f"{AUDIT} --decimal ,".replace("csv", "parquet"))[1]
    assert "no effect" not in run(f"{AUDIT} --decimal . --encoding utf-8")[1]
    examples.fit().save("f.nc")
    examples.people(1, 20).to_csv("new.csv", index=False)
    assert "--seed has no effect" in run("predict f.nc new.csv --seed 1")[1]
    assert run("predict f.nc new.csv --seed 1 --rule randomized") == (0, "")


def test_standard_input_is_not_read_twice(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"y,g\n1,a\n")))
    status, errors = run("fit - --outcome y --sensitive g --test -")
    assert status == 2 and "Standard input holds one table" in errors

"""Clusters, sampling weights, and unknown or estimated groups, in `fairbayes audit`."""

import json
import shlex

import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from tests.audit.test_clusters import audited
from tests.audit.test_estimated import people

TABLE = people(600, known=0.4).assign(id=lambda t: t.index // 3, w=lambda t: 1 + t.index % 7)
COLUMNS = "--outcome y --prediction said"
DESIGN = "--clusters id --sampling-weights w"
CHANCES = "--group-probabilities a --group-probabilities b"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(options, table=TABLE):
        table.to_csv("t.csv", index=False)
        status = main(shlex.split(f"audit t.csv --json {options}"))
        out, error = capsys.readouterr()
        return error if status else json.loads(out)

    return run


def assert_same(content, audit):
    ends = ["n", "estimate", "lower", "upper"]
    found = pd.DataFrame(content["audit"]["summary"])[ends].astype(float)
    pd.testing.assert_frame_equal(found, audit.summary()[ends].astype(float))


def test_the_options_are_the_functions(run):
    t = TABLE.assign(g=TABLE.g.mask(TABLE.index < 9, "NA"))
    content = run(f"{COLUMNS} --sensitive g {DESIGN} --unknown '' --unknown NA", t)
    assert_same(content, audited(t, clusters=t.id, sampling_weights=t.w, unknown=[None, "NA"]))
    assert (content["data"]["clusters"], content["data"]["n"]) == (200, 600)
    content = run(f"{COLUMNS} --sensitive g {CHANCES}")
    assert_same(content, audited(TABLE, group_probabilities=TABLE[["a", "b"]]))
    content = run(f"{COLUMNS} {CHANCES} --notion demographic-parity --max-gap 0.99")
    assert "not identified" in content["verdict"]["reason"]


def test_a_saved_fit_takes_them(run):
    train = people(500, seed=1).assign(g=lambda t: t.truth)
    model = fb.Model("y ~ score", train, sensitive="g")
    fit = model.sample(draws=500, cores=1, random_seed=1, progressbar=False)
    fit.save("fit.nc")
    design = {"clusters": "id", "sampling_weights": "w"}
    content = run(f"--fit fit.nc {DESIGN} {CHANCES}")
    assert_same(content, fit.audit(TABLE, group_probabilities=["a", "b"], **design))
    assert run("--fit fit.nc --unknown ''")["data"]["unknown"] == TABLE.g.isna().sum()


@pytest.mark.parametrize(("column", "value"), [("id", None), ("w", -1), ("a", 0.999)])
def test_a_bad_cell_is_named_by_its_line(run, column, value):
    t = TABLE.assign(**{column: TABLE[column].mask(TABLE.index == 5, value)})
    assert "line 7" in run(f"{COLUMNS} --sensitive g {DESIGN} {CHANCES}", t)

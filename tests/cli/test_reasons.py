"""``fairbayes predict --reasons``."""

import io

import numpy as np
import pandas as pd
import pytest

from fairbayes._cli import main
from tests.model.tables import fit_of, people

NEW = people(30, 1)


@pytest.fixture(scope="module")
def fit():
    return fit_of(data=people(300))


@pytest.fixture
def run(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit.save("f.nc")
    NEW.to_csv("t.csv", index=False)
    return lambda options: (main(f"predict f.nc t.csv {options}".split()), *capsys.readouterr())


def test_the_largest_terms_come_first_whatever_their_sign(fit, run):
    table = pd.read_csv(io.StringIO(run("--reasons 2")[1]))
    assert list(table)[-4:] == ["reason_1", "contribution_1", "reason_2", "contribution_2"]
    for at, terms in fit.explain(NEW).groupby(level=0):
        first = terms.sort_values("estimate", key=abs, ascending=False)[:2]
        assert table.filter(like="reason").loc[at].tolist() == first["term"].tolist()
        np.testing.assert_allclose(table.filter(like="contribution").loc[at], first["estimate"])
    assert table["contribution_1"].min() < 0 < table["contribution_1"].max()


def test_all_the_reasons_add_up_against_a_reference_file(fit, run):
    NEW[:5].to_csv("r.csv", sep=";", decimal=",", index=False)
    assert run("--reasons 9 --reference r.csv --column new -o out.parquet")[0] == 0
    parts = pd.read_parquet("out.parquet").filter(like="new_contribution")
    scores = fit.scores(NEW).mean(("chain", "draw")).to_numpy()
    assert parts.shape == (30, 3)
    np.testing.assert_allclose(parts.sum(axis=1), scores - scores[:5].mean())
    assert run("--reference r.csv")[0] == run("--reasons 1 --reference r.csv -o r.csv")[0] == 2

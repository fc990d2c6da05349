"""``fairbayes predict --reasons``."""

import io
from pathlib import Path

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


def test_an_adverse_label_gives_the_reasons_of_refused_rows_in_your_words(fit, run):
    names = {"x": "=Too little, x", "job": "Métier"}
    pd.DataFrame({"term": list(names), "reason": list(names.values())}).to_csv("n.csv", index=False)
    NEW[fit.predict(NEW) == "yes"].to_csv("r.csv", index=False)
    options = "--reasons 3 --adverse no --names n.csv --reference r.csv"
    assert run(f"{options} -o out.parquet")[0] == 0
    table = pd.read_parquet("out.parquet")
    expected = fit.reasons(NEW, top=3, names=names, reference="r.csv")
    for rank, lines in expected.groupby("rank"):
        given = table[[f"reason_{rank}", f"contribution_{rank}"]].dropna(how="all")
        assert given.iloc[:, 0].to_dict() == lines["reason"].to_dict()
        np.testing.assert_allclose(given.iloc[:, 1], lines["contribution"])
    text = run(options)[1]
    assert ',"\'=Too little, x",' in text and "nan" not in text and "<NA>" not in text


def test_reasons_follow_the_label_and_the_decision_that_is_written(run):
    table = pd.read_csv(io.StringIO(run("--reasons 1 --adverse yes --rule randomized")[1]))
    assert table["reason_1"].notna().equals(table["prediction"] == "yes")
    assert table["contribution_1"].min() > 0


@pytest.mark.parametrize(
    ("options", "names", "words"),
    [
        ("--adverse no", "", "--adverse is for --reasons"),
        ("--reasons 1 --adverse maybe", "", "labels, 'no', 'yes'"),
        ("--reasons 1 --names n.csv", "term,reason\nw,Wage", "words for 'w'"),
        ("--reasons 1 --names n.csv", "term,reason\nx,Wage\nx,Pay", "two reasons"),
        ("--reasons 1 --names n.csv", "term,words\nx,Wage", "'reason'"),
        ("--reasons 1 --names n.csv -o n.csv", "term,reason\nx,Wage", "in use"),
    ],
)
def test_mistakes(options, names, words, run):
    Path("n.csv").write_text(names)
    status, out, err = run(options)
    assert (status, out) == (2, "") and words in err

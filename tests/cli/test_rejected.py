"""``fairbayes predict --rejected``, against scoring each row by itself."""

from functools import cache
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fairbayes as fb
from fairbayes._cli import main
from fairbayes._fitted.rejecting import rejections
from fairbayes._model.fit import state_of
from fairbayes.errors import DataError
from tests.sklearn.applicants import NEW, TRAIN, encoded, fit_on

KINDS = ["formula", "learner"]
ROWS = NEW[["income", "debt", "years", "owner", "job", "savings", "sex"]][:40]
FAULTS = {3: ("income", None), 4: ("years", "=1+1"), 9: ("job", "pilot"), 20: ("owner", "maybe")}
FAULTS |= {30: ("job", "pilot"), 38: ("income", "TRUE"), 39: ("income", "12 x")}


@cache
def fitted(kind):
    if kind == "learner":
        return fit_on(encoded("job"), list(ROWS)[:-1], use_groups=True)
    model = fb.Model(
        "repaid ~ income + log(years - debt + 9) + owner + job", TRAIN, sensitive="sex"
    )
    return model.sample(300, cores=1, random_seed=1, progressbar=False)


@pytest.fixture(params=KINDS)
def run(request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fitted(request.param).save("f.nc")
    return lambda options: (main(f"predict f.nc {options}".split()), *capsys.readouterr())


def spoiled(faults):
    table = ROWS.astype(object)
    for row, (column, cell) in faults.items():
        table.loc[row, column] = cell
    return table


def test_the_other_rows_are_scored_as_if_nothing_were_wrong(run):
    ROWS.to_csv("good.csv", index=False)
    spoiled(FAULTS).to_csv("bad.csv", index=False, sep=";")
    assert run("bad.csv -o out.parquet")[0] == 2 and not Path("out.parquet").exists()
    status, _, err = run("bad.csv --rule randomized -o out.parquet --rejected no.csv")
    assert status == 5 and "rejected 7 rows, in no.csv" in err
    rejected = pd.read_csv("no.csv", sep=";", dtype=str)
    assert rejected["debt"].tolist() == [repr(one) for one in ROWS.debt[list(FAULTS)]]
    assert rejected["years"][1] == "'=1+1"
    for (row, (_, cell)), why in zip(FAULTS.items(), rejected["rejection"], strict=True):
        assert why.startswith(f"Line {row + 2}: ") and "row -1" not in why
        assert cell in why if cell else "missing" in why or "NaN" in why
    assert run("good.csv --rule randomized -o all.parquet --rejected no.csv")[0] == 0
    assert pd.read_csv("no.csv").empty
    expected = pd.read_parquet("all.parquet").drop(index=list(FAULTS)).reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected, check_exact=True)


def test_every_row_may_be_rejected_but_a_missing_column_is_a_mistake(run):
    ROWS[:3].assign(job="=pilot\x1b").to_parquet("bad.parquet")
    status, out, err = run("bad.parquet --rule randomized --probabilities --rejected no.xlsx")
    assert status == 5 and len(out.splitlines()) == 1 and "\x1b" not in err
    rows = list(openpyxl.load_workbook("no.xlsx").active.iter_rows(min_row=2))
    assert [(row[4].data_type, row[-1].value[:6]) for row in rows] == [
        ("s", f"Row {number}:") for number in range(3)
    ]
    assert run("no.xlsx --rejected again.parquet -o out.xlsx")[0] == 5
    assert list(pd.read_parquet("again.parquet"))[-2:] == ["rejection", "rejection_"]
    ROWS.drop(columns="job").to_csv("short.csv", index=False)
    status, _, err = run("short.csv --rejected no.csv")
    assert status == 2 and "'job'" in err and not Path("no.csv").exists()
    pd.concat([ROWS, -ROWS["debt"]], axis=1).to_csv("twice.csv", index=False)
    status, _, err = run("twice.csv --rejected no.csv")
    assert status == 2 and "two columns named 'debt'" in err
    assert run("bad.parquet --rejected x.csv -o x.csv")[0] == 2


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    st.dictionaries(
        st.integers(0, 4),
        st.tuples(st.sampled_from(list(ROWS)), st.sampled_from([None, "?", 50, "clerk", np.inf])),
    )
)
def test_a_row_is_rejected_exactly_if_it_fails_by_itself(kind, faults):
    fit, table, expected = fitted(kind), spoiled(faults)[:5], []
    for row in faults:
        try:
            fit.predict(table.iloc[[row]])
        except DataError:
            expected.append(row)
    assert rejections(state_of(fit).recipe.source, table).index.tolist() == sorted(expected)

"""A function's levels are recognised in a new table, however that stores them."""

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import DataError, DataWarning
from tests.sources.people import NAMES, TEST, TRAIN

CODES = {"east": "011", "north": "012", "south": "020", "west": "101"}
ROWS = TRAIN.head(200).assign(region=TRAIN["region"].map(CODES), owner=TRAIN["z"] > 0)
SLOPES = np.random.default_rng(0).normal(1, 0.1, (2, 30, 1))


def fit_of(rows):
    effects = {level: 0.3 * i - 0.4 for i, level in enumerate(sorted(set(rows["region"])))}

    def scores(table):
        effect = table["region"].astype(object).map(effects).fillna(0).to_numpy(float)
        owner = table["owner"].map({True: 1.0}).fillna(0).to_numpy()
        return SLOPES * table["x"].to_numpy() + effect + owner

    return fb.from_scores(scores, rows, **NAMES), scores(rows)


@pytest.mark.parametrize("trained", [str, "category", int])
@pytest.mark.parametrize("given", [str, "category", int, float])
def test_a_level_in_another_type_has_its_effect(trained, given, tmp_path):
    fit, expected = fit_of(ROWS.astype({"region": trained}))
    new = ROWS.astype({"region": given, "owner": str})
    np.testing.assert_allclose(fit.scores(new), expected)
    new.to_csv(tmp_path / "new.csv", index=False)
    np.testing.assert_allclose(fit.scores(tmp_path / "new.csv"), expected)


def test_a_saved_fit_keeps_every_level(tmp_path):
    rows = ROWS.assign(region=[f"{i % 40:03}" for i in range(len(ROWS))])
    effects = dict(zip(sorted(set(rows["region"])), np.linspace(-1, 1, 40), strict=True))

    def scores(table):
        return SLOPES * table["x"].to_numpy() + table["region"].map(effects).fillna(0).to_numpy()

    fb.from_scores(scores, rows, **NAMES).save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc", scores=scores)
    np.testing.assert_allclose(loaded.scores(rows.astype({"region": int})), scores(rows))


def test_a_value_that_may_be_two_levels_is_refused():
    fit, _ = fit_of(ROWS.replace({"region": {"012": "11"}}))
    with pytest.raises(DataError, match="Column 'region'"):
        fit.predict(ROWS.assign(region=11))


def test_intervals_stay_intervals():
    rows = ROWS.assign(region=pd.cut(ROWS["z"], [-9, 0, 1, 9]))
    fit, expected = fit_of(rows)
    np.testing.assert_allclose(fit.scores(rows), expected)


def test_rows_of_a_new_level_are_counted():
    fit, _ = fit_of(ROWS)
    with pytest.warns(DataWarning, match="'region' in 3 of 3 rows"):
        fit.predict(ROWS.head(3).assign(region=999))


def test_numbers_are_not_taken_for_free_text():
    rows = TEST.head(1100).assign(code=[f"{i:05}" for i in range(1100)])

    def scores(table):
        return SLOPES * table["x"].to_numpy() + table["code"].isin(rows["code"][::2]).to_numpy()

    with pytest.raises(DataError, match="read the column as text"):
        fb.from_scores(scores, rows, **NAMES).predict(rows.astype({"code": int}))

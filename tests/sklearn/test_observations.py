"""Copies are told from people who are alike, in tables whose people are known."""

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._tables.observations import find_observations
from fairbayes._tables.splitting import draw_validation
from fairbayes.errors import DataError
from tests.sklearn.tables import REBALANCED, simulated

ROLES = {"classes": ["y"], "groups": ["g"]}
PEOPLE = simulated(3000, 0)


def columns(table):
    return dict(table.drop(columns="w", errors="ignore").items())


def weights(table):
    return np.asarray(table.get("w", np.ones(len(table))), dtype=float)


def observed(table):
    return find_observations(columns(table), weights(table), **ROLES)


def drawn(table, seed=0):
    return draw_validation(columns(table), weights(table), 0.3, seed, **ROLES)


def adult(names):
    table = fb.datasets.load_adult()[0]
    return table[names].assign(g=table.sex, y=1 * (table.income == ">50K"))


def with_a_default_record():
    table = PEOPLE.copy()
    table.loc[:900, ["x1", "x2", "x3"]] = 0.0
    return table


def few_profiles():
    table = PEOPLE[:300].sample(3000, replace=True, random_state=0)
    return table.assign(y=1 * (table.x1 + np.random.default_rng(0).logistic(size=3000) > 1))


CATEGORIES = ["workclass", "education", "marital_status", "occupation", "relationship", "race"]
HONEST = {
    "rounded to tenths": lambda: PEOPLE.round(1),
    "whole numbers": lambda: PEOPLE.round(),
    "binary": lambda: 1 * (PEOPLE > 0.5),
    "a default record": with_a_default_record,
    "a few profiles": few_profiles,
    "census": lambda: adult([*CATEGORIES, "age", "education_num", "hours_per_week"]),
    "indicators": lambda: pd.get_dummies(adult(CATEGORIES), columns=CATEGORIES),
}


@pytest.mark.parametrize("name", HONEST)
def test_people_who_are_alike_all_count_and_class_weights_add_none(name):
    table = HONEST[name]()
    counted = table.value_counts().rename("w").reset_index()
    tripled = counted.assign(w=counted.w * (1 + 2 * counted.y))
    for form in (table, counted, tripled, REBALANCED["fractions"](table)):
        found = observed(form)
        assert (found.counts.sum(), found.doubt) == (len(table), None)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", REBALANCED)
def test_copies_stay_together_and_count_once(name, seed):
    table = REBALANCED[name](simulated(1000, seed))
    kept, held = drawn(table, seed)
    parts = pd.DataFrame({"all": weights(table), "kept": kept, "held": held})
    people = parts.groupby(table.index.to_numpy()).sum()
    assert set(people.held) == {0, 1} and people.held.sum() == 300
    np.testing.assert_array_equal(people.kept, people["all"] * (1 - people.held))


@pytest.mark.parametrize("name", ["weights", "fractions", "repeats"])
def test_a_rebalanced_discrete_table_is_split_by_its_people(name):
    table = REBALANCED[name](PEOPLE.round())
    kept, held = drawn(table)
    each = weights(table)[table.y == 1].sum() / PEOPLE.y.sum()
    assert kept[table.y == 1].sum() / each + held[table.y == 1].sum() == pytest.approx(
        PEOPLE.y.sum()
    )
    assert abs(held.sum() - 900) < 4 * np.sqrt(3000 * 0.3 * 0.7)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: PEOPLE.assign(w=1 + 3 * (PEOPLE.x2.abs() > 1)), "depend on 'x2'"),
        (lambda: PEOPLE.assign(w=np.exp(PEOPLE.x2)), "neither whole numbers"),
        (lambda: PEOPLE.assign(w=1 + 500 * (PEOPLE.index == 7)), "counts 501 times"),
        (lambda: REBALANCED["oversampled"](HONEST["census"]()), "cannot be told"),
    ],
)
def test_rows_that_stand_for_another_population_give_no_validation_rows(make, words):
    with pytest.raises(DataError, match=words):
        drawn(make())


def test_a_group_never_leaves_training_whole():
    table = PEOPLE[:100].assign(g=np.r_[2:22, PEOPLE.g[20:100]])
    kept, held = drawn(table)
    assert kept[:20].all() and not held[:20].any() and held.any()

"""A score's terms, against the analysis of variance of a full grid."""

import numpy as np
import pandas as pd
import pytest

from fairbayes._design.design import subsets
from fairbayes._design.terms import terms_of
from tests.model.tables import model_of, people

TRAIN = people(300)
VALUES = {"x": [30, 41, 44, 55], "z": [-1, 0.3, 2], "job": ["clerk", "nurse", "nurse", "smith"]}
GRID = pd.MultiIndex.from_product(VALUES.values(), names=list(VALUES)).to_frame(index=False)


def schema_of(formula, table=TRAIN, **options):
    return model_of(f"y ~ {formula}", table, **options)._recipe.schema


def parts(schema, theta, table):
    """Each term's part in the scores of ``table``, which is also the reference."""
    X = schema.features(table)[0]
    found = {}
    for term in terms_of(schema.design, X.mean(axis=0)):
        read, [share] = term.share(theta[None])
        found[term.name] = (X - X.mean(axis=0))[:, read] @ share
    return pd.DataFrame(found)


def effect(scores, columns):
    """Hoeffding's term for these columns, by inclusion and exclusion of the grid's means."""
    means = {
        some: scores.groupby([GRID[name] for name in some]).transform("mean")
        for some in filter(None, subsets(columns))
    }
    means[()] = scores.mean()
    return sum((-1) ** (len(columns) - len(some)) * mean for some, mean in means.items())


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("bs(x, df=4) + job", {"bs(x, df=4)": "x", "job": "job"}),
        ("x * z * job", {name: name for name in map(":".join, subsets(list(VALUES))) if name}),
        ("cr(x, df=3) * job", {"cr(x, df=3)": "x", "job": "job", "cr(x, df=3):job": "x:job"}),
        ("x + (x|job)", {"x": "x", "1|job": "job", "x|job": "x:job"}),
    ],
)
def test_on_a_grid_the_terms_are_the_effects(formula, terms, standardize):
    schema = schema_of(formula, standardize=standardize)
    theta = np.random.default_rng(0).normal(size=len(schema.design.columns))
    scores, found = pd.Series(schema.features(GRID)[0] @ theta), parts(schema, theta, GRID)
    assert set(found) == set(terms)
    for name, columns in terms.items():
        np.testing.assert_allclose(found[name], effect(scores, columns.split(":")), atol=1e-8)


@pytest.mark.parametrize("formula", ["x + job", "x * job + x * z", "job + job:x", "job * group"])
def test_neither_units_nor_the_first_level_change_a_term(formula):
    schema = schema_of(formula, sensitive=None)
    theta = np.random.default_rng(1).normal(size=len(schema.design.columns))
    scores = schema.features(TRAIN)[0] @ theta
    other = TRAIN.assign(x=1.8 * TRAIN.x + 32, job=TRAIN.job.replace("smith", "a smith"))
    again = schema_of(formula, other, sensitive=None, standardize=False)
    same = np.linalg.lstsq(again.features(other)[0], scores, rcond=None)[0]
    found = parts(schema, theta, TRAIN)
    pd.testing.assert_frame_equal(parts(again, same, other), found, atol=1e-7)
    np.testing.assert_allclose(found.sum(axis=1), scores - scores.mean(), atol=1e-9)


@pytest.mark.parametrize("formula", ["x + x:z", "x:z", "0 + job:x", "z + (0 + x|job)"])
def test_terms_add_up_without_their_lower_ones(formula):
    schema = schema_of(formula)
    theta = np.random.default_rng(2).normal(size=len(schema.design.columns))
    scores = schema.features(TRAIN)[0] @ theta
    found = parts(schema, theta, TRAIN).sum(axis=1, skipna=False)
    np.testing.assert_allclose(found, scores - scores.mean(), atol=1e-9)

"""Clauses by attribute, and floors, against a plain count of the decisions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairbayes as fb
from fairbayes.errors import FairbayesError
from tests.sklearn.tables import COLUMNS, QUICK, simulated


def people(n, seed):
    table = simulated(n, seed)
    is_old = table.x2 + np.random.default_rng([seed, 1]).normal(0, 2, n) > 0
    return table.assign(sex=np.where(table.g, "m", "f"), age=np.where(is_old, "old", "young"))


PEOPLE, FRESH = people(4000, 0), people(10_000, 1)
ATTRIBUTES = ["sex", "age"]
POLICY = [
    fb.DemographicParity(min_ratio=0.7, by="sex"),
    fb.DemographicParity(min_ratio=0.75, by="age"),
    fb.TruePositiveRateParity(min_rate=0.7, by="sex"),
]


def check_kept(classifier, table):
    said = pd.Series(classifier.predict(table[COLUMNS], sensitive_features=table[["age", "sex"]]))
    for attribute, least in (("sex", 0.7), ("age", 0.75)):
        rates = said.groupby(table[attribute]).mean()
        assert rates.min() >= least * rates.max()
    assert said[table.y == 1].groupby(table.sex).mean().min() >= 0.7


@pytest.mark.parametrize("use_groups", [False, True])
def test_a_linear_classifier_keeps_each_clause(use_groups):
    classifier = fb.FairGibbsClassifier(POLICY, use_groups=use_groups, **QUICK)
    classifier.fit(PEOPLE[COLUMNS], PEOPLE.y, sensitive_features=PEOPLE[ATTRIBUTES])
    check_kept(classifier, PEOPLE)


def test_a_learner_shows_each_clause_for_new_rows():
    classifier = fb.FairGibbsClassifier(
        POLICY, estimator=LogisticRegression(), validation=0.5, **QUICK
    )
    classifier.fit(PEOPLE[COLUMNS], PEOPLE.y, sensitive_features=PEOPLE[ATTRIBUTES])
    check_kept(classifier, FRESH)
    assert "the learner's order" in classifier.fit_.convex_set.description


def test_an_attribute_that_x_holds_stays_a_predictor_in_its_place():
    X, groups = PEOPLE[["g", *COLUMNS]], PEOPLE[["g", "age"]]
    loose = fb.DemographicParity(max_gap=0.9, by="g")
    ours = fb.FairGibbsClassifier(loose, learning_rate=1.0, **QUICK)
    ours.fit(X, PEOPLE.y | (PEOPLE.g & (PEOPLE.index % 2)), sensitive_features=groups)
    theirs = LogisticRegression().fit(X, PEOPLE.y | (PEOPLE.g & (PEOPLE.index % 2)))
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=0.05)


def test_by_needs_columns_with_names():
    with pytest.raises(FairbayesError, match="'sex'"):
        fb.FairGibbsClassifier(POLICY).fit(
            PEOPLE[COLUMNS], PEOPLE.y, sensitive_features=PEOPLE[ATTRIBUTES].to_numpy()
        )

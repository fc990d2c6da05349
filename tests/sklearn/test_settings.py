"""A learner's settings are kept, and applied to the outcome alone."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import fairbayes as fb
from fairbayes._sources.learners.scores import CrossFit
from fairbayes.errors import DataWarning, ParameterError
from tests.sklearn.tables import COLUMNS, QUICK, fitted, simulated

PEOPLE, FRESH = simulated(1500, 0), simulated(2000, 1)
ROWS = FRESH[COLUMNS]
PARITY = fb.DemographicParity(max_gap=0.1)
TREES = HistGradientBoostingClassifier(max_iter=10, max_depth=2, learning_rate=0.4)


@pytest.mark.parametrize("learner", [clone(TREES).set_params(monotonic_cst=[1, 0, 0]), None])
@pytest.mark.parametrize("validation", [None, 0.4])
def test_the_groups_names_change_nothing(learner, validation):
    table, notion = PEOPLE.assign(g=PEOPLE.g + (PEOPLE.x3 > 1)), fb.DemographicParity(max_gap=0.3)
    said = [
        fitted(
            table.assign(g=np.array(names)[table.g]),
            notion,
            estimator=learner,
            validation=validation,
        ).decision_function(ROWS)
        for names in (["a", "b", "c"], ["z", "b", "a"])
    ]
    np.testing.assert_allclose(*said, atol=1e-6)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        (TREES, {"interaction_cst": "no_interactions", "class_weight": {0: 1, 1: 9}}),
        (make_pipeline(GaussianNB()), {"gaussiannb__priors": [0.9, 0.1]}),
        (
            GridSearchCV(LogisticRegression(), {"C": [1e-4, 1]}, cv=2),
            {
                "param_grid": {"C": [1e-4, 1], "class_weight": [{0: 1, 1: 9}]},
                "scoring": {"found": "recall"},
                "refit": "found",
            },
        ),
    ],
)
def test_the_model_of_the_groups_inherits_nothing_about_the_outcome(learner, settings):
    changed = clone(learner).set_params(**settings)
    plain, other = (fitted(PEOPLE, estimator=one).fit_.design(ROWS) for one in (learner, changed))
    chance = [name for name in plain if name.startswith("P(")]
    np.testing.assert_allclose(plain[chance], other[chance])
    assert not np.allclose(plain["log odds"], other["log odds"])


@pytest.mark.parametrize("loss", ["hinge", "log_loss", "modified_huber"])
def test_large_margins_keep_their_order(loss):
    table, rows = PEOPLE.assign(**100 * PEOPLE[COLUMNS]), 100 * ROWS
    classifier = fb.FairGibbsClassifier(estimator=SGDClassifier(loss), **QUICK)
    ours = classifier.fit(table[COLUMNS], table.y).decision_function(rows)
    theirs = np.mean([one.decision_function(rows) for one in classifier.estimators_], axis=0)
    assert len(np.unique(ours)) == len(rows)
    assert roc_auc_score(FRESH.y, ours) == pytest.approx(roc_auc_score(FRESH.y, theirs), abs=1e-4)


def test_overconfident_log_probabilities_keep_their_order():
    train, rows = (np.tile(table[["x1", "x2"]], 40) for table in (PEOPLE, FRESH))
    classifier = fb.FairGibbsClassifier(estimator=GaussianNB(), **QUICK).fit(train, PEOPLE.y)
    theirs = np.diff(GaussianNB().fit(train, PEOPLE.y).predict_log_proba(rows)).ravel()
    ours = classifier.decision_function(rows)
    assert len(np.unique(ours)) == len(rows) and spearmanr(ours, theirs).statistic > 0.999


def test_extreme_probabilities_keep_their_order():
    chances = np.array([0, 1e-200, 1e-20, 1e-7, 1e-6, 1e-5, 0.5, 1 - 1e-7, 1 - 1e-12, 1])
    odds = CrossFit([], 1).log_odds(chances)
    assert np.isfinite(odds).all() and (np.diff(odds) > 0).all()


@pytest.mark.parametrize(
    "learner",
    [
        CalibratedClassifierCV(LogisticRegression(), cv=KFold(2, shuffle=True)),
        GridSearchCV(
            Pipeline([("last", LogisticRegression())]),
            {"last": [RandomForestClassifier(3, max_depth=depth) for depth in (3, 4)]},
            cv=ShuffleSplit(1),
        ),
    ],
)
def test_random_state_fixes_every_part(learner):
    before = repr(learner)
    scores = [fitted(PEOPLE, estimator=learner).decision_function(ROWS) for _ in range(2)]
    np.testing.assert_array_equal(*scores)
    assert repr(learner) == before


@pytest.mark.parametrize("cv", [TimeSeriesSplit(), [(np.arange(50), np.arange(50, 99))]])
def test_inner_folds_that_go_by_place_are_refused(cv):
    with pytest.raises(ParameterError, match="by their place"):
        fitted(PEOPLE, estimator=GridSearchCV(LogisticRegression(), {"C": [1]}, cv=cv))


@pytest.mark.parametrize("routing", [False, True])
def test_fractional_weights_reach_each_step_of_a_pipeline(routing):
    table = PEOPLE.assign(w=np.where(PEOPLE.y, 1.6, 0.3))
    columns = make_column_transformer(("passthrough", COLUMNS))
    learner = make_pipeline(columns, make_pipeline(StandardScaler(), LogisticRegression()))
    with sklearn.config_context(enable_metadata_routing=routing):
        copies = fitted(table, estimator=learner).estimators_
    theirs = LogisticRegression().fit(table[COLUMNS], table.y, table.w).predict_proba(ROWS)
    ours = np.mean([one.predict_proba(ROWS) for one in copies], axis=0)
    np.testing.assert_allclose(ours, theirs, atol=0.02)
    centres = np.mean([one[-1][0].mean_ for one in copies], axis=0)
    np.testing.assert_allclose(centres, np.average(table[COLUMNS], 0, table.w), atol=0.01)


@pytest.mark.parametrize("learner", [LogisticRegression(), None])
@pytest.mark.parametrize(("routing", "scoring"), [(False, None), (True, "roc_auc")])
def test_scorers_find_the_groups_in_x(learner, routing, scoring):
    classifier = fb.FairGibbsClassifier(PARITY, estimator=learner, use_groups=True, **QUICK)
    X, names = PEOPLE[[*COLUMNS, "g"]].to_numpy(), np.where(PEOPLE.g, "m", "f")
    with sklearn.config_context(enable_metadata_routing=routing):
        folds = cross_validate(
            classifier,
            X,
            PEOPLE.y,
            params={"sensitive_features": names},
            scoring=scoring,
            cv=2,
            return_estimator=True,
        )
    assert folds["test_score"].min() > 0.6
    first = folds["estimator"][0]
    np.testing.assert_array_equal(first.predict(X), first.predict(X, sensitive_features=names))


def test_a_column_that_holds_the_groups_is_left_to_their_intercepts():
    plain, wide = (
        fb.FairGibbsClassifier(use_groups=True, **QUICK).fit(
            PEOPLE[columns], PEOPLE.y, sensitive_features=PEOPLE.g
        )
        for columns in (COLUMNS, ["g", *COLUMNS])
    )
    np.testing.assert_allclose(wide.coef_[0], [0, *plain.coef_[0]], atol=0.02)


@pytest.mark.parametrize("options", [{}, {"use_groups": True}, {"validation": 0.6}])
def test_an_excluded_group_may_have_one_row(options):
    table = PEOPLE.assign(g=np.where(PEOPLE.index == 0, "alone", np.where(PEOPLE.g, "m", "f")))
    notion = fb.DemographicParity(max_gap=0.2, exclude=["alone"])
    learner = clone(TREES).set_params(early_stopping=True)
    with pytest.warns(DataWarning, match="is undefined: 'alone'"):
        classifier = fitted(table, notion, estimator=learner, **options)
    groups = pd.Series(np.where(FRESH.g, "m", "f"))
    rates = pd.Series(classifier.predict(ROWS, sensitive_features=groups)).groupby(groups).mean()
    assert np.ptp(rates) < 0.2 + 3 * np.sqrt(1 / len(PEOPLE) + 1 / len(FRESH))


def test_parameters_take_effect_at_the_next_fit_and_not_before():
    classifier = fitted(PEOPLE, estimator=LogisticRegression(), use_groups=True)
    before = classifier.decision_function(ROWS, sensitive_features=FRESH.g)
    classifier.set_params(estimator=None, use_groups=False)
    after = classifier.decision_function(ROWS, sensitive_features=FRESH.g)
    np.testing.assert_array_equal(before, after)
    classifier.fit(PEOPLE[COLUMNS], PEOPLE.y, sensitive_features=PEOPLE.g)
    np.testing.assert_array_equal(classifier.coef_, fitted(PEOPLE).coef_)
    with pytest.raises(ParameterError, match="sensitive_features"):
        classifier.set_params(constraint=PARITY).fit(PEOPLE[COLUMNS], PEOPLE.y)
    with pytest.raises(sklearn.exceptions.NotFittedError):
        classifier.predict(ROWS)


@pytest.mark.parametrize("learner", [LogisticRegression(), None])
def test_polars_columns_give_what_pandas_ones_do(learner):
    pl = pytest.importorskip("polars")
    table, notion = PEOPLE.assign(w=1 + 3 * PEOPLE.y), fb.TruePositiveRateParity(max_gap=0.3)
    ours, theirs = (
        fitted(one, notion, estimator=learner, validation=0.4)
        for one in (pl.from_pandas(table), table)
    )
    scores = ours.decision_function(pl.from_pandas(ROWS))
    np.testing.assert_allclose(scores, theirs.decision_function(ROWS))

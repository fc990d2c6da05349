"""A learner that does not learn afresh in each fold is refused, unless the rows are new to it."""

from copy import deepcopy

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError
from tests.sklearn.tables import COLUMNS, fitted, simulated

SEEN, NEW, FRESH = simulated(600, 0), simulated(3000, 1), simulated(20_000, 2)
FOREST = RandomForestClassifier(10, random_state=0).fit(SEEN[COLUMNS], SEEN.y)
FROZEN, LINE = FrozenEstimator(FOREST), LogisticRegression()
PARITY = fb.DemographicParity(max_gap=0.2)


class Wrapper(ClassifierMixin, BaseEstimator):
    """Its fit does nothing."""

    def __init__(self, model=None):
        self.model = model

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return self.model.predict_proba(X)


class SelfClone(Wrapper):
    def __sklearn_clone__(self):
        return self


class Scorecard(Wrapper):
    """Nothing in it looks fitted."""

    def predict_proba(self, X):
        chance = 1 / (1 + np.exp(-X.x1 - X.x2))
        return np.column_stack([1 - chance, chance])


class Remembering(Wrapper):
    """It learns, but mixes in a table of the outcomes that it once saw."""

    def fit(self, X, y):
        self.line_ = LogisticRegression().fit(X, y)
        return super().fit(X, y)

    def predict_proba(self, X):
        known = X.x1.map(SEEN.set_index("x1").y).to_numpy()
        return (self.line_.predict_proba(X) + np.column_stack([1 - known, known])) / 2


class WarmForest(RandomForestClassifier):
    def __sklearn_clone__(self):
        return deepcopy(self)


class ForestsScore(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return FOREST.predict_proba(X)


class Untidy(Wrapper):
    """Honest, though its constructor sets names that look fitted."""

    def __init__(self, model=None):
        self.model, self.classes_, self.line_ = model, np.array([0, 1]), None

    def fit(self, X, y):
        self.line_ = LogisticRegression().fit(X, y)
        return self

    def predict_proba(self, X):
        return self.line_.predict_proba(X)


PRETRAINED = {
    "frozen": FROZEN,
    "in a pipeline": make_pipeline(FunctionTransformer(), FROZEN),
    "in an ensemble": VotingClassifier([("old", FROZEN), ("new", LINE)], voting="soft"),
    "calibrated": CalibratedClassifierCV(FROZEN),
    "its own clone": SelfClone(FOREST),
    "a scorecard": Scorecard(),
    "a method": make_pipeline(FunctionTransformer(FOREST.predict_proba), LINE),
    "a start": GradientBoostingClassifier(init=FROZEN),
    "in a grid": GridSearchCV(Pipeline([("last", LINE)]), {"last": [LINE, FROZEN]}),
    "prefit": StackingClassifier([("old", FOREST)], cv="prefit"),
    "a wrapper": Wrapper(FOREST),
    "a warm start": WarmForest(3, warm_start=True).fit(SEEN[COLUMNS], SEEN.y),
    "a closure": make_pipeline(FunctionTransformer(lambda X: FOREST.predict_proba(X)), LINE),
    "a step": make_pipeline(ForestsScore(), LINE),
    "a memory": Remembering(),
}


@pytest.mark.parametrize("name", PRETRAINED)
def test_it_is_refused(name):
    with pytest.raises(ParameterError, match="rows_are_new=True"):
        fitted(SEEN, PARITY, estimator=PRETRAINED[name], validation=0.3)


@pytest.mark.parametrize("name", ["frozen", "in an ensemble", "calibrated", "its own clone"])
def test_on_new_rows_it_is_made_fair_and_left_as_it_was(name):
    before = FOREST.predict_proba(NEW[COLUMNS])
    classifier = fitted(NEW, PARITY, estimator=PRETRAINED[name], validation=0.4, rows_are_new=True)
    said = classifier.predict(FRESH[COLUMNS][:5000])
    assert demographic_parity_difference(said, said, sensitive_features=FRESH.g[:5000]) < 0.2
    assert np.mean(said == FRESH.y[:5000]) > 0.6
    assert "rows_are_new" in " ".join(classifier.fit_.evidence.notes)
    np.testing.assert_array_equal(FOREST.predict_proba(NEW[COLUMNS]), before)


def test_a_pretrained_learners_groups_are_learned_from_text_too():
    X = NEW[COLUMNS].assign(club=np.where((NEW.g == 1) ^ (NEW.index % 9 == 0), "a", "b"))
    old = make_pipeline(FunctionTransformer(lambda X: X[COLUMNS]), clone(LINE)).fit(X, NEW.y)
    classifier = fb.FairGibbsClassifier(
        estimator=FrozenEstimator(old), rows_are_new=True, draws=400, cores=1, random_state=0
    )
    design = classifier.fit(X, NEW.y, sensitive_features=NEW.g).fit_.design(X)
    chance = design.filter(like="P(").sum(axis=1)
    assert abs(np.corrcoef(chance, X.club == "a")[0, 1]) > 0.8


def test_a_pretrained_learner_must_know_the_labels():
    with pytest.raises(DataError, match="has the classes"):
        fitted(NEW.assign(y=NEW.y + 1), estimator=FROZEN, rows_are_new=True)


@pytest.mark.parametrize(
    "learner",
    [
        RandomForestClassifier(5, min_samples_leaf=20, warm_start=True),
        Untidy(),
        StackingClassifier([("first", LINE)], cv=2),
    ],
)
def test_a_fitted_learner_whose_clone_forgets_is_as_good_as_a_new_one(learner):
    used = clone(learner).fit(SEEN[COLUMNS], SEEN.y)
    scores = [
        fitted(SEEN, estimator=one).decision_function(NEW[COLUMNS]) for one in (used, learner)
    ]
    np.testing.assert_array_equal(*scores)

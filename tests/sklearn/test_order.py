"""The final decisions keep the learner's order, and its monotone constraints, in every draw."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairbayes as fb
from fairbayes.errors import ParameterError, TrivialClassifierWarning
from tests.sklearn.tables import COLUMNS, fitted, simulated

PEOPLE, FRESH = simulated(2000, 0), simulated(3000, 1)
PARITY = fb.DemographicParity(max_gap=0.1)


def trees(constraints=None):
    return HistGradientBoostingClassifier(
        max_iter=15, max_depth=3, learning_rate=0.3, monotonic_cst=constraints
    )


class Booster(ClassifierMixin, BaseEstimator):
    """Takes its constraints as XGBoost does."""

    def __init__(self, monotone_constraints=None):
        self.monotone_constraints = monotone_constraints

    def fit(self, X, y):
        text = self.monotone_constraints
        self.trees_ = trees(text and [int(one) for one in text.strip("()").split(",")]).fit(X, y)
        self.classes_ = self.trees_.classes_
        return self

    def predict_proba(self, X):
        return self.trees_.predict_proba(X)


def steps_along(fit, column):
    """By draw, person and step, the change of the score as one column rises."""
    people, grid = FRESH[:40], np.linspace(-3, 4, 15)
    rows = people.loc[people.index.repeat(len(grid))].assign(**{column: np.tile(grid, 40)})
    scores = np.asarray(fit.scores(rows.reset_index(drop=True)))
    return np.diff(scores.reshape(-1, 40, len(grid)))


REORDERED = make_column_transformer((StandardScaler(), ["x3", "x2"]), ("passthrough", ["x1"]))
OLD = simulated(1000, 2)
MONOTONE = {
    "a list": trees([1, 0, 0]),
    "by name": trees({"x1": 1}),
    "text": Booster("(1,0,0)"),
    "a pipeline": make_pipeline(REORDERED, trees([0, 0, 1])),
    "a search": GridSearchCV(trees(), {"monotonic_cst": [[1, 0, 0]]}, cv=2),
    "calibrated": CalibratedClassifierCV(trees([1, 0, 0]), cv=2),
    "frozen": FrozenEstimator(trees([1, 0, 0]).fit(OLD[COLUMNS], OLD.y)),
}


@pytest.mark.parametrize("name", MONOTONE)
def test_no_draws_score_falls_as_a_constrained_column_rises(name):
    classifier = fitted(PEOPLE, PARITY, estimator=MONOTONE[name], rows_are_new=name == "frozen")
    assert steps_along(classifier.fit_, "x1").min() > -1e-9
    # x2 alone is fair, so the fit should be about as accurate as that at least.
    assert classifier.score(FRESH[COLUMNS], FRESH.y) > np.mean((FRESH.x2 > 0) == FRESH.y) - 0.02


@pytest.mark.parametrize("use_groups", [False, True])
def test_later_steps_keep_the_constraints_too(use_groups):
    fit = fitted(PEOPLE, estimator=trees([1, 1, 0]), use_groups=use_groups).fit_
    met = fit.meet(fb.DemographicParity(max_gap=0.3), FRESH, progressbar=False)
    for one in (fit, met, met.with_cutoff(probability=0.6)):
        assert min(steps_along(one, "x1").min(), steps_along(one, "x2").min()) > -1e-9


def test_a_constraint_against_the_data_holds_without_any_tolerance():
    noise = PEOPLE.assign(y=1 * (np.random.default_rng(0).random(len(PEOPLE)) < 0.3))
    with pytest.warns(TrivialClassifierWarning):
        fit = fitted(noise, estimator=trees([-1, 0, 0])).fit_
    assert steps_along(fit, "x1").max() < 1e-9


def test_constraints_that_cannot_be_traced_are_refused():
    hidden = CalibratedClassifierCV(make_pipeline(REORDERED, trees([0, 0, 1])), cv=2)
    with pytest.raises(ParameterError, match="last step of the outermost Pipeline"):
        fitted(PEOPLE, PARITY, estimator=hidden)


@pytest.mark.parametrize("use_groups", [False, True])
def test_among_rows_that_look_alike_a_higher_score_never_loses(use_groups):
    policy = [fb.DemographicParity(min_ratio=0.9), fb.TruePositiveRateParity(max_gap=0.04)]
    fit = fitted(PEOPLE, estimator=LogisticRegression(), use_groups=use_groups).fit_
    fair = fit.project(policy)
    # A score is linear in the design, so least squares finds each draw's slopes.
    design = fair.design(FRESH[:200])
    scores = np.asarray(fair.scores(FRESH[:200])).reshape(-1, 200)
    theta = pd.DataFrame(np.linalg.lstsq(design, scores.T)[0].T, columns=design.columns)
    odds = [name for name in design if name.startswith("log odds")]
    for _, rows in design.groupby(FRESH.g[:200]):
        moves = [np.polyfit(rows["log odds"], rows[name], 1)[0] for name in odds]
        assert (theta[odds] @ moves).min() > -1e-9
    assert "the learner's order" in fair.convex_set.description

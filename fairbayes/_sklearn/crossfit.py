"""A learner's scores, each from a copy of it that never saw the row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from fairbayes._base.messages import listed
from fairbayes._base.progress import tracked
from fairbayes._sklearn.pretrained import check_follows_labels, refusal
from fairbayes._sklearn.settings import fit_weighted, seeded
from fairbayes._sources.learners.features import Features
from fairbayes._sources.learners.scores import (
    MOST_LOG_ODDS,
    CrossFit,
    checked,
    margin_of,
    probability_of,
)
from fairbayes.errors import DataError, ParameterError

FOLDS = 5
# If more of the rows pass MOST_LOG_ODDS, the probabilities have lost too much of their order.
_MOST_SATURATED = 0.01


def deal_folds(cells: np.ndarray, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, at random. A unit's rows share one, and each cell's units spread evenly."""
    _, first, unit_of = np.unique(units, return_index=True, return_inverse=True)
    folds = np.empty(len(first), dtype=int)
    folds[np.lexsort((rng.random(len(first)), cells[first]))] = np.arange(len(first)) % FOLDS
    return folds[unit_of]


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows that learners are fitted to, with each one's weight and fold."""

    X: Features
    weights: np.ndarray
    folds: np.ndarray

    def cross_fit(
        self, estimator: BaseEstimator, labels: np.ndarray, yes: object, rng: np.random.Generator
    ) -> tuple[CrossFit, np.ndarray]:
        """The copies, and each row's score by the one that was fitted to the other folds."""
        copies = [
            self._fit_without(fold, estimator, labels, int(rng.integers(2**31)))
            for fold in tracked(np.unique(self.folds), "Cross-fitting")
        ]
        fitted = CrossFit(copies, yes)
        chances = self._out_of_fold(copies, lambda copy, X: checked(probability_of, copy, X, yes))
        is_saturated = np.mean(np.abs(logit(chances)) > MOST_LOG_ODDS) > _MOST_SATURATED
        if is_saturated or not hasattr(copies[0], "predict_proba"):
            margins = self._out_of_fold(copies, lambda copy, X: margin_of(copy, X, yes))
            if np.isfinite(margins).all() and np.ptp(margins) > 0:
                return replace(fitted, platt=self._platt(margins, labels == yes)), margins
        return fitted, chances

    def scores(self, fitted: CrossFit) -> np.ndarray:
        """Each row's score by the copy that was fitted to the other folds."""
        return self._out_of_fold(
            fitted.copies, lambda copy, X: replace(fitted, copies=[copy]).scores(X)
        )

    def check_learns(self, estimator: BaseEstimator, fitted: CrossFit, labels: np.ndarray) -> None:
        """Refuse a learner that does not follow its labels: fit one fold again to the opposite."""
        fold, truth = self.folds.min(), labels == fitted.yes
        opposite = np.where(truth, labels[~truth][0], labels[truth][0]).astype(labels.dtype)
        other = self._fit_without(fold, estimator, opposite, seed=0)
        inside = self.folds == fold
        # If the copies share their state, the first now answers as the other does.
        scores = [
            probability_of(one, self._take(inside), fitted.yes) for one in (fitted.copies[0], other)
        ]
        check_follows_labels(scores[0], scores[1], truth[inside])

    def _fit_without(
        self, fold: int, estimator: BaseEstimator, labels: np.ndarray, seed: int
    ) -> BaseEstimator:
        others = self.folds != fold
        # Most learners refuse one class, which is what a class of one row leaves.
        has_both = (labels[others] != labels[others][0]).any()
        copy = seeded(estimator if has_both else DummyClassifier(), seed)
        fit_weighted(copy, self._take(others), labels[others], self.weights[others])
        # A stack or a search knows only now whether it has these.
        if not hasattr(copy, "predict_proba") and not hasattr(copy, "decision_function"):
            raise no_classifier(estimator)
        if not hasattr(copy, "classes_"):
            raise refusal(f"The fit of {type(copy).__name__} leaves it without classes_")
        if not np.isin(labels[others], copy.classes_).all():
            raise DataError(
                f"{type(copy).__name__} has the classes {listed(copy.classes_)}, but y holds "
                f"{listed(np.unique(labels))}. Recode y to the labels that it was fitted to."
            )
        return copy

    def _out_of_fold(
        self, copies: list[BaseEstimator], score: Callable[[BaseEstimator, Features], np.ndarray]
    ) -> np.ndarray:
        scores = np.empty(len(self.folds))
        for fold, copy in zip(np.unique(self.folds), copies, strict=True):
            scores[self.folds == fold] = score(copy, self._take(self.folds == fold))
        return scores

    def _take(self, rows: np.ndarray) -> Features:
        return self.X.take(np.flatnonzero(rows), axis=0)

    def _platt(self, margins: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
        centre, scale = margins.mean(), margins.std()
        standardised = (margins[:, None] - centre) / scale
        line = LogisticRegression().fit(standardised, truth, self.weights / self.weights.mean())
        # Margins that are only noise may give a negative slope, which would turn their order.
        slope = float(abs(line.coef_[0, 0]) / scale)
        return float(line.intercept_[0] - slope * centre), slope


def no_classifier(estimator: object) -> ParameterError:
    return ParameterError(
        f"estimator is {estimator!r}. Pass a classifier that has predict_proba or "
        "decision_function, such as HistGradientBoostingClassifier()."
    )

"""A learner's probabilities, each from a copy of it that never saw the row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier

from fairbayes._base.progress import tracked
from fairbayes.errors import DataError

FOLDS = 5
Features: TypeAlias = pd.DataFrame | np.ndarray


def deal_folds(cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, at random, with every cell's rows spread evenly over the folds."""
    folds = np.empty(len(cells), dtype=int)
    folds[np.lexsort((rng.random(len(cells)), cells))] = np.arange(len(cells)) % FOLDS
    return folds


@dataclass(frozen=True, eq=False)
class CrossFit:
    """One copy of a learner for each fold. ``yes`` is the label whose probability is wanted."""

    copies: list[BaseEstimator]
    yes: object

    def probability(self, X: Features) -> np.ndarray:
        """For new rows: the mean over the copies."""
        return np.mean([_probability(copy, X, self.yes) for copy in self.copies], axis=0)


def cross_fit(
    estimator: BaseEstimator,
    X: Features,
    labels: np.ndarray,
    yes: object,
    *,
    weights: np.ndarray | None,
    folds: np.ndarray,
    rng: np.random.Generator,
) -> tuple[CrossFit, np.ndarray]:
    """The copies, and each row's probability of ``yes`` by the one fitted to the other folds."""
    rows = X.iloc if isinstance(X, pd.DataFrame) else X
    copies, held_out = [], np.empty(len(labels))
    for fold in tracked(np.unique(folds), "Cross-fitting"):
        inside = folds == fold
        others = labels[~inside]
        # Most learners refuse one class, which is what a group of one row leaves.
        copy = _seeded(estimator if (others != others[0]).any() else DummyClassifier(), rng)
        options = {} if weights is None else {"sample_weight": weights[~inside]}
        copy.fit(rows[~inside], others, **options)
        held_out[inside] = _probability(copy, rows[inside], yes)
        copies.append(copy)
    return CrossFit(copies, yes), held_out


def _seeded(estimator: BaseEstimator, rng: np.random.Generator) -> BaseEstimator:
    """A clone, in which each ``random_state`` that the user left open is set."""
    copy = clone(estimator)
    open_seeds = [
        name
        for name, value in copy.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return copy.set_params(**dict.fromkeys(open_seeds, int(rng.integers(2**31))))


def _probability(copy: BaseEstimator, X: Features, yes: object) -> np.ndarray:
    is_yes = np.asarray(copy.classes_) == yes
    if hasattr(copy, "predict_proba"):
        values = np.asarray(copy.predict_proba(X), dtype=float)[:, is_yes].sum(axis=1)
    else:
        # Any rising function will do, since the posterior calibrates it.
        margin = np.asarray(copy.decision_function(X), dtype=float).ravel()
        values = expit(margin if is_yes[1] else -margin)
    if np.isnan(values).any():
        raise DataError(
            f"{type(copy).__name__} gave no number for {np.isnan(values).sum():,} rows. Check "
            "that it can score them by itself."
        )
    return values

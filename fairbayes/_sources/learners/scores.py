"""The copies of a cross-fitted learner, and their scores for new rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logit

from fairbayes._sources.learners.features import Features
from fairbayes.errors import DataError

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# The log odds of a probability of 1, as a single tree or a few neighbours give it.
MOST_LOG_ODDS = float(-logit(1e-6))


@dataclass(frozen=True, eq=False)
class CrossFit:
    """One copy of a learner for each fold. ``yes`` is the label whose chance is wanted.

    Its scores are probabilities; or with ``platt``, margins, which that intercept and slope turn
    into log odds.
    """

    copies: list[BaseEstimator]
    yes: object
    platt: tuple[float, float] | None = None

    def scores(self, X: Features) -> np.ndarray:
        """For new rows: the mean over the copies."""
        if not len(X):
            return np.zeros(0)
        score = probability_of if self.platt is None else margin_of
        try:
            return np.mean([checked(score, copy, X, self.yes) for copy in self.copies], axis=0)
        except DataError:
            raise
        except ValueError as error:  # How a learner refuses a missing value or a new level.
            raise DataError(
                f"{type(self.copies[0]).__name__} cannot score some rows: {cause_of(error)}. "
                "Correct or remove them, or fit a learner that takes such values."
            ) from error

    def chance(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.platt is None else expit(self.log_odds(scores))

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        """Finite, and in the order of the scores."""
        if self.platt is not None:
            return self.platt[0] + self.platt[1] * scores
        odds = logit(np.clip(scores, 0, 1))
        # The last unit below the limit takes in all that is larger.
        excess = np.maximum(np.abs(odds) - (MOST_LOG_ODDS - 1), 0)
        return np.where(excess > 0, np.sign(odds) * (MOST_LOG_ODDS - 1 / (1 + excess)), odds)


def cause_of(error: Exception) -> str:
    """The start of another library's message, to go inside one of ours."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__


def checked(
    score: Callable[[BaseEstimator, Features, object], np.ndarray],
    copy: BaseEstimator,
    X: Features,
    yes: object,
) -> np.ndarray:
    values = score(copy, X, yes)
    if not np.isfinite(values).all():
        raise DataError(
            f"{type(copy).__name__} gave no finite number for {(~np.isfinite(values)).sum():,} "
            "rows. Check that it can score them by itself."
        )
    return values


def probability_of(copy: BaseEstimator, X: Features, yes: object) -> np.ndarray:
    if not hasattr(copy, "predict_proba"):
        return expit(margin_of(copy, X, yes))
    is_yes = np.asarray(copy.classes_) == yes
    return np.asarray(copy.predict_proba(X), dtype=float)[:, is_yes].sum(axis=1)


def margin_of(copy: BaseEstimator, X: Features, yes: object) -> np.ndarray:
    """A score that rises with the chance of ``yes`` and never saturates, or else NaN."""
    if hasattr(copy, "decision_function"):
        margin = np.asarray(copy.decision_function(X), dtype=float).ravel()
    elif hasattr(copy, "predict_log_proba") and len(copy.classes_) == 2:
        with np.errstate(divide="ignore"):  # A probability of 0 gives no margin.
            margin = np.diff(copy.predict_log_proba(X), axis=1).ravel()
    else:
        return np.full(len(X), np.nan)
    return margin if copy.classes_[1] == yes else -margin

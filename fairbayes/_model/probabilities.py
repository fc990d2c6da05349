"""How a fit's score becomes the probability of the positive label."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from fairbayes._fairness.linear import LinearScores
from fairbayes._losses.traits import Traits
from fairbayes._model.state import FitState
from fairbayes.errors import ParameterError

_ROUNDING = 1e-11  # the share of a probability that rounding may change
_UNDERFLOW = 1e-300


@dataclass(frozen=True)
class Link:
    """From scores to probabilities. The scores' odds are ``tilt`` times the true ones."""

    tilt: float = 1.0
    is_probit: bool = False

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if self.is_probit:
            return ndtr(scores)
        # In NumPy's own steps, in place, since it runs on every row under every draw.
        odds = np.negative(scores)
        with np.errstate(over="ignore"):
            np.exp(odds, out=odds)
        odds += 1 / self.tilt
        return np.divide(1 / self.tilt, odds, out=odds)

    @np.errstate(over="ignore", invalid="ignore")
    def mean_within(self, scores: LinearScores) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on each row's mean probability, from a Taylor series at its mean score.

        The logistic function's third derivative is at most its first, which grows at most as
        exp(distance). The bounds are close where the posterior is narrow.
        """
        if self.is_probit:
            return np.zeros(len(scores.X)), np.ones(len(scores.X))
        p, (variance, reach) = self(scores.mean()), scores.scatter()
        bend = p * (1 - p) * variance
        centre = p + bend * (1 - 2 * p) / 2
        error = (bend * reach / 6 + _ROUNDING * p + _UNDERFLOW) * np.exp(reach)
        return np.fmax(centre - error, 0), np.fmin(centre + error, 1)

    def score_at(self, probability: float) -> float:
        if self.is_probit:
            return float(ndtri(probability))
        return float(logit(probability) + np.log(self.tilt))


def probability_link(fit: FitState) -> Link | None:
    """The fit's link, or None if its loss does not estimate probabilities."""
    traits, external = Traits(fit.recipe.loss), fit.recipe.external
    if traits.name != "logistic":
        return None
    if external is None:
        # Unequal costs multiply the odds that the loss estimates.
        return Link(traits.costs[1] / traits.costs[0])
    # Another model was not fitted with these costs, so there is nothing to undo.
    return Link(is_probit=external.scorer.options.get("link") == "probit")


@dataclass(frozen=True)
class Spread:
    """How a row's draws of its score become an interval, of probability ``prob``.

    If the model is right, a row's gradient has c1 (1 - q) + c0 q times the variance that its
    curvature implies, where q is the tilted probability and c0, c1 are the costs of a false
    positive and negative. The rate that suits the row is one over that. The automatic rate is an
    average over rows, and too high on a small table, so where ``rate`` is higher than suits a row
    the interval is widened to match. Any other rate or loss has a ``rate`` of 0: no widening.
    """

    prob: float
    rate: float
    costs: tuple[float, float]

    @classmethod
    def of(cls, fit: FitState, prob: float) -> Spread:
        recipe = fit.recipe
        rate = recipe.learning_rate if recipe.rate_source == "auto" and probability_link(fit) else 0
        return cls(prob, rate, Traits(recipe.loss).costs)

    def ends(self, scores: np.ndarray) -> np.ndarray:
        """The lower and upper score of each row, from scores of shape (draws, rows)."""
        ends = np.quantile(scores.T, [(1 - self.prob) / 2, (1 + self.prob) / 2], axis=1)
        centre = scores.mean(axis=0)
        return centre + self.stretch(centre) * (ends - centre)

    def stretch(self, scores: np.ndarray | float) -> np.ndarray:
        """The factor on the width, for rows with these scores."""
        excess = self.rate * np.interp(expit(scores), [0, 1], self.costs[::-1])
        return np.sqrt(np.maximum(excess, 1))


def require_link(fit: FitState, what: str) -> Link:
    """The fit's link, or an error that says why ``what`` cannot be had."""
    fit.require_classifier(what)
    if (link := probability_link(fit)) is None:
        raise ParameterError(
            f"{what} needs a loss that estimates a probability, and {fit.recipe.loss!r} is not "
            'known to. Fit with loss="logistic", or with fb.losses.Logistic and your costs.'
        )
    return link

"""How a fit's score becomes the probability of the positive label."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fairbayes._fitted.state import FitState
from fairbayes._losses.traits import Traits
from fairbayes._sources.link import ProbabilityLink
from fairbayes.errors import ParameterError


def probability_link(fit: FitState) -> ProbabilityLink | None:
    return fit.recipe.source.link(fit.recipe.loss)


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


def require_link(fit: FitState, what: str) -> ProbabilityLink:
    """The fit's link, or an error that says why ``what`` cannot be had."""
    fit.require_classifier(what)
    if (link := probability_link(fit)) is None:
        why = fit.recipe.source.why_no_link(fit.recipe.loss)
        raise ParameterError(f"{what} {why}")
    return link

"""How a score becomes the probability of the positive label."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import logit, ndtr, ndtri

from fairbayes._fairness.linear import LinearScores
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits

LinkName: TypeAlias = Literal["logit", "probit", "cloglog", "loglog"]
_Map: TypeAlias = Callable[[np.ndarray], np.ndarray]

_ROUNDING = 1e-11  # the share of a probability that rounding may change
_UNDERFLOW = 1e-300
# From score to probability, and back. The log-log is the complementary one for the other label.
_OTHER_LINKS: dict[str, tuple[_Map, _Map]] = {
    "probit": (ndtr, ndtri),
    "cloglog": (lambda s: -np.expm1(-np.exp(s)), lambda p: np.log(-np.log1p(-p))),
    "loglog": (lambda s: np.exp(-np.exp(-s)), lambda p: -np.log(-np.log(p))),
}
_MIRRORED: dict[LinkName, LinkName] = {"cloglog": "loglog", "loglog": "cloglog"}


@dataclass(frozen=True)
class ProbabilityLink:
    """From scores to probabilities. Under the logit, their odds are ``tilt`` times the true."""

    tilt: float = 1.0
    name: LinkName = "logit"

    @classmethod
    def of(cls, loss: Loss) -> ProbabilityLink | None:
        """That of a fit under ``loss``, whose unequal costs multiply the odds."""
        traits = Traits(loss)
        return cls(tilt=traits.costs[1] / traits.costs[0]) if traits.link == "logit" else None

    def mirrored(self) -> ProbabilityLink:
        """From the score's negative to the other label's probability."""
        return ProbabilityLink(1 / self.tilt, _MIRRORED.get(self.name, self.name))

    @property
    def is_symmetric(self) -> bool:
        """Whether, but for any costs, a score of 0 makes the two labels as likely."""
        return self.name in ("logit", "probit")

    @np.errstate(over="ignore")
    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if self.name != "logit":
            return _OTHER_LINKS[self.name][0](scores)
        # In NumPy's own steps, in place, since it runs on every row under every draw.
        odds = np.negative(scores)
        np.exp(odds, out=odds)
        odds += 1 / self.tilt
        return np.divide(1 / self.tilt, odds, out=odds)

    @np.errstate(over="ignore", invalid="ignore")
    def mean_within(self, scores: LinearScores) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on each row's mean probability, from a Taylor series at its mean score.

        The logistic function's third derivative is at most its first, which grows at most as
        exp(distance). The bounds are close where the posterior is narrow.
        """
        if self.name != "logit":
            return np.zeros(len(scores.X)), np.ones(len(scores.X))
        p, (variance, reach) = self(scores.mean()), scores.scatter()
        bend = p * (1 - p) * variance
        centre = p + bend * (1 - 2 * p) / 2
        error = (bend * reach / 6 + _ROUNDING * p + _UNDERFLOW) * np.exp(reach)
        return np.fmax(centre - error, 0), np.fmin(centre + error, 1)

    def score_at(self, probability: float) -> float:
        if self.name != "logit":
            return float(_OTHER_LINKS[self.name][1](np.asarray(probability)))
        return float(logit(probability) + np.log(self.tilt))

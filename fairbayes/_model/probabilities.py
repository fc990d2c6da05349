"""How a fit's score becomes the probability of the positive label."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtr

from fairbayes._losses.traits import Traits
from fairbayes._model.state import FitState


def probability_link(fit: FitState) -> Callable[[np.ndarray], np.ndarray] | None:
    """The function from scores to probabilities, or None if the loss does not estimate them."""
    traits, external = Traits(fit.recipe.loss), fit.recipe.external
    if traits.name != "logistic":
        return None
    if external is None:
        # Unequal costs multiply the odds that the loss estimates.
        return partial(_logistic, traits.costs[1] / traits.costs[0])
    # Another model was not fitted with these costs, so there is nothing to undo.
    return ndtr if external.scorer.options.get("link") == "probit" else partial(_logistic, 1.0)


def _logistic(tilt: float, scores: np.ndarray) -> np.ndarray:
    """In NumPy's own steps, in place, since it runs on every row under every draw."""
    odds = np.negative(scores)
    with np.errstate(over="ignore"):
        np.exp(odds, out=odds)
    odds += 1 / tilt
    return np.divide(1 / tilt, odds, out=odds)

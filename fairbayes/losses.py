"""Losses: what the Gibbs posterior exp(-omega * sum of losses) * prior charges a row.

A loss takes a score and an outcome. For classification the outcome is 0 or 1, and a score above 0
predicts 1. Subclass :class:`Loss` for a loss of your own.
"""

from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import (
    Absolute,
    Gamma,
    Hinge,
    Huber,
    Logistic,
    Pinball,
    Poisson,
    Squared,
    Tweedie,
    ZeroOne,
)

__all__ = [
    "Absolute",
    "Gamma",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "Pinball",
    "Poisson",
    "Squared",
    "Tweedie",
    "ZeroOne",
]

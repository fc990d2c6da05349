"""What every loss provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np


class Loss(ABC):
    """A loss for each row. Write ``__call__`` with NumPy, and set what differs from the defaults.

    Attributes
    ----------
    task : {"regression", "classification"}
        A classification loss receives outcomes 0 and 1.
    scale_free : bool
        Whether multiplying every score by a positive number leaves the loss as it is.
    upper_bound : float or None
        B, if the loss always lies in [0, B]. Certificates need it.

    Examples
    --------
    >>> class LogCosh(Loss):
    ...     def __call__(self, score, y):
    ...         return np.logaddexp(score - y, y - score) - np.log(2)
    ...     def derivative(self, score, y):
    ...         return np.tanh(score - y)
    >>> LogCosh()(np.array([1.0]), np.array([1.0]))
    array([0.])
    """

    task: ClassVar[str] = "regression"
    scale_free: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The loss of each score. ``y`` broadcasts against ``score``, whose last axis is rows."""

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The slope of the loss in the score; by central differences unless overridden.

        It guides proposals and sets ``learning_rate="auto"``. It never changes the density.
        """
        step = 1e-6 * (1 + np.abs(score))
        return (self(score + step, y) - self(score - step, y)) / (2 * step)

    def prediction(self, score: np.ndarray) -> np.ndarray:
        """What a regression score predicts: the inverse link, by default the score itself."""
        return score

    @property
    def upper_bound(self) -> float | None:
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

"""Losses: what the Gibbs posterior exp(-omega * sum of losses) * prior charges a row.

A loss takes a score and an outcome. For classification the outcome is 0 or 1, and a score above 0
predicts 1. Subclass :class:`Loss` for a loss of your own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, xlogy

from fairbayes import _checks
from fairbayes.errors import DataError, ParameterError

__all__ = [
    "Absolute",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "Pinball",
    "Poisson",
    "Squared",
    "ZeroOne",
]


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

    def _check_outcome(self, y: np.ndarray) -> None:
        """Raise if some outcome is outside the loss's domain."""
        return None


@dataclass(frozen=True, kw_only=True)
class _Classification(Loss):
    """A loss whose rows are weighed by what an error on their label costs."""

    task: ClassVar[str] = "classification"
    false_positive_cost: float = 1.0
    false_negative_cost: float = 1.0

    def __post_init__(self) -> None:
        for name in ("false_positive_cost", "false_negative_cost"):
            object.__setattr__(self, name, _checks.positive(name, getattr(self, name)))

    def _cost(self, y: np.ndarray) -> np.ndarray:
        return np.where(np.asarray(y) > 0, self.false_negative_cost, self.false_positive_cost)


@dataclass(frozen=True, kw_only=True)
class ZeroOne(_Classification):
    """The cost of a wrong decision, and 0 for a right one. A score of 0 predicts negative.

    Examples
    --------
    >>> ZeroOne(false_negative_cost=5)(np.array([0.0, 2.0]), np.array([1, 0]))
    array([5., 1.])
    """

    scale_free: ClassVar[bool] = True

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._cost(y) * ((score > 0) != (y > 0))

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.zeros(np.broadcast(score, y).shape)

    @property
    def upper_bound(self) -> float:
        return max(self.false_positive_cost, self.false_negative_cost)


@dataclass(frozen=True, kw_only=True)
class Logistic(_Classification):
    """cost * ln(1 + exp(-margin)), where the margin is the score signed by the label."""

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        against = (1 - 2 * y) * score
        return self._cost(y) * (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._cost(y) * (expit(score) - y)


@dataclass(frozen=True, kw_only=True)
class Hinge(_Classification):
    """cost * max(0, 1 - margin), where the margin is the score signed by the label."""

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._cost(y) * np.maximum(0, 1 - (2 * y - 1) * score)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        sign = 2 * y - 1
        return -self._cost(y) * sign * (sign * score < 1)


@dataclass(frozen=True)
class Squared(Loss):
    """(y - score)^2, whose minimiser is the mean."""

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (y - score) ** 2

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (score - y)


@dataclass(frozen=True)
class Absolute(Loss):
    """|y - score|, whose minimiser is the median."""

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(y - score)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.sign(score - y)


@dataclass(frozen=True, kw_only=True)
class Pinball(Loss):
    """max(q r, (q - 1) r) for the residual r = y - score, whose minimiser is the q-quantile."""

    quantile: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantile", _checks.fraction("quantile", self.quantile))

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        residual = y - score
        return np.maximum(self.quantile * residual, (self.quantile - 1) * residual)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (score > y) - self.quantile


@dataclass(frozen=True, kw_only=True)
class Huber(Loss):
    """r^2 / 2 for a residual r within ``delta``, in the outcome's units, and linear beyond."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", _checks.positive("delta", self.delta))

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        size = np.abs(y - score)
        inner = np.minimum(size, self.delta)
        return inner * (size - inner / 2)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.clip(score - y, -self.delta, self.delta)


@dataclass(frozen=True)
class Poisson(Loss):
    """The deviance 2 (y ln(y / mu) - y + mu) with mu = exp(score).

    The score includes ln(exposure). ``learning_rate=0.5`` gives the Poisson likelihood.
    """

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (xlogy(y, y) - y * score - y + np.exp(score))

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (np.exp(score) - y)

    def prediction(self, score: np.ndarray) -> np.ndarray:
        return np.exp(score)

    def _check_outcome(self, y: np.ndarray) -> None:
        if (y < 0).any():
            row = int(np.argmax(y < 0))
            raise DataError(
                f"The Poisson loss needs outcomes of 0 or more, but row {row} holds {y[row]:g}. "
                'Correct it, or use loss="squared".'
            )


_BY_NAME: dict[str, type[Loss]] = {
    "zero_one": ZeroOne,
    "logistic": Logistic,
    "hinge": Hinge,
    "squared": Squared,
    "absolute": Absolute,
    "pinball": Pinball,
    "huber": Huber,
    "poisson": Poisson,
}


def _resolve(loss: Any) -> Loss:
    """The loss that a ``loss=`` argument means."""
    if isinstance(loss, Loss):
        _checks.choice(f"{type(loss).__name__}.task", loss.task, ("regression", "classification"))
        return loss
    if isinstance(loss, str):
        return _BY_NAME[_checks.choice("loss", loss, _BY_NAME)]()
    raise ParameterError(
        f"loss is {loss!r}. Pass a name such as 'logistic', or an instance such as "
        "fb.losses.Pinball(quantile=0.9); your own loss subclasses fb.losses.Loss."
    )


def _builtin_name(loss: Loss) -> str | None:
    """The name of a built-in loss; None for a user's own, a subclass of a built-in included."""
    return next((name for name, kind in _BY_NAME.items() if type(loss) is kind), None)

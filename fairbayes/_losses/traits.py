"""What the other packages ask of a loss, so that none of them asks for its class."""

from __future__ import annotations

import math
from collections.abc import Callable
from inspect import signature
from typing import Any, cast

import numpy as np

from fairbayes._base import checks
from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import BUILT_IN, BuiltIn, Kernel, LinkKind, Logistic, Maths, Squared
from fairbayes.errors import ParameterError


def resolve_loss(loss: str | Loss) -> Loss:
    """The loss that a ``loss=`` argument means."""
    if isinstance(loss, Loss):
        checks.choice(f"{type(loss).__name__}.task", loss.task, ("regression", "classification"))
        return loss
    if isinstance(loss, str):
        return BUILT_IN[checks.choice("loss", loss, BUILT_IN)]()
    raise ParameterError(
        f"loss is {loss!r}. Pass a name such as 'logistic', or an instance such as "
        "fb.losses.Pinball(quantile=0.9); your own loss subclasses fb.losses.Loss."
    )


def option_names(name: str) -> tuple[str, ...]:
    """The options of the built-in loss of this name."""
    return tuple(signature(BUILT_IN[name]).parameters)


class Traits:
    """A loss's facts. A user's subclass of a built-in keeps only its costs, link and outcomes.

    They are not attributes of ``Loss``, where they could clash with a user's own.
    """

    def __init__(self, loss: Loss) -> None:
        self._loss = loss
        self._built_in = cast(BuiltIn, loss) if type(loss) in BUILT_IN.values() else None

    @property
    def name(self) -> str | None:
        """None for a user's own loss."""
        return self._built_in._key if self._built_in else None

    @property
    def kernel(self) -> Kernel | None:
        return self._built_in._kernel() if self._built_in else None

    @property
    def formula(self) -> Callable[[Maths, Any, np.ndarray], Any] | None:
        """The loss in another library's operations, if it is written so."""
        return self._built_in._formula if self._built_in else None

    @property
    def is_smooth(self) -> bool:
        return self._built_in is not None and self._built_in._smooth

    @property
    def concordance(self) -> float | None:
        """A k for which |third derivative| <= k * ``curvature`` at every score, if one is known."""
        return self._built_in._concordance if self._built_in else None

    def curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The second derivative, of a loss that has a ``concordance``."""
        assert self._built_in is not None
        return self._built_in._curvature(score, y)

    @property
    def is_step(self) -> bool:
        """Whether it is known to be the cost of a wrong decision."""
        return self._built_in is not None and self._loss.scale_free

    @property
    def is_convex(self) -> bool:
        return self._built_in is not None and not self.is_step

    @property
    def is_long_tailed(self) -> bool:
        """Whether it is meant for outcomes whose variance a few large rows carry."""
        return isinstance(self._loss, BuiltIn) and self._loss._long_tailed

    @property
    def costs(self) -> tuple[float, float]:
        """Of a false positive, and of a false negative."""
        loss = self._loss
        return getattr(loss, "false_positive_cost", 1.0), getattr(loss, "false_negative_cost", 1.0)

    @property
    def surrogate(self) -> Loss:
        """A smooth loss for the same task, at the same costs."""
        if self._loss.task != "classification":
            return Squared()
        return Logistic(false_positive_cost=self.costs[0], false_negative_cost=self.costs[1])

    @property
    def bound(self) -> float | None:
        """B, if the loss declares that it lies in [0, B]."""
        bound = self._loss.upper_bound
        if bound is None or bound == math.inf:
            return None
        return checks.positive(f"{type(self._loss).__name__}.upper_bound", bound)

    @property
    def link(self) -> LinkKind | None:
        """The function of the loss's estimate that a score is. A classifier's margin has none."""
        loss = self._loss
        if self._built_in is not None:
            return self._built_in._link
        if loss.task == "classification":
            return None
        if type(loss).prediction is Loss.prediction:
            return "identity"
        if isinstance(loss, BuiltIn) and type(loss).prediction is BuiltIn.prediction:
            return loss._link
        # A user states a link by its inverse alone, so only that can show it to be the logarithm.
        scores = np.array([-2.0, 0.0, 1.5])
        with np.errstate(all="ignore"):
            predictions = loss.prediction(scores)
        is_log = np.allclose(predictions, predictions[1] * np.exp(scores), atol=0)
        return "log" if is_log else "other"

    @property
    def has_link(self) -> bool:
        """Whether a prediction is something other than the score."""
        return self.link in ("log", "other")

    @property
    def has_log_link(self) -> bool:
        """Whether adding to a score multiplies its prediction: an offset is then an exposure."""
        return self.link == "log"

    @property
    def estimates_mean(self) -> bool:
        return self._built_in is not None and self._built_in._estimates_mean

    def exposure(self, rows: Rows) -> np.ndarray | None:
        """A model's exposures, if they weigh this loss and do more than shift its score."""
        if rows.offset is None or not (isinstance(self._loss, BuiltIn) and self._loss._per_unit):
            return None
        if self.bound is not None:
            raise ParameterError(
                f"An exposure multiplies {self._loss!r}, so its upper_bound would not hold. "
                "Leave one of them out."
            )
        return np.exp(rows.offset)

    def per_unit(self, rows: Rows) -> Rows:
        """A model's rows, in the form whose weighted sum of plain losses is the model's.

        An exposure that weighs the loss joins the weights, which are then no longer frequencies:
        whatever counts or resamples rows must do so before this.
        """
        if (exposure := self.exposure(rows)) is None:
            return rows
        y, weights = rows.y / exposure, rows.weights * exposure
        return Rows(rows.X, y, weights, rows.groups, sampling=rows.sampling)

    def row_losses(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        """What one occurrence of each of a model's rows adds to that sum, at its whole score."""
        if (exposure := self.exposure(rows)) is None:
            return self._loss(scores, rows.y)
        return exposure * self._loss(scores - rows.offset, rows.y / exposure)

    @property
    def simulates(self) -> bool:
        """Whether it is a regression loss that is known as a negative log-likelihood."""
        return (
            self._built_in is not None and type(self._built_in)._simulate is not BuiltIn._simulate
        )

    def simulated(
        self, scores: np.ndarray, rows: Rows, rate: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Outcomes for a model's rows at their whole scores, if the loss ``simulates``."""
        assert self._built_in is not None
        if (exposure := self.exposure(rows)) is None:
            return self._built_in._simulate(scores, rate, rng)
        return exposure * self._built_in._simulate(scores - rows.offset, rate * exposure, rng)

    def score_of(self, prediction: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Invert a monotone link at a mean of the predictions of ``scores`` (draws, rows)."""
        predict = self._loss.prediction
        if not self.has_link:
            return prediction
        if self.has_log_link:
            return np.log(prediction / predict(np.zeros(1)))
        low, high = scores.min(axis=0), scores.max(axis=0)
        rising = predict(high) > predict(low)
        for _ in range(60):
            middle = (low + high) / 2
            short = (predict(middle) < prediction) == rising
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return low

    def check_outcome(self, y: np.ndarray) -> None:
        """Raise if some outcome is outside the loss's domain."""
        if isinstance(self._loss, BuiltIn):
            self._loss._check_outcome(y)

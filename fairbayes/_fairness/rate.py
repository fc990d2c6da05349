"""A rate: which rows it counts, and which decision on them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from fairbayes._base import checks
from fairbayes.errors import ParameterError

OUTCOMES = ("negatives", "positives", "all")
_DECIDED = ("predicted_negatives", "predicted_positives")
_EVENTS = ("positive", "negative", "error", "correct")


def rows_among(among: str, y: np.ndarray) -> np.ndarray:
    """Which rows have the outcome that ``among`` names."""
    positive = np.asarray(y) > 0
    if among == "all":
        return np.ones(positive.shape, dtype=bool)
    return positive if among == "positives" else ~positive


@dataclass(frozen=True)
class Rate:
    """The share of some rows on which a classifier's decision is of some kind.

    Parameters
    ----------
    name : str
        What messages and tables call it.
    among : {"all", "negatives", "positives", "predicted_negatives", "predicted_positives"}
        The rows counted, by their true outcome or by the decision on them.
    event : {"positive", "negative", "error", "correct"}
        The decision counted.

    Notes
    -----
    Among rows that the decision picks, the event must be ``"error"`` or ``"correct"``.

    Examples
    --------
    >>> missed = Rate("false_negative_rate", among="positives", event="negative")
    >>> y, predicted = np.array([1, 1, 0]), np.array([1, 0, 0])
    >>> float(missed.value(predicted, y)[missed.mask(y)].mean())
    0.5
    """

    name: str
    _: KW_ONLY
    among: str = "all"
    event: str = "positive"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ParameterError(f"A rate's name is {self.name!r}. Pass some text.")
        checks.choice("among", self.among, (*OUTCOMES, *_DECIDED))
        checks.choice("event", self.event, _EVENTS)
        if follows_decisions(self) and self.event in ("positive", "negative"):
            raise ParameterError(
                f"Every row among the {self.among} has the same decision, so event={self.event!r} "
                "counts all of them or none. Pass event='correct' or event='error'."
            )

    def mask(self, y: np.ndarray, predicted: np.ndarray | None = None) -> np.ndarray:
        """Which rows the rate counts, given outcomes and decisions 0 and 1."""
        if not follows_decisions(self):
            return rows_among(self.among, y)
        if predicted is None:
            raise ParameterError(f"{self.name} counts {self.among}. Pass the decisions too.")
        return rows_among(self.among.removeprefix("predicted_"), predicted)

    def value(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's part in the rate. It is linear in ``predicted``, a decision or a share."""
        predicted = np.asarray(predicted, dtype=float)
        if self.event in ("error", "correct"):
            flipped = (np.asarray(y) > 0) == (self.event == "error")
            return np.where(flipped, 1 - predicted, predicted)
        return predicted if self.event == "positive" else 1 - predicted


def follows_decisions(metric: Rate | str) -> bool:
    """Whether the decisions say which rows are counted, as in precision."""
    return isinstance(metric, Rate) and metric.among in _DECIDED


def needs_outcomes(metric: Rate | str) -> bool:
    """Whether a notion's metric needs more than the decisions or predictions."""
    if not isinstance(metric, Rate):
        return False
    return metric.among != "all" or metric.event in ("error", "correct")


def rows_counted(metric: Rate | str) -> str:
    """What a message calls the rows that are counted."""
    among = metric.among if isinstance(metric, Rate) else "all"
    return "rows" if among == "all" else among.replace("_", " ")

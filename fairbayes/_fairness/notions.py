"""Fairness notions: immutable values that say what is compared between groups, and how closely."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fairbayes._base import checks
from fairbayes._base.types import Frame, GroupColumns, Label, Vector
from fairbayes._fairness.binding import BoundNotion, read_rows
from fairbayes._fairness.tolerance import Gap, Ratio, Tolerance
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import Logistic, Squared
from fairbayes._losses.traits import resolve_loss
from fairbayes._tables.values import text_of
from fairbayes.errors import ParameterError

Outputs: TypeAlias = Literal["decisions", "predictions", "scores"]

_AMONG = ("negatives", "positives", "all")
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
        checks.choice("among", self.among, (*_AMONG, *_DECIDED))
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


def rows_counted(metric: Rate | str) -> str:
    """What a message calls the rows that are counted."""
    among = metric.among if isinstance(metric, Rate) else "all"
    return "rows" if among == "all" else among.replace("_", " ")


def group_name(group: object) -> str:
    """A group's name. A tuple names an intersection."""
    return " & ".join(map(group_name, group)) if isinstance(group, tuple) else text_of(group)


def group_names(exclude: object) -> tuple[str, ...]:
    if exclude is None:
        return ()
    if isinstance(exclude, str) or not isinstance(exclude, Iterable):
        exclude = [exclude]
    return tuple(dict.fromkeys(group_name(one) for one in exclude))


class Notion:
    """What every notion shares: groups to leave out, and binding to data."""

    exclude: Sequence[str]

    # What a notion is, for the functions of `tolerances`: which of a model's outputs it compares,
    # and the kinds of tolerance that it takes, each from the attribute that the kind names.
    _compares: ClassVar[Outputs]
    _kinds: ClassVar[tuple[type[Tolerance], ...]] = ()

    @property
    def _metrics(self) -> dict[str, Rate | str]:
        raise NotImplementedError

    @property
    def _tolerances(self) -> tuple[Tolerance, ...]:
        values = ((kind, getattr(self, kind.option)) for kind in self._kinds)
        return tuple(kind(value) for kind, value in values if value is not None)

    @property
    def _options(self) -> str:
        """The arguments that give it a tolerance, in words."""
        return " or ".join(kind.option for kind in self._kinds)

    def _outcomes(self, classifies: bool) -> str:
        """The rows that a mean is taken over, as in ``rows_among``."""
        return "all"

    def _with(self, tolerances: Sequence[Tolerance]) -> Self:
        values = {kind.option: None for kind in self._kinds}
        return self._changed(**values | {one.option: one.value for one in tolerances})

    def _changed(self, **values: float | None) -> Self:
        # A copy, not replace(), since a user's subclass may have a constructor of its own.
        changed = copy.copy(self)
        for name, value in values.items():
            object.__setattr__(changed, name, value)
        changed._check()
        return changed

    def _check(self) -> None:
        """Refuse a tolerance that is out of range."""

    def on(
        self,
        X: ArrayLike | Frame,
        y: Vector,
        groups: GroupColumns,
        *,
        control: GroupColumns | None = None,
        positive: Label | None = None,
        weights: Vector | None = None,
        offset: Vector | None = None,
        scale_free: bool | None = None,
        loss: str | Loss | None = None,
    ) -> BoundNotion[Notion]:
        """Bind the notion to rows, for :func:`fairbayes.project`, which builds the set.

        Parameters
        ----------
        X : array or DataFrame, shape (rows, coefficients)
            A row's score is ``X @ the flattened variables + offset``; above 0 it predicts positive.
            Columns named as the variables or their coordinates are matched by name.
        y, groups : array-like
            Outcomes and groups. Several group columns mean their intersections.
        control : array-like, optional
            Strata, from one column or several. Groups are then compared within each stratum only.
        positive : optional
            The label that counts as positive, unless ``y`` is boolean or 0/1.
        weights, offset : array-like, optional
            Frequency weights, and a fixed part of each score.
        scale_free : bool, optional
            Whether only the direction of the coefficients matters, as under the 0-1 loss. By
            default it is read from ``loss``, or from a posterior that ``GibbsLoss`` made.
        loss : str or Loss, optional
            The model's loss. It gives the costs of the two errors, which are otherwise equal,
            and the link that ``MeanPredictionParity`` requires.
        """
        if scale_free is not None and not isinstance(scale_free, bool | np.bool_):
            raise ParameterError(f"scale_free is {scale_free!r}. Pass True, False or None.")
        if loss is None:
            loss = self._assumed_loss(y)
        else:
            loss = resolve_loss(loss)
            scale_free = loss.scale_free if scale_free is None else scale_free
        binary = loss.task == "classification" or self._compares == "decisions"
        rows = read_rows(X, y, groups, positive, weights, offset, control=control, binary=binary)
        scale_free = None if scale_free is None else bool(scale_free)
        return BoundNotion(self, rows, loss, scale_free, tuple(getattr(X, "columns", ())))

    def _assumed_loss(self, y: Vector) -> Loss:
        """A loss of the right task, for a user who named none."""
        return Logistic()

    def _shown(self, *first: str) -> str:
        names = *(kind.option for kind in self._kinds), "among"
        values = ((name, getattr(self, name, None)) for name in names)
        parts = [*first, *(f"{name}={value!r}" for name, value in values if value is not None)]
        if self.exclude:
            parts.append(f"exclude={list(self.exclude)!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Parity(Notion):
    """A notion that bounds the range of a value over the groups, as a difference or a ratio."""

    max_gap: float | None = None
    min_ratio: float | None = None
    exclude: Sequence[str] = ()

    _kinds: ClassVar[tuple[type[Tolerance], ...]] = (Gap, Ratio)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", group_names(self.exclude))
        self._check()

    def _check(self) -> None:
        if self.max_gap is not None and self.min_ratio is not None:
            raise ParameterError(
                "Both max_gap and min_ratio are set. Pass one; to hold both, project onto a list "
                "of two notions."
            )
        if self.max_gap is not None:
            gap = checks.positive("max_gap", self.max_gap, allow_zero=True)
            object.__setattr__(self, "max_gap", gap)
        if self.min_ratio is not None:
            object.__setattr__(self, "min_ratio", checks.positive("min_ratio", self.min_ratio))
            if self.min_ratio > 1:
                raise ParameterError(
                    f"min_ratio is {self.min_ratio:g}, but the smallest value over the largest is "
                    "at most 1. Pass a share, such as 0.8."
                )

    def __repr__(self) -> str:
        return self._shown()


@dataclass(frozen=True, repr=False)
class RateParity(Parity):
    """Hold one or more rates together over the groups. The built-in notions are made from it.

    Parameters
    ----------
    rates : Rate or sequence of Rate
        Each is held to the tolerance by itself.
    max_gap : float, optional
        The most by which any two groups' real 0-1 rates may differ.
    min_ratio : float, optional
        The least that the smallest rate over the largest may be. Equal rates have ratio 1.
    exclude : str or sequence of str
        Groups to leave out. An intersection is named like ``"Black & Female"``.

    Examples
    --------
    >>> missed = Rate("false_negative_rate", among="positives", event="negative")
    >>> RateParity(missed, min_ratio=0.8).rates[0].name
    'false_negative_rate'
    """

    rates: tuple[Rate, ...]

    _compares: ClassVar[Outputs] = "decisions"

    def __post_init__(self) -> None:
        super().__post_init__()
        given: Any = self.rates
        rates = tuple(given) if isinstance(given, list | tuple) else (given,)
        if not rates or not all(isinstance(rate, Rate) for rate in rates):
            raise ParameterError(f"rates is {given!r}. Pass an fb.Rate, or a list of them.")
        if len({rate.name for rate in rates}) < len(rates):
            raise ParameterError("Two of the rates have the same name. Give each its own.")
        object.__setattr__(self, "rates", rates)

    @property
    def _metrics(self) -> dict[str, Rate | str]:
        return {rate.name: rate for rate in self.rates}

    def _check(self) -> None:
        super()._check()
        if self.max_gap is not None and self.max_gap > 1:
            raise ParameterError(
                f"max_gap is {self.max_gap:g}, but two rates differ by at most 1. Pass a share: "
                "0.05 is five percentage points."
            )

    def __repr__(self) -> str:
        return self._shown(repr(list(self.rates))) if type(self) is RateParity else self._shown()


_FALSE_POSITIVE = Rate("false_positive_rate", among="negatives")
_TRUE_POSITIVE = Rate("true_positive_rate", among="positives")
_PRECISION = Rate("precision", among="predicted_positives", event="correct")


@dataclass(frozen=True, repr=False)
class FalsePositiveRateParity(RateParity):
    """Groups' true negatives are wrongly called positive equally often. See :class:`RateParity`.

    Examples
    --------
    >>> FalsePositiveRateParity(max_gap=0.02)
    FalsePositiveRateParity(max_gap=0.02)
    """

    rates: tuple[Rate, ...] = field(default=(_FALSE_POSITIVE,), init=False)


@dataclass(frozen=True, repr=False)
class TruePositiveRateParity(RateParity):
    """Groups' true positives are found equally often. See :class:`RateParity`."""

    rates: tuple[Rate, ...] = field(default=(_TRUE_POSITIVE,), init=False)


@dataclass(frozen=True, repr=False)
class EqualizedOdds(RateParity):
    """The false and the true positive rate each meet the tolerance. See :class:`RateParity`."""

    rates: tuple[Rate, ...] = field(default=(_FALSE_POSITIVE, _TRUE_POSITIVE), init=False)


@dataclass(frozen=True, repr=False)
class DemographicParity(RateParity):
    """Groups are called positive equally often, whatever the outcomes. See :class:`RateParity`."""

    rates: tuple[Rate, ...] = field(default=(Rate("selection_rate"),), init=False)


@dataclass(frozen=True, repr=False)
class ErrorRateParity(RateParity):
    """Groups get a wrong decision equally often. See :class:`RateParity`."""

    rates: tuple[Rate, ...] = field(default=(Rate("error_rate", event="error"),), init=False)


@dataclass(frozen=True, repr=False)
class PredictiveParity(RateParity):
    """A yes is right equally often in each group: parity of precision. See :class:`RateParity`.

    A group that is never called positive has no precision, and is never counted as fair.
    """

    rates: tuple[Rate, ...] = field(default=(_PRECISION,), init=False)


@dataclass(frozen=True, repr=False)
class MeanPredictionParity(Parity):
    """Hold the groups' mean predictions together in regression.

    With an exposure, a group's mean is its predicted rate: predicted events over total exposure.
    The real ratio is held, not one of mean scores.

    Parameters
    ----------
    min_ratio : float, optional
        The least that the smallest mean over the largest may be. The means must be positive,
        and the outcome not transformed, as by ``log``.
    max_gap : float, optional
        Or the most by which two means may differ, in the outcome's units.
    exclude : str or sequence of str
        Groups to leave out.

    Examples
    --------
    >>> MeanPredictionParity(min_ratio=0.9)
    MeanPredictionParity(min_ratio=0.9)
    """

    _compares: ClassVar[Outputs] = "predictions"

    @property
    def _metrics(self) -> dict[str, Rate | str]:
        return {"mean_prediction": "mean_prediction"}

    def _assumed_loss(self, y: Vector) -> Loss:
        raise ParameterError(
            "MeanPredictionParity must know what a score predicts. Pass loss='poisson' to on() "
            "for a log link, or loss='squared' if the score is the prediction."
        )


@dataclass(frozen=True, repr=False)
class MeanScoreParity(Notion):
    """The classical convex relaxation: (u'theta)^2 <= c for every pair of groups.

    u is the difference of the pair's mean design rows. The set depends on the scale of theta, and
    does not bound any real 0-1 rate.

    Parameters
    ----------
    c : float, optional
        The most that a squared difference of mean scores may be.
    among : {"negatives", "positives", "all"}, optional
        The rows averaged: by default the negatives in classification, and all in regression.
    exclude : str or sequence of str
        Groups to leave out.

    Examples
    --------
    >>> MeanScoreParity(0.01, among="all")
    MeanScoreParity(0.01, among='all')
    """

    c: float | None = None
    _: KW_ONLY
    among: str | None = None
    exclude: Sequence[str] = ()

    _compares: ClassVar[Outputs] = "scores"

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", group_names(self.exclude))
        if self.c is not None:
            object.__setattr__(self, "c", checks.positive("c", self.c, allow_zero=True))
        if self.among is not None:
            checks.choice("among", self.among, _AMONG)

    def __repr__(self) -> str:
        return self._shown() if self.c is None else self._shown(repr(self.c))

    @property
    def _metrics(self) -> dict[str, Rate | str]:
        return {"mean_score": "mean_score"}

    @property
    def _tolerances(self) -> tuple[Tolerance, ...]:
        return () if self.c is None else (Gap(math.sqrt(self.c)),)

    @property
    def _options(self) -> str:
        return "c"

    def _outcomes(self, classifies: bool) -> str:
        return self.among or ("negatives" if classifies else "all")

    def _with(self, tolerances: Sequence[Tolerance]) -> Self:
        [gap] = tolerances
        return self._changed(c=gap.value**2)

    def _assumed_loss(self, y: Vector) -> Loss:
        many = pd.Series(np.ravel(np.asarray(y, dtype=object))).nunique() > 2
        return Squared() if many and self.among in (None, "all") else Logistic()


@dataclass(frozen=True)
class Penalty:
    """The fair posterior of Oneto, Donini and Pontil: exp(-gamma * (risk + strength * gap)).

    Parameters
    ----------
    notion : RateParity
        Whose real 0-1 gap is charged; it takes no tolerance. The gaps of several rates are
        averaged, as in the paper's DEOd.
    strength : float
        The paper's lambda.
    measure : {"range", "mean_deviation"}
        The largest rate minus the smallest, or the rates' mean absolute deviation (DEOp).

    Examples
    --------
    >>> Penalty(EqualizedOdds(), 0.5)
    Penalty(notion=EqualizedOdds(), strength=0.5, measure='range')
    """

    notion: RateParity
    strength: float
    _: KW_ONLY
    measure: str = "range"

    _MEASURES: ClassVar[tuple[str, ...]] = ("range", "mean_deviation")

    def __post_init__(self) -> None:
        if not rates_of(self.notion):
            raise ParameterError(
                f"A penalty needs a notion of 0-1 rates, not {self.notion!r}. Pass one such as "
                "fb.FalsePositiveRateParity()."
            )
        for rate in filter(follows_decisions, self.notion.rates):
            raise ParameterError(
                f"A penalty needs a gap for every classifier, but one with no {rows_counted(rate)} "
                f"in a group has no {rate.name} there. Sample without the penalty, and project "
                "onto the notion afterwards."
            )
        if has_tolerance(self.notion):
            raise ParameterError(
                f"A penalty charges the whole gap, so it cannot keep the tolerance of "
                f"{self.notion!r}. Leave the tolerance out here, and project onto it afterwards."
            )
        strength = checks.positive("strength", self.strength, allow_zero=True)
        object.__setattr__(self, "strength", strength)
        checks.choice("measure", self.measure, self._MEASURES)


def has_tolerance(notion: Notion) -> bool:
    """Whether ``notion`` says how close is close enough."""
    return bool(notion._tolerances)


def rates_of(constraint: object) -> tuple[Rate, ...]:
    """The rates of decisions that a notion compares. Any other constraint has none."""
    metrics = constraint._metrics.values() if isinstance(constraint, Notion) else ()
    return tuple(metric for metric in metrics if isinstance(metric, Rate))

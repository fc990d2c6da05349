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
from fairbayes._fairness.rate import OUTCOMES, Rate
from fairbayes._fairness.tolerance import Ceiling, Floor, Gap, Ratio, Tolerance
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import Logistic, Squared
from fairbayes._losses.traits import resolve_loss
from fairbayes._tables.values import text_of
from fairbayes.errors import ParameterError

Outputs: TypeAlias = Literal["decisions", "predictions", "scores"]


def group_name(group: object) -> str:
    """A group's name. A tuple names an intersection."""
    return " & ".join(map(group_name, group)) if isinstance(group, tuple) else text_of(group)


def group_names(exclude: object) -> tuple[str, ...]:
    if exclude is None:
        return ()
    if isinstance(exclude, str) or not isinstance(exclude, Iterable):
        exclude = [exclude]
    return tuple(dict.fromkeys(group_name(one) for one in exclude))


def _column_names(by: object) -> str | tuple[str, ...] | None:
    """``by`` in one form, so that notions which mean the same are equal."""
    if by is None:
        return None
    names = by if isinstance(by, list | tuple) else [by]
    if not (names and all(isinstance(name, str) for name in names)):
        raise ParameterError(f"by is {by!r}. Pass a sensitive column's name, or a list of them.")
    distinct = tuple(dict.fromkeys(map(str, names)))
    return distinct[0] if len(distinct) == 1 else distinct


class Notion:
    """What every notion shares: which groups it compares, and binding to data."""

    exclude: Sequence[str]
    by: str | Sequence[str] | None = None

    # What a notion is, for the functions of `policy`: which of a model's outputs it compares,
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
        *others, last = (kind.option for kind in self._kinds)
        return f"{', '.join(others)} or {last}"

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
            Outcomes and groups. Several group columns mean their intersections; for a notion with
            ``by``, pass them by name, as a DataFrame or a dict.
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
        if self.by is not None:
            parts.append(f"by={self.by if isinstance(self.by, str) else list(self.by)!r}")
        if self.exclude:
            parts.append(f"exclude={list(self.exclude)!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


@dataclass(frozen=True, kw_only=True, repr=False)
class Parity(Notion):
    """A notion that bounds the range of a value over the groups, as a difference or a ratio."""

    max_gap: float | None = None
    min_ratio: float | None = None
    exclude: Sequence[str] = ()
    by: str | Sequence[str] | None = None

    _kinds: ClassVar[tuple[type[Tolerance], ...]] = (Gap, Ratio)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", group_names(self.exclude))
        object.__setattr__(self, "by", _column_names(self.by))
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
    min_rate, max_rate : float, optional
        A floor and a ceiling on each group's own rate, alone or beside a gap or a ratio. A floor
        stops a gap from closing by levelling down.
    exclude : str or sequence of str
        Groups to leave out, of those that ``by`` makes. An intersection is named like
        ``"Black & Female"``.
    by : str or sequence of str, optional
        The sensitive column whose groups are compared, or several for their intersections. By
        default, the intersections of them all.

    Examples
    --------
    >>> missed = Rate("false_negative_rate", among="positives", event="negative")
    >>> RateParity(missed, min_ratio=0.8).rates[0].name
    'false_negative_rate'
    """

    rates: tuple[Rate, ...]
    _: KW_ONLY
    min_rate: float | None = None
    max_rate: float | None = None

    _compares: ClassVar[Outputs] = "decisions"
    _kinds: ClassVar[tuple[type[Tolerance], ...]] = (Gap, Ratio, Floor, Ceiling)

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
        for name in ("min_rate", "max_rate"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checks.fraction(name, value))
        if (self.min_rate or 0.0) > (self.max_rate or 1.0):
            raise ParameterError(
                f"min_rate is {self.min_rate:g} and max_rate {self.max_rate:g}, so no rate keeps "
                "both. Pass a floor below the ceiling."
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

    One with few yeses can reach any precision by chance. Tests are conditional on the numbers of
    yeses, and so need more rows. For the randomised rule, precision is the expected right yeses
    over the expected yeses, and its Chernoff bounds run at 1/e of the level.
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
    by : str or sequence of str, optional
        As in :class:`RateParity`.

    Notes
    -----
    It holds for every draw, and ``min_ratio=1`` to nine digits. For a ratio of pay, fit pay itself,
    with ``loss="poisson"`` for a log link. For ``log(pay)``, ``max_gap=-np.log(0.95)`` holds the
    ratio of geometric means to 0.95. A column that was transformed beforehand cannot be recognised.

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
    by : str or sequence of str, optional
        As in :class:`RateParity`.

    Notes
    -----
    The set is exact for up to 64 groups. Mean scores leave out any exposure.

    Examples
    --------
    >>> MeanScoreParity(0.01, among="all")
    MeanScoreParity(0.01, among='all')
    """

    c: float | None = None
    _: KW_ONLY
    among: str | None = None
    exclude: Sequence[str] = ()
    by: str | Sequence[str] | None = None

    _compares: ClassVar[Outputs] = "scores"

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", group_names(self.exclude))
        object.__setattr__(self, "by", _column_names(self.by))
        if self.c is not None:
            object.__setattr__(self, "c", checks.positive("c", self.c, allow_zero=True))
        if self.among is not None:
            checks.choice("among", self.among, OUTCOMES)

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


def has_tolerance(notion: Notion) -> bool:
    """Whether ``notion`` says how close is close enough."""
    return bool(notion._tolerances)


def rates_of(constraint: object) -> tuple[Rate, ...]:
    """The rates of decisions that a notion compares. Any other constraint has none."""
    metrics = constraint._metrics.values() if isinstance(constraint, Notion) else ()
    return tuple(metric for metric in metrics if isinstance(metric, Rate))

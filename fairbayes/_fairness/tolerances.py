"""What a notion's tolerance is, whatever its kind."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar, cast

from fairbayes._fairness import tolerance as kinds
from fairbayes._fairness.notions import (
    MeanScoreParity,
    Notion,
    Outputs,
    Parity,
    Rate,
    RateParity,
)
from fairbayes.errors import ParameterError

Notions: TypeAlias = Notion | Sequence[Notion]
T = TypeVar("T")


class Tolerance(NamedTuple):
    """The most that a ``"range"`` over the groups may be, or the least for a ``"ratio"``."""

    measure: str
    value: float


def as_list(constraint: T | Sequence[T]) -> list[T]:
    """One constraint, or several, as a list."""
    return list(constraint) if isinstance(constraint, list | tuple) else [cast(T, constraint)]


def tolerance_of(notion: Notion, purpose: str) -> Tolerance:
    """The notion's tolerance, or an error that says what it was needed for."""
    if isinstance(notion, MeanScoreParity) and notion.c is not None:
        return Tolerance("range", math.sqrt(notion.c))
    if isinstance(notion, Parity) and notion.min_ratio is not None:
        return Tolerance("ratio", notion.min_ratio)
    if isinstance(notion, Parity) and notion.max_gap is not None:
        return Tolerance("range", notion.max_gap)
    option = "c" if isinstance(notion, MeanScoreParity) else "max_gap or min_ratio"
    raise ParameterError(f"{notion!r} has no tolerance to {purpose}. Give it {option}.")


def with_tolerance(notion: Notion, tolerance: Tolerance) -> Notion:
    """The notion with this tolerance in place of its own."""
    # A copy, not replace(), since a user's subclass may have a constructor of its own.
    changed, (measure, value) = copy.copy(notion), tolerance
    values: dict[str, float | None] = {"c": value**2}
    if isinstance(notion, Parity):
        values = {"max_gap": None, "min_ratio": None}
        values["min_ratio" if measure == "ratio" else "max_gap"] = value
    for name, one in values.items():
        object.__setattr__(changed, name, one)
    if isinstance(changed, RateParity):
        RateParity.__post_init__(changed)
    return changed


def metrics_of(notion: Notion) -> dict[str, Rate | str]:
    """The values that the notion compares, by name, as an audit takes them."""
    return notion._metrics


def compares(constraint: object) -> Outputs | None:
    """Which of a model's outputs a notion compares; None for anything else."""
    return constraint._compares if isinstance(constraint, Notion) else None


def tolerances_of(constraint: object) -> tuple[kinds.Tolerance, ...]:
    """What a notion allows; none for anything else."""
    return constraint._tolerances if isinstance(constraint, Notion) else ()


def is_ratio_of_means(notion: object) -> bool:
    """Whether ``notion`` bounds a ratio of mean predictions."""
    return compares(notion) == "predictions" and any(t.is_relative for t in tolerances_of(notion))


def refuse_ratios(constraint: object, reason: str | None) -> None:
    """Refuse a ratio of means in ``constraint``, if there is a reason why it would mislead."""
    for notion in as_list(constraint):
        if reason and is_ratio_of_means(notion):
            raise ParameterError(f"{notion!r} cannot be used here. {reason}")

"""What the other packages ask of a policy's notions, so that none of them asks for a class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar, cast

from fairbayes._fairness.notions import Notion, Outputs
from fairbayes._fairness.rate import Rate
from fairbayes._fairness.tolerance import Tolerance
from fairbayes.errors import ParameterError

Notions: TypeAlias = Notion | Sequence[Notion]
T = TypeVar("T")


def as_list(constraint: T | Sequence[T]) -> list[T]:
    """One constraint, or several, as a list."""
    return list(constraint) if isinstance(constraint, list | tuple) else [cast(T, constraint)]


def metrics_of(notion: Notion) -> dict[str, Rate | str]:
    """The values that the notion compares, by name, as an audit takes them."""
    return notion._metrics


def columns_of(notion: Notion) -> tuple[str, ...]:
    """The sensitive columns that the notion is ``by``; none if it compares all intersections."""
    return (notion.by,) if isinstance(notion.by, str) else tuple(notion.by or ())


def by_columns(by: Sequence[str]) -> str:
    """The words that say by which columns groups are compared; none for all of them."""
    return f" by {' & '.join(by)}" if by else ""


def left_after(notion: Notion, others: Sequence[Notion]) -> Notion | None:
    """What is left of a notion when others take its place, on the same metrics and columns.

    A gap or a ratio gives way to either, or to a notion without a tolerance. A floor gives way only
    to a floor, and a ceiling to a ceiling.
    """

    def roles(one: Notion) -> list[str]:
        return ["" if kind.is_pairwise else kind.option for kind in one._tolerances] or [""]

    subject = notion._metrics, set(columns_of(notion))
    alike = (one for one in others if (one._metrics, set(columns_of(one))) == subject)
    taken = {role for one in alike for role in roles(one)}
    left = [
        t for t, role in zip(notion._tolerances, roles(notion), strict=False) if role not in taken
    ]
    if len(left) == len(notion._tolerances):
        return notion
    return notion._with(left) if left else None


def compares(constraint: object) -> Outputs | None:
    """Which of a model's outputs a notion compares; None for anything else."""
    return constraint._compares if isinstance(constraint, Notion) else None


def tolerances_of(constraint: object) -> tuple[Tolerance, ...]:
    """What a notion allows; none for anything else."""
    return constraint._tolerances if isinstance(constraint, Notion) else ()


def required_tolerances(notion: Notion, purpose: str) -> tuple[Tolerance, ...]:
    """The notion's tolerances, or an error that says what one was needed for."""
    if not notion._tolerances:
        raise ParameterError(
            f"{notion!r} has no tolerance to {purpose}. Give it {notion._options}."
        )
    return notion._tolerances


def with_tolerances(notion: Notion, *tolerances: Tolerance) -> Notion:
    """The notion with these tolerances in place of its own."""
    return notion._with(tolerances)


def outcomes_of(notion: Notion, *, classifies: bool) -> str:
    """The rows over which a notion of means averages: "negatives", "positives" or "all"."""
    return notion._outcomes(classifies)


def is_ratio_of_means(notion: object) -> bool:
    """Whether ``notion`` bounds a ratio of mean predictions."""
    return compares(notion) == "predictions" and any(t.is_relative for t in tolerances_of(notion))


def refuse_ratios(constraint: object, reason: str | None) -> None:
    """Refuse a ratio of means in ``constraint``, if there is a reason why it would mislead."""
    for notion in as_list(constraint):
        if reason and is_ratio_of_means(notion):
            raise ParameterError(f"{notion!r} cannot be used here. {reason}")

"""One clause of a policy: a metric, the groups that it compares, and what it allows.

The search, verdicts, ``meet``, ``plan``, certificates and the frontier all read these.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairbayes._base.rows import Strata
from fairbayes._fairness.cells import in_stratum, kept_groups, refuse_empty
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import by_columns, columns_of, metrics_of, required_tolerances
from fairbayes._fairness.pooling import Pooling, pooling_by
from fairbayes._fairness.rate import Rate, follows_decisions
from fairbayes._fairness.rates import SHARES, Share, builtin_name
from fairbayes._fairness.tolerance import Tolerance
from fairbayes.errors import FairbayesError, ParameterError


@dataclass(frozen=True)
class Claim:
    """That ``metric``, which ``notion`` calls ``label``, keeps a tolerance over some groups.

    Totals are kept by *position*: a group, or with strata a group within one stratum. Under
    ``by=``, its ``positions`` are among those that ``pooling`` makes of the totals' own.
    """

    notion: Notion
    label: str
    metric: Rate | str
    tolerance: Tolerance
    groups: tuple[str, ...]
    positions: tuple[int, ...]
    stratum: str | None
    pooling: Pooling | None = None

    @property
    def by(self) -> tuple[str, ...]:
        return columns_of(self.notion)

    @cached_property
    def statistic(self) -> str:
        """What totals call the metric."""
        return builtin_name(self.metric) if isinstance(self.metric, Rate) else self.metric

    @property
    def share(self) -> Share | None:
        """The entries of the confusion table that make a rate; None for a mean."""
        return SHARES.get(self.statistic)

    @property
    def among(self) -> str:
        """The rows counted, as in ``Rate``."""
        return self.metric.among if isinstance(self.metric, Rate) else "all"

    @property
    def follows_decisions(self) -> bool:
        return follows_decisions(self.metric)

    @property
    def may_be_undefined(self) -> bool:
        """Whether a group that has no rows to count may have none in the population either."""
        return self.follows_decisions or self.stratum is not None

    @property
    def subject(self) -> str:
        return f"{self.label}{by_columns(self.by)}{in_stratum(self.stratum)}"

    def by_group(self, totals: np.ndarray) -> np.ndarray:
        """Its groups' totals, from an array whose first axis is positions."""
        return (self.pooling.sums(totals) if self.pooling else totals)[list(self.positions)]

    def members(self, n_positions: int) -> np.ndarray:
        """Which positions make up each of its groups, of shape (groups, positions)."""
        return np.equal.outer(
            self.positions, self.pooling.codes if self.pooling else np.arange(n_positions)
        )

    def refuse_empty(self, counted: np.ndarray, among: str) -> None:
        """Raise unless each of its groups has some rows ``among`` those to count."""
        refuse_empty(self.notion, self.groups, counted, among, self.stratum)


def claims_of(
    notions: Sequence[Notion],
    names: Sequence[str],
    strata: Strata | None = None,
    *,
    columns: tuple[str, ...] = (),
    error: type[FairbayesError] = ParameterError,
) -> list[Claim]:
    """One for each notion, metric, tolerance and stratum, on rows whose positions are ``names``.

    Their groups are the intersections of ``columns``. ``error`` is raised if a notion lacks the
    groups that it compares.
    """
    claims = []
    for notion in notions:
        tolerances = required_tolerances(notion, "project onto")
        pooling = pooling_by(columns_of(notion), columns, names, strata)
        own, within = (pooling.names, pooling.strata) if pooling else (names, strata)
        plain = own if within is None else within.groups
        kept = kept_groups(plain, notion.exclude, error)
        groups = tuple(plain[group] for group in kept)
        blocks: list[tuple[list[int], str | None]] = [(kept.tolist(), None)]
        if within is not None:
            blocks = list(zip(within.positions[:, kept].tolist(), within.names, strict=True))
        claims += [
            Claim(notion, label, metric, tolerance, groups, tuple(positions), stratum, pooling)
            for label, metric in metrics_of(notion).items()
            for tolerance in tolerances
            for positions, stratum in blocks
        ]
    return claims

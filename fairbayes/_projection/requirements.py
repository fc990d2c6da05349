"""What a notion asks of the groups' values on some rows, and whether the notion suits the rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from fairbayes._fairness.cells import Compared, compared, in_stratum, refuse_empty
from fairbayes._fairness.notions import (
    Notion,
    Parity,
    RateParity,
    rows_counted,
)
from fairbayes._fairness.rates import GroupRates, rates_on
from fairbayes._losses.traits import Traits
from fairbayes._projection.leaning import Subject, lean
from fairbayes._projection.totals import Cells, Totals
from fairbayes.errors import ConstraintError

SMALL_CELL = 30
_MOST_NAMED = 20
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Requirement:
    """One value of each group, held so that ``ratio * largest - smallest <= gap``.

    The values are ``(constant + totals @ coefficients.T) / sizes``, for the totals of ``cells``.
    If the decisions say which rows are counted, the divisor is ``base + totals @ counting.T``, a
    value is NaN where that is 0, and ``sizes`` are about what a good classifier would count.
    ``factor`` is what :meth:`mapped` multiplied the values by.
    """

    notion: Parity
    metric: str
    groups: tuple[str, ...]
    cells: Cells
    coefficients: np.ndarray
    constant: np.ndarray
    sizes: np.ndarray
    stratum: str | None = None
    counting: np.ndarray | None = None
    base: np.ndarray | float = 0.0
    factor: np.ndarray | float = 1.0
    binds_draws: bool = True  # or only the vote and the Gibbs classifier

    @property
    def subject(self) -> str:
        return f"{self.metric}{in_stratum(self.stratum)}"

    @property
    def key(self) -> Subject:
        return self.notion, self.metric, self.stratum

    @property
    def ratio(self) -> float:
        return self.notion.min_ratio or 1.0

    @property
    def gap(self) -> float:
        return self.notion.max_gap or 0.0

    def counted(self, totals: np.ndarray) -> np.ndarray:
        """The rows that each group's value is an average of; NaN for none."""
        if self.counting is None:
            return self.sizes
        counted = self.base + totals @ self.counting.T
        return np.where(counted > _ROUNDING * self.sizes, counted, np.nan)

    def values(self, totals: np.ndarray) -> np.ndarray:
        return (self.constant + totals @ self.coefficients.T) / self.counted(totals)

    def mapped(self, notion: Notion, factor: np.ndarray, shift: np.ndarray) -> Requirement:
        """``notion``, of ``factor * value + shift``."""
        coefficients, base = factor[:, None] * self.coefficients, self.sizes
        if self.counting is not None:
            coefficients, base = coefficients + shift[:, None] * self.counting, np.array(self.base)
        return replace(
            self,
            notion=cast(Parity, notion),
            coefficients=coefficients,
            constant=factor * self.constant + shift * base,
            factor=factor * self.factor,
        )

    def leaned(
        self, totals: np.ndarray, edge: float, optimism: np.ndarray | float = 0.0
    ) -> Requirement:
        """Stricter, as in :func:`lean`, on the side where the groups stand at ``totals``."""
        return self.mapped(*lean(self.notion, self.values(totals), edge, optimism))

    def linearised(self, totals: np.ndarray, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values at smoothed ``totals``, and their slopes. Both are always finite rates."""
        if self.counting is None:
            return self.values(totals), self.coefficients @ jacobian / self.sizes[:, None]
        counted = np.fmax(self.counted(totals), _ROUNDING * self.sizes)
        values = (self.constant + self.coefficients @ totals) / counted
        quotient = self.coefficients - values[:, None] * self.counting
        return values, quotient @ jacobian / counted[:, None]

    @property
    def steps(self) -> np.ndarray:
        """About how far one row of each cell moves each group's value."""
        own = self.coefficients if self.counting is None else self.coefficients - self.counting / 2
        return own / self.sizes[:, None]

    def measure(self, values: np.ndarray) -> np.ndarray:
        """The gap or, under ``min_ratio``, the ratio of values whose last axis is groups."""
        low, high = values.min(axis=-1), values.max(axis=-1)
        if self.notion.min_ratio is None:
            return high - low
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(low == high, 1.0, np.where(high <= 0, 0.0, low / high))

    def shortfall(self, values: np.ndarray) -> np.ndarray:
        """By how much the measure misses the tolerance; at most 0 where it meets it."""
        measure = self.measure(values)
        missed = measure - self.gap if self.notion.min_ratio is None else self.ratio - measure
        if not self.cells.classifies:
            # Sums of predictions are never exactly equal, so ask for no more than rounding allows.
            by_gap = self.notion.min_ratio is None
            room = self.gap if by_gap else 1 - self.ratio
            rounding = _ROUNDING * (np.abs(values).max(axis=-1) if by_gap else 1)
            missed = missed - np.maximum(rounding - room, 0)
        return np.where(np.isfinite(missed), missed, np.inf)

    def excess(self, values: np.ndarray, spare: float) -> np.ndarray:
        """How far the groups are from the farthest others, beyond the tolerance, added up.

        A share ``spare`` of what the tolerance allows is not to be used.
        """
        low, high = values.min(axis=-1, keepdims=True), values.max(axis=-1, keepdims=True)
        ratio, gap = self.ratio + spare * (1 - self.ratio), (1 - spare) * self.gap
        sides = np.stack([ratio * values - low, ratio * high - values]) - gap
        excess = np.maximum(sides, 0).sum(axis=(0, -1))
        # A group without a rate is further from the others than any with one.
        return excess if self.counting is None else np.nan_to_num(excess, nan=2 * len(self.groups))

    def room(self, values: np.ndarray) -> float:
        """The most that every group can keep clear of the tolerance, at the level of ``values``."""
        return (self.gap + (1 - self.ratio) * abs(float(np.median(values)))) / (1 + self.ratio)


def compared_groups(notion: Notion, cells: Cells, sizes: np.ndarray, among: str) -> list[Compared]:
    """The groups that a notion of means compares. Each must have rows to average."""
    parts = compared(cells.names, cells.strata, notion.exclude, ConstraintError)
    for part in parts:
        refuse_empty(notion, part, sizes[part.positions], among)
    return parts


def need_task(notion: Notion, cells: Cells, classifies: bool) -> None:
    """Raise unless the loss is of the kind that the notion needs."""
    if cells.classifies != classifies:
        instead = "MeanPredictionParity" if classifies else "DemographicParity"
        raise ConstraintError(
            f"{notion!r} does not suit {cells.loss!r}, a {cells.loss.task} loss. Use {instead}, "
            "or MeanScoreParity over all rows."
        )


def requirements(notion: Parity, cells: Cells) -> list[Requirement]:
    """In each stratum, a requirement for each rate of the notion or for the mean prediction."""
    need_task(notion, cells, isinstance(notion, RateParity))
    if not isinstance(notion, RateParity):
        sizes = cells.sizes
        if cells.rows.offset is not None and Traits(cells.loss).has_log_link:
            rows = cells.summed
            assert rows.groups is not None and rows.offset is not None
            sizes = np.bincount(rows.groups.codes, rows.weights * np.exp(rows.offset), cells.count)
        picks, metric = np.eye(cells.count), "mean_prediction"
        return [
            Requirement(notion, metric, names, cells, picks[kept], 0.0 * kept, sizes[kept], stratum)
            for kept, names, stratum in compared_groups(notion, cells, sizes, "all")
        ]
    rates = rates_on(notion, cells.names, cells.sizes.reshape(-1, 2), cells.strata)
    return [_of_rate(notion, one, cells) for one in rates]


def _of_rate(notion: RateParity, one: GroupRates, cells: Cells) -> Requirement:
    members = one.groups[:, None] == np.arange(len(cells.names))
    hits = np.kron(members, one.share.slopes)
    need = Requirement(
        notion, one.rate.name, one.names, cells, hits, one.constant, one.counted, one.stratum
    )
    if one.share.is_linear:
        return need
    counting = np.kron(members, one.share.counting)
    # A perfect classifier calls the positives. One row keeps a group without any from vanishing.
    perfect = np.maximum(one.counted + counting @ (cells.sizes * cells.labels), 1)
    return replace(need, sizes=perfect, counting=counting, base=one.counted)


def small_cells(needs: list[Requirement], totals: Mapping[Cells, Totals] | None = None) -> str:
    """A sentence that names the cells too small for a rate to mean much; empty if none is.

    Cells that the decisions make are those of the vote in ``totals``.
    """
    found: dict[str, str] = {}
    for need in needs:
        if isinstance(need.notion, RateParity) and (totals or need.counting is None):
            rate = next(rate for rate in need.notion.rates if rate.name == need.metric)
            sizes = need.counted(totals[need.cells].vote) if totals else need.sizes
            for name, size in zip(need.groups, sizes, strict=True):
                if size < SMALL_CELL:
                    cell = f"{name!r}{in_stratum(need.stratum)}"
                    found[f"{cell} ({rows_counted(rate)}: {size:g})"] = name
    if not found:
        return ""
    excluded = dict.fromkeys([*(n for need in needs for n in need.notion.exclude), *found.values()])
    named = list(found)[:_MOST_NAMED]
    if len(found) > _MOST_NAMED:
        named.append(f"and {len(found) - _MOST_NAMED:,} more")
    remedy = f"Merge groups, or pass exclude={list(excluded)!r}."
    if any(need.stratum is not None for need in needs):
        remedy = "Merge strata or groups."
    return (
        f"These cells have fewer than {SMALL_CELL} rows, too few to constrain a rate: "
        f"{', '.join(named)}. A single row moves the rate a long way, so holding it fits noise. "
        f"{remedy}"
    )

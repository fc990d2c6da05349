"""What a notion asks of the groups' values on some rows, and whether the notion suits the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from fairbayes._fairness.cells import kept_groups, refuse_empty
from fairbayes._fairness.notions import (
    Notion,
    Parity,
    RateParity,
)
from fairbayes._fairness.rates import rates_on
from fairbayes._losses.traits import Traits
from fairbayes._projection.leaning import lean
from fairbayes._projection.totals import Cells
from fairbayes.errors import ConstraintError

SMALL_CELL = 30
_ROUNDING = 1e-9
_ROWS = {"all": "rows", "negatives": "negatives", "positives": "positives"}


@dataclass(frozen=True, eq=False)
class Requirement:
    """One value of each group, held so that ``ratio * largest - smallest <= gap``.

    The values are ``(constant + totals @ coefficients.T) / sizes``, for the totals of ``cells``.
    """

    notion: Parity
    metric: str
    groups: tuple[str, ...]
    cells: Cells
    coefficients: np.ndarray
    constant: np.ndarray
    sizes: np.ndarray

    @property
    def ratio(self) -> float:
        return self.notion.min_ratio or 1.0

    @property
    def gap(self) -> float:
        return self.notion.max_gap or 0.0

    def values(self, totals: np.ndarray) -> np.ndarray:
        return (self.constant + totals @ self.coefficients.T) / self.sizes

    def leaned(self, totals: np.ndarray, edge: float) -> Requirement:
        """Stricter, as in :func:`lean`, on the side where the groups stand at ``totals``."""
        notion, factor, shift = lean(self.notion, self.values(totals), edge)
        return replace(
            self,
            notion=cast(Parity, notion),
            coefficients=factor[:, None] * self.coefficients,
            constant=factor * self.constant + shift * self.sizes,
        )

    def slopes(self, jacobian: np.ndarray) -> np.ndarray:
        return self.coefficients @ jacobian / self.sizes[:, None]

    def measure(self, values: np.ndarray) -> np.ndarray:
        """The gap or, under ``min_ratio``, the ratio of values whose last axis is groups."""
        low, high = values.min(axis=-1), values.max(axis=-1)
        if self.notion.min_ratio is None:
            return high - low
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(low == high, 1.0, np.where(high > 0, low / high, 0.0))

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
        return np.maximum(sides, 0).sum(axis=(0, -1))

    def room(self, values: np.ndarray) -> float:
        """The most that every group can keep clear of the tolerance, at the level of ``values``."""
        return (self.gap + (1 - self.ratio) * abs(float(np.median(values)))) / (1 + self.ratio)


def compared_groups(notion: Notion, cells: Cells, sizes: np.ndarray, among: str) -> np.ndarray:
    """The groups that a notion of means compares. Each must have rows to average."""
    kept = kept_groups(cells.names, notion.exclude, ConstraintError)
    refuse_empty(notion, [cells.names[g] for g in kept], sizes[kept], among)
    return kept


def need_task(notion: Notion, cells: Cells, classifies: bool) -> None:
    """Raise unless the loss is of the kind that the notion needs."""
    if cells.classifies != classifies:
        instead = "MeanPredictionParity" if classifies else "DemographicParity"
        raise ConstraintError(
            f"{notion!r} does not suit {cells.loss!r}, a {cells.loss.task} loss. Use {instead}, "
            "or MeanScoreParity over all rows."
        )


def requirements(notion: Parity, cells: Cells) -> list[Requirement]:
    """One requirement for each rate of the notion, or one for the mean prediction."""
    need_task(notion, cells, isinstance(notion, RateParity))
    if not isinstance(notion, RateParity):
        rows = cells.rows
        exposure = rows.weights
        if rows.offset is not None and Traits(cells.loss).has_log_link:
            exposure = exposure * np.exp(rows.offset)
        sizes = np.bincount(cells.codes, exposure, cells.count)
        kept = compared_groups(notion, cells, sizes, "all")
        names, picks = tuple(cells.names[g] for g in kept), np.eye(cells.count)[kept]
        zeros = np.zeros(len(kept))
        return [Requirement(notion, "mean_prediction", names, cells, picks, zeros, sizes[kept])]
    members = np.eye(len(cells.names))
    return [
        Requirement(
            notion,
            one.rate.name,
            one.names,
            cells,
            np.kron(members[one.groups], one.share.slopes),
            one.constant,
            one.counted,
        )
        for one in rates_on(notion, cells.names, cells.sizes.reshape(-1, 2))
    ]


def small_cells(needs: list[Requirement]) -> str:
    """A sentence that names the cells too small for a rate to mean much; empty if none is."""
    found: dict[str, str] = {}
    for need in needs:
        if isinstance(need.notion, RateParity):
            among = next(rate.among for rate in need.notion.rates if rate.name == need.metric)
            for name, size in zip(need.groups, need.sizes, strict=True):
                if size < SMALL_CELL:
                    found[f"{name!r} ({_ROWS[among]}: {size:g})"] = name
    if not found:
        return ""
    excluded = dict.fromkeys([*(n for need in needs for n in need.notion.exclude), *found.values()])
    return (
        f"These cells have fewer than {SMALL_CELL} rows, too few to constrain a rate: "
        f"{', '.join(found)}. A single row moves the rate a long way, so holding it fits noise. "
        f"Merge groups, or pass exclude={list(excluded)!r}."
    )

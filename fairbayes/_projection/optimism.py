"""How much more even a projection's groups look on its own rows than they are.

The search closes a gap partly by fitting the rows' noise. With 39 coefficients and 1,300 rows in a
cell, that hid half of a tolerance of 0.04. Efron's (1983) estimate of such optimism is to fit on
reweighted rows, and see how much the values change under the rows' own weights. Here the two
reweightings are the halves of the rows, each counted twice, so that their noise nearly cancels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._fairness.notions import Notion
from fairbayes._projection.draws import Constraint, Projector, map_projections
from fairbayes._projection.leaning import EVEN, Subject, in_tolerances
from fairbayes._projection.promise import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search.tuning import PILOT_DRAWS
from fairbayes.errors import ConstraintError, ProjectionError

# Efron's estimate supposes that optimism falls as 1/n. For a fitted cut it falls as n^(-2/3)
# (Kim and Pollard, 1990), so half the rows have less than twice as much, by this factor.
_CUBE_ROOT = 2 ** (1 / 3)


class Optimism:
    """For each rate that is compared, what the groups' values will gain on new rows.

    It is measured for a projection that aims at even groups, and a shorter move has its share.
    ``notions`` are those of the ``constraints`` that are to be leaned.
    """

    def __init__(
        self,
        projector: Projector,
        constraints: Sequence[Constraint],
        notions: Sequence[Notion],
        rule: str,
        *,
        in_threads: bool,
    ) -> None:
        self.needs = needs = projector.sort(notions).needs
        self.gains = [np.zeros(len(need.groups)) for need in needs]
        self.pulls = list(self.gains)
        if not needs or projector.rows is None:
            return
        cells = needs[0].cells
        self.start = projector.unprojected(needs).totals[cells].vote
        at, scale_free = -1 if rule == "vote" else -2, projector.scale_free
        theta = projector.theta[:: max(1, len(projector.theta) // PILOT_DRAWS)]

        def refit(rows: Rows) -> list[np.ndarray] | None:
            half = Projector(
                theta, rows=rows, loss=cells.loss, norm=projector.norm, scale_free=scale_free
            )
            try:
                moved = half.project(constraints, dict.fromkeys(notions, EVEN)).theta
            except (ConstraintError, ProjectionError):
                return None
            own, whole = Reached.of(half.sort(notions).needs, moved), Reached.of(needs, moved)
            pairs = zip(own.needs, needs, strict=True)
            return [np.array([own.values(a)[at], whole.values(b)[at]]) for a, b in pairs]

        halves = _halves(projector.rows, cells.codes)
        first, second = map_projections(projector, refit, halves, in_threads=in_threads)
        if first is not None and second is not None:
            for j, need in enumerate(needs):
                seen, new = (first[j] + second[j]) / 2
                self.gains[j] = np.nan_to_num(_CUBE_ROOT * (new - seen))
                self.pulls[j] = in_tolerances(need.notion, seen, seen + self.gains[j])

    def gains_at(self, edge: float) -> dict[Subject, np.ndarray]:
        """In the rates' own units."""
        return self._shares(edge, self.gains)

    def pulls_at(self, edge: float) -> dict[Subject, np.ndarray]:
        """In tolerances."""
        return self._shares(edge, self.pulls)

    def _shares(self, edge: float, whole: list[np.ndarray]) -> dict[Subject, np.ndarray]:
        ways = [max((self._way(one, at) for one in self.needs), default=0) for at in (edge, EVEN)]
        share = 0.0 if ways[0] <= 0 else ways[0] / max(ways)
        return {need.key: share * one for need, one in zip(self.needs, whole, strict=True)}

    def _way(self, need: Requirement, edge: float) -> float:
        """How far the unprojected groups are from an edge, in tolerances."""
        aim = need.leaned(self.start, edge)
        return float(aim.shortfall(aim.values(self.start))) / (need.gap or 1 - need.ratio)


def _halves(rows: Rows, codes: np.ndarray) -> list[Rows]:
    """Two sets of rows, each with half of every cell and twice its weights.

    A row of weight w stands for w rows, which go their own ways.
    """
    rng = np.random.default_rng(0)
    whole = np.floor(rows.weights)
    pairs = rng.binomial(np.where(whole > 1, whole, 0).astype(np.int64), 0.5)
    single = np.where(whole > 1, rows.weights - whole, rows.weights)
    turns = np.empty(len(rows))
    turns[np.lexsort([rng.random(len(rows)), codes])] = np.arange(len(rows)) % 2
    first = pairs + turns * single
    parts = (first, rows.weights - first)
    return [replace(rows, weights=2 * part).take(np.flatnonzero(part > 0)) for part in parts]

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
from fairbayes._base.units import cluster_codes, copy_weights
from fairbayes._fairness.cells import group_ranks
from fairbayes._fairness.claims import Claim
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.margins import Margin, Tightening, shares_of
from fairbayes._projection.projector import Constraint, Projector
from fairbayes._projection.search.placement import PLACEMENT
from fairbayes.errors import ConstraintError, ProjectionError

# Efron's estimate supposes that optimism falls as 1/n. For a fitted cut it falls as n^(-2/3)
# (Kim and Pollard, 1990), so half the rows have less than twice as much, by this factor.
_CUBE_ROOT = 2 ** (1 / 3)


def pilot_of(projector: Projector, rows: Rows) -> Projector:
    """For enough of the same draws to place the groups' values, on ``rows`` alone."""
    return Projector(
        projector.theta[:: max(1, len(projector.theta) // PLACEMENT.pilot_draws)],
        rows=rows,
        criterion=projector.criterion,
        norm=projector.norm,
        scale_free=projector.scale_free,
        columns=projector.columns,
    )


class Optimism:
    """For each claim on a rate, what the groups' values will gain on new rows.

    It is measured for a projection with the given ``margins``, and a shorter move has its share.
    """

    def __init__(
        self,
        projector: Projector,
        constraints: Sequence[Constraint],
        margins: Sequence[Margin],
        rule: str,
        *,
        in_threads: bool,
    ) -> None:
        self.margins, notions = margins, list(dict.fromkeys(one.notion for one in margins))
        self.requirements = requirements = projector.demands(notions).requirements
        self.gains = [np.zeros(len(requirement.sizes)) for requirement in requirements]
        self.pulls = list(self.gains)
        if not requirements or projector.rows is None:
            return
        cells = requirements[0].cells
        self.start = projector.unprojected(requirements).totals[cells].vote
        at = -1 if rule == "vote" else -2

        def refit(rows: Rows) -> list[np.ndarray] | None:
            half = pilot_of(projector, rows)
            try:
                moved = half.project(constraints, Tightening(margins)).theta
            except (ConstraintError, ProjectionError):
                return None
            own, whole = (
                Reached.of(half.demands(notions).requirements, moved),
                Reached.of(requirements, moved),
            )
            pairs = zip(own.requirements, requirements, strict=True)
            return [np.array([own.values(a)[at], whole.values(b)[at]]) for a, b in pairs]

        groups, labels = np.divmod(cells.codes, 1 + cells.classifies)
        halves = _halves(projector.rows, 2 * group_ranks(projector.rows)[groups] + labels)
        first, second = projector.map(refit, halves, in_threads=in_threads)
        if first is not None and second is not None:
            for j, requirement in enumerate(requirements):
                seen, new = (first[j] + second[j]) / 2
                gain = np.nan_to_num(_CUBE_ROOT * (new - seen))
                # A search never makes a claim look worse than it is, so such an estimate is noise.
                ends = np.array([seen, requirement.values(self.start)])
                if (requirement.shortfall(ends + gain) < requirement.shortfall(ends)).all():
                    continue
                self.gains[j] = gain
                with np.errstate(divide="ignore", invalid="ignore"):
                    pulls = requirement.tolerance.amounts(seen, seen + gain)
                self.pulls[j] = np.where(np.isfinite(pulls), pulls, 0.0)

    def gains_at(self, margins: Sequence[Margin]) -> dict[Claim, np.ndarray]:
        """In the rates' own units."""
        return self._parts(margins, self.gains)

    def pulls_at(self, margins: Sequence[Margin]) -> dict[Claim, np.ndarray]:
        """In tolerances."""
        return self._parts(margins, self.pulls)

    def _parts(self, margins: Sequence[Margin], whole: list[np.ndarray]) -> dict[Claim, np.ndarray]:
        way = self._way(margins)
        part = way and way / max(way, self._way(self.margins))
        pairs = zip(self.requirements, whole, strict=True)
        return {requirement.claim: part * one for requirement, one in pairs if requirement.claim}

    def _way(self, margins: Sequence[Margin]) -> float:
        """How many tolerances the unprojected groups are from keeping every margin."""
        requirements, way = {one.claim: one for one in self.requirements if one.claim}, 0.0
        for claim, share in shares_of(requirements, margins).items():
            target = requirements[claim].tightened(self.start, share)
            missed = float(target.shortfall(target.values(self.start)))
            way = max(way, missed / claim.tolerance.allowed)
        return way


def _halves(rows: Rows, codes: np.ndarray) -> list[Rows]:
    """Two sets of rows, each with half of every cell and twice its weights.

    A row of weight w stands for w rows, which go their own ways. A cluster goes whole.
    """
    rng, copies = np.random.default_rng(0), rows.copies
    whole = np.floor(copies)
    pairs = rng.binomial(np.where(whole > 1, whole, 0).astype(np.int64), 0.5)
    single = np.where(whole > 1, copies - whole, copies)
    turns = np.empty(len(rows))
    turns[np.lexsort([rng.random(len(rows)), codes])] = np.arange(len(rows)) % 2
    first = (pairs + turns * single) * copy_weights(rows)
    if (clusters := cluster_codes(rows)) is not None:
        first = rows.weights * turns[np.unique(clusters, return_index=True)[1]][clusters]
    parts = (first, np.where(np.isclose(first, rows.weights, 1e-12, 0), 0, rows.weights - first))
    return [replace(rows, weights=2 * part).take(np.flatnonzero(part > 0)) for part in parts]

"""Where a projected posterior would have landed on other rows: a Bayesian bootstrap of its anchor.

A replicate gives the rows random weights, moves the draws by the rows' influence, and solves for
the anchor under those weights. It counts no draws, so it costs far less than a projection.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm, at_one_radius, resolve_norm
from fairbayes._convex.region import Region, intersection
from fairbayes._fairness.cells import cell_codes
from fairbayes._fairness.cutoff import cutoff_of, shifted
from fairbayes._fairness.notions import Notion, Parity
from fairbayes._fairness.tolerances import Tolerance, tolerance_of, with_tolerance
from fairbayes._losses.base import Loss
from fairbayes._projection.influence import influence
from fairbayes._projection.means import MeanScores, is_linear, mean_scores
from fairbayes._projection.promise import Reached
from fairbayes._projection.quota import with_quota
from fairbayes._projection.requirements import Requirement, requirements
from fairbayes._projection.search.anchor import Anchors
from fairbayes._projection.totals import Cells
from fairbayes._sampling import Target

# A taller table is thinned to about this many rows, or to this many for each coefficient.
_MOST_ROWS = 6000
_ROWS_PER_COEFFICIENT = 100
# The reach of "near the cut", as a share of the scores' spread.
_NEAR_CUT = 0.25
# A replicate keeps this share of the tolerance, since the optimiser needs some room.
_LEAST_ROOM = 0.05
_EDGES = np.arange(-12, 21) / 20


@dataclass(frozen=True, eq=False)
class Resampler:
    """A posterior's draws, with rows whose random weights move them as other rows would."""

    rows: Rows
    draws: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(
        cls,
        target: Target,
        loss: Loss,
        theta: np.ndarray,
        landed: np.ndarray,
        rng: np.random.Generator,
    ) -> Resampler:
        """``loss`` judges the predictions, and ``landed`` is the mean of the projected draws."""
        draws = at_one_radius(theta) if target.loss.scale_free else theta
        centre = draws.mean(axis=0)
        rows = _thinned(target.rows, loss, np.array([centre, landed]), rng)
        return cls(rows, draws, influence(target, theta, draws - centre, rows))

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Random weights, and how far they move the draws."""
        # A row of weight w stands for w rows, whose exponential weights add up to a Gamma(w).
        given = self.rows.weights
        weights = np.maximum(rng.gamma(given), 1e-12 * given)
        weights *= given.sum() / weights.sum()
        return weights, (weights - given) @ self.slopes


def _thinned(rows: Rows, loss: Loss, points: np.ndarray, rng: np.random.Generator) -> Rows:
    """A sample that favours the rows that matter, each weighted for those that it stands for.

    Gamma weights on it vary every total as much as they would on all the rows.
    """
    most = max(_MOST_ROWS, _ROWS_PER_COEFFICIENT * rows.X.shape[1])
    if len(rows) <= most:
        return rows
    assert rows.groups is not None
    classifies = loss.task == "classification"
    codes = cell_codes(rows.groups, rows.y if classifies else None)
    scores, X = shifted(rows, loss).scores(points), rows.X
    unit = X / np.maximum(np.abs(X).max(axis=0), 1e-300)
    leverage = np.einsum("ij,ij->i", unit @ np.linalg.pinv(unit.T @ unit, hermitian=True), unit)
    claims = [1 / np.bincount(codes)[codes], leverage, rows.weights]
    if classifies:
        reach = _NEAR_CUT * scores.std(axis=1, keepdims=True) + 1e-300
        claims += list(rows.weights / (1 + np.minimum(np.abs(scores) / reach, 1e3) ** 4))
    else:
        claims.append(rows.weights * np.abs(loss.derivative(scores[0], rows.y)) + 1e-300)
    chance = np.minimum(most * np.mean([claim / claim.sum() for claim in claims], axis=0), 1)
    kept = np.flatnonzero(rng.random(len(rows)) < chance)
    return replace(rows.take(kept), weights=rows.weights[kept] / chance[kept])


def _sorted(notions: Sequence[Notion], cells: Cells) -> tuple[list[MeanScores], list[Requirement]]:
    linear = [one for one in notions if is_linear(one, cells.loss)]
    others = [cast(Parity, one) for one in notions if one not in linear]
    needs = [need for one in others for need in requirements(one, cells)]
    return [means for one in linear for means in mean_scores(one, cells)], with_quota(needs)


class Replicator:
    """Finds the anchor under other weights, aiming where the fit's own projection did.

    Parameters
    ----------
    source : Resampler
        Of the rows and draws that the set was built from.
    rows, loss, theta, projected
        All those rows, what judges the predictions, and the draws before and after projection.
    notions, leaned
        The fit's notions, and those of them that ``Fit.meet`` made stricter.
    fixed : Region
        The user's own sets.
    """

    def __init__(
        self,
        source: Resampler,
        rows: Rows,
        loss: Loss,
        theta: np.ndarray,
        projected: np.ndarray,
        notions: Sequence[Notion],
        leaned: Collection[Notion],
        fixed: Region,
        norm: str,
    ) -> None:
        self.source, self.loss, self.notions, self.fixed = source, loss, notions, fixed
        self.norm: Norm = resolve_norm(norm, theta, self.loss.scale_free)
        cells, thin = Cells(rows, self.loss), Cells(source.rows, self.loss)
        means, needs = _sorted(notions, cells)
        thin_means, thin_needs = _sorted(notions, thin)
        self.origins = [(one.design, one.offset) for one in thin_means]
        self.means = [
            _leaned_means(one, theta, projected) if one.notion in leaned else one for one in means
        ]
        self.aims: list[_Aim] = []
        if needs:
            landed = (at_one_radius(projected) if self.loss.scale_free else projected).mean(axis=0)
            reached = Reached.of(needs, projected)
            lines = Anchors(thin_needs, (), source.draws, self.norm, fixed).linearise(landed)
            strict = _leaned_needs(reached, theta, leaned)
            self.aims = [
                _Aim.of(need, aim, line.values, reached)
                for need, aim, line in zip(needs, strict, lines, strict=True)
            ]
        self.factors = [_factor(a, b) for a, b in zip(means, self.means, strict=True)]

    def anchor(self, weights: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """The anchor when the source's rows have these weights and its draws have moved."""
        cells = Cells(replace(self.source.rows, weights=weights), self._judge(weights, shift))
        draws, (means, needs) = self.source.draws + shift, _sorted(self.notions, cells)
        sets = [self.fixed]
        for new, aim, origin, factor in zip(
            means, self.means, self.origins, self.factors, strict=True
        ):
            design = aim.design + factor[:, None] * (new.design - origin[0])
            offset = aim.offset + factor * (new.offset - origin[1])
            sets.append(replace(new, notion=aim.notion, design=design, offset=offset).region(draws))
        region = intersection(sets, draws.shape[1])
        if not needs:
            return nearest(draws.mean(axis=0)[None], region, self.norm, typical=draws)[0]
        aimed = [aim.applied(need) for aim, need in zip(self.aims, needs, strict=True)]
        return Anchors(aimed, (), draws, self.norm, region).first

    def _judge(self, weights: np.ndarray, shift: np.ndarray) -> Loss:
        """The loss in a replicate. A quota's cut-off is estimated from the rows, so it moves."""
        cutoff, rows = cutoff_of(self.loss), self.source.rows
        if cutoff is None or cutoff.quota is None:
            return self.loss
        centre, below = self.source.draws.mean(axis=0), 1 - cutoff.quota.share
        old, new = (
            np.quantile(rows.scores(point), below, weights=own, method="inverted_cdf")
            for point, own in ((centre, rows.weights), (centre + shift, weights))
        )
        return replace(cutoff, score=cutoff.score + float(new - old))


@dataclass(frozen=True, eq=False)
class _Aim:
    """``notion`` is to hold of ``factor * smoothed value + shift``, by group."""

    notion: Parity
    factor: np.ndarray
    shift: np.ndarray

    @classmethod
    def of(
        cls, need: Requirement, strict: Requirement, smoothed: np.ndarray, reached: Reached
    ) -> _Aim:
        """Smoothed values match the fit's real ones, and keep the margin that its draws need."""
        factor = strict.factor * np.ones(len(need.groups))
        values = reached.values(strict)
        misses = strict.shortfall(values)
        measure, tolerance = tolerance_of(strict.notion, "project onto")
        room = tolerance if measure == "range" else 1 - tolerance
        if strict is need:
            binding = Reached([strict], reached.totals).binding(misses[None])
            room = max(room - binding + misses[-2], _LEAST_ROOM * room)
        narrower = Tolerance(measure, room if measure == "range" else 1 - room)
        notion = cast(Parity, with_tolerance(strict.notion, narrower))
        return cls(notion, factor, values[-2] - factor * smoothed)

    def applied(self, need: Requirement) -> Requirement:
        return need.mapped(self.notion, self.factor, self.shift)


def _factor(plain: MeanScores, strict: MeanScores) -> np.ndarray:
    before, after = (np.abs(one.design).sum(axis=1) for one in (plain, strict))
    return np.divide(after, before, out=np.ones(len(before)), where=before > 0)


def _leaned_means(means: MeanScores, theta: np.ndarray, projected: np.ndarray) -> MeanScores:
    """At the strictest edge that the projected draws keep."""
    options = (means.leaned(theta, float(edge)) for edge in _EDGES)
    return next((one for one in options if one.record(projected)["share_of_draws"] == 1), means)


def _leaned_needs(
    reached: Reached, theta: np.ndarray, leaned: Collection[Notion]
) -> list[Requirement]:
    """With the ``leaned`` notions at the strictest edge that the Gibbs classifier keeps."""
    needs = reached.needs
    if not any(need.notion in leaned for need in needs):
        return needs
    vote = needs[0].cells.real(theta).vote
    options = (
        [need.leaned(vote, float(edge)) if need.notion in leaned else need for need in needs]
        for edge in _EDGES
    )
    met = (one for one in options if Reached(one, reached.totals).shortfalls[:, -2].max() <= 0)
    return next(met, needs)

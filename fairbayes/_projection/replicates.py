"""Where a projected posterior would have landed on other rows: a Bayesian bootstrap of its anchor.

A replicate gives the rows random weights, moves the draws by the rows' influence, and seeks the
anchor under those weights by the route that the fit's own search took. It places no faces.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._base.units import bootstrap_weights
from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm, at_one_radius, resolve_norm
from fairbayes._convex.region import Region, intersection
from fairbayes._fairness.cells import cell_codes
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.notions import Notion
from fairbayes._projection.demands import Demands
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.influence import influence
from fairbayes._projection.margins import Margin, Tightened, Tightening
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search.descent import Descent
from fairbayes._projection.search.search import find_anchor, follow
from fairbayes._projection.totals import Cells
from fairbayes._sampling import Target

# A taller table is thinned to about this many rows, or to this many for each coefficient.
_MOST_ROWS = 6000
_ROWS_PER_COEFFICIENT = 100
# The reach of "near the cut", as a share of the scores' spread.
_NEAR_CUT = 0.25
# A far larger table has this many times the rows. With more, it would fit only these rows' noise.
_FAR_LARGER = 10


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
        criterion: Criterion,
        theta: np.ndarray,
        landed: np.ndarray,
        rng: np.random.Generator,
    ) -> Resampler:
        """``criterion`` judges the predictions, and ``landed`` is the projected draws' mean."""
        draws = at_one_radius(theta) if target.loss.scale_free else theta
        centre = draws.mean(axis=0)
        rows = _thinned(target.rows, criterion, np.array([centre, landed]), rng)
        return cls(rows, draws, influence(target, theta, draws - centre, rows))

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Random weights, and how far they move the draws."""
        weights = bootstrap_weights(self.rows, rng)
        return weights, (weights - self.rows.weights) @ self.slopes


def _thinned(
    rows: Rows, criterion: Criterion, points: np.ndarray, rng: np.random.Generator
) -> Rows:
    """A sample that favours the rows that matter, each weighted for those that it stands for.

    Gamma weights on it vary every total as much as they would on all the rows. That is not so of
    clusters or sampling weights, whose rows are all kept.
    """
    most = max(_MOST_ROWS, _ROWS_PER_COEFFICIENT * rows.X.shape[1])
    if len(rows) <= most or rows.sampling is not None:
        return rows
    assert rows.groups is not None
    classifies = criterion.classifies
    codes = cell_codes(rows.groups, rows.y if classifies else None)
    scores, X = criterion.shifted(rows).scores(points), rows.X
    unit = X / np.maximum(np.abs(X).max(axis=0), 1e-300)
    leverage = np.einsum("ij,ij->i", unit @ np.linalg.pinv(unit.T @ unit, hermitian=True), unit)
    priorities = [1 / np.bincount(codes)[codes], leverage, rows.weights]
    if classifies:
        reach = _NEAR_CUT * scores.std(axis=1, keepdims=True) + 1e-300
        priorities += list(rows.weights / (1 + np.minimum(np.abs(scores) / reach, 1e3) ** 4))
    else:
        priorities.append(
            rows.weights * np.abs(criterion.loss.derivative(scores[0], rows.y)) + 1e-300
        )
    chance = np.minimum(most * np.mean([one / one.sum() for one in priorities], axis=0), 1)
    kept = np.flatnonzero(rng.random(len(rows)) < chance)
    return replace(rows.take(kept), weights=rows.weights[kept] / chance[kept])


class Replicator:
    """Finds the anchor under other weights, as the fit's own search did.

    Parameters
    ----------
    source : Resampler
        Of the rows and draws that the set was built from.
    rows, criterion, theta
        All those rows, what judges the predictions, and the draws before projection.
    notions, margins
        The fit's notions, and the margins that ``Fit.meet`` chose for some of them.
    fixed : Region
        The user's own sets.
    """

    def __init__(
        self,
        source: Resampler,
        rows: Rows,
        criterion: Criterion,
        theta: np.ndarray,
        notions: Sequence[Notion],
        margins: Sequence[Margin],
        fixed: Region,
        norm: str,
    ) -> None:
        self.source, self.criterion, self.notions, self.fixed = source, criterion, notions, fixed
        self._points = _sigma_points(source.draws)
        self.norm: Norm = resolve_norm(norm, theta, criterion.scale_free)
        cells = Cells(source.rows, criterion)
        self._design = cells.design
        whole, thin = self._demands(Cells(rows, criterion)), self._demands(cells)
        shares = Tightening(margins)
        start = cache(lambda: Reached.of(whole.requirements, theta))
        strict = whole.tightened(shares, theta, lambda _: start())
        self.origins, self.means = thin.means, strict.means
        self.maps: list[tuple[int, Tightened]] = []
        if not whole.requirements:
            return
        region = intersection([fixed, strict.region(theta)], theta.shape[1])
        own = Descent(whole.requirements, strict.requirements, source.draws, self.norm, region)
        anchor = find_anchor(own, criterion.scale_free)
        self.route, self.landed, real = anchor.route, anchor.theta, own.count(anchor.theta)
        places = {one.source: place for place, one in enumerate(whole.requirements)}
        seen = Reached.of(thin.requirements, anchor.theta[None])
        # Each requirement and target, as a map of a requirement on the thinned rows.
        self.maps = [
            (place, _matching(one, real.values(one)[0], seen.values(thin.requirements[place])[0]))
            for one in own.every
            for place in [places[one.source]]
        ]

    def _demands(self, cells: Cells) -> Demands:
        return Demands.of([(notion, cells) for notion in self.notions])

    def truth(self) -> np.ndarray:
        """What the replicates estimate: the anchor of a far larger table of these same rows.

        More rows let the search weigh accuracy more and keep less margin, which is a bias.
        """
        centre, given = self._points.mean(axis=0), self.source.rows.weights
        times = _FAR_LARGER if self.maps and self.criterion.classifies else 1
        return self._solve(given, centre + (self._points - centre) / times**0.5, times)

    def anchor(self, weights: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """The anchor when the source's rows have these weights and its draws have moved."""
        return self._solve(weights, self._points + shift)

    def _solve(self, weights: np.ndarray, draws: np.ndarray, times: int = 1) -> np.ndarray:
        rows = replace(self.source.rows, weights=times * weights)
        cells = Cells(rows, self._criterion(weights, draws), design=self._design)
        demands, sets = self._demands(cells), [self.fixed]
        for new, strict, origin in zip(demands.means, self.means, self.origins, strict=True):
            design = strict.design + (strict.factor * (new.design - origin.design).T).T
            offset = strict.offset + strict.factor * (new.offset - origin.offset)
            moved = replace(new, tolerance=strict.tolerance, design=design, offset=offset)
            sets.append(moved.region(draws))
        region = intersection(sets, draws.shape[1])
        if not demands.requirements:
            return nearest(draws.mean(axis=0)[None], region, self.norm, typical=draws)[0]
        every = [demands.requirements[place].mapped(*by) for place, by in self.maps]
        count, scale_free = len(demands.requirements), self.criterion.scale_free
        own = Descent(every[:count], every[count:], draws, self.norm, region)
        if times > 1:
            # There, fitting noise wins no accuracy back. A move of m units costs m^2 / 4 rows.
            cost = (own.norm(self.landed - own.centre) / own.unit) ** 2 / 4
            own.least_slope = float(own.harm(cost)[1])
        margins = [one / times**0.5 for one in self.route.margins]
        return follow(own, self.route._replace(margins=margins), scale_free)

    def _criterion(self, weights: np.ndarray, draws: np.ndarray) -> Criterion:
        """That of a replicate. A quota's cut-off is estimated from the rows, so it moves."""
        cutoff, rows = self.criterion.cutoff, self.source.rows
        if cutoff is None or cutoff.quota is None:
            return self.criterion
        centre, below = self._points.mean(axis=0), 1 - cutoff.quota.share
        old, new = (
            np.quantile(rows.scores(point), below, weights=own, method="inverted_cdf")
            for point, own in ((centre, rows.weights), (draws.mean(axis=0), weights))
        )
        moved = replace(cutoff, score=cutoff.score + float(new - old))
        return replace(self.criterion, cutoff=moved)


def _sigma_points(draws: np.ndarray) -> np.ndarray:
    """A few points with the draws' mean and covariance, which is all that an anchor depends on."""
    centre = draws.mean(axis=0)
    root = np.linalg.qr(draws - centre).R
    return centre + np.sqrt(len(root) / len(draws)) * np.vstack([root, -root])


def _matching(requirement: Requirement, real: np.ndarray, seen: np.ndarray) -> Tightened:
    """The map that takes the values ``seen`` on the thinned rows to the ``real`` ones."""
    factor = requirement.factor * np.ones(len(real))
    return Tightened(requirement.tolerance, factor, np.nan_to_num(real - factor * seen))

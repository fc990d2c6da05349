"""The projections that ``Fit.meet`` chooses among. They come from the training rows alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairbayes._audit.weighting import Weighting
from fairbayes._base.progress import Bar
from fairbayes._base.rows import Rows
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.claims import Claim, claims_of
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.notions import Notion
from fairbayes._meet.forecast import Forecast
from fairbayes._meet.validation import mean_loss, outputs_of
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.margins import MOST_PAST, Margin, Tightening
from fairbayes._projection.optimism import Optimism
from fairbayes._projection.projector import Constraint, Projected, Projector
from fairbayes.errors import InsufficientEvidenceError, TrivialClassifierWarning

# How far the highest group may lead the lowest, in tolerances. Validation rows can place a gap to
# about a third of the tolerance that they can show, so finer steps would gain little.
_SHARES = (-MOST_PAST, -0.35, -0.2, -0.05, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0)
# The margin of the chosen one is measured to a hundredth of the tolerance.
_MEASURED_SHARES = np.arange(-round(100 * MOST_PAST), 100) / 100


@dataclass(frozen=True, eq=False)
class Request:
    """A policy for the draws of ``projector``, which must also keep some ``other`` constraints.

    ``weighting`` is that of all the training rows, and ``rule`` the predictor that is judged.
    """

    projector: Projector
    weighting: Weighting
    notions: Sequence[Notion]
    other: Sequence[Constraint]
    rule: str

    @property
    def rows(self) -> Rows:
        assert self.projector.rows is not None
        return self.projector.rows

    @property
    def criterion(self) -> Criterion:
        assert self.projector.criterion is not None
        return self.projector.criterion

    @property
    def claims(self) -> list[Claim]:
        """All must pass, so none pays for the others."""
        assert self.rows.groups is not None
        return claims_of(self.notions, self.rows.groups.names, self.rows.groups.strata)


@dataclass(frozen=True, eq=False)
class Candidates:
    """From the most corrected to the least, with each one's mean loss on the training rows."""

    projections: list[Projected]
    losses: np.ndarray
    forecast: Forecast


class _Candidate(NamedTuple):
    projected: Projected
    outputs: np.ndarray
    loss: float
    share: float


def build_candidates(request: Request, bar: Bar) -> Candidates:
    """Project with each margin. A nearly constant classifier passes any test, so it is left out."""
    projector, notions, rule = request.projector, request.notions, request.rule
    rows, criterion = request.rows, request.criterion
    constraints, in_threads = [*request.other, *notions], not request.other
    bar.phase("Projecting candidates", len(_SHARES))
    optimism = Optimism(projector, constraints, notions, rule, in_threads=in_threads)
    tightenings = [Tightening(dict.fromkeys(notions, s), optimism.pulls_at(s)) for s in _SHARES]
    found = projector.project_each(
        constraints, tightenings, in_threads=in_threads, on_done=bar.advance
    )

    def candidate(share: float) -> _Candidate | str:
        if isinstance(projected := found[_SHARES.index(share)], Exception):
            return str(projected)
        for caution in projected.cautions:
            if isinstance(caution, TrivialClassifierWarning):
                return str(caution)
        scores = criterion.scores(rows, projected.theta)
        counted = next((totals.decisions for totals in projected.totals.values()), None)
        is_known = rule == "vote" and counted is not None
        outputs = np.asarray(counted, float) if is_known else outputs_of(scores, criterion, rule)
        return _Candidate(projected, outputs, mean_loss(rows, outputs, scores, criterion), share)

    made = projector.map(candidate, _SHARES, in_threads=in_threads)
    # A margin that the draws already keep gives them back as they are.
    usable = {one.projected.theta.tobytes(): one for one in made if not isinstance(one, str)}
    if not usable:
        raise InsufficientEvidenceError(f"There is no fit to test. {made[-1]}")
    kept, claims = list(usable.values()), request.claims
    losses, gains = np.array([one.loss for one in kept]), [optimism.gains_at(c.share) for c in kept]
    # What the groups' values will gain on new rows, over those of the rows that the search saw.
    biases = [
        [
            gain.get(claim, np.zeros(len(claim.groups)))
            + np.nan_to_num(one.projected.missed.get(claim, 0.0))
            for one, gain in zip(kept, gains, strict=True)
        ]
        for claim in claims
    ]
    outputs, utility = np.array([one.outputs for one in kept]), _utility(rows, losses, criterion)
    forecast = Forecast(rows, outputs, utility, claims, criterion, rule, request.weighting, biases)
    return Candidates([one.projected for one in kept], losses, forecast)


def _utility(rows: Rows, losses: np.ndarray, criterion: Criterion) -> np.ndarray:
    """Each candidate's lead over having no model. Even the worst is worth more than none."""
    floor = losses.max() + (np.ptp(losses) or 1.0) / 10
    if not criterion.classifies:
        return floor + np.ptp(losses) - losses
    sizes = np.bincount(rows.y.astype(np.intp), rows.weights, 2)
    constant = mean_cost(sizes, np.outer([0, 1], sizes), criterion.costs).min()
    return max(constant, floor) - losses


def margins_of(request: Request, chosen: Projected) -> list[Margin]:
    """The widest margin that a candidate keeps in every claim, on the training rows.

    It is measured, since a candidate's target also allowed for the search's optimism.
    """
    projector, notions = request.projector, request.notions
    demands, predictor = projector.demands(notions), -1 if request.rule == "vote" else -2

    def is_kept(share: float) -> bool:
        strict = projector.tightened(demands, Tightening(dict.fromkeys(notions, share)))
        reached = Reached(strict.requirements, chosen.totals)
        misses = (one.shortfall(reached.values(one)[predictor]) for one in strict.requirements)
        means = (one.kept_by(chosen.theta).all() for one in strict.means)
        return all(miss <= 0 for miss in misses) and all(means)

    share = next(filter(is_kept, _MEASURED_SHARES.tolist()), 1.0)
    return [Margin(notion, share) for notion in notions]

"""The projections that ``Fit.meet`` chooses among. They come from the training rows alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from fairbayes._projection.margins import EVEN, MOST_PAST, Margin, Tightening, tighten
from fairbayes._projection.optimism import Optimism, pilot_of
from fairbayes._projection.projector import Constraint, Projected, Projector, is_thread_safe
from fairbayes._projection.stages import attempt
from fairbayes.errors import InsufficientEvidenceError, TrivialClassifierWarning

# They lie about half a standard error apart, so more would gain little.
_CANDIDATES = 11
# The training rows may come from another population, as when they are rebalanced. So at most this
# many more go further than noise could call for, each at least about half as far again.
_MOST_FAR = 4
# The margins of the chosen one are measured in this many steps.
_MEASURING_STEPS = 150


@dataclass(frozen=True, eq=False)
class Request:
    """A policy for the draws of ``projector``, which must also keep some ``other`` constraints.

    ``weighting`` is that of all the training rows, and ``rule`` the predictor that is judged.
    The candidates are to be tested at ``level``, on about ``n`` validation rows.
    """

    projector: Projector
    weighting: Weighting
    notions: Sequence[Notion]
    other: Sequence[Constraint]
    rule: str
    level: float
    n: int = 1

    def for_rows(self, n: int) -> Request:
        """A power of two stands for the numbers near it, so that a plan needs few candidates."""
        return replace(self, n=2 ** round(math.log2(max(n, 1))))

    @property
    def rows(self) -> Rows:
        assert self.projector.rows is not None
        return self.projector.rows

    @property
    def criterion(self) -> Criterion:
        assert self.projector.criterion is not None
        return self.projector.criterion

    @property
    def constraints(self) -> list[Constraint]:
        return [*self.other, *self.notions]

    @property
    def claims(self) -> list[Claim]:
        """All must pass, so none pays for the others."""
        groups = self.rows.groups
        assert groups is not None
        return claims_of(self.notions, groups.names, groups.strata, columns=groups.columns)


@dataclass(frozen=True, eq=False)
class Candidates:
    """From the most corrected to the least, with each one's mean loss on the training rows.

    ``widest`` has, for each, the most margin that noise could call for, or its own if that is more.
    """

    request: Request
    projections: list[Projected]
    losses: np.ndarray
    forecast: Forecast
    widest: list[list[Margin]]


class _Candidate(NamedTuple):
    projected: Projected
    outputs: np.ndarray
    loss: float
    number: int


def margins_to_try(request: Request) -> list[list[Margin]]:
    """From wide margins to none. Each list tightens every claim by as many of its standard errors.

    A margin is a limit, so it asks nothing of a claim that has the room already. Errors depend on
    the rates, so they are taken where a projection without margins puts those.
    """
    rows, criterion, claims, rule = request.rows, request.criterion, request.claims, request.rule
    pilot = pilot_of(request.projector, rows)
    if isinstance(plain := attempt(pilot.project, request.constraints), Exception):
        raise InsufficientEvidenceError(f"There is no fit to test. {plain}") from plain
    stacks = plain.theta, pilot.theta
    outputs = np.array([outputs_of(criterion.scores(rows, t), criterion, rule) for t in stacks])
    forecast = Forecast(rows, outputs, np.ones(2), claims, criterion, rule, request.weighting)
    wanted = forecast.widest_margins(request.n, request.level)
    # Past equality is the far side from the unprojected groups. If another claim has pushed them
    # over already, that is the way to the limit.
    may_pass = [
        claim.tolerance.is_pairwise and np.cov(np.nan_to_num(metric.mean))[0, 1] >= 0
        for claim, metric in zip(claims, forecast.metrics, strict=True)
    ]
    most = 1 - np.where(may_pass, -MOST_PAST, EVEN)
    ends = most / wanted
    count = int(np.clip(round(math.log(ends.min(), 1.5)), 0, _MOST_FAR))
    far = np.geomspace(ends.min(), 1, count, endpoint=False)
    steps = np.append(far, np.linspace(min(1.0, ends.max()), 0, _CANDIDATES))
    return [list(map(Margin.of, claims, 1 - np.minimum(step * wanted, most))) for step in steps]


def build_candidates(request: Request, bar: Bar) -> Candidates:
    """Project with each margin. A nearly constant classifier passes any test, so it is left out."""
    projector, constraints, rule = request.projector, request.constraints, request.rule
    rows, criterion, in_threads = request.rows, request.criterion, is_thread_safe(request.other)
    tried = margins_to_try(request)
    bar.phase("Projecting candidates", len(tried))
    middle = tried[-_CANDIDATES // 2 - 1]
    optimism = Optimism(projector, constraints, middle, rule, in_threads=in_threads)
    tightenings = [Tightening(margins, optimism.pulls_at(margins)) for margins in tried]
    found = projector.project_each(
        constraints, tightenings, in_threads=in_threads, on_done=bar.advance
    )

    def candidate(number: int) -> _Candidate | str:
        if isinstance(projected := found[number], Exception):
            return str(projected)
        for caution in projected.cautions:
            if isinstance(caution, TrivialClassifierWarning):
                return str(caution)
        scores = criterion.scores(rows, projected.theta)
        counted = next((totals.decisions for totals in projected.totals.values()), None)
        is_known = rule == "vote" and counted is not None
        outputs = np.asarray(counted, float) if is_known else outputs_of(scores, criterion, rule)
        loss = mean_loss(rows, outputs, scores, criterion)
        return _Candidate(projected, outputs, loss, number)

    made = projector.map(candidate, range(len(tried)), in_threads=in_threads)
    # A margin that the draws already keep gives them back as they are.
    usable = {one.projected.theta.tobytes(): one for one in made if not isinstance(one, str)}
    if not usable:
        raise InsufficientEvidenceError(f"There is no fit to test. {made[-1]}")
    kept, claims = list(usable.values()), request.claims
    losses = np.array([one.loss for one in kept])
    gains = [optimism.gains_at(tried[one.number]) for one in kept]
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
    widest = [tried[min(one.number, len(tried) - _CANDIDATES)] for one in kept]
    return Candidates(request, [one.projected for one in kept], losses, forecast, widest)


def _utility(rows: Rows, losses: np.ndarray, criterion: Criterion) -> np.ndarray:
    """Each candidate's lead over having no model. Even the worst is worth more than none."""
    floor = losses.max() + (np.ptp(losses) or 1.0) / 10
    if not criterion.classifies:
        return floor + np.ptp(losses) - losses
    sizes = np.bincount(rows.y.astype(np.intp), rows.weights, 2)
    constant = mean_cost(sizes, np.outer([0, 1], sizes), criterion.costs).min()
    return max(constant, floor) - losses


def margins_of(candidates: Candidates, number: int) -> list[Margin]:
    """For each claim, the widest margin that one of them keeps in training, up to its ``widest``.

    It is measured, since a candidate's target also allowed for the search's optimism.
    """
    request, chosen = candidates.request, candidates.projections[number]
    projector, at = request.projector, -1 if request.rule == "vote" else -2
    demands, centre = projector.demands(request.notions), projector.theta.mean(axis=0)
    before = projector.unprojected(demands.requirements)
    after = Reached(demands.requirements, chosen.totals)
    values = {r.source: (before.values(r)[-1], after.values(r)[at]) for r in demands.requirements}
    values |= {one.claim: (one.values(centre), one.values(chosen.theta)) for one in demands.means}

    def measured(claim: Claim, least: float) -> Margin:
        start, reached = values[claim]
        for share in np.linspace(least, 1, _MEASURING_STEPS):
            tolerance, factor, shift = tighten(claim.tolerance, start, share)
            if np.all(tolerance.shortfall(tolerance.of(factor * reached + shift)) <= 0):
                break
        return Margin.of(claim, share)

    return list(map(measured, request.claims, [one.share for one in candidates.widest[number]]))

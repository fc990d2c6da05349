"""Constraints and draws to one convex set and the projected draws, as plain arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from fairbayes._base import checks
from fairbayes._base.blas import one_blas_thread, share_out
from fairbayes._base.messages import warn
from fairbayes._base.progress import tracked
from fairbayes._base.rows import Rows
from fairbayes._base.types import NormLike
from fairbayes._convex.convex_set import ConvexSet, region_of
from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm, at_one_radius, resolve_norm
from fairbayes._convex.region import Region, intersection
from fairbayes._fairness.binding import BoundNotion
from fairbayes._fairness.notions import Notion, Parity
from fairbayes._fairness.tolerances import tolerance_of
from fairbayes._losses.base import Loss
from fairbayes._projection.jobs import Failure, Found, Job, Outcome, attempt
from fairbayes._projection.leaning import Subject
from fairbayes._projection.means import MeanScores, is_linear, mean_scores
from fairbayes._projection.promise import Achieved, Reached, triviality
from fairbayes._projection.quota import with_quota
from fairbayes._projection.recount import Correction, settle
from fairbayes._projection.requirements import Requirement, requirements, small_cells
from fairbayes._projection.search.search import find_set
from fairbayes._projection.search.trial import collapsed_draws
from fairbayes._projection.totals import Cells, Totals
from fairbayes._tables.partitions import Partitions
from fairbayes.errors import (
    DataError,
    DataWarning,
    FairbayesWarning,
    ParameterError,
    ProjectionError,
    TrivialClassifierWarning,
)

Constraint = Notion | BoundNotion | ConvexSet

T = TypeVar("T")
R = TypeVar("R")

_LEAST_SPREAD = 0.1
_THREADED_SCORES = 10**7


@dataclass(frozen=True, eq=False)
class Projected:
    """Draws after one map onto one set.

    Attributes
    ----------
    theta, distance, moved : ndarray
        Each draw's projection, how far it went in the norm, and whether it went at all.
    region : Region
        The set, in terms of theta.
    achieved : list of Achieved
        What the draws reach on the training rows, for each notion and metric.
    cautions : tuple of warnings
        Of small cells, of a classifier that is all but constant, and of draws that are all but one.
    missed : mapping
        If the rows are a sample, how much higher the groups' values are on all the rows.
    vote : ndarray or None
        The vote's decision for each of the projector's own rows, if it was counted.
    """

    theta: np.ndarray
    distance: np.ndarray
    moved: np.ndarray
    region: Region
    achieved: list[Achieved]
    norm: Norm
    scale_free: bool
    cautions: tuple[FairbayesWarning, ...] = ()
    missed: Mapping[Subject, np.ndarray] = field(default_factory=dict)
    vote: np.ndarray | None = None


@dataclass(frozen=True)
class _Parts:
    """Constraints sorted by how their sets are found."""

    sets: list[Region]
    means: list[MeanScores]
    needs: list[Requirement]


class Leaning(NamedTuple):
    """What makes some notions stricter, as in :func:`lean`."""

    edges: Mapping[Notion, float] | None = None
    optimism: Mapping[Subject, np.ndarray] | None = None


def _check_bound(bound: BoundNotion, size: int) -> None:
    notion, columns = bound.notion, bound.rows.X.shape[1]
    tolerance_of(notion, "project onto")
    if columns != size:
        raise DataError(
            f"X has {columns} columns, but a draw has {size} values. Give X a column for each "
            "value of var_names, in order, with ones for an intercept."
        )


def _finish(theta: np.ndarray, projected: np.ndarray, frozen: Projected) -> Projected:
    lost = collapsed_draws(theta, projected) & frozen.scale_free
    if lost.any():
        raise ProjectionError(
            f"Draw {lost.argmax()} would be projected to 0, which has no direction and so is no "
            f"classifier under a scale-free loss ({lost.sum()} draws would). Loosen the set."
        )
    moved = (projected != theta).any(axis=1)
    return replace(frozen, theta=projected, distance=frozen.norm(projected - theta), moved=moved)


class Projector:
    """Projects one stack of draws onto one list of constraints after another, sharing the work.

    See :func:`project_draws` for the arguments.
    """

    def __init__(
        self,
        theta: np.ndarray,
        *,
        rows: Rows | None = None,
        loss: Loss | None = None,
        norm: NormLike | Norm = "posterior",
        scale_free: bool = False,
        solver: str = "auto",
        whole: Partitions | None = None,
    ) -> None:
        self.theta = np.ascontiguousarray(theta, dtype=float)
        self.rows, self.loss = rows, loss
        self.whole = whole if whole is not None and len(whole) > len(rows or ()) else None
        self.scale_free = scale_free
        self.solver = checks.choice("solver", solver, ("auto", "cvxpy"))
        self.norm = resolve_norm(norm, self.theta, scale_free)
        self._tables: dict[Rows, Cells] = {}
        self._unprojected: dict[Cells, Totals] = {}

    def sort(self, constraints: Sequence[Constraint]) -> _Parts:
        parts, size = _Parts([], [], []), self.theta.shape[1]
        for constraint in constraints:
            match constraint:
                case ConvexSet():
                    parts.sets.append(region_of(constraint, size))
                    continue
                case BoundNotion():
                    bound = constraint
                case Notion() if self.rows is not None and self.loss is not None:
                    bound = BoundNotion(constraint, self.rows, self.loss)
                case _:
                    raise ParameterError(
                        f"Cannot project onto {constraint!r}. Pass an fb.ConvexSet, or a notion "
                        "bound to its rows, as notion.on(X, y, groups)."
                    )
            _check_bound(bound, size)
            if bound.rows not in self._tables:
                self._tables[bound.rows] = Cells(bound.rows, bound.loss, self.whole)
            cells = self._tables[bound.rows]
            if is_linear(bound.notion, cells.loss):
                parts.means.extend(mean_scores(bound.notion, cells))
            else:
                assert isinstance(bound.notion, Parity)
                parts.needs.extend(requirements(bound.notion, cells))
        return replace(parts, needs=with_quota(parts.needs))

    def project(
        self,
        constraints: Sequence[Constraint],
        edges: Mapping[Notion, float] | None = None,
        optimism: Mapping[Subject, np.ndarray] | None = None,
    ) -> Projected:
        """The draws on the intersection. What deserves a warning is left in ``cautions``.

        ``edges`` and ``optimism`` make some notions stricter, as in :func:`lean`. For rates that is
        only where the anchor aims: holding every draw to a narrow band would fit the rows' noise.
        """
        [made] = self.project_each(constraints, [Leaning(edges, optimism)])
        if isinstance(made, Exception):
            raise made
        return made

    def project_each(
        self,
        constraints: Sequence[Constraint],
        leanings: Sequence[Leaning],
        *,
        in_threads: bool = False,
        on_done: Callable[[], None] = lambda: None,
    ) -> list[Projected | Failure]:
        """:meth:`project` for each leaning, or why it failed. They share passes over ``whole``."""
        if not len(constraints):
            raise ParameterError("There is nothing to project onto. Pass a notion or a ConvexSet.")
        parts = self.sort(constraints)

        begin, end = partial(self._begin, parts), partial(self._end, parts.means)

        def each(task: Callable[[T], R], arguments: Sequence[T]) -> list[R | Failure]:
            return map_projections(self, partial(attempt, task), arguments, in_threads=in_threads)

        def directly(leaning: Leaning) -> Projected:
            try:
                job = begin(leaning)
                found = None if job.is_met(job.reached) else self._search(job)
                return end(Outcome(job, job.reached, found))
            finally:
                on_done()

        if self.whole is None or not parts.needs:
            return each(directly, leanings)
        jobs = [attempt(begin, leaning) for leaning in leanings]
        search = partial(each, lambda pair: self._search(*pair))
        outcomes = settle([job for job in jobs if isinstance(job, Job)], search, on_done)
        return [attempt(end, attempt(outcomes.__getitem__, job)) for job in jobs]

    def _begin(self, parts: _Parts, leaning: Leaning) -> Job:
        theta, needs, (edges, optimism) = self.theta, parts.needs, leaning
        aims = self._leaned(parts, edges, optimism or {}) if edges else parts
        sets = parts.sets + [means.region(theta) for means in aims.means]
        fixed = intersection(sets, theta.shape[1])
        projected = nearest(theta, fixed, self.norm, solver=self.solver)
        unmoved = np.array_equal(projected, theta)
        reached = self.unprojected(needs) if unmoved else Reached.of(needs, projected)
        return Job(fixed, projected, reached, aims.needs if edges else [])

    def _search(self, job: Job, corrected: Correction | None = None) -> Found:
        """Add faces that keep the job's needs, near its aims."""
        needs, aims = job.reached.needs, job.aims
        if corrected is not None:
            needs, aims = list(map(corrected, needs)), list(map(corrected, aims))
        with one_blas_thread(sharing=True):
            trial, stage = find_set(needs, aims, self.theta, job.fixed, self.norm, self.scale_free)
        if self.solver != "cvxpy":
            return Found(trial.region, trial.theta, trial.reached, stage)
        projected = nearest(self.theta, trial.region, self.norm, solver="cvxpy")
        if not (reached := Reached.of(needs, projected)).kept:
            raise ProjectionError(
                f"cvxpy's projections are not accurate enough to keep {_named(needs)}. "
                "Leave solver at 'auto'."
            )
        return Found(trial.region, projected, reached, stage)

    def _end(self, linear: list[MeanScores], outcome: Outcome) -> Projected:
        job, start, found, sample = outcome
        fixed, needs, nothing = job.fixed, start.needs, np.empty(0)
        region, projected, reached, stage = found or (fixed, job.theta, start, "already met")
        result = Projected(self.theta, nothing, nothing, fixed, [], self.norm, self.scale_free)
        missed = {means.key: means.missed @ projected.mean(axis=0) for means in linear}
        if sample is not None:
            missed |= {n.key: reached.values(n)[-1] - sample.values(n)[-1] for n in needs}
        if needs:
            notions = _named(needs)
            description = f"no faces for {notions}, which the draws already met"
            if found:
                description = f"the calibrated set of {notions}"
                if (spread := self._spread_kept(projected)) < 0.5:
                    description += f", which leaves the draws {100 * spread:.2g}% of their spread"
            description = "; ".join(filter(None, [fixed.description, description]))
            result = replace(
                result,
                region=Region(*region.faces, description, region.curved, estimated=True),
                achieved=[{**reached.record(need), "stage": stage} for need in needs],
                cautions=_cautions(notions, start, reached),
            )
            if self.rows in self._tables and (own := reached.totals.get(self._tables[self.rows])):
                result = replace(result, vote=own.said)
        result = _finish(self.theta, projected, replace(result, missed=missed))
        achieved = result.achieved + [means.record(projected) for means in linear]
        spread = self._spread_kept(projected) if achieved else 1.0
        cautions = result.cautions
        constant = any(isinstance(one, TrivialClassifierWarning) for one in cautions)
        if spread < _LEAST_SPREAD and not constant:
            cautions += (_narrowed(spread),)
        achieved = [{**record, "spread_kept": spread} for record in achieved]
        return replace(result, achieved=achieved, cautions=cautions)

    def _leaned(
        self, parts: _Parts, edges: Mapping[Notion, float], optimism: Mapping[Subject, np.ndarray]
    ) -> _Parts:
        totals = self.unprojected(parts.needs).totals
        means = [
            one.leaned(self.theta, edges[one.notion]) if one.notion in edges else one
            for one in parts.means
        ]
        needs = [
            one.leaned(totals[one.cells].vote, edges[one.notion], optimism.get(one.key, 0.0))
            for one in parts.needs
            if one.notion in edges
        ]
        return _Parts(parts.sets, means, needs)

    def _spread_kept(self, projected: np.ndarray) -> float:
        stacks = [self.theta, projected]
        if self.scale_free:
            stacks = [at_one_radius(t) / np.linalg.norm(t, axis=1).mean() for t in stacks]
        old, new = (np.mean(self.norm(t - t.mean(axis=0)) ** 2) for t in stacks)
        return float(np.sqrt(new / old)) if old > 0 else 1.0

    def unprojected(self, needs: list[Requirement]) -> Reached:
        """What the draws reach as they are. They are counted once."""
        for cells in {need.cells for need in needs} - set(self._unprojected):
            self._unprojected[cells] = cells.real(self.theta)
        return Reached(needs, {need.cells: self._unprojected[need.cells] for need in needs})


def _named(needs: list[Requirement]) -> str:
    return ", ".join(dict.fromkeys(repr(need.notion) for need in needs))


def _narrowed(spread: float) -> FairbayesWarning:
    return FairbayesWarning(
        f"The set leaves the draws {100 * spread:.2g}% of their spread, so they are nearly one "
        "model, and the coefficients' intervals describe the set, not the data. Audits still carry "
        "the rows' noise. For more spread, loosen the tolerance or merge small groups."
    )


def _cautions(notions: str, start: Reached, reached: Reached) -> tuple[FairbayesWarning, ...]:
    cautions: list[FairbayesWarning] = []
    if sentence := small_cells(reached.needs, reached.totals):
        cautions.append(DataWarning(sentence))
    for cells, totals in reached.totals.items():
        if cells.classifies and (sentence := triviality(cells, start.totals[cells], totals)):
            message = (
                f"The classifier that meets {notions} is close to a constant one: {sentence}. "
                "Loosen the tolerance, add predictors, or give the two errors unequal costs."
            )
            return (*cautions, TrivialClassifierWarning(message))
    return tuple(cautions)


def map_projections(
    projector: Projector, task: Callable[[T], R], arguments: Sequence[T], *, in_threads: bool
) -> list[R]:
    """``task`` of each argument, where each projects the same draws.

    Pass ``in_threads=False`` if they call the user's own functions, which need not be safe in
    threads.
    """
    scores = len(projector.theta) * len(projector.rows or ())
    if not in_threads or len(arguments) < 2 or scores < _THREADED_SCORES:
        return [task(argument) for argument in tracked(arguments, "Projecting")]
    return share_out(task, arguments, "Projecting")


def check_notions(constraints: Sequence[Constraint], rows: Rows, loss: Loss) -> None:
    """Raise if a notion among the constraints does not suit these rows, whatever the draws."""
    notions = [constraint for constraint in constraints if isinstance(constraint, Notion)]
    Projector(np.ones((1, rows.X.shape[1])), rows=rows, loss=loss, norm="euclidean").sort(notions)


def project_draws(
    theta: np.ndarray,
    constraints: Sequence[Constraint],
    *,
    rows: Rows | None = None,
    loss: Loss | None = None,
    norm: NormLike | Norm = "posterior",
    scale_free: bool = False,
    solver: str = "auto",
    whole: Partitions | None = None,
) -> Projected:
    """Map every draw onto one set that meets all the constraints.

    Parameters
    ----------
    theta : ndarray of shape (draws, d)
    constraints : sequence
        Notions, which apply to ``rows`` under ``loss``; notions bound to their own rows; and sets.
    rows, loss : optional
        Needed only by a notion that is not bound to rows.
    norm : {"posterior", "euclidean"}, matrix or Norm
        What nearest means.
    scale_free : bool
        Whether only a draw's direction matters, as under the 0-1 loss.
    solver : {"auto", "cvxpy"}
        ``"cvxpy"`` sends polyhedra to cvxpy too.
    whole : Partitions, optional
        All the rows, on which the promise is counted, if ``rows`` are only a sample of them.
    """
    projector = Projector(
        theta, rows=rows, loss=loss, norm=norm, scale_free=scale_free, solver=solver, whole=whole
    )
    result = projector.project(constraints)
    for caution in result.cautions:
        warn(caution)
    return result


def apply_projection(theta: np.ndarray, projected: Projected, *, solver: str = "auto") -> Projected:
    """Map other draws with the same set and norm. ``achieved`` stays that of the first draws."""
    mapped = nearest(theta, projected.region, projected.norm, solver=solver)
    return _finish(theta, mapped, projected)


def measure_draws(
    theta: np.ndarray, notions: Sequence[Constraint], *, rows: Rows, loss: Loss
) -> list[Achieved]:
    """What draws reach on ``rows``, as in ``Projected.achieved`` but for ``spread_kept``."""
    projector = Projector(theta, rows=rows, loss=loss, norm="euclidean")
    parts = projector.sort([one for one in notions if isinstance(one, Notion)])
    reached = Reached.of(parts.needs, theta)
    return [reached.record(need) for need in parts.needs] + [m.record(theta) for m in parts.means]

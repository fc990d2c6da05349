"""Constraints and draws to one convex set and the projected draws, as plain arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import numpy as np

from fairbayes._base import checks
from fairbayes._base.blas import one_blas_thread, share_out
from fairbayes._base.progress import tracked
from fairbayes._base.rows import Rows
from fairbayes._base.types import NormLike
from fairbayes._convex.convex_set import ConvexSet, region_of
from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import Norm, at_one_radius, resolve_norm
from fairbayes._convex.region import Region
from fairbayes._fairness.binding import BoundNotion
from fairbayes._fairness.claims import Claim
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import required_tolerances
from fairbayes._projection.cautions import cautions
from fairbayes._projection.demands import Demands
from fairbayes._projection.guarantee import Achieved, Ending, Reached
from fairbayes._projection.margins import Margin, Tightening
from fairbayes._projection.recount import Correction, count_all, settle
from fairbayes._projection.requirements import Requirement, named
from fairbayes._projection.search.search import find_set
from fairbayes._projection.search.trial import collapsed_draws
from fairbayes._projection.stages import Failure, Found, Outcome, Pending, attempt
from fairbayes._projection.totals import Cells, DrawTotals
from fairbayes._tables.partitions import Partitions
from fairbayes.errors import DataError, FairbayesWarning, ParameterError, ProjectionError

Constraint = Notion | BoundNotion | ConvexSet | Margin

T = TypeVar("T")
R = TypeVar("R")

# With fewer scores than this, threads cost more than they save.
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
        What the draws reach on the training rows, for each claim.
    cautions : tuple of warnings
        Of small cells, of a classifier that is all but constant, and of draws that are all but one.
    missed : mapping
        If the rows are a sample, how much higher each claim's values are on all the rows.
    totals : mapping
        The draws' real totals on all the rows, if a claim needed them.
    """

    theta: np.ndarray
    distance: np.ndarray
    moved: np.ndarray
    region: Region
    achieved: list[Achieved]
    norm: Norm
    scale_free: bool
    cautions: tuple[FairbayesWarning, ...] = ()
    missed: Mapping[Claim, np.ndarray] = field(default_factory=dict)
    totals: Mapping[Cells, DrawTotals] = field(default_factory=dict)

    def with_draws(self, theta: np.ndarray, projected: np.ndarray) -> Projected:
        """The same map, which takes ``theta`` to ``projected``."""
        lost = collapsed_draws(theta, projected) & self.scale_free
        if lost.any():
            raise ProjectionError(
                f"Draw {lost.argmax()} would be projected to 0, which has no direction and so is "
                f"no classifier under a scale-free loss ({lost.sum()} draws would). Loosen the set."
            )
        moved = (projected != theta).any(axis=1)
        return replace(self, theta=projected, distance=self.norm(projected - theta), moved=moved)


class Projector:
    """Projects one stack of draws onto one list of constraints after another, sharing the work.

    Parameters
    ----------
    theta : ndarray of shape (draws, d)
    rows, criterion : optional
        Needed only by a notion that is not bound to rows of its own.
    norm : {"posterior", "euclidean"}, matrix or Norm
        What nearest means.
    scale_free : bool
        Whether only a draw's direction matters, as under the 0-1 loss.
    solver : {"auto", "cvxpy"}
        ``"cvxpy"`` sends polyhedra to cvxpy too.
    whole : Partitions, optional
        All the rows, on which the guarantee is counted, if ``rows`` are only a sample of them.
    columns : ndarray of bool, optional
        Which of a set's values ``theta`` holds, if not all.
    """

    def __init__(
        self,
        theta: np.ndarray,
        *,
        rows: Rows | None = None,
        criterion: Criterion | None = None,
        norm: NormLike | Norm = "posterior",
        scale_free: bool = False,
        solver: str = "auto",
        whole: Partitions | None = None,
        columns: np.ndarray | None = None,
    ) -> None:
        self.theta = np.ascontiguousarray(theta, dtype=float)
        self.rows, self.criterion, self.columns = rows, criterion, columns
        self.whole = whole if whole is not None and len(whole) > len(rows or ()) else None
        self.scale_free = scale_free
        self.solver = checks.choice("solver", solver, ("auto", "cvxpy"))
        self.norm = resolve_norm(norm, self.theta, scale_free)
        self._tables: dict[Rows, Cells] = {}
        self._unprojected: dict[Cells, DrawTotals] = {}

    def demands(self, constraints: Sequence[Constraint]) -> Demands:
        """What the constraints ask of these draws."""
        sets, notions, margins, size = [], [], [], self.theta.shape[1]
        for one in constraints:
            match one:
                case ConvexSet() if self.columns is not None:
                    sets.append(region_of(one, len(self.columns)).on(self.columns))
                case ConvexSet():
                    sets.append(region_of(one, size))
                case Margin():
                    margins.append(one)
                case BoundNotion():
                    notions.append(self._on(one.notion, one.rows, Criterion(one.loss)))
                case Notion() if self.rows is not None and self.criterion is not None:
                    notions.append(self._on(one, self.rows, self.criterion))
                case _:
                    raise ParameterError(
                        f"Cannot project onto {one!r}. Pass an fb.ConvexSet, or a notion bound to "
                        "its rows, as notion.on(X, y, groups)."
                    )
        return Demands.of(notions, sets, margins)

    def _on(self, notion: Notion, rows: Rows, criterion: Criterion) -> tuple[Notion, Cells]:
        required_tolerances(notion, "project onto")
        if (columns := rows.X.shape[1]) != (size := self.theta.shape[1]):
            raise DataError(
                f"X has {columns} columns, but a draw has {size} values. Give X a column for each "
                "value of var_names, in order, with ones for an intercept."
            )
        if rows not in self._tables:
            self._tables[rows] = Cells(rows, criterion, self.whole)
        return notion, self._tables[rows]

    def project(
        self, constraints: Sequence[Constraint], tightening: Tightening | None = None
    ) -> Projected:
        """The draws on the intersection. What deserves a warning is left in ``cautions``."""
        [made] = self.project_each(constraints, [tightening or Tightening()])
        if isinstance(made, Exception):
            raise made
        return made

    def project_each(
        self,
        constraints: Sequence[Constraint],
        tightenings: Sequence[Tightening],
        *,
        in_threads: bool = False,
        on_done: Callable[[], None] = lambda: None,
    ) -> list[Projected | Failure]:
        """:meth:`project` for each tightening, or why it failed. They share passes over ``whole``.

        For rates, a tightening is only a target for the anchor: holding every draw to a narrow band
        would fit the rows' noise.
        """
        if not len(constraints):
            raise ParameterError("There is nothing to project onto. Pass a notion or a ConvexSet.")
        demands = self.demands(constraints)
        begin, end = partial(self._begin, demands), partial(self._end, demands)

        def each(task: Callable[[T], R], arguments: Sequence[T]) -> list[R | Failure]:
            return self.map(partial(attempt, task), arguments, in_threads=in_threads)

        def directly(tightening: Tightening) -> Projected:
            try:
                pending = begin(tightening)
                found = None if pending.is_met(pending.reached) else self._search(pending)
                return end(Outcome(pending, pending.reached, found))
            finally:
                on_done()

        if self.whole is None or not demands.requirements:
            return each(directly, tightenings)
        begun = [attempt(begin, tightening) for tightening in tightenings]
        search = partial(each, lambda pair: self._search(*pair))
        outcomes = settle([one for one in begun if isinstance(one, Pending)], search, on_done)
        return [attempt(end, attempt(outcomes.__getitem__, one)) for one in begun]

    def unmoved(self, constraints: Sequence[Constraint]) -> Projected | None:
        """The draws as they are, if they keep the constraints already."""
        demands = self.demands(constraints)
        fixed, requirements = demands.region(self.theta), demands.requirements
        if not fixed.contains(self.theta).all():
            return None
        reached = self.unprojected(requirements)
        if self.whole is not None and requirements:
            [reached] = count_all(requirements, [self.theta])
        pending = Pending(fixed, self.theta, reached, [])
        if not pending.is_met(reached):
            return None
        return self._end(demands, Outcome(pending, reached, None))

    def unprojected(self, requirements: list[Requirement]) -> Reached:
        """What the draws reach as they are. They are counted once."""
        tables = dict.fromkeys(one.cells for one in requirements)
        for cells in tables.keys() - self._unprojected.keys():
            self._unprojected[cells] = cells.real(self.theta)
        return Reached(requirements, {cells: self._unprojected[cells] for cells in tables})

    def tightened(self, demands: Demands, tightening: Tightening) -> Demands:
        """Stricter demands, on the side where these draws put the groups."""
        return demands.tightened(tightening, self.theta, self.unprojected)

    def map(self, task: Callable[[T], R], arguments: Sequence[T], *, in_threads: bool) -> list[R]:
        """``task`` of each argument, where each projects these draws.

        Pass ``in_threads=False`` if they call the user's own functions, which need not be safe in
        threads.
        """
        scores = len(self.theta) * len(self.rows or ())
        if not in_threads or len(arguments) < 2 or scores < _THREADED_SCORES:
            return [task(argument) for argument in tracked(arguments, "Projecting")]
        return share_out(task, arguments, "Projecting")

    def _begin(self, demands: Demands, tightening: Tightening) -> Pending:
        theta, requirements = self.theta, demands.requirements
        strict = self.tightened(demands, tightening)
        fixed = strict.region(theta)
        projected = nearest(theta, fixed, self.norm, solver=self.solver)
        unmoved = np.array_equal(projected, theta)
        reached = self.unprojected(requirements) if unmoved else Reached.of(requirements, projected)
        return Pending(fixed, projected, reached, strict.requirements)

    def _search(self, pending: Pending, corrected: Correction | None = None) -> Found:
        """Add faces that keep the requirements, near the targets."""
        requirements, targets = pending.reached.requirements, pending.targets
        if corrected is not None:
            requirements = list(map(corrected, requirements))
            targets = list(map(corrected, targets))
        with one_blas_thread(sharing=True):
            trial, ending = find_set(
                requirements, targets, self.theta, pending.fixed, self.norm, self.scale_free
            )
        if self.solver != "cvxpy":
            return Found(trial.region, trial.theta, trial.reached, ending)
        projected = nearest(self.theta, trial.region, self.norm, solver="cvxpy")
        if not (reached := Reached.of(requirements, projected)).kept:
            raise ProjectionError(
                f"cvxpy's projections are not accurate enough to keep {named(requirements)}. "
                "Leave solver at 'auto'."
            )
        return Found(trial.region, projected, reached, ending)

    def _end(self, demands: Demands, outcome: Outcome) -> Projected:
        pending, start, found, sample = outcome
        fixed, requirements = pending.fixed, start.requirements
        unsearched = fixed, pending.theta, start, Ending(stage="already met")
        region, projected, reached, ending = found or unsearched
        missed = {one.claim: one.missed @ projected.mean(axis=0) for one in demands.means}
        for one in requirements:
            if one.claim and sample is not None:
                missed[one.claim] = reached.values(one)[-1] - sample.values(one)[-1]
        achieved: list[Achieved] = [{**reached.record(one), **ending} for one in requirements]
        achieved += [one.record(projected) for one in demands.means]
        spread = self.spread_kept(projected) if achieved else 1.0
        if requirements:
            description = f"no faces for {named(requirements)}, which the draws already met"
            if found:
                description = f"the calibrated set of {named(requirements)}"
                if spread < 0.5:
                    description += f", which leaves the draws {100 * spread:.2g}% of their spread"
            description = "; ".join(filter(None, [fixed.description, description]))
            region = Region(*region.faces, description, region.curved, estimated=True)
        return Projected(
            theta=projected,
            distance=np.empty(0),
            moved=np.empty(0),
            region=region,
            achieved=[{**record, "spread_kept": spread} for record in achieved],
            norm=self.norm,
            scale_free=self.scale_free,
            cautions=cautions(start, reached, spread, ending),
            missed=missed,
            totals=reached.totals,
        ).with_draws(self.theta, projected)

    def spread_kept(self, projected: np.ndarray) -> float:
        """The share of these draws' spread that ``projected`` has."""
        stacks = [self.theta, projected]
        if self.scale_free:
            stacks = [at_one_radius(t) / np.linalg.norm(t, axis=1).mean() for t in stacks]
        old, new = (np.mean(self.norm(t - t.mean(axis=0)) ** 2) for t in stacks)
        return float(np.sqrt(new / old)) if old > 0 else 1.0


def is_thread_safe(constraints: Sequence[Constraint]) -> bool:
    """Whether no set among them calls the user's own functions, or cvxpy."""
    return all(one.faces is not None for one in constraints if isinstance(one, ConvexSet))

"""The promise on all the rows of a Dask table, when the search sees only a sample of them.

A pass counts what some draws really do. The sample misses those totals by an amount that changes
little between classifiers that decide most rows alike. So the search runs again with that amount
added, and with a margin for its change, until a count shows that the promise is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss
from fairbayes._projection.jobs import Failure, Found, Job, Outcome
from fairbayes._projection.promise import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search import tuning
from fairbayes._projection.totals import Cells, Totals
from fairbayes.errors import UnreachableToleranceError

_ROUNDING = 1e-9  # far more than that of a score, as a share of its terms' sizes


def settle(
    jobs: list[Job],
    search: Callable[[list[tuple[Job, Correction]]], list[Found | Failure]],
    on_done: Callable[[], None],
) -> dict[Job, Outcome | Failure]:
    """``search`` on the sample and count all the rows, in turn. The jobs share each pass."""
    outcomes: dict[Job, Outcome] = {}
    counts: dict[Job, list[Reached]] = {}
    pending = {job: Correction(job.reached.needs, 0 * _usual(job.reached)) for job in jobs}
    while pending:
        # The first pass also counts the jobs' own draws. One that seems met waits for that.
        fresh = [job for job in pending if job not in counts]
        asked = [job for job in pending if job in counts or not job.is_met(job.reached)]
        results = zip(asked, search([(job, pending[job]) for job in asked]), strict=True)
        made = {job: found for job, found in results if isinstance(found, Found)}
        stacks = [job.theta for job in fresh] + [found.theta for found in made.values()]
        wholes, again = iter(_count_all(jobs[0].reached.needs, stacks)), {}
        for job in fresh:
            counts[job] = [start := next(wholes)]
            if job.is_met(start):
                outcomes[job] = Outcome(job, start, None, job.reached)
            elif job not in made:
                again[job] = Correction(start.needs, _usual(start) - _usual(job.reached))
        for (job, found), whole in zip(made.items(), wholes, strict=True):
            if job in fresh and job in outcomes:
                continue
            counts[job].append(whole)
            if pending[job].learn(whole, found.reached) and job not in outcomes:
                again[job] = pending[job]
            if whole.kept:
                real = found._replace(reached=whole)
                outcomes[job] = Outcome(job, counts[job][0], real, found.reached)
        for job in asked:
            if job not in made and job not in outcomes and pending[job].retreat():
                again[job] = pending[job]
        for _ in pending.keys() - again.keys():
            on_done()
        pending = again
    return {job: outcomes.get(job) or _unreachable(counts[job]) for job in jobs}


def _count_all(needs: list[Requirement], stacks: Sequence[np.ndarray]) -> list[Reached]:
    """What each stack of draws reaches on all the rows, in one pass."""
    if not stacks:
        return []
    cells, distinct = needs[0].cells, {theta.tobytes(): theta for theta in stacks}
    assert cells.whole is not None
    each = partial(_count, cells.loss, np.array(list(distinct.values())))
    counted = cells.whole.sum(each, "Counting all the rows")
    totals = {key: Totals(one[:-1], one[-1]) for key, one in zip(distinct, counted, strict=True)}
    return [Reached(needs, {cells: totals[theta.tobytes()]}) for theta in stacks]


def _count(loss: Loss, stacks: np.ndarray, rows: Rows) -> np.ndarray:
    """For each stack, the totals of its draws and then of their vote.

    With many rows the draws are nearly equal. They lie in a box, within which a score stays within
    ``reach`` of the centre's, so only rows that are nearer than that to 0 need each draw's own.
    """
    cells = Cells(rows, loss)
    if not cells.classifies:
        return np.array([np.vstack([one.draws, one.vote]) for one in map(cells.real, stacks)])
    low, high, counted = stacks.min(axis=1), stacks.max(axis=1), []
    halves = (high - low) / 2 + _ROUNDING * np.maximum(high, -low)
    centres, reaches = cells.rows.scores((low + high) / 2), halves @ np.abs(rows.X).T
    for theta, centre, reach in zip(stacks, centres, reaches, strict=True):
        sure = np.bincount(cells.codes, rows.weights * (centre > reach), cells.count)
        near = Cells(rows.take(np.flatnonzero(np.abs(centre) <= reach)), loss).real(theta)
        counted.append(sure + np.vstack([near.draws, near.vote]))
    return np.array(counted)


@dataclass(eq=False)
class Correction:
    """What the counts so far have taught one search. ``missed`` is all the rows less the sample."""

    needs: list[Requirement]
    missed: np.ndarray
    rounds: int = 0
    retreats: int = 0
    spares: dict[Requirement, float] = field(default_factory=dict)

    def __call__(self, need: Requirement) -> Requirement:
        """The requirement on the sample that should do for ``need`` on all the rows."""
        spare, notion = self.spares.get(need, 0.0), need.notion
        if notion.min_ratio is None:
            notion = replace(notion, max_gap=(1 - spare) * need.gap)
        else:
            notion = replace(notion, min_ratio=need.ratio + spare * (1 - need.ratio))
        base = need.base if need.counting is None else need.base + need.counting @ self.missed
        constant = need.constant + need.coefficients @ self.missed
        return replace(need, notion=notion, constant=constant, base=base)

    def retreat(self) -> bool:
        """After a search that failed, trust the last count less. Is another search worth trying?

        The count was of another classifier, and may put a distant one that is fair out of reach.
        """
        self.missed, self.retreats = self.missed / 2, self.retreats + 1
        return bool(self.missed.any()) and self.retreats <= tuning.MOST_RETREATS

    def learn(self, whole: Reached, sample: Reached) -> bool:
        """Take in a count. Is another search worth a pass, to keep the promise or to waste less?"""
        real, expected = _usual(whole), _usual(sample) + self.missed
        used = []
        for need in self.needs:
            values = need.values(np.array([real, expected]))
            room = 2 * need.room(values[0])
            surprise = np.nan_to_num(np.ptp(values[0] - values[1]) / room) if room > 0 else 0.0
            spare = min(tuning.RECOUNT_MARGINS[self.rounds] * surprise, tuning.MOST_RECOUNT_SPARE)
            self.spares[need] = max(self.spares.get(need, 0.0), float(spare))
            used.append(1 + need.shortfall(values) / (need.gap or 1 - need.ratio or 1.0))
        really, meant = np.max(used, axis=0)
        is_wasteful = meant > tuning.BINDING_USE and really < meant - tuning.MOST_UNUSED
        self.missed, self.rounds = real - _usual(sample), self.rounds + 1
        if whole.kept:
            return bool(is_wasteful) and self.rounds == 1
        return self.rounds < len(tuning.RECOUNT_MARGINS)


def _usual(reached: Reached) -> np.ndarray:
    [totals] = reached.totals.values()
    return totals.draws.mean(axis=0)


def _unreachable(counts: Sequence[Reached]) -> UnreachableToleranceError:
    """The error for a search that none of these counts on all the rows bore out."""
    best = min(counts, key=lambda one: one.shortfalls[:, -1].max())
    need = best.needs[int(best.shortfalls[:, -1].argmax())]
    record, rows = best.record(need), len(need.cells.rows)
    option = "max_gap" if record["measure"] == "gap" else "min_ratio"
    return UnreachableToleranceError(
        f"No set was found that keeps {need.notion!r} on all the rows, by a search on a sample "
        f"of {rows:,}. The best {record['measure']} in {need.subject} that was counted was "
        f"{record['vote']:.4g}. Loosen {option}, or add predictors.",
        record["vote"],
    )

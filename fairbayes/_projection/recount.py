"""The guarantee on all the rows of a lazy table, when the search sees only a sample of them.

A pass counts what some draws really do. The sample misses those totals by an amount that changes
little between classifiers that decide most rows alike. So the search runs again with that amount
added, and with a margin for its change, until a count shows that the guarantee is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._fairness.cutoff import Criterion
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes._projection.stages import Failure, Found, Outcome, Pending
from fairbayes._projection.totals import Cells, DrawTotals
from fairbayes.errors import UnreachableToleranceError

_ROUNDING = 1e-9  # far more than that of a score, as a share of its terms' sizes


@dataclass(frozen=True)
class RecountSettings:
    """Of the rounds between a search on a sample and a count of all the rows."""

    # After each count of all the rows, the next search keeps clear by this much of how far the last
    # one was off. The first correction takes most of the error away. Each count costs a pass.
    margins: tuple[float, ...] = (0.25, 1, 2, 2, 4, 4)
    # The most of a tolerance that is given up for that.
    most_spare: float = 0.6
    # Each costs a search, and no pass unless it finds a set.
    most_retreats: int = 3
    # A search that meant to use over the first share of a tolerance runs again if the count shows
    # that the second share more is left unused.
    binding_use: float = 0.8
    most_unused: float = 0.05


RECOUNT = RecountSettings()


def settle(
    begun: list[Pending],
    search: Callable[[list[tuple[Pending, Correction]]], list[Found | Failure]],
    on_done: Callable[[], None],
) -> dict[Pending, Outcome | Failure]:
    """``search`` on the sample and count all the rows, in turn. They share each pass."""
    outcomes: dict[Pending, Outcome] = {}
    counts: dict[Pending, list[Reached]] = {}
    pending = {one: Correction(one.reached.requirements, 0 * _usual(one.reached)) for one in begun}
    while pending:
        # The first pass also counts their own draws. One that seems met waits for that.
        fresh = [one for one in pending if one not in counts]
        asked = [one for one in pending if one in counts or not one.is_met(one.reached)]
        results = zip(asked, search([(one, pending[one]) for one in asked]), strict=True)
        made = {one: found for one, found in results if isinstance(found, Found)}
        stacks = [one.theta for one in fresh] + [found.theta for found in made.values()]
        wholes, again = iter(count_all(begun[0].reached.requirements, stacks)), {}
        for one in fresh:
            counts[one] = [start := next(wholes)]
            if one.is_met(start):
                outcomes[one] = Outcome(one, start, None, one.reached)
            elif one not in made:
                again[one] = Correction(start.requirements, _usual(start) - _usual(one.reached))
        for (one, found), whole in zip(made.items(), wholes, strict=True):
            if one in fresh and one in outcomes:
                continue
            counts[one].append(whole)
            if pending[one].learn(whole, found.reached) and one not in outcomes:
                again[one] = pending[one]
            if whole.kept:
                real = found._replace(reached=whole)
                outcomes[one] = Outcome(one, counts[one][0], real, found.reached)
        for one in asked:
            if one not in made and one not in outcomes and pending[one].retreat():
                again[one] = pending[one]
        for _ in pending.keys() - again.keys():
            on_done()
        pending = again
    return {one: outcomes.get(one) or _unreachable(counts[one]) for one in begun}


def count_all(requirements: list[Requirement], stacks: Sequence[np.ndarray]) -> list[Reached]:
    """What each stack of draws reaches on all the rows, in one pass."""
    if not stacks:
        return []
    cells, distinct = requirements[0].cells, {theta.tobytes(): theta for theta in stacks}
    assert cells.whole is not None
    each = partial(_count, cells.criterion, np.array(list(distinct.values())))
    counted = cells.whole.sum(each, "Counting all the rows")
    totals = {
        key: DrawTotals(one[:-1], one[-1]) for key, one in zip(distinct, counted, strict=True)
    }
    return [Reached(requirements, {cells: totals[theta.tobytes()]}) for theta in stacks]


def _count(criterion: Criterion, stacks: np.ndarray, rows: Rows) -> np.ndarray:
    """For each stack, the totals of its draws and then of their vote.

    With many rows the draws are nearly equal. They lie in a box, within which a score stays within
    ``reach`` of the centre's, so only rows that are nearer than that to 0 need each draw's own.
    """
    cells = Cells(rows, criterion)
    if not cells.classifies:
        return np.array([np.vstack([one.draws, one.vote]) for one in map(cells.real, stacks)])
    low, high, counted = stacks.min(axis=1), stacks.max(axis=1), []
    halves = (high - low) / 2 + _ROUNDING * np.maximum(high, -low)
    centres, reaches = cells.rows.scores((low + high) / 2), halves @ np.abs(rows.X).T
    for theta, centre, reach in zip(stacks, centres, reaches, strict=True):
        sure = np.bincount(cells.codes, rows.weights * (centre > reach), cells.count)
        near = Cells(rows.take(np.flatnonzero(np.abs(centre) <= reach)), criterion).real(theta)
        counted.append(sure + np.vstack([near.draws, near.vote]))
    return np.array(counted)


@dataclass(eq=False)
class Correction:
    """What the counts so far have taught one search. ``missed`` is all the rows less the sample."""

    requirements: list[Requirement]
    missed: np.ndarray
    rounds: int = 0
    retreats: int = 0
    spares: dict[Requirement, float] = field(default_factory=dict)

    def __call__(self, requirement: Requirement) -> Requirement:
        """The requirement on the sample that should do for ``requirement`` on all the rows."""
        tolerance = requirement.tolerance.scaled(1 - self.spares.get(requirement, 0.0))
        base = (
            requirement.base
            if requirement.counting is None
            else requirement.base + requirement.counting @ self.missed
        )
        constant = requirement.constant + requirement.coefficients @ self.missed
        return replace(requirement, tolerance=tolerance, constant=constant, base=base)

    def retreat(self) -> bool:
        """After a search that failed, trust the last count less. Is another search worth trying?

        The count was of another classifier, and may put a distant one that is fair out of reach.
        """
        self.missed, self.retreats = self.missed / 2, self.retreats + 1
        return bool(self.missed.any()) and self.retreats <= RECOUNT.most_retreats

    def learn(self, whole: Reached, sample: Reached) -> bool:
        """Take in a count. Is another search worth a pass, for the guarantee or to waste less?"""
        real, expected = _usual(whole), _usual(sample) + self.missed
        used = []
        for requirement in self.requirements:
            values = requirement.values(np.array([real, expected]))
            room = 2 * requirement.room(values[0])
            surprise = np.nan_to_num(np.ptp(values[0] - values[1]) / room) if room > 0 else 0.0
            spare = min(RECOUNT.margins[self.rounds] * surprise, RECOUNT.most_spare)
            self.spares[requirement] = max(self.spares.get(requirement, 0.0), float(spare))
            used.append(1 + requirement.shortfall(values) / (requirement.tolerance.allowed or 1.0))
        really, meant = np.max(used, axis=0)
        is_wasteful = meant > RECOUNT.binding_use and really < meant - RECOUNT.most_unused
        self.missed, self.rounds = real - _usual(sample), self.rounds + 1
        if whole.kept:
            return bool(is_wasteful) and self.rounds == 1
        return self.rounds < len(RECOUNT.margins)


def _usual(reached: Reached) -> np.ndarray:
    [totals] = reached.totals.values()
    return totals.draws.mean(axis=0)


def _unreachable(counts: Sequence[Reached]) -> UnreachableToleranceError:
    """The error for a search that none of these counts on all the rows bore out."""
    best = min(counts, key=lambda one: one.shortfalls[:, -1].max())
    requirement = best.requirements[int(best.shortfalls[:, -1].argmax())]
    record, rows = best.record(requirement), len(requirement.cells.rows)
    return UnreachableToleranceError(
        f"No set was found that keeps {requirement.title} on all the rows, by a search on a sample "
        f"of {rows:,}. The best {record['measure']} in {requirement.subject} that was counted was "
        f"{record['vote']:.4g}. Loosen {requirement.tolerance.option}, or add predictors.",
        record["vote"],
    )

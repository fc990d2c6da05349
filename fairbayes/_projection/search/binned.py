"""The best fair rule on binned rows. It is a linear programme, and so has no local optima.

The most accurate fair classifier compares the outcome's chance with a threshold that moves with the
groups' chances. So the rows are sorted into classes that look alike as to group, and each class
into bins of the score. The unknowns are the bins' chances of a yes, which rise with the score.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from fairbayes._projection.requirements import Requirement
from fairbayes._projection.search.descent import Descent, overshoot
from fairbayes._projection.totals import Cells, Smoothed


@dataclass(frozen=True)
class BinSettings:
    """Finer bins would fit the rows' noise, and promise what no smooth score can keep."""

    # The rows are halved this many times into classes.
    halvings: int = 3
    score_bins: int = 20


BINS = BinSettings()


class BinnedRule(NamedTuple):
    """Coefficients that decide about as the rule does, and its own 0-1 loss if it is fair."""

    theta: np.ndarray
    risk: float | None


def best_rule(descent: Descent) -> BinnedRule:
    """The most accurate fair rule, or else the least unfair one."""
    theta = descent.origin
    table, levels = descent.table, np.linspace(0, 1, BINS.score_bins + 1)
    assert table is not None
    # Notions that are bound to rows of their own have a table each. All are binned alike.
    tables = [cells.smoothed for cells in descent.tables if cells.classifies]
    scores = np.concatenate([rows.scores(theta) for rows in tables])
    classes, bins = _classes(tables), np.empty(len(scores), dtype=int)
    edges = [np.quantile(scores[own], levels) for own in classes]
    for number, own in enumerate(classes):
        bins[own] = number * BINS.score_bins + np.searchsorted(edges[number][1:-1], scores[own])
    count, sizes = len(classes) * BINS.score_bins, {}
    ends = np.cumsum([len(rows.X) for rows in tables])
    for rows, own in zip(tables, np.split(bins, ends[:-1]), strict=True):
        found = np.bincount(rows.codes * count + own, rows.weights, rows.cells.count * count)
        sizes[rows.cells] = found.reshape(-1, count)
    every = [one for one in descent.every if one.cells in sizes]
    costs = descent.costs @ sizes[table] / table.sizes.sum()
    chances = _chances(every, sizes, costs, theta)
    thresholds = np.empty(len(scores))
    for own, edge, chance in zip(classes, edges, chances.reshape(len(classes), -1), strict=True):
        thresholds[own] = np.interp(1 - chance.mean(), levels, edge)
    missed = max(overshoot(one, one.values(sizes[one.cells] @ chances)) for one in every)
    risk = float(table.risk(sizes[table] @ chances)) if missed < 1e-6 else None
    return BinnedRule(theta - table.smoothed.regress(thresholds[: ends[0]]), risk)


def _classes(tables: list[Smoothed]) -> list[np.ndarray]:
    """Each class's rows. A class is halved where the groups' fitted chances vary most in it."""
    slopes = []
    for rows in tables:
        members = rows.codes[:, None] // 2 == np.unique(rows.codes // 2)
        slopes.append(rows.regress(members) / np.sqrt(rows.weights @ members + 1e-300))
    # However many the groups, their chances span no more than the design does.
    axes, lengths, _ = np.linalg.svd(np.hstack(slopes), full_matrices=False)
    chances = np.vstack([rows.X @ (axes * lengths) for rows in tables])
    classes = [np.arange(len(chances))]
    for _ in range(BINS.halvings):
        halves = []
        for own in classes:
            centred = chances[own] - chances[own].mean(axis=0)
            places = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
            # An axis has no sign of its own, and rounding must not part tied rows.
            places = np.round(places / (places[np.abs(places).argmax()] or 1.0), 9)
            side = max(places > np.median(places), places < np.median(places), key=np.sum)
            halves += [own[side], own[~side]]
        classes = [own for own in halves if len(own)]
    return classes


def _chances(
    requirements: list[Requirement],
    sizes: dict[Cells, np.ndarray],
    costs: np.ndarray,
    theta: np.ndarray,
) -> np.ndarray:
    """Each bin's chance of a yes, given its cost and the ``sizes`` of each cell in each bin.

    Each requirement has a floor and a miss, as in the descent. A rate whose rows the decisions
    choose is linearised at those of ``theta``.
    """
    count, others = len(costs), len(requirements)
    falls = -np.diff(np.eye(count), axis=0)[np.arange(1, count) % BINS.score_bins > 0]
    A, b = [np.hstack([falls, np.zeros((len(falls), 2 * others))])], [np.zeros(len(falls))]
    now = {cells: cells.real(theta[None]).vote for cells in sizes}
    for j, one in enumerate(requirements):
        values, slopes = one.linearised(now[one.cells], np.eye(one.cells.count))
        at_zero, slopes = values - slopes @ now[one.cells], slopes @ sizes[one.cells]
        high, low, limit = one.tolerance.inequality
        own = np.tile(np.eye(others)[j], (len(values), 1))
        A += [np.hstack([-low * slopes, own, 0 * own]), np.hstack([high * slopes, -own, -own])]
        b += [low * at_zero, limit - high * at_zero]
    # No point of a rate is worth a hundred of accuracy.
    costs = np.concatenate([costs, np.zeros(others), np.full(others, 100)])
    bounds = [(0, 1)] * count + [(None, None)] * others + [(0, None)] * others
    return linprog(costs, np.vstack(A), np.concatenate(b), bounds=bounds).x[:count]

"""The fairness penalty, as a function of how many rows of each cell are predicted positive."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._fairness.cells import cell_codes, cell_sums
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.rates import rates_on
from fairbayes._kernels.jit import kernel, part


class GapPenalty(NamedTuple):
    """Rate r of group g is ``base[r, g] + slopes[r, g] @ positives[2 * groups[g] + (0, 1)]``."""

    groups: np.ndarray
    base: np.ndarray
    slopes: np.ndarray
    by_range: bool
    scale: float  # n * strength / number of rates; 0 without a penalty
    cells: int


def cells_of(rows: Rows) -> np.ndarray:
    assert rows.groups is not None
    return cell_codes(rows.groups, rows.y).astype(np.int32)


def no_gap() -> GapPenalty:
    return GapPenalty(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros((0, 0, 2)), True, 0.0, 0)


def build_gap(rows: Rows, penalty: Penalty | None) -> GapPenalty:
    if penalty is None or penalty.strength == 0:
        return no_gap()
    assert rows.groups is not None
    sizes = cell_sums(rows.groups, rows.y, rows.weights)
    rates = rates_on(penalty.notion, rows.groups.names, sizes)
    return GapPenalty(
        rates[0].groups.astype(np.int64),
        np.array([one.constant / one.counted for one in rates]),
        np.array([one.share.slopes / one.counted[:, None] for one in rates]),
        penalty.measure == "range",
        rows.n * penalty.strength / len(rates),
        sizes.size,
    )


@part
def gap_energy(gap: GapPenalty, positives: np.ndarray, rates: np.ndarray) -> float:
    """n * strength * the gap, averaged over the notion's rates. ``rates`` is scratch space."""
    total, k = 0.0, len(gap.groups)
    for r in range(gap.base.shape[0]):
        low, high, mean = np.inf, -np.inf, 0.0
        for g in range(k):
            cell = 2 * gap.groups[g]
            rates[g] = (
                gap.base[r, g]
                + gap.slopes[r, g, 0] * positives[cell]
                + gap.slopes[r, g, 1] * positives[cell + 1]
            )
            low, high, mean = min(low, rates[g]), max(high, rates[g]), mean + rates[g] / k
        if gap.by_range:
            total += high - low
        else:
            for g in range(k):
                total += abs(rates[g] - mean) / k
    return gap.scale * total


@kernel
def penalty_energy(gap: GapPenalty, positives: np.ndarray) -> float:
    """:func:`gap_energy`, for callers in Python."""
    return gap_energy(gap, positives, np.empty(len(positives)))

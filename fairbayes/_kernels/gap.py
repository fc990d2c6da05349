"""The fairness penalty, as a function of how many rows of each cell are predicted positive.

A cell is a group with a label: cell ``2 * group + y``.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._kernels.jit import kernel, part
from fairbayes._notions import Penalty
from fairbayes._rows import Rows
from fairbayes.errors import ConstraintError


class Gap(NamedTuple):
    """Rate r of group g is ``base[r, g] + slopes[r, g] @ positives[2 * groups[g] + (0, 1)]``."""

    groups: np.ndarray
    base: np.ndarray
    slopes: np.ndarray
    by_range: bool
    scale: float  # n * strength / number of rates; 0 without a penalty
    cells: int


def cells_of(rows: Rows) -> np.ndarray:
    assert rows.groups is not None
    return (2 * rows.groups.codes + rows.y).astype(np.int32)


def no_gap() -> Gap:
    return Gap(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros((0, 0, 2)), True, 0.0, 0)


def build_gap(rows: Rows, penalty: Penalty | None) -> Gap:
    if penalty is None or penalty.strength == 0:
        return no_gap()
    assert rows.groups is not None
    names, notion = rows.groups.names, penalty.notion
    if unknown := [name for name in notion.exclude if name not in names]:
        raise ConstraintError(f"exclude names {unknown}, but the groups are {list(names)}.")
    groups = np.array([g for g, name in enumerate(names) if name not in notion.exclude], np.int64)
    if len(groups) < 2:
        raise ConstraintError("A penalty compares groups. Leave at least two of them in.")
    sizes = np.bincount(cells_of(rows), rows.weights, 2 * len(names)).reshape(-1, 2)[groups]
    labels = np.array([0.0, 1.0])
    base, slopes = [], []
    for rate in notion.rates:
        counted = rate.mask(labels)
        totals = sizes @ counted
        if (totals == 0).any():
            empty = [names[g] for g in groups[totals == 0]]
            raise ConstraintError(
                f"The {rate.name} of {empty} is undefined, because no row there is among the "
                f"{rate.among}. Add rows, or leave them out with exclude={empty}."
            )
        if_negative, if_positive = rate.value(np.zeros(2), labels), rate.value(np.ones(2), labels)
        base.append(sizes @ (counted * if_negative) / totals)
        slopes.append(counted * (1.0 * if_positive - if_negative) / totals[:, None])
    scale = rows.n * penalty.strength / len(base)
    by_range = penalty.measure == "range"
    return Gap(groups, np.array(base), np.array(slopes), by_range, scale, 2 * len(names))


@part
def gap_energy(gap: Gap, positives: np.ndarray, rates: np.ndarray) -> float:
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
def penalty_energy(gap: Gap, positives: np.ndarray) -> float:
    """:func:`gap_energy`, for callers in Python."""
    return gap_energy(gap, positives, np.empty(len(positives)))
